"""What happens when the time runs out: forcing, or under onTimeout: Auto a decision for each pod."""

from collections.abc import Sequence

from node_drainer.model.clock import seconds, stamp
from node_drainer.model.cluster import Pod
from node_drainer.model.record import ForcedBy, Kind
from node_drainer.model.removal import Reply
from node_drainer.plan import causes
from node_drainer.plan.pods import waves
from node_drainer.plan.pods.budgets import never_opens
from node_drainer.plan.pods.verdicts import Verdict
from node_drainer.plan.snapshot import Read, Snapshot

STAYS = "; it stays until someone steps in"


def action(snapshot: Snapshot) -> str | None:
    """The policy's onTimeout, once a termination has timed out. No time runs out while the policies are unreadable."""
    return snapshot.policy.spec.drain.on_timeout if snapshot.timed_out and not snapshot.policy.load_error else None


def forced_by(snapshot: Snapshot) -> ForcedBy | None:
    """What calls for forcing now. It can pass again, as when maintenance is cancelled while a gentler cause goes on."""
    if snapshot.node.override == "force":
        return ForcedBy.OPERATOR
    if (last_call := snapshot.deadlines.last_call) and snapshot.now >= last_call and not snapshot.policy.load_error:
        return ForcedBy.LAST_CALL
    ruled = {verdict.on_timeout for verdict in snapshot.must_go if verdict.on_timeout}
    # Another worker may have only just found the shutdown. If each went by its own read, they would undo each other.
    since = snapshot.record.forced_by is ForcedBy.SHUTDOWN and snapshot.record.forced_at
    shutting_down = snapshot.shutting_down or (since and snapshot.now < since + seconds(10))
    if shutting_down and ends_at_shutdown(snapshot) and not ruled:
        return ForcedBy.SHUTDOWN
    return ForcedBy.TIMEOUT if action(snapshot) == "Force" and "Hold" not in ruled else None


def ends_at_shutdown(snapshot: Snapshot) -> bool:
    """Whether the drain is forced if the whole cluster turns out to be going, when there is nothing to wait for."""
    auto = snapshot.policy.spec.drain.on_timeout == "Auto" and not snapshot.policy.load_error
    return auto and snapshot.record.termination is not None


def action_for(snapshot: Snapshot, verdict: Verdict) -> str:
    return verdict.on_timeout or snapshot.policy.spec.drain.on_timeout


def proven(snapshot: Snapshot) -> bool:
    """Whether we may act on a time that has run out.

    A termination takes a fresh heartbeat, since what waits now may be a later one whose time has not run. The other
    causes were proved when they arrived.
    """
    record, now, at = snapshot.record, snapshot.now, snapshot.deadlines
    others = causes.deadline(c for c in causes.actionable(snapshot.node, now) if c.kind is not Kind.TERMINATION)
    if snapshot.node.override == "force" or (at.last_call and now >= at.last_call and others == at.hard):
        return True
    if record.forced_at and any(time and time <= record.forced_at for time in (at.last_call, at.timeout)):
        return True
    return record.heartbeat_at is not None and abs(now - record.heartbeat_at) <= seconds(10)


def gates_end(snapshot: Snapshot) -> bool:
    """Whether the timeout ends the user's gates. Nothing is gained by that while the instance has to stay anyway."""
    choice, staying = action(snapshot), protected(waves.current(snapshot)[0])
    return choice == "Force" or (choice == "Auto" and not any(_stays(snapshot, verdict) for verdict in staying))


def protected(wave: Sequence[Verdict]) -> list[Verdict]:
    """The pods that Auto will not delete, and that have not begun to go. They may keep the instance anyway."""
    kept = (v for v in wave if v.on_timeout == "Hold" or (v.pod.protected and v.on_timeout != "Force"))
    return [verdict for verdict in kept if not verdict.pod.deletion_at]


def wait_ends(snapshot: Snapshot, pod: Pod, staying: Sequence[Verdict]) -> bool:
    """Whether Auto evicts a pod that asks us to wait. The protected pods are offered their evictions first."""
    if not pod.protected:
        return not staying
    return pod.uid in snapshot.attempts or all(v.behavior == "Wait" and not _stays(snapshot, v) for v in staying)


def gives_up_on(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether a replaceable pod is refused in a way that waiting will not mend. A budget that can open is kept."""
    if pod.protected or not (last := snapshot.attempts.get(pod.uid)):
        return False
    if last.removal.delete or last.answer is Reply.REFUSED:
        return True
    return last.refused and (not pod.ready or any(never_opens(snapshot, pod, b) for b in snapshot.budgets_of(pod)))


def consequence(snapshot: Snapshot, verdict: Verdict, staying: Sequence[Verdict]) -> str:
    """The end of a blocker's message: what becomes of the pod if nobody steps in."""
    pod, at, choice = verdict.pod, snapshot.deadlines, action_for(snapshot, verdict)
    kept = verdict.behavior == "Wait" and pod.uid not in snapshot.attempts
    due, verb = at.timeout if choice in ("Force", "Abandon") else None, "evicted" if kept else "deleted"
    if choice == "Auto" and not kept and gives_up_on(snapshot, pod) and at.timeout and not snapshot.policy.load_error:
        return f"; from {stamp(at.timeout)} it will be deleted as soon as its workload can spare it"
    if choice == "Auto" and kept and not any(_stays(snapshot, other) for other in staying):
        due = at.timeout
    if snapshot.policy.load_error or not (last := at.last_call or due):
        return STAYS
    if due and due <= last:
        return f"; it will be {'left on the instance' if choice == 'Abandon' else verb} at {stamp(due)}"
    if at.timeout and at.timeout < last:
        return f"{STAYS}, or until last call at {stamp(last)}"
    return f"; it will be {verb} at {stamp(last)}"


def _stays(snapshot: Snapshot, verdict: Verdict) -> bool:
    """Whether its eviction was refused, would be, or is not going to be asked for."""
    last, budgets = snapshot.attempts.get(verdict.pod.uid), snapshot.budgets_of(verdict.pod)
    shut = len(budgets) > 1 or any(budget.allowed <= 0 for budget in budgets) or Read.BUDGETS in snapshot.unread
    return bool(last and last.refused) or shut or (verdict.behavior, verdict.on_timeout) == ("Wait", "Hold")
