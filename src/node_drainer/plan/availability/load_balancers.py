"""When a node leaves its load balancers, and what waits until it has.

A Service with externalTrafficPolicy: Local is reached only through the nodes that run its pods. So its last pod here
stays until the node has left, and the node leaves only if another that stays longer takes the traffic.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import chain
from math import inf

from node_drainer.model import names
from node_drainer.model.clock import seconds, stamp
from node_drainer.model.cluster import Node, Pod, Service, Workload
from node_drainer.model.errors import Throttled
from node_drainer.model.outcome import EMPTIED, Blocker, Outcome, Reason, capped
from node_drainer.model.record import EMPTY
from node_drainer.plan import causes, node_changes
from node_drainer.plan.phase import in_progress
from node_drainer.plan.snapshot import Read, Snapshot
from node_drainer.policy.drain_policy import Policy, seconds_of

_OURS = "loadBalancerLabel"
_SETTLED = seconds(3)
_READS = {Read.SERVICES, Read.PEERS, Read.PODS_ELSEWHERE, Read.HOSTS}


def with_label(snapshot: Snapshot, *, forced: bool) -> Node:
    """The Node with the exclusion label on or off. One that someone else has put there is left alone."""
    node, record, labelled = snapshot.node, snapshot.record, is_excluded(snapshot.node)
    if (
        snapshot.gone
        or not label_may_change(node, snapshot.policy, snapshot.now)
        or labelled == _should_leave(snapshot, forced)
    ):
        return node
    # Two workers that each went by what they had read before the other's change would undo each other for ever.
    read_at = snapshot.balancers_at or snapshot.now - _SETTLED
    if record.excluded_at and read_at <= record.excluded_at and (labelled or not forced):
        return node
    record = replace(record, excluded_at=snapshot.now)
    if labelled:
        record = replace(record, changed=tuple(each for each in record.changed if each != _OURS))
        return node.with_label(names.LOAD_BALANCER_LABEL, None).with_record(record)
    target_of = tuple(each.name for each in snapshot.balancers or () if node.instance_id in each.healthy)
    record = replace(record, target_of=target_of)
    return node_changes.with_changes(node.with_label(names.LOAD_BALANCER_LABEL, "true"), record, _OURS)


def _should_leave(snapshot: Snapshot, forced: bool) -> bool:
    record, labelled, balancers = snapshot.record, is_excluded(snapshot.node), snapshot.balancers or ()
    ahead = [peer for peer in snapshot.peers.values() if not _stays(snapshot, peer)]
    leaving = {snapshot.node.instance_id, *(peer.record.instance_id for peer in ahead if peer.record)}
    replaced = any(each.healthy - leaving for each in balancers)
    if record.termination and record.emptied_at and replaced and not _until(snapshot, record.emptied_at):
        return True  # The instance has to go, so the balancers that have other nodes should stop sending to it.
    local = [pod for _, here in local_services(snapshot) for pod in here]
    if labelled and local and all(map(snapshot.asked, local)):
        return True  # An eviction cannot be called back, so the traffic would return to pods that are about to go.
    if not forced and (_READS & snapshot.unread.keys() or (snapshot.policy.load_error and not snapshot.hurried)):
        return labelled
    # An empty node that AWS is about to take does not go back for one balancer, at the cost of the others.
    former = () if replaced and record.emptied_at and snapshot.hurried else record.target_of
    ours = (each for each in balancers if snapshot.node.instance_id in each.healthy or each.name in former)
    last = any(each.healthy <= leaving for each in ours)
    if last or not all(is_served(snapshot, service) for service, _ in local_services(snapshot)):
        return False
    if labelled or forced:
        return True
    if any(last_pods(snapshot)) and not record.freed_at:
        return False
    if snapshot.balancers is not None or not are_read(snapshot):
        return True
    # AWS does not answer. We leave once there is no other way, unless we only wait for our turn as the last of many.
    error, followed = snapshot.unread.get(Read.BALANCERS), len(ahead) < len(snapshot.peers)
    due = record.freed_at or record.emptied_at or record.outcome
    return error is not None and bool(snapshot.hurried or (due and (followed or not isinstance(error, Throttled))))


def wait(snapshot: Snapshot, since: datetime | None, latest: datetime | None, pod: Pod | None = None) -> Blocker | None:
    """Holds a pod, or the answer, while a balancer may send to the instance.

    The wait for another healthy node counts from `since`, and the wait for this one to leave from the label.
    """
    holding = [each.name.rpartition(":")[2] for each in snapshot.balancers or () if each.holds_instance]
    if not are_read(snapshot) or not (holding or snapshot.balancers is None):
        return None
    since, label_at = since or snapshot.now, is_excluded(snapshot.node) and snapshot.record.excluded_at
    blind = snapshot.balancers is None and Read.BALANCERS in snapshot.unread
    until = _until(snapshot, (min(label_at, since) if blind else label_at) if label_at else since)
    if not until or snapshot.now >= (until := min(until, latest or until)):
        return None
    which = ", ".join(capped(holding or ["its load balancers"], 3))
    why = f"the instance may still take traffic from {which}"
    why += " until another node is healthy there" if holding and not is_excluded(snapshot.node) else ""
    message = f"{f'pod {pod.key} stays, since ' if pod else ''}{why}; we wait until {stamp(until)}"
    return Blocker(Reason.LOAD_BALANCER_DRAINING, "load balancers", message, until)


def freed_at(snapshot: Snapshot, *, free: bool) -> datetime | None:
    """It stands for a whole wait, since two workers can differ on whether a pod is free to go."""
    since = snapshot.record.freed_at
    if free and are_read(snapshot):
        return since or snapshot.now
    return since if since and _until(snapshot, since) else None


def needed_here(snapshot: Snapshot, workload: Callable[[Pod], Workload]) -> set[str]:
    """The UIDs of those last pods whose siblings are down, or where the balancer cannot reach them or soon will not.

    Siblings on nodes that leave before this one have not spent their budget yet, but they will. A node that has left
    the balancers is ahead of all others, and gives way to none.
    """
    found = set()
    for service, pod in () if _is_excluded_by_others(snapshot.node) else last_pods(snapshot):
        siblings = _siblings(snapshot, service)
        ahead = sum(not _stays(snapshot, peer) for each in siblings if (peer := snapshot.peers.get(str(each.node))))
        spent = not is_excluded(snapshot.node) and any(0 < each.allowed <= ahead for each in snapshot.budgets_of(pod))
        # A Service can select one pod alone, as for a broker or a primary.
        others = (each for each in chain(snapshot.pods, snapshot.elsewhere) if each.uid != pod.uid)
        several = siblings or (pod.is_replica and workload(pod).replicas > 1 and any(map(service.selects, others)))
        if several and (spent or not is_served(snapshot, service)):
            found.add(pod.uid)
    return found


def in_the_way(snapshot: Snapshot) -> set[str]:
    """The UIDs of the pods that keep the label off while another Service's last pod waits for nothing else."""
    since = None if is_excluded(snapshot.node) or are_awaited(snapshot) else snapshot.record.freed_at
    if not (since and wait(snapshot, since, None) and any(is_served(snapshot, s) for s, _ in last_pods(snapshot))):
        return set()
    found = {pod.uid for service, here in local_services(snapshot) if not is_served(snapshot, service) for pod in here}
    return found if found <= {v.pod.uid for v in snapshot.must_go if v.pod.controller != "DaemonSet"} else set()


