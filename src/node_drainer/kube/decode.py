"""Raw JSON to our frozen types. Real servers send null for, or leave out, almost anything."""

import json
from contextlib import suppress
from datetime import datetime
from math import ceil

from node_drainer.kube.api import Json
from node_drainer.model import names
from node_drainer.model.cluster import (
    Budget,
    Condition,
    DaemonSet,
    Node,
    Pod,
    Service,
    SurgeMark,
    Taint,
    Toleration,
    VolumeAttachment,
    Workload,
)
from node_drainer.model.selector import Selector
from node_drainer.policy.drain_policy import LONGEST_ANNOTATION

_CORDON = Taint(names.CORDON_TAINT, "NoSchedule")


def node(raw: Json) -> Node:
    meta, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    ready = conditions.get("Ready", {}).get("status")
    return Node(
        name=meta["name"],
        uid=meta["uid"],
        created_at=datetime.fromisoformat(meta["creationTimestamp"]),
        instance_id=(spec.get("providerID") or "").rpartition("/")[2] or None,
        version=int(meta["resourceVersion"]),
        labels=meta.get("labels") or {},
        annotations=meta.get("annotations") or {},
        taints=tuple(
            Taint(t["key"], t["effect"], t.get("value"), t.get("timeAdded")) for t in spec.get("taints") or ()
        ),
        unschedulable=bool(spec.get("unschedulable")),
        ready=ready == "True",
        unreachable=ready == "Unknown",
        boot_id=(status.get("nodeInfo") or {}).get("bootID") or None,
        volumes_attached=len(status.get("volumesAttached") or ()),
        conditions=tuple(
            Condition(name, found["status"] == "True", found.get("reason") or "", found.get("message") or "")
            for name in names.CONDITIONS
            if (found := conditions.get(name))
        ),
    )


def pod(raw: Json) -> Pod:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    annotations, volumes = meta.get("annotations") or {}, spec.get("volumes") or ()
    owner: Json = next((o for o in meta.get("ownerReferences") or () if o.get("controller")), {})
    labels, surge = meta.get("labels") or {}, None
    condition: Json = next((c for c in status.get("conditions") or () if c["type"] == "Ready"), {})
    ready = condition.get("status") == "True"
    changed_at = datetime.fromisoformat(since) if (since := condition.get("lastTransitionTime")) else None
    # Anyone may write these marks on their own pod, so one that cannot be read counts as none.
    with suppress(ValueError, TypeError, LookupError):
        if names.SURGED in labels:
            mark = json.loads(annotations[names.SURGED])
            at, replica_set = datetime.fromisoformat(mark["at"]), str(mark["replicaSet"])
            if at.tzinfo and 2000 < at.year < 3000:
                surge = SurgeMark(at, dict(mark["was"]), adopted=bool(owner))
                owner = owner or {"kind": "ReplicaSet", "name": replica_set}
    pinned = any("f:nodeName" in (m.get("fieldsV1") or {}).get("f:spec", ()) for m in meta.get("managedFields") or ())
    return Pod(
        namespace=meta["namespace"],
        name=meta["name"],
        uid=meta["uid"],
        created_at=datetime.fromisoformat(meta["creationTimestamp"]),
        node=spec.get("nodeName"),
        labels=labels,
        controller=owner.get("kind"),
        controller_name=owner.get("name"),
        workload=_workload_key(meta["namespace"], owner, labels),
        annotations={key: value for key, value in annotations.items() if len(value) <= LONGEST_ANNOTATION},
        surge=surge,
        ready_at=changed_at if ready else None,
        unready_at=None if ready else changed_at,
        version=int(meta["resourceVersion"]),
        mirror="kubernetes.io/config.mirror" in annotations,
        pending=status.get("phase") == "Pending",
        finished=status.get("phase") in ("Succeeded", "Failed"),
        ready=ready,
        critical=spec.get("priorityClassName") in ("system-cluster-critical", "system-node-critical"),
        grace=spec.get("terminationGracePeriodSeconds", 30),
        deletion_at=datetime.fromisoformat(meta["deletionTimestamp"]) if meta.get("deletionTimestamp") else None,
        deletion_grace=meta.get("deletionGracePeriodSeconds") or 0,
        finalizers=tuple(meta.get("finalizers") or ()),
        claims=tuple(
            f"{meta['name']}-{v['name']}" if v.get("ephemeral") else v["persistentVolumeClaim"]["claimName"]
            for v in volumes
            if v.get("persistentVolumeClaim") or v.get("ephemeral")
        ),
        keeps_data=any(v.get("persistentVolumeClaim") or (v.get("hostPath") and _writable(v, spec)) for v in volumes),
        empty_dir=any(volume.get("emptyDir") is not None for volume in volumes),
        ignores_cordon=pinned or any(toleration.tolerates(_CORDON) for toleration in _tolerations(spec)),
        do_not_disrupt=any(k.endswith("/do-not-disrupt") and v.lower() == "true" for k, v in annotations.items()),
    )


