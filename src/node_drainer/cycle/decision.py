"""What a step can decide for one node: to wait, to fail the cycle, to write something, or to call Auto Scaling."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto

from node_drainer.cycle.observed import Observed
from node_drainer.model.clock import seconds
from node_drainer.model.outcome import capped
from node_drainer.policy.node_cycle import Call, CycleStep, Target

# A sweep starts a call within CALL_WITHIN of storing it, or not at all. Other sweeps leave the call alone for
# _IN_FLIGHT, which is long enough for AWS to show its effect, and shorter than the time between two sweeps.
CALL_WITHIN = seconds(25)
_IN_FLIGHT = seconds(45)


class Write(Enum):
    """Unlike a Call, each of these is safe for any number of sweeps to repeat."""

    REQUEST_DRAIN = auto()
    CANCEL_DRAIN = auto()
    REQUEST_REPLACEMENT_DRAIN = auto()
    CANCEL_REPLACEMENT_DRAIN = auto()
    UNTAG = auto()


@dataclass(frozen=True, slots=True)
class Decision:
    """The controller stores `target` in the status, and only then carries out `action`."""

    target: Target
    action: Call | Write | None = None
    failure: str = ""
    may_retry: bool = False
    """Whether a repeating cycle may try again after this failure."""


def wait(target: Target, why: str) -> Decision:
    return Decision(replace(target, message=why))


def fail(target: Target, why: str) -> Decision:
    """Once the old instance is terminated, nothing can be rolled back, and each further try would cost another node."""
    return Decision(target, failure=f"node {target.name}: {why}", may_retry=target.step is not CycleStep.SETTLING)


def stop(target: Target, why: str) -> Decision:
    """Fails because a person has stepped in, so a repeating cycle must not try again."""
    return replace(fail(target, why), may_retry=False)


def wait_within(
    target: Target, why: list[str], field: str, limit: int, since: datetime | None, observed: Observed
) -> Decision:
    """Waits, or fails after more than `limit` seconds. `field` is the name of that limit in the spec."""
    message, timed_out = "; ".join(capped(why, 3)), observed.ran_out(since, limit)
    return fail(target, f"{field} ({limit}) ran out: {message}") if timed_out else wait(target, message)


def call(target: Target, which: Call, observed: Observed) -> Decision:
    if refusal := observed.refused.get((target.instance_id, which)):
        return fail(replace(target, message=refusal), refusal)
    calling = replace(target, call=which, called_at=observed.now, message="")
    return wait_for_call(target, which, observed.now) or Decision(calling, which)


def wait_for_call(target: Target, which: Call, now: datetime) -> Decision | None:
    """Waits if a sweep may still be making that call, or if AWS may not show its effect yet."""
    in_flight = target.call is which and target.called_at and now < target.called_at + _IN_FLIGHT
    return wait(target, f"waiting for group {target.group} to show {which}") if in_flight else None
