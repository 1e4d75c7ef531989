"""Whether etcd can spare a control-plane node."""

from math import ceil

from node_drainer.model import names
from node_drainer.model.cloud import Group
from node_drainer.model.cluster import Node, Pod
from node_drainer.model.outcome import Blocker, Reason
from node_drainer.model.record import EMPTY, Kind
from node_drainer.plan.phase import Phase, phase_of
from node_drainer.plan.snapshot import ControlPlane, Snapshot
from node_drainer.policy.drain_policy import Policy


def applies(node: Node, policy: Policy) -> bool:
    return node.control_plane and policy.spec.control_plane.enabled


def gate(snapshot: Snapshot) -> list[Blocker]:
    if not applies(snapshot.node, snapshot.policy):
        return []
    plane = snapshot.control_plane or ControlPlane(error="etcd's members have not been read")
    if error := plane.error or snapshot.cordon_error:  # Other members could not see that this one has passed.
        return [Blocker(Reason.QUORUM_AT_RISK, "etcd", f"quorum cannot be checked: {error}")]
    blockers = []
    for cluster, members in clusters(plane).items():
        others = [name for name in members if name != snapshot.node.name and healthy(plane, name, cluster)]
        staying = [node.name for node in plane.nodes if node.name in others and not _leaving(node)]
        if (size := _size(snapshot, plane, members)) is None:
            why = plane.groups_error or "no group has a control-plane tag"
            message = f'the size of etcd cluster "{cluster}" is unknown ({why}); set controlPlane.members in a policy'
            blockers.append(Blocker(Reason.QUORUM_AT_RISK, cluster, message))
        elif size > 1 and len(staying) <= size // 2:
            message = (
                f'etcd cluster "{cluster}" needs {size // 2 + 1} of its {size} members, and only {len(staying)} others '
                f"are healthy and staying ({', '.join(sorted(staying)) or 'none'}); repair or replace the rest first"
            )
            blockers.append(Blocker(Reason.QUORUM_AT_RISK, cluster, message))
    return blockers


def in_turn(snapshot: Snapshot) -> list[Blocker]:
    """If we passed ahead of an earlier node, our pods would wait for theirs, and it would wait for our etcd member."""
    plane, name = snapshot.control_plane, snapshot.node.name
    if not (plane and all(healthy(plane, name, cluster) for cluster in clusters(plane))):
        return []  # A broken member must be replaced before any other can go.
    ours = {verdict.pod.workload for verdict in snapshot.must_go if verdict.pod.is_replica}
    hosts = {pod.node for pod in snapshot.elsewhere if pod.workload in ours and pod.serving}
    for peer in (peer for peer in snapshot.peers.values() if peer.name in hosts):
        policy, rank = snapshot.policy.for_labels(peer.labels), (peer.record or EMPTY).rank or 0
        waits = phase_of(peer, snapshot.now) is Phase.PRE_DRAIN and applies(peer, policy) and policy.spec.enabled
        if waits and rank < (snapshot.record.rank or 0):
            message = f"control-plane node {peer.name} runs pods of the same workload, and goes first"
            return [Blocker(Reason.QUORUM_AT_RISK, "etcd", message)]
    return []


def before_answer(snapshot: Snapshot) -> list[Blocker]:
    """A drained node's etcd member runs on until the answer, and another can have died since it passed the gate."""
    return gate(snapshot) if snapshot.record.termination else []


def warnings(snapshot: Snapshot) -> list[str]:
    if not (applies(snapshot.node, snapshot.policy) and (plane := snapshot.control_plane)):
        return []
    alone = [cluster for cluster, members in clusters(plane).items() if _size(snapshot, plane, members) == 1]
    return [
        *groups_without_member(plane),
        *(f'etcd cluster "{cluster}" has one member, and goes down with it' for cluster in alone),
    ]


def groups_without_member(plane: ControlPlane) -> list[str]:
    return [
        f'autoScalingGroups[{group.name}]: Forbidden: must have a member in etcd cluster "{cluster}"'
        for group in sorted(plane.groups, key=lambda group: group.name)
        for cluster, members in clusters(plane).items()
        if not any(node.name in members for node in _nodes_of(plane, group))
    ]


def clusters(plane: ControlPlane) -> dict[str, set[str]]:
    """Each etcd cluster's name, and the nodes that run a member."""
    found: dict[str, set[str]] = {}
    for pod in plane.pods:
        if (cluster := _cluster_of(pod)) and pod.node:
            found.setdefault(cluster, set()).add(pod.node)
    return dict(sorted(found.items()))


def healthy(plane: ControlPlane, name: str, cluster: str) -> bool:
    """kOps's etcd pods have no probes, so the Node and its API server must vouch for them."""
    ready = [pod for pod in plane.pods if pod.node == name and pod.ready and not pod.deletion_at]
    return (
        any(node.name == name and node.ready for node in plane.nodes)
        and any(_cluster_of(pod) == cluster for pod in ready)
        and any("kube-apiserver" in (pod.labels.get("k8s-app"), pod.labels.get("component")) for pod in ready)
    )


def _cluster_of(pod: Pod) -> str | None:
    app = pod.labels.get("k8s-app", "")
    if app.startswith("etcd-manager-"):
        return app.removeprefix("etcd-manager-")
    return "etcd" if pod.labels.get("component") == "etcd" else None


def _leaving(node: Node) -> bool:
    record = node.record
    if record is None:
        return node.unschedulable and names.RECORD in node.annotations  # Unreadable, so it may have passed.
    answered = any(cause.kind is Kind.TERMINATION and (cause.ends_at or cause.answering) for cause in record.causes)
    return "preDrain" in record.passed or record.forced_at is not None or answered


def _size(snapshot: Snapshot, plane: ControlPlane, members: set[str]) -> int | None:
    """The configured size. Counting live members would hide a dead one."""
    if size := snapshot.policy.spec.control_plane.members:
        return size
    since = snapshot.record.started_at or snapshot.now

    def seats(group: Group) -> int:
        # A scale-in lowers the desired capacity before the member has gone. A replacement is no further member.
        present = sum(node.name in members and node.created_at <= since for node in _nodes_of(plane, group))
        weight = min((member.weight for member in group.members), default=1)  # Capacity is in units, not instances.
        return max(1, ceil(group.desired / weight), min(present, ceil(group.max_size / weight)))

    return sum(map(seats, plane.groups)) or None


def _nodes_of(plane: ControlPlane, group: Group) -> list[Node]:
    ids = {member.id for member in group.members}
    return [node for node in plane.nodes if node.instance_id in ids]
