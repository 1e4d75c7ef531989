"""A full node whose pods need not wait for each other."""

import subprocess
import time
from contextlib import contextmanager

from bench.function import command
from bench.rig import require
from bench.rows import BARE, KUBECTL, Row, ratio, under
from node_drainer.sandbox.twin import Twin

MOST_MEMORY = 128


def pods(rig):
    [function], size, replies, theirs = rig.fleet(1), rig.size(110, 20), [], []
    for _ in range(rig.repeat):
        replies.append(rig.terminate(function, *rig.machines(pods=size)))
        [machine], began = rig.machines(pods=size), time.time()
        rig.box.kubectl("drain", machine.name, "--force", "--timeout=150s")
        theirs.append(time.time() - began)
        rig.require_empty(machine)
    ours = [reply.seconds for reply in replies]
    met = ratio(theirs, ours) >= 10
    yield Row(f"{size} pods with no budget: to empty", "s", ours, "10 times less", met, KUBECTL, theirs, headline=True)
    yield under("Peak memory", [replies[-1].peak], MOST_MEMORY, "MB")


def deployments(rig):
    def ours(machine):
        replies.append(rig.terminate(function, machine))

    def bare(machine):
        theirs.append(float(subprocess.check_output([*command("bare.py"), "evict", machine.name], env=rig.env)))

    [function], replies, theirs = rig.fleet(1), [], []
    with FullNode(rig) as node:
        # Both are bound by CPU, and so noisy. They take turns, for more pairs than the other scenarios have.
        for turn in range(rig.size(6, 1) * rig.repeat):
            for side in (bare, ours) if turn % 2 else (ours, bare):
                with node.next() as machine:
                    side(machine)
    seconds, work = [reply.seconds for reply in replies], f"{node.size} Deployments with a second replica elsewhere"
    met = ratio(seconds, theirs) <= 1.15
    yield Row(f"{work}: whole invocation", "s", seconds, "at most 1.15 times", met, BARE, theirs)
    # Once it has seen the last pod go, the function lists the node's pods again.
    emptied = [max(call.began for call in reply.kube if call.what == "list pods") - reply.began for reply in replies]
    yield Row("Of that, until the node is empty", "s", emptied, peer=BARE, theirs=theirs)
    yield Row("The function's CPU time", "s", [reply.cpu for reply in replies])
    yield Row("Kubernetes requests besides the evictions", "", [len(reply.kube) - node.size for reply in replies])
    yield under("Peak memory", [replies[-1].peak], MOST_MEMORY, "MB")


class FullNode:
    """One pod of each of 110 Deployments. They take long to build, so each drain moves them on to the next node."""

    def __init__(self, rig):
        self._rig, self.size, rig.box.kubelet.start_delay = rig, rig.size(110, 20), 0
        twin = Twin(rig.box, "apps", {f"app{index}": 2 for index in range(self.size)}, nodes=2, spares=0)
        self._machine, self._ready, rig.box.kubelet.start_delay = twin.machines[0], twin.ready_pods, 1

    def __enter__(self):
        self._ready.__enter__()
        return self

    def __exit__(self, *_):
        self._ready.__exit__()

    @contextmanager
    def next(self):
        rig, machine, [self._machine] = self._rig, self._machine, self._rig.machines(labels={"twin": "apps"})
        require(len(rig.box.pods_on(machine.name)) == self.size, f"{machine.name} lacks a pod of each Deployment")
        yield machine
        rig.require_empty(machine)
        self._ready.await_recovery()
        require(not any(map(self._ready.outage, self._ready.counts)), "a Deployment had no Ready pod")
        time.sleep(1)  # The controllers are still writing their statuses.
