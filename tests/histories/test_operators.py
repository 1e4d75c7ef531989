"""Pods of an operator's kind, whose replicas we can only count."""

import json

import pytest

from tests.histories import cluster
from tests.histories.test_gaps import gap
from tests.histories.workloads import Workload, owner, pod_json

STAYS = Workload("job", "a", "Job", annotation=("karpenter.sh/do-not-disrupt", "true"))


@pytest.mark.parametrize("on", ["ab", "abc"])
def test_the_others_stay_past_the_timeout_while_a_replacement_has_no_room(history, on):
    h = history(Workload("web", on, "Database", starts=20), nodes="abcd")
    h.cluster_fills()
    for name in on:
        h.scale_in(name)

    assert (gap(h, 2000), h.evicted()) == (0, ["web"])


def test_pods_still_go_one_at_a_time_after_the_operator_has_scaled_down(history):
    h = history(web := Workload("web", "abcdef", "Database", starts=20), STAYS, nodes="abcdefghij")
    h.scale_in("a"), h.wait(60), h.cluster.scale(web, 2), h.wait(120)
    hosts = {pod.node for pod in h.cluster.of(web) if pod.serving}
    for name in sorted(hosts):
        h.scale_in(name)

    assert (gap(h, 1100), [h.answer(name) for name in hosts]) == (0, ["CONTINUE"] * 2)


def test_a_timeout_of_zero_floods_no_node_with_counts(history):
    h = history(Workload("web", "a", "Database", exits=25), policy={"drain": {"timeoutSeconds": 0}})
    h.scale_in("a"), h.wait(50)

    assert h.judge.requests["PATCH", "nodes"] < 50


@pytest.mark.parametrize("on", ["aa", "ab"])
def test_a_pod_that_exits_slowly_keeps_its_sibling_however_short_the_timeout(history, on):
    web, drain = Workload("web", on, "Database", starts=20, exits=100, grace=120), {"timeoutSeconds": 0}
    h = history(web, nodes="abcd", policy={"drain": drain | {"onTimeout": "Hold"}})
    for name in sorted(set(on)):
        h.scale_in(name)

    assert gap(h, 300) == 0


def test_a_pod_that_is_gone_is_not_counted_beside_its_replacement_although_one_watch_lags(history):
    h = history(Workload("web", "abc", "Database", local=True), seconds_in={"Terminating": 0.5}, seed=12003161)
    h.scale_in("a"), h.scale_in("b"), h.late(70), h.unlucky("lag", 0), h.scale_in("c"), h.wait(1)
    h.wind_down()

    assert [h.answer(name) for name in "abc"] == ["CONTINUE"] * 3


@pytest.mark.parametrize("other", ["shop/api", "test/web"])
def test_each_app_in_a_virtual_cluster_keeps_a_pod(history, monkeypatch, other):
    """On the host, vcluster's Service is the controller of them all."""

    def synced(pod):
        meta = (found := pod_json(pod))["metadata"]
        namespace, app = ("shop/web" if pod.workload.name == "web" else other).split("/")
        owners = json.dumps(owner("ReplicaSet", f"{app}-{pod.revision}"))
        meta["annotations"] = {"vcluster.loft.sh/namespace": namespace, "vcluster.loft.sh/owner-references": owners}
        meta["ownerReferences"] = owner("Service", "vcluster")
        return found

    monkeypatch.setattr(cluster, "pod_json", synced)
    h = history(Workload("web", "aa", starts=30), Workload("others", "bbbccc"))
    h.scale_in("a"), h.wait(200)
    assert (h.answer("a"), h.judge.availability.fewest["web"]) == ("CONTINUE", 1)
