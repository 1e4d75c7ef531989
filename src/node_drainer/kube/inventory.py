"""What `plan` and `audit` read. Each list is read once, and one that fails gives no result, not a false all-clear."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from node_drainer.kube import decode, sources
from node_drainer.kube.api import Json
from node_drainer.kube.cluster import Kube
from node_drainer.model.cluster import workload_key
from node_drainer.model.errors import DrainerError, NotFound
from node_drainer.plan.inventory import Inventory


def read(kube: Kube, now: datetime, namespace: str = "") -> Inventory:
    if (policies := kube.policies()).pauses is None:
        raise DrainerError(policies.load_error)
    spaces = [kube.api.call("GET", f"/api/v1/namespaces/{namespace}")] if namespace else None
    labels = {raw["metadata"]["name"]: raw["metadata"]["labels"] for raw in spaces or _items(kube, "", "namespaces")}
    pods = [
        replace(pod, namespace_labels=labels.get(pod.namespace))
        for pod in map(decode.pod, _items(kube, namespace, "pods"))
    ]
    kinds = sources.WORKLOADS.keys() & {pod.workload_kind for pod in pods}
    claims = _items(kube, namespace, "persistentvolumeclaims")
    return Inventory(
        now,
        policies,
        {node.name: node for node in kube.nodes()},
        pods,
        list(map(decode.budget, _items(kube, namespace, "poddisruptionbudgets", "/apis/policy/v1"))),
        list(map(decode.service, _items(kube, namespace, "services"))),
        {key: found for kind in kinds for key, found in kube.workloads(kind, namespace).items()},
        {(raw["metadata"]["namespace"], raw["metadata"]["name"]): decode.claim(raw) for raw in claims},
    )


def target_types(kube: Kube, namespace: str) -> dict[tuple[str, str], str]:
    """`ip` or `instance` for each Service that a TargetGroupBinding names, by its namespace and name."""
    found = {}
    for group in ("elbv2.k8s.aws/v1beta1", "eks.amazonaws.com/v1"):  # The second is EKS Auto Mode's.
        with suppress(NotFound):
            for raw in _items(kube, namespace, "targetgroupbindings", f"/apis/{group}"):
                service = raw["metadata"]["namespace"], raw["spec"]["serviceRef"]["name"]
                found[service] = raw["spec"].get("targetType") or "instance"
    return found


def min_replicas(kube: Kube, namespace: str) -> dict[str, int]:
    """The fewest replicas of each workload that a HorizontalPodAutoscaler scales."""
    found = {}
    for raw in _items(kube, namespace, "horizontalpodautoscalers", "/apis/autoscaling/v2"):
        spec, target = raw["spec"], raw["spec"]["scaleTargetRef"]
        found[workload_key(target["kind"], raw["metadata"]["namespace"], target["name"])] = spec["minReplicas"]
    return found


def _items(kube: Kube, namespace: str, resource: str, group: str = "/api/v1") -> Iterator[Json]:
    """The pages are large, since the server may count all that remains for each, and a command has the memory."""
    path = f"{group}/namespaces/{namespace}/{resource}" if namespace else f"{group}/{resource}"
    return kube.api.items(path, limit="2500")
