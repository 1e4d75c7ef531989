"""The fewest available pods that a drain leaves a workload."""

from collections.abc import Sequence

from node_drainer.model.cluster import Budget, Pod, Workload


def minimum(
    pod: Pod, workload: Workload, budgets: Sequence[Budget], *, surges: bool, failed: bool = False, evicted: bool = True
) -> int:
    """What we ourselves keep when `pod` goes. The API server enforces its `budgets` on top of this.

    `surges` says that the pod can be surged, and `failed` that its surge did not finish. No budget is asked about a
    pod that is not `evicted`. For example, 20 replicas under the default maxUnavailable of 25% have a minimum of 15.
    """
    if workload.replicas == 1 and surges:
        return 0 if failed and workload.max_unavailable else 1
    if workload.replicas <= 1 or not pod.is_replica:
        return 0
    if evicted and is_left_to(budgets, pod, workload):
        # A budget learns a workload's size from the pods that have an owner, so one of those must be up.
        return int(pod.surge is not None and (pod.surged or not pod.surge.adopted))
    if budgets:
        needed = max(budget.needed for budget in budgets) if pod.ignores_cordon else 1
        return max(1, min(workload.replicas - 1, needed))
    return max(1, workload.replicas - max(1, workload.max_unavailable))


def is_left_to(budgets: Sequence[Budget], pod: Pod, workload: Workload) -> bool:
    """Whether the budgets alone keep the workload serving.

    They do not if they count other workloads' pods too, or a replacement that can land on the draining node.
    """
    lands_here = pod.ignores_cordon and any(budget.expected == workload.replicas for budget in budgets)
    shared = any(budget.expected > workload.replicas for budget in budgets)
    return bool(budgets) and workload.replicas != 1 and not (lands_here or shared)
