"""The `node-drainer` command."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from node_drainer import __version__
from node_drainer.cli import access, audit, cycle, demo, drill, history, install, invoke, pause, plan, status, steering
from node_drainer.cli.output import remark
from node_drainer.model.errors import BadInput, DrainerError, NotFound
from node_drainer.telemetry import log

_KUBE, _AWS = ("kubeconfig", "context"), ("profile", "region")
# Each command has its place in the help, the options that it shares with others, and an example.
_COMMANDS: dict[str, tuple[Any, str, tuple[str, ...], str]] = {
    "audit": (audit.audit, "Install", _KUBE, "--namespace shop"),
    "manifest": (install.manifest, "Install", (), "| kubectl apply -f -"),
    "hooks": (install.hooks, "Install", _AWS, "--cluster prod --format terraform"),
    "doctor": (install.doctor, "Install", _KUBE + _AWS, "--cluster prod"),
    "drill": (drill.drill, "Install", _KUBE + _AWS, "ip-10-0-1-23.ec2.internal"),
    "status": (status.status, "Operate", _KUBE, "--watch"),
    "plan": (plan.plan, "Operate", _KUBE + _AWS, "--selector topology.kubernetes.io/zone=eu-west-1a"),
    "history": (history.history, "Operate", _AWS, "i-0123456789abcdef0 --function node-drainer"),
    "drain": (steering.drain, "Operate", _KUBE, "ip-10-0-1-23.ec2.internal"),
    "cycle": (cycle.cycle, "Operate", _KUBE + _AWS, "--group workers --concurrency 25%"),
    "pause": (pause.pause, "Step in", _KUBE, '--for 2h --reason "database failover"'),
    "resume": (pause.resume, "Step in", _KUBE, ""),
    "force": (steering.force, "Step in", _KUBE, "ip-10-0-1-23.ec2.internal --dry-run"),
    "release": (steering.release, "Step in", _KUBE, "i-0123456789abcdef0 --dry-run"),
    "cancel": (steering.cancel, "Step in", _KUBE, "ip-10-0-1-23.ec2.internal"),
    "demo": (demo.demo, "Try", (), "compare"),
    "invoke": (invoke.invoke, "Try", _AWS, "events/spot-interruption.json"),
}


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _bare_flags(super().get_params(ctx))

    def invoke(self, ctx: Any) -> Any:
        access.options.update({name: ctx.params.pop(name, None) or ctx.parent.params[name] for name in _KUBE + _AWS})
        return super().invoke(ctx)


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # As with kubectl and aws, these may stand before the command's name or after it.
        for name, (_, _, shared, _) in _COMMANDS.items():
            self.commands[name].params += [param for param in self.params if param.name in shared]

    def get_params(self, ctx: Any) -> list[Any]:
        return _bare_flags(super().get_params(ctx))

    def invoke(self, ctx: Any) -> Any:
        # The function logs to standard output, which here is for results alone.
        logs: Any = log.registered_handler
        before, logs.stream = logs.stream, sys.stderr
        try:
            return super().invoke(ctx)
        except DrainerError as error:
            remark(f"error: {error}", "red")
            raise typer.Exit(2 if isinstance(error, BadInput) else 3 if isinstance(error, NotFound) else 1) from None
        finally:
            logs.stream = before

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if odd := [arg for arg in args if arg.encode(errors="replace").decode() != arg]:
            ctx.fail(f"{odd[0]!r} is not UTF-8; check the terminal's encoding")
        return super().parse_args(ctx, args)


def _bare_flags(params: list[Any]) -> list[Any]:
    for flag in (param for param in params if getattr(param, "is_flag", False)):
        flag.metavar = ""  # Typer would show <bool>, as if it took a value.
    return params


def _version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"node-drainer {__version__}")
        raise typer.Exit


app = typer.Typer(cls=_Commands, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main(
    kubeconfig: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="The kubeconfig file.")] = None,
    context: Annotated[str | None, typer.Option(help="The kubeconfig context.")] = None,
    profile: Annotated[str | None, typer.Option(help="The AWS profile.")] = None,
    region: Annotated[str | None, typer.Option(help="The AWS Region.")] = None,
    _: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Install, watch and steer the function that drains a node before AWS takes its instance."""


for _name, (_command, _panel, _, _example) in _COMMANDS.items():
    app.command(cls=_Command, rich_help_panel=_panel, epilog=f"Example: node-drainer {_name} {_example}")(_command)
