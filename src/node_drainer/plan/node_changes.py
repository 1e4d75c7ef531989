"""What we put on a Node, and taking exactly that off again."""

from dataclasses import replace
from datetime import datetime

from node_drainer.model import names
from node_drainer.model.clock import stamp
from node_drainer.model.cloud import Instance
from node_drainer.model.cluster import Node, Taint
from node_drainer.model.record import EMPTY, Record
from node_drainer.policy.deletion_hooks import hook_name
from node_drainer.policy.drain_policy import Policy

_ANNOTATION = "annotation:"


def cordon(node: Node, record: Record, policy: Policy, *, drain: bool, paused: bool = False) -> Node:
    """The cordon and what goes with it. Only what was not there before is noted as ours."""
    spec, changed, record = policy.spec, [], replace(record, instance_id=node.instance_id)
    if not node.unschedulable:
        node = replace(node, unschedulable=True)
        changed.append("cordon")
    withheld = paused and spec.taint and spec.taint.effect == "NoExecute"  # Kubernetes would delete the pods.
    if spec.taint and spec.taint.enabled and not (withheld or node.has_taint(names.DRAINING_TAINT)):
        node = node.with_taint(Taint(names.DRAINING_TAINT, spec.taint.effect))
        changed.append("taint")
    if drain and not record.hooks_placed and not policy.load_error:
        record = replace(record, hooks_placed=True)
        for key, owner in spec.deletion_hooks.annotations().items():
            if key not in node.annotations:
                node = node.with_annotation(key, owner)
                changed.append(_ANNOTATION + key)
                # A drain without its policy may have passed the gate. It shuts again, unless etcd's members rely on it.
                if hook_name("preDrain", key) and not node.control_plane:
                    record = replace(record, passed=())
    if policy.load_error and (state := node.labels.get(names.STATE)) in ("cordoned", "draining"):
        # A worker that knows the policy would put its label back, and each write would wake the other.
        drain = state == "draining"
    return with_changes(node, record, *changed).with_label(names.STATE, "draining" if drain else "cordoned")


def undo(node: Node, changed: tuple[str, ...]) -> Node:
    if "cordon" in changed:
        node = replace(node, unschedulable=False)
    if "loadBalancerLabel" in changed:
        node = node.with_label(names.LOAD_BALANCER_LABEL, None)
    if "outOfServiceTaint" in changed:
        node = node.without_taint(names.OUT_OF_SERVICE_TAINT)
    for change in changed:
        if change.startswith(_ANNOTATION) and f"{names.DOMAIN}/" in change:
            node = node.with_annotation(change.removeprefix(_ANNOTATION), None)
    return node.without_taint(names.DRAINING_TAINT).with_annotation(names.OVERRIDE, None)


def taint_out_of_service(node: Node, instance: Instance | None, policy: Policy, now: datetime) -> Node:
    """The out-of-service taint detaches volumes by force, so it needs EC2's word that nothing writes to them."""
    if not (instance and (record := node.record) and record.started_at):
        return node
    if instance.state in ("pending", "running") and "outOfServiceTaint" in record.changed:
        kept = tuple(change for change in record.changed if change != "outOfServiceTaint")
        return node.without_taint(names.OUT_OF_SERVICE_TAINT).with_record(replace(record, changed=kept))
    dead = instance.state in ("stopped", "terminated") and not node.ready
    wanted = policy.spec.drain.out_of_service_taint and not policy.load_error
    if dead and wanted and not node.has_taint(names.OUT_OF_SERVICE_TAINT):
        taint = Taint(names.OUT_OF_SERVICE_TAINT, "NoExecute", "nodeshutdown", stamp(now))
        return with_changes(node.with_taint(taint), record, "outOfServiceTaint")
    return node


def rebased(ours: Node, old: Node, new: Node) -> Node:
    """`new`, with the changes from `old` to `ours` that are not in the cluster yet.

    Another worker's record wins over ours, except for the causes that only we have heard of.
    """
    if ours == old:
        return new
    record, theirs, known = ours.record, new.record, {cause.kind for cause in (*old.causes, *new.causes)}
    if theirs != old.record:
        if not (unheard := [c for c in ours.causes if c.kind not in known and c.id not in (theirs or EMPTY).closed]):
            return new
        if record and theirs and theirs.started_at:
            record = replace(theirs, changed=tuple(dict.fromkeys((*theirs.changed, *record.changed))), outcome=None)
        record = record and replace(record, causes=(*new.causes, *unheard), closed=(theirs or record).closed)
    if record:  # What someone else has put there meanwhile is theirs, and must outlast our restore.
        foreign = {c for c in record.changed if c not in (theirs or EMPTY).changed and _shows(new, c)}
        record = replace(record, changed=tuple(c for c in record.changed if c not in foreign))
    labels = {key: value for key, value in new.labels.items() if key in ours.labels or key not in old.labels}
    return replace(
        new,
        labels={**labels, **dict(ours.labels.items() - old.labels.items())},
        annotations={**new.annotations, **dict(ours.annotations.items() - old.annotations.items())},
        taints=tuple(dict.fromkeys((*new.taints, *(taint for taint in ours.taints if taint not in old.taints)))),
        unschedulable=new.unschedulable if ours.unschedulable == old.unschedulable else ours.unschedulable,
    ).with_record(record)


def _shows(node: Node, change: str) -> bool:
    return undo(node, (change,)) != undo(node, ())


def with_changes(node: Node, record: Record, *changes: str) -> Node:
    changed = tuple(dict.fromkeys((*record.changed, *changes)))
    return node.with_record(replace(record, changed=changed) if changes else record)
