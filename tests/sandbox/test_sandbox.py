"""The sandbox's own promises. This module is also the handler that the Lambda stand-in runs here."""

import base64
import json
import os
import signal
import ssl
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import boto3
import pytest
import urllib3
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from node_drainer.sandbox import Killed, KubeError, binaries, is_ready, until
from node_drainer.sandbox.client import Mirror

PODS = "/api/v1/namespaces/default/pods"
JSON = {"Content-Type": "application/json"}
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def connect(env, cluster="sandbox", secret=None):
    """Reach the cluster as the function does."""
    key, region = env["AWS_ACCESS_KEY_ID"], env["AWS_REGION"]
    url = f"https://sts.{region}.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15"
    request = AWSRequest("GET", url, {"x-k8s-aws-id": cluster})
    SigV4QueryAuth(Credentials(key, secret or env["AWS_SECRET_ACCESS_KEY"]), "sts", region, 60).add_auth(request)
    token = "k8s-aws-v1." + base64.urlsafe_b64encode(request.url.encode()).decode().rstrip("=")
    found = aws(env, "eks").describe_cluster(name="sandbox")["cluster"]
    context = ssl.create_default_context(cadata=base64.b64decode(found["certificateAuthority"]["data"]).decode())
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
    return urllib3.connection_from_url(
        found["endpoint"], ssl_context=context, headers=headers, retries=False, timeout=10
    )


