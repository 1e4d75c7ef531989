"""A pod's cover, and its surge, do not depend on pods that cannot do its work."""

import pytest

from tests.serving.support import WEB, allow_surge


@pytest.mark.parametrize("shared", [False, True])
def test_a_single_replica_is_surged_although_it_shares_an_open_budget(box, shared):
    machine, other = box.add_group(size=2)
    allow_surge(box)
    release = {"app.kubernetes.io/instance": "shop"}
    box.add_deployment("web", 1, on=machine.name, labels=WEB | release)
    box.add_deployment("worker", 2, on=other.name, labels={"app": "worker"} | release)
    box.add_budget("shop", release if shared else WEB, max_unavailable=1)
    box.kubelet.start_delay = 0.5

    with box.lowest_ready(WEB) as web:
        result = box.invoke(box.cloud.scale_in(machine.id), shift=20)

    assert (result["outcome"], web.value) == ("drained", 1)


@pytest.mark.parametrize("exclude", [False, True])
def test_a_rollouts_preview_pod_is_no_cover_for_the_pods_behind_its_active_service(box, exclude):
    machine, other = box.add_group(size=2)
    box.add_policy(drain={"excludeFromLoadBalancers": exclude})
    active = WEB | {"rollouts-pod-template-hash": "blue"}
    for node, colour in [(machine, "blue"), (other, "green")]:
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"web-{colour}"}
        labels = WEB | {"rollouts-pod-template-hash": colour}
        prefer = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
        affinity = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": prefer}]}
        pod = {"containers": [{"name": "main", "image": "pretend"}], "affinity": {"nodeAffinity": affinity}}
        template = {"metadata": {"labels": labels}, "spec": pod}
        spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
        path = "/apis/apps/v1/namespaces/default/replicasets"
        box.kube.create(path, {"metadata": {"name": owner["name"]}, "spec": spec})
        box.until(lambda url=f"{path}/{owner['name']}": box.kube.get(url)["status"].get("readyReplicas") == 2)
        assert len(box.pods_on(node.name)) == 2
    box.add_service("web-active", active)
    box.kubelet.start_delay = 0.5

    with box.lowest_ready(active) as lowest:
        result = box.invoke(box.cloud.scale_in(machine.id), shift=20)

    assert (result["outcome"], lowest.value) == ("drained", 1)
