"""When a drain is held: it waits for something that may never come, and nothing has moved for a whole timeout."""

from collections.abc import Sequence
from dataclasses import replace

from node_drainer.model.cluster import Pod
from node_drainer.model.outcome import AWAITS_PODS, Blocker, Reason
from node_drainer.plan.snapshot import Snapshot


def judged(snapshot: Snapshot, blockers: Sequence[Blocker]) -> tuple[Sequence[Blocker], bool]:
    """The blockers, and whether they hold the drain. If they do, a wait for other pods needs a person too."""
    record, now, timeout = snapshot.record, snapshot.now, snapshot.policy.spec.drain.timeout_seconds
    moved_at = max(
        filter(None, [record.started_at, record.cleared_at, record.moved_at, record.emptied_at]), default=now
    )
    exiting = any(verdict.pod.deletion_at for verdict in snapshot.must_go)
    if record.forced_at or exiting or not snapshot.overdue or now < snapshot.after(moved_at, timeout):
        return blockers, False
    here = {pod.key: pod for pod in snapshot.pods}
    awaited = {b: _siblings(snapshot, here[b.pod]) for b in blockers if b.pod and b.reason in AWAITS_PODS}
    # Nodes that share a workload take turns, so a drain also moves while that workload's pods start elsewhere.
    started = (pod.ready_at for blocker, pods in awaited.items() for pod in pods if not blocker.stuck)
    if any(at and now < snapshot.after(at, timeout) for at in started):
        return blockers, False
    found = [_given_up(blocker, awaited[blocker]) if blocker in awaited else blocker for blocker in blockers]
    return found, any(blocker.stuck and blocker.reason is not Reason.PAUSED for blocker in found)


def _siblings(snapshot: Snapshot, pod: Pod) -> list[Pod]:
    """The pods of its workload and of its budgets."""
    budgets = snapshot.budgets.get(pod.uid, ())
    live = (other for other in (*snapshot.elsewhere, *snapshot.pods) if not (other.deletion_at or other.finished))
    return [p for p in live if (p.workload and p.workload == pod.workload) or any(b.selects(p) for b in budgets)]


def _given_up(blocker: Blocker, siblings: Sequence[Pod]) -> Blocker:
    unready = min((pod for pod in siblings if not pod.ready), key=lambda pod: (not pod.trouble, pod.key), default=None)
    if not unready:
        return replace(blocker, lasts=True)
    told = unready.trouble and blocker.reason is not Reason.BUDGET_EXHAUSTED
    why = "" if told else f"; pod {unready.key} {unready.trouble[:300] or 'is not Ready'}"
    return replace(blocker, message=blocker.message + why, lasts=True, awaits=unready.name)
