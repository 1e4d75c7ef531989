"""Budgets whose numbers hide that they will never open."""

from node_drainer.sandbox import kubelet
from tests.clock import FakeClock
from tests.serving.support import PODS, WEB, add_job
from tests.support import deleted

BUDGET = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web"


def finish(box, name):
    box.kube.patch(f"{PODS}/{name}", {"metadata": {"annotations": {kubelet.PHASE: "Succeeded"}}})
    box.until(lambda: box.kube.get(f"{PODS}/{name}")["status"]["phase"] == "Succeeded")


def drain(box, machine):
    box.add_policy(drain={"timeoutSeconds": 20})
    return box.invoke(box.cloud.scale_in(machine.id), clock=FakeClock(box), shift=60)["outcome"], deleted(box)


def test_a_budget_that_kubernetes_can_no_longer_count_holds_only_until_the_timeout(box):
    """Once it also selects a Job's pod, a maxUnavailable cannot be worked out, and the old numbers stay."""
    machine, _ = box.add_group(size=2)
    [old] = box.add_deployment("web", 1, on=machine.name)
    box.add_budget("web", WEB, max_unavailable=1)
    finish(box, add_job(box, "migration", WEB))
    box.until(lambda: box.kube.get(BUDGET)["status"]["conditions"][0]["reason"] == "SyncFailed")

    with box.lowest_ready(WEB) as lowest:
        assert drain(box, machine) == ("forced", [old])
    assert lowest.value == 1


def test_a_finished_pod_does_not_make_a_budget_look_as_if_it_could_open(box):
    machine, other = box.add_group(size=2)
    [old] = box.add_deployment("web", 1, on=machine.name, spec={"strategy": {"type": "Recreate"}})
    finish(box, *box.add_pods(other.name, name="done", labels=WEB, restartPolicy="Never"))
    assert box.add_budget("web", WEB, min_available=1)["status"]["expectedPods"] == 2

    assert drain(box, machine) == ("forced", [old])
