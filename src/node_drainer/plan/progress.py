"""What the record keeps of a drain's progress: the pods removed, when it last moved, and the blockers reported."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from zlib import crc32

from node_drainer.model.clock import seconds
from node_drainer.model.cluster import Node
from node_drainer.model.outcome import Blocker
from node_drainer.model.removal import Reply
from node_drainer.plan.snapshot import Snapshot

NAMED = 250
_EXITING = seconds(30)


def with_removals(snapshot: Snapshot) -> Node:
    """The Node with this worker's removals in its record. They are merged by name, so this can be repeated."""
    record, staying = snapshot.record, {pod.uid for pod in snapshot.pods if not pod.deletion_at}
    removed = [
        attempt.removal
        for uid, attempt in snapshot.attempts.items()
        # The watch can show a pod going before the reply arrives, or when the reply was lost.
        if attempt.reply is Reply.ACCEPTED or (attempt.reply in (Reply.PENDING, Reply.BUSY) and uid not in staying)
    ]
    if not record.started_at:
        return snapshot.node
    # A pod counts once, by how it first went. Cutting its grace later does not make it another.
    evicted = _unseen({r.pod.key for r in removed if not r.delete}, record.forced, record.forced_digests)
    keys, digests, count = _merged(record.evicted, record.evicted_digests, evicted)
    record = replace(record, evicted=keys, evicted_digests=digests, evicted_count=max(record.evicted_count, count))
    forced = _unseen({r.pod.key for r in removed if r.delete}, keys, digests)
    keys, digests, count = _merged(record.forced, record.forced_digests, forced)
    record = replace(record, forced=keys, forced_digests=digests, forced_count=max(record.forced_count, count))
    gone, now = {removal.pod.uid for removal in removed}, snapshot.now
    count = sum(verdict.pod.uid in staying and verdict.pod.uid not in gone for verdict in snapshot.must_go)
    exiting = (
        any(verdict.pod.deletion_at for verdict in snapshot.must_go)
        and now >= (record.moved_at or record.started_at or now) + _EXITING
    )
    if count < (record.pods_left or 0) or (count and exiting):
        record = replace(record, pods_left=count, moved_at=now)
    elif count and record.pods_left is None:  # If it could rise at once, two workers would undo each other.
        record = replace(record, pods_left=count, moved_at=now if removed else record.cleared_at)
    return snapshot.node.with_record(record)


def _unseen(keys: set[str], named: tuple[str, ...], digests: str) -> set[str]:
    return {key for key in keys.difference(named) if _digest(key) not in digests.split()}


def _merged(named: tuple[str, ...], digests: str, new: set[str]) -> tuple[tuple[str, ...], str, int]:
    """The first pods by name, a short digest of each of the rest, and the count of both."""
    keys = sorted({*named, *new})
    rest = sorted({*digests.split(), *map(_digest, keys[NAMED:])})
    return tuple(keys[:NAMED]), " ".join(rest), len(keys[:NAMED]) + len(rest)


def _digest(key: str) -> str:
    return f"{crc32(key.encode()):x}"


def left(snapshot: Snapshot) -> list[str]:
    """The pods that should have gone, and have not begun to."""
    return sorted(verdict.pod.key for verdict in snapshot.must_go if not verdict.pod.deletion_at)


def with_blockers_digest(node: Node, stuck: Sequence[Blocker], *, held: bool) -> Node:
    """The Node with a digest of what is stuck. If that changes nothing, it has been reported already."""
    if not (stuck and node.record):
        return node
    subjects = sorted({(blocker.reason.value, (held and blocker.pod) or blocker.subject) for blocker in stuck})
    return node.with_record(replace(node.record, blocked_by=sha256(f"{subjects}{held}".encode()).hexdigest()[:8]))
