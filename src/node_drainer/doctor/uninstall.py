"""What only the function would clear away, and so what an uninstall would leave behind."""

import json
import shlex
from collections.abc import Iterator
from datetime import UTC, datetime

from node_drainer.cycle import marks
from node_drainer.doctor.groups import delete_command, of_another_cluster
from node_drainer.doctor.installation import Finding, Installation, fail, some, warn
from node_drainer.kube import inspection, surge
from node_drainer.kube.cycles import Cycles
from node_drainer.kube.manifest import objects
from node_drainer.model import names
from node_drainer.model.cluster import Node
from node_drainer.model.errors import Unavailable
from node_drainer.plan import node_changes
from node_drainer.policy.drain_policy import Policies


def cycles(install: Installation) -> Iterator[Finding]:
    for name in (cycle.name for cycle in Cycles(install.kube.api).list() if cycle.finalizers):
        fix = f"while the function still runs and can undo the cycle's changes: kubectl delete nodecycle {name}"
        yield fail(f"NodeCycle {name} has a finalizer, so it could not be deleted", fix)


def nodes(install: Installation) -> Iterator[Finding]:
    return filter(None, map(_left_on, install.nodes))


def pods(install: Installation) -> Iterator[Finding]:
    for pod in (pod for pod in surge.marked(install.kube.api) if not pod.deletion_at):
        yield fail(
            f"pod {pod.key} would keep the marks of a surge" + (", and have no ReplicaSet" if pod.surged else ""),
            "while the function still runs, let its drain end and wait for two sweeps; or, once another pod serves: "
            f"kubectl delete pod --namespace {pod.namespace} {pod.name}",
        )


def instances(install: Installation) -> Iterator[Finding]:
    # The role can put an instance in Standby only in a tagged group.
    parked = {each.id: each for group in install.tagged_groups for each in group.members if "Standby" in each.state}
    found, unread = install.aws.instances_by_zone({each.id: each.zone for each in parked.values()})
    for ours in (parked[each.id] for each in found.values() if any(map(_ours, each.tags))):
        yield fail(
            f"instance {ours.id} would stay in Standby in group {ours.group}, where a NodeCycle put it",
            "delete its NodeCycle and wait for a sweep; or, which adds one to the desired capacity: aws autoscaling "
            f"exit-standby --auto-scaling-group-name {shlex.quote(ours.group)} --instance-ids {ours.id}",
        )
    if unread:
        raise Unavailable(min(unread.values()))


def hooks(install: Installation) -> Iterator[Finding]:
    for group in install.groups():
        if foreign := of_another_cluster(install, group):
            yield foreign
        waiting = some(member.id for member in group.members if member.awaits_hooks)
        keep = waiting and f"keep it until the drain of {waiting} ends, or the instance goes with its pods"
        for hook in () if foreign else install.our_hooks(group):
            fix = keep or f"unless another drainer takes it over: {delete_command(group, hook)}"
            yield fail(f"hook {hook.name} of group {group.name} would delay each instance for {hook.timeout} s", fix)


def manifest(install: Installation) -> Iterator[Finding]:
    items = (item for item in objects() if inspection.exists(install.kube.api, item))
    if found := ", ".join(f"{item['kind']} {item['metadata']['name']}" for item in items):
        fix = "last, when the stack is deleted: node-drainer manifest | kubectl delete --ignore-not-found -f -"
        yield warn(f"the cluster has {found}", fix)


def _left_on(node: Node) -> Finding | None:
    if node.record and node.record.termination:
        fix = "finish its drain before you remove anything; node-drainer status shows what it waits for"
        return fail(f"node {node.name} is being drained, and its instance waits for the function's answer", fix)
    undone = node_changes.undo(node, node.record.changed) if node.record else node
    if cycle := marks.owner(node):
        undone = marks.unclaimed(undone.with_record(None), cycle, Policies(), datetime.now(UTC))
    keys = {
        "taint": [taint.key for taint in node.taints if _ours(taint.key) or not undone.has_taint(taint.key)],
        "label": [key for key in node.labels if _ours(key) or key not in undone.labels],
        "annotate": [
            key for key, value in node.annotations.items() if _ours(key) or undone.annotations.get(key) != value
        ],
    }
    found = [key for each in keys.values() for key in each]
    steps = [f"{verb} node {node.name} {'- '.join(each)}-" for verb, each in keys.items() if each]
    if node.unschedulable and not undone.unschedulable:
        found.insert(0, "our cordon")
        steps.insert(0, f"uncordon {node.name}")
    if node.conditions:
        found.append("our conditions")
        patch = {"status": {"conditions": [{"type": c.type, "$patch": "delete"} for c in node.conditions]}}
        steps.append(f"patch node {node.name} --subresource=status --patch {shlex.quote(json.dumps(patch))}")
    fix = "let its drain end; or, if the node is to stay: " + " && ".join(f"kubectl {step}" for step in steps)
    return fail(f"node {node.name} would keep {', '.join(found)}", fix) if found else None


def _ours(key: str) -> bool:
    return f".{names.DOMAIN}/" in f".{key}"
