"""Each check passes on a good set-up and fails on a broken one."""

import shlex

import pytest

from node_drainer.doctor import Finding, examine, leftovers
from tests.deploy.template import granted, source
from tests.support import sample, stuck_pod, untouched, writes

ROLE = "arn:aws:iam::123456789012:role/node-drainer"
ENTRY = {"clusterName": "sandbox", "principalArn": ROLE}
CHECKS = [
    "reachability",
    "authentication-mode",
    "rbac",
    "access-entry",
    "group-tags",
    "required-tag",
    "lifecycle-hooks",
    "versions",
    "queue",
    "concurrency",
    "policies",
    "pause",
    "surge",
    "load-balancers",
    "budgets",
    "etcd",
]


def inside(box, **env):
    reply = box.invoke(sample("doctor"), env={"ROLE_ARN": ROLE} | env)
    return [Finding(**found) for found in reply["findings"]]


def faults(findings):
    assert list(dict.fromkeys(found.check for found in findings)) in (
        CHECKS,
        [*CHECKS, "aws-reads", "aws-writes", "polls", "dry-run"],
    )
    assert all(found.fix for found in findings if found.status != "ok")
    return [found for found in findings if found.status != "ok"]


def summary(findings):
    return [(found.check, found.status) for found in faults(findings)]


def set_mode(box, mode):
    box.cloud.add_cluster("sandbox", box.front.url, box.front.ca_base64, authentication_mode=mode)


def add_entry(box, *groups):
    box.cloud.client("eks").create_access_entry(**ENTRY, kubernetesGroups=groups or ["node-drainer"])


def set_aws_auth(box, roles):
    meta = {"name": "aws-auth", "namespace": "kube-system"}
    box.kube.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {"mapRoles": roles}})


def add_queue(box, timeout):
    box.cloud.client("sqs").create_queue(QueueName="notices", Attributes={"VisibilityTimeout": str(timeout)})
    return "arn:aws:sqs:us-east-1:123456789012:notices"


def add_master(box, name, clusters=("main", "events")):
    labels, tags = {"node-role.kubernetes.io/control-plane": ""}, {"k8s.io/role/control-plane": "1"}
    [machine] = box.add_group(name, labels=labels, tags=tags)
    for app in ["kube-apiserver", *(f"etcd-manager-{cluster}" for cluster in clusters)]:
        box.add_pods(machine.name, name=app, namespace="kube-system", labels={"k8s-app": app})
    return machine


def test_a_good_set_up_passes_in_a_dry_run_with_only_the_roles_rights_and_no_write(box):
    [machine] = box.add_group(tags={"drain-me": ""})
    box.add_pods(machine.name, 2)
    box.add_budget("loose", {"app": "pod"}, min_available=1)
    box.add_budget("idle", {"app": "none"}, min_available=1)
    box.add_policy()
    add_entry(box)
    queue = add_queue(box, source()["Resources"]["Function"]["Properties"]["Timeout"])

    assert summary(inside(box, DRY_RUN="true", QUEUE_ARN=queue, REQUIRED_TAG="drain-me")) == [("dry-run", "warn")]

    called = {f"{call.service}:{call.operation}" for call in box.cloud.calls}
    assert {"sqs:GetQueueAttributes"} < called <= granted(DryRun=True, QueueArn=queue)
    assert {getattr(write, "path", write) for write in writes(box)} == {
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    }


def test_from_outside_only_the_unknown_role_is_left_open(box, operator):
    box.add_group()
    assert summary(examine(*operator(), as_function=False)) == [("access-entry", "warn")]


def test_an_unreachable_cluster_is_tried_once_and_hides_nothing_in_aws(box):
    box.add_group(hooks={})
    add_entry(box)
    box.front.fail("*", "", 503)

    findings = inside(box)

    failed = {found.check: found for found in faults(findings) if found.status == "fail"}
    assert list(failed) == ["reachability", "lifecycle-hooks"]
    assert "SubnetIds" in failed["reachability"].fix
    assert ("rbac", "warn") in summary(findings)
    assert len(box.front.requests) == 1


def test_a_wrong_cluster_name_is_named(box):
    failed = [found for found in inside(box, CLUSTER_NAME="other") if found.status == "fail"]
    assert [found.check for found in failed] == ["reachability", "authentication-mode", "access-entry"]
    assert all("no cluster other" in found.message for found in failed)


def test_a_role_that_the_cluster_refuses_is_told_to_get_an_access_entry(box):
    box.front.fail("*", "", 401)
    reach, _, entry, *_ = faults(inside(box))
    assert (reach.status, entry.check, entry.status) == ("fail", "access-entry", "fail")
    assert ROLE in reach.fix
    assert entry.fix.startswith("aws eks create-access-entry")


