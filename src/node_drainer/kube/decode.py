"""Raw JSON to our frozen types. Real servers send null for, or leave out, almost anything."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from math import ceil, inf

from node_drainer.kube.api import Json
from node_drainer.model import names
from node_drainer.model.cluster import (
    Budget,
    Claim,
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
    workload_key,
)
from node_drainer.model.outcome import Reason
from node_drainer.model.selector import Selector
from node_drainer.policy.drain_policy import LONGEST_ANNOTATION

_CORDON = Taint(names.CORDON_TAINT, "NoSchedule")
_FOR_EVER = datetime.max.replace(tzinfo=UTC)
_DURATION, _UNITS = r"(\d{1,6}(?:\.\d+)?)(ms|h|m|s)", {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_STARTING = ("ContainerCreating", "PodInitializing")
# Anyone may write annotations on their own pod, so one that cannot be read counts as none.
_UNREADABLE = (ValueError, TypeError, LookupError, RecursionError)


def node(raw: Json) -> Node:
    meta, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    ready, last = conditions.get("Ready", {}).get("status"), conditions.get("Terminable", {})
    failed = last.get("lastTransitionTime") if last.get("reason") == Reason.NODE_WRITE_FAILED else None
    since = conditions.get("Ready", {}).get("lastTransitionTime")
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
        unwritable_since=datetime.fromisoformat(failed) if failed else None,
        address=next((each["address"] for each in status.get("addresses") or () if each["type"] == "InternalIP"), None),
        volumes_attached=len(status.get("volumesAttached") or ()),
        conditions=tuple(
            Condition(name, found["status"] == "True", found.get("reason") or "", found.get("message") or "")
            for name in names.CONDITIONS
            if (found := conditions.get(name))
        ),
        deleting=bool(meta.get("deletionTimestamp")),
        ready_changed_at=datetime.fromisoformat(since) if since else None,
    )


def pod(raw: Json) -> Pod:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    annotations, volumes = meta.get("annotations") or {}, spec.get("volumes") or ()
    owner: Json = next((o for o in meta.get("ownerReferences") or () if o.get("controller")), {})
    labels, surge = meta.get("labels") or {}, None
    condition: Json = next((c for c in status.get("conditions") or () if c["type"] == "Ready"), {})
    ready = condition.get("status") == "True"
    changed_at = datetime.fromisoformat(since) if (since := condition.get("lastTransitionTime")) else None
    with suppress(*_UNREADABLE):
        if names.SURGED in labels:
            mark = json.loads(annotations[names.SURGED])
            at, replica_set = datetime.fromisoformat(mark["at"]), str(mark["replicaSet"])
            if at.tzinfo and 2000 < at.year < 3000:
                surge = SurgeMark(at, dict(mark["was"]), adopted=bool(owner), genuine=mark.get("uid") == meta["uid"])
                owner = owner or {"kind": "ReplicaSet", "name": replica_set}
    pinned = any("f:nodeName" in (m.get("fieldsV1") or {}).get("f:spec", ()) for m in meta.get("managedFields") or ())
    kind, workload = _owner(owner, labels, annotations)
    says = {
        key.partition("/")[2]: v.strip().lower() for key, v in annotations.items() if key.startswith(names.AUTOSCALER)
    }
    expendable = re.split(r"\s*,\s*", says.get("safe-to-evict-local-volumes", ""))
    bound_to_node = any(v.get("awsElasticBlockStore") or (v.get("hostPath") and _writable(v, spec)) for v in volumes)
    # A pod that has never been Ready has had that condition since it was placed.
    started_at = datetime.fromisoformat(status.get("startTime") or meta["creationTimestamp"])
    was_ready = changed_at and changed_at > started_at + timedelta(seconds=1)
    containers = spec.get("containers") or ()
    ports = (port for each in (*containers, *(spec.get("initContainers") or ())) for port in each.get("ports") or ())
    init_states = (each.get("state") or () for each in status.get("initContainerStatuses") or ())
    return Pod(
        namespace=meta["namespace"],
        name=meta["name"],
        uid=meta["uid"],
        created_at=datetime.fromisoformat(meta["creationTimestamp"]),
        node=spec.get("nodeName"),
        labels=labels,
        controller="DaemonSet" if kind == "DaemonSet" or says.get("daemonset-pod") == "true" else owner.get("kind"),
        controller_name=owner.get("name"),
        workload=kind and workload_key(kind, meta["namespace"], workload),
        workload_kind=kind,
        workload_name=workload,
        annotations={key: value for key, value in annotations.items() if len(value) <= LONGEST_ANNOTATION},
        surge=surge,
        started_at=started_at,
        ready_at=changed_at if ready else None,
        failed_at=changed_at if was_ready and not ready else None,
        trouble="" if ready else _trouble(status),
        version=int(meta["resourceVersion"]),
        mirror="kubernetes.io/config.mirror" in annotations,
        pending=status.get("phase") == "Pending",
        initializing=any("running" in state or "terminated" in state for state in init_states),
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
        keeps_data=bound_to_node or any(volume.get("persistentVolumeClaim") for volume in volumes),
        bound_to_node=bound_to_node,
        empty_dir=any(volume.get("emptyDir") is not None and volume["name"] not in expendable for volume in volumes),
        ignores_cordon=pinned or any(toleration.tolerates(_CORDON) for toleration in _tolerations(spec)),
        completes=spec.get("restartPolicy") in ("Never", "OnFailure") or says.get("safe-to-evict") == "on-completion",
        stays_until=_FOR_EVER
        if says.get("safe-to-evict") in ("false", "on-completion")
        else _do_not_disrupt(annotations, started_at),
        safe_to_evict=says.get("safe-to-evict") == "true",
        port_names=tuple(port["name"] for port in ports if "name" in port),
        probed=any("readinessProbe" in each or "startupProbe" in each for each in containers),
        pre_stop=any("preStop" in (each.get("lifecycle") or ()) for each in containers),
        target_health_gate=any("target-health." in gate["conditionType"] for gate in spec.get("readinessGates") or ()),
        strict_spreads=tuple(
            (rule["topologyKey"], rule["maxSkew"])
            for rule in spec.get("topologySpreadConstraints") or ()
            if rule["whenUnsatisfiable"] == "DoNotSchedule" and rule.get("nodeTaintsPolicy") != "Honor"
        ),
    )


def _do_not_disrupt(annotations: Json, start: datetime) -> datetime | None:
    """Karpenter's annotation is `true`, or a duration that counts from the pod's start."""
    ends = []
    for key, value in annotations.items():
        if key.endswith("/do-not-disrupt") or key == "karpenter.sh/do-not-evict":
            if (value := value.strip().lower()) == "true":
                return _FOR_EVER
            if re.fullmatch(f"({_DURATION}){{1,4}}", value):
                ends.append(
                    start + timedelta(seconds=sum(float(n) * _UNITS[u] for n, u in re.findall(_DURATION, value)))
                )
    return max(ends, default=None)


def _trouble(status: Json) -> str:
    for condition in status.get("conditions") or ():
        if (condition["type"], condition.get("reason")) == ("PodScheduled", "Unschedulable"):
            return f"cannot be scheduled: {condition.get('message')}"
    containers = (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ()))
    reasons = (((container.get("state") or {}).get("waiting") or {}).get("reason") for container in containers)
    return next((f"is in {reason}" for reason in reasons if reason and reason not in _STARTING), "")


def _owner(owner: Json, labels: Json, annotations: Json) -> tuple[str | None, str]:
    """A Deployment names its ReplicaSets after itself and a hash, which saves us a read."""
    kind, name = owner.get("kind"), owner.get("name", "")
    if kind == "Service":  # vcluster's owns the pods of all its apps, and notes on each whose it is.
        with suppress(*_UNREADABLE):
            inner = json.loads(annotations["vcluster.loft.sh/owner-references"])[0]
            app = str(inner["name"]).rsplit("-", inner["kind"] == "ReplicaSet")[0]
            name += f" ({inner['kind']} {annotations['vcluster.loft.sh/namespace']}/{app})"[:200]
            kind = "DaemonSet" if inner["kind"] == "DaemonSet" else kind
    suffix = f"-{labels.get(names.TEMPLATE_HASH) or labels.get(names.SURGED)}"
    return ("Deployment", name.removesuffix(suffix)) if kind == "ReplicaSet" and name.endswith(suffix) else (kind, name)


def workload(kind: str, raw: Json) -> Workload:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    replicas = 0 if meta.get("deletionTimestamp") else spec.get("replicas", 1)
    rolling = (spec.get("strategy") or spec.get("updateStrategy") or {}).get("rollingUpdate") or {}
    rolls = kind == "Deployment" and (spec.get("strategy") or {}).get("type") != "Recreate"
    failures = (c for c in status.get("conditions") or () if (c["type"], c["status"]) == ("ReplicaFailure", "True"))

    def share(value: int | str) -> float:
        return replicas * int(value[:-1]) / 100 if isinstance(value, str) else value

    return Workload(
        uid=workload_key(kind, meta["namespace"], meta["name"]),
        replicas=replicas,
        name=meta["name"],
        made=status.get("replicas") or status.get("active") or 0,
        ready=status.get("readyReplicas") or 0,
        available=status.get("availableReplicas") or 0,
        selector=(spec.get("selector") or {}).get("matchLabels") or {},
        max_unavailable=int(share(rolling.get("maxUnavailable", 1 if kind == "StatefulSet" else "25%"))),
        max_surge=ceil(share(rolling.get("maxSurge", "25%"))) if rolls else 0,
        min_ready_seconds=spec.get("minReadySeconds") or 0,
        cannot_create=next((c.get("message") or "" for c in failures if c.get("reason") == "FailedCreate"), ""),
        retries=_retries(spec, status) if kind == "Job" else 0,
    )


def _retries(spec: Json, status: Json) -> float:
    """The first rule of a pod failure policy that fits wins, and one that fails or counts might fit an evicted pod."""
    for rule in (spec.get("podFailurePolicy") or {}).get("rules") or ():
        if rule["action"] == "Ignore" and any(
            c["type"] == "DisruptionTarget" for c in rule.get("onPodConditions") or ()
        ):
            return inf
        if rule["action"] in ("FailJob", "FailIndex"):
            return 0
        if rule["action"] == "Count":
            break
    return int(spec["backoffLimitPerIndex" if "backoffLimitPerIndex" in spec else "backoffLimit"]) - int(
        status.get("failed") or 0
    )


def claim(raw: Json) -> Claim:
    modes = raw["spec"].get("accessModes") or ()
    return Claim(raw["spec"].get("volumeName"), shared="ReadWriteMany" in modes or "ReadOnlyMany" in modes)


def service(raw: Json) -> Service:
    meta, spec = raw["metadata"], raw.get("spec") or {}
    local = spec.get("externalTrafficPolicy") == "Local"
    asked = (meta.get("annotations") or {}).get("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type")
    targets = [port.get("targetPort") for port in spec.get("ports") or ()]
    return Service(
        meta["uid"],
        meta["namespace"],
        spec.get("selector") or {},
        local,
        name=meta["name"],
        target_type=(asked or "instance") if spec.get("type") == "LoadBalancer" else "",
        port_names=frozenset(targets if all(isinstance(target, str) for target in targets) else ()),
        metrics_only=all(re.search("metrics|prometheus", port.get("name", "")) for port in spec.get("ports") or ()),
    )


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
    # When Kubernetes fails to count a budget's pods, it refuses every eviction and leaves the old numbers.
    counted = all(condition.get("reason") != "SyncFailed" for condition in status.get("conditions") or ())
    return Budget(
        namespace=meta["namespace"],
        name=meta["name"],
        selector=None if spec.get("selector") is None else Selector.model_validate(spec["selector"]),
        version=int(meta["resourceVersion"]),
        allowed=status.get("disruptionsAllowed") or 0,
        healthy=status.get("currentHealthy") or 0,
        needed=status.get("desiredHealthy") or 0,
        expected=(status.get("expectedPods") or 0) if counted else 0,
        evicts_unhealthy=spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
        uid=meta["uid"],
        spares_none=spec.get("maxUnavailable") in (0, "0%") or spec.get("minAvailable") == "100%",
        counts_pods=isinstance(spec.get("minAvailable"), int),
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
