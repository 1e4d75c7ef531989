"""`invoke`: one event through the real handler."""

import json
import os
import sys
import uuid
from contextlib import redirect_stdout
from time import monotonic
from types import SimpleNamespace
from typing import Annotated, Any

import typer

from node_drainer import handler
from node_drainer.aws.inspection import FUNCTION_TIMEOUT
from node_drainer.cli import access, sandbox
from node_drainer.cli.arguments import cluster_name
from node_drainer.cli.output import exit_on_trouble, print_json, remark
from node_drainer.model.clock import Clock
from node_drainer.model.errors import BadInput
from node_drainer.notices.parse import parse


def invoke(
    file: Annotated[typer.FileBinaryRead, typer.Argument(metavar="FILE", help="An event as JSON, or - for stdin.")],
    cluster: Annotated[str | None, typer.Option(callback=cluster_name, help="A real cluster to act on.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Run as with DRY_RUN=true: write nothing.")] = False,
) -> None:
    """Run an event through the handler, in the sandbox unless --cluster names a real one."""
    event = _read(file.read(), getattr(file, "name", "the event"))
    env = {"DRY_RUN": "true"} if dry_run else {}
    result = _really(event, env | {"CLUSTER_NAME": cluster}) if cluster else _in_sandbox(event, env)
    print_json(result)
    exit_on_trouble(result.get("batchItemFailures") or result.get("errors"))


def _read(saved: bytes, name: str) -> Any:
    """Checks it too, since a malformed event should not wait for the sandbox."""
    event: Any = saved
    try:
        while isinstance(event, bytes | str):  # A message's body is often saved as a JSON string.
            event = json.loads(event)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} is not JSON: {error}") from None
    parsed = parse(event, cluster="", now=(now := Clock().now()))
    match event:
        case {"Records": list()}:
            return event
        case {"Messages": [_, *_] as messages} if all(isinstance(m, dict) and "Body" in m for m in messages):
            return {"Records": [{"messageId": m.get("MessageId"), "body": m["Body"]} for m in messages]}
    if parsed == parse({}, cluster="", now=now):
        raise BadInput(f"{name} has no source and no detail-type; give a whole event or message, like those in events/")
    return event


def _in_sandbox(event: Any, env: dict[str, str]) -> Any:
    with sandbox.start(inherit=("HOOK_NAMES", "UNKNOWN_SCHEMA", "DRY_RUN")) as box:
        from node_drainer.sandbox.event_setup import EventSetup

        setup = EventSetup(box, event)
        for note in setup.notes:
            remark(f"before: {note}", "cyan")
        run = box.spawn(setup.event, env=env)
        run.exception()
        for line in run.log.splitlines():
            remark(line, "dim")
        for note in setup.aftermath():
            remark(f"after: {note}", "cyan")
        return run.result()


def _really(event: Any, env: dict[str, str]) -> Any:
    """The function's own way in, not the kubeconfig: in a wrong cluster it would find no Node and answer the hook."""
    os.environ.update(env, AWS_DEFAULT_REGION=access.account().session.boto.region_name)
    if profile := access.options["profile"]:  # As for the aws command, it wins over keys in the environment.
        os.environ["AWS_PROFILE"] = profile
        os.environ.pop("AWS_ACCESS_KEY_ID", None)
    end = monotonic() + FUNCTION_TIMEOUT
    context: Any = SimpleNamespace(
        aws_request_id=str(uuid.uuid4()), get_remaining_time_in_millis=lambda: (end - monotonic()) * 1000
    )
    with redirect_stdout(sys.stderr):  # Metrics are printed.
        return handler.lambda_handler(event, context)
