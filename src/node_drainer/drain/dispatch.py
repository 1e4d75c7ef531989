"""From notices to results. One instance is drained in this invocation, and several get a worker each."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from node_drainer.drain import dry_run
from node_drainer.drain.admission import Admission, admit
from node_drainer.drain.context import Context
from node_drainer.drain.controller import reconcile
from node_drainer.drain.resolver import NodeResolver
from node_drainer.drain.voluntary import start_due
from node_drainer.model.errors import DrainerError
from node_drainer.model.notice import Notice
from node_drainer.model.outcome import Result
from node_drainer.plan import causes
from node_drainer.plan.causes import voluntary
from node_drainer.plan.phase import result_of
from node_drainer.telemetry import log, span

HandOver = Callable[[Sequence[str]], object]


def handle_notices(
    ctx: Context, notices: Sequence[Notice], *, durable: bool = False, hand_over: HandOver | None = None
) -> list[Result | Exception]:
    """One result for each notice. With `durable`, one whose cause was recorded has not failed, whatever follows.

    With `hand_over`, which asks for workers, even a single instance is left to one.
    """
    admissions, by_instance = [Admission(notice) for notice in notices], defaultdict[str, list[Admission]](list)
    for admission in sorted(admissions, key=lambda each: bool(each.notice.cause and each.notice.cause.voluntary)):
        by_instance[admission.notice.instance_id].append(admission)
    hand_over = hand_over or (ctx.report.resume if len(by_instance) > 1 else None)
    handle = partial(_handle_instance, ctx, NodeResolver(ctx, by_instance), hand_over, durable)
    with ThreadPoolExecutor(16) as pool:
        each = map if len(by_instance) == 1 else pool.map
        list(each(handle, by_instance.values()))
        list(each(handle, _start_urgent_maintenance(ctx, admissions)))
    for admission in admissions:
        _log(ctx, admission.notice, admission.result)
    return [admission.result for admission in admissions]


def _handle_instance(
    ctx: Context, resolver: NodeResolver, hand_over: HandOver | None, durable: bool, found: list[Admission]
) -> None:
    for admission in (admission for admission in found if not admission.recorded):
        deadline = causes.deadline(filter(None, [admission.notice.cause]))
        try:
            with span("admit"):
                ctx.retry(partial(admit, ctx, admission, resolver), ctx.shift_end(deadline))
        except Exception as error:
            admission.result = error
    # One worker serves all the causes on a Node's record. It must be the one that has a cause that is not there yet.
    workers = sorted((each for each in found if each.needs_worker), key=lambda each: bool(each.unsaved))
    for admission in found if ctx.settings.dry_run else [each for each in found if each.releases] + workers[-1:]:
        try:
            if ctx.settings.dry_run:
                dry_run.plan(ctx, admission)
            elif not hand_over or admission.releases or admission.unsaved:
                reconcile(ctx, admission, resolver)
            else:
                hand_over([admission.notice.instance_id])  # If this is lost, the sweep sends another.
        except Exception as error:
            log.warning("left the rest to the sweep", instanceId=admission.notice.instance_id, error=str(error))
            if not (durable and isinstance(error, DrainerError)) or admission.releases or admission.unsaved:
                admission.result = error


def _start_urgent_maintenance(ctx: Context, admissions: list[Admission]) -> list[list[Admission]]:
    """Maintenance that is about to start cannot wait for the next sweep. Gives the admissions that found a place."""
    now, started = ctx.clock.now(), []
    try:
        waiting = {
            node.name: (node, admission)
            for admission in admissions
            if (node := admission.node) and admission.recorded and not admission.needs_worker
            if (cause := voluntary.due(node, admission.policy, now)) and causes.urgent(cause, admission.policy, now)
        }
        for node, error in start_due(ctx, [node for node, _ in waiting.values()], lambda node, _: node.name in waiting):
            if not error:
                started.append([admission := waiting[node.name][1]])
                admission.node, admission.needs_worker, admission.result = node, True, result_of(node, ctx.clock.now())
    except Exception as error:
        is_bug = not isinstance(error, DrainerError)
        log.warning("left the start of the maintenance drains to the sweep", error=str(error), exc_info=is_bug)
    return started


def _log(ctx: Context, notice: Notice, result: Result | Exception) -> None:
    """This is the one line for each event by which a shadow run is compared."""
    keys = {"kind": notice.kind, "dryRun": ctx.settings.dry_run, "schema": notice.action and notice.action.schema}
    if isinstance(result, Result):
        log.info("handled", extra=keys | result.as_json())
    else:
        trace = None if isinstance(result, DrainerError) else result
        log.error("failed", extra=keys | {"instanceId": notice.instance_id, "error": str(result)}, exc_info=trace)
