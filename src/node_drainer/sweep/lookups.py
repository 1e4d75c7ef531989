"""Asks AWS which instances need a worker although no record says so."""

from collections.abc import Callable, Sequence
from functools import partial

from node_drainer.drain.context import Context
from node_drainer.drain.resolver import InstanceBatch
from node_drainer.model import names
from node_drainer.model.cloud import Group, Member
from node_drainer.model.cluster import Node
from node_drainer.model.errors import DrainerError
from node_drainer.plan import node_changes
from node_drainer.policy.drain_policy import Policies
from node_drainer.sweep.parts import Parts


def resume_stopped(ctx: Context, parts: Parts, nodes: list[Node], policies: Callable[[], Policies]) -> None:
    """Those whose out-of-service taint must go on or come off. A warm pool's parked Nodes cost one call in all."""
    down = {str(n.instance_id): n for n in nodes if not n.ready or n.has_taint(names.OUT_OF_SERVICE_TAINT)}
    batch = InstanceBatch(ctx, down)

    def look() -> None:
        found, failure = [], None
        for instance_id, node in down.items():
            try:
                instance = batch.get(instance_id)
            except DrainerError as error:  # One zone may be disrupted, and the nodes of the others go first.
                failure = error
                continue
            with parts.isolated(f"node {node.name}"):
                policy = policies().choose(node.labels)
                if policy.spec.enabled and node_changes.taint_out_of_service(node, instance, policy, now) != node:
                    found.append(instance_id)
        parts.resume(found)
        if failure:
            raise failure

    with parts.isolated("the stopped nodes"):
        parts.require_time()
        now = ctx.clock.now()
        parts.retry_briefly(look)


def waiting_instances(ctx: Context, parts: Parts, groups: list[Group]) -> list[Callable[[], None]]:
    """A lookup for each group. Warm pools come last, so that slow ones delay no instance that was serving."""

    def look(group: Group, *, warm: bool) -> None:
        with parts.isolated(f"{'the warm pool of ' if warm else ''}group {group.name}"):
            parts.require_time()
            parts.resume(_waiting(ctx, parts, group, ctx.aws.warm_pool(group.name) if warm else group.members))

    return [
        *(partial(look, group, warm=False) for group in groups),
        *(partial(look, group, warm=True) for group in groups if group.warm_pool),
    ]


def _waiting(ctx: Context, parts: Parts, group: Group, members: Sequence[Member]) -> list[str]:
    """Those members that may wait on a hook of ours, and have no worker yet."""
    members = [m for m in members if (m.leaving or m.launching) and m.id not in parts.resumed]
    with parts.isolated(f"the hooks of group {group.name}"):  # If they cannot be read, each worker finds out.
        ours = [hook for hook in ctx.aws.hooks(group.name) if ctx.settings.owns_hook(hook.name)] if members else []
        members = [m for m in members if any(m.launching if hook.launch else m.leaving for hook in ours)]
    return [member.id for member in members]
