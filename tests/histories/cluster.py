"""What a cluster does by itself: the workload controllers, the scheduler, the kubelets, volumes and budgets."""

import math
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.histories.store import Store
from tests.histories.threads import loop, stamp

HASH, REVISION = "pod-template-hash", "5d9c7b6f4"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
DETACH_SECONDS = 8


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    on: str = "a"
    """A letter for each replica: the node that it starts on. A DaemonSet runs on all."""
    kind: str = "Deployment"
    """Or StatefulSet, Job, DaemonSet, Pod for one with no controller, or Node for a static pod."""
    budget: tuple | None = None
    """Such as ("minAvailable", 2)."""
    volume: str | None = None
    """ebs or efs for a claim, hostPath, or readOnly for a hostPath that it cannot write."""
    starts: int = 3
    exits: int = 2
    grace: int = 30
    critical: bool = False
    label: str | None = None
    """The value of node-drainer.io/drain."""
    finalizer: bool = False
    tolerant: bool = False
    """It tolerates the cordon."""
    namespace: str = "shop"
    local: bool = False
    """It is behind a LoadBalancer Service with externalTrafficPolicy: Local."""
    do_not_disrupt: bool = False

    @property
    def annotations(self):
        return {"karpenter.sh/do-not-disrupt": "true"} if self.do_not_disrupt else {}

    def __repr__(self):
        given = (f"{key}={value!r}" for key, value in vars(self).items() if value != getattr(Workload, key, None))
        return f"Workload({', '.join(given)})"


@dataclass(eq=False)
class Pod:
    workload: Workload
    name: str
    meta: dict
    node: str | None
    created: float
    scheduled: float = 0
    phase: str = "Pending"
    ready: bool = False
    turned_ready: float = -math.inf
    starting: bool = False
    succeeded: float | None = None
    deleted: float | None = None
    grace: int = 0
    exited: bool = False
    conditions: list = field(default_factory=list)

    @property
    def key(self):
        return f"{self.workload.namespace}/{self.name}"

    @property
    def active(self):
        return self.deleted is None and self.phase != "Succeeded"

    @property
    def serving(self):
        return self.ready and self.deleted is None

    @property
    def claim(self):
        return f"data-{self.name if self.workload.kind == 'StatefulSet' else self.workload.name}"


@dataclass
class Budget:
    allowed: int = 0
    healthy: int = 0
    needed: int = 0
    since: float = -3600
    """When it last opened or shut."""
    last_shut: tuple = (0, 0)


