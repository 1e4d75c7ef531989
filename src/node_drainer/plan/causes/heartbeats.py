"""When the lifecycle hook needs a heartbeat, and what its replies do to the record."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from zlib import crc32

from node_drainer.model.clock import seconds
from node_drainer.model.cloud import Hook, Instance
from node_drainer.model.cluster import Node
from node_drainer.model.record import EMPTY, Cause, Kind
from node_drainer.plan import causes

FOUND_WAITING = "sweep"
"""The id of a termination that no event told us of."""


def found_waiting(node: Node | None, instance: Instance | None, hook: Hook, now: datetime) -> Cause:
    """AWS does not tell how long a hook has waited. With no record, only a condition can keep that for us."""
    since, limit = node and node.unwritable_since, seconds(hook.global_timeout - hook.timeout)
    launched_at = (instance and instance.launched_at) or now
    if since and max(launched_at.replace(microsecond=0), now - limit) <= since:  # It is not an earlier drain's.
        since = min(now, since + seconds(1))  # Kubernetes has cut it to the second.
        return Cause(kind=Kind.TERMINATION, id=FOUND_WAITING, at=since, deadline=since + limit)
    return Cause(kind=Kind.TERMINATION, id=FOUND_WAITING, at=now)


def due_at(node: Node, now: datetime) -> datetime | None:
    record = node.record
    if not (record and record.termination):
        return None
    if record.heartbeat_at is None or record.hook_timeout_seconds is None or record.heartbeat_at > now + seconds(60):
        return now
    if causes.rebooted(record.termination, node):  # The hook may be long over.
        return record.heartbeat_at + seconds(min(30, record.hook_timeout_seconds / 3))
    # Each drain keeps a phase of its own. Nodes that leave together would otherwise beat together, on a rate limit
    # that the whole account shares.
    period = record.hook_timeout_seconds / 3
    phase, earliest = period * crc32(record.id.encode()) / 2**32, record.heartbeat_at + seconds(period / 4)
    return earliest + seconds((phase - earliest.timestamp()) % period)


def supersedes(new: Cause, old: Cause) -> bool:
    """Whether an event is of a later termination, so that the one on record ended unseen."""
    # Two hooks of one termination each send an event, a moment apart.
    return new.kind is old.kind and new.id != FOUND_WAITING and new.at > old.at + seconds(2)


def with_heartbeat(node: Node, hooks: Sequence[Hook], seen_at: datetime) -> Node:
    """These hooks were seen to wait for us."""
    record = node.record
    if not (record and (cause := record.termination)):
        return node
    lapsed = seen_at > (record.heartbeat_at or cause.at) + seconds(max(hook.timeout for hook in hooks))
    # What waits now may be a later termination, whose time has not run. An unwritable Node misses our heartbeats.
    if (lapsed and not node.unwritable_since) or causes.rebooted(cause, node):
        again = replace(cause, id=FOUND_WAITING, at=seen_at, recorded_at=None, boot_id=node.boot_id)
        record, cause = record.with_cause(cause, again), again
    # One that we found waiting may have done so for a whole timeout already.
    limit = min(hook.global_timeout - (hook.timeout if cause.id == FOUND_WAITING else 0) for hook in hooks)
    record = record.with_cause(cause, replace(cause, deadline=cause.at + seconds(limit)))
    timeout = min(hook.timeout for hook in hooks)
    return node.with_record(replace(record, heartbeat_at=seen_at, hook_timeout_seconds=timeout))


def with_answer_pending(node: Node) -> Node:
    """Written before an answer that passes no gate, so that a crash cannot hide it from the quorum gate."""
    cause = (node.record or EMPTY).termination
    return node.with_cause(cause, replace(cause, answering=True)) if cause and node.control_plane else node


def stopped_waiting(node: Node, now: datetime, *, serving: bool = False) -> Node:
    """No hook waits any more. If the instance is `serving`, there never was a reason to drain, or is none now."""
    cause = (node.record or EMPTY).termination
    return node.with_cause(cause, replace(cause, ends_at=now, closed=serving)) if cause else node
