"""Asking a pod to go, and what came of it."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from node_drainer.model.cluster import Pod


class Surge(Enum):
    START = auto()
    GIVE_BACK = auto()


@dataclass(frozen=True, slots=True)
class Removal:
    pod: Pod
    grace: int | None = None
    """None leaves the pod its own."""
    delete: bool = False
    """A plain delete, which no budget can refuse."""
    budget_version: int | None = None
    """Of the pod's budget when this was planned, so that a change since then is not missed."""
    urgent: bool = False
    """Part of forcing, so it waits neither for other pods nor for the server's rate limit."""
    surge: Surge | None = None
    """Patch the pod's labels in this way, and do not remove it yet."""

    @property
    def if_unchanged(self) -> bool:
        """Nothing holds a pod that is not Ready, so its removal must fail if it turns Ready on the way."""
        return not (self.pod.ready or self.urgent)


class Reply(Enum):
    PENDING = auto()
    ACCEPTED = auto()
    GOING = auto()
    """Not there under that UID, or its namespace is being deleted. Only the watch proves it gone."""
    BUDGET = auto()
    BUSY = auto()
    REFUSED = auto()
    DENIED = auto()
    """We lack the right to patch pods, so there is no surge."""


@dataclass(frozen=True, slots=True)
class Attempt:
    removal: Removal
    reply: Reply
    retry_at: datetime
    """While this one is pending, when it was sent."""
    detail: str = ""
    """The budget's name, or the server's words."""
    before: Reply | None = None
    """While this one is pending, the reply to the one before."""
    failing_since: datetime | None = None
    """When the first of an unbroken run of BUSY tries was sent."""

    @property
    def sent_at(self) -> datetime:
        """Only for an attempt that is pending."""
        return self.retry_at

    @property
    def answer(self) -> Reply | None:
        """The latest reply. While a retry is on its way, the one before it still stands."""
        return self.before if self.reply is Reply.PENDING else self.reply

    @property
    def refused(self) -> bool:
        return self.answer in (Reply.BUDGET, Reply.REFUSED)
