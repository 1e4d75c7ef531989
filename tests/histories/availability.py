"""The promise: a drain takes no workload below its minimum before the pod had to leave.

This has its own version of the table of minimums, and goes by the world's truth. It makes one allowance. No worker can
know what happened after its read, so a pod that others took within the invocation's `slack` still counts.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.histories.controllers import deletion_rank
from tests.histories.threads import loop
from tests.histories.workloads import HASH, REPLICATED, fenceposts

# No watch tells a worker of the other Nodes, and a read of one stands for this long.
_NODE_READ_SECONDS = 2


class State(NamedTuple):
    since: float
    replicas: int
    available: int
    below: bool
    unreachable: bool


def can_surge(workload):
    rolls = workload.kind == "Deployment" and not workload.recreate and workload.max_surge not in (0, "0%")
    return rolls and workload.volume not in ("ebs", "hostPath") and not workload.tolerant


def minimum(workload, replicas, budget=None, *, surge=True, surge_failed=False):
    """The table. The first row that fits applies."""
    if replicas == 1 and surge and can_surge(workload):
        return 0 if surge_failed and fenceposts(workload, 1)[1] == 1 else 1
    if budget:
        return budget.needed
    if replicas <= 1 or workload.kind not in REPLICATED or workload.restart_policy != "Always":
        return 0
    if workload.kind == "Deployment" and not workload.recreate:
        unavailable = fenceposts(workload, replicas)[1]
    else:
        unavailable = (workload.max_unavailable or 1) if workload.kind == "StatefulSet" else replicas // 4
    return max(1, replicas - max(1, unavailable))


class Availability:
    def __init__(self, history, judge):
        self._history, self._judge = history, judge
        self.seconds_below, self.seconds_unreachable, self.fewest = Counter(), Counter(), {}
        """Each by the workload's name."""
        self.released = {}
        self._states, self._losses, self._ours, self._replaced_at, self._counted = {}, defaultdict(list), set(), {}, {}
        self._served_until, self._settles_at, self._cut_short = {}, {}, []

    # The sums

    def look(self, workload):
        if workload.kind not in REPLICATED or workload not in self._cluster.controllers:
            return
        cluster, name, old = self._cluster, workload.name, self._states.get(workload)
        replicas, pods = cluster.controllers[workload].replicas, cluster.of(workload)
        available = sum(map(self._is_available, pods))
        budget = None if workload.primary else cluster.budgets.get(name)
        below = available < min(replicas, minimum(workload, replicas, budget))
        unreachable = replicas > 0 and not any(map(self._is_reachable, pods))
        self._states[workload] = State(loop.now, replicas, available, below, unreachable)
        for pod in pods if self.released else ():
            if pod in self.released and self._replaced_at.get(pod) == math.inf:
                self._replaced_at[pod] = loop.now
            if pod in self.released and self._is_replaced(pod):
                self._replaced_at[pod] = math.inf
        for pod in pods if workload.local or workload.min_ready else ():
            if pod.serving:
                self._settles_at[pod] = math.inf if pod.settled else int(pod.ready_changed) + workload.min_ready
            elif pod in self._settles_at:
                self._cut_short.append((pod, loop.now, self._settles_at.pop(pod)))
            self._served_until[pod] = math.inf if pod.serving else min(self._served_until.get(pod, -math.inf), loop.now)
        if old and loop.now:
            self.seconds_below[name] += old.below * (loop.now - old.since)
            self.seconds_unreachable[name] += old.unreachable * (loop.now - old.since)
            self.fewest[name] = min(available, self.fewest.get(name, available))
            ours = {pod for pod in self._ours if pod.workload is workload and not pod.serving}
            self._ours -= ours
            if (lost := max(0, old.available - available - len(ours)) + max(0, replicas - old.replicas)) > 0:
                by_its_node = any(pod.settled and not cluster.ready(pod.node) for pod in pods)
                self._losses[workload].append((loop.now + _NODE_READ_SECONDS * by_its_node, lost))

    def drain_began(self, name):
        """Nobody reads an operator's kind, so its replicas are the pods that it has now."""
        for workload, controller in self._cluster.controllers.items():
            if workload.kind == "Database":
                self._counted[name, workload] = sum(pod.active for pod in controller.pods)

    # The verdicts

    def removed(self, call, pod, what, *, evicted=True):
        cluster, workload = self._cluster, pod.workload
        if not (pod.serving and cluster.ready(pod.node) and workload.kind in REPLICATED):
            return
        if why := self.must_leave(call, pod):
            self._judge.reached[f"had to leave: {why}"] += self._others(call, pod) < self.minimum(call, pod)
            return
        if self._is_available(pod):
            self._ours.add(pod)
        if self._replaced_at.get(pod, -math.inf) >= loop.now - call.slack:
            self._judge.reached["replaced before it went"] += 1
            return
        least, left = self.minimum(call, pod, evicted=evicted), self._others(call, pod)
        self._judge.require(left >= least, "outage", f"{what}, leaving {left} of the {least} that it needs")

    def left_behind(self, call, pod, what):
        """The answer removes all the pods that have come back to the node."""
        if self._is_available(pod) and pod.ready_changed < loop.now - call.slack and not self.must_leave(call, pod):
            beside = sum(self._is_available(p) for p in self._cluster.of(pod.workload) if p.node == pod.node) - 1
            least, left = self.kept_by_us(call, pod), self._others(call, pod) - beside
            self._judge.require(left >= least, "outage", f"{what}, leaving {max(0, left)} of the {least} that it needs")

    def cut_off(self, call, pod, what):
        """The exclusion label makes a Local Service's pods on that node unreachable."""
        nodes = {other.node for other in self._cluster.of(pod.workload) if other.serving} - {pod.node}
        served = any(not self._judge.was(name, "excluded", 0) or self._just_excluded(call, name) for name in nodes)
        free = self.must_leave(call, pod) or not (self.minimum(call, pod) or self._cluster.refusing_budget(pod))
        self._judge.require(served or free or self._just_lost(call, pod), "balancer", f"{what}, its last healthy node")

    def pod_written(self, call, pod, meta):
        judge, had, has = self._judge, HASH in pod.meta["labels"], HASH in meta["labels"]
        if had and not has:
            judge.reached["surged"] += 1
            self.released[pod] = loop.now
            instance, what = self._history.account.instances[pod.node], f"released {pod.name} from its ReplicaSet"
            may = can_surge(pod.workload) and (judge.seconds(pod.node, "surge") or judge.doubts_policy(call))
            judge.require(may and judge.called_for(call, instance), "ours", what)
            judge.check_pause(call, instance, what)
        if has and not had:
            judge.reached["given back"] += 1
            controller = self._cluster.controllers[pod.workload]
            pods = [*controller.owned(pod.revision), pod]
            first = min(pods, key=lambda each: deletion_rank(each, meta if each is pod else None))
            known = controller.shrank.get(pod.revision, -math.inf) < loop.now - call.slack
            if known and len(pods) > controller.sets.get(pod.revision, 0) and first.serving:
                self.removed(call, first, f"gave {pod.name} back to a ReplicaSet that must then delete {first.name}")
                self._ours.discard(first)

    def must_leave(self, call, pod):
        """Why the time by which it must leave has come, if it has."""
        judge, instance = self._judge, self._history.account.instances[pod.node]
        keep, began = judge.drain(pod.node).get("keepServingSeconds"), judge.began(instance)
        if why := judge.hurry(call, instance, pod):
            return why
        if judge.is_past_latest_start(call, pod):
            return "latest start"
        if keep is not None and loop.now + 1 >= began + keep:
            return "keepServingSeconds"
        made = sum(each.active and each.created < loop.now - call.slack for each in self._cluster.of(pod.workload))
        gave_up = pod.workload.kind == "Database" and made < self._cluster.controllers[pod.workload].replicas
        return "timeout" if gave_up and judge.waits_have_ended(instance) else None

    def minimum(self, call, pod, *, evicted=True):
        """What we must leave when this pod goes. Its budget's is the API server's to enforce, unless we delete."""
        cluster, workload = self._cluster, pod.workload
        controller, slack = cluster.controllers[workload], call.slack if call else 0
        # A removal answers only for the pods that its drain could count. With no `call`, we ask what may be waited for.
        replicas = min(controller.replicas, self._counted.get((pod.node, workload), math.inf) if call else math.inf)
        timeout = self._judge.seconds(pod.node, "surge")
        starts = [at for other, at in self.released.items() if other.workload is workload]
        failed = any(loop.now + 1 >= at + timeout or (controller.refused or -1) >= at for at in starts)
        covered = cluster.budget_of(pod) or cluster.budget_went.get(workload, -math.inf) >= loop.now - slack
        if not covered or (replicas == 1 and timeout and can_surge(workload)):
            return minimum(workload, replicas, surge=bool(timeout), surge_failed=failed)
        return 0 if evicted else replicas - 1

    def kept_by_us(self, call, pod):
        """A budget counts the pods that come back to a draining node, and no API server guards the answer."""
        if pod.workload.tolerant and not pod.workload.primary and (budget := self._cluster.budget_of(pod)):
            return min(budget.needed, self._cluster.controllers[pod.workload].replicas - 1)
        return self.minimum(call, pod)

    def orphans(self):
        """The pods that have lost their ReplicaSet or keep a mark of ours, where no drain is left to see to them."""
        return [
            pod.name
            for pod in self.released
            if self._cluster.pods.get(pod.key) is pod and pod.active and "draining" not in self._judge.facts(pod.node)
            if "ownerReferences" not in pod.meta
            or pod.meta["labels"].keys() - {"app", HASH, "node-drainer.io/drain"}
            or pod.meta.get("annotations", {}).keys() - pod.workload.annotations.keys()
        ]

    # Truth

    def _others(self, call, pod):
        available = sum(self._is_available(other) for other in self._cluster.of(pod.workload) if other is not pod)
        return available + self._just_lost(call, pod)

    def _just_lost(self, call, pod):
        """With those that were Ready when others took them, and would have been available by now."""
        since, ours = loop.now - call.slack, {each.pod for each in self._judge.removals}
        due = {each for each, at, settles_at in self._cut_short if since <= at and settles_at <= loop.now} - ours
        cut_short = sum(each.workload is pod.workload and not self._is_available(each) for each in due)
        return cut_short + sum(lost for at, lost in self._losses[pod.workload] if at >= since)

    def just_became_last(self, call, pod):
        """Whether someone else has only just taken another of a Local Service's pods from that node."""
        beside = (each for each in self._served_until if (each.workload, each.node) == (pod.workload, pod.node))
        theirs = set(beside) - {each.pod for each in self._judge.removals}
        return any(loop.now - call.slack <= self._served_until[each] <= loop.now for each in theirs)

    def _just_excluded(self, call, name):
        return self._judge.since(name, "excluded") >= loop.now - call.slack

    def _is_available(self, pod):
        return pod.settled and self._cluster.ready(pod.node)

    def _is_reachable(self, pod):
        balancer = self._history.balancers.get(pod.workload)
        return pod.serving and self._cluster.ready(pod.node) and (not balancer or balancer.sends_to(pod.node))

    def _is_replaced(self, pod):
        """Its controller has all the pods that it wants, and those made since the release are available."""
        controller = self._cluster.controllers[pod.workload]
        owned = [other for other in controller.pods if other.active and not other.released and other is not pod]
        new = [other for other in owned if other.created >= self.released[pod]]
        # Kubernetes cuts a time to the second, so nobody can tell that these came before the release.
        new = new or [other for other in owned if other.created >= self.released[pod] - 1]
        return len(owned) >= controller.replicas and bool(new) and all(map(self._is_available, new))

    @property
    def _cluster(self):
        return self._history.cluster
