"""AWS Health maintenance. Each page of a long event stands on its own."""

import re
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from pydantic.alias_generators import to_camel

from node_drainer.model.notice import Notice
from node_drainer.model.record import Cause, Kind
from node_drainer.notices.shapes import INSTANCE_ID, Envelope, Name, Shape, Time

MOST_INSTANCES = 1000
# AWS publishes no list of EC2's codes, so they are judged by their words.
_INTERRUPTS = re.compile("(?<![A-Z])(STOP|TERMINAT|RETIRE|REBOOT|MAINTENANCE)", re.IGNORECASE)


def _rfc_1123(value: Any) -> Any:
    try:
        return parsedate_to_datetime(value) if isinstance(value, str) and not re.match(r"\s*\d{4}-", value) else value
    except OverflowError:
        raise ValueError("is not a plausible time") from None


HealthTime = Annotated[Time, BeforeValidator(_rfc_1123)]
_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])


class Entity(Shape):
    value: str = Field(alias="entityValue")
    status: str | None = None


class Detail(Shape, alias_generator=to_camel):
    event_arn: Name
    start_time: HealthTime
    end_time: HealthTime | None = None
    status_code: str = "upcoming"
    event_region: str | None = None
    affected_entities: Annotated[list[Entity], _MANY] = Field([], max_length=MOST_INSTANCES)


class Health(Envelope):
    detail: Detail
    resources: Annotated[list[str], _MANY] = Field([], max_length=MOST_INSTANCES)

    def notices(self) -> list[Notice]:
        detail = self.detail
        if self.region and detail.event_region not in (None, self.region):
            return []  # A backup copy of another Region's event.
        cause = Cause(
            kind=Kind.MAINTENANCE,
            id=detail.event_arn,
            at=self.time,
            deadline=detail.start_time,
            ends_at=detail.end_time,
            closed=detail.status_code.lower() == "closed",
            listed=True,
        )
        entities = {entity.value: entity.status for entity in detail.affected_entities} or dict.fromkeys(self.resources)
        causes = {
            match[1]: replace(cause, closed=True) if status == "RESOLVED" else cause
            for value, status in entities.items()
            if (match := re.fullmatch(f"(?:arn:.*:instance/)?({INSTANCE_ID})", value))
        }
        return [Notice(instance_id, cause) for instance_id, cause in causes.items()]


def why_harmless(detail: Any) -> str | None:
    """Why the event interrupts no instance. Other services' events have other shapes, so this is asked first."""
    if not isinstance(detail, dict):
        return None  # Parsing names what is malformed.
    service, category = (str(detail.get(key) or "").strip().lower() for key in ("service", "eventTypeCategory"))
    if service not in ("", "ec2") or category not in ("", "scheduledchange"):
        return "it is not about EC2 maintenance"
    if not isinstance(arn := detail.get("eventArn"), str):
        return None
    in_arn = re.search(":event/EC2/([^/]+)/", arn)  # The ARN has the code too.
    if not (code := detail.get("eventTypeCode") or (in_arn and in_arn[1])):
        return "it has no eventTypeCode, so nothing says that it interrupts an instance"
    return None if _INTERRUPTS.search(str(code)) else f"its code {str(code)[:120]!r} interrupts no instance"
