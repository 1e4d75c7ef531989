"""Events from SQS."""

import json
import random

import pytest

from node_drainer.model.errors import BadInput
from node_drainer.notices import shapes
from tests.support import ROOT, answers, cordoned, outcomes, pod_names, sample, stuck_pod


def batch(**bodies):
    records = [
        {"messageId": name, "eventSource": "aws:sqs", "body": body if isinstance(body, str) else json.dumps(body)}
        for name, body in bodies.items()
    ]
    return {"Records": records}


def bare(event):
    return event["detail"] | {"Time": event["time"], "Service": "AWS Auto Scaling"}


def through_sns(message):
    return {"Type": "Notification", "Message": json.dumps(message)}


def failures(result):
    return [failure["itemIdentifier"] for failure in result["batchItemFailures"]]


def test_every_form_of_body_is_handled_and_garbage_fails_alone(box):
    machines = box.add_group(size=4)
    a, b, c, d = (box.cloud.scale_in(machine.id) for machine in machines)
    test = {"Event": "autoscaling:TEST_NOTIFICATION"}
    event = batch(
        a=a, garbage="{nope", b=bare(b), test=through_sns(test), c=through_sns(c), d=through_sns(bare(d)), list="[]"
    )

    assert failures(box.invoke(event)) == ["garbage", "list"]
    assert (all(cordoned(box, machine) for machine in machines), answers(box)) == (True, [])
    assert (outcomes(box.deliver()), answers(box)) == (["drained"] * 4, ["CONTINUE"] * 4)


def test_a_batch_about_one_instance_is_worked_on_at_once(box):
    [machine] = box.add_group()

    result = box.invoke(batch(spot=box.cloud.spot_warning(machine.id), hook=box.cloud.scale_in(machine.id)))

    assert (failures(result), answers(box), box.take("Drain Resume")) == ([], ["CONTINUE"], [])


def test_a_message_stays_until_its_cause_is_recorded_and_its_node_delays_no_other(box):
    failing, slow, quick = box.add_group(size=3)
    stuck_pod(box, slow)
    box.front.fail("PATCH", failing.name, 503)
    warnings = {m.id: box.cloud.spot_warning(m.id) for m in (slow, quick)}
    run = box.start(batch(**{failing.id: box.cloud.scale_in(failing.id)}, **warnings), shift=5)

    box.until(lambda: sum(event["detail-type"] == "Drain Resume" for event in box.cloud.events) == 2)

    assert not run.done()
    assert (failures(run.result()), cordoned(box, failing)) == ([failing.id], False)


def test_a_message_whose_cause_is_recorded_is_deleted_even_if_the_drain_then_fails(box):
    [machine] = box.add_group()
    box.front.fail("GET", "/pods", 403)

    assert (failures(box.invoke(batch(spot=box.cloud.spot_warning(machine.id)))), cordoned(box, machine)) == ([], True)


def test_a_message_with_an_absurd_time_or_no_id_or_that_hits_a_bug_costs_no_other(box, monkeypatch):
    first, second = box.add_group(size=2)
    absurd = box.cloud.maintenance([first.id], starts_in=3600)
    absurd["detail"]["startTime"] = "Thu, 05 Mar 99999999999999999999 09:00:00 GMT"
    monkeypatch.setattr(shapes.Rebalance, "notices", lambda _: 1 / 0)
    event = batch(absurd=absurd, bug=box.cloud.rebalance(first.id), good=box.cloud.spot_warning(first.id))
    event["Records"] += [None, {"body": "{"}, {"messageId": "", "body": "{"}, {"messageId": [], "body": "{"}]
    event["Records"] += [{"body": json.dumps(box.cloud.spot_warning(second.id))}]

    # Lambda takes an empty or unknown id in the reply for a failure of the whole batch.
    assert failures(box.invoke(event)) == ["absurd", "bug"]
    assert (cordoned(box, first), cordoned(box, second)) == (True, True)


def test_a_bug_in_a_drain_costs_no_message_that_is_about_something_else(box, monkeypatch):
    [machine] = box.add_group()
    monkeypatch.setattr("node_drainer.aws.account.Aws.complete", lambda *_, **__: 1 / 0)

    result = box.invoke(batch(test={"Event": "autoscaling:TEST_NOTIFICATION"}, hook=box.cloud.scale_in(machine.id)))

    assert ("test" in failures(result), cordoned(box, machine)) == (False, True)


def test_records_from_another_service_than_sqs_are_refused(box):
    with pytest.raises(BadInput, match="only SQS batches"):
        box.invoke({"Records": [{"EventSource": "aws:sns", "Sns": {}}]})


ODD_JSON = [
    *map(json.dumps, (None, True, -1, 10**400, 1e308, "", " ", "\ud800", "\0", "x" * 2000, [], [None], {}, {"a": {}})),
    *map(json.dumps, ("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2999-12-31T23:59:59Z")),
    *(f'"Thu, 05 Mar {time}"' for time in (f"{10**20} 09:00 GMT", f"2026 {10**20}:00 GMT", f"2026 09:00 +{10**20}")),
    *("[" * depth + "]" * depth for depth in (300, 1400, 9000, 20_000)),
    *("NaN", "1e999", "9" * 5000),
]


def mangled(event, chance):
    """The event as text, with something odd in one field of its envelope or its detail."""
    part = chance.choice([event, event["detail"] or event])
    key = chance.choice(sorted(part))
    part[key] = "@odd@"
    return json.dumps(event).replace('"@odd@"', chance.choice(ODD_JSON))


def test_whatever_other_messages_hold_a_spot_warning_in_their_batch_is_acted_on(box):
    [machine], chance = box.add_group(), random.Random(0)
    box.add_pods(machine.name)
    names = sorted(path.stem for path in (ROOT / "events").glob("*.json") if path.stem not in ("sqs-batch", "doctor"))
    bodies = {f"odd-{number}": mangled(sample(chance.choice(names)), chance) for number in range(1500)}

    failed = failures(box.invoke(batch(**bodies, good=box.cloud.spot_warning(machine.id))))
    box.deliver()

    assert ("good" in failed, pod_names(box, machine)) == (False, [])
    assert 0 < len(failed) < len(bodies)
