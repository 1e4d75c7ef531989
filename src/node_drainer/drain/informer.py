"""Lists of Kubernetes objects, each kept current by the news of its watch."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import inf
from time import monotonic
from typing import Any, TypeVar

from node_drainer.kube.api import LIST_TIMEOUT, TIMEOUT, Api, Json
from node_drainer.kube.watch import MOST_WATCHES, Changed, Listed, Source, listed
from node_drainer.model.errors import Unavailable

T = TypeVar("T")
R = TypeVar("R")


def side_by_side(read: Callable[[T], R], wanted: Iterable[T]) -> dict[T, R]:
    return dict(each_success(read, wanted))


def each_success(read: Callable[[T], R], wanted: Iterable[T], until: float = inf) -> Iterator[tuple[T, R]]:
    """Reads side by side, and raises a failure only after giving every success. A retry then has less to ask for.

    Once the monotonic clock has passed `until`, no read begins. Those of the first seconds always do.
    """

    def in_time(key: T) -> R:
        if monotonic() > until:
            raise Unavailable("the Kubernetes API server is too slow to answer every read in time")
        return read(key)

    until = max(until, monotonic() + TIMEOUT - 1)
    if len(keys := sorted(wanted, key=str)) < 2:
        yield from ((key, read(key)) for key in keys)
        return
    with ThreadPoolExecutor(8) as pool:
        reads = {key: pool.submit(in_time, key) for key in keys}
    for key, done in sorted(reads.items(), key=lambda pair: pair[1].exception() is not None):
        yield key, done.result()


class Watches:
    """The watches that a worker has asked for. They last for its shift, however often it lists afresh."""

    def __init__(self) -> None:
        self.versions: dict[Source, str] = {}
        """The resourceVersion from which each one starts."""
        self._covered: set[Source] = set()

    def add(self, listed: dict[Source, str], worth_it: Callable[[Source], bool]) -> None:
        for source in listed:
            if source in self._covered or not worth_it(source):
                continue
            everywhere = source.within("")
            unwatched = listed.keys() - self._covered
            alike = [other for other in unwatched if other.namespace and other.within("") == everywhere]
            running = sum(other.within("") == everywhere for other in self.versions)
            if source.namespace and running + len(alike) > MOST_WATCHES:  # They share one across the cluster.
                shared = replace(everywhere, shared_by=frozenset(other.namespace for other in alike))
                self.versions[shared] = min((listed[other] for other in alike), key=int)
                self._covered.update(alike)
            else:
                self.versions[source] = listed[source]
                self._covered.add(source)


class Informer:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._items: dict[Source, dict[str, Any]] = {}
        self.versions: dict[Source, str] = {}
        """The resourceVersion of each source that has been listed."""

    def load(self, sources: Iterable[Source], until: float = inf, not_before: int | None = None) -> None:
        """Lists the sources that have not been listed yet. None is waited for much beyond `until`."""

        def read(source: Source) -> Listed:
            return listed(self._api, source, not_before, max(TIMEOUT, min(LIST_TIMEOUT, until - monotonic())))

        for _, found in each_success(read, {source for source in sources if source not in self.versions}, until):
            self.apply(found)

    def apply(self, news: Listed | Changed) -> None:
        if int(news.version) < int(self.versions.get(news.source, 0)):
            return  # A list that we made since has overtaken the watch.
        if isinstance(news, Listed):
            self._items[news.source], self.versions[news.source] = {i.uid: i for i in news.items}, news.version
        elif news.deleted:
            self._items.get(news.source, {}).pop(news.item.uid, None)
        elif news.source in self._items:
            self._items[news.source][news.item.uid] = news.item

    def of(self, source: Source) -> Iterable[Any]:
        return self._items.get(source, {}).values()

    def of_kind(self, decode: Callable[[Json], T]) -> Iterator[T]:
        """An object that is in two sources comes twice."""
        return (item for source, items in self._items.items() if source.decode is decode for item in items.values())
