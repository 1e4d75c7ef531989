"""The built function in a process of its own, where it shares no interpreter lock with the stand-ins."""

import json
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace

ROOT = Path(__file__).parent.parent
BUILD = ROOT / ".aws-sam" / "native" / "build"
LAYER = BUILD / "Dependencies" / "python"
PYTHON = ROOT / ".venv-313" / "bin" / "python"
TEMPLATE = (ROOT / "template.yaml").read_text()
MEMORY_MB = int(re.search(r"^ +MemorySize: (\d+)$", TEMPLATE, re.M)[1])
MALLOC = dict(re.findall(r'^ +(MALLOC_\w+): "(.*)"$', TEMPLATE, re.M))
WHOLE_CORE_MB = 1769
"""The memory with which Lambda gives one whole core."""


def command(script):
    return [PYTHON, "-Pu", ROOT / "bench" / script]


def environment(box, src):
    # The build must stay as it is shipped, whereas src has no bytecode until a first run writes it.
    code, more = (ROOT / "src", {}) if src else (BUILD / "Function", {"PYTHONDONTWRITEBYTECODE": "1"})
    return box.env | MALLOC | more | {"PYTHONPATH": f"{code}{os.pathsep}{LAYER}", "POWERTOOLS_TRACE_DISABLED": "true"}


class Function:
    def __init__(self, stack, env):
        self._log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        ours, theirs = os.pipe()
        self._replies = stack.enter_context(os.fdopen(ours))
        self._process = subprocess.Popen(
            [*command("runner.py"), str(theirs)],
            env=env,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[theirs],
            bufsize=0,
        )
        os.close(theirs)
        self.pid = self._process.pid
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def invoke(self, event):
        """The reply has result, began, seconds, cpu, peak (MB) and log."""
        start = self._log.tell()
        self._process.stdin.write(json.dumps(event).encode() + b"\n")
        reply = self._replies.readline()
        log = os.pread(self._log.fileno(), self._log.tell() - start, start).decode()
        if not reply:
            raise RuntimeError(f"the function failed:\n{log[-3000:]}")
        return SimpleNamespace(**json.loads(reply), log=log)


def invoke_all(functions, events):
    """As in Lambda, a process takes one event at a time."""
    idle = SimpleQueue()
    for function in functions:
        idle.put(function)

    def invoke(event):
        function = idle.get()
        try:
            return function.invoke(event)
        finally:
            idle.put(function)

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(invoke, events))
