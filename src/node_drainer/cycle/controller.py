"""Reconciles each NodeCycle once in a sweep: it decides, stores the decision and acts, until it has to wait."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import cache

from node_drainer.cycle import orphans, progress, selection
from node_drainer.cycle.client import CycleClient, after_share, has_time
from node_drainer.cycle.decision import Decision, Write
from node_drainer.cycle.marks import RECOVERY, holders
from node_drainer.drain.context import Context
from node_drainer.kube.cycles import FINALIZER, Cycles
from node_drainer.model.clock import seconds
from node_drainer.model.cloud import Group
from node_drainer.model.cluster import Node
from node_drainer.model.errors import BadInput, Conflict, Denied, DrainerError, Refused
from node_drainer.model.pause import Pause
from node_drainer.policy.node_cycle import Call, Cycle, CyclePhase, CycleStatus, CycleStep
from node_drainer.telemetry import log

_DELETED = "the cycle was deleted"
_SHORTEST_TURN = seconds(10)
_ROLLBACK_CALLS = (Call.EXIT_STANDBY, Call.TERMINATE_SURPLUS)
Isolated = Callable[[str], AbstractContextManager[None]]


def step_cycles(
    ctx: Context, groups: Sequence[Group], nodes: Sequence[Node], isolated: Isolated, paused: Pause | None = None
) -> tuple[bool, set[str]]:
    """Returns whether a Node may have changed, and the ids of the cycles that got as far as they can for now.

    `nodes` are those with a drain record. They show whether a cycle that is no more has left a drain behind.
    """
    store, stepped = Cycles(ctx.kube.api), set[str]()
    cycles = {cycle.name: cycle for cycle in store.list()}
    changed = not paused and _restore_orphans(ctx, groups, list(cycles.values()), isolated)
    client, ran = cache(lambda: CycleClient(ctx, groups)), list[CycleController]()
    for cycle, turn in _turns(ctx, list(cycles.values())):
        with isolated(f"NodeCycle {cycle.name}"):
            if cycle.unreadable:
                raise BadInput(cycle.unreadable)
            over = cycle.deleting or (cycle.status.finished and not cycle.status.tries_again(cycle.spec))
            if over and cycle.status.phase is not CyclePhase.RUNNING:
                store.set_finalizer(cycle, False)
                continue
            if paused:
                if not cycle.status.finished and cycle.status.message != paused.message:
                    store.save(cycle, cycle.status.replace(message=paused.message))
                continue
            client().begin_cycle([other for other in cycles.values() if other is not cycle])
            controller = CycleController(ctx, cycle, client())
            if controller.has_nothing_to_do():
                continue
            ran.append(controller)
            try:
                stepped |= {cycle.id} if controller.reconcile(turn) else set()
            finally:
                if len(cycles) > 1:  # The next cycle must know which nodes this one has started.
                    cycles[cycle.name] = store.get(cycle.name) or cycle
    orphaned = not paused and any(holders(node) - {cycle.id for cycle in cycles.values()} for node in nodes)
    with isolated("the nodes of the cycles that have ended"):
        # A sweep that overlaps the end of a cycle can still write to its Nodes. Those writes must not stay.
        if any(controller.ended for controller in ran):
            client().read_nodes()
        if ran or orphaned:
            orphans.unclaim_nodes(ctx, client())
    return changed or orphaned or bool(ran), stepped


def _restore_orphans(ctx: Context, groups: Sequence[Group], cycles: Sequence[Cycle], isolated: Isolated) -> bool:
    # An unreadable cycle could be at work in any group, so no instance counts as an orphan while there is one.
    if not ctx.settings.allow_replacement or any(cycle.unreadable for cycle in cycles):
        return False
    busy, changed = {target.group for cycle in cycles for target in cycle.status.active}, False
    noted = cache(lambda: {node.instance_id: node for node in ctx.kube.nodes(RECOVERY)})
    for group in (group for group in groups if group.name not in busy and has_time(ctx)):
        with isolated(f"the Standby instances of group {group.name}"):
            changed |= orphans.restore_instances(ctx, group, noted())
    return changed


def _turns(ctx: Context, waiting: list[Cycle]) -> Iterator[tuple[Cycle, timedelta]]:
    """Each cycle with its share of the time that is left. The oldest go first, until time may run short for some."""
    middle, end = after_share(ctx, 0.4), after_share(ctx, 0.8)
    while waiting and (now := ctx.clock.now()) < end:
        cycle = waiting.pop(0 if now < middle else random.randrange(len(waiting)))
        sharing = 1 + sum(other.status.phase in (CyclePhase.PENDING, CyclePhase.RUNNING) for other in waiting)
        yield cycle, max(_SHORTEST_TURN, (end - now) / sharing)
    if waiting:
        log.warning("no time was left for some cycles; a later sweep takes them", cycles=len(waiting))


class CycleController:
    def __init__(self, ctx: Context, cycle: Cycle, client: CycleClient) -> None:
        self._ctx, self._cycle, self._client, self._store = ctx, cycle, client, Cycles(ctx.kube.api)
        self.ended = False
        """Whether this sweep has ended the cycle's work on its nodes."""

    def has_nothing_to_do(self) -> bool:
        """The groups as the sweep read them are fresh enough to tell that of a watching cycle."""
        cycle, watching = self._cycle, self._cycle.status.phase is CyclePhase.WATCHING
        idle = watching and FINALIZER not in cycle.finalizers
        return idle and selection.select(cycle, self._client.observed, self._ctx.settings) == cycle.status

    def reconcile(self, turn: timedelta) -> bool:
        """Returns whether the cycle got as far as it can for now, within its turn."""
        cycle, client = self._cycle, self._client
        if running := cycle.status.phase is CyclePhase.RUNNING:
            client.refresh_nodes(cycle.status.active)
            # If another sweep has gone ahead, the Nodes may show changes that our copy of the status does not explain.
            if self._store.get(cycle.name) != cycle:
                raise Conflict(f"NodeCycle {cycle.name} changed while we were reading the nodes")
        client.read_groups()
        if not running:
            status = selection.select(cycle, client.observed, self._ctx.settings)
            self._cycle = self._store.set_finalizer(cycle, status.phase is CyclePhase.RUNNING)
            self._save(status)
            if status.phase is not CyclePhase.RUNNING:
                return True
        try:
            self._replace_nodes(turn)
        except Conflict:
            raise
        except DrainerError as error:
            with suppress(DrainerError):
                self._save(self._cycle.status.replace(message=f"will try again: {error}"))
            raise
        self.ended = self._cycle.status.phase is not CyclePhase.RUNNING
        self._store.set_finalizer(self._cycle, not self.ended)
        return client.has_time()

    def _replace_nodes(self, turn: timedelta) -> None:
        client = self._client
        client.read_instances(target.instance_id for target in self._cycle.status.nodes if not target.done)
        self._cycle = self._store.set_finalizer(self._cycle, True)
        forbidden = "" if self._ctx.settings.allow_replacement else selection.NOT_ALLOWED
        client.stop_at = self._ctx.clock.now() + turn
        while client.has_time():
            before = self._cycle.status
            status = before.with_failure(_DELETED if self._cycle.deleting else forbidden)
            spec = self._cycle.spec.replace(repeat=None) if self._cycle.deleting else self._cycle.spec
            status, decision = progress.advance(replace(self._cycle, spec=spec, status=status), client.observed)
            if status.phase is not CyclePhase.RUNNING:
                # The Nodes are unclaimed first, because no later sweep looks at a finished cycle.
                client.sync_nodes(replace(self._cycle, status=status))
                for target in (target for target in status.nodes if target.step is CycleStep.LEFT_IN_STANDBY):
                    with suppress(Denied, Refused):
                        client.note_unless_untagged(target)
                if client.has_time():
                    self._save(status)
                return
            calls_aws = decision and isinstance(decision.action, Call)
            if calls_aws and self._ctx.kube.policies().pause(self._ctx.clock.now()):
                return  # The pause began during this sweep.
            if decision and decision.action is Call.TERMINATE and client.nodes_changed(decision.target):
                continue
            if decision and decision.action in _ROLLBACK_CALLS:
                with suppress(Denied, Refused):  # A Node that cannot be written must not keep its instance in Standby.
                    client.note_rollback(decision.target.instance_id, decision.target)
            self._save(status)
            if decision:
                self._act(decision, before)
            elif not client.sync_nodes(self._cycle):
                return

    def _act(self, decision: Decision, before: CycleStatus) -> None:
        target = decision.target
        if isinstance(decision.action, Write):
            self._client.write(decision.action, target, self._cycle.id)
            return
        old = next(old for old in before.nodes if old.instance_id == target.instance_id)
        uncalled = replace(target, call=old.call, called_at=old.called_at, surplus=old.surplus)
        self._client.call(target, self._cycle.id, lambda: self._save(self._cycle.status.with_target(uncalled)))
        self._client.read_groups()

    def _save(self, status: CycleStatus) -> None:
        """Stores the status, and reports the end of a cycle or of one of its rounds."""
        before, name = self._cycle.status, self._cycle.name
        if status != before:
            self._cycle = self._store.save(self._cycle, status)
        if status.phase != before.phase and (status.finished or before.phase is CyclePhase.RUNNING):
            result = "Failed" if status.failure else "Succeeded"
            if status.failure != _DELETED:  # Deleting a cycle is a user's choice, and must not raise an alarm.
                self._ctx.report.measure(**{f"Cycles{result}": 1})
            detail = {"cycle": name, "phase": result, "message": status.message, "counts": status.counts.model_dump()}
            self._ctx.report.publish("Cycle Finished", f"Cycle {result.lower()}", name, [status.message], detail)
