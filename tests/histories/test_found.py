"""Short histories that once went wrong."""

from dataclasses import replace

import pytest

from node_drainer.drain import controller
from tests.histories.account import Group
from tests.histories.cluster import EXCLUDED
from tests.histories.store import Status
from tests.histories.threads import loop, process
from tests.histories.workloads import Workload

PLAIN = Workload("plain")
STUCK = Workload("web", "aa", budget=("maxUnavailable", 0), max_surge=0)
DATABASE = Workload("db", "a", "StatefulSet", ("minAvailable", 1), "ebs")


def said(h, name):
    return " | ".join(each.get("message", "") for each in h.cluster.nodes[name]["status"]["conditions"])


def timeout(choice):
    return {"drain": {"timeoutSeconds": 100, "onTimeout": choice}}


def test_two_workers_do_not_fight_over_the_conditions(history):
    h = history(STUCK)
    h.scale_in("a")
    h.wait(1)
    h.outage("policies", 30)
    h.sweep()
    h.wait(45)
    assert 0 < h.judge.requests["PATCH", "nodes"] < 20


def test_a_pod_with_no_grace_of_its_own_is_not_given_more(history):
    h = history(Workload("instant", grace=0, max_surge=0))
    h.override("a", "force"), h.scale_in("a")
    h.wait(5)
    assert [removal.grace or 0 for removal in h.judge.removals] == [0]


def test_an_instance_that_starts_during_a_shift_is_not_fenced(history):
    h = history(PLAIN)
    h.unlucky("lag", 0)
    h.stop("a")
    h.wait(1)
    h.start("a")
    h.wait(14)
    assert not h.fenced("a")
    h.wait(90)
    assert h.cordoned() == ""


def test_a_stop_forces_nothing_once_the_instance_starts_again(history):
    h = history(STUCK)
    h.unlucky("dies", 1)
    h.stop("a")
    h.wait(1)
    assert h.cordoned() == "a"
    h.lost()
    h.start("a")
    h.wait(1)
    h.sweep()
    h.wait(120)
    assert (h.deleted(), h.cordoned()) == ([], "")


def test_a_node_fenced_for_a_late_state_change_is_still_restored(history):
    h = history(PLAIN)
    h.late(700)
    h.stop("a")
    h.wait(710)
    assert h.fenced("a")
    h.start("a")
    h.wait(90)
    assert (h.fenced("a"), h.cordoned()) == (False, "")


def test_forcing_stops_when_its_maintenance_is_cancelled(history):
    h = history(STUCK, policy={"events": {"rebalanceRecommendation": "CordonAndDrain"}}, first_sweep=600)
    h.rebalance("a")
    h.wait(1)
    h.unlucky("dies", 1)
    h.sweep()
    h.wait(1)
    h.maintenance("a", 150)
    h.wait(110)
    h.close()
    h.wait(6)
    h.unlucky("dies", 1)
    h.replay()
    h.wait(1)
    h.maintenance_closes("a")
    h.wait(1)
    h.sweep()
    h.wait(60)
    assert (h.deleted(), h.cordoned()) == ([], "a")
    h.doze(420)


@pytest.mark.parametrize("lost", [False, True])
def test_a_second_termination_does_not_inherit_the_time_of_the_first(history, lost):
    h = history(STUCK, policy=timeout("Force"))
    h.unlucky("dies", 2)
    h.scale_in_to_warm_pool("a")
    h.outage("autoscaling", 345)
    h.outage("ec2", 345)
    h.doze(350)
    assert h.answer("a") == "expired"
    h.lost() if lost else None
    h.scale_in("a")
    h.wait(90)
    assert (h.deleted(), h.answer("a")) == ([], None)


def test_an_unproved_replay_does_not_bring_a_timeout_forward(history):
    h = history(PLAIN, policy=timeout("Force"))
    h.scale_in_to_warm_pool("a")
    h.wait(300)
    assert (h.answer("a"), h.cordoned()) == ("CONTINUE", "")
    h.cluster.deploy(STUCK)
    h.scale_in("a")
    h.wait(1)
    h.outage("autoscaling", 5)
    h.replay(len(h.sent))
    h.wait(60)
    assert (h.deleted(), h.answer("a")) == ([], None)


