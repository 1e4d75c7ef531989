"""Leases, by which workers take turns at a count that must not change under them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from node_drainer.kube.api import WRITE_TIMEOUT, Api, Json
from node_drainer.model import names
from node_drainer.model.clock import seconds
from node_drainer.model.errors import Conflict, DrainerError, NotFound, Unavailable

_LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{names.NAMESPACE}/leases"
_DURATION = 55
# Leaves a write that starts at the last moment time to land or time out, and clocks room to differ.
SAFE_FOR = seconds(_DURATION - WRITE_TIMEOUT - 5)


@contextmanager
def acquired(api: Api, name: str, holder: str, now: datetime) -> Iterator[None]:
    """Holding the Lease is having created it. Raises Conflict while someone else does."""
    spec = {
        "holderIdentity": holder,
        "leaseDurationSeconds": _DURATION,
        "renewTime": f"{now.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
    }
    try:
        lease = api.call("POST", _LEASES, {"metadata": {"name": name}, "spec": spec})
    except Conflict:
        with suppress(NotFound):
            other = api.call("GET", f"{_LEASES}/{name}")
            renewed = other["spec"].get("renewTime") or other["metadata"]["creationTimestamp"]
            if now > datetime.fromisoformat(renewed) + seconds(other["spec"].get("leaseDurationSeconds") or _DURATION):
                _delete(api, other)
        raise Conflict(f"another worker holds the Lease {names.NAMESPACE}/{name}") from None
    except Unavailable as error:  # If only the reply was lost, everybody would wait for our Lease to expire.
        try:
            lease = api.call("GET", f"{_LEASES}/{name}")
        except NotFound:
            raise error from None
        if lease["spec"] != spec:
            raise
    try:
        yield
    finally:
        with suppress(DrainerError):  # It expires anyway.
            _delete(api, lease)


def _delete(api: Api, lease: Json) -> None:
    meta = lease["metadata"]
    api.call("DELETE", f"{_LEASES}/{meta['name']}", {"preconditions": {"uid": meta["uid"]}})
