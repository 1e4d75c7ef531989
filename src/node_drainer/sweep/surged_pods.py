"""The sweep's care for surged pods that no drain looks after any more, so that none is left an orphan."""

from collections import Counter
from collections.abc import Callable
from functools import cache

from node_drainer.drain.context import Context
from node_drainer.kube import surge
from node_drainer.kube.api import failure
from node_drainer.kube.removal import remove
from node_drainer.model.cloud import SPOT_WARNING
from node_drainer.model.cluster import Pod, Workload, workload_key
from node_drainer.model.errors import Refused
from node_drainer.model.removal import Removal, Reply
from node_drainer.plan.availability import on_cordon
from node_drainer.plan.availability.minimum import minimum
from node_drainer.plan.phase import in_progress
from node_drainer.sweep.parts import Parts


def recover(ctx: Context, parts: Parts) -> None:
    """Takes each marked pod one step back towards its ReplicaSet. The next sweep takes the next."""
    workloads, kept = cache(ctx.kube.workloads), Counter[str]()
    with parts.isolated("the surged pods"):
        for pod in list(surge.marked(ctx.kube.api)):  # No controller is read before the last of them.
            with parts.isolated(f"pod {pod.key}"):
                _recover(ctx, pod, workloads, kept)


def _recover(ctx: Context, pod: Pod, workloads: Callable[[str, str], dict[str, Workload]], kept: Counter[str]) -> None:
    if pod.deletion_at or not pod.surge:
        return
    key = workload_key("ReplicaSet", pod.namespace, pod.controller_name)
    owner = workloads("ReplicaSet", pod.namespace).get(key)
    short = bool(pod.ready and owner and owner.ready + kept[key] < owner.replicas)
    if pod.surged and pod.ready and not short:
        deployment = workloads("Deployment", pod.namespace).get(str(pod.workload))
        if deployment and deployment.available < minimum(pod, deployment, (), surges=True):
            return  # Its Deployment needs it, and its ReplicaSet would delete it as one too many.
    if not (pod.surge.adopted or owner):
        # The garbage collector would have deleted a pod of ours with its ReplicaSet, whatever a budget or a drain says.
        reply, detail = remove(ctx.kube.api, Removal(pod), ctx.clock.now())
        if reply in (Reply.BUDGET, Reply.REFUSED) and pod.surge.genuine:
            reply, detail = remove(ctx.kube.api, Removal(pod, delete=True), ctx.clock.now())
        if reply is Reply.REFUSED:
            raise Refused(f"its ReplicaSet is gone, and it cannot be removed: {detail}")
    elif (pod.surged or pod.surge.adopted) and not _is_being_drained(ctx, pod):
        kept[key] += short and pod.surged  # Each takes one place, which its ReplicaSet does not show yet.
        response = surge.give_back(ctx.kube.api, pod, keep=short) if pod.surged else surge.unmark(ctx.kube.api, pod)
        if response.status >= 400 and response.status != 404:
            raise failure(f"giving pod {pod.key} back to its ReplicaSet", response)


def _is_being_drained(ctx: Context, pod: Pod) -> bool:
    node, now = ctx.kube.node(pod.node) if pod.node else None, ctx.clock.now()
    if not node:
        return False
    if pod.surge and pod.surged and not node.record and now < pod.surge.at + SPOT_WARNING:
        return True  # A Spot drain goes on if its Node cannot be written.
    policy = ctx.kube.policies().choose(node.labels)
    return (in_progress(node, now) and policy.spec.enabled) or (pod.surged and on_cordon.applies(node, policy, now))
