"""The pauses of a cluster. Those that are over are kept too, since no clock of ours ran during them."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from node_drainer.model.clock import stamp
from node_drainer.model.document import Document
from node_drainer.model.record import Time

Span = tuple[datetime, datetime]


class Pause(Document):
    since: Time
    until: Time | None = None
    resumed: bool = False
    """Someone has ended it. That holds even if their clock was ahead, so that `until` is still to come."""
    reason: str = ""
    by: str = ""

    @property
    def message(self) -> str:
        who, why = f" by {self.by[:100]!r}" if self.by else "", f" for {self.reason[:200]!r}" if self.reason else ""
        end = f"it ends at {stamp(self.until)}, or with" if self.until else "end it with"
        return f"the cluster was paused at {stamp(self.since)}{who}{why}; {end} node-drainer resume"


def current(pauses: Sequence[Pause] | None, now: datetime) -> Pause | None:
    last = pauses[-1] if pauses else None
    return last if last and not last.resumed and (last.until is None or now < last.until) else None


def spans(pauses: Sequence[Pause] | None, now: datetime) -> list[Span]:
    """The paused time so far."""
    return [(pause.since, min(pause.until or now, now)) for pause in pauses or ()]


def after(paused: Iterable[Span], start: datetime, length: timedelta) -> datetime:
    """When a clock that began at `start`, and stood still while `paused`, has run for `length`."""
    for since, until in sorted(paused):
        if since >= start + length:
            break
        if until > max(since, start):
            start, length = until, length - max(since - start, timedelta())
    return start + length
