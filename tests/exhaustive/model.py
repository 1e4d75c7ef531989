"""Every order in which two or three drains can read, decide and evict, explored with the real decision functions.

There is no clock. A worker reads the pods and the other Nodes at two different moments, in either order, and whatever
it sends lands at any later time. Only the cluster and the worker's loop are modelled.
"""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

from node_drainer.model import cluster, names
from node_drainer.model.removal import Attempt, Removal, Reply, Surge
from node_drainer.plan import safeguards
from node_drainer.plan.causes import records
from node_drainer.plan.drain import next_step
from node_drainer.plan.phase import in_progress
from node_drainer.plan.pods.verdicts import verdict
from node_drainer.plan.snapshot import Snapshot
from node_drainer.policy.drain_policy import Policy, PolicySpec

NOW = datetime(2030, 1, 1, tzinfo=UTC)
EARLIER = NOW - timedelta(hours=1)
OFF = {"enabled": False}
POLICY = Policy(
    spec=PolicySpec(drain={"excludeFromLoadBalancers": False, "loadBalancers": OFF, "waitForReplacement": OFF})
)
SPARE = 9


class Case(NamedTuple):
    placed: tuple[int, ...]
    """The node of each replica."""
    minimum: int
    max_unavailable: int = 1
    max_surge: int = 0
    unready: int | None = None
    """This replica is not Ready at first."""
    called_off: int | None = None
    """This node's drain may be called off at any moment."""
    nodes: int = 2


class Pod(NamedTuple):
    name: int
    node: int
    ready: bool
    released: bool = False
    new: bool = False


class Node(NamedTuple):
    record: str | None = None
    version: int = 0
    over: bool = False
    pods_read: frozenset | None = None
    nodes_read: tuple | None = None
    read_at: int | None = None
    """The version of the cordoned Node when its worker began to read."""
    sent: frozenset = frozenset()
    """Each is a pod's name, whether the request releases it, and whether it holds only for the unchanged pod."""


class Outage(Exception):
    pass


