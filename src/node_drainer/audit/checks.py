"""The workloads that a drain can hurt or get stuck on, and the drainers that a cluster has."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from node_drainer.model.clock import seconds
from node_drainer.model.cloud import SPOT_WARNING
from node_drainer.plan.causes.deadlines import MARGIN, Deadlines, latest_start
from node_drainer.plan.impact import HARMS, Effect, Impact, impacts
from node_drainer.plan.inventory import Inventory

# How the labels of EKS, Karpenter, eksctl and kOps say that a node is not Spot.
_ON_DEMAND = {"ON_DEMAND", "on-demand", "OnDemand", "reserved"}
# A pod that turned Ready later than this has more likely failed a probe since it started.
_LONGEST_START = seconds(1800)
_DRAINERS = {
    "cluster-autoscaler": "it evicts before we hear of a scale-down, so only budgets protect a workload from it",
    "aws-node-termination-handler": "it drains for the same events as we do, so give each node to only one",
    "kured": "it drains a node to reboot it, within budgets",
    "an EKS managed node group": "EKS drains for updates and scale-ins, within budgets; we add maintenance and Spot",
    "Karpenter": "its nodes stay its own, so only budgets protect a workload there",
    "EKS Auto Mode": "its nodes stay its own, so only budgets protect a workload there",
}


@dataclass(frozen=True, slots=True)
class Finding:
    workload: str
    check: str
    status: str
    """`fail` if any drain of its node does the harm, and `warn` if it takes more than that."""
    message: str
    fix: str


def findings(cluster: Inventory, target_types: Mapping[tuple[str, str], str]) -> list[Finding]:
    """The worst first, and one for each workload and check."""
    found = dict[tuple[str, str], Finding]()
    domains = Counter(label for node in cluster.nodes.values() for label in node.labels.items())
    for impact in impacts(cluster):
        name = impact.workload
        # An operator may move its pods on a cordon, as for a database's primary, and we cannot see that.
        certain = name in cluster.workloads or impact.pods[0].controller is None
        # One whose Services have only metrics is a controller, and no request fails while it restarts.
        idle = {service.metrics_only for service in cluster.services_of.get(impact.pods[0].uid, ())} == {True}
        for each in (each for each in impact.consequences if each.check):
            harms = each.effect in HARMS and not (idle and each.check == "single-replica")
            status = "fail" if certain and harms else "warn"
            found.setdefault((name, each.check), Finding(name, each.check, status, each.message, each.fix))
        risks = (*_time(cluster, impact), *_traffic(cluster, impact, target_types), *_spread(cluster, impact, domains))
        for check, message, fix in (*risks, *_updates(cluster, impact)):
            found[name, check] = Finding(name, check, "warn", message, fix)
    return sorted(found.values(), key=lambda finding: finding.status != "fail")


def _time(cluster: Inventory, impact: Impact) -> Iterator[tuple[str, str, str]]:
    """What does harm when AWS leaves no time."""
    replicas = [pod for pod in cluster.by_workload[impact.workload] if pod.ready and pod.is_replica]
    if len(replicas) > 1 and not impact.ready_elsewhere and len(cluster.nodes) > 1:
        message = f"its {len(replicas)} Ready pods all run on node {replicas[0].node}, and go down with it"
        yield "one-node", message, "add a topologySpreadConstraint on kubernetes.io/hostname, with ScheduleAnyway"
    on_spot = [pod for pod in impact.pods if _ON_DEMAND.isdisjoint(cluster.nodes[str(pod.node)].labels.values())]
    if not (pod := max(on_spot, key=lambda pod: pod.grace, default=None)):
        return
    if pod.grace > (warning := SPOT_WARNING.seconds):
        message = f"it asks for {pod.grace} s to exit, and on a Spot node it gets at most {warning - MARGIN}"
        yield "grace-over-spot", message, "shorten terminationGracePeriodSeconds, or keep it off Spot nodes"
    start = min((p.ready_at - p.started_at for p in replicas if p.ready_at and p.started_at), default=_LONGEST_START)
    leaves_at = latest_start(Deadlines(hard=cluster.now + SPOT_WARNING), cluster.policy_of[str(pod.node)], pod)
    if leaves_at and (left := leaves_at - cluster.now) < start < _LONGEST_START:
        message = (
            f"its fastest pod took {start.seconds} s to be Ready, and on a Spot node the old one has {left.seconds}"
        )
        yield "start-over-spot", message, "make it start sooner, or keep it off Spot nodes"


def _traffic(
    cluster: Inventory, impact: Impact, target_types: Mapping[tuple[str, str], str]
) -> Iterator[tuple[str, str, str]]:
    """What drops requests in a drain, as it does in every rollout. The newest pod shows what the next will be like."""
    pod = max(impact.pods, key=lambda pod: pod.created_at)
    for service in cluster.services_of.get(pod.uid, ()) if pod.is_replica else ():
        targets, name = target_types.get((pod.namespace, service.name), service.target_type), f"Service {service.name}"
        if not (pod.probed or pod.target_health_gate or service.metrics_only):
            message = f"it has no readiness probe, so {name} sends requests to a new pod before that can answer"
            yield "no-readiness-probe", message, "add a readinessProbe"
        if targets and not pod.pre_stop:
            message = f"it has no preStop wait, so it stops while the load balancer of {name} still sends to it"
            yield "no-prestop", message, "add lifecycle.preStop.sleep, of about 30 s, and as much more grace"
        if targets == "ip" and not pod.target_health_gate:
            message = f"it has no readiness gate, so a new pod is Ready before the load balancer of {name} uses it"
            label = f"kubectl label namespace {pod.namespace} elbv2.k8s.aws/pod-readiness-gate-inject=enabled"
            yield "no-readiness-gate", message, f"restart its pods after this: {label}"


def _updates(cluster: Inventory, impact: Impact) -> Iterator[tuple[str, str, str]]:
    """We surge a managed node group's pods for maintenance and Spot, but its updates are drained by EKS."""
    pod, *others = cluster.by_workload[impact.workload]
    surged, node = impact.consequences[0].effect is Effect.SURGED, cluster.nodes.get(str(pod.node))
    serves = any(not service.metrics_only for service in cluster.services_of.get(pod.uid, ()))
    if surged and serves and node and node.other_drainer and not (others or cluster.budgets_of.get(pod.uid)):
        message = f"its only pod is on {node.other_drainer}, whose updates and scale-ins evict it with no surge"
        yield "not-surged-by-eks", message, "add a replica, or a budget of minAvailable: 1 with drain.surge.onCordon"


