"""The Lambda entry point. It wires, routes and returns."""

# ruff: noqa: E402
import gc

# What the imports create lives as long as the process, and searching it for garbage would take a tenth of a cold start.
gc.disable()

from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from node_drainer.aws import eks
from node_drainer.aws.account import Aws
from node_drainer.aws.session import Session
from node_drainer.drain.context import Context
from node_drainer.drain.dispatch import handle_notices
from node_drainer.drain.dry_run import DryRunAws, DryRunNodeStore
from node_drainer.drain.node_store import NodeStore
from node_drainer.kube.api import Api, signed_client
from node_drainer.kube.cluster import Kube
from node_drainer.model import names
from node_drainer.model.clock import Clock, seconds
from node_drainer.model.errors import BadInput, DrainerError
from node_drainer.model.notice import Notice
from node_drainer.model.outcome import Outcome, Result
from node_drainer.notices.parse import Parsed, parse
from node_drainer.report.reporter import Reporter
from node_drainer.settings import Settings
from node_drainer.telemetry import log

gc.freeze()
gc.enable()

Json = dict[str, Any]
_WIND_DOWN = seconds(10)


def lambda_handler(event: Any, context: LambdaContext) -> Json:
    _load_ec2()
    return handle(event, context, Clock())


@cache
def _load_ec2() -> None:
    """Nearly every event needs EC2's client. Its model is as large as the imports, and lives as long."""
    aws, _ = wire(Settings.from_environment())
    gc.disable()
    with suppress(Exception):  # The first call to EC2 meets it again, and names the cause.
        aws.session.client("ec2", hurry=True)
    gc.freeze()
    gc.enable()


def handle(event: Any, context: LambdaContext, clock: Clock) -> Json:
    now, settings = clock.now(), Settings.from_environment()
    stops = now + seconds(context.get_remaining_time_in_millis() / 1000) - _WIND_DOWN
    aws, kube = wire(settings)
    report = Reporter(settings.cluster_name, aws, kube, clock)
    nodes = (DryRunNodeStore if settings.dry_run else NodeStore)(kube, report, clock, stops)
    ctx = Context(settings, aws, kube, nodes, report, clock, now, stops)
    log.append_keys(cluster=settings.cluster_name, requestId=context.aws_request_id)
    try:
        match event:
            case {"Records": list(records)}:
                return _batch(ctx, records)
            case {"detail-type": "Scheduled Event"}:
                from node_drainer.sweep import Sweep  # Here, so that a cold start for a warning does not load it.

                return Sweep(ctx).run()
            case {"source": names.SOURCE, "detail-type": "Doctor"}:
                from node_drainer.doctor import in_function

                return in_function(ctx)
            case _:
                return _single(ctx, event)
    finally:
        ctx.report.flush()


@lru_cache(maxsize=1)
def wire(settings: Settings) -> tuple[Aws, Kube]:
    """Kept while the function is warm, with its connections."""
    session = Session(read_only=settings.dry_run)

    def connect() -> Any:
        given = (settings.cluster_endpoint, str(settings.cluster_ca)) if settings.cluster_endpoint else None
        endpoint, ca = given or eks.endpoint_and_ca(session, settings.cluster_name)
        return signed_client(endpoint, ca, eks.Token(session, settings.cluster_name))

    return (DryRunAws if settings.dry_run else Aws)(session), Kube(Api(connect, read_only=settings.dry_run))


def _single(ctx: Context, event: Any) -> Json:
    parsed = _parse(ctx, event)
    results = []
    for result in handle_notices(ctx, parsed.notices):
        if isinstance(result, Exception):
            raise result
        results.append(result.as_json())
    if len(results) > 1:
        return {"results": results}
    return results[0] if results else Result(Outcome.IGNORED, parsed.why_none).as_json()


def _batch(ctx: Context, records: list[Any]) -> Json:
    """Whatever one message holds or sets off, it fails alone."""
    messages = [record if isinstance(record, dict) else {} for record in records]
    if messages and not any("messageId" in message for message in messages):
        raise BadInput("Records.0.messageId is missing; only SQS batches are understood")
    failed, sources, notices = [], [], list[Notice]()
    for message in messages:
        source = message.get("messageId")
        try:
            found = _parse(ctx, message.get("body")).notices
            sources += [source] * len(found)
            notices += found
        except Exception as error:
            failed.append(source)
            log.error("failed", messageId=source, error=str(error), exc_info=not isinstance(error, DrainerError))
    results = handle_notices(ctx, notices, durable=True)
    failed += [source for source, result in zip(sources, results, strict=True) if isinstance(result, Exception)]
    # Lambda fails the whole batch if the reply has an id that is empty or that it does not know.
    named = dict.fromkeys(source for source in failed if source and isinstance(source, str | int))
    return {"batchItemFailures": [{"itemIdentifier": source} for source in named]}


def _parse(ctx: Context, event: Any) -> Parsed:
    reject = ctx.settings.unknown_schema == "reject"
    parsed = parse(event, cluster=ctx.settings.cluster_name, now=ctx.clock.now(), reject_unknown=reject)
    if parsed.unknown_version is not None:
        log.warning("read an unknown envelope version as the newest known", version=parsed.unknown_version)
        ctx.report.measure(UnknownSchema=1)
    if not parsed.notices:
        log.info("handled", extra=Result(Outcome.IGNORED, parsed.why_none).as_json())
    return parsed
