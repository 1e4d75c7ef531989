"""In every order of reads, evictions and replacements, the minimum stands and the drains can finish."""

import pytest

from tests.exhaustive.model import Case, Model, Outage

TWO = Case((0, 1), minimum=1)
UNREADY, CALLED_OFF = TWO._replace(unready=1), TWO._replace(called_off=0)
CASES = {
    "two replicas": TWO,
    "one is not Ready": UNREADY,
    "one drain is called off": CALLED_OFF,
    "two share a node": Case((0, 1, 1), minimum=2),
    "a single replica is surged": Case((0,), minimum=1, max_unavailable=0, max_surge=1),
    "two replicas are surged": Case((0, 1), minimum=1, max_unavailable=0, max_surge=1),
    "three nodes": Case((0, 1, 2), minimum=2, nodes=3),
    "three nodes, two at a time": Case((0, 1, 2), minimum=1, max_unavailable=2, nodes=3),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_no_order_takes_a_workload_below_its_minimum_or_keeps_a_drain_from_finishing(case):
    states, stuck = Model(case).explore()

    print(f"{states} states")
    assert (states > 100, stuck) == (True, 0)


@pytest.mark.parametrize(
    ("case", "name", "without"),
    [
        (TWO, "plan.safeguards.needs_fresh_read", lambda *_: False),
        (TWO, "plan.availability.outlasts._THEIRS_UNRANKED", 2.0**63),
        (CALLED_OFF, "plan.causes.records.is_evicting", lambda *_: False),
        (UNREADY, "model.removal.Removal.if_unchanged", False),
    ],
    ids=[
        "Nodes are read after our own cordon",
        "a cordoned node with no rank is earlier",
        "a drain that is called off keeps its place",
        "an unready pod goes only if it is unchanged",
    ],
)
def test_there_is_an_outage_without_each_assumption(monkeypatch, case, name, without):
    monkeypatch.setattr(f"node_drainer.{name}", without)

    with pytest.raises(Outage):
        Model(case).explore()
