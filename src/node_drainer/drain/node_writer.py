"""A worker's writes to its Node, paced so that a slow or refusing API server holds up no pod."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from node_drainer.drain.backoff import Backoff
from node_drainer.drain.cache import NodeCache
from node_drainer.drain.context import Context
from node_drainer.kube.api import WRITE_TIMEOUT
from node_drainer.model.clock import seconds
from node_drainer.model.cluster import Condition, Node
from node_drainer.model.errors import Conflict, DrainerError, Unavailable
from node_drainer.model.outcome import HOLDS, Reason, dump_stuck
from node_drainer.model.record import EMPTY
from node_drainer.plan import causes, conditions, progress
from node_drainer.plan.drain import Step
from node_drainer.plan.phase import in_progress
from node_drainer.telemetry import log


class NodeWriter:
    def __init__(self, ctx: Context, cache: NodeCache, backoff: Backoff) -> None:
        self._ctx, self._cache, self._backoff, self._now = ctx, cache, backoff, ctx.clock.now
        self._next: dict[str, datetime] = {}
        self._tried_rank = self._busy = False
        self._shown: tuple[Sequence[Condition], str | None] | None = None
        self._reword_at = self._now()
        self._wrote, self._overwrote_at = _written(cache.stored), deque[datetime](maxlen=6)
        self.show_at: datetime | None = None
        # A Node that cannot be written cannot keep the digest of what was reported. Its condition stands in for that.
        self._reported_unwritable = any(found.reason == Reason.NODE_WRITE_FAILED for found in cache.node.conditions)

    @property
    def hurried(self) -> bool:
        return causes.near(causes.hard_deadline(self._cache.node, self._now()), self._now())

    @property
    def contended(self) -> bool:
        """Whether another worker and we keep writing over each other. Each would wake the other at once."""
        times = self._overwrote_at
        return len(times) == times.maxlen and self._now() < times[0] + seconds(5)

    def begin_again(self) -> None:
        """A drain that cannot be written has not begun, so its waits do not run out, unless AWS will not wait."""
        cache, record = self._cache, self._cache.node.record or EMPTY
        if record.started_at not in (None, (cache.stored.record or EMPTY).started_at) and not self.hurried:
            cache.node = cache.node.with_record(replace(record, started_at=self._now()))

    def save(self, node: Node, *, wait: bool, left: Sequence[str] = ()) -> None:
        """With `wait` it takes as long as a webhook may, and raises if it fails. Otherwise it may be put off."""
        cache = self._cache

        def write(timeout: float) -> None:
            if _written(cache.stored) != self._wrote:
                self._overwrote_at.append(self._now())
            cache.node = cache.stored = self._ctx.nodes.save(cache.stored, node, left, timeout)
            self._wrote = _written(cache.stored)
            self._backoff.recovered("write")

        try:
            if node == cache.stored or not self._paced("node", write, wait=wait):
                cache.node = node
        except Conflict:
            raise
        except DrainerError as error:
            self._backoff.failed("write", error)
            cache.write_error = str(error)
            if wait:
                raise
            cache.node = node

    def save_rank(self, step: Step) -> None:
        """Nodes without a rank wait for each other, so that is worth one slow write even before a hard deadline."""
        stored, waits = self._cache.stored, any(blocker.reason in HOLDS for blocker in step.blockers)
        if waits and not (step.removals or self._tried_rank) and stored.record and not stored.record.rank:
            self._tried_rank, deadline = True, causes.hard_deadline(self._cache.node, self._now())
            if deadline and deadline - self._now() > seconds(2 * WRITE_TIMEOUT):
                with suppress(DrainerError):
                    self.save(self._cache.node, wait=True)

    def save_last(self, node: Node, left: Sequence[str]) -> None:
        """Ends a drain. If the cluster will never have its record, no later worker can report it, so we do."""
        cache, hurried = self._cache, self.hurried
        try:
            self.save(node, wait=True, left=left)
            unreported = cache.gone
        except DrainerError as error:
            if isinstance(error, Conflict) or not hurried or in_progress(cache.stored, self._now()):
                raise
            cache.node, unreported = node, True
        if unreported and node.record and node.record.outcome:
            self._ctx.report.finished(node, node.record.outcome, left)

    def show(self, step: Step, *, at_once: bool = True) -> None:
        """Writes the step's conditions, with the failures that last. New words alone can be put off until `show_at`."""
        cache, failures = self._cache, self._backoff.failures
        faults = (
            []
            if step.outcome and not (failures["answer"] or failures["write"])
            else self._backoff.blockers(lasting=True)
        )
        wanted = conditions.with_faults(cache.node, step.conditions, faults)
        stuck = dump_stuck([*step.blockers, *faults]) if wanted else None
        # At the end there is no later pass to correct them, so they get two more tries.
        last = bool(step.outcome) and failures["pass"] < 2 and not (self.hurried or faults)
        # In a wave of Spot warnings, the news that pods are leaving would crowd out other nodes' evictions.
        leaving = step.blockers and all(blocker.reason is Reason.PODS_LEAVING for blocker in step.blockers)
        put_off = leaving and self._busy and self.hurried and not (stuck or cache.node.conditions)
        # Pods that take turns under a budget change the reason and the message several times each.
        reworded = self._shown and stuck == self._shown[1] and _statuses(wanted) == _statuses(self._shown[0])
        early = reworded and step.blockers and not (at_once or step.outcome) and self._now() < self._reword_at
        self.show_at = self._reword_at if early and (wanted, stuck) != self._shown else None

        def write(timeout: float) -> None:
            timeout = self._ctx.nodes.in_time(timeout)
            cache.observe(self._ctx.kube.set_conditions(cache.stored, wanted, self._now(), timeout, stuck))
            self._shown, self._reword_at = (wanted, stuck), self._now() + seconds(1)

        try:
            # Two workers can word things differently. If each corrected the other, they would wake each other for ever.
            if (wanted, stuck) != self._shown and not (put_off or early):
                self._paced("status", write, wait=last)
        except DrainerError as error:
            log.warning("could not write the conditions", node=cache.node.name, error=str(error))
            if last and isinstance(error, Unavailable):
                raise

    def report_blockers(self, step: Step) -> None:
        """Publishes Drain Blocked, if what is stuck is news."""
        if (faults := self._backoff.blockers(lasting=True)) and self._backoff.failures["pass"]:
            self.show(step)
        stuck = [blocker for blocker in (*step.blockers, *faults) if blocker.stuck]
        counted = progress.with_removals(self._cache.snapshot(self._now()))
        with suppress(Conflict):  # It is reported later then.
            self.save(reported := progress.with_blockers_digest(counted, stuck, held=step.held), wait=False)
            if reported != counted and not (self._reported_unwritable and self._backoff.failures["write"]):
                self._ctx.report.blocked(self._cache.node, stuck, held=step.held)
                holding = {blocker.pod: blocker.message for blocker in stuck if step.held}
                for pod in (pod for pod in self._cache.pods if pod.key in holding):
                    self._ctx.report.tell(pod, "HoldsDrain", holding[pod.key], warning=True)

    def _paced(self, what: str, write: Callable[[float], None], *, wait: bool) -> bool:
        """Whether it was tried. After a slow write, the ones that can be put off wait ten times as long as it took."""
        if ((began := self._now()) < self._next.get(what, began) and not wait) or self._cache.gone:
            return False
        pause = seconds(0)
        try:
            write(2 if self.hurried and not wait else WRITE_TIMEOUT)
        except DrainerError as error:
            pause = seconds(0 if isinstance(error, Conflict) else 2)
            raise
        finally:
            took = self._now() - began
            self._busy = took > seconds(0.25)
            self._next[what] = self._now() + (10 * took if took > seconds(1.5) else pause)
        return True


def _written(node: Node) -> object:
    return node.record, node.labels, node.taints, node.unschedulable


def _statuses(shown: Sequence[Condition]) -> dict[str, bool]:
    return {condition.type: condition.status for condition in shown}
