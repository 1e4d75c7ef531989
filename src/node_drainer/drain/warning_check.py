"""Asks EC2 about a warning before its deadline costs a pod anything, since whoever may invoke us can make one up."""

from dataclasses import replace

from node_drainer.aws import interruptions
from node_drainer.drain.context import Context
from node_drainer.model.cluster import Node
from node_drainer.model.errors import DrainerError
from node_drainer.model.record import Cause, Kind
from node_drainer.plan import causes
from node_drainer.plan.causes import maintenance
from node_drainer.plan.snapshot import Snapshot
from node_drainer.telemetry import log


class WarningCheck:
    """It asks no sooner, since EC2's status can trail its event, and most drains are over by then."""

    def __init__(self, ctx: Context) -> None:
        self._ctx, self._standing = ctx, set[str]()

    def corrected(self, snapshot: Snapshot) -> Node | None:
        """The Node with a later hard deadline or none, if that is about to end a hold and EC2 contradicts it."""
        node, now, at = snapshot.node, snapshot.now, snapshot.deadlines
        ends = [snapshot.latest_start(pod) for pod in snapshot.leaving if not pod.deletion_at]
        if not any(end and now >= end for end in (at.last_call, *ends)):
            return None
        for cause in causes.actionable(node, now):
            if causes.deadline([cause]) == at.hard and cause.id not in self._standing:
                if (shown := self._as_shown(cause, str(node.instance_id))).contradicted:
                    message = f"EC2 shows no such {cause.kind}, so the drain has no deadline and is never forced"
                    self._ctx.report.warn(node, "WarningContradicted", message)
                if shown != cause:
                    return node.with_cause(cause, shown)
                self._standing.add(cause.id)
        return None

    def _as_shown(self, cause: Cause, instance_id: str) -> Cause:
        session = self._ctx.aws.session
        try:
            if cause.kind is Kind.MAINTENANCE:
                shown = interruptions.scheduled_events(session, instance_id).get(instance_id)
                return cause if shown is None else maintenance.as_shown(cause, shown)
            false = cause.kind is Kind.SPOT and interruptions.is_fulfilled(session, instance_id)
            return replace(cause, contradicted=false)
        except DrainerError as error:
            log.warning("the warning stands, since EC2 cannot be asked", instanceId=instance_id, error=str(error))
            return cause
