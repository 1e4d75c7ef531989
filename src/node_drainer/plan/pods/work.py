"""How long a drain waits for a pod that runs to completion, or that asks to stay."""

from node_drainer.model.clock import seconds, stamp
from node_drainer.model.outcome import Blocker, Reason
from node_drainer.plan import causes
from node_drainer.plan.pods.verdicts import Verdict
from node_drainer.plan.snapshot import Snapshot

# For this long Kubernetes itself leaves the pods of a node that is not Ready.
_UNREACHABLE = seconds(300)


def blocker(snapshot: Snapshot, verdict: Verdict) -> Blocker | None:
    pod, now, deadlines = verdict.pod, snapshot.now, snapshot.deadlines
    asks, runs = pod.asks_to_stay(now), pod.completes and not pod.safe_to_evict
    if verdict.explicit or not (asks or runs) or snapshot.node.is_down(now, _UNREACHABLE) or snapshot.asked(pod):
        return None
    # Before a hard deadline, its retry starts sooner if it goes now. Only a Job tells whether there will be one. Its
    # pods on other nodes may be about to go too, and a retry that tolerates the cordon may land here.
    early = causes.near(deadlines.hard, now) and not (asks or pod.ignores_cordon)
    job = snapshot.workloads.get(str(pod.workload)) if early else None
    if job and job.retries >= max(job.made, sum(p.workload == pod.workload and not p.finished for p in snapshot.pods)):
        return None
    # Work that cannot start, or that keeps landing here, would never be over.
    begun = not pod.pending or (pod.initializing and not pod.trouble)
    kept = asks and runs and begun and pod.created_at <= (deadlines.waits_end or now)
    ends = [snapshot.latest_start(pod), None if kept else deadlines.waits_end]
    if (until := min(filter(None, ends), default=None)) and now >= until:
        return None
    waits = f"we {snapshot.says('wait', 'would wait')} for it to finish{f' until {stamp(until)}' if until else ''}"
    message = f"pod {pod.key} {'asks to stay' if asks else 'runs to completion'}; {waits}"
    return Blocker(Reason.WORK_RUNNING, pod.key, message, until, pod.key)