class Cluster:
    def __init__(self, judge):
        self.store, self._changed, self._serving = Store(), judge.look, judge.serving
        self.nodes = self.store.objects["nodes"]
        self.workloads, self.pods, self.budgets, self.budget_went = {}, {}, {}, {}
        self._replica_sets = {}
        """For each Deployment, the replicas of each revision. The newest is last."""
        self.attached, self._detaching = {}, set()
        self.hurry = self._due = False

    def on(self, node):
        return [pod for pod in self.pods.values() if pod.node == node]

    def of(self, workload):
        return [pod for pod in self.pods.values() if pod.workload is workload]

    # Nodes

    def join(self, name, instance_id, control_plane, zone):
        labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone}
        labels |= {CONTROL_PLANE: "", EXCLUDED: ""} if control_plane else {}
        self.put_node(
            {
                "metadata": {"name": name, "labels": labels, "annotations": {"example.com/theirs": "kept"}},
                "spec": {"providerID": f"aws:///{zone}/{instance_id}"},
                "status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "first"}},
            }
        )

    def put_node(self, node):
        old = self.nodes.get(name := node["metadata"]["name"])
        self.store.put("nodes", node)
        self._changed(name)
        if old is None or old["spec"] != node["spec"]:
            self._soon()

    @contextmanager
    def editing(self, name):
        """Changes a Node, if it is there."""
        node = self.store.copy("nodes", name) if name in self.nodes else None
        yield node or {"metadata": {"labels": {}, "annotations": {}}, "spec": {}, "status": {"conditions": [{}]}}
        if node:
            self.put_node(node)

    def ready(self, name):
        return name in self.nodes and self.nodes[name]["status"]["conditions"][0]["status"] == "True"

    def kubelet(self, name, *, alive, booted=False):
        with self.editing(name) as node:
            node["status"]["conditions"][0]["status"] = "True" if alive else "Unknown"
            if booted:
                node["status"]["nodeInfo"] = {"bootID": f"boot-{next(loop.serial)}"}
        for pod in self.on(name):
            if pod.ready and not alive:
                self.update(pod, ready=False)
            if pod.exited or (booted and pod.deleted is not None):
                self.exit(pod)
        self._soon()

    def leave(self, name):
        if name in self.nodes:
            self.store.remove("nodes", name)
            self._changed(name)
            loop.after(1, lambda: [self._remove(pod) for pod in self.on(name)])

    # Workloads

    def deploy(self, workload):
        """Its pods have been running for an hour."""
        self.workloads[workload.name] = workload
        name, meta, spec = workload.name, {"name": workload.name, "namespace": workload.namespace}, _spec(workload)
        if workload.kind in ("Deployment", "StatefulSet", "DaemonSet"):
            identity = {"uid": f"uid-{name}", "creationTimestamp": stamp(-3600)}
            self.store.put(f"{workload.kind.lower()}s", {"metadata": meta | identity, "spec": spec})
        if workload.kind == "Deployment":
            self._replica_sets[workload] = {}
            self._scale(workload, REVISION, len(workload.on))
        if workload.local:
            balanced = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "selector": {"app": name}}
            self.store.put("services", {"metadata": dict(meta), "spec": balanced})
        for index, node in enumerate(self._daemon_nodes(workload) or workload.on):
            pod = self._create(workload, node, index, created=-3600, phase="Running", ready=True)
            self._attach(pod)
        if workload.budget:
            self.budgets[name] = Budget()
            self._count(workload)

    def roll_out(self, workload):
        """With revisionHistoryLimit: 0, so the old ReplicaSet goes when the rollout is complete."""
        if self._replica_sets.get(workload):
            self._scale(workload, f"r{next(loop.serial)}", 0)
            self._soon()

    def delete(self, workload):
        for revision in list(self._replica_sets.get(workload, ())):
            self._scale(workload, revision, None)
        if workload.kind == "Deployment" and (key := f"{workload.namespace}/{workload.name}") in self._deployments:
            self.store.remove("deployments", key)
            self.drop_budget(workload.name)
            self._soon()

    def replicas(self, workload, revision):
        return self._replica_sets[workload].get(revision)

    def is_deleted(self, workload):
        return self._replica_sets.get(workload) == {}

    def _scale(self, workload, revision, replicas):
        """None deletes the ReplicaSet."""
        name = f"{workload.name}-{revision}"
        if replicas is None:
            del self._replica_sets[workload][revision]
            self.store.remove("replicasets", f"{workload.namespace}/{name}")
            return
        self._replica_sets[workload][revision] = replicas
        meta = {"name": name, "namespace": workload.namespace, "uid": f"uid-{name}", "creationTimestamp": stamp(-3600)}
        meta["ownerReferences"] = _owner("Deployment", workload.name)
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": workload.name, HASH: revision}}}
        self.store.put("replicasets", {"metadata": meta, "spec": _spec(workload) | spec})

    def drop_budget(self, name):
        if self.budgets.pop(name, None):
            self.budget_went[name] = loop.now
            self.store.remove("poddisruptionbudgets", f"{self.workloads[name].namespace}/{name}")

    def update(self, pod, **changes):
        if pod.serving and changes.get("ready") is False:
            self._serving.lost(pod)
        if changes.get("ready") and not pod.ready:
            pod.turned_ready = loop.now
        vars(pod).update(changes)
        self.store.put("pods", _pod_json(pod))
        self._after_change(pod)

    def terminate(self, pod, grace=None):
        """A second delete can only shorten the grace, and counts it from the first."""
        grace = pod.workload.grace if grace is None else grace
        if pod.node is None or pod.phase == "Succeeded" or grace == 0:
            self._remove(pod)
        elif pod.deleted is None or grace < pod.grace:
            self.update(pod, deleted=loop.now if pod.deleted is None else pod.deleted, grace=grace)
            takes = min(grace, 2 if self.hurry else pod.workload.exits)
            loop.after(max(0, pod.deleted + takes - loop.now), self.exit, pod)

    def take(self, pod, grace=None):
        """Someone other than the function deletes it."""
        if pod.serving:
            self._serving.lost(pod)
        self.terminate(pod, grace)

    def exit(self, pod):
        pod.exited = True
        if self.ready(pod.node) and "finalizers" not in pod.meta:
            self._remove(pod)

    def _create(self, workload, node, index=0, revision=REVISION, **state):
        name, kind = workload.name, workload.kind
        owner = ("ReplicaSet", f"{name}-{revision}") if kind == "Deployment" else (kind, name)
        suffix = index if kind == "StatefulSet" else node if kind == "Node" else f"x{next(loop.serial)}"
        labels = {"app": name} | ({HASH: revision} if kind == "Deployment" else {})
        labels |= {"node-drainer.io/drain": workload.label} if workload.label else {}
        meta = {"uid": f"pod-{next(loop.serial)}", "labels": labels}
        meta |= {"ownerReferences": _owner(*owner)} if kind != "Pod" else {}
        meta |= {"annotations": workload.annotations} if workload.annotations else {}
        meta |= {"finalizers": ["example.com/keep"]} if workload.finalizer and not self.hurry else {}
        if kind == "Node":
            labels["k8s-app"], meta["annotations"] = name, {"kubernetes.io/config.mirror": "static"}
        pod = Pod(workload, f"{owner[1]}-{suffix}", meta, node, **{"created": loop.now} | state)
        pod.scheduled, self.pods[pod.key] = pod.created, pod
        if workload.volume in ("ebs", "efs") and f"{workload.namespace}/{pod.claim}" not in self._claims:
            claim = {"name": pod.claim, "namespace": workload.namespace}
            self.store.put("persistentvolumeclaims", {"metadata": claim, "spec": {"volumeName": f"pv-{pod.claim}"}})
        self.update(pod)
        return pod

    @property
    def _deployments(self):
        return self.store.objects["deployments"]

    @property
    def _claims(self):
        return self.store.objects["persistentvolumeclaims"]

    def _remove(self, pod):
        if self.pods.get(pod.key) is pod:
            del self.pods[pod.key]
            self.store.remove("pods", pod.key)
            self._after_change(pod)

    def _after_change(self, pod):
        self._count(pod.workload)
        self._serving.look_at_workload(pod.workload)
        if pod.workload.kind == "Node":
            self._changed(pod.node)
        self._soon()

    def _count(self, workload):
        if not (budget := self.budgets.get(workload.name)):
            return
        (rule, number), pods = workload.budget, self.of(workload)
        expected = len(pods) if rule == "minAvailable" else len(workload.on)
        budget.needed = number if rule == "minAvailable" else max(0, expected - number)
        budget.healthy = sum(pod.serving for pod in pods)
        allowed = max(0, budget.healthy - budget.needed)
        if bool(allowed) != bool(budget.allowed) and loop.now:
            budget.last_shut = (budget.since, loop.now) if allowed else budget.last_shut
            budget.since = loop.now
        budget.allowed = allowed
        condition = {
            "type": "DisruptionAllowed",
            "status": str(allowed > 0),
            "reason": "SufficientPods" if allowed else "InsufficientPods",
            "lastTransitionTime": stamp(budget.since),
        }
        identity = {"uid": f"budget-{workload.name}", "creationTimestamp": stamp(-3600), "generation": 1}
        status = {"disruptionsAllowed": allowed, "currentHealthy": budget.healthy, "desiredHealthy": budget.needed}
        self.store.put(
            "poddisruptionbudgets",
            {
                "metadata": {"name": workload.name, "namespace": workload.namespace, **identity},
                "spec": {rule: number, "selector": {"matchLabels": {"app": workload.name}}},
                "status": status | {"expectedPods": expected, "observedGeneration": 1, "conditions": [condition]},
            },
        )

    # The controllers

    def _soon(self):
        if not self._due:
            self._due = True
            loop.after(0.1, self._reconcile)

    def _reconcile(self):
        self._due = False
        for workload in self.workloads.values():
            self._replicate(workload, self.of(workload))
        for pod in list(self.pods.values()):
            if pod.node is None:
                self._schedule(pod)
            if pod.ready or pod.node not in self.nodes:
                continue
            if self.ready(pod.node):
                if pod.active and not pod.starting and self._attach(pod):
                    pod.starting = True
                    loop.after(min(pod.workload.starts, 3 if self.hurry else 1e9), self.started, pod)
            elif OUT_OF_SERVICE in _taints(self.nodes[pod.node]) and pod.workload.kind not in ("DaemonSet", "Node"):
                self._remove(pod)
        for claim, node in self.attached.items():
            if claim not in self._detaching and not any(pod.claim == claim for pod in self.on(node)):
                self._detaching.add(claim)
                loop.after(DETACH_SECONDS, self._detach, claim, node)

    def _replicate(self, workload, pods):
        if workload.kind in ("DaemonSet", "Node"):
            for node in self._daemon_nodes(workload):
                if all(pod.node != node for pod in pods):
                    self._create(workload, node)
        elif workload.kind == "StatefulSet":
            for index in range(len(workload.on)):
                if f"{workload.namespace}/{workload.name}-{index}" not in self.pods:
                    self._create(workload, None, index)
        elif workload.kind == "Job":
            self._keep(workload, [pod for pod in pods if pod.deleted is None], len(workload.on))
        elif workload.kind == "Deployment":
            pods = [pod for pod in pods if pod.deleted is None and self._adopt_or_release(pod)]
            self._show_ready(workload, sum(pod.ready for pod in pods))
            if len(self._replica_sets[workload]) > 1:
                self._roll(workload, pods)
            for revision, replicas in self._replica_sets[workload].items():
                self._keep(workload, [pod for pod in pods if pod.meta["labels"][HASH] == revision], replicas, revision)

    def _show_ready(self, workload, ready):
        key, status = f"{workload.namespace}/{workload.name}", {"readyReplicas": ready} if ready else {}
        if key in self._deployments and self._deployments[key].get("status") != status:
            self.store.put("deployments", self.store.copy("deployments", key) | {"status": status})

    def _keep(self, workload, pods, replicas, revision=REVISION):
        for _ in range(replicas - len(pods)):
            self._create(workload, None, revision=revision)
        if len(pods) > replicas:
            self.take(min(pods, key=_deletion_rank))

    def _roll(self, workload, pods):
        """One step of a rolling update, with one pod to spare and none unavailable."""
        sets, wanted = self._replica_sets[workload], len(workload.on)
        *earlier, new = sets
        old = max(earlier, key=sets.get)
        olds = [pod for pod in pods if pod.meta["labels"][HASH] == old]
        spare = sum(pod.ready for pod in pods) > wanted or sum(pod.ready for pod in olds) < sets[old]
        if sum(sets.values()) <= wanted and sets[new] < wanted:
            self._scale(workload, new, sets[new] + 1)
        elif sets[old] and spare and len(olds) <= sets[old]:
            self._scale(workload, old, sets[old] - 1)
        elif not (sets[old] or olds) and sum(pod.ready for pod in pods) >= wanted:
            self._scale(workload, old, None)
        else:
            return
        self._soon()

    def _adopt_or_release(self, pod):
        revision, owners = pod.meta["labels"].get(HASH), pod.meta.get("ownerReferences")
        sets = self._replica_sets[pod.workload]
        selected = revision in sets
        if owners and owners[0]["name"].rpartition("-")[2] not in sets:
            self.take(pod)  # The garbage collector.
        elif selected != bool(owners):
            owners = {"ownerReferences": _owner("ReplicaSet", f"{pod.workload.name}-{revision}")} if selected else {}
            self.update(pod, meta={key: value for key, value in pod.meta.items() if key != "ownerReferences"} | owners)
        return selected

    def _daemon_nodes(self, workload):
        if workload.kind == "Node":
            return [name for name, node in self.nodes.items() if CONTROL_PLANE in node["metadata"]["labels"]]
        return list(self.nodes) if workload.kind == "DaemonSet" else []

    def _schedule(self, pod):
        def fits(name, node):
            open_ = not node["spec"].get("unschedulable") and set(_taints(node).values()) <= {"PreferNoSchedule"}
            return self.ready(name) and (open_ or pod.workload.tolerant)

        def rank(name):
            return len(_taints(self.nodes[name])), sum(other.node == name for other in self.of(pod.workload))

        if fitting := [name for name, node in self.nodes.items() if fits(name, node)]:
            self.update(pod, node=min(fitting, key=rank), scheduled=loop.now)

    def started(self, pod):
        pod.starting = False
        if self.pods.get(pod.key) is pod and pod.active and self.ready(pod.node):
            self.update(pod, phase="Running", ready=True)

    def _attach(self, pod):
        """Whether the pod has its volume. One that is attached elsewhere must come off first."""
        if pod.workload.volume == "ebs" and pod.claim not in self.attached:
            self.attached[pod.claim] = pod.node
            source = {"persistentVolumeName": f"pv-{pod.claim}"}
            spec = {"attacher": "ebs.csi.aws.com", "nodeName": pod.node, "source": source}
            meta = {"name": f"csi-{pod.claim}"}
            self.store.put("volumeattachments", {"metadata": meta, "spec": spec, "status": {"attached": True}})
            self._show_volumes(pod.node)
        return pod.workload.volume != "ebs" or self.attached[pod.claim] == pod.node

    def _detach(self, claim, node):
        self._detaching.remove(claim)
        if not any(pod.claim == claim for pod in self.on(node)):
            del self.attached[claim]
            self.store.remove("volumeattachments", f"csi-{claim}")
            self._show_volumes(node)
            self._soon()

    def _show_volumes(self, name):
        with self.editing(name) as node:
            node["status"]["volumesAttached"] = [
                {"name": f"kubernetes.io/csi/ebs.csi.aws.com^vol-{claim}", "devicePath": ""}
                for claim, holder in self.attached.items()
                if holder == name
            ]


