"""`status`: each drain and cycle, going by the cluster alone, and the commands that change what becomes of it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from itertools import groupby
from shlex import quote
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live

from node_drainer.cli import access, output
from node_drainer.cli.cycle import summary
from node_drainer.cli.following import polled
from node_drainer.cli.output import Json, console, exit_on_trouble, moment, plain, print_json, say, table
from node_drainer.cli.steering import EFFECTS
from node_drainer.kube.cluster import Kube
from node_drainer.kube.cycles import Cycles
from node_drainer.model import names
from node_drainer.model.clock import Clock, seconds, stamp
from node_drainer.model.cluster import Node
from node_drainer.model.errors import BadInput, Denied, NotFound
from node_drainer.model.outcome import HOLDS, Blocker, Outcome, Reason, load_stuck
from node_drainer.model.pause import Pause
from node_drainer.model.record import EMPTY, Record
from node_drainer.plan.causes import clocks, voluntary
from node_drainer.plan.causes.deadlines import Deadlines, deadlines_of
from node_drainer.plan.phase import in_progress, result_of
from node_drainer.plan.pods.verdicts import verdict
from node_drainer.policy.drain_policy import Policy

_RESUME = ("node-drainer resume", "ends the pause")
_WEBHOOKS = "NAME:.metadata.name,WEBHOOKS:.webhooks[*].name,SERVICES:.webhooks[*].clientConfig.service"


def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep following, until Ctrl-C.")] = False,
    as_json: access.AsJson = False,
) -> None:
    """Show each drain and cycle: what it waits for, what happens next, and the commands that change that."""
    again = partial(read, access.cluster(read_only=True), cache(output.remark))  # A watch makes each remark once.
    report, out = again(), console()
    reports = (each for each, _ in groupby(polled(report, again))) if watch else [report]
    if watch and out.is_terminal and not as_json:
        # Drawn anew at each refresh, so that the times count down between changes.
        with Live(console=out, get_renderable=lambda: shown(report), refresh_per_second=2):
            for newer in reports:
                report = newer
    else:
        for each in reports:
            print_json(each, None if watch else 2) if as_json else say(shown(each))
    exit_on_trouble(any(drain["blocked"] for drain in report["drains"]))


def read(kube: Kube, warn: Callable[[str, str], None]) -> Json:
    now, policies, found = Clock().now(), kube.policies(), [_readable(node) for node in kube.nodes(names.STATE)]
    starting = voluntary.next_up([node for node, _ in found], policies, kube.nodes, kube.pods, now)
    next_up, paused = {node.name for node, _ in starting}, policies.pause(now)
    drains = [_drain(kube, n, flaw, policies.choose(n.labels), now, n.name in next_up) for n, flaw in found]
    try:
        cycles = list(map(summary, Cycles(kube.api).list()))
    except Denied as error:
        cycles = []
        warn(f"cycles are left out: {error}", "yellow")
    pause = paused and {key: getattr(paused, key) for key in ("since", "until", "by", "reason", "message")}
    return {"pause": pause, "drains": drains, "cycles": cycles}


def _readable(node: Node) -> tuple[Node, str | None]:
    try:
        node.require_known_version()
        return node, None if node.record else "its drain record is missing or unreadable; the next sweep clears it"
    except BadInput as error:
        return node.with_record(None), str(error)


def _drain(kube: Kube, node: Node, flaw: str | None, policy: Policy, now: datetime, next_up: bool) -> Json:
    record, at, stands = node.record or EMPTY, deadlines_of(node, policy, now), result_of(node, now)
    active, paused = in_progress(node, now), clocks.holding(node, policy, now)
    blocked, blockers, commands, remedies = False, list[str](), list[tuple[str, str]](), list[tuple[str, str, str]]()
    edit_policy = f"kubectl edit drainpolicy {policy.name}"
    # The conditions are a worker's last words. After a pause or a disabled policy, the times in them are wrong.
    if active and (why := policy.why_disabled):
        blockers = [f"{why}, so the drain has stopped: the node stays cordoned, and no hook of ours is answered"]
        blocked, at, commands = True, Deadlines(), [(edit_policy, "lets the drain go on, once you set enabled to true")]
    elif active and paused:
        goes_on = f"; this drain goes on at {stamp(paused.until)} at the latest" if paused.until else ""
        blocked, at, blockers = True, replace(at, timeout=None), [paused.message + goes_on]
        commands = [(f"node-drainer plan {node.name}", "shows what would still block after the pause"), _RESUME]
    elif active:
        stuck = load_stuck(node.annotations.get(names.BLOCKERS, ""))
        shown = (line for each in node.conditions if not each.status for line in each.message.splitlines())
        blockers = list(dict.fromkeys([*(blocker.message for blocker in stuck), *shown]))
        remedies = [(*step, blocker.message) for blocker in stuck for step in _commands_for_blocker(node, blocker)]
        if blocked := bool(stuck):
            commands = list(_commands_for_drain(node, policy, now))
    elif stands.outcome is Outcome.SCHEDULED:
        blockers = [voluntary.why_waiting(node, policy, kube.pods, now, next_up=next_up)]
        if policy.spec.enabled and not next_up:
            commands = [_RESUME if policy.pause(now) else (f"node-drainer drain {node.name}", "drains the node now")]
    warnings = [f"the true policy may be another: {policy.load_error}"] if policy.load_error else []
    left = None
    try:
        if active:
            left = sum(verdict(pod, node, policy, now).behavior != "Skip" for pod in kube.pods(node.name))
    except Denied as error:
        warnings.append(f"its pods are not counted: {error}")
    return {
        "node": node.name,
        "instanceId": node.instance_id,
        "state": "unknown" if flaw else stands.outcome,
        "reason": flaw or stands.reason,
        "causes": [
            {"kind": c.kind, "at": c.at, "deadline": c.deadline, "cancelled": c.cancelled} for c in record.causes
        ],
        "policy": policy.name,
        "override": node.override or None,
        "startedAt": record.started_at,
        "finishedAt": record.finished_at,
        "podsEvicted": record.evicted_count,
        "podsForced": record.forced_count,
        "podsLeft": left,
        "blocked": blocked,
        "blockers": blockers,
        "commands": [
            {"command": line, "effect": effect, "blocker": blocker}
            for line, effect, blocker in (*remedies, *((*command, None) for command in commands))
        ],
        "timeoutAt": at.timeout,
        "lastCallAt": at.last_call if active else None,
        "hookExpiresAt": _hook_expiry(record),
        "warnings": warnings,
    }


def _hook_expiry(record: Record) -> datetime | None:
    if not (record.termination and record.heartbeat_at and record.hook_timeout_seconds):
        return None
    expiry = record.heartbeat_at + seconds(record.hook_timeout_seconds)
    return min(expiry, record.termination.deadline or expiry)


def _commands_for_blocker(node: Node, blocker: Blocker) -> Iterator[tuple[str, str]]:
    """Each with its effect. The first changes nothing, and the last costs the most."""
    namespace, _, name = (blocker.pod or "").partition("/")
    where, pod, reason = f"-n {quote(namespace)}", quote(f"pod/{name}"), blocker.reason
    if reason is Reason.HOOK_PRESENT and blocker.awaits in node.annotations:
        yield f"kubectl describe node {node.name}", "shows the hook and its owner, who should be asked first"
        yield f"kubectl annotate node {node.name} {quote(f'{blocker.awaits}-')}", "lifts the hook without its owner"
    if not blocker.pod:
        return
    if blocker.awaits:
        effect = "shows why it is not Ready; add a node or mend the workload, and the drain goes on by itself"
        yield f"kubectl describe {where} {quote(f'pod/{blocker.awaits}')}", effect
    elif reason in HOLDS:
        yield f"kubectl events {where} --types=Warning", "shows why the workload has too few pods"
    elif reason in (Reason.EVICTION_REFUSED, Reason.EVICTION_FAILED, Reason.DELETE_FAILED):
        effect = "shows who runs each webhook; once the refusal ends, the drain goes on by itself"
        yield f"kubectl get validatingwebhookconfigurations -o {quote(f'custom-columns={_WEBHOOKS}')}", effect
    elif reason is Reason.BUDGETS_OVERLAP:
        yield f"kubectl get pdb {where}", "lists the budgets, of which only one may stay"
    else:
        yield f"kubectl describe {where} {pod}", "shows whose it is; its owner may be able to move it with no downtime"
    if reason is Reason.BUDGET_EXHAUSTED:
        effect = "relaxes the budget, which takes a single replica down until it is Ready elsewhere"
        yield f"kubectl edit {where} {quote('pdb/' + blocker.subject.partition('/')[2])}", effect
    elif reason is not Reason.DELETE_FAILED:
        yield f"kubectl delete {where} {pod}", "ends it now, whatever that costs its workload"


def _commands_for_drain(node: Node, policy: Policy, now: datetime) -> Iterator[tuple[str, str]]:
    """Only those that would be obeyed, the gentlest first."""
    if clocks.holding(node, replace(policy, pauses=(Pause(since=now),)), now):
        yield "node-drainer pause --for 1h", "stops every drain in the cluster, and its timeout"
    for verb in (verb for verb in ("cancel", "force", "release") if verb != node.override):
        with suppress(NotFound):
            yield f"node-drainer {verb} {node.name}", EFFECTS[verb](node, policy, now)


def shown(report: Json) -> Group:
    paused = [plain(f"Paused: {report['pause']['message']}", "bold yellow")] if report["pause"] else []
    drains: list[RenderableType] = [
        output.drain_facts(each, each["state"] + ", blocked" * each["blocked"], _facts(each), bad=each["blocked"])
        for each in report["drains"]
    ]
    rows = ((c["name"], c["phase"], f"{c['done']}/{c['total']}", c["message"]) for c in report["cycles"])
    cycles = table(("CYCLE", "PHASE", "NODES", "MESSAGE"), rows, gap=0)
    return Group(*paused, *drains or [plain("No node is being drained.")], cycles)


def _facts(drain: Json) -> Iterator[tuple[str, object]]:
    timeout, last_call, expiry = drain["timeoutAt"], drain["lastCallAt"], drain["hookExpiresAt"]
    left = "" if drain["podsLeft"] is None else f", {drain['podsLeft']} left"
    at_limit = any(cause["deadline"] == expiry for cause in drain["causes"])
    extends = "no heartbeat can extend it further" if at_limit else "each heartbeat extends it"
    yield "Cause", drain["reason"]
    yield "Policy", drain["policy"]
    yield "Pods", drain["startedAt"] and f"{drain['podsEvicted']} evicted, {drain['podsForced']} forced{left}"
    yield "Started", drain["startedAt"]
    yield "Finished", drain["finishedAt"]
    yield "Timed out" if timeout and timeout <= Clock().now() else "Times out", timeout
    yield "Last call", last_call and f"{moment(last_call)}; the pods that are left are deleted then"
    yield "Hook expires", expiry and f"{moment(expiry)}; {extends}"
    yield "Override", drain["override"]
    for blocker in (*drain["blockers"], None):  # The commands that have no blocker are for the drain as a whole.
        yield "Blocker" if drain["blocked"] else "Waits", blocker
        for each in (each for each in drain["commands"] if each["blocker"] == blocker):
            yield "" if blocker else "You can", plain(f"{each['command']}  # {each['effect']}", "cyan")
    yield from (("Warning", warning) for warning in drain["warnings"])
