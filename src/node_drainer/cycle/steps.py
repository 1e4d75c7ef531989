"""The steps that replace one node, in order. If the cycle fails, the node goes to Undoing, which is in `rollback`."""

from dataclasses import dataclass, replace

from node_drainer.cycle import drift, preconditions
from node_drainer.cycle.decision import Decision, Write, call, fail, stop, wait, wait_for_call, wait_within
from node_drainer.cycle.marks import cause_of, owner
from node_drainer.cycle.observed import CYCLE_TAG, Observed
from node_drainer.model.cluster import Node, Pod
from node_drainer.model.outcome import EMPTIED
from node_drainer.plan.pods.verdicts import verdict
from node_drainer.policy.node_cycle import Call, Cycle, CycleSpec, CycleStep, Target


def decide(target: Target, cycle: Cycle, observed: Observed) -> Decision:
    """Decides what happens next to an active node. A step returns None once it is complete, and the next begins."""
    # Once the old instance is in Standby or terminated, a new instance of its group is taken as its replacement.
    vacated = target.call and target.step is not CycleStep.SURGING
    if not target.uncounted and (vacated or target.step is CycleStep.SETTLING):
        target = replace(target, replacement=observed.replacement_for(target, cycle.status))
    steps = _Steps(target, cycle, observed)
    if interruption := steps.handle_interruption():
        return interruption
    match target.step:
        case CycleStep.SURGING:
            return steps.enter_standby() or steps.go_to(CycleStep.AWAITING_REPLACEMENT)
        case CycleStep.AWAITING_REPLACEMENT:
            return steps.await_replacement() or steps.go_to(CycleStep.AWAITING_PODS)
        case CycleStep.AWAITING_PODS:  # A node that does not surge, as with TerminateFirst, starts here.
            return steps.await_pods_then_request_drain() or steps.go_to(CycleStep.DRAINING)
        case CycleStep.DRAINING:
            return steps.await_drain() or steps.go_to(CycleStep.TERMINATING)
        case CycleStep.TERMINATING:
            return steps.terminate() or steps.go_to(CycleStep.SETTLING)
        case _:  # Only Settling is left.
            return steps.settle() or Decision(replace(target.at(CycleStep.DONE, observed.now), stateful_pods=()))


