"""Replicas that tolerate the cordon, and that a rollout puts on the draining node."""

import pytest

from node_drainer.plan.snapshot import Snapshot
from tests.histories import cluster
from tests.histories.threads import loop
from tests.histories.workloads import Workload

PAST_THE_TIMEOUT = 1200


@pytest.fixture
def rolled_onto_a(history, monkeypatch):
    """The drain waits for a Job meanwhile. The scheduler likes a draining node, since it is the emptiest."""

    def build(web, cause="scale_in"):
        h = history(web, Workload("job", "a", "Job", retries=0))
        with monkeypatch.context() as patch:
            patch.setattr(cluster.Cluster, "_schedule", lambda c, pod: c.update(pod, node="a", scheduled=loop.now))
            getattr(h, cause)("a"), h.wait(5), h.rollout("web"), h.wait(40)
        assert {pod.node for pod in h.cluster.of(web)} == {"a"}
        return h

    return build


@pytest.mark.parametrize("budget", [None, ("minAvailable", 1)])
def test_the_instance_stays_until_one_of_them_runs_elsewhere(rolled_onto_a, budget):
    h = rolled_onto_a(web := Workload("web", "bc", tolerant=True, budget=budget))
    h.wait(PAST_THE_TIMEOUT)
    assert (h.answer("a"), h.judge.availability.fewest["web"]) == (None, 2)
    assert "delete it" in str(h.cluster.nodes["a"]["status"]["conditions"])
    h.cluster.terminate(h.cluster.of(web)[0]), h.wait(130)
    assert (h.answer("a"), h.judge.availability.fewest["web"]) == ("CONTINUE", 1)


def test_those_that_their_label_leaves_behind_hold_nothing(rolled_onto_a):
    h = rolled_onto_a(Workload("web", "bc", tolerant=True, label="skip"))
    h.wait(PAST_THE_TIMEOUT)
    assert h.answer("a") == "CONTINUE"


def test_the_report_names_a_workload_that_goes_with_a_spot_instance(rolled_onto_a):
    h = rolled_onto_a(Workload("web", "bc", tolerant=True), "spot_warning")
    h.wait(130)
    assert "below their minimum: Deployment shop/web (0 of 1)" in str(h.judge.events)


def test_two_draining_nodes_with_one_each_do_not_wait_for_each_other(history, monkeypatch):
    h = history(Workload("web", "cd", tolerant=True), Workload("job", "ab", "Job", retries=0), nodes="abcd")
    with monkeypatch.context() as patch:
        turns = iter("ab")
        patch.setattr(cluster.Cluster, "_schedule", lambda c, pod: c.update(pod, node=next(turns), scheduled=loop.now))
        h.scale_in("a"), h.wait(2), h.scale_in("b"), h.wait(5), h.rollout("web"), h.wait(40)
    h.pods_let_go("a"), h.pods_let_go("b"), h.wait(300)
    assert (h.answer("a"), h.answer("b"), h.judge.availability.fewest["web"]) == ("CONTINUE", "CONTINUE", 1)


@pytest.mark.parametrize("budget", [None, ("minAvailable", 1)])
def test_the_judge_sees_an_answer_that_takes_them_all(rolled_onto_a, monkeypatch, budget):
    monkeypatch.setattr(Snapshot, "came_back", [])
    h = rolled_onto_a(Workload("web", "bc", tolerant=True, budget=budget))
    h.pods_let_go("a"), h.wait(60)
    assert "leaving 0 of the 1" in h.judge.breaches.pop("outage")


def test_one_that_a_person_deletes_gets_its_time_to_exit(rolled_onto_a):
    h = rolled_onto_a(web := Workload("web", "bc", tolerant=True, exits=25))
    h.pods_let_go("a"), h.cluster.terminate(h.cluster.of(web)[-1]), h.wait(15)
    assert h.answer("a") is None
    h.wait(60)
    assert h.answer("a") == "CONTINUE"


@pytest.fixture
def lands_on_a(monkeypatch):
    def prefer_a(c, pod, schedule=cluster.Cluster._schedule):
        fits = pod.workload.tolerant and c.ready("a") and not c.hurry
        c.update(pod, node="a", scheduled=loop.now) if fits else schedule(c, pod)

    monkeypatch.setattr(cluster.Cluster, "_schedule", prefer_a)


@pytest.mark.parametrize("quota", [0, 9])
def test_a_scale_up_under_a_budget_does_not_end_the_hold(history, lands_on_a, quota):
    web = Workload("web", "bc", tolerant=True, budget=("minAvailable", 1))
    h = history(web, Workload("job", "a", "Job", namespace="ci"))
    h.scale_in("a"), h.wait(5), h.rollout("web"), h.wait(40), h.pods_let_go("a"), h.wait(30)
    h.quota_fills(quota), h.scale("web", 3), h.wait(60)
    assert (h.answer("a"), h.judge.availability.fewest["web"]) == (None, 2)


def test_pods_that_keep_landing_and_leaving_hold_a_drain_only_until_its_timeout(history, lands_on_a):
    runner = Workload("runner", "bc", "Job", retries=999, tolerant=True, exits=55, grace=60)
    h = history(runner, Workload("slow", exits=25), policy={"drain": {"timeoutSeconds": 100}})
    h.scale_in("a"), h.wait(2), h.cluster.terminate(h.cluster.of(runner)[-1]), h.wait(5)
    for _ in range(6):
        h.cluster.terminate([pod for pod in h.cluster.of(runner) if pod.active][-1]), h.wait(50)
    assert h.answer("a") == "CONTINUE"


def test_a_job_whose_retry_could_land_on_its_spot_node_runs_until_its_latest_start(history, lands_on_a):
    h = history(job := Workload("job", "a", "Job", retries=1, tolerant=True))
    [pod] = h.cluster.of(job)
    h.spot_warning("a"), h.wait(60)
    assert pod.active
