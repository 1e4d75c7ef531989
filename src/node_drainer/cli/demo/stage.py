"""What the demos share: the sandbox, the output so far, and the checks of what happened."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from io import StringIO
from pathlib import Path

from rich.console import Console, RenderableType
from rich.live import Live
from rich.terminal_theme import MONOKAI

from node_drainer.cli.output import console, plain, say
from node_drainer.kube import decode
from node_drainer.kube.api import Api, kubeconfig_client
from node_drainer.kube.cluster import Kube
from node_drainer.model.errors import BadInput
from node_drainer.sandbox import Invocation, Machine, Sandbox

# Rich's own template loads a font from the web.
_SVG = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px Menlo, Consolas, "DejaVu Sans Mono", monospace; }}
.{unique_id}-title {{ font: bold 18px Arial, "DejaVu Sans", sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


class Stage:
    start_and_stop = (1.2, 0.8)
    """The seconds that a pod takes."""

    def __init__(self, box: Sandbox) -> None:
        self.box, self.faults = box, list[str]()
        self.kube = Kube(Api(lambda: kubeconfig_client(str(box.kubeconfig), None)))
        self._copy = Console(record=True, file=StringIO(), width=100)
        self.show(
            "Real: the function, its RBAC, and Kubernetes (etcd, API server, scheduler, controllers).",
            "Stand-ins: AWS is moto, Lambda is a local process, and pods run nothing.",
            "",
            style="dim",
        )
        box.spawn(box.scheduled_event()).exception()  # The first invocation loads the function, which takes a while.

    def show(self, *parts: RenderableType, style: str = "") -> None:
        for part in parts:
            say(part, style)
            self._copy.print(plain(part, style) if isinstance(part, str) else part)

    def section(self, title: str, *parts: RenderableType) -> None:
        self.show(title, style="bold cyan")
        self.show(*parts)

    def live(self, draw: Callable[[], RenderableType]) -> AbstractContextManager[object]:
        """A picture that moves, below what is shown meanwhile. Only a terminal has it."""
        out = console()
        return Live(console=out, get_renderable=draw, transient=True) if out.is_terminal else nullcontext()

    def check(self, result: str, good: bool) -> None:
        self.show(result, style="bold")
        self.faults += [] if good else [result]

    def check_answer(self) -> None:
        answers = [answer.result for answer in self.box.cloud.answers if answer.by == "call"]
        self.check(f"Answer to the lifecycle hook: {', '.join(answers) or 'none'}", answers == ["CONTINUE"])

    def await_drain(self, machine: Machine, run: Invocation) -> None:
        if error := run.exception():
            self.faults.append(f"the function failed on {machine.name}: {error}")
        record = decode.node(self.box.node(machine.name)).record
        left = [pod.name for pod in self.kube.pods(machine.name) if pod.controller != "DaemonSet"]
        if left or not (record and record.outcome == "drained"):
            self.faults.append(f"{machine.name} was not drained; left on it: {', '.join(left) or 'nothing'}")

    def save(self, path: Path, title: str) -> None:
        try:
            self._copy.save_svg(str(path), title=title, theme=MONOKAI, code_format=_SVG, unique_id="demo")
        except OSError as error:
            raise BadInput(f"cannot write {path}: {error.strerror}; give --svg another place") from None


def spread(app: str) -> dict[str, object]:
    rule = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    return rule | {"labelSelector": {"matchLabels": {"app": app}}}
