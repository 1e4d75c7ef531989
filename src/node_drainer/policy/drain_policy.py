"""DrainPolicy, and the choice of one for a node."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_camel

from node_drainer.model.cloud import SPOT_WARNING
from node_drainer.model.document import Document, checked
from node_drainer.model.pause import Pause, current
from node_drainer.model.record import Kind
from node_drainer.model.selector import Selector
from node_drainer.policy.deletion_hooks import DeletionHooks
from node_drainer.policy.fields import YEAR, Seconds, Share, Switch
from node_drainer.policy.window import Window


class Action(StrEnum):
    # Weakest first.
    NONE = "NoAction"
    CORDON = "Cordon"
    DRAIN = "CordonAndDrain"


class Events(Document):
    auto_scaling_termination: Action = Action.DRAIN
    """An Auto Scaling terminate lifecycle action."""
    spot_interruption: Action = Action.DRAIN
    """A Spot or Capacity Reservation interruption warning."""
    state_change: Action = Action.DRAIN
    """The instance is stopping, stopped, shutting down or terminated."""
    scheduled_change: Action = Action.DRAIN
    """Maintenance announced by AWS Health."""
    rebalance_recommendation: Action = Action.NONE
    """A Spot rebalance recommendation."""


_SETTINGS = {Kind(to_camel(name)): name for name in Events.model_fields}
LONGEST_ANNOTATION = 256
_OwnerKind = Annotated[
    str,
    Field(pattern="^[A-Z][A-Za-z0-9]*$", max_length=63),
    checked("self != 'CronJob'", "the pods of a CronJob belong to a Job; write Job"),
]
_NAMESPACE = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"
# Only the API server refuses other names. It spares the policies that are stored already, so we must still read those.
_Namespace = Annotated[str, Field(json_schema_extra={"pattern": _NAMESPACE})]


class Rule(Document):
    # A newer CRD may have fields that narrow a rule. Without them it would match far more pods than its author meant.
    model_config = ConfigDict(extra="allow")

    pod_selector: Selector = Field(default_factory=Selector)
    """The pods that the rule is for. Empty matches all."""
    namespaces: tuple[_Namespace, ...] = ()
    """Their namespaces. Empty matches all."""
    namespace_selector: Selector | None = None
    """The labels of their namespaces. Unset matches all."""
    owner_kinds: tuple[_OwnerKind, ...] = Field((), max_length=16)
    """The kinds of their controllers, such as Job, StatefulSet or Deployment. Empty matches all."""
    annotations: dict[str, Annotated[str, Field(max_length=LONGEST_ANNOTATION)]] = Field(default={})
    """Annotations that the pods must all have, with these values."""
    behavior: Literal["Evict", "Skip", "Wait"] = "Evict"
    """Evict them, leave them alone, or wait for them to finish."""
    order: int | None = None
    """Their wave, lowest first. Unset: 0, or 200 for DaemonSet pods; 100 more for system-critical pods."""
    on_timeout: Literal["Hold", "Force"] | None = None
    """What the timeout does to these pods. Unset: what drain.onTimeout says."""


class Timed(Switch):
    timeout_seconds: int = Field(300, ge=1, le=YEAR)
    """The longest wait."""


class Surge(Timed):
    timeout_seconds: int = Field(300, ge=1, le=YEAR)
    """After this long a surge counts as failed. The old pod still serves on, unless its rollout may do without it."""
    on_cordon: bool = False
    """On a node that someone else has cordoned, surge and evict the pods whose budget can never open."""


_SKIP_HAS_NO_TIMEOUT = checked(
    "!has(self.onTimeout) || self.behavior != 'Skip'", "a pod that is skipped has no timeout; remove onTimeout"
)


class Drain(Document):
    timeout_seconds: Seconds = 900
    """How long a drain waits for work, or stands still, before onTimeout or the alarm; a rebalance gives up."""
    on_timeout: Literal["Auto", "Force", "Hold", "Abandon"] = "Auto"
    """Auto deletes the refused pods that are replaceable, and holds for the protected ones and for quorum."""
    last_call_seconds: int = Field(35, ge=6, le=3600)
    """How long before a hard deadline forcing starts. Forced pods get 5 s less than this to exit."""
    grace_period_seconds: int = Field(-1, ge=-1, le=YEAR)
    """The most time that a pod gets to exit. -1: each pod's own. 0 counts as 1."""
    evict_unmanaged_pods: bool = True
    """False: a pod without a controller is a blocker."""
    delete_empty_dir_data: bool = True
    """False: a pod with an emptyDir is a blocker."""
    ignore_all_daemon_sets: bool = True
    """False: DaemonSet pods are the last wave."""
    rules: tuple[Annotated[Rule, _SKIP_HAS_NO_TIMEOUT], ...] = Field((), max_length=64)
    """Exceptions for some pods. The first match applies; the pod label node-drainer.io/drain wins over all."""
    keep_serving_seconds: Seconds | None = None
    """The longest that a pod is held for its workload's minimum. Unset: no limit. 0 turns the hold off."""
    surge: Surge = Field(default_factory=Surge)
    """Start the replacement of a Deployment's pod first, if its minimum or its budget holds it."""
    wait_for_replacement: Timed = Field(default_factory=Timed)
    """Before a termination evicts, wait for the capacity that is on its way in the group."""
    load_balancers: Timed = Field(default_factory=Timed)
    """Keep a Local Service's last pod, and the instance, until the node has left its load balancers."""
    exclude_from_load_balancers: bool = True
    """Put the load balancer exclusion label on as soon as that is safe. False also turns loadBalancers off."""
    pre_drain_delay_seconds: Seconds = 0
    """The wait between the cordon and the first eviction."""
    post_drain_delay_seconds: Seconds = 0
    """The wait between the last pod's exit and the hook's answer."""
    volume_detach_seconds: Seconds = 90
    """The longest wait for the evicted pods' volumes to detach."""
    out_of_service_taint: bool = True
    """Taint a Node that is not Ready and whose instance is stopped or terminated, so that its volumes move on."""


