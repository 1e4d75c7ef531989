"""Whose turn it is among the pods of one node."""

from datetime import datetime

from node_drainer.model.clock import seconds
from node_drainer.plan.availability import load_balancers
from node_drainer.plan.pods.verdicts import Verdict
from node_drainer.plan.snapshot import Snapshot

DAEMON_SETS_GO = seconds(10)
"""How long before a hard deadline the DaemonSet pods go at the latest."""


def current(snapshot: Snapshot) -> tuple[list[Verdict], datetime | None]:
    """The pods whose wave has started, and when the next wave starts at the latest.

    A wave starts when the one before it is gone. Before a hard deadline it also starts when its even share of the time
    begins, so that a slow pod cannot leave all later ones to last call. DaemonSet pods have no share, since the other
    pods need their network and storage. No other pod waits for a wave that waits for it, as Local Services' pods can
    through the node's one exclusion label.
    """
    verdicts, at = snapshot.must_go, snapshot.deadlines
    first = min((verdict.order for verdict in verdicts), default=0)
    sharing = sorted({verdict.order for verdict in verdicts if verdict.pod.controller != "DaemonSet"})
    starts = {}
    if at.last_call and at.known_at:
        since = max(at.known_at, snapshot.record.cleared_at or snapshot.now, snapshot.record.resumed_at or at.known_at)
        starts = {order: since + (at.last_call - since) * index / len(sharing) for index, order in enumerate(sharing)}
    due, later, in_the_way = [], [], load_balancers.in_the_way(snapshot)
    for verdict in verdicts:
        shares = verdict.pod.controller != "DaemonSet" and verdict.order in starts
        start = min(filter(None, [starts[verdict.order], snapshot.latest_start(verdict.pod)])) if shares else None
        if verdict.order == first or verdict.pod.uid in in_the_way or (start and start <= snapshot.now):
            due.append(verdict)
        elif start:
            later.append(start)
    return due, min(later, default=None)
