"""What we know of Kubernetes objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from node_drainer.model import names
from node_drainer.model.errors import BadInput
from node_drainer.model.record import VERSION, Cause, Record, load
from node_drainer.model.selector import Selector


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    effect: str
    value: str | None = None
    added: str | None = None


@dataclass(frozen=True, slots=True)
class Toleration:
    key: str | None = None
    operator: str = "Equal"
    value: str | None = None
    effect: str | None = None

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in (None, taint.key)
            and self.effect in (None, taint.effect)
            and (self.operator == "Exists" or self.value == taint.value)
        )


@dataclass(frozen=True, slots=True)
class Condition:
    type: str
    status: bool
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Node:
    """Planning returns a changed copy, and the adapter writes the difference."""

    name: str
    uid: str
    created_at: datetime
    instance_id: str | None
    version: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    ready: bool = True
    unreachable: bool = False
    boot_id: str | None = None
    volumes_attached: int = 0
    conditions: tuple[Condition, ...] = ()
    """Ours only."""
    unwritable_since: datetime | None = None
    """When a drain began that, by its condition Terminable, cannot write the Node."""
    address: str | None = None
    deleting: bool = False
    ready_changed_at: datetime | None = None

    def is_down(self, now: datetime, patience: timedelta) -> bool:
        """Whether it has not been Ready for that long. A busy kubelet misses a few reports, and then comes back."""
        return not self.ready and (self.ready_changed_at is None or now >= self.ready_changed_at + patience)

    @property
    def state(self) -> str | None:
        return self.labels.get(names.STATE)

    @property
    def being_removed(self) -> bool:
        """Whether someone else is taking it away. A cordon alone does not say so."""
        return self.deleting or any(map(self.has_taint, names.REMOVAL_TAINTS))

    @property
    def record(self) -> Record | None:
        """None if there is none, if it is unreadable, or if it is a newer release's."""
        record = load(self.annotations[names.RECORD]) if names.RECORD in self.annotations else None
        return record if isinstance(record, Record) else None

    @property
    def causes(self) -> tuple[Cause, ...]:
        return record.causes if (record := self.record) else ()

    @property
    def override(self) -> str:
        return "force" if self.keeps_grace else self.annotations.get(names.OVERRIDE, "").strip().lower()

    @property
    def keeps_grace(self) -> bool:
        """Whether its override is a `force` that cuts no pod's grace."""
        return self.annotations.get(names.OVERRIDE, "").strip().lower() == names.FORCE_KEEPING_GRACE

    def require_known_version(self) -> None:
        """Call this before any decision to write: a newer release's record must be left as it is."""
        if isinstance(version := load(self.annotations.get(names.RECORD, "")), int):
            raise BadInput(
                f"node {self.name} has a drain record of version {version}, and this release knows only {VERSION}; "
                f"deploy the newer release again, or remove the annotation {names.RECORD}"
            )

    @property
    def precedence(self) -> tuple[bool, bool, datetime, str]:
        """Of the Nodes that have one instance id, the greatest is the instance's."""
        return self.ready, names.STATE in self.labels, self.created_at, self.name

    @property
    def control_plane(self) -> bool:
        return any(label in self.labels for label in names.CONTROL_PLANE_LABELS)

    @property
    def other_drainer(self) -> str | None:
        """Who else drains this node when AWS interrupts it."""
        if self.labels.get("eks.amazonaws.com/compute-type") == "auto":
            return "EKS Auto Mode"
        if "karpenter.sh/nodepool" in self.labels or "karpenter.sh/provisioner-name" in self.labels:
            return "Karpenter"
        return "an EKS managed node group" if "eks.amazonaws.com/nodegroup" in self.labels else None

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.taints)

    def with_label(self, key: str, value: str | None) -> "Node":
        return self if self.labels.get(key) == value else replace(self, labels=_put(self.labels, key, value))

    def with_annotation(self, key: str, value: str | None) -> "Node":
        return replace(self, annotations=_put(self.annotations, key, value))

    def with_record(self, record: Record | None) -> "Node":
        if record and record == self.record:
            return self
        return self.with_annotation(names.RECORD, record.dump() if record else None)

    def with_cause(self, old: Cause, new: Cause) -> "Node":
        return self.with_record(self.record and self.record.with_cause(old, new))

    def with_taint(self, taint: Taint) -> "Node":
        return self if self.has_taint(taint.key) else replace(self, taints=(*self.taints, taint))

    def without_taint(self, key: str) -> "Node":
        return replace(self, taints=tuple(taint for taint in self.taints if taint.key != key))


def _put(entries: Mapping[str, str], key: str, value: str | None) -> dict[str, str]:
    return {k: v for k, v in entries.items() if k != key} if value is None else {**entries, key: value}


