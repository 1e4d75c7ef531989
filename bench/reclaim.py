"""A sixth of a large cluster gets its Spot warning in the same second."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

from bench import first_release
from bench.crowds import LAST_CALL
from bench.filler import NODES
from bench.function import command
from bench.node_lists import node_lists
from bench.rig import require
from bench.rows import Row
from node_drainer.sandbox.client import Mirror
from node_drainer.sandbox.cloud.rate_limits import Bucket, default_buckets

PODS = "/api/v1/namespaces/default/pods"
REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
CORDONED = "spec.unschedulable=true"
DESCRIBE = "ec2:DescribeInstances"
PODS_ON_EACH, NODES_OF_EACH_APP = 1, 9
MOST_LISTS, BASELINE_SECONDS = 10, 10


def zone_reclaimed(rig, filler):
    """It runs once, since the drained Nodes stay."""
    box, size, (warm_up, old_warm_up, *rest) = rig.box, len(filler.machines) // 6, filler.machines
    doomed, spared, others = (rest[first::6][:size] for first in range(3))
    work = f"{len(doomed)} Spot warnings at once, {len(filler.machines):,} Nodes"
    _add_apps(box, doomed, spared)
    names, last_change, cordoned = {machine.name for machine in doomed}, {}, {}

    def pod_changed(pod):
        last_change[pod["spec"].get("nodeName")] = time.time()

    def node_changed(node):
        cordoned.setdefault(node["metadata"]["name"], time.time())

    with ExitStack() as stack:
        forks = _Forks(stack, rig, rig.env, warm_up, doomed)
        pods = stack.enter_context(closing(Mirror(box.kube, PODS, pod_changed)))
        nodes = stack.enter_context(closing(Mirror(box.kube, NODES, node_changed, fieldSelector=CORDONED)))
        pods.start(), nodes.start()
        with node_lists(box) as lists:
            calls = len(box.cloud.calls)
            began = forks.go()
            outcomes = Counter(forks.reply() for _ in doomed)
        box.until(pods.current, 120)
        left = {pod["spec"].get("nodeName") for pod in pods.items.values()}
    throttled = sum(call.operation == "DescribeInstances" and not call.ok for call in box.cloud.calls[calls:])
    found = {node["metadata"]["name"] for node in box.kube.list(NODES, fieldSelector=CORDONED)} - {warm_up.name}
    require(found <= names, f"these were cordoned by mistake: {found - names}")
    emptied = [last_change[name] - began for name in found - left]
    in_time, done = sum(seconds < LAST_CALL for seconds in emptied), outcomes["drained"] + outcomes["forced"]
    peer, old = f"{first_release.PEER}, in its first {BASELINE_SECONDS} s", _baseline(rig, old_warm_up, others)
    met = lists.full <= MOST_LISTS
    yield Row(f"{work}: lists of all Nodes", "", [lists.full], f"at most {MOST_LISTS}", met, peer, [old])
    yield Row(f"{work}: lists of the draining Nodes", "", [lists.selected])
    # Without any, the warnings did not come at once, and the count of lists proves nothing.
    yield Row(f"{work}: throttled calls to EC2", "", [throttled], "some", throttled > 0)
    yield Row(f"{work}: drains that finished", "", [done], "all", done == size)
    yield Row(f"{work}: nodes empty before last call", "", [in_time], f"all, at {LAST_CALL} s", in_time == size)
    for what, seconds in (
        ("cordon", [at - began for name, at in cordoned.items() if name in names]),
        ("empty", emptied),
    ):
        yield from [Row(f"{work}: to {what}", "s", seconds)] if seconds else []


def _baseline(rig, warm_up, machines):
    """The lists that the first release begins. It would need minutes to end them, so it is a dry run, cut short."""
    with ExitStack() as stack:
        env = stack.enter_context(first_release.environment(rig.env | {"DRY_RUN": "true"}))
        forks = _Forks(stack, rig, env, warm_up, machines)
        with node_lists(rig.box) as lists:
            forks.go()
            time.sleep(BASELINE_SECONDS)
    return lists.full


class _Forks:
    """A warm process for each of the machines, which gets its Spot warning at `go`."""

    def __init__(self, stack, rig, env, warm_up, machines):
        self._rig, self._machines, cloud = rig, machines, rig.box.cloud
        self._log = stack.enter_context(tempfile.TemporaryFile("a+"))  # noqa: SIM115
        ours, theirs = os.pipe()
        self._replies = stack.enter_context(os.fdopen(ours))
        self._process = subprocess.Popen(
            [*command("forks.py"), str(theirs)],
            env=env,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[theirs],
            bufsize=0,
            start_new_session=True,
        )
        os.close(theirs)
        stack.enter_context(self._process)
        stack.callback(self._kill)
        cloud.rate_limits.pop(DESCRIBE)
        # botocore builds all of EC2's shapes at its first error. In Lambda each function would do so on its own CPU.
        cloud.fail("DescribeInstances", "RequestLimitExceeded", times=1)
        self._send(cloud.spot_warning(warm_up.id, status_code=None))
        require((outcome := self.reply()) in ("drained", "planned"), f"the first drain failed: {outcome}")
        self._send([cloud.spot_warning(cloud.add_instance().id, status_code=None)] * len(machines))
        outcomes = {self.reply() for _ in machines}
        require(outcomes == {"ignored"}, f"someone else's instance was not ignored: {outcomes}")

    def go(self):
        """Returns the time of the warnings."""
        cloud, began = self._rig.box.cloud, time.time()
        # The warnings meet a full bucket. A few need a smaller one to be throttled at all.
        cloud.rate_limits[DESCRIBE] = self._rig.size(default_buckets()[DESCRIBE], Bucket(5, 10))
        self._send([cloud.spot_warning(machine.id, status_code=None) for machine in self._machines])
        return began

    def reply(self):
        if line := self._replies.readline():
            return json.loads(line)
        self._log.seek(0)
        raise RuntimeError(f"the function failed:\n{self._log.read()[-3000:]}")

    def _send(self, value):
        self._process.stdin.write(json.dumps(value).encode() + b"\n")

    def _kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)


def _add_apps(box, doomed, spared):
    """ReplicaSets with pods on several doomed nodes. Nine in ten also have one elsewhere, and the rest must be held."""

    def add(number):
        name, labels = f"app-{number}", {"app": f"app-{number}"}
        hosts = slots[number * NODES_OF_EACH_APP :][:NODES_OF_EACH_APP] + ([spared[number]] if number % 10 else [])
        spec = {"containers": [{"name": "main", "image": "pretend"}]}
        # A pod that is made with a node's name would count as one that comes back there, so each is bound instead.
        for index, host in enumerate(hosts):
            meta = {"name": f"{name}-{index}"}
            box.kube.create(PODS, {"metadata": meta | {"labels": labels}, "spec": spec | {"schedulerName": "none"}})
            box.kube.create(f"{PODS}/{meta['name']}/binding", {"metadata": meta, "target": {"name": host.name}})
        template = {"metadata": {"labels": labels}, "spec": spec}
        owner = {"replicas": len(hosts), "selector": {"matchLabels": labels}, "template": template}
        return {"metadata": {"name": name}, "spec": owner}

    def ready():
        return all(
            each["status"].get("readyReplicas") == each["spec"]["replicas"] for each in box.kube.list(REPLICA_SETS)
        )

    slots = doomed * PODS_ON_EACH
    with ThreadPoolExecutor(4) as pool:
        owners = list(pool.map(add, range(-(-len(slots) // NODES_OF_EACH_APP))))
    box.until(lambda: all(pod["status"]["phase"] == "Running" for pod in box.kube.list(PODS)), 120)
    for owner in owners:
        box.kube.create(REPLICA_SETS, owner)
    box.until(ready, 120)
    placed = Counter(pod["spec"].get("nodeName") for pod in box.kube.list(PODS))
    require({placed[machine.name] for machine in doomed} == {PODS_ON_EACH}, "the ReplicaSets did not adopt their pods")
