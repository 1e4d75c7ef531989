"""What a poll of EC2 does to a record."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from node_drainer.model.clock import seconds
from node_drainer.model.cloud import ScheduledEvent
from node_drainer.model.cluster import Node
from node_drainer.model.record import EMPTY, Cause, Kind
from node_drainer.plan.causes import maintenance, records
from node_drainer.policy.drain_policy import Policy

# How long an event may take before it counts as lost.
_DELIVERY = {Kind.SPOT: seconds(30), Kind.MAINTENANCE: seconds(900)}


def maintenance_cause(event: ScheduledEvent, now: datetime) -> Cause:
    return Cause(
        kind=Kind.MAINTENANCE,
        id=event.id,
        event_id=event.id,
        at=now,
        deadline=event.not_before,
        ends_at=event.not_after,
        closed=event.over,
        listed=not event.over,
    )


def never_announced(node: Node, now: datetime) -> list[Cause]:
    return [c for c in node.causes if c.unannounced and now >= c.at + _DELIVERY.get(c.kind, seconds(0))]


def is_news(node: Node, event: ScheduledEvent) -> bool:
    """Whether the record neither holds this event nor remembers it as over."""
    record, cause = node.record or EMPTY, maintenance_cause(event, event.not_before)
    return not (any(c.event_id == event.id for c in record.causes) or maintenance.is_remembered(record, cause))


def with_poll(node: Node, events: Sequence[ScheduledEvent], asked_at: datetime, policy: Policy, now: datetime) -> Node:
    """Brings the recorded maintenance in line with all of the instance's scheduled events. It adds no cause.

    What AWS has announced since the poll was `asked_at` stands, as the poll cannot have shown it.
    """
    for alike in (maintenance.is_shown, _over_at_its_time, _rescheduled):
        for event in events:
            node = _paired(node, event, alike)
    by_id = {event.id: event for event in events}
    for cause in _open(node):
        if cause in node.causes and cause.at <= asked_at:  # Revising one can end another.
            node = _revised(node, cause, by_id.get(str(cause.event_id)), policy, now)
    return node


def _open(node: Node) -> list[Cause]:
    return [cause for cause in node.causes if cause.kind is Kind.MAINTENANCE and not cause.closed]


def _paired(node: Node, event: ScheduledEvent, alike: Callable[[Cause, ScheduledEvent], bool]) -> Node:
    """Gives the event's id to the cause that AWS Health announced for it."""
    record = node.record or EMPTY
    found = next((cause for cause in _open(node) if cause.event_id == event.id), None)
    announced = [cause for cause in _open(node) if not cause.event_id and alike(cause, event)]
    if not announced or event.id in record.closed or (found and found.id != event.id):
        return node
    named = min(announced, key=lambda cause: abs((cause.deadline or cause.at) - event.not_before))
    # If the two sources gave different times, each has a cause by now. The one that has started stays.
    kept, dropped = (found, named) if found and not named.started else (named, found)
    one = replace(kept, id=named.id, event_id=event.id, unannounced=False)
    left = tuple(one if cause == kept else cause for cause in record.causes if cause != dropped)
    return node.with_record(replace(record, causes=left))


def _over_at_its_time(cause: Cause, event: ScheduledEvent) -> bool:
    return event.over and maintenance.coincide(cause.deadline, event.not_before)


def _rescheduled(cause: Cause, event: ScheduledEvent) -> bool:
    """A Health ARN has the event's code in it. EC2 shows the same kind of work at another time, and none at this."""
    return not event.over and _work(cause.id) == _work(event.code) is not None


def _work(code: str) -> str | None:
    kinds = ("RETIRE|STOP|TERMINAT", "REBOOT", "MAINTENANCE")
    return next((words for words in kinds if re.search(words, code.upper())), None)


def _revised(node: Node, cause: Cause, event: ScheduledEvent | None, policy: Policy, now: datetime) -> Node:
    if not cause.event_id:
        return node.with_cause(cause, replace(cause, listed=False))
    if event is None:  # Its id is not remembered, so that it comes back if EC2 lists it again.
        return node.with_cause(cause, maintenance.set_aside(cause, "unlisted"))
    if event.over:
        return records.close_cause(node, cause)
    shown = replace(cause, listed=True, contradicted=False)
    if not maintenance.coincide(cause.deadline, event.not_before):
        moved = replace(maintenance_cause(event, max(now, cause.at)), id=cause.id, unannounced=cause.unannounced)
        return records.add_cause(node.with_cause(cause, shown), moved, policy, now)
    start = min(event.not_before, cause.deadline or event.not_before)
    return node.with_cause(cause, replace(shown, deadline=start, ends_at=event.not_after))
