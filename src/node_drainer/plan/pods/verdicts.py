"""What a drain does with each pod."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from node_drainer.model import names
from node_drainer.model.clock import seconds
from node_drainer.model.cluster import Node, Pod
from node_drainer.model.record import EMPTY
from node_drainer.plan import causes
from node_drainer.policy.drain_policy import Drain, Rule

_OVERDUE = seconds(60)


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


def verdict(pod: Pod, node: Node, drain: Drain, now: datetime) -> Verdict:
    if why := _never_holds(pod, node, now):
        return Verdict(pod, "Skip", why=why)
    daemon = pod.controller == "DaemonSet"
    evicts = pod.annotations.get(f"{names.AUTOSCALER}/enable-ds-eviction", "").lower()
    ignored = daemon and {"true": False, "false": True}.get(evicts, drain.ignore_all_daemon_sets)
    rule = next((rule for rule in drain.rules if _applies(rule, pod, ignored)), None)
    if _came_back(pod, node, now) and ((rule and rule.behavior == "Evict") or not _is_new_work(pod, node, drain, now)):
        return Verdict(pod, "Skip", why="it came back after the cordon, and would again")
    order = rule.order if rule and rule.order is not None else 200 * daemon + 100 * pod.critical
    label = pod.labels.get(names.POD_BEHAVIOR, "").capitalize()
    if label == "Skip":
        return Verdict(pod, "Skip", why=f"its label {names.POD_BEHAVIOR} says skip")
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


def _came_back(pod: Pod, node: Node, now: datetime) -> bool:
    return bool(pod.controller) and pod.ignores_cordon and pod.created_at > ((node.record or EMPTY).started_at or now)


def _is_new_work(pod: Pod, node: Node, drain: Drain, now: datetime) -> bool:
    """Whether it asks to stay, and came while we were waiting for such work. Otherwise we may have caused it."""
    record = node.record or EMPTY
    timed_out = pod.created_at >= (record.started_at or now) + seconds(drain.timeout_seconds)
    forced = record.forced_at and pod.created_at >= record.forced_at.replace(microsecond=0)
    late = timed_out or forced or causes.near(causes.hard_deadline(node, now), pod.created_at)
    return pod.completes and pod.asks_to_stay(now) and not late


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