def test_a_worker_without_the_policy_does_not_fight_over_the_state_label(history):
    h = history(STUCK, policy={"events": {"autoScalingTermination": "Cordon"}})
    h.outage("policies", 5)
    h.scale_in("a")
    h.wait(0.5)
    h.outage("autoscaling", 30)
    h.wait(5)
    h.sweep()
    h.wait(90)
    assert h.answer("a") == "CONTINUE"
    assert h.judge.requests["PATCH", "nodes"] < 30


def test_a_worker_without_the_policy_does_not_carry_on_with_forcing(history):
    h = history(DATABASE, STUCK, policy=timeout("Force"), first_sweep=600)
    h.webhook("deletes", 25)
    h.scale_in("a")
    h.wait(101)
    h.replay()
    h.wait(2)
    h.close()
    h.webhook("deletes", None)
    h.outage("policies", 30)
    h.replay()
    h.wait(25)
    assert h.deleted() == []
    h.wait(20)
    assert h.deleted() == ["db", "web", "web"]
    h.doze(460)


def test_a_second_termination_is_not_abandoned_for_the_timeout_of_the_first(history):
    h = history(STUCK, policy=timeout("Abandon"))
    h.scale_in_to_warm_pool("a")
    h.wait(1)
    h.outage("ec2", 700)
    h.doze(700)
    h.scale_in("a")
    h.wait(90)
    assert h.answer("a") is None


def test_a_member_let_go_without_a_drain_counts_as_leaving_though_its_worker_died(history):
    h = history(Workload("plain", "b"), policy={"events": {"autoScalingTermination": "Cordon"}}, members=3)
    h.scale_in("a")
    for _ in range(1000):
        h.wait(0 if h.answer("a") else 0.002)
    h.close()  # The worker dies just after its answer.
    h.spot_warning("b")
    h.wait(3)
    assert (h.answer("a"), h.cordoned(), h.evicted()) == ("CONTINUE", "ab", [])


def test_two_workers_that_go_by_different_rules_do_not_flood_the_node_with_writes(history):
    drain = {"ignoreAllDaemonSets": False, "gracePeriodSeconds": 45}
    h = history(Workload("agent", "", "DaemonSet", exits=30), policy={"drain": drain})
    h.hold_termination("a")
    h.scale_in("a")
    h.wait(1)
    h.outage("policies", 30)
    h.sweep()
    h.wait(30)
    assert 0 < h.judge.requests["PATCH", "nodes"] < 150


def test_evictions_and_deletes_back_off_while_their_webhook_is_down(history):
    h = history(Workload("db", "aaa", "StatefulSet", ("maxUnavailable", 0)))
    h.spot_warning("a")
    h.wait(1)
    h.webhook("evictions", "down"), h.webhook("deletes", "down")
    h.wait(130)
    assert 3 < h.judge.requests["POST", "pods"] + h.judge.requests["DELETE", "pods"] < 400


def test_a_node_that_is_rebooted_but_still_cordoned_keeps_its_place_among_those_out_for_maintenance(history):
    h = history(nodes="abcd", first_sweep=30)
    h.retirement("abc", 50)
    h.wait(150)
    assert h.cordoned() == "ab"
    h.outage("events", 120)  # No worker comes to uncordon it.
    h.reboot("a")
    h.wait(110)
    assert len(h.cordoned()) == 2


@pytest.mark.parametrize("call", range(4, 10))
def test_urgent_maintenance_takes_out_half_of_the_nodes_whichever_reply_is_lost(history, call):
    h = history(nodes="abcd", policy={"voluntary": {"maxDrains": 1}})
    h.unlucky("lost reply", call)
    h.retirement("abc", -30)
    h.wait(70)
    assert len(h.cordoned()) == 2


