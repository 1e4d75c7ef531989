"""Situations that once left a workload with no Ready pod although there was time."""

import random

import pytest

from tests.histories.cluster import EXCLUDED
from tests.histories.store import Status
from tests.histories.threads import loop
from tests.histories.workloads import Workload


def gap(h, seconds, *, behind_balancer=False):
    """For how many of the next seconds `web` has no Ready pod, or none on a node that is in its load balancer."""
    down = 0
    for _ in range(seconds * 2):
        h.wait(0.5)
        out = [name for name, node in h.cluster.nodes.items() if EXCLUDED in node["metadata"]["labels"]]
        pods = [pod for pod in h.cluster.pods.values() if pod.workload.name == "web" and pod.serving]
        down += 0.5 * (not any(not (behind_balancer and pod.node in out) for pod in pods))
    return down


def throttle(h, resource, seconds):
    """Reads of one resource get a 429 for a moment. Returns the list of those that did."""
    serve, until, throttled = h.api._serve, loop.now + seconds, []

    def throttling(call, method, route, *rest):
        if route.resource == resource and loop.now < until:
            throttled.append(route)
            raise Status(429, "Too many requests", {"retryAfterSeconds": 1}, {"Retry-After": "1"})
        return serve(call, method, route, *rest)

    h.api._serve = throttling
    return throttled


def starting(h):
    return [pod for pod in h.cluster.pods.values() if pod.starting]


@pytest.mark.parametrize("webhook", [3, 7, "refuses"])
def test_two_spot_nodes_take_turns_although_their_nodes_are_hard_to_write(history, webhook):
    h = history(Workload("web", "ab", starts=10), nodes="abcd")
    h.webhook("nodes", webhook)
    h.spot_warning("a"), h.spot_warning("b")

    assert gap(h, 150) == 0


def test_a_node_does_not_rely_on_one_that_aws_takes_sooner(history):
    h = history(Workload("web", "ab", starts=40), policy={"drain": {"preDrainDelaySeconds": 5}})
    h.scale_in("a"), h.wait(1), h.spot_warning("b")
    assert gap(h, 70) == 0

    h.spot_warning("a")

    assert gap(h, 100) == 0


@pytest.mark.parametrize(
    ("workloads", "timeout"),
    [
        ([Workload("web", "ab", starts=90, critical=True), Workload("slow", "a", "Pod", grace=250, exits=250)], 900),
        ([Workload("web", "ab", "StatefulSet", volume="ebs", grace=600, exits=240, starts=90)], 900),
        (
            [
                Workload("web", "ab", starts=20, budget=("minAvailable", 2), critical=True),
                Workload("slow", "a", "Pod", grace=335, exits=335),
            ],
            40,
        ),
    ],
    ids=["behind a slow wave", "after a slow exit", "when Auto deletes"],
)
def test_a_replacement_that_can_only_begin_late_still_gets_its_time(history, workloads, timeout):
    h = history(*workloads, policy={"drain": {"timeoutSeconds": timeout}})
    h.scale_in("a"), h.wait(1), h.scale_in("b")

    assert gap(h, 500) == 0


@pytest.mark.parametrize("surge", [False, True])
def test_a_pod_that_turns_ready_while_its_eviction_is_on_its_way_is_not_relied_on(history, surge):
    h = history(Workload("web", "a" if surge else "aa", starts=10), nodes="abc")
    h.webhook("evictions", 4)
    h.scale_in("a")
    while not (new := starting(h)):
        h.wait(0.5)
    h.wait(7), h.scale_in(new[0].node)

    assert gap(h, 60) == 0


@pytest.mark.parametrize("resource", ["deployments", "services"])
def test_a_read_that_is_throttled_for_a_moment_does_not_skip_the_surge(history, resource):
    h = history(Workload("web", "a", starts=10))
    throttled = throttle(h, resource, 2)
    h.scale_in("a")

    assert (gap(h, 60), bool(throttled)) == (0, True)


def test_a_surge_does_not_trust_a_replacement_on_a_node_with_a_spot_warning(history):
    web, slow = Workload("web", "a", starts=60, critical=True), Workload("slow", "bc", grace=100, exits=100)
    h = history(web, slow, nodes="abcd")
    h.scale_in("a"), h.wait(30)
    h.spot_warning(starting(h)[0].node)

    assert gap(h, 200) == 0