class Model:
    def __init__(self, case):
        self.case, self._decide, self._node = case, cache(self._decide), cache(self._node)

    def explore(self):
        """Returns how many states there are, and how many of them can no longer end with every node drained."""
        pods = frozenset(Pod(name, node, name != self.case.unready) for name, node in enumerate(self.case.placed))
        start = (pods, (Node(),) * self.case.nodes)
        came_from, todo = defaultdict(list, {start: []}), [start]
        while todo:
            for after in self._next(*(state := todo.pop())):
                todo += [] if after in came_from else [after]
                came_from[after].append(state)
        todo = [s for s in came_from if all(n.over or all(p.node != i for p in s[0]) for i, n in enumerate(s[1]))]
        can_finish = set(todo)
        while todo:
            before = set(came_from[todo.pop()]) - can_finish
            can_finish |= before
            todo += before
        return len(came_from), len(came_from) - len(can_finish)

    def _next(self, pods, nodes):
        yield from ((changed, nodes) for changed in self._controller(pods, nodes))
        for index, node in enumerate(nodes):
            for changed_pods, changed in (*self._worker(index, pods, nodes), *self._landings(node, pods)):
                yield changed_pods, (*nodes[:index], changed, *nodes[index + 1 :])

    def _controller(self, pods, nodes):
        yield from (pods - {pod} | {pod._replace(ready=True)} for pod in pods if not pod.ready)
        if sum(not pod.released for pod in pods) < len(self.case.placed):
            taken = {pod.name for pod in pods} | {name for node in nodes for name, *_ in node.sent}
            taken |= {pod.name for node in nodes for pod in node.pods_read or () if pod not in pods}
            name = min(set(range(len(self.case.placed), 99)) - taken)
            # With two nodes, a replacement may also land on one that is drained later.
            later = [index for index, node in enumerate(nodes) if len(nodes) == 2 and not (node.record or node.over)]
            # Only a surge tells a pod that is starting on the spare node from one that is yet to be made.
            yield pods | {Pod(name, SPARE, not self.case.max_surge, new=True)}
            yield from (pods | {Pod(name, node, False, new=True)} for node in later)

    def _landings(self, node, pods):
        for request in node.sent:
            name, release, if_unchanged = request
            pod, after = (
                next((pod for pod in pods if pod.name == name), None),
                node._replace(sent=node.sent - {request}),
            )
            if pod is None or (if_unchanged and pod.ready):
                yield pods, after
            elif release:
                yield pods - {pod} | {pod._replace(released=True)}, after
            elif pod.ready and sum(other.ready for other in pods) <= self.case.minimum:
                raise Outage(f"the eviction of {pod} takes {sorted(pods)} below {self.case.minimum}")
            else:
                yield pods - {pod}, after

    def _worker(self, index, pods, nodes):
        node, others = nodes[index], tuple(None if i == index else other.record for i, other in enumerate(nodes))
        real, newest = self._node(index, node.record), max(other.version for other in nodes) + 1
        unread = node._replace(pods_read=None, nodes_read=None, read_at=None)
        # On three like nodes, any order of cordons is this one, renamed.
        if node.over or (len(nodes) == 3 and index and not nodes[index - 1].record):
            return
        if not node.record:
            yield (
                pods,
                node._replace(
                    record=_text(records.sync(records.request_drain(real, NOW), POLICY, NOW)), version=newest
                ),
            )
        elif not in_progress(real, NOW):
            # A webhook's delay and a watch's lag have limits, so time passes for the restore only once both are over.
            waits = node.sent or any(other.pods_read not in (None, pods) for other in nodes)
            if not records.restore(real, NOW if waits else NOW + timedelta(days=1)).unschedulable:
                yield pods, unread._replace(record=None, over=True)
            return
        elif index == self.case.called_off:
            yield pods, unread._replace(record=_text(records.close_cause(real, real.causes[0])))
        if node.record and all(pod.node != index for pod in pods):
            yield pods, unread
        elif node.pods_read is None and node.nodes_read is None:
            read_at = node.version if node.record else None
            if node.record or len(nodes) == 2:
                yield pods, node._replace(nodes_read=others, read_at=read_at)
            if node.record:
                yield pods, node._replace(pods_read=pods, read_at=read_at)
        elif node.record:
            seen = node.pods_read or pods, node.nodes_read or others
            record, sent = self._decide(index, node.record, node.read_at, node.sent, *seen)
            yield pods, unread._replace(record=record, sent=node.sent | sent)

    def _decide(self, index, record, read_at, sent, pods, nodes):
        node, case = self._node(index, record), self.case
        real = {pod.name: _pod(pod) for pod in pods}
        here = [real[pod.name] for pod in pods if pod.node == index]
        others = {str(i): self._node(i, text) for i, text in (*enumerate(nodes), (SPARE, None)) if i != index}
        pending = {False: {}, True: {}}
        for name, release, _ in (request for request in sent if request[0] in real):
            removal = Removal(real[name], surge=Surge.START if release else None)
            pending[release][real[name].uid] = Attempt(removal, Reply.PENDING, NOW)
        workload = cluster.Workload(
            "web", len(case.placed), max_unavailable=case.max_unavailable, max_surge=case.max_surge
        )
        snapshot = Snapshot(
            node,
            POLICY,
            NOW,
            pods=here,
            verdicts=[verdict(pod, node, POLICY, NOW) for pod in here],
            attempts=pending[False],
            surges=pending[True],
            rank=read_at,
            peers={name: other for name, other in others.items() if other.state},
            hosts=others,
            elsewhere=[pod for pod in real.values() if pod not in here],
            workloads={"web": workload},
            services=[],
        )
        if safeguards.needs_fresh_read(snapshot, step := next_step(snapshot)):
            return record, frozenset()
        requests = ((int(r.pod.uid), r.surge is not None, not r.surge and r.if_unchanged) for r in step.removals)
        return _text(step.node), frozenset(requests)

    def _node(self, index, record):
        marks = {"labels": {names.STATE: "draining"}, "annotations": {names.RECORD: record}} if record else {}
        return cluster.Node(str(index), str(index), EARLIER, f"i-{index}", unschedulable=bool(record), **marks)


def _text(node):
    return node.annotations[names.RECORD]


def _pod(pod):
    return cluster.Pod(
        "default",
        f"web-{pod.name}",
        str(pod.name),
        NOW if pod.new else EARLIER,
        str(pod.node),
        {names.SURGED if pod.released else names.TEMPLATE_HASH: "abc"},
        "ReplicaSet",
        workload="web",
        surge=cluster.SurgeMark(NOW, {}, adopted=False) if pod.released else None,
        ready=pod.ready,
    )