@dataclass(frozen=True, slots=True)
class SurgeMark:
    """Our note on a pod that we took from its ReplicaSet."""

    at: datetime
    was: Mapping[str, str | None]
    """The earlier values of the annotations that we changed."""
    adopted: bool
    """It has an owner."""
    genuine: bool = True
    """It names this very pod, and so was not copied from another."""


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    created_at: datetime
    node: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    controller: str | None = None
    """Its controller's kind."""
    controller_name: str | None = None
    workload: str | None = None
    """Its controller, or its ReplicaSet's Deployment, as messages name it. This is a key, and is never taken apart."""
    workload_kind: str | None = None
    workload_name: str = ""
    annotations: Mapping[str, str] = field(default_factory=dict)
    namespace_labels: Mapping[str, str] | None = None
    """None unless a rule needs them."""
    surge: SurgeMark | None = None
    started_at: datetime | None = None
    ready_at: datetime | None = None
    failed_at: datetime | None = None
    """When it stopped being Ready, if it has been."""
    trouble: str = ""
    """Why it cannot start."""
    version: int = field(default=0, compare=False)
    mirror: bool = False
    pending: bool = False
    initializing: bool = False
    """An init container runs, or has run."""
    finished: bool = False
    ready: bool = True
    critical: bool = False
    grace: int = 30
    deletion_at: datetime | None = None
    """When its grace runs out, once it is terminating."""
    deletion_grace: int = 0
    finalizers: tuple[str, ...] = ()
    claims: tuple[str, ...] = ()
    keeps_data: bool = False
    """It has a claim that outlives it, or is bound to its node."""
    bound_to_node: bool = False
    """It has a writable hostPath, or an EBS volume with no claim."""
    empty_dir: bool = False
    ignores_cordon: bool = False
    completes: bool = False
    """It runs to completion, and is not restarted for ever."""
    stays_until: datetime | None = None
    """For how long an annotation asks that it be left alone."""
    safe_to_evict: bool = False
    port_names: tuple[str, ...] = ()
    probed: bool = False
    """A container has a readiness probe or a startup probe."""
    pre_stop: bool = False
    target_health_gate: bool = False
    strict_spreads: tuple[tuple[str, int], ...] = ()
    """The topologyKey and maxSkew of each required spread that counts a cordoned node."""

    def asks_to_stay(self, now: datetime) -> bool:
        return self.stays_until is not None and now < self.stays_until

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def serving(self) -> bool:
        return self.ready and not self.deletion_at

    @property
    def starting(self) -> bool:
        return not (self.ready or self.failed_at or self.trouble)

    @property
    def is_replica(self) -> bool:
        """Whether it is one of a workload's interchangeable pods, of which some must stay available."""
        return self.workload is not None and self.controller != "DaemonSet" and not self.completes

    @property
    def surged(self) -> bool:
        """Whether a surge has taken it from its ReplicaSet."""
        return self.surge is not None and names.TEMPLATE_HASH not in self.labels

    @property
    def protected(self) -> bool:
        """Whether a delete could cost more than a restart: data, work, or an operator's say in it."""
        replaced = self.controller in ("ReplicaSet", "ReplicationController", "DaemonSet")
        unproved = self.surge is not None and not (self.surge.adopted or self.surge.genuine)
        return self.keeps_data or self.completes or unproved or not replaced


def workload_key(kind: str, namespace: str, name: str | None) -> str:
    return f"{kind} {namespace}/{name}"


@dataclass(frozen=True, slots=True)
class Workload:
    uid: str
    """The `workload` of its pods."""
    replicas: int
    name: str = ""
    made: int = 0
    """The pods that it has, Ready or not."""
    ready: int = 0
    available: int = 0
    selector: Mapping[str, str] = field(default_factory=dict)
    """Its matchLabels."""
    max_unavailable: int = 0
    max_surge: int = 0
    """0 for all but a Deployment that rolls."""
    min_ready_seconds: int = 0
    cannot_create: str = ""
    """Why its controller fails to make pods, as under a full ResourceQuota."""
    retries: float = 0
    """For a Job, how many more of its pods may be evicted before it fails."""


@dataclass(frozen=True, slots=True)
class Claim:
    volume: str | None
    """The PersistentVolume that it is bound to."""
    shared: bool
    """Several nodes can mount it at once."""


@dataclass(frozen=True, slots=True)
class Service:
    uid: str
    namespace: str
    selector: Mapping[str, str]
    local: bool
    """It has externalTrafficPolicy: Local, whatever its type."""
    name: str = ""
    target_type: str = ""
    """`instance` or `ip`, for a LoadBalancer."""
    metrics_only: bool = False
    port_names: frozenset[str] = frozenset()
    """Its target ports, if all are names. A pod that has none of them is no endpoint."""

    @property
    def label(self) -> tuple[str, str, str]:
        return self.namespace, *min(self.selector.items(), default=("", ""))

    def selects(self, pod: Pod) -> bool:
        labelled = bool(self.selector) and self.selector.items() <= pod.labels.items()
        has_port = not self.port_names or not self.port_names.isdisjoint(pod.port_names)
        return pod.namespace == self.namespace and labelled and has_port


@dataclass(frozen=True, slots=True)
class VolumeAttachment:
    uid: str
    node: str
    volume: str
    """The PersistentVolume's name, or for an inline volume the attachment's own."""


@dataclass(frozen=True, slots=True)
class Budget:
    namespace: str
    name: str
    selector: Selector | None
    version: int = 0
    allowed: int = 0
    healthy: int = 0
    needed: int = 0
    expected: int = 0
    evicts_unhealthy: bool = False
    spares_none: bool = False
    """Its spec allows no disruption, however many replicas there are."""
    counts_pods: bool = False
    """With a number for minAvailable, it expects the pods that there are, and not their controllers' replicas."""
    uid: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def label(self) -> tuple[str, str, str]:
        """Its namespace, with the key and value of a label that all its pods have. Both are empty if there is none."""
        return self.namespace, *min(self.selector.match_labels.items() if self.selector else (), default=("", ""))

    def refuses(self, pod: Pod) -> bool:
        """Whether the API server would refuse the pod's eviction now. It asks no budget about a Pending pod."""
        spared = not pod.ready and (self.evicts_unhealthy or self.healthy >= self.needed > 0)
        return self.allowed <= 0 and not (pod.pending or spared)

    def selects(self, pod: Pod) -> bool:
        return pod.namespace == self.namespace and self.selector is not None and self.selector.matches(pod.labels)


@dataclass(frozen=True, slots=True)
class DaemonSet:
    namespace: str
    name: str
    node_selector: Mapping[str, str] | None
    """None if node affinity has a say too, which only the scheduler can judge."""
    tolerations: tuple[Toleration, ...] = ()
    on_delete: bool = False
