"""Tells when a Health event and an EC2 scheduled event are the same maintenance, although they share no id."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from node_drainer.model.clock import seconds, stamp
from node_drainer.model.cloud import ScheduledEvent
from node_drainer.model.record import Cause, Kind, Record

_HEALTH, _EC2 = "health@", "ec2@"
# All of a Node's annotations must fit in 256 KiB, and an event's id can have 1,600 characters.
MOST = 10


def coincide(start: datetime | None, other: datetime | None) -> bool:
    return start is not None and other is not None and abs(start - other) <= seconds(900)


def is_shown(cause: Cause, event: ScheduledEvent) -> bool:
    return not event.over and coincide(cause.deadline, event.not_before)


def as_shown(cause: Cause, events: Sequence[ScheduledEvent]) -> Cause:
    """The cause by EC2's last word, which is a promise not to start sooner."""
    event = min((each for each in events if is_shown(cause, each)), key=lambda each: each.not_before, default=None)
    if event and cause.deadline and event.not_before > cause.deadline:
        return replace(cause, deadline=event.not_before, ends_at=event.not_after)
    return replace(cause, contradicted=not event)


def identified(record: Record, news: Cause) -> tuple[Record, Cause]:
    """The record and what one source has just said, with the same ids if the record has that maintenance already."""
    recorded = [cause for cause in record.causes if cause.kind is news.kind and not _is_set_aside(cause)]
    same = next((c for c in recorded if c.id == news.id or (news.event_id and c.event_id == news.event_id)), None)
    if not same:
        others = (c for c in recorded if _unheard(c) not in (None, _unheard(news)) and not c.closed)
        near = [cause for cause in others if coincide(cause.deadline, news.deadline)]
        if not (same := min(near, key=lambda c: abs((c.deadline or c.at) - (news.deadline or c.at)), default=None)):
            return record, news
        # The sources differ a little, and that is no rescheduling.
        news = replace(news, deadline=same.deadline, ends_at=same.ends_at)
    known = replace(
        same,
        id=same.id if news.event_id else news.id,
        event_id=same.event_id or news.event_id,
        listed=same.listed or news.listed,
        unannounced=same.unannounced and bool(news.event_id),
    )
    news = replace(news, id=known.id, event_id=known.event_id, listed=known.listed, unannounced=known.unannounced)
    return record.with_cause(same, known), news


def nearest(record: Record, now: datetime) -> Record:
    """The record with at most `MOST` maintenance events, and one that has started, since the cordon depends on it."""
    found = [cause for cause in record.causes if cause.kind is Kind.MAINTENANCE]
    found.sort(key=lambda cause: (cause.closed, abs((cause.deadline or cause.at) - now)))
    dropped = [cause for cause in found[MOST:] if cause is not next((c for c in found if c.started), None)]
    return replace(record, causes=tuple(cause for cause in record.causes if cause not in dropped))


def set_aside(cause: Cause, why: str) -> Cause:
    """Ends a cause under another id, so that the same maintenance can be recorded again."""
    return replace(cause, id=f"{cause.id}#{why}", event_id=None, closed=True, unannounced=False)


def to_remember(cause: Cause) -> list[str]:
    """What keeps both sources from reviving a cause. If one has not spoken yet, the start stands in for its id."""
    if cause.kind is not Kind.MAINTENANCE or _is_set_aside(cause):
        return [cause.id]
    if not cause.closed:  # A reboot has ended it while polls failed, and the next poll knows better.
        return [] if cause.id == cause.event_id else [cause.id]
    source = _unheard(cause)
    return [cause.id, source + stamp(cause.deadline) if source and cause.deadline else cause.event_id or cause.id]


def is_remembered(record: Record, news: Cause) -> bool:
    source = _EC2 if news.event_id else _HEALTH
    if any(cause.id == news.id for cause in record.causes):
        return news.id in record.closed
    for entry in [*record.closed, *(each for c in record.causes if c.closed for each in to_remember(c))]:
        with suppress(ValueError, TypeError):
            start = datetime.fromisoformat(entry.removeprefix(source)) if entry.startswith(source) else None
            if entry == news.id or coincide(start, news.deadline):
                return True
    return False


def _unheard(cause: Cause) -> str | None:
    """The source that has not spoken of it."""
    return _EC2 if not cause.event_id else _HEALTH if cause.id == cause.event_id else None


def _is_set_aside(cause: Cause) -> bool:
    return cause.closed and "#" in cause.id
