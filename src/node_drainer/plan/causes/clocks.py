"""What the cluster's pause means for one node: whether it holds the drain, and how long the drain's clocks stood."""

from dataclasses import replace
from datetime import datetime

from node_drainer.model import pause
from node_drainer.model.clock import seconds
from node_drainer.model.cluster import Node
from node_drainer.model.outcome import Blocker, Reason
from node_drainer.model.pause import Pause
from node_drainer.model.record import EMPTY
from node_drainer.plan import causes
from node_drainer.policy.drain_policy import Policy


def holding(node: Node, policy: Policy, now: datetime) -> Blocker | None:
    """The blocker, if a pause holds this node's drain now."""
    found, record = pause.current(policy.pauses, now), node.record or EMPTY
    if policy.pauses is None and record.paused_at and not record.resumed_at:
        found = Pause(since=record.paused_at)  # It cannot be read just now, so what a worker last saw stands.
    if not found or ((exempt_at := _exempt_at(node, policy, now)) and now >= exempt_at):
        return None
    return Blocker(Reason.PAUSED, "cluster", found.message, min(filter(None, [found.until, exempt_at]), default=None))


def after(node: Node, policy: Policy, now: datetime, start: datetime, length: float) -> datetime:
    """When `length` seconds have run since `start`. During a pause, this is when they would have if it ended now."""
    paused, record = pause.spans(policy.pauses, now), node.record or EMPTY
    paused += [(record.paused_at, record.resumed_at or now)] if record.paused_at else []
    if paused and (exempt_at := _exempt_at(node, policy, now)):
        paused = [(since, min(until, exempt_at)) for since, until in paused]
    return pause.after(paused, start, seconds(length))


def with_pause(node: Node, policy: Policy, now: datetime) -> Node:
    """Keeps the latest pause in the record too, in case its object is deleted or was written by a wrong clock."""
    record = node.record or EMPTY
    holds, seen = holding(node, policy, now) is not None, record.paused_at is not None and record.resumed_at is None
    if holds == seen:
        return node
    record = replace(record, paused_at=now, resumed_at=None) if holds else replace(record, resumed_at=now)
    return node.with_record(record)


def _exempt_at(node: Node, policy: Policy, now: datetime) -> datetime | None:
    """AWS will not pause, so a drain goes on once its hard deadline is a timeout away, or as near as Spot's."""
    drain = policy.spec.drain
    ahead = seconds(max(drain.timeout_seconds, drain.last_call_seconds, 120))
    real = (cause for cause in causes.actionable(node, now) if not cause.contradicted)
    starts = (max(cause.deadline - ahead, min(cause.known_at, now)) for cause in real if cause.deadline)
    return min(starts, default=None)
