"""Gates. Each is a function that gives the blockers of one stage."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from pydantic import ValidationError

from node_drainer.model.clock import stamp
from node_drainer.model.errors import BadInput
from node_drainer.model.outcome import Blocker, Reason, capped
from node_drainer.model.record import Kind, Stage
from node_drainer.plan import causes
from node_drainer.plan.availability import load_balancers
from node_drainer.plan.gates import quorum
from node_drainer.plan.snapshot import Read, Snapshot
from node_drainer.policy.deletion_hooks import DeletionHook, hook_name
from node_drainer.policy.drain_policy import seconds_of


def blockers(stage: Stage, snapshot: Snapshot) -> list[Blocker]:
    passed = stage in snapshot.record.passed
    return [] if passed else [blocker for gate in _GATES[stage] for blocker in gate(snapshot)]


def ends_at_timeout(blocker: Blocker) -> bool:
    """The user's own holds end when a drain times out under Auto. The other gates still hold, each for its own time."""
    return blocker.reason in (Reason.HOOK_PRESENT, Reason.DELAYED)


def _deletion_hooks(stage: Stage, snapshot: Snapshot) -> list[Blocker]:
    found = []
    for key, owner in snapshot.node.annotations.items():
        if name := hook_name(stage, key):
            held = f"deletion hook {name} is held by {owner[:512]!r}"
            try:
                DeletionHook(name=name, owner=owner)
            except ValidationError as error:
                held += f" ({BadInput.from_validation('it', error)})"
            message = f"{held}; its owner must remove the annotation {key}"
            found.append(Blocker(Reason.HOOK_PRESENT, name, message, awaits=key))
    return found


def _delay(stage: Stage, snapshot: Snapshot) -> list[Blocker]:
    record, drain = snapshot.record, snapshot.policy.spec.drain
    if stage == "preDrain":
        name, since, delay = "preDrainDelaySeconds", record.started_at, drain.pre_drain_delay_seconds
    else:
        name, since, delay = "postDrainDelaySeconds", record.emptied_at, drain.post_drain_delay_seconds
    until = snapshot.until(since, delay)
    holds = snapshot.says(f"holds the drain until {until and stamp(until)}", f"would hold the drain for {delay} s")
    return [Blocker(Reason.DELAYED, name, f"{name} {holds}", until)] if until else []


def _volumes(snapshot: Snapshot) -> list[Blocker]:
    staying = (verdict.pod for verdict in snapshot.verdicts if verdict.behavior == "Skip" and not verdict.pod.finished)
    claims = {(pod.namespace, claim) for pod in staying if not pod.deletion_at for claim in pod.claims}
    if snapshot.attached and claims <= snapshot.claims.keys():
        extra = sorted(set(snapshot.attached) - {found.volume for key in claims if (found := snapshot.claims[key])})
        count, which = len(extra), f" ({', '.join(capped(extra, 3))})"
    else:  # While no VolumeAttachment or claim names them, volumes can only be counted.
        count, which = snapshot.node.volumes_attached - len(claims), ""
    until = snapshot.until(snapshot.record.emptied_at, snapshot.policy.spec.drain.volume_detach_seconds)
    if count <= 0 or until is None:
        return []
    message = f"{count} volumes of evicted pods are still attached{which}; we wait for them until {stamp(until)}"
    return [Blocker(Reason.VOLUMES_ATTACHED, "volumes", message, until)]


def awaits_replacement(snapshot: Snapshot) -> datetime | None:
    """Until when the drain would wait for capacity. A control-plane node's replacement needs its etcd volumes."""
    only_terminated = {cause.kind for cause in causes.active(snapshot.node, snapshot.now)} == {Kind.TERMINATION}
    wait = seconds_of(snapshot.policy.spec.drain.wait_for_replacement)
    until = snapshot.until(snapshot.record.started_at, wait) if "preDrain" not in snapshot.record.passed else None
    moving = [verdict.pod for verdict in snapshot.must_go if verdict.pod.controller != "DaemonSet"] if until else []
    if not (until and only_terminated and snapshot.node.ready and moving) or snapshot.node.control_plane:
        return None
    until = min(filter(None, [until, *map(snapshot.latest_start, moving)]))
    return until if snapshot.now < until else None


def _replacement(snapshot: Snapshot) -> list[Blocker]:
    group, why = snapshot.group, None
    if error := snapshot.unread.get(Read.GROUP):
        why = f"{Read.GROUP} cannot be read: {error}"
    elif group and snapshot.joining:
        why = f"instance {snapshot.joining} of group {group.name} has no Ready Node yet"
    elif group and group.launch_due and "Launch" not in group.suspended:
        why = f"group {group.name} has yet to launch an instance"
    if not (why and (until := awaits_replacement(snapshot))):
        return []
    return [Blocker(Reason.REPLACEMENT_PENDING, "group", f"{why}; the evictions wait until {stamp(until)}", until)]


def _balancers(snapshot: Snapshot) -> list[Blocker]:
    blocker = load_balancers.wait(snapshot, snapshot.record.emptied_at, snapshot.deadlines.last_call)
    return [blocker] if blocker else []


def _cordon(snapshot: Snapshot) -> list[Blocker]:
    """An empty node that is not cordoned can fill again, so its worker stays until last call."""
    message = f"the node is not cordoned, so new pods may land on it: {snapshot.cordon_error}"
    return [Blocker(Reason.NODE_WRITE_FAILED, "node", message)] if snapshot.cordon_error else []


_GATES: dict[Stage, Sequence[Callable[[Snapshot], list[Blocker]]]] = {
    "preDrain": (
        partial(_deletion_hooks, "preDrain"),
        quorum.gate,
        quorum.in_turn,
        _replacement,
        partial(_delay, "preDrain"),
    ),
    "preTerminate": (
        partial(_deletion_hooks, "preTerminate"),
        _volumes,
        _balancers,
        _cordon,
        partial(_delay, "preTerminate"),
    ),
}
