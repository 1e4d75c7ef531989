"""What the parts of a sweep share: each fails alone, and an instance that several find gets one worker."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock

from node_drainer.drain.context import Context
from node_drainer.model.errors import Conflict, DrainerError, Unavailable
from node_drainer.telemetry import log


class Parts:
    def __init__(self, ctx: Context) -> None:
        self._ctx, self._resuming = ctx, Lock()
        self.pool, self.policies = ThreadPoolExecutor(10), cache(ctx.kube.policies)
        self.errors: list[str] = []
        self.resumed: list[str] = []

    @contextmanager
    def isolated(self, what: str) -> Iterator[None]:
        """One bad group, node or cycle never stops the rest."""
        try:
            yield
        except Conflict:
            log.info("another sweep or worker was first", part=what)
        except Exception as error:
            self.errors.append(f"{what}: {error}")
            is_bug = not isinstance(error, DrainerError)
            log.error("the sweep skipped a part", part=what, error=str(error), exc_info=is_bug)

    def start(self, what: str, part: Callable[..., bool | None], *arguments: object) -> Future[bool]:
        """Runs a part in the background, if there is still time. Its result is whether it may have changed a Node."""

        def run() -> bool:
            with self.isolated(what):
                if self._ctx.clock.now() >= self._ctx.shift_end():
                    raise Unavailable("no time was left for it; the next sweep tries again")
                return bool(part(*arguments))
            return False

        return self.pool.submit(run)

    def resume(self, instance_ids: Sequence[str], *, again: bool = False) -> None:
        """With `again`, also those that have a worker already, which may have looked before there was work."""
        with self._resuming:
            first = [each for each in dict.fromkeys(instance_ids) if each not in self.resumed]
            self.resumed += first
        lost = self._ctx.report.resume(instance_ids if again else first)
        self.errors.extend(f"EventBridge did not take the Drain Resume for {instance_id}" for instance_id in lost)
        with self._resuming:
            self.resumed = [each for each in self.resumed if not (each in first and each in lost)]