def test_a_label_that_someone_else_puts_during_our_slow_write_stays_after_the_restore(history):
    h = history()
    h.webhook("nodes", 7)
    h.stop("a"), h.wait(1), h.others_label("a"), h.wait(10)
    h.webhook("nodes", None)
    h.start("a"), h.wait(200)
    assert h.cordoned() == ""
    assert EXCLUDED in h.cluster.nodes["a"]["metadata"]["labels"]


def test_a_node_that_waits_for_its_turn_is_released_when_its_cycle_loses_its_finalizer(history):
    h = history(nodes="ab", policy={"voluntary": {"maxDrains": 1}})
    h.cycle({"autoScalingGroups": ["workers"], "strategy": "TerminateFirst", "concurrency": 2})
    h.sweep(), h.wait(5), h.finalizer_is_removed(), h.wait(130)
    for node in h.cluster.nodes.values():
        assert "node-drainer" not in str(node)
        assert "scale-down-disabled" not in str(node)


def test_an_instance_that_someone_takes_out_of_standby_loses_the_tags_of_its_deleted_cycle(history):
    h = history(nodes="a", seconds_in={"Pending": 70})
    h.launches("fail")
    h.cycle({"nodeNames": ["a"]}), h.sweep(), h.wait(5)
    h.cycle_is_deleted(), h.sweep(), h.wait(1)
    assert (h.instance("a").lifecycle, bool(h.instance("a").tags)) == ("Standby", True)
    h.exit_standby("a"), h.wait(250)
    assert not h.instance("a").tags


def test_a_worker_behind_a_slow_webhook_returns_before_lambda_stops_it(history):
    h = history(
        Workload("job", kind="Job", label="wait"),
        policy={"drain": {"timeoutSeconds": 40, "onTimeout": "Abandon"}},
        first_sweep=59,
    )
    h.webhook("nodes", 25)
    h.scale_in_to_warm_pool("a"), h.wait(5), h.maintenance("a", 1500), h.wait(200)
    assert "overrun" not in h.judge.breaches


def test_evictions_back_off_after_a_forced_delete_has_failed_and_the_forcing_has_ended(history):
    h = history(STUCK, policy={"events": {"stateChange": "NoAction"}, "drain": {"lastCallSeconds": 6}})
    h.webhook("deletes", "down", "web")
    h.retirement("a", 20), h.wait(30), h.maintenance("a", 1500), h.wait(20)
    assert h.judge.requests["DELETE", "pods"] > 0
    assert h.judge.requests["POST", "pods"] < 30


def test_the_label_of_two_workers_behind_a_slow_webhook_is_taken_off_at_the_restore(history):
    h = history(seed=33088, nodes="abcd", first_sweep=28)
    h.webhook("nodes", 7)
    h.spot_warning("a"), h.stop("a"), h.wait(121)
    assert EXCLUDED in h.cluster.nodes["a"]["metadata"]["labels"]
    h.webhook("nodes", None), h.start("a"), h.doze(900), h.wait(70)
    assert EXCLUDED not in h.cluster.nodes["a"]["metadata"]["labels"]


def test_a_worker_whose_watch_misses_a_pause_learns_of_it_from_the_record(history):
    h = history(STUCK, first_sweep=19)
    serve = h.api._serve

    def hiding(call, method, route, *rest):
        if route.resource == "drainpolicies" and call.began < 5 and "watch" in route.query:
            loop.park(30)
        return serve(call, method, route, *rest)

    h.api._serve = hiding
    h.scale_in("a"), h.wait(20), h.pause(), h.wait(5)
    assert 0 < h.judge.requests["PATCH", "nodes"] < 30


def test_a_reboot_between_the_sweeps_read_and_its_write_is_no_error(history):
    h = history(policy={"events": {"rebalanceRecommendation": "CordonAndDrain"}}, first_sweep=20)
    h.rebalance("a"), h.wait(5), h.reboot("a"), h.webhook("nodes", 3), h.wait(25)
    assert "DrainStarted" in [event["reason"] for event in h.judge.events]


