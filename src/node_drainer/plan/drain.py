"""The next step of a drain. `walk_phases` is the whole of a drain, in order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from node_drainer.model import names
from node_drainer.model.cloud import Answer
from node_drainer.model.cluster import Condition, Node
from node_drainer.model.outcome import Blocker, Outcome, Reason, capped
from node_drainer.model.record import ForcedBy, Kind, Stage
from node_drainer.model.removal import Removal, Reply
from node_drainer.plan import causes, conditions, gates, progress, standstill
from node_drainer.plan.availability import load_balancers, on_cordon, shortfalls
from node_drainer.plan.causes import clocks, heartbeats, records
from node_drainer.plan.causes.deadlines import deadlines_of
from node_drainer.plan.gates import quorum
from node_drainer.plan.phase import in_progress
from node_drainer.plan.pods import evictions, timeout
from node_drainer.plan.snapshot import Snapshot
from node_drainer.policy.drain_policy import Action


@dataclass(frozen=True, slots=True)
class Step:
    """The controller sends the heartbeat, writes `node`, sends `removals`, shows `conditions`, and then answers."""

    node: Node
    removals: Sequence[Removal] = ()
    blockers: Sequence[Blocker] = ()
    conditions: Sequence[Condition] | None = None
    """None leaves them as they are."""
    heartbeat: bool = False
    answer: Answer | None = None
    outcome: Outcome | None = None
    wake_at: datetime | None = None
    held: bool = False
    """Nothing has moved for a whole timeout, and the drain will not finish without a person."""


def next_step(snapshot: Snapshot) -> Step:
    policy, now = snapshot.policy, snapshot.now
    node = records.sync(snapshot.node, policy, now)
    snapshot = replace(snapshot, node=node, deadlines=deadlines_of(node, policy, now))
    if on_cordon.applies(node, policy, now):
        plan = on_cordon.requests(snapshot)
        return Step(node, plan.removals, plan.blockers, wake_at=_first(plan.wakes, now))
    snapshot = snapshot.with_node(load_balancers.with_label(snapshot, forced=timeout.forced_by(snapshot) is not None))
    if not in_progress(node, now):
        return Step(snapshot.node)
    step = _drain(snapshot)
    ends = step.outcome not in (None, Outcome.CORDONED)
    return replace(step, node=shortfalls.noted(snapshot.with_node(step.node), step.removals, ends=ends))


def _drain(snapshot: Snapshot) -> Step:
    node, policy, now = snapshot.node, snapshot.policy, snapshot.now
    paused = clocks.holding(node, policy, now)
    if snapshot.gone:
        step = _finished(Step(progress.with_removals(snapshot)), Outcome.RELEASED)
        return replace(step, answer=None) if paused else step  # A sweep finds the hook that waits, after the pause.
    if snapshot.rank and not snapshot.record.rank:
        snapshot = snapshot.with_record(replace(snapshot.record, rank=snapshot.rank))
    stopped = paused or _awaits_policies(snapshot)
    standing = _shown(snapshot, Step(progress.with_removals(snapshot), blockers=[stopped])) if stopped else None
    if standing and (snapshot.record.termination or not paused):
        return _with_timers(snapshot, standing)
    if causes.strongest(causes.active(node, now), policy) is not Action.DRAIN:
        if policy.load_error:
            return _with_timers(snapshot, Step(snapshot.node))
        return _finished(Step(heartbeats.with_answer_pending(snapshot.node)), Outcome.CORDONED)
    if causes.strongest(causes.actionable(node, now), policy) is not Action.DRAIN:
        # The lifecycle hook has stopped waiting, so the instance goes with whatever is left on it.
        left = Outcome.ABANDONED if snapshot.must_go else Outcome.DRAINED
        forced = snapshot.record.forced_at or snapshot.record.forced_by
        return _finished(Step(progress.with_removals(snapshot)), Outcome.FORCED if forced else left)
    step = standing or _escalate(snapshot)
    return step if step.outcome or step.answer else _with_timers(snapshot, step)


def _awaits_policies(snapshot: Snapshot) -> Blocker | None:
    """Policies that cannot be read are not the defaults: they may have gates, or rules that keep a pod."""
    ends = snapshot.node.override == "force" or (snapshot.node.override == "release" and snapshot.record.termination)
    if snapshot.hurried or ends or not (error := snapshot.policy.load_error):
        return None
    return Blocker(Reason.POLICY_UNREADABLE, "policy", f"the drain waits until the policies can be read: {error}")


def _shown(snapshot: Snapshot, step: Step) -> Step:
    blockers, held = standstill.judged(snapshot := snapshot.with_node(step.node), step.blockers)
    return replace(step, blockers=blockers, held=held, conditions=conditions.of_phase(snapshot, blockers))


def _with_timers(snapshot: Snapshot, step: Step) -> Step:
    due, times = heartbeats.due_at(step.node, now := snapshot.now), snapshot.deadlines
    # During a pause the timeout recedes as fast as the time passes, so it is no reason to wake.
    timeout_at = None if any(blocker.reason is Reason.PAUSED for blocker in step.blockers) else times.timeout
    return replace(
        step,
        blockers=[*step.blockers, *_remarks(snapshot)],
        heartbeat=step.heartbeat or (due is not None and now >= due),
        wake_at=_first([step.wake_at, due, times.last_call, timeout_at, *(b.until for b in step.blockers)], now),
    )


def walk_phases(snapshot: Snapshot, *, timed_out: bool = False) -> Step:
    """Takes a cordoned node through the phases, and stops at the first one that has blockers.

    The drain waits for the pre-drain gates, removes the pods wave by wave, waits for the pre-terminate gates, and
    answers the lifecycle hook. Once it has `timed_out`, onTimeout may end the user's own gates. While it is
    forced, no gate does.
    """
    for phase in (partial(_pass_gates, "preDrain"), _remove_pods, partial(_pass_gates, "preTerminate")):
        step = phase(snapshot, timed_out)
        snapshot = snapshot.with_node(step.node)
        if step.blockers:
            break
    step = _shown(snapshot, step)
    forced = snapshot.record.forced_at or snapshot.record.forced_by
    return step if step.blockers else _finished(step, Outcome.FORCED if forced else Outcome.DRAINED)


def _remove_pods(snapshot: Snapshot, timed_out: bool) -> Step:
    forced = snapshot.record.forced_at is not None
    plan = evictions.by_force(snapshot) if forced else evictions.gently(snapshot, timed_out=timed_out)
    snapshot = snapshot.with_node(plan.node)
    record, now = snapshot.record, snapshot.now
    if not forced:
        record = replace(
            record,
            cleared_at=record.cleared_at or now,
            passed=("preDrain",) if plan.blockers else record.passed,
            emptied_at=None if plan.blockers else record.emptied_at or now,
            had_volumes=record.had_volumes or any(verdict.pod.claims for verdict in snapshot.must_go),
            forced_by=record.forced_by
            or (ForcedBy.TIMEOUT if any(r.delete or r.urgent for r in plan.removals) else None),
        )
        plan.blockers += quorum.before_answer(snapshot) if plan.blockers else []
    snapshot = snapshot.with_record(record)
    # A burst of evictions costs one write, since they are counted only when no reply is outstanding.
    pending = any(attempt.reply is Reply.PENDING for attempt in snapshot.attempts.values())
    outstanding = plan.removals or (plan.blockers and pending)
    node = snapshot.node if outstanding else progress.with_removals(snapshot)
    return Step(node, plan.removals, plan.blockers, wake_at=_first(plan.wakes, now))


def _pass_gates(stage: Stage, snapshot: Snapshot, timed_out: bool) -> Step:
    if (record := snapshot.record).forced_at:
        return Step(snapshot.node)
    shut = gates.blockers(stage, snapshot) + (quorum.before_answer(snapshot) if stage == "preTerminate" else [])
    if shut and not (timed_out and timeout.gates_end(snapshot) and all(map(gates.ends_at_timeout, shut))):
        return Step(snapshot.node, blockers=shut)
    if shut:
        record = replace(record, skipped=_skipping(snapshot, shut), forced_by=record.forced_by or ForcedBy.TIMEOUT)
    return Step(snapshot.node.with_record(replace(record, passed=tuple(dict.fromkeys((*record.passed, stage))))))


def _escalate(snapshot: Snapshot) -> Step:
    """The gentle step, or what an operator, last call or the timeout makes of it."""
    record, forced_by, on_timeout = snapshot.record, timeout.forced_by(snapshot), timeout.action(snapshot)
    if record.forced_at and snapshot.policy.load_error and not forced_by:
        # We cannot tell whether forcing is still due, nor which pods the true policy would spare.
        return replace(walk_phases(snapshot), removals=())
    if record.forced_at and forced_by and timeout.proven(snapshot):
        return walk_phases(snapshot)
    if record.forced_at:
        harmed = (record.forced_by or ForcedBy.TIMEOUT) if record.forced_count else None
        snapshot = snapshot.with_record(record := replace(record, forced_at=None, skipped=(), forced_by=harmed))
    harsher = gentle = walk_phases(snapshot)
    if gentle.outcome:
        return gentle
    if snapshot.node.override == "release" and record.termination:
        return _answered_early(snapshot, gentle, "CONTINUE", Outcome.RELEASED)
    if forced_by:
        skipped = _skipping(snapshot, gates.blockers("preDrain", snapshot) + gates.blockers("preTerminate", snapshot))
        forcing = replace(record, forced_at=snapshot.now, forced_by=forced_by, skipped=skipped)
        harsher = walk_phases(snapshot.with_record(forcing))
    elif on_timeout == "Abandon" and not any(verdict.on_timeout for verdict in snapshot.must_go):
        harsher = _answered_early(snapshot, gentle, "ABANDON", Outcome.ABANDONED)
    elif on_timeout and not quorum.before_answer(snapshot):
        harsher = walk_phases(snapshot, timed_out=True)
    harms = harsher.answer or (harsher.node, harsher.removals) != (gentle.node, gentle.removals)
    return replace(gentle, heartbeat=True) if harms and not timeout.proven(snapshot) else harsher


def _answered_early(snapshot: Snapshot, step: Step, answer: Answer, outcome: Outcome) -> Step:
    """If AWS takes the instance for another cause too, the drain goes on for that one."""
    actionable = causes.actionable(snapshot.node, snapshot.now)
    node = heartbeats.with_answer_pending(progress.with_removals(snapshot))
    goes_on = any(cause.kind is not Kind.TERMINATION and cause.deadline for cause in actionable)
    return Step(node, (), step.blockers, step.conditions, answer=answer, outcome=None if goes_on else outcome)


def _finished(step: Step, outcome: Outcome) -> Step:
    owed = step.node.record and step.node.record.termination
    return replace(step, answer="CONTINUE" if owed else None, outcome=outcome)


def _skipping(snapshot: Snapshot, shut: Sequence[Blocker]) -> tuple[str, ...]:
    return tuple(capped([*snapshot.record.skipped, *(f"{blocker.reason} {blocker.subject}" for blocker in shut)]))


def _remarks(snapshot: Snapshot) -> Iterable[Blocker]:
    if (error := snapshot.policy.load_error) and not _awaits_policies(snapshot):
        yield Blocker(Reason.POLICY_UNREADABLE, "policy", f"nothing is forced until the policies can be read: {error}")
    if (value := snapshot.node.override) not in ("", "force", "release"):
        message = f"{names.OVERRIDE} is {value[:40]!r}; use force, release or cancel"
        yield Blocker(Reason.UNKNOWN_OVERRIDE, "override", message)


def _first(times: Iterable[datetime | None], now: datetime) -> datetime | None:
    return min((time for time in times if time and time > now), default=None)
