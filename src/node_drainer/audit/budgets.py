"""The PodDisruptionBudgets that make any drainer keep the workloads' minimums."""

from collections.abc import Mapping, Sequence
from typing import Any

from node_drainer.model import names
from node_drainer.model.cluster import Pod, Workload
from node_drainer.model.index import grouped
from node_drainer.model.selector import Requirement, Selector
from node_drainer.plan.availability.minimum import minimum
from node_drainer.plan.inventory import Inventory

# A budget with maxUnavailable stays shut while it selects a Job's pod, and a chart's Jobs often share its labels.
_NO_JOB = Requirement(key="batch.kubernetes.io/job-name", operator="DoesNotExist")
_CHANGING = ("-hash", "/pod-name", "/pod-index", "-generation", names.SURGED)


def missing(cluster: Inventory, min_replicas: Mapping[str, int]) -> tuple[list[dict[str, Any]], list[str]]:
    """One for each workload of several replicas that has none, and a remark for each that cannot be given one."""
    budgets, remarks, taken = [], [], {budget.key for budget in cluster.budgets}
    labelled = grouped(((pod.namespace, *label), pod) for pod in cluster.pods for label in pod.labels.items())
    for key, pods in sorted(cluster.by_workload.items()):
        pod, workload = pods[0], cluster.workloads.get(key)
        replicas = workload.replicas if workload else len(pods)
        if replicas < 2 or not pod.is_replica or any(each.uid in cluster.budgets_of for each in pods):
            continue
        if not workload or names.ROLLOUT_HASH in pod.labels:
            remarks.append(f"{key} gets no budget, since only its operator knows its selector and its replicas")
        elif not (selector := _selector(workload, pods, labelled)):
            remarks.append(f"{key} gets no budget, since no label tells its pods from others; give them one")
        else:
            name = workload.name
            while f"{pod.namespace}/{name}" in taken:
                name += f"-{pod.workload_kind}".lower()
            taken.add(f"{pod.namespace}/{name}")
            # It is a count, since a budget rounds a share up and a rollout down. It holds at an autoscaler's fewest.
            spare, fewest = replicas - minimum(pod, workload, (), surges=False), min_replicas.get(key, replicas)
            spec = {
                "maxUnavailable": max(1, spare * min(fewest, replicas) // replicas),
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
                "selector": selector.model_dump(mode="json", exclude_defaults=True),
            }
            meta = {"name": name, "namespace": pod.namespace}
            budgets.append({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": meta, "spec": spec})
    return budgets, remarks


def _selector(
    workload: Workload, pods: Sequence[Pod], labelled: Mapping[tuple[str, str, str], Sequence[Pod]]
) -> Selector | None:
    """The workload's own, less the other pods that it matches. A pod under two budgets can never be evicted."""
    if not workload.selector:
        return None
    ours, excluded = {label for pod in pods for label in pod.labels.items()}, set[tuple[str, str]]()
    broad = Selector(match_labels=dict(workload.selector), match_expressions=(_NO_JOB,))
    for other in min((labelled.get((pods[0].namespace, *label), ()) for label in workload.selector.items()), key=len):
        if other.workload != workload.uid and broad.matches(other.labels):
            if not (own := [label for label in other.labels.items() - ours if not label[0].endswith(_CHANGING)]):
                return None
            # A version or a chart's name changes with the next release, and the other pods would come back in.
            excluded.add(min(own, key=lambda label: (any(map(str.isdigit, label[1])), label)))
    narrowed = (Requirement(key=k, operator="NotIn", values=tuple(v)) for k, v in grouped(sorted(excluded)).items())
    return broad.model_copy(update={"match_expressions": (_NO_JOB, *narrowed)})
