"""Reads and writes NodeCycles, and reads the pods and workloads that only a cycle asks about."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from urllib.parse import quote

from pydantic import ValidationError

from node_drainer.kube import decode
from node_drainer.kube.api import JSON_PATCH, Api, Json
from node_drainer.model import names
from node_drainer.model.cluster import DaemonSet, Pod
from node_drainer.model.errors import BadInput, Conflict, NotFound, Refused
from node_drainer.policy.node_cycle import Cycle, CycleSpec, CycleStatus

FINALIZER = f"{names.DOMAIN}/undo"
_CYCLES = f"/apis/{names.API_VERSION}/nodecycles"
_HASH = "controller-revision-hash"


class Cycles:
    def __init__(self, api: Api) -> None:
        self._api = api

    def list(self) -> Sequence[Cycle]:
        """Returns the oldest first, and nothing if the CRD is not installed."""
        with suppress(NotFound):
            return sorted(map(cycle, self._api.items(_CYCLES)), key=lambda found: (found.created_at, found.name))
        return []

    def get(self, name: str) -> Cycle | None:
        with suppress(NotFound):
            return cycle(self._api.call("GET", f"{_CYCLES}/{quote(name, safe='')}"))
        return None

    def create(self, body: Json) -> Cycle:
        try:
            return cycle(self._api.call("POST", _CYCLES, body))
        except NotFound:
            raise NotFound("the cluster does not know NodeCycles; apply deploy/kubernetes.yaml") from None
        except Conflict:
            name = body["metadata"].get("name")
            raise Refused(f"NodeCycle {name} exists already; delete it, or choose another name") from None

    def save(self, old: Cycle, status: CycleStatus) -> Cycle:
        """Raises Conflict if anything in the cycle is not as in `old`."""
        return self._patch(old, "/status", "/status", status.model_dump(mode="json", exclude_defaults=True))

    def set_finalizer(self, old: Cycle, present: bool) -> Cycle:
        """Puts our finalizer on or takes it off, if need be."""
        if present == (FINALIZER in old.finalizers) or (present and old.deleting):
            return old
        others = [name for name in old.finalizers if name != FINALIZER]
        return self._patch(old, "", "/metadata/finalizers", [*others, FINALIZER] if present else others)

    def _patch(self, old: Cycle, subresource: str, path: str, value: object) -> Cycle:
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": old.version},
            {"op": "add", "path": path, "value": value},
        ]
        try:
            return cycle(self._api.call("PATCH", f"{_CYCLES}/{old.name}{subresource}", patch, JSON_PATCH))
        except NotFound:
            raise Conflict(f"NodeCycle {old.name} went while we were writing to it") from None


def cycle(raw: Json) -> Cycle:
    meta, unreadable = raw["metadata"], None
    try:
        spec, status = CycleSpec.model_validate(raw.get("spec", {})), CycleStatus.model_validate(raw.get("status", {}))
    except ValidationError as error:
        spec, status = CycleSpec(), CycleStatus()
        unreadable = f"{BadInput.from_validation('it', error)}; use the release that its CRD came with"
    return Cycle(
        name=meta["name"],
        uid=meta["uid"],
        version=meta["resourceVersion"],
        created_at=datetime.fromisoformat(meta["creationTimestamp"]),
        spec=spec,
        status=status,
        finalizers=tuple(meta.get("finalizers") or ()),
        deleting=bool(meta.get("deletionTimestamp")),
        unreadable=unreadable,
    )


def named_pod(api: Api, key: str) -> Pod | None:
    namespace, _, name = key.partition("/")
    found = api.items(f"/api/v1/namespaces/{namespace}/pods", fieldSelector=f"metadata.name={name}")
    return next(map(decode.pod, found), None)


def has_ordinal(api: Api, key: str) -> bool:
    """Whether the pod's StatefulSet exists, and counts it among its replicas."""
    namespace, _, pod = key.partition("/")
    name, _, ordinal = pod.rpartition("-")
    with suppress(NotFound):
        spec = api.call("GET", f"/apis/apps/v1/namespaces/{namespace}/statefulsets/{name}")["spec"]
        return int(ordinal) - spec.get("ordinals", {}).get("start", 0) in range(spec["replicas"])
    return False


def stale_pods(api: Api, daemon_set: DaemonSet) -> list[Pod]:
    """The pods of an OnDelete DaemonSet that are not of its newest revision, which has the highest number."""
    path = f"/apis/apps/v1/namespaces/{daemon_set.namespace}/controllerrevisions"
    revisions = [
        raw
        for raw in (api.items(path, labelSelector=_HASH) if daemon_set.on_delete else ())
        for owner in raw["metadata"].get("ownerReferences") or ()
        if (owner["kind"], owner["name"]) == ("DaemonSet", daemon_set.name)
    ]
    if len(revisions) < 2:
        return []
    newest = max(revisions, key=lambda raw: raw["revision"])["metadata"]["labels"][_HASH]
    found = api.items(f"/api/v1/namespaces/{daemon_set.namespace}/pods", labelSelector=f"{_HASH},{_HASH}!={newest}")
    return [p for p in map(decode.pod, found) if (p.controller, p.controller_name) == ("DaemonSet", daemon_set.name)]
