"""Rolls back one node of a failed or deleted cycle, so that the node and its group's capacity are as they were."""

from dataclasses import dataclass, replace

from node_drainer.cycle import marks, preconditions, steps
from node_drainer.cycle.decision import Decision, Write, call, wait, wait_for_call
from node_drainer.cycle.observed import CYCLE_TAG, Observed
from node_drainer.model.cluster import Node
from node_drainer.plan.causes import records
from node_drainer.policy.node_cycle import Call, CycleSpec, CycleStatus, CycleStep, Target


@dataclass(frozen=True)
class Rollback:
    cycle_id: str
    spec: CycleSpec | None
    """This is None for an orphan. Its cycle no longer exists, so it cannot ask for a drain."""
    status: CycleStatus
    observed: Observed

    def decide(self, target: Target) -> Decision:
        return self._cancel_drains(target) or self._check_surge(target) or self._undo_surge(target)

    def _cancel_drains(self, target: Target) -> Decision | None:
        """Cancels the old node's drain, and the replacement's if the old node cannot take its pods back."""
        observed = self.observed
        old, new = observed.node_of.get(target.instance_id), observed.node_of.get(target.replacement or "")
        if old and marks.restored(old, self.cycle_id, observed) != old and not observed.gone(target):
            return Decision(target, Write.CANCEL_DRAIN)
        if new and self._unusable(target) and marks.restored(new, self.cycle_id, observed) != new:
            return Decision(replace(target, vacating=False), Write.CANCEL_REPLACEMENT_DRAIN)
        if old and old.record and records.is_evicting(old.record, observed.now) and not observed.gone(target):
            return wait(target, "it is uncordoned once its evictions have landed")
        return None

    def _check_surge(self, target: Target) -> Decision | None:
        """Ends the rollback if there is no surge to undo, and waits if it is too early to undo it."""
        observed, member = self.observed, self.observed.members.get(target.instance_id)
        if target.surplus is None and observed.gone(target):  # The group needs the replacement now.
            return Decision(target.at(CycleStep.TERMINATING if target.call else CycleStep.GONE, observed.now))
        if member is None:
            capacity = f"the desired capacity of group {target.group} may be off by one"
            return self._end(target, CycleStep.GONE, f"it went while it was being restored, so {capacity}")
        if target.call is None or target.uncounted:
            return self._end(target, CycleStep.RESTORED)
        if target.surplus is not None:  # The undoing has begun, and must go on.
            return None
        if member.state == "EnteringStandby":
            return wait(target, f"waiting for group {target.group} to show {target.call}")
        if member.state != "Standby":
            return wait_for_call(target, Call.ENTER_STANDBY, observed.now) or self._end(target, CycleStep.RESTORED)
        if observed.interrupted(observed.node_of[target.instance_id]):
            return wait(target, "AWS is taking it, so its replacement stays")
        # It would not get back into the load balancer, which its replacement would leave.
        if unmet := preconditions.suspended(observed.groups[target.group], ["AddToLoadBalancer"]):
            return wait(target, unmet[0])
        # Undoing a surge uses the room between the group's minimum and maximum, so its nodes go one at a time.
        peers = (each for each in self.status.nodes if each.step is CycleStep.UNDOING and each.group == target.group)
        return next((wait(target, f"node {peer.name} is being restored first") for peer in peers if peer.surplus), None)

    def _undo_surge(self, target: Target) -> Decision:
        """Finds the surplus instance, drains it if it has joined the cluster, and restores the group's capacity."""
        observed, group = self.observed, self.observed.groups[target.group]
        if target.call is Call.TERMINATE_SURPLUS and target.surplus not in observed.members:
            target = replace(target, shrunk=True)
        elif in_flight := wait_for_call(target, Call.TERMINATE_SURPLUS, observed.now):
            return in_flight
        surplus = target.surplus if target.shrunk else observed.replacement_for(target, self.status)
        if surplus is None:
            return self._without_surplus(target)
        own = observed.members[target.instance_id].weight
        if not target.shrunk and (other := observed.members[surplus].weight) != own:
            return self._keep_capacity(target, f"its weight is {own}, and that of its replacement {surplus} is {other}")
        if target.shrunk or not (new := observed.node_of.get(surplus)):
            return self._restore_capacity(target, surplus)
        if new.ready and (state := self._unusable(target)):
            step = CycleStep.LEFT_IN_STANDBY if (parked := observed.in_standby(target)) else CycleStep.RESTORED
            advice = f"drain the old node, and terminate it with {'no' if parked else 'a'} decrement"
            return self._end(target, step, f"it is {state}, so its replacement {new.name} stays; {advice}")
        target = replace(target, replacement=surplus, vacating=target.vacating and surplus == target.replacement)
        has_room = group.desired + own <= group.max_size or group.desired - own >= group.min_size
        draining = self._drain_replacement(target, new) if has_room else None
        return draining or self._restore_capacity(target, surplus)

    def _drain_replacement(self, target: Target, new: Node) -> Decision | None:
        """Drains a replacement that pods have moved to. A termination alone would not wait for their budgets."""
        requested = target.vacating or marks.cause_of(new, self.cycle_id) is not None
        if not requested and not (new.ready and steps.pods_to_drain(new, self.observed)):
            return None
        if self.spec is None:
            return wait(target, f"drain its replacement {new.name} first")
        renamed = replace(target, name=new.name)  # A failure has to name the replacement.
        if requested:
            waiting = steps.wait_for_drain(renamed, new, self.cycle_id, self.spec, self.observed)
        elif not (waiting := steps.wait_for_pods(renamed, new, self.spec, self.observed)):
            return Decision(target, Write.REQUEST_REPLACEMENT_DRAIN)
        if waiting is None:
            return None
        if waiting.failure:
            return self._keep_surplus(target, str(new.instance_id), waiting.failure)
        why = f"its replacement {new.name} must be drained first: {waiting.target.message}"
        return wait(replace(target, vacating=requested), why)

    def _restore_capacity(self, target: Target, surplus: str) -> Decision:
        """ExitStandby adds to the desired capacity, and terminating the surplus takes as much off, in either order."""
        group, member = self.observed.groups[target.group], self.observed.members[target.instance_id]
        state = member.state
        chosen = target if target.shrunk else replace(target, replacement=surplus, surplus=surplus)
        may_shrink = not target.shrunk and group.desired - member.weight >= group.min_size
        if state == "Standby" and group.desired + member.weight <= group.max_size:
            return call(chosen, Call.EXIT_STANDBY, self.observed)
        if may_shrink and state.startswith("Pending"):
            return wait(chosen, "waiting for it to be InService")
        if may_shrink:
            return call(chosen, Call.TERMINATE_SURPLUS, self.observed)
        if state != "Standby":
            return self._end(target, CycleStep.RESTORED)
        why = f"the limits of group {group.name} allow no way back; raise its maximum size"
        return self._keep_surplus(target, surplus, why)

    def _without_surplus(self, target: Target) -> Decision:
        """The group has no instance to give up, because it has not launched one yet or was scaled in."""
        group, launch_due = target.group, self.observed.launch_due(target.group)
        if not self.observed.in_standby(target):
            why = f"waiting for group {group} to launch an instance to give up for it"
            return wait(target, why) if launch_due else self._end(target, CycleStep.RESTORED)
        if in_flight := wait_for_call(target, Call.EXIT_STANDBY, self.observed.now):
            return in_flight
        if launch_due:  # The instance keeps its tags, so a later sweep restores it as an orphan.
            why = f"it serves on from Standby until group {group} has launched an instance to give up for it"
            return Decision(target.at(CycleStep.LEFT_IN_STANDBY, self.observed.now, why))
        if self.observed.groups[group].weighted:
            return self._keep_capacity(target, f"group {group} has no new instance to give up for it")
        why = f"it serves on from Standby, since group {group} was scaled in; run ExitStandby, or cycle it again"
        return self._end(target, CycleStep.LEFT_IN_STANDBY, why)

    def _keep_surplus(self, target: Target, surplus: str, why: str) -> Decision:
        if not self.observed.in_standby(target):
            why = f"the desired capacity is one higher ({why}); terminate {surplus} with a decrement"
            return self._end(target, CycleStep.RESTORED, why)
        rest = "" if target.shrunk else f" and terminate {surplus} with a decrement"
        why = f"it serves on from Standby ({why}); run ExitStandby{rest}, or cycle it again"
        return self._end(target, CycleStep.LEFT_IN_STANDBY, why)

    def _keep_capacity(self, target: Target, why: str) -> Decision:
        """With weights, the two calls may not cancel out, and the role has no right to set the desired capacity."""
        desired = self.observed.groups[target.group].desired
        if not self.observed.in_standby(target):
            why = f"the desired capacity is too high ({why}); lower it by the node's weight"
            return self._end(target, CycleStep.RESTORED, why)
        advice = f"run ExitStandby and set the desired capacity back to {desired}, or cycle it again"
        return self._end(target, CycleStep.LEFT_IN_STANDBY, f"it serves on from Standby ({why}); {advice}")

    def _end(self, target: Target, step: CycleStep, why: str = "") -> Decision:
        instance = self.observed.instances.get(target.instance_id)
        tagged = instance and instance.tags.get(CYCLE_TAG) == self.cycle_id
        return Decision(target, Write.UNTAG) if tagged else Decision(target.at(step, self.observed.now, why))

    def _unusable(self, target: Target) -> str | None:
        """Why the old node cannot take its pods back."""
        if self.observed.gone(target) or self.observed.interrupted(node := self.observed.node_of[target.instance_id]):
            return "going"
        return "not Ready" if not node.ready else "cordoned" if node.unschedulable else None
