"""Extends and answers our lifecycle hooks on one instance."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from threading import Event, Thread

from node_drainer.drain.context import Context
from node_drainer.model.clock import seconds
from node_drainer.model.cloud import Answer, Hook
from node_drainer.model.cluster import Node
from node_drainer.model.errors import DrainerError
from node_drainer.model.notice import LifecycleAction
from node_drainer.model.record import EMPTY
from node_drainer.plan.causes import heartbeats

_LOOK_EVERY = 5.0


class LifecycleHooks:
    """The hooks' names come from AWS and never from the record, which a node could forge.

    Nothing is asked until it is needed, since the whole account shares one rate limit.
    """

    def __init__(self, ctx: Context, instance_id: str, group: str | None) -> None:
        self._ctx, self._id, self._group = ctx, instance_id, group
        self._answered: set[str] = set()
        self._extended_at: datetime | None = None

    def answer(self, answer: Answer, actions: Sequence[LifecycleAction] = ()) -> bool:
        """Completes these actions, or else all our terminate hooks. Returns whether one was waiting."""
        for action in actions or [LifecycleAction(str(self._group), hook.name) for hook in self._ours]:
            if action.hook not in self._answered and self._ctx.aws.complete(action, self._id, answer):
                self._answered.add(action.hook)
        return bool(self._answered)

    def heartbeat(self, node: Node) -> Node:
        """Extends the hooks that still wait. Returns the Node with what that showed."""
        now, record = self._ctx.clock.now(), node.record or EMPTY
        if record.heartbeat_at and record.hook_timeout_seconds is None and now - record.heartbeat_at < seconds(5):
            waiting, now = self._ours, record.heartbeat_at  # Admission sent a heartbeat. Only the timeouts are missing.
        else:
            if self._extended_at:  # The record does not have those that were sent in the background.
                node = node.with_record(replace(record, heartbeat_at=self._extended_at))
            waiting = self._extend()
        return heartbeats.with_heartbeat(node, waiting, now) if waiting else self.stopped_waiting(node)

    @contextmanager
    def kept_waiting(self, node: Node, since: datetime | None) -> Iterator[None]:
        """Extends the hooks in the background, since one write behind slow webhooks can outlast a short timeout.

        `since` is the last heartbeat before. With None, no hook is known to wait.
        """
        done = Event()

        def keep(since: datetime) -> None:
            while not done.wait(_LOOK_EVERY):
                with suppress(DrainerError):
                    silent = self._ctx.clock.now() - (self._extended_at or since)
                    if any(silent > seconds(hook.timeout / 2) for hook in self._ours):
                        self._ctx.kube.node(node.name)  # A hook is extended only while the cluster answers.
                        self._extend()

        if since:
            Thread(target=keep, args=(since,), daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def stopped_waiting(self, node: Node) -> Node:
        """The Node, now that no hook waits. If none was ever seen to and the instance serves, it was a replay."""
        member = None if node.record and node.record.heartbeat_at else self._ctx.aws.member(self._id)
        return heartbeats.stopped_waiting(node, self._ctx.clock.now(), serving=member is not None and member.serving)

    def _extend(self) -> list[Hook]:
        now = self._ctx.clock.now()
        waiting = [hook for hook in self._ours if self._ctx.aws.heartbeat(str(self._group), hook.name, self._id)]
        self._extended_at = now if waiting else None
        return waiting

    @cached_property
    def _ours(self) -> list[Hook]:
        if not self._group and (member := self._ctx.aws.member(self._id)):
            self._group = member.group
        return [hook for hook in self._ctx.hooks(self._group) if not hook.launch] if self._group else []