def test_an_access_entry_without_our_group_fails_and_its_fix_keeps_the_other_groups(box):
    add_entry(box, "viewers")
    [found] = faults(inside(box))
    assert (found.check, found.status) == ("access-entry", "fail")
    assert found.fix.endswith("--kubernetes-groups node-drainer viewers")


def test_a_cluster_without_access_entries_needs_the_role_in_aws_auth(box, operator):
    def look():
        return examine(*operator(role_arn=ROLE), as_function=False)

    set_mode(box, "CONFIG_MAP")
    assert summary(look()) == [("authentication-mode", "fail"), ("access-entry", "fail")]
    set_aws_auth(box, f"[{{rolearn: {ROLE}-other, groups: [node-drainer]}}]")
    mapping = faults(look())[1].fix.partition("aws-auth: ")[2]
    set_aws_auth(box, "not a list")
    assert "mapRoles" in faults(look())[1].message

    set_aws_auth(box, f"- {mapping}")

    assert faults(look()) == faults(inside(box)) == []
    set_mode(box, "API")
    assert summary(look()) == [("access-entry", "fail")]


def test_kops_behind_a_load_balancer_with_another_certificate_is_told_to_use_port_8443(box):
    clusters_own = box.front.ca_base64
    box.front.rotate_ca()

    reach, *_ = faults(inside(box, CLUSTER_ENDPOINT=box.front.url, CLUSTER_CA=clusters_own))

    assert (reach.check, reach.status, "port 8443" in reach.fix) == ("reachability", "fail", True)


@pytest.mark.parametrize(
    ("operation", "check"),
    [
        ("DescribeAutoScalingInstances", "aws-reads"),
        ("DescribeLaunchTemplates", "aws-reads"),
        ("DescribeCluster", "reachability"),
        ("DescribeSpotInstanceRequests", "polls"),
        ("DescribeInstanceStatus", "polls"),
    ],
)
def test_a_read_that_the_role_lacks_is_named(box, operation, check):
    add_entry(box), box.add_group()
    box.cloud.fail(operation, "AccessDenied")

    [found] = [found for found in faults(inside(box, ALLOW_REPLACEMENT="true")) if found.check == check]

    assert (found.status, operation in found.message, "map " in found.fix) == ("fail", True, False)


def test_kops_is_asked_nothing_about_eks(box):
    assert faults(inside(box, CLUSTER_ENDPOINT=box.front.url, CLUSTER_CA=box.front.ca_base64)) == []
    assert {call.service for call in box.cloud.calls} & {"autoscaling", "eks"} == {"autoscaling"}


def test_from_outside_a_cluster_that_eks_does_not_know_may_be_kops(box, operator):
    box.add_group(size=0, tagged=False, tags={"kubernetes.io/cluster/k8s.example.com": "owned"})
    findings = examine(*operator(cluster_name="k8s.example.com", role_arn=ROLE), as_function=False)
    assert summary(findings) == [("authentication-mode", "warn"), ("access-entry", "warn")]


def test_a_role_outside_the_group_is_told_so_once(box):
    box.tokens.groups = ["others"]
    [found] = [found for found in faults(inside(box)) if found.check == "rbac"]
    assert (found.status, "none of the manifest's rights" in found.message) == ("fail", True)


def test_one_missing_right_is_named_from_inside_and_outside(box, operator):
    add_entry(box)
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/node-drainer"
    rules = box.kube.get(path)["rules"]
    box.kube.patch(path, {"rules": [rule for rule in rules if rule["resources"] != ["nodes/status"]]})

    [within] = box.until(lambda: faults(inside(box)))
    [without] = faults(examine(*operator(role_arn=ROLE), as_function=False))

    assert within.message.startswith("the function may not patch nodes/status")
    assert without.message.startswith("group node-drainer may not patch nodes/status")


def test_an_unreadable_policy_is_named(box):
    # The API server lets such a policy in only under another release's CRD.
    policy = {"metadata": {"name": "nights"}, "spec": {"drain": {"onTimeout": "Sleep"}}}
    box.front.fail("GET", "drainpolicies", 200, body={"metadata": {}, "items": [policy]})
    [found] = faults(inside(box))
    assert (found.check, found.status) == ("policies", "fail")
    assert "nights" in found.message


def test_a_group_with_our_nodes_and_no_tag_fails_until_its_fix_is_applied(box):
    box.add_group("odd name", tagged=False)
    box.add_group("strangers", tagged=False, join=False, hooks={})
    [found] = faults(inside(box))
    assert (found.check, found.status) == ("group-tags", "fail")

    tag = dict(pair.split("=") for pair in shlex.split(found.fix)[-1].split(","))
    box.cloud.client("autoscaling").create_or_update_tags(Tags=[tag | {"PropagateAtLaunch": True}])

    assert faults(inside(box)) == []


