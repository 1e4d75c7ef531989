import json
from contextlib import redirect_stdout
from io import StringIO
from types import SimpleNamespace

import pytest
import yaml

from tests.cycle.rig import Rig
from tests.support import cordoned

CYCLES = "/apis/node-drainer.io/v1alpha1/nodecycles"


@pytest.fixture
def between_polls(monkeypatch):
    return lambda step: monkeypatch.setattr("node_drainer.cli.following.time", SimpleNamespace(sleep=lambda _: step()))


@pytest.fixture
def sweep(box):
    def sweep(allowed="true"):
        with redirect_stdout(StringIO()):  # The function's metrics are not the command's output.
            box.sweep(env={"ALLOW_REPLACEMENT": allowed})
            box.deliver(env={"ALLOW_REPLACEMENT": allowed})

    return sweep


def test_a_dry_run_prints_what_the_command_would_create(cli, box):
    [machine] = box.add_group(labels={"a": "b", "e": "", "g": "h"})
    options = ["--group", "workers", "-l", "a=b, c!=d,e,!f,g in (h, i)", "--node", machine.name, "--skip-missing"]
    options += ["--concurrency", "25%", "--strategy", "terminatefirst", "--method", "wait", "--ready-pods", "app=cni"]

    printed = box.kube.create(CYCLES, yaml.safe_load(cli("cycle", *options, "--dry-run").stdout))["spec"]
    cli("cycle", *options, "--name", "mine", "--no-follow")

    assert box.kube.get(f"{CYCLES}/mine")["spec"] == printed
    assert [(r["key"], r["operator"], r.get("values", [])) for r in printed["nodeSelector"]["matchExpressions"]] == [
        ("a", "In", ["b"]),
        ("c", "NotIn", ["d"]),
        ("e", "Exists", []),
        ("f", "DoesNotExist", []),
        ("g", "In", ["h", "i"]),
    ]
    assert (printed["concurrency"], printed["strategy"], printed["method"]) == ("25%", "TerminateFirst", "Wait")
    assert (printed["validationOptions"], len(printed["readyPods"])) == ({"skipMissingNamedNodes": True}, 1)


def test_kubectl_takes_a_dry_runs_labels_for_text(cli, box):
    box.add_group(labels={"gpu": "y", "build": "1e3"})

    printed = cli("cycle", "-l", "gpu=y,build=1e3", "--name", "mine", "--dry-run").stdout
    box.kubectl("create", "-f", "-", input=printed)

    selector = box.kube.get(f"{CYCLES}/mine")["spec"]["nodeSelector"]
    assert [each["values"] for each in selector["matchExpressions"]] == [["y"], ["1e3"]]


def test_a_dry_run_lists_the_nodes_and_only_the_outdated_ones_are_replaced(cli, box, between_polls, sweep):
    [old], _ = box.add_group(), box.add_group("others")
    nothing = cli("cycle", "--group", "workers", "--outdated")
    box.cloud.new_template_version("workers")
    new, _ = box.cloud.scale_out("workers")
    box.until(lambda: box.cloud.lifecycle_state(new.id) == "InService")

    every = json.loads(cli("cycle", "--group", "workers", "--dry-run", "--json").stdout)["status"]["nodes"]
    outdated = cli("cycle", "--group", "workers", "--outdated", "--dry-run").stdout
    mistyped = cli("cycle", "--group", "wrokers", "--dry-run")

    assert (nothing.exit_code, "No selected node is outdated" in nothing.stderr) == (0, True)
    assert {node["instanceId"] for node in every} == {old.id, new.id}
    assert (old.id in outdated, "version 1" in outdated, new.id in outdated) == (True, True, False)
    assert (mistyped.exit_code, 'no group "wrokers"' in mistyped.stderr, box.kube.list(CYCLES)) == (3, True, [])
    between_polls(sweep)
    assert cli("cycle", "--group", "workers", "--outdated").exit_code == 0
    assert [box.cloud.lifecycle_state(each.id) for each in (old, new)] == [None, "InService"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "say which nodes"),
        (["--group", "workers", "--selector", ""], "in the selector ''"),
        (["--selector", "a=b=c"], "cannot read 'a=b=c'"),
        (["--node", "n", "--concurrency", "0"], "--concurrency is '0'"),
        (["--node", "n", "--name", "Bad_Name"], "--name is 'Bad_Name'"),
        (["--node", "n", "--name", "a" * 254], "--name is 'aaa"),
        (["--group", ""], "--group is empty"),
    ],
)
def test_a_mistake_is_named(run, args, cause):
    result = run("cycle", *args, "--dry-run")

    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_a_cycle_is_followed_to_its_end_and_shows_in_status(cli, box, between_polls, sweep):
    [old] = box.add_group()
    between_polls(sweep)

    result = cli("cycle", "--group", "workers", "--name", "refresh", "--json")

    states = [json.loads(line) for line in result.stdout.splitlines()]
    assert list(dict.fromkeys(state["phase"] for state in states)) == ["Pending", "Running", "Succeeded"]
    assert (result.exit_code, states[-1]["done"], box.cloud.lifecycle_state(old.id)) == (0, 1, None)
    assert cli("status").stdout.splitlines()[-1].split()[:3] == ["refresh", "Succeeded", "1/1"]


def test_method_wait_waits_for_a_pod_that_asks_to_stay_and_for_none_that_the_drain_leaves(cli, box):
    [old], rig = box.add_group(), Rig(box)
    asks = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    box.add_pods(old.name, name="runner", annotations=asks), box.add_daemon_set("agent", annotations=asks)
    box.add_pods(old.name, name="lapsed", annotations={"karpenter.sh/do-not-disrupt": "1s"})

    cli("cycle", "--group", "workers", "--method", "wait", "--name", "roll", "--no-follow")
    rig.until_step("AwaitingPods"), rig.sweep()

    assert (rig.status()["message"].count("asks to stay"), "runner-0" in rig.status()["message"]) == (1, True)
    assert not cordoned(box, old)
    box.kube.delete("/api/v1/namespaces/default/pods/runner-0", gracePeriodSeconds=0)
    assert rig.finish()["phase"] == "Succeeded"


def test_a_cycle_that_fails_fails_the_command_with_its_reason(cli, box, between_polls, sweep):
    box.add_group()
    between_polls(lambda: sweep(allowed="false"))

    result = cli("cycle", "--group", "workers", env={"TTY_COMPATIBLE": "1", "TERM": "xterm"})

    assert (result.exit_code, "AllowReplacement" in result.stdout, "━" in result.stdout) == (4, True, True)


def test_following_ends_when_the_cycle_is_deleted(cli, box, between_polls):
    between_polls(lambda: box.kube.delete(f"{CYCLES}/short"))

    result = cli("cycle", "--group", "workers", "--name", "short")

    assert (result.exit_code, "was deleted" in result.stderr) == (3, True)
