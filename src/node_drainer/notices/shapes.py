"""The events of Auto Scaling and EC2, and the notices that each gives."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_pascal

from node_drainer.model.clock import seconds
from node_drainer.model.cloud import HALTING, SPOT_WARNING
from node_drainer.model.notice import LifecycleAction, Notice
from node_drainer.model.record import Cause, Kind


def _in_utc(time: datetime) -> datetime:
    if not 2000 <= time.year < 3000:
        raise ValueError("is not a plausible time")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


INSTANCE_ID = r"i-[0-9a-f]{8,32}"
InstanceId = Annotated[str, Field(pattern=f"^{INSTANCE_ID}$")]
Name = Annotated[str, Field(min_length=1, max_length=1600)]
Time = Annotated[datetime, AfterValidator(_in_utc)]


class Shape(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_missing(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value not in (None, "")}


class Envelope(Shape):
    id: Name = "unknown"
    time: Time
    region: str | None = None

    def notices(self) -> list[Notice]:
        raise NotImplementedError


class LifecycleDetail(Shape, alias_generator=to_pascal):
    lifecycle_action_token: str = Field(min_length=36, max_length=36, repr=False)
    auto_scaling_group_name: Name
    lifecycle_hook_name: Name
    instance_id: InstanceId = Field(alias="EC2InstanceId")
    lifecycle_transition: Literal["autoscaling:EC2_INSTANCE_TERMINATING", "autoscaling:EC2_INSTANCE_LAUNCHING"]
    origin: str | None = None
    destination: str | None = None


class Lifecycle(Envelope):
    detail: LifecycleDetail

    def notices(self) -> list[Notice]:
        detail = self.detail
        launch = detail.lifecycle_transition.endswith("LAUNCHING")
        action = LifecycleAction(
            group=detail.auto_scaling_group_name,
            hook=detail.lifecycle_hook_name,
            token=detail.lifecycle_action_token,
            launch=launch,
            warm=(detail.destination if launch else detail.origin) == "WarmPool",
            schema="v2" if detail.origin or detail.destination else "v1",
        )
        cause = None if launch else Cause(kind=Kind.TERMINATION, id=self.id, at=self.time)
        return [Notice(detail.instance_id, cause, action)]


class InstanceDetail(Shape, alias_generator=lambda name: name.replace("_", "-")):
    instance_id: InstanceId
    instance_action: str = "terminate"
    instance_termination_time: Time | None = None


class Interruption(Envelope):
    """A warning for a Spot instance, or for one in a Capacity Reservation. Only the second names its deadline."""

    detail: InstanceDetail

    def notices(self) -> list[Notice]:
        warning = seconds(0) if self.detail.instance_action == "hibernate" else SPOT_WARNING
        deadline = self.detail.instance_termination_time or self.time + warning
        return [Notice(self.detail.instance_id, Cause(kind=Kind.SPOT, id=self.id, at=self.time, deadline=deadline))]


class Rebalance(Envelope):
    detail: InstanceDetail

    def notices(self) -> list[Notice]:
        cause = Cause(kind=Kind.REBALANCE, id=self.id, at=self.time, ends_at=self.time + seconds(3600))
        return [Notice(self.detail.instance_id, cause)]


class StateDetail(InstanceDetail):
    state: str


class StateChange(Envelope):
    detail: StateDetail

    def notices(self) -> list[Notice]:
        cause = Cause(kind=Kind.STATE_CHANGE, id=self.id, at=self.time, deadline=self.time)
        return [Notice(self.detail.instance_id, cause if self.detail.state in HALTING else None)]
