"""When a waiting hook is extended."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

from node_drainer.kube import decode
from node_drainer.model.clock import seconds, stamp
from node_drainer.model.cloud import Hook, Instance
from node_drainer.model.cluster import Node
from node_drainer.model.record import Cause, Kind, Record
from node_drainer.plan.causes.heartbeats import due_at, found_waiting

BEGAN = datetime(2026, 3, 1, 10, tzinfo=UTC)


def beats(index, timeout, step):
    """The seconds of an hour at which one drain beats, if it looks every `step` seconds."""
    cause = Cause(kind=Kind.TERMINATION, id="event", at=BEGAN)
    record = Record(id=f"{index:04x}", causes=(cause,), heartbeat_at=BEGAN, hook_timeout_seconds=timeout)
    node = Node(name="node", uid="uid", created_at=BEGAN, instance_id="i-1").with_record(record)
    for second in range(step, 3600, step):
        if (now := BEGAN + seconds(second)) >= due_at(node, now):
            node = node.with_record(replace(record, heartbeat_at=now))
            yield second


def test_drains_that_begin_together_spread_their_heartbeats_over_the_sweeps():
    in_each_sweep = Counter(second for index in range(150) for second in beats(index, 600, 60))

    assert max(in_each_sweep.values()) < 60  # At two calls for each, that is two calls a second.


def test_heartbeats_come_a_third_of_the_timeout_apart_and_the_first_spares_a_quick_drain():
    for index in range(20):
        first, *gaps = (after - before for before, after in pairwise([0, *beats(index, 600, 1)]))

        assert 50 <= first <= 250
        assert set(gaps) == {200}


def test_a_hook_that_is_found_waiting_is_dated_by_a_failed_write_and_never_by_the_nodes_age():
    hook = Hook(name="node-drainer", launch=False, timeout=600, global_timeout=60_000, default_result="CONTINUE")
    instance = Instance(id="i-1", state="running", launched_at=BEGAN)
    now, failed_at = BEGAN + seconds(59_400), BEGAN + seconds(59_000)
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": stamp(BEGAN + seconds(60))}
    failed = {"type": "Terminable", "status": "False", "reason": "NodeWriteFailed"}
    meta = {"name": "node", "uid": "uid", "resourceVersion": "1", "creationTimestamp": stamp(BEGAN)}

    def found(*conditions):
        cause = found_waiting(
            decode.node({"metadata": meta, "status": {"conditions": conditions}}), instance, hook, now
        )
        return cause.at, cause.deadline

    assert found(ready) == (now, None)
    latest = failed_at + seconds(1)
    assert found(ready, failed | {"lastTransitionTime": stamp(failed_at)}) == (latest, latest + seconds(59_400))
