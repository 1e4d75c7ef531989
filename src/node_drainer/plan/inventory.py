"""One reading of a whole cluster. It gives the snapshot that a worker on any of its nodes would build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from node_drainer.model.cluster import Budget, Claim, Node, Pod, Service, Workload
from node_drainer.model.index import by_pod, grouped
from node_drainer.plan.causes.deadlines import deadlines_of
from node_drainer.plan.gates import quorum
from node_drainer.plan.pods.verdicts import verdict
from node_drainer.plan.snapshot import NO_AWS, ControlPlane, Snapshot
from node_drainer.policy.drain_policy import Policies, Policy


@dataclass(frozen=True)
class Inventory:
    now: datetime
    policies: Policies
    nodes: Mapping[str, Node]
    pods: Sequence[Pod]
    budgets: Sequence[Budget]
    services: Sequence[Service]
    workloads: Mapping[str, Workload]
    claims: Mapping[tuple[str, str], Claim]

    @cached_property
    def by_workload(self) -> dict[str, list[Pod]]:
        """The pods that have not begun to go. One with no controller is a workload by itself."""
        return grouped((p.workload or f"Pod {p.key}", p) for p in self.pods if not (p.finished or p.deletion_at))

    @cached_property
    def on_node(self) -> dict[str | None, list[Pod]]:
        return grouped((pod.node, pod) for pod in self.pods)

    @cached_property
    def policy_of(self) -> dict[str, Policy]:
        return {name: self.policies.choose(node.labels) for name, node in self.nodes.items()}

    @cached_property
    def budgets_of(self) -> dict[str, list[Budget]]:
        return by_pod(self.budgets, self.pods)

    @cached_property
    def services_of(self) -> dict[str, list[Service]]:
        return by_pod(self.services, self.pods)

    def snapshot(self, name: str, pods: Sequence[Pod]) -> Snapshot:
        """Of a node with only these of its pods. It costs nothing for the pods elsewhere, which it leaves out."""
        node, policy = self.nodes[name], self.policy_of[name]
        return Snapshot(
            node,
            policy,
            self.now,
            pods=pods,
            verdicts=[verdict(pod, node, policy, self.now) for pod in pods],
            deadlines=deadlines_of(node, policy, self.now),
            budgets=self.budgets_of,
            control_plane=self._control_plane if quorum.applies(node, policy) else None,
            peers=self._peers if name not in self._peers else {k: v for k, v in self._peers.items() if k != name},
            hosts=self.nodes,
            workloads=self.workloads,
            services=list({s.uid: s for pod in pods for s in self.services_of.get(pod.uid, ())}.values()),
            claims=self.claims,
        )

    def elsewhere(self, name: str) -> list[Pod]:
        """The other replicas of a node's pods."""
        workloads = {str(pod.workload) for pod in self.on_node.get(name, ()) if pod.is_replica}
        return [pod for workload in workloads for pod in self.by_workload.get(workload, ()) if pod.node != name]

    @cached_property
    def _peers(self) -> dict[str, Node]:
        return {name: node for name, node in self.nodes.items() if node.state}

    @cached_property
    def _control_plane(self) -> ControlPlane:
        nodes = [node for node in self.nodes.values() if node.control_plane]
        pods = [pod for node in nodes for pod in self.on_node.get(node.name, ()) if pod.namespace == "kube-system"]
        return ControlPlane(nodes, pods, groups_error=NO_AWS)