def _spread(cluster: Inventory, impact: Impact, domains: Counter[tuple[str, str]]) -> Iterator[tuple[str, str, str]]:
    """A domain whose only node is cordoned still counts, so no other may get more than maxSkew pods ahead of it."""
    for pod in (pod for pod in impact.pods if pod.is_replica):
        labels = cluster.nodes[str(pod.node)].labels
        for key, skew in pod.strict_spreads:
            if len(cluster.by_workload[impact.workload]) > skew and domains[key, labels.get(key, "")] == 1:
                message = (
                    f"its spread on {key} counts a cordoned node, so replacements can stay Pending and block a drain"
                )
                yield "strict-spread", message, "set nodeTaintsPolicy: Honor in that topologySpreadConstraint"


def drainers(cluster: Inventory) -> list[dict[str, str]]:
    """The other drainers. Some show in their nodes' labels, and the rest in the name of their own workload."""
    nodes = Counter(node.other_drainer for node in cluster.nodes.values())
    found = []
    for name, note in _DRAINERS.items():
        seen = [f"{nodes[name]} of {len(cluster.nodes)} nodes"] if nodes[name] else []
        seen += [workload for workload in cluster.by_workload if workload.endswith(name)]
        found += [{"name": name, "where": ", ".join(seen), "note": note}] if seen else []
    return found
