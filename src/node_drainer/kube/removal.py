"""Evictions and deletes, and what their replies mean."""

import re
from datetime import datetime

from node_drainer.kube import surge
from node_drainer.kube.api import WRITE_TIMEOUT, Api, Json, Response, failure
from node_drainer.model.errors import Unavailable
from node_drainer.model.removal import Removal, Reply, Surge


def remove(api: Api, removal: Removal, now: datetime) -> tuple[Reply, str]:
    """The reply, with the budget's name or the server's words. Raises if nobody decided anything."""
    pod = removal.pod
    if removal.surge:
        response = surge.start(api, pod, now) if removal.surge is Surge.START else surge.give_back(api, pod)
        lacks_right = response.status == 403 and "cannot patch resource" in response.message
        return (Reply.DENIED, response.message) if lacks_right else _meaning(response)
    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
    unchanged = {"resourceVersion": str(pod.version)} if removal.if_unchanged else {}
    options: Json = {"preconditions": {"uid": pod.uid, **unchanged}, "gracePeriodSeconds": removal.grace}
    if removal.delete:
        return _meaning(api.send("DELETE", path, options, timeout=WRITE_TIMEOUT))
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options}
    response = api.send("POST", f"{path}/eviction", eviction, timeout=WRITE_TIMEOUT)
    # A webhook that is down refuses every eviction. A delete has nothing after it, so that one is tried again.
    return (Reply.REFUSED, response.message) if "failed calling webhook" in response.message else _meaning(response)


def _meaning(response: Response) -> tuple[Reply, str]:
    if response.status < 300:
        return Reply.ACCEPTED, ""
    details = response.body.get("details") or {}
    causes = {cause.get("reason"): cause.get("message") or "" for cause in details.get("causes") or ()}
    if "DisruptionBudget" in causes:
        named = re.search(r"disruption budget (\S+)", causes["DisruptionBudget"])
        return Reply.BUDGET, named[1] if named else ""
    if response.denied_by_admission or "more than one PodDisruptionBudget" in response.message:
        return Reply.REFUSED, response.message
    if response.status == 409 and "ResourceVersion" in response.message:
        return Reply.BUSY, "it changed while we were removing it"
    if "NamespaceTerminating" in causes or (response.status in (404, 409) and details.get("kind") in ("pods", "Pod")):
        return Reply.GOING, response.message
    error = failure("the request", response)
    if isinstance(error, Unavailable) or response.status == 401:
        raise error
    return Reply.REFUSED, str(error)
