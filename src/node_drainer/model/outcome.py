"""What an invocation says about one instance."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from pydantic import ConfigDict, TypeAdapter


class Outcome(StrEnum):
    IGNORED = "ignored"
    RELEASED = "released"
    SCHEDULED = "scheduled"
    CORDONED = "cordoned"
    DRAINING = "draining"
    DRAINED = "drained"
    FORCED = "forced"
    ABANDONED = "abandoned"
    RESTORED = "restored"
    PLANNED = "planned"


EMPTIED = (Outcome.DRAINED, Outcome.FORCED)


class Reason(StrEnum):
    """The reasons of the Node conditions and of blockers. The runbook explains each."""

    ANSWER_FAILED = "AnswerFailed"
    BUDGET_EXHAUSTED = "BudgetExhausted"
    BUDGET_RESERVED = "BudgetReserved"
    BUDGETS_OVERLAP = "BudgetsOverlap"
    CLEAR = "Clear"
    DELAYED = "Delayed"
    DELETE_FAILED = "DeleteFailed"
    EVICTION_FAILED = "EvictionFailed"
    EVICTION_REFUSED = "EvictionRefused"
    FINALIZER_PRESENT = "FinalizerPresent"
    FORCED = "Forced"
    HEARTBEAT_FAILED = "HeartbeatFailed"
    HOOK_PRESENT = "HookPresent"
    LAST_READY_POD = "LastReadyPod"
    LOAD_BALANCER_DRAINING = "LoadBalancerDraining"
    MINIMUM_AVAILABILITY = "MinimumAvailability"
    NODE_NOT_READY = "NodeNotReady"
    NODE_WRITE_FAILED = "NodeWriteFailed"
    PAUSED = "Paused"
    PENDING = "Pending"
    PODS_KEPT = "PodsKept"
    PODS_LEAVING = "PodsLeaving"
    PODS_WAITING = "PodsWaiting"
    POLICY_UNREADABLE = "PolicyUnreadable"
    QUORUM_AT_RISK = "QuorumAtRisk"
    REPLACEMENT_PENDING = "ReplacementPending"
    SURGING = "Surging"
    UNAVAILABLE = "Unavailable"
    UNKNOWN_OVERRIDE = "UnknownOverride"
    VOLUMES_ATTACHED = "VolumesAttached"
    WORK_RUNNING = "WorkRunning"


HOLDS = {Reason.LAST_READY_POD, Reason.MINIMUM_AVAILABILITY, Reason.SURGING}
AWAITS_PODS = {*HOLDS, Reason.BUDGET_EXHAUSTED}
"""The waits that end when other pods become Ready."""
CLEARS_ALONE = {Reason.PODS_LEAVING, Reason.PODS_WAITING, Reason.FINALIZER_PRESENT, Reason.PODS_KEPT, *AWAITS_PODS}
CLEARS_ALONE |= {Reason.DELAYED, Reason.BUDGET_RESERVED, Reason.VOLUMES_ATTACHED, Reason.WORK_RUNNING}
CLEARS_ALONE |= {Reason.REPLACEMENT_PENDING, Reason.LOAD_BALANCER_DRAINING}
"""The waits that end by themselves, and so are no news, unless their blocker says otherwise."""


@dataclass(frozen=True, slots=True)
class Blocker:
    reason: Reason
    subject: str
    """The budget, hook, pod or gate in the way."""
    message: str
    until: datetime | None = None
    """When it lifts at the latest, if a timer bounds it."""
    pod: str | None = None
    """The pod that stays, as namespace/name."""
    awaits: str | None = None
    """The name of the pod that must become Ready, or of the annotation that must go."""
    lasts: bool = False
    """It will not end by itself, although others with its reason do."""

    @property
    def stuck(self) -> bool:
        """Whether the drain will not get past it without a person, or without force."""
        return self.lasts or self.reason not in CLEARS_ALONE


_BLOCKERS = TypeAdapter(list[Blocker], config=ConfigDict(defer_build=True))


def dump_stuck(blockers: Iterable[Blocker]) -> str | None:
    """The first ten that are stuck, as the Node keeps them for `status`."""
    stuck = sorted({replace(b, message=_line(b.message)) for b in blockers if b.stuck}, key=lambda b: b.message)
    text = _BLOCKERS.dump_json(stuck[:10], exclude_defaults=True, exclude={"__all__": {"until"}})
    return text.decode() if stuck else None


def load_stuck(text: str) -> list[Blocker]:
    with suppress(ValueError):
        return _BLOCKERS.validate_json(text)
    return []


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    reason: str
    instance_id: str | None = None
    node: str | None = None
    blockers: tuple[Blocker, ...] = ()

    def as_json(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome.value,
            "reason": self.reason,
            "instanceId": self.instance_id,
            "node": self.node,
            "blockers": sorted(blocker.message for blocker in self.blockers),
        }


def capped(messages: Iterable[str], most: int = 10) -> list[str]:
    """Sorted, so that the same facts give the same text, and short enough for a condition or an event."""
    ordered = sorted(set(messages))
    rest = [f"and {len(ordered) - most} more"] if len(ordered) > most else []
    return [*map(_line, ordered[:most]), *rest]


def _line(message: str) -> str:
    """A message may quote others, whose second line must not pass for another message."""
    return " ".join(message[:1000].splitlines())
