"""How a record changes as causes come, start and end. Each function gives the Node as it should be written."""

from dataclasses import replace
from datetime import datetime
from hashlib import sha256

from node_drainer.model import names
from node_drainer.model.clock import seconds, stamp
from node_drainer.model.cluster import Node
from node_drainer.model.outcome import EMPTIED, Outcome
from node_drainer.model.record import EMPTY, Cause, Kind, Record
from node_drainer.plan import causes, node_changes
from node_drainer.plan.causes import clocks, heartbeats, maintenance
from node_drainer.plan.phase import in_progress
from node_drainer.policy.drain_policy import Action, Policy

_REMEMBERED = 10


def add_cause(node: Node, cause: Cause, policy: Policy, now: datetime, pending_at: datetime | None = None) -> Node:
    """Records a cause, and cordons if it starts now. `pending_at` is when its lifecycle hook was seen to wait."""
    record = node.record or Record(id=_drain_id(node, now))
    if cause.id in record.closed:
        return node
    if cause.kind is Kind.MAINTENANCE:
        record, cause = maintenance.identified(record, replace(cause, announced_boot_id=node.boot_id))
        if maintenance.is_remembered(record, cause):
            return node
    if cause.voluntary:
        record = maintenance.nearest(_with_voluntary(record, cause, policy, now), now)
        return sync(node.with_record(record), policy, now)
    if (stale := record.termination) and heartbeats.supersedes(cause, stale):
        node = node.with_record(record := record.with_cause(stale, replace(stale, closed=True)))
    if cause.kind is Kind.STATE_CHANGE:  # EC2 has just confirmed it, however old the event is.
        cause = replace(cause, ends_at=now)
    if false := next((each for each in record.causes if each.contradicted and each.kind is cause.kind), None):
        record = record.with_cause(false, replace(cause, recorded_at=now))  # This one may be true.
        return sync(node.with_record(_opened(node, record, policy, now)), policy, now)
    earlier = causes.active(node, now)
    same = next((other for other in reversed(earlier) if other.kind is cause.kind), None)
    # A hook that waits after the last one was over is a new termination. Anything else is a repeat.
    if same and not (same.ends_at and pending_at and pending_at > same.ends_at):
        # An older lifecycle event that no heartbeat has proved may be a replay from an earlier termination.
        at = same.at if cause.kind is Kind.TERMINATION and not pending_at else min(same.at, cause.at)
        merged = replace(same, at=at, deadline=causes.deadline([same, cause]))
        if at < same.at:  # Learning that it is older must not shorten a timeout that is running.
            merged = replace(merged, recorded_at=same.recorded_at or same.at)
        record = record.with_cause(same, replace(merged, unannounced=same.unannounced and cause.unannounced))
    else:
        # Every drained instance stops in the end, and that is no second drain.
        expected = earlier and cause.kind is Kind.STATE_CHANGE and record.outcome in EMPTIED
        record = record if expected else _opened(node, record, policy, now)
        record = record.with_cause(None, _with_boot(replace(cause, recorded_at=now), record, node))
        if cause.kind is Kind.TERMINATION:
            record = replace(record, heartbeat_at=pending_at, hook_timeout_seconds=None)
    return sync(node.with_record(record), policy, now)


def start_cause(node: Node, cause: Cause, policy: Policy, now: datetime) -> Node:
    """Gives a voluntary cause its turn. `sync` then cordons."""
    record = _opened(node, node.record or EMPTY, policy, now)
    started = _with_boot(_late_by_now(replace(cause, started_at=now, cancelled=False), policy, now), record, node)
    return node.with_record(record.with_cause(cause, started))


def request_drain(node: Node, now: datetime) -> Node:
    """Records an operator's wish for a drain, in place of an earlier one. The function's next `sync` starts it."""
    record = node.record or Record(id=_drain_id(node, now))
    others = tuple(replace(c, closed=True) if c.kind is Kind.MANUAL else c for c in record.causes)
    record = replace(record, causes=(*others, Cause(kind=Kind.MANUAL, id=f"manual/{stamp(now)}", at=now)))
    return node.with_record(record).with_label(names.STATE, node.labels.get(names.STATE, "scheduled"))


def close_cause(node: Node, cause: Cause) -> Node:
    return node.with_cause(cause, replace(cause, closed=True))


