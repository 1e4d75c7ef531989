"""The headline cases at the CPU that each size of function gets, since Lambda gives it in proportion to the memory."""

import subprocess
import sys
import time
from bisect import bisect_left
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Event

from bench import throttle
from bench.availability import START_SECONDS
from bench.crowds import SPOT_NOTICE
from bench.function import MEMORY_MB, WHOLE_CORE_MB, Function
from bench.rig import require
from bench.rows import Row
from bench.traffic import cordons
from node_drainer.policy.drain_policy import PolicySpec
from node_drainer.sandbox.twin import Twin

SIZES = sorted({MEMORY_MB // 2, MEMORY_MB, 2 * MEMORY_MB, WHOLE_CORE_MB})
"""The default and its neighbours. A size that is added here is measured and priced too."""
LAST_CALL = SPOT_NOTICE - PolicySpec().drain.last_call_seconds
SLACK = 3
"""The percent of a core by which a second may miss the quota: its savings, and a signal that comes a little late."""


def memory(rig):
    quotas = [Quota(size) for size in SIZES]
    for case in (_cold, _pods, _replicas, _deployments, _spot):
        fleet, seconds = rig.fleet(len(quotas)), defaultdict(list)
        rig.reset()
        for work, quota, took in case(rig, fleet, quotas):
            seconds[work, quota.size].append(took)
        for size in (size for size in SIZES if size != WHOLE_CORE_MB):
            ours, whole = seconds[work, size], seconds[work, WHOLE_CORE_MB]
            target = (f"before last call, at {LAST_CALL} s", max(ours) < LAST_CALL) if case is _spot else ("", None)
            yield Row(f"{work}, at {size:,} MB", "s", ours, *target, "a whole core", whole, compared=case is not _spot)
    # A cold start takes all that it can get, so its busiest second also shows a throttle that is too strict.
    for quota in (quota for quota in quotas if quota.size < WHOLE_CORE_MB):
        most, share = max(quota.busiest), 100 * quota.share
        work, target = f"CPU in the busiest second, at {quota.size:,} MB", f"within {SLACK} of {share:.1f}"
        yield Row(work, "% of a core", [most], target, abs(most - share) <= SLACK)


class Quota:
    def __init__(self, size):
        self.size, self.share = size, size / WHOLE_CORE_MB
        self.busiest = []
        """For each use, the percent of a core that the process took in its busiest second."""

    @contextmanager
    def throttling(self, start):
        """Gives the function that `start` returns, throttled. The throttle is ready before `start` is called."""
        line = [sys.executable, "-IS", throttle.__file__, str(self.share)]
        with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
            holder.stdout.readline()
            function = start()
            print(function.pid, file=holder.stdin, flush=True)
            with self._checking(function.pid):
                yield function

    def invoke(self, function, event):
        with self.throttling(lambda: function):
            return function.invoke(event)

    @contextmanager
    def _checking(self, pid):
        """Reads the process's CPU clock apart from the throttle, which therefore cannot vouch for itself."""

        def sample():
            # This thread can be held up between two clocks, so a second runs from the first time to the last.
            samples.append((time.monotonic(), throttle.cpu_seconds(pid), time.monotonic()))

        def keep_sampling():
            while not done.wait(0.05):
                sample()

        samples, done = [], Event()
        sample()
        with ThreadPoolExecutor(1) as pool:
            sampling = pool.submit(keep_sampling)
            try:
                yield
            finally:
                done.set()
        sampling.result()
        sample()
        for began, before, _ in samples:
            later = bisect_left(samples, began + 1, key=lambda each: each[2])
            _, after, ended = samples[min(later, len(samples) - 1)]
            self.busiest.append(100 * (after - before) / max(ended - began, 1))


def _in_turn(rig, quotas):
    """For work that is bound by CPU. The order turns round, so that a machine that slows down favours no size."""
    return [quota for turn in range(rig.repeat) for quota in (reversed(quotas) if turn % 2 else quotas)]


def _cold(rig, _, quotas):
    def start():
        began.append(time.time())
        return Function(stack, rig.env)

    began = []
    for quota in _in_turn(rig, quotas):
        [machine] = rig.machines()
        event = rig.box.cloud.scale_in(machine.id)
        with ExitStack() as stack, cordons(rig.box, [machine]) as found, quota.throttling(start) as function:
            reply = function.invoke(event)
        rig.require_drained(machine, reply)
        yield "Cold process to cordon", quota, found[machine.name].at - began[-1]


def _pods(rig, fleet, quotas):
    size = rig.size(110, 20)
    for quota in _in_turn(rig, quotas):
        [machine] = rig.machines(pods=size)
        yield f"{size} pods, no budget", quota, _terminate(rig, fleet[0], quota, machine)


def _deployments(rig, fleet, quotas):
    """Building them takes longer than a drain, so each drain moves the same pods on to a new node."""
    size, box = rig.size(110, 20), rig.box
    box.kubelet.start_delay = 0
    twin = Twin(box, "apps", {f"app{index}": 2 for index in range(size)}, nodes=2, spares=0)
    box.kubelet.start_delay, machine = 1, twin.machines[0]
    with twin.ready_pods as ready:
        for quota in _in_turn(rig, quotas):
            [spare] = rig.machines(labels={"twin": "apps"})
            require(len(box.pods_on(machine.name)) == size, f"{machine.name} lacks a pod of each Deployment")
            yield f"{size} Deployments with a Ready pod elsewhere", quota, _terminate(rig, fleet[0], quota, machine)
            ready.await_recovery()
            machine = spare
        require(not any(map(ready.outage, ready.counts)), "a Deployment had no Ready pod")


def _replicas(rig, fleet, quotas):
    size = rig.size(5, 2)

    def drain(function, quota, twin):
        return _terminate(rig, function, quota, *twin.machines)

    work = f"{size} replicas, maxUnavailable 1"
    yield from _side_by_side(rig, fleet, quotas, work, drain, replicas=size, budget=True, start_delay=1)


def _spot(rig, fleet, quotas):
    def drain(function, quota, twin):
        [machine] = twin.machines
        reply = quota.invoke(function, rig.box.cloud.spot_warning(machine.id))
        rig.require_drained(machine, reply, hook=False)
        return reply.seconds

    work = "Spot warning, 2 replicas on the node: to empty"
    yield from _side_by_side(rig, fleet, quotas, work, drain, replicas=2, budget=False, start_delay=START_SECONDS)


def _side_by_side(rig, fleet, quotas, work, drain, *, replicas, budget, start_delay):
    """For work that mostly waits for pods. All sizes run at once, and each must keep all replicas but one Ready."""

    def build(turn, quota):
        twin = Twin(box, name := f"size-{quota.size}-{turn}", {"web": replicas})
        if budget:
            box.add_budget("web", {"app": "web"}, max_unavailable=1, namespace=name)
        return twin

    def watched(function, quota, twin):
        with twin.ready_pods as ready:
            took = drain(function, quota, twin)
        fewest = ready.fewest("web", 0, time.time())
        require(fewest >= replicas - 1, f"at {quota.size} MB, only {fewest} of {replicas} replicas stayed Ready")
        return work, quota, took

    box = rig.box
    for turn in range(rig.repeat):
        with ThreadPoolExecutor(len(quotas)) as pool:
            box.kubelet.start_delay = 0
            twins = list(pool.map(partial(build, turn), quotas))
            box.kubelet.start_delay = start_delay
            yield from pool.map(watched, fleet, quotas, twins)


def _terminate(rig, function, quota, machine):
    reply = quota.invoke(function, rig.box.cloud.scale_in(machine.id))
    rig.require_drained(machine, reply)
    return reply.seconds
