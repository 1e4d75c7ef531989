"""The fewest available pods that a drain leaves a workload."""

from collections.abc import Sequence

from node_drainer.model.cluster import Budget, Pod, Workload


def minimum(pod: Pod, workload: Workload, budgets: Sequence[Budget], *, surges: bool, failed: bool = False) -> int:
    """What we ourselves keep when `pod` goes. The API server enforces its `budgets` on top of this.

    `surges` says that the pod can be surged, and `failed` that its surge did not finish. For example, 20 replicas
    under the default maxUnavailable of 25% have a minimum of 15, and 3 replicas have one of 2.
    """
    if workload.replicas == 1 and surges:
        return 0 if failed and workload.max_unavailable else 1
    if workload.replicas <= 1 or not pod.is_replica:
        return 0
    if budgets and pod.ignores_cordon:
        # The budget would count a replacement that lands on the draining node, and goes with the instance.
        return min(workload.replicas - 1, max(1, *(budget.needed for budget in budgets)))
    if budgets:
        # A budget learns a workload's size from the pods that have an owner, so one of those must be up.
        unowned = pod.surge is not None and not pod.surge.adopted
        return int(unowned or any(budget.is_shared(workload) for budget in budgets))
    return max(1, workload.replicas - max(1, workload.max_unavailable))
