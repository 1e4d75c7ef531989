"""A dry run: clients that write nothing, and the plan in place of the controller."""

from collections.abc import Sequence

from node_drainer.aws.account import Aws
from node_drainer.aws.session import Json
from node_drainer.drain.account_cache import AccountCache
from node_drainer.drain.admission import Admission
from node_drainer.drain.cache import NodeCache
from node_drainer.drain.context import Context
from node_drainer.drain.node_store import NodeStore
from node_drainer.model import names
from node_drainer.model.cluster import Node
from node_drainer.model.outcome import Outcome
from node_drainer.plan import causes
from node_drainer.plan.causes import records, voluntary
from node_drainer.plan.preview import preview


class DryRunAws(Aws):
    def heartbeat(self, group: str, hook: str, instance_id: str, token: str | None = None) -> bool:
        return True

    def publish(self, events: Sequence[tuple[str, Json]]) -> list[tuple[str, Json]]:
        return []


class DryRunNodeStore(NodeStore):
    def save(self, old: Node, new: Node, left: Sequence[str] = (), timeout: float = 0) -> Node:
        return new


def plan(ctx: Context, admission: Admission) -> None:
    node, notice, policy, now = admission.node, admission.notice, admission.policy, ctx.clock.now()
    recorded, admission.recorded = admission.recorded, False
    if node and (cause := voluntary.due(node, policy, now)) and causes.urgent(cause, policy, now):
        node = records.sync(records.start_cause(node, cause, policy, now), policy, now)
    if admission.releases:
        admission.ends(Outcome.PLANNED, f"would answer the hook at once: {admission.reason}")
    elif admission.needs_worker and not notice.cause:
        admission.ends(Outcome.PLANNED, admission.reason if notice.action else "would go on with the node's record")
    elif node and recorded and (state := node.labels.get(names.STATE, "")) != "draining":
        would = {"cordoned": "would cordon", "scheduled": "would schedule a drain"}
        admission.ends(Outcome.PLANNED, would.get(state, "would change nothing"))
    elif node and recorded:
        cache = NodeCache(ctx.kube, node, policy, AccountCache(ctx, notice.instance_id, admission.group))
        ctx.retry(lambda: cache.load(ctx.clock.now()), ctx.shift_end())
        snapshot = cache.read(ctx.clock.now())
        blockers = tuple(blocker for stage in preview(snapshot).values() for blocker in stage)
        admission.ends(Outcome.PLANNED, f"would cordon and drain {len(snapshot.must_go)} pods", blockers)
