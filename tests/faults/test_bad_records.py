"""A record that cannot be used costs its own Node, and no other."""

import json

import pytest

from tests.clock import briefly
from tests.support import RECORD, STATE, annotate, pod_names

YEAR_1 = "0001-01-01T01:00:00Z"
MAINTENANCE = {"kind": "scheduledChange", "id": "notice", "at": "2026-03-01T10:00:00Z"}
RECORDS = {
    "a deadline in the year 1": {
        "version": 1,
        "id": "5f0c",
        "causes": [MAINTENANCE | {"deadline": YEAR_1, "endsAt": "2999-01-01T00:00:00Z"}],
    },
    "a start in the year 1": {
        "version": 1,
        "id": "5f0c",
        "startedAt": YEAR_1,
        "causes": [{"kind": "spotInterruption", "id": "warning", "at": YEAR_1, "deadline": YEAR_1}],
    },
    "a newer version": {"version": 2, "causes": "anything"},
}


def spoil(box, machine, flaw):
    box.kube.patch(f"/api/v1/nodes/{machine.name}", {"metadata": {"labels": {STATE: "scheduled"}}})
    annotate(box, machine, RECORD, json.dumps(RECORDS[flaw]))


def answered(box):
    return [(answer.instance_id, answer.result) for answer in box.cloud.answers]


@pytest.mark.parametrize("flaw", RECORDS)
def test_the_sweep_goes_on_past_a_bad_record(box, flaw):
    spoilt, leaving, scheduled = box.add_group(size=3)
    box.add_policy(voluntary={"maxDrains": 3})
    box.add_pods(scheduled.name)
    box.invoke(box.cloud.maintenance([scheduled.id], starts_in=3600))
    box.cloud.scale_in(leaving.id)
    spoil(box, spoilt, flaw)

    errors = box.invoke(box.scheduled_event())["errors"]
    for resume in box.take():
        if resume["detail"]["instanceId"] != spoilt.id:
            box.invoke(resume)

    assert (answered(box), pod_names(box, scheduled)) == ([(leaving.id, "CONTINUE")], [])
    assert bool(errors) == (flaw == "a newer version")


@pytest.mark.parametrize("flaw", ["a start in the year 1", "a newer version"])
def test_a_control_plane_that_can_spare_a_member_does_so_despite_a_peers_bad_record(box, flaw):
    role, tag = {"node-role.kubernetes.io/control-plane": ""}, {"k8s.io/role/control-plane": "1"}
    leaving, spoilt, *_ = machines = box.add_group("masters", 5, labels=role, tags=tag)
    static = {"namespace": "kube-system", "annotations": {"kubernetes.io/config.mirror": "1"}}
    for machine in machines:
        for app in ("kube-apiserver", "etcd"):
            box.add_pods(machine.name, name=app, labels={"component": app}, **static)
    spoil(box, spoilt, flaw)

    result = box.invoke(box.cloud.scale_in(leaving.id), **briefly(box))

    assert (result["blockers"], answered(box)) == ([], [(leaving.id, "CONTINUE")])
