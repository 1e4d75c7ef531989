"""A drain's whole state, kept as one annotation on its Node. Every later release must open what this one writes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field, TypeAdapter, model_serializer, model_validator
from pydantic.alias_generators import to_camel

from node_drainer.model.outcome import Outcome

VERSION = 1
Stage = Literal["preDrain", "preTerminate"]
# A time near the ends of the calendar would overflow as soon as a timeout was added to it.
Time = Annotated[AwareDatetime, Field(gt=datetime(1999, 1, 1, tzinfo=UTC), lt=datetime(4000, 1, 1, tzinfo=UTC))]
# One release stored these with `writtenFor`, the start of the drain that they were about. They hold for no other.
_CARRIED_OVER = {"rank", "clearedAt", "hadVolumes", "forcedBy", "evictedDigests", "forcedDigests"}
_CARRIED_OVER |= {"held", "excludedAt", "balancers", "pausedAt", "resumedAt", "operator"}


class Kind(StrEnum):
    TERMINATION = "autoScalingTermination"
    SPOT = "spotInterruption"
    STATE_CHANGE = "stateChange"
    MAINTENANCE = "scheduledChange"
    REBALANCE = "rebalanceRecommendation"
    CYCLE = "nodeCycle"
    MANUAL = "manual"
    """Someone ran `node-drainer drain`."""


class ForcedBy(StrEnum):
    TIMEOUT = "timeout"
    LAST_CALL = "lastCall"
    OPERATOR = "operator"
    SHUTDOWN = "shutdown"


@cache
def stored_name(name: str) -> str:
    return to_camel(name).replace("ootId", "ootID")  # Kubernetes spells it bootID, and so does announcedBootID.


@dataclass(frozen=True, kw_only=True)
class _Stored:
    __pydantic_config__ = ConfigDict(alias_generator=stored_name, serialize_by_alias=True)

    unknown: Mapping[str, Any] = field(default_factory=dict)
    """The fields that a later release has added. They are written back as they were."""

    @model_validator(mode="before")
    @classmethod
    def _gather_unknown(cls, raw: Any) -> Any:
        known = {stored_name(each.name) for each in fields(cls)} - {"unknown"}
        if raw.get("late") and "startTime" in raw:  # This and the next are spellings that stored records may have.
            raw = {"deadline": raw["startTime"]} | {key: value for key, value in raw.items() if key != "startTime"}
        if raw.get("manual") is True and raw.get("kind") == Kind.REBALANCE:
            raw = {key: value for key, value in raw.items() if key != "manual"} | {"kind": Kind.MANUAL}
        return {**raw, "unknown": {key: value for key, value in raw.items() if key not in known}}

    @model_serializer(mode="wrap")
    def _spread_unknown(self, serialize: Any) -> Any:
        return {key: value for key, value in serialize(self).items() if key != "unknown"} | dict(self.unknown)


@dataclass(frozen=True, kw_only=True)
class Cause(_Stored):
    kind: Kind
    id: str
    at: Time
    deadline: Time | None = None
    """When AWS takes the instance whatever we do."""
    ends_at: Time | None = None
    """When it is over, if not at its deadline. For a termination, this is when its hook stopped waiting."""
    started_at: Time | None = None
    """When a voluntary cause got its turn."""
    boot_id: str | None = None
    """The boot that it concerns, if not the record's."""
    closed: bool = False
    """It was cancelled, proved false or given up."""
    answering: bool = False
    """The hook of this control-plane node may have been answered although the node passed no gate."""
    event_id: str | None = None
    """EC2's id for this maintenance, once a poll has seen it. It is also the `id`, until AWS Health gives its ARN."""
    listed: bool = False
    """No poll has failed to find this maintenance, so a reboot does not end it."""
    unannounced: bool = False
    """A poll found it, no event has followed, and the metric FoundByPoll has not counted it yet."""
    recorded_at: Time | None = None
    """When we first heard of it, which for a late event is long after `at`."""
    late: bool = False
    """This maintenance drain began after its last call, so it keeps budgets and has no hard deadline."""
    contradicted: bool = False
    """EC2 showed no such warning when we asked, so it has no hard deadline."""
    announced_boot_id: str | None = None
    """The node's last boot before the start of this maintenance."""
    cancelled: bool = False
    """An operator has called off the early drain for this maintenance, so it starts only once it is urgent."""

    @property
    def known_at(self) -> datetime:
        """When we could begin to act on it."""
        return max(filter(None, (self.at, self.recorded_at, self.started_at)))

    @property
    def voluntary(self) -> bool:
        return self.kind in (Kind.MAINTENANCE, Kind.REBALANCE, Kind.CYCLE, Kind.MANUAL)

    @property
    def started(self) -> bool:
        return not self.voluntary or self.started_at is not None

    @property
    def awaits_answer(self) -> bool:
        return self.kind is Kind.TERMINATION and not self.closed and self.ends_at is None


