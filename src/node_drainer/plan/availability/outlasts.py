"""Which pods can be relied on when another is removed, and when a pod must leave whatever remains.

Pods have one order, and each relies only on later ones. Take the latest pod whose removal has been decided: its read
showed the minimum in later pods, and none of those has been decided, so the minimum stands. The earliest node waits
for nobody, so the drains move.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from math import inf

from node_drainer.model.clock import seconds
from node_drainer.model.cluster import Node, Pod, Workload
from node_drainer.model.outcome import Outcome
from node_drainer.model.record import EMPTY
from node_drainer.plan import causes
from node_drainer.plan.availability import surge
from node_drainer.plan.availability.minimum import is_left_to
from node_drainer.plan.causes import clocks, records
from node_drainer.plan.causes.deadlines import Deadlines, deadlines_of, latest_start
from node_drainer.plan.pods.budgets import is_refused
from node_drainer.plan.pods.verdicts import verdict
from node_drainer.plan.snapshot import Snapshot
from node_drainer.policy.drain_policy import Action, Policy

# Until our own node has a rank it relies on no draining node, and none relies on it.
_OURS_UNRANKED, _THEIRS_UNRANKED = 2.0**64, 0.0
_ANSWER_TAKES = seconds(60)


@dataclass(frozen=True, slots=True)
class Prospect:
    """What is to become of a pod."""

    order: tuple[float, int, str]
    """Its node's rank, its wave and its name. A node that we are not draining comes after all that we are."""
    going: bool = False
    """It is about to go, wherever it stands in the order."""
    leaves_at: datetime | None = None
    budgeted: bool = False
    """It is on a draining node, where a budget of its own and not the order says when it goes."""


def outlasts(other: Prospect, pod: Prospect, now: datetime) -> bool:
    # Of two pods that must both leave soon, the earlier goes first if that gives a replacement the longer time.
    sooner = other.leaves_at and (not pod.leaves_at or other.leaves_at - now < pod.leaves_at - other.leaves_at)
    if other.going or (sooner and causes.near(other.leaves_at, now)):
        return False
    if other.budgeted != pod.budgeted and other.order[0] < inf:
        return other.budgeted
    return other.order > pod.order


def must_leave(pod: Pod, node: Node, policy: Policy, deadlines: Deadlines, now: datetime) -> datetime | None:
    """When the pod stops waiting for its workload, by the policy of its own node. Forcing can come first."""
    limit, since = policy.spec.drain.keep_serving_seconds, (node.record or EMPTY).held_since.get(pod.key, now)
    limited = None if limit is None else clocks.after(node, policy, now, since, limit)
    return min(filter(None, [latest_start(deadlines, policy, pod), limited]), default=None)


def prospects(snapshot: Snapshot, workload: Callable[[Pod], Workload]) -> Callable[[Pod], Prospect]:
    """Gives each pod's prospect, and works out each node's policy and deadlines only once."""
    now, known = snapshot.now, dict[str, Prospect]()

    @cache
    def host(name: str | None) -> tuple[Node, Policy, Deadlines] | None:
        if name == snapshot.node.name:
            return snapshot.node, snapshot.policy, snapshot.deadlines
        if not ((node := snapshot.hosts.get(str(name))) and node.ready) or node.being_removed:
            return None
        return node, (policy := snapshot.policy.for_labels(node.labels)), deadlines_of(node, policy, now)

    def prospect(pod: Pod) -> Prospect:
        if not (found := host(pod.node)):
            return Prospect((inf, 0, pod.name), going=True)
        if pod.uid not in known:
            budgets = snapshot.budgets_of(pod)
            budgeted = bool(budgets) and is_left_to(budgets, pod, workload(pod))
            known[pod.uid] = _prospect(snapshot, pod, budgeted, *found)
        return known[pod.uid]

    return prospect


def _prospect(
    snapshot: Snapshot, pod: Pod, budgeted: bool, node: Node, policy: Policy, deadlines: Deadlines
) -> Prospect:
    now, record, drain, ours = snapshot.now, node.record or EMPTY, policy.spec.drain, node is snapshot.node
    decided, going = verdict(pod, node, policy, now), surge.is_surged(snapshot, pod) or snapshot.asked(pod)
    active = causes.active(node, now)
    # A node that the policy only cordons keeps its pods until AWS comes. If it drains after all, it takes a new rank.
    idle = record.outcome is Outcome.CORDONED and not records.is_evicting(record, now)
    far_off = (c.voluntary and (not causes.near(c.deadline, now) or causes.can_cancel(c, policy, now)) for c in active)
    if not ours and (not record.started_at or (idle and all(far_off))):
        # While Nodes cannot be written, another drain may be unseen. Only waves and names can order the pods then.
        rank = _OURS_UNRANKED if snapshot.unseen else inf
        return Prospect((rank, decided.order, pod.name), going or node.state in ("draining", "drained"))
    # A replica that came back holds its node's answer, once it has been Ready for longer than that can be under way.
    holds = decided.came_back and not budgeted and pod.ready_at and now >= pod.ready_at + _ANSWER_TAKES
    skipped = decided.behavior == "Skip" and not holds
    left_behind = skipped or (active and causes.strongest(active, policy) is not Action.DRAIN)
    ends = [must_leave(pod, node, policy, deadlines, now), deadlines.last_call, record.forced_at]
    ends += [now] if node.override in ("force", "release") else []
    ends += [deadlines.timeout] if (decided.on_timeout or drain.on_timeout) in ("Force", "Abandon") else []
    return Prospect(
        (record.rank or (_OURS_UNRANKED if ours else _THEIRS_UNRANKED), decided.order, pod.name),
        going=bool(going or left_behind or record.outcome or (budgeted and not is_refused(snapshot, pod))),
        leaves_at=min(filter(None, ends), default=None),
        budgeted=budgeted,
    )