def test_a_late_event_does_not_shorten_the_timeout_of_a_hook_that_a_heartbeat_found_first(history):
    drain = {"timeoutSeconds": 40, "onTimeout": "Force"}
    policy = {"drain": drain, "voluntary": {"leadSeconds": 300}}
    h = history(STUCK, policy=policy, hook_timeout=60, hook_limit=180, first_sweep=35, seed=61978)
    h.late(70), h.scale_in("a"), h.wait(31), h.reboot("a"), h.maintenance("a"), h.wait(50)
    assert h.deleted() == []
    h.wait(20)
    assert len(h.deleted()) == 2


def test_workers_that_cannot_read_the_policies_do_not_fight_over_the_state_label(history):
    policy = {"events": {"rebalanceRecommendation": "CordonAndDrain"}, "drain": {"timeoutSeconds": 100}}
    h = history(Workload("web", "aa", starts=200), policy=policy, first_sweep=26)
    h.rebalance("a"), h.wait(1), h.sweep(), h.wait(5), h.outage("policies", 30), h.wait(29)
    assert 0 < h.judge.requests["PATCH", "nodes"] < 20


def test_a_slow_sweep_does_not_put_back_the_start_of_maintenance_that_has_been_postponed_since_its_poll(history):
    policy = {"drain": {"timeoutSeconds": 20}, "voluntary": {"leadSeconds": 300, "maxDrains": 3}}
    h = history(Workload("db", "b", "StatefulSet", ("minAvailable", 1), "ebs"), policy=policy, first_sweep=15)
    h.webhook("nodes", 7), h.retirement("abc", 20), h.wait(30), h.retirement("a"), h.webhook("nodes", None), h.wait(30)
    assert h.deleted() == []


def test_a_lifecycle_hook_that_comes_while_a_drain_shows_its_last_conditions_is_answered(history):
    h = history(PLAIN, policy={"events": {"rebalanceRecommendation": "CordonAndDrain"}}, first_sweep=5)
    serve, began = h.api._serve, []

    def lagging(call, method, route, *rest):
        if route.subresource == "status" and "'Terminable', 'status': 'True'" in str(rest) and not began:
            began.append(call)
            loop.park(1)
        elif began and call is not began[0] and route.resource == "pods":
            loop.park(2)  # The hook's own worker fails, and then finds the drain finished.
            raise Status(503, "Service Unavailable")
        return serve(call, method, route, *rest)

    h.api._serve = lagging
    h.rebalance("a")
    while not began:
        h.wait(0.1)
    h.scale_in("a"), h.wait(30)
    assert h.judge.reached["CONTINUE"] == 1


def test_two_workers_do_not_fight_over_a_shutdown_that_only_one_has_found(history):
    h = history(Workload("web"), seed=641)
    h.sweep(), h.scale_in("a"), h.scale_in("b"), h.scale_in("c"), h.wait(5)
    assert (h.answer("a"), h.judge.requests["PATCH", "nodes"] < 50) == ("CONTINUE", True)


def test_two_workers_do_not_fight_over_a_pod_that_only_one_has_seen_leave_its_balancer(history):
    h = history(Workload("web", local=True), first_sweep=13, seed=483)
    h.webhook("evictions", 2), h.late(20), h.spot_warning("a"), h.wait(45)
    assert (h.evicted(), h.judge.requests["PATCH", "nodes"] < 40) == (["web"], True)


def test_a_cycle_that_is_deleted_while_its_evictions_may_be_in_flight_brings_its_node_back(history):
    h = history(PLAIN)
    h.cycle({"nodeNames": ["a"]}), h.sweep(), h.wait(40), h.sweep(), h.wait(0.3), h.cycle_is_deleted(), h.wait(400)
    assert (h.instance("a").lifecycle, h.cordoned(), h.account.groups["workers"].desired) == ("InService", "", 3)


def test_a_worker_that_could_not_record_maintenance_does_not_revive_it_once_it_is_closed(history):
    h = history()
    h.scale_in_to_warm_pool("a"), h.doze(50), h.webhook("nodes", "down"), h.override("a", "force"), h.retirement("a")
    h.wait(25), h.webhook("nodes", None), h.maintenance_closes("a"), h.wait(90)
    assert h.cordoned() == ""


