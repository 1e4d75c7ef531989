"""Decides for each pod that must go whether it is evicted, deleted or kept for now."""

from dataclasses import replace

from node_drainer.model.clock import seconds
from node_drainer.model.cluster import Pod
from node_drainer.model.outcome import Blocker, Reason
from node_drainer.plan.availability import load_balancers
from node_drainer.plan.availability.holds import Holds
from node_drainer.plan.availability.surge import Surges, is_surged
from node_drainer.plan.pods import budgets, timeout, waves, work
from node_drainer.plan.pods.pod_requests import PodRequests
from node_drainer.plan.snapshot import Snapshot


def gently(snapshot: Snapshot, *, timed_out: bool = False) -> PodRequests:
    """Evicts the current wave. Once the drain has `timed_out`, each pod's onTimeout may also have it deleted."""
    wave, next_wave_at = waves.current(snapshot)
    due, staying = {verdict.pod.uid for verdict in wave}, timeout.protected(wave)
    requests, holds, surges = PodRequests(snapshot, staying), Holds(snapshot), Surges(snapshot)
    in_order = sorted(snapshot.must_go, key=lambda verdict: (verdict.order, verdict.pod.name))
    no_room = budgets.without_room(snapshot, (v.pod for v in in_order if v.pod.uid in due and v.behavior == "Evict"))
    reserved, freed, local = budgets.reserved(snapshot), False, list(load_balancers.last_pods(snapshot))
    # A pod waits for the node to leave its balancers only if none of its own Services keeps the node in.
    unserved = {pod.uid for service, pod in local if not load_balancers.is_served(snapshot, service)}
    last_pods = {pod.uid for _, pod in local} - unserved

    def surge(pod: Pod) -> bool:
        # Near a hard deadline, a pod that waited for every read would leave with no replacement begun.
        return (snapshot.hurried or not holds.unread(pod)) and surges.start(pod, holds.workload(pod), holds.others(pod))

    for verdict in in_order:
        pod, action = verdict.pod, timeout.action_for(snapshot, verdict) if timed_out else None
        own_reply = action == "Auto" and not pod.protected
        given_up = own_reply and timeout.gives_up_on(snapshot, pod)
        deletes = given_up and (not holds.serves(pod) or holds.can_be_deleted(pod))
        gives_way = (reserved.get(budget.uid) for budget in snapshot.budgets_of(pod) if holds.serves(pod))
        last_here = pod.uid in last_pods and holds.serves(pod)
        sent_to = last_here and load_balancers.wait(snapshot, snapshot.record.freed_at, snapshot.latest_start(pod), pod)
        if action == "Force":
            requests.force(pod)
        elif pod.deletion_at:
            requests.terminating(pod)
        elif verdict.behavior == "Wait" and not (action == "Auto" and timeout.wait_ends(snapshot, pod, staying)):
            why = f"{snapshot.says('stays', 'would stay')} because {verdict.why}"
            requests.blocked(verdict, Reason.PODS_KEPT, pod.key, why, lasts=not pod.completes)
        elif (blocker := work.blocker(snapshot, verdict)) or pod.uid not in due:
            if snapshot.hurried:  # A surge removes no pod, and its replacement needs all the time that there is.
                surge(pod)
            requests.blockers.append(blocker) if blocker else requests.waiting(pod, f"wave {in_order[0].order}")
        elif snapshot.asked(pod):
            deleting = deletes or (action == "Auto" and snapshot.attempts[pod.uid].removal.delete)
            requests.delete(pod) if deleting else requests.evict(verdict, own_reply=own_reply)
        elif blocker := holds.blocker(pod) or _just_landed(snapshot, pod, 20):
            requests.blockers.append(replace(blocker, reason=Reason.SURGING) if surge(pod) else blocker)
        elif blocker := next(filter(None, gives_way), None):
            requests.blockers.append(blocker)
        elif (pod.uid in no_room or given_up or is_surged(snapshot, pod)) and surge(pod):
            message = f"pod {pod.key} {snapshot.says('is being', 'would be')} surged"
            requests.blockers.append(Blocker(Reason.SURGING, str(pod.workload), message))
        elif pod.uid in no_room and not deletes:
            surges.give_back_if_unwanted(pod, holds.workload(pod), holds.others(pod))
            # Its budget could open while an eviction is on its way, and that must not come before the balancer's turn.
            requests.evict(verdict, own_reply=own_reply, withheld=bool(sent_to) and not own_reply)
        else:
            freed |= last_here
            if sent_to:
                surge(pod)
                requests.blockers.append(sent_to)
            else:
                requests.delete(pod) if deletes else requests.evict(verdict, own_reply=own_reply)
    advice = "; it tolerates the cordon and came back, so it moves only if you delete it"
    requests.blockers += [replace(b, message=b.message + advice) for b in map(holds.blocker, snapshot.came_back) if b]
    requests.removals += surges.removals
    requests.wakes += [next_wave_at, holds.wake_at()]
    record = replace(holds.record(requests.removals), freed_at=load_balancers.freed_at(snapshot, free=freed))
    requests.node, requests.blockers = snapshot.node.with_record(record), list(dict.fromkeys(requests.blockers))
    return requests


def by_force(snapshot: Snapshot) -> PodRequests:
    """Forces every pod. Only DaemonSet pods keep their wave, since the others need their network and storage."""
    requests, still_here = PodRequests(snapshot), set[int]()
    daemons_go_at = snapshot.deadlines.hard and snapshot.deadlines.hard - waves.DAEMON_SETS_GO
    for verdict in sorted(snapshot.must_go, key=lambda verdict: verdict.order):
        pod, before = verdict.pod, len(requests.blockers)
        others_need_it = pod.controller == "DaemonSet" and min(still_here, default=verdict.order) < verdict.order
        if others_need_it and not (daemons_go_at and snapshot.now >= daemons_go_at):
            requests.waiting(pod, "the pods that need it")
            requests.wakes.append(daemons_go_at)
        elif landed := _just_landed(snapshot, pod, 3):
            requests.blockers.append(landed)
        else:
            requests.force(pod)
        still_here |= {verdict.order} if len(requests.blockers) > before else set()
    return requests


def _just_landed(snapshot: Snapshot, pod: Pod, wait: int) -> Blocker | None:
    """Without a cordon the scheduler may put each replacement back here, and evicting it at once would never end."""
    since, until = snapshot.record.started_at, pod.created_at + seconds(wait)
    if snapshot.cordon_error and since and pod.created_at >= since.replace(microsecond=0) and snapshot.now < until:
        return Blocker(Reason.PODS_WAITING, pod.key, f"pod {pod.key} has only just landed here", until)
    return None
