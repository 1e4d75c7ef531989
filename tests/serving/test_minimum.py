"""With the plain manifest and no policy, a drain costs a workload no more than its own rollout would."""

from datetime import UTC, datetime

import pytest

from node_drainer.sandbox import kubelet
from node_drainer.sandbox.ready_pods import ReadyPods
from tests.clock import FakeClock, briefly
from tests.serving.support import PODS, WEB, live_pods, ready_pods, spread, start
from tests.support import (
    OVERRIDE,
    annotate,
    answers,
    cordoned,
    deleted,
    evicted,
    outcomes,
    pod_names,
    published,
    reason,
    record,
    removals,
    resume,
    side_by_side,
)

RECREATE = {"strategy": {"type": "Recreate"}}
DEPLOYMENT = "/apis/apps/v1/namespaces/default/deployments/web"


def test_each_kind_of_workload_on_one_node_keeps_its_minimum_and_moves_as_many_as_that_allows(box):
    machine, _ = box.add_group(size=2)
    on = {"on": machine.name}
    box.add_deployment("twenty", 20, **on)
    box.add_deployment("webhook", 1, **on), box.add_service("webhook", {"app": "webhook"})
    box.add_deployment("half", 4, spec={"strategy": {"rollingUpdate": {"maxUnavailable": "50%", "maxSurge": 0}}}, **on)
    box.add_deployment("recreate", 3, spec=RECREATE, **on)
    box.add_stateful_set("db", 3, **on)
    box.kubelet.start_delay = 1

    with ReadyPods(box.kube, "default") as ready:
        result = box.invoke(box.cloud.scale_in(machine.id), shift=50)

    fewest = {app: min(count for _, count in changes) for app, changes in ready.counts.items()}
    assert fewest == {"twenty": 15, "webhook": 1, "half": 2, "recreate": 2, "db": 2}
    assert (result["outcome"], answers(box), deleted(box)) == ("drained", ["CONTINUE"], [])


@pytest.mark.parametrize("lag", [0, 1], ids=["quick evictions", "slow evictions"])
def test_nodes_that_drain_at_once_keep_each_minimum_and_do_not_wait_for_each_other(box, lag):
    machines = box.add_group(size=3)
    box.add_deployment("web", 12), spread(box, machines, "db", "stateful_set")
    box.add_group("spare", 3)
    box.kubelet.start_delay = 0.5
    if lag:
        box.webhook.lag("evictions", seconds=lag)

    with box.lowest_ready(WEB) as web, box.lowest_ready({"app": "db"}) as db:
        results = side_by_side(box, [box.cloud.scale_in(machine.id) for machine in machines], shift=50)

    assert (web.value >= 9, db.value) == (True, 2)
    assert (outcomes(results), answers(box), deleted(box)) == (["drained"] * 3, ["CONTINUE"] * 3, [])


def test_a_pod_that_its_workload_can_spare_waits_for_nothing(box):
    machine, _ = machines = box.add_group(size=2)
    spread(box, machines)
    box.add_deployment("single", 1, spec=RECREATE, on=machine.name)
    box.kubelet.start_delay = 600

    result = box.invoke(box.cloud.scale_in(machine.id), **briefly(box))

    assert (result["outcome"], len(evicted(box)), len(ready_pods(box))) == ("drained", 2, 1)


def test_with_no_room_the_pods_stay_past_the_timeout_and_the_alarm_says_why(box):
    [machine] = box.add_group(hooks={"node-drainer": 7200})
    box.add_deployment("web", 2), box.add_deployment("api", 2)
    box.add_budget("api", {"app": "api"}, min_available=2)
    clock = FakeClock(box)

    box.invoke(box.cloud.scale_in(machine.id), clock=clock, shift=5)
    box.until(lambda: "Unschedulable" in str(live_pods(box)))
    for _ in range(2):
        clock.advance(1000)
        box.sweep(clock=clock, shift=5)

    assert (len(ready_pods(box)), len(ready_pods(box, "api")), deleted(box), answers(box)) == (1, 2, [], [])
    alarm = published(box, "Drain Blocked")[-1]
    assert (alarm["held"], "cannot be scheduled" in str(alarm["blockers"])) == (True, True)

    box.add_node()
    box.until(lambda: (len(ready_pods(box)), len(ready_pods(box, "api"))) == (3, 3))
    assert box.invoke(resume(box, machine), shift=30)["outcome"] == "drained"


def test_on_a_spot_warning_every_replacement_starts_at_once_while_the_old_pods_serve(box):
    machine, _ = box.add_group(size=2)
    old = box.add_deployment("web", 6, on=machine.name)
    box.add_budget("web", WEB, max_unavailable=1)
    box.kubelet.start_delay = 600

    with box.lowest_ready(WEB) as lowest:
        run = box.start(box.cloud.spot_warning(machine.id, age=60))
        for pod in box.until(lambda: len(new := live_pods(box).keys() - old) == 6 and new, 20):
            start(box, pod)
        result = run.result()

    assert (lowest.value, result["outcome"], deleted(box)) == (5, "drained", [])


