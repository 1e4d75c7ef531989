"""When a node leaves its load balancers, and the wait until it has."""

from collections import Counter

import pytest
from moto.elbv2.models import FakeHealthStatus, FakeTargetGroup

from tests.clock import FakeClock, briefly
from tests.serving.support import PODS, WEB, classic_balancer, live_pods, ready_pods, spread, start, target_group
from tests.support import LOAD_BALANCER, answers, conditions, cordoned, evicted, outcomes, reason, resume

LOCAL = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}


def excluded(box, machine):
    return LOAD_BALANCER in box.node(machine.name)["metadata"]["labels"]


@pytest.mark.parametrize("daemon_set", [False, True])
def test_a_local_service_that_is_served_elsewhere_holds_the_label_back_only_for_a_pod_that_must_go(box, daemon_set):
    machine, _ = machines = box.add_group(size=2)
    box.add_daemon_set("web") if daemon_set else spread(box, machines)
    box.add_service("web", WEB, **LOCAL), box.add_budget("web", WEB, min_available=2)
    box.add_pods(machine.name, name="api"), box.add_budget("api", {"app": "api"}, min_available=1)
    box.add_service("api", {"app": "api"}, type="LoadBalancer")

    box.invoke(box.cloud.scale_in(machine.id), **briefly(box))

    assert (excluded(box, machine), evicted(box)) == (daemon_set, [])


@pytest.mark.parametrize("delay", [0, 1])
def test_a_node_stays_in_the_balancer_while_a_budget_holds_the_only_pods_of_a_local_service(box, delay):
    machine, _ = box.add_group(size=2)
    box.add_policy(drain={"preDrainDelaySeconds": delay})
    old = box.add_deployment("web", 2, on=machine.name)
    box.add_service("web", WEB, **LOCAL), box.add_budget("web", WEB, max_unavailable=0)
    box.kubelet.start_delay = 600
    worker = box.start(box.cloud.scale_in(machine.id))
    box.until(lambda: reason(box, machine) == "BudgetExhausted")
    assert not excluded(box, machine)

    box.kube.patch("/apis/policy/v1/namespaces/default/poddisruptionbudgets/web", {"spec": {"maxUnavailable": 1}})
    [new] = box.until(lambda: live_pods(box).keys() - set(old))
    assert not excluded(box, machine)

    start(box, new)
    assert (worker.result()["outcome"], excluded(box, machine)) == ("drained", True)


def test_a_node_that_is_only_cordoned_stays_in_the_balancer_until_its_pods_have_moved(box):
    machine, _ = box.add_group(size=2)
    box.add_policy(events={"rebalanceRecommendation": "Cordon"})
    old = box.add_deployment("web", 2, on=machine.name)
    box.add_service("web", WEB, **LOCAL)
    box.invoke(box.cloud.rebalance(machine.id), **briefly(box)), box.sweep(**briefly(box))
    assert (cordoned(box, machine), excluded(box, machine)) == (True, False)

    for pod in old:
        box.kube.delete(f"{PODS}/{pod}")
    box.until(lambda: len(set(ready_pods(box)) - set(old)) == 2)
    box.sweep(**briefly(box))

    assert (excluded(box, machine), evicted(box), box.sweep()) == (True, [], [])


def test_the_pre_drain_delay_counts_from_the_label_for_the_last_pod_of_a_local_service(box):
    machine, _ = box.add_group(size=2)
    box.add_policy(drain={"preDrainDelaySeconds": 20})
    box.add_pods(machine.name, name="web"), box.add_pods(machine.name, name="other")
    box.add_service("web", WEB, **LOCAL)
    clock = FakeClock(box)

    box.invoke(box.cloud.scale_in(machine.id), clock=clock, shift=18)
    assert (excluded(box, machine), evicted(box)) == (False, [])
    box.sweep(clock=clock, shift=20)
    assert (excluded(box, machine), evicted(box), reason(box, machine)) == (True, ["other-0"], "Delayed")

    assert outcomes(box.sweep(clock=clock, shift=5)) == ["drained"]


@pytest.fixture
def machine(box):
    [machine] = box.add_group()
    box.add_policy(drain={"loadBalancers": {"timeoutSeconds": 100}})
    return machine


def shift(box, machine, clock, seconds=8):
    return box.invoke(resume(box, machine), clock=clock, shift=seconds)["outcome"]


def asked(box, operation):
    return [call.params for call in box.cloud.calls if call.operation == operation]


