"""drain.surge.onCordon: moves the pods that would hold someone else's drain for good. The Node is never written."""

from collections.abc import Iterable
from datetime import datetime

from node_drainer.model import names
from node_drainer.model.cluster import Budget, Node, Pod
from node_drainer.plan.availability import surge
from node_drainer.plan.availability.holds import Holds
from node_drainer.plan.pods.pod_requests import PodRequests
from node_drainer.plan.snapshot import Snapshot
from node_drainer.policy.drain_policy import Policy


def is_on(policy: Policy) -> bool:
    return policy.spec.enabled and policy.spec.drain.surge.enabled and policy.spec.drain.surge.on_cordon


def applies(node: Node, policy: Policy, now: datetime) -> bool:
    theirs = node.unschedulable and not any(cause.started for cause in node.causes)
    return theirs and is_on(policy) and not (policy.load_error or policy.pause(now))


def is_in_the_way(pod: Pod, budgets: Iterable[Budget], replicas: int | None = None) -> bool:
    """Whether we have surged the pod, or its budget can never open. One that is given back waits for a later try."""
    # While a sibling is being surged, a budget with a number for minAvailable expects that pod too.
    shut = (b for b in budgets if b.selects(pod) and b.allowed <= 0 < b.needed and b.needed in (b.expected, replicas))
    return not pod.deletion_at and (pod.surged or (names.TEMPLATE_HASH in pod.labels and not pod.surge and any(shut)))


def requests(snapshot: Snapshot) -> PodRequests:
    """Surges each such pod, and evicts it once its replacement is available."""
    found, holds, surges = PodRequests(snapshot), Holds(snapshot), surge.Surges(snapshot)
    # A surge opens the budget for a moment, and its watch can show that for longer than the evicted pod is there.
    begun = {last.removal.pod.workload for last in snapshot.surges.values()}
    for verdict in snapshot.must_go:
        pod, workload = verdict.pod, holds.workload(verdict.pod)
        if verdict.behavior != "Evict" or pod.asks_to_stay(snapshot.now):
            continue
        shut = any(budget.needed >= workload.replicas for budget in snapshot.budgets_of(pod))
        follows = shut and pod.workload in begun and not (pod.surge or pod.deletion_at)
        if not (follows or is_in_the_way(pod, snapshot.budgets_of(pod), workload.replicas)):
            continue
        # The node stays in its load balancers, so they would still send to a Local Service's pod when we evicted it.
        local = any(service.local and service.selects(pod) for service in snapshot.services or ())
        if pod.surged and not holds.blocker(pod):
            found.evict(verdict, own_reply=False)
        elif holds.unread(pod):
            found.waiting(pod, f"{holds.unread(pod)} to be readable")
        elif not (local or surge.why_not(snapshot, pod, workload)):
            surges.start(pod, workload, holds.others(pod))
            found.waiting(pod, "its replacement")
    found.wakes.append(holds.wake_at())
    found.removals += surges.removals
    return found
