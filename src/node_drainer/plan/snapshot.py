"""All that a decision may look at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from functools import cached_property

from node_drainer.model.cloud import Balancer, Group
from node_drainer.model.cluster import Budget, Claim, Node, Pod, Service, Workload
from node_drainer.model.errors import DrainerError
from node_drainer.model.record import EMPTY, Record
from node_drainer.model.removal import Attempt, Reply
from node_drainer.plan import causes
from node_drainer.plan.causes import clocks
from node_drainer.plan.causes.deadlines import Deadlines, latest_start
from node_drainer.plan.pods.verdicts import Verdict
from node_drainer.policy.drain_policy import Policy

NO_AWS = "plan does not ask AWS"


class Read(StrEnum):
    """The reads whose failure holds only what they concern."""

    BUDGETS = "the budgets"
    SERVICES = "the Services"
    NAMESPACES = "the namespaces' labels"
    PEERS = "the other draining nodes"
    HOSTS = "the nodes of the other replicas"
    PODS_ELSEWHERE = "the pods on other nodes"
    WORKLOADS = "the workloads' replicas"
    VOLUME_ATTACHMENTS = "the VolumeAttachments"
    CLAIMS = "the claims' volumes"
    GROUP = "the Auto Scaling group"
    BALANCERS = "the load balancers"


@dataclass(frozen=True, slots=True)
class ControlPlane:
    nodes: Sequence[Node] = ()
    pods: Sequence[Pod] = ()
    """Those nodes' pods in kube-system."""
    groups: Sequence[Group] = ()
    groups_error: str | None = None
    """Why the groups could not be read."""
    error: str | None = None
    """Why the gate cannot be judged, or passed, just now."""


@dataclass(frozen=True)
class Snapshot:
    node: Node
    policy: Policy
    now: datetime
    pods: Sequence[Pod] = ()
    verdicts: Sequence[Verdict] = ()
    deadlines: Deadlines = field(default_factory=Deadlines)
    gone: bool = False
    """The Node has been deleted."""
    budgets: Mapping[str, Sequence[Budget]] = field(default_factory=dict)
    """The budgets that cover each pod, by its UID."""
    attempts: Mapping[str, Attempt] = field(default_factory=dict)
    """This worker's last try for each pod, by its UID."""
    surges: Mapping[str, Attempt] = field(default_factory=dict)
    """The same for the patches of a surge."""
    control_plane: ControlPlane | None = None
    rank: int | None = None
    """The resourceVersion of the cordoned Node, as it was before this worker read any pod."""
    peers: Mapping[str, Node] = field(default_factory=dict)
    """The metadata of the other Nodes that have our state label, by name. They are read only when they matter."""
    hosts: Mapping[str, Node | None] = field(default_factory=dict)
    """The Nodes of the pods that we may rely on, by name. No pod counts before its Node has been read."""
    elsewhere: Sequence[Pod] = ()
    """Pods that share a workload, a budget or a Service with one here, and are not on this node."""
    workloads: Mapping[str, Workload] = field(default_factory=dict)
    """The controllers of Kubernetes' own kinds, by the `workload` of their pods."""
    services: Sequence[Service] | None = None
    group: Group | None = None
    joining: str | None = None
    """An instance of that group whose Node has yet to be Ready."""
    shutting_down: bool = False
    """No group wants an instance, and no worker node stays."""
    balancers: Sequence[Balancer] | None = ()
    balancers_at: datetime | None = None
    """The cluster's, and when their reading began. None until all have been read."""
    attached: Sequence[str] = ()
    """The PersistentVolumes that have a VolumeAttachment on this node."""
    claims: Mapping[tuple[str, str], Claim | None] = field(default_factory=dict)
    """The claims that have been read, by namespace and name."""
    cordon_error: str | None = None
    """Why the cordon is not in the cluster, if a hard deadline makes us go on without it."""
    unseen: bool = False
    """Other drains cannot see this one, since its cordon or its state label could not be written."""
    unread: Mapping[Read, DrainerError] = field(default_factory=dict)
    """What could not be read, and why."""

    @property
    def warnings(self) -> list[str]:
        return [*self.policy.warnings, *(f"{what} cannot be read: {error}" for what, error in self.unread.items())]

    @property
    def timed_out(self) -> bool:
        return self.deadlines.timeout is not None and self.now >= self.deadlines.timeout

    @property
    def overdue(self) -> bool:
        """Whether the drain is past its timeout, whatever its cause."""
        return self.deadlines.waits_end is not None and self.now >= self.deadlines.waits_end

    @cached_property
    def record(self) -> Record:
        return self.node.record or EMPTY

    @cached_property
    def must_go(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.behavior != "Skip"]

    @cached_property
    def came_back(self) -> list[Pod]:
        """The replicas that go with the instance, so that the answer is their removal."""
        return [v.pod for v in self.verdicts if v.came_back and v.pod.is_replica]

    @cached_property
    def leaving(self) -> list[Pod]:
        return [*(verdict.pod for verdict in self.must_go), *self.came_back]

    @property
    def hurried(self) -> bool:
        """Whether a hard deadline is at most two minutes away."""
        return causes.near(self.deadlines.hard, self.now)

    def budgets_of(self, pod: Pod) -> Sequence[Budget]:
        return self.budgets.get(pod.uid, ())

    def latest_start(self, pod: Pod) -> datetime | None:
        return latest_start(self.deadlines, self.policy, pod)

    def is_operated(self, pod: Pod) -> bool:
        """Whether its controller is of a kind that we do not read, so that only its pods tell its size."""
        return pod.is_replica and not (pod.surged or pod.workload in self.workloads or Read.WORKLOADS in self.unread)

    def asked(self, pod: Pod) -> bool:
        """Whether a removal has been sent that may well succeed."""
        if (last := self.attempts.get(pod.uid)) is None:
            return False
        sent = last.reply is Reply.PENDING and last.before is not Reply.REFUSED
        deleting = last.removal.delete and last.reply not in (Reply.REFUSED, Reply.BUSY)
        return sent or deleting or last.reply is Reply.ACCEPTED

    def needs_delete(self, pod: Pod) -> bool:
        """Whether the drain has timed out, and the pod's eviction was refused or its delete has been sent."""
        last = self.attempts.get(pod.uid)
        return last is not None and (last.refused or last.removal.delete) and self.timed_out

    def after(self, start: datetime, length: float) -> datetime:
        """When a wait of `length` seconds ends. Its clock stands still while the drain is paused."""
        return clocks.after(self.node, self.policy, self.now, start, length)

    def until(self, since: datetime | None, length: float) -> datetime | None:
        """The same, or None once it has ended. With no `since`, it begins now."""
        until = self.after(since or self.now, length)
        return until if length and self.now < until else None

    def says(self, does: str, would: str) -> str:
        """The words for a message. A plan for a node that is not draining says what would happen."""
        return does if self.record.started_at else would

    def with_node(self, node: Node) -> "Snapshot":
        return self if node is self.node else replace(self, node=node)

    def with_record(self, record: Record) -> "Snapshot":
        return self.with_node(self.node.with_record(record))
