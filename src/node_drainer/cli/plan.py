"""`plan`: what a drain of one node, or of several together, would do now."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import typer

from node_drainer.cli import access
from node_drainer.cli.arguments import node_name, parse_selector
from node_drainer.cli.output import Json, exit_on_trouble, print_json, remark, say, table
from node_drainer.doctor.installation import some
from node_drainer.kube import inventory
from node_drainer.model.clock import Clock
from node_drainer.model.errors import BadInput, NotFound
from node_drainer.model.index import grouped
from node_drainer.model.record import Kind
from node_drainer.plan.causes import left_to
from node_drainer.plan.gates import quorum
from node_drainer.plan.impact import Effect, impacts
from node_drainer.plan.inventory import Inventory
from node_drainer.plan.preview import preview
from node_drainer.plan.snapshot import NO_AWS, Snapshot
from node_drainer.policy.drain_policy import Action

_UNJUDGED = 'quorum is not judged: etcd cluster "{}" has no known size; run doctor, or set controlPlane.members'


def plan(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NODE]...", help="Names, or instances' ids.")] = None,
    selector: Annotated[str | None, typer.Option("--selector", "-l", help="Nodes by label, as for kubectl.")] = None,
    group: Annotated[list[str] | None, typer.Option(help="An Auto Scaling group's nodes. Repeatable.")] = None,
    as_json: access.AsJson = False,
) -> None:
    """Show what draining some nodes together would do now. Changes nothing."""
    if not (names or group or selector is not None):
        raise BadInput("say which nodes: give their names, --selector or --group")
    given, labels = list(map(node_name, names or ())), None if selector is None else parse_selector(selector)
    members = {instance for name in group for instance in _members(name)} if group else None
    cluster = inventory.read(access.cluster(read_only=True), Clock().now())
    nodes = set()
    # As for a cycle, names, a selector and groups together narrow the choice.
    for node in [access.named(cluster.nodes.values(), name) for name in given] or cluster.nodes.values():
        if (labels is None or labels.matches(node.labels)) and (members is None or node.instance_id in members):
            nodes.add(node.name)
        elif given:
            remark(f"left out node {node.name}, which --selector or --group does not match", "yellow")
    if not nodes:
        raise NotFound("no node matches; check --selector, --group and --context with kubectl get nodes --show-labels")
    found = report(cluster, nodes)
    if not as_json:
        show(found)
    elif len(given) == 1 and not group and selector is None:
        print_json(found["nodes"][0] | {key: found[key] for key in ("workloads", "blocked", "paused")})
    else:
        print_json(found)
    exit_on_trouble(found["blocked"])


def _members(name: str) -> list[str]:
    aws = access.account()
    if not (name and (group := aws.group(name))):
        where = aws.session.boto.region_name
        raise NotFound(f"there is no Auto Scaling group {name} in {where}; check the name, and check --region")
    return [member.id for member in group.members]


def report(cluster: Inventory, names: set[str]) -> Json:
    snapshots = (cluster.snapshot(name, cluster.on_node.get(name, ())) for name in sorted(names))
    nodes = [_of_node(replace(each, elsewhere=cluster.elsewhere(each.node.name))) for each in snapshots]
    workloads = [
        {
            "workload": each.workload,
            "effect": each.consequences[0].effect,
            "message": each.consequences[0].message,
            "pods": sorted(pod.name for pod in each.pods),
            "readyElsewhere": each.ready_elsewhere,
        }
        for each in impacts(cluster, {name for name in names if cluster.policy_of[name].spec.enabled})
    ]
    return {
        "nodes": nodes,
        "workloads": workloads,
        "blocked": any(each["blocked"] for each in nodes) or any(each["effect"] is Effect.HELD for each in workloads),
        "warnings": list(_shared_caveats(cluster, names)),
        "paused": cluster.policies.pause(cluster.now) is not None,
    }


def _shared_caveats(cluster: Inventory, names: set[str]) -> Iterator[str]:
    others = (node for node in cluster.nodes.values() if node.name not in names)
    if not any(node.ready and not (node.unschedulable or node.control_plane) for node in others):
        yield "no other worker node is Ready and uncordoned, so the pods have nowhere to go until one joins"
    if (masters := sum(cluster.nodes[name].control_plane for name in names)) > 1:
        yield f"quorum is judged for each of the {masters} control-plane nodes alone; some may wait at the gate"


def _of_node(snapshot: Snapshot) -> Json:
    snapshot.node.require_known_version()
    stages = preview(snapshot)
    # The function does read etcd's size, so not knowing it here says nothing about the drain.
    unjudged = [blocker for blocker in stages["preDrain"] if NO_AWS in blocker.message]
    blockers = [(stage, blocker) for stage, listed in stages.items() for blocker in listed if blocker not in unjudged]
    return {
        "node": snapshot.node.name,
        "instanceId": snapshot.node.instance_id,
        "policy": snapshot.policy.name,
        "timeoutSeconds": snapshot.policy.spec.drain.timeout_seconds,
        "onTimeout": snapshot.policy.spec.drain.on_timeout,
        "pods": [
            {
                "namespace": verdict.pod.namespace,
                "name": verdict.pod.name,
                "behavior": verdict.behavior,
                "wave": None if verdict.behavior == "Skip" else verdict.order,
                "budgets": sorted(budget.key for budget in snapshot.budgets.get(verdict.pod.uid, ())),
                "reason": verdict.why,
            }
            for verdict in sorted(snapshot.verdicts, key=lambda v: (v.behavior == "Skip", v.order, v.pod.key))
        ],
        "blocked": any(blocker.stuck for _, blocker in blockers),
        "blockers": [
            {"stage": stage, "reason": b.reason, "subject": b.subject, "message": b.message, "clearsAlone": not b.stuck}
            for stage, b in blockers
        ],
        "warnings": [*_caveats(snapshot), *(_UNJUDGED.format(blocker.subject) for blocker in unjudged)],
    }


def _caveats(snapshot: Snapshot) -> Iterator[str]:
    policy = snapshot.policy
    if policy.load_error:
        yield f"the true policy may be another: {policy.load_error}"
    if why := policy.why_disabled:
        yield f"{why}, so none of this will happen"
    if paused := policy.pause(snapshot.now):
        yield f"only a near hard deadline is drained for now: {paused.message}"
    if owner := snapshot.node.other_drainer:
        ours = "" if left_to(snapshot.node, Kind.SPOT) else "maintenance, a Spot warning or "
        yield f"the node belongs to {owner}, so we drain it only for {ours}a lifecycle hook of ours"
    if not snapshot.node.instance_id:
        yield "the node has no providerID, so no event can name it"
    chosen = policy.spec.events.model_dump(exclude_defaults=True)
    yield from (f"for {kind} the policy says {action}" for kind, action in chosen.items() if action != Action.DRAIN)
    yield from (*quorum.warnings(snapshot), *snapshot.warnings)


def show(found: Json) -> None:
    nodes, workloads = found["nodes"], found["workloads"]
    for node in nodes:
        going = sum(pod["behavior"] != "Skip" for pod in node["pods"])
        policy = "Policy {policy}: times out after {timeoutSeconds} s, then {onTimeout}".format(**node)
        say(f"{node['node']} ({node['instanceId'] or 'no instance'}): {going} pods to go. {policy}", "bold")
    say("")
    if len(nodes) == 1:
        say(table(("WAVE", "POD", "ACTION", "BUDGET", "WHY"), map(_pod_row, nodes[0]["pods"])))
    rows = ((w["workload"], w["effect"], len(w["pods"]), w["readyElsewhere"], w["message"]) for w in workloads)
    say(table(("WORKLOAD", "EFFECT", "PODS", "READY ELSEWHERE", "WHY"), rows))
    warned = grouped((warning, node["node"]) for node in nodes for warning in node["warnings"])
    for warning in (*found["warnings"], *(f"{warning} (on {some(names)})" for warning, names in warned.items())):
        say(f"warning: {warning}", "yellow")
    for node in nodes:
        for blocker in node["blockers"]:
            word, style = ("waits", "yellow") if blocker["clearsAlone"] else ("blocked", "red")
            say(f"{node['node']}: {word} at {blocker['stage']}: {blocker['message']}", style)
    if down := [each["workload"] for each in workloads if each["effect"] is Effect.LOSES_LAST_POD]:
        say(f"These would be left with no Ready pod: {some(down)}", "red")
    if not found["blocked"]:
        when = " once the pause ends" if found["paused"] else ""
        say(f"Nothing would block the drain{when}.", "" if down else "green")


def _pod_row(pod: Json) -> tuple[object, ...]:
    wave = "-" if pod["wave"] is None else pod["wave"]
    return wave, f"{pod['namespace']}/{pod['name']}", pod["behavior"], ", ".join(pod["budgets"]), pod["reason"]
