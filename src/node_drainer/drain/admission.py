"""Decides whether a notice is ours and real, records its cause, and cordons if the drain starts now."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from math import inf

from node_drainer.drain.context import Context
from node_drainer.drain.lifecycle_hook import LifecycleHooks
from node_drainer.drain.resolver import NodeResolver
from node_drainer.kube.api import TIMEOUT, WRITE_TIMEOUT
from node_drainer.model import names
from node_drainer.model.clock import seconds
from node_drainer.model.cloud import Instance
from node_drainer.model.cluster import Node
from node_drainer.model.errors import Conflict, Denied, DrainerError, Unavailable
from node_drainer.model.notice import LifecycleAction, Notice
from node_drainer.model.outcome import Blocker, Outcome, Result
from node_drainer.model.record import Cause, Kind
from node_drainer.plan import causes
from node_drainer.plan.availability import on_cordon
from node_drainer.plan.causes import heartbeats, records
from node_drainer.plan.phase import in_progress, result_of
from node_drainer.policy.drain_policy import Action, Policies, Policy
from node_drainer.telemetry import log

NOT_PENDING = "the lifecycle action is not pending"


@dataclass
class Admission:
    """A notice, what we have learnt about it, and what is left for the controller to do."""

    notice: Notice
    instance: Instance | None = None
    node: Node | None = None
    policy: Policy = field(default_factory=Policy)
    policies: tuple[Policies, datetime] | None = None
    """Those that `policy` was chosen from, and when they were read."""
    pending_at: datetime | None = None
    """When a heartbeat showed that the notice's lifecycle action waits."""
    recorded: bool = False
    unsaved: Node | None = None
    """The Node with the cause and the cordon, if they could not be written."""
    write_error: str | None = None
    releases: list[LifecycleAction] = field(default_factory=list)
    """The lifecycle actions to complete without a drain."""
    needs_worker: bool = False
    result: Result | Exception = field(default_factory=Exception)
    """It is no Result until something is decided, so a notice that is left undecided counts as failed."""

    @property
    def group(self) -> str | None:
        return self.notice.action.group if self.notice.action else self.instance.group if self.instance else None

    @property
    def reason(self) -> str:
        return self.result.reason if isinstance(self.result, Result) else str(self.result)

    def ends(self, outcome: Outcome, reason: str, blockers: tuple[Blocker, ...] = ()) -> None:
        self.result = Result(outcome, reason, self.notice.instance_id, self.node.name if self.node else None, blockers)

    def release(self, action: LifecycleAction, why: str) -> None:
        self.releases = [action]
        self.ends(Outcome.RELEASED, why)


def admit(ctx: Context, admission: Admission, resolver: NodeResolver) -> None:
    notice, cause, action = admission.notice, admission.notice.cause, admission.notice.action
    if action and not ctx.settings.owns_hook(action.hook):
        return admission.ends(Outcome.IGNORED, f"lifecycle hook {action.hook} is not ours")
    if cause and cause.kind is not Kind.STATE_CHANGE and (why := causes.why_stale(cause, None, ctx.clock.now())):
        return admission.ends(Outcome.IGNORED, why)
    admission.instance, admission.node, why = resolver.resolve(notice)
    # A wait for EC2 must not use up the moments in which we ask again for the policies, a heartbeat or the cordon.
    ctx = replace(ctx, started_at=resolver.waited_until or ctx.started_at)
    if why:
        return admission.ends(Outcome.IGNORED, why)
    if node := admission.node:
        node.require_known_version()
        admission.policies = (policies := ctx.kube.policies()), ctx.clock.now()
        admission.policy = policies.choose(node.labels)
        if policies.load_error_may_pass and ctx.just_started():  # The true one may leave the node to another drainer.
            raise Unavailable(str(policies.load_error))
    policy = admission.policy
    if policy.why_disabled:
        return admission.ends(Outcome.IGNORED, policy.why_disabled)
    if action:
        _check_lifecycle_action(ctx, admission, action)
    elif notice.resume and _find_waiting_hook(ctx, admission, resolver):
        return None
    elif not node:
        admission.ends(Outcome.IGNORED, "it has no Node in this cluster")
    elif notice.resume and on_cordon.applies(node, policy, ctx.clock.now()):
        admission.ends(Outcome.CORDONED, "someone else has cordoned it, and the policy says drain.surge.onCordon")
        admission.needs_worker = True
    elif not cause and names.STATE not in node.labels and names.RECORD not in node.annotations:
        admission.ends(Outcome.IGNORED, "nothing calls for a drain")
    elif not cause:
        admission.result, admission.needs_worker = result_of(node, ctx.clock.now()), True
    elif owner := causes.left_to(node, cause.kind):
        admission.ends(Outcome.IGNORED, f"the node belongs to {owner}")
    elif policy.action(cause.kind) is Action.NONE and not (cause.closed and node.record):
        if policy.load_error:  # The true policy may want this event, and it will not come again.
            raise Unavailable(policy.load_error)
        admission.ends(Outcome.IGNORED, f"the policy's action for {cause.kind} is NoAction")
    if node and cause and not isinstance(admission.result, Result):
        _record_cause(ctx, admission, node, cause)
    return None


