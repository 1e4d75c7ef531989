"""What a drain would do to each workload, going by the cluster as it is now."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from node_drainer.model import names
from node_drainer.model.clock import seconds
from node_drainer.model.cluster import Pod, Workload
from node_drainer.model.record import Kind
from node_drainer.plan.availability import surge
from node_drainer.plan.availability.holds import Holds
from node_drainer.plan.availability.minimum import minimum
from node_drainer.plan.causes import left_to
from node_drainer.plan.causes.deadlines import Deadlines
from node_drainer.plan.inventory import Inventory
from node_drainer.plan.pods import timeout, work
from node_drainer.plan.pods.budgets import never_opens
from node_drainer.plan.pods.verdicts import Verdict
from node_drainer.plan.snapshot import Snapshot

# Kubernetes gives a rollout this long by default before it calls it stuck.
_TO_START = seconds(600)
_FIXES = {
    "budget-never-opens": "unless an operator moves the pod, add a replica or give the budget maxUnavailable: 1",
    "budgets-overlap": "narrow their selectors, or delete all but one",
    "never-finishes": "remove the annotation, label or setting that has the drain wait for it",
    "no-controller": "run it under a Deployment, a StatefulSet or a Job",
    "no-minimum": "give it a budget that keeps a pod, or spread its pods over more nodes",
    "single-replica": "if two of its pods can run at once, add a replica; if not, expect a gap while it starts",
    "unhealthy": "repair the pod that is not Ready",
    "work-lost": f"allow a retry, raise drain.timeoutSeconds, or annotate it {names.AUTOSCALER}/safe-to-evict=false",
}


class Effect(StrEnum):
    # The most harmful first.
    LOSES_LAST_POD = "LosesLastPod"
    DELETED = "Deleted"
    HELD = "Held"
    WAITED_FOR = "WaitedFor"
    SURGED = "Surged"
    PACED = "Paced"
    EVICTED = "Evicted"


HARMS = (Effect.LOSES_LAST_POD, Effect.DELETED, Effect.HELD)


@dataclass(frozen=True, slots=True)
class Consequence:
    effect: Effect
    message: str
    check: str = ""
    """The audit's name for it, if the workload's owner can do something about it."""

    @property
    def fix(self) -> str:
        return _FIXES[self.check]


@dataclass(frozen=True, slots=True)
class Impact:
    workload: str
    pods: Sequence[Pod]
    """Those that have to go."""
    ready_elsewhere: int
    consequences: Sequence[Consequence]
    """The worst first."""

    @property
    def rank(self) -> tuple[int, bool, bool, int, str]:
        """The greatest harm sorts first: by effect, then what is system-critical or keeps data, then by size."""
        critical, data = any(pod.critical for pod in self.pods), any(pod.keeps_data for pod in self.pods)
        return _harm(self.consequences[0]), not critical, not data, -len(self.pods), self.workload


def impacts(cluster: Inventory, nodes: Collection[str] | None = None) -> list[Impact]:
    """Of draining these nodes together, or else any one node alone. The worst come first."""
    found, drained = [], cluster.nodes if nodes is None else nodes
    for name, pods in cluster.by_workload.items():
        snapshots = (cluster.snapshot(pod.node, [pod]) for pod in pods if pod.node and pod.node in drained)
        if not (going := [snapshot for snapshot in snapshots if snapshot.must_go]):
            continue
        first, ready = going[0].pods[0], sum(pod.ready for pod in pods)
        workload = Holds(replace(going[0], pods=pods)).workload(first)
        on_node = Counter(each.node.name for each in going if each.pods[0].ready)
        leaving = max(on_node.values(), default=0) if nodes is None else on_node.total()
        unready = (pod for pod in pods if not pod.ready)
        sick = next((p for p in unready if p.trouble or (p.failed_at or p.created_at) < cluster.now - _TO_START), None)
        consequences = dict.fromkeys(c for each in going for c in _of_pod(each, workload, ready, leaving, sick))
        found.append(Impact(name, [each.pods[0] for each in going], ready - leaving, sorted(consequences, key=_harm)))
    return sorted(found, key=lambda each: each.rank)


def _harm(consequence: Consequence) -> int:
    return list(Effect).index(consequence.effect)


def _of_pod(
    snapshot: Snapshot, workload: Workload, ready: int, leaving: int, sick: Pod | None
) -> Iterator[Consequence]:
    """The snapshot has just that pod. Of the workload's `ready` pods, `leaving` have to go."""
    [decided], node, drain, now = snapshot.verdicts, snapshot.node, snapshot.policy.spec.drain, snapshot.now
    pod, budgets = decided.pod, snapshot.budgets.get(decided.pod.uid, ())
    # Another drainer keeps to the budgets, and to nothing else that we can count on.
    theirs = snapshot.policy.why_disabled or ((other := left_to(node, Kind.SPOT)) and f"{other} drains its node")
    action, after = "Hold" if theirs else timeout.action_for(snapshot, decided), f"after {drain.timeout_seconds} s"
    forced = action in ("Force", "Abandon")

    def stays(why: str, check: str, *, auto_deletes: bool = False) -> Consequence:
        if forced or (auto_deletes and action == "Auto" and not pod.protected):
            return Consequence(Effect.DELETED, f"{why}; {after} a termination removes the pod anyway", check)
        if pod.completes:
            return Consequence(Effect.WAITED_FOR, f"{why}; the drain waits until it has finished")
        return Consequence(Effect.HELD, f"{why}; the pod stays until someone steps in, or until last call", check)

    working = work.blocker(replace(snapshot, deadlines=Deadlines(waits_end=now + seconds(1))), decided)
    waits = (working and pod.asks_to_stay(now)) if theirs else (working or decided.behavior == "Wait")
    if waits:
        why = decided.why.partition(";")[0] or f"it {'asks to stay' if pod.asks_to_stay(now) else 'runs to completion'}"
        ends = action == "Auto" if decided.behavior == "Wait" else working and working.until and not theirs
        if not (pod.completes if forced else ends):
            yield stays(why, "never-finishes")
            return
        if not pod.completes:
            yield Consequence(Effect.WAITED_FOR, f"{why}, so its pod moves only {after}", "never-finishes")

    why_not = theirs or surge.why_not(snapshot, pod, workload)
    # A surge gets past a sibling that cannot start, as in a failed rollout, unless that is for want of room.
    sick = None if sick and sick.node and pod.ready and not why_not else sick
    shut = next((budget for budget in budgets if budget.refuses(pod)), None)
    if len(budgets) > 1 and not pod.pending:
        keys = " and ".join(sorted(budget.key for budget in budgets))
        yield stays(f"budgets {keys} overlap, so no eviction succeeds", "budgets-overlap", auto_deletes=True)
    elif shut and never_opens(snapshot, pod, shut):
        why = f"budget {shut.key} never allows an eviction"
        surged = Consequence(Effect.SURGED, f"{why}; we surge past it, but no other drainer can", "budget-never-opens")
        opens = pod.ready and not why_not and 0 < shut.expected == shut.needed
        yield surged if opens else stays(why, "budget-never-opens", auto_deletes=True)
    elif shut and sick:
        why = f"budget {shut.key} allows no eviction while pod {sick.name} {sick.trouble or 'is not Ready'}"
        yield stays(why, "unhealthy", auto_deletes=not pod.ready)
    elif pod.completes or pod.controller is None:
        yield _of_work(decided, workload, after if waits else "")
    elif not (pod.ready and node.ready and pod.is_replica):
        yield Consequence(Effect.EVICTED, "its pods go at once")
    else:
        unheld = theirs or ("keepServingSeconds is 0" if drain.keep_serving_seconds == 0 else "")
        kept = 0 if unheld else minimum(pod, workload, budgets, surges=not why_not)
        paced = next((f"budget {budget.key}" for budget in budgets if budget.allowed < leaving), "")
        if sick and ready <= kept and not drain.keep_serving_seconds:
            why = f"it needs {kept} available, and pod {sick.name} {sick.trouble or 'is not Ready'}"
            yield stays(why, "unhealthy")
        elif paced or ready - leaving < kept:
            how = "its pods go a few at a time" if why_not else "each pod serves on until it can be spared"
            yield Consequence(
                Effect.PACED if why_not else Effect.SURGED, f"{how}, for {paced or f'a minimum of {kept}'}"
            )
        elif ready > leaving:
            yield Consequence(Effect.EVICTED, "its pods go at once")
        elif workload.replicas > 1:
            why = f"budget {budgets[0].key} allows that" if budgets else unheld
            yield Consequence(Effect.LOSES_LAST_POD, f"all its Ready pods go at once, since {why}", "no-minimum")
        else:
            why = f"its only pod is evicted before another is Ready, since {unheld or why_not}"
            yield Consequence(Effect.LOSES_LAST_POD, why, "single-replica")


def _of_work(decided: Verdict, workload: Workload, wait: str) -> Consequence:
    """For a pod that no controller keeps running. `wait` says when it is evicted, unless that is at once."""
    pod, effect = decided.pod, Effect.WAITED_FOR if wait else Effect.EVICTED
    message = f"if it still runs {wait}, it is evicted" if wait else "it is evicted at once"
    lost = {None: "it has no controller to bring it back", "Job": "its Job has no retry left"}.get(pod.controller)
    if workload.retries > 0 or pod.safe_to_evict or (decided.explicit and not lost):
        return Consequence(effect, message)
    message += f", and {lost or 'only its owner knows whether it runs again'}"
    effect = Effect.LOSES_LAST_POD if lost and not wait else effect
    return Consequence(effect, message, "work-lost" if pod.completes else "no-controller")
