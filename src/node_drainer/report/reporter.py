"""Kubernetes events, metrics and EventBridge events."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from tenacity import stop_after_attempt

from node_drainer import telemetry
from node_drainer.aws.account import Aws
from node_drainer.kube.cluster import Kube
from node_drainer.model import backoff
from node_drainer.model.clock import Clock, stamp
from node_drainer.model.cluster import Node, Pod
from node_drainer.model.outcome import Blocker, Outcome, capped
from node_drainer.model.record import ForcedBy, Record
from node_drainer.model.removal import Removal, Surge
from node_drainer.notices.parse import RESUME
from node_drainer.plan import causes, progress
from node_drainer.report import chat
from node_drainer.telemetry import log

Json = dict[str, Any]
FORCED_BY = {
    ForcedBy.TIMEOUT: "the timeout",
    ForcedBy.LAST_CALL: "last call",
    ForcedBy.OPERATOR: "an operator",
    ForcedBy.SHUTDOWN: "the cluster's shutdown",
    None: "an earlier release",
}


class Reporter:
    """Sends in the background, so that no eviction waits for a report. `flush` before the invocation ends."""

    def __init__(self, cluster: str, aws: Aws, kube: Kube, clock: Clock) -> None:
        self._cluster, self._aws, self._kube, self._clock = cluster, aws, kube, clock
        # A full node's pod events must not keep the drain's own reports waiting.
        self._pool, self._pod_pool = ThreadPoolExecutor(2), ThreadPoolExecutor(2)
        self._sending: list[Future[Any]] = []

    def measure(self, **values: float) -> None:
        telemetry.measure(self._cluster, **values)

    def started(self, node: Node) -> None:
        now = self._clock.now()
        found = causes.active(node, now) or node.causes  # A reboot during our write may have ended them.
        self.measure(TimeToCordon=max(0, (now - min(c.started_at or c.at for c in found)).total_seconds()))
        deadline = causes.deadline(found)
        words = [", ".join(cause.kind for cause in found), *([f"deadline {stamp(deadline)}"] if deadline else [])]
        self._announce(node, "Drain Started", "Drain started", words, {})

    def blocked(self, node: Node, blockers: Sequence[Blocker], *, held: bool) -> None:
        self.measure(Blocked=1)
        messages = capped(blocker.message for blocker in blockers)
        detail = {"blockers": messages, "held": held}
        self._announce(node, "Drain Blocked", "Drain held" if held else "Drain blocked", messages, detail, warning=True)

    def finished(self, node: Node, outcome: Outcome, left: Sequence[str] = ()) -> None:
        """For a restore, `node` is as it was before."""
        record = node.record
        assert record
        metrics: dict[str, float] = {} if outcome is Outcome.CORDONED else {outcome.title(): 1}
        if outcome is Outcome.RESTORED:
            # A drain that was undone midway has no other report that names its pods.
            unreported = not record.outcome and (record.evicted or record.forced)
            words, detail = ["our changes are undone"], _removed_pods(record) if unreported else {}
        else:
            now = self._clock.now()
            took = max(0, (now - (record.started_at or now)).total_seconds())
            metrics |= {"PodsEvicted": record.evicted_count, "PodsForced": record.forced_count, "TimeToDrain": took}
            words, detail = _summary(record, left, took), {"seconds": round(took, 1), **_removed_pods(record)}
            detail |= {"left": left[: progress.NAMED], "leftCount": len(left)}
            detail |= {"skippedGates": record.skipped, "forcedBy": record.forced_by}
            if record.operator and (record.forced_by is ForcedBy.OPERATOR or outcome is Outcome.RELEASED):
                detail["operator"] = record.operator
        below = detail.get("workloads")
        self.measure(**metrics, **{"BelowMinimum": len(below)} if below else {})
        warning = bool(below) or outcome in (Outcome.FORCED, Outcome.ABANDONED)
        self._announce(node, "Drain Finished", f"Node {outcome}", words, {"outcome": outcome} | detail, warning=warning)

    def removed(self, removal: Removal) -> None:
        """Kubernetes itself marks an evicted pod. Of a surge or a delete, its owner hears only from us."""
        if removal.surge is Surge.START:
            self.tell(removal.pod, "Surged", "the pod has left its ReplicaSet, and serves until it is replaced")
        elif removal.delete and not removal.pod.deletion_at:
            self.tell(removal.pod, "Deleted", "the pod was deleted, since it could not be evicted", warning=True)

    def tell(self, pod: Pod, reason: str, words: str, *, warning: bool = False) -> None:
        self._post_event(pod, reason, f"Node {pod.node} is being drained: {words}", warning=warning)

    def warn(self, node: Node, reason: str, message: str) -> None:
        log.warning(message, instanceId=node.instance_id, node=node.name)
        self._post_event(node, reason, message, warning=True)

    def publish(self, kind: str, headline: str, subject: str, words: Sequence[str], detail: Json) -> None:
        text = chat.text(headline, subject, self._cluster, capped(words, 5))
        event = (kind, {"cluster": self._cluster, **detail, "text": text, "chat": {"text": text}})
        self._sending.append(self._pool.submit(self._put, [event]))

    def resume(self, instance_ids: Sequence[str]) -> list[str]:
        """Asks for a worker for each instance. Returns those for which the bus would not take the event."""
        events = [(RESUME, {"cluster": self._cluster, "instanceId": instance_id}) for instance_id in instance_ids]
        with ThreadPoolExecutor(4) as pool:
            lost = pool.map(self._put, [events[start : start + 10] for start in range(0, len(events), 10)])
            return [detail["instanceId"] for batch in lost for _, detail in batch]

    def flush(self) -> None:
        wait(self._sending, timeout=8)
        for pool in (self._pool, self._pod_pool):
            pool.shutdown(wait=False, cancel_futures=True)

    def _announce(
        self, node: Node, kind: str, headline: str, words: Sequence[str], detail: Json, *, warning: bool = False
    ) -> None:
        assert node.record
        deadline = causes.hard_deadline(node, self._clock.now())
        detail = {
            "instanceId": node.instance_id,
            "node": node.name,
            "drainId": node.record.id,
            "causes": sorted({cause.kind for cause in node.record.causes if cause.started}),
            "deadline": deadline and stamp(deadline),
            **detail,
        }
        log.info(headline, **detail)
        self.publish(kind, headline, node.name, words, detail)
        self._post_event(node, kind.replace(" ", ""), f"{headline}: {'; '.join(words)}", warning=warning)

    def _post_event(self, about: Node | Pod, reason: str, message: str, *, warning: bool) -> None:
        def post() -> None:
            try:
                self._kube.post_event(about, reason, message, self._clock.now(), warning=warning)
            except Exception as error:
                log.warning("could not report", error=str(error))

        self._sending.append((self._pod_pool if isinstance(about, Pod) else self._pool).submit(post))

    def _put(self, events: list[tuple[str, Json]]) -> list[tuple[str, Json]]:
        """The bus can refuse single entries in a successful reply, which the SDK does not retry.

        Returns the events that it has still not taken.
        """

        def attempt() -> list[tuple[str, Json]]:
            events[:] = self._aws.publish(events)
            return events

        why = "events:PutEvents did not take them"
        try:
            backoff.retrying(lambda left: left is events and bool(left), stop=stop_after_attempt(3))(attempt)
        except Exception as error:
            why = str(error)
        if events:
            log.warning("could not publish", events=[kind for kind, _ in events], error=why)
        return events


def _removed_pods(record: Record) -> Json:
    return {
        "evicted": record.evicted,
        "evictedCount": record.evicted_count,
        "forced": record.forced,
        "forcedCount": record.forced_count,
        "workloads": [
            {"name": w.name, "minAvailable": w.min_available, "fewestReady": w.fewest_ready, "reason": w.reason}
            for w in record.shortfalls
        ],
    }


def _summary(record: Record, left: Sequence[str], took: float) -> list[str]:
    """What Drain Finished says in a chat and in the Node's event."""
    words = [f"{record.evicted_count} pods evicted and {record.forced_count} forced in {took:.0f} s"]
    if below := [f"{w.name} ({w.fewest_ready} of {w.min_available})" for w in record.shortfalls]:
        words.append(f"below their minimum: {', '.join(capped(below, 5))}")
    if record.forced_by or record.forced:
        deleted = ", ".join(capped(record.forced, 5)) or "no pod"
        words.append(f"forced by {FORCED_BY[record.forced_by]}, which deleted {deleted}")
    if left:
        words.append(f"left on the node: {', '.join(capped(left, 5))}")
    if record.skipped:
        words.append(f"skipped gates: {', '.join(record.skipped)}")
    return words
