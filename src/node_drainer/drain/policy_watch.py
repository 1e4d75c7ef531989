"""Keeps a worker's policies, and with them the cluster's pause, current through its shift."""

from collections.abc import Callable
from datetime import datetime
from threading import Event

from node_drainer.drain.context import Context
from node_drainer.kube import sources
from node_drainer.kube.watch import Changed, Listed, Watcher
from node_drainer.model.clock import seconds
from node_drainer.model.errors import DrainerError, Unavailable
from node_drainer.policy.drain_policy import Policies

_POLL = 1


class PolicyWatch:
    """It works in the background, so it sees a change also while the worker waits for a slow write."""

    def __init__(self, ctx: Context, policies: Policies, read_at: datetime, put: Callable[[Policies], None]) -> None:
        self._ctx, self._policies, self._read_at, self._put = ctx, policies, read_at, put
        self._watcher, self._closed, self._following = Watcher(ctx.kube.api, self._hear), Event(), False

    def latest(self, *, hurried: bool) -> Policies:
        """The watch begins only after the first evictions. If those are late, admission's list is too old for them."""
        if not (self._following or hurried) and self._ctx.clock.now() > self._read_at + seconds(_POLL):
            self._read()
        return self._policies

    def reread(self) -> None:
        """Asks once, in case the watch has stalled."""
        self._take(self._ctx.kube.policies())

    def follow(self) -> None:
        self._following = True
        self._watcher.follow(sources.POLICIES, self._policies.version)

    def close(self) -> None:
        self._closed.set()
        self._watcher.close()

    def _hear(self, news: Listed | Changed | DrainerError) -> None:
        if not isinstance(news, DrainerError):
            self._read()
        elif not isinstance(news, Unavailable):  # The first release's RBAC allows no watch, and the CRD is optional.
            self._watcher.close()
            while not self._closed.wait(_POLL):
                self._read()

    def _read(self) -> None:
        """What we knew stands while the list fails. After a change, the list is tried until it succeeds."""
        while (policies := self._ctx.kube.policies()).load_error_may_pass and self._following:
            if self._closed.wait(max(_POLL, policies.retry_after)):
                return
        self._take(policies)

    def _take(self, policies: Policies) -> None:
        self._read_at = self._ctx.clock.now()
        if policies.pauses is not None and policies != self._policies:
            self._policies = policies
            self._put(policies)
