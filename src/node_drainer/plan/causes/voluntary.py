"""The sweep's decisions: which nodes need a worker, and whose turn it is for a voluntary drain."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cache

from node_drainer.model.clock import seconds, stamp
from node_drainer.model.cluster import Node, Pod
from node_drainer.model.record import Cause, Kind
from node_drainer.plan import causes
from node_drainer.plan.availability.load_balancers import label_may_change
from node_drainer.plan.causes import records
from node_drainer.plan.phase import in_progress
from node_drainer.plan.pods.verdicts import verdict
from node_drainer.policy.drain_policy import Action, Policies, Policy
from node_drainer.policy.fields import share_of


def needs_worker(node: Node, policy: Policy, now: datetime) -> bool:
    """Whether anything could change for a node that has our state label, going by the cluster alone."""
    record = node.record
    if not policy.spec.enabled:
        return False
    if record is None or in_progress(node, now) or records.sync(node, policy, now) != node:
        return True
    if label_may_change(node, policy, now):
        return True
    # A finished drain: its instance may have come back, or its cycle may have gone.
    return node.ready and any(
        causes.is_over(c, node, now) or (c.kind is Kind.CYCLE and c.started) for c in record.causes
    )


def next_up(
    nodes: Sequence[Node],
    policies: Policies,
    all_nodes: Callable[[], Iterable[Node]],
    pods_on: Callable[[str], Sequence[Pod]],
    now: datetime,
    allowed: Callable[[Node, Cause], bool] = lambda *_: True,
) -> list[tuple[Node, Cause]]:
    """The causes to start, urgent and then oldest first. `all_nodes` and `pods_on` are called only if need be."""
    population = cache(lambda: Counter(policies.choose(node.labels).name for node in all_nodes()))
    chosen = {node.name: policies.choose(node.labels) for node in nodes}
    busy = Counter(chosen[node.name].name for node in nodes if _has_a_place(node, now))
    # A node that is down for its maintenance gives up its place among the voluntary drains, but it is still out.
    out = Counter(chosen[node.name].name for node in nodes if _has_a_place(node, now) or _in_maintenance(node))
    waiting = [(node, cause) for node in nodes if (cause := due(node, chosen[node.name], now)) and allowed(node, cause)]
    urgent, starting = {node.name for node, cause in waiting if causes.urgent(cause, chosen[node.name], now)}, []

    def has_room(taken: int, policy: Policy, *, or_half: bool) -> bool:
        share = policy.spec.voluntary.max_drains
        if not taken or (isinstance(share, int) and taken < share):
            return True
        total = population()[policy.name] if or_half or isinstance(share, str) else 0
        return taken < max(share_of(share, total), total // 2 if or_half else 0)

    for node, cause in sorted(waiting, key=lambda pair: (pair[0].name not in urgent, pair[1].at, pair[0].name)):
        policy, needs_place = chosen[node.name], not _has_a_place(node, now)
        if needs_place and node.name not in urgent and not has_room(busy[policy.name], policy, or_half=False):
            continue
        if needs_place and cause.kind is Kind.MAINTENANCE and not has_room(out[policy.name], policy, or_half=True):
            continue
        if not undisruptable(node, cause, policy, pods_on, now):
            starting.append((node, cause))
            busy[policy.name] += needs_place
            out[policy.name] += needs_place
    return starting


def undisruptable(
    node: Node, cause: Cause, policy: Policy, pods_on: Callable[[str], Sequence[Pod]], now: datetime
) -> Pod | None:
    """A pod whose annotation keeps this drain from starting. Maintenance waits for at most half of leadSeconds."""
    waits_until = cause.deadline and cause.deadline - seconds(policy.spec.voluntary.lead_seconds / 2)
    if cause.kind is Kind.CYCLE or policy.action(cause.kind) is not Action.DRAIN or causes.urgent(cause, policy, now):
        return None
    pods = () if waits_until and now >= waits_until else pods_on(node.name)
    asking = (pod for pod in pods if pod.asks_to_stay(now) and not pod.deletion_at)
    return next((pod for pod in asking if verdict(pod, node, policy, now).behavior != "Skip"), None)


def due(node: Node, policy: Policy, now: datetime) -> Cause | None:
    """The node's cause that waits only for a place: urgent maintenance, or else the oldest."""
    if not (policy.spec.enabled and node.record and (record := records.sync(node, policy, now).record)):
        return None
    ready = [
        cause
        for cause in node.record.causes
        if not cause.started and cause in record.causes and policy.action(cause.kind) is not Action.NONE
    ]
    if urgent := [cause for cause in ready if causes.urgent(cause, policy, now)]:
        return urgent[0]
    if policy.load_error or policy.pause(now) or policy.spec.voluntary.closed_because(now):
        return None
    ready = [c for c in ready if not c.cancelled and (c.deadline is None or now >= causes.due_at(c, policy))]
    return min(ready, key=lambda cause: cause.at, default=None)


def _in_maintenance(node: Node) -> bool:
    return any(cause.kind is Kind.MAINTENANCE and cause.started for cause in node.causes)


def _has_a_place(node: Node, now: datetime) -> bool:
    """A node drained by choice keeps its place while it idles, or one notice for a fleet would cordon all of it."""
    idling = any(cause.kind in (Kind.MAINTENANCE, Kind.REBALANCE, Kind.MANUAL) for cause in causes.active(node, now))
    return in_progress(node, now) or (idling and node.ready)


def why_waiting(
    node: Node, policy: Policy, pods_on: Callable[[str], Sequence[Pod]], now: datetime, *, next_up: bool
) -> str:
    """Why a scheduled drain has not started. `next_up` says that the sweep has a place for it."""
    voluntary, whose, synced = policy.spec.voluntary, f"policy {policy.name}", records.sync(node, policy, now)
    if policy.why_disabled:
        return policy.why_disabled
    if next_up or causes.active(synced, now):
        return "the next sweep starts it"
    if not synced.causes:
        return "it is cancelled or over, and the next sweep clears it"
    if not (wanted := [cause for cause in synced.causes if policy.action(cause.kind) is not Action.NONE]):
        return f"{whose} says NoAction for it"
    if any(causes.urgent(cause, policy, now) for cause in wanted):
        return f"half of the nodes of {whose}, or maxDrains if that is more, are out already; it waits for a place"
    if all(cause.cancelled for cause in wanted) and (start := causes.deadline(wanted)):
        return (
            f"its early drain was cancelled, but AWS still takes the instance at {stamp(start)}; "
            f"the drain starts again at {stamp(causes.urgent_at(start, policy))}"
        )
    if paused := policy.pause(now):
        return paused.message
    if policy.load_error:
        return "no voluntary drain starts until the policies can be read"
    if why := voluntary.closed_because(now):
        return f"{why} in {whose}"
    if (due_at := min(causes.due_at(cause, policy) for cause in wanted)) > now:
        return f"it is due at {stamp(due_at)}, by leadSeconds of {whose}"
    if pod := undisruptable(node, wanted[0], policy, pods_on, now):
        return f"pod {pod.key} is annotated not to be disrupted; let it finish, or remove the annotation"
    half = ", or half of its nodes are out" if any(cause.kind is Kind.MAINTENANCE for cause in wanted) else ""
    return f"other drains take up maxDrains ({voluntary.max_drains}) of {whose}{half}"
