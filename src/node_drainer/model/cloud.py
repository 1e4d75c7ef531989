"""What we know of AWS objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from node_drainer.model import names

Answer = Literal["CONTINUE", "ABANDON"]
HALTING = ("stopping", "stopped", "shutting-down", "terminated")
_TERMINATE_WAITS = ("Terminating:Wait", "Warmed:Terminating:Wait", "Warmed:Pending:Wait", "ReplacingRootVolume:Wait")
SPOT_WARNING = timedelta(seconds=120)


@dataclass(frozen=True, slots=True)
class Instance:
    id: str
    state: str
    dns_name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    launched_at: datetime | None = None

    @property
    def group(self) -> str | None:
        return self.tags.get("aws:autoscaling:groupName")


@dataclass(frozen=True, slots=True)
class Template:
    id: str
    version: str


@dataclass(frozen=True, slots=True)
class Member:
    """An instance as its Auto Scaling group sees it."""

    id: str
    group: str
    state: str
    zone: str = ""
    template: Template | None = None
    weight: int = 1
    """The units of its group's desired capacity, minimum and maximum that it counts for."""

    @property
    def leaving(self) -> bool:
        """Whether a terminate hook may be waiting. A launch into a warm pool shares one of these states."""
        return self.state in _TERMINATE_WAITS

    @property
    def awaits_hooks(self) -> bool:
        """Whether it is on its way out of service, and its terminate hooks are still to come or may be waiting."""
        return self.leaving or self.state == "Terminating"

    @property
    def launching(self) -> bool:
        return self.state in ("Pending:Wait", "Warmed:Pending:Wait")

    def may_wait_on(self, hook: "Hook") -> bool:
        return self.launching if hook.launch else self.leaving

    @property
    def counted(self) -> bool:
        """Whether it counts towards its group's desired capacity."""
        return self.state.startswith(("Pending", "InService", "ReplacingRootVolume"))

    @property
    def serving(self) -> bool:
        return self.state in ("InService", "Standby")


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    min_size: int
    max_size: int
    desired: int
    tags: Mapping[str, str] = field(default_factory=dict)
    members: tuple[Member, ...] = ()
    templates: tuple[Template, ...] = ()
    """Its launch template, and those of a mixed instances policy's overrides."""
    warm_pool: bool = False
    load_balanced: bool = False
    suspended: tuple[str, ...] = ()
    weighted: bool = False
    """Whether its sizes count units and not instances."""
    retains: bool = False
    """Whether it keeps an instance whose terminate hook ends with ABANDON."""

    @property
    def clusters(self) -> list[str]:
        """Those whose tag it has."""
        prefix = names.CLUSTER_TAG_PREFIX
        return [tag.removeprefix(prefix) for tag in self.tags if tag.startswith(prefix)]

    @property
    def launch_due(self) -> bool:
        return sum(member.weight for member in self.members if member.counted) < self.desired

    @property
    def control_plane(self) -> bool:
        return any(tag in self.tags for tag in names.CONTROL_PLANE_TAGS)


@dataclass(frozen=True, slots=True)
class Balancer:
    """A target group by its ARN, or a Classic balancer by its name."""

    name: str
    healthy: frozenset[str] = frozenset()
    """The ids of its healthy instances."""
    holds_instance: bool = False
    """It may still send to the instance that we drain."""


@dataclass(frozen=True, slots=True)
class FoundBalancers:
    names: tuple[str, ...]
    at: datetime


@dataclass(frozen=True, slots=True)
class Hook:
    name: str
    launch: bool
    timeout: int
    global_timeout: int
    default_result: str = "ABANDON"


@dataclass(frozen=True, slots=True)
class ScheduledEvent:
    """Maintenance as an instance's status shows it. AWS Health announces the same under another id."""

    id: str
    code: str
    not_before: datetime
    not_after: datetime | None = None
    over: bool = False