def test_a_single_replica_under_a_budget_moves_on_when_its_replacements_node_is_drained_too(history):
    h = history(Workload("web", budget=("maxUnavailable", 1), min_ready=10))
    h.scale_in("a"), h.wait(12), h.scale_in("b"), h.wait(60)
    assert (h.answer("a"), h.answer("b"), h.judge.availability.fewest["web"]) == ("CONTINUE", "CONTINUE", 1)


def test_two_workers_do_not_fight_over_how_many_pods_are_left(history):
    h = history(Workload("web", "aa", "StatefulSet", starts=200))
    h.webhook("nodes", "refuses"), h.spot_warning("b"), h.wait(15), h.rollout("web"), h.wait(30)
    h.webhook("nodes", None), h.wait(5)
    assert h.evicted() == ["web"]  # Its successor has the same name. The judge counts the writes until the end.


def test_an_operators_last_pod_is_kept_when_the_node_that_counted_its_replicas_has_gone(history):
    h = history(Workload("web", "ab", "Database", ("minAvailable", 1), starts=70), seed=4002095)
    h.scale_in("a"), h.wait(0.05), h.scale_in("b"), h.wait(1), h.budget_goes("web"), h.wait(40)
    assert ("a" in h.cluster.nodes, h.evicted()) == (False, ["web"])


def test_two_nodes_do_not_both_give_a_pod_back_to_a_replica_set_that_lacks_one(history):
    h = history(Workload("web", "aabbc", starts=25, min_ready=10))
    h.scale_in("a"), h.wait(12), h.quota_fills(), h.wait(17), h.scale_in("c"), h.wait(3)
    assert h.judge.reached["given back"] > 0
    assert h.judge.breaches == {}


def test_two_members_of_etcd_do_not_pass_the_gate_together_while_the_policies_cannot_be_read(history):
    policy = {"events": {"spotInterruption": "NoAction"}, "drain": {"lastCallSeconds": 6}}
    h = history(Workload("web", "ab"), policy=policy, members=3, seed=4401768)
    h.spot_warning("b"), h.spot_warning("a"), h.wait(40), h.outage("policies", 70, "hangs"), h.wait(70)
    assert len(h.evicted()) <= 1


def test_an_operators_pod_and_its_replacement_count_as_one_although_a_watch_lags(history):
    h = history(Workload("web", "aa", "Database", ("minAvailable", 1), primary=True), first_sweep=60, seed=4609327)
    h.unlucky("lag", 0), h.replace("a"), h.scale_in("b"), h.wait(55), h.budget_goes("web"), h.wait(20)
    assert h.answer("a") == "CONTINUE"


def test_a_worker_reads_again_before_it_evicts_once_its_node_can_be_written(history):
    workloads = Workload("dns", namespace="kube-system"), Workload("queue", "abc", "StatefulSet")
    h = history(*workloads, policy={"drain": {"onTimeout": "Hold"}}, seconds_in={"Terminating": 0.5}, seed=4714312)
    h.webhook("nodes", "down"), h.scale_in("b"), h.replace("a"), h.wait(50)
    assert h.evicted() == []  # The webhook goes when the history winds down, and the judge sees what follows.


def test_a_replacement_that_lands_on_a_node_about_to_drain_is_surged_in_its_turn(history):
    web = Workload("web", budget=("maxUnavailable", 0))
    h = history(web, policy={"drain": {"surge": {"onCordon": True}}}, seed=10004729)
    h.others_cordon("a"), h.sweep(), h.wait(1), h.replace("b"), h.wait(150)
    assert h.answer("b") == "CONTINUE"
    assert len(h.evicted()) == 2


def test_pods_that_take_turns_under_a_budget_do_not_flood_the_node_with_writes(history):
    h = history(Workload("web", "a" * 12, budget=("maxUnavailable", 1), max_surge=0, starts=0.2))
    h.scale_in("a"), h.wait(30)
    assert h.answer("a") == "CONTINUE"
    assert h.judge.requests["PATCH", "nodes"] < 30  # One for each pod, one a second, and the drain's own.


