"""Works out a running cycle's next status: it steps the active nodes, starts queued ones, and sums up."""

from dataclasses import replace
from datetime import datetime

from node_drainer.cycle import preconditions, steps
from node_drainer.cycle.decision import Decision, wait
from node_drainer.cycle.observed import Observed
from node_drainer.cycle.rollback import Rollback
from node_drainer.model.outcome import capped
from node_drainer.policy.fields import share_of
from node_drainer.policy.node_cycle import Counts, Cycle, CyclePhase, CycleSpec, CycleStatus, CycleStep, Target


def advance(cycle: Cycle, observed: Observed) -> tuple[CycleStatus, Decision | None]:
    """Goes as far as it can without a write. Returns the status to store, and the decision to carry out after that."""
    before, blocker = None, ""
    while cycle.status != before:
        before = cycle.status
        for target in before.active:
            if why := observed.unread.get(target.instance_id):
                decision = wait(target, why)
            elif target.step is CycleStep.UNDOING:
                decision = Rollback(cycle.id, cycle.spec, cycle.status, observed).decide(target)
            else:
                decision = steps.decide(target, cycle, observed)
            cycle = replace(cycle, status=_decided(cycle.status, decision))
            if decision.action:
                return summarize(cycle.status, cycle.spec, observed.now), decision
        if cycle.status == before and not before.failure:
            status, blocker = _start_next(cycle, observed)
            cycle = replace(cycle, status=status)
    return summarize(cycle.status, cycle.spec, observed.now, blocker), None


def summarize(status: CycleStatus, spec: CycleSpec, now: datetime, blocker: str = "") -> CycleStatus:
    """Brings the counts, the phase and the message up to date with the nodes' steps."""
    shown = [each for each in status.nodes if each.active or (each.message and each.step is not CycleStep.QUEUED)]
    # The next round would overwrite what an incomplete rollback has to tell the user.
    unrestored = any(each.step in (CycleStep.RESTORED, CycleStep.LEFT_IN_STANDBY, CycleStep.GONE) for each in shown)
    total, done = len(status.nodes), sum(target.done for target in status.nodes)
    counts = Counts(total=total, done=done, active=len(status.active), skipped=len(status.skipped))
    failures = 0 if unrestored else status.failures
    status = status.replace(failures=failures, counts=counts, progress=f"{done}/{total}").with_phase(spec)
    notes = capped((f"node {target.name}: {target.message or target.step}" for target in shown), 3)
    message = "; ".join(filter(None, [status.failure, *notes, blocker]))
    if status.failure and status.phase is not CyclePhase.RUNNING and spec.repeats:
        message = f"{_what_follows(status, spec.repeats.max_failures)}: {message}"
    elif status.phase in (CyclePhase.SUCCEEDED, CyclePhase.WATCHING):
        message = f"{done} of {done} nodes are replaced or gone" if done else "there is no node to replace"
        message += f"; skipped, since they do not exist: {', '.join(capped(status.skipped))}" if status.skipped else ""
    status = status.replace(message=message)
    return status if status.phase is CyclePhase.RUNNING else status.replace(bystanders={}, finished_at=now)


def _decided(status: CycleStatus, decision: Decision) -> CycleStatus:
    status = status.with_target(decision.target).with_failure(decision.failure, may_retry=decision.may_retry)
    return status.replace(failures=0) if decision.target.step is CycleStep.DONE and not status.failure else status


def _what_follows(status: CycleStatus, limit: int) -> str:
    if status.phase is CyclePhase.WATCHING:
        return f"it will try again after failure {status.failures} of {limit} (repeat.maxFailures)"
    if status.failures:
        rounds = f"{status.failures} failed rounds in a row" if status.failures > 1 else "1 failed round"
        return f"it stopped after {rounds}; to resume, fix the cause and set repeat.maxFailures above {status.failures}"
    return "it stopped, since another round is not safe; to resume, fix the cause, delete the cycle and create it again"


def _start_next(cycle: Cycle, observed: Observed) -> tuple[CycleStatus, str]:
    """Starts the first queued node that may start. If none may, it also returns what blocks the first of them."""
    status, blocker = cycle.status, ""
    for target in (target for target in status.nodes if target.instance_id not in observed.unread):
        if target.step is CycleStep.QUEUED and observed.gone(target) and not observed.awaits_hooks(target):
            status = status.with_target(target.at(CycleStep.GONE, observed.now))
    if len(status.active) < share_of(cycle.spec.concurrency, len(status.nodes)):
        for target in (target for target in status.nodes if target.step is CycleStep.QUEUED):
            if (why := next(preconditions.before_start(target, cycle, observed), None)) is None:
                return _start(target, status, cycle.spec, observed), ""
            blocker = blocker or why
    return status, blocker


def _start(target: Target, status: CycleStatus, spec: CycleSpec, observed: Observed) -> CycleStatus:
    # While another target waits for its replacement, a new instance may be that one, so it is not listed as old.
    # With weights, a target can have further replacements beside the one that it names.
    group = observed.groups[target.group]
    if all(other.replacement and not group.weighted for other in status.active if other.group == group.name):
        status = status.replace(bystanders=status.bystanders | {group.name: tuple(each.id for each in group.members)})
    step = CycleStep.SURGING if preconditions.surges(target, spec, observed) else CycleStep.AWAITING_PODS
    started = replace(target.at(step, observed.now), uncounted=observed.in_standby(target), desired=group.desired)
    return status.with_target(started)
