"""Asks EC2 what events should have told us, so that no interruption depends on their delivery."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from weakref import WeakKeyDictionary

from node_drainer.aws import interruptions
from node_drainer.aws.account import Aws
from node_drainer.drain.context import Context
from node_drainer.drain.dispatch import handle_notices
from node_drainer.model.clock import seconds
from node_drainer.model.cloud import Group, ScheduledEvent
from node_drainer.model.cluster import Node
from node_drainer.model.notice import Notice
from node_drainer.model.outcome import Outcome
from node_drainer.model.record import Cause, Kind
from node_drainer.plan import causes
from node_drainer.plan.causes import polled
from node_drainer.sweep.parts import Parts
from node_drainer.telemetry import log

_IGNORED_FOR = seconds(3600)


@dataclass
class _Memory:
    """What a warm function keeps between sweeps. No drain depends on it."""

    ignored: dict[tuple[str, str, datetime | None], datetime] = field(default_factory=dict)
    """EC2 shows other clusters' maintenance for weeks, and it is not worth a call each minute to learn whose it is."""
    event_ids: set[str] | None = None
    """The scheduled events that the last poll showed."""


_memories = WeakKeyDictionary[Aws, _Memory]()


class Polls:
    """Each poll returns whether it may have changed a Node. The `nodes` are those that have our state label."""

    def __init__(self, ctx: Context, parts: Parts) -> None:
        self._ctx, self._parts, self._now = ctx, parts, ctx.clock.now
        self._memory = _memories.setdefault(ctx.aws, _Memory())
        self._memory.ignored = {key: at for key, at in self._memory.ignored.items() if self._now() < at + _IGNORED_FOR}

    def spot_requests(self, nodes: Future[list[Node]]) -> bool:
        # A request keeps its status after the deadline, by when an instance that runs may have come back.
        reclaims = interruptions.reclaims(self._ctx.aws.session)
        found = [(n.instance_id, n.cause) for n in reclaims if n.cause and not causes.expired(n.cause, self._now())]
        warned = {
            node.instance_id
            for node in (nodes.result() if found and not nodes.exception() else ())
            if any(cause.kind is Kind.SPOT and not cause.contradicted for cause in causes.active(node, self._now()))
        }
        return self._admit(self._ctx, [(each, cause) for each, cause in found if each not in warned])

    def instance_states(self, nodes: list[Node], groups: Sequence[Group]) -> None:
        known = {node.instance_id for node in nodes if any(cause.started for cause in node.causes)}
        members = {member.id for group in groups for member in group.members}  # A warm pool's are not among them.
        halted, now = self._ctx.aws.halted(self._ctx.settings.cluster_tag), self._now()
        new = [
            (each.id, Cause(kind=Kind.STATE_CHANGE, id=f"stopped since {each.launched_at}", at=now, deadline=now))
            for each in halted
            if each.id not in known and (each.id in members or not each.group)
        ]
        self._admit(self._ctx.briefly(), new)

    def instance_status(self, nodes: list[Node]) -> bool:
        asked_at, by_instance, changed = self._now(), interruptions.scheduled_events(self._ctx.aws.session), False
        # What our first poll shows may have been announced before the stack existed, which is no lost event.
        before, self._memory.event_ids = self._memory.event_ids, {e.id for own in by_instance.values() for e in own}
        for node in nodes:
            with self._parts.isolated(f"node {node.name}"):
                own = by_instance.pop(str(node.instance_id), [])
                after = self._update(node, own, asked_at)
                by_instance[str(node.instance_id)] = [event for event in own if polled.is_news(after, event)]
                changed |= after != node
        new = [
            (instance_id, replace(cause, unannounced=before is not None and event.id not in before))
            for instance_id, own in by_instance.items()
            for event in own
            if not (cause := polled.maintenance_cause(event, self._now())).closed
        ]
        return self._admit(self._ctx.briefly(), new) or changed

    def count_unannounced(self, nodes: list[Node]) -> None:
        """Counts each cause once, when its event has had the time to arrive and has not."""
        lost: list[Cause] = []

        def counted(node: Node) -> Node:
            lost[:] = polled.never_announced(node, self._now())
            for cause in lost:
                node = node.with_cause(cause, replace(cause, unannounced=False))
            return node

        for node in nodes:
            with self._parts.isolated(f"node {node.name}"):
                self._ctx.nodes.update(node, counted)
                for cause in lost:
                    log.warning("no event announced this cause", node=node.name, kind=cause.kind, causeId=cause.id)
                    self._ctx.report.measure(FoundByPoll=1)

    def _update(self, node: Node, events: Sequence[ScheduledEvent], asked_at: datetime) -> Node:
        if not any(cause.kind is Kind.MAINTENANCE for cause in node.causes) or self._now() >= self._ctx.shift_end():
            return node
        if not (policy := self._parts.policies().choose(node.labels)).spec.enabled:
            return node
        return self._ctx.nodes.update(node, lambda node: polled.with_poll(node, events, asked_at, policy, self._now()))

    def _admit(self, ctx: Context, found: list[tuple[str, Cause]]) -> bool:
        """Admits causes as their events would have been, but leaves each drain to a worker of its own."""
        notices = {
            key: Notice(instance_id, cause, polled=True)
            for instance_id, cause in found
            if (key := (instance_id, cause.id, cause.deadline if cause.event_id else None)) not in self._memory.ignored
            if not (cause.voluntary and causes.expired(cause, self._now()))
        }
        results = handle_notices(ctx, list(notices.values()), hand_over=partial(self._parts.resume, again=True))
        changed = False
        for key, result in zip(notices, results, strict=True):
            if isinstance(result, Exception):
                self._parts.errors.append(f"instance {key[0]}: {result}")
            elif result.outcome in (Outcome.IGNORED, Outcome.PLANNED):
                self._memory.ignored[key] = self._now()
            else:
                changed = True
        return changed