def test_a_budget_that_two_deployments_share_does_not_let_all_of_one_go(box):
    machine, other = box.add_group(size=2)
    for app, node in (("web", machine), ("worker", other)):
        box.add_deployment(app, 2, on=node.name, spec=RECREATE, labels={"app": app, "release": "shop"})
    box.add_budget("shop", {"release": "shop"}, min_available=1)
    box.kubelet.start_delay = 0.5

    with box.lowest_ready(WEB) as web:
        result = box.invoke(box.cloud.scale_in(machine.id), shift=20)

    assert (web.value, result["outcome"]) == (1, "drained")


def test_a_standby_moves_at_once_while_its_primary_is_pinned_by_a_budget(box):
    machine, _ = box.add_group(size=2)
    box.add_stateful_set("db", 2, on=machine.name)
    box.kube.patch(f"{PODS}/db-0", {"metadata": {"labels": {"role": "primary"}}})
    box.add_budget("primary", {"role": "primary"}, min_available=1)

    box.invoke(box.cloud.scale_in(machine.id), **briefly(box))

    assert (evicted(box), reason(box, machine)) == (["db-1"], "BudgetExhausted")


@pytest.mark.parametrize("fate", ["not Ready", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "cordon"])
def test_a_sibling_on_a_node_that_is_about_to_go_is_not_relied_on_but_a_mere_cordon_is_no_sign_of_that(box, fate):
    machine, other = machines = box.add_group(size=2)
    spread(box, machines, kind="stateful_set")
    if fate == "not Ready":
        box.set_ready(other.name, False)
    else:
        spec = {"unschedulable": True} if fate == "cordon" else {"taints": [{"key": fate, "effect": "NoSchedule"}]}
        box.kube.patch(f"/api/v1/nodes/{other.name}", {"spec": spec})

    box.invoke(box.cloud.scale_in(machine.id), **briefly(box))

    assert (len(evicted(box)), reason(box, machine)) == ((1, "Clear") if fate == "cordon" else (0, "LastReadyPod"))


def test_an_operators_replicas_go_one_at_a_time_from_whichever_node_until_the_timeout(box):
    first, second, third = box.add_group(size=3)
    owner = box.kube.create("/api/v1/namespaces/default/configmaps", {"metadata": {"name": "kafka"}})
    for machine in (first, second, second):
        box.add_pods(machine.name, name="web", owner=owner)
    clock = FakeClock(box)

    for machine in (first, second):
        box.invoke(box.cloud.scale_in(machine.id), clock=clock, shift=1)
    assert (evicted(box), reason(box, second)) == (["web-0"], "MinimumAvailability")

    box.add_pods(third.name, name="web", owner=owner)
    box.sweep(clock=clock, shift=1)
    assert evicted(box) == ["web-0", "web-1"]

    for _ in range(2):
        clock.advance(460)
        results = box.sweep(clock=clock, shift=1)
    assert (outcomes(results), deleted(box)) == (["drained"], [])


def test_a_pod_on_another_draining_node_is_judged_by_that_nodes_policy(box):
    ours, theirs = box.add_group("ours") + box.add_group("theirs", labels={"hasty": "yes"})
    spread(box, [ours, theirs], kind="stateful_set")
    hook = {"preDrain": [{"name": "wait", "owner": "the test"}]}
    box.add_policy("ours", deletionHooks=hook)
    hasty = {"priority": 1, "nodeSelector": {"matchLabels": {"hasty": "yes"}}, "drain": {"keepServingSeconds": 0}}
    box.add_policy("theirs", deletionHooks=hook, **hasty)
    for machine in (ours, theirs):
        box.invoke(box.cloud.scale_in(machine.id), **briefly(box))

    annotate(box, ours, "pre-drain.node-drainer.io/wait", None)
    box.invoke(resume(box, ours), **briefly(box))

    assert (evicted(box), reason(box, ours)) == ([], "LastReadyPod")


def test_a_pod_that_turns_ready_while_its_eviction_is_in_a_slow_webhook_stays_as_the_last(box):
    [machine] = box.add_group()
    box.add_stateful_set("web", 2, ready=False)
    box.webhook.lag("evictions", seconds=2)

    def turn_ready(request, when):
        if when == "before" and request.path.endswith("web-1/eviction"):
            box.kube.patch(f"{PODS}/web-1", {"metadata": {"annotations": {kubelet.READY: "true"}}})

    box.front.intercept = turn_ready
    box.invoke(box.cloud.scale_in(machine.id), clock=FakeClock(box), shift=5)

    assert (ready_pods(box), reason(box, machine)) == (["web-1"], "LastReadyPod")


