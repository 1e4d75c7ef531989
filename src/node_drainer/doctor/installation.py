"""What a check is given, and what it gives back. What several checks need is read only once."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Literal

from node_drainer.aws.account import Aws
from node_drainer.aws.inspection import authentication_mode
from node_drainer.cycle.preconditions import ZONE
from node_drainer.drain.informer import side_by_side
from node_drainer.kube import inspection
from node_drainer.kube.cluster import Kube
from node_drainer.kube.manifest import RIGHTS, Right
from node_drainer.model.cloud import Group, Hook, Instance
from node_drainer.model.cluster import Node
from node_drainer.model.errors import DrainerError
from node_drainer.policy.drain_policy import Policies
from node_drainer.settings import Settings


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    """Whoever runs the check fills it in, so that no check needs to know its own name."""
    status: Literal["ok", "warn", "fail"]
    message: str
    fix: str = ""


ok, warn, fail = partial(Finding, "", "ok"), partial(Finding, "", "warn"), partial(Finding, "", "fail")


def some(names: Iterable[str]) -> str:
    found = sorted(names)
    return ", ".join(found[:5]) + (f" and {len(found) - 5} more" if len(found) > 5 else "")


@dataclass
class Installation:
    settings: Settings
    aws: Aws
    _kube: Kube
    as_function: bool = False
    """The clients act as the function's role."""

    def __post_init__(self) -> None:
        self.hooks = cache(self.aws.hooks)

    def our_hooks(self, group: Group) -> list[Hook]:
        return [hook for hook in self.hooks(group.name) if self.settings.owns_hook(hook.name)]

    @cached_property
    def cluster_error(self) -> DrainerError | None:
        try:
            self._kube.api.call("GET", "/api")  # This needs an identity, but no right of ours.
        except DrainerError as error:
            return error
        return None

    @property
    def kube(self) -> Kube:
        """Fails at once for a cluster that is away, so that its timeout is paid only once."""
        if self.cluster_error:
            raise self.cluster_error
        return self._kube

    @cached_property
    def authentication_mode(self) -> str | None:
        return authentication_mode(self.aws.session, self.settings.cluster_name)

    @cached_property
    def missing_rights(self) -> dict[Right, list[str]]:
        """The verbs of each right that the function lacks."""
        api = self.kube.api
        denied = side_by_side(
            lambda right: [v for v in right.verbs if not inspection.allowed(api, right, v, as_self=self.as_function)],
            RIGHTS,
        )
        return {right: verbs for right, verbs in denied.items() if verbs}

    @cached_property
    def lacks_manifest(self) -> bool:
        return self.missing_rights == {right: list(right.verbs) for right in RIGHTS}

    @cached_property
    def not_begun(self) -> bool:
        """Whether there is no sign of an installation, so that what is missing is a step to take and not a fault."""
        with suppress(DrainerError):
            if not (self.as_function or self.settings.role_arn) and self.lacks_manifest:
                return not any(self.our_hooks(group) for group in self.groups())
        return False

    def missing(self, message: str, fix: str) -> Finding:
        """For a step of the installation that has not been taken."""
        return warn(f"to do: {message}", fix) if self.not_begun else fail(message, fix)

    @cached_property
    def nodes(self) -> list[Node]:
        return list(self.kube.nodes())

    @cached_property
    def policies(self) -> Policies:
        return self.kube.policies()

    @cached_property
    def instances(self) -> tuple[dict[str, Instance], dict[str, str]]:
        """Those of the nodes, and the cause for each that could not be read."""
        return self.aws.instances_by_zone({n.instance_id: n.labels.get(ZONE, "") for n in self.nodes if n.instance_id})

    @cached_property
    def machines(self) -> list[tuple[Node, Instance]]:
        found, _ = self.instances
        return [(node, found[node.instance_id]) for node in self.nodes if node.instance_id in found]

    @cached_property
    def tagged_groups(self) -> list[Group]:
        return self.aws.groups_tagged(self.settings.cluster_tag)

    @cached_property
    def untagged_groups(self) -> list[Group]:
        """Those that have this cluster's nodes all the same."""
        names = {each.group for _, each in self.machines if each.group} - {group.name for group in self.tagged_groups}
        return [group for name in sorted(names) if (group := self.aws.group(name))]

    def groups(self) -> Iterator[Group]:
        """The tagged ones come first, since they can be found without the cluster."""
        yield from self.tagged_groups
        yield from self.untagged_groups
