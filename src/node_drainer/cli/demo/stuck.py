"""`demo stuck`: a budget blocks a drain, `status` names it, and one more replica lets the drain finish."""

from node_drainer.cli import status
from node_drainer.cli.demo.stage import Stage, spread
from node_drainer.cli.output import remark
from node_drainer.sandbox import until

_REPLICAS, TIMEOUT = 3, 2
_DB = {"app": "db"}


def run(stage: Stage) -> None:
    box = stage.box
    machines = box.add_group(size=_REPLICAS)
    box.add_stateful_set("db", _REPLICAS, topologySpreadConstraints=[spread("db")])
    box.add_budget("db", _DB, min_available=_REPLICAS)
    box.add_policy(drain={"timeoutSeconds": TIMEOUT})
    box.kubelet.start_delay, box.kubelet.stop_delay = stage.start_and_stop
    machine = next(machine for machine in machines if box.pods_on(machine.name))

    with box.lowest_ready(_DB) as lowest:
        stage.section("1. A drain gets stuck", "Auto Scaling scales in a node that runs a pod of the StatefulSet db.")
        stage.show(f"The policy's timeout is {TIMEOUT} s here, in place of the default 15 minutes.", "")
        error = box.spawn(box.cloud.scale_in(machine.id)).exception()
        if error or box.cloud.answers or not box.pods_on(machine.name):
            stage.faults.append(f"the function failed: {error}" if error else "the drain did not wait for db's pod")
            return

        stage.section("2. Find the cause")
        _status(stage)
        _kubectl(stage, "get", "poddisruptionbudget", "db")
        stage.show(
            f"The budget needs all {_REPLICAS} replicas, so it can never allow an eviction. A StatefulSet's pod is",
            "protected: the timeout has passed, yet the pod stays and the instance is kept waiting.",
            "",
        )

        stage.section(
            "3. Get out without harm",
            "node-drainer force would delete the pod past its budget, and release would let the instance",
            "go with the pod still on it. One more replica opens the budget instead.",
            "",
        )
        _kubectl(stage, "scale", "statefulset", "db", f"--replicas={_REPLICAS + 1}")
        stage.show("The next sweep resumes the drain. Here it runs without its minute's pause.", "")
        until(lambda: next(stage.kube.budgets()).allowed)
        (sweep := box.spawn(box.scheduled_event())).exception()
        stage.await_drain(machine, next(map(box.spawn, box.take("Drain Resume")), sweep))
        _status(stage)
    stage.check(f"Fewest ready db replicas: {lowest.value} (the budget needs {_REPLICAS})", lowest.value >= _REPLICAS)
    stage.check_answer()


def _status(stage: Stage) -> None:
    stage.show("$ node-drainer status", style="bold")
    stage.show(status.shown(status.read(stage.kube, remark)))


def _kubectl(stage: Stage, *args: str) -> None:
    stage.show(f"$ kubectl {' '.join(args)}", style="bold")
    stage.show(*stage.box.kubectl(*args).splitlines(), "")
