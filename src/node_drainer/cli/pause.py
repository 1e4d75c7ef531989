"""`pause` and `resume`, for the whole cluster."""

from typing import Annotated

import typer

from node_drainer.cli import access
from node_drainer.cli.arguments import parse_duration
from node_drainer.cli.output import moment, say
from node_drainer.kube import pause as stored
from node_drainer.model.clock import Clock
from node_drainer.model.pause import Pause, current

_update = access.retry_on_conflict(stored.update)


def pause(
    length: Annotated[str | None, typer.Option("--for", metavar="TIME", help="How long, such as 90m or 2h.")] = None,
    reason: Annotated[str, typer.Option(help="Why, for whoever finds the cluster paused.")] = "",
) -> None:
    """Stop evicting, deleting and answering in the whole cluster, and stop the timeouts."""
    lasts = None if length is None else parse_duration("--for", length)
    kube = access.cluster()
    by, now, text = access.user(kube), Clock().now(), reason.strip()[:200]

    def begin(pauses: tuple[Pause, ...]) -> tuple[Pause, ...]:
        going = current(pauses, now)
        since, why = (going.since, text or going.reason) if going else (now, text)
        return *(pauses[:-1] if going else pauses), Pause(since=since, until=lasts and now + lasts, reason=why, by=by)

    _update(kube.api, begin)
    say(f"The cluster is paused until {moment(now + lasts) if lasts else 'you run node-drainer resume'}.")
    say(
        "Evictions stop, and new scale-ins are only cordoned. "
        "A node that AWS is about to take, as after a Spot warning, is still drained."
    )


def resume() -> None:
    """End the pause. Each drain goes on with the time that it had left."""
    kube, now = access.cluster(), Clock().now()

    def end(pauses: tuple[Pause, ...]) -> tuple[Pause, ...]:
        going = current(pauses, now)
        return (*pauses[:-1], going.model_copy(update={"until": now, "resumed": True})) if going else pauses

    if ended := current(_update(kube.api, end), now):
        say(f"The pause that began at {moment(ended.since)} is over. Follow the drains with node-drainer status")
    else:
        say("The cluster is not paused.")
