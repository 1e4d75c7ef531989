"""The workload controllers. Each makes and deletes the pods of one workload, and shows its objects."""

from tests.histories.threads import loop
from tests.histories.workloads import FIRST_REVISION, HASH, controller_json, fenceposts, owner

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_NO_QUOTA = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "exceeded quota: pods"}


class Controller:
    """By itself, a lone ReplicaSet or one of a Rollout's."""

    def __init__(self, cluster, workload):
        self.cluster, self.workload, self.replicas, self.pods = cluster, workload, len(workload.on), []
        self.revision, self.deleted, self.failed, self.refused = FIRST_REVISION, False, 0, None
        """`refused` is when the quota last kept it from making a pod."""
        self._shown = {}

    def nodes(self):
        """Where its pods are when the history begins."""
        return self.workload.on

    def create(self, node=None, index=None, revision=None, **state):
        if self.cluster.quota_is_full(self.workload.namespace):
            self.refused = loop.now
            return None
        revision = revision or self.revision
        kind, name = self._owner(revision)
        labels = self.workload.labels | self._labels(index, revision)
        meta = {"labels": labels} | ({"ownerReferences": owner(kind, name)} if kind else {})
        return self.cluster.create(self.workload, f"{name}-{self._suffix(node, index)}", meta, node, revision, **state)

    def roll_out(self):
        self.revision = f"r{next(loop.serial)}"

    def sync(self):
        self._keep([pod for pod in self.pods if pod.deleted is None], self.replicas)

    def show(self):
        self._show("ReplicaSet", self.workload.name, self.replicas, self.pods)

    def _owner(self, revision):
        return "ReplicaSet" if self.workload.kind == "Rollout" else self.workload.kind, self.workload.name

    def _suffix(self, node, index):
        return f"x{next(loop.serial)}"

    def _labels(self, index, revision):
        return {}

    def _keep(self, pods, replicas, revision=None):
        for _ in range(replicas - len(pods)):
            self.create(revision=revision)
        for pod in sorted(pods, key=deletion_rank)[: len(pods) - replicas] if len(pods) > replicas else ():
            self.cluster.terminate(pod)

    def _show(self, kind, name, replicas, pods, labels=None, *, short=False):
        pods = [pod for pod in pods if pod.active]
        status = {"replicas": len(pods), "readyReplicas": sum(pod.ready for pod in pods), "failed": self.failed}
        status["availableReplicas"] = sum(pod.settled for pod in pods)
        status["active"] = sum(pod.active for pod in self.pods) if kind == "Job" else 0
        status["conditions"] = [_NO_QUOTA] * (self.refused == loop.now and (short or len(pods) < replicas))
        if self._shown.get((kind, name)) != (replicas, status):
            self._shown[kind, name] = replicas, status
            status, labels = {key: value for key, value in status.items() if value}, labels or self.workload.labels
            found = controller_json(self.workload, kind, name, replicas, labels, status)
            self.cluster.store.put(f"{kind.lower()}s", found)

    def _hide(self, kind, name):
        if self._shown.pop((kind, name), None):
            self.cluster.store.remove(f"{kind.lower()}s", f"{self.workload.namespace}/{name}")


class Nobody(Controller):
    def sync(self):
        pass

    def show(self):
        pass

    def _owner(self, revision):
        return None, self.workload.name


class Job(Controller):
    def sync(self):
        if self.failed <= self.workload.retries:
            self._keep([pod for pod in self.pods if pod.deleted is None], self.replicas)

    def show(self):
        self._show("Job", self.workload.name, self.replicas, ())


class DaemonSet(Controller):
    """And the kubelets of the control plane, for static pods."""

    def nodes(self):
        nodes, static = self.cluster.nodes, self.workload.kind == "Node"
        return [name for name, node in nodes.items() if not static or CONTROL_PLANE in node["metadata"]["labels"]]

    def sync(self):
        for node in self.nodes():
            if all(pod.node != node for pod in self.pods):
                self.create(node)

    def show(self):
        if self.workload.kind == "DaemonSet":
            self._show("DaemonSet", self.workload.name, 0, ())

    def _suffix(self, node, index):
        return node if self.workload.kind == "Node" else super()._suffix(node, index)

    def _labels(self, index, revision):
        return {"k8s-app": self.workload.name} if self.workload.kind == "Node" else {}