def _taints(node):
    return {taint["key"]: taint["effect"] for taint in node["spec"].get("taints", ())}


def _owner(kind, name):
    version = {"Job": "batch/v1", "Node": "v1"}.get(kind, "apps/v1")
    return [{"apiVersion": version, "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}]


def _spec(workload):
    labels = {"app": workload.name}
    template = {"metadata": {"labels": labels}, "spec": _tolerations(workload)}
    return {"replicas": len(workload.on), "selector": {"matchLabels": labels}, "template": template}


def _tolerations(workload):
    return {"tolerations": [{"operator": "Exists"}]} if workload.tolerant or workload.kind == "DaemonSet" else {}


def _deletion_rank(pod):
    cost = int(pod.meta.get("annotations", {}).get("controller.kubernetes.io/pod-deletion-cost", 0))
    return pod.node is not None, pod.ready, cost, -pod.created


def _pod_json(pod):
    workload = pod.workload
    meta = {"name": pod.name, "namespace": workload.namespace, "creationTimestamp": stamp(pod.created), **pod.meta}
    if pod.deleted is not None:
        meta.update(deletionTimestamp=stamp(pod.deleted + pod.grace), deletionGracePeriodSeconds=pod.grace)
    container = {"name": "main"}
    spec = {"terminationGracePeriodSeconds": workload.grace, "containers": [container], **_tolerations(workload)}
    if pod.node:
        spec["nodeName"] = pod.node
    if workload.critical:
        spec["priorityClassName"] = "system-cluster-critical"
    if workload.volume:
        claimed = workload.volume in ("ebs", "efs")
        source = {"persistentVolumeClaim": {"claimName": pod.claim}} if claimed else {"hostPath": {"path": "/data"}}
        spec["volumes"] = [{"name": "data", **source}]
        mode = {"readOnly": True} if workload.volume == "readOnly" else {}
        container["volumeMounts"] = [{"name": "data", "mountPath": "/data", **mode}]
    if not pod.conditions or pod.conditions[0]["status"] != str(pod.ready):
        since = stamp(loop.now or pod.created)
        pod.conditions = [{"type": "Ready", "status": str(pod.ready), "lastTransitionTime": since}]
    return {"metadata": meta, "spec": spec, "status": {"phase": pod.phase, "conditions": pod.conditions}}