def test_a_replacement_that_lands_beside_its_surged_pod_is_surged_in_its_turn(history):
    h = history(Workload("web", starts=5))
    h.cluster_fills(), h.scale_in("a"), h.wait(20), h.outage("cluster", 10), h.others_uncordon("a")
    h.cluster.room["a"] += 1
    h.cluster.sync_soon(*h.cluster.controllers), h.wait(9)
    assert [pod.ready for pod in h.cluster.on("a")] == [True, True]
    h.room_is_made(), h.wait(100)
    assert h.answer("a") == "CONTINUE"


def test_a_pod_that_turns_ready_while_its_delete_fails_is_kept(history):
    h = history(Workload("web", "aa", budget=("maxUnavailable", 1), starts=20), policy=timeout("Auto"))
    h.pods_fail("a", 150), h.scale_in("a"), h.wait(5), h.webhook("deletes", "down"), h.wait(150)
    assert h.judge.requests["DELETE", "pods"] > 0
    h.webhook("deletes", None), h.wait(90)
    assert (h.deleted(), h.answer("a")) == ([], "CONTINUE")


def test_a_wait_for_capacity_does_not_run_out_while_the_node_cannot_be_cordoned(history):
    policy = {"drain": {"waitForReplacement": {"timeoutSeconds": 15}}}
    h = history(Workload("web", "aaaabbc", "ReplicaSet"), policy=policy, first_sweep=60, seed=11009689)
    h.webhook("nodes", "down"), h.replace("c"), h.wait(30), h.webhook("nodes", None), h.wait(5)
    assert (h.cordoned(), h.evicted()) == ("c", [])


def test_a_pod_is_not_given_back_while_its_replacement_is_ready_and_not_yet_available(history):
    h = history(Workload("web", starts=10, min_ready=30))
    h.maintenance("a", 280), h.wait(1), h.maintenance_closes("a"), h.wait(35)
    assert [pod.settled for pod in h.cluster.on("a")] == [True]


def test_a_delete_that_keeps_failing_is_reported_as_such(history):
    h = history(Workload("web", "ab", budget=("maxUnavailable", 0), max_surge=0), policy=timeout("Auto"))
    h.webhook("deletes", "down"), h.scale_in("a"), h.wait(140)
    assert "cannot be deleted" in said(h, "a")


def test_a_failed_delete_is_not_called_a_failed_eviction(history):
    h = history(Workload("web", "ab", budget=("maxUnavailable", 1), max_surge=0), policy=timeout("Auto"))
    h.pods_fail("a", 110), h.pods_fail("b", 112), h.webhook("deletes", "down"), h.scale_in("a"), h.wait(119)
    assert "cannot be evicted" not in said(h, "a")


def test_a_cycle_waits_for_the_rollback_of_another_node_of_its_group(history):
    h, spec = history(Workload("web"), seed=13005799), {"autoScalingGroups": ["workers"], "strategy": "Surge"}
    h.cycle(spec), h.sweep(), h.wait(50), h.sweep(), h.wait(50)
    h.cycle(spec), h.sweep(), h.wait(5), h.sweep(), h.cycle_is_deleted(), h.wait(1200)
    assert h.account.groups["workers"].desired == 3


def test_a_member_of_etcd_does_not_pass_the_gate_ahead_of_one_whose_pod_it_would_wait_for(history):
    h = history(Workload("queue", "ab", "StatefulSet"), policy={"voluntary": {"maxDrains": 3}}, members=3)
    h.hold_drain("a"), h.retirement("ab", -30), h.wait(10), h.holds_lift("a"), h.wait(60)
    assert [removal.pod.name for removal in h.judge.removals] == ["queue-0"]


def test_a_broken_member_of_etcd_does_not_wait_for_an_earlier_one(history):
    h = history(Workload("web", "ab"), nodes="abcd", members=3)
    h.etcd_dies("b"), h.wait(5), h.replace("a"), h.wait(5), h.replace("b"), h.wait(5)
    assert "healthy and staying" in said(h, "a")
    assert "goes first" not in said(h, "b")