def last_pods(snapshot: Snapshot) -> Iterator[tuple[Service, Pod]]:
    """Each Local Service with its last pod to leave this node. A Service has none if the drain leaves one here."""
    waves = {each.pod.uid: each.order for each in snapshot.must_go}
    for service, here in local_services(snapshot):
        last = max(here, key=lambda pod: (pod.ready, waves.get(pod.uid, inf), pod.name))
        if last.uid in waves:
            yield service, last


def local_services(snapshot: Snapshot) -> Iterator[tuple[Service, list[Pod]]]:
    """Each with its pods here that serve. One that must go counts until it does, since it may fail only one probe."""
    for service in (service for service in snapshot.services or () if service.local):
        live = (each for each in snapshot.verdicts if not (each.pod.deletion_at or each.pod.finished))
        if here := [v.pod for v in live if (v.pod.ready or v.behavior != "Skip") and service.selects(v.pod)]:
            yield service, here


def hosts_needed(snapshot: Snapshot) -> set[str]:
    """One node would do for each Local Service. A DaemonSet's has thousands, so we read those of its newest pods."""
    found = set[str]()
    for service, _ in local_services(snapshot):
        newest = sorted(_siblings(snapshot, service), key=lambda pod: pod.created_at, reverse=True)
        hosts = dict.fromkeys(str(pod.node) for pod in newest)
        found.update(
            [name for name in hosts if name not in snapshot.peers or _stays(snapshot, snapshot.peers[name])][:8]
        )
    return found


