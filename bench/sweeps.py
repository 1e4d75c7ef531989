"""A sweep of repeating NodeCycles that find nothing to replace, as they do for most of their life."""

from contextlib import ExitStack, contextmanager

from bench import first_release
from bench.filler import GROUP_SIZE
from bench.function import Function
from bench.node_lists import node_lists
from bench.rig import require
from bench.rows import Row, ratio
from bench.traffic import count

CYCLES = "/apis/node-drainer.io/v1alpha1/nodecycles"


class Sweeps:
    """Make it while the cluster has its usual size, which it then measures with one cycle for each group."""

    def __init__(self, rig, filler):
        self._rig, self._box, self._filler = rig, rig.box, filler
        self._env = rig.env | {"ALLOW_REPLACEMENT": "true"}
        self._groups = len(filler.groups)
        with self._cycles(self._groups):
            self._usual = self._measure()

    def in_large_cluster(self):
        few, many = self._groups, len(self._filler.groups)
        nodes, times = f"{many * GROUP_SIZE:,} Nodes", many // few
        with self._cycles(few):
            with_few = self._measure()
        with ExitStack() as stack:
            first = Function(stack, stack.enter_context(first_release.environment(self._env)))
            self._sweep(first)
            with self._cycles(many):
                with_many, old = self._measure(), self._sweep(first)  # The baseline is slow, so it runs once.
        work = f"Sweep of {many} cycles, {nodes}"
        ours, theirs = [reply.seconds for reply in with_many], [old.seconds] * len(with_many)
        met = ratio(ours, theirs) < 0.1
        yield Row(f"{work}: time", "s", ours, "under a tenth", met, first_release.PEER, theirs)
        lists = [reply.lists for reply in with_many]
        yield Row(f"{work}: lists of all Nodes", "", lists, "1", set(lists) == {1}, first_release.PEER, [old.lists])
        yield from _growth(work, with_many, f"{few} cycles", with_few, times)
        yield from _growth(f"Sweep of {few} cycles, {nodes}", with_few, f"{few * GROUP_SIZE} Nodes", self._usual, times)

    def _measure(self):
        with ExitStack() as stack:
            function = Function(stack, self._env)
            self._sweep(function)  # This one takes the cycles from Pending to Watching, and warms the process.
            replies = [self._sweep(function) for _ in range(self._rig.repeat)]
        phases = {cycle.get("status", {}).get("phase") for cycle in self._box.kube.list(CYCLES)}
        require(phases == {"Watching"}, f"not every cycle is watching: {phases}")
        for reply in replies:
            asked = count(reply.aws, "ec2:DescribeLaunchTemplates")
            require(asked == len(self._filler.groups), f"the sweep looked for drift in only {asked} groups")
        return replies

    @contextmanager
    def _cycles(self, cycles):
        """They share all the groups between them."""
        for number in range(cycles):
            spec = {"autoScalingGroups": self._filler.groups[number::cycles], "repeat": {}}
            body = {"apiVersion": "node-drainer.io/v1alpha1", "kind": "NodeCycle", "spec": spec}
            self._box.kube.create(CYCLES, body | {"metadata": {"name": f"cycle-{number}"}})
        yield
        self._box.kube.delete(CYCLES)

    def _sweep(self, function):
        with node_lists(self._box) as lists:
            reply = self._rig.metered(function, self._box.scheduled_event())
        require(not any(reply.result.values()), f"the sweep was not idle: {reply.result}")
        reply.lists = lists.full
        return reply


def _growth(work, replies, peer, others, times):
    for name, key, unit in (("time", "seconds", "s"), ("peak memory", "peak", "MB")):
        ours, theirs = ([getattr(reply, key) for reply in side] for side in (replies, others))
        met = ratio(ours, theirs) <= times
        yield Row(f"{work}: growth of {name}", unit, ours, f"at most {times} times", met, peer, theirs)
