"""The good run of the default demo is in test_package.py."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from node_drainer.sandbox import binaries, until

DEMO = [Path(sys.executable).with_name("node-drainer"), "demo"]


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr("node_drainer.cli.demo.stage.Stage.start_and_stop", (0, 0))
    monkeypatch.setattr("node_drainer.cli.demo.compare.START_SECONDS", 1)
    monkeypatch.setattr("node_drainer.cli.demo.stuck.TIMEOUT", 1)


@pytest.mark.parametrize(("scenario", "cause"), [("drain", "was not drained"), ("cycle", "the sweep failed")])
def test_the_demo_fails_when_the_function_does(run, shared, quick, scenario, cause):
    shared.kube.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/node-drainer")

    result = run("demo", scenario, env={"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "200"})

    assert (result.exit_code, cause in result.stdout, "forbidden" in result.stdout) == (4, True, True)


def test_the_comparison_shows_an_outage_under_kubectl_and_none_under_the_function(run, shared, quick):
    result = run("demo", "compare")

    assert result.exit_code == 0, result.output
    kept = re.findall(r"fewer than (\d) Ready for [\d.]+ s +always at least \1 Ready", result.stdout)
    assert (kept, shared.kube.list("/apis/node-drainer.io/v1alpha1/drainpolicies")) == (["6", "1"], [])


def test_the_comparison_fails_when_the_function_lets_a_workload_go_down(run, shared, quick):
    shared.add_policy(drain={"surge": {"enabled": False}})

    result = run("demo", "compare")

    assert (result.exit_code, re.findall("Failed: (.*)", result.stdout)) == (4, ["api fell below 1"])


def test_the_stuck_demo_names_the_budget_and_ends_the_drain_without_forcing(run, shared, quick):
    result = run("demo", "stuck")

    assert result.exit_code == 0, result.output
    stuck, _, after = result.stdout.partition("$ kubectl scale")
    assert ("blocked" in stuck, "held by budget default/db" in stuck) == (True, True)
    assert ("1 evicted, 0 forced" in after, "Fewest ready db replicas: 3" in after) == (True, True)


def test_the_cycle_demo_replaces_every_node_and_loses_no_capacity(run, shared, quick):
    result = run("demo", "cycle")

    assert result.exit_code == 0, result.output
    assert "Instances in service: 3, of which 3 are new" in result.stdout
    assert "Fewest usable nodes: 3" in result.stdout
    timeline = result.stdout.partition("Timeline")[2]
    assert (timeline.count("cordoned"), timeline.count("drained: "), " 0 pods evicted" in timeline) == (3, 3, False)


def test_a_sandbox_that_cannot_start_says_why(run, tmp_path, monkeypatch):
    # Only the step that fails, since a second sandbox in this process would reset the tests' own.
    monkeypatch.setattr("node_drainer.sandbox.Sandbox", binaries.find)

    result = run("demo", env={"NODE_DRAINER_BINARIES": str(tmp_path)})

    assert (result.exit_code, "lacks etcd" in result.stderr) == (1, True)


def test_ctrl_c_during_a_drain_leaves_no_process_and_no_file(tmp_path):
    def processes():
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                found += [process] if (process / "cwd").readlink().is_relative_to(tmp_path) else []
        return found

    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}, "text": True}
    # A shell starts a background job with SIGINT ignored, and the demo would inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(DEMO, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as demo:
        next(line for line in demo.stdout if "leaves" in line)
        assert len(processes()) > 5
        demo.send_signal(signal.SIGINT)
        _, errors = demo.communicate(timeout=30)

    assert (demo.returncode, "Traceback" in errors, list(tmp_path.iterdir())) == (130, False, [])
    until(lambda: not processes(), 5)
