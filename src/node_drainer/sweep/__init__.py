"""Once a minute: asks EC2 what is coming, finds unfinished work, steps the cycles and starts voluntary drains."""

from concurrent.futures import Future, wait
from dataclasses import replace
from functools import cache
from typing import Any

from node_drainer.cycle import step_cycles
from node_drainer.cycle.preconditions import ZONE
from node_drainer.drain.context import Context
from node_drainer.drain.voluntary import start_due
from node_drainer.model import names
from node_drainer.model.cloud import Group
from node_drainer.model.cluster import Node
from node_drainer.model.errors import Unavailable
from node_drainer.model.outcome import Outcome
from node_drainer.model.record import EMPTY, Kind
from node_drainer.plan import causes, node_changes
from node_drainer.plan.availability import on_cordon
from node_drainer.plan.causes import records, voluntary
from node_drainer.plan.pods.verdicts import verdict
from node_drainer.sweep import surged_pods
from node_drainer.sweep.parts import Parts
from node_drainer.sweep.polls import Polls
from node_drainer.telemetry import log, span


class Sweep:
    """Never raises: the next one is a minute away, and a retry or a dead letter would add nothing."""

    def __init__(self, ctx: Context) -> None:
        self._ctx, self._parts = ctx, Parts(ctx)
        self._nodes = cache(self._list_nodes)
        self._started: list[str] = []

    def run(self) -> dict[str, Any]:
        """Calls to AWS run in the background, so that one that hangs holds up nothing else."""
        ctx, parts, polls = self._ctx, self._parts, Polls(self._ctx, self._parts)
        with span("sweep"), parts.pool, parts.isolated("the cluster"):
            listing, start, groups = parts.pool.submit(self._nodes), parts.start, None
            spot = start("the Spot requests", polls.spot_requests, listing)
            self._resume_drains(nodes := listing.result())
            maintenance = start("the scheduled events", polls.instance_status, nodes)
            start("the stopped nodes", ctx.retry_briefly, lambda: self._resume_stopped(nodes))
            with parts.isolated("the groups"):
                groups = ctx.retry_briefly(lambda: ctx.aws.groups_tagged(ctx.settings.cluster_tag))
            start("the instances' states", polls.instance_states, nodes, groups or [])
            for group in groups or ():
                start(f"group {group.name}", self._resume_waiting, group, False)
            for group in (group for group in groups or () if group.warm_pool):  # Slow ones then delay no other.
                start(f"the warm pool of group {group.name}", self._resume_waiting, group, True)
            if not ctx.settings.dry_run:
                parts.policies()  # The parts below share this one list.
                start("the cordoned nodes", self._resume_cordoned)
                for node in nodes:
                    if node.ready and node.unschedulable and causes.awaits_aws(node, ctx.clock.now()):
                        start(f"node {node.name}", self._drain_again_if_refilled, node)
                self._step(groups, maintenance)
                if spot.result():
                    self._nodes.cache_clear()
                polls.count_unannounced(self._nodes())
            ctx.report.measure(Sweeps=1)
        errors = list(dict.fromkeys(parts.errors))
        ctx.report.measure(SweepErrors=len(errors))
        result = {"resumed": parts.resumed, "started": self._started, "errors": errors}
        log.info("swept", extra=result | {"dryRun": ctx.settings.dry_run})
        return result

    def _step(self, groups: list[Group] | None, maintenance: Future[bool]) -> None:
        """The parts that a dry run leaves out."""
        ctx, isolated, stepped = self._ctx, self._parts.isolated, set[str]()
        if paused := self._parts.policies().pause(ctx.clock.now()):
            ctx.report.measure(Paused=1)
        else:
            surged_pods.recover(ctx, self._parts)
        with isolated("the cycles"):
            if groups is not None:
                changed, stepped = step_cycles(ctx, groups, self._nodes(), isolated, paused)
                if changed:
                    self._nodes.cache_clear()
        # The poll may call a drain off or add one, so it is worth a short wait. After a long one, we look again.
        if late := wait([maintenance], timeout=2).not_done:
            self._start_voluntary(stepped)
        if maintenance.result():
            self._nodes.cache_clear()
        if maintenance.result() or not late:
            self._start_voluntary(stepped)

    def _list_nodes(self) -> list[Node]:
        readable = []
        for node in self._ctx.retry_briefly(lambda: list(self._ctx.kube.nodes(names.STATE))):
            with self._parts.isolated(f"node {node.name}"):
                node.require_known_version()
                readable += [node] if node.instance_id else []
        return readable

    def _start_voluntary(self, stepped: set[str]) -> None:
        with self._parts.isolated("the voluntary drains"):
            nodes, begun = self._resume_drains(self._nodes()), []
            # Only a cycle that has just looked knows that its node can still be spared.
            for node, error in start_due(self._ctx, nodes, lambda _, c: c.kind is not Kind.CYCLE or c.id in stepped):
                with self._parts.isolated(f"node {node.name}"):
                    if error:
                        raise error
                    begun.append(str(node.instance_id))
            self._started += begun
            self._parts.resume(begun, again=True)

    def _resume_drains(self, nodes: list[Node]) -> list[Node]:
        """Returns the nodes without those for which the decision failed, so that they cost no other its turn."""
        needs, now = dict[str, bool](), self._ctx.clock.now()
        for node in nodes:
            with self._parts.isolated(f"node {node.name}"):
                needs[node.name] = voluntary.needs_worker(node, self._parts.policies().choose(node.labels), now)
        self._parts.resume([str(node.instance_id) for node in nodes if needs.get(node.name)])
        return [node for node in nodes if node.name in needs]

    def _resume_stopped(self, nodes: list[Node]) -> None:
        """Those whose out-of-service taint must go on or come off."""
        down = {str(n.instance_id): n for n in nodes if not n.ready or n.has_taint(names.OUT_OF_SERVICE_TAINT)}
        found, unread = self._ctx.aws.instances_by_zone({each: n.labels.get(ZONE, "") for each, n in down.items()})
        changing, now = [], self._ctx.clock.now()
        for instance_id in down.keys() - unread.keys():
            node, instance = down[instance_id], found.get(instance_id)
            with self._parts.isolated(f"node {node.name}"):
                policy = self._parts.policies().choose(node.labels)
                if policy.spec.enabled and node_changes.taint_out_of_service(node, instance, policy, now) != node:
                    changing.append(instance_id)
        self._parts.resume(sorted(changing))
        if unread:
            raise Unavailable(min(unread.values()))

    def _resume_waiting(self, group: Group, warm: bool) -> None:
        """The instances of a group, or of its warm pool, that may wait on a hook of ours and have no worker yet."""
        members = self._ctx.aws.warm_pool(group.name) if warm else group.members
        members = [m for m in members if (m.leaving or m.launching) and m.id not in self._parts.resumed]
        with self._parts.isolated(f"the hooks of group {group.name}"):  # If they cannot be read, each worker finds out.
            ours = self._ctx.hooks(group.name) if members else []
            members = [member for member in members if any(map(member.may_wait_on, ours))]
        self._parts.resume([member.id for member in members])

    def _resume_cordoned(self) -> None:
        """The nodes that someone else has cordoned, and that have work for drain.surge.onCordon."""
        ctx, policies = self._ctx, self._parts.policies()
        budgets = cache(lambda: list(ctx.kube.budgets()))
        for node in ctx.kube.nodes(field=names.CORDONED) if any(map(on_cordon.is_on, policies.found)) else ():
            now, policy = ctx.clock.now(), policies.choose(node.labels)
            wanted = node.instance_id and now < ctx.shift_end() and on_cordon.applies(node, policy, now)
            if wanted and any(on_cordon.is_in_the_way(pod, budgets()) for pod in ctx.kube.pods(node.name)):
                self._parts.resume([str(node.instance_id)])

    def _drain_again_if_refilled(self, node: Node) -> None:
        """Only its pods show that a drained node was uncordoned, and cordoned again before we looked."""
        ctx, record, policy = self._ctx, node.record or EMPTY, self._parts.policies().choose(node.labels)
        since = record.finished_at if record.outcome is Outcome.FORCED else None  # Forcing can leave a pod behind.
        pods = [pod for pod in ctx.kube.pods(node.name) if not (pod.deletion_at or (since and pod.created_at < since))]
        if any(rule.namespace_selector for rule in policy.spec.drain.rules):
            pods = [replace(pod, namespace_labels=ctx.kube.labels_of(pod.namespace)) for pod in pods]
        now = ctx.clock.now()
        landed = any(verdict(pod, node, policy, now).behavior != "Skip" for pod in pods)
        if landed and policy.spec.enabled and not policy.load_error:
            ctx.nodes.save(node, records.sync(records.reopened(node, policy, now), policy, now))
            self._parts.resume([str(node.instance_id)], again=True)
