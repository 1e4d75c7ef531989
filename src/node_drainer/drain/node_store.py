"""The one way in which a Node is written, and a change in its record is reported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from node_drainer.kube.api import WRITE_TIMEOUT
from node_drainer.kube.cluster import Kube
from node_drainer.model import names
from node_drainer.model.clock import Clock
from node_drainer.model.cluster import Node
from node_drainer.model.errors import Conflict
from node_drainer.model.outcome import Outcome
from node_drainer.model.record import EMPTY
from node_drainer.plan.phase import in_progress
from node_drainer.report.reporter import Reporter


@dataclass(frozen=True)
class NodeStore:
    kube: Kube
    report: Reporter
    clock: Clock
    stop_at: datetime

    def save(self, old: Node, new: Node, left: Sequence[str] = (), timeout: float = WRITE_TIMEOUT) -> Node:
        """Writes by compare-and-swap. Only the winner gets past that, so each change is reported once.

        `left` names the pods that stay behind, if this ends a drain.
        """
        if new == old:
            return old
        old.require_known_version()
        before, after, now = old.record or EMPTY, new.record or EMPTY, self.clock.now()
        restored = before.started_at and not after.started_at
        if restored or not new.causes:  # The conditions go first, since nothing leads back to a Node with no record.
            self.kube.set_conditions(old, (), now, self.in_time(timeout))
        saved = self.kube.save(old, new, self.in_time(timeout))
        if names.RECORD in old.annotations and not old.record:
            rest = "and is rebuilt" if new.record else "and no hook waits to rebuild it from; check the node"
            self.report.warn(old, "RecordUnreadable", f"the drain record is unreadable, {rest}")
        if restored:
            self.report.finished(old, Outcome.RESTORED)
        elif after.finished_at and before.finished_at and after.outcome in (None, Outcome.DRAINED):
            pass  # This is a further cause for a node that is empty already, such as the termination that ends a cycle.
        elif after.outcome and not before.outcome:
            self.report.finished(saved, after.outcome, left)
        elif in_progress(new, now) and not in_progress(old, now):
            self.report.started(saved)
        return saved

    def update(self, node: Node, change: Callable[[Node], Node], timeout: float = WRITE_TIMEOUT) -> Node:
        """Saves `change(node)`, on the Node as it is now if someone else was first."""
        for _ in range(5):
            try:
                return self.save(node, change(node), (), timeout)
            except Conflict:
                again = self.kube.node(node.name)
                if again is None or again.uid != node.uid:
                    raise
                node = again
        return self.save(node, change(node), (), timeout)

    def in_time(self, timeout: float) -> float:
        """A write may wait for a slow webhook, but not until Lambda stops the invocation."""
        return min(timeout, max(2, (self.stop_at - self.clock.now()).total_seconds()))