def test_a_surge_goes_on_when_the_next_worker_cannot_read_the_policies(history):
    h = history(Workload("web", "a", starts=25), first_sweep=15)
    h.scale_in("a"), h.wait(5)
    h.outage("policies", 30, "fails")

    assert gap(h, 90) == 0


def test_two_nodes_with_spot_warnings_do_not_wait_for_each_other(history):
    h = history(Workload("web", "ab", starts=40), policy={"drain": {"preDrainDelaySeconds": 15}})
    h.scale_in("a"), h.wait(1), h.spot_warning("b"), h.wait(12), h.spot_warning("a")

    assert gap(h, 150) == 0


def test_two_spot_nodes_do_not_wait_for_each_other_when_the_first_warning_comes_late(history):
    h = history(Workload("web", "ab", starts=40), policy={"drain": {"preDrainDelaySeconds": 15}})
    h.lost(), h.spot_warning("b"), h.wait(20), h.spot_warning("a")

    assert gap(h, 150) == 0


def test_a_surge_gives_a_second_replacement_its_time_when_we_evicted_the_first(history):
    h = history(Workload("web", "a", starts=180), nodes="abcd")
    h.scale_in("a"), h.wait(150)
    h.scale_in(starting(h)[0].node)

    assert gap(h, 400) == 0


@pytest.mark.parametrize("surge", [False, True])
def test_a_pod_that_turns_ready_in_the_second_of_its_nodes_cordon_is_not_relied_on(history, surge):
    h = history(Workload("web", "a" if surge else "aa", starts=10), nodes="abc")
    h.webhook("evictions", 2)
    h.wait(0.5), h.scale_in("a")
    while not (new := starting(h)):
        h.wait(0.02)
    h.wait(9.5), h.scale_in(new[0].node)

    assert gap(h, 60) == 0


def test_under_a_spot_warning_a_surge_does_not_wait_for_its_wave(history):
    web, slow = Workload("web", "a", starts=60, critical=True), Workload("slow", "a", "Pod", grace=60, exits=60)
    h = history(web, slow)
    h.spot_warning("a")

    assert gap(h, 150) == 0


def test_the_sweep_does_not_undo_the_surge_of_a_spot_node_that_cannot_be_written(history):
    h = history(Workload("web", "a", starts=50))
    h.webhook("nodes", "refuses")
    h.spot_warning("a")

    assert gap(h, 150) == 0


def test_of_two_spot_nodes_the_first_goes_second_if_a_long_grace_leaves_it_too_little_time(history):
    web = Workload("web", "ab", starts=25, grace=60)
    h = history(web, policy={"drain": {"preDrainDelaySeconds": 15}})
    h.scale_in("a"), h.wait(1), h.spot_warning("b"), h.wait(40), h.spot_warning("a")

    assert gap(h, 150) == 0


def test_a_few_throttled_lists_do_not_skip_the_surge_on_a_node_with_many_namespaces(history):
    tenants = [Workload(f"job{n}", "a", "Job", namespace=f"team{n}", label="wait") for n in range(40)]
    h = history(Workload("web", "a", starts=10), *tenants)
    serve, luck = h.api._serve, random.Random(1)

    def throttling(call, method, route, *rest):
        if route.resource == "services" and luck.random() < 0.1:
            raise Status(429, "Too many requests", {"retryAfterSeconds": 1}, {"Retry-After": "1"})
        return serve(call, method, route, *rest)

    h.api._serve = throttling
    h.scale_in("a")
    down = gap(h, 60)
    h.api._serve = serve

    assert down == 0


def test_budgets_in_many_namespaces_are_followed_through_an_expired_watch(history):
    apps = [Workload(f"app{n}", "aaa", budget=("maxUnavailable", 1), starts=15, namespace=f"t{n}") for n in range(15)]
    h = history(*apps)
    h.spot_warning("a"), h.wait(8), h.watches_expire(), h.wait(45)

    assert (len(h.evicted()), h.deleted()) == (45, [])
    assert {h.judge.availability.fewest[app.name] for app in apps} == {2}


