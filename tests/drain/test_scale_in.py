"""The main job: from a terminate lifecycle action to its answer."""

import pytest

from tests.support import LOAD_BALANCER, answers, conditions, cordoned, pod_names, published, record, state, writes


def test_a_scale_in_cordons_evicts_and_answers_the_hook(box):
    [machine] = box.add_group()
    box.add_pods(machine.name, 3)

    result = box.invoke(box.cloud.scale_in(machine.id))

    assert result == {
        "outcome": "drained",
        "reason": "autoScalingTermination",
        "instanceId": machine.id,
        "node": machine.name,
        "blockers": [],
    }
    assert (cordoned(box, machine), state(box, machine), pod_names(box, machine)) == (True, "drained", [])
    assert LOAD_BALANCER in box.node(machine.name)["metadata"]["labels"]
    assert all(conditions(box, machine)[name]["status"] == "True" for name in ("Drainable", "Drained", "Terminable"))
    assert answers(box) == ["CONTINUE"]
    assert published(box, "Drain Finished")[0]["evicted"] == ["default/pod-0", "default/pod-1", "default/pod-2"]


def test_the_cause_and_the_cordon_are_one_write_after_two_aws_calls(box):
    warm_up, machine = box.add_group(size=2)
    box.invoke(box.cloud.scale_in(warm_up.id))
    box.front.requests.clear(), box.cloud.calls.clear()

    box.invoke(box.cloud.scale_in(machine.id))

    first = next(request for request in box.front.requests if request.write)
    assert "/spec/unschedulable" in str(first.body)
    assert "autoScalingTermination" in str(first.body)
    assert box.front.requests.index(first) < 4
    assert len([call for call in box.cloud.calls if call.at < first.time]) == 2
    assert len([call for call in box.cloud.calls if call.service == "autoscaling"]) == 3


def test_the_hook_is_answered_only_when_slow_pods_are_gone(box):
    [machine] = box.add_group()
    box.add_pods(machine.name, 2, stop_delay=1)
    left_at_answer = []
    box.cloud.on_halt.append(halted := lambda *_: left_at_answer.append(pod_names(box, machine)))

    try:
        box.invoke(box.cloud.scale_in(machine.id))
    finally:
        box.cloud.on_halt.remove(halted)

    assert left_at_answer == [[]]


def test_a_budget_is_kept_and_each_opening_is_used_without_waiting_for_a_timer(box):
    machine, _ = box.add_group(size=2)
    box.add_deployment("web", 5, on=machine.name, start_delay=0.2)
    box.add_budget("web", {"app": "web"}, max_unavailable=1)

    with box.lowest_ready({"app": "web"}) as lowest:
        # The fallback timer is five seconds or more for each of four refusals, so it could not finish in this shift.
        result = box.invoke(box.cloud.scale_in(machine.id), shift=18)

    assert (result["outcome"], lowest.value) == ("drained", 4)


@pytest.mark.parametrize("together", [True, False])
def test_the_same_event_twice_is_one_drain(box, together):
    [machine] = box.add_group()
    box.add_pods(machine.name, 3, stop_delay=0.3)
    event = box.cloud.scale_in(machine.id)

    if together:
        outcomes = [run.result()["outcome"] for run in [box.start(event), box.start(event)]]
    else:
        outcomes = [box.invoke(event)["outcome"], box.invoke(event)["outcome"]]

    assert "drained" in outcomes
    assert set(outcomes) <= {"drained", "ignored"}
    assert (len(published(box, "Drain Started")), len(published(box, "Drain Finished"))) == (1, 1)
    assert (answers(box), len(record(box, machine)["causes"])) == (["CONTINUE"], 1)


def test_every_hook_of_ours_is_answered_and_no_other(box):
    [machine] = box.add_group(hooks={"node-drainer": 600, "node-drainer-2": 300, "backup": 600})

    box.invoke(box.cloud.scale_in(machine.id))

    assert sorted(answer.hook for answer in box.cloud.answers) == ["node-drainer", "node-drainer-2"]


@pytest.mark.parametrize("hook", ["backup", "Terminate-LC-Hook"])
def test_someone_elses_hook_on_our_group_costs_no_call_at_all(box, hook):
    [machine] = box.add_group(hooks={hook: 600})

    result = box.invoke(box.cloud.scale_in(machine.id), env={"HOOK_NAMES": "node-drainer*, Terminate*"})

    assert (result["outcome"], box.cloud.calls, box.front.requests) == ("ignored", [], [])


def test_another_clusters_hook_of_the_same_name_is_left_alone(box):
    [other] = box.add_group("other", tagged=False, join=False, tags={"kubernetes.io/cluster/other": "owned"})

    assert box.invoke(box.cloud.scale_in(other.id))["outcome"] == "ignored"
    assert writes(box) == []
    assert [call.operation for call in box.cloud.calls if call.service != "eks"] == ["DescribeInstances"]
    assert len(box.front.requests) == 2


def test_an_instance_that_never_joined_gets_continue_at_once(box):
    [machine] = box.add_group(join=False)

    assert box.invoke(box.cloud.scale_in(machine.id))["outcome"] == "released"
    assert answers(box) == ["CONTINUE"]
