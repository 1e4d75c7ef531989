"""A replacement is started before a pod goes, with no change to any spec and no orphan."""

import pytest

from node_drainer.sandbox import kubelet
from tests.clock import FakeClock, briefly
from tests.serving.support import HASH, PODS, SURGED, WEB, live_pods, patched, ready_pods, spread, start
from tests.support import (
    OVERRIDE,
    annotate,
    answers,
    deleted,
    evicted,
    outcomes,
    pod_names,
    reason,
    resume,
    side_by_side,
)

DEPLOYMENT = "/apis/apps/v1/namespaces/default/deployments/web"


def mid_surge(box, *, voluntary=False, annotations=None):
    """The only replica has been released, its replacement is starting, and the worker's shift is over."""
    machine, _ = box.add_group(size=2)
    [old] = box.add_deployment("web", 1, on=machine.name, annotations=annotations)
    box.kubelet.start_delay = 600
    box.invoke(
        box.cloud.maintenance([machine.id], starts_in=3600) if voluntary else box.cloud.scale_in(machine.id),
        **briefly(box),
    )
    if voluntary:
        box.sweep(**briefly(box))
    [new] = box.until(lambda: live_pods(box).keys() - {old})
    box.until(lambda: "ownerReferences" not in live_pods(box)[old]["metadata"])
    return machine, old, new


def test_a_single_replica_serves_on_until_its_replacement_is_ready_and_no_spec_changes(box):
    machine, _ = box.add_group(size=2)
    pods = box.add_deployment("web", 1, on=machine.name) + box.add_deployment("api", 1, on=machine.name)
    box.add_budget("api", {"app": "api"}, min_available=1)
    box.kubelet.start_delay = 0.5

    with box.lowest_ready(WEB) as web, box.lowest_ready({"app": "api"}) as api:
        result = box.invoke(box.cloud.scale_in(machine.id), shift=20)

    assert (web.value, api.value, sorted(evicted(box)), result["outcome"]) == (1, 1, sorted(pods), "drained")
    assert (len(live_pods(box)), box.kube.get(DEPLOYMENT)["metadata"]["generation"]) == (1, 1)


@pytest.mark.parametrize(
    ("nodes", "max_surge", "budget"),
    [(1, 2, {"max_unavailable": 0}), (1, 1, {"min_available": 3}), (3, 1, {"min_available": "100%"})],
    ids=["one node", "a number", "three nodes at once"],
)
def test_a_budget_that_never_opens_is_kept_with_no_more_extra_pods_than_max_surge(box, nodes, max_surge, budget):
    machines, spec = box.add_group(size=nodes), {"strategy": {"rollingUpdate": {"maxSurge": max_surge}}}
    pods = spread(box, machines, spec=spec) if nodes == 3 else box.add_deployment("web", 3, spec=spec)
    box.add_group("spare", nodes), box.add_budget("web", WEB, **budget)
    box.kubelet.start_delay, released = 0.4, []

    def count(request, when):
        if when == "after" and request.method == "PATCH" and "/pods/" in request.path:
            released.append(sum(HASH not in pod["metadata"]["labels"] for pod in live_pods(box).values()))

    box.front.intercept = count
    with box.lowest_ready(WEB) as lowest:
        results = side_by_side(box, [box.cloud.scale_in(machine.id) for machine in machines], shift=30)

    assert (lowest.value, max(released), sorted(evicted(box))) == (3, max_surge, sorted(pods))
    assert (outcomes(results), deleted(box)) == (["drained"] * nodes, [])


def test_the_old_pod_stays_until_the_new_one_has_been_ready_for_min_ready_seconds(box):
    machine, old, new = mid_surge(box)
    box.kube.patch(DEPLOYMENT, {"spec": {"minReadySeconds": 60}})
    start(box, new)
    clock = FakeClock(box)

    box.sweep(clock=clock, shift=45)
    assert (evicted(box), reason(box, machine)) == ([], "Surging")

    assert (outcomes(box.sweep(clock=clock, shift=20)), evicted(box)) == (["drained"], [old])


