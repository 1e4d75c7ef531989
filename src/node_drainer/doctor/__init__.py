"""Checks an installation, and says how to fix what is wrong. It changes nothing."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError

from node_drainer import __version__
from node_drainer.aws import inspection
from node_drainer.aws.account import Aws
from node_drainer.doctor import access, function, groups, uninstall, workloads
from node_drainer.doctor.installation import Finding, Installation, fail, ok, warn
from node_drainer.drain.context import Context
from node_drainer.kube.cluster import Kube
from node_drainer.model import names
from node_drainer.model.errors import BadInput, Denied, DrainerError, Throttled
from node_drainer.settings import Settings
from node_drainer.telemetry import log

Check = Callable[[Installation], Iterator[Finding]]
"""One that yields nothing has passed. It says ok itself where it matters what it has seen."""
# In the order in which to see to them. Scripts depend on these names.
CHECKS: dict[str, Check] = {
    "reachability": access.reachability,
    "authentication-mode": access.authentication_mode,
    "rbac": access.rbac,
    "access-entry": access.access_entry,
    "group-tags": groups.tags,
    "required-tag": groups.required_tag,
    "lifecycle-hooks": groups.hooks,
    "versions": function.versions,
    "queue": function.queue,
    "concurrency": function.concurrency,
    "policies": workloads.policies,
    "pause": workloads.pause,
    "surge": access.surge,
    "load-balancers": function.balancers,
    "budgets": workloads.budgets,
    "etcd": workloads.etcd,
}
# From outside, neither the role's rights nor DRY_RUN can be seen.
IN_FUNCTION: dict[str, Check] = {
    "aws-reads": function.reads,
    "aws-writes": function.writes,
    "polls": function.polls,
    "dry-run": function.dry_run,
}
# The drains come first, because deleting a hook lets the instances that wait on it go.
LEFTOVERS: dict[str, Check] = {
    "leftover-cycles": uninstall.cycles,
    "leftover-nodes": uninstall.nodes,
    "leftover-pods": uninstall.pods,
    "leftover-instances": uninstall.instances,
    "leftover-hooks": uninstall.hooks,
    "leftover-manifest": uninstall.manifest,
}


def examine(settings: Settings, aws: Aws, kube: Kube, *, as_function: bool = False) -> list[Finding]:
    """At least one finding for each check, or only `cluster-name` if there is no such cluster."""
    return _run(Installation(settings, aws, kube, as_function), CHECKS | (IN_FUNCTION if as_function else {}))


def leftovers(settings: Settings, aws: Aws, kube: Kube) -> list[Finding]:
    """What an uninstall would strand. Only if none fails is it safe to delete the function."""
    return _run(Installation(settings, aws, kube), LEFTOVERS)


def _run(install: Installation, checks: dict[str, Check]) -> list[Finding]:
    # Under a mistyped name the fixes would do harm. The function cannot connect under one, and reachability says so.
    if not install.as_function and (finding := groups.no_such_cluster(install)):
        return [replace(finding, check="cluster-name")]
    found = {name: list(_isolated(install, name, checks)) or [ok("nothing is amiss")] for name in checks}
    return [replace(finding, check=name) for name in found for finding in found[name]]


def _isolated(install: Installation, name: str, checks: dict[str, Check]) -> Iterator[Finding]:
    try:
        yield from checks[name](install)
    except DrainerError as error:
        if "reachability" in checks and error is install.cluster_error:
            yield warn("not checked, since it needs the cluster", "fix reachability first")
        else:
            fix = "wait a minute" if isinstance(error, Throttled) else "remove that cause"
            why = str(error) if isinstance(error, Denied) and install.as_function else f"could not be checked: {error}"
            yield fail(why, f"{fix}, then run the doctor again")
    except Exception as error:
        log.exception("a check broke")
        yield fail(f"could not be checked: {error!r}", "report this as a bug in node-drainer")


class _Reply(BaseModel):
    version: str = function.UNVERSIONED
    findings: list[Finding]


def in_function(ctx: Context) -> dict[str, Any]:
    return _Reply(version=__version__, findings=examine(ctx.settings, ctx.aws, ctx.kube, as_function=True)).model_dump()


def ask_function(aws: Aws, name: str) -> list[Finding]:
    text = inspection.invoke(aws.session, name, {"source": names.SOURCE, "detail-type": "Doctor", "detail": {}})
    try:
        reply = _Reply.model_validate_json(text)
    except ValidationError:
        raise BadInput(f"function {name} did not answer with findings; check that it is node-drainer") from None
    ours = function.compare_versions({"this command": __version__, "the function": reply.version})
    return reply.findings + [replace(ours, check="versions")] * (ours.status != "ok")
