"""`demo drain` and `demo cycle`: three nodes, and what watches on the API server tell of them."""

import time
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import closing, contextmanager
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from node_drainer.cli.cycle import document
from node_drainer.cli.demo.stage import Stage, spread
from node_drainer.cli.output import Json, plain, table
from node_drainer.kube import decode
from node_drainer.kube.cycles import Cycles
from node_drainer.model.cluster import Node, Pod
from node_drainer.policy.node_cycle import CycleSpec, CycleStep
from node_drainer.sandbox import is_ready, until
from node_drainer.sandbox.client import Mirror

_WEB, _DB, _NODES, _PATIENCE = 6, 3, 3, 180
_STEPS = {
    CycleStep.AWAITING_REPLACEMENT: "in Standby, still serving; a replacement is launched",
    CycleStep.DONE: "replaced",
}


def drain(stage: Stage) -> None:
    box, board = stage.box, _Dashboard(stage)
    with board.watching("One node scales in, then another gets a Spot warning."):
        for machine, what, event in (
            (board.machines[0], "Auto Scaling scales in, and waits on the lifecycle hook", box.cloud.scale_in),
            (board.machines[1], "EC2 sends a two-minute Spot warning", box.cloud.spot_warning),
        ):
            board.tell(machine.name, what)
            stage.await_drain(machine, box.spawn(event(machine.id)))
            board.await_pods()
    stage.check_answer()


def cycle(stage: Stage) -> None:
    box, board, cycles = stage.box, _Dashboard(stage), Cycles(stage.kube.api)
    box.env |= {"ALLOW_REPLACEMENT": "true"}
    with board.watching("A NodeCycle replaces every node, one at a time. The sweep runs without its minute's pause."):
        found = cycles.create(document("demo", CycleSpec(auto_scaling_groups=("workers",))))
        end = time.monotonic() + _PATIENCE
        while not (found.status.finished or stage.faults) and time.monotonic() < end:
            sweep = box.spawn(box.scheduled_event())
            errors = [sweep.exception()] if sweep.exception() else sweep.result()["errors"]
            stage.faults += [f"the sweep failed: {error}" for error in errors]
            found = cycles.get(found.name) or found
            for target in (target for target in found.status.nodes if target.step in _STEPS):
                board.tell(target.name, _STEPS[target.step])
            wait([box.spawn(event) for event in box.take()])
        board.await_pods()
    serving = {each.id for each in box.cloud.instances("workers") if box.cloud.lifecycle_state(each.id) == "InService"}
    new, fewest = len(serving - {machine.id for machine in board.machines}), board.fewest_usable
    stage.check(f"The cycle: {found.status.phase}, {found.status.message}", found.status.phase == "Succeeded")
    stage.check(f"Instances in service: {len(serving)}, of which {new} are new", new == len(serving) == _NODES)
    stage.check(f"Fewest usable nodes: {fewest} (there were {_NODES} at the start)", fewest >= _NODES)


class _Dashboard:
    def __init__(self, stage: Stage) -> None:
        self._stage, box = stage, stage.box
        self.machines = sorted(box.add_group(size=_NODES), key=lambda machine: machine.name)
        box.add_daemon_set("logs")
        box.add_stateful_set("db", _DB, topologySpreadConstraints=[spread("db")])
        box.add_deployment("web", _WEB, topologySpreadConstraints=[spread("web")])
        box.add_budget("web", {"app": "web"}, max_unavailable=1)
        box.kubelet.start_delay, box.kubelet.stop_delay = stage.start_and_stop
        self._pods = Mirror(box.kube, "/api/v1/pods", self._pod_changed)
        self._nodes = Mirror(box.kube, "/api/v1/nodes", self._node_changed)
        self._told, self._began, self.fewest_usable = set[tuple[str, str, str]](), 0.0, _NODES

    @contextmanager
    def watching(self, plot: str) -> Iterator[None]:
        stage = self._stage
        with closing(self._pods), closing(self._nodes), stage.box.lowest_ready({"app": "web"}) as lowest:
            self._pods.start()
            self._nodes.start()
            cast = f"web is a Deployment whose budget lets 1 of {_WEB} be down, db a StatefulSet, logs a DaemonSet."
            stage.section("Before", self._layout(), cast, plot, "")
            stage.section("Timeline")
            self._began = time.monotonic()
            with stage.live(self._layout):
                yield
                until(lambda: self._pods.current() and self._nodes.current())
            stage.show("")
            stage.section("After", self._layout())
        fewest = f"Fewest ready web replicas: {lowest.value} of {_WEB} (the budget needs {_WEB - 1})"
        stage.check(fewest, lowest.value >= _WEB - 1)

    def await_pods(self) -> None:
        listed = partial(self._stage.box.kube.list, "/api/v1/pods", labelSelector="app!=logs")
        try:
            until(lambda: sum(map(is_ready, listed())) == _WEB + _DB, 30)
        except TimeoutError:
            self._stage.faults.append("the evicted pods were not all Ready again within 30 s")

    def tell(self, node: str, what: str, uid: str = "") -> None:
        """Each fact once, and none that was so before the timeline began. The UID tells a pod from its namesake."""
        if (node, what, uid) not in self._told:
            self._told.add((node, what, uid))
            if self._began:
                self._stage.show(f"{time.monotonic() - self._began:4.1f} s  {_short(node)}  {what}")

    def _pod_changed(self, raw: Json) -> None:
        if (pod := decode.pod(raw)).node and (pod.deletion_at or pod.ready):
            self.tell(pod.node, f"pod {pod.name} {'leaves' if pod.deletion_at else 'is Ready'}", pod.uid)

    def _node_changed(self, raw: Json) -> None:
        node, everyone = decode.node(raw), map(decode.node, self._nodes.items.values())
        if self._began:
            self.fewest_usable = min(self.fewest_usable, sum(n.ready and not n.unschedulable for n in everyone))
        if node.ready:
            self.tell(node.name, "joined, and is Ready")
        if node.unschedulable:
            self.tell(node.name, "cordoned")
        for answer in (each for each in self._stage.box.cloud.answers if each.instance_id == node.instance_id):
            self.tell(node.name, f"lifecycle hook got {answer.result}")
        if (record := node.record) and record.outcome:
            self.tell(node.name, f"{record.outcome}: {record.evicted_count} pods evicted, {record.forced_count} forced")

    def _layout(self) -> RenderableType:
        nodes = sorted(map(decode.node, self._nodes.items.copy().values()), key=lambda node: node.name)
        pods = sorted(map(decode.pod, self._pods.items.copy().values()), key=lambda pod: pod.name)
        return table(("NODE", "STATE", "PODS"), (_row(node, pods) for node in nodes))


def _short(node: str) -> str:
    return node.partition(".")[0]


def _row(node: Node, pods: list[Pod]) -> tuple[str, str, Text]:
    if not node.ready:  # In the sandbox nothing collects the Node of a terminated instance, or its DaemonSet pods.
        return _short(node.name), "terminated", Text()
    return _short(node.name), node.state or "Ready", Text(" ").join(_chip(pod) for pod in pods if pod.node == node.name)


def _chip(pod: Pod) -> Text:
    name = pod.name if pod.controller == "StatefulSet" else pod.labels.get("app")
    colour = {"StatefulSet": "magenta", "DaemonSet": "blue"}.get(pod.controller or "", "green")
    return plain(f"[{name}]", "red strike" if pod.deletion_at else colour if pod.ready else "yellow dim")
