"""A drain moves behind a node whose Local pod no balancer reaches, since each would otherwise wait for the other."""

import pytest

from tests.histories.cluster import EXCLUDED
from tests.histories.test_gaps import gap
from tests.histories.workloads import Workload


def unlabel(h, name):
    with h.cluster.editing(name) as node:
        del node["metadata"]["labels"][EXCLUDED]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_the_pod_that_no_balancer_reaches_moves_first(history, order):
    h = history(Workload("web", "ab", "StatefulSet", local=True))
    h.others_label("a"), h.scale_in(order[0]), h.wait(1), h.scale_in(order[1])

    assert gap(h, 450, behind_balancer=True) == 0
    assert (h.answer("a"), h.answer("b")) == ("CONTINUE", "CONTINUE")


def test_the_old_rank_stands_while_an_eviction_is_on_its_way(history):
    db = Workload("db", "ab", "StatefulSet", starts=30)
    h = history(Workload("edge", "ab", "StatefulSet", local=True), db)
    h.others_label("a"), h.webhook("evictions", "refuses", "db"), h.scale_in("b"), h.wait(1), h.scale_in("a")
    h.wait(293), h.webhook("evictions", 10, "db"), h.wait(250)

    assert h.judge.availability.fewest["db"] == 1


def test_a_drain_that_a_surge_frees_keeps_its_rank(history):
    h = history(Workload("web", "ab", local=True), Workload("db", "ab", "StatefulSet", critical=True))
    h.others_label("a"), h.hold_drain("a"), h.scale_in("b"), h.wait(0.1), h.scale_in("a"), h.wait(200)

    assert h.answer("b") == "CONTINUE"


def test_a_member_of_etcd_does_not_move_behind_one_that_waits_for_its_quorum(history):
    db = Workload("db", "ab", "StatefulSet", critical=True)
    h = history(Workload("web", "ad", "StatefulSet", local=True), db, nodes="abcde", members=3)
    unlabel(h, "a"), h.others_label("d"), h.others_cordon("c"), h.launches("fail"), h.wait(20)
    h.replace("a"), h.wait(1), h.replace("b"), h.wait(1), h.scale_in("d"), h.wait(320), unlabel(h, "d"), h.wait(150)

    assert h.answer("a") == "CONTINUE"