@pytest.mark.parametrize("grace", [10, 5])
def test_the_first_spot_node_goes_second_if_last_call_would_leave_it_too_little_time(history, grace):
    h = history(Workload("web", "ab", starts=45, grace=grace), policy={"drain": {"preDrainDelaySeconds": 15}})
    h.scale_in("a"), h.wait(1), h.spot_warning("b"), h.wait(51), h.spot_warning("a")

    assert gap(h, 150) == 0


each_hold = pytest.mark.parametrize(
    ("on", "budget"), [("aa", None), ("aa", ("minAvailable", 1)), ("a", None)], ids=["minimum", "budget", "surge"]
)


@each_hold
def test_a_replacement_that_has_only_just_begun_moves_on_before_its_node_runs_out_of_time(history, on, budget):
    h = history(Workload("web", on, budget=budget, starts=60), nodes="abcd")
    h.spot_warning("a"), h.wait(2), h.scale_in(node := starting(h)[0].node), h.wait(48), h.spot_warning(node)

    assert (gap(h, 200), h.deleted()) == (0, [])


def test_a_surge_that_was_called_off_does_not_use_up_the_next_one(history):
    h = history(Workload("web", "a", starts=100), policy={"events": {"rebalanceRecommendation": "Cordon"}})
    h.rebalance("a"), h.wait(40), h.maintenance("a", 3000)
    while not starting(h):
        h.wait(1)
    h.maintenance_closes("a"), h.wait(600), h.scale_in("a")

    assert gap(h, 200) == 0


@pytest.mark.parametrize("on", ["aa", "a"])
def test_a_held_pod_is_kept_each_time_that_it_fails_its_probes(history, on):
    h = history(Workload("web", on, starts=200))
    h.scale_in("a"), h.wait(3), h.pods_fail("a", 2), h.wait(15), h.pods_fail("a", 20)

    assert gap(h, 220) <= 20


@pytest.mark.parametrize("on", ["aa", "a"])
def test_a_held_pod_that_stays_unready_does_not_keep_its_instance(history, on):
    h = history(Workload("web", on, starts=200))
    h.scale_in("a"), h.wait(10), h.pods_fail("a", 200), h.wait(60)

    assert "a" not in h.cluster.nodes


@pytest.mark.parametrize(("cause", "unready"), [("scale_in", 10), ("spot_warning", 8)])
def test_pods_that_turn_ready_during_a_slow_write_of_their_node_are_not_all_evicted(history, cause, unready):
    h = history(Workload("web", "aa", starts=60))
    h.webhook("nodes", 7), h.pods_fail("a", unready), getattr(h, cause)("a"), h.wait(unready + 1)

    assert gap(h, 100) == 0


def test_a_pod_is_not_given_back_to_a_replica_set_that_a_rollout_has_shrunk(history):
    h = history(Workload("web", "aabb", starts=200))
    h.maintenance("a", 280), h.rollout("web"), h.wait(1), h.rollout("web"), h.maintenance_closes("a"), h.wait(90)

    assert h.judge.availability.fewest["web"] == 3


def test_a_full_quota_gives_no_pod_back_to_a_replica_set_that_two_rollouts_have_shrunk(history):
    h = history(Workload("web", "aaaabb", starts=10), seed=1215)
    h.scale("web", 10), h.wait(1), h.scale_in("a"), h.wait(0.05), h.rollout("web"), h.wait(0.15)
    h.quota_fills(), h.rollout("web"), h.wait(5)

    assert h.judge.availability.fewest["web"] == 6


def test_a_pod_that_a_full_quota_leaves_without_a_replacement_goes_back_to_its_replica_set(history):
    h = history(Workload("web"))
    h.quota_fills(), h.scale_in("a")

    assert (gap(h, 30), h.judge.reached["given back"], h.answer("a")) == (0, 1, None)


@pytest.mark.parametrize("timeout", [1, 3600])
def test_a_surge_that_a_quota_refuses_is_tried_again_at_one_pace_whatever_its_timeout(history, timeout):
    h = history(Workload("web", "a"), policy={"drain": {"surge": {"timeoutSeconds": timeout}}})
    h.quota_fills(), h.scale_in("a"), h.wait(100), h.room_is_made()

    assert (gap(h, 300), h.answer("a"), h.judge.requests["PATCH", "pods"] < 10) == (0, "CONTINUE", True)