def seconds_of(section: Timed) -> int:
    """0 if the section is off."""
    return section.timeout_seconds if section.enabled else 0


class Voluntary(Document):
    lead_seconds: Seconds = 7200
    """How long before maintenance its drain may start."""
    max_drains: Share = "10%"
    """No voluntary drain starts while this many of the policy's nodes are out: a count or a percentage."""
    paused: bool = False
    """True: no voluntary drain starts."""
    window: Window | None = None
    """When voluntary drains may start. Unset: at any time."""

    def closed_because(self, now: datetime) -> str | None:
        if self.paused:
            return "voluntary drains are paused"
        return "the window is shut" if self.window and self.window.enabled and not self.window.is_open(now) else None


class ControlPlane(Document):
    enabled: bool = True
    """Hold a control-plane node's drain while etcd needs it for quorum."""
    members: int | None = Field(None, ge=1, le=99)
    """The configured size of each etcd cluster. Unset: taken from the control-plane groups."""


class DrainingTaint(Switch):
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"
    """With NoExecute, Kubernetes itself deletes the pods at once, past budgets and gates."""


class PolicySpec(Document):
    """How node-drainer treats the nodes that this policy selects."""

    enabled: bool = True
    """False: leave these nodes and their lifecycle hooks to another drainer."""
    priority: int = 0
    """Among matching policies the highest wins, then the first by name."""
    node_selector: Selector = Field(default_factory=Selector)
    """The nodes that the policy is for. Empty matches all."""
    events: Events = Field(default_factory=Events)
    """What to do for each kind of event."""
    drain: Drain = Field(default_factory=Drain)
    """How to drain."""
    voluntary: Voluntary = Field(default_factory=Voluntary)
    """When drains for maintenance, rebalancing and NodeCycles start."""
    deletion_hooks: DeletionHooks = Field(default_factory=DeletionHooks)
    """Annotations put on a Node when its drain starts. Each holds its stage until its owner removes it."""
    control_plane: ControlPlane = Field(default_factory=ControlPlane)
    """The etcd quorum gate."""
    taint: DrainingTaint | None = None
    """Also put the taint node-drainer.io/draining on the node."""


