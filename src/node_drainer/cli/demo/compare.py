"""`demo compare`: the same drain by kubectl and by the function, at the same moment."""

import time
from math import ceil

from rich.table import Table
from rich.text import Text

from node_drainer.cli.demo.stage import Stage
from node_drainer.cli.output import plain
from node_drainer.sandbox.ready_pods import ReadyPods
from node_drainer.sandbox.twin import Twin

START_SECONDS = 5.0
_APPS = {"web": (8, 6), "api": (1, 1)}
"""Each Deployment's replicas, and the fewest that its own rollout keeps."""
_TICKS, _COLUMNS_A_TICK = 5, 7


def run(stage: Stage) -> None:
    box, replicas = stage.box, {app: count for app, (count, _) in _APPS.items()}
    theirs, ours = Twin(box, "kubectl", replicas), Twin(box, "function", replicas)
    box.kubelet.start_delay, box.kubelet.stop_delay = START_SECONDS, START_SECONDS / 5
    stage.show(
        "Two equal nodes are drained at the same moment. Each runs all 8 replicas of web and the",
        f"only replica of api. There is no budget and no policy, and a new pod takes {START_SECONDS:g} s to start.",
        "",
    )
    stage.show("Ready pods over time", "", style="bold")
    sides, began = {"kubectl drain": theirs.ready_pods, "node-drainer": ours.ready_pods}, time.time()
    with theirs.ready_pods, ours.ready_pods, stage.live(lambda: _chart(sides, began)):
        time.sleep(START_SECONDS / 5)  # The chart opens and closes with the workloads at rest.
        invocation = box.spawn(box.cloud.scale_in(ours.machines[0].id))
        theirs.kubectl_drain(theirs.machines[0])
        stage.await_drain(ours.machines[0], invocation)
        try:
            for pods in sides.values():
                pods.await_recovery(30)
        except TimeoutError:
            stage.faults.append("the evicted pods were not all Ready again within 30 s")
        time.sleep(START_SECONDS / 5)
    stage.show(_chart(sides, began), "")
    stage.faults += [f"{app} fell below {n}" for app, (_, n) in _APPS.items() if ours.ready_pods.below(app, n)]
    if not stage.faults:
        stage.show(
            "node-drainer kept 6 of web's 8 replicas Ready, as web's own rollout would.",
            "It started a second api, and evicted the first only when the second was Ready.",
        )
        stage.check_answer()


def _chart(sides: dict[str, ReadyPods], began: float) -> Table:
    """Ready pods over time. A column has the fewest of its time, so no dip hides."""
    now = time.time()
    tick = ceil(max(3 * START_SECONDS, now - began) / _TICKS)
    step = tick / _COLUMNS_A_TICK
    starts = [start for column in range(_TICKS * _COLUMNS_A_TICK) if (start := began + column * step) <= now]
    grid = Table.grid(padding=(0, 2))
    grid.add_row("", "", *(plain(name, "bold cyan") for name in sides))
    for app, (replicas, minimum) in _APPS.items():
        counts = [[pods.fewest(app, start, start + step) for start in starts] for pods in sides.values()]
        grid.add_row()
        for level in range(replicas, 0, -1):
            bars = (Text().join(_cell(count, level, minimum) for count in side) for side in counts)
            name = plain(app if level == replicas else "minimum" if level == minimum else "", "bold")
            grid.add_row(name, plain(level, "dim"), *bars)
        grid.add_row("", "", *(_verdict(pods.below(app, minimum), minimum) for pods in sides.values()))
    axis = "".join(f"{index * tick} s".ljust(_COLUMNS_A_TICK) for index in range(_TICKS))
    grid.add_row()
    grid.add_row("", "", *(plain(axis, "dim") for _ in sides))
    return grid


def _cell(count: int, level: int, minimum: int) -> Text:
    if count >= level:
        return Text("█", "green on green")
    return Text("x", "bold bright_white on red") if level <= minimum else Text(" ")


def _verdict(seconds: float, minimum: int) -> Text:
    if seconds:
        return plain(f"fewer than {minimum} Ready for {seconds:.1f} s", "bold red")
    return plain(f"always at least {minimum} Ready", "bold green")
