"""`audit`: what it finds, the policy files that it reads, and the budgets that it prints."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from node_drainer.audit import checks
from node_drainer.cli import yaml_files
from node_drainer.kube import decode
from node_drainer.model.clock import stamp
from node_drainer.model.cluster import Node, Pod, Workload
from node_drainer.model.errors import BadInput
from node_drainer.plan.inventory import Inventory
from node_drainer.policy.drain_policy import Policies
from node_drainer.sandbox import balancer
from tests.serving.support import PODS, add_job

MAIN = {"name": "main", "image": "pretend"}
PROBED = MAIN | {"readinessProbe": {"tcpSocket": {"port": 80}}}
POLICY = """\
apiVersion: node-drainer.io/v1alpha1
kind: DrainPolicy
metadata:
  name: tried  # Zürich
spec:
  drain:
    surge: {enabled: false}
    rules:
  voluntary:
    window: {start: 09:00, end: 16:00}
"""


def found(result):
    return [(each["workload"], each["check"], each["status"]) for each in json.loads(result.stdout)["findings"]]


def test_audit_names_what_a_drain_can_hurt_worst_first_and_leaves_the_rest_out(cli, box):
    first = box.add_node()
    box.add_deployment("together", 2)
    managed = box.add_node(labels={"eks.amazonaws.com/nodegroup": "a", "eks.amazonaws.com/capacityType": "ON_DEMAND"})
    box.add_deployment("cluster-autoscaler", 1, namespace="kube-system")
    box.add_stateful_set("db", 1)
    box.add_daemon_set("agent", terminationGracePeriodSeconds=600)
    box.add_stateful_set("pinned", 1), box.add_budget("pinned", {"app": "pinned"}, min_available=1)
    box.add_deployment("strict", 1), box.add_budget("strict", {"app": "strict"}, max_unavailable=0)
    box.add_deployment("twice", 1), [box.add_budget(name, {"app": "twice"}, max_unavailable=1) for name in "ab"]
    [slow] = box.add_deployment("slow", 1, on=first.name, terminationGracePeriodSeconds=300)
    box.kube.patch(f"{PODS}/{slow}/status", {"status": {"startTime": stamp(datetime.now(UTC) - timedelta(seconds=99))}})
    box.add_pods(first.name, name="bare")
    add_job(box, "once", backoffLimit=0), add_job(box, "retried")
    box.add_deployment("api", 1, on=first.name), box.add_service("api", {"app": "api"})
    box.add_stateful_set("scraped", 1)
    box.add_service("scraped", {"app": "scraped"}, ports=[{"name": "metrics", "port": 80}])
    box.add_deployment("web", 1, on=managed.name, containers=[PROBED]), box.add_service("web", {"app": "web"})
    box.add_deployment(
        "edge", 1, on=first.name, containers=[PROBED | {"lifecycle": {"preStop": {"sleep": {"seconds": 9}}}}]
    )
    box.add_service("edge", {"app": "edge"}, type="LoadBalancer")
    box.kube.apply(balancer._BINDINGS)
    binding = {"apiVersion": "elbv2.k8s.aws/v1beta1", "kind": "TargetGroupBinding", "metadata": {"name": "web"}}
    binding["spec"] = {"serviceRef": {"name": "web"}, "targetType": "ip"}
    box.kubectl("wait", "--for=condition=Established", "crd/targetgroupbindings.elbv2.k8s.aws")
    box.kube.create("/apis/elbv2.k8s.aws/v1beta1/namespaces/default/targetgroupbindings", binding)
    box.kubectl("delete", "crd", "drainpolicies.node-drainer.io")

    result = cli("audit", "--json")

    assert found(result)[:4] == [
        ("Pod default/bare-0", "no-controller", "fail"),
        ("StatefulSet default/db", "single-replica", "fail"),
        ("Deployment default/twice", "budgets-overlap", "fail"),
        ("StatefulSet default/pinned", "budget-never-opens", "fail"),
    ]
    assert sorted(found(result)[4:]) == [
        ("Deployment default/api", "no-readiness-probe", "warn"),
        ("Deployment default/slow", "grace-over-spot", "warn"),
        ("Deployment default/slow", "start-over-spot", "warn"),
        ("Deployment default/strict", "budget-never-opens", "warn"),
        ("Deployment default/together", "one-node", "warn"),
        ("Deployment default/web", "no-prestop", "warn"),
        ("Deployment default/web", "no-readiness-gate", "warn"),
        ("Deployment default/web", "not-surged-by-eks", "warn"),
        ("Job default/once", "work-lost", "warn"),
        ("StatefulSet default/scraped", "single-replica", "warn"),
    ]
    drainers = [each["name"] for each in json.loads(result.stdout)["drainers"]]
    assert (result.exit_code, drainers) == (4, ["cluster-autoscaler", "an EKS managed node group"])
    assert (box.cloud.calls, "fix: add a readinessProbe" in cli("audit").stdout) == ([], True)
    assert [cli("audit", "-n", name).exit_code for name in ("kube-system", "kube-sytem", "")] == [0, 3, 2]


def test_audit_judges_each_node_by_who_drains_it_and_by_a_policy_that_is_not_applied(cli, box, lacking, tmp_path):
    ours, theirs = box.add_node(), box.add_node(labels={"karpenter.sh/nodepool": "a"})
    box.add_deployment("ours", 1, on=ours.name), box.add_deployment("theirs", 1, on=theirs.name)
    (path := tmp_path / "policy.yaml").write_text(POLICY)

    assert found(cli("audit", "--json")) == [("Deployment default/theirs", "single-replica", "fail")]
    assert "since surge is off in DrainPolicy tried" in cli("audit", "--policy", path).stdout
    for resource in ("drainpolicies", "deployments", "services"):
        with lacking(resource):
            result = cli("audit")
        assert (result.exit_code, result.stdout, f"{resource} is forbidden" in result.stderr) == (1, "", True)


def test_the_printed_budgets_apply_keep_each_minimum_under_kubectl_drain_and_let_it_finish(cli, box):
    machine = box.add_node()
    box.add_deployment("ten", 4, labels={"app": "ten", "tier": "1e3"})
    box.add_deployment("scaled", 8)
    box.kubectl("autoscale", "deployment", "scaled", "--min=2", "--max=9")
    box.add_stateful_set("y", 2), box.add_budget("y", {"app": "another"}, min_available=1)
    box.add_deployment("broken", 2, ready=False)
    box.add_deployment("web", 2, labels={"app": "web"})
    box.add_deployment("web-canary", 2, labels={"app": "web", "track": "canary"})
    box.add_deployment("single", 1)
    box.add_pods(machine.name, 2, name="db", owner={"apiVersion": "a.io/v1", "kind": "Db", "name": "db", "uid": "1"})
    box.add_node()
    box.kubectl("cordon", machine.name)
    box.kubectl("scale", "deployment", "ten", "--replicas=10")
    box.kubectl("rollout", "status", "deployment", "ten")

    result = cli("audit", "--budgets")
    box.kubectl("apply", "--validate=strict", "-f", "-", input=result.stdout)

    spare = {each["metadata"]["name"]: each["spec"]["maxUnavailable"] for each in yaml.safe_load_all(result.stdout)}
    assert spare == {"ten": 2, "scaled": 1, "y-statefulset": 1, "broken": 1, "web": 1, "web-canary": 1}
    assert ("Db default/db gets no budget" in result.stderr, cli("audit", "--budgets").stdout) == (True, "")
    # After the budgets were written, a hook's Job takes a workload's labels, and the autoscaler scales down.
    add_job(box, "migrate", {"app": "web"})
    box.kubectl("scale", "deployment", "scaled", "--replicas=2")
    box.until(lambda: len(box.kube.list(PODS, labelSelector="app=scaled")) == 2)
    # If its controller never sees a StatefulSet's pod exit, a budget counts the new one as evicted for two minutes.
    box.kubelet.start_delay, box.kubelet.stop_delay = 1, 2
    with (
        box.lowest_ready({"app": "ten"}) as ten,
        box.lowest_ready({"app": "scaled"}) as scaled,
        box.lowest_ready({"app": "y"}) as stateful,
        box.lowest_ready({"track": "canary"}) as canary,
    ):
        box.kubectl("drain", machine.name, "--timeout=60s")
    assert ([ten.value, scaled.value, stateful.value, canary.value], box.pods_on(machine.name)) == ([8, 1, 1, 1], [])


@pytest.mark.parametrize(
    ("zones", "rule", "warned"),
    [
        ("aaa", {}, True),
        ("aaa", {"nodeTaintsPolicy": "Honor"}, False),
        ("aaa", {"whenUnsatisfiable": "ScheduleAnyway"}, False),
        ("aab", {"topologyKey": "zone"}, True),
        ("aabb", {"topologyKey": "zone"}, False),
        ("aaa", {"maxSkew": 6}, False),
    ],
)
def test_audit_warns_of_a_spread_that_would_keep_replacements_pending(zones, rule, warned):
    now = datetime.now(UTC)
    nodes = {n: Node(n, n, now, n, labels={"host": n, "zone": zone}) for n, zone in zip("wxyz", zones, strict=False)}
    rules = [{"topologyKey": "host", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | rule]
    meta = {"namespace": "default", "resourceVersion": "1", "creationTimestamp": stamp(now)}
    meta["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web", "controller": True}]
    raw = (
        {
            "metadata": meta | {"name": f"web-{index}", "uid": str(index)},
            "spec": {"nodeName": node, "topologySpreadConstraints": rules},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        }
        for index, node in enumerate([*nodes] * 2)
    )

    findings = checks.findings(Inventory(now, Policies(), nodes, [*map(decode.pod, raw)], [], [], {}, {}), {})

    assert [(each.check, each.status) for each in findings] == [("strict-spread", "warn")] * warned


@pytest.mark.parametrize(
    ("labels", "expected"), [({"eks.amazonaws.com/nodegroup": "a"}, ["not-surged-by-eks"]), ({}, [])]
)
def test_audit_warns_of_a_single_replica_that_a_managed_node_groups_update_would_evict(labels, expected):
    now, key = datetime.now(UTC), "Deployment default/web"
    pod = Pod(
        "default",
        "web-1",
        "1",
        now,
        "a",
        {"app": "web", "pod-template-hash": "x"},
        "ReplicaSet",
        workload=key,
        probed=True,
    )
    nodes, workloads = {"a": Node("a", "a", now, "i-a", labels=labels)}, {key: Workload(key, 1, max_surge=1)}
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    service = decode.service({"metadata": {"uid": "s", "namespace": "default", "name": "web"}, "spec": spec})

    findings = checks.findings(Inventory(now, Policies(), nodes, [pod], [], [service], workloads, {}), {})

    assert [finding.check for finding in findings] == expected


def read(tmp_path, content):
    (path := tmp_path / "policy.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return yaml_files.read_policies(path)


def test_a_policy_file_reads_the_same_however_it_was_saved(tmp_path):
    [clean] = read(tmp_path, POLICY)
    windows = POLICY.replace("\n", "\r\n")
    item = yaml.safe_load(POLICY.replace("16:00", "'16:00'"))
    item["metadata"] |= {"creationTimestamp": datetime.now(UTC), "annotations": {"a": "b"}}
    listed = {"apiVersion": "v1", "kind": "List", "items": [item], "metadata": {"resourceVersion": ""}}

    for saved in (
        windows,
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        f"---\n# Source: chart\n---\n{POLICY}---\n",
        yaml.safe_dump(listed),
        json.dumps(listed, default=str, indent=4),
    ):
        assert read(tmp_path, saved) == [clean]
    assert [each.name for each in read(tmp_path, f"{POLICY}---\n{POLICY.replace('tried', 'b')}")] == ["tried", "b"]
    assert (clean.spec.drain.surge.enabled, clean.spec.voluntary.window.end) == (False, "16:00")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (POLICY.replace("surge", "serge"), "spec.drain.serge: "),
        (POLICY.replace("spec", "sepc"), "sepc: "),
        (POLICY.replace("rules:", "rules: [{namespace: a}]"), "spec.drain.rules.0.namespace: "),
        (POLICY.replace("rules:", "timeout_seconds: 5"), "spec.drain.timeout_seconds: "),
        (POLICY + "---\n" + POLICY.replace("rules:", "timeoutSeconds: 10m"), "object 2 .* spec.drain.timeoutSeconds: "),
        (POLICY.replace("false", "'false'"), "spec.drain.surge.enabled: "),
        (POLICY.replace("name:", "nom:"), "metadata.name: "),
        (POLICY.replace("    rules", "\trules"), "is not YAML: .* line 8"),
        (POLICY.encode("cp1252"), "is not YAML"),
        ("just words", "object 1 "),
        ("", "has no DrainPolicy"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_a_bad_policy_file_is_refused_with_the_path_of_the_field(tmp_path, content, words):
    with pytest.raises(BadInput, match=words):
        read(tmp_path, content)