def test_another_clusters_group_gets_no_command_to_change_it(box, operator):
    box.add_group(hooks={"node-drainer": 60})
    box.cloud.add_cluster("staging", box.front.url, box.front.ca_base64)
    staging = operator(cluster_name="staging")

    for findings in (examine(*staging, as_function=False), leftovers(*staging)):
        [found] = [found for found in findings if found.status == "fail"]
        assert "belongs to cluster sandbox" in found.message
        assert ("--context" in found.fix, "aws " in found.fix) == (True, False)


def test_nodes_that_ec2_does_not_know_suggest_the_wrong_region(box):
    box.cloud.forget(box.add_node().id)
    assert summary(inside(box)) == [("group-tags", "fail")]


def test_a_required_tag_fails_when_no_node_has_it_and_warns_when_some_lack_it(box):
    box.add_group("left-out", hooks={})
    assert summary(inside(box, REQUIRED_TAG="drain-me")) == [("required-tag", "fail")]
    box.add_group("canary", tags={"drain-me": ""})
    assert summary(inside(box, REQUIRED_TAG="drain-me")) == [("required-tag", "warn")]


def test_each_missing_short_or_abandoning_hook_is_named(box):
    box.add_group("a-foreign", 0, hooks={}, launch_hooks={"node-drainer-launch": 600})
    box.add_group("b-tiny", 0, hooks={"node-drainer": 60})
    box.add_group("c-short", 0, hooks={"node-drainer": 599})
    box.add_group("d-abandons", 0, hooks={})
    box.cloud.client("autoscaling").put_lifecycle_hook(
        AutoScalingGroupName="d-abandons",
        LifecycleHookName="node-drainer",
        LifecycleTransition="autoscaling:EC2_INSTANCE_TERMINATING",
        HeartbeatTimeout=900,
        DefaultResult="ABANDON",
    )

    found = faults(inside(box))

    assert [(f.check, f.status) for f in found] == [("lifecycle-hooks", s) for s in ("fail", "fail", "warn", "warn")]
    assert all(f"group {letter}-" in f.message for letter, f in zip("abcd", found, strict=True))
    assert found[1].fix.endswith("--heartbeat-timeout=600 --default-result=CONTINUE")
    assert found[3].fix.endswith("--heartbeat-timeout=900 --default-result=CONTINUE")


def test_another_drainers_hook_is_named_with_its_delay(box):
    box.add_group(hooks={"node-drainer": 600, "workers-NTHLifecycleHook": 300})

    [found] = faults(inside(box))

    assert (found.status, "workers-NTHLifecycleHook" in found.message, "300 s" in found.message) == ("warn", True, True)


