"""How the work grows with the pods on a node, and with the Nodes of the cluster."""

import time
from collections import Counter
from statistics import median_low

from bench.filler import Filler
from bench.reclaim import zone_reclaimed
from bench.rig import require
from bench.rows import Row, ratio, under
from bench.sweeps import Sweeps
from bench.traffic import count

MEMORY_LIMIT = 512


def many_pods(rig):
    few = rig.size(110, 11)
    many, replies = 10 * few, {few: [], 10 * few: []}
    for turn in range(rig.repeat):
        for size in (many, few) if turn % 2 else (few, many):
            rig.reset()
            with rig.fresh() as function:
                replies[size].append(rig.terminate(function, *rig.machines(pods=size)))
    yield under(f"{few} pods: peak memory", [reply.peak for reply in replies[few]], 128, "MB")
    for name, key, unit in (("time", "seconds", "s"), ("peak memory", "peak", "MB")):
        ours, theirs = ([getattr(reply, key) for reply in replies[size]] for size in (many, few))
        met = ratio(ours, theirs) <= 10
        yield Row(f"{many:,} pods: {name}", unit, ours, "at most 10 times", met, f"{few} pods", theirs)
    ours, theirs = ([len(reply.kube) - size for reply in replies[size]] for size in (many, few))
    # Lists come in pages, so a few more are due.
    limit = max(theirs) + (many - few) // 20
    work = f"{many:,} pods: requests beyond one eviction each"
    yield Row(work, "", ours, "at most 1 more for 20 more pods", max(ours) <= limit, f"{few} pods", theirs)


def many_nodes(rig):
    """One cluster grows through every size, since Nodes are slow to make and to remove."""
    few, some, most = rig.size((50, 500, 5000), (20, 50, 260))
    usual, large = rig.size((200, 2000), (40, 240))
    filler = Filler(rig.box, instances=large)
    first = _drains_among(rig, filler, few)
    filler.grow(usual)
    sweeps = Sweeps(rig, filler)
    yield from _beside(_drains_among(rig, filler, some), some, first, few)
    filler.grow(large)
    yield from sweeps.in_large_cluster()
    yield from zone_reclaimed(rig, filler)
    yield from _beside(_drains_among(rig, filler, most), most, first, few)
    replies = [_by_list(rig) for _ in range(rig.repeat)]
    work = f"Fallback list of {most:,} Nodes"
    yield under(f"{work}: peak memory", [reply.peak for reply in replies], MEMORY_LIMIT, "MB")
    yield Row(f"{work}: time, with the drain", "s", [reply.seconds for reply in replies])
    yield Row(f"{work}: pages", "", [count(reply.kube, "list nodes") for reply in replies])


def _drains_among(rig, filler, size):
    with rig.fresh() as function:
        filler.grow(size - rig.repeat)
        return [rig.terminate(function, machine) for machine in rig.machines(rig.repeat, pods=5)]


def _beside(replies, size, others, other_size):
    work, peer = f"One drain among {size:,} Nodes", f"{other_size} Nodes"
    ours, theirs = ([len(reply.aws) + len(reply.kube) for reply in side] for side in (replies, others))
    yield Row(f"{work}: requests", "", ours, "the same", _usual(replies) == _usual(others), peer, theirs)
    ours, theirs = ([reply.seconds for reply in side] for side in (replies, others))
    yield Row(f"{work}: time", "s", ours, peer=peer, theirs=theirs)


def _usual(replies):
    """How often a drain makes each kind of request. Timing can add a write to any one drain."""
    counts = [Counter(request.what for request in reply.aws + reply.kube) for reply in replies]
    return +Counter({what: median_low(each[what] for each in counts) for what in set().union(*counts)})


def _by_list(rig):
    [unjoined] = rig.box.add_group(f"unjoined-{time.time_ns()}", join=False)
    machine = rig.box.add_node(unjoined.instance, name=f"renamed-{unjoined.id}")
    with rig.fresh() as function:
        reply = rig.terminate(function, machine)
    require(count(reply.kube, "list nodes"), "the Node was found without a list")
    return reply
