"""Whether the Auto Scaling groups wait for the function, and let it answer."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic.alias_generators import to_snake

from node_drainer.doctor.installation import Finding, Installation, fail, some, warn
from node_drainer.model.cloud import Group, Hook
from node_drainer.model.errors import DrainerError

RECOMMENDED_TIMEOUT = 600
# Sweeps come a minute apart, so below this a single late one lets the hook run out in mid-drain.
_SHORTEST_TIMEOUT = 120


def no_such_cluster(install: Installation) -> Finding | None:
    """EKS knows its clusters by name, and kOps tags its groups."""
    name, region, owners = install.settings.cluster_name, install.aws.session.boto.region_name, set[str]()
    try:
        if install.settings.cluster_endpoint or install.tagged_groups or install.authentication_mode:
            return None
    except DrainerError:
        return None  # The checks report this.
    with suppress(DrainerError):
        owners = {owner for group in install.untagged_groups for owner in group.clusters}
    return fail(
        f"there is no cluster {name} in {region}: EKS has none, and no group has the tag {install.settings.cluster_tag}"
        + (f"; each group with nodes of this context belongs to cluster {some(owners)}" if owners else ""),
        "check --cluster, --region and --context",
    )


def tags(install: Installation) -> Iterator[Finding]:
    tag = install.settings.cluster_tag
    for why in sorted(set(install.instances[1].values())):
        yield warn(f"some nodes are not checked, since {why}", "run the doctor again when that zone has recovered")
    yield from filter(None, (of_another_cluster(install, each) for each in install.untagged_groups))
    for name in (group.name for group in install.untagged_groups if _served(install, group)):
        spec = f"ResourceId={name},ResourceType=auto-scaling-group,Key={tag},Value=owned,PropagateAtLaunch=true"
        yield install.missing(
            f"group {name} has nodes of this cluster but lacks the tag {tag}, so the role cannot answer its hooks",
            shlex.join(["aws", "autoscaling", "create-or-update-tags", "--tags", spec]),
        )
    if install.nodes and not install.machines:
        fix = "use the cluster's account and Region, and check that its Nodes have a providerID"
        yield fail("EC2 knows none of this cluster's nodes", fix)


def of_another_cluster(install: Installation, group: Group) -> Finding | None:
    """For another cluster's group, which no fix of ours may change."""
    if not (owners := group.clusters) or install.settings.cluster_name in owners:
        return None
    asked = "the stack's ClusterName and ClusterEndpoint" if install.as_function else "--cluster and --context"
    return fail(
        f"group {group.name} has nodes that were found, but by its tag it belongs to cluster {some(owners)}, "
        f"not {install.settings.cluster_name}",
        f"check that {asked} name the same cluster",
    )


def required_tag(install: Installation) -> Iterator[Finding]:
    tag = install.settings.required_tag
    if tag and (lacking := [node.name for node, instance in install.machines if tag not in instance.tags]):
        yield (fail if len(lacking) == len(install.machines) else warn)(
            f"{len(lacking)} of {len(install.machines)} nodes are never drained, since their instances lack the tag "
            f"{tag}: {some(lacking)}",
            "unless that is meant, tag those instances and their groups, or clear the stack's RequiredTag",
        )


def hooks(install: Installation) -> Iterator[Finding]:
    groups = install.tagged_groups
    with suppress(DrainerError):  # group-tags reports this, and the tagged groups are still worth checking.
        groups = [*groups, *install.untagged_groups]
    yield from (found for group in groups if _served(install, group) for found in _hook_faults(install, group))


def _hook_faults(install: Installation, group: Group) -> Iterator[Finding]:
    settings, found = install.settings, [hook for hook in install.hooks(group.name) if not hook.launch]
    if not any(settings.owns_hook(hook.name) for hook in found):
        yield install.missing(
            f"group {group.name} has no terminate hook named like {settings.hook_names}, so no scale-in waits",
            f"apply what node-drainer hooks --cluster {settings.cluster_name} prints, "
            "or add an existing hook's name to the stack's HookNames",
        )
    for hook in found:
        what, abandons = f"hook {hook.name} of group {group.name}", hook.default_result != "CONTINUE"
        if not settings.owns_hook(hook.name):
            cuts = ", and is then abandoned, even in mid-drain" if abandons else ""
            yield warn(
                f"{what} is not ours; unless something answers it, each termination waits {hook.timeout} s{cuts}",
                f"if its drainer is gone, add its name to the stack's HookNames, or: {delete_command(group, hook)}",
            )
            continue
        repair = put_command(terminate_hook(group, hook.name, max(hook.timeout, RECOMMENDED_TIMEOUT)))
        if hook.timeout < RECOMMENDED_TIMEOUT:
            message = f"{what} times out after {hook.timeout} s, so a short outage can end a drain early"
            yield (fail if hook.timeout < _SHORTEST_TIMEOUT else warn)(message, repair)
        if abandons and not group.retains:
            yield warn(f"{what} defaults to {hook.default_result}, which cuts the group's other hooks short", repair)


def terminate_hook(group: Group, name: str, timeout: int) -> dict[str, Any]:
    """The hook that we recommend, as PutLifecycleHook's parameters."""
    return {
        "AutoScalingGroupName": group.name,
        "LifecycleHookName": name,
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
        "HeartbeatTimeout": timeout,
        # With CONTINUE, a hook that ran out would terminate the instance that such a group is meant to keep.
        "DefaultResult": "ABANDON" if group.retains else "CONTINUE",
    }


def delete_command(group: Group, hook: Hook) -> str:
    names = [f"--auto-scaling-group-name={group.name}", f"--lifecycle-hook-name={hook.name}"]
    return shlex.join(["aws", "autoscaling", "delete-lifecycle-hook", *names])


def put_command(hook: dict[str, Any], between: str = " ") -> str:
    # With "=", a name that starts with a dash is not taken for an option.
    options = [f"--{to_snake(key).replace('_', '-')}={shlex.quote(str(value))}" for key, value in hook.items() if value]
    return between.join(["aws autoscaling put-lifecycle-hook", *options])


def managed_by_eks(group: Group) -> bool:
    return "eks:nodegroup-name" in group.tags


def _served(install: Installation, group: Group) -> bool:
    """False for a group of another cluster, or one that EKS, the settings or a policy leave to another drainer."""
    if managed_by_eks(group) or of_another_cluster(install, group):
        return False
    required = install.settings.required_tag
    with suppress(DrainerError):
        if machines := [(node, instance) for node, instance in install.machines if instance.group == group.name]:
            return any(
                not node.other_drainer
                and install.policies.choose(node.labels).spec.enabled
                and (not required or required in instance.tags)
                for node, instance in machines
            )
    return not required or required in group.tags