def test_a_group_that_retains_its_instances_on_abandon_keeps_that_default(box):
    box.add_group(hooks={}, retains=True)
    hook = {"AutoScalingGroupName": "workers", "LifecycleHookName": "node-drainer", "DefaultResult": "ABANDON"}
    hook |= {"LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
    box.cloud.client("autoscaling").put_lifecycle_hook(**hook, HeartbeatTimeout=300)

    assert [found.fix.split()[-2:] for found in faults(inside(box))] == [
        ["--heartbeat-timeout=600", "--default-result=ABANDON"]
    ]


def test_the_role_is_proved_to_publish_and_to_answer_and_a_hook_that_waits_is_left_waiting(box):
    [machine] = box.add_group()
    box.cloud.scale_in(machine.id), box.take()

    assert faults(inside(box)) == []
    assert (box.cloud.answers, box.cloud.heartbeats, box.take(), untouched(box, machine)) == ([], [], [], True)

    for operation in ("PutEvents", "CompleteLifecycleAction", "RecordLifecycleActionHeartbeat"):
        box.cloud.heal(), box.cloud.fail(operation, "AccessDenied")
        [found] = faults(inside(box))
        assert (found.check, found.status, f"{operation} was denied" in found.message) == ("aws-writes", "fail", True)


def test_a_policy_that_matches_no_node_and_two_that_tie_are_warnings(box):
    box.add_node(labels={"pool": "a"}), box.add_node(labels={"pool": "b"})
    for name, pool in (("first", "a"), ("second", "a"), ("apart", "b"), ("typo", "c")):
        box.add_policy(name, nodeSelector={"matchLabels": {"pool": pool}})
    box.add_policy("rest", priority=-1), box.add_policy("outranked", priority=-1)

    assert [(found.status, found.message.partition(",")[0]) for found in faults(inside(box))] == [
        ("warn", "DrainPolicy typo matches no node"),
        ("warn", "DrainPolicies first and second tie on priority for 1 nodes"),
    ]


def test_a_disrupted_zone_hides_only_its_own_nodes(box):
    box.add_group("cut-off", zones=["us-east-1b"]), box.add_group("untagged", tagged=False)
    box.cloud.disrupt_zone("us-east-1b")

    unread, untagged = (found for found in faults(inside(box)) if found.check == "group-tags")

    assert (unread.status, "us-east-1b" in unread.message) == ("warn", True)
    assert (untagged.status, untagged.message.startswith("group untagged")) == ("fail", True)


def test_groups_that_another_drainer_serves_need_no_hook_or_tag(box):
    box.add_group("managed", 0, hooks={"Terminate-LC-Hook": 1800}, tags={"eks:nodegroup-name": "managed"})
    box.add_group("theirs", hooks={}, tagged=False, labels={"drainer": "other"})
    box.add_policy(enabled=False, nodeSelector={"matchLabels": {"drainer": "other"}})
    assert faults(inside(box)) == []


def test_a_queue_that_is_too_quick_missing_or_misnamed_fails(box):
    arn = add_queue(box, 149)
    for given, why in [(arn, "149 s"), (f"{arn}-gone", "GetQueueUrl"), ("notices", "not a queue's ARN")]:
        [found] = faults(inside(box, QUEUE_ARN=given))
        assert (found.check, found.status) == ("queue", "fail")
        assert why in found.message


def test_a_new_accounts_concurrency_quota_is_too_small(box):
    box.cloud.concurrency_limit = 10
    assert summary(inside(box)) == [("concurrency", "warn")]


def test_the_pool_must_hold_what_the_template_asks_to_reserve(box, monkeypatch):
    assert "four for each node" in source()["Parameters"]["ReservedConcurrency"]["Description"]
    monkeypatch.setattr("node_drainer.doctor.function._SMALLEST_POOL", 1)
    box.add_group(size=2, join=False)
    box.cloud.concurrency_limit = 8
    assert "until 9 are unreserved" in faults(inside(box))[0].fix


def test_a_denied_call_fails_only_its_own_check(box):
    box.cloud.fail("GetAccountSettings", "AccessDenied")
    [found] = faults(inside(box))
    assert (found.check, found.status) == ("concurrency", "fail")
    assert "lambda:GetAccountSettings was denied" in found.message


def test_a_reply_that_breaks_a_check_hides_no_other(box):
    box.front.fail("POST", "accessreviews", 200, body={"surprise": True})
    assert summary(inside(box)) == [("rbac", "fail"), ("surge", "fail")]  # These two ask for access reviews.


def test_a_budget_that_may_be_shut_on_purpose_is_a_warning_and_a_broken_one_fails(box):
    machine = box.add_node()
    stuck_pod(box, machine, "all-needed")
    box.add_pods(machine.name, name="bare")
    box.add_budget("uncounted", {"app": "bare"}, max_unavailable=1)
    box.add_pods(machine.name, 2, name="shared")
    for name in ("one", "two"):
        box.add_budget(name, {"app": "shared"}, min_available=1)

    found = faults(inside(box))

    assert [(f.check, f.status) for f in found] == [("budgets", "warn"), ("budgets", "fail"), ("budgets", "fail")]
    for f, name in zip(found, ["default/all-needed", "default/uncounted", "default/one, default/two"], strict=True):
        assert name in f.message


def test_etcd_warns_with_one_member_passes_with_three_and_fails_when_one_is_down(box):
    first = add_master(box, "master-1a", ["main"])
    assert summary(inside(box)) == [("etcd", "warn")]
    others = [add_master(box, name, ["main"]) for name in ("master-1b", "master-1c")]
    assert faults(inside(box)) == []

    box.set_ready(first.name, False)

    found = faults(inside(box))
    assert {(f.check, f.status) for f in found} == {("etcd", "fail")}
    assert {f.message.split()[1] for f in found} == {machine.name for machine in others}


@pytest.mark.parametrize(
    ("clusters", "status", "message"),
    [
        (["main"], "fail", 'autoScalingGroups[master-1b]: Forbidden: must have a member in etcd cluster "main"'),
        ([], "warn", "no etcd pod is seen"),
    ],
)
def test_a_control_plane_group_without_an_etcd_member_is_reported(box, clusters, status, message):
    add_master(box, "master-1a", clusters)
    add_master(box, "master-1b", [])
    first = faults(inside(box))[0]
    assert (first.check, first.status) == ("etcd", status), first.message
    assert first.message.startswith(message)
