"""What the record keeps of a drain's progress: the pods that we removed, and the blockers that we reported."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from zlib import crc32

from node_drainer.model.cluster import Node
from node_drainer.model.outcome import Blocker
from node_drainer.model.removal import Reply
from node_drainer.plan.snapshot import Snapshot

NAMED = 250


def with_removals(snapshot: Snapshot) -> Node:
    """The Node with this worker's removals in its record. They are merged by name, so this can be repeated."""
    record, staying = snapshot.record, {pod.uid for pod in snapshot.pods if not pod.deletion_at}
    removed = [
        attempt.removal
        for uid, attempt in snapshot.attempts.items()
        # The watch can show a pod going before the reply arrives, or when the reply was lost.
        if attempt.reply is Reply.ACCEPTED or (attempt.reply in (Reply.PENDING, Reply.BUSY) and uid not in staying)
    ]
    if not (record.started_at and removed):
        return snapshot.node
    keys, digests, count = _merged(record.evicted, record.evicted_digests, {r.pod.key for r in removed if not r.delete})
    record = replace(record, evicted=keys, evicted_digests=digests, evicted_count=max(record.evicted_count, count))
    keys, digests, count = _merged(record.forced, record.forced_digests, {r.pod.key for r in removed if r.delete})
    record = replace(record, forced=keys, forced_digests=digests, forced_count=max(record.forced_count, count))
    return snapshot.node.with_record(record)


def _merged(named: tuple[str, ...], digests: str, new: set[str]) -> tuple[tuple[str, ...], str, int]:
    """The first pods by name, a short digest of each of the rest, and the count of both."""
    keys = sorted({*named, *new})
    rest = sorted({*digests.split(), *(f"{crc32(key.encode()):x}" for key in keys[NAMED:])})
    return tuple(keys[:NAMED]), " ".join(rest), len(keys[:NAMED]) + len(rest)


def left(snapshot: Snapshot) -> list[str]:
    """The pods that should have gone, and have not begun to."""
    return sorted(verdict.pod.key for verdict in snapshot.must_go if not verdict.pod.deletion_at)


def with_blockers_digest(node: Node, stuck: Sequence[Blocker], *, held: bool) -> Node:
    """The Node with a digest of what is stuck. If that changes nothing, it has been reported already."""
    if not (stuck and node.record):
        return node
    subjects = sorted({(blocker.reason.value, blocker.subject) for blocker in stuck})
    return node.with_record(replace(node.record, blocked_by=sha256(f"{subjects}{held}".encode()).hexdigest()[:8]))
