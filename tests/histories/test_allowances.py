"""The judge's allowances do not excuse the faults that lie just beside them."""

from node_drainer.plan.availability.holds import Holds
from node_drainer.plan.pods import verdicts
from tests.histories.test_late_work import land
from tests.histories.workloads import DO_NOT_DISRUPT, Workload


def test_an_answer_right_after_our_own_eviction_of_a_pod_that_landed_is_a_breach(history, monkeypatch):
    runner = Workload("runner", "", "Job", retries=0, tolerant=True, annotation=DO_NOT_DISRUPT, exits=20)
    h = history(runner, Workload("slow", "a", grace=60, exits=30))
    came_back, is_new_work = verdicts._came_back, verdicts._is_new_work
    h.scale_in("a"), h.wait(10), land(h, runner), h.wait(60)
    with monkeypatch.context() as patch:
        patch.setattr(verdicts, "_came_back", lambda pod, *rest: bool(pod.deletion_at) or came_back(pod, *rest))
        patch.setattr(verdicts, "_is_new_work", lambda pod, *rest: not pod.deletion_at and is_new_work(pod, *rest))
        h.override("a", "force"), h.wait(3)

    assert "still runs" in h.judge.breaches.pop("answer")


def test_an_outage_without_the_policies_and_long_before_the_default_last_call_is_a_breach(history, monkeypatch):
    h = history(Workload("web", "aa", "StatefulSet", starts=10), policy={"drain": {"lastCallSeconds": 120}})
    with monkeypatch.context() as patch:
        patch.setattr(Holds, "blocker", lambda *_: None)
        h.outage("policies", 40), h.maintenance("a", 110), h.wait(40)

    assert "leaving 0 of the 1" in h.judge.breaches.pop("outage")
