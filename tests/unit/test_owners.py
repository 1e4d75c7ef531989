"""Which workload a pod belongs to."""

import json

import pytest

from node_drainer.kube import decode
from node_drainer.model import names

INNER = "vcluster.loft.sh/owner-references"


def pod(annotations, labels=None):
    meta = {"name": "p", "namespace": "host", "uid": "1", "resourceVersion": "1", "labels": labels}
    meta |= {"creationTimestamp": "2026-03-01T00:00:00Z"}
    meta |= {"annotations": annotations | {"vcluster.loft.sh/namespace": "shop"}}
    meta |= {"ownerReferences": [{"kind": "Service", "name": "vc", "controller": True}]}
    return decode.pod({"metadata": meta, "spec": {}})


def synced(kind, name):
    return pod({INNER: json.dumps([{"kind": kind, "name": name}])})


def test_the_replica_sets_of_a_deployment_in_a_vcluster_count_together():
    found = {synced("ReplicaSet", name).workload for name in ("web-api-5d9c7b6f4", "web-api-7f6b8")}
    assert found == {"Service host/vc (ReplicaSet shop/web-api)"}
    assert synced("StatefulSet", "db-a").workload != synced("StatefulSet", "db-b").workload


def test_a_daemon_set_in_a_vcluster_has_no_replicas():
    assert (synced("DaemonSet", "agent").is_replica, synced("StatefulSet", "db").is_replica) == (False, True)


@pytest.mark.parametrize("key", [INNER, names.SURGED])
@pytest.mark.parametrize("text", ["", "{}", "[]", "[1]", "null", '"x"', "[" * 100_000], ids=lambda text: text[:5])
def test_an_annotation_that_cannot_be_read_counts_as_none(key, text):
    found = pod({key: text}, {names.SURGED: "5d9c7b6f4"})
    assert (found.workload, found.surged) == ("Service host/vc", False)
