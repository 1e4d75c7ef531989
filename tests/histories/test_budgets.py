"""Budgets that cannot do their job: they never open, or they count pods that go with the instance."""

import pytest

from tests.histories import cluster
from tests.histories.test_gaps import gap
from tests.histories.threads import loop
from tests.histories.workloads import Workload, identity

PAST_THE_TIMEOUT = 1000


@pytest.mark.parametrize(("cause", "seconds"), [("scale_in", PAST_THE_TIMEOUT), ("spot_warning", 200)])
def test_one_replica_under_a_budget_for_two_moves_with_no_gap(history, cause, seconds):
    h = history(Workload("web", budget=("minAvailable", 2), starts=30))
    getattr(h, cause)("a"), h.wait(seconds)
    assert (h.deleted(), h.judge.availability.fewest["web"]) == (["web"], 1)


def test_a_pod_that_stays_terminating_does_not_make_a_budget_look_as_if_it_could_open(history):
    h = history(web := Workload("web", "ab", budget=("minAvailable", 2), recreate=True))
    stuck = h.cluster.controllers[web].create("c", phase="Running")
    stuck.meta["finalizers"] = ["example.com/keep"]
    h.cluster.terminate(stuck), h.wait(100), h.scale_in("a"), h.wait(PAST_THE_TIMEOUT)
    assert h.answer("a") == "CONTINUE"


@pytest.mark.parametrize("on", ["aa", "abc"])
def test_an_operators_pods_move_under_a_budget_that_they_share(history, monkeypatch, on):
    """Strimzi gives all node pools of a Kafka cluster one budget."""
    shared, labels = cluster.Budget(), Workload.labels.fget

    def count(self, workload, _):
        self.budgets |= dict.fromkeys(self.budgets, shared)
        shared.expected, shared.needed = len(self.pods), len(on) + 2
        shared.healthy = sum(pod.serving for pod in self.pods.values())
        shared.allowed = max(0, shared.healthy - shared.needed)
        found = cluster._budget_json(workload, shared) | {"metadata": identity("kafka", "shop") | {"generation": 1}}
        found["spec"]["selector"] = {"matchLabels": {"cluster": "kafka"}}
        self.store.put("poddisruptionbudgets", found)

    monkeypatch.setattr(Workload, "labels", property(lambda self: labels(self) | {"cluster": "kafka"}))
    monkeypatch.setattr(cluster.Cluster, "_count", count)
    pools = {"brokers": on, "controllers": "def"}
    h = history(*(Workload(*pool, "Database", ("minAvailable", len(on) + 2)) for pool in pools.items()), nodes="abcdef")
    for name in sorted(set(on)):
        h.scale_in(name)
    h.wait(300)
    h.cluster.budgets.clear(), h.cluster.store.remove("poddisruptionbudgets", "shop/kafka")
    assert ({h.answer(name) for name in on}, h.judge.availability.fewest["brokers"]) == ({"CONTINUE"}, len(on) - 1)


@pytest.mark.parametrize("tolerant", [False, True])
def test_a_standby_leaves_before_its_pinned_primary_whose_owner_is_called(history, tolerant):
    h = history(Workload("db", "ab", "StatefulSet", primary=True, budget=("minAvailable", 1), tolerant=tolerant))
    h.scale_in("a"), h.wait(5), h.scale_in("b"), h.wait(100)
    assert h.evicted() == ["db"]
    assert "ask its owner to move it" in str(h.cluster.nodes["a"]["status"]["conditions"])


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


@pytest.fixture
def shared_budget(monkeypatch):
    """Each budget also counts two healthy pods of another workload, on nodes that stay."""

    def count(self, workload, budget):
        pods, needed = self.of(workload), workload.budget[1]
        expected, healthy = len(pods) + 2, sum(pod.serving for pod in pods) + 2
        if (expected, healthy) != (budget.expected, budget.healthy):
            budget.expected, budget.needed, budget.healthy = expected, needed, healthy
            budget.allowed = max(0, healthy - needed)
            self.store.put("poddisruptionbudgets", cluster._budget_json(workload, budget))

    monkeypatch.setattr(cluster.Cluster, "_count", count)


def test_a_called_off_drain_waits_for_an_eviction_under_a_shared_budget(history, shared_budget):
    web = Workload("web", "ab", "StatefulSet", ("minAvailable", 2), starts=30)
    h = history(web, policy={"events": {"rebalanceRecommendation": "CordonAndDrain"}}, first_sweep=59)
    h.hold_drain("b"), h.rebalance("b"), h.wait(1), h.sweep(), h.wait(2), h.unlucky("lag", 0), h.scale_in("a")
    h.wait(2), h.holds_lift("b"), h.wait(0.5), h.override("b", "cancel"), h.wait(0.5), h.sweep()
    assert gap(h, 100) == 0