def sync(node: Node, policy: Policy, now: datetime) -> Node:
    """Applies what time and the operator's override have done to the causes, and makes the Node agree with them."""
    if not node.record:
        return node
    for index in range(len(node.causes)):
        node = _sync_cause(node, node.causes[index], policy, now)
    if node.override == "cancel":
        node = node.with_annotation(names.OVERRIDE, None)
    node = _without(node, [cause for cause in node.causes if cause.closed and not cause.started], now)
    if not node.unschedulable and causes.awaits_aws(node, now):
        node = reopened(node, policy, now)
    elif node.record and node.record.outcome is Outcome.CORDONED and _cordon_falls_short(node, policy, now):
        node = node.with_record(_opened(node, node.record, policy, now))
    if node.record and in_progress(node, now):
        drain = causes.strongest(causes.active(node, now), policy) is Action.DRAIN
        paused = clocks.holding(node, policy, now) is not None
        cordoned = node_changes.cordon(node, node.record, policy, drain=drain, paused=paused)
        return clocks.with_pause(cordoned, policy, now)
    return node


def reopened(node: Node, policy: Policy, now: datetime) -> Node:
    """Begins a new drain for a drained node that has been open to pods since, however briefly."""
    return node.with_record(_opened(replace(node, unschedulable=False), node.record or EMPTY, policy, now))


def concluded(node: Node, outcome: Outcome | None, now: datetime, *, answered: bool) -> Node:
    """The Node once its lifecycle hook has been answered, or its drain has an outcome, or both."""
    node = heartbeats.stopped_waiting(node, now) if answered else node
    if node.override == "release" or (outcome and node.override != "cancel"):  # Only `sync` answers a cancel.
        node = node.with_annotation(names.OVERRIDE, None)
    if not (outcome and (record := node.record)):
        return node
    node = node if outcome in (Outcome.RELEASED, Outcome.CORDONED) else node.with_label(names.STATE, "drained")
    return node.with_record(replace(record, outcome=outcome, finished_at=now, blocked_by=None))


def restore(node: Node, now: datetime) -> Node:
    """Drops the causes that are over, for a node whose instance is seen to be running and in service."""
    over = [cause for cause in node.causes if causes.is_over(cause, node, now)]
    return _without(node, over, now) if node.ready and not is_evicting(node.record or EMPTY, now) else node


def is_evicting(record: Record, now: datetime) -> bool:
    """Other drains rely on the pods of a restored node, so they must have seen its evictions land."""
    return record.evictions_land_by is not None and now < record.evictions_land_by


def _cordon_falls_short(node: Node, policy: Policy, now: datetime) -> bool:
    """Whether AWS is still to come, and the policy now says to drain or someone has uncordoned the node."""
    coming = (cause for cause in causes.actionable(node, now) if cause.deadline and not causes.expired(cause, now))
    action = Action.NONE if policy.load_error else causes.strongest(coming, policy)
    return action is Action.DRAIN or (action is Action.CORDON and not node.unschedulable)


def _with_voluntary(record: Record, cause: Cause, policy: Policy, now: datetime) -> Record:
    alike = (c for c in record.causes if c.kind is cause.kind and (c.id == cause.id or c.kind is Kind.REBALANCE))
    same = next((other for other in alike if not other.closed or other.id == cause.id), None)
    if same is None or cause.closed:
        return record.with_cause(same, replace(same, closed=True) if same else cause)
    moved = (cause.deadline, cause.ends_at) != (same.deadline, same.ends_at)
    if same.closed or cause.kind is not Kind.MAINTENANCE or cause.at < same.at or not moved:
        return record
    if same.started and now < causes.due_at(cause, policy):  # It is postponed, so we undo now and start again later.
        return record.with_cause(same, maintenance.set_aside(same, "postponed")).with_cause(None, cause)
    revised = replace(same, at=cause.at, deadline=cause.deadline, ends_at=cause.ends_at, contradicted=False)
    return record.with_cause(same, _late_by_now(revised, policy, now) if same.late else revised)


def _sync_cause(node: Node, cause: Cause, policy: Policy, now: datetime) -> Node:
    if not cause.voluntary or cause.closed:
        return node
    if node.override == "cancel" and causes.can_cancel(cause, policy, now):
        return _cancelled(node, cause, policy, now)
    if cause.started_at is None:
        if cause.deadline and now <= cause.deadline and cause.announced_boot_id != node.boot_id:
            node = node.with_cause(cause, cause := replace(cause, announced_boot_id=node.boot_id))
        # AWS may have done the maintenance while the node waited for a place.
        done = cause.deadline and now > cause.deadline and cause.announced_boot_id not in (None, node.boot_id)
        if (done and not cause.listed) or causes.expired(cause, now):
            return close_cause(node, cause)
        # Only an operator, or a node that is out of service already, can do without a place among the policy's drains.
        asked = (node.override == "force" or cause.kind is Kind.MANUAL) and not policy.pause(now)
        due = asked or (causes.urgent(cause, policy, now) and in_progress(node, now))
        return start_cause(node, cause, policy, now) if due and policy.action(cause.kind) is not Action.NONE else node
    # Only a rebalance drain gives up. A cycle keeps its own time, and maintenance has its last call.
    limit, drains = policy.spec.drain.timeout_seconds, policy.action(cause.kind) is not Action.CORDON
    late = cause.kind is Kind.REBALANCE and drains and now >= clocks.after(node, policy, now, cause.started_at, limit)
    return close_cause(node, cause) if late and in_progress(node, now) else node


