"""Cleans up the Nodes and instances of a cycle that no longer runs, as when its finalizer was removed by hand."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from pydantic import TypeAdapter, ValidationError

from node_drainer.cycle.client import CycleClient, has_time
from node_drainer.cycle.decision import Write
from node_drainer.cycle.marks import RECOVERY, TAINT, holders, tainted_by, unclaimed
from node_drainer.cycle.observed import CYCLE_TAG, SURGED_TAG
from node_drainer.cycle.rollback import Rollback
from node_drainer.drain.context import Context
from node_drainer.kube.cycles import Cycles
from node_drainer.model.cloud import Group, Instance
from node_drainer.model.cluster import Node
from node_drainer.model.errors import Conflict, Refused
from node_drainer.policy.node_cycle import Call, CyclePhase, CycleStatus, CycleStep, Target
from node_drainer.telemetry import log


def unclaim_nodes(ctx: Context, client: CycleClient) -> None:
    """Takes off what cycles that are not running have put on the Nodes."""
    observed = client.observed
    if not (marked := [node for node in observed.nodes if holders(node) or tainted_by(node)]):
        return
    # The cycles are read after the Nodes, so a cycle that has just started is not missed.
    live = {c.uid for c in Cycles(ctx.kube.api).list() if c.status.phase is CyclePhase.RUNNING or c.unreadable}
    for node in (node for node in marked if has_time(ctx)):
        new = node.without_taint(TAINT) if (uid := tainted_by(node)) and uid not in live else node
        for cycle_id in holders(node):
            if cycle_id.partition("/")[2] not in live:
                new = unclaimed(new, cycle_id, observed.policies, ctx.clock.now())
        if new != node:
            with suppress(Conflict):  # No later sweep may look at the other Nodes.
                client.save_node(node, new)


def restore_instances(ctx: Context, group: Group, noted: Mapping[str | None, Node]) -> bool:
    """Rolls back the surges in a group in which no cycle is at work. Returns whether it found any.

    `noted` has the Nodes with the label RECOVERY by instance id. Their instances may have left Standby already.
    """
    found = ctx.aws.instances([each.id for each in group.members if each.state == "Standby" or each.id in noted])
    if not (orphans := sorted(each.id for each in found.values() if CYCLE_TAG in each.tags or each.id in noted)):
        return False
    client = CycleClient(ctx)
    unclaim_nodes(ctx, client)
    client.read_groups()
    client.read_instances(member.id for member in client.observed.groups[group.name].members)
    # They go one at a time, so that no two of them give up the same replacement. One that has begun goes first.
    for instance in filter(None, map(client.observed.instances.get, sorted(orphans, key=lambda i: i not in noted))):
        if not instance.tags.get(CYCLE_TAG):
            client.note_rollback(instance.id, None)
        elif not _restore(ctx, client, group.name, instance):
            break
    return True


def _restore(ctx: Context, client: CycleClient, group: str, instance: Instance) -> bool:
    """Returns whether the rollback is over. With no status to store each call in, an annotation on the Node does."""
    cycle_id, since = instance.tags[CYCLE_TAG], datetime.fromisoformat(instance.tags[SURGED_TAG])
    older = tuple(i.id for i in client.observed.instances.values() if not (i.launched_at and i.launched_at >= since))
    target = Target(instance.id, instance.id, group, step=CycleStep.UNDOING, since=since)
    # The Node is read after the group, so that its annotation has any call of another sweep that the group shows.
    client.nodes_changed(target)
    node = client.observed.node_of.get(instance.id)
    target = replace(target, name=node.name) if node else target
    target = _resume(replace(target, call=Call.ENTER_STANDBY), node, older)
    rollback = partial(Rollback, cycle_id, None, CycleStatus(bystanders={group: older}))
    while has_time(ctx) and target.step is CycleStep.UNDOING:
        decision = rollback(client.observed).decide(target)
        if decision.failure:
            raise Refused(decision.failure)
        if isinstance(decision.action, Write):
            client.write(decision.action, decision.target, cycle_id)
        elif decision.action:
            client.note_rollback(instance.id, decision.target)
            # Another sweep may have done the whole rollback and removed the annotation again, so we decide once more.
            client.read_groups()
            again = rollback(client.observed).decide(target)
            take_back = partial(client.note_rollback, instance.id, target)
            if (again.action, again.target.surplus) != (decision.action, decision.target.surplus):
                take_back()
                continue
            if not client.call(decision.target, cycle_id, take_back):
                continue
            client.read_groups()
        elif decision.target == target:
            log.warning("a surge with no cycle is not undone yet", node=target.name, reason=target.message)
            return False
        target = decision.target
    if target.step is CycleStep.TERMINATING:
        if instance.id in client.observed.members:
            client.aws.call(Call.TERMINATE, target)
        client.write(Write.UNTAG, target, cycle_id)
    if target.step is not CycleStep.UNDOING:
        client.note_unless_untagged(target)
        if target.message:  # No cycle's status is left to say so.
            log.warning("a surge with no cycle could not be undone", node=target.name, reason=target.message)
    return target.step is not CycleStep.UNDOING


def _resume(target: Target, node: Node | None, older: Sequence[str]) -> Target:
    """A node can write its own annotations, so we ignore one that would terminate an instance older than the surge."""
    with suppress(ValidationError):
        stored = TypeAdapter(Target).validate_json(node.annotations.get(RECOVERY, "") if node else "")
        if stored.since == target.since and stored.surplus not in older:
            target = replace(target, call=stored.call, called_at=stored.called_at, shrunk=stored.shrunk)
            return replace(target, surplus=stored.surplus, replacement=stored.surplus)
    return target
