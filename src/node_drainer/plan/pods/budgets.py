"""What the budgets mean for the order of evictions. The API server enforces them."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from node_drainer.model.clock import stamp
from node_drainer.model.cluster import Budget, Pod
from node_drainer.model.outcome import Blocker, Reason
from node_drainer.model.removal import Reply
from node_drainer.plan import causes
from node_drainer.plan.pods.verdicts import overdue_at, verdict
from node_drainer.plan.snapshot import Snapshot


def is_refused(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether an eviction would be refused now: by a budget, or as the last one was if no other is on its way."""
    last = snapshot.attempts.get(pod.uid)
    return bool(last and last.reply is Reply.REFUSED) or any(b.refuses(pod) for b in snapshot.budgets_of(pod))


def never_opens(snapshot: Snapshot, pod: Pod, budget: Budget) -> bool:
    """Whether it would refuse even with every pod Ready. One that Kubernetes cannot count expects none."""
    most = budget.expected + pod.surged
    if budget.counts_pods:
        workload, pods = snapshot.workloads.get(str(pod.workload)), (*snapshot.pods, *snapshot.elsewhere)
        most = budget.expected - sum(budget.selects(other) for other in pods if _is_surplus(other, snapshot.now))
        if workload:
            most = max(most + max(0, workload.replicas - workload.made), (workload.replicas + 1) * pod.surged)
    return budget.needed >= most or not budget.expected


def _is_surplus(pod: Pod, now: datetime) -> bool:
    """Whether it stays without ever being Ready again. Only a ReplicaSet replaces a pod that is still terminating."""
    return pod.finished or (pod.controller == "ReplicaSet" and (overdue_at(pod) or now) < now)


def without_room(snapshot: Snapshot, pods: Iterable[Pod]) -> set[str]:
    """The UIDs of those Ready pods, taken in this order, for which their budget has no room."""
    taken, found = Counter[str](), set()
    for pod in (pod for pod in pods if pod.serving and not snapshot.asked(pod)):
        last = snapshot.attempts.get(pod.uid)
        for budget in snapshot.budgets_of(pod):
            taken[budget.uid] += 1
            refused = last and last.reply is Reply.BUDGET and last.removal.budget_version == budget.version
            found |= {pod.uid} if refused or taken[budget.uid] > budget.allowed else set()
    return found


def short_of_time(snapshot: Snapshot) -> dict[str, datetime]:
    """The other nodes that are within two minutes of a hard deadline, unless this one is too."""
    now, draining = snapshot.now, (peer for peer in snapshot.peers.values() if peer.state == "draining")
    if causes.near(snapshot.deadlines.hard, now):
        return {}
    deadlines = {peer.name: causes.hard_deadline(peer, now) for peer in draining}
    return {name: at for name, at in deadlines.items() if at and at > now and causes.near(at, now)}


def reserved(snapshot: Snapshot) -> dict[str, Blocker]:
    """A budget that several nodes need goes to the nearest deadline. Gives a blocker for each such budget's UID."""
    hurried, found = short_of_time(snapshot) if snapshot.budgets else {}, {}
    pods = (pod for pod in snapshot.elsewhere if pod.node in hurried and pod.serving)
    for pod in sorted(pods, key=lambda pod: hurried[str(pod.node)], reverse=True):
        node, at = snapshot.peers[str(pod.node)], hurried[str(pod.node)]
        if verdict(pod, node, snapshot.policy.for_labels(node.labels), snapshot.now).behavior == "Evict":
            for budget in snapshot.budgets_of(pod):
                message = f"budget {budget.key} is left to node {pod.node}, which AWS takes at {stamp(at)}"
                found[budget.uid] = Blocker(Reason.BUDGET_RESERVED, budget.key, message, at)
    return found
