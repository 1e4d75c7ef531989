"""Gives voluntary drains their turn."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial

from node_drainer.drain.context import Context
from node_drainer.kube import lease
from node_drainer.model import names
from node_drainer.model.cluster import Condition, Node
from node_drainer.model.errors import Conflict, DrainerError, Unavailable
from node_drainer.model.outcome import Blocker, Reason
from node_drainer.model.record import Cause
from node_drainer.plan import causes
from node_drainer.plan.causes import records, voluntary
from node_drainer.policy.drain_policy import Policies


def start_due(
    ctx: Context, nodes: Sequence[Node], allowed: Callable[[Node, Cause], bool]
) -> Iterator[tuple[Node, DrainerError | None]]:
    """Starts the drains that have a place. Gives each Node as it was written, or with the reason why it was not."""
    policies, now = ctx.kube.policies() if nodes else Policies(), ctx.clock.now
    by_name, tried, leased_at = {node.name: node for node in nodes}, set[str](), None
    all_nodes, pods_on = cache(lambda: list(ctx.kube.nodes())), cache(ctx.kube.pods)
    take_lease = partial(lease.acquired, ctx.kube.api, names.MAINTENANCE_LEASE, names.SOURCE)

    def eligible(node: Node, cause: Cause) -> bool:
        return node.name not in tried and allowed(node, cause)

    with ExitStack() as stack:
        # It goes round again so that a Node that cannot be written takes no place.
        while chosen := voluntary.next_up(list(by_name.values()), policies, all_nodes, pods_on, now(), eligible):
            # Urgent maintenance also starts from its own event, so several invocations can count the places at once.
            if not leased_at and any(causes.urgent(c, policies.choose(node.labels), now()) for node, c in chosen):
                ctx.retry_briefly(lambda: stack.enter_context(take_lease(now())))
                leased_at, by_name = now(), {node.name: node for node in ctx.kube.nodes(names.STATE)}
                continue
            for node, cause in chosen:
                if now() >= ctx.stop_at or (leased_at and now() > leased_at + lease.SAFE_FOR):
                    return
                policy, error = policies.choose(node.labels), None
                by_name[node.name] = records.sync(records.start_cause(node, cause, policy, now()), policy, now())
                try:  # Unlike a drain that must happen, this one can wait a minute if someone else wrote first.
                    node = by_name[node.name] = ctx.nodes.save(node, by_name[node.name])
                except DrainerError as caught:
                    error = caught
                    if not _may_have_started(ctx, node, error):
                        by_name[node.name] = node
                        _report_unwritable(ctx, node, error)
                tried.add(node.name)
                yield node, error


def _may_have_started(ctx: Context, node: Node, error: DrainerError) -> bool:
    """A write with no reply may have landed, so the Node keeps its place unless it is seen to be unchanged."""
    if isinstance(error, Unavailable) and not isinstance(error, Conflict):
        with suppress(DrainerError):
            return (again := ctx.kube.node(node.name)) is not None and again.record != node.record
    return isinstance(error, Unavailable)


def _report_unwritable(ctx: Context, node: Node, error: DrainerError) -> None:
    reason, message = Reason.NODE_WRITE_FAILED, f"its drain cannot start, as the Node cannot be written: {error}"
    if not any(condition.reason == reason for condition in node.conditions):
        ctx.report.blocked(node, [Blocker(reason, "write", message)], held=False)
        with suppress(DrainerError):
            ctx.kube.set_conditions(node, [Condition("Drainable", False, reason, message)], ctx.clock.now())