def _check_lifecycle_action(ctx: Context, admission: Admission, action: LifecycleAction) -> None:
    """Gives the admission a result, unless the action calls for a drain."""
    node, cause, instance_id = admission.node, admission.notice.cause, admission.notice.instance_id
    now = ctx.clock.now()
    if admission.instance and admission.instance.group not in (None, action.group):
        admission.ends(Outcome.IGNORED, f"the instance is not in group {action.group}")
    elif action.warm:
        admission.release(action, "the instance is in a warm pool, and serves nothing")
    elif cause is None:
        admission.needs_worker = True
        admission.ends(Outcome.IGNORED, "its launch hook waits for a Ready node")
    elif node is None:
        admission.release(action, "the instance has no Node")
    elif admission.policy.action(cause.kind) is Action.NONE and not in_progress(node, now):
        admission.release(action, f"the policy's action for {cause.kind} is NoAction")
    elif not admission.pending_at:  # A retried admission sends no second heartbeat.
        try:
            pending = ctx.aws.heartbeat(action.group, action.hook, instance_id, action.token)
            admission.pending_at = now if pending else None
        except (Unavailable, Denied) as error:
            # Throttling must not delay the cordon for a new event. An old one may be a replay, and is worth a moment.
            if isinstance(error, Unavailable) and now - cause.at > seconds(60) and ctx.just_started():
                raise
            pending = isinstance(error, Unavailable) or bool((member := ctx.aws.member(instance_id)) and member.leaving)
            log.warning("going on without proof that the hook waits", node=node.name, error=str(error))
        if not pending:
            admission.ends(Outcome.IGNORED, NOT_PENDING)


def _find_waiting_hook(ctx: Context, admission: Admission, resolver: NodeResolver) -> bool:
    """Asks the group what no event has told us: whether the instance waits on a hook of ours."""
    node, instance_id, now = admission.node, admission.notice.instance_id, ctx.clock.now()
    if (node and node.record and node.record.termination) or (admission.instance and not admission.instance.group):
        return False
    try:
        member = ctx.aws.member(instance_id)
        hooks = ctx.hooks(member.group) if member and (member.leaving or member.launching) else []
    except Unavailable:
        if node and in_progress(node, now):
            return False  # That drain cannot wait, and the next sweep asks again.
        raise
    releases, resume = [], admission.notice
    for hook in sorted(hooks, key=lambda hook: hook.launch):
        if member and member.may_wait_on(hook):
            warm = member.state == "Warmed:Terminating:Wait" or (hook.launch and member.state.startswith("Warmed:"))
            cause = None if hook.launch else heartbeats.found_waiting(node, admission.instance, hook, now)
            action = LifecycleAction(member.group, hook.name, launch=hook.launch, warm=warm)
            found = Admission(replace(resume, cause=cause, action=action, resume=False))
            admit(ctx, found, resolver)
            releases += found.releases
            if found.needs_worker or found.releases:  # We go on as if that action's own event had come.
                vars(admission).update(vars(found), releases=releases)
            if found.needs_worker:
                break
    return admission.notice is not resume


def _record_cause(ctx: Context, admission: Admission, node: Node, cause: Cause) -> None:
    def add(node: Node) -> Node:
        return records.add_cause(node, cause, admission.policy, ctx.clock.now(), admission.pending_at)

    now = ctx.clock.now()
    left = (cause.deadline - now).total_seconds() if cause.deadline and not cause.voluntary else inf
    hooks = LifecycleHooks(ctx, admission.notice.instance_id, admission.group)
    try:  # The cordon is worth a third of the time that there is.
        with hooks.kept_waiting(node, admission.pending_at):
            after = admission.node = ctx.nodes.update(node, add, min(WRITE_TIMEOUT, max(TIMEOUT, left / 3)))
    except DrainerError as error:
        drains = (after := add(node)).state == "draining" and in_progress(after, now)
        if not drains or isinstance(error, Conflict) or (isinstance(error, Unavailable) and ctx.just_started()):
            raise
        admission.unsaved, admission.write_error = after, str(error)
    admission.result, admission.recorded = result_of(after, ctx.clock.now()), True
    admission.needs_worker = bool(after.record and after.record.started_at)
    if node.causes and not after.causes:
        admission.ends(Outcome.RESTORED, "no cause is left")
