"""Work that a drain could lose: that which begins meanwhile, and a Job's last retry."""

import pytest

from tests.histories.workloads import DO_NOT_DISRUPT, Workload

TIMEOUT = 900


def land(h, workload):
    controller = h.cluster.controllers[workload]
    controller.replicas += 1
    return controller.create("a")


@pytest.mark.parametrize("rules", [[], [{"ownerKinds": ["Job"], "behavior": "Wait"}]])
def test_a_job_that_lands_during_a_drain_is_waited_for(history, rules):
    runner = Workload("runner", "", "Job", retries=0, tolerant=True, annotation=DO_NOT_DISRUPT)
    h = history(runner, Workload("slow", "a", grace=60, exits=30), policy={"drain": {"rules": rules}})
    h.scale_in("a"), h.wait(10)
    pod = land(h, runner)
    h.wait(60)
    assert (h.answer("a"), pod.active) == (None, True)


@pytest.mark.parametrize("kind", ["Pod", "Job"])
def test_a_stream_of_runners_holds_a_drain_only_for_those_that_began_before_its_timeout(history, kind):
    runner = Workload("runner", "a", kind, restart="Never", tolerant=True, annotation=DO_NOT_DISRUPT)
    h = history(runner)
    h.scale_in("a"), h.wait(TIMEOUT + 100)
    [first] = h.cluster.on("a")
    land(h, runner), h.wait(100)
    assert (h.answer("a"), first.active) == (None, True)
    h.cluster.update(first, phase="Succeeded", ready=False), h.wait(100)
    assert h.answer("a") == "CONTINUE"


@pytest.mark.parametrize("why", ["rule", "shutdown"])
def test_the_retries_of_a_job_that_land_on_the_same_node_are_not_evicted_in_turn(history, why):
    drain = {"onTimeout": "Hold", "rules": [{"namespaces": ["shop"], "order": 10}]} if why == "rule" else {}
    h = history(
        Workload("job", "a", "Job", tolerant=True, annotation=DO_NOT_DISRUPT), policy={"drain": drain}, nodes="a"
    )
    h.webhook("evictions", 2)  # A retry made in the second of the cordon would pass for an older pod.
    h.limits(0, 5), h.wait(1), h.scale_in("a"), h.wait(60)
    assert h.evicted() == ["job"]


def test_work_that_landed_before_the_drain_was_forced_gets_its_grace(history):
    runner = Workload("runner", "", "Job", retries=0, tolerant=True, annotation=DO_NOT_DISRUPT)
    h = history(runner, Workload("slow", "a", grace=60, exits=30))
    h.scale_in("a"), h.wait(10), land(h, runner), h.wait(60), h.override("a", "force"), h.wait(70)
    assert h.evicted() == ["runner", "slow"]


def test_work_that_lands_during_a_long_pause_is_waited_for(history):
    runner = Workload("runner", "", "Job", retries=0, tolerant=True, annotation=DO_NOT_DISRUPT)
    h = history(runner, Workload("job", "a", "Job"))
    [job] = h.cluster.on("a")
    h.scale_in("a"), h.wait(10), h.pause(), h.wait(TIMEOUT + 100)
    pod = land(h, runner)
    h.resume(), h.cluster.update(job, phase="Succeeded", ready=False), h.wait(130)
    assert (h.answer("a"), pod.active) == (None, True)


def test_two_spot_nodes_do_not_both_spend_the_last_retry_of_a_job(history):
    h = history(job := Workload("job", "ab", "Job", retries=1))
    pods = h.cluster.of(job)[:]
    h.spot_warning("a"), h.spot_warning("b"), h.wait(60)
    assert [pod.active for pod in pods] == [True, True]
