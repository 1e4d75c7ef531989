"""Repeating cycles that fail, and many cycles at once."""

from datetime import timedelta
from random import Random

import pytest

from node_drainer.aws.account import Aws
from node_drainer.cycle.progress import advance
from node_drainer.policy.node_cycle import Call, CycleStep
from tests.cycle.world import NOW, node, owned, running, target, world
from tests.support import published

LONG_AGO = NOW - timedelta(hours=1)
SURGED = {"call": Call.ENTER_STANDBY, "called_at": LONG_AGO, "since": LONG_AGO}


def test_a_bad_image_stops_a_repeating_cycle_after_three_rounds_until_the_limit_is_raised(box, rig):
    old = box.add_group()
    box.cloud.new_template_version("workers")
    box.joining = False
    rig.create(repeat={}, replacementTimeoutSeconds=100)

    assert rig.finish()["message"].startswith("it will try again after failure 1 of 3")
    rig.until(lambda: rig.status()["phase"] == "Failed"), rig.work(), rig.sweep()

    assert len(rig.calls("EnterStandby")) == 3
    assert rig.status()["message"].startswith("it stopped after 3 failed rounds in a row; to resume")
    assert "has not joined the cluster" in rig.status()["message"]
    rig.assert_as_before(old)

    box.joining = True
    rig.edit(repeat={"maxFailures": 4})
    assert (rig.finish()["phase"], rig.status()["failures"]) == ("Watching", 0)
    assert [each["phase"] for each in published(box, "Cycle Finished")] == ["Failed"] * 3 + ["Succeeded"]
    rig.assert_replaced(old)


@pytest.mark.parametrize(
    ("active", "observed"),
    [
        (target(1, CycleStep.SETTLING, since=LONG_AGO), world({2: "InService", 3: "InService"}, [node(2)])),
        (target(1, CycleStep.DRAINING), world(nodes=[owned(1), node(2)])),
        (
            target(1, CycleStep.AWAITING_REPLACEMENT, **SURGED),
            world({1: "Standby", 2: "InService", 3: "InService"}, [owned(1), node(2)], min_size=2, max_size=2),
        ),
    ],
    ids=["it has cost a node", "someone cancelled the drain", "the rollback is incomplete"],
)
def test_a_round_is_not_tried_again_if_that_is_not_safe(active, observed):
    status, _ = advance(running(active, repeat={"maxFailures": 3}), observed)

    assert (status.phase, "delete the cycle and create it again" in status.message) == ("Failed", True)


def test_a_sweep_lists_the_nodes_once_however_many_cycles_there_are(box, rig):
    box.add_policy(voluntary={"maxDrains": 2})  # For a percentage, the voluntary drains count the Nodes themselves.
    for name in "abcde":
        box.add_group(name)
        rig.create(name, autoScalingGroups=[name], repeat={})
    box.cloud.new_template_version("a"), box.cloud.new_template_version("b")
    rig.sweep()
    box.front.requests.clear()

    rig.sweep()

    paths = [request.path for request in box.front.requests if request.method == "GET"]
    assert [rig.status(name)["phase"] for name in "abcde"] == ["Running"] * 2 + ["Watching"] * 3
    assert len([p for p in paths if p.partition("?")[0] == "/api/v1/nodes" and "node-drainer" not in p]) == 1
    assert [p for p in paths if p.endswith(("nodecycles/c", "nodecycles/d", "nodecycles/e"))] == []


def test_each_cycle_gets_its_turn_although_no_sweep_has_time_for_all(box, rig, monkeypatch):
    for name in "abcde":
        box.add_group(name)
        rig.create(name, autoScalingGroups=[name], paused=True)
    read = Aws.instances

    def slowly(aws, ids):
        rig.clock.advance(60 if ids else 0)
        return read(aws, ids)

    monkeypatch.setattr(Aws, "instances", slowly)
    monkeypatch.setattr("node_drainer.cycle.controller.random", Random(0))  # The later turns go by lot.
    for _ in range(12):
        rig.sweep()

    assert [rig.status(name)["phase"] for name in "abcde"] == ["Running"] * 5


def test_a_large_cycle_leaves_time_in_the_same_sweep_for_the_next(box, rig):
    box.add_group("large", 8), box.add_group("small")
    rig.create("large", autoScalingGroups=["large"]), rig.create("small", autoScalingGroups=["small"])
    # Each write to a Node takes 20 s, so tainting the large group alone would outlast the sweep.
    box.front.intercept = lambda request, when: when == "after" and "/nodes/" in request.path and rig.clock.advance(20)

    rig.sweep()

    assert rig.steps("small") == ["Surging"]
