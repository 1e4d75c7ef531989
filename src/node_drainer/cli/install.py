"""`manifest`, `hooks` and `doctor`: what an installation needs, and whether it has it."""

import json
import re
from dataclasses import asdict
from typing import Annotated, Any, Literal
from zlib import crc32

import typer
from pydantic.alias_generators import to_snake

from node_drainer import doctor as checks
from node_drainer.cli import access, yaml_files
from node_drainer.cli.arguments import cluster_name
from node_drainer.cli.output import Json, exit_on_trouble, print_json, remark, say, say_findings
from node_drainer.doctor.groups import RECOMMENDED_TIMEOUT, managed_by_eks, put_command, terminate_hook
from node_drainer.kube.manifest import as_yaml
from node_drainer.model import names
from node_drainer.model.cloud import Group
from node_drainer.model.errors import BadInput, NotFound
from node_drainer.settings import Settings


def manifest(
    surge: Annotated[bool, typer.Option(help="Include the right to patch pods, and the policy that limits it.")] = True,
) -> None:
    """Print the namespace, RBAC and CRDs, for kubectl apply. Changes nothing."""
    typer.echo(as_yaml(surge=surge), nl=False)


def doctor(
    cluster: Annotated[str | None, typer.Option(callback=cluster_name, help="The stack's cluster.")] = None,
    role_arn: Annotated[str | None, typer.Option(help="The function's role, to check its access entry.")] = None,
    queue_arn: Annotated[str | None, typer.Option(help="The stack's SQS queue, if it has one.")] = None,
    hook_names: Annotated[str | None, typer.Option(help="The stack's hook patterns, if not node-drainer*.")] = None,
    required_tag: Annotated[str | None, typer.Option(help="The stack's required tag, if it has one.")] = None,
    function: Annotated[str | None, typer.Option(help="Run the checks inside this deployed function.")] = None,
    leftovers: Annotated[bool, typer.Option("--leftovers", help="List what an uninstall would strand.")] = False,
    as_json: access.AsJson = False,
) -> None:
    """Check a cluster before or after the installation, in order. Each finding comes with its fix."""
    options = {"role_arn": role_arn, "queue_arn": queue_arn, "hook_names": hook_names, "required_tag": required_tag}
    given: dict[str, Any] = {name: value.strip() for name, value in options.items() if value and value.strip()}
    if function and (cluster or given or leftovers):
        raise BadInput("--function uses the function's own settings; give it without the other checks' options")
    if function:
        found = checks.ask_function(access.account(), function)
    elif cluster:
        settings = Settings.model_construct(cluster_name=cluster, **given)  # The environment is the user's here.
        run = checks.leftovers if leftovers else checks.examine
        found = run(settings, access.account(), access.cluster(read_only=True))
    else:
        raise BadInput("give --cluster NAME to check from here, or --function NAME to check from inside the function")
    findings, failed = [asdict(each) for each in found], any(each.status == "fail" for each in found)
    print_json({"ok": not failed, "findings": findings}) if as_json else say(say_findings(findings), "bold")
    exit_on_trouble(failed)


def hooks(
    cluster: Annotated[str | None, typer.Option(callback=cluster_name, help="Each group with its tag.")] = None,
    group: Annotated[list[str] | None, typer.Option(help="This group, without asking AWS. Repeatable.")] = None,
    language: Annotated[Literal["aws", "cloudformation", "terraform"], typer.Option("--format")] = "aws",
    hook_name: Annotated[str, typer.Option(help="It must match the stack's hook names.")] = "node-drainer",
    timeout: Annotated[int, typer.Option(min=30, max=7200, help="The heartbeat timeout, in s.")] = RECOMMENDED_TIMEOUT,
) -> None:
    """Print the lifecycle hooks for a cluster's Auto Scaling groups. Changes nothing."""
    if bool(cluster) == bool(group):
        raise BadInput("give either --cluster NAME, to find its groups by their tag, or --group NAME")
    if not re.fullmatch(r"[A-Za-z0-9_/-]{1,255}", hook_name):
        raise BadInput(f"--hook-name {hook_name!r} is not one that AWS takes; use letters, digits, -, _ and /")
    groups = _tagged(cluster) if cluster else [Group(name, 0, 0, 0) for name in set(group or ())]
    if odd := [each.name for each in groups if not (each.name and each.name.isprintable())]:
        raise BadInput(f"the group name {odd[0]!r} is empty or has a control character, and cannot be printed safely")
    found = [terminate_hook(each, hook_name, timeout) for each in sorted(groups, key=lambda each: each.name)]
    if language == "aws":
        account = {name: access.options[name] for name in ("profile", "region")}
        typer.echo("\n".join(put_command(hook | account, " \\\n  ") for hook in found))
    elif language == "terraform":
        typer.echo("\n\n".join(map(_terraform, found)))
    else:
        resources = {_id(hook): {"Type": "AWS::AutoScaling::LifecycleHook", "Properties": hook} for hook in found}
        typer.echo(yaml_files.dump({"Resources": resources}).removeprefix("---\n"), nl=False)


def _tagged(cluster: str) -> list[Group]:
    tag, ours = names.CLUSTER_TAG_PREFIX + cluster, []
    for group in access.account().groups_tagged(tag):
        if managed_by_eks(group):
            remark(f"left out {group.name}: EKS drains its managed node groups; name it with --group to add a hook")
        else:
            ours.append(group)
    if not ours:
        raise NotFound(f"no self-managed Auto Scaling group has the tag {tag}; check --cluster and --region")
    return ours


def _terraform(hook: Json) -> str:
    renamed = {"AutoScalingGroupName": "autoscaling_group_name", "LifecycleHookName": "name"}
    lines = [f"  {renamed.get(key, to_snake(key)):22} = {_hcl(value)}" for key, value in hook.items()]
    return "\n".join([f'resource "aws_autoscaling_lifecycle_hook" "{_id(hook)}" {{', *lines, "}"])


def _hcl(value: object) -> str:
    # HCL's own escape, doubling, goes wrong after another $ or %.
    return re.sub(r"(?<=[$%])\{", r"\\u007b", json.dumps(value, ensure_ascii=False))


def _id(hook: Json) -> str:
    """The checksum keeps a-b and a_b apart, and does not change when other groups come and go."""
    group = hook["AutoScalingGroupName"]
    checksum = crc32(f"{group}\n{hook['LifecycleHookName']}".encode())
    return f"NodeDrainer{re.sub('[^A-Za-z0-9]', '', group.title())[:64]}{checksum:08X}"
