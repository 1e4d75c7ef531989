"""`drain`, `force`, `release` and `cancel`. Each writes a request on a Node, and only where it would do something."""

import sys
from dataclasses import replace
from datetime import datetime
from typing import Annotated

import typer

from node_drainer.cli import access
from node_drainer.cli.following import TWO_SWEEPS, polled, say_progress
from node_drainer.cli.output import exit_on_trouble, plain, remark, say, table
from node_drainer.kube.cluster import Kube
from node_drainer.model import names
from node_drainer.model.clock import Clock, stamp
from node_drainer.model.cluster import Node
from node_drainer.model.errors import DrainerError, NotFound
from node_drainer.model.outcome import EMPTIED
from node_drainer.model.record import EMPTY, Cause, Kind
from node_drainer.plan import causes
from node_drainer.plan.causes import clocks, records
from node_drainer.plan.phase import in_progress
from node_drainer.plan.pods.pod_requests import PodRequests
from node_drainer.plan.snapshot import Snapshot
from node_drainer.policy.drain_policy import Action, Policy

DryRun = Annotated[bool, typer.Option("--dry-run", help="List the pods, and change nothing.")]


def drain(node: access.NodeName, follow: access.Follow = True) -> None:
    """Drain a node by its policy, without forcing or terminating it. It stays drained until you cancel."""
    kube = access.cluster()
    found = _request_drain(kube, node)
    remark(
        f"The drain of node {found.name} starts by the function's next sweep, and goes on without this command. "
        f"To put the node back in service: node-drainer cancel {found.name}"
    )
    exit_on_trouble(follow and not _follow(kube, found))


