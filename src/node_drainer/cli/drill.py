"""`drill`: terminates one instance through its group, and judges the drain that follows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from functools import partial
from queue import SimpleQueue
from typing import Annotated

import typer

from node_drainer.aws.account import Aws
from node_drainer.aws.replacement import Replacement
from node_drainer.cli import access, plan
from node_drainer.cli.following import TWO_SWEEPS, polled, say_progress
from node_drainer.cli.output import exit_on_trouble, remark, say, table
from node_drainer.doctor.access import rbac
from node_drainer.doctor.installation import Installation, some
from node_drainer.drain.informer import Informer
from node_drainer.kube import decode, inventory, sources
from node_drainer.kube.cluster import Kube
from node_drainer.kube.watch import Changed, Listed, Source, Watcher
from node_drainer.model.clock import Clock, stamp
from node_drainer.model.cloud import Group, Member
from node_drainer.model.cluster import Node
from node_drainer.model.errors import DrainerError, NotFound
from node_drainer.model.outcome import EMPTIED, Reason
from node_drainer.model.record import EMPTY, Cause, Kind
from node_drainer.plan.availability.holds import Holds
from node_drainer.plan.causes import left_to
from node_drainer.plan.causes.heartbeats import FOUND_WAITING
from node_drainer.plan.snapshot import Snapshot
from node_drainer.policy.drain_policy import Action, Policy
from node_drainer.policy.node_cycle import Call, Target
from node_drainer.settings import Settings


def drill(
    node: access.NodeName,
    yes: access.Yes = False,
    hook_names: Annotated[str, typer.Option(help="The stack's hook patterns.")] = "node-drainer*",
) -> None:
    """Prove an installation: terminate a node's instance, which its group replaces, and judge the drain."""
    kube, aws = access.cluster(read_only=True), access.account()
    found = access.find_node(kube, node)
    member = aws.member(found.instance_id) if found.instance_id else None
    if found.causes or not (member and member.state == "InService" and (group := aws.group(member.group))):
        raise NotFound(f"node {found.name} has a drain, or is not in service in a group; check --region and the name")
    policy = kube.policies().choose(found.labels)
    settings = Settings.model_construct(cluster_name=next(iter(group.clusters), ""), hook_names=hook_names)
    install = Installation(settings, aws, kube)
    _fail_on(list(_obstacles(install, found, group, policy)), "was not begun")
    # What blocks the drain is in the plan, and may be what the drill is for.
    plan.show(plan.report(inventory.read(kube, Clock().now()), {found.name}))
    if not yes:
        typer.confirm(f"Terminate instance {member.id}, and let its group replace it?", abort=True)
    watch = _Watch(kube, access.snapshot(kube, found, policy))
    with closing(watch.watcher):
        remark(f"Terminating {member.id}. The drain goes on without this command; node-drainer status shows it.")
        asked = Clock().now()
        Replacement(aws.session).call(Call.TERMINATE, Target(found.name, member.id, group.name))
        trouble = _follow(watch, aws, member.id)
    _show(watch, asked)
    left = [verdict.pod.key for verdict in access.snapshot(kube, found, policy).must_go]
    _fail_on([*filter(None, [trouble]), *_faults(watch, left)], "failed")
    say("The drill passed: the function answered the hook, the node was empty, and no workload fell short.", "green")


class _Watch:
    """The Node up to its drain's outcome, and its workloads' fewest Ready pods. Polls would miss a short gap."""

    def __init__(self, kube: Kube, snapshot: Snapshot) -> None:
        self.node, self.minimums, holds = snapshot.node, Counter[str](), Holds(snapshot)
        pods = [verdict.pod for verdict in snapshot.must_go if verdict.pod.is_replica]
        for pod in pods:
            if what := holds.unread(pod):
                raise snapshot.unread[what]
            spare = (budget.expected - budget.needed for budget in snapshot.budgets.get(pod.uid, ()))
            budgeted = (holds.workload(pod).replicas - count for count in spare)
            self.minimums[str(pod.workload)] = max([holds.minimum(pod), *budgeted])
        self._informer, self._news = Informer(kube.api), SimpleQueue[Listed | Changed | DrainerError]()
        siblings = (Source("/api/v1", "pods", decode.pod, pod.namespace) for pod in pods)
        self._informer.load([sources.node(self.node.name), *siblings])
        self.before = self.fewest = self._ready()
        self.watcher = Watcher(kube.api, self._news.put)
        for source, version in self._informer.versions.items():
            self.watcher.follow(source, version)

    def catch_up(self) -> None:
        while not self._news.empty():
            if isinstance(news := self._news.get(), DrainerError):
                remark(f"warning: a watch failed, so a short gap may go unseen: {news}", "yellow")
                continue
            self._informer.apply(news)
            self.fewest = self.fewest & self._ready()
            if not (self.node.record or EMPTY).outcome:
                self.node = next(self._informer.of_kind(decode.node), self.node)

    def _ready(self) -> Counter[str]:
        return Counter(str(pod.workload) for pod in self._informer.of_kind(decode.pod) if pod.serving)


