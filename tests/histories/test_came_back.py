"""Replicas that tolerate the cordon, and that a rollout puts on the draining node."""

import pytest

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
