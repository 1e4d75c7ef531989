"""`manifest`, `hooks` and `doctor`."""

import json
import re
import subprocess

import pytest
import yaml
from rich.console import Console

from node_drainer.doctor import Finding
from tests.support import ROOT, answers, writes

ODD = "-a b'c\"$(echo d)$${e}%{f}\\: #é"


def test_manifest_prints_the_shipped_objects(run):
    assert run("manifest").stdout == (ROOT / "deploy/kubernetes.yaml").read_text()


def test_the_printed_hook_is_one_that_the_function_answers(cli, box):
    [machine] = box.add_group(hooks={})
    box.add_group("theirs", 0, tagged=False)
    box.add_group("managed", 0, tags={"eks:nodegroup-name": "managed"})

    result = cli("hooks", "--cluster", "sandbox", "--format", "cloudformation")

    assert (writes(box), "left out managed" in result.stderr) == ([], True)
    [resource] = yaml.safe_load(result.stdout)["Resources"].values()
    box.cloud.client("autoscaling").put_lifecycle_hook(**resource["Properties"])
    box.invoke(box.cloud.scale_in(machine.id))
    assert answers(box) == ["CONTINUE"]


def test_the_printed_hook_keeps_a_groups_retention(cli, box):
    box.add_group("keeps", 0, retains=True), box.add_group("plain", 0)

    assert re.findall(r"--default-result=(\w+)", cli("hooks", "--cluster", "sandbox").stdout) == ["ABANDON", "CONTINUE"]


def test_a_shell_passes_an_odd_name_on_whole(run):
    script = run("hooks", f"--group={ODD}", "--timeout", 300, "--region", "eu-west-1").stdout

    seen = subprocess.check_output(["sh", "-c", f"aws() {{ printf '%s\\n' \"$@\"; }}\n{script}"], text=True)

    assert seen.splitlines() == [
        "autoscaling",
        "put-lifecycle-hook",
        f"--auto-scaling-group-name={ODD}",
        "--lifecycle-hook-name=node-drainer",
        "--lifecycle-transition=autoscaling:EC2_INSTANCE_TERMINATING",
        "--heartbeat-timeout=300",
        "--default-result=CONTINUE",
        "--region=eu-west-1",
    ]


def test_cloudformation_keeps_odd_and_similar_names_apart(run):
    names = [ODD, "007", "a-b", "a_b"]

    printed = run("hooks", "--format=cloudformation", *(f"--group={name}" for name in names)).stdout

    resources = yaml.safe_load(printed)["Resources"]
    assert [resource["Properties"]["AutoScalingGroupName"] for resource in resources.values()] == names
    assert all(name.isalnum() and name.isascii() for name in resources)


def test_terraform_gets_no_template_to_expand(run):
    printed = run("hooks", "--format=terraform", f"--group={ODD}").stdout

    assert ("${" in printed, "%{" in printed) == (False, False)
    assert json.loads(printed.splitlines()[1].partition("autoscaling_group_name =")[2]) == ODD


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (["hooks"], 2, "either --cluster"),
        (["hooks", "--group", "a\x1bb"], 2, "control character"),
        (["hooks", "--group", "a", "--hook-name", "a b"], 2, "--hook-name"),
        (["hooks", "--cluster", "typo"], 3, "kubernetes.io/cluster/typo"),
        (["doctor"], 2, "give --cluster"),
        (["doctor", "--cluster", "sandbox", "--context", "typo"], 2, "cannot use the kubeconfig"),
        (["doctor", "--function", "f", "--leftovers"], 2, "function's own settings"),
    ],
)
def test_a_mistake_is_named(cli, args, code, cause):
    result = cli(*args)

    assert (result.exit_code, result.stdout, cause in result.stderr) == (code, "", True)


def test_doctor_fails_with_a_fix_until_the_hook_is_ours(cli, box):
    box.add_group(hooks={"drain-me": 600})

    broken = cli("doctor", "--cluster", "sandbox")
    sound = cli("doctor", "--cluster", "sandbox", "--hook-names", "drain-*", "--json")

    assert (broken.exit_code, "fix: " in broken.stdout, "1 failed" in broken.stdout) == (4, True, True)
    assert (sound.exit_code, json.loads(sound.stdout)["ok"]) == (0, True)


def test_doctor_checks_the_role_and_the_queue_that_it_is_given(cli, box):
    role, queue = "arn:aws:iam::123456789012:role/drainer", "arn:aws:sqs:us-east-1:123456789012:missing"

    result = cli("doctor", "--cluster", "sandbox", "--role-arn", role, "--queue-arn", queue, "--json")

    found = {finding["check"]: finding for finding in json.loads(result.stdout)["findings"]}
    assert "role/drainer" in found["access-entry"]["message"]
    assert found["queue"]["status"] == "fail"


def test_doctor_lists_leftovers(cli, box):
    box.add_group()

    findings = json.loads(cli("doctor", "--cluster", "sandbox", "--leftovers", "--json").stdout)["findings"]

    assert [finding["check"] for finding in findings if finding["status"] == "fail"] == ["leftover-hooks"]


def test_doctor_shows_a_deployed_functions_findings_as_text_and_needs_no_kubeconfig(run, monkeypatch):
    monkeypatch.setattr("node_drainer.doctor.ask_function", lambda _, name: [Finding("rbac", "fail", name, "[b]\x1b")])

    result = run("doctor", "--function", "drainer-prod")

    assert (result.exit_code, "drainer-prod" in result.stdout, r"fix: [b]\x1b" in result.stdout) == (4, True, True)


def test_in_a_narrow_terminal_a_fix_stays_one_line(run, monkeypatch):
    fix = f"aws autoscaling create-or-update-tags --tags ResourceId={'workers' * 20}"
    monkeypatch.setattr("node_drainer.doctor.ask_function", lambda *_: [Finding("group-tags", "fail", "no tag", fix)])
    monkeypatch.setattr("node_drainer.cli.output.Console", lambda **options: Console(**options | {"width": 60}))

    assert fix in run("doctor", "--function", "drainer").stdout
