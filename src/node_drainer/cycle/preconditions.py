"""What must hold before a node is started, drained, terminated and counted as done.

Each check returns the reasons to wait. These can change at any time, so every step that relies on a check repeats it.
"""

from collections.abc import Iterator, Sequence

from node_drainer.cycle import drift
from node_drainer.cycle.marks import RECOVERY, owner
from node_drainer.cycle.observed import Observed
from node_drainer.model import names
from node_drainer.model.cloud import HALTING, Group
from node_drainer.model.cluster import Node
from node_drainer.plan.gates import quorum, readiness
from node_drainer.plan.phase import in_progress
from node_drainer.plan.snapshot import Snapshot
from node_drainer.policy.node_cycle import Cycle, CycleSpec, CycleStep, Target

ZONE = "topology.kubernetes.io/zone"


def before_start(target: Target, cycle: Cycle, observed: Observed) -> Iterator[str]:
    """The caller takes only the first reason, so the checks that cost a request come last."""
    if (why := observed.unread.get(target.instance_id)) or observed.gone(target):
        yield why or f"node {target.name} is being terminated, and its lifecycle hooks have not ended"
        return
    node, member = observed.node_of[target.instance_id], observed.members[target.instance_id]
    group = observed.groups[target.group]
    if cycle.spec.paused:
        yield "the cycle is paused"
    if why := observed.blocked_by_policy(node):
        yield why
    if owner(node) not in (None, cycle.id):
        yield f"NodeCycle {str(owner(node)).partition('/')[0]} has node {node.name}"
    for name, other in ((each.name, t) for each in (*observed.other_cycles, cycle) for t in each.status.active):
        if other.control_plane and target.control_plane:
            yield f"control-plane node {other.name} is being replaced"
        elif other.group == target.group and name != cycle.name:
            yield f"NodeCycle {name} is at work in group {group.name}"
        elif other.group == target.group and (other.uncounted or member.state == "Standby"):
            yield f"a node that was in Standby before its turn goes alone, and node {other.name} is in hand"
    yield from suspended(group)
    for each, peer in ((each, observed.node_of[each.id]) for each in group.members if each.id in observed.node_of):
        # A rollback has yet to give up an instance, and pods that moved to that one would keep it.
        if RECOVERY in peer.annotations and (RECOVERY in peer.labels or (peer is node and each.state == "Standby")):
            yield f"node {peer.name} is being put back in service; if it is not, remove its annotation {RECOVERY}"
        # While an instance is Terminating its hook has not fired, so its Node has no record of that yet.
        unannounced = each.state == "Terminating" and peer.ready and not peer.unschedulable
        if unannounced or (observed.interrupted(peer) and (peer is node or in_progress(peer, observed.now))):
            yield f"AWS is taking node {peer.name} of group {group.name}"
    if not member.serving:
        yield f"node {node.name} is {member.state} in group {group.name}"
    if surges(target, cycle.spec, observed) and group.load_balanced:
        absent = {own.instance_id for own in cycle.status.nodes if own.step is CycleStep.SURGING} | {member.id}
        # A replacement is InService long before it can take traffic.
        absent |= {str(own.replacement) for own in cycle.status.nodes if own.step is CycleStep.AWAITING_REPLACEMENT}
        staying = (each.id for each in group.members if each.state == "InService" and each.id not in absent)
        if not any(peer and peer.ready for peer in map(observed.node_of.get, staying)):
            yield f"a surge would leave the load balancer of group {group.name} with no instance"
    if target.control_plane:
        yield from quorum.groups_without_member(plane := observed.control_plane())
        peers = (peer for peer in plane.nodes if peer.name != node.name and peer.instance_id in observed.members)
        yield from (why for peer in peers for why in _etcd_unhealthy(peer, observed))
    if observed.lookup.refreshing(group.name):
        yield f"group {group.name} has an instance refresh under way"
    if why := drift.stale_warm_pool(group.name, observed):
        yield why


def suspended(group: Group, processes: Sequence[str] = ("Launch", "AddToLoadBalancer")) -> list[str]:
    """Without these processes, an instance that leaves the group, or the group's load balancer, has no successor."""
    off = (p for p in processes if p in group.suspended and (p != "AddToLoadBalancer" or group.load_balanced))
    return [f"group {group.name} has its {process} process suspended; resume it" for process in off]


def before_drain(target: Target, cycle: Cycle, observed: Observed) -> list[str]:
    if not observed.in_standby(target):
        return suspended(observed.groups[target.group])
    unready = during_drain(target, cycle, observed)
    return unready if unready or target.control_plane else _alone_in_zone(target, cycle, observed)


def during_drain(target: Target, cycle: Cycle, observed: Observed) -> list[str]:
    surged = observed.in_standby(target) and not (target.control_plane or observed.gone(target))
    return _replacement_unready(target, cycle, observed) if surged else []


def before_termination(target: Target, cycle: Cycle, observed: Observed) -> list[str]:
    in_service = not (observed.gone(target) or observed.in_standby(target))
    unmet = suspended(observed.groups[target.group]) if in_service else during_drain(target, cycle, observed)
    return unmet or (_quorum_at_risk(target, observed) if target.control_plane else [])


