"""The one rule. A Ready pod is removed only if a read made after its node's cordon shows its workload's minimum in
available pods that outlast it, or when the time by which it must leave has come.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from node_drainer.model.clock import seconds, stamp
from node_drainer.model.cluster import Pod, Workload
from node_drainer.model.index import grouped
from node_drainer.model.outcome import Blocker, Reason
from node_drainer.model.record import Record
from node_drainer.model.removal import Removal
from node_drainer.plan.availability import load_balancers, surge
from node_drainer.plan.availability.minimum import minimum
from node_drainer.plan.availability.outlasts import must_leave, outlasts, prospects
from node_drainer.plan.pods import budgets
from node_drainer.plan.snapshot import Read, Snapshot

# A pod that has only just failed a probe will most likely serve again sooner than another in its place would.
_FAILED_PROBES = seconds(30)
# A pod that has only just begun to start loses little by moving to a node that stays.
_CHEAP_TO_RESTART = seconds(10)
# However short the timeout, an operator's count must stand until the next worker can renew it.
_SHORTEST_COUNT = 120
# An admission webhook can keep an eviction for 35 s, and a watch that has died goes unnoticed for 25 s.
_IN_FLIGHT = seconds(60)
_READS = (Read.BUDGETS, Read.WORKLOADS, Read.CLAIMS, Read.PEERS, Read.PODS_ELSEWHERE, Read.HOSTS)


class Holds:
    """The rule, applied to one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self._prospect = snapshot, prospects(snapshot, self.workload)
        self._needed_here, self._held = load_balancers.needed_here(snapshot, self.workload), list[Pod]()

    @cached_property
    def _pods(self) -> dict[str | None, list[Pod]]:
        pods = (*self.snapshot.pods, *self.snapshot.elsewhere)
        return grouped((pod.workload, pod) for pod in pods if pod.is_replica and not pod.finished)

    @cached_property
    def _available(self) -> set[str]:
        return {pod.uid for pods in self._pods.values() for pod in pods if _is_available(self.snapshot, pod)}

    def blocker(self, pod: Pod) -> Blocker | None:
        """Why the pod may not be removed yet."""
        snapshot, unread = self.snapshot, self.unread(pod)
        if not self.serves(pod) or snapshot.asked(pod):
            return None
        needed = self.minimum(pod)
        spared = not unread and (not needed or self.is_spared(pod, needed, self._outlasting(pod)))
        if spared and pod.uid not in self._needed_here:
            return None
        until = must_leave(pod, snapshot.node, snapshot.policy, snapshot.deadlines, snapshot.now)
        if until and snapshot.now >= until:
            return None
        self._held.append(pod)
        end = f"; it must leave at {stamp(until)}" if until else ""
        if unread:
            message = f"{snapshot.says('stays', 'would stay')} until {unread} can be read: {snapshot.unread[unread]}"
            return Blocker(Reason.UNAVAILABLE, unread, f"pod {pod.key} {message}{end}", until)
        needed = 1 if spared else needed
        what = "is the last Ready pod of" if needed == 1 else f"is needed for the {needed} available pods of"
        reason = Reason.LAST_READY_POD if needed == 1 else Reason.MINIMUM_AVAILABILITY
        if spared:
            what = "is needed by a Local Service, whose balancer will reach too few others of"
        elif pod.starting:
            what = "is starting, and a node that AWS is about to take may need it for"
        elif pod.surged:
            what, reason = "serves on until it is replaced in", Reason.SURGING
        refusal = last.detail if (last := snapshot.surges.get(pod.uid)) else ""
        troubles = (f"pod {other.key} {other.trouble}" for other in self.others(pod) if other.trouble)
        why = self.workload(pod).cannot_create or next(troubles, refusal and f"it cannot be surged: {refusal}")
        message = f"pod {pod.key} {what} {pod.workload}{f', and {why[:500]}' if why else ''}{end}"
        return Blocker(reason, str(pod.workload), message, until, pod.key)

    def can_be_deleted(self, pod: Pod) -> bool:
        """Whether a pod that is refused has been replaced, or cannot be surged and all other replicas outlast it."""
        workload = self.workload(pod)
        if self.unread(pod) or not (pod.surged or surge.why_not(self.snapshot, pod, workload)):
            return False
        return self.is_spared(pod, workload.replicas - (not pod.surged), self._outlasting(pod))

    def _outlasting(self, pod: Pod) -> set[str]:
        available, ours = (other for other in self.others(pod) if other.uid in self._available), self._prospect(pod)
        return {other.uid for other in available if outlasts(self._prospect(other), ours, self.snapshot.now)}

    def serves(self, pod: Pod) -> bool:
        """It is Ready, or soon will be. A node that is short of time cannot wait for a start to begin again."""
        recovers = pod.failed_at and self.snapshot.now < pod.failed_at + _FAILED_PROBES
        begun = pod.starting and self.snapshot.now >= pod.created_at + _CHEAP_TO_RESTART
        soon = pod.ready or recovers or (begun and budgets.short_of_time(self.snapshot))
        return bool(soon) and not (pod.deletion_at or self.snapshot.node.is_down(self.snapshot.now, _FAILED_PROBES))

    def others(self, pod: Pod) -> list[Pod]:
        return [other for other in self._pods.get(pod.workload, ()) if other.uid != pod.uid]

    def minimum(self, pod: Pod) -> int:
        snapshot, workload = self.snapshot, self.workload(pod)
        surges = workload.replicas == 1 and not surge.why_not(snapshot, pod, workload)
        failed = surges and surge.has_failed(snapshot, pod)
        evicted = pod not in snapshot.came_back
        return minimum(pod, workload, snapshot.budgets_of(pod), surges=surges, failed=failed, evicted=evicted)

    def workload(self, pod: Pod) -> Workload:
        key = str(pod.workload)
        if not self.snapshot.is_operated(pod):
            return self.snapshot.workloads.get(key) or Workload(key, replicas=int(not pod.surged))
        count, _ = self._count(key)
        return Workload(key, replicas=count, max_unavailable=count // 4)

    def _count(self, key: str) -> tuple[int, datetime]:
        """An operator's replicas are the most pods that any drain has counted. Also gives when that was last true.

        A count lapses a timeout later, since the operator may have scaled down, or may not replace pods at all.
        """
        snapshot, pods, now = self.snapshot, self._pods.get(key, []), self.snapshot.now
        timeout = max(_SHORTEST_COUNT, snapshot.policy.spec.drain.timeout_seconds)
        records = filter(None, (node.record for node in (snapshot.node, *snapshot.peers.values())))
        counts = ((r.replicas[key], r.counted_at.get(key, r.started_at)) for r in records if key in r.replicas)
        standing = ((count, at) for count, at in counts if at and now < snapshot.after(at, timeout))
        count, at = max(standing, default=(0, now))
        # A peer's eviction can show before the count that it wrote first.
        live = sum(not pod.deletion_at or (not count and pod.node in snapshot.peers) for pod in pods)
        # Two watches have no order, so a replacement can show before our own eviction does.
        here = (pod for pod in pods if pod.node == snapshot.node.name and not pod.deletion_at)
        live -= sum(snapshot.asked(pod) or pod.key in snapshot.record.evicted for pod in here) if count else 0
        renewed = live > count or (len(pods) >= count and now >= at + seconds(timeout / 10))
        return max(live, count), now if renewed else at

    def record(self, removals: Iterable[Removal]) -> Record:
        """The record, with the operators' replicas, the start of each limited hold, and when these removals land."""
        snapshot, record = self.snapshot, self.snapshot.record
        serving = (each for each in removals if each.pod.is_replica and each.pod.ready and not each.surge)
        ordered = any(r.delete or r.pod.uid not in snapshot.budgets or self.minimum(r.pod) for r in serving)
        if ordered and (record.evictions_land_by or snapshot.now) < snapshot.now + _IN_FLIGHT:
            record = replace(record, evictions_land_by=snapshot.now + _IN_FLIGHT * 1.5)
        operated = (pod for pod in snapshot.leaving if snapshot.is_operated(pod) and not self.unread(pod))
        counts = {key: self._count(key) for key in {str(pod.workload) for pod in operated}}
        held = self._held if snapshot.policy.spec.drain.keep_serving_seconds else ()
        return replace(
            record,
            replicas={**record.replicas, **{key: count for key, (count, _) in counts.items()}},
            counted_at={**record.counted_at, **{key: at for key, (_, at) in counts.items()}},
            held_since={**{pod.key: snapshot.now for pod in held}, **record.held_since},
        )

    def hosts_needed(self, pod: Pod) -> set[str]:
        """The other nodes to read before the pod can go. There are none while too few pods are available anyway."""
        needed = self.minimum(pod)
        hopeful = self.snapshot.needs_delete(pod) or (needed and self.is_spared(pod, needed, self._available))
        hosts = {str(other.node) for other in self.others(pod) if other.uid in self._available} if hopeful else set()
        return hosts - {self.snapshot.node.name}

    def wake_at(self) -> datetime:
        """No watch tells of a change to another node, or that minReadySeconds have passed."""
        slow = any(workload.min_ready_seconds for workload in self.snapshot.workloads.values())
        return self.snapshot.now + seconds(2 if self._held and (self.snapshot.hosts or slow) else 10)

    def is_spared(self, pod: Pod, needed: int, counted: set[str]) -> bool:
        """Whether the `counted` UIDs include `needed` of its workload's other pods, or all of its replacements."""
        others = self.others(pod)
        enough = sum(other.uid in counted for other in others) >= needed
        return enough or surge.is_replaced(self.snapshot, pod, self.workload(pod), others, counted)

    def unread(self, pod: Pod) -> Read | None:
        concerns = (*(_READS if pod.is_replica else ()), *((Read.SERVICES,) if pod.labels else ()))
        return next((read for read in concerns if read in self.snapshot.unread), None)


def _is_available(snapshot: Snapshot, pod: Pod) -> bool:
    wait = workload.min_ready_seconds if (workload := snapshot.workloads.get(str(pod.workload))) else 0
    # The time is cut to whole seconds, so one more makes sure of all of minReadySeconds.
    settled = not wait or (pod.ready_at is not None and snapshot.now >= pod.ready_at + seconds(wait + 1))
    return pod.serving and settled and not pod.surged
