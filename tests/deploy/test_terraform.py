"""The Terraform module says what the template says. `make test-terraform` also applies it."""

import json
import re

import pytest
import yaml
from pydantic.alias_generators import to_snake

from deploy.generate import generated
from node_drainer.doctor.groups import RECOMMENDED_TIMEOUT
from tests.deploy.template import ROOT, Stack, source

MODULE = ROOT / "deploy/terraform"
CODE = "\n".join(path.read_text() for path in sorted(MODULE.glob("*.tf")))
RENAMED = {"QueueArn": "queue", "ExistingRoleArn": "existing_role"}


def arguments(opening):
    """The arguments of the block that opens so, as their source text. This leans on the layout of `tofu fmt`."""
    indent, body = re.search(rf"^( *){opening} {{\n(.*?)^\1}}", CODE, re.M | re.S).groups()
    return dict(re.findall(rf"^{indent}  (\w+) += (.*)", body, re.M))


@pytest.mark.parametrize("path", generated(), ids=lambda path: path.name)
def test_each_generated_file_is_current(path):
    assert path.read_text() == generated()[path], "run `make generate`"


def test_the_module_fills_each_name_and_knows_each_condition_that_the_template_uses():
    text = (MODULE / "stack.json").read_text()

    assert '"!' not in text, "the generator cannot translate this function"
    assert set(re.findall(r"\${(.+?)}", text)) == arguments(r"stack = jsondecode\(templatefile\(.*?,").keys()
    assert json.loads(text)["rights"].keys() == arguments("granted =").keys()


@pytest.mark.parametrize("name", source()["Parameters"])
def test_each_parameter_is_a_variable_with_the_same_default(name):
    default = json.loads(arguments(f'variable "{RENAMED.get(name, to_snake(name))}"').get("default", '"required"'))
    as_text = ",".join(default) if isinstance(default, list) else "" if default is None else str(default)
    expected = str(source()["Parameters"][name].get("Default", "required"))

    assert as_text.lower() == expected.lower().replace("auto", "")


def test_the_function_has_the_templates_variables():
    variables = arguments("variables =")

    assert variables.keys() == Stack().resources["Function"]["Environment"]["Variables"].keys()
    renamed = [name for name, value in variables.items() if name.lower() not in value]
    assert renamed == ["STACK_VERSION", "POWERTOOLS_TRACE_DISABLED", "MALLOC_ARENA_MAX"]


def test_each_output_of_the_template_is_one_of_the_module():
    assert set(map(to_snake, source()["Outputs"])) <= set(re.findall(r'^output "(\w+)"', CODE, re.M))


def test_the_hook_has_the_timeout_that_the_doctor_recommends():
    hook = arguments('resource "aws_autoscaling_lifecycle_hook" "this"')

    assert json.loads(hook["heartbeat_timeout"]) == RECOMMENDED_TIMEOUT


def test_chat_is_refused_in_the_same_regions():
    regions = yaml.safe_load(re.search(r"regions_without_api_destinations = (\[.*?\])", CODE, re.S)[1])
    assert json.dumps(regions) in json.dumps(source()["Rules"]["ChatInThisRegion"])


def test_the_terraform_page_names_every_variable_and_output():
    page = (ROOT / "docs/terraform.md").read_text()
    assert [name for name in re.findall(r'^(?:variable|output) "(\w+)"', CODE, re.M) if f"`{name}`" not in page] == []
