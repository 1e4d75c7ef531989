"""From an event, or a queue's message, to notices."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import Field, ValidationError

from node_drainer.model import names
from node_drainer.model.clock import seconds
from node_drainer.model.errors import BadInput
from node_drainer.model.notice import Notice
from node_drainer.notices import health, shapes
from node_drainer.notices.shapes import InstanceId, Shape, Time

MOST_BYTES = 1024 * 1024
RESUME = "Drain Resume"
_TERMINATE = "EC2 Instance-terminate Lifecycle Action"
PARSERS: dict[tuple[str, str], type[shapes.Envelope]] = {
    ("aws.autoscaling", _TERMINATE): shapes.Lifecycle,
    ("aws.autoscaling", "EC2 Instance-launch Lifecycle Action"): shapes.Lifecycle,
    ("aws.ec2", "EC2 Spot Instance Interruption Warning"): shapes.Interruption,
    ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning"): shapes.Interruption,
    ("aws.ec2", "EC2 Instance Rebalance Recommendation"): shapes.Rebalance,
    ("aws.ec2", "EC2 Instance State-change Notification"): shapes.StateChange,
    ("aws.health", "AWS Health Event"): health.Health,
}


class ResumeDetail(Shape):
    cluster: str
    instance_id: InstanceId = Field(alias="instanceId")


class Resume(Shape):
    time: Time | None = None
    detail: ResumeDetail


@dataclass(frozen=True, slots=True)
class Parsed:
    notices: tuple[Notice, ...] = ()
    why_none: str = "it names no instance of this Region"
    unknown_version: str | None = None


def parse(event: Any, *, cluster: str, now: datetime, reject_unknown: bool = False) -> Parsed:
    event = _unwrapped(event)
    source, kind = str(event.get("source")), str(event.get("detail-type"))
    if _is_test(event) or _is_test(event.get("detail")):
        return Parsed(why_none="it is a test notification")
    if (source, kind) not in PARSERS and (source, kind) != (names.SOURCE, RESUME):
        return Parsed(why_none=f"unknown kind of event: {source[:80]!r}, {kind[:80]!r}")
    if source == "aws.health" and (why := health.why_harmless(event.get("detail"))):
        return Parsed(why_none=why)
    version = str(event.get("version", "0")).strip()[:20]
    known = version in ("0", "1", "2")
    if reject_unknown and not known:
        raise BadInput(f"{kind} has version {version!r}; set UNKNOWN_SCHEMA=warn to read it as the newest known")
    try:
        if kind == RESUME:
            return _resume(Resume.model_validate(event), cluster, now)
        notices = PARSERS[source, kind].model_validate(event).notices()
    except ValidationError as error:
        raise BadInput.from_validation(kind, error) from None
    return Parsed(tuple(notices), unknown_version=None if known else version)


def _is_test(message: Any) -> bool:
    marks = (message.get("Event"), message.get("LifecycleTransition")) if isinstance(message, dict) else ()
    return "autoscaling:TEST_NOTIFICATION" in marks


def _resume(event: Resume, cluster: str, now: datetime) -> Parsed:
    if event.detail.cluster != cluster:
        return Parsed(why_none="it is for another cluster")
    if event.time and now - event.time > seconds(60):
        return Parsed(why_none="it is over a minute old, so the sweep has sent a newer one")
    return Parsed((Notice(event.detail.instance_id, resume=True),))


def _unwrapped(body: Any) -> dict[str, Any]:
    event = _object(body)
    if event.get("Type") == "Notification" and "Message" in event:
        event = _object(event["Message"])
    if "LifecycleTransition" in event:  # From a hook that notifies a queue or a topic directly.
        head = {"source": "aws.autoscaling", "detail-type": _TERMINATE, "id": event.get("RequestId") or "unknown"}
        return head | {"time": event.get("Time"), "detail": event}
    return event


def _object(body: Any) -> dict[str, Any]:
    try:
        if (size := len(body if isinstance(body, str) else json.dumps(body))) > MOST_BYTES:
            raise BadInput(f"the event has {size} bytes, and the limit is {MOST_BYTES}")
        found = json.loads(body.encode()) if isinstance(body, str) else body
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the event is not JSON: {str(error)[:200]}") from None
    if not isinstance(found, dict):
        raise BadInput(f"the event must be a JSON object, not {type(found).__name__}")
    return found