def before_done(target: Target, cycle: Cycle, observed: Observed) -> list[str]:
    unready = []
    for key in target.stateful_pods:
        # A missing pod was either scaled away, or is waiting for a pod with a lower ordinal.
        pod = observed.lookup.pod(key)
        if (not pod.ready or pod.deletion_at) if pod else observed.lookup.has_ordinal(key):
            unready.append(f"pod {key} is not Ready again")
    return _replacement_unready(target, cycle, observed) or unready


def surges(target: Target, spec: CycleSpec, observed: Observed) -> bool:
    """A control-plane node never surges, because its replacement needs its etcd volumes."""
    in_service = observed.members[target.instance_id].state == "InService"
    return spec.strategy == "Surge" and not target.control_plane and in_service


def _replacement_unready(target: Target, cycle: Cycle, observed: Observed) -> list[str]:
    group = observed.groups.get(target.group)
    # With weights, one instance may be replaced by several or by none. The desired capacity is the only measure then.
    if group and (target.uncounted or group.weighted):
        short = _capacity_short(target, group, cycle, observed)
        if short or target.uncounted or not target.control_plane:
            return short
    if target.replacement is None:  # A group that was scaled in meanwhile will launch none.
        return [_none_launched(target)] if observed.launch_due(target.group) else []
    if unready := _instance_unready(target.replacement, cycle, observed):
        return unready
    if owner(node := observed.node_of[target.replacement]) != cycle.id:
        return [f"claiming its replacement {node.name}"]
    return _etcd_unhealthy(node, observed) if target.control_plane else []


def _capacity_short(target: Target, group: Group, cycle: Cycle, observed: Observed) -> list[str]:
    """Why the group has fewer Ready units than it desires. A scale-out since the node's turn came does not count."""
    # If it was in Standby already, any instance may be the one that took its place, so all of them are checked.
    old = () if target.uncounted else cycle.status.bystanders.get(group.name, ())
    counted = [each for each in group.members if each.counted]
    unready = {each.id: _instance_unready(each.id, cycle, observed) for each in counted if each.id not in old}
    # A node that still waits for its own replacement is in Standby, but its pods have not been asked to move.
    early = (CycleStep.SURGING, CycleStep.AWAITING_REPLACEMENT)
    waiting = {each.instance_id for each in cycle.status.nodes if each.step in early} - {target.instance_id}
    standing_in = (each for each in group.members if "Standby" in each.state and each.id in waiting)
    units = sum(each.weight for each in (*counted, *standing_in) if not unready.get(each.id))
    if units >= (wanted := min(group.desired, target.desired or group.desired)):
        return []
    reasons = [why for each in unready.values() for why in each] or [_none_launched(target)]
    return [f"group {group.name} has {units} of its {wanted} units of capacity Ready", *reasons]


def _none_launched(target: Target) -> str:
    return f"group {target.group} has launched no replacement yet; see its activity history"


def _instance_unready(instance_id: str, cycle: Cycle, observed: Observed) -> list[str]:
    node, state = observed.node_of.get(instance_id), observed.members[instance_id].state
    if node is None:
        return [f"its replacement {instance_id} has not joined the cluster"]
    if state != "InService" or node.unschedulable:
        return [f"its replacement {node.name} is {'cordoned' if node.unschedulable else state}"]
    return readiness.lacks(node, observed.lookup.pods(node.name), observed.lookup.daemon_sets(), cycle.spec.ready_pods)


def _alone_in_zone(target: Target, cycle: Cycle, observed: Observed) -> list[str]:
    node = observed.node_of[target.instance_id]
    zone = node.labels.get(ZONE)
    if not (zone and (node.volumes_attached or any(pod.claims for pod in observed.lookup.pods(node.name)))):
        return []
    leaving = {other.instance_id for other in cycle.status.active}
    peers = [peer for peer in observed.nodes if peer.labels.get(ZONE) == zone and peer.instance_id not in leaving]
    if any(peer.ready and not peer.unschedulable and not peer.control_plane for peer in peers):
        return []
    return [f"its volumes are bound to zone {zone}, which has no other schedulable node; add one"]


def _etcd_unhealthy(node: Node, observed: Observed) -> list[str]:
    plane = observed.control_plane()
    unhealthy = (cluster for cluster in quorum.clusters(plane) if not quorum.healthy(plane, node.name, cluster))
    return [f'node {node.name} has no healthy member of etcd cluster "{cluster}"' for cluster in unhealthy]


def _quorum_at_risk(target: Target, observed: Observed) -> list[str]:
    """An etcd member runs for as long as its instance does, so this check is made even if the Node is deleted."""
    if (instance := observed.instances.get(target.instance_id)) and instance.state in HALTING:
        return []
    labels, now = dict.fromkeys(names.CONTROL_PLANE_LABELS, ""), observed.now
    node = observed.node_of.get(target.instance_id) or Node(target.name, "", now, target.instance_id, labels=labels)
    snapshot = Snapshot(node, observed.policies.choose(node.labels), now, control_plane=observed.control_plane())
    return [blocker.message for blocker in quorum.gate(snapshot)]
