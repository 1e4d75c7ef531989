"""Work that must finish is waited for, and nothing is removed on a guess."""

import pytest

from node_drainer.sandbox import kubelet
from tests.clock import FakeClock
from tests.serving.support import PODS, add_job, spread
from tests.support import answers, deleted, evicted, outcomes, pod_names, reason

SAFE, KARPENTER = "cluster-autoscaler.kubernetes.io/safe-to-evict", "karpenter.sh/do-not-disrupt"


def apps(names):
    return sorted(name.split("-")[0] for name in names)


def test_on_a_scale_in_each_pod_is_waited_for_as_long_as_its_kind_and_its_annotations_say(box):
    [machine] = box.add_group(hooks={"node-drainer": 7200})
    box.add_policy(drain={"rules": [{"podSelector": {"matchLabels": {"app": "ruled"}}}]})
    done, _ = add_job(box, "done", backoffLimit=0), add_job(box, "slow", backoffLimit=0)
    for name, policy, notes in (
        ("runner", "Never", {SAFE: "false"}),
        ("until", "Always", {SAFE: "on-completion"}),
        ("server", "Always", {KARPENTER: "true"}),
        ("brief", "Always", {KARPENTER: "1m30s"}),
        ("safe", "Never", {SAFE: "true"}),
        ("ruled", "Never", {SAFE: "false"}),
    ):
        box.add_pods(machine.name, name=name, restartPolicy=policy, annotations=notes)
    clock = FakeClock(box)

    box.invoke(box.cloud.scale_in(machine.id), clock=clock, shift=1)
    assert (apps(evicted(box)), reason(box, machine)) == (["ruled", "safe"], "WorkRunning")

    box.kube.patch(f"{PODS}/{done}", {"metadata": {"annotations": {kubelet.PHASE: "Succeeded"}}})
    box.until(lambda: box.kube.get("/apis/batch/v1/namespaces/default/jobs/done")["status"].get("succeeded"))
    clock.advance(100), box.sweep(clock=clock, shift=1)
    assert apps(evicted(box)) == ["brief", "ruled", "safe"]

    clock.advance(900), box.sweep(clock=clock, shift=1)
    assert (apps(evicted(box)), answers(box)) == (["brief", "ruled", "safe", "server", "slow"], [])

    for pod in ("runner-0", "until-0"):
        box.kube.delete(f"{PODS}/{pod}")
    assert (outcomes(box.sweep(clock=clock, shift=5)), deleted(box)) == (["drained"], [])


@pytest.mark.parametrize(
    ("first", "reason_of_main", "begun"),
    [
        ({"waiting": {"reason": "PodInitializing"}}, "PodInitializing", False),
        ({"running": {}}, "PodInitializing", True),
        ({"terminated": {"exitCode": 0}}, "PodInitializing", True),
        ({"running": {}}, "ImagePullBackOff", False),
    ],
)
def test_work_that_asks_to_stay_is_waited_for_past_the_timeout_only_if_it_has_begun(box, first, reason_of_main, begun):
    [machine], box.kubelet.start_delay = box.add_group(hooks={"node-drainer": 7200}), 600
    main, init = {"name": "main", "image": "pretend"}, {"name": "init", "image": "pretend"}
    spec = {"nodeName": machine.name, "restartPolicy": "Never", "containers": [main], "initContainers": [init]}
    box.kube.create(PODS, {"metadata": {"name": "cron", "annotations": {KARPENTER: "true"}}, "spec": spec})
    status = {"containerStatuses": [main | {"state": {"waiting": {"reason": reason_of_main}}}]}
    box.kube.patch(f"{PODS}/cron/status", {"status": status | {"initContainerStatuses": [init | {"state": first}]}})
    clock = FakeClock(box)

    box.invoke(box.cloud.scale_in(machine.id), clock=clock, shift=1)
    assert (evicted(box), reason(box, machine)) == ([], "WorkRunning")

    clock.advance(900)
    box.sweep(clock=clock, shift=5)
    assert (answers(box), evicted(box)) == (([], []) if begun else (["CONTINUE"], ["cron"]))


def test_on_a_spot_warning_only_work_that_will_be_run_again_goes_at_once(box):
    [machine] = box.add_group()
    ignore = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    add_job(box, "retried"), add_job(box, "last", backoffLimit=0)
    add_job(box, "ignored", backoffLimit=0, podFailurePolicy=ignore)
    count = {"action": "Count", "onExitCodes": {"operator": "In", "values": [137, 143]}}
    add_job(box, "counted", backoffLimit=0, podFailurePolicy={"rules": [count, *ignore["rules"]]})
    box.add_pods(machine.name, name="bare", restartPolicy="Never")
    clock, at = FakeClock(box), {}
    began = clock.now()

    def note(request, when):
        if when == "before" and request.path.endswith("/eviction"):
            at[apps([request.path.split("/")[6]])[0]] = round((clock.now() - began).total_seconds() / 10) * 10

    box.front.intercept = note
    box.invoke(box.cloud.spot_warning(machine.id, age=5), clock=clock)

    assert at == {"retried": 0, "ignored": 0, "counted": 80, "last": 80, "bare": 80}


def test_at_the_timeout_a_refused_jobs_pod_or_ownerless_pod_is_held_and_not_deleted(box):
    [machine] = box.add_group()
    box.add_policy(drain={"timeoutSeconds": 1})
    add_job(box, "job"), box.add_pods(machine.name, name="bare")
    box.add_budget("job", {"app": "job"}, max_unavailable=0), box.add_budget("bare", {"app": "bare"}, min_available=1)

    box.invoke(box.cloud.scale_in(machine.id), clock=FakeClock(box), shift=10)

    assert (apps(pod_names(box, machine)), deleted(box), answers(box)) == (["bare", "job"], [], [])


def test_a_daemon_sets_annotation_for_cluster_autoscaler_says_whether_its_pod_is_evicted(box):
    [machine] = box.add_group()
    box.add_daemon_set("logs", annotations={"cluster-autoscaler.kubernetes.io/enable-ds-eviction": "true"})
    box.add_daemon_set("network")
    box.add_pods(machine.name, name="agent", annotations={"cluster-autoscaler.kubernetes.io/daemonset-pod": "true"})

    result = box.invoke(box.cloud.scale_in(machine.id), shift=10)

    assert (result["outcome"], set(apps(evicted(box)))) == ("drained", {"logs"})


@pytest.mark.parametrize(
    ("what", "status"),
    [
        ("drainpolicies", 403),
        ("drainpolicies", 503),
        ("deployments", 403),
        ("poddisruptionbudgets", 503),
        ("services", 403),
    ],
)
def test_a_read_that_fails_holds_the_pods_that_it_concerns_and_quotes_the_server(box, what, status):
    machine, _ = machines = box.add_group(size=2)
    spread(box, machines)
    box.front.fail("GET", f"/{what}", status, body={"message": "the server's words"})
    clock = FakeClock(box)

    box.invoke(box.cloud.scale_in(machine.id), clock=clock, shift=5)
    clock.advance(300)
    [result] = box.sweep(clock=clock, shift=5)
    assert (evicted(box), "the server's words" in str(result["blockers"])) == ([], True)

    box.front.heal()
    assert outcomes(box.sweep(clock=clock, shift=5)) == ["drained"]
