"""What a drain must read about the rest of the cluster before it can decide. It reads nothing that it can spare."""

from node_drainer.model.cluster import Pod
from node_drainer.plan.availability import load_balancers, surge
from node_drainer.plan.availability.holds import Holds
from node_drainer.plan.pods import budgets
from node_drainer.plan.snapshot import Snapshot

_USUAL_LABELS = ("app", "app.kubernetes.io/instance", "app.kubernetes.io/name", "k8s-app")


def workloads(snapshot: Snapshot) -> set[tuple[str, str, str]]:
    """The namespaces, kinds and names of the controllers. A Job matters only before a hard deadline."""
    kinds, pods = {"Deployment", "StatefulSet", "ReplicaSet", "Job" if snapshot.hurried else ""}, _undecided(snapshot)
    owners = {(pod.namespace, str(pod.workload_kind), pod.workload_name) for pod in pods if pod.workload_kind in kinds}
    stuck = (p for p in pods if p.surged and (w := snapshot.workloads.get(str(p.workload))) and w.cannot_create)
    return owners | {(pod.namespace, "ReplicaSet", str(pod.controller_name)) for pod in stuck}


def claims(snapshot: Snapshot) -> set[tuple[str, str]]:
    """Those that decide whether a pod can be surged, or which volumes may stay attached."""
    rolling = (pod for pod in _undecided(snapshot) if (w := snapshot.workloads.get(str(pod.workload))) and w.max_surge)
    return {(pod.namespace, claim) for pod in (snapshot.pods if volumes(snapshot) else rolling) for claim in pod.claims}


def volumes(snapshot: Snapshot) -> bool:
    return not snapshot.must_go and bool(snapshot.node.volumes_attached or snapshot.record.had_volumes)


def peers(snapshot: Snapshot) -> bool:
    """Other drains bear on balancers and an operator's replicas. With time to spare, also on budgets and maxSurge."""
    turns = not snapshot.hurried and (snapshot.budgets or any(pod.is_replica for pod in _undecided(snapshot)))
    balanced = snapshot.balancers or any(load_balancers.local_services(snapshot))
    return bool(turns or balanced) or any(map(snapshot.is_operated, _undecided(snapshot)))


def pods_elsewhere(snapshot: Snapshot) -> set[tuple[str, str, str]]:
    """Their namespaces, each with a label that they have. An operator's pods need not share one."""
    holds, pods, local = Holds(snapshot), _undecided(snapshot), load_balancers.local_services(snapshot)
    needed = {service.label for service, _ in local}
    no_room = budgets.without_room(snapshot, pods)
    for pod in (pod for pod in pods if pod.is_replica and (pod.surged or holds.serves(pod))):
        workload = holds.workload(pod)
        surges = pod.uid in no_room and not surge.why_not(snapshot, pod, workload)
        if surges or snapshot.needs_delete(pod) or snapshot.is_operated(pod) or holds.minimum(pod):
            key = next((key for key in _USUAL_LABELS if key in workload.selector), min(workload.selector, default=""))
            needed.add((pod.namespace, key, workload.selector.get(key, "")))
    # Past the timeout, a budget's other pods tell whether the drain still moves, and if not, why.
    sharing = snapshot.budgets and (snapshot.overdue or budgets.short_of_time(snapshot))
    shared = (snapshot.budgets_of(pod) for pod in pods) if sharing else ()
    return needed | {budget.label for covering in shared for budget in covering}


def hosts(snapshot: Snapshot) -> set[str]:
    """The other nodes whose pods a removal, or the exclusion label, may rest on."""
    holds, local = Holds(snapshot), load_balancers.hosts_needed(snapshot)
    return local.union(*(holds.hosts_needed(pod) for pod in _undecided(snapshot) if pod.is_replica))


def _undecided(snapshot: Snapshot) -> list[Pod]:
    return [pod for pod in snapshot.leaving if not (pod.deletion_at or snapshot.asked(pod))]
