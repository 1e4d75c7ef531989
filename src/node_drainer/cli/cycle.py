"""`cycle`: creates a NodeCycle and follows it."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby
from typing import Annotated, Literal

import typer
from pydantic import ValidationError
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from node_drainer.cli import access, yaml_files
from node_drainer.cli.arguments import node_name, object_name, parse_selector
from node_drainer.cli.following import polled
from node_drainer.cli.output import Json, console, exit_on_trouble, plain, print_json, remark, say
from node_drainer.cycle import drift, selection
from node_drainer.cycle.client import lookups
from node_drainer.cycle.observed import Observed
from node_drainer.kube.cluster import Kube
from node_drainer.kube.cycles import Cycles
from node_drainer.model import names
from node_drainer.model.clock import Clock
from node_drainer.model.errors import BadInput, NotFound
from node_drainer.policy.node_cycle import Cycle, CycleSpec, CycleStatus, Repeat, Target
from node_drainer.settings import Settings

Names = list[str] | None


def cycle(
    group: Annotated[Names, typer.Option(help="Only nodes of this Auto Scaling group. Repeatable.")] = None,
    selector: Annotated[str | None, typer.Option("--selector", "-l", help="Only nodes with these labels.")] = None,
    node: Annotated[Names, typer.Option(help="Only this node. Repeatable.")] = None,
    skip_missing: Annotated[bool, typer.Option("--skip-missing", help="Skip a --node that does not exist.")] = False,
    outdated: Annotated[bool, typer.Option("--outdated", help="Only nodes that have drifted.")] = False,
    concurrency: Annotated[str, typer.Option(help="Nodes at a time: a count or a percentage.")] = "1",
    strategy: Annotated[Literal["Surge", "TerminateFirst"], typer.Option(case_sensitive=False)] = "Surge",
    method: Annotated[Literal["Drain", "Wait"], typer.Option(case_sensitive=False)] = "Drain",
    ready_pods: Annotated[Names, typer.Option(help="Labels of a pod that each new node needs. Repeatable.")] = None,
    name: Annotated[str | None, typer.Option(help="The NodeCycle's name. By default one is made up.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the NodeCycle and its nodes.")] = False,
    follow: access.Follow = True,
    as_json: access.AsJson = False,
) -> None:
    """Replace nodes a few at a time: create a NodeCycle and follow it."""
    if not (group or node or selector is not None):
        raise BadInput("say which nodes to replace, with --group, --selector or --node")
    if not all(each.strip() for each in group or ()):
        raise BadInput("a --group is empty; give its name")
    name = name and object_name("--name", name)
    fields = {
        "autoScalingGroups": group or (),
        "nodeSelector": {} if selector is None else parse_selector(selector),
        "nodeNames": [node_name(each) for each in node or ()],
        "validationOptions": {"skipMissingNamedNodes": skip_missing},
        "concurrency": concurrency,
        "strategy": strategy,
        "method": method,
        "readyPods": [parse_selector(text) for text in ready_pods or ()],
    }
    try:
        spec = CycleSpec.model_validate(fields)
    except ValidationError as error:
        if error.errors()[0]["loc"][0] == "concurrency":
            raise BadInput(f"--concurrency is {concurrency!r}; give a count from 1, or 1% to 100%") from None
        raise BadInput.from_validation("the cycle", error) from None
    kube = access.cluster(read_only=dry_run)
    targets = _selected(spec, kube, outdated) if dry_run or outdated else []
    if outdated and not targets:
        return remark("No selected node is outdated, so there is nothing to replace.")
    if outdated:
        fields |= {"nodeNames": [each.name for each in targets], "validationOptions": {"skipMissingNamedNodes": True}}
    body = document(name, CycleSpec.model_validate(fields))
    if dry_run:
        return _preview(body, targets, as_json)
    created = (cycles := Cycles(kube.api)).create(body)
    remark(
        f"Created NodeCycle {created.name}; the function's next sweep starts it. It goes on without this command. "
        f"To stop and undo it: kubectl delete nodecycle {created.name}"
    )
    if follow:
        return _follow(cycles, created, as_json)
    return print_json(summary(created), None) if as_json else None


def _selected(spec: CycleSpec, kube: Kube, outdated: bool) -> list[Target]:
    """The nodes that the function would select now, in its order. Each has as its message why it is outdated."""
    aws = access.account()
    nodes, groups, now = list(kube.nodes()), aws.groups(), Clock().now()
    ids = {node.instance_id for node in nodes}
    clusters = (name for group in groups for name in group.clusters if any(each.id in ids for each in group.members))
    if not (cluster := next(clusters, None)):
        raise NotFound("no node is in an Auto Scaling group with a cluster's tag; check --region and --context")
    settings = Settings.model_construct(cluster_name=cluster, allow_replacement=True)
    tagged = {group.name: group for group in groups if cluster in group.clusters}
    observed = Observed(now, nodes, tagged, kube.policies(), lookups(kube, aws))
    status = selection.select(Cycle("", "", "", now, spec, CycleStatus()), observed, settings)
    if status.failure:
        raise NotFound(f"the cycle would fail: {status.failure}")
    if not outdated:
        return list(status.nodes)
    found = ((each, drift.due(observed.node_of[each.instance_id], Repeat(), observed)) for each in status.nodes)
    return [replace(target, message=why) for target, why in found if why]


def _preview(body: Json, targets: list[Target], as_json: bool) -> None:
    """The nodes are comments, or the status, so that kubectl still takes what is printed."""
    if as_json:
        listed = CycleStatus(nodes=tuple(targets)).model_dump(mode="json", exclude_defaults=True)
        return print_json(body | {"status": {"nodes": []} | listed})
    say(f"# It would replace {len(targets)} nodes, in this order:")
    for each in targets:
        say(f"#   {each.name} ({each.instance_id}) of group {each.group}: {each.message}".removesuffix(": "))
    return typer.echo(yaml_files.dump(body), nl=False)


def summary(found: Cycle) -> Json:
    """A cycle as `--json` gives it."""
    status = found.status
    return {
        "name": found.name,
        "phase": status.phase,
        "message": found.unreadable or status.message,
        "done": status.counts.done,
        "total": status.counts.total,
        "nodes": [{"node": n.name, "step": n.step, "message": n.message} for n in status.nodes],
        "skipped": status.skipped,
    }


def document(name: str | None, spec: CycleSpec) -> Json:
    """Without a name, the server makes one up."""
    return {
        "apiVersion": names.API_VERSION,
        "kind": "NodeCycle",
        "metadata": {"name": name} if name else {"generateName": "cycle-"},
        "spec": spec.model_dump(mode="json", exclude_defaults=True),
    }


def _reread(cycles: Cycles, created: Cycle) -> Cycle:
    if not (found := cycles.get(created.name)) or found.uid != created.uid:
        raise NotFound(f"NodeCycle {created.name} was deleted before its end; see node-drainer status")
    return found


def _follow(cycles: Cycles, created: Cycle, as_json: bool) -> None:
    out, told = console(), ""
    bar = Progress("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=out)
    task = bar.add_task("Pending", total=None)
    with bar if out.is_terminal and not as_json else nullcontext():
        for state, _ in groupby(map(summary, polled(created, lambda: _reread(cycles, created)))):
            bar.update(task, description=state["phase"], completed=state["done"], total=state["total"] or None)
            line = "{phase} {done}/{total}: {message}".format(**state).removesuffix(": ")
            if as_json:
                print_json(state, None)
            elif line != told:
                out.print(plain(told := line, "red" if state["phase"] == "Failed" else ""), soft_wrap=True)
            exit_on_trouble(state["phase"] == "Failed")
            if state["phase"] == "Succeeded":
                return
