"""Finding what selects each pod, without trying every selector on every pod."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from node_drainer.model.cluster import Budget, Pod, Service

K = TypeVar("K")
V = TypeVar("V")
S = TypeVar("S", bound=Budget | Service)


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    found = defaultdict[K, list[V]](list)
    for key, value in pairs:
        found[key].append(value)
    return dict(found)


def by_pod(selecting: Iterable[S], pods: Iterable[Pod]) -> dict[str, list[S]]:
    """By the pod's UID. Each is tried only on the pods that have a label which it requires."""
    index = grouped((each.label, each) for each in selecting)
    return grouped(
        (pod.uid, each)
        for pod in (pods if index else ())
        for key, value in (("", ""), *pod.labels.items())
        for each in index.get((pod.namespace, key, value), ())
        if each.selects(pod)
    )