def test_a_drain_that_is_called_off_keeps_its_place_until_its_evictions_have_landed(box):
    first, second = machines = box.add_group(size=2)
    spread(box, machines, kind="stateful_set")
    box.invoke(box.cloud.maintenance([first.id], starts_in=3600))
    box.webhook.lag("evictions", seconds=4)
    box.invoke(box.scheduled_event())

    with box.lowest_ready(WEB) as lowest:
        slow = box.start(resume(box, first))
        box.until(lambda: removals(box))
        annotate(box, first, OVERRIDE, "cancel")
        box.invoke(resume(box, first))
        box.invoke(box.cloud.scale_in(second.id), shift=5), slow.result()
        box.until(lambda: all(request.status for request in removals(box)))

    assert (lowest.value, len(removals(box))) == (1, 1)
    (clock := FakeClock(box)).advance(90)
    box.invoke(resume(box, first), clock=clock)
    assert not cordoned(box, first)


def test_keep_serving_seconds_ends_a_hold_across_shifts_and_past_the_timeout(box):
    [machine] = box.add_group()
    box.add_policy(drain={"keepServingSeconds": 100, "timeoutSeconds": 30})
    box.add_deployment("web", 2, spec=RECREATE)
    clock = FakeClock(box)

    box.invoke(box.cloud.scale_in(machine.id), clock=clock, shift=5)
    clock.advance(85)
    box.sweep(clock=clock, shift=5)
    assert (len(ready_pods(box)), reason(box, machine), answers(box)) == (1, "LastReadyPod", [])

    clock.advance(15)
    assert outcomes(box.sweep(clock=clock, shift=10)) == ["drained"]
    assert (len(evicted(box)), deleted(box), answers(box)) == (2, [], ["CONTINUE"])


def test_under_a_spot_warning_the_last_pod_serves_until_its_latest_start_and_keeps_its_grace(box):
    [machine] = box.add_group()
    box.add_deployment("web", 2, terminationGracePeriodSeconds=50)
    clock, sent = FakeClock(box), []
    box.front.intercept = lambda r, when: when == "before" and "/eviction" in r.path and sent.append((clock.now(), r))

    result = box.invoke(box.cloud.spot_warning(machine.id), clock=clock)

    deadline, (at, last) = datetime.fromisoformat(record(box, machine)["causes"][0]["deadline"]), sent[-1]
    assert (deadline - at).total_seconds() == pytest.approx(55, abs=1)
    assert (last.body["deleteOptions"]["gracePeriodSeconds"] or 50) >= 49
    assert (result["outcome"], len(sent), pod_names(box, machine)) == ("drained", 2, [])


def test_keep_serving_seconds_of_0_turns_the_hold_off(box):
    [machine] = box.add_group()
    box.add_policy(drain={"keepServingSeconds": 0})
    box.add_deployment("web", 2)

    assert (box.invoke(box.cloud.scale_in(machine.id), **briefly(box))["outcome"], ready_pods(box)) == ("drained", [])


def test_past_a_budget_that_never_opens_auto_deletes_what_cannot_be_surged_one_pod_at_a_time(box):
    machine, _ = box.add_group(size=2)
    box.add_policy(drain={"timeoutSeconds": 1})
    pods = box.add_deployment("web", 3, spec=RECREATE, on=machine.name)
    box.add_budget("web", WEB, max_unavailable=0)
    box.kubelet.start_delay = 0.4

    with box.lowest_ready(WEB) as lowest:
        result = box.invoke(box.cloud.scale_in(machine.id), shift=30)

    assert (lowest.value, sorted(deleted(box)), result["outcome"]) == (2, sorted(pods), "forced")


def test_the_instance_stays_while_a_rollout_has_put_every_replica_on_it(box):
    machine, other = box.add_group(size=2)
    box.add_deployment("web", 2, on=other.name, tolerations=[{"operator": "Exists"}])
    [job] = box.add_pods(machine.name, name="job", restartPolicy="Never")
    assert box.invoke(box.cloud.scale_in(machine.id), **briefly(box))["outcome"] == "draining"

    def roll_onto(node):
        box.kube.patch(DEPLOYMENT, {"spec": {"template": {"spec": {"nodeName": node}}}})
        box.until(lambda: [pod["spec"].get("nodeName") for pod in live_pods(box).values()] == [node] * 2)
        box.until(lambda: len(ready_pods(box)) == 2)

    began = datetime.fromisoformat(record(box, machine)["startedAt"])
    box.until(lambda: (datetime.now(UTC) - began).total_seconds() > 1)  # A pod's creation time is cut to the second.
    roll_onto(machine.name), box.kube.delete(f"{PODS}/{job}")
    box.until(lambda: job not in pod_names(box, machine))
    [blocker, _] = box.invoke(resume(box, machine), **briefly(box))["blockers"]
    assert ("Deployment default/web" in blocker, answers(box), evicted(box)) == (True, [], [])

    roll_onto(other.name)
    assert (box.invoke(resume(box, machine), shift=20)["outcome"], answers(box)) == ("drained", ["CONTINUE"])
