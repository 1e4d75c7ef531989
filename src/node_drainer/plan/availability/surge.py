"""Surge: a Deployment's pod is taken from its ReplicaSet, and serves on while its replacement starts."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from node_drainer.model import names
from node_drainer.model.cluster import Pod, Workload, workload_key
from node_drainer.model.removal import Removal, Reply, Surge
from node_drainer.plan.phase import in_progress
from node_drainer.plan.pods.budgets import never_opens
from node_drainer.plan.snapshot import Snapshot


def why_not(snapshot: Snapshot, pod: Pod, workload: Workload) -> str | None:
    """Why a second pod like this one cannot run beside it. None if it can."""
    budgets, services = snapshot.budgets_of(pod), snapshot.services or ()
    shared = (snapshot.claims.get((pod.namespace, name)) for name in pod.claims if not name.startswith(pod.name))
    if pod.surged:
        return None
    if not (workload.max_surge and names.TEMPLATE_HASH in pod.labels):
        return "it is no Deployment that rolls with a maxSurge"
    if not snapshot.policy.spec.drain.surge.enabled:
        return f"surge is off in DrainPolicy {snapshot.policy.name}"
    if any(last.reply is Reply.DENIED for last in snapshot.surges.values()):
        return "the function may not patch pods"
    if pod.bound_to_node or not all(claim and claim.shared for claim in shared):
        return "it keeps data on a volume that only one node can mount"
    if pod.ignores_cordon:
        return "its replacement could land on the cordoned node"
    by_hash = [service for service in services if names.TEMPLATE_HASH in service.selector and service.selects(pod)]
    if by_hash or names.TEMPLATE_HASH in str([budget.selector for budget in budgets]):
        return f"a Service or a budget selects it by {names.TEMPLATE_HASH}"
    return None


def is_surged(snapshot: Snapshot, pod: Pod) -> bool:
    """It is from the moment that we send the patch, which the watch shows only later."""
    last = snapshot.surges.get(pod.uid)
    sent = last and last.removal.surge is Surge.START and last.answer in (None, Reply.ACCEPTED, Reply.BUSY)
    return pod.surged or bool(sent and last and last.removal.pod.surge == pod.surge)


def has_failed(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether its surge was refused, it had to be given back, or its replacement has had all its time."""
    last, since = snapshot.surges.get(pod.uid), (snapshot.record.started_at or snapshot.now).replace(microsecond=0)
    limit = snapshot.policy.spec.drain.surge.timeout_seconds
    given_back = pod.surge and not pod.surged and pod.surge.at >= since
    overdue = pod.surge and pod.surged and snapshot.now >= snapshot.after(pod.surge.at, limit)
    return bool((last and last.refused) or given_back or overdue)


def is_replaced(snapshot: Snapshot, pod: Pod, workload: Workload, others: Sequence[Pod], counted: set[str]) -> bool:
    """Whether a surged pod's controller has made its replacements, and each pod made since then is `counted`."""
    owned = _owned(snapshot, others)
    new = {other.uid for other in owned if _made_since(other, pod)}
    return bool(new) and len(owned) >= workload.replicas and new <= counted


class Surges:
    """The patches of one pass."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._planned = snapshot, Counter[str | None]()
        self.removals: list[Removal] = []

    def start(self, pod: Pod, workload: Workload, others: Sequence[Pod]) -> bool:
        """Surges a pod that has to wait, if it is its turn. Returns whether the patch is on its way."""
        snapshot = self._snapshot
        if pod.surged:
            # A ReplicaSet that cannot make pods backs off for minutes, and only the exit of a pod of its own wakes it.
            # In a rollout it may want fewer pods than its Deployment lacks, and would delete one that it got back.
            owner = snapshot.workloads.get(workload_key("ReplicaSet", pod.namespace, pod.controller_name))
            # Pods go back in the order of their names, so that two nodes do not fill the same place.
            live = (each for each in others if each.controller_name == pod.controller_name and not each.deletion_at)
            ahead = sum(each.name < pod.name or not is_surged(snapshot, each) for each in live)
            if owner and owner.cannot_create and ahead < owner.replicas:
                self._send(pod, Surge.GIVE_BACK)
            return False
        if not is_surged(snapshot, pod):
            # One that was given back is tried again after five minutes, or sooner if AWS will not wait for that.
            hurried = snapshot.hurried
            again = pod.surge and snapshot.now >= snapshot.after(pod.surge.at, 10 if hurried else 300)
            given_back = pod.surge and has_failed(snapshot, pod) and not again
            if given_back or not pod.ready or snapshot.asked(pod) or why_not(snapshot, pod, workload):
                return False
            owned = _owned(snapshot, others)
            lacking = len(owned) + 1 < workload.replicas
            ahead = sum(self._is_ahead(other, pod, owned, lacking) for other in others) + self._planned[pod.workload]
            if ahead >= workload.max_surge and not hurried:
                return False
        self._send(pod, Surge.START)
        return not (last := snapshot.surges.get(pod.uid)) or last.answer in (None, Reply.ACCEPTED)

    def give_back_if_unwanted(self, pod: Pod, workload: Workload, others: Sequence[Pod]) -> None:
        """A scale-down would have removed a pod that we had not surged, whatever its budget says."""
        if not pod.surged:
            return
        snapshot, owned = self._snapshot, _owned(self._snapshot, others)
        unwanted = len(owned) >= workload.replicas and not any(_made_since(each, pod) for each in owned)
        if unwanted and any(never_opens(snapshot, pod, each) for each in snapshot.budgets_of(pod)):
            self._send(pod, Surge.GIVE_BACK)

    def _send(self, pod: Pod, surge: Surge) -> None:
        last = self._snapshot.surges.get(pod.uid)
        self._planned[pod.workload] += not is_surged(self._snapshot, pod)
        if not last or (
            last.reply is not Reply.PENDING and (last.removal.surge is not surge or self._snapshot.now >= last.retry_at)
        ):
            self.removals.append(Removal(pod, surge=surge))

    def _is_ahead(self, other: Pod, pod: Pod, owned: Sequence[Pod], lacking: bool) -> bool:
        """Whether it takes up maxSurge, or soon will. It does not if `pod` is what it waits for."""
        first = other.ready and other.node in self._earlier
        # Times are in whole seconds, so a pod on the same node that was Ready all along can seem to be new.
        old = pod.node == other.node and other.surge and pod.ready_at and pod.ready_at <= other.surge.at
        replaced = lacking or not other.surged or any(_made_since(each, other) for each in owned)
        surging = is_surged(self._snapshot, other) and replaced and (old or not _made_since(pod, other))
        return not other.deletion_at and bool(first or surging)

    @cached_property
    def _earlier(self) -> set[str]:
        """The nodes that have the first turn, which is not for ever."""
        snapshot, ours, now = self._snapshot, self._snapshot.record, self._snapshot.now
        turns = now < snapshot.after(ours.cleared_at or now, snapshot.policy.spec.drain.surge.timeout_seconds)
        draining = (peer for peer in snapshot.peers.values() if turns and in_progress(peer, now))
        return {peer.name for peer in draining if peer.record and (peer.record.rank or 0) < (ours.rank or 1)}


def _owned(snapshot: Snapshot, pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if not (pod.deletion_at or is_surged(snapshot, pod))]


def _made_since(pod: Pod, surged: Pod) -> bool:
    return surged.surged and surged.surge is not None and pod.created_at >= surged.surge.at
