"""Many drains at once."""

import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta

from bench.function import invoke_all
from bench.rig import require
from bench.rows import Row, at_most, under
from bench.traffic import cordons, count, traffic
from node_drainer.policy.drain_policy import PolicySpec
from node_drainer.sandbox.client import Mirror

SPOT_NOTICE = 120
LAST_CALL = SPOT_NOTICE - PolicySpec().drain.last_call_seconds
MINUTES = 10


def spot_storm(rig):
    box, size, pods = rig.box, rig.size(50, 3), rig.size(20, 5)
    fleet, cordoned, emptied, last_change = rig.fleet(size), [], [], {}

    def changed(pod):
        last_change[pod["spec"]["nodeName"]] = time.time()

    for _ in range(rig.repeat):
        rig.reset()
        machines = rig.machines(size, pods)
        with closing(Mirror(box.kube, "/api/v1/pods", changed)) as watch, cordons(box, machines) as found:
            watch.start()
            began = time.time()
            replies = invoke_all(fleet, [box.cloud.spot_warning(machine.id) for machine in machines])
            for machine, reply in zip(machines, replies, strict=True):
                rig.require_drained(machine, reply, hook=False)
            box.until(lambda: not watch.items)
        cordoned += [cordon.at - began for cordon in found.values()]
        emptied += [last_change[machine.name] - began for machine in machines]
    work = f"{size} Spot warnings, {pods} pods each"
    yield under(f"{work}: to cordon", cordoned, LAST_CALL, "s")
    yield under(f"{work}: to empty", emptied, LAST_CALL, "s")


def terminations(rig):
    box, size = rig.box, rig.size(150, 6)
    fleet, calls, took = rig.fleet(size // 3), [], []
    # Otherwise they starve the stand-in for AWS until calls to it time out, and are sent again.
    for function in fleet:
        function.give_way()
    for _ in range(rig.repeat):
        rig.reset()
        machines = rig.machines(size, pods=1)
        events, began = [box.cloud.scale_in(machine.id) for machine in machines], time.time()
        replies = invoke_all(fleet, events)
        took.append(time.time() - began)
        for machine, reply in zip(machines, replies, strict=True):
            rig.require_drained(machine, reply)
        named = Counter(call.params.get("InstanceId") for call in box.cloud.calls if call.service == "autoscaling")
        # Calls about the group name no instance, so each drain takes its share of them.
        calls += [named[machine.id] + named[None] / size for machine in machines]
    yield at_most(f"{size} terminations: Auto Scaling calls for each", calls, 3)
    yield Row(f"{size} terminations on {len(fleet)} processes: until all are answered", "s", took)


def held(rig):
    box, size, fleet = rig.box, rig.size(150, 4), rig.fleet(2)
    machines = rig.machines(size)
    for machine in machines:
        box.add_pods(machine.name, name="stuck", start_delay=0)
    box.add_budget("stuck", {"app": "stuck"}, min_available=size)
    # With no time to wait, each drain holds from its first pass.
    box.add_policy(drain={"timeoutSeconds": 0, "onTimeout": "Hold"})
    events = [box.cloud.scale_in(machine.id) for machine in machines]
    began, ahead, rates = time.time(), 0, []
    box.cloud.now = lambda: datetime.now(UTC) + timedelta(seconds=ahead)
    for minute in range(1, MINUTES + 2):
        previous, ahead = ahead, began + 60 * minute + 1 - time.time()
        require(ahead > previous, "the machine is too slow to fit one round of passes into a minute")
        with traffic(box) as seen:
            if minute > 1:
                swept = fleet[0].invoke(box.scheduled_event(), ahead).result
                require(not swept["errors"], f"the sweep failed: {swept}")
                events = box.take("Drain Resume")
            replies = invoke_all(fleet, events, ahead)
        require(len(replies) == size, f"the sweep resumed {len(replies)} of {size} drains")
        for reply in replies:
            require(reply.result["outcome"] == "draining", f"a drain did not hold: {reply.result}")
        rates += [count(seen.aws, "autoscaling:") / 60] if minute > 1 else []
    # The hook's timeout has passed since the events, so only heartbeats can have kept it waiting.
    states = {box.cloud.lifecycle_state(machine.id) for machine in machines}
    require(states == {"Terminating:Wait"}, f"not every hook still waits: {states}")
    require(len(box.kube.list("/api/v1/pods")) == size, "a held pod was removed")
    work = f"{size} held drains, simulated time: Auto Scaling calls"
    yield under(f"{work} in each of {MINUTES} minutes", rates, 2, "a second")
    rig.units["held pass"] = [rig.metered(fleet[0], event, ahead) for event in events[: 3 * rig.repeat]]
