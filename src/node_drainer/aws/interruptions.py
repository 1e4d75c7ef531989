"""What EC2 knows of the interruptions to come, whether or not their events arrived."""

from node_drainer.aws.session import Json, Session
from node_drainer.model.cloud import SPOT_WARNING, ScheduledEvent
from node_drainer.model.notice import Notice
from node_drainer.model.record import Cause, Kind

# A reclaim for capacity goes straight to its final code, while the instance still runs.
_RECLAIMING = [
    "marked-for-termination",
    "marked-for-stop",
    "marked-for-stop-by-experiment",
    "instance-terminated-no-capacity",
    "instance-terminated-by-experiment",
]
_EVENT_CODES = ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"]


def reclaims(session: Session) -> list[Notice]:
    """A request keeps its code for hours after its instance is gone, so most of these are old."""
    wanted, found = [{"Name": "status-code", "Values": _RECLAIMING}], []
    for raw in session.items("ec2", "describe_spot_instance_requests", "SpotInstanceRequests", Filters=wanted):
        if (instance_id := raw.get("InstanceId")) and (at := raw.get("Status", {}).get("UpdateTime")):
            request_id = raw.get("SpotInstanceRequestId") or instance_id
            cause = Cause(kind=Kind.SPOT, id=request_id, at=at, deadline=at + SPOT_WARNING, unannounced=True)
            found.append(Notice(instance_id, cause))
    return found


def is_fulfilled(session: Session, instance_id: str) -> bool:
    """Whether the instance has a Spot request, and that shows no reclaim."""
    own = [{"Name": "instance-id", "Values": [instance_id]}]
    found = session.items("ec2", "describe_spot_instance_requests", "SpotInstanceRequests", hurry=True, Filters=own)
    return {raw.get("Status", {}).get("Code") for raw in found} == {"fulfilled"}


def scheduled_events(session: Session, instance_id: str | None = None) -> dict[str, list[ScheduledEvent]]:
    """By instance id, for one instance or for all that have any. One for which EC2 gives no status is left out."""
    query: Json = {"Filters": [{"Name": "event.code", "Values": _EVENT_CODES}]}
    query = {"InstanceIds": [instance_id], "hurry": True} if instance_id else query
    # Stopped instances are included, so that an event that is not listed is known to be gone.
    found = session.items("ec2", "describe_instance_status", "InstanceStatuses", IncludeAllInstances=True, **query)
    return {
        status["InstanceId"]: [_scheduled_event(raw) for raw in status.get("Events", ()) if raw.get("NotBefore")]
        for status in found
        if status.get("InstanceId")
    }


def _scheduled_event(raw: Json) -> ScheduledEvent:
    code, start = raw.get("Code", ""), raw["NotBefore"]
    return ScheduledEvent(
        id=raw.get("InstanceEventId") or f"{code}-{start:%Y%m%d%H%M}",
        code=code,
        not_before=start,
        not_after=raw.get("NotAfter"),
        # An event stays for up to a week after it is over, and only its description tells.
        over=raw.get("Description", "").lstrip().lower().startswith(("[completed]", "[cancel")),
    )
