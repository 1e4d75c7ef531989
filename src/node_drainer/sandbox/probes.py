"""Waits until the controllers and the scheduler have caught up. They act from caches, which trail on a busy machine."""

from node_drainer.sandbox.client import Kube, until

OWNERS = {"deployments", "replicasets", "statefulsets", "daemonsets"}
_LABELS = {"sandbox.node-drainer.io/probe": "true"}
_UNSCHEDULABLE = {"containers": [{"name": "main", "image": "pretend"}], "nodeSelector": _LABELS}
_NAME = "sandbox-probe"


def wait_for_controller(kube: Kube, resource: str) -> None:
    """A watch keeps its order, so a controller that has seen a new object has seen the deletions before it."""
    path = f"/apis/apps/v1/namespaces/kube-system/{resource}"
    template = {"metadata": {"labels": _LABELS}, "spec": _UNSCHEDULABLE}
    # The API server drops the fields that a kind lacks. A paused Deployment makes no ReplicaSet.
    spec = {"replicas": 0, "paused": True, "selector": {"matchLabels": _LABELS}, "template": template}
    kube.create(path, {"metadata": {"name": _NAME}, "spec": spec})
    until(lambda: kube.get(f"{path}/{_NAME}")["status"].get("observedGeneration"), 60)
    kube.delete(f"{path}/{_NAME}")


def wait_for_scheduler(kube: Kube) -> None:
    path = "/api/v1/namespaces/kube-system/pods"
    kube.create(path, {"metadata": {"name": _NAME}, "spec": _UNSCHEDULABLE})
    until(lambda: kube.get(f"{path}/{_NAME}")["status"].get("conditions"), 60)
    kube.delete(f"{path}/{_NAME}")
