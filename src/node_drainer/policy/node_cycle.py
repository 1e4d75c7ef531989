"""NodeCycle: a request to replace nodes, and how far it has come."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, WithJsonSchema, with_config

from node_drainer.model.document import Document
from node_drainer.model.selector import Selector
from node_drainer.policy.fields import Seconds, Share, Switch


class ValidationOptions(Document):
    skip_missing_named_nodes: bool = False
    """True: a named node that does not exist is skipped. False: it fails the cycle."""


class Repeat(Switch):
    max_node_age_seconds: Seconds | None = None
    """Also replace nodes older than this."""
    max_failures: int = Field(3, ge=1)
    """Stop after this many failed rounds in a row. Raising it resumes a cycle that has stopped for that reason."""


class CycleSpec(Document):
    """Which nodes to replace, and how."""

    auto_scaling_groups: tuple[str, ...] = ()
    """Only nodes of these groups. Give at least one of autoScalingGroups, nodeSelector and nodeNames."""
    node_selector: Selector = Field(default_factory=Selector)
    """Only nodes with these labels."""
    node_names: tuple[str, ...] = ()
    """Only these nodes."""
    validation_options: ValidationOptions = Field(default_factory=ValidationOptions)
    """How strictly the selection is checked."""
    concurrency: Share = 1
    """How many nodes are replaced at a time: a count or a percentage."""
    strategy: Literal["Surge", "TerminateFirst"] = "Surge"
    """Surge drains a node once its replacement is ready. TerminateFirst drains and terminates it first."""
    method: Literal["Drain", "Wait"] = "Drain"
    """Wait: before the cordon, let the pods finish that ask to stay, by do-not-disrupt or safe-to-evict=false."""
    ready_pods: tuple[Selector, ...] = Field((), max_length=32)
    """Each selector must match a Ready pod on a new node."""
    replacement_timeout_seconds: Seconds = 1200
    """How long a replacement may take to be ready."""
    node_timeout_seconds: Seconds = 10800
    """How long one node may take to drain."""
    paused: bool = False
    """True: no further node is started."""
    repeat: Repeat | None = None
    """Stay, and replace nodes whenever they have drifted or are too old."""

    @property
    def repeats(self) -> Repeat | None:
        """The section `repeat`, if it is on."""
        return self.repeat if self.repeat and self.repeat.enabled else None

    @property
    def selects_nothing(self) -> bool:
        return not (self.auto_scaling_groups or self.node_names) and self.node_selector.empty


class CyclePhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    WATCHING = "Watching"


_Phase = Annotated[CyclePhase, WithJsonSchema({"enum": [each.value for each in CyclePhase], "type": "string"})]


class CycleStep(StrEnum):
    QUEUED = "Queued"
    SURGING = "Surging"
    AWAITING_REPLACEMENT = "AwaitingReplacement"
    AWAITING_PODS = "AwaitingPods"
    DRAINING = "Draining"
    TERMINATING = "Terminating"
    SETTLING = "Settling"
    UNDOING = "Undoing"
    DONE = "Done"
    GONE = "Gone"
    RESTORED = "Restored"
    LEFT_IN_STANDBY = "LeftInStandby"


class Call(StrEnum):
    ENTER_STANDBY = "EnterStandby"
    EXIT_STANDBY = "ExitStandby"
    TERMINATE = "Terminate"
    TERMINATE_SURPLUS = "TerminateSurplus"


@with_config(Document.model_config)
@dataclass(frozen=True)
class Target:
    name: str
    """The old Node."""
    instance_id: str
    """Its instance."""
    group: str
    """Its Auto Scaling group."""
    control_plane: bool = False
    """Whether it is a control-plane node."""
    step: CycleStep = CycleStep.QUEUED
    """Where it stands. Gone: someone else took it before its turn."""
    since: AwareDatetime | None = None
    """When that step began."""
    message: str = ""
    """What it waits for, or how it was left."""
    uncounted: bool = False
    """It was in Standby before its turn, so its group launches no replacement."""
    desired: int | None = None
    """Its group's desired capacity when its turn came."""
    call: Call | None = None
    """The last AWS call for it. Only the sweep that wrote this here makes the call."""
    called_at: AwareDatetime | None = None
    """When that was written."""
    replacement: str | None = None
    """The instance that takes its place."""
    stateful_pods: tuple[str, ...] = ()
    """The StatefulSet pods, as namespace/name, that must be Ready again before the next node."""
    surplus: str | None = None
    """While undoing: the instance to terminate so that the desired capacity is what it was."""
    vacating: bool = False
    """While undoing: the replacement's drain has been asked for."""
    shrunk: bool = False
    """While undoing: the termination of the surplus has been seen."""

    @property
    def done(self) -> bool:
        return self.step in (CycleStep.DONE, CycleStep.GONE)

    @property
    def active(self) -> bool:
        return not self.done and self.step not in (CycleStep.QUEUED, CycleStep.RESTORED, CycleStep.LEFT_IN_STANDBY)

    def at(self, step: CycleStep, now: datetime, message: str = "") -> Self:
        return replace(self, step=step, since=now, message=message)


