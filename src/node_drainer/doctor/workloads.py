"""What in the cluster would block a drain."""

import shlex
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from node_drainer.doctor.installation import Finding, Installation, fail, some, warn
from node_drainer.kube import decode
from node_drainer.plan.gates import quorum
from node_drainer.plan.snapshot import ControlPlane, Snapshot


def policies(install: Installation) -> Iterator[Finding]:
    if error := install.policies.load_error:
        fix = "repair or delete the policy (kubectl edit drainpolicy), and apply node-drainer manifest"
        yield fail(f"{error}; meanwhile no voluntary drain starts, and no timeout forces one", fix)
        return
    found, ties = install.policies.found, Counter[tuple[str, str]]()
    for policy in found:
        edit = f"kubectl edit drainpolicy {policy.name}"
        yield from (warn(warning, f"change the policy: {edit}") for warning in policy.warnings)
        if policy.spec.drain.keep_serving_seconds == 300:
            patch = shlex.quote('{"spec": {"drain": {"keepServingSeconds": null}}}')
            yield warn(
                f"DrainPolicy {policy.name} has keepServingSeconds: 300, which the API server filled in under 0.1; "
                "after five minutes with no replacement, a workload loses even its last pod",
                f"unless you wrote it yourself: kubectl patch drainpolicy {policy.name} --type=merge --patch {patch}",
            )
        labels = [node.labels for node in install.nodes if policy.spec.node_selector.matches(node.labels)]
        if install.nodes and not labels:
            yield warn(f"DrainPolicy {policy.name} matches no node", f"unless its nodes are still to come: {edit}")
        for winner in (each for each in map(install.policies.choose, labels) if each.name != policy.name):
            ties[winner.name, policy.name] += winner.spec.priority == policy.spec.priority
    for (first, second), count in (+ties).items():
        message = f"DrainPolicies {first} and {second} tie on priority for {count} nodes, and {first} wins by its name"
        yield warn(message, f"give the one that you mean a higher priority: kubectl edit drainpolicy {second}")


def pause(install: Installation) -> Iterator[Finding]:
    if install.policies.pauses is None:
        yield warn("not checked, since the policies cannot be listed", "fix policies first")
    elif paused := install.policies.pause(now := datetime.now(UTC)):
        minutes = max(0, int((now - paused.since).total_seconds() // 60))
        message = f"drains have been paused for {minutes // 60} h {minutes % 60} min: {paused.message}"
        yield warn(message, "if the pause is no longer needed: node-drainer resume")


def budgets(install: Installation) -> Iterator[Finding]:
    found = list(install.kube.budgets())
    for budget in found:
        edit = f"kubectl edit pdb --namespace {budget.namespace} {budget.name}"
        if 0 < budget.expected <= budget.needed:
            message = f"budget {budget.key} never allows an eviction ({budget.needed} of {budget.expected} needed)"
            # An operator may keep it shut on purpose, as for a database's primary, and move the pod on a cordon.
            yield warn(message, f"unless that is meant, add a replica or let one pod go: {edit}")
        elif budget.healthy and not budget.expected:
            message = f"budget {budget.key} never allows an eviction, since no controller says how many pods it has"
            yield fail(message, f"give it a whole number as minAvailable: {edit}")
    crowded = [namespace for namespace, count in Counter(budget.namespace for budget in found).items() if count > 1]
    overlaps = {
        tuple(budget.key for budget in found if budget.selects(pod)): pod.key
        for namespace in crowded
        for pod in map(decode.pod, install.kube.api.items(f"/api/v1/namespaces/{namespace}/pods"))
        if not pod.finished
    }
    for keys, pod in overlaps.items():
        if len(keys) > 1:
            message = f"budgets {some(keys)} cover the same pod, {pod}, and Kubernetes evicts no such pod"
            yield fail(message, "narrow their selectors, or delete all but one")


def etcd(install: Installation) -> Iterator[Finding]:
    nodes, pods = install.kube.control_plane()
    if not (gated := [node for node in nodes if quorum.applies(node, install.policies.choose(node.labels))]):
        return
    plane = ControlPlane(nodes, pods, [group for group in install.tagged_groups if group.control_plane])
    if not quorum.clusters(plane):
        message = "no etcd pod is seen on the control-plane nodes, so the quorum gate protects nothing"
        yield warn(message, "if etcd runs elsewhere, set controlPlane.enabled to false in a policy")
        return
    misses = quorum.groups_without_member(plane)
    yield from (fail(miss, "repair that group's node, or give the group an etcd member") for miss in misses)
    warnings = dict[str, None]()
    for node in gated:
        snapshot = Snapshot(node, install.policies.choose(node.labels), datetime.now(UTC), control_plane=plane)
        warnings |= dict.fromkeys(warning for warning in quorum.warnings(snapshot) if warning not in misses)
        fix = "see to that before the node has to go; kubectl get pods -n kube-system -o wide shows the members"
        yield from (fail(f"node {node.name} would be blocked: {b.message}", fix) for b in quorum.gate(snapshot))
    yield from (warn(warning, "run three control-plane nodes") for warning in warnings)
