"""The drain controller. Whatever woke it, this one path reads, decides, writes and answers."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from queue import SimpleQueue

from node_drainer.drain.account_cache import AccountCache
from node_drainer.drain.admission import NOT_PENDING, Admission
from node_drainer.drain.backoff import Backoff
from node_drainer.drain.balancer_cache import BalancerCache
from node_drainer.drain.cache import NodeCache
from node_drainer.drain.context import Context
from node_drainer.drain.eviction_queue import EvictionQueue
from node_drainer.drain.launch_hook import await_ready_node
from node_drainer.drain.lifecycle_hook import LifecycleHooks
from node_drainer.drain.node_writer import NodeWriter
from node_drainer.drain.policy_watch import PolicyWatch
from node_drainer.drain.record_sync import sync_record
from node_drainer.drain.resolver import NodeResolver
from node_drainer.drain.warning_check import WarningCheck
from node_drainer.kube import lease
from node_drainer.kube.watch import Changed, Listed, Watcher
from node_drainer.model import names
from node_drainer.model.clock import seconds
from node_drainer.model.errors import Conflict, DrainerError, Unavailable
from node_drainer.model.outcome import Blocker, Outcome, Reason
from node_drainer.model.record import EMPTY
from node_drainer.model.removal import Attempt
from node_drainer.plan import causes, conditions, progress, safeguards
from node_drainer.plan.availability import load_balancers, on_cordon
from node_drainer.plan.causes import records
from node_drainer.plan.drain import Step, next_step
from node_drainer.plan.phase import in_progress, result_of
from node_drainer.policy.drain_policy import Policies
from node_drainer.telemetry import span

_STANDSTILL = seconds(20)
_GATHER_SECONDS_PER_POD = 0.008
_Event = Listed | Changed | Attempt | Policies | DrainerError | BalancerCache


def reconcile(ctx: Context, admission: Admission, resolver: NodeResolver) -> None:
    """Takes an admitted notice as far as one invocation can, and leaves the result in `admission`."""
    action, stored = admission.notice.action, admission.node
    hooks = LifecycleHooks(ctx, admission.notice.instance_id, admission.group)
    if action and action.launch and not admission.releases:
        await_ready_node(ctx, admission, action, resolver)
    if admission.releases:
        if _hold_releases(ctx, admission):
            return None
        if ctx.retry(lambda: hooks.answer("CONTINUE", admission.releases), ctx.shift_end() + seconds(5)):
            return ctx.report.measure(Released=1)
        return admission.ends(Outcome.IGNORED, NOT_PENDING)
    if not (stored and admission.policies) or (action and action.launch):
        return None
    node, blockers = admission.unsaved or sync_record(ctx, admission, stored), tuple[Blocker, ...]()
    theirs = on_cordon.applies(node, admission.policy, now := ctx.clock.now())
    if theirs or in_progress(node, now) or load_balancers.label_may_change(node, admission.policy, now):
        account = AccountCache(ctx, admission.notice.instance_id, admission.group)
        cache = NodeCache(ctx.kube, stored if admission.unsaved else node, admission.policy, account)
        cache.node, cache.write_error = node, admission.write_error
        record = node.record or EMPTY
        with span("shift"), hooks.kept_waiting(node, record.heartbeat_at if record.termination else None):
            blockers = (loop := DrainLoop(ctx, cache, hooks, *admission.policies)).run()
        admission.policy = cache.policy
        if why := cache.policy.why_disabled:
            return admission.ends(Outcome.IGNORED, why)
        if cache.gone:
            return admission.ends(Outcome.RELEASED if loop.answered else Outcome.IGNORED, "its Node is gone")
        if theirs and not cache.node.causes:
            return admission.ends(Outcome.CORDONED, admission.reason, blockers)
        if blockers and not (theirs or in_progress(cache.stored, ctx.clock.now())):  # No sweep would find this drain.
            raise Unavailable("; ".join(blocker.message for blocker in blockers))
        node = cache.node if blockers or cache.node != cache.stored else sync_record(ctx, admission, cache.node)
    admission.result = result_of(node, ctx.clock.now(), blockers)
    return admission.ends(Outcome.RESTORED, "no cause is left") if stored.causes and not node.causes else None


def _hold_releases(ctx: Context, admission: Admission) -> bool:
    """During a pause, a terminate hook that needs no drain is extended and not answered. Each sweep finds it again."""
    terminating = [action for action in admission.releases if not action.launch]
    if not terminating:
        return False
    policies = admission.policies[0] if admission.policies else ctx.kube.policies()
    if not (paused := policies.pause(ctx.clock.now())):
        return False
    for action in terminating:
        extend = partial(ctx.aws.heartbeat, action.group, action.hook, admission.notice.instance_id, action.token)
        ctx.retry(extend, ctx.shift_end())
    blocker = Blocker(Reason.PAUSED, "cluster", paused.message)
    admission.ends(Outcome.IGNORED, "its lifecycle hook waits for the end of the pause", (blocker,))
    return True


class DrainLoop:
    """One shift on one node. Each pass reads, decides and acts, and then the loop sleeps until something changes."""

    def __init__(
        self, ctx: Context, cache: NodeCache, hooks: LifecycleHooks, policies: Policies, read_at: datetime
    ) -> None:
        self.answered = False
        self._ctx, self._cache, self._hooks, self._now = ctx, cache, hooks, ctx.clock.now
        self._events = SimpleQueue[_Event]()
        self._watcher, self._evictions = Watcher(ctx.kube.api, self._events.put), EvictionQueue(ctx, self._events.put)
        self._policies, self._policy = PolicyWatch(ctx, policies, read_at, self._events.put), cache.policy
        cache.balancers = BalancerCache(ctx, str(cache.node.instance_id), self._events.put)
        self._backoff = Backoff(ctx.clock, cache.node.name)
        self._writer = NodeWriter(ctx, cache, self._backoff)
        self._step, self._warnings = Step(cache.node), WarningCheck(ctx)
        self._snapshot, self._loaded, self._fresh = cache.snapshot(self._now()), False, False
        # If admission has just proved the hook, the evictions go before the call that reads its timeouts.
        proved = (record := cache.node.record) and record.heartbeat_at and not record.hook_timeout_seconds
        self._heartbeat_at = self._now() + seconds(0.5 if proved else 0)

    def run(self) -> tuple[Blocker, ...]:
        """Works until the drain or the shift ends. Returns what still holds the drain."""
        cache, pod_count, still_since = self._cache, 0, self._now()
        try:
            while (wake := self._try_pass()) is not None:
                now = self._now()
                end = self._ctx.shift_end(causes.hard_deadline(cache.node, now))
                calm = self._step.held and not any(self._backoff.failures.values())
                if now >= end or (calm and safeguards.may_end_shift(cache.snapshot(now), self._step)):
                    return self._end_shift()
                # A Spot worker stays to the end, so a standstill is reported while someone can still act on it.
                if pod_count == len(cache.pods) and now >= still_since + _STANDSTILL:
                    self._writer.report_blockers(self._step)
                if pod_count != len(cache.pods) or now >= still_since + _STANDSTILL:
                    pod_count, still_since = len(cache.pods), now
                self._sleep(min(wake, end, still_since + _STANDSTILL))
            return ()
        finally:
            self._evictions.close()
            self._watcher.close()
            self._policies.close()

    def _try_pass(self) -> datetime | None:
        """Returns when to look again at the latest, or None if nothing is left to do."""
        try:
            done = self._pass()
        except DrainerError as error:
            self._loaded = self._loaded and not isinstance(error, Conflict)
            retry_at = self._backoff.failed("pass", error)
            if not isinstance(error, Unavailable):
                self._writer.report_blockers(self._step)
                raise
            if error.retry_after:  # An event must not cut this wait short, but a hard deadline does.
                self._ctx.clock.sleep(min(error.retry_after, 5 if self._writer.hurried else 30))
            return self._now() if error.retry_after else retry_at
        self._backoff.recovered("pass")
        timers = [self._step.wake_at, self._cache.poll_at, self._heartbeat_at if self._step.heartbeat else None]
        timers += [self._writer.show_at, self._evictions.widen()]
        return None if done else min(filter(None, timers), default=self._ctx.stop_at)

    def _pass(self) -> bool:
        """Returns whether the drain is over."""
        cache = self._cache
        self._take_policy()
        self._writer.begin_again()
        if not self._loaded:
            self._load(with_node=self._backoff.failures["pass"] > 0)
        elif cache.poll_at and self._now() >= cache.poll_at:
            cache.poll(self._now())
        if (step := self._decide_and_write()) is None:
            return True
        if (step.removals or step.answer) and self._take_policy():  # The reads and the write may have taken long.
            return self._pass()
        self._step = step
        for removal in step.removals:
            last = (cache.surges if removal.surge else cache.attempts).get(removal.pod.uid)
            cache.note(self._evictions.send(removal, last))
        if not step.heartbeat:
            self._backoff.recovered("heartbeat")
        decided_for = cache.node.causes
        # A failed answer stays in the conditions until one gets through.
        if not (step.answer and conditions.shows_answer_failed(cache.node)):
            self._writer.show(step, at_once=False)
        # The reply to that write may show a new cause, which this step must not conclude.
        if cache.node.causes != decided_for or (step.answer and self._take_policy()):
            return self._pass()
        if step.answer or step.outcome:
            self._finish(step)
        surging = step.blockers and on_cordon.applies(cache.node, cache.policy, self._now())
        reading = load_balancers.are_awaited(self._snapshot) and not self.answered
        if cache.gone or not (surging or reading or in_progress(cache.node, self._now())):
            return True
        for source, version in cache.watched().items():
            self._watcher.follow(source, version)
        self._policies.follow()
        return False

    def _take_policy(self) -> bool:
        """Returns whether the node's policy, or the pause, has changed."""
        policy = self._policies.latest(hurried=self._writer.hurried).choose(self._cache.node.labels)
        if changed := policy != self._policy:
            self._cache.policy = self._policy = policy
            for pod in self._evictions.withdraw():  # They were decided under the old one.
                self._cache.attempts.pop(pod.uid, None)
            self._cache.poll(self._now())
        return changed

    def _decide_and_write(self) -> Step | None:
        """Decides again after each thing that a step needs first: a heartbeat, a fresh read, or the quorum Lease."""
        cache, account, api = self._cache, self._cache.account, self._ctx.kube.api
        reread = reread_policies = reloaded = sent_heartbeat = False
        leased_at = None
        with ExitStack() as leases:
            while True:
                snapshot, now = cache.read(self._now()), self._now()  # Reading can take a while.
                snapshot = replace(snapshot, now=now)
                if node := self._warnings.corrected(snapshot):
                    self._writer.save(node, wait=False)
                    continue
                step, self._snapshot = next_step(snapshot), snapshot
                heartbeat = step.heartbeat and now >= self._heartbeat_at and not sent_heartbeat
                if heartbeat and not reread:  # A hook is extended only while the cluster answers.
                    cache.reread_node()
                    reread = True
                elif heartbeat:
                    self._send_heartbeat()
                    sent_heartbeat = True
                elif safeguards.contradicts_pause(snapshot, step) and not reread_policies:
                    self._policies.reread()
                    self._take_policy()
                    reread_policies = True
                elif safeguards.may_wait_in_vain(snapshot, step) and account and account.read_shutdown(cache.node, now):
                    continue
                elif safeguards.needs_fresh_read(snapshot, step) and not self._fresh:
                    self._load(with_node=True)
                elif not cache.policy.spec.enabled:
                    return None
                elif cache.gone or not safeguards.needs_quorum_lease(snapshot, step):
                    first = safeguards.needs_write_first(cache.stored, step)
                    if step.outcome and not (step.answer and first):  # The write that ends the drain will do.
                        cache.node = step.node
                    else:
                        self._writer.save(step.node, wait=first and not self._writer.hurried)
                    self._writer.save_rank(step)
                    # A pass that failed has started no watch, and a read from before the cordon proves nothing.
                    unwatched = self._backoff.failures["pass"] and not self._fresh
                    stale = step.removals and (unwatched or (snapshot.cordon_error and cache.stored.unschedulable))
                    if reloaded or not (stale or safeguards.is_outdated(snapshot, step, self._now())):
                        return step
                    self._load(with_node=True)
                    reloaded = True
                else:
                    try:
                        if leased_at is None:
                            leased_at = now
                            leases.enter_context(lease.acquired(api, names.QUORUM_LEASE, cache.node.name, now))
                            self._load(with_node=True)
                            continue
                        if now > leased_at + lease.SAFE_FOR:
                            raise Conflict("the quorum check took too long")
                        self._writer.save(step.node, wait=True)
                        self._backoff.recovered("lease")
                        return step
                    except DrainerError as error:  # The gate stays shut, and the heartbeats go on.
                        cache.shut_quorum_gate(str(error), until=self._backoff.failed("lease", error))
                        self._fresh = reread = sent_heartbeat = True  # The next round decides without asking more.

    def _load(self, *, with_node: bool) -> None:
        if with_node:
            self._cache.reread_node()
        self._cache.load(self._now())
        self._loaded = self._fresh = True

    def _send_heartbeat(self) -> None:
        try:
            node = self._hooks.heartbeat(self._cache.node)
        except DrainerError as error:
            self._heartbeat_at = self._backoff.failed("heartbeat", error)
            return
        self._backoff.recovered("heartbeat")
        self._heartbeat_at = self._now() + seconds(8)  # This stands if the write raises, so that we do not flood AWS.
        self._writer.save(node, wait=False)
        self._heartbeat_at = self._now()

    def _finish(self, step: Step) -> None:
        cache = self._cache
        try:
            with span("answer"):
                self.answered = step.answer is not None and self._hooks.answer(step.answer)
        except DrainerError as error:
            self._backoff.failed("answer", error)
            raise
        self._backoff.recovered("answer")
        if conditions.shows_answer_failed(cache.node):
            self._writer.show(step)
        if step.answer and not self.answered:
            after = self._hooks.stopped_waiting(cache.node)
        else:
            after = records.concluded(cache.node, step.outcome, self._now(), answered=self.answered)
        left = [] if step.outcome is Outcome.CORDONED else progress.left(cache.snapshot(self._now()))
        self._writer.save_last(after, left)
        self._step = replace(step, wake_at=self._now())

    def _sleep(self, until: datetime) -> None:
        """Waits for an event, and then takes in as many more as can wait for the next pass."""
        clock, snapshot = self._ctx.clock, self._snapshot
        event, self._fresh = clock.wait(self._events, until), False
        if event and self._writer.contended:
            clock.sleep(0.5)
        # A pass looks at every pod, so the news of many gathers. Pods under a budget take turns, and cannot wait.
        left = {each.pod.uid for each in snapshot.must_go if each.pod.uid not in snapshot.budgets}
        until = min(until, self._now() + seconds(len(left) * _GATHER_SECONDS_PER_POD))
        while event:
            self._apply(event)
            left -= {event.item.uid} if isinstance(event, Changed) and event.deleted else set()
            left = set() if isinstance(event, Policies) else left
            while left and self._events.empty() and self._now() < until:
                clock.sleep(_GATHER_SECONDS_PER_POD)  # To be woken for each event would cost more than to decode it.
            event = None if self._events.empty() else self._events.get()

    def _apply(self, event: _Event) -> None:
        if isinstance(event, Attempt):
            self._cache.note(event)
        elif isinstance(event, DrainerError):
            self._backoff.failed("watch", event)
            self._loaded = False  # What a failed watch has left in the cache may be too old to rely on.
        elif not isinstance(event, Policies | BalancerCache):  # Those only wake us, and the next pass takes them.
            self._backoff.recovered("watch")
            self._cache.apply(event)

    def _end_shift(self) -> tuple[Blocker, ...]:
        if self._step.held:
            self._ctx.report.measure(Held=1)
        if self._writer.show_at:
            self._writer.show(self._step)
        self._writer.report_blockers(self._step)
        if not (self._backoff.failures["pass"] or self._backoff.failures["write"]):
            with suppress(Unavailable):
                self._writer.save(self._cache.node, wait=True)
        return (*self._step.blockers, *self._backoff.blockers())
