"""Which causes are real, which still count, and what they call for together."""

from collections.abc import Iterable
from datetime import datetime

from node_drainer.model.clock import seconds, stamp
from node_drainer.model.cloud import HALTING, SPOT_WARNING, Instance
from node_drainer.model.cluster import Node
from node_drainer.model.outcome import EMPTIED
from node_drainer.model.record import Cause, Kind
from node_drainer.policy.drain_policy import Action, Policy

_LONGEST_HOOK = seconds(48 * 3600)
_BY_STRENGTH = list(Action)
_LINGER = seconds(600)
_CLOCK_SKEW = seconds(300)
_LONGEST_WARNING = seconds(24 * 3600)


def why_stale(cause: Cause, instance: Instance | None, now: datetime) -> str | None:
    """Why a notice is not real, as far as its times and EC2 tell."""
    if cause.at > now + _CLOCK_SKEW:
        return f"it is dated {stamp(cause.at)}, which is still to come"
    if cause.kind is Kind.SPOT and cause.deadline and cause.deadline > now + _LONGEST_WARNING:
        return f"it warns of {stamp(cause.deadline)}, and EC2 gives no warning more than a day ahead"
    if cause.kind is Kind.TERMINATION and now > cause.at + _LONGEST_HOOK:
        return "no lifecycle action waits that long"
    if cause.kind is Kind.SPOT and cause.deadline and now > cause.deadline + seconds(60):
        return "its deadline passed over a minute ago"
    if cause.kind is Kind.STATE_CHANGE and not (instance and instance.state in HALTING):
        return f"EC2 says that the instance is {instance.state if instance else 'unknown'}"
    if cause.voluntary and not cause.closed and expired(cause, now):
        return "it is over"
    return None


def left_to(node: Node, kind: Kind) -> str | None:
    """Who drains the node for such a cause, if we do not. EKS drains for no maintenance, and late for Spot."""
    shared = node.other_drainer == "an EKS managed node group" and kind in (Kind.MAINTENANCE, Kind.SPOT)
    return None if shared else node.other_drainer


def expired(cause: Cause, now: datetime) -> bool:
    end = cause.ends_at if cause.kind in (Kind.TERMINATION, Kind.MAINTENANCE) else cause.ends_at or cause.deadline
    return end is not None and now > end


def is_over(cause: Cause, node: Node, now: datetime) -> bool:
    """Whether a cause no longer keeps the node out. It is dropped once the instance is also seen to be back."""
    if cause.closed:
        return True
    if not cause.started or cause.awaits_answer or cause.kind in (Kind.CYCLE, Kind.MANUAL):
        return False
    if cause.kind is Kind.SPOT and not expired(cause, now):
        return False  # No reboot saves it.
    return (rebooted(cause, node) and not cause.listed) or expired(cause, now - _LINGER)


def rebooted(cause: Cause, node: Node) -> bool:
    before = cause.boot_id or (node.record.boot_id if node.record else None)
    return None not in (before, node.boot_id) and before != node.boot_id


def active(node: Node, now: datetime) -> list[Cause]:
    """The causes that keep the node out of service now."""
    return [cause for cause in node.causes if cause.started and not is_over(cause, node, now)]


def actionable(node: Node, now: datetime) -> list[Cause]:
    """The active causes, without a termination whose hook has stopped waiting."""
    return [cause for cause in active(node, now) if cause.kind is not Kind.TERMINATION or cause.awaits_answer]


def strongest(causes: Iterable[Cause], policy: Policy) -> Action:
    return max((policy.action(cause.kind) for cause in causes), key=_BY_STRENGTH.index, default=Action.NONE)


def deadline(causes: Iterable[Cause]) -> datetime | None:
    """The earliest hard deadline."""
    return min((c.deadline for c in causes if c.deadline and not (c.late or c.contradicted)), default=None)


def awaits_aws(node: Node, now: datetime) -> bool:
    """Whether the node has been emptied, and AWS is still to come for its instance."""
    emptied = node.record is not None and node.record.outcome in EMPTIED
    return emptied and any(cause.deadline and not expired(cause, now) for cause in actionable(node, now))


def hard_deadline(node: Node, now: datetime) -> datetime | None:
    return deadline(actionable(node, now))


def near(deadline: datetime | None, now: datetime) -> bool:
    """Whether a hard deadline is so close that the next sweep could come too late for it."""
    return deadline is not None and deadline - now <= SPOT_WARNING


def urgent(cause: Cause, policy: Policy, now: datetime) -> bool:
    """Maintenance this close to its start is no longer voluntary."""
    return cause.deadline is not None and now >= urgent_at(cause.deadline, policy)


def urgent_at(deadline: datetime, policy: Policy) -> datetime:
    return deadline - seconds(max(policy.spec.drain.timeout_seconds, policy.spec.drain.last_call_seconds))


def can_cancel(cause: Cause, policy: Policy, now: datetime) -> bool:
    """Not maintenance that is about to happen or is happening. One with no end time can be, once it is overdue."""
    overdue = cause.deadline is not None and now > (cause.ends_at or cause.deadline + _LINGER)
    return cause.voluntary and (overdue or not urgent(cause, policy, now))


def due_at(cause: Cause, policy: Policy) -> datetime:
    """When a voluntary cause may have its turn."""
    return cause.deadline - seconds(policy.spec.voluntary.lead_seconds) if cause.deadline else cause.at