def aws(env, service):
    session = boto3.Session(env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"], region_name=env["AWS_REGION"])
    return session.client(service, endpoint_url=env["AWS_ENDPOINT_URL"])


def cordon(api, name):
    return api.request("PATCH", f"/api/v1/nodes/{name}", body=json.dumps({"spec": {"unschedulable": True}}))


def evict(api, name):
    return api.request("POST", f"{PODS}/{name}/eviction", json={"metadata": {"name": name}}, headers=api.headers | JSON)


def lambda_handler(event, context):
    print("invoked")
    if "node" in event or event.get("detail-type") == "Scheduled Event":
        entries = [{"Source": "node-drainer", "DetailType": kind, "Detail": "{}"} for kind in ("Drain Resume", "Other")]
        aws(os.environ, "events").put_events(Entries=entries)
    if "node" in event:
        cordon(connect(os.environ), event["node"])
    time.sleep(event.get("sleep", 0))
    return {"kind": event.get("detail-type"), "seconds": context.get_remaining_time_in_millis() / 1000} | {
        name: os.environ[name] for name in event.get("env", ())
    }


@pytest.fixture
def lambda_box(box, monkeypatch):
    monkeypatch.setattr(box, "handler", "tests.sandbox.test_sandbox")
    return box


def test_pods_start_where_asked_and_move_under_their_budget_when_drained(box):
    old, new = box.add_group(size=2)
    box.add_deployment("web", 3, on=old.name)
    box.add_stateful_set("db", 1, on=old.name, namespace="shop")
    box.add_daemon_set("logs")
    assert box.add_budget("web", {"app": "web"}, max_unavailable=2)["status"]["disruptionsAllowed"] == 2
    assert len(box.pods_on(old.name)) == 5
    box.kubelet.start_delay = 1
    with box.lowest_ready({"app": "web"}) as lowest:
        box.kubectl("drain", old.name, "--ignore-daemonsets")
    assert lowest.value == 1
    box.until(lambda: sum(map(is_ready, box.pods_on(new.name))) == 5)


def test_a_pod_exits_after_its_delay_or_its_grace_whichever_is_less(box):
    [node] = box.add_group()
    box.kubelet.stop_delay = 600
    [stays], [brief] = box.add_pods(node.name), box.add_pods(node.name, terminationGracePeriodSeconds=1)
    [quick] = box.add_pods(node.name, stop_delay=0.5)
    start = time.monotonic()
    for name in (stays, brief, quick):
        box.kube.delete(f"{PODS}/{name}")
    box.until(lambda: len(box.pods_on(node.name)) < 3)
    assert time.monotonic() - start >= 0.5
    box.until(lambda: [pod["metadata"]["name"] for pod in box.pods_on(node.name)] == [stays])


def test_pods_can_be_never_ready_or_finished(box):
    [node] = box.add_group()
    box.add_deployment("a-sick", 1, ready=False)
    box.add_pods(node.name, name="b-done", phase="Succeeded")
    states = [(pod["status"]["phase"], is_ready(pod)) for pod in box.pods_on(node.name)]
    assert states == [("Running", False), ("Succeeded", False)]


def test_a_stopped_instance_keeps_its_terminating_pods_until_it_boots_again(box):
    machine = box.add_node()
    [pod], boot = box.add_pods(machine.name), box.node(machine.name)["status"]["nodeInfo"]["bootID"]
    box.cloud.set_state(machine.id, "stopped")
    box.kube.delete(f"{PODS}/{pod}")
    time.sleep(0.3)
    assert box.pods_on(machine.name)
    assert not is_ready(box.node(machine.name))
    box.cloud.set_state(machine.id, "running")
    box.until(lambda: not box.pods_on(machine.name))
    assert box.node(machine.name)["status"]["nodeInfo"]["bootID"] != boot


def test_a_launched_instance_joins_with_the_labels_of_its_group(box):
    box.add_group(labels={"pool": "blue"})
    instance, _ = box.cloud.scale_out("workers")
    assert box.node(instance.dns_name)["metadata"]["labels"]["pool"] == "blue"
    box.joining = False
    box.cloud.scale_out("workers")
    assert len(box.kube.list("/api/v1/nodes")) == 2


def test_a_token_needs_the_right_secret_cluster_age_and_group(box):
    api = connect(box.env)
    assert api.request("GET", "/api/v1/nodes").status == 200
    assert api.request("GET", "/api/v1/secrets").status == 403
    assert connect(box.env, cluster="other").request("GET", "/api/v1/nodes").status == 401
    assert connect(box.env, secret="wrong").request("GET", "/api/v1/nodes").status == 401
    box.tokens.groups = []
    assert api.request("GET", "/api/v1/nodes").status == 403
    box.tokens.now = lambda: datetime.now(UTC) + timedelta(minutes=16)
    assert api.request("GET", "/api/v1/nodes").status == 401
    assert [(entry.resource, entry.code) for entry in box.audit()] == [("nodes", 200), ("secrets", 403), ("nodes", 403)]


def test_the_front_fails_a_write_or_loses_only_its_reply(box):
    api, name = connect(box.env), box.add_node().name
    box.front.fail("PATCH", "/nodes/", 503, times=1)
    box.front.lose("PATCH", "/nodes/")
    assert cordon(api, name).status == 503
    assert "unschedulable" not in box.node(name)["spec"]
    with pytest.raises(urllib3.exceptions.ProtocolError):
        cordon(api, name)
    assert box.node(name)["spec"]["unschedulable"]
    cordon(api, name)
    assert [(request.write, request.status) for request in box.front.requests] == [
        (True, 503),
        (True, 200),
        (True, 200),
    ]


@pytest.mark.parametrize(("fault", "error"), [("away", "ProtocolError|SSLError"), ("hang", "ReadTimeoutError")])
def test_the_front_is_out_until_healed(box, fault, error):
    api = connect(box.env)
    api.request("GET", "/api/v1/nodes")
    getattr(box.front, fault)()
    with pytest.raises(urllib3.exceptions.HTTPError, check=lambda raised: type(raised).__name__ in error.split("|")):
        api.request("GET", "/api/v1/nodes", timeout=0.5)
    box.front.heal()
    assert api.request("GET", "/api/v1/nodes").status == 200


def test_a_watch_streams_until_it_is_expired_or_dropped(box):
    api = connect(box.env)

    def watch():
        version = box.kube.get("/api/v1/nodes")["metadata"]["resourceVersion"]
        response = api.request("GET", f"/api/v1/nodes?watch=true&resourceVersion={version}", preload_content=False)
        events = map(json.loads, response.stream(None))
        box.add_node()
        assert next(events)["type"] == "ADDED"
        return events

    events = watch()
    box.front.expire_watches()
    assert [(event["type"], event["object"]["code"]) for event in events] == [("ERROR", 410)]
    events = watch()
    box.front.drop_watches()
    with pytest.raises(urllib3.exceptions.ProtocolError):
        next(events)


def test_the_front_asks_for_patience_or_garbles_a_watch_that_then_goes_on(box):
    api = connect(box.env)
    box.front.fail("GET", "/nodes", 429, times=1, retry_after=3)
    limited, listed = api.request("GET", "/api/v1/nodes"), api.request("GET", "/api/v1/nodes")
    assert (limited.status, limited.headers["Retry-After"]) == (429, "3")
    version = listed.json()["metadata"]["resourceVersion"]
    lines = api.request("GET", f"/api/v1/nodes?watch=true&resourceVersion={version}", preload_content=False).stream(
        None
    )
    assert box.front.garble_watches() >= 1
    box.add_node()
    assert (next(lines)[:6], json.loads(next(lines))["type"]) == (b"<html>", "ADDED")


def test_a_webhook_refuses_the_function_for_the_chosen_pods_and_others_only_if_asked(box):
    api, name = connect(box.env), box.add_node().name
    box.add_pods(name, 2, name="db"), box.add_pods(name, name="db-proxy")
    box.webhook.refuse("evictions", "deletes", code=418, message="a backup is running", names=r"db-\d")
    replies = [evict(api, "db-0"), api.request("DELETE", f"{PODS}/db-0")]
    assert [(reply.status, "a backup is running" in reply.json()["message"]) for reply in replies] == [(418, True)] * 2
    assert evict(api, "db-proxy-0").status == 201
    box.kube.delete(f"{PODS}/db-1")
    box.until(lambda: len(box.pods_on(name)) == 1)
    box.webhook.refuse("deletes", everyone=True)
    with pytest.raises(KubeError, match=r"403.*not now"):
        box.kube.delete(f"{PODS}/db-0")


def test_a_webhook_lags_or_fails_closed_until_it_is_healed_or_reset(box):
    api, name = connect(box.env), box.add_node().name
    box.webhook.lag("nodes", seconds=0.5)
    start = time.monotonic()
    assert (cordon(api, name).status, time.monotonic() - start >= 0.5) == (200, True)
    for undo in (box.webhook.heal, box.reset):
        box.webhook.down("nodes")
        reply = cordon(api, box.add_node().name)
        assert (reply.status, "connection refused" in reply.json()["message"]) == (500, True)
        undo()
        assert cordon(connect(box.env), box.add_node().name).status == 200


def test_a_client_that_hangs_up_on_the_front_cancels_a_write_that_a_webhook_holds(box):
    api, name = connect(box.env), box.add_node().name
    box.webhook.lag("nodes", seconds=30)
    with pytest.raises(urllib3.exceptions.ReadTimeoutError):
        api.request("PATCH", f"/api/v1/nodes/{name}", body='{"spec": {"unschedulable": true}}', timeout=0.5)
    [patch] = box.until(box.audit, 5)
    box.webhook.heal()
    assert (patch.code >= 400, "unschedulable" in box.node(name)["spec"]) == (True, False)


def test_a_rotated_ca_is_in_eks_and_a_legacy_one_fails_strict_checks(box):
    api = connect(box.env)
    box.front.rotate_ca()
    with pytest.raises(urllib3.exceptions.SSLError):
        api.request("GET", "/api/v1/nodes")
    assert connect(box.env).request("GET", "/api/v1/nodes").status == 200
    box.front.rotate_ca(legacy=True)
    with pytest.raises(urllib3.exceptions.SSLError, match="Key Identifier"):
        connect(box.env).request("GET", "/api/v1/nodes")


def test_reset_removes_what_finalizers_hold_and_puts_the_manifest_back(box):
    [node] = box.add_group()
    box.add_pods(node.name, namespace="shop", finalizers=["example.com/hold"])
    box.add_deployment("web", 2)
    box.add_policy(priority=1)
    box.kube.delete(f"{CRDS}/nodecycles.node-drainer.io")
    box.kubectl("delete", "clusterrolebinding", "node-drainer")
    box.reset()
    for path in ("/api/v1/pods", "/api/v1/nodes", "/apis/node-drainer.io/v1alpha1/drainpolicies"):
        box.until(lambda path=path: not box.kube.list(path), timeout=2)
    with pytest.raises(KubeError, match='404 namespaces "shop" not found'):
        box.kube.get("/api/v1/namespaces/shop")
    assert connect(box.env).request("GET", "/apis/node-drainer.io/v1alpha1/nodecycles").status == 200


@contextmanager
def starved(box, program):
    """The program gets no CPU for a while, as on a busy machine. Yields whether it runs again."""
    process, runs = box._plane._processes[program], threading.Event()
    process.send_signal(signal.SIGSTOP)
    timer = threading.Timer(1.5, lambda: (runs.set(), process.send_signal(signal.SIGCONT)))
    timer.start()
    try:
        yield runs
    finally:
        timer.join()


def test_reset_waits_for_a_controller_that_could_still_replace_a_deleted_pod(box):
    box.add_group()
    box.add_deployment("web", 3)
    with starved(box, "kube-controller-manager") as runs:
        box.reset()
        assert runs.is_set()
    assert [box.kube.list(path) for path in ("/api/v1/pods", "/apis/apps/v1/replicasets")] == [[], []]


def test_a_workload_is_made_only_once_the_scheduler_has_seen_the_nodes(box):
    made = []
    with (
        starved(box, "kube-scheduler") as runs,
        closing(Mirror(box.kube, PODS, lambda _: made.append(runs.is_set()))) as pods,
    ):
        pods.start()
        box.add_group(size=2)
        names = box.add_deployment("web", 2)
    assert set(made) == {True}
    assert [pod["metadata"]["name"] for pod in box.kube.list("/api/v1/pods")] == names


def test_an_invocation_sees_the_sandbox_s_environment_and_leaves_ours_alone(lambda_box, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "production")
    before = dict(os.environ)
    runs = [lambda_box.start({"env": ["CLUSTER_NAME"], "sleep": sleep}, shift=5) for sleep in (0, 0.2)]
    for run in runs:
        assert run.result()["CLUSTER_NAME"] == "sandbox"
        assert 10 < run.result()["seconds"] <= 15
    with pytest.raises(KeyError, match="AWS_PROFILE"):
        lambda_box.invoke({"env": ["AWS_PROFILE"]})
    assert dict(os.environ) == before


def test_a_sweep_delivers_its_resumes_once_and_nothing_else(lambda_box):
    assert [result["kind"] for result in lambda_box.sweep()] == ["Drain Resume"]
    assert lambda_box.deliver() == []


def test_a_spawned_invocation_returns_raises_or_is_killed_at_its_timeout(lambda_box):
    run = lambda_box.spawn({"env": ["DRY_RUN"]}, env={"DRY_RUN": "true"})
    assert (run.result(30)["DRY_RUN"], run.log) == ("true", "invoked\n")
    with pytest.raises(KeyError, match="DRY_RUN"):
        lambda_box.spawn({"env": ["DRY_RUN"]}).result(30)
    with pytest.raises(Killed):
        lambda_box.spawn({"sleep": 600}, timeout=0.2).result(30)


@pytest.mark.parametrize(
    ("n", "when", "writes"), [(1, "before", 0), (1, "after", 1), (2, "before", 1), (2, "after", 2), (3, "before", 2)]
)
def test_a_crash_comes_exactly_at_the_chosen_write(lambda_box, n, when, writes):
    name = lambda_box.add_node().name
    with lambda_box.crash_at(n, when) as crash:
        error = lambda_box.spawn({"node": name}).exception(30)
    assert crash.fired == isinstance(error, Killed) == (n < 3)
    assert len(lambda_box.take()) + ("unschedulable" in lambda_box.node(name)["spec"]) == writes


def works_in(link, folder):
    try:
        return os.readlink(link).startswith(str(folder))
    except OSError:
        return False


def test_nothing_outlives_a_killed_sandbox():
    program = "from node_drainer.sandbox import Sandbox\nwith Sandbox() as box: print(box.kubeconfig); input()"
    with subprocess.Popen([sys.executable, "-uc", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        folder = Path(owner.stdout.readline().decode()).parent
        programs = [link for link in Path("/proc").glob("[0-9]*/cwd") if works_in(link, folder)]
        assert len(programs) == 4
        owner.kill()
    until(lambda: not folder.exists() and not any(works_in(link, folder) for link in programs))


def test_a_folder_that_lacks_programs_or_another_platform_is_refused_by_name(monkeypatch, tmp_path):
    monkeypatch.setenv("NODE_DRAINER_BINARIES", str(tmp_path))
    with pytest.raises(RuntimeError, match="lacks etcd, kube-apiserver"):
        binaries.find()
    monkeypatch.delenv("NODE_DRAINER_BINARIES")
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(RuntimeError, match=r"this is Darwin.*NODE_DRAINER_BINARIES"):
        binaries.find()
