"""What a command gives back. Others wrote most of what we show, so all of it goes through `plain`."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import typer
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from node_drainer.model.clock import Clock, stamp
from node_drainer.model.index import grouped

Json = dict[str, Any]
# Each of these words has its colour wherever it fills a cell.
_COLOURS = dict.fromkeys(("fail", "Failed", "LosesLastPod", "Deleted", "Blocker"), "red")
_COLOURS |= dict.fromkeys(("warn", "Held", "Waits", "Warning", "Override", "draining"), "yellow")
_COLOURS |= {"Ready": "green", "drained": "cyan", "Skip": "dim", "terminated": "dim"}


def console(*, stderr: bool = False) -> Console:
    # In a pipe nothing is wrapped, so that grep finds whole messages.
    wraps = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, width=None if wraps else 100_000, markup=False, emoji=False, highlight=False)


def plain(value: object, style: str = "") -> Text:
    """No markup, and control characters spelled out."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value)), style)


def say(part: RenderableType, style: str = "") -> None:
    """A line is not wrapped, so that a command in it can be pasted. A table loses the spaces that pad its lines."""
    with (out := console()).capture() as captured:
        out.print(plain(part, style) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))
    print(re.sub(r"(?m) +$", "", captured.get()), end="", flush=True)


def remark(text: str, style: str = "") -> None:
    console(stderr=True).print(plain(text, style), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, indent: int = 0, gap: int = 1) -> RenderableType:
    """With `gap` empty lines after it. Without rows it is nothing at all."""
    columns = (Column(header, overflow="fold") for header in headers)
    found = Table(*columns, box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for row in rows:
        cells = (moment(cell) if isinstance(cell, datetime) else cell for cell in row)
        found.add_row(*(cell if isinstance(cell, Text) else plain(cell, _COLOURS.get(str(cell), "")) for cell in cells))
    return Padding(found, (0, 0, gap, indent), expand=False) if found.rows else Group()


def drain_facts(drain: Json, state: str, facts: Iterable[tuple[str, object]], *, bad: bool) -> Group:
    """A drain as `status` and `history` show it. A fact with no value is left out."""
    head = plain(f"{drain['node']} ({drain['instanceId']}): {state}", "bold red" if bad else "bold")
    return Group(head, table(("", ""), (fact for fact in facts if fact[1]), indent=2))


def say_findings(findings: list[Json]) -> str:
    """Those of `audit` or `doctor`, with each fix once. Returns their counts."""
    for (status, check, fix), alike in grouped(((f["status"], f["check"], f["fix"]), f) for f in findings).items():
        if status == "ok":
            say(f"ok {check}: {'; '.join(each['message'] for each in alike)}", "green")
            continue
        say(f"{status} {check}", f"bold {_COLOURS[status]}")
        for each in alike:
            say(f"  {each['workload']}: {each['message']}" if "workload" in each else f"  {each['message']}")
        say(f"  fix: {fix}", "cyan")
        say("")
    count = [each["status"] for each in findings].count
    return f"{count('fail')} failed, {count('warn')} warned"


def print_json(value: object, indent: int | None = 2) -> None:
    typer.echo(json.dumps(value, indent=indent, default=stamp))


def exit_on_trouble(trouble: object) -> None:
    """The command did its job, and this is whether what it found is blocked or has failed."""
    if trouble:
        raise typer.Exit(4)


def moment(time: datetime) -> str:
    span = round(abs((time - (now := Clock().now())).total_seconds()))
    parts = [(span // 86400, "d"), (span // 3600 % 24, "h"), (span // 60 % 60, "m"), (span % 60, "s")]
    rough = " ".join([f"{count}{unit}" for count, unit in parts if count][:2]) or "0s"
    return f"{stamp(time)} ({f'in {rough}' if time > now else f'{rough} ago'})"
