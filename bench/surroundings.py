"""What one drain costs among many budgets, and in a cluster that keeps changing."""

import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from statistics import median_low
from threading import Event
from urllib.parse import parse_qsl

from bench.rig import require
from bench.rows import Row, at_most, ratio, under
from bench.traffic import traffic
from node_drainer.kube.watch import WATCH_SECONDS

MOST_THREADS = 48


def shut_budgets(rig):
    """It runs once for each spread. 12 namespaces are the most that get a watch each."""

    def all_refused():
        time.sleep(0.5)  # Reading the server's log takes the CPU from the drain.
        return len({each.name for each in box.audit() if each.code == 429}) == size

    box, size = rig.box, rig.size(250, 25)
    for namespaces in (1, 12, size):
        rig.reset()
        [machine] = rig.machines()
        budgets = _held_pods(box, machine, size, namespaces)
        with rig.fresh() as function, _most_threads(function) as threads, _blocked(rig, function, machine):
            box.until(all_refused, 40)
            _side_by_side(box.kube.delete, budgets)
        work = f"{size} pods, each under its own shut budget, in {_namespaces(namespaces)}"
        yield at_most(f"{work}: threads", [max(threads)], MOST_THREADS)


def churn(rig):
    """It runs once, until the API server has ended each watch and the function has begun it again."""
    box, [function], [machine, other] = rig.box, rig.fleet(1), rig.machines(2)
    [budget] = _held_pods(box, machine, 1, 1)
    [pod] = box.add_pods(other.name, name="busy", start_delay=0)
    box.add_budget("busy", {"app": "busy"}, min_available=0)
    busy = (f"/api/v1/nodes/{other.name}", f"/api/v1/namespaces/default/pods/{pod}", f"{_budgets('default')}/busy")
    with traffic(box) as seen, _changing(box, busy) as changes, _blocked(rig, function, machine):
        time.sleep(2)
        settled = time.time()
        time.sleep(WATCH_SECONDS + 1)
        opened = time.time()
        box.kube.patch(budget, {"spec": {"minAvailable": 0}})
    blocked, versions = [request for request in seen.kube if request.began < opened], defaultdict(list)
    for watch in (request for request in blocked if request.what.startswith("watch")):
        query = dict(parse_qsl(watch.query))
        if watch.what != "watch drainpolicies":  # No policy changes, so there is nothing for a bookmark to pass.
            versions[watch.what, query.get("fieldSelector"), query.get("labelSelector")].append(
                int(query["resourceVersion"])
            )
    require(len(versions) >= 3, f"the Node, its pods and its budgets were not all watched: {list(versions)}")
    require(len(changes) >= 300, f"the cluster changed only {len(changes)} times")
    work = "A blocked drain in a cluster that keeps changing"
    lists = sum(request.what.startswith("list") and request.began > settled for request in blocked)
    yield at_most(f"{work}: new lists", [lists], 0)
    # Nothing that the function watches changes meanwhile, so only a bookmark can tell it of so late a version.
    midway = changes[len(changes) // 2]
    resumed = sum(len(each) > 1 and each[-1] >= midway for each in versions.values())
    target = f"all {len(versions)}"
    yield Row(f"{work}: watches that resume from a bookmark", "", [resumed], target, resumed == len(versions))
    evicted = next(request for request in seen.kube if (request.what, request.code) == ("create pods/eviction", 201))
    yield under(f"{work}: from its budget's opening to the eviction", [evicted.began - opened], 1, "s")


def other_budgets(rig):
    box, size, spreads = rig.box, rig.size(5000, 200), (1, 30)

    def node(namespaces):
        [machine] = rig.machines()
        return machine, _held_pods(box, machine, namespaces, namespaces)

    def build():
        return [[node(namespaces) for _ in range(rig.repeat)] for namespaces in spreads]

    def drain(machine, budgets):
        with rig.fresh() as function, traffic(box) as seen, _blocked(rig, function, machine) as replies:
            box.until(lambda: _is_blocked(box, machine))
            time.sleep(0.2)
            opened = time.time()
            _side_by_side(box.kube.delete, budgets)
        # How many passes the refusals and the budgets' opening take, and so how many writes, is a matter of timing.
        requests = [r for r in seen.kube if r.what != "patch nodes/status"]
        requests = [r for r in requests if r.began < opened or r.what != "patch nodes"]
        return Counter(request.what for request in requests), replies[0].peak

    def measure(built):
        return [list(zip(*(drain(*each) for each in repeats), strict=True)) for repeats in built]

    def add(index):
        spec = {"selector": {"matchLabels": {"app": f"app-{index}"}}, "maxUnavailable": 1}
        box.kube.create(_budgets(f"other-{index % 50}"), {"metadata": {"name": f"app-{index}"}, "spec": spec})

    alone = measure(build())
    built = build()  # Later, their budgets would wait behind all the others for a status.
    _side_by_side(box.add_namespace, (f"other-{index}" for index in range(50)))
    _side_by_side(add, range(size))
    beside = measure(built)
    for namespaces, (requests, peaks), (their_requests, their_peaks) in zip(spreads, beside, alone, strict=True):
        work = f"Pods of {_namespaces(namespaces)} beside {size:,} budgets of others"
        ours, theirs = ([each.total() for each in side] for side in (requests, their_requests))
        same = _usual(requests) == _usual(their_requests)
        yield Row(f"{work}: requests", "", ours, "the same", same, "beside none", theirs)
        met = ratio(peaks, their_peaks) <= 1.01
        yield Row(f"{work}: peak memory", "MB", peaks, "the same, within 1%", met, "beside none", their_peaks)


def _held_pods(box, machine, size, namespaces):
    """Pods that each have a shut budget of their own. Returns the budgets' paths."""

    def add(index):
        name, namespace = f"held-{index}", f"{machine.id}-{index % namespaces}"
        box.add_pods(machine.name, name=name, namespace=namespace, start_delay=0, stop_delay=0)
        box.add_budget(name, {"app": name}, min_available=1, namespace=namespace)
        return f"{_budgets(namespace)}/{name}"

    return _side_by_side(add, range(size))


def _is_blocked(box, machine):
    return any(each.get("reason") == "BudgetExhausted" for each in box.node(machine.name)["status"]["conditions"])


@contextmanager
def _blocked(rig, function, machine):
    """A termination, whose budgets the block must open. Afterwards it is proved finished; the list has its reply."""
    replies = []
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(function.invoke, rig.box.cloud.scale_in(machine.id))
        yield replies
        replies.append(run.result())
    rig.require_drained(machine, *replies)


def _most_threads(function):
    def threads():
        with open(f"/proc/{function.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("Threads:"))

    return _repeating(threads, 0.005)


def _changing(box, paths):
    """Writes to each of these objects, again and again. The list has the resourceVersion of each write."""
    turns = count()

    def change():
        patch = {"metadata": {"annotations": {"example.com/turn": str(turn := next(turns))}}}
        return int(box.kube.patch(paths[turn % len(paths)], patch)["metadata"]["resourceVersion"])

    return _repeating(change, 0.01)


@contextmanager
def _repeating(act, pause):
    def repeat():
        while not over.wait(pause):
            results.append(act())

    results, over = [], Event()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(repeat)
        try:
            yield results
        finally:
            over.set()
        run.result()


def _usual(counts):
    """How often a drain makes each kind of request. Timing can add one to any one drain."""
    return +Counter({what: median_low(each[what] for each in counts) for what in set().union(*counts)})


def _side_by_side(act, each):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(act, each))


def _budgets(namespace):
    return f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"


def _namespaces(number):
    return "one namespace" if number == 1 else f"{number} namespaces"
