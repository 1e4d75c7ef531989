"""Nodes that are cordoned and not drained: by the action Cordon, or by someone else."""

import pytest

from tests.histories.test_gaps import gap
from tests.histories.workloads import Workload

REBALANCE, MAINTENANCE = ({"events": {event: "Cordon"}} for event in ("rebalanceRecommendation", "scheduledChange"))
PAIR = Workload("web", "ab", "StatefulSet", starts=20)


@pytest.mark.parametrize("later", [None, 0, 0.05, 0.2, 3])
def test_it_holds_up_no_other_drain_and_takes_its_turn_if_it_drains_too(history, later):
    h = history(PAIR, nodes="abcd", policy=REBALANCE)
    h.rebalance("b"), h.wait(70), h.webhook("evictions", 7), h.scale_in("a")
    if later is not None:
        h.wait(later), h.scale_in("b")

    assert (gap(h, 120), h.answer("a")) == (0, "CONTINUE")


def test_it_holds_up_no_other_drain_for_maintenance_that_is_hours_away(history):
    h = history(PAIR, nodes="abcd", policy=MAINTENANCE | {"drain": {"timeoutSeconds": 86400}})
    h.maintenance("b", 40000), h.wait(70), h.scale_in("a")

    assert (gap(h, 120), h.answer("a")) == (0, "CONTINUE")


@pytest.mark.parametrize("cordon", ["rebalance", "others_cordon"])
def test_two_that_are_warned_and_cannot_be_written_do_not_rely_on_each_other(history, cordon):
    web = Workload("web", "ab", starts=10, max_surge=0, max_unavailable=1)
    h = history(web, nodes="abcd", policy=REBALANCE | {"voluntary": {"maxDrains": 2}})
    getattr(h, cordon)("a"), getattr(h, cordon)("b"), h.wait(70)
    h.webhook("nodes", "refuses"), h.spot_warning("a"), h.spot_warning("b")

    assert gap(h, 15) == 0


def test_it_is_drained_once_its_policy_says_so(history):
    h = history(Workload("web", "a"), policy=MAINTENANCE)
    h.maintenance("a", 600), h.wait(100)
    assert (h.cordoned(), h.evicted()) == ("a", [])

    h.apply_policy("default", {})

    assert (gap(h, 120), h.evicted()) == (0, ["web"])


def test_it_is_cordoned_again_while_aws_has_yet_to_come(history):
    h = history(Workload("web", "a"), policy=MAINTENANCE)
    h.maintenance("a", 600), h.wait(100), h.others_uncordon("a"), h.wait(70)

    assert (h.cordoned(), h.evicted()) == ("a", [])


def test_its_work_gets_a_whole_timeout_if_it_is_drained_much_later(history):
    h = history(Workload("batch", "a", "Job"), policy=REBALANCE)
    h.rebalance("a"), h.wait(1000), h.maintenance("a", 3000), h.wait(600)

    assert h.evicted() == []


def test_a_timeout_of_zero_does_not_undo_its_cordon(history):
    h = history(Workload("web", "ab"), policy=REBALANCE | {"drain": {"timeoutSeconds": 0}})
    h.rebalance("a"), h.wait(100)

    assert h.cordoned() == "a"


@pytest.mark.parametrize("cordon", ["rebalance", "others_cordon"])
def test_one_that_is_empty_is_let_go_although_it_cannot_be_written(history, cordon):
    h = history(Workload("web", "bc"), policy=REBALANCE)
    getattr(h, cordon)("a"), h.wait(70), h.webhook("nodes", "refuses"), h.scale_in("a"), h.wait(900)

    assert h.answer("a") == "CONTINUE"


def test_one_that_cannot_be_written_does_not_list_its_pods_for_each_eviction(history):
    h = history(Workload("web", "a" * 12, budget=("maxUnavailable", 1), max_surge=0, starts=1))
    h.others_cordon("a"), h.webhook("nodes", "refuses"), h.spot_warning("a"), h.wait(60)

    assert (len(h.evicted()), h.judge.requests["GET", "pods"] < 10) == (12, True)


def test_its_delay_does_not_run_out_while_it_cannot_be_written(history):
    h = history(Workload("web", "ab"), policy=REBALANCE | {"drain": {"preDrainDelaySeconds": 20}}, first_sweep=60)
    h.rebalance("a"), h.wait(121), h.webhook("nodes", "down"), h.scale_in("a"), h.wait(30)
    h.webhook("nodes", None), h.wait(12)

    assert h.evicted() == []


def test_no_more_pods_are_moved_off_someone_elses_cordon_once_their_budget_has_gone(history):
    web = Workload("web", "aaaa", budget=("maxUnavailable", 0), starts=5)
    h = history(web, policy={"drain": {"surge": {"onCordon": True}}})
    h.others_cordon("a"), h.sweep(), h.wait(2), h.budget_goes("web"), h.wait(200)

    assert h.evicted() == ["web"]


def test_capacity_is_awaited_although_a_worker_was_there_before_the_termination(history):
    workloads = Workload("db", kind="StatefulSet"), Workload("api", budget=("maxUnavailable", 0), starts=20)
    h = history(*workloads, policy={"drain": {"surge": {"onCordon": True}}}, seed=13001675)
    h.others_cordon("a"), h.sweep(), h.wait(1), h.replace("a"), h.wait(5)

    assert h.evicted() == []