def _surprises(spec: PolicySpec) -> Iterator[str]:
    """What is valid, but will not do what its author most likely meant."""
    drain = spec.drain
    for index, rule in enumerate(drain.rules):
        if rule.model_extra:
            yield (
                f"spec.drain.rules[{index}] matches nothing, since this release does not know "
                f"its field {', '.join(rule.model_extra)}; upgrade the function"
            )
        for name in (name for name in rule.namespaces if not re.fullmatch(_NAMESPACE, name)):
            yield (
                f"spec.drain.rules[{index}] names the namespace {name[:80]!r}, which cannot exist; "
                "list whole names, or use namespaceSelector"
            )
    for name, delay in (("pre", drain.pre_drain_delay_seconds), ("post", drain.post_drain_delay_seconds)):
        if delay > drain.timeout_seconds and drain.on_timeout != "Hold":
            yield (
                f"spec.drain.{name}DrainDelaySeconds ({delay}) is longer than timeoutSeconds, "
                "so every termination runs into its timeout; shorten the delay, or raise the timeout"
            )
    if drain.last_call_seconds >= SPOT_WARNING.seconds and spec.events.spot_interruption is Action.DRAIN:
        yield (
            f"spec.drain.lastCallSeconds ({drain.last_call_seconds}) covers the whole Spot warning, "
            f"so a Spot node is forced at once, past its budgets; for Spot nodes, keep it under {SPOT_WARNING.seconds}"
        )


@dataclass(frozen=True, slots=True)
class Policy:
    name: str = "(defaults)"
    spec: PolicySpec = field(default_factory=PolicySpec)
    load_error: str | None = None
    """Why the policies could not all be read. Nothing is forced or started by choice then."""
    pauses: tuple[Pause, ...] | None = ()
    """The cluster's. None if they could not be read."""
    chosen_from: tuple["Policy", ...] = field(default=(), repr=False)

    def pause(self, now: datetime) -> Pause | None:
        return current(self.pauses, now)

    def for_labels(self, labels: Mapping[str, str]) -> "Policy":
        """The policy of another node."""
        return Policies(self.chosen_from, self.load_error, pauses=self.pauses).choose(labels)

    @property
    def why_disabled(self) -> str | None:
        return None if self.spec.enabled else f"DrainPolicy {self.name} leaves this node to another drainer"

    @property
    def warnings(self) -> list[str]:
        return [f"DrainPolicy {self.name}: {surprise}" for surprise in _surprises(self.spec)]

    def action(self, kind: Kind) -> Action:
        """A cycle and an operator's wish have no setting, and always drain."""
        return getattr(self.spec.events, _SETTINGS[kind]) if kind in _SETTINGS else Action.DRAIN


@dataclass(frozen=True, slots=True)
class Policies:
    found: tuple[Policy, ...] = ()
    load_error: str | None = None
    load_error_may_pass: bool = False
    pauses: tuple[Pause, ...] | None = ()
    """The cluster's, oldest first. None if they could not be read."""
    version: str | None = field(default=None, compare=False)
    """The resourceVersion of the list."""
    retry_after: float = field(default=0, compare=False)

    def pause(self, now: datetime) -> Pause | None:
        """The pause that the cluster is in."""
        return current(self.pauses, now)

    def choose(self, labels: Mapping[str, str]) -> Policy:
        matching = [policy for policy in self.found if policy.spec.node_selector.matches(labels)] or [Policy()]
        best = min(matching, key=lambda policy: (-policy.spec.priority, policy.name))
        return replace(best, load_error=self.load_error, pauses=self.pauses, chosen_from=self.found)
