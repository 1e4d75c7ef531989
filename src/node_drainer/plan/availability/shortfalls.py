"""The workloads that a drain takes below their minimum. They are noted as it happens, while their pods are known."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from node_drainer.model.cluster import Node, Pod
from node_drainer.model.record import ForcedBy, Shortfall
from node_drainer.model.removal import Removal, Reply
from node_drainer.plan.availability.holds import Holds
from node_drainer.plan.pods.budgets import is_refused
from node_drainer.plan.snapshot import Snapshot

_MOST = 50


def noted(snapshot: Snapshot, removals: Sequence[Removal], *, ends: bool) -> Node:
    """The Node with what these removals cost in its record. If the drain `ends`, the rest go with the instance."""
    left = [Removal(pod, delete=True) for pod in snapshot.leaving] if ends else []
    record = snapshot.record
    found = {each.name: each for each in record.shortfalls}
    for pod, needed, ready in _counts(snapshot, left or [each for each in removals if not each.surge]):
        name, why = pod.workload or f"Pod {pod.key}", "leftOnInstance" if ends else _why(snapshot, pod)
        first = found.get(name) or Shortfall(name=name, min_available=needed, fewest_ready=needed, reason=why)
        if ready < min(needed, first.fewest_ready):
            found[name] = replace(first, fewest_ready=max(0, ready))
    worst = sorted(found.values(), key=lambda each: (each.fewest_ready, each.name))[:_MOST]
    return snapshot.node.with_record(replace(record, shortfalls=tuple(worst)))


def _counts(snapshot: Snapshot, removals: Sequence[Removal]) -> Iterator[tuple[Pod, int, int]]:
    """For each pod that may cost its workload too much: the minimum, and how many Ready pods remain."""
    # No eviction gets past a budget. Its status shows a delete only later, so it is followed while the pod exits.
    sent = {
        uid: last.reply for uid, last in snapshot.attempts.items() if last.removal.delete and last.removal.pod.ready
    }
    deleting = {r.pod.uid for r in removals if r.delete} | {uid for uid in sent if sent[uid] is Reply.PENDING}
    lost = [pod for pod in snapshot.pods if (pod.uid in sent if pod.deletion_at else pod.ready and pod.uid in deleting)]
    unseen = Counter(budget.uid for pod in lost if pod.serving for budget in snapshot.budgets_of(pod))
    for pod in lost:
        yield from ((pod, b.needed, b.healthy - unseen[b.uid]) for b in snapshot.budgets_of(pod))
    accepted = (r.pod for r in removals if r.delete or not is_refused(snapshot, r.pod))
    if going := {pod.uid: pod for pod in accepted if pod.serving and snapshot.node.ready and not snapshot.asked(pod)}:
        holds, pods = Holds(snapshot), (*snapshot.pods, *snapshot.elsewhere)
        staying = {pod.uid for pod in pods if pod.serving and not (pod.uid in going or snapshot.asked(pod))}
        for pod in going.values():
            if (needed := holds.minimum(pod)) and not (holds.unread(pod) or holds.is_spared(pod, needed, staying)):
                yield pod, needed, sum(other.uid in staying for other in holds.others(pod))


def _why(snapshot: Snapshot, pod: Pod) -> str:
    if snapshot.record.forced_at and snapshot.record.forced_by:
        return snapshot.record.forced_by
    if (latest := snapshot.latest_start(pod)) and snapshot.now >= latest:
        return "deadline"
    limited = snapshot.policy.spec.drain.keep_serving_seconds is not None
    return "keepServingSeconds" if limited and not snapshot.overdue else ForcedBy.TIMEOUT
