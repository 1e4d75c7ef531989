"""The state of the cluster and the AWS account, as a cycle's decisions see it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from node_drainer.model import names, pause
from node_drainer.model.cloud import HALTING, Group, Instance, Member, Template
from node_drainer.model.cluster import DaemonSet, Node, Pod
from node_drainer.plan import causes
from node_drainer.plan.snapshot import ControlPlane
from node_drainer.policy.drain_policy import Policies
from node_drainer.policy.node_cycle import Call, Cycle, CycleStatus, Target

CYCLE_TAG = f"{names.DOMAIN}/cycle"
SURGED_TAG = f"{names.DOMAIN}/surged-at"


@dataclass(frozen=True)
class Lookups:
    """These facts cost a request each and few decisions need them, so they are read on demand."""

    pods: Callable[[str], Sequence[Pod]]
    pod: Callable[[str], Pod | None]
    has_ordinal: Callable[[str], bool]
    daemon_sets: Callable[[], Sequence[DaemonSet]]
    stale_pods: Callable[[], Sequence[Pod]]
    control_plane: Callable[[], tuple[Sequence[Node], Sequence[Pod]]]
    instances: Callable[[Sequence[str]], Mapping[str, Instance]]
    refreshing: Callable[[str], bool]
    resolved: Callable[[Template], Template]
    warm_pool: Callable[[str], Sequence[Member]]


@dataclass(frozen=True)
class Observed:
    now: datetime
    nodes: Sequence[Node]
    groups: Mapping[str, Group]
    policies: Policies
    lookup: Lookups
    other_cycles: Sequence[Cycle] = ()
    instances: Mapping[str, Instance] = field(default_factory=dict)
    """The EC2 instances of the cycle's targets."""
    unread: Mapping[str, str] = field(default_factory=dict)
    """For each target whose zone EC2 does not answer for, the cause. Nothing is decided for it meanwhile."""
    refused: Mapping[tuple[str, Call], str] = field(default_factory=dict)
    """The error of each call that AWS has refused in this sweep, by the target's instance id and the call."""

    @cached_property
    def node_of(self) -> dict[str | None, Node]:
        return {node.instance_id: node for node in sorted(self.nodes, key=lambda node: node.precedence)}

    @cached_property
    def members(self) -> dict[str | None, Member]:
        """The groups' instances by id, except those that are on their way out of their group."""
        listed = (member for group in self.groups.values() for member in group.members)
        return {member.id: member for member in listed if not member.state.startswith(("Terminat", "Warmed", "Detach"))}

    def gone(self, target: Target) -> bool:
        """Whether the target's Node is deleted, or its instance is shutting down or has left its group."""
        node, instance = self.node_of.get(target.instance_id), self.instances.get(target.instance_id)
        if node is None or target.instance_id not in self.members:
            return True
        return instance.state in HALTING if instance else not node.ready

    def awaits_hooks(self, target: Target) -> bool:
        """Whether the target's instance is being terminated, and has not got past its hooks."""
        group = self.groups.get(target.group)
        return bool(group and any(each.id == target.instance_id and each.awaits_hooks for each in group.members))

    def in_standby(self, target: Target) -> bool:
        return self.members[target.instance_id].state == "Standby"

    def ran_out(self, start: datetime | None, limit: int) -> bool:
        """Not counting the time in which the cluster was paused. No time runs out while that cannot be read."""
        paused, known = pause.spans(self.policies.pauses, self.now), self.policies.pauses is not None
        return known and self.now > pause.after(paused, start or self.now, timedelta(seconds=limit))

    def interrupted(self, node: Node) -> bool:
        return any(not cause.voluntary for cause in causes.active(node, self.now))

    def launch_due(self, group: str) -> bool:
        return group in self.groups and self.groups[group].launch_due

    def replacement_for(self, target: Target, status: CycleStatus) -> str | None:
        """A target keeps its replacement while that lives. Otherwise it gets the new instance that is most like it."""
        claimed = {other.replacement for other in status.nodes if other.instance_id != target.instance_id}
        old = {*status.bystanders.get(target.group, ()), *(other.instance_id for other in status.nodes)}
        free = [m for m in self.members.values() if m.group == target.group and m.counted and m.id not in claimed]
        if any(member.id == target.replacement for member in free):
            return target.replacement
        new = [member for member in free if member.id not in old]
        if own := self.members.get(target.instance_id):
            new.sort(key=lambda member: (member.weight != own.weight, member.zone != own.zone))
        return new[0].id if new else None

    def blocked_by_policy(self, node: Node) -> str | None:
        """Why the node's DrainPolicy lets no replacement begin now."""
        policy = self.policies.choose(node.labels)
        if policy.load_error:
            return f"the policies cannot be read: {policy.load_error}"
        why = policy.spec.voluntary.closed_because(self.now) if policy.spec.enabled else "it is not enabled"
        return why and f"DrainPolicy {policy.name}: {why}"

    def control_plane(self) -> ControlPlane:
        return ControlPlane(*self.lookup.control_plane(), [each for each in self.groups.values() if each.control_plane])
