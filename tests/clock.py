"""A clock for the real handler that skips its waits, however slow the machine is."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from queue import Empty

from node_drainer.drain.balancer_cache import BalancerCache
from node_drainer.kube.api import Api
from node_drainer.model.clock import Clock
from node_drainer.sandbox.kubelet import STOP_DELAY

_asking = []
"""One entry for each request to the API server that is open, and for each turn at the load balancers."""


def _noting(send):
    def noted(*arguments, **options):
        _asking.append(send)
        try:
            return send(*arguments, **options)
        finally:
            _asking.remove(send)

    return noted


Api.send = _noting(Api.send)
BalancerCache._ask = _noting(BalancerCache._ask)


class FakeClock(Clock):
    """Stands still while anything real is going on, then jumps to the function's next timer.

    It is also the clock of the sandbox's AWS, unless `shared` is false. With `hasty` it jumps over open requests too.
    """

    def __init__(self, box, *, ago=0, quiet=0.15, shared=True, hasty=False):
        self._box, self._quiet, self._hasty = box, quiet, hasty
        self._now = datetime.now(UTC) - timedelta(seconds=ago)
        if shared:
            box.cloud.now = self.now

    def now(self):
        self.advance(1e-6)
        return self._now

    def advance(self, seconds):
        self._now += timedelta(seconds=seconds)

    def sleep(self, duration):
        time.sleep(min(duration, 0.01))
        self.advance(duration)

    def wait(self, queue, until):
        while until > self._now:
            busy = self._busy()
            with suppress(Empty):
                return queue.get(timeout=self._quiet)
            if not (busy or self._busy()):
                self._now = max(self._now, until)
        return None

    def _busy(self):
        pods = "/api/v1/pods"
        return not self._hasty and (bool(_asking) or any(map(self._about_to_exit, self._box.kube.list(pods))))

    def _about_to_exit(self, pod):
        meta = pod["metadata"]
        held = meta.get("finalizers") or STOP_DELAY in meta.get("annotations", {})
        return "deletionTimestamp" in meta and not held and pod["spec"]["nodeName"] in self._box.kubelet.ready_nodes


def briefly(box):
    """Options for a shift that ends as soon as the drain stands still."""
    return {"shift": 1, "clock": FakeClock(box, shared=False)}