def test_the_answer_waits_until_the_instance_has_left_the_clusters_balancers(box, machine, monkeypatch):
    ours = target_group(box, "ours", machine, tags={"elbv2.k8s.aws/cluster": "sandbox"})
    target_group(box, "foreign", machine, tags={"elbv2.k8s.aws/cluster": "sandbox-2"})
    classic_balancer(box, "classic", machine), classic_balancer(box, "foreign", machine, tags={"team": "shop"})
    clock, states = FakeClock(box, quiet=0.05), {}
    # moto has no deregistration delay.
    monkeypatch.setattr(
        FakeTargetGroup,
        "health_for",
        lambda group, target, _: FakeHealthStatus(target["Id"], 80, "80", states.get(group.arn, "healthy")),
    )

    [blocker] = box.invoke(box.cloud.scale_in(machine.id), clock=clock, shift=8)["blockers"]
    assert ("classic" in blocker, "/ours/" in blocker, "foreign" in blocker) == (True, True, False)
    box.cloud.client("elb").deregister_instances_from_load_balancer(
        LoadBalancerName="classic", Instances=[{"InstanceId": machine.id}]
    )
    for states[ours] in ("unhealthy.draining", "draining"):
        assert shift(box, machine, clock) == "draining"
    assert (answers(box), reason(box, machine, "Terminable")) == ([], "LoadBalancerDraining")
    states[ours] = "unused"

    assert (shift(box, machine, clock), answers(box)) == ("drained", ["CONTINUE"])
    assert len(asked(box, "DescribeTargetGroups")) == 1
    assert [call for call in box.cloud.calls if call.write and call.service == "elasticloadbalancing"] == []


def test_many_target_groups_are_asked_within_the_rate_limit_and_only_those_with_the_instance_again(box, machine):
    for number in range(45):
        target_group(box, f"empty{number}")
    holding, _ = target_group(box, "holding", machine), target_group(box, "pods", TargetType="ip")
    clock = FakeClock(box, quiet=0.03)

    box.invoke(box.cloud.scale_in(machine.id), clock=clock, shift=20)

    counts = Counter(params["TargetGroupArn"] for params in asked(box, "DescribeTargetHealth"))
    assert (counts.pop(holding) > 1, list(counts.values())) == (True, [1] * 45)
    assert ([call for call in box.cloud.calls if not call.ok], answers(box)) == ([], [])


@pytest.mark.parametrize(
    ("operation", "code", "times"),
    [
        ("DescribeTargetGroups", "Throttling", 3),
        ("DescribeTags", "TargetGroupNotFound", 1),
        ("DescribeTargetHealth", "Throttling", None),
    ],
    ids=["the list is throttled", "one is deleted while we list them", "its targets are throttled"],
)
def test_a_call_that_fails_for_now_does_not_open_the_gate_and_its_timeout_does(box, machine, operation, code, times):
    target_group(box, "ours", machine)
    box.cloud.fail(operation, code, times=times)
    clock = FakeClock(box, quiet=0.03)

    box.invoke(box.cloud.scale_in(machine.id), clock=clock, shift=10)
    assert (answers(box), reason(box, machine, "Terminable")) == ([], "LoadBalancerDraining")

    clock.advance(90)
    assert (shift(box, machine, clock), answers(box)) == ("drained", ["CONTINUE"])


def test_a_search_that_is_throttled_goes_on_where_it_stopped(box, machine):
    for number in range(21):
        target_group(box, f"foreign{number}", tags={"team": "shop"})
    last = box.cloud.client("elbv2").describe_target_groups()["TargetGroups"][-1]
    box.cloud.fail("DescribeTags", times=1, about=last["TargetGroupArn"])

    result = box.invoke(box.cloud.scale_in(machine.id), clock=FakeClock(box, quiet=0.03))

    assert (result["outcome"], [len(call["ResourceArns"]) for call in asked(box, "DescribeTags")]) == (
        "drained",
        [20, 1, 1],
    )


def test_without_the_right_the_gate_steps_aside_and_warns(box, machine):
    target_group(box, "ours", machine)
    box.cloud.fail("DescribeTargetGroups", "AccessDenied")

    assert box.invoke(box.cloud.scale_in(machine.id), **briefly(box))["outcome"] == "drained"
    assert "elasticloadbalancing:DescribeTargetGroups" in conditions(box, machine)["Drainable"]["message"]
