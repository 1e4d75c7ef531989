"""One invocation's clients, clock and time limit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar

from node_drainer.aws.account import Aws
from node_drainer.drain.node_store import NodeStore
from node_drainer.kube.cluster import Kube
from node_drainer.model import backoff
from node_drainer.model.clock import Clock, seconds
from node_drainer.model.cloud import Hook
from node_drainer.model.errors import Unavailable
from node_drainer.plan import causes
from node_drainer.report.reporter import Reporter
from node_drainer.settings import Settings

T = TypeVar("T")
_SHIFT = seconds(55)


@dataclass(frozen=True)
class Context:
    settings: Settings
    aws: Aws
    kube: Kube
    nodes: NodeStore
    report: Reporter
    clock: Clock
    started_at: datetime
    stop_at: datetime
    """The last moment for work, safely before Lambda's own timeout."""

    def shift_end(self, deadline: datetime | None = None) -> datetime:
        """A hard deadline that is near keeps the worker on, since the next sweep could come too late."""
        near = deadline + seconds(3) if deadline and causes.near(deadline, self.clock.now()) else self.started_at
        return min(self.stop_at, max(self.started_at + _SHIFT, near))

    def just_started(self) -> bool:
        """Whether there is still time to ask again for something that we could do without."""
        return self.clock.now() < min(self.started_at + seconds(3), self.stop_at - seconds(1))

    def briefly(self) -> "Context":
        """For what can wait for the next sweep."""
        return replace(self, stop_at=min(self.stop_at, self.clock.now() + seconds(10)))

    def retry(self, call: Callable[[], T], until: datetime) -> T:
        """We retry inside the invocation, since Lambda's own retry comes after half of a Spot warning has passed."""
        return backoff.retrying(
            lambda error: isinstance(error, Unavailable),
            stop=lambda _: self.clock.now() >= until,
            sleep=self.clock.sleep,
        )(call)

    def retry_briefly(self, call: Callable[[], T]) -> T:
        return self.retry(call, self.briefly().stop_at)

    def hooks(self, group: str) -> list[Hook]:
        """The group's lifecycle hooks that are ours."""
        return [hook for hook in self.aws.hooks(group) if self.settings.owns_hook(hook.name)]