@dataclass(frozen=True)
class _Steps:
    target: Target
    cycle: Cycle
    observed: Observed

    @property
    def node(self) -> Node:
        return self.observed.node_of[self.target.instance_id]

    def go_to(self, step: CycleStep, message: str = "") -> Decision:
        return Decision(self.target.at(step, self.observed.now, message))

    def handle_interruption(self) -> Decision | None:
        """Leaves the usual order if the cycle has failed, or if someone else has changed or taken the node."""
        target, cycle, observed = self.target, self.cycle, self.observed
        parked = target.uncounted or (target.call is Call.ENTER_STANDBY and target.step is not CycleStep.SURGING)
        if parked and not (cycle.status.failure or observed.gone(target) or observed.in_standby(target)):
            in_flight = wait_for_call(target, Call.ENTER_STANDBY, observed.now)
            return in_flight or stop(target, "someone took it out of Standby")
        if target.step in (CycleStep.TERMINATING, CycleStep.SETTLING):  # These steps deal with a failure themselves.
            return None
        if cycle.status.failure:
            return self.go_to(CycleStep.UNDOING)
        if observed.gone(target):
            return self.go_to(CycleStep.TERMINATING)
        if owner(self.node) is None:
            return wait(target, "claiming it")
        lost_the_claim = owner(self.node) != cycle.id and not target.call
        return self.go_to(CycleStep.QUEUED) if lost_the_claim else None

    def enter_standby(self) -> Decision | None:
        """A group launches a replacement for an instance in Standby, even at its maximum size."""
        if (state := self.observed.members[self.target.instance_id].state) == "Standby":
            return None
        unmet = preconditions.suspended(self.observed.groups[self.target.group]) if state == "InService" else []
        waiting = self._wait(unmet or [f"its instance is {state}, and not yet in Standby"])
        can_enter = state == "InService" and not (unmet or waiting.failure)
        return call(self.target, Call.ENTER_STANDBY, self.observed) if can_enter else waiting

    def await_replacement(self) -> Decision | None:
        unmet = preconditions.before_drain(self.target, self.cycle, self.observed)
        return self._wait(unmet) if unmet else self._fail_if_replacement_drifted()

    def await_pods_then_request_drain(self) -> Decision | None:
        if cause_of(self.node, self.cycle.id):
            return None
        if preconditions.before_drain(self.target, self.cycle, self.observed):
            return self.go_to(CycleStep.AWAITING_REPLACEMENT)
        waiting = wait_for_pods(self.target, self.node, self.cycle.spec, self.observed)
        return waiting or Decision(replace(self._with_stateful_pods(), message=""), Write.REQUEST_DRAIN)

    def await_drain(self) -> Decision | None:
        target, node, cycle, observed = self.target, self.node, self.cycle, self.observed
        if (cause := cause_of(node, cycle.id)) and not (cause.started or cause.closed):
            # The drain may start hours from now. Until then the node takes new pods, so the checks are repeated.
            unmet = preconditions.before_drain(target, cycle, observed)
            if unmet or wait_for_pods(target, node, cycle.spec, observed):
                return Decision(target.at(CycleStep.AWAITING_PODS, observed.now), Write.CANCEL_DRAIN)
            target = self._with_stateful_pods()
        elif cause and not cause.closed and (withdrawn := self._withdraw_drain()):
            return withdrawn
        return wait_for_drain(target, node, cycle.id, cycle.spec, observed)

    def terminate(self) -> Decision | None:
        target, cycle, observed = self.target, self.cycle, self.observed
        if not (member := observed.members.get(target.instance_id)):
            return wait(target, "waiting for its lifecycle hooks") if observed.awaits_hooks(target) else None
        if in_flight := wait_for_call(target, Call.TERMINATE, observed.now):
            return in_flight
        if not observed.gone(target) and cycle.status.failure:
            return self.go_to(CycleStep.UNDOING)
        if not observed.gone(target) and not _drained(self.node, cycle.id):
            return stop(target, "it was put back in service before its termination")
        if not (unmet := preconditions.before_termination(target, cycle, observed)):
            return call(target, Call.TERMINATE, observed) if member.serving else wait(target, f"it is {member.state}")
        if cycle.status.failure:
            return self.go_to(CycleStep.GONE, f"it has no Node, and its instance is left running: {unmet[0]}")
        return self._withdraw_drain() or self._wait(unmet)

    def settle(self) -> Decision | None:
        """Waits until the replacement, and the StatefulSet pods that left the old node, are Ready."""
        if (instance := self.observed.instances.get(self.target.instance_id)) and CYCLE_TAG in instance.tags:
            return Decision(self.target, Write.UNTAG)
        if self.cycle.status.failure:
            return None
        unmet = preconditions.before_done(self.target, self.cycle, self.observed)
        return self._wait(unmet) if unmet else self._fail_if_replacement_drifted()

    def _withdraw_drain(self) -> Decision | None:
        """If the replacement has failed, the old node is needed again. Its drain is asked for again later."""
        target, spec, observed = self.target, self.cycle.spec, self.observed
        unmet = preconditions.during_drain(target, self.cycle, observed)
        if not unmet or target.call is Call.TERMINATE or not (self.node.ready and self.node.unschedulable):
            return None
        # Each new drain restarts both timeouts, so replacements that keep dying would otherwise never fail the cycle.
        limit = spec.replacement_timeout_seconds + spec.node_timeout_seconds
        fields = "replacementTimeoutSeconds plus nodeTimeoutSeconds"
        if (waiting := wait_within(target, unmet, fields, limit, target.called_at, observed)).failure:
            return waiting
        return Decision(target.at(CycleStep.AWAITING_PODS, observed.now), Write.CANCEL_DRAIN)

    def _with_stateful_pods(self) -> Target:
        """Those that an earlier, withdrawn drain has evicted stay on the list."""
        pods = self.observed.lookup.pods(self.node.name)
        keys = {pod.key for pod in pods if pod.controller == "StatefulSet" and pod.ready}
        return replace(self.target, stateful_pods=tuple(sorted({*keys, *self.target.stateful_pods})))

    def _fail_if_replacement_drifted(self) -> Decision | None:
        """A repeating cycle would otherwise replace one node after another for ever."""
        new = self.target.replacement and self.observed.node_of.get(self.target.replacement)
        why = self.cycle.spec.repeats and new and drift.drifted(new, self.observed)
        return fail(self.target, f"its replacement has drifted too, as {why}") if why else None

    def _wait(self, why: list[str]) -> Decision:
        limit = self.cycle.spec.replacement_timeout_seconds
        return wait_within(self.target, why, "replacementTimeoutSeconds", limit, self.target.since, self.observed)


def pods_to_drain(node: Node, observed: Observed) -> list[Pod]:
    policy, now = observed.policies.choose(node.labels), observed.now
    return [pod for pod in observed.lookup.pods(node.name) if verdict(pod, node, policy, now).behavior != "Skip"]


def wait_for_pods(target: Target, node: Node, spec: CycleSpec, observed: Observed) -> Decision | None:
    """With `method: Wait`, waits until the pods that ask to stay have finished."""
    pods = pods_to_drain(node, observed) if spec.method == "Wait" else ()
    why = [f"pod {pod.key} asks to stay, and has not finished" for pod in pods if pod.asks_to_stay(observed.now)]
    limit = spec.node_timeout_seconds
    return wait_within(target, why, "nodeTimeoutSeconds", limit, target.since, observed) if why else None


def wait_for_drain(target: Target, node: Node, cycle_id: str, spec: CycleSpec, observed: Observed) -> Decision | None:
    """Follows the drain of an old node or, in a rollback, of a replacement. Returns None once the node is drained."""
    cause, limit = cause_of(node, cycle_id), spec.node_timeout_seconds
    if cause is None or cause.closed:
        return stop(target, "its drain was cancelled")
    if not cause.started:
        why = observed.blocked_by_policy(node) or "its drain starts as soon as the policy's maxDrains allows"
        if target.step is CycleStep.UNDOING:  # A rollback has to end whatever the policy says.
            return wait_within(target, [why], "nodeTimeoutSeconds", limit, cause.at, observed)
        return wait(target, why)
    if _drained(node, cycle_id):
        return None
    if node.record and node.record.outcome and not node.unschedulable:
        return stop(target, "someone uncordoned it after its drain")
    shut = [line for condition in node.conditions if not condition.status for line in condition.message.splitlines()]
    return wait_within(target, shut or ["draining"], "nodeTimeoutSeconds", limit, cause.started_at, observed)


def _drained(node: Node, cycle_id: str) -> bool:
    cause, outcome = cause_of(node, cycle_id), node.record and node.record.outcome
    empty = outcome in EMPTIED and node.unschedulable
    return bool(cause and cause.started and not cause.closed and empty)