class StatefulSet(Controller):
    """And an operator, whose own object nobody may read. A pod is made again only when it has gone."""

    def sync(self):
        by_index = {int(pod.name.rpartition("-")[2]): pod for pod in self.pods}
        for index in range(self.replicas):
            if index not in by_index:
                self.create(index=index)
        for index, pod in by_index.items():
            if index >= self.replicas and pod.deleted is None:
                self.cluster.terminate(pod)
        old = [pod for _, pod in sorted(by_index.items()) if pod.revision != self.revision]
        if old and sum(pod.settled for pod in self.pods) >= self.replicas:
            self.cluster.terminate(old[-1])

    def show(self):
        if self.workload.kind == "StatefulSet":
            self._show("StatefulSet", self.workload.name, self.replicas, self.pods)

    def _suffix(self, node, index):
        return index

    def _labels(self, index, revision):
        return {"primary": self.workload.name} if self.workload.primary and index == 0 else {}


class Deployment(Controller):
    """With its ReplicaSets. Its revisionHistoryLimit is 0, so an old one goes when the rollout is complete."""

    def __init__(self, cluster, workload):
        super().__init__(cluster, workload)
        self.sets, self.shrank = {self.revision: self.replicas}, {}
        """By revision, how many pods each ReplicaSet wants, and when it last came to want fewer."""

    def owned(self, revision):
        return [pod for pod in self.pods if pod.deleted is None and pod.meta["labels"].get(HASH) == revision]

    def sync(self):
        before = dict(self.sets)
        if self.deleted:
            self.sets.clear()
        else:
            self._roll()
        self.shrank |= {revision: loop.now for revision in before if self.sets.get(revision, 0) < before[revision]}
        for revision in before.keys() - self.sets.keys():
            self._hide("ReplicaSet", self._owner(revision)[1])
        for pod in [pod for pod in self.pods if pod.deleted is None]:
            self._adopt_or_release(pod)
        for revision, replicas in self.sets.items():
            self._keep(self.owned(revision), replicas, revision)
        if self.sets != before:
            self.cluster.sync_soon(self.workload)

    def show(self):
        if self.deleted:
            self._hide("Deployment", self.workload.name)
            return
        owned = {revision: self.owned(revision) for revision in self.sets}
        for revision, pods in owned.items():
            labels = self.workload.labels | {HASH: revision}
            self._show("ReplicaSet", self._owner(revision)[1], self.sets[revision], pods, labels)
        pods = [pod for each in owned.values() for pod in each]
        self._show("Deployment", self.workload.name, self.replicas, pods, short=len(pods) < sum(self.sets.values()))

    def _owner(self, revision):
        return "ReplicaSet", f"{self.workload.name}-{revision}"

    def _labels(self, index, revision):
        return {HASH: revision}

    def _roll(self):
        sets, new, wanted = self.sets, self.revision, self.replicas
        if not (old := [revision for revision in sets if revision != new]):
            sets[new] = wanted
            return
        sets.setdefault(new, 0)
        available = {revision: sum(pod.settled for pod in self.owned(revision)) for revision in sets}
        left = any(pod.meta["labels"].get(HASH) in old for pod in self.pods)
        if self.workload.recreate:
            sets |= dict.fromkeys(old, 0) | {new: 0 if left else wanted}
        else:
            surge, unavailable = fenceposts(self.workload, wanted)
            sets[new] = min(wanted, sets[new] + max(0, wanted + surge - sum(sets.values())))
            room = sum(sets.values()) - (wanted - unavailable) - max(0, sets[new] - available[new])
            spare = sum(min(available[each], sets[each]) for each in sets) - (wanted - unavailable)
            for revision in old if room > 0 else ():
                unhealthy = min(room, max(0, sets[revision] - available[revision]))
                healthy = max(0, min(spare, sets[revision] - unhealthy))
                sets[revision], room, spare = sets[revision] - unhealthy - healthy, room - unhealthy, spare - healthy
        if not left and available[new] >= wanted and not any(sets[revision] for revision in old):
            self.sets = {new: wanted}

    def _adopt_or_release(self, pod):
        owned, selected = "ownerReferences" in pod.meta, pod.meta["labels"].get(HASH) in self.sets
        if owned and pod.revision not in self.sets:
            self.cluster.terminate(pod)  # The garbage collector.
        elif selected != owned:
            meta = {key: value for key, value in pod.meta.items() if key != "ownerReferences"}
            self.cluster.update(
                pod, meta=meta | ({"ownerReferences": owner(*self._owner(pod.revision))} if selected else {})
            )


CONTROLLERS = {
    **dict.fromkeys(["ReplicaSet", "Rollout"], Controller),
    **dict.fromkeys(["StatefulSet", "Database"], StatefulSet),
    **dict.fromkeys(["DaemonSet", "Node"], DaemonSet),
    "Deployment": Deployment,
    "Job": Job,
    "Pod": Nobody,
}


def deletion_rank(pod, meta=None):
    """A ReplicaSet with too many pods deletes the lowest."""
    cost = int((meta or pod.meta).get("annotations", {}).get("controller.kubernetes.io/pod-deletion-cost", 0))
    return pod.node is not None, pod.phase != "Pending", pod.ready, cost, -pod.ready_changed
