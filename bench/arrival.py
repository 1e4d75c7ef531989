"""From an event to the cordon, or to the verdict that the instance is not ours."""

import json
import subprocess
import time
from contextlib import ExitStack

from bench.function import Function, command
from bench.rig import require
from bench.rows import Row, at_most, ratio
from bench.traffic import cordons


def cold(rig):
    def function(machine, event):
        with ExitStack() as stack:
            rig.require_drained(machine, Function(stack, rig.env).invoke(event))

    def bare(_, event):
        subprocess.run(command("bare.py"), input=json.dumps(event), text=True, env=rig.env, check=True)

    seconds, calls = {function: [], bare: []}, set()
    # A start is short and noisy, so each repeat has several pairs. The first fills the page cache and does not count.
    for turn in range(1 + rig.size(7, 1) * rig.repeat):
        for side in (bare, function) if turn % 2 else (function, bare):
            [machine] = rig.machines()
            event = rig.box.cloud.scale_in(machine.id)
            with cordons(rig.box, [machine]) as found:
                began = time.time()
                side(machine, event)
            cordon = found[machine.name]
            seconds[side].append(cordon.at - began)
            calls.add(tuple(sorted(cordon.aws + cordon.kube)))
    require(len(calls) == 1, f"bare.py and the function made different calls: {calls}")
    ours, theirs = seconds[function][1:], seconds[bare][1:]
    met = ratio(ours, theirs) <= 1.1
    yield Row("Cold process to cordon", "s", ours, "at most 1.1 times", met, "bare script", theirs)


def warm(rig):
    [function], cloud = rig.fleet(1), rig.box.cloud
    for name, make in (("termination", cloud.scale_in), ("Spot warning", cloud.spot_warning)):
        seen, took = [], []
        for machine in rig.machines(rig.repeat):
            with cordons(rig.box, [machine]) as found:
                reply = function.invoke(make(machine.id))
            rig.require_drained(machine, reply, hook=name == "termination")
            seen.append(found[machine.name])
            took.append(1000 * (seen[-1].at - reply.began))
        yield Row(f"Warm {name} to cordon: time", "ms", took)
        yield at_most(f"Warm {name} to cordon: AWS calls", [len(cordon.aws) for cordon in seen], 2)
        yield at_most(f"Warm {name} to cordon: Kubernetes requests", [len(cordon.kube) for cordon in seen], 4)


def foreign(rig):
    [function], cloud = rig.fleet(1), rig.box.cloud

    def ignored(make, **options):
        for machine in rig.box.add_group(f"theirs-{time.time_ns()}", rig.repeat, **theirs, **options):
            reply = rig.metered(function, make(machine.id))
            require(reply.result["outcome"] == "ignored", f"someone else's instance got {reply.result}")
            yield reply

    theirs, other = {"tagged": False, "join": False}, {"kubernetes.io/cluster/other": "owned"}
    rig.units["ignored event"] = list(ignored(lambda instance: cloud.set_state(instance, "shutting-down")))
    replies = [
        *rig.units["ignored event"],
        *ignored(cloud.spot_warning),
        *ignored(cloud.scale_in, hooks={"their-hook": 600}),
        *ignored(cloud.scale_in, tags=other),
    ]
    yield at_most("Someone else's instance: AWS calls", [len(reply.aws) for reply in replies], 1)
    yield at_most("Someone else's instance: Kubernetes requests", [len(reply.kube) for reply in replies], 2)
    calls = [len(reply.aws) for reply in ignored(cloud.scale_in)]
    yield Row("A hook with our name in a group of no cluster: AWS calls", "", calls)
