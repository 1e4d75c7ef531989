"""Faults planted between the function and the world, to show that each of the judge's questions can fail."""

import json

import pytest

from tests.histories.account import Account
from tests.histories.api_server import ApiServer, Reply
from tests.histories.function import deployed
from tests.histories.history import History
from tests.histories.seeds import play, script
from tests.histories.store import Store
from tests.histories.threads import Clock, loop, moment, process
from tests.histories.workloads import Workload


def around(owner, name):
    """Makes a fault from a function that is given the real method, and then its arguments."""

    def fault(replacement):
        def plant(patch):
            real = getattr(owner, name)
            patch.setattr(owner, name, lambda self, *a, **k: replacement(real.__get__(self), *a, **k))

        plant.__name__ = replacement.__name__
        return plant

    return fault


def drain_is(name, **changes):
    """The cluster's policies differ from those that the judge knows."""

    def changed(apply, policy, spec):
        apply(policy, spec | {"drain": spec.get("drain", {}) | changes})

    changed.__name__ = name
    return around(History, "apply_policy")(changed)


def shown(patch, *swaps):
    def rewrite(text):
        for old, new in swaps:
            text = text.replace(old, new)
        return text

    patch.setattr(ApiServer, "shown", staticmethod(rewrite))


@around(ApiServer, "request")
def evictions_become_deletes(request, method, url, body=None, **more):
    if url.endswith("/eviction"):
        method, url, body = "DELETE", url.removesuffix("/eviction"), json.dumps(json.loads(body)["deleteOptions"])
    return request(method, url, body, **more)


@around(ApiServer, "request")
def evictions_are_never_sent(request, method, url, **more):
    refusal = b'{"message":"admission webhook denied the request"}'
    return Reply(400, refusal) if url.endswith("/eviction") else request(method, url, **more)


@around(ApiServer, "request")
def no_removal_is_ever_sent(request, method, url, **more):
    return Reply(503, b"{}") if method != "GET" and "/pods/" in url else request(method, url, **more)


@around(ApiServer, "request")
def pods_get_no_grace(request, method, url, body=None, **more):
    if url.endswith("/eviction"):
        body = json.dumps({"deleteOptions": {"gracePeriodSeconds": 0}})
    return request(method, url, body, **more)


@around(ApiServer, "request")
def the_cordon_is_never_lifted(request, method, url, body=None, **more):
    if body and "/spec/unschedulable" in body:
        body = json.dumps(
            [op for op in json.loads(body) if (op["op"], op["path"]) != ("remove", "/spec/unschedulable")]
        )
    return request(method, url, body, **more)


@around(ApiServer, "request")
def a_write_drops_an_annotation_of_theirs(request, method, url, body=None, **more):
    if body and "/spec/unschedulable" in body:
        body = json.dumps([*json.loads(body), {"op": "remove", "path": "/metadata/annotations/example.com~1theirs"}])
    return request(method, url, body, **more)


@around(ApiServer, "request")
def a_drained_node_is_uncordoned(request, method, url, body=None, **more):
    if body and '~1state", "value": "drained"' in body and loop.now < 4:
        body = json.dumps([*json.loads(body), {"op": "add", "path": "/spec/unschedulable", "value": False}])
    return request(method, url, body, **more)


@around(Store, "list")
def lists_leave_out_deployments_pods(real, resource, matches):
    return real(
        resource, lambda found: matches(found) and "pod-template-hash" not in found["metadata"].get("labels", ())
    )


@around(Clock, "now")
def the_clock_is_fast(_):
    return moment(loop.now + 30)


@around(History, "apply_policy")
def the_quorum_gate_is_off(apply, name, spec):
    apply(name, spec | {"controlPlane": {"enabled": False}})


@around(History, "apply_policy")
def maintenance_may_take_every_node(apply, name, spec):
    apply(name, spec | {"voluntary": {"maxDrains": 9}})


@around(Account, "describe_lifecycle_hooks")
def the_hooks_are_hidden(describe, **_):
    return {"LifecycleHooks": []}


@around(Account, "describe_instances")
def every_instance_seems_stopped(describe, **query):
    reply = describe(**query)
    for instance in reply["Reservations"][0]["Instances"]:
        instance["State"] = {"Name": "stopped"}
    return reply


@around(Account, "terminate_instance_in_auto_scaling_group")
def the_decrement_is_dropped(terminate, InstanceId, **_):
    terminate(InstanceId, False)


@around(Account, "describe_auto_scaling_groups")
def no_group_seems_to_have_room(describe, **query):
    reply = describe(**query)
    for group in reply["AutoScalingGroups"]:
        group["MinSize"] = group["MaxSize"] = group["DesiredCapacity"]
    return reply


@around(ApiServer, "request")
def evictions_are_unconditional(request, method, url, body=None, **more):
    if url.endswith("/eviction"):
        body = body.replace('"resourceVersion"', '"ignored"')
    return request(method, url, body, **more)


@around(Store, "text")
def other_nodes_seem_to_stay(real, resource, key):
    found = json.loads(text := real(resource, key))
    if resource != "nodes" or key == "a":
        return text
    if process().event["detail"].get("EC2InstanceId") == "i-00000001":
        found["metadata"] |= {"labels": {}, "annotations": {}}
    return json.dumps(found).encode()


@around(Store, "list")
def surged_pods_are_never_found(real, resource, matches):
    plain = {"metadata": {"namespace": "shop", "labels": {}}}
    marked = {"metadata": {"namespace": "shop", "labels": {"node-drainer.io/surged": "yes"}}}
    return real(resource, (lambda _: False) if matches(marked) and not matches(plain) else matches)


@around(Account, "describe_spot_instance_requests")
def the_spot_poll_finds_nothing(describe, **_):
    return {"SpotInstanceRequests": []}


