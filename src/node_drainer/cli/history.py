"""`history`: finished drains, read back from the function's logs, which outlive the Nodes."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from operator import itemgetter
from typing import Annotated

import typer

from node_drainer.aws import logs
from node_drainer.cli import access
from node_drainer.cli.arguments import parse_duration
from node_drainer.cli.output import Json, drain_facts, print_json, say, table
from node_drainer.model.clock import Clock, seconds, stamp
from node_drainer.model.errors import NotFound
from node_drainer.model.outcome import Outcome
from node_drainer.report.reporter import FORCED_BY


def history(
    function: Annotated[str, typer.Option(metavar="NAME", help="The function, by its name or ARN.")],
    node: Annotated[str | None, typer.Argument(metavar="[NODE]", help="Only this node, or instance id.")] = None,
    since: Annotated[str, typer.Option(metavar="TIME", help="How far back to read, such as 12h or 30d.")] = "7d",
    as_json: access.AsJson = False,
) -> None:
    """Show finished drains from the function's logs, also after their Nodes are gone."""
    start, name = Clock().now() - parse_duration("--since", since), None if node is None else node.strip().lower()
    lines = logs.lines(access.account().session, function, start, "drainId" if name is None else name)
    drains = [drain for drain in _finished(lines) if name in (None, drain["node"], drain["instanceId"])]
    if name and not drains:
        raise NotFound(
            f"the logs of the last {since} have no finished drain of {name}; "
            "try a longer --since, or node-drainer status for a drain that still runs"
        )
    hurt = [
        each | {key: drain[key] for key in ("node", "finishedAt")} for drain in drains for each in drain["workloads"]
    ]
    hurt.sort(key=lambda each: (each["name"], each["finishedAt"]))
    print_json({"drains": drains, "workloads": hurt}) if as_json else _show(drains, hurt, since)


def _headline(drains: list[Json], hurt: list[Json], since: str) -> str:
    if not drains:
        return f"No drain has finished in the last {since}."
    deleted, left = (sum(drain[key] for drain in drains) for key in ("deletedCount", "leftCount"))
    harms = {
        "workloads below their minimum": len({each["name"] for each in hurt}),
        "pods deleted": deleted,
        "pods left on an instance": left,
        "drains that did not record their workloads": sum(not drain["measured"] for drain in drains),
    }
    found = ", ".join(f"{what}: {count}" for what, count in harms.items() if count)
    return f"Drains in the last {since}: {len(drains)}; {found or 'no workload fell below its minimum'}."


def _finished(lines: Iterable[tuple[datetime, Json]]) -> list[Json]:
    """A drain that goes on after an end, as Cordon does for a further cause, is one drain. Only a restore closes it."""
    drains, unclosed = list[list[Json]](), dict[object, list[Json]]()
    for line in (line | {"at": at} for at, line in lines if "drainId" in line):
        if (key := (line.get("node", ""), line["drainId"])) not in unclosed:
            drains.append(unclosed.setdefault(key, []))
        unclosed[key].append(line)
        if line.get("outcome") == Outcome.RESTORED:
            del unclosed[key]
    ended = (_joined(lines) for lines in drains if any("outcome" in line for line in lines))
    return sorted(ended, key=lambda drain: drain["finishedAt"])


def _joined(lines: list[Json]) -> Json:
    """One drain's lines as one object. A restore is its end only if it had no other."""
    restore = lines[-1] if lines[-1].get("outcome") == Outcome.RESTORED else {}
    end = next((line for line in reversed(lines) if "outcome" in line and line is not restore), restore)
    starts = (line for line in lines if "seconds" in line or line.get("message") == "Drain started")
    blocked_at = dict[str, datetime]()
    for line in lines:
        blocked_at |= {blocker: line["at"] for blocker in line.get("blockers", ()) if blocker not in blocked_at}
    return {
        **{key: end.get(key) for key in ("node", "instanceId", "drainId", "outcome", "forcedBy", "operator")},
        **{key: end.get(key, []) for key in ("evicted", "left", "skippedGates", "workloads")},
        **{key: end.get(key, 0) for key in ("evictedCount", "leftCount")},
        "deleted": end.get("forced", []),
        "deletedCount": end.get("forcedCount", 0),
        "measured": "workloads" in end or "evicted" not in end,
        "causes": sorted({cause for line in lines for cause in line.get("causes", ())}),
        "blockers": list(blocked_at),
        "blockedAt": list(blocked_at.values()),
        "deadline": next((line["deadline"] for line in reversed(lines) if line.get("deadline")), None),
        "startedAt": next((line["at"] - seconds(line.get("seconds", 0)) for line in starts), None),
        "finishedAt": end["at"],
        "restoredAt": restore.get("at"),
    }


def _show(drains: list[Json], hurt: list[Json], since: str) -> None:
    say(_headline(drains, hurt, since), "bold red" if hurt else "bold")
    say("")
    cells = itemgetter("name", "minAvailable", "fewestReady", "reason", "node", "finishedAt")
    say(table(("WORKLOAD", "MINIMUM", "FEWEST READY", "WHY", "NODE", "FINISHED"), map(cells, hurt)))
    for drain in drains:
        harsh = drain["outcome"] in (Outcome.FORCED, Outcome.ABANDONED)
        say(drain_facts(drain, drain["outcome"], _facts(drain), bad=harsh))


def _facts(drain: Json) -> Iterator[tuple[str, object]]:
    yield "Cause", ", ".join(drain["causes"])
    for key in ("startedAt", "deadline", "finishedAt", "restoredAt"):
        yield key.removesuffix("At").title(), drain[key]
    for at, blocker in zip(drain["blockedAt"], drain["blockers"], strict=True):
        yield "Blocked by", f"{stamp(at)}  {blocker}"
    yield "Forced by", drain["forcedBy"] and FORCED_BY.get(drain["forcedBy"], drain["forcedBy"])
    yield "Operator", drain["operator"]
    yield "Skipped", ", ".join(drain["skippedGates"])
    for key in ("evicted", "deleted", "left"):
        unnamed = drain[f"{key}Count"] - len(drain[key])
        yield key.title(), (", ".join(drain[key]) or "none") + (f", and {unnamed} more" if unnamed > 0 else "")
