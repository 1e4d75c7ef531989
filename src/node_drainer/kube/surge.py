"""Taking a pod from its ReplicaSet, and giving it back. Each patch is conditional on the pod's UID."""

import json
from collections.abc import Iterator
from datetime import datetime

from node_drainer.kube import decode
from node_drainer.kube.api import MERGE_PATCH, WRITE_TIMEOUT, Api, Json, Response
from node_drainer.model import names
from node_drainer.model.clock import stamp
from node_drainer.model.cluster import Pod

# Argo CD must not prune a pod that no longer has an owner, nor call its application out of sync.
_FOR_ARGO_CD = {
    "argocd.argoproj.io/sync-options": "Prune=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
}
# Once the ReplicaSet has adopted the pod it has one too many. If both are Ready, it must remove the one that leaves.
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
ANNOTATIONS = {**_FOR_ARGO_CD, _DELETION_COST: "-2147483647"}


def start(api: Api, pod: Pod, now: datetime) -> Response:
    """The marks go on in the same write, so that the pod is always found again."""
    earlier = pod.surge.was if pod.surge else {key: pod.annotations.get(key) for key in ANNOTATIONS}
    mark = json.dumps({"uid": pod.uid, "replicaSet": pod.controller_name, "at": stamp(now), "was": earlier})
    labels = {names.TEMPLATE_HASH: None, names.SURGED: pod.labels[names.TEMPLATE_HASH]}
    return _patch(api, pod, labels, {names.SURGED: mark, **ANNOTATIONS})


def give_back(api: Api, pod: Pod, *, keep: bool = False) -> Response:
    """The marks stay until the ReplicaSet has adopted the pod, since it may be deleted at this very moment.

    With `keep`, the ReplicaSet removes another pod, even if all of them turn Ready before it gets this one.
    """
    cost = {_DELETION_COST: "2147483647"} if keep else {}
    return _patch(api, pod, {names.TEMPLATE_HASH: pod.labels[names.SURGED]}, cost)


def unmark(api: Api, pod: Pod) -> Response:
    earlier = {key: value for key, value in (pod.surge.was if pod.surge else {}).items() if key in ANNOTATIONS}
    return _patch(api, pod, {names.SURGED: None}, {names.SURGED: None, **earlier})


def marked(api: Api) -> Iterator[Pod]:
    """The API server answers this from its cache, so that a sweep does not make etcd read every pod."""
    return map(decode.pod, api.items("/api/v1/pods", labelSelector=names.SURGED, resourceVersion="0"))


def _patch(api: Api, pod: Pod, labels: Json, annotations: Json) -> Response:
    body = {"metadata": {"uid": pod.uid, "labels": labels, "annotations": annotations}}
    return api.send("PATCH", f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}", body, MERGE_PATCH, WRITE_TIMEOUT)
