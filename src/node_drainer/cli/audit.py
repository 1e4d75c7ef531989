"""`audit`: the workloads that a drain can hurt or get stuck on."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from node_drainer.audit import budgets, checks
from node_drainer.cli import access, yaml_files
from node_drainer.cli.arguments import object_name
from node_drainer.cli.output import Json, exit_on_trouble, print_json, remark, say, say_findings
from node_drainer.kube import inventory
from node_drainer.model.clock import Clock


def audit(
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Look at only this one.")] = None,
    policy: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="DrainPolicies to try.")] = None,
    as_budgets: Annotated[bool, typer.Option("--budgets", help="Print the missing PodDisruptionBudgets.")] = False,
    as_json: access.AsJson = False,
) -> None:
    """List the workloads that a drain can hurt or get stuck on. Needs no installation, and changes nothing."""
    namespace = "" if namespace is None else object_name("--namespace", namespace.strip())
    tried = yaml_files.read_policies(policy) if policy else []
    kube = access.cluster(read_only=True)
    cluster = inventory.read(kube, Clock().now(), namespace)
    found = tuple({each.name: each for each in (*cluster.policies.found, *tried)}.values())
    cluster = replace(cluster, policies=replace(cluster.policies, found=found))
    missing, remarks = budgets.missing(cluster, inventory.min_replicas(kube, namespace) if as_budgets else {})
    if as_budgets:
        for text in remarks or ([] if missing else ["every workload of several replicas has a budget"]):
            remark(text, "yellow")
        listed = {"apiVersion": "v1", "kind": "List", "items": missing}
        print_json(listed) if as_json else typer.echo(yaml_files.dump(*missing), nl=False)
        return
    findings = checks.findings(cluster, inventory.target_types(kube, namespace))
    used = {each.name for each in cluster.policy_of.values()}
    report = {
        "ok": all(finding.status != "fail" for finding in findings),
        "workloads": len(cluster.by_workload),
        "findings": [asdict(finding) for finding in findings],
        "drainers": checks.drainers(cluster),
        "missingBudgets": len(missing),
        "warnings": [
            *filter(None, [cluster.policies.load_error]),
            *(warning for each in found for warning in each.warnings),
            *(f"DrainPolicy {each.name} applies to no node" for each in tried if each.name not in used),
        ],
    }
    print_json(report) if as_json else _show(report, namespace)
    exit_on_trouble(not report["ok"])


def _show(report: Json, namespace: str) -> None:
    counts = say_findings(report["findings"])
    for warning in report["warnings"]:
        say(f"warning: {warning}", "yellow")
    where = f" on the nodes or in namespace {namespace}" if namespace else ""
    say(f"Other drainers{where}:{'' if report['drainers'] else ' none found'}", "bold")
    for each in report["drainers"]:
        say(f"  {each['name']} ({each['where']}): {each['note']}")
    if count := report["missingBudgets"]:
        say(f"Budgets missing: {count}. Other drainers keep no minimum without them; audit --budgets prints them.")
    say(f"{report['workloads']} workloads: {counts}", "bold")