@dataclass(frozen=True, kw_only=True)
class Shortfall(_Stored):
    """A workload that fell below its minimum."""

    name: str
    min_available: int
    fewest_ready: int
    reason: str


@dataclass(frozen=True, kw_only=True)
class Record(_Stored):
    id: str
    boot_id: str | None = None
    causes: tuple[Cause, ...] = ()
    closed: tuple[str, ...] = ()
    """The ids of voluntary causes that are over, so that a late or repeated event does not revive them."""
    changed: tuple[str, ...] = ()
    """What we did to the Node, and so what a restore undoes."""

    started_at: Time | None = None
    instance_id: str | None = None
    """Other workers read only the Node's metadata, which has no providerID."""
    rank: int | None = None
    """The Node's resourceVersion after the cordon. It orders the nodes that drain at the same time."""
    heartbeat_at: Time | None = None
    """When the lifecycle hook was last seen to wait for us."""
    hook_timeout_seconds: Annotated[int, Field(ge=1, le=48 * 3600)] | None = None
    hooks_placed: bool = False
    passed: tuple[str, ...] = ()
    cleared_at: Time | None = None
    """When the pre-drain gates cleared."""
    excluded_at: Time | None = None
    """When we last put the load balancer exclusion label on, or took it off."""
    target_of: tuple[str, ...] = ()
    """The load balancers in which the instance was healthy when the label went on."""
    held_since: Mapping[str, Time] = field(default_factory=dict)
    """When each pod was first held for its workload, if keepServingSeconds limits that."""
    replicas: Mapping[str, int] = field(default_factory=dict)
    counted_at: Mapping[str, Time] = field(default_factory=dict)
    """How many pods each workload of an operator's kind has when it is whole, and when it last was."""
    evictions_land_by: Time | None = None
    """Until then an eviction may be in flight, so a drain that is called off keeps its rank."""
    had_volumes: bool = False
    balancers: tuple[str, ...] = ()
    balancers_at: Time | None = None
    """The cluster's target groups and Classic balancers, and when they were found. Other workers use them too."""
    freed_at: Time | None = None
    """Since when a Local Service's last pod here has waited for nothing but its load balancer."""
    paused_at: Time | None = None
    resumed_at: Time | None = None
    """With `paused_at`, when a worker saw the latest pause begin and end."""
    operator: str | None = None
    """The Kubernetes user who last ran `force` or `release`, by the command's own word."""
    emptied_at: Time | None = None
    forced_at: Time | None = None
    forced_by: ForcedBy | None = None
    skipped: tuple[str, ...] = ()
    """The gates that forcing went past."""
    evicted: tuple[str, ...] = ()
    evicted_digests: str = ""
    """These stand for the pods that `evicted` has no room to name, so that none is counted twice."""
    evicted_count: int = 0
    forced: tuple[str, ...] = ()
    forced_digests: str = ""
    forced_count: int = 0
    shortfalls: tuple[Shortfall, ...] = ()
    pods_left: int | None = None
    """The fewest pods that had yet to begin to go."""
    moved_at: Time | None = None
    """When that number last fell, or a pod was last seen to exit."""
    blocked_by: str | None = None
    """A digest of the blockers last reported."""
    outcome: Outcome | None = None
    finished_at: Time | None = None

    @property
    def termination(self) -> Cause | None:
        """The cause whose lifecycle hook we still owe an answer."""
        return next((cause for cause in self.causes if cause.awaits_answer), None)

    def with_cause(self, old: Cause | None, new: Cause) -> Self:
        """With `new` in the place of `old`, or added at the end."""
        causes = tuple(new if cause == old else cause for cause in self.causes) if old else (*self.causes, new)
        return replace(self, causes=causes)

    def dump(self) -> str:
        raw = {"version": VERSION, **_RECORD.dump_python(self, mode="json", exclude_defaults=True)}
        return json.dumps(raw, separators=(",", ":"), ensure_ascii=False)


EMPTY = Record(id="")
"""Stands in for the record of a Node that has none."""
_RECORD = TypeAdapter(Record)


@lru_cache(maxsize=1024)
def load(text: str) -> Record | int | None:
    """The record; or its version, if that is newer than ours; or None if it is unreadable."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raw = json.loads(text)
        if (version := int(raw.pop("version"))) > VERSION:
            return version
        stale = _CARRIED_OVER if raw.pop("writtenFor", raw.get("startedAt")) != raw.get("startedAt") else set()
        return _RECORD.validate_python({key: value for key, value in raw.items() if key not in stale})
    return None