def _cancelled(node: Node, cause: Cause, policy: Policy, now: datetime) -> Node:
    """AWS still carries out maintenance that is yet to come, so only its early drain is called off."""
    if cause.kind is not Kind.MAINTENANCE or not cause.deadline or causes.urgent(cause, policy, now):
        return close_cause(node, cause)
    waiting = replace(cause, cancelled=True, started_at=None, boot_id=None, late=False)
    if not (cause.started and node.record):
        return node.with_cause(cause, waiting)
    undone = maintenance.set_aside(cause, "cancelled")
    return node.with_record(node.record.with_cause(cause, undone).with_cause(None, waiting))


def _late_by_now(cause: Cause, policy: Policy, now: datetime) -> Cause:
    """Maintenance can come at any time after its start, so a drain that begins then has no moment to be forced at."""
    if cause.kind is not Kind.MAINTENANCE or not (cause.started and cause.deadline):
        return cause
    return replace(cause, late=now >= cause.deadline - seconds(policy.spec.drain.last_call_seconds))


def _opened(node: Node, record: Record, policy: Policy, now: datetime) -> Record:
    """The record, ready for more work. Gates stay passed only while the node has been out of service throughout."""
    if record.outcome:
        record = replace(record, causes=tuple(_late_by_now(cause, policy, now) for cause in record.causes))
    if not causes.active(node, now) or (record.outcome and not node.unschedulable):
        # The causes of the drain before keep the boot that they were about.
        kept = tuple(replace(c, boot_id=c.boot_id or record.boot_id) if c.started else c for c in record.causes)
        fresh = Record(id=_drain_id(node, now), causes=kept, closed=record.closed, unknown=record.unknown)
        operator = record.operator if node.override else None
        if is_evicting(record, now):
            fresh = replace(fresh, rank=record.rank, evictions_land_by=record.evictions_land_by)
        return replace(fresh, changed=record.changed, boot_id=node.boot_id, started_at=now, operator=operator)
    if record.outcome is Outcome.DRAINED:  # A Spot drain passes the last gates sooner than an answer may.
        record = replace(record, passed=tuple(stage for stage in record.passed if stage != "preTerminate"))
    if record.outcome is Outcome.CORDONED:  # Its waits begin now, and other drains have relied on its pods.
        record = replace(record, started_at=now, rank=record.rank if is_evicting(record, now) else None)
    if record.outcome in EMPTIED:  # `finished_at` stays, to say that it was empty before.
        return replace(record, outcome=None, forced_at=None, forced_by=None, held_since={})
    return replace(record, outcome=None, finished_at=None, held_since={}) if record.outcome else record


def _without(node: Node, ended: list[Cause], now: datetime) -> Node:
    """Drops causes, and undoes our changes if none of the rest has started."""
    if not (record := node.record) or (not ended and any(cause.started for cause in record.causes)):
        return node
    remembered = (each for c in ended if _worth_remembering(c, now) for each in maintenance.to_remember(c))
    closed = tuple(dict.fromkeys((*record.closed, *remembered)))[-_REMEMBERED:]
    left = tuple(cause for cause in record.causes if cause not in ended)
    if any(cause.started for cause in left):
        return node.with_record(replace(record, causes=left, closed=closed))
    if record.started_at or record.changed or not left:
        unread = left and node.override == "cancel"  # It is for the causes that are left.
        node = node_changes.undo(node, record.changed).with_annotation(names.OVERRIDE, "cancel" if unread else None)
    operator = record.operator if node.override else None
    rest = Record(id=record.id, causes=left, closed=closed, operator=operator, unknown=record.unknown)
    return node.with_label(names.STATE, "scheduled" if left else None).with_record(rest if left or closed else None)


def _worth_remembering(cause: Cause, now: datetime) -> bool:
    """Whether a repeat of its event must be ignored."""
    if cause.kind is Kind.MAINTENANCE:
        # A reboot before its start may not have settled it, so AWS may announce it again.
        return cause.closed or bool(cause.deadline and cause.deadline <= now and not causes.expired(cause, now))
    return cause.kind is Kind.REBALANCE and not causes.expired(cause, now)


def _drain_id(node: Node, now: datetime) -> str:
    return sha256(f"{node.uid}{now}".encode()).hexdigest()[:8]


def _with_boot(cause: Cause, record: Record, node: Node) -> Cause:
    return cause if node.boot_id == record.boot_id else replace(cause, boot_id=node.boot_id)
