"""What is failing during a shift, and when to try it again."""

from collections import Counter
from datetime import datetime
from typing import Literal

from node_drainer.model import backoff
from node_drainer.model.clock import Clock, seconds
from node_drainer.model.errors import Conflict, DrainerError, Unavailable
from node_drainer.model.outcome import Blocker, Reason
from node_drainer.telemetry import log

Part = Literal["answer", "heartbeat", "write", "pass", "watch", "lease"]
_LASTING = seconds(10)
_BLOCKERS: dict[Part, tuple[Reason, str]] = {
    "answer": (Reason.ANSWER_FAILED, "the lifecycle hook cannot be answered: {}; each sweep tries again"),
    "heartbeat": (Reason.HEARTBEAT_FAILED, "the lifecycle hook cannot be extended, so its own timeout holds: {}"),
    "write": (
        Reason.NODE_WRITE_FAILED,
        "the Node cannot be written: {}; only a near hard deadline is drained without that",
    ),
}


class Backoff:
    def __init__(self, clock: Clock, node: str) -> None:
        self._clock, self._node = clock, node
        self.failures = Counter[Part]()
        self._errors: dict[Part, DrainerError] = {}
        self._since: dict[Part, datetime] = {}

    def failed(self, part: Part, error: DrainerError) -> datetime:
        """Returns when to try again."""
        now = self._clock.now()
        self.failures[part] += 1
        if not isinstance(error, Conflict):
            if error not in self._errors.values():  # A failed write or answer also fails its pass.
                self._errors[part] = error
                log.warning("will try again", node=self._node, error=str(error))
            self._since.setdefault(part, now)
        return now + seconds(backoff.after(self.failures[part], error, 8 if part in ("heartbeat", "lease") else 3))

    def recovered(self, part: Part) -> None:
        self.failures[part] = 0
        self._errors.pop(part, None)
        self._since.pop(part, None)

    def blockers(self, *, lasting: bool = False) -> list[Blocker]:
        """With `lasting`, only the failures that will not pass by themselves, or have not for ten seconds."""
        found = {}
        for part, error in self._errors.items():
            if not (lasting and isinstance(error, Unavailable) and self._clock.now() < self._since[part] + _LASTING):
                reason, message = _BLOCKERS.get(part, (Reason.UNAVAILABLE, "{}"))
                found[str(error)] = Blocker(reason, part, message.format(error))
        return list(found.values())
