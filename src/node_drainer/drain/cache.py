"""A worker's picture of one node. It reads what the drain needs when it first needs it, and watches keep it current."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from functools import partial
from time import monotonic
from typing import TypeVar

from node_drainer.drain.account_cache import AccountCache
from node_drainer.drain.balancer_cache import BalancerCache
from node_drainer.drain.informer import Informer, Watches, each_success, side_by_side
from node_drainer.kube import decode, sources
from node_drainer.kube.cluster import Kube
from node_drainer.kube.watch import Changed, Listed, Source, listed
from node_drainer.model.clock import seconds
from node_drainer.model.cluster import Claim, Node, Pod
from node_drainer.model.errors import DrainerError
from node_drainer.model.index import by_pod
from node_drainer.model.removal import Attempt, Reply
from node_drainer.plan import gates, needs, node_changes
from node_drainer.plan.availability import load_balancers
from node_drainer.plan.causes.deadlines import deadlines_of
from node_drainer.plan.gates import quorum
from node_drainer.plan.pods.verdicts import verdict
from node_drainer.plan.snapshot import NO_AWS, ControlPlane, Read, Snapshot
from node_drainer.policy.drain_policy import Policy
from node_drainer.telemetry import log

K = TypeVar("K")
V = TypeVar("V")
# For what no watch tells us: other Nodes, and what could not be read. etcd's members take a request each.
_POLL, _ETCD_POLL = seconds(2), seconds(5)
# What a slow API server may cost one pass, in the reads that may fail.
_READING = seconds(30)


class NodeCache:
    def __init__(self, kube: Kube, node: Node, policy: Policy, account: AccountCache | None = None) -> None:
        self.stored = node
        """The Node as the cluster has it."""
        self.node = node
        """The same, with any changes of ours that could not be written yet."""
        self.policy = policy
        self.gone = False
        self.attempts: dict[str, Attempt] = {}
        self.surges: dict[str, Attempt] = {}
        self.poll_at: datetime | None = None
        self.write_error: str | None = None
        self.balancers: BalancerCache | None = None
        """Only a worker has them."""
        self._kube, self.account, self._informer = kube, account, Informer(kube.api)
        self._watches = Watches()
        self._own_node, self._own_pods = sources.node(node.name), sources.pods_on(node.name)
        self._sources: dict[Read, Callable[[sources.Labels], Iterable[Source]]] = {
            Read.BUDGETS: sources.budgets,
            Read.WORKLOADS: sources.workloads,
            Read.SERVICES: sources.services,
            Read.PODS_ELSEWHERE: partial(sources.pods_elsewhere, node.name),
        }
        self._ranks: dict[str | None, int] = {}
        """Our rank, by the state that the Node had then. Reads from before it began to drain prove nothing."""
        self._plane: ControlPlane | None = None
        self._asked: dict[Read, set[tuple[str, str, str]]] = {}
        self._hosts: dict[str, tuple[Node | None, datetime]] = {}
        self._namespaces: dict[str, dict[str, str]] = {}
        self._claims: dict[tuple[str, str], Claim | None] = {}
        self._unread: dict[Read, DrainerError] = {}
        self._logged: set[Read] = set()
        self._read_at, self._read_since, self._read_until, self._has_read = node.created_at, 0.0, 0.0, False

    @property
    def pods(self) -> list[Pod]:
        return list(self._informer.of(self._own_pods))

    def snapshot(self, now: datetime) -> Snapshot:
        name, informer = self.node.name, self._informer
        pods, others = self.pods, [*{pod.uid: pod for pod in informer.of_kind(decode.pod) if pod.node != name}.values()]
        if self._namespaces:
            pods, others = [*map(self._with_labels, pods)], [*map(self._with_labels, others)]
        draining = {node.name: node for node in informer.of(sources.PEERS) if node.name != name}
        fresh = ((host, node) for host, (node, until) in self._hosts.items() if now <= until)
        hosts = {host: node for host, node in fresh if not node or draining.get(host, node).version <= node.version}
        out = {*draining, *(node.name for node in hosts.values() if node and node.state)}
        seen_to_drain = self.stored.unschedulable and self.stored.state == self.node.state
        kinds = (informer.of_kind(source.decode) for source in sources.WORKLOADS.values())
        return Snapshot(
            self.node,
            self.policy,
            now,
            pods=pods,
            verdicts=[verdict(pod, self.node, self.policy, now) for pod in pods],
            deadlines=deadlines_of(self.node, self.policy, now),
            gone=self.gone,
            budgets=by_pod(informer.of_kind(decode.budget), [*pods, *(pod for pod in others if pod.node in out)]),
            attempts=self.attempts,
            surges=self.surges,
            control_plane=self._plane,
            rank=self._ranks.get(self.node.state),
            peers=draining,
            hosts=hosts,
            elsewhere=others,
            workloads={workload.uid: workload for found in kinds for workload in found},
            services=None if Read.SERVICES in self._unread else list(informer.of_kind(decode.service)),
            attached=[found.volume for found in informer.of(sources.VOLUME_ATTACHMENTS) if found.node == name],
            claims=self._claims,
            group=self.account.group if self.account else None,
            joining=self.account.joining if self.account else None,
            shutting_down=bool(self.account and self.account.shutting_down),
            balancers=self.balancers.balancers if self.balancers else (),
            balancers_at=self.balancers.read_at if self.balancers else None,
            cordon_error=None if self.stored.unschedulable else self.write_error,
            unseen=bool(self.write_error) and not seen_to_drain,
            unread=self._unread,
        )

    def load(self, now: datetime) -> None:
        """Reads everything afresh but the Node."""
        informer = Informer(self._kube.api)
        informer.load([self._own_pods])
        self._informer, self._asked, self._hosts = informer, {}, {}
        self._ranks = {self.stored.state: self.stored.version} if self.stored.unschedulable else {}
        self.poll(now)

    def poll(self, now: datetime) -> None:
        """Has the reads that failed tried again. After last call, only those that could spare a pod are worth it."""
        last_call = deadlines_of(self.node, self.policy, now).last_call
        again = [Read.NAMESPACES] if last_call and now >= last_call else list(Read)
        self._unread = {what: error for what, error in self._unread.items() if what not in again}
        if self.policy.load_error:
            self.policy = self._kube.policies().choose(self.node.labels)
        gated = quorum.applies(self.node, self.policy)
        self._plane = self._control_plane() if gated else None
        self.poll_at = now + _POLL if self.policy.load_error else now + _ETCD_POLL if gated else None

    def read(self, now: datetime) -> Snapshot:
        """Reads what the drain has come to need. What cannot be read holds the pods that it concerns."""
        snapshot = self.snapshot(now)
        until = min(filter(None, [now + _READING, snapshot.deadlines.last_call]))
        self._read_at, self._read_since = now, monotonic()
        self._read_until = self._read_since + (until - now).total_seconds()
        reads = (self._read_namespaces, self._read_own_objects, self._read_balancers, self._read_peers)
        for read_more in (*reads, self._read_pods_elsewhere, self._read_hosts, self._read_for_gates):
            self._has_read = False
            read_more(snapshot)
            snapshot = self.snapshot(now) if self._has_read else snapshot.with_node(self.node)
        return snapshot

    def watched(self) -> dict[Source, str]:
        """What is worth watching, and from which version. Other nodes matter only while a pod here is waiting."""
        asked = {uid for uid, last in self.attempts.items() if last.answer in (None, Reply.ACCEPTED)}
        waiting = any(pod.controller != "DaemonSet" and not (pod.deletion_at or pod.uid in asked) for pod in self.pods)
        local = [service for service in self._informer.of_kind(decode.service) if service.local]
        waiting |= any(pod.serving and service.selects(pod) for service in local for pod in self.pods)
        waiting |= any(last.refused for last in self.attempts.values())
        own = (self._own_pods, sources.VOLUME_ATTACHMENTS)
        self._watches.add(self._informer.versions, lambda s: s in own or (waiting and s.decode is not decode.service))
        return {self._own_node: str(self.stored.version), **self._watches.versions}

    def reread_node(self) -> None:
        self.observe(self._kube.node(self.node.name))

    def observe(self, node: Node | None) -> None:
        self.gone = node is None or node.instance_id != self.node.instance_id
        if node and not self.gone and node.version >= self.stored.version:  # Our own writes can overtake the watch.
            self.node, self.stored = node_changes.rebased(self.node, self.stored, node), node

    def apply(self, event: Listed | Changed) -> None:
        if event.source == self._own_node:
            found = event.items if isinstance(event, Listed) else () if event.deleted else (event.item,)
            self.observe(found[0] if found else None)
        else:
            self._informer.apply(event)

    def note(self, attempt: Attempt) -> None:
        removal = attempt.removal
        attempts = self.surges if removal.surge else self.attempts
        deleted = (last := attempts.get(removal.pod.uid)) and last.removal.delete
        if removal.delete or attempt.reply is Reply.PENDING or not deleted:
            attempts[removal.pod.uid] = attempt  # A late reply to an eviction does not undo a delete.

    def shut_quorum_gate(self, why: str, *, until: datetime) -> None:
        self._plane, self.poll_at = ControlPlane(error=why), until

    def _with_labels(self, pod: Pod) -> Pod:
        return replace(pod, namespace_labels=self._namespaces.get(pod.namespace))

    def _read_namespaces(self, snapshot: Snapshot) -> None:
        if any(rule.namespace_selector for policy in self.policy.chosen_from for rule in policy.spec.drain.rules):
            self._get(Read.NAMESPACES, self._namespaces, {pod.namespace for pod in snapshot.pods}, self._kube.labels_of)

    def _read_own_objects(self, snapshot: Snapshot) -> None:
        """The budgets, controllers and Services of the pods here."""
        namespaces = {(pod.namespace, "", "") for pod in snapshot.leaving}
        wanted = {Read.BUDGETS: namespaces, Read.WORKLOADS: needs.workloads(snapshot)}
        undecided = snapshot.record.balancers or not load_balancers.is_excluded(self.node)
        if snapshot.leaving or (undecided and self.policy.spec.drain.exclude_from_load_balancers):
            live = (pod for pod in snapshot.pods if pod.labels and not (pod.deletion_at or pod.finished))
            wanted[Read.SERVICES] = {(pod.namespace, "", "") for pod in live}
        self._list(wanted)

    def _read_peers(self, snapshot: Snapshot) -> None:
        """The draining Nodes need be no newer than our own, unless a running watch has passed that version."""
        if sources.PEERS not in self._informer.versions and needs.peers(snapshot):
            since = None if sources.PEERS in self._watches.versions else self.stored.version
            self._try(Read.PEERS, lambda: self._informer.load([sources.PEERS], self._read_until, since))
        self._get(Read.CLAIMS, self._claims, needs.claims(snapshot), lambda key: self._kube.claim(*key))

    def _read_pods_elsewhere(self, snapshot: Snapshot) -> None:
        self._list({Read.PODS_ELSEWHERE: needs.pods_elsewhere(snapshot)})

    def _read_hosts(self, snapshot: Snapshot) -> None:
        """These Nodes are not watched, which would take a thread each. So one counts only for a moment."""
        wanted, found = needs.hosts(snapshot) if snapshot.elsewhere else set(), dict[str, Node | None]()
        self._get(Read.HOSTS, found, wanted - snapshot.hosts.keys(), self._kube.node)
        until = self._now() + _POLL + seconds(0.02 * len(wanted))
        self._hosts |= {name: (node, until) for name, node in found.items()}

    def _read_for_gates(self, snapshot: Snapshot) -> None:
        if needs.volumes(snapshot):
            attachments = [sources.VOLUME_ATTACHMENTS]
            self._try(Read.VOLUME_ATTACHMENTS, lambda: self._informer.load(attachments, self._read_until))
        if (account := self.account) and gates.awaits_replacement(snapshot):
            self._try(Read.GROUP, lambda: account.read_capacity(self.node, snapshot.now))
            self._poll_by(account.ask_at)

    def _read_balancers(self, snapshot: Snapshot) -> None:
        def draining() -> list[Node]:
            self._informer.apply(listed(self._kube.api, sources.PEERS, self.stored.version))
            return [node for node in self._informer.of(sources.PEERS) if node.name != self.node.name]

        if (balancers := self.balancers) and not self.gone and load_balancers.are_read(snapshot):
            if snapshot.balancers != ():
                self._try(Read.BALANCERS, lambda: balancers.read(snapshot, draining))
            if balancers.balancers != ():
                self._poll_by(balancers.ask_at)
            self.node = balancers.noted_in(self.node)

    def _poll_by(self, time: datetime) -> None:
        self.poll_at = min(filter(None, [self.poll_at, max(time, self._read_at + seconds(1))]))

    def _list(self, wanted: dict[Read, set[tuple[str, str, str]]]) -> None:
        """Lists, side by side, what is `wanted` (see `sources.Labels`) and has not been asked for."""

        def load(what: Read) -> None:
            self._try(what, lambda: self._informer.load(self._sources[what](new[what]), self._read_until))
            self._asked[what] |= set() if what in self._unread else new[what]

        new = {what: labels - self._asked.setdefault(what, set()) for what, labels in wanted.items()}
        side_by_side(load, (what for what in new if new[what] and what not in self._unread))

    def _get(self, what: Read, known: dict[K, V], wanted: set[K], read: Callable[[K], V]) -> None:
        """Adds to `known` what it lacks of `wanted`, with one request for each."""
        if missing := wanted - known.keys():
            self._try(what, lambda: known.update(each_success(read, missing, self._read_until)))

    def _now(self) -> datetime:
        """The time of this pass, and what its reads have taken so far."""
        return self._read_at + seconds(monotonic() - self._read_since)

    def _try(self, what: Read, read: Callable[[], None]) -> None:
        try:
            if what not in self._unread:
                self._has_read = True
                read()
        except DrainerError as error:
            if what not in self._logged:
                log.warning(f"cannot read {what}", node=self.node.name, error=str(error))
            self._logged.add(what)
            self._unread[what], self.poll_at = error, self._now() + _POLL

    def _control_plane(self) -> ControlPlane:
        groups, groups_error = [], None if self.account else NO_AWS
        try:
            groups = self.account.control_plane_groups() if self.account else []
        except DrainerError as error:
            groups_error = str(error)
        return ControlPlane(*self._kube.control_plane(), groups, groups_error)
