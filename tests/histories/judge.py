"""What a user would ask of a drain. Each act is judged as it lands, from the world's own truth.

The judge knows the policies and the promises in the docs. It imports nothing from the product and never reads the
record. No worker can know what changed a moment ago, so a fact counts if it held within the invocation's `slack`.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.histories.account import HALTED
from tests.histories.availability import Availability
from tests.histories.cluster import AUTOSCALER, EXCLUDED, KARPENTER, OUT_OF_SERVICE
from tests.histories.threads import loop
from tests.histories.workloads import DO_NOT_DISRUPT, NOT_SAFE_TO_EVICT, SAFE_TO_EVICT, Pod

STATE, OVERRIDE = "node-drainer.io/state", "node-drainer.io/override"
PRE_DRAIN, PRE_TERMINATE = "pre-drain.node-drainer.io/", "pre-terminate.node-drainer.io/"
_DEFAULTS = {
    "timeoutSeconds": 900,
    "onTimeout": "Auto",
    "lastCallSeconds": 35,
    "gracePeriodSeconds": -1,
    "ignoreAllDaemonSets": True,
    "evictUnmanagedPods": True,
    "excludeFromLoadBalancers": True,
    "preDrainDelaySeconds": 0,
    "postDrainDelaySeconds": 0,
    "volumeDetachSeconds": 90,
    "rules": (),
}
_NEAR, _MARGIN, _MOST_GRACE = 120, 5, 60
# A sweep must come, and the policy's delays must pass.
_IDLE_SECONDS = 90
# One sweep finds maintenance that no event announced, and the next may be the one that starts its drain.
_TWO_SWEEPS = 125
# Repeated events give a node several workers, and each of them reports what it sees.
_MOST_WRITES, _MOST_WRITES_EACH = 40, 12
_NEVER = -math.inf


class Removal(NamedTuple):
    at: float
    pod: Pod
    evicted: bool
    grace: int | None


class Judge:
    def __init__(self, history, policy, drains, members):
        self._history, self._policy, self._members = history, policy, members
        self._drains = {name: _DEFAULTS | policy.get("drain", {}) | own for name, own in ({None: {}} | drains).items()}
        self.availability = Availability(history, self)
        self.breaches, self.reached = {}, Counter()
        self.events, self.removals, self.undeletable = [], [], set()
        self.requests, self.calm_since = Counter(), 0
        self._began, self._ended = defaultdict(dict), defaultdict(dict)
        self._offered, self._retry_at, self._idle_since = set(), {}, {}
        self._writes, self._sent, self._passed_at, self._cordon_took = defaultdict(list), {}, {}, {}
        self.ours, self._let_go, self._emptying, self._was_short = defaultdict(set), {}, {}, {}

    def require(self, holds, kind, message):
        """Only notes a breach, since the code under test would catch an exception."""
        if not holds and kind not in self.breaches:
            self.breaches[kind] = f"at {loop.now:.2f} s, {message}"
            if self._history.trace:
                self._history.trace(f"!!!! {kind}: {message}")

    def trouble(self, duration=0):
        """Something keeps the function from its work, so it does not answer for being late."""
        self.calm_since = max(self.calm_since, loop.now + duration)

    # The policies

    def drain(self, name):
        return self._drains.get(name) or self._drains[None]

    def seconds(self, name, wait):
        """The timeout of surge, waitForReplacement or loadBalancers on that node. 0 if it is off."""
        section = self.drain(name).get(wait, {})
        return section.get("timeoutSeconds", 300) if section.get("enabled", True) else 0

    def doubts_policy(self, call):
        """Near a hard deadline, a worker that cannot read the policies goes by the defaults."""
        return bool(call and "policies" in call.unanswered)

    # Pauses

    def check_pause(self, call, instance, what):
        """A worker that cannot read the policies cannot learn of a pause either."""
        paused = self._history.paused and loop.now > self._history.pauses[-1][0] + 2 + call.slack
        excused = not paused or call.unanswered & {"policies", "cluster"} or self._cannot_pause(call, instance)
        self.require(excused, "paused", f"{what} during a pause")

    def _cannot_pause(self, call, instance):
        """AWS does not pause, so a drain goes on once a hard deadline is near."""
        near = loop.now + 1 + max(self._urgent_seconds(instance), _NEAR)
        announced = (notice.deadline for notice in instance.notices if notice.kind in ("spot", "maintenance"))
        return min([self.deadline(call, instance), *announced]) <= near or self.was(instance.name, "halted", loop.now)

    def _paused_since(self, time):
        return sum(max(0, min(until, loop.now) - max(since, time)) for since, until in self._history.pauses)

    # Removals

    def offered(self, pod):
        self._offered.add(pod)

    def removed(self, call, pod, grace, *, evicted):
        if not (instance := self._account.instances.get(pod.node)):
            self.require(False, "ours", f"removed {pod.name}, which is on no node")
            return
        name, what = pod.node, f"{'evicted' if evicted else 'deleted'} {pod.name} on {pod.node}"
        self.removals += [Removal(loop.now, pod, evicted, grace)] * pod.active
        self.availability.removed(call, pod, what, evicted=evicted)
        orphan = pod in self.availability.released and "ownerReferences" not in pod.meta
        if (pod.released or orphan) and pod.revision not in self._cluster.controllers[pod.workload].sets:
            return  # Had we not released it, it would have gone with its ReplicaSet.
        hurry, timed_out = self.hurry(call, instance, pod), self._timed_out(call, instance)
        overdue = hurry or (self._on_timeout(name, pod) == "Auto" and timed_out)
        gates_end = self.hurry(call, instance) or (self._on_timeout(name) == "Auto" and timed_out)
        self.require(not self._stays(pod, call), "ours", f"{what}, which should stay")
        self.require(self.called_for(call, instance), "ours", f"{what}, for no cause")
        self.check_pause(call, instance, what)
        self._check_grace(call, pod, grace, hurry, what)
        if not pod.active:
            return
        self.reached["evicted" if evicted else f"deleted: {hurry or 'Auto'}"] += 1
        self.require(overdue or not self.waits_for(pod, call), "hold", f"{what}, which asks us to wait")
        self.require(gates_end or not self._held(name, PRE_DRAIN), "hold", f"{what} despite a deletion hook")
        self.reached["forced by its rule"] += hurry == "Force" and self._on_timeout(name) != "Force"
        if not evicted:
            self.require(pod in self._offered, "unoffered", f"{what} without offering it an eviction")
            self.require(overdue, "early", f"{what} before any timeout or last call")
            self.require(hurry or not _protected(pod), "protected", f"{what} before last call")
        known = call.read_policies or hurry == "operator" or (evicted and self._is_near(call, instance))
        self.require(known, "guess", f"{what} without knowing the policy")
        if not (hurry or self.is_past_latest_start(call, pod) or self.was(name, "unreachable", call.slack)):
            self._check_work(call, instance, pod, what)
            self._check_capacity(call, instance, pod, what)
            self._check_local_traffic(call, instance, pod, what)
        self._check_member_drained(call, instance, hurry)

    def _check_work(self, call, instance, pod, what):
        workload = pod.workload
        if not self._has_work(pod) or pod.ready_changed > loop.now - call.slack or self._history.cycles.specs:
            return
        asks, ends = workload.annotation is not None, workload.restart_policy != "Always"
        job = self._cluster.controllers[workload]
        retried = workload.kind == "Job" and job.failed < workload.retries + len(workload.on) - 1
        free = retried and not asks and self._is_near(call, instance)
        free = free or (not (ends and asks) and self.waits_have_ended(instance))
        causes = {notice.kind for notice in instance.notices}
        self.reached["work went"] += 1
        self.require(free or (not asks and "rebalance" in causes), "work", f"{what}, whose work had time to finish")

    def _has_work(self, pod):
        """It runs to completion or asks to stay, and no rule or label says otherwise."""
        workload = pod.workload
        asks = not {DO_NOT_DISRUPT, NOT_SAFE_TO_EVICT}.isdisjoint(pod.meta.get("annotations", {}).items())
        ends = workload.restart_policy != "Always" and workload.annotation != SAFE_TO_EVICT
        ruled = workload.label or _rule(workload, self.drain(pod.node))
        return pod.phase == "Running" and (asks or ends) and not ruled

    def _check_capacity(self, call, instance, pod, what):
        """A termination evicts nothing while a replacement is on its way."""
        heard, began = {notice.kind for notice in instance.notices} - {"nothing"}, self.began(instance)
        if heard != {"termination"} or instance.group.control_plane or self._history.cycles.specs:
            return
        if pod.workload.kind == "DaemonSet":
            return  # It moves to no other node.
        joining = [each.name for each in self._account.members(instance.group) if self._is_joining(each, began)]
        ran_out = loop.now + 1 >= began + self.seconds(instance.name, "waitForReplacement")
        free = ran_out or self.waits_have_ended(instance) or self._is_near(call, instance)
        # A gate that is passed stays passed.
        free = free or self.was(instance.name, "unreachable", loop.now - began) or pod.scheduled > began
        # A worker that surged it for someone else's cordon may not have heard of the termination yet.
        free = free or self.availability.released.get(pod, math.inf) < began >= loop.now - call.slack
        self.require(
            free or not (joining and self._was_short.get(instance.name)),
            "replacement",
            f"{what} before {joining} had joined",
        )

    def _is_short(self, group):
        return (
            sum(each.counted and each.name in self._cluster.nodes for each in self._account.members(group))
            < group.desired
        )

    def _is_joining(self, instance, since):
        return instance.counted and 0 < instance.launched < since + 6 and instance.name not in self._cluster.nodes

    def _check_local_traffic(self, call, instance, pod, what):
        """A Local Service's last pod on a node stays until its balancer sends elsewhere, if there is anywhere else."""
        balancer = self._history.balancers.get(pod.workload)
        # A pod that has no minimum may have been the only Ready one when its eviction was sent.
        known = loop.now if self.availability.minimum(call, pod) else loop.now - call.slack
        serving = (other for other in self._cluster.of(pod.workload) if other.serving and other is not pod)
        others = {other.node for other in serving if other.ready_changed <= known or other.node == pod.node}
        last = pod.serving and others and pod.node not in others and pod.ready_changed < self.began(instance)
        last = last and not self.availability.just_became_last(call, pod)
        if balancer and last and not self.availability.must_leave(call, pod):
            self._check_left(instance, balancer, what)

    def _check_left(self, instance, balancer, what):
        name, began, warning = instance.name, self.began(instance), instance.spot
        if warning and warning.delivered is not None and self._history.node_webhook_until > warning.delivered:
            began = min(began, warning.delivered)  # Its drain did not wait until the Node could be written.
        ran_out = loop.now + 1 >= began + self.seconds(name, "loadBalancers")
        free = ran_out or self.waits_have_ended(instance) or not self.drain(name)["excludeFromLoadBalancers"]
        self.reached["left its balancer"] += not balancer.sends_to(name)
        self.require(free or not balancer.sends_to(name), "balancer", f"{what}, while a balancer sends to it")

    def _check_grace(self, call, pod, grace, hurry, what):
        own, cap = pod.workload.grace, self.drain(pod.node)["gracePeriodSeconds"]
        if grace is None or grace == own:
            return
        self.reached["grace cut"] += 1
        self.require(0 < grace < own, "grace", f"{what} with {grace} s of its {own}")
        deadline = self._believed_deadline(call, self._account.instances[pod.node])
        owed = min(own if cap < 0 else cap, own, deadline - loop.now - 15)
        self.require(hurry or grace >= owed, "grace", f"{what} with {grace} s of its {own}, though there was time")

    # Answers

    def answered(self, call, instance, answer):
        name, what = instance.name, f"{answer} for {instance.name}"
        self.reached[answer] += 1
        self.check_pause(call, instance, what)
        hurry, timed_out = self.hurry(call, instance), self._timed_out(call, instance)
        free = self.was(name, "release", call.slack) or not self._drains_for("autoScalingTermination")
        if answer == "ABANDON":
            self.require(self._on_timeout(name) == "Abandon" and timed_out, "answer", f"{what} before its timeout")
        elif name in self._cluster.nodes and not free:
            live = [pod.name for pod in self.to_go(name, call) if pod not in self.undeletable]
            self.require(not live or instance.state in HALTED, "answer", f"{what}, which still runs {live}")
            for pod in self.came_back(name, call):
                self.availability.left_behind(call, pod, f"{what}, which takes {pod.name} with it")
            overdue = hurry or (timed_out and self._on_timeout(name) == "Auto")
            # A hook that one termination has passed stays passed until the node is back in service.
            self._passed_at[name] = loop.now if overdue else self._passed_at.get(name, _NEVER)
            overdue = overdue or self._passed_at[name] >= self.since(name, "out", math.inf)
            self.require(overdue or not self._held(name, PRE_TERMINATE), "hold", f"{what} despite a deletion hook")
            self.require(hurry or not self._detaching(name, call.slack), "volume", f"{what} with a volume attached")
            for balancer in (
                () if hurry or self.was(name, "unreachable", call.slack) else self._history.balancers.values()
            ):
                self._check_left(instance, balancer, what)
            if instance.group.control_plane and self._members > 1 and not hurry:
                self.check_quorum(call, name, what)
        # Under NoAction nothing is recorded, so the member counts for as long as it is healthy.
        if self._policy.get("events", {}).get("autoScalingTermination") != "NoAction":
            self._let_go[name] = (loop.now, free or hurry or answer == "ABANDON")

    def check_quorum(self, call, name, what):
        """One that has just gone past no gate is as good as one that has just died."""
        gone = {other for other, (at, ungated) in self._let_go.items() if not (ungated and at >= loop.now - call.slack)}
        staying = [other for other in self._others(name) if self.was(other, "etcd", call.slack) and other not in gone]
        self.reached["quorum passed"] += 1
        self.require(len(staying) > self._members // 2, "quorum", f"{what}, though etcd is left with {staying}")

    def _check_member_drained(self, call, instance, hurry):
        """The gate was passed at some time since the cordon, so any member that was healthy since then counts."""
        if instance.group.control_plane and self._members > 1 and instance.name not in self._emptying:
            span = loop.now - self._began[instance.name].get("out", loop.now) + call.slack
            others = [name for name in self._others(instance.name) if self.was(name, "etcd", span)]
            staying = [name for name in others if not self._emptying.get(name)]
            spared = hurry or len(staying) > self._members // 2
            self.require(spared, "quorum", f"began to drain {instance.name}, though etcd is left with {staying}")
            self._emptying[instance.name] = not hurry

    def reclaimed(self, instance, warning):
        """A Spot instance goes now. Whatever became of its event, a sweep has come within a minute of it."""
        by_event = warning.delivered is not None and not warning.polled and warning.delivered <= warning.sent + 60
        known = warning.delivered if by_event else warning.sent
        if self.calm_since >= known or not self._drains_for("spotInterruption"):
            return
        self.reached["reclaimed" if by_event else "reclaimed with no event"] += 1
        if self._history.slowest_webhook(known) * 3 < self.drain(instance.name)["lastCallSeconds"]:
            left = [pod for pod in self.to_go(instance.name) if pod.active and pod.scheduled < known]
            killed = [pod.name for pod in left if pod not in self.undeletable]
            self.require(not killed, "undrained", f"{instance.name} was reclaimed with {killed}, despite its warning")

    def check_waits(self):
        for name, instance in self._account.instances.items():
            if instance.maintenance and instance.serving:
                self._check_maintenance_began(instance, instance.maintenance)
            if not instance.waiting or self._reason_to_wait(instance):
                self._idle_since.pop(name, None)
                continue
            moved = max((at for at, pod, *_ in self.removals if pod.node == name), default=0)
            webhook_until = self._history.webhook_until if self.to_go(name) else self._history.node_webhook_until
            since = self._idle_since[name] = max(self._idle_since.get(name, loop.now), min(webhook_until, loop.now))
            idle = loop.now - max(since, moved, self.calm_since)
            self.require(idle < _IDLE_SECONDS, "idle", f"{name} has had nothing to wait for since {idle:.0f} s ago")

    def _check_maintenance_began(self, instance, notice):
        """Whatever became of its event, a node is drained once its maintenance is near, if it has a place."""
        name, ahead = instance.name, self._urgent_seconds(instance)
        due = max(notice.sent, notice.deadline - ahead, self.calm_since, self._history.node_webhook_until)
        if loop.now < due + _TWO_SWEEPS or notice.ends or not self._drains_for("scheduledChange"):
            return
        taken = any(self.was(other, "out", _TWO_SWEEPS) for other in self._account.instances)
        spared = name not in self._cluster.nodes or self.was(name, "cancel", loop.now) or instance.booted > 0
        self.reached["retired with no event"] += notice.polled and "out" in self.facts(name)
        self.require(taken or spared, "undrained", f"{name} is being retired, and is not drained")

    def _reason_to_wait(self, instance):
        name = instance.name
        leaving = [
            pod for pod in self._cluster.on(name) if pod.deleted is not None and loop.now < pod.deleted + pod.grace + 60
        ]
        holds = self._began[name].keys() & {PRE_DRAIN, PRE_TERMINATE} or self._history.paused
        kept = [pod for pod in self.to_go(name) if self._may_be_kept(pod)]
        balancers = self._history.balancers.values()
        sent_to = any(each.sends_to(name) or not any(map(each.sends_to, each.targets)) for each in balancers)
        gates = self._is_short(instance.group) or sent_to or self._unused_volumes(name) or self._etcd_needs(instance)
        came_back = [pod for pod in self.came_back(name) if self.is_needed(pod) or self._is_new_work(pod)]
        return kept or came_back or leaving or holds or gates

    def came_back(self, name, call=None):
        here = (pod for pod in self._cluster.on(name) if pod.active and pod.workload.tolerant)
        return [pod for pod in here if pod not in self.to_go(name, call) and "Skip" not in self._behaviors(pod, call)]

    def _is_new_work(self, pod):
        return pod.workload.annotation and pod.workload.restart_policy != "Always" and self._has_work(pod)

    def _may_be_kept(self, pod):
        return self.is_needed(pod) or self._cluster.budget_of(pod) or self._has_work(pod) or self.waits_for(pod)

    def is_needed(self, pod):
        others = [other for other in self._cluster.of(pod.workload) if self._is_staying(other.node)]
        return sum(other.settled for other in others) < self.availability.kept_by_us(None, pod)

    def _is_staying(self, name):
        return "usable" in self.facts(name) and _marks(self._cluster.nodes[name]).isdisjoint((AUTOSCALER, KARPENTER))

    # Nodes

    def node_written(self, call, old, new):
        name, before, after = old["metadata"]["name"], _marks(old), _marks(new)
        instance, ours = self._account.instances[name], self.ours[name]
        self._writes[name] = recent = [(loop.now, call), *(w for w in self._writes[name] if w[0] > loop.now - 5)]
        most = max(_MOST_WRITES, _MOST_WRITES_EACH * len({writer for _, writer in recent}))
        self.require(len(recent) <= most, "flood", f"wrote {name} {len(recent)} times in 5 s")
        for mark in before - after:
            self.require(mark in ours, "ours", f"took {mark} off {name}, and had not put it there")
        self.ours[name] = (ours | (after - before)) - (before - after)
        if "cordon" in before - after:
            self.reached["restored"] += 1
            self.require(not self._dying(call, instance), "dying", f"uncordoned {name}: {self._dying(call, instance)}")
        if "cordon" in after - before:
            self._cordon_took[name] = loop.now - self._sent.get((call, ("PATCH", "nodes", name)), loop.now)
            self.require(self.called_for(call, instance), "ours", f"cordoned {name} for no cause")
            self._check_fleet(instance)
            self._history.cycles.cordoned(call, instance)
        if f"{EXCLUDED}=true" in after - before:
            self._check_exclusion(call, instance)
        if OUT_OF_SERVICE in after - before:
            self.reached["fenced"] += 1
            self.require(self.was(name, "halted", call.slack), "fence", f"declared {name} out of service while it runs")
        for condition in new["status"]["conditions"][1:]:
            self.reached[condition.get("reason")] += 1

    def _check_exclusion(self, call, instance):
        """The label takes a Local Service's last Ready pods out of its balancer only when they are free to go."""
        for pod in (pod for pod in self._cluster.on(instance.name) if pod.workload.local and pod.serving):
            self.reached["excluded with a Local pod"] += 1
            self.availability.cut_off(call, pod, f"took {instance.name} out of the balancer of {pod.workload.name}")

    def called_for(self, call, instance):
        heard = {notice.kind for notice in instance.notices if notice.delivered is not None}
        # While Auto Scaling cannot say whether a lifecycle event is true, the drain goes ahead.
        unproved = "termination" in heard and "autoscaling" in self._history.ever_away | call.unanswered
        left = self.was(instance.name, "leaving", 60 + call.slack)
        asked = self.drain(instance.name).get("surge", {}).get("onCordon")
        if asked and self.was(instance.name, "their cordon", call.slack):
            return True
        return left or unproved or heard - {"termination", "nothing"} or self._history.cycles.specs

    def _dying(self, call, instance):
        if not self.was(instance.name, "serving", call.slack):
            return f"it is {instance.state} and {instance.lifecycle}"
        warning, notice = instance.spot, instance.maintenance
        if warning and self._known(warning, call) and self._action("spotInterruption") != "NoAction":
            return "it has a Spot warning"
        if notice and self._known(notice, call) and notice.ends is None and notice.deadline < loop.now:
            spared = instance.booted > notice.delivered or self.was(instance.name, "cancel", loop.now)
            return None if spared else "its retirement is still open"
        return None

    def _check_fleet(self, instance):
        def only_maintenance(other):
            heard = {notice.kind for notice in other.notices} - {"nothing"}
            return heard == {"maintenance"} and other.maintenance and not self.was(other.name, "force", loop.now)

        if only_maintenance(instance):
            everyone = self._account.instances.values()
            out = [each.name for each in everyone if only_maintenance(each) and "cordon" in self.ours[each.name]]
            limit = self._policy.get("voluntary", {}).get("maxDrains")
            most = max(math.ceil(len(everyone) / 2), limit if isinstance(limit, int) else 1)
            self.require(len(out) <= most, "fleet", f"maintenance has {out} out at once, of {len(everyone)} nodes")

    # Invocations

    def asked(self, call, request):
        self.requests[request[:2]] += 1
        self._sent[call, request] = loop.now
        retry_at = self._retry_at.get((call, request), 0)
        self.require(loop.now >= retry_at, "impatient", f"sent {request} again before its Retry-After")

    def told_to_wait(self, call, request, seconds):
        self.reached["throttled"] += 1
        urgent = any(self.deadline(call, each) < loop.now + 120 for each in self._account.instances.values())
        if request[:2] == ("POST", "pods") and not urgent:
            self._retry_at[call, request] = loop.now + seconds - 0.1

    def delivered(self, notice, *, polled=False):
        if notice.delivered is None:
            notice.delivered, notice.polled = loop.now, polled
        self.heard_of(notice.wait)

    def heard_of(self, wait):
        if wait and wait.known is None:
            wait.known = loop.now

    def returned(self, call, reply):
        if call.notice and call.notice.handled is None and not call.unanswered:
            call.notice.handled = loop.now
        if call.disturbed is None and not self._history.troubled_since(call.began):
            self.require(not reply.get("errors"), "exception", f"the sweep failed: {reply.get('errors')}")

    # The end of a history

    def unfinished(self):
        def busy(instance):
            node = self._cluster.nodes.get(instance.name)
            return (instance.leaving and not (instance.wait and instance.wait.answer)) or (
                node and instance.serving and node["metadata"]["labels"].get(STATE) == "draining"
            )

        return [
            name
            for name, each in self._account.instances.items()
            if busy(each) and not self._etcd_needs(each, drained=True)
        ]

    def unrestored(self):
        left = {
            name: [mark for mark in sorted(self.ours[name] & _marks(node)) if not self._history.cycles.may_stay(mark)]
            + [label for label in node["metadata"]["labels"] if label == STATE]
            for name, node in self._cluster.nodes.items()
            if self._account.instances[name].serving
        }
        return {name: marks for name, marks in left.items() if marks}

    # Truth

    @property
    def _cluster(self):
        return self._history.cluster

    @property
    def _account(self):
        return self._history.account

    def look(self, name):
        """Notes when each fact about a node begins and ends."""
        instance, node = self._account.instances[name], self._cluster.nodes.get(name)
        facts = {"serving" if instance.serving else "leaving", "halted" if instance.state in HALTED else None}
        if node:
            meta, ready = node["metadata"], self._cluster.ready(name)
            annotations, state = meta.get("annotations", {}), meta["labels"].get(STATE)
            static = (
                [pod.ready for pod in self._cluster.on(name) if pod.workload.kind == "Node"] if self._members else ()
            )
            facts |= {prefix for key in annotations for prefix in (PRE_DRAIN, PRE_TERMINATE) if key.startswith(prefix)}
            facts |= {annotations.get(OVERRIDE), state, "out" if state not in (None, "scheduled") else None}
            facts |= {"etcd" if ready and static and all(static) else None, None if ready else "unreachable"}
            facts.add("excluded" if EXCLUDED in meta["labels"] else None)
            cordoned = node["spec"].get("unschedulable")
            facts.add("their cordon" if cordoned and "cordon" not in self.ours[name] else None)
            facts.add("usable" if ready and not cordoned and not instance.leaving else None)
        if "out" in facts and "out" not in self._began[name]:
            self.availability.drain_began(name)
            self._was_short[name] = self._is_short(instance.group)
        self._note(name, facts)
        if not any(group.desired for group in self._account.groups.values() if not group.control_plane):
            workers = [each for each in self._account.instances.values() if not each.group.control_plane]
            self._note(None, set() if any("usable" in self.facts(each.name) for each in workers) else {"shutdown"})
        elif self._began[None]:
            self._note(None, set())
        if "out" not in facts:
            self._emptying.pop(name, None)
        if instance.serving:
            self._let_go.pop(name, None)

    def _note(self, name, facts):
        began = self._began[name]
        for fact in began.keys() - facts:
            del began[fact]
            self._ended[name][fact] = loop.now
        for fact in facts - began.keys():
            began[fact] = loop.now

    def facts(self, name):
        return self._began[name].keys()

    def since(self, name, fact, otherwise=0):
        return self._began[name].get(fact, otherwise)

    def was(self, name, fact, within):
        return fact in self._began[name] or self._ended[name].get(fact, _NEVER) >= loop.now - within

    def had_ended(self, name, fact):
        return fact in self._ended[name]

    def _held(self, name, stage):
        """A deletion hook that comes after the drain began may find its stage passed."""
        return self._began[name].get(stage, math.inf) <= self._began[name].get("out", _NEVER)

    def _known(self, notice, call):
        return notice.handled is not None and notice.handled < loop.now - call.slack

    def hurry(self, call, instance, pod=None):
        """What, if anything, lets a drain go past everything."""
        if self.was(instance.name, "force", call.slack):
            return "operator"
        ahead = self.drain(instance.name)["lastCallSeconds"]
        if self.deadline(call, instance) < min(self._deadlines(call, instance, guess=False), default=math.inf):
            ahead = _DEFAULTS["lastCallSeconds"]  # It stands only by the defaults.
        if loop.now + ahead + 0.01 >= self.deadline(call, instance):
            return "last call"
        choice = self._on_timeout(instance.name, pod)
        if choice == "Auto" and instance.leaving and self.was(None, "shutdown", loop.now - self.began(instance)):
            return "shutdown"
        return "Force" if choice == "Force" and self._timed_out(call, instance) else None

    def is_past_latest_start(self, call, pod):
        cap = (_DEFAULTS if self.doubts_policy(call) else self.drain(pod.node))["gracePeriodSeconds"]
        grace = min(pod.workload.grace, _MOST_GRACE, cap if cap >= 0 else math.inf)
        return loop.now + _MARGIN + grace + 0.01 >= self.deadline(call, self._account.instances[pod.node])

    def began(self, instance):
        """When its drain began. One whose Node cannot be written begins with the news."""
        heard = (each.delivered for each in instance.notices if each.kind != "nothing" and each.delivered is not None)
        name = instance.name
        return self.since(name, "out", min(heard, default=0)) - self._cordon_took.get(name, 0)

    def waits_have_ended(self, instance, by=None):
        """Every drain has a timeout, though only a termination's sets off onTimeout."""
        known = instance.wait.known if instance.wait and not instance.serving else None
        since = min(self.began(instance), known or math.inf)
        return (loop.now if by is None else by) + 1 >= since + self.drain(instance.name)["timeoutSeconds"]

    def _is_near(self, call, instance):
        return loop.now + _NEAR + 0.01 >= self._believed_deadline(call, instance)

    def _believed_deadline(self, call, instance):
        """EC2's status can trail a true warning, so a false one is believed until it would end a hold."""
        false = (each.deadline for each in instance.notices if not each.true and each.deadline > loop.now)
        return min([self.deadline(call, instance), *false])

    def _urgent_seconds(self, instance):
        return max(self.drain(instance.name)[field] for field in ("timeoutSeconds", "lastCallSeconds"))

    def _on_timeout(self, name, pod=None):
        return (pod and _rule(pod.workload, self.drain(name)).get("onTimeout")) or self.drain(name)["onTimeout"]

    def _timed_out(self, call, instance):
        wait = instance.wait
        current = (
            wait and wait.known is not None and (not instance.serving or self.was(instance.name, "leaving", call.slack))
        )
        if not current:
            return False
        stands = not (call.unanswered & {"policies", "cluster"} or self._cannot_pause(call, instance))
        stood = self._paused_since(wait.known) if self._history.pauses and stands else 0
        return loop.now + 1 >= wait.known + stood + self.drain(instance.name)["timeoutSeconds"]

    def deadline(self, call, instance):
        return min(self._deadlines(call, instance), default=math.inf)

    def _deadlines(self, call, instance, *, guess=True):
        """The hard deadlines that stand, as far as the function can have been told."""
        account, name = self._account, instance.name
        if instance.wait and self.was(name, "leaving", call.slack):
            # A wait that the sweep finds may be a whole timeout old.
            yield instance.wait.since + account.hook_limit - account.hook_timeout
        # EC2's word is good for one invocation, and for longer only while it gives no other.
        if self.was(name, "halted", loop.now if "ec2" in call.unanswered else loop.now - call.began):
            yield loop.now
        for notice in instance.notices:
            if notice.kind not in ("spot", "maintenance") or notice.delivered is None or notice.closed:
                continue
            if notice.kind == "spot":
                stands = loop.now <= notice.deadline + 600
                stands &= notice.true or "ec2" in self._history.ever_away or bool(instance.spot or instance.reclaimed)
            else:
                revisions = _revisions(notice)
                revised = any(self._known(later, call) or later is call.notice for later in revisions)
                # A drain that begins after its last call has none. It begins when its cordon is sent.
                began = self._began[name].get("out", loop.now) - self._cordon_took.get(name, 0) - call.slack - 1
                drains = [self.drain(name), *[_DEFAULTS] * (guess and self.doubts_policy(call))]
                in_time = began <= notice.deadline - min(drain["lastCallSeconds"] for drain in drains)
                stands = in_time and not revised and loop.now <= (notice.ends or math.inf) + 600
            if stands:
                yield notice.deadline

    def _action(self, event):
        return self._policy.get("events", {}).get(event, "CordonAndDrain")

    def _drains_for(self, event):
        return self._action(event) == "CordonAndDrain"

    def _behavior(self, pod, drain):
        workload = pod.workload
        if workload.kind == "Node" or pod.phase == "Succeeded" or workload.label == "skip":
            return "Skip"
        if workload.kind == "DaemonSet" and drain["ignoreAllDaemonSets"]:
            return "Skip"
        ruled = _rule(workload, drain).get("behavior") == "Wait"
        unmanaged = workload.kind == "Pod" and not drain["evictUnmanagedPods"]
        return "Wait" if workload.label == "wait" or ruled or unmanaged else "Evict"

    def _behaviors(self, pod, call):
        drains = [self.drain(pod.node), *[_DEFAULTS] * self.doubts_policy(call)]
        return {self._behavior(pod, drain) for drain in drains}

    def _stays(self, pod, call):
        finished_just_now = pod.succeeded is not None and pod.succeeded >= loop.now - call.slack
        return self._behaviors(pod, call) == {"Skip"} and not finished_just_now

    def waits_for(self, pod, call=None):
        return self._behaviors(pod, call) == {"Wait"}

    def to_go(self, name, call=None):
        """The pods that a user expects to be gone before the instance is."""
        slack, cordoned = call.slack if call else 0, self._began[name].get("out", math.inf)

        def given_up(pod):
            late = pod.workload.tolerant and self.waits_have_ended(self._account.instances[name], pod.created)
            unseen = pod.workload.tolerant and pod.created > cordoned and (pod.deleted or 0) > loop.now - slack
            unseen = unseen and all(each.pod is not pod for each in self.removals)
            if pod.deleted is not None and not (late or unseen):
                return loop.now >= pod.deleted + pod.grace - 1 or self.was(name, "unreachable", slack)
            comes_back = (
                pod.workload.tolerant or pod.workload.kind == "DaemonSet"
            ) and pod.created >= cordoned - slack - 30
            return comes_back or pod.scheduled > loop.now - slack

        return [pod for pod in self._cluster.on(name) if "Skip" not in self._behaviors(pod, call) and not given_up(pod)]

    def _unused_volumes(self, name):
        used = {pod.claim for pod in self._cluster.on(name)}
        return [claim for claim, node in self._cluster.attached.items() if node == name and claim not in used]

    def _detaching(self, name, slack):
        """Whether a volume of a pod that we have just moved is still attached."""
        unused, since = self._unused_volumes(name), loop.now - self.drain(name)["volumeDetachSeconds"]
        return any(pod.node == name and pod.claim in unused and at > since + 1 for at, pod, *_ in self.removals)

    def _others(self, name):
        return [other for other, each in self._account.instances.items() if each.group.control_plane and other != name]

    def _etcd_needs(self, instance, *, drained=False):
        """Whether too few other members are healthy and staying. With `drained`, one that is draining still stays."""
        if not (instance.group.control_plane and self._members > 1):
            return False
        facts = [self._began[name] for name in self._others(instance.name) if name not in self._let_go]
        staying = sum("etcd" in found and ("drained" if drained else "out") not in found for found in facts)
        return staying <= self._members // 2


def _rule(workload, drain):
    for rule in drain["rules"]:
        if workload.namespace in rule.get("namespaces", ()) or workload.kind in rule.get("ownerKinds", ()):
            return rule
    return {}


def _protected(pod):
    return pod.workload.kind in ("StatefulSet", "Job", "Pod") or pod.workload.volume in ("ebs", "efs", "hostPath")


def _revisions(notice):
    while notice := notice.revision:
        yield notice


def _marks(node):
    meta, spec = node["metadata"], node["spec"]
    entries = meta.get("labels", {}) | meta.get("annotations", {})
    marks = {f"{key}={value}" for key, value in entries.items() if not key.startswith("node-drainer.io/")}
    return (
        marks
        | {taint["key"] for taint in spec.get("taints", ())}
        | ({"cordon"} if spec.get("unschedulable") else set())
    )