def _workload_key(namespace: str, owner: Json, labels: Json) -> str | None:
    """A Deployment and an Argo Rollout name their ReplicaSets after themselves and a hash, which saves us a read."""
    kind, name = owner.get("kind"), owner.get("name", "")
    for parent, key in (
        ("Deployment", names.TEMPLATE_HASH),
        ("Deployment", names.SURGED),
        ("Rollout", names.ROLLOUT_HASH),
    ):
        if kind == "ReplicaSet" and key in labels and name.endswith(f"-{labels[key]}"):
            return f"{parent} {namespace}/{name.removesuffix(f'-{labels[key]}')}"
    return f"{kind} {namespace}/{name}" if kind in ("ReplicaSet", "StatefulSet") else None


def workload(raw: Json, kind: str) -> Workload:
    spec, replicas = raw["spec"], raw["spec"].get("replicas", 1)
    strategy = spec.get("strategy") or {}
    surge = str((strategy.get("rollingUpdate") or {}).get("maxSurge", "25%"))
    rolls = kind == "Deployment" and strategy.get("type") != "Recreate" and not spec.get("paused")
    return Workload(
        replicas=replicas,
        ready=(raw.get("status") or {}).get("readyReplicas") or 0,
        counts_all_pods=kind != "ReplicaSet" or not raw["metadata"].get("ownerReferences"),
        selector=spec["selector"].get("matchLabels") or {},
        max_surge=0 if not rolls else ceil(replicas * int(surge[:-1]) / 100) if surge.endswith("%") else int(surge),
        min_ready_seconds=spec.get("minReadySeconds") or 0,
    )


def service(raw: Json) -> Service:
    meta, spec = raw["metadata"], raw.get("spec") or {}
    local = (spec.get("type"), spec.get("externalTrafficPolicy")) == ("LoadBalancer", "Local")
    return Service(meta["uid"], meta["namespace"], spec.get("selector") or {}, local)


def _writable(volume: Json, spec: Json) -> bool:
    containers = (*spec["containers"], *(spec.get("initContainers") or ()))
    mounts = [mount for c in containers for mount in c.get("volumeMounts") or () if mount["name"] == volume["name"]]
    return not (mounts and all(mount.get("readOnly") for mount in mounts))


def volume_attachment(raw: Json) -> VolumeAttachment:
    name, spec = raw["metadata"]["name"], raw["spec"]
    return VolumeAttachment(
        raw["metadata"]["uid"], spec["nodeName"], spec["source"].get("persistentVolumeName") or name
    )


def budget(raw: Json) -> Budget:
    meta, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
    shut = [c for c in status.get("conditions") or () if (c["type"], c["status"]) == ("DisruptionAllowed", "False")]
    return Budget(
        namespace=meta["namespace"],
        name=meta["name"],
        selector=None if spec.get("selector") is None else Selector.model_validate(spec["selector"]),
        version=int(meta["resourceVersion"]),
        allowed=status.get("disruptionsAllowed") or 0,
        healthy=status.get("currentHealthy") or 0,
        needed=status.get("desiredHealthy") or 0,
        expected=status.get("expectedPods") or 0,
        evicts_unhealthy=spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
        uid=meta["uid"],
        spares_none=spec.get("maxUnavailable") in (0, "0%") or spec.get("minAvailable") == "100%",
        shut_since=datetime.fromisoformat(shut[0]["lastTransitionTime"]) if shut else None,
    )


def daemon_set(raw: Json) -> DaemonSet:
    spec = raw["spec"]["template"]["spec"]
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    return DaemonSet(
        namespace=raw["metadata"]["namespace"],
        name=raw["metadata"]["name"],
        node_selector=None if required else spec.get("nodeSelector") or {},
        tolerations=_tolerations(spec),
        on_delete=(raw["spec"].get("updateStrategy") or {}).get("type") == "OnDelete",
    )


def _tolerations(spec: Json) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(t.get("key") or None, t.get("operator") or "Equal", t.get("value") or None, t.get("effect") or None)
        for t in spec.get("tolerations") or ()
    )