def test_a_pod_that_must_not_run_twice_or_needs_its_hash_is_never_surged(box):
    machine, _ = box.add_group(size=2)
    on = {"on": machine.name}
    box.add_deployment("claim", 1, volumes=[box.add_volume("data")], **on)
    box.add_deployment("host", 1, volumes=[{"name": "data", "hostPath": {"path": "/data"}}], **on)
    box.add_deployment("ebs", 1, volumes=[{"name": "data", "awsElasticBlockStore": {"volumeID": "vol-1"}}], **on)
    box.add_deployment("recreate", 1, spec={"strategy": {"type": "Recreate"}}, **on)
    box.add_deployment("none", 1, spec={"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}, **on)
    box.add_stateful_set("db", 1, **on)
    [pinned] = box.add_deployment("pinned", 1, **on)
    box.add_service("pinned", box.kube.get(f"{PODS}/{pinned}")["metadata"]["labels"])
    efs = box.add_volume("shared", driver="efs.csi.aws.com", mode="ReadWriteMany")
    [shared] = box.add_deployment("shared", 1, volumes=[efs], **on)
    [web] = box.add_deployment("web", 1, **on)

    result = box.invoke(box.cloud.scale_in(machine.id), shift=20)

    assert sorted(request.path.split("/")[6].partition("?")[0] for request in patched(box)) == [shared, web]
    assert (result["outcome"], len(evicted(box))) == ("drained", 9)


@pytest.mark.parametrize("max_unavailable", [0, 1])
def test_a_surge_that_does_not_finish_leaves_the_old_pod_serving_unless_its_own_rollout_would_not(box, max_unavailable):
    [machine] = box.add_group()
    box.add_deployment("web", 1, spec={"strategy": {"rollingUpdate": {"maxUnavailable": max_unavailable}}})
    clock = FakeClock(box)

    box.invoke(box.cloud.scale_in(machine.id), clock=clock, shift=1)
    assert len(ready_pods(box)) == 1
    clock.advance(301), box.sweep(clock=clock, shift=1)

    assert (len(ready_pods(box)), len(answers(box))) == (1 - max_unavailable, max_unavailable)


def test_under_a_full_quota_the_old_pod_serves_on_with_its_owner_and_is_surged_when_there_is_room(box):
    machine, _ = box.add_group(size=2)
    [old] = box.add_deployment("web", 1, on=machine.name)
    quotas, one = "/api/v1/namespaces/default/resourcequotas", {"pods": "1"}
    box.kube.create(quotas, {"metadata": {"name": "pods"}, "spec": {"hard": one}})
    box.kube.patch(f"{quotas}/pods/status", {"status": {"hard": one, "used": one}})

    with box.lowest_ready(WEB) as lowest:
        worker = box.spawn(box.cloud.scale_in(machine.id))
        box.until(lambda: len(patched(box)) == 2 and "ownerReferences" in live_pods(box)[old]["metadata"])
        worker.kill()
        box.until(lambda: "ReplicaFailure" not in str(box.kube.get(DEPLOYMENT)["status"]))
        box.sweep(**briefly(box))
        assert (ready_pods(box), len(patched(box))) == ([old], 2)

        box.kube.delete(f"{quotas}/pods")
        (clock := FakeClock(box, quiet=1)).advance(301)
        results = box.sweep(clock=clock, shift=50)

    assert (lowest.value, outcomes(results)) == (1, ["drained"])


def test_a_released_pod_goes_at_once_when_its_deployment_is_scaled_to_zero(box):
    machine, old, _ = mid_surge(box)

    run = box.start(resume(box, machine), shift=30)
    box.kube.patch(DEPLOYMENT, {"spec": {"replicas": 0}})

    assert (run.result()["outcome"], evicted(box)) == ("drained", [old])


def test_a_pod_with_no_owner_that_has_a_copy_of_our_marks_is_only_ever_evicted(box):
    machine, old, _ = mid_surge(box)
    notes = live_pods(box)[old]["metadata"]["annotations"] | {kubelet.START_DELAY: "0"}
    [copy] = box.add_pods(machine.name, name="copy", labels={"app": "copy", SURGED: "x"}, annotations=notes)
    box.add_budget("copy", {"app": "copy"}, min_available=1)
    box.kube.delete(DEPLOYMENT)
    box.until(lambda: list(live_pods(box)) == [old])
    box.add_policy(drain={"timeoutSeconds": 0})

    box.sweep(**briefly(box)), box.sweep(**briefly(box))

    assert (pod_names(box, machine), copy in deleted(box)) == ([copy], False)


def test_a_sweep_lists_the_controllers_of_a_namespace_once_for_all_its_surged_pods(box):
    machine, old, _ = mid_surge(box)
    notes = live_pods(box)[old]["metadata"]["annotations"] | {kubelet.START_DELAY: "0"}
    box.add_pods(machine.name, 2, name="copy", labels={"app": "copy", SURGED: "x"}, annotations=notes)
    box.front.requests.clear()

    swept = box.invoke(box.scheduled_event())

    assert (swept["errors"], sum("/replicasets" in request.path for request in box.front.requests)) == ([], 1)


def test_under_a_spot_warning_a_surge_that_cannot_finish_ends_before_last_call(box):
    [machine] = box.add_group()
    pods = box.add_deployment("web", 1, terminationGracePeriodSeconds=50)

    result = box.invoke(box.cloud.spot_warning(machine.id), clock=FakeClock(box))

    assert (result["outcome"], len(patched(box)), evicted(box), pod_names(box, machine)) == ("drained", 1, pods, [])


def test_a_cancelled_drain_gives_the_pod_back_as_it_was_and_the_admission_policy_allows_each_step(box):
    own = {"controller.kubernetes.io/pod-deletion-cost": "7"}
    machine, old, _ = mid_surge(box, voluntary=True, annotations=own)
    notes = live_pods(box)[old]["metadata"]["annotations"]
    assert notes["argocd.argoproj.io/sync-options"] == "Prune=false"
    assert notes["argocd.argoproj.io/compare-options"] == "IgnoreExtraneous"

    with box.lowest_ready(WEB) as lowest:
        annotate(box, machine, OVERRIDE, "cancel")
        box.sweep(**briefly(box)), box.sweep(**briefly(box))
        box.until(lambda: list(live_pods(box)) == [old])
        box.sweep(**briefly(box))

    meta = live_pods(box)[old]["metadata"]
    assert (lowest.value, meta["annotations"], sorted(meta["labels"])) == (1, own, ["app", HASH])
    assert (len(meta["ownerReferences"]), box.swept["errors"], box.node(machine.name)["spec"].get("unschedulable")) == (
        1,
        [],
        None,
    )


def test_a_worker_that_dies_just_after_the_release_is_followed_by_one_that_finishes_the_surge(box):
    machine, _ = box.add_group(size=2)
    pods = box.add_deployment("web", 1, on=machine.name)
    box.kubelet.start_delay = 1

    def die(request, when):
        if when == "after" and request.method == "PATCH" and "/pods/" in request.path:
            box.kill_all()

    box.front.intercept = die
    with box.lowest_ready(WEB) as lowest:
        assert "killed" in str(box.spawn(box.cloud.scale_in(machine.id)).exception())
        results = box.sweep(shift=20)

    assert (lowest.value, len(patched(box)), evicted(box), outcomes(results)) == (1, 1, pods, ["drained"])
    assert len(live_pods(box)) == 1


def test_a_rollout_in_mid_surge_leaves_one_pod_of_the_new_version(box):
    _, old, _ = mid_surge(box)

    with box.lowest_ready(WEB) as lowest:
        box.kube.patch(DEPLOYMENT, {"spec": {"template": {"metadata": {"annotations": {kubelet.START_DELAY: "0.5"}}}}})
        results = box.sweep(shift=20)
        [pod] = box.until(lambda: len(pods := live_pods(box)) == 1 and pods.values())

    assert (lowest.value, evicted(box), outcomes(results)) == (1, [old], ["drained"])
    assert kubelet.START_DELAY in pod["metadata"]["annotations"]


@pytest.mark.parametrize("cancelled", [False, True], ids=["the drain goes on", "the drain is cancelled"])
def test_a_deployment_that_is_deleted_in_mid_surge_leaves_no_pod_although_its_budget_stays(box, cancelled):
    machine, old, _ = mid_surge(box, voluntary=True)
    box.add_budget("web", WEB, min_available=1)
    box.kube.delete(DEPLOYMENT)
    box.until(lambda: list(live_pods(box)) == [old])
    if cancelled:
        annotate(box, machine, OVERRIDE, "cancel")

    box.sweep(**briefly(box)), box.sweep(**briefly(box))

    assert (live_pods(box), box.swept["errors"]) == ({}, [])


def test_without_the_right_a_single_replica_is_evicted(box):
    machine, _ = box.add_group(size=2)
    pods = box.add_deployment("web", 1, on=machine.name)
    box.kube.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/node-drainer-surge")
    review = {"spec": {"groups": ["node-drainer"], "resourceAttributes": {"verb": "patch", "resource": "pods"}}}
    box.until(
        lambda: not box.kube.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]
    )

    result = box.invoke(box.cloud.scale_in(machine.id), **briefly(box))

    assert (result["outcome"], evicted(box), answers(box)) == ("drained", pods, ["CONTINUE"])
