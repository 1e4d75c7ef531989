"""What a user would ask of a NodeCycle: did capacity fall, did an instance leak, was anything left behind?

The limits that docs/node-cycles.md states are excused, but only where the cycle's status owns up to them.
"""

from collections import Counter, defaultdict

from tests.histories.threads import loop

_PROTECTED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


class CycleJudge:
    def __init__(self, history):
        self._history, self._judge = history, history.judge
        self.specs, self.status = [], {}
        self.orphaned = False
        """Whether someone has taken a cycle's finalizer off."""
        self.resized = Counter()
        """How others have changed each group's desired capacity."""
        self._desired, self._originals, self._terminated = {}, set(), set()
        self._relied_on, self._surplus_taken = defaultdict(set), Counter()

    def created(self, spec):
        if not self.specs:
            self._desired = {name: group.desired for name, group in self._account.groups.items()}
            self._originals = {each for each in self._account.instances.values() if each.counted}
            self.resized.clear()
        self.specs.append(spec)

    def scaled_in(self, instance, by):
        """Whoever scales in a replacement while its old node is on the way back may have done the rollback's work."""
        self.resized[instance.group.name] -= by
        if instance not in self._originals and any(each.tags and each.counted for each in self._originals):
            self._surplus_taken[instance.group.name] += by

    def leaves_standby(self, instance):
        """Whoever does this after a rollback has lowered the desired capacity has made the rollback's last call."""
        name = instance.group.name
        self.resized[name] += instance.group.desired >= self._desired.get(name, 0) + self.resized[name]

    def written(self, cycle):
        self.status[cycle["metadata"]["name"]] = status = cycle.get("status", {})
        self._judge.reached.update(f"cycle: {each['step']}" for each in status.get("nodes", ()) if "step" in each)
        self._judge.reached[f"cycle: {status.get('phase', 'Pending')}"] += 1

    def cordoned(self, call, instance):
        """One that we have terminated was judged then, and must be drained whatever has happened since."""
        if self.specs and not (self._harmed(instance) or instance in self._terminated):
            self._check_capacity(call, instance, f"cordoned {instance.name}")

    def terminated(self, call, instance):
        judge, name = self._judge, instance.name
        judge.require(self._selected(instance) or instance not in self._originals, "ours", f"terminated {name}")
        judge.check_pause(call, instance, f"terminated {name}")
        if instance.group.control_plane and instance.state == "running":
            judge.check_quorum(call, name, f"terminated {name}")
        if not self._harmed(instance) and name in self._cluster.nodes:
            live = [pod.name for pod in judge.to_go(name, call) if pod.serving]
            judge.require(not live, "undrained", f"terminated {name}, which still runs {live}")
            joined = judge.since(name, "usable") >= loop.now - call.slack and not judge.had_ended(name, "usable")
            if instance in self._originals or not joined:
                self._check_capacity(call, instance, f"terminated {name}")
        if not self._harmed(instance):
            self._terminated.add(instance)

    def _check_capacity(self, call, going, what):
        """What others have broken is not our doing, unless this very act relies on it to stand in."""
        peers = [each for each in self._account.instances.values() if each.group is going.group and each is not going]
        usable = [each for each in peers if self._judge.was(each.name, "usable", call.slack)]

        def stands_in(other):
            if going not in self._originals:  # A rollback relies on the old node, which still has its tags.
                return other in self._originals and other.tags and not other.leaving
            return (
                going.lifecycle == "Standby" and other not in self._originals and not self._relied_on[other] - {going}
            )

        lost = [each for each in peers if each not in usable and self._harmed(each) and not stands_in(each)]
        for each in usable:
            self._relied_on[each].add(going)
        dips = [spec.get("concurrency", 1) for spec in self.specs if spec.get("strategy") == "TerminateFirst"]
        had = sum(each.group is going.group for each in self._originals) + min(0, self.resized[going.group.name])
        floor = had - len(lost) - (1 if going.group.control_plane else max(dips, default=0))
        names = [each.name for each in usable]
        self._judge.require(len(usable) >= floor, "capacity", f"{what}, leaving {names} where {floor} must serve")

    def unfinished(self):
        cycles = self._cluster.store.objects["nodecycles"]
        return [name for name in cycles if self.status.get(name, {}).get("phase") not in ("Succeeded", "Failed")]

    def may_stay(self, mark):
        return self.orphaned and mark.startswith(("node-drainer.io/cycle", _PROTECTED))

    def leftovers(self):
        """Each as its kind of breach and a message."""
        if not self.specs:
            return []
        targets = [target for status in self.status.values() for target in status.get("nodes", ())]
        # Of two cycles that chose an instance, the one that made a call answers for it.
        told = {target["instanceId"]: target for target in sorted(targets, key=lambda target: "call" in target)}
        found = []
        for instance in (each for each in self._account.instances.values() if each.lifecycle != "Terminated"):
            name, target = instance.name, told.get(instance.id, {})
            if instance.lifecycle == "Standby":
                if not self._may_stay_in_standby(instance, target):
                    found.append(("standby", f"{name} is left in Standby: {target}"))
            elif not self.orphaned and instance.serving:
                annotations = self._cluster.nodes.get(name, {}).get("metadata", {}).get("annotations", {})
                marks = [*instance.tags, *annotations.keys() & {"node-drainer.io/cycle", "node-drainer.io/recovery"}]
                found += [("returns", f"{name} keeps {marks}")] if marks else []
            if target.get("step") == "Done" and instance.serving:
                found.append(("leak", f"{name} counts as replaced, and still runs"))
        for name, before in self._desired.items():
            group, wanted = self._account.groups[name], before + self.resized[name]
            owned_up = any(
                "decrement" in each.get("message", "") or "off by one" in each.get("message", "") for each in targets
            )
            excused = owned_up and self._hindered(group, targets)
            # The docs state this limit: an orphan's rollback is kept on its Node, and goes if AWS takes the instance.
            excused |= bool(self.orphaned) and any(map(self._harmed, self._originals))
            # A replacement stays if the old node can no longer take its pods back, also once its cycle is over.
            facts = ("their cordon", "unreachable")
            unusable = any(self._judge.was(each.name, fact, loop.now) for each in self._originals for fact in facts)
            excused |= unusable and any(each.get("step") == "LeftInStandby" for each in targets)
            right = wanted <= group.desired <= max(wanted + self._surplus_taken[name], group.min)
            if not right and not (excused and (group.desired > wanted or self._hindered(group, ()))):
                kind = "leak" if group.desired > wanted else "capacity"
                found.append((kind, f"group {name} ends with a desired capacity of {group.desired}, not {wanted}"))
        return found

    def _may_stay_in_standby(self, instance, target):
        group = instance.group
        if instance.tags:  # A sweep restores it, but leaves the draining of its replacement to the user.
            new = [each for each in self._account.members(group) if each not in self._originals]
            if any(self._judge.to_go(each.name) for each in new) and (self.orphaned or target.get("message")):
                return True
        return (self.orphaned or target.get("step") == "LeftInStandby") and self._hindered(group, [target])

    def _hindered(self, group, targets):
        """Whether anything worse than a crash or an outage stood in the way of a rollback."""
        instances = [each for each in self._account.instances.values() if each.group is group]
        cancelled = any(self._judge.was(each.name, "cancel", loop.now) for each in instances)
        slow = any("nodeTimeoutSeconds" in target.get("message", "") for target in targets)
        return group.min == group.max or cancelled or slow or any(map(self._harmed, instances))

    def _harmed(self, instance):
        """Whether AWS or someone else has taken it out of service, now or earlier."""
        if any(notice.kind in ("spot", "maintenance") for notice in instance.notices):
            return True
        if instance in self._terminated:
            return False
        facts = ("unreachable", "halted", "their cordon")
        return (
            instance.wait or instance.leaving or any(self._judge.was(instance.name, fact, loop.now) for fact in facts)
        )

    def _selected(self, instance):
        return any(
            instance.name in spec.get("nodeNames", ()) or instance.group.name in spec.get("autoScalingGroups", ())
            for spec in self.specs
        )

    @property
    def _account(self):
        return self._history.account

    @property
    def _cluster(self):
        return self._history.cluster
