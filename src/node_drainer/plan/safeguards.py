"""What the controller must do before it carries out a step, and when it may leave a drain to the sweep."""

from datetime import datetime

from node_drainer.model.clock import seconds
from node_drainer.model.cluster import Node
from node_drainer.model.outcome import Reason
from node_drainer.model.record import EMPTY, ForcedBy
from node_drainer.model.removal import Reply, Surge
from node_drainer.plan import causes
from node_drainer.plan.availability import load_balancers
from node_drainer.plan.causes.deadlines import deadlines_of
from node_drainer.plan.drain import Step
from node_drainer.plan.gates import quorum
from node_drainer.plan.pods import timeout
from node_drainer.plan.snapshot import Read, Snapshot

# A hook with a shorter timeout could expire if one sweep were missed.
_SLOW_HOOK = 300
_SLOW_WRITE = seconds(2)


def needs_fresh_read(snapshot: Snapshot, step: Step) -> bool:
    """Whether the step cannot be taken back, or would rely on pods that were read before the node had its rank."""
    old, new = snapshot.record, step.node.record or EMPTY
    tried = {uid for uid, attempt in snapshot.attempts.items() if attempt.removal.delete}
    deletes = not old.forced_at and (new.forced_at or any(r.delete and r.pod.uid not in tried for r in step.removals))
    refilled = old.emptied_at and not new.emptied_at  # A worker whose watch lags would undo another's progress.
    unranked = snapshot.node.unschedulable and not snapshot.unseen and (old.rank or 1) > (snapshot.rank or 0)
    # One watch can still show a pod whose replacement another shows, and a count that is too high holds every drain.
    counts_more = any(count > old.replicas.get(key, count) for key, count in new.replicas.items())
    # With no hook to answer, the watch's word will do. A sweep drains whatever lands on a node that AWS is to take.
    ends = snapshot.gone or step.answer or (step.outcome and not snapshot.hurried)
    return bool(ends or deletes or refilled or unranked or counts_more or set(new.skipped) - set(old.skipped))


def is_outdated(snapshot: Snapshot, step: Step, now: datetime) -> bool:
    """Whether the Node took so long to write that a pod which the step removes may have become the last Ready one."""
    if now < snapshot.now + _SLOW_WRITE or (step.node.record or EMPTY).forced_at:
        return False
    hurried = causes.near(snapshot.deadlines.hard, now)  # Then only a pod that was not Ready is worth another read.
    return any(not (hurried and removal.pod.ready) for removal in step.removals)


def may_wait_in_vain(snapshot: Snapshot, step: Step) -> bool:
    """Whether something holds a drain that a shutdown of the cluster would end."""
    passing = (Reason.PODS_LEAVING, Reason.PODS_WAITING, None if snapshot.balancers else Reason.LOAD_BALANCER_DRAINING)
    waits = any(blocker.reason not in passing for blocker in step.blockers) or Read.BALANCERS in snapshot.unread
    return waits and timeout.ends_at_shutdown(snapshot)


def contradicts_pause(snapshot: Snapshot, step: Step) -> bool:
    """Whether the step ends a recorded pause, or begins one again. Another worker may know the policies better."""
    old, new = snapshot.record, step.node.record or EMPTY
    return old.paused_at is not None and (old.resumed_at is None) != (new.resumed_at is None)


def needs_quorum_lease(snapshot: Snapshot, step: Step) -> bool:
    """Whether the step takes a control-plane node past the quorum gate by our own choice."""
    old, new = (bool(r.forced_at or "preDrain" in r.passed) for r in (snapshot.record, step.node.record or EMPTY))
    if not quorum.applies(snapshot.node, snapshot.policy) or old or not new:
        return False
    return not (quorum.gate(snapshot) or timeout.forced_by(snapshot) in (ForcedBy.OPERATOR, ForcedBy.LAST_CALL))


def needs_write_first(stored: Node, step: Step) -> bool:
    """Whether the step's Node must be in the cluster before it is carried out. Mere progress can be written later."""

    def decisions(node: Node) -> object:
        record, causes = node.record or EMPTY, [(c.kind, c.started, c.closed, c.answering) for c in node.causes]
        order = record.rank, record.replicas, record.evictions_land_by
        return node.unschedulable, node.labels, causes, order, record.passed, record.forced_by

    # An empty worker node has nothing left to wait for, even if its Node can no longer be written.
    emptied = step.answer and stored.unschedulable and not stored.control_plane
    return not emptied and decisions(stored) != decisions(step.node)


def may_end_shift(snapshot: Snapshot, step: Step) -> bool:
    """A held drain in which nothing moves needs one pass for each sweep, and not a whole shift."""
    last_call = deadlines_of(snapshot.node, snapshot.policy, snapshot.now).last_call
    surges = (a for a in snapshot.surges.values() if a.removal.surge is Surge.START or a.reply is Reply.PENDING)
    attempts = (*snapshot.attempts.values(), *surges)
    return (
        step.held
        and not (step.heartbeat or step.removals or load_balancers.are_awaited(snapshot))
        and all(b.stuck or b.reason in (Reason.PODS_WAITING, Reason.WORK_RUNNING) for b in step.blockers)
        and all(attempt.reply not in (Reply.PENDING, Reply.ACCEPTED) for attempt in attempts)
        and (not snapshot.record.termination or (snapshot.record.hook_timeout_seconds or 0) >= _SLOW_HOOK)
        and not causes.near(last_call, snapshot.now)
    )
