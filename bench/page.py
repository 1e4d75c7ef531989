"""Keeps each scenario's table between runs, and fills the marked parts of the docs with them."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path

from bench.function import PYTHON
from bench.rows import COLUMNS, Row, table
from node_drainer.sandbox import binaries

KEPT = Path("build", "bench")
PAGES = ("README.md", "docs/performance.md")
MARKED = re.compile(r"(<!-- bench:([\w-]+) -->).*?(<!-- /bench:\2 -->)", re.S)


def machine(box):
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    etcd = subprocess.check_output([binaries.find() / "etcd", "--version"], text=True)
    return (
        f"The machine had {len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else 'an unnamed CPU'} "
        f"({platform.machine()}) and {memory:.0f} GB. It ran Kubernetes {box.kube.get('/version')['gitVersion']}, "
        f"etcd {etcd.split()[2]} and {subprocess.check_output([PYTHON, '--version'], text=True).strip()}."
    )


def section(results):
    """A scenario gives Rows, which make one table, and any Markdown of its own. Empty columns are left out."""
    lines = [row.cells() for row in results if isinstance(row, Row)]
    columns = [column for column in zip(COLUMNS, *lines, strict=True) if any(column[1:])]
    head, *lines = zip(*columns, strict=True) if columns else [()]
    return "\n\n".join([*([table(head, lines)] if lines else []), *(text for text in results if isinstance(text, str))])


def keep(root, name, results, setting):
    headlines = [row.brief() for row in results if isinstance(row, Row) and row.headline]
    (root / KEPT).mkdir(parents=True, exist_ok=True)
    kept = {"section": section(results), "headlines": headlines, "machine": setting}
    (root / KEPT / f"{name}.json").write_text(json.dumps(kept))


def write(root):
    """Returns the names of the marked parts that have not been measured. Those stay as they are."""

    def fill(found):
        if found[2] in parts:
            return f"{found[1]}\n{parts[found[2]]}\n{found[3]}"
        unmeasured.append(found[2])
        return found[0]

    kept = {path.stem: json.loads(path.read_text()) for path in sorted((root / KEPT).glob("*.json"), reverse=True)}
    parts, unmeasured = {name: each["section"] for name, each in kept.items()}, []
    if kept:
        parts["machine"] = " ".join(dict.fromkeys(each["machine"] for each in kept.values()))
    if headlines := [line for each in kept.values() for line in each["headlines"]]:
        parts["headline"] = table(["Work", "node-drainer", "`kubectl drain`"], headlines)
    for path in (root / name for name in PAGES):
        path.write_text(MARKED.sub(fill, path.read_text()))
    return unmeasured
