"""`demo`: the real function at work in the sandbox."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from node_drainer.cli import sandbox
from node_drainer.cli.output import exit_on_trouble

_SCENARIOS = (
    "compare: the same drain by kubectl and by the function. drain: a scale-in and a Spot warning. "
    "cycle: a NodeCycle. stuck: a blocked drain, and the way out."
)


def demo(
    scenario: Annotated[Literal["compare", "drain", "cycle", "stuck"], typer.Argument(help=_SCENARIOS)] = "drain",
    svg: Annotated[Path | None, typer.Option(dir_okay=False, help="Also save the output as a picture.")] = None,
) -> None:
    """Watch the function at work on a real control plane, with no AWS account."""
    with sandbox.start() as box:
        from node_drainer.cli.demo import compare, dashboard, stuck
        from node_drainer.cli.demo.stage import Stage

        run = {"compare": compare.run, "drain": dashboard.drain, "cycle": dashboard.cycle, "stuck": stuck.run}[scenario]
        run(stage := Stage(box))
    stage.show(*(f"Failed: {fault}" for fault in stage.faults), style="bold red")
    if svg:
        stage.save(svg, f"node-drainer demo {scenario}".removesuffix(" drain"))
    exit_on_trouble(stage.faults)
