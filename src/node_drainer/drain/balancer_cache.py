"""What a worker knows of the cluster's load balancers. It asks in a thread, so that no silence of AWS stalls it.

All workers share one rate limit of ten calls a second, with the load balancer controller too. They have nothing in
common but their Nodes, so they take turns by rank, and pass on what they have found in their records.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from threading import Thread

from node_drainer.aws import load_balancers
from node_drainer.drain.context import Context
from node_drainer.model import backoff
from node_drainer.model.clock import seconds
from node_drainer.model.cloud import Balancer, FoundBalancers
from node_drainer.model.cluster import Node
from node_drainer.model.errors import DrainerError, NotFound, Throttled
from node_drainer.plan import causes
from node_drainer.plan.snapshot import Snapshot

# The first in line makes so many calls in a turn, the second half as many, and so on. The first few start at once.
_CALLS, _AT_ONCE, _TURNS_A_SECOND, _PAUSE = 8, 5, 7, 3
_FRESH, _MOST_SHARED = seconds(120), 20
_PATIENCE = seconds(10)


class BalancerCache:
    def __init__(self, ctx: Context, instance_id: str, put: Callable[["BalancerCache"], None]) -> None:
        self.balancers: tuple[Balancer, ...] | None = None
        self.read_at: datetime | None = None
        """As of the last time that all of them answered, and when that round began."""
        self.found: FoundBalancers | None = None
        self.ask_at = self._began = self._round_at = ctx.clock.now()
        self._ctx, self._id, self._put, self._asking = ctx, instance_id, put, False
        self._batches, self._names, self._answers = list[list[str]](), list[str](), list[Balancer]()
        self._asked_at: datetime | None = None
        self._error: DrainerError | None = None

    def read(self, snapshot: Snapshot, draining: Callable[[], list[Node]]) -> None:
        """Takes its turn if it is due. Raises once AWS has been given long enough for a first answer."""
        now, hurried = snapshot.now, causes.near(snapshot.deadlines.hard, snapshot.now)
        self._adopt([snapshot.node], now)
        if self.balancers != () and not self._asking and now >= self.ask_at:
            # A wave of Spot nodes has no time for each to list the others, only to learn that there is no balancer.
            self._adopt(peers := [] if hurried and not self.found else draining(), now)
            self._take_turn(snapshot, [peer for peer in peers if peer.state == "draining"])
        if self.balancers is None and (now >= self._began + _PATIENCE or (hurried and self._error)):
            raise self._error or Throttled("Elastic Load Balancing's rate limit has not let us read them all yet")

    def noted_in(self, node: Node) -> Node:
        """The Node with what was found in its record. A list that is too long for others to use is cut."""
        if not (self.found and (record := node.record)):
            return node
        names, at = self.found.names[: _MOST_SHARED + 1], self.found.at
        known = record.balancers_at and (names == record.balancers or at <= record.balancers_at)
        return node if known else node.with_record(replace(record, balancers=names, balancers_at=at))

    def _adopt(self, nodes: Iterable[Node], now: datetime) -> None:
        if not (self.found or self._asking):
            records = (node.record for node in nodes if node.record and len(node.record.balancers) <= _MOST_SHARED)
            shared = (FoundBalancers(each.balancers, each.balancers_at) for each in records if each.balancers_at)
            fresh = (each for each in (self._ctx.aws.balancers, *shared) if each and abs(now - each.at) < _FRESH)
            if found := max(fresh, key=lambda each: each.at, default=None):
                self._use(found)

    def _take_turn(self, snapshot: Snapshot, peers: list[Node]) -> None:
        now, rank = snapshot.now, snapshot.record.rank or snapshot.rank or 0
        ahead = sum(((peer.record and peer.record.rank) or 0) < rank for peer in peers)
        due = self._began + seconds(max(0, ahead - _AT_ONCE) / _TURNS_A_SECOND)
        due = self._asked_at + seconds(_PAUSE + len(peers) / _TURNS_A_SECOND) if self._asked_at else due
        if now < due:  # Meanwhile the line may get shorter, or another may find the balancers.
            self.ask_at = min(due, now + max(seconds(1), now - self._began))
        elif self.balancers != ():
            idle = not (self._asked_at or snapshot.must_go)
            self._asking, self._asked_at, self.ask_at = True, now, now + seconds(_PAUSE)
            (thread := Thread(target=self._ask, args=(max(1, _CALLS // (ahead + 1)),), daemon=True)).start()
            if idle:  # A prompt answer spares an empty node the writes that would tell of a wait.
                thread.join(0.5)

    def _ask(self, most: int) -> None:
        try:
            any(self._call() for _ in range(most))
            self._error = None
        except DrainerError as error:
            self._error, self.ask_at = error, self._ctx.clock.now() + seconds(backoff.jittered(3 * _PAUSE))
            if isinstance(error, NotFound):  # One was deleted between the list and the reading of its tags.
                self._batches = []
        finally:
            self._asking = False
            self._put(self)

    def _call(self) -> bool:
        """Goes on where it stopped, so that workers that slow each other all get to the end. Returns True there."""
        session, size = self._ctx.aws.session, load_balancers.TAGS_AT_A_TIME
        if self.found:
            self._round_at = self._round_at if self._answers else self._ctx.clock.now()
            self._answers.append(load_balancers.health(session, self.found.names[len(self._answers)], self._id))
            if len(self._answers) == len(self.found.names):
                self.balancers, self.read_at, self._answers = tuple(self._answers), self._round_at, []
            return not self._answers
        if self._batches:
            self._names += load_balancers.of_cluster(session, self._batches[0], self._ctx.settings.cluster_name)
            del self._batches[0]
        else:
            groups, classic = load_balancers.target_groups(session), load_balancers.classic(session)
            bound = self._ctx.kube.bound_target_groups() if groups else set()
            self._names, unbound = [arn for arn in groups if arn in bound], [arn for arn in groups if arn not in bound]
            self._batches = [each[at : at + size] for each in (unbound, classic) for at in range(0, len(each), size)]
        if not self._batches:
            self._use(FoundBalancers(tuple(sorted(self._names)), self._ctx.clock.now()))
        return self.balancers == ()

    def _use(self, found: FoundBalancers) -> None:
        self.found = self._ctx.aws.balancers = found
        self.balancers = None if found.names else ()
