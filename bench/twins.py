"""The same node, built twice: the function drains one and `kubectl drain` the other."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from bench import protections
from bench.function import command
from bench.rows import Row, at_most, ratio

KUBECTL, BARE = "kubectl drain", "bare script"


def pods(rig):
    size = rig.size(110, 20)
    ours, theirs, _ = _race(rig, lambda node: rig.box.add_pods(node, size, start_delay=0), protected="pod")
    yield _faster(f"{size} pods, no budget", ours, theirs, 10)


def replicas(rig):
    size, labels = rig.size(5, 2), {"app": "web"}

    def build(node):
        rig.box.add_deployment("web", size, on=node)
        rig.box.add_budget("web", labels, max_unavailable=1)

    ours, theirs, (lowest, their_lowest) = _race(rig, build, labels, protected="web")
    yield _faster(f"{size} replicas, maxUnavailable 1", ours, theirs, 4)
    met = min(lowest) >= size - 1
    yield Row(f"{size} replicas: fewest ready", "", lowest, f"never under {size - 1}", met, KUBECTL, their_lowest)


def open_budget(rig):
    size = rig.size(100, 20)

    def build(node):
        rig.box.add_pods(node, size, name="web", start_delay=0)
        rig.box.add_budget("web", {"app": "web"}, min_available=0)

    def script():
        rig.reset()
        machine, _spare = rig.machines(2)
        build(machine.name)
        # It takes turns as the function does. In strict order it would sit out each of the server's sleeps.
        return bare_evictions(rig, machine, turn=0.1)

    work, (ours, theirs, _) = f"{size} pods under one open budget", _race(rig, build)
    yield _faster(work, ours, theirs, 5)
    seconds, scripts = [reply.seconds for reply in ours], [script() for _ in ours]
    yield Row(f"{work}, beside bare evictions in turn", "s", seconds, peer=BARE, theirs=scripts)
    yield _no_storm(work, ours, size)


def budgets(rig):
    size = rig.size(20, 3)

    def build(node):
        def add(name):
            rig.box.add_deployment(name, 2, on=node)
            rig.box.add_budget(name, {"app": name}, max_unavailable=1)

        with ThreadPoolExecutor(size) as pool:
            list(pool.map(add, (f"app{index}" for index in range(size))))

    work, (ours, theirs, _) = f"{size} budgets of 2 replicas", _race(rig, build)
    yield _faster(work, ours, theirs, 1)
    yield _no_storm(work, ours, 2 * size)


def bare_evictions(rig, machine, turn=0):
    """The seconds in which a script that checks nothing empties the node."""
    took = float(subprocess.check_output([*command("bare.py"), "evict", machine.name, str(turn)], env=rig.env))
    rig.require_empty(machine)
    return took


def _no_storm(work, replies, pod_count):
    conflicts = [sum(request.code == 409 for request in reply.kube) for reply in replies]
    return at_most(f"{work}: replies of 409", conflicts, pod_count // 10)


def _faster(work, replies, theirs, times):
    ours, target = [reply.seconds for reply in replies], f"{times} times faster" if times > 1 else "faster"
    return Row(work, "s", ours, target, ratio(theirs, ours) > times, KUBECTL, theirs)


def _race(rig, build, labels=None, protected=None):
    """The function's replies, kubectl's seconds, and for both the fewest ready pods with these labels.

    `protected` turns every protection on, and names the app that gets a Service.
    """

    def ours(machine):
        reply = rig.terminate(function, machine)
        return protections.require_protected(reply) if protected else reply

    def kubectl(machine):
        began = time.time()
        rig.box.kubectl("drain", machine.name, "--force", "--ignore-daemonsets", "--timeout=150s")
        took = time.time() - began
        rig.require_empty(machine)
        return took

    function = protections.warm(rig) if protected else rig.fleet(1)[0]
    drains, results, fewest = (ours, kubectl), ([], []), ([], [])
    for turn in range(rig.repeat):
        for side in (1, 0) if turn % 2 else (0, 1):
            # Each twin has the cluster to itself, or one's pods would move onto the other.
            rig.reset()
            machine, spare = rig.machines(2)
            build(machine.name)
            if protected:
                protections.protect(rig.box, spare, [protected])
            with rig.box.lowest_ready(labels) if labels else nullcontext() as lowest:
                results[side].append(drains[side](machine))
            fewest[side].append(lowest and lowest.value)
    return *results, fewest
