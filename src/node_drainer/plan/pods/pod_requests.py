"""Turns a decision about a pod into the request to send now, or into the blocker that the last reply amounts to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from node_drainer.model.clock import seconds, stamp
from node_drainer.model.cluster import Budget, Pod, Workload
from node_drainer.model.outcome import Blocker, Reason
from node_drainer.model.removal import Attempt, Removal, Reply
from node_drainer.plan.availability import surge
from node_drainer.plan.causes.deadlines import MARGIN
from node_drainer.plan.pods import timeout
from node_drainer.plan.pods.budgets import never_opens
from node_drainer.plan.pods.verdicts import Verdict, overdue_at
from node_drainer.plan.snapshot import Snapshot

# Deletion times are cut to whole seconds, and the kubelet needs a moment to report.
_SLACK = seconds(2)
_SHORT_WAIT = seconds(2)
_LASTING = seconds(10)


class PodRequests:
    """The requests and blockers of one pass. `staying` are the protected pods of the current wave."""

    def __init__(self, snapshot: Snapshot, staying: Sequence[Verdict] = ()) -> None:
        self.removals, self.blockers, self.wakes = list[Removal](), list[Blocker](), list[datetime | None]()
        self.node = snapshot.node
        """The Node with the clocks of our holds."""
        self._snapshot, self._now, self._staying, hard = snapshot, snapshot.now, staying, snapshot.deadlines.hard
        self._room = int((hard - snapshot.now).total_seconds()) - MARGIN if hard else 2**31
        self._sent = defaultdict[str, list[datetime]](list)
        self._refusals: dict[str, Attempt] = {}
        for pod in snapshot.pods if snapshot.budgets else ():
            if (last := snapshot.attempts.get(pod.uid)) and (budget := self._only_budget(pod)):
                if last.reply is Reply.PENDING:
                    self._sent[budget.key].append(last.sent_at)
                elif last.reply is Reply.BUDGET and pod.serving:
                    earlier = self._refusals.get(budget.key, last)
                    self._refusals[budget.key] = max(last, earlier, key=lambda attempt: attempt.retry_at)

    def leaving(self, pod: Pod, how: str, until: datetime | None = None, reason: Reason = Reason.PODS_LEAVING) -> None:
        self.blockers.append(Blocker(reason, pod.key, f"pod {pod.key} {how}"))
        self.wakes.append(until)

    def waiting(self, pod: Pod, what: str) -> None:
        self.blockers.append(Blocker(Reason.PODS_WAITING, pod.key, f"pod {pod.key} waits for {what}"))

    def blocked(self, verdict: Verdict, reason: Reason, subject: str, why: str, *, lasts: bool = False) -> None:
        blocker = Blocker(reason, subject, f"pod {verdict.pod.key} {why}", pod=verdict.pod.key, lasts=lasts)
        fate = self._snapshot.says(timeout.consequence(self._snapshot, verdict, self._staying), "")
        told = blocker.stuck or not fate.startswith(timeout.STAYS)
        self.blockers.append(replace(blocker, message=blocker.message + fate) if told else blocker)

    def terminating(self, pod: Pod) -> None:
        until = overdue_at(pod) or self._now
        reason = Reason.FINALIZER_PRESENT if pod.finalizers else Reason.PODS_LEAVING
        held = f", and held by the finalizer {', '.join(pod.finalizers)}" if pod.finalizers else ""
        self.leaving(pod, f"is terminating{held}; we wait until {stamp(until)}", until, reason)

    def evict(self, verdict: Verdict, *, own_reply: bool, withheld: bool = False) -> None:
        """If the eviction is `withheld`, this only tells of the refusal that the pod's budget would give."""
        pod, snapshot, budget = verdict.pod, self._snapshot, self._only_budget(verdict.pod)
        expected = Attempt(Removal(pod), Reply.BUDGET if budget else Reply.REFUSED, self._now) if withheld else None
        last = expected or self._offer_eviction(pod, own_reply=own_reply)
        last = None if last and last.removal.delete else last
        answer, words = (last.answer, last.detail[:600]) if last else (None, "")
        held, keys = snapshot.says("is", "would be"), " and ".join(sorted(b.key for b in snapshot.budgets_of(pod)))
        if answer is Reply.BUDGET:
            key = budget.key if budget else f"{pod.namespace}/{words}"
            advice = f" ({budget.healthy} ready, {budget.needed} needed); {self._advice(pod, budget)}" if budget else ""
            why = Reason.BUDGET_EXHAUSTED, key, f"{held} held by budget {key}{advice}"
        elif answer is Reply.REFUSED and len(snapshot.budgets_of(pod)) > 1:
            advice = "so Kubernetes will not evict it; keep only one"
            why = Reason.BUDGETS_OVERLAP, keys, f"is under budgets {keys}, {advice}"
        elif answer is Reply.REFUSED:
            why = Reason.EVICTION_REFUSED, pod.key, f"may not be evicted: {words}"
        elif last and self._keeps_failing(last):
            why = Reason.EVICTION_FAILED, pod.key, f"cannot be evicted: {words}; we keep trying"
        else:
            return self.leaving(pod, f"is being evicted ({words})" if words else "is being evicted")
        return self.blocked(verdict, *why, lasts=self._stays_shut(pod))

    def _offer_eviction(self, pod: Pod, *, own_reply: bool) -> Attempt | None:
        """Sends one if it is the pod's turn. Returns the last attempt that stands for the pod.

        A budget treats all Ready pods alike, so one refusal stands for them all. A pod that is to be deleted needs its
        `own_reply` first.
        """
        last, budget = self._snapshot.attempts.get(pod.uid), self._only_budget(pod)
        if budget and pod.ready and not own_reply and (last is None or last.reply is Reply.BUDGET):
            last = self._refusals.get(budget.key, last)
        if last and not (self._may_retry(last) or _budget_opened(last, pod, budget)):
            return last
        # Pods under one budget take turns, since side by side they only contend for it in the API server. A slow one is
        # overtaken: soon if the budget has room for both, and otherwise when it seems to hang.
        sent = self._sent[budget.key] if budget else []
        if budget and sent and (turn := max(sent) + seconds(0.1 if len(sent) < budget.allowed else 5)) > self._now:
            self.wakes.append(turn)
        else:
            self.removals.append(Removal(pod, self._grace(pod), budget_version=budget.version if budget else None))
            sent.append(self._now)
        return last

    def delete(self, pod: Pod, forced_grace: int | None = None, *, urgent: bool = False) -> None:
        last = self._snapshot.attempts.get(pod.uid)
        last = last if last and last.removal.delete else None
        if last is None or self._may_retry(last):
            self.removals.append(Removal(pod, forced_grace or self._grace(pod), delete=True, urgent=urgent))
        if last and (last.refused or self._keeps_failing(last)):
            message = f"pod {pod.key} cannot be deleted: {last.detail[:600]}; we keep trying{timeout.STAYS}"
            self.blockers.append(Blocker(Reason.DELETE_FAILED, pod.key, message, pod=pod.key))
        else:
            self.leaving(pod, "is being deleted")

    def force(self, pod: Pod) -> None:
        """Offers an eviction, deletes the pod if that is refused, and waits only for the grace that it gave."""
        now, last = self._now, self._snapshot.attempts.get(pod.uid)
        fits, grace = self._fits(), self.forced_grace(pod) or None  # A pod's own 0 is not raised.
        if pod.deletion_at and pod.deletion_at <= now + seconds(fits) + _SLACK:
            if now < pod.deletion_at + _SLACK:
                self.leaving(pod, f"has until {stamp(pod.deletion_at)} to exit", pod.deletion_at + _SLACK)
        elif last and last.removal.delete and last.reply is Reply.REFUSED:
            return  # Nothing is left to try.
        elif pod.deletion_at:  # A second delete counts its grace from the first.
            passed = max(0, pod.deletion_grace - int((pod.deletion_at - now).total_seconds()))
            self.delete(pod, fits + passed, urgent=True)
        elif last is None or (last.reply is Reply.BUSY and not (last.removal.urgent or last.removal.delete)):
            self.removals.append(Removal(pod, grace, urgent=True))
            self.leaving(pod, "is being evicted", now + _SHORT_WAIT)
        elif not last.removal.delete and now < (until := self._awaited_until(last)):
            self.leaving(pod, "is being evicted", until)
        else:
            self.delete(pod, grace, urgent=True)

    def forced_grace(self, pod: Pod) -> int:
        return min(self._grace(pod) or pod.grace, self._fits())

    def _fits(self) -> int:
        """The longest grace that forcing gives."""
        short = self._snapshot.policy.spec.drain.last_call_seconds - MARGIN
        return max(1, self._room if self.node.keeps_grace else min(short, self._room))

    def _awaited_until(self, eviction: Attempt) -> datetime:
        """How long forcing waits for an eviction to take effect. Before a hard deadline that is short."""
        if eviction.reply is Reply.ACCEPTED:
            return eviction.retry_at
        if eviction.reply is not Reply.PENDING or eviction.refused:
            return self._now
        since = max(eviction.sent_at, self._snapshot.record.forced_at or eviction.sent_at)
        return since + (_SHORT_WAIT if self._snapshot.hurried else seconds(60))

    def _may_retry(self, last: Attempt) -> bool:
        self.wakes.append(None if last.reply is Reply.PENDING else last.retry_at)
        return last.reply is not Reply.PENDING and self._now >= last.retry_at

    def _keeps_failing(self, last: Attempt) -> bool:
        return last.failing_since is not None and self._now >= last.failing_since + _LASTING

    def _stays_shut(self, pod: Pod) -> bool:
        """Whether its budget would refuse even with every pod Ready, and no surge will make room in it."""
        snapshot, budget = self._snapshot, self._only_budget(pod)
        workload = snapshot.workloads.get(str(pod.workload)) or Workload("", 0)
        if not (budget and self.node.ready):
            return not self.node.ready
        return never_opens(snapshot, pod, budget) and bool(pod.surged or surge.why_not(snapshot, pod, workload))

    def _advice(self, pod: Pod, budget: Budget) -> str:
        always_allow = "give the budget unhealthyPodEvictionPolicy: AlwaysAllow"
        if not self.node.ready:
            ways = f"{always_allow}, or run node-drainer force {self.node.name}"
            return f"its node is not Ready, so the budget cannot recover while the pod exists; {ways}"
        if not (pod.ready or budget.evicts_unhealthy):
            return f"get its pods ready, or {always_allow}"
        if not self._stays_shut(pod):
            return f"it {self._snapshot.says('goes', 'would go')} when more of that budget's pods are Ready"
        if pod.protected:
            return "ask its owner to move it, or to relax the budget"
        return "relax the budget, which spares no pod" if budget.spares_none else "add a replica or relax the budget"

    def _only_budget(self, pod: Pod) -> Budget | None:
        budgets = self._snapshot.budgets_of(pod)
        return budgets[0] if len(budgets) == 1 else None

    def _grace(self, pod: Pod) -> int | None:
        """None if the pod's own will do. Kubernetes would raise it to a larger value, and 0 means no exit at all."""
        cap = -1 if self.node.keeps_grace else self._snapshot.policy.spec.drain.grace_period_seconds
        grace = max(1, min(pod.grace if cap < 0 else cap, self._room))
        return grace if grace < pod.grace else None


def _budget_opened(last: Attempt, pod: Pod, budget: Budget | None) -> bool:
    """Whether the budget that refused has changed for the better since, or is gone."""
    if last.reply is not Reply.BUDGET:
        return False
    if budget is None:
        return last.removal.budget_version is not None
    return budget.version != last.removal.budget_version and (budget.allowed > 0 or not pod.ready)
