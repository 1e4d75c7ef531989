"""The taint, annotations and drain request that a cycle puts on a Node, and how it takes exactly those off again."""

from collections.abc import Iterator
from datetime import datetime

from pydantic import TypeAdapter

from node_drainer.cycle.observed import Observed
from node_drainer.model import names
from node_drainer.model.cluster import Node, Taint
from node_drainer.model.record import Cause, Kind
from node_drainer.plan.causes import records
from node_drainer.policy.drain_policy import Policies
from node_drainer.policy.node_cycle import Cycle, Target

TAINT = OWNER = f"{names.DOMAIN}/cycle"
RECOVERY = f"{names.DOMAIN}/recovery"
"""As an annotation it holds a rollback's last call, and as a label it lets a sweep find that Node cheaply."""
_PROTECTION = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
# This annotation is present only if we changed the autoscaler's, and holds its earlier value.
_PROTECTION_WAS = f"{names.DOMAIN}/scale-down-disabled-was"


def desired(cycle: Cycle, observed: Observed) -> Iterator[tuple[Node, Node]]:
    """Each Node as it is and as it should be: tainted until it is replaced, and claimed while it is worked on."""
    leaving = {target.instance_id for target in cycle.status.nodes if not (target.done or cycle.status.failure)}
    owned = {each for target in cycle.status.active for each in (target.instance_id, target.replacement) if each}
    taint, policies, now = Taint(TAINT, "PreferNoSchedule", cycle.uid), observed.policies, observed.now
    for node in observed.nodes:
        untainted = node.without_taint(TAINT) if tainted_by(node) == cycle.uid else node
        new = node.with_taint(taint) if node.instance_id in leaving else untainted
        yield node, claimed(new, cycle.id) if node.instance_id in owned else unclaimed(new, cycle.id, policies, now)


def owner(node: Node) -> str | None:
    return node.annotations.get(OWNER)


def tainted_by(node: Node) -> str | None:
    """The uid of the cycle whose taint the node has."""
    return next((taint.value for taint in node.taints if taint.key == TAINT), None)


def cause_of(node: Node, cycle_id: str) -> Cause | None:
    return next((cause for cause in node.causes if cause.kind is Kind.CYCLE and cause.id == cycle_id), None)


def holders(node: Node) -> set[str]:
    """The ids of the cycles that own the node or drain it."""
    return {c.id for c in node.causes if c.kind is Kind.CYCLE and not c.closed} | set(filter(None, [owner(node)]))


def claimed(node: Node, cycle_id: str) -> Node:
    """Keeps the cluster autoscaler off the node. Nodes are saved by compare-and-swap, so only one cycle can win."""
    if owner(node):
        return node
    if (was := node.annotations.get(_PROTECTION, "")) != "true":
        node = node.with_annotation(_PROTECTION, "true").with_annotation(_PROTECTION_WAS, was)
    return node.with_annotation(OWNER, cycle_id)


def unclaimed(node: Node, cycle_id: str, policies: Policies, now: datetime) -> Node:
    node = _drain_cancelled(node, cycle_id, policies, now)
    if owner(node) != cycle_id:
        return node
    if (was := node.annotations.get(_PROTECTION_WAS)) is not None:
        node = node.with_annotation(_PROTECTION, was or None).with_annotation(_PROTECTION_WAS, None)
    return node.with_annotation(OWNER, None)


def drain_requested(node: Node, cycle_id: str, observed: Observed) -> Node:
    cause = Cause(kind=Kind.CYCLE, id=cycle_id, at=observed.now)
    return records.add_cause(node, cause, observed.policies.choose(node.labels), observed.now)


def restored(node: Node, cycle_id: str, observed: Observed) -> Node:
    """Cancels the cycle's drain, and uncordons the node if its instance serves. If not, a worker does that later."""
    if not cause_of(node, cycle_id):
        return node
    node = _drain_cancelled(node, cycle_id, observed.policies, observed.now)
    instance, member = observed.instances.get(str(node.instance_id)), observed.members.get(node.instance_id)
    serving = instance and instance.state == "running" and member and member.serving
    return records.restore(node, observed.now) if serving else node


def with_recovery(node: Node, target: Target | None) -> Node:
    text = TypeAdapter(Target).dump_json(target, exclude_defaults=True).decode() if target else None
    return node.with_annotation(RECOVERY, text).with_label(RECOVERY, text and "true")


def _drain_cancelled(node: Node, cycle_id: str, policies: Policies, now: datetime) -> Node:
    if (cause := cause_of(node, cycle_id)) and not cause.closed:
        return records.sync(records.close_cause(node, cause), policies.choose(node.labels), now)
    return node
