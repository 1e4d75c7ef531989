"""What a user would ask of the waits that keep workloads serving: did each hold, did it end, was anything left behind?

Each wait is excused only once the bound that the policy states for it can have run out.
"""

import math

from tests.histories.cluster import EXCLUDED, HASH
from tests.histories.threads import loop

_MARGIN, _MOST_GRACE = 5, 60


class ServingJudge:
    def __init__(self, history, judge, drain, lead):
        self._history, self._judge, self._drain, self._lead = history, judge, drain, lead
        self._keep = drain["keepServingSeconds"]
        self._surge, self._replacement, self._balancers = (
            drain.get(section, {}).get("timeoutSeconds", 0)
            for section in ("surge", "waitForReplacement", "loadBalancers")
        )
        self._released, self._lost, self._safe_until, self._full_until, self._rolled = {}, {}, {}, {}, {}

    # The last Ready pod, and surge

    def floor(self, workload):
        """How many Ready pods it must keep if it has no budget."""
        if workload.kind not in ("Deployment", "StatefulSet") or self._cluster.is_deleted(workload):
            return 0
        return int(bool(self._keep) if len(workload.on) > 1 else self.surges(workload))

    def surges(self, workload):
        """Whether it needs a surge, and may have one."""
        budget, replicas = self._cluster.budgets.get(workload.name), len(workload.on)
        needs = replicas == 1 or bool(budget and budget.needed >= replicas)
        may = workload.kind == "Deployment" and workload.volume in (None, "readOnly") and not workload.tolerant
        return bool(self._surge) and needs and may

    def hold_is_over(self, call, pod):
        """Why we may stop keeping a pod that its workload cannot spare, if we may."""
        judge, workload, out = self._judge, pod.workload, self._judge.since(pod.node, "out")
        cap = self._drain["gracePeriodSeconds"]
        grace = min(workload.grace, _MOST_GRACE, cap if cap >= 0 else math.inf)
        if loop.now + _MARGIN + grace + 0.01 >= judge.deadline(call, self._account.instances[pod.node]):
            return "its latest start"
        if judge.was(pod.node, "unreachable", call.slack):
            return "a dead node"
        if not self.surges(workload):
            # A worker that was kept from its work may have missed a spell in which another pod served.
            safe_until = out if self._history.troubled_since(out) else self._safe_until.get(workload, 0)
            return "keepServingSeconds" if self._ran_out(call, max(out, safe_until), self._keep) else None
        if "policies" in call.unanswered:
            return "no policy"
        return "the surge's timeout" if self._ran_out(call, self._released.get(pod, out), self._surge) else None

    def lost(self, pod):
        """It stops serving, and no worker that relies on it could have kept it."""
        self._lost[pod.workload] = loop.now

    def just_lost_one(self, call, workload):
        return self._lost.get(workload, -math.inf) >= loop.now - call.slack

    def pod_written(self, call, pod, meta):
        judge, had, has = self._judge, HASH in pod.meta["labels"], HASH in meta["labels"]
        if had and not has:
            judge.reached["surged"] += 1
            self._released[pod] = loop.now
            may = self.surges(pod.workload) or (self._surge and pod.workload.budget)  # Its budget has just gone.
            called_for = judge.called_for(call, self._account.instances[pod.node])
            judge.require(may and called_for, "ours", what := f"released {pod.name} from its ReplicaSet")
            judge.check_pause(call, self._account.instances[pod.node], what)
        if has and not had:
            judge.reached["given back"] += 1
            doomed = self._cluster.replicas(pod.workload, meta["labels"][HASH]) == 0 and pod.serving
            alone = sum(other.serving for other in self._cluster.of(pod.workload)) == 1
            unlucky = (
                self.just_lost_one(call, pod.workload) or self._rolled.get(pod.workload, 0) > loop.now - call.slack
            )
            excused = unlucky or self.hold_is_over(call, pod)
            what = f"gave {pod.name}, the only Ready pod, back to a ReplicaSet that wants none"
            judge.require(not (doomed and alone) or excused, "outage", what)

    def rolled_out(self, workload):
        self._rolled[workload] = loop.now + 1

    def is_garbage(self, pod):
        """Had we not released it, it would have been deleted with its Deployment, or by a rollout that is complete."""
        revision = pod.meta["labels"].get("node-drainer.io/surged") or pod.meta["labels"].get("pod-template-hash")
        return pod in self._released and self._cluster.replicas(pod.workload, revision) is None

    def orphans(self):
        """The pods that have lost their ReplicaSet or keep a mark of ours, where no drain is left to see to them."""
        return [
            pod.name
            for pod in self._released
            if self._cluster.pods.get(pod.key) is pod and pod.active and "draining" not in self._judge.facts(pod.node)
            if "ownerReferences" not in pod.meta
            or (pod.meta["labels"].keys() - {"app", HASH}, pod.meta.get("annotations", {}))
            != (set(), pod.workload.annotations)
        ]

    # What must come before an eviction

    def check_start(self, call, instance, pod, what):
        judge, name = self._judge, instance.name
        out, heard = judge.since(name, "out"), {notice.kind for notice in instance.notices} - {"nothing"}
        if pod.scheduled > max(0, out - 120) or self._history.cycles.specs:
            return
        if pod.workload.annotations and heard <= {"rebalance", "maintenance"}:
            ahead = max(self._lead / 2, self._drain["timeoutSeconds"], self._drain["lastCallSeconds"])
            due = any(each.kind == "maintenance" and loop.now >= each.deadline - ahead for each in instance.notices)
            judge.require(due, "hold", f"{what}, which is annotated not to be disrupted")
        if self._replacement and heard == {"termination"} and not instance.group.control_plane:
            excused = (
                self._full_until.get(instance.group, -math.inf) >= out - call.slack
                or self._ran_out(call, out, self._replacement)
                or loop.now + _MARGIN + _MOST_GRACE >= judge.deadline(call, instance)
                or judge.was(name, "unreachable", loop.now - out + call.slack)
                or self._history.ever_away & {"policies", "cluster"}  # The defaults have no such gate.
                or pod.workload.kind == "DaemonSet"
            )
            judge.require(excused, "replacement", f"{what} while its group is short of capacity")

    # Load balancers

    def reachable(self, pod):
        """A Local Service gets no traffic to a pod whose node we have taken out of its balancer."""
        return pod.serving and not (pod.workload.local and f"{EXCLUDED}=true" in self._judge.ours[pod.node])

    def excluded(self, call, instance):
        judge = self._judge
        for pod in (pod for pod in self._cluster.on(instance.name) if pod.workload.local and pod.serving):
            judge.reached["excluded with a Local pod"] += 1
            if judge.hurry(call, instance, pod) or self.hold_is_over(call, pod):
                self.lost(pod)
            served = any(map(self.reachable, self._cluster.of(pod.workload)))
            # A pod that nothing holds is about to go, and the label must come first.
            due = not self.floor(pod.workload) and self._drain["preDrainDelaySeconds"]
            excused = due or self.just_lost_one(call, pod.workload) or pod.scheduled > loop.now - call.slack
            judge.require(
                served or excused,
                "balancer",
                f"took {instance.name} out of its load balancer, and {pod.workload.name} is served nowhere else",
            )

    def check_answer(self, call, instance, what):
        judge, name = self._judge, instance.name
        if self._balancers and self._account.takes_traffic(instance) and "out" in judge.facts(name):
            out = judge.since(name, "out")
            excused = self._ran_out(call, out, self._balancers) or self._history.ever_away & {"policies", "cluster"}
            excused = excused or judge.was(name, "halted", loop.now - out)
            judge.require(excused, "balancer", f"{what}, which is still in its target group")

    # Waiting

    def longest_wait(self, instance, pods):
        """For how long the policy's own bounds may still keep an instance that has these pods to move."""
        if not pods:
            return self._balancers if self._account.takes_traffic(instance) else 0
        short = self._full_until.get(instance.group) != math.inf
        held = [
            2 * self._surge + self._keep if self.surges(workload) else self._keep
            for workload in {pod.workload for pod in pods}
            if self.floor(workload) and self._safe_until.get(workload) != math.inf
        ]
        # The delay passes once after the cordon, and once more for the last pod of a Local Service.
        return self._replacement * short + max(held, default=0) + 2 * self._drain["preDrainDelaySeconds"]

    # Truth

    def look_at_workload(self, workload):
        """Notes until when it had a Ready pod on a node that is not being drained."""
        nodes = [pod.node for pod in self._cluster.of(workload) if pod.serving]
        if workload.local:
            nodes = [name for name in nodes if EXCLUDED not in self._cluster.nodes[name]["metadata"]["labels"]]
        safe = any("out" not in self._judge.facts(name) for name in nodes)
        _note(self._safe_until, workload, safe)

    def look_at_group(self, group):
        """Notes until when it had its desired capacity in nodes that can take pods."""
        if self._replacement:
            members = (each for each in self._account.members(group) if each.lifecycle == "InService")
            _note(self._full_until, group, sum("usable" in self._judge.facts(m.name) for m in members) >= group.desired)

    def _ran_out(self, call, since, length):
        return loop.now + call.slack + 1 >= since + length

    @property
    def _cluster(self):
        return self._history.cluster

    @property
    def _account(self):
        return self._history.account


def _note(until, key, holds):
    until[key] = math.inf if holds else min(until.get(key, -math.inf), loop.now)
