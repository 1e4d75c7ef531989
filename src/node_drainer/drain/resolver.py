"""Finds a notice's instance and its Node, in as few calls as will do, and tells whether they are ours."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial
from threading import Lock

from node_drainer.drain.context import Context
from node_drainer.model import backoff, names
from node_drainer.model.clock import seconds
from node_drainer.model.cloud import Instance
from node_drainer.model.cluster import Node
from node_drainer.model.errors import DrainerError, Throttled, Unavailable
from node_drainer.model.notice import LifecycleAction, Notice
from node_drainer.model.record import Kind
from node_drainer.plan import causes
from node_drainer.telemetry import log

_OTHER_DRAINERS_TAGS = ("karpenter.sh/nodepool", "karpenter.sh/provisioner-name", "eks:nodegroup-name")
# A list of this many Nodes is one page, which costs less than any wait for EC2.
_CHEAP_TO_LIST = 200
# EC2 refills DescribeInstances at 20 calls a second. This leaves time for two in five Nodes to drain at once.
_WAIT_FOR_EACH_NODE = seconds(0.02)
_LONGEST_WAIT = seconds(20)
# A rate limit is sure to pass. Any other failure may be an outage, and is worth only this much of the wait.
_SHARE_FOR_AN_OUTAGE = 0.25


class _InstanceBatch:
    """Looks instances up in one call. One in a disrupted zone fails that call, so then each is asked for alone."""

    def __init__(self, ctx: Context, instance_ids: Iterable[str]) -> None:
        self._ctx, self._ids, self._asking = ctx, sorted(instance_ids), Lock()
        self._known: dict[str, Instance | None] = {}
        self._failure: tuple[DrainerError, datetime] | None = None
        self._alone_until: datetime | None = None

    def get(self, instance_id: str) -> Instance | None:
        """None if EC2 does not know it."""
        now = self._ctx.clock.now
        with self._asking:
            if instance_id not in self._known and not (self._alone_until and now() < self._alone_until):
                self._ask_for_all()
        if instance_id not in self._known:
            self._known[instance_id] = self._ctx.aws.instances([instance_id]).get(instance_id)
        return self._known[instance_id]

    def _ask_for_all(self) -> None:
        now, wanted = self._ctx.clock.now, [each for each in self._ids if each not in self._known]
        if self._failure and now() < self._failure[1]:
            raise self._failure[0]
        try:
            self._known |= dict.fromkeys(wanted) | self._ctx.aws.instances(wanted)
        except DrainerError as error:
            zonal = isinstance(error, Unavailable) and not isinstance(error, Throttled) and len(wanted) > 1
            if not zonal or self._alone_until:  # If all of EC2 is away, a large batch must not wait for each in turn.
                self._failure = error, now() + seconds(1)
                raise
            self._alone_until = now() + seconds(5)


class NodeResolver:
    """The notices of one invocation share it, so that a batch costs one EC2 call and at most one list."""

    def __init__(self, ctx: Context, instance_ids: Iterable[str]) -> None:
        self._ctx, self._ids, self._cluster_tag = ctx, set(instance_ids), ctx.settings.cluster_tag
        self._instances = _InstanceBatch(ctx, self._ids)
        self._names: dict[str, dict[str, str]] = {}
        self._listing = Lock()
        self._wait: timedelta | None = None
        self.waited_until: datetime | None = None
        """When a wait for EC2 ended, if there was one."""

    def resolve(self, notice: Notice) -> tuple[Instance | None, Node | None, str | None]:
        """The instance, its Node, and the reason if the notice goes no further."""
        required, instance, action = self._ctx.settings.required_tag, None, notice.action
        try:
            instance = self._instance(notice)
        except DrainerError as error:
            can_wait = notice.polled and notice.kind == Kind.MAINTENANCE
            if notice.kind == Kind.STATE_CHANGE or can_wait or (required and not notice.resume):
                raise
            log.warning("going on without EC2", instanceId=notice.instance_id, error=str(error))
        else:
            if notice.polled and (why := self._why_not_polled_for(notice, instance)):
                return instance, None, why
        if required and instance and required not in instance.tags:
            return instance, None, f"the instance lacks the tag {required}"
        if notice.cause and (why := causes.why_stale(notice.cause, instance, self._ctx.clock.now())):
            return instance, None, why
        node = self.by_name(notice.instance_id, instance)
        if not node:
            node = self._by_list_if_likely(notice, instance)
        elif not node.ready and not (notice.resume and names.STATE in node.labels):
            # A renamed instance leaves its old Node behind, and that may be the one that has the DNS name.
            # Its hostNetwork pods tell without a list of all Nodes, in any cluster that has kube-proxy or the like.
            at_address = self._ctx.kube.nodes_at(node.address) if node.address else set()
            found = [self._named(name, notice.instance_id) for name in at_address - {node.name}]
            found += [] if at_address else [self._by_list_if_likely(notice, instance)]
            node = max([node, *filter(None, found)], key=lambda node: node.precedence)
        if action and not node:
            if not self._group_has(instance, action, self._cluster_tag):
                return instance, None, "neither its Node nor its group is this cluster's"
            node = self._by_list(notice.instance_id)  # We must be sure before we answer for want of a Node.
        unproved = required and not (instance or (node and node.record) or notice.resume)
        if unproved and not (action and self._group_has(instance, action, str(required))):
            return instance, node, f"EC2 does not know the instance, so it cannot show the tag {required}"
        return instance, node, None

    def by_name(self, instance_id: str, instance: Instance | None) -> Node | None:
        """A name is only a candidate, since addresses get reused."""
        candidates = [instance.dns_name, instance_id] if instance and instance.dns_name else [instance_id]
        return next((node for name in candidates if (node := self._named(name, instance_id))), None)

    def _instance(self, notice: Notice) -> Instance | None:
        """When EC2 throttles, many drains are starting. If each listed a large cluster, they would swamp its API."""
        ctx, share = self._ctx, _SHARE_FOR_AN_OUTAGE
        while True:
            try:
                return self._instances.get(notice.instance_id)
            except Unavailable as error:
                share = 1 if isinstance(error, Throttled) else share
                self._wait = self._longest_wait(notice) if self._wait is None else self._wait
                if (left := ctx.started_at + self._wait * share - ctx.clock.now()) <= timedelta():
                    raise
            ctx.clock.sleep(min(backoff.jittered(2.5), left.total_seconds()))
            self.waited_until = ctx.clock.now()

    def _longest_wait(self, notice: Notice) -> timedelta:
        """How long it is better to wait for EC2 than to list all Nodes: at most a quarter of the time that there is."""
        ctx = self._ctx
        # A batch shares one list, and so does a poll. A resume lists only the Nodes that have our state label.
        if len(self._ids) > 1 or notice.polled or notice.resume:
            return timedelta()
        end = min(ctx.stop_at, causes.deadline(filter(None, [notice.cause])) or ctx.stop_at)
        if end <= ctx.clock.now():
            return timedelta()
        if (nodes := ctx.kube.node_count()) <= _CHEAP_TO_LIST or self.by_name(notice.instance_id, None):
            return timedelta()
        return min(nodes * _WAIT_FOR_EACH_NODE, _LONGEST_WAIT, (end - ctx.started_at) / 4)

    def _why_not_polled_for(self, notice: Notice, instance: Instance | None) -> str | None:
        """A poll sees the whole Region each minute, so only the cluster's tag makes an instance worth a request."""
        if not (instance and self._cluster_tag in instance.tags):
            return f"the instance lacks the tag {self._cluster_tag}"
        # A Spot request has the same status after a user's own stop, and keeps it when the instance is gone.
        if notice.kind == Kind.SPOT and instance.state != "running":
            return f"the instance is {instance.state} already"
        return None

    def _by_list_if_likely(self, notice: Notice, instance: Instance | None) -> Node | None:
        tagged, by_list = instance and self._cluster_tag in instance.tags, partial(self._by_list, notice.instance_id)
        if notice.resume:
            return by_list(names.STATE) or by_list(field=names.CORDONED)
        if notice.kind != Kind.STATE_CHANGE:
            return by_list() if tagged or instance is None else None
        if not (instance and tagged and notice.cause):
            return None
        # Every scale-in ends in a state change, with its DNS name blanked, and must not cost a list of all Nodes.
        # Its Node has our state label, or is deleted by the time that the instance is terminated.
        scaled_in = instance.group and instance.state == "terminated"
        unlikely = scaled_in or any(tag in instance.tags for tag in _OTHER_DRAINERS_TAGS)
        return by_list(names.STATE) or (None if unlikely else by_list())

    def _by_list(self, instance_id: str, label: str = "", field: str = "") -> Node | None:
        """The API server cannot select by providerID."""
        with self._listing:
            if label + field not in self._names:
                ours = [node for node in self._ctx.kube.nodes(label, field) if node.instance_id in self._ids]
                ours.sort(key=lambda node: node.precedence)
                self._names[label + field] = {str(node.instance_id): node.name for node in ours}
        name = self._names[label + field].get(instance_id)
        return self._named(name, instance_id) if name else None

    def _named(self, name: str, instance_id: str) -> Node | None:
        node = self._ctx.kube.node(name)
        return node if node and node.instance_id == instance_id else None

    def _group_has(self, instance: Instance | None, action: LifecycleAction, tag: str) -> bool:
        tags = instance.tags if instance else {}
        if self._cluster_tag not in tags and any(key.startswith(names.CLUSTER_TAG_PREFIX) for key in tags):
            return False  # It is another cluster's, which is the common case and not worth a call.
        group = self._ctx.aws.group(action.group)
        return group is not None and tag in group.tags