@around(Account, "describe_instance_status")
def the_status_poll_finds_nothing(describe, **_):
    return {"InstanceStatuses": []}


@around(Account, "describe_target_groups")
def the_target_group_is_hidden(describe):
    return {"TargetGroups": []}


def nodes_always_seem_ready(patch):
    shown(patch, (b'"Unknown"', b'"True"'))


def rollouts_seem_to_spare_every_pod(patch):
    shown(patch, (b'"maxUnavailable":"25%"', b'"maxUnavailable":"99%"'))


def min_ready_seconds_are_hidden(patch):
    shown(patch, (b'"minReadySeconds"', b'"other"'))


def an_operators_pods_seem_to_have_no_owner(patch):
    shown(patch, (b'"uid":"uid-web","controller":true', b'"uid":"uid-web"'))


def every_pod_seems_to_run_for_ever(patch):
    shown(patch, (b'"Never"', b'"Always"'))


def no_service_seems_local(patch):
    shown(patch, (b'"Local"', b'"Cluster"'))


def do_not_disrupt_is_hidden(patch):
    shown(patch, (b"/do-not-disrupt", b"/other"))


def the_pause_is_hidden(patch):
    shown(patch, (b"node-drainer.io/pauses", b"example.com/pauses"))


def no_cycle_surges(patch):
    shown(patch, (b'"Surge"', b'"TerminateFirst"'))


def claims_are_hidden(patch):
    shown(patch, (b'"persistentVolumeClaim"', b'"configMap"'), (b'"hostPath"', b'"configMap"'))


def deletion_hooks_are_hidden(patch):
    shown(patch, (b"pre-drain.node-drainer.io/Theirs", b"example.com/Theirs"))


# Random histories seldom arrange these.
TURNS_READY = (
    {"workloads": [Workload("web")]},
    [("pods_fail", "a", 45), ("wait", 35), ("webhook", "evictions", 25), ("scale_in", "a"), ("wait", 30)],
)
DEAD_NODE = (
    {"workloads": [Workload("web", "ab", starts=25)]},
    [("kubelet_dies", "b", 40), ("wait", 10), ("scale_in", "a"), ("wait", 5)],
)
SLOW_EVICTION = (
    {"workloads": [Workload("web", "ab")]},
    [("webhook", "evictions", 5), ("scale_in", "b"), ("wait", 1), ("scale_in", "a"), ("wait", 20)],
)
FALSE_WARNING = (
    {"workloads": [Workload("db", "a", "StatefulSet", ("minAvailable", 1))]},
    [("false_spot_warning", "a"), ("wait", 90)],
)
FAULTS = [
    (evictions_become_deletes, "outage", 0),
    (claims_are_hidden, "protected", 1976),
    (the_clock_is_fast, "early", 3),
    (evictions_are_never_sent, "unoffered", 0),
    (no_removal_is_ever_sent, "undrained", 8),
    (lists_leave_out_deployments_pods, "answer", 5),
    (drain_is("the_answer_is_put_off", postDrainDelaySeconds=200), "idle", 2),
    (drain_is("volumes_are_not_waited_for", volumeDetachSeconds=0), "volume", 73),
    (deletion_hooks_are_hidden, "hold", 128),
    (pods_get_no_grace, "grace", 0),
    (the_quorum_gate_is_off, "quorum", 268),
    (maintenance_may_take_every_node, "fleet", 348),
    (a_write_drops_an_annotation_of_theirs, "ours", 0),
    (a_drained_node_is_uncordoned, "dying", 51),
    (every_instance_seems_stopped, "fence", 172),
    (the_hooks_are_hidden, "ends", 3),
    (the_cordon_is_never_lifted, "returns", 0),
    (drain_is("no_pod_is_held", keepServingSeconds=0), "outage", 1),
    (rollouts_seem_to_spare_every_pod, "outage", 25),
    (min_ready_seconds_are_hidden, "outage", 25),
    (an_operators_pods_seem_to_have_no_owner, "outage", 145),
    (other_nodes_seem_to_stay, "outage", SLOW_EVICTION),
    (nodes_always_seem_ready, "outage", DEAD_NODE),
    (evictions_are_unconditional, "outage", TURNS_READY),
    (every_pod_seems_to_run_for_ever, "work", 144),
    (drain_is("nothing_is_surged", surge={"enabled": False}), "outage", 6),
    (surged_pods_are_never_found, "orphan", 86),
    (drain_is("no_replacement_is_waited_for", waitForReplacement={"enabled": False}), "replacement", 15),
    (the_target_group_is_hidden, "balancer", 23),
    (no_service_seems_local, "balancer", 113),
    (do_not_disrupt_is_hidden, "work", 27),
    (the_pause_is_hidden, "paused", 98),
    (the_spot_poll_finds_nothing, "undrained", 33),
    (the_spot_poll_finds_nothing, "early", FALSE_WARNING),
    (the_status_poll_finds_nothing, "undrained", 109),
    (no_cycle_surges, "capacity", 7),
    (the_decrement_is_dropped, "leak", 71),
    (no_group_seems_to_have_room, "standby", 71),
]


@pytest.mark.parametrize(
    ("plant", "kind", "known"), FAULTS, ids=[f"{plant.__name__}-{kind}" for plant, kind, _ in FAULTS]
)
def test_a_planted_fault_is_caught(plant, kind, known):
    """The known seed only saves time. If the product or the histories change, the search goes on among its like."""

    def caught(case):
        with pytest.MonkeyPatch.context() as patch:
            plant(patch)
            found = kind in play(*case).judge.breaches
        return found and kind not in play(*case).judge.breaches

    with deployed():
        assert any(map(caught, map(script, range(known, known + 9600, 32)) if isinstance(known, int) else [known]))
