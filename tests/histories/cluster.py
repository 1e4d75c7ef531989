"""What a cluster does by itself: the scheduler, the kubelets, volumes, budgets and quota."""

import math
from contextlib import contextmanager
from dataclasses import dataclass

from tests.histories.controllers import CONTROL_PLANE, CONTROLLERS
from tests.histories.store import Store
from tests.histories.threads import loop, stamp
from tests.histories.workloads import Pod, identity, pod_json

EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
AUTOSCALER, KARPENTER = "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"
DETACH_SECONDS = 8


@dataclass
class Budget:
    allowed: int = 0
    healthy: int = 0
    needed: int = 0
    expected: int = 0
    since: float = -3600
    """When it last opened or shut."""


class Cluster:
    """The callbacks hear of each change to a node, by name, and to a workload. Unless `served`, no JSON is made."""

    def __init__(self, node_changed, workload_changed, *, served=True):
        self.store, self._served = Store(), served
        self._node_changed, self._workload_changed = node_changed, workload_changed
        self.nodes = self.store.objects["nodes"]
        self.workloads, self.controllers, self.pods, self.budgets, self.budget_went = {}, {}, {}, {}, {}
        self.attached, self._detaching = {}, set()
        self.room, self.quota = {}, {}
        """The most pods on each node and in each namespace, where there is a limit."""
        self.hurry, self._due, self._changed = False, False, {}

    def on(self, node):
        return [pod for pod in self.pods.values() if pod.node == node]

    def of(self, workload):
        return self.controllers[workload].pods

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
        self._node_changed(name)
        if old is None or old["spec"] != node["spec"]:
            self.sync_soon(*self.controllers if old is None else ())

    @contextmanager
    def editing(self, name):
        """Changes a Node, if it is there."""
        node = self.store.copy("nodes", name) if name in self.nodes else None
        yield node or {"metadata": {"labels": {}, "annotations": {}}, "spec": {}, "status": {"conditions": [{}]}}
        if node:
            self.put_node(node)

    def ready(self, name):
        return name in self.nodes and self.nodes[name]["status"]["conditions"][0]["status"] == "True"

    def kubelet(self, name, *, alive, booted=False, pods_lag=0):
        """The pods of a node that is not Ready go on saying that they are for `pods_lag` seconds."""
        with self.editing(name) as node:
            changed = {"status": "True" if alive else "Unknown", "lastTransitionTime": stamp(loop.now)}
            node["status"]["conditions"][0] |= changed
            if booted:
                node["status"]["nodeInfo"] = {"bootID": f"boot-{next(loop.serial)}"}
        for pod in self.on(name):
            self._workload_changed(pod.workload)
            if pod.exited or (booted and pod.deleted is not None):
                self.exit(pod)
        loop.after(pods_lag, self._mark_pods, name) if pods_lag else self._mark_pods(name)
        self.sync_soon()

    def leave(self, name):
        if name in self.nodes:
            self.store.remove("nodes", name)
            self._node_changed(name)
            loop.after(1, lambda: [self._remove(pod) for pod in self.on(name)])

    def _mark_pods(self, name):
        for pod in () if self.ready(name) else self.on(name):
            if pod.ready:
                self.update(pod, ready=False)

    # Workloads

    def deploy(self, workload):
        """Its pods have been running for an hour."""
        self.workloads[workload.name] = workload
        self.controllers[workload] = controller = CONTROLLERS[workload.kind](self, workload)
        if workload.local:
            spec = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "selector": workload.labels}
            self.store.put("services", {"metadata": identity(workload.name, workload.namespace), "spec": spec})
        for index, node in enumerate(controller.nodes()):
            self._attach(controller.create(node, index, created=-3600, phase="Running", ready=True))
        if workload.budget:
            self.budgets[workload.name] = Budget()
        self._after_change(workload)
        if self._served:
            controller.show()

    def scale(self, workload, replicas):
        self.controllers[workload].replicas = replicas
        self._after_change(workload)
        if self._served:
            self.controllers[workload].show()

    def roll_out(self, workload):
        self.controllers[workload].roll_out()
        self.sync_soon(workload)

    def delete(self, workload):
        self.controllers[workload].deleted = True
        self.drop_budget(workload)
        self.scale(workload, 0)

    def drop_budget(self, workload):
        if self.budgets.pop(workload.name, None):
            self.budget_went[workload] = loop.now
            self._workload_changed(workload)
            if self._served:
                self.store.remove("poddisruptionbudgets", f"{workload.namespace}/{workload.name}")

    def quota_is_full(self, namespace):
        most = self.quota.get(namespace)
        return most is not None and self.quota_used(namespace) >= most

    def quota_used(self, namespace):
        return sum(pod.workload.namespace == namespace and pod.phase != "Succeeded" for pod in self.pods.values())

    def budget_of(self, pod):
        covered = not pod.workload.primary or "primary" in pod.meta["labels"]
        return self.budgets.get(pod.workload.name) if covered else None

    def refusing_budget(self, pod):
        """The budget that would refuse its eviction, if any."""
        if (budget := self.budget_of(pod)) and pod.active and pod.phase != "Pending":
            return None if budget.allowed or (not pod.ready and budget.healthy >= budget.needed > 0) else budget
        return None

    # Pods

    def create(self, workload, name, meta, node, revision, **state):
        meta["labels"] |= {"node-drainer.io/drain": workload.label} if workload.label else {}
        meta |= {"uid": f"pod-{next(loop.serial)}"} | (
            {"annotations": workload.annotations} if workload.annotation else {}
        )
        meta |= {"finalizers": ["example.com/keep"]} if workload.finalizer and not self.hurry else {}
        meta |= {"annotations": {"kubernetes.io/config.mirror": "static"}} if workload.kind == "Node" else {}
        pod = Pod(workload, name, meta, node, revision=revision, **{"created": loop.now} | state)
        pod.scheduled = pod.ready_changed = pod.created
        self.pods[pod.key] = pod
        self.of(workload).append(pod)
        if workload.volume in ("ebs", "efs"):
            mode = "ReadWriteOnce" if workload.volume == "ebs" else "ReadWriteMany"
            spec, status = {"volumeName": f"pv-{pod.claim}", "accessModes": [mode]}, {"accessModes": [mode]}
            claim = {"metadata": identity(pod.claim, workload.namespace), "spec": spec, "status": status}
            self.store.put("persistentvolumeclaims", claim)
        self.update(pod)
        return pod

    def update(self, pod, **changes):
        if changes.get("ready", pod.ready) != pod.ready:
            pod.ready_changed = loop.now
            if changes["ready"] and pod.workload.min_ready:
                loop.after(int(loop.now) + pod.workload.min_ready - loop.now + 1e-6, self._after_change, pod.workload)
        vars(pod).update(changes)
        if self._served:
            self.store.put("pods", pod_json(pod))
        self._after_change(pod.workload, pod.node)

    def started(self, pod):
        pod.starting = False
        if self.pods.get(pod.key) is pod and pod.active and self.ready(pod.node):
            self.update(pod, phase="Running", ready=True)

    def terminate(self, pod, grace=None):
        """A second delete can only shorten the grace, and counts it from the first."""
        grace = pod.workload.grace if grace is None else grace
        self.controllers[pod.workload].failed += pod.active and pod.workload.kind == "Job"
        if pod.node is None or pod.phase == "Succeeded" or grace == 0:
            self._remove(pod)
        elif pod.deleted is None or grace < pod.grace:
            self.update(pod, deleted=loop.now if pod.deleted is None else pod.deleted, grace=grace)
            takes = min(grace, 2 if self.hurry else pod.workload.exits)
            loop.after(max(0, pod.deleted + takes - loop.now), self.exit, pod)

    def exit(self, pod):
        pod.exited = True
        if self.ready(pod.node) and "finalizers" not in pod.meta:
            self._remove(pod)

    def _remove(self, pod):
        if self.pods.get(pod.key) is pod:
            del self.pods[pod.key]
            self.of(pod.workload).remove(pod)
            if self._served:
                self.store.remove("pods", pod.key)
            self._after_change(pod.workload, pod.node)
            self.sync_soon(*self.controllers if self.quota else ())

    def _after_change(self, workload, node=None):
        if budget := self.budgets.get(workload.name):
            self._count(workload, budget)
        self._workload_changed(workload)
        if node and workload.kind == "Node":
            self._node_changed(node)
        self.sync_soon(workload)

    def _count(self, workload, budget):
        (rule, number), pods = workload.budget, [pod for pod in self.of(workload) if self.budget_of(pod)]
        expected = len(pods) if rule == "minAvailable" else self.controllers[workload].replicas
        needed = number if rule == "minAvailable" else max(0, expected - number)
        healthy = sum(pod.serving for pod in pods)
        allowed = max(0, healthy - needed) if expected else 0
        if (expected, needed, healthy) == (budget.expected, budget.needed, budget.healthy):
            return
        if bool(allowed) != bool(budget.allowed) and loop.now:
            budget.since = loop.now
        budget.expected, budget.needed, budget.healthy, budget.allowed = expected, needed, healthy, allowed
        if self._served:
            self.store.put("poddisruptionbudgets", _budget_json(workload, budget))

    # The control loops

    def sync_soon(self, *workloads):
        self._changed |= dict.fromkeys(workloads)
        if not self._due:
            self._due = True
            loop.after(0.1, self._sync)

    def _sync(self):
        changed, self._changed, self._due = self._changed, {}, False
        for controller in map(self.controllers.get, changed):
            controller.sync()
            if self._served:
                controller.show()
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

    def _schedule(self, pod):
        def fits(name, node):
            open_ = not node["spec"].get("unschedulable") and set(_taints(node).values()) <= {"PreferNoSchedule"}
            full = self.room and len(self.on(name)) >= self.room.get(name, math.inf)
            return (open_ or pod.workload.tolerant) and self.ready(name) and not full

        def rank(name):
            shunned = self.hurry and bool(self.nodes[name]["spec"].get("unschedulable"))
            return shunned, len(_taints(self.nodes[name])), sum(other.node == name for other in self.of(pod.workload))

        if fitting := [name for name, node in self.nodes.items() if fits(name, node)]:
            self.update(pod, node=min(fitting, key=rank), scheduled=loop.now)

    # Volumes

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
            self.sync_soon()

    def _show_volumes(self, name):
        with self.editing(name) as node:
            node["status"]["volumesAttached"] = [
                {"name": f"kubernetes.io/csi/ebs.csi.aws.com^vol-{claim}", "devicePath": ""}
                for claim, holder in self.attached.items()
                if holder == name
            ]


def _taints(node):
    return {taint["key"]: taint["effect"] for taint in node["spec"].get("taints", ())}


def _budget_json(workload, budget):
    condition = {
        "type": "DisruptionAllowed",
        "status": str(budget.allowed > 0),
        "reason": "SufficientPods" if budget.allowed else "InsufficientPods",
        "lastTransitionTime": stamp(budget.since),
    }
    labels = {"primary": workload.name} if workload.primary else workload.labels
    status = {"disruptionsAllowed": budget.allowed, "currentHealthy": budget.healthy, "desiredHealthy": budget.needed}
    return {
        "metadata": identity(workload.name, workload.namespace) | {"uid": f"budget-{workload.name}", "generation": 1},
        "spec": dict([workload.budget]) | {"selector": {"matchLabels": labels}},
        "status": status | {"expectedPods": budget.expected, "observedGeneration": 1, "conditions": [condition]},
    }
