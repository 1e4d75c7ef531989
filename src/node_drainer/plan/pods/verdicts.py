"""What a drain does with each pod."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from node_drainer.model import names
from node_drainer.model.clock import seconds
from node_drainer.model.cluster import Node, Pod
from node_drainer.model.record import EMPTY
from node_drainer.plan import causes
from node_drainer.plan.causes.deadlines import deadlines_of
from node_drainer.policy.drain_policy import Policy, Rule

_OVERDUE = seconds(60)
_LAST = 2**31


@dataclass(frozen=True, slots=True)
class Verdict:
    pod: Pod
    behavior: Literal["Evict", "Skip", "Wait"]
    order: int = 0
    why: str = ""
    """For Skip and Wait. That of Wait ends in the next step."""
    on_timeout: str | None = None
    """Its rule's, if that has one."""
    explicit: bool = False
    """A rule or the pod's label says so, which wins over what its annotations ask."""
    came_back: bool = False
    """It is skipped only because it tolerates the cordon, and landed here since."""


def verdict(pod: Pod, node: Node, policy: Policy, now: datetime) -> Verdict:
    if why := _never_holds(pod, node, now):
        return Verdict(pod, "Skip", why=why)
    daemon, drain = pod.controller == "DaemonSet", policy.spec.drain
    evicts = pod.annotations.get(f"{names.AUTOSCALER}/enable-ds-eviction", "").lower()
    ignored = daemon and {"true": False, "false": True}.get(evicts, drain.ignore_all_daemon_sets)
    rule = next((rule for rule in drain.rules if _applies(rule, pod, ignored)), None)
    order = rule.order if rule and rule.order is not None else 200 * daemon + 100 * pod.critical
    label, ruled = pod.labels.get(names.POD_BEHAVIOR, "").capitalize(), rule and rule.behavior
    if label == "Skip":
        return Verdict(pod, "Skip", why=f"its label {names.POD_BEHAVIOR} says skip")
    if _came_back(pod, node, policy, now) and (ruled == "Evict" or not _is_new_work(pod, node, policy, now)):
        return Verdict(pod, "Skip", _LAST, "it came back after the cordon, and would again", came_back=ruled != "Skip")
    if label == "Wait" and not ignored:
        why = f"its label {names.POD_BEHAVIOR} says wait; let it finish, or delete it"
        return Verdict(pod, "Wait", order, why, rule.on_timeout if rule else None)
    if pod.namespace_labels is None and not ignored and any(each.namespace_selector for each in drain.rules):
        return Verdict(pod, "Wait", order, "its namespace's labels cannot be read, and a rule needs them", "Hold")
    if rule:
        reasons = {"Evict": "", "Skip": "a rule says Skip", "Wait": "a rule says Wait; let it finish, or delete it"}
        return Verdict(pod, rule.behavior, order, reasons[rule.behavior], rule.on_timeout, explicit=True)
    if ignored:
        return Verdict(pod, "Skip", why="it belongs to a DaemonSet")
    if pod.controller is None and not (drain.evict_unmanaged_pods or pod.safe_to_evict):
        return Verdict(pod, "Wait", order, "it has no controller and evictUnmanagedPods is false; delete it yourself")
    if pod.empty_dir and not (drain.delete_empty_dir_data or pod.safe_to_evict):
        return Verdict(pod, "Wait", order, "it has an emptyDir and deleteEmptyDirData is false; delete it yourself")
    return Verdict(pod, "Evict", order)


def _came_back(pod: Pod, node: Node, policy: Policy, now: datetime) -> bool:
    """One that is terminating gets its time, unless it came after the timeout. They could keep coming for ever."""
    if not (pod.controller and pod.ignores_cordon and pod.created_at > ((node.record or EMPTY).started_at or now)):
        return False
    return not pod.deletion_at or pod.created_at >= (deadlines_of(node, policy, now).waits_end or now)


def _is_new_work(pod: Pod, node: Node, policy: Policy, now: datetime) -> bool:
    """Whether it asks to stay, and came while we were waiting for such work. Otherwise we may have caused it."""
    if not (pod.completes and pod.asks_to_stay(now)):
        return False
    forced_at, at = (node.record or EMPTY).forced_at, deadlines_of(node, policy, now)
    ends = filter(None, [at.waits_end, forced_at and forced_at.replace(microsecond=0)])
    return all(pod.created_at < end for end in ends) and not causes.near(at.hard, pod.created_at)


def _applies(rule: Rule, pod: Pod, ignored: bool) -> bool:
    """An `ignored` DaemonSet pod never finishes, and a rule for its whole namespace was not written with it in mind."""
    picked = rule.owner_kinds or not rule.pod_selector.empty
    if rule.model_extra or (ignored and (rule.behavior == "Wait" or (rule.behavior == "Evict" and not picked))):
        return False
    selector, labels = rule.namespace_selector, pod.namespace_labels
    kinds = {pod.controller, pod.workload_kind, "Rollout" if names.ROLLOUT_HASH in pod.labels else None}
    return (
        (not rule.namespaces or pod.namespace in rule.namespaces)
        and (selector is None or selector.empty or (labels is not None and selector.matches(labels)))
        and (not rule.owner_kinds or not kinds.isdisjoint(rule.owner_kinds))
        and rule.annotations.items() <= pod.annotations.items()
        and rule.pod_selector.matches(pod.labels)
    )


def overdue_at(pod: Pod) -> datetime | None:
    return pod.deletion_at + _OVERDUE if pod.deletion_at else None


def _never_holds(pod: Pod, node: Node, now: datetime) -> str | None:
    if pod.mirror:
        return "it is a mirror pod"
    if pod.finished:
        return "it has finished"
    if pod.deletion_at and node.unreachable:
        return "it is terminating on an unreachable node"
    if (overdue := overdue_at(pod)) and now >= overdue:
        return "it is a minute past its deletion time"
    return None