def force(
    node: access.NodeName,
    keep_grace: Annotated[bool, typer.Option("--keep-grace/--cut-grace", help="Give each pod all its grace.")] = True,
    yes: access.Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Finish a drain now: skip its gates and delete its pods, past their budgets."""
    _end_drain(node, names.FORCE_KEEPING_GRACE if keep_grace else "force", yes=yes, dry_run=dry_run)


def release(node: access.NodeName, yes: access.Yes = False, dry_run: DryRun = False) -> None:
    """Answer a node's lifecycle hook now. The instance goes with whatever pods are left."""
    _end_drain(node, "release", yes=yes, dry_run=dry_run)


def cancel(node: access.NodeName) -> None:
    """Call off a voluntary drain, and put the node back in service."""
    _override(access.cluster(), node, "cancel")


def _our_node(kube: Kube, name: str) -> tuple[Node, Policy]:
    node = access.find_node(kube, name)
    node.require_known_version()
    policy = kube.policies().choose(node.labels)
    if why := policy.why_disabled:
        raise NotFound(f"node {node.name} is not ours to drain: {why}; use that drainer, or enable the policy")
    return node, policy


@access.retry_on_conflict
def _request_drain(kube: Kube, name: str) -> Node:
    node, policy = _our_node(kube, name)
    now, outcome = Clock().now(), (node.record or EMPTY).outcome
    if not node.instance_id:
        raise NotFound(f"node {node.name} is not an EC2 instance, so it is not ours to drain; use kubectl drain")
    if node.override and node.causes:
        raise NotFound(f"node {node.name} has the override {node.override!r}; try again once the function has acted")
    if _manual(node) and (outcome is None or (outcome in EMPTIED and node.unschedulable)):
        return node
    if paused := policy.pause(now):
        raise NotFound(f"no drain can start on node {node.name}: {paused.message}")
    # An override that was left on a node with no drain would act on this one.
    return kube.save(node, records.request_drain(node.with_annotation(names.OVERRIDE, None), now))


def _follow(kube: Kube, node: Node) -> bool:
    """Prints each change, and returns whether the node was emptied."""
    said = list[str]()
    for polls, found in enumerate(polled(node, lambda: _reread(kube, node))):
        if not (cause := _manual(found)):
            break
        if cause.started:
            said = say_progress(found, said)
            if outcome := (found.record or EMPTY).outcome:
                return outcome in EMPTIED
        elif polls == TWO_SWEEPS:
            remark("no sweep has started it yet; see node-drainer status, and node-drainer doctor --function", "yellow")
    say(f"node {node.name}: its drain was cancelled")
    return False


def _reread(kube: Kube, node: Node) -> Node:
    if not (again := kube.node(node.name)) or again.uid != node.uid:
        raise NotFound(f"node {node.name} was deleted before its drain ended; see node-drainer history")
    if why := kube.policies().choose(again.labels).why_disabled:
        raise NotFound(f"the drain of node {node.name} has stopped: {why}; it goes on when the policy is enabled")
    return again


def _manual(node: Node) -> Cause | None:
    return next((cause for cause in node.causes if cause.kind is Kind.MANUAL and not cause.closed), None)


def _end_drain(name: str, override: str, *, yes: bool, dry_run: bool) -> None:
    kube, now = access.cluster(read_only=dry_run), Clock().now()
    node, policy = _our_node(kube, name)
    effect, after = EFFECTS[override](node, policy, now), _overridden(node, override, policy, now)
    try:
        _list_pods(access.snapshot(kube, after, policy))
    except DrainerError as error:
        if dry_run:
            raise
        remark(f"warning: its pods cannot be listed: {error}", "yellow")
    if paused := clocks.holding(after, policy, now):
        remark(f"warning: nothing happens during the pause: {paused.message}", "yellow")
    if dry_run:
        return say(f"node {node.name} is unchanged. Without --dry-run, {effect}")
    if not yes and sys.stdin.isatty() and sys.stdout.isatty():
        typer.confirm(f"{after.override.title()} node {node.name}?", abort=True)
    return _override(kube, node.name, override, access.user(kube))


def _overridden(node: Node, override: str, policy: Policy, now: datetime) -> Node:
    """The node as the function will see it, once no pause stops it."""
    return records.sync(node.with_annotation(names.OVERRIDE, override), replace(policy, pauses=()), now)


def _list_pods(snapshot: Snapshot) -> None:
    rows, requests, forcing = [], PodRequests(snapshot), snapshot.node.override == "force"
    for pod in sorted((verdict.pod for verdict in snapshot.must_go), key=lambda pod: (not pod.protected, pod.key)):
        grace = requests.forced_grace(pod)
        given = f"{grace} s, cut from {pod.grace} s" if forcing and grace < pod.grace else f"{pod.grace} s"
        owner = f"it belongs to a {pod.controller}" if pod.controller else "it has no owner"
        why = "it keeps data" if pod.keeps_data else "it runs to completion" if pod.completes else owner
        rows.append((pod.key, given, plain(f"protected: {why}", "red") if pod.protected else ""))
    if not rows:
        say("No pod that has to go is left on the node.")
    elif forcing:
        say("These pods will be evicted, and deleted if that is refused:")
    else:
        say("These pods will be left on the instance, and may not get their grace when it shuts down:")
    say(table(("POD", "GRACE", "PROTECTED"), rows))


@access.retry_on_conflict
def _override(kube: Kube, name: str, override: str, user: str | None = None) -> None:
    node, policy = _our_node(kube, name)
    effect = EFFECTS[override](node, policy, now := Clock().now())
    if policy.load_error:
        remark(f"warning: the true policy may be another, and may not allow this: {policy.load_error}", "yellow")
    signed = node.with_record(replace(node.record, operator=user or None)) if node.record and user is not None else node
    kube.save(node, signed.with_annotation(names.OVERRIDE, override))
    when = "after the pause" if override != "cancel" and clocks.holding(node, policy, now) else "by its next sweep"
    say(f"node {node.name}: {effect}. The function acts on this {when}; follow it with node-drainer status")


def _forcing(node: Node, policy: Policy, now: datetime) -> str:
    after = _overridden(node, "force", policy, now)
    if in_progress(after, now) and causes.strongest(causes.actionable(after, now), policy) is Action.DRAIN:
        if in_progress(node, now):
            return "its gates will be skipped and its pods deleted, protected ones too"
        return "its scheduled drain will start, skip its gates and delete its pods"
    actions = {cause.kind: policy.action(cause.kind) for cause in after.causes}
    if mild := ", ".join(f"{action} for {kind}" for kind, action in actions.items() if action is not Action.DRAIN):
        raise NotFound(
            f"node {node.name} has no drain to force: policy {policy.name} says {mild}; "
            "change that, or use kubectl drain"
        )
    raise NotFound(f"node {node.name} has no drain to force; node-drainer status lists the drains")


def _releasing(node: Node, policy: Policy, now: datetime) -> str:
    if node.record and node.record.termination:
        return "its lifecycle hook will get CONTINUE, and the instance go with whatever pods are left"
    raise NotFound(f"node {node.name} has no lifecycle hook that waits for us; node-drainer status lists the drains")


def _cancelling(node: Node, policy: Policy, now: datetime) -> str:
    open_ = [cause for cause in node.causes if not cause.closed]
    firm = [cause for cause in open_ if not causes.can_cancel(cause, policy, now)]
    kinds = ", ".join(sorted({cause.kind for cause in firm}))
    coming = [c for c in open_ if c.kind is Kind.MAINTENANCE and not causes.urgent(c, policy, now)]
    start = causes.deadline(coming)
    again = start and (
        f"AWS still takes the instance at {stamp(start)}, "
        f"so its drain starts again at {stamp(causes.urgent_at(start, policy))}"
    )
    if any(not cause.cancelled for cause in open_ if cause not in firm) or len(firm) + len(coming) < len(open_):
        stays = f", but it stays out of service for {kinds}" if firm else ""
        return f"its voluntary drain will be called off{stays}" + (f". {again}" if again else "")
    if firm:
        raise NotFound(
            f"node {node.name} has no voluntary drain to cancel: AWS takes the instance anyway ({kinds}); "
            "node-drainer status shows what its drain waits for. "
            "node-drainer force ends it sooner, but deletes pods past their budgets, protected ones too"
        )
    raise NotFound(f"node {node.name} has no drain to cancel; {again or 'node-drainer status lists the drains'}")


EFFECTS = {"force": _forcing, names.FORCE_KEEPING_GRACE: _forcing, "release": _releasing, "cancel": _cancelling}
"""Each says what its override will do to a node, and raises NotFound if that is nothing."""
