"""A short failure to read the policies, in a later shift, costs a drain none of its rules."""

from tests.histories.test_gaps import gap
from tests.histories.workloads import Workload


def test_a_later_shift_waits_out_a_short_failure_of_the_policies_before_it_evicts(history):
    rules = [{"podSelector": {"matchLabels": {"app": "web"}}, "behavior": "Evict", "order": 10}]
    slow = Workload("slow", "a", "Pod", grace=120, exits=120)
    h = history(Workload("web", "a", starts=20), slow, policy={"drain": {"rules": rules}})
    h.scale_in("a"), h.wait(88)
    h.outage("policies", 8)

    assert gap(h, 120) == 0


def test_a_short_failure_of_the_policies_does_not_evict_a_pod_that_a_rule_waits_for(history):
    rules = [{"ownerKinds": ["Job"], "behavior": "Wait", "onTimeout": "Hold"}]
    h = history(Workload("train", "a", "Job"), policy={"drain": {"rules": rules}})
    h.scale_in("a"), h.wait(88)
    h.outage("policies", 8), h.wait(30)

    assert h.evicted() == []


def test_a_rebalance_drain_goes_on_after_a_short_failure_of_the_policies(history):
    web = Workload("web", "aa", starts=100)
    h = history(web, policy={"events": {"rebalanceRecommendation": "CordonAndDrain"}})
    h.rebalance("a"), h.wait(88)
    h.outage("policies", 8), h.wait(400)

    assert (h.cordoned(), h.evicted()) == ("a", ["web", "web"])


def test_a_surge_keeps_its_own_timeout_through_a_short_failure_of_the_policies(history):
    h = history(Workload("web", "a", starts=400), policy={"drain": {"surge": {"timeoutSeconds": 600}}})
    h.scale_in("a"), h.wait(328)
    h.outage("policies", 8)

    assert gap(h, 200) == 0


def test_a_release_with_no_hook_to_answer_evicts_nothing_on_a_guess(history):
    h = history(Workload("broker", kind="StatefulSet"))
    h.maintenance("a"), h.outage("policies", 30, "throttles"), h.override("a", "release"), h.wait(20)
    assert (h.cordoned(), h.evicted()) == ("a", [])


def test_a_spot_drain_that_began_without_its_policy_waits_for_the_deletion_hook_once_it_has_read_it(history):
    hooks = {"preDrain": [{"name": "Backup", "owner": "backups"}]}
    h = history(Workload("web", "a", starts=30), policy={"deletionHooks": hooks})
    h.outage("policies", 20), h.spot_warning("a"), h.wait(60)
    assert h.evicted() == []
    h.holds_lift("a"), h.wait(5)
    assert h.evicted() == ["web"]


def test_a_late_pre_terminate_hook_does_not_shut_the_pre_drain_gate(history):
    hooks = {"preTerminate": [{"name": "Logs", "owner": "logging"}]}
    h = history(Workload("web", "a", starts=30), policy={"deletionHooks": hooks})
    h.outage("policies", 20), h.spot_warning("a"), h.wait(15), h.hold_drain("a"), h.wait(45)
    assert h.evicted() == ["web"]