def test_forcing_does_not_chase_the_replacements_that_land_on_a_node_with_no_cordon(history):
    h = history(Workload("web", "aa"), nodes="a")
    h.webhook("nodes", "refuses"), h.spot_warning("a"), h.wait(95)
    assert 2 <= sum(removal.at > 87 for removal in h.judge.removals) < 20


def test_a_shutdown_leaves_a_pod_its_timeout_if_a_rule_says_to_wait_and_then_force(history):
    drain = {"timeoutSeconds": 100, "rules": [{"ownerKinds": ["Job"], "behavior": "Wait", "onTimeout": "Force"}]}
    h = history(Workload("slow", kind="Job"), Workload("web"), policy={"drain": drain}, nodes="a")
    h.scale_in("a"), h.wait(90)
    assert "slow" not in h.evicted()
    h.wait(120)
    assert h.answer("a") == "CONTINUE"


def test_members_of_etcd_that_cannot_be_written_do_not_flood_the_api_server(history):
    h = history(Workload("api", "aaaa", budget=("maxUnavailable", 1)), nodes="abcde", members=5)
    h.webhook("nodes", "refuses")
    for name in "abc":
        h.lost(), h.spot_warning(name)
    h.sweep(), h.wait(121)
    assert sum(h.judge.requests.values()) < 1200


def test_a_cluster_with_a_fargate_node_is_not_shutting_down(history):
    h = history(Workload("web", "ab", budget=("minAvailable", 1), starts=40), nodes="ab")
    h.account.launch(Group("none of ours"), "f")
    with h.cluster.editing("f") as node:
        node["spec"]["providerID"] = "aws:///us-east-1a/0123abcd/fargate-ip-10-0-0-1"
    h.account.groups["workers"].min = 0
    h.scale_in("a"), h.scale_in("b"), h.wait(120)
    assert (h.answer("b"), h.judge.availability.fewest["web"], h.deleted()) == ("CONTINUE", 1, [])


def test_maintenance_that_is_put_off_by_minutes_is_not_forced_at_its_old_time(history):
    h = history(Workload("cache"), policy={"drain": {"lastCallSeconds": 6}})
    h.hold_drain("a"), h.lost(), h.maintenance("a", 50), h.wait(30), h.maintenance("a", 150), h.wait(60)
    assert h.evicted() == []
    h.wait(90)
    assert h.evicted() == ["cache"]


def test_two_workers_of_a_forced_drain_do_not_fight_over_the_exclusion_label(history):
    h = history(Workload("web", "ab"), balancer=True, seed=15500207)
    h.unlucky("crash", 12), h.scale_in("a"), h.scale_in("b"), h.wait(1), h.scale_in("c"), h.wait(40)
    assert h.judge.requests["PATCH", "nodes"] < 60


def test_a_wait_outlasts_the_timeout_while_a_protected_pod_holds_the_instance_anyway(history):
    h = history(DATABASE, Workload("job", "a", "Job", label="wait"), policy=timeout("Auto"))
    h.scale_in("a"), h.wait(200)
    assert (h.evicted(), h.answer("a")) == ([], None)


def test_a_sibling_that_fails_while_the_cordon_is_refused_is_not_relied_on(history):
    h = history(Workload("queue", "ab", "StatefulSet"))
    h.webhook("nodes", "down"), h.scale_in("a"), h.wait(6), h.pods_fail("b", 100), h.wait(4)
    h.webhook("nodes", None), h.wait(30)
    assert (h.evicted(), h.cordoned()) == ([], "a")


def test_a_sibling_that_fails_while_a_later_worker_cannot_write_is_not_relied_on(history):
    h = history(Workload("queue", "ab", "StatefulSet"), policy={"drain": {"preDrainDelaySeconds": 20}})
    h.unlucky("dies", 2), h.scale_in("a"), h.doze(25)
    h.webhook("nodes", "down"), h.sweep(), h.wait(6), h.pods_fail("b", 100), h.wait(4)
    h.webhook("nodes", None), h.wait(30)
    assert (h.evicted(), h.cordoned()) == ([], "a")