class Counts(Document):
    total: int = 0
    """Nodes selected."""
    done: int = 0
    """Nodes replaced, or taken by someone else."""
    active: int = 0
    """Nodes being replaced or restored now."""
    skipped: int = 0
    """Named nodes that did not exist."""


class CycleStatus(Document):
    """How far the cycle has come. With repeat, it describes the latest round."""

    phase: _Phase = CyclePhase.PENDING
    """Where the cycle stands."""
    message: str = ""
    """What it waits for, or why it failed."""
    progress: str = ""
    """Nodes done, of all."""
    counts: Counts = Field(default_factory=Counts)
    """The same, as numbers."""
    nodes: tuple[Target, ...] = ()
    """The selection, frozen when the cycle starts."""
    skipped: tuple[str, ...] = ()
    """Named nodes that did not exist."""
    bystanders: dict[str, tuple[str, ...]] = Field(default={})
    """For each group at work, the instances that were there before and so replace nothing."""
    failure: str = ""
    """Why it failed. The phase stays Running until its changes are undone."""
    failures: int = 0
    """The rounds that have failed in a row. It is 0 after a failure that is not safe to try again."""
    started_at: AwareDatetime | None = None
    """When the selection was frozen."""
    finished_at: AwareDatetime | None = None
    """When it succeeded or failed."""

    @property
    def finished(self) -> bool:
        return self.phase in (CyclePhase.SUCCEEDED, CyclePhase.FAILED)

    @property
    def active(self) -> list[Target]:
        return [target for target in self.nodes if target.active]

    def with_phase(self, spec: CycleSpec) -> Self:
        """The phase is derived here and nowhere else. A cycle is Pending only until a sweep first looks at it."""
        if self.active or not (self.failure or all(target.done for target in self.nodes)):
            phase = CyclePhase.RUNNING
        elif self.failure:
            phase = CyclePhase.WATCHING if self.tries_again(spec) else CyclePhase.FAILED
        else:
            phase = CyclePhase.WATCHING if spec.repeats else CyclePhase.SUCCEEDED
        return self.replace(phase=phase)

    def tries_again(self, spec: CycleSpec) -> bool:
        """Whether a round that has failed is followed by another."""
        return spec.repeats is not None and 0 < self.failures < spec.repeats.max_failures

    def with_target(self, new: Target) -> Self:
        return self.replace(nodes=tuple(new if old.instance_id == new.instance_id else old for old in self.nodes))

    def with_failure(self, failure: str, *, may_retry: bool = False) -> Self:
        """Only the first failure of a round is kept."""
        if self.failure or not failure:
            return self
        return self.replace(failure=failure, failures=self.failures + 1 if may_retry else 0)


@dataclass(frozen=True, slots=True)
class Cycle:
    name: str
    uid: str
    version: str
    created_at: datetime
    spec: CycleSpec
    status: CycleStatus
    finalizers: tuple[str, ...] = ()
    deleting: bool = False
    unreadable: str | None = None
    """Why the cycle could not be parsed. Its `spec` and `status` are then defaults, and it is left alone."""

    @property
    def id(self) -> str:
        """This is how causes, tags and annotations name the cycle."""
        return f"{self.name}/{self.uid}"
