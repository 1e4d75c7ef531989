"""Validates a cycle's spec, and selects the nodes that it will replace."""

from collections.abc import Iterator, Sequence

from node_drainer.cycle import drift, progress
from node_drainer.cycle.observed import Observed
from node_drainer.model.cloud import HALTING
from node_drainer.model.cluster import Node
from node_drainer.model.outcome import capped
from node_drainer.plan.gates import quorum
from node_drainer.policy.node_cycle import Cycle, CyclePhase, CycleSpec, CycleStatus, Target
from node_drainer.settings import Settings

NOT_ALLOWED = "the function may not replace instances; set the stack parameter AllowReplacement (ALLOW_REPLACEMENT)"


def select(cycle: Cycle, observed: Observed, settings: Settings) -> CycleStatus:
    """The next status of a cycle that is Pending or Watching, or has failed and may try again."""
    spec, members, watching = cycle.spec, observed.members, cycle.status.phase is not CyclePhase.PENDING
    if cycle.status.failure and not cycle.status.tries_again(spec):  # Its spec has changed since its last round.
        return progress.summarize(cycle.status, spec, observed.now)
    if watching and not spec.repeats:  # If it went on as a cycle without repeat, it would replace every node.
        return cycle.status.replace(message="repeat was turned off", finished_at=observed.now).with_phase(spec)
    nodes, outsiders, missing, all_gone = _find_nodes(spec, observed)
    no_group = f"is in no Auto Scaling group with the tag {settings.cluster_tag}"
    errors = [
        *_spec_errors(spec, observed, settings, () if watching else missing),
        *(_forbidden(spec, node, _managed_elsewhere(node) or no_group) for node in outsiders),
        *_node_errors(spec, nodes, observed, settings),
    ]
    scaled_to_zero = not errors and {observed.groups[name].desired for name in spec.auto_scaling_groups} == {0}
    if not (nodes or errors or watching or all_gone or scaled_to_zero):
        errors.append("spec: Invalid value: the selection matches no node; check its groups, selector and names")
    if not watching and any(node.control_plane for node in nodes):
        errors += quorum.groups_without_member(observed.control_plane())
    if errors:
        message = "; ".join(capped(errors))
        return CycleStatus(message=message, failure=message, finished_at=observed.now).with_phase(spec)
    reasons = {node.name: "" for node in nodes}
    if spec.repeats:
        reasons = {node.name: why for node in nodes if (why := drift.due(node, spec.repeats, observed))}
        due = [node for node in nodes if node.name in reasons]
        waits = {node.name: _why_not_now(node, spec, observed) for node in due}
        if not (nodes := [node for node in due if not waits[node.name]]):
            message = f"{len(due)} due; {waits[due[0].name]}" if due else "no node has drifted or is too old"
            # With no node due, what failed needs no doing any more.
            kept = CycleStatus() if cycle.status.failure and not due else cycle.status
            return kept.replace(message=message).with_phase(spec)
    targets = tuple(
        Target(n.name, str(n.instance_id), members[n.instance_id].group, n.control_plane, message=reasons[n.name])
        for n in sorted(nodes, key=lambda node: (not node.control_plane, node.created_at, node.name))
    )
    status = CycleStatus(nodes=targets, skipped=tuple(missing), failures=cycle.status.failures, started_at=observed.now)
    return status.with_phase(spec) if targets else progress.summarize(status, spec, observed.now)


def _why_not_now(node: Node, spec: CycleSpec, observed: Observed) -> str | None:
    if spec.paused:
        return "the cycle is paused"
    return observed.blocked_by_policy(node) or drift.stale_warm_pool(observed.members[node.instance_id].group, observed)


def _find_nodes(spec: CycleSpec, observed: Observed) -> tuple[list[Node], list[Node], list[str], bool]:
    """Returns the matches in our groups, those outside them, the names with no node, and whether all named are gone."""
    if spec.selects_nothing:
        return [], [], [], False
    named = [node for node in observed.nodes if not spec.node_names or node.name in spec.node_names]
    listed = {member.id for group in observed.groups.values() for member in group.members}
    outside = [node for node in named if node.instance_id not in listed and (spec.node_names or _matches(spec, node))]
    known = observed.lookup.instances([node.instance_id for node in outside if node.instance_id])
    # A group does not list the instances of its warm pool.
    listed |= {instance.id for instance in known.values() if instance.group in observed.groups}
    # A Node outlives its instance for a while, so the instance's state counts if we know it.
    running = {instance.id: instance.state not in HALTING for instance in known.values()}
    alive = [n for n in outside if n.instance_id not in listed and running.get(str(n.instance_id), n.ready)]
    nodes = [node for node in named if node.instance_id in observed.members]
    present = {node.name for node in named if node.instance_id in listed} | {node.name for node in alive}
    return (
        [node for node in nodes if _matches(spec, node, observed.members[node.instance_id].group)],
        [node for node in alive if _matches(spec, node)],
        [name for name in dict.fromkeys(spec.node_names) if name not in present],
        bool(spec.node_names) and not (nodes or alive),
    )


def _matches(spec: CycleSpec, node: Node, group: str | None = None) -> bool:
    in_group = not spec.auto_scaling_groups or group in spec.auto_scaling_groups
    return in_group and spec.node_selector.matches(node.labels)


def _spec_errors(spec: CycleSpec, observed: Observed, settings: Settings, missing: Sequence[str]) -> Iterator[str]:
    if not settings.allow_replacement:
        yield NOT_ALLOWED
    if spec.selects_nothing:
        yield "spec: Required value: give autoScalingGroups, nodeSelector or nodeNames"
    for index, name in enumerate(spec.auto_scaling_groups):
        if name not in observed.groups:
            yield f'spec.autoScalingGroups[{index}]: Not found: no group "{name}" has the tag {settings.cluster_tag}'
    advice = "correct the name, or set validationOptions.skipMissingNamedNodes"
    for name in () if spec.validation_options.skip_missing_named_nodes else missing:
        yield f'spec.nodeNames[{spec.node_names.index(name)}]: Not found: "{name}" ({advice})'


def _node_errors(spec: CycleSpec, nodes: Sequence[Node], observed: Observed, settings: Settings) -> Iterator[str]:
    required = settings.required_tag
    # A repeating cycle waits for a second instance rather than fail, since its group may be small only for the night.
    surges = spec.strategy == "Surge" and not spec.repeats
    instances = observed.lookup.instances([str(node.instance_id) for node in nodes]) if required else {}
    for node in nodes:
        member = observed.members[node.instance_id]
        group = observed.groups[member.group]
        if why := _managed_elsewhere(node):
            yield _forbidden(spec, node, why)
        elif (instance := instances.get(str(node.instance_id))) and required not in instance.tags:
            yield _forbidden(spec, node, f"lacks the tag {required}, which REQUIRED_TAG asks for")
        elif surges and not node.control_plane and group.load_balanced and group.desired <= member.weight:
            yield (
                f"spec.strategy: Forbidden: a surge would leave the load balancer of group {group.name} with no "
                "instance; raise the group's desired capacity first"
            )


def _managed_elsewhere(node: Node) -> str | None:
    return node.other_drainer and f"belongs to {node.other_drainer}, which replaces its own nodes; update it there"


def _forbidden(spec: CycleSpec, node: Node, why: str) -> str:
    if node.name in spec.node_names:
        path = f"nodeNames[{spec.node_names.index(node.name)}]"
    else:
        path = "autoScalingGroups" if spec.auto_scaling_groups else "nodeSelector"
    return f"spec.{path}: Forbidden: node {node.name} {why}"