def test_a_sibling_that_fails_during_a_slow_write_of_our_node_is_not_relied_on(history):
    h = history(Workload("queue", "ab", "StatefulSet"))
    h.webhook("nodes", 7), h.scale_in("a"), h.wait(9), h.pods_fail("b", 100), h.wait(40)
    assert (h.evicted(), h.cordoned()) == ([], "a")


def test_a_worker_that_could_not_write_does_not_bring_back_maintenance_that_was_closed(history):
    h = history(Workload("api"), policy={"drain": {"timeoutSeconds": 40}})
    h.retirement("a"), h.wait(20), h.webhook("nodes", "down"), h.false_spot_warning("a"), h.wait(5)
    h.webhook("nodes", None), h.maintenance_closes("a"), h.wait(900)
    assert h.cordoned() == ""


def test_a_sweep_that_claims_a_node_as_its_cycle_ends_unclaims_it_although_another_node_has_changed(history):
    setup = {"first_sweep": 57, "seconds_in": {"Terminating": 8}, "seed": 21004807}
    h = history(policy={"voluntary": {"maxDrains": 3}}, **setup)
    timeouts = {"replacementTimeoutSeconds": 100, "nodeTimeoutSeconds": 100}
    h.cycle({"nodeNames": ["a", "b"], "strategy": "Surge", "concurrency": 2, **timeouts})
    h.sweep(), h.sweep(), h.wait(5), h.override("b", "cancel"), h.sweep(), h.wait(35), h.sweep(), h.wait(35)
    h.unlucky("dies", 8), h.sweep(), h.wait(0.3), h.sweep(), h.wait(0.1), h.sweep(), h.sweep(), h.wait(50)
    assert "scale-down-disabled" not in str([node["metadata"] for node in h.cluster.nodes.values()])


def test_a_worker_whose_delete_was_refused_waits_for_the_exit_of_a_pod_that_another_has_evicted(history):
    drain = {"timeoutSeconds": 20, "rules": [{"ownerKinds": ["StatefulSet"], "onTimeout": "Force"}]}
    broker = Workload("broker", "a", "StatefulSet", ("minAvailable", 2), "ebs")
    h = history(broker, policy={"drain": drain}, hook_limit=180, first_sweep=28, seed=30002052)
    h.scale_in_to_warm_pool("a"), h.webhook("deletes", "refuses"), h.wait(70), h.budget_goes("broker")
    h.webhook("deletes", None), h.wait(18.5)

    assert h.evicted() == ["broker"]
    assert "volumes" not in said(h, "a")


@pytest.mark.parametrize("about", ["record", "label"])
def test_two_workers_that_undo_each_others_writes_do_not_flood_the_api_server(history, monkeypatch, about):
    def one_sided(snapshot):
        step, worker = next_step(snapshot), process().aws_request_id[1:]
        if about == "label":
            return replace(step, node=step.node.with_label("node-drainer.io/worker", worker))
        return replace(step, node=step.node.with_record(replace(step.node.record, operator=worker)))

    next_step, h = controller.next_step, history(Workload("job", "a", "Job"), first_sweep=5)
    with monkeypatch.context() as patch:
        patch.setattr(controller, "next_step", one_sided)
        h.scale_in("a"), h.wait(45)

    assert 20 < h.judge.requests["PATCH", "nodes"] < 300


def test_a_hook_whose_age_only_a_condition_keeps_is_not_forced_early(history):
    broker = Workload("broker", "ab", "StatefulSet", volume="ebs")
    h = history(broker, hook_timeout=60, hook_limit=180, seconds_in={"Terminating": 0.5})
    h.webhook("nodes", "refuses"), h.hold_termination("b"), h.scale_in("b"), h.wait(75)
    h.webhook("nodes", None), h.wait(10.4)
    assert (h.evicted(), h.answer("b")) == (["broker"], None)
