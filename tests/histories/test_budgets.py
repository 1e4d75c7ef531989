"""Budgets that cannot do their job: they never open, or they count pods that go with the instance."""

import pytest

from tests.histories import cluster
from tests.histories.threads import loop
from tests.histories.workloads import Workload

PAST_THE_TIMEOUT = 1000


@pytest.mark.parametrize(("cause", "seconds"), [("scale_in", PAST_THE_TIMEOUT), ("spot_warning", 200)])
def test_one_replica_under_a_budget_for_two_moves_with_no_gap(history, cause, seconds):
    h = history(Workload("web", budget=("minAvailable", 2), starts=30))
    getattr(h, cause)("a"), h.wait(seconds)
    assert (h.deleted(), h.judge.availability.fewest["web"]) == (["web"], 1)


@pytest.mark.parametrize(("on", "scaled_to"), [("a", 0), ("ab", 1)])
def test_a_surged_pod_goes_at_the_timeout_if_its_deployment_has_shrunk_below_its_budget(history, on, scaled_to):
    h = history(Workload("web", on, budget=("minAvailable", len(on)), starts=30))
    h.scale_in("a"), h.wait(10), h.scale("web", scaled_to), h.wait(100)
    assert "relax the budget" in str(h.cluster.nodes["a"]["status"]["conditions"])
    h.wait(PAST_THE_TIMEOUT)
    assert h.answer("a") == "CONTINUE"


@pytest.mark.parametrize("unavailable", [0, 1])
def test_a_budget_that_kubernetes_cannot_count_holds_only_until_the_timeout(history, monkeypatch, unavailable):
    """One with a maxUnavailable that also selects a Job's pod stays at SyncFailed, with a status of zeros."""

    def sync_fails(self, workload, budget):
        if f"shop/{workload.name}" not in self.store.objects["poddisruptionbudgets"]:
            self.store.put("poddisruptionbudgets", cluster._budget_json(workload, budget))

    monkeypatch.setattr(cluster.Cluster, "_count", sync_fails)
    h = history(Workload("web", "abc", budget=("maxUnavailable", unavailable)))
    h.scale_in("a"), h.wait(PAST_THE_TIMEOUT)
    assert (h.answer("a"), h.judge.availability.fewest["web"]) == ("CONTINUE", 3)


def test_a_budget_does_not_spend_pods_whose_replacements_land_on_the_same_node(history, monkeypatch):
    """They tolerate the cordon, and the scheduler prefers the emptiest node."""

    def emptiest(self, pod):
        self.update(pod, node=min(self.nodes, key=lambda name: len(self.on(name))), scheduled=loop.now)

    tolerant = Workload("controller", "aa", tolerant=True, budget=("maxUnavailable", 1))
    h = history(tolerant, Workload("others", "b" * 20 + "c" * 20))
    with monkeypatch.context() as patch:
        patch.setattr(cluster.Cluster, "_schedule", emptiest)
        h.scale_in("a"), h.wait(200)
    assert (h.answer("a"), h.judge.availability.fewest["controller"]) == (None, 1)
    h.rollout("controller")
