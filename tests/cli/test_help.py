import re
import shlex

import pytest
import typer

from node_drainer.cli import app
from tests.support import ROOT

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_an_example_that_it_accepts(run, name, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 200)
    monkeypatch.chdir(ROOT)

    example = re.search(rf"Example: node-drainer {name}\b([^|\n]*)", run(name, "--help").stdout)

    assert example, "give the command an example where it is added to the app"
    COMMANDS[name].make_context(name, shlex.split(example[1]))


def test_a_wrong_command_is_named_with_the_one_that_was_meant(run):
    result = run("stauts")

    assert (result.exit_code, "No such command 'stauts'" in result.stderr, "'status'" in result.stderr) == (
        2,
        True,
        True,
    )


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_a_flag_that_takes_no_value_is_shown_with_none(run, name):
    shown = run(*name.split(), "--help").stdout

    assert ("--help" in shown, "<bool>" in shown) == (True, False)


def test_what_cannot_be_a_name_is_a_usage_error_that_quotes_it(cli, monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = [f"{name} {{}}" for name in ("plan", "drain", "drill", "force", "release", "cancel")]
    lines += [
        "plan -l {}",
        "plan -l a={}",
        "cycle --no-follow --node {}",
        "cycle --group a --name {}",
        "doctor --function {}",
    ]
    lines += [f"{name} --cluster {{}}" for name in ("doctor", "hooks", "invoke events/doctor.json")]
    cases = [(line, odd) for line in lines for odd in ("%", "a/../b", "é")]
    cases += [(line, "a\udcff") for line in (*lines, "plan --group {}", "pause --reason {}", "--context {} status")]

    results = {(line, odd): cli(*line.format(odd).split()) for line, odd in cases}

    assert [case for case, got in results.items() if got.exit_code != 2 or repr(case[1])[1:-1] not in got.stderr] == []