def _obstacles(install: Installation, node: Node, group: Group, policy: Policy) -> Iterator[str]:
    """What can be seen beforehand to leave the instance undrained, so that none is spent on finding that out."""
    if owner := left_to(node, Kind.TERMINATION):
        yield f"{owner} drains node {node.name} for a termination, and we do not; try a node of a self-managed group"
        return
    if all(hook.launch for hook in install.our_hooks(group)):
        patterns = install.settings.hook_names
        yield f"group {group.name} has no terminate hook named like {patterns}; see node-drainer hooks, or --hook-names"
    if not group.clusters:
        yield f"group {group.name} has no cluster's tag, so the role may not answer its hook; see node-drainer doctor"
    yield from (f"{each.message}; run {each.fix}" for each in rbac(install))
    yield from filter(None, (policy.load_error, policy.why_disabled))
    if paused := policy.pause(Clock().now()):
        yield paused.message
    if (action := policy.action(Kind.TERMINATION)) is not Action.DRAIN:
        yield f"DrainPolicy {policy.name} says {action} for a termination"


def _follow(watch: _Watch, aws: Aws, instance_id: str) -> str | None:
    """Returns at the drain's outcome, or with the trouble that two sweeps have not mended."""
    said, troubled = list[str](), 0
    for member in polled(None, partial(aws.member, instance_id)):
        watch.catch_up()
        record = watch.node.record or EMPTY
        said = say_progress(watch.node, said) if record.started_at else said
        trouble = None if record.outcome else _trouble(watch.node, member)
        troubled = troubled + 1 if trouble else 0
        if record.outcome or troubled > TWO_SWEEPS:
            break
    return trouble


def _trouble(node: Node, member: Member | None) -> str | None:
    if member and member.state == "Terminating":  # The group drains its own balancers before it fires the hook.
        return None
    if not _termination(node):
        return (
            "the function has not cordoned the node: no EventBridge rule invokes it, or it cannot get into the cluster;"
            " node-drainer doctor --function tells which."
            f" To save the pods, run this now: kubectl drain {node.name} --ignore-daemonsets --delete-emptydir-data"
        )
    if not (member and member.leaving):
        return "the instance stopped waiting before the function answered; its hook ran out, or another abandoned it"
    return next(
        (c.message for c in node.conditions if c.reason in (Reason.ANSWER_FAILED, Reason.HEARTBEAT_FAILED)), None
    )


def _termination(node: Node) -> Cause | None:
    return next((cause for cause in node.causes if cause.kind is Kind.TERMINATION), None)


def _answered_at(node: Node) -> datetime | None:
    """The worker that answers ends the termination and the drain in one write."""
    cause, record = _termination(node), node.record or EMPTY
    return record.finished_at if cause and cause.ends_at == record.finished_at else None


def _show(watch: _Watch, asked: datetime) -> None:
    for what, at in (("Cordoned", (watch.node.record or EMPTY).started_at), ("Answered", _answered_at(watch.node))):
        say(f"{what} at {stamp(at)}, after {(at - asked).total_seconds():.1f} s" if at else f"Not {what.lower()}")
    rows = ((name, watch.before[name], watch.fewest[name], least) for name, least in sorted(watch.minimums.items()))
    say(table(("WORKLOAD", "READY BEFORE", "FEWEST READY", "MINIMUM"), rows))


def _faults(watch: _Watch, left: list[str]) -> Iterator[str]:
    cause, outcome = _termination(watch.node), (watch.node.record or EMPTY).outcome
    if cause and cause.id == FOUND_WAITING:
        yield "only a sweep found the termination; check that the EventBridge rule for lifecycle actions is enabled"
    if outcome and not _answered_at(watch.node):
        yield "the function did not answer the hook: it ran out, or something else answered it"
    if left or outcome not in (None, *EMPTIED):
        yield f"the node is not empty: {some(left) or f'its drain was {outcome}'}"
    # A workload that was short already is judged by what it had.
    for name in (watch.minimums & watch.before) - watch.fewest:
        yield f"{name} fell to {watch.fewest[name]} Ready pods, below its minimum of {watch.minimums[name]}"


def _fail_on(faults: list[str], ending: str) -> None:
    for fault in faults:
        say(f"The drill {ending}: {fault}", "red")
    exit_on_trouble(faults)
