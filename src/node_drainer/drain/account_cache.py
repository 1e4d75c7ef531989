"""What a worker asks Auto Scaling for its gates. The account's rate limit is shared, so it asks late and seldom."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from node_drainer.drain.context import Context
from node_drainer.model import backoff
from node_drainer.model.clock import seconds
from node_drainer.model.cloud import Group, Instance
from node_drainer.model.cluster import Node
from node_drainer.model.errors import DrainerError
from node_drainer.model.record import Kind

# An older instance without a Ready Node is broken rather than on its way, and so is one that many have overtaken.
_JOINS_WITHIN, _NEWEST = seconds(900), 10


class AccountCache:
    def __init__(self, ctx: Context, instance_id: str, group: str | None) -> None:
        self._ctx, self._id, self._group_name = ctx, instance_id, group
        self._control_plane_groups: list[Group] | None = None
        self._instances: dict[str, Instance] = {}
        self._joined: set[str] = set()
        self._error: DrainerError | None = None
        self.group: Group | None = None
        self.joining: str | None = None
        """An instance of the group whose Node has yet to be Ready."""
        self.shutting_down = False
        self.ask_at = self._shutdown_at = ctx.clock.now()

    def control_plane_groups(self) -> list[Group]:
        if self._control_plane_groups is None:
            groups = self._ctx.aws.groups_tagged(self._ctx.settings.cluster_tag)
            self._control_plane_groups = [group for group in groups if group.control_plane]
        return self._control_plane_groups

    def read_capacity(self, node: Node, now: datetime) -> None:
        """A failure stands until the next try, since a gate that saw neither an answer nor an error would open."""
        if now >= self.ask_at:
            self.ask_at, self._error = self._later(now), None
            try:
                self._read_group()
                self.joining = next(self._joining(self.group, node, now), None) if self.group else None
            except DrainerError as error:
                self._error = error
        if self._error:
            raise self._error

    def read_shutdown(self, node: Node, now: datetime) -> bool:
        """Returns whether it has just found that no group wants an instance, and that no worker node stays."""
        if self.shutting_down or now < self._shutdown_at:
            return False
        self._shutdown_at = self._later(now)
        with suppress(DrainerError):  # The drain then goes on as usual.
            if not self.group:
                self._read_group()
            if self.group and not self.group.desired:
                groups = self._ctx.aws.groups_tagged(self._ctx.settings.cluster_tag)
                wanted = (group.desired for group in groups if node.control_plane or not group.control_plane)
                self.shutting_down = not (any(wanted) or any(map(_stays, self._ctx.kube.nodes())))
        return self.shutting_down

    def _later(self, now: datetime) -> datetime:
        """The longer that a wait has lasted, the less a few more seconds matter."""
        return now + seconds(backoff.jittered(max(6, (now - self._ctx.started_at).total_seconds())))

    def _read_group(self) -> None:
        if not self._group_name and (member := self._ctx.aws.member(self._id)):
            self._group_name = member.group
        self.group = self._ctx.aws.group(self._group_name) if self._group_name else None

    def _joining(self, group: Group, ours: Node, now: datetime) -> Iterator[str]:
        members = {each.id: each for each in group.members if each.counted and each.id != self._id}
        if unknown := members.keys() - self._instances.keys():
            self._instances |= self._ctx.aws.instances([self._id, *unknown])
        times = {each.id: each.launched_at or now for each in self._instances.values()}
        for new in sorted(members, key=lambda each: times.get(each, now), reverse=True)[:_NEWEST]:
            if new not in self._joined and now < times.get(new, now) + _JOINS_WITHIN:
                found = filter(None, map(self._ctx.kube.node, self._likely_names(new, ours)))
                node = next((node for node in found if node.instance_id == new), None)
                # A Node that is unreachable has been up before, unless its instance is back from a warm pool.
                if not (node and (node.ready or (node.unreachable and members[new].serving))):
                    yield new
                self._joined.add(new)

    def _likely_names(self, instance_id: str, ours: Node) -> list[str]:
        """Nodes cannot be selected by instance, but those of one group are named alike."""
        dns_names = {each.id: each.dns_name for each in self._instances.values()}
        old, new = (dns_names.get(each) or each for each in (self._id, instance_id))
        alike = ours.name.replace(self._id, instance_id).replace(old.partition(".")[0], new.partition(".")[0])
        return list(dict.fromkeys([alike, new, instance_id]))


def _stays(node: Node) -> bool:
    terminated = any(cause.kind is Kind.TERMINATION for cause in node.causes)
    return node.ready and not (node.control_plane or terminated)