def label_may_change(node: Node, policy: Policy, now: datetime) -> bool:
    """After a drain it still may, for as long as the node runs on. Each sweep then has a worker look."""
    record = node.record or EMPTY
    if not policy.spec.drain.exclude_from_load_balancers or _is_excluded_by_others(node):
        return False
    cordoned = record.outcome in (Outcome.CORDONED, *EMPTIED) and node.unschedulable and node.ready
    active = causes.active(node, now)
    may_return = record.balancers and all(cause.voluntary for cause in active)
    return in_progress(node, now) or bool(cordoned and active and (may_return or not is_excluded(node)))


def are_read(snapshot: Snapshot) -> bool:
    """Whether we ask AWS. Once a Spot node is labelled, only a Local Service gains from knowing when it has left."""
    node, drain = snapshot.node, snapshot.policy.spec.drain
    unheld = snapshot.hurried and not snapshot.record.termination
    idle = unheld and is_excluded(node) and not any(local_services(snapshot))
    return bool(drain.exclude_from_load_balancers and drain.load_balancers.enabled and node.ready and not idle)


def are_awaited(snapshot: Snapshot) -> bool:
    """Whether their first answer is still to come. A worker stays for it, even with nothing else to do."""
    unknown = snapshot.balancers is None and Read.BALANCERS not in snapshot.unread
    return unknown and are_read(snapshot) and label_may_change(snapshot.node, snapshot.policy, snapshot.now)


def is_excluded(node: Node) -> bool:
    return names.LOAD_BALANCER_LABEL in node.labels


def _is_excluded_by_others(node: Node) -> bool:
    return is_excluded(node) and _OURS not in (node.record or EMPTY).changed


def _stays(snapshot: Snapshot, other: Node) -> bool:
    """Whether a node stays in its balancers for longer than ours. No two draining nodes think so of each other."""

    def order(node: Node, unranked: float) -> tuple[bool, float]:
        record, hard = node.record or EMPTY, causes.hard_deadline(node, snapshot.now)
        drains = record.started_at and record.outcome is not Outcome.CORDONED
        return not causes.near(hard, snapshot.now), (record.rank or unranked) if drains else inf

    gone = is_excluded(other) or (other.record or EMPTY).outcome not in (None, Outcome.CORDONED)
    return not gone and (not (other.record or EMPTY).started_at or order(other, 0) > order(snapshot.node, inf))


def is_served(snapshot: Snapshot, service: Service) -> bool:
    hosts = filter(None, (snapshot.hosts.get(str(pod.node)) for pod in _siblings(snapshot, service)))
    return any(host.ready and not host.being_removed and _stays(snapshot, host) for host in hosts)


def _siblings(snapshot: Snapshot, service: Service) -> list[Pod]:
    return [pod for pod in snapshot.elsewhere if pod.serving and service.selects(pod)]


def _until(snapshot: Snapshot, since: datetime) -> datetime | None:
    return snapshot.until(since, seconds_of(snapshot.policy.spec.drain.load_balancers))
