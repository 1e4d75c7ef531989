"""One history: a cluster, an account and the function, and the steps that can happen to them."""

import json
import math
import random
from itertools import count

from tests.histories.account import HALTED, JOIN_SECONDS, THEIR_HOOK, Account, Group, envelope
from tests.histories.api_server import ApiServer, Webhook
from tests.histories.balancers import Balancer
from tests.histories.cluster import AUTOSCALER, EXCLUDED, KARPENTER, OUT_OF_SERVICE, Cluster
from tests.histories.cycle_judge import CycleJudge
from tests.histories.function import Invocation
from tests.histories.judge import OVERRIDE, PRE_DRAIN, PRE_TERMINATE, Judge
from tests.histories.references import evict_all
from tests.histories.threads import loop, moment
from tests.histories.workloads import REPLICATED, Workload

_STATIC = [Workload(name, "", "Node", namespace="kube-system") for name in ("etcd-manager-main", "kube-apiserver")]


class History:
    """Each letter of `nodes` is a node, and the first `members` of them are the control plane.

    A node in `drains` has a policy of its own, with those changes to the `drain` section. With `balancer`, every node
    is a target of one load balancer. A `reference` drainer takes the place of the function.

    The sweep runs every minute, from `first_sweep`. Use it within `function.deployed()`, and `close` it.
    """

    def __init__(
        self,
        workloads=(),
        policy=None,
        drains=None,
        balancer=False,
        reference=None,
        nodes="abc",
        members=0,
        hook_timeout=300,
        hook_limit=30000,
        first_sweep=30,
        seconds_in=None,
        seed=0,
        trace=None,
    ):
        loop.reset()
        random.seed(seed)  # The function's jitter.
        self.random, self.trace, self.invocations = random.Random(seed), trace, count(1)
        self.running, self.published, self.sent, self.outages = [], [], [], {}
        self.ever_away, self.node_webhook_until, self.webhook_until = set(), 0, 0
        self._late, self._webhooks, self.pauses = [], [], []
        self._delay, self._luck, self._asleep = 0, None, False
        self._reference, self._ended, self.balancers = reference and reference(self), False, {}
        self.judge = Judge(self, policy or {}, drains or {}, members)
        self.cycles = CycleJudge(self)
        self.cluster = Cluster(self.node_changed, self._workload_changed, served=not reference)
        self.api = ApiServer(self.cluster, self.judge, self.cycles)
        self.account = account = Account(self, hook_timeout, hook_limit, seconds_in or {})
        account.groups["workers"] = Group("workers")
        for index, name in enumerate(nodes):
            group = f"control-{name}" if index < members else "workers"
            account.launch(account.groups.setdefault(group, Group(group, control_plane=True, max=1)), name)
        for workload in (*(_STATIC if members else ()), *workloads):
            self.cluster.deploy(workload)
        for local in [*[None] * balancer, *(workload for workload in workloads if workload.local)]:
            self.balancers[local] = Balancer(self.cluster, account, self._workload_changed, local)
        self.apply_policy("default", policy := policy or {})
        for name, drain in (drains or {}).items():
            own = {"priority": 1, "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": name}}}
            self.apply_policy(name, policy | own | {"drain": policy.get("drain", {}) | drain})
        if not reference:
            loop.after(first_sweep, self._every_minute)
            loop.after(15, self._check_waits)
        loop.run(1)

    def apply_policy(self, name, spec):
        self.cluster.store.put("drainpolicies", {"metadata": {"name": name}, "spec": spec})

    def node_changed(self, name):
        self.judge.look(name)
        for balancer in self.balancers.values():
            balancer.look()

    def _workload_changed(self, workload):
        if workload in self.balancers:
            self.balancers[workload].look()
        self.judge.availability.look(workload)

    def close(self):
        for invocation in list(self.running):
            invocation.end()
        loop.run(0)

    # What became of it

    def sums(self):
        """The seconds below the minimum, the seconds with no reachable pod, and the seconds' worth of lost requests."""
        availability = self.judge.availability
        for workload in self.cluster.controllers:
            self._workload_changed(workload)
        for balancer in self.balancers.values():
            balancer.look()
        lost = sum(balancer.lost_seconds for balancer in self.balancers.values())
        return availability.seconds_below.total(), availability.seconds_unreachable.total(), lost

    def answer(self, name):
        return self.instance(name).wait.answer

    def cordoned(self):
        return "".join(name for name, node in self.cluster.nodes.items() if node["spec"].get("unschedulable"))

    def fenced(self, name):
        return any(taint["key"] == OUT_OF_SERVICE for taint in self.cluster.nodes[name]["spec"].get("taints", ()))

    def evicted(self):
        return sorted(each.pod.workload.name for each in self.judge.removals if each.evicted)

    def deleted(self):
        return sorted(each.pod.workload.name for each in self.judge.removals if not each.evicted)

    # Time and delivery

    def wait(self, seconds):
        loop.run(seconds)

    def doze(self, seconds):
        """Time passes without sweeps."""
        self.judge.trouble(seconds)
        self._asleep = True
        loop.run(seconds)
        self._asleep = False

    def late(self, seconds):
        """The next event is delivered this much later."""
        self._delay = seconds

    def lost(self):
        self._delay = math.inf

    def unlucky(self, *luck):
        """For the next invocation. `Invocation` lists the kinds."""
        self._luck = luck

    def replay(self, back=1):
        """An event is delivered again, or at last. 1 is the newest."""
        for notice in self.sent[-back:][:1]:
            self._deliver(notice)

    def sweep(self):
        self.invoke(envelope("aws.events", "Scheduled Event", {}))

    def invoke(self, event, notice=None, luck=None):
        if not luck:
            luck, self._luck = self._luck, None
        if not (self._reference or self._ended):
            Invocation(self, event, notice, luck)

    def publish(self, notice):
        if self._reference:
            self._reference.hear()
            return
        self.sent.append(notice)
        delay, self._delay = self._delay, 0
        if not delay:
            self._deliver(notice)
        elif delay < math.inf:
            self._late.append(notice)
            loop.after(delay, lambda: notice in self._late and self._deliver(notice))

    def _deliver(self, notice):
        if notice in self._late:
            self._late.remove(notice)
        self.judge.delivered(notice)
        self.invoke(notice.event, notice)

    def _every_minute(self):
        if not self._asleep:
            self.sweep()
        loop.after(60, self._every_minute)

    def _check_waits(self):
        if not (self._asleep or self._ended):
            self.judge.check_waits()
        loop.after(15, self._check_waits)

    # Faults

    def outage(self, service, seconds, how="fails"):
        """Of cluster, policies, autoscaling, ec2, elbv2 or events. It fails, hangs or throttles."""
        self.outages[service] = (how, loop.now + seconds)
        self.ever_away.add(service)
        self.judge.trouble(seconds + 5)
        if service == "cluster" and how != "throttles":
            self.api.end_watches()
            for invocation in self.running:
                invocation.disturb()

    def watches_expire(self):
        self.api.end_watches(b'{"type":"ERROR","object":{"kind":"Status","code":410,"reason":"Expired"}}\n')

    def webhook(self, about, mode, workload=None):
        """`about` is evictions, deletes or nodes. A mode of None takes the webhook away."""
        for spell in self._webhooks:
            spell[2] = min(spell[2], loop.now) if spell[0] == about else spell[2]
        self.api.webhooks[about] = mode and Webhook(mode, workload)
        if mode:
            self._webhooks.append([about, mode, math.inf])
        self.node_webhook_until = max((until for about, _, until in self._webhooks if about == "nodes"), default=0)
        self.webhook_until = max((until for *_, until in self._webhooks), default=0)

    def troubled_since(self, time):
        return self.judge.calm_since >= time or (self._webhooks and self.webhook_until >= time)

    def slowest_webhook(self, since):
        return max((mode for _, mode, until in self._webhooks if until >= since and isinstance(mode, int)), default=0)

    # What AWS does

    def instance(self, name):
        """The name `new` stands for the latest to be launched."""
        return self.account.instances.get(name) or list(self.account.instances.values())[-1]

    def scale_in(self, name, *, decrement=True, reused=False):
        instance = self.instance(name)
        if instance.lifecycle == "InService":
            shrinks = decrement and not instance.group.control_plane and instance.group.desired > instance.group.min
            self.cycles.scaled_in(instance, shrinks)
            self.account.terminate(instance, decrement=shrinks or reused, reused=reused)

    def replace(self, name):
        self.scale_in(name, decrement=False)

    def scale_in_to_warm_pool(self, name):
        self.scale_in(name, reused=True)

    def their_hook_fires(self, name):
        self.account.lifecycle_event(self.instance(name), THEIR_HOOK)

    def spot_warning(self, name):
        if self.instance(name).state == "running" and not self.instance(name).spot:
            self.account.warn(self.instance(name))

    def false_spot_warning(self, name):
        if not self.instance(name).spot:
            self.account.warn(self.instance(name), true=False)

    def rebalance(self, name):
        self.account.recommend(self.instance(name))

    def maintenance(self, names, ahead=150):
        """Announces a reboot, or moves what is announced."""
        start = int(loop.now) + ahead
        self._announce(names, start, max(start, int(loop.now)) + 120)

    def retirement(self, names, ahead=150):
        """It has no end time, and AWS is in no hurry."""
        self._announce(names, int(loop.now) + ahead, None, code="AWS_EC2_PERSISTENT_INSTANCE_RETIREMENT_SCHEDULED")

    def harmless_notice(self, names):
        self._announce(names, int(loop.now) + 60, int(loop.now) + 180, code="AWS_EC2_PLANNED_LIFECYCLE_EVENT")

    def maintenance_closes(self, name):
        if notice := self.instance(name).maintenance:
            self._announce([name], notice.deadline, notice.ends, closed=True)

    def _announce(self, names, *times, **details):
        loop.run(0.01)  # Only their times can order two versions of a notice.
        self.account.announce([self.instance(name) for name in names], *times, **details)

    def reboot(self, name):
        self.account.reboot(self.instance(name))

    def stop(self, name):
        self.account.halt(self.instance(name), "stopped")

    def start(self, name):
        self.account.start(self.instance(name))

    # What happens in the cluster

    def kubelet_dies(self, name, pods_lag=0):
        self.cluster.kubelet(self.instance(name).name, alive=False, pods_lag=pods_lag)

    def kubelet_recovers(self, name):
        if self.instance(name).state == "running" and not self.cluster.ready(self.instance(name).name):
            self.cluster.kubelet(self.instance(name).name, alive=True)

    def pods_fail(self, name, seconds=60):
        """The node's pods are not Ready for a while."""
        self._fail([pod for pod in self.cluster.on(name) if pod.workload.kind != "Node"], seconds)

    def etcd_dies(self, name, seconds=400):
        self._fail([pod for pod in self.cluster.on(name) if pod.workload is _STATIC[0]], seconds)

    def _fail(self, pods, seconds):
        for pod in pods:
            if pod.serving:
                self.cluster.update(pod, ready=False, starting=True)
                loop.after(seconds, self.cluster.started, pod)

    def pods_let_go(self, name):
        """Finalizers and pleas to stay come off, slow pods exit, and those that a drain waits for end."""
        for pod in self.cluster.on(name):
            if "finalizers" in pod.meta:
                self.cluster.update(pod, meta={key: value for key, value in pod.meta.items() if key != "finalizers"})
            if pod.active and pod.workload.restart_policy != "Always":
                self.cluster.update(pod, phase="Succeeded", ready=False, succeeded=loop.now)
            elif pod.active and "out" in self.judge.facts(name) and self.judge.waits_for(pod):
                self.cluster.terminate(pod, 1)
            elif pod.active and pod.workload.annotations.keys() & (annotations := pod.meta.get("annotations", {})):
                rest = {key: value for key, value in annotations.items() if key not in pod.workload.annotations}
                self.cluster.update(pod, meta=pod.meta | {"annotations": rest})
            elif pod.deleted is not None:
                self.cluster.exit(pod)

    def budget_goes(self, name):
        for workload in self._named(name):
            self.cluster.drop_budget(workload)

    def rollout(self, name):
        for workload in self._named(name, "Deployment", "StatefulSet"):
            self.judge.reached["rollout during a surge"] += self._surging(workload)
            self.cluster.roll_out(workload)

    def scale(self, name, replicas):
        for workload in self._named(name, "Deployment", "StatefulSet", "ReplicaSet", "Rollout"):
            self.judge.reached["scaled during a surge"] += self._surging(workload)
            # A Deployment's pods share one claim, so a second one on another node could never start.
            shares = workload.kind == "Deployment" and workload.volume == "ebs"
            self.cluster.scale(workload, min(replicas, 1) if shares else replicas)

    def deployment_is_deleted(self, name):
        for workload in self._named(name, "Deployment"):
            self.judge.reached["deleted during a surge"] += self._surging(workload)
            self.cluster.delete(workload)

    def cluster_fills(self, room=0):
        """Each node that is there now has room for this many more pods."""
        self.cluster.room = {name: len(self.cluster.on(name)) + room for name in self.cluster.nodes}

    def quota_fills(self, room=0):
        self.cluster.quota["shop"] = self.cluster.quota_used("shop") + room

    def room_is_made(self):
        self.cluster.room, self.cluster.quota = {}, {}
        self.cluster.sync_soon(*self.cluster.controllers)

    def _named(self, name, *kinds):
        found = [each for each, controller in self.cluster.controllers.items() if not controller.deleted]
        return [each for each in found if each.name == name and each.kind in (kinds or [each.kind])]

    def _surging(self, workload):
        return any(pod.active and pod.released for pod in self.cluster.of(workload))

    # Other drainers

    def others_announce(self, name, taint=KARPENTER):
        self.others_taint(name, taint, "NoSchedule")

    def others_call_off(self, name):
        with self.cluster.editing(name) as node:
            if taints := node["spec"].get("taints"):
                taints[:] = [taint for taint in taints if taint["key"] not in (AUTOSCALER, KARPENTER)]

    def autoscaler_removes(self, name, after=10):
        """cluster-autoscaler taints the node, evicts its pods itself, and only then terminates the instance."""

        def drain():
            if not self.cluster.hurry:
                self.scale_in(name) if evict_all(self.cluster, name) else loop.after(10, drain)

        self.others_announce(name, AUTOSCALER)
        loop.after(after, drain)

    # What others write to a Node

    def annotate(self, name, key, value):
        with self.cluster.editing(self.instance(name).name) as node:
            node["metadata"].setdefault("annotations", {})[key] = value

    def hold_drain(self, name):
        self.annotate(name, f"{PRE_DRAIN}Theirs", "someone")

    def hold_termination(self, name):
        self.annotate(name, f"{PRE_TERMINATE}Theirs", "someone")

    def holds_lift(self, name):
        with self.cluster.editing(self.instance(name).name) as node:
            for key in list(annotations := node["metadata"].get("annotations", {})):
                if key.startswith((PRE_DRAIN, PRE_TERMINATE)):
                    del annotations[key]

    def override(self, name, value):
        self.annotate(name, OVERRIDE, value)

    def others_cordon(self, name):
        with self.cluster.editing(self.instance(name).name) as node:
            node["spec"]["unschedulable"] = True

    def others_uncordon(self, name):
        with self.cluster.editing(self.instance(name).name) as node:
            node["spec"].pop("unschedulable", None)

    def others_label(self, name):
        with self.cluster.editing(self.instance(name).name) as node:
            node["metadata"]["labels"].setdefault(EXCLUDED, "true")

    def others_taint(self, name, key="example.com/theirs", effect="PreferNoSchedule"):
        with self.cluster.editing(self.instance(name).name) as node:
            if all(taint["key"] != key for taint in node["spec"].get("taints", ())):
                node["spec"].setdefault("taints", []).append({"key": key, "effect": effect})

    def others_fence(self, name):
        self.others_taint(name, OUT_OF_SERVICE, "NoExecute")

    # Pauses

    @property
    def paused(self):
        return bool(self.pauses) and loop.now < self.pauses[-1][1]

    def pause(self, seconds=math.inf):
        if not self.paused:
            self.pauses.append((loop.now, loop.now + seconds))
            self._store_pauses()

    def resume(self):
        if self.paused:
            self.pauses[-1] = (self.pauses[-1][0], loop.now)
            self._store_pauses()

    def _store_pauses(self):
        pauses = [
            {"since": moment(since).isoformat()}
            | ({"until": moment(until).isoformat(), "resumed": until <= loop.now} if until < math.inf else {})
            for since, until in self.pauses
        ]
        meta = {"name": "pause.node-drainer.io", "annotations": {"node-drainer.io/pauses": json.dumps(pauses)}}
        self.cluster.store.put("drainpolicies", {"metadata": meta, "spec": {}})

    # NodeCycles

    def limits(self, least, most):
        self.account.groups["workers"].min, self.account.groups["workers"].max = least, most

    def launches(self, how):
        """They work, fail or never join."""
        for group in self.account.groups.values():
            group.launches = how
            self.account.scale(group)

    def cycle(self, spec):
        self.cycles.created(spec)
        self.cluster.store.put("nodecycles", {"metadata": {"name": f"cycle-{len(self.cycles.specs)}"}, "spec": spec})

    def cycle_is_deleted(self):
        self.api.delete("nodecycles", "cycle-1")

    def finalizer_is_removed(self):
        if "cycle-1" in self.cluster.store.objects["nodecycles"]:
            self.cycles.orphaned = True
            self.cluster.store.remove("nodecycles", "cycle-1")

    def exit_standby(self, name):
        instance = self.instance(name)
        if instance.lifecycle == "Standby" and instance.group.desired < instance.group.max:
            self.cycles.leaves_standby(instance)
            self.account.exit_standby(instance.group.name, [instance.id])

    # The end

    def wind_down(self):
        """Nothing stands in the way any more, so every drain must end, and every node that is back be restored."""
        judge = self.judge
        self._delay, self._luck, self.cluster.hurry = 0, None, True
        self.outages.clear()
        self.resume()
        judge.calm_since = min(judge.calm_since, loop.now + 5)
        for about in list(self.api.webhooks):
            self.webhook(about, None)
        self.room_is_made()
        for name in list(self.cluster.nodes):
            self.others_call_off(name)
        for name, budget in list(self.cluster.budgets.items()):
            if (
                budget.needed >= self.cluster.controllers[self.cluster.workloads[name]].replicas
                or self.cluster.workloads[name].primary
            ):
                self.budget_goes(name)
        for notice in list(self._late):
            self._deliver(notice)
        self.account.launch(self.account.groups.setdefault("spare", Group("spare")), "z")
        self.launches("work")
        if self._reference:
            self._mend_until(lambda: not judge.unfinished(), 300)
        else:
            self._see_it_through()
        self._ended = True
        self.close()
        self._mend_until(self._is_whole, 200)

    def _is_whole(self):
        instances = self.account.instances.values()
        back = all(each.lifecycle == "Terminated" or (each.serving and not each.spot) for each in instances)
        controllers = [each for each in self.cluster.controllers.values() if each.workload.kind in REPLICATED]
        return back and all(sum(pod.settled for pod in each.pods) >= each.replicas for each in controllers)

    def _see_it_through(self):
        judge = self.judge
        self._mend_until(lambda: not any(each.spot for each in self.account.instances.values()), 125)
        self._mend_until(lambda: not self.cycles.unfinished(), 2400)
        judge.require(not self.cycles.unfinished(), "ends", f"a cycle never finished: {self.cycles.status}")
        self._mend_until(lambda: not self.cycles.leftovers(), 300)
        self._mend_until(lambda: not judge.unfinished(), 65)
        expired = judge.reached["hook expired"]
        self._mend_until(lambda: not judge.unfinished(), 720)
        judge.require(judge.reached["hook expired"] == expired, "ends", "a hook was left to expire")
        judge.require(not judge.unfinished(), "ends", f"never finished: {judge.unfinished()}")
        self._mend_until(
            lambda: all(
                each.serving or each.state == "terminated" or each.waiting for each in self.account.instances.values()
            ),
            60,
        )
        if judge.unrestored():
            for name in list(self.account.instances):
                self.maintenance_closes(name)
            for notice in [notice for notice in self.sent if notice.closed and notice.handled is None]:
                self._deliver(notice)
            self._mend_until(lambda: not judge.unrestored(), 5)
        if judge.unrestored():
            self.doze(4300)  # A rebalance recommendation lasts an hour.
            self._mend_until(lambda: not judge.unrestored(), 300)
        judge.require(not judge.unrestored(), "returns", f"never restored: {judge.unrestored()}")
        self._mend_until(lambda: not judge.availability.orphans(), 200)
        judge.require(
            not judge.availability.orphans(), "orphan", f"surged and never seen to: {judge.availability.orphans()}"
        )
        self._mend_until(lambda: not self.cycles.leftovers(), 300)  # A sweep may have begun a restore meanwhile.
        for kind, message in self.cycles.leftovers():
            judge.require(False, kind, message)

    def _let_into_balancers(self, name):
        """Whoever keeps a Local Service's pod out of its balancer refuses the move of the last one that it reaches."""
        theirs = "excluded" in self.judge.facts(name) and f"{EXCLUDED}=true" not in self.judge.ours[name]
        if theirs and any(pod.workload.local for pod in self.cluster.on(name)) and "usable" in self.judge.facts(name):
            with self.cluster.editing(name) as node:
                del node["metadata"]["labels"][EXCLUDED]

    def _move_what_came_back(self, name):
        """A person deletes a replica that came back and is needed, as the runbook says."""
        for pod in [pod for pod in self.judge.came_back(name) if self.judge.is_needed(pod)][:1]:
            self.cluster.terminate(pod)

    def _mend_until(self, done, most):
        for _ in range(0, most, 5):
            if done():
                return
            for name, instance in list(self.account.instances.items()):
                if instance.state in HALTED:
                    self.start(name)
                if loop.now > instance.launched + JOIN_SECONDS and not instance.leaving:
                    self.account.join(instance)
                for mend in (self.kubelet_recovers, self.pods_let_go):
                    mend(name)
                if self.judge.facts(name) & {PRE_DRAIN, PRE_TERMINATE}:
                    self.holds_lift(name)
                self._let_into_balancers(name)
                self._move_what_came_back(name)
            for pod in [pod for pod in self.cluster.pods.values() if pod.starting]:
                self.cluster.started(pod)
            self.wait(5)
