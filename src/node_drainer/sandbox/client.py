"""The administrator's view of the cluster: paths in, raw objects out."""

from __future__ import annotations

import builtins
import json
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlencode

import urllib3

Json = dict[str, Any]
T = TypeVar("T")


class KubeError(Exception):
    def __init__(self, request: str, status: int, message: str) -> None:
        super().__init__(f"{request}: {status} {message}")
        self.status, self.message = status, message


def until(predicate: Callable[[], T | None], timeout: float = 20) -> T:
    """Poll until the predicate gives something true, and return that."""
    start = time.monotonic()
    while not (value := predicate()):
        waited = time.monotonic() - start
        if waited > timeout:
            raise TimeoutError(f"{predicate!r} still gives {value!r} after {timeout} s")
        time.sleep(min(0.01 + waited / 20, 0.2))
    return value


def selector(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def is_ready(item: Json) -> bool:
    """Whether a pod or a Node says that it is Ready."""
    return any(c["type"] == "Ready" and c["status"] == "True" for c in item["status"].get("conditions", ()))


def is_serving(pod: Json) -> bool:
    return is_ready(pod) and "deletionTimestamp" not in pod["metadata"]


def lines(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    """Yield each whole line of a watch as soon as it arrives."""
    rest = b""
    for chunk in response.stream(None):
        *whole, rest = (rest + chunk).split(b"\n")
        yield from whole


def interrupt(response: urllib3.BaseHTTPResponse) -> None:
    """Wake the thread that reads a watch, unless the watch has just ended."""
    with suppress(OSError, RuntimeError, ValueError):
        response.shutdown()


class Kube:
    def __init__(self, url: str, ca: str, token: str) -> None:
        self._token = token
        context = ssl.create_default_context(cadata=ca)
        self.pool = urllib3.connection_from_url(url, ssl_context=context, maxsize=256, retries=False, timeout=60)

    def get(self, path: str, **query: str) -> Json:
        return self.request("GET", path, **query)

    def list(self, path: str, **query: str) -> builtins.list[Json]:
        return builtins.list(self.get(path, **query)["items"])

    def create(self, path: str, body: Json) -> Json:
        return self.request("POST", path, body)

    def apply(self, item: Json) -> Json:
        """Create or update a whole object, which says itself where it belongs."""
        version, meta = item["apiVersion"], item["metadata"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        resource = until(lambda: self._resource(root, item["kind"]), timeout=5)
        scope = f"/namespaces/{meta.get('namespace', 'default')}" if resource["namespaced"] else ""
        path = f"{root}{scope}/{resource['name']}/{meta['name']}"
        return self.request("PATCH", path, item, "apply-patch+yaml", fieldManager="sandbox", force="true")

    def patch(self, path: str, body: Json, kind: str = "merge") -> Json:
        return self.request("PATCH", path, body, f"{kind}-patch+json")

    def delete(self, path: str, **options: Any) -> Json:
        return self.request("DELETE", path, options or None)

    def request(self, method: str, path: str, body: Json | None = None, media: str = "json", /, **query: str) -> Json:
        reply: Json = json.loads(self.open(method, path, body, media, **query).data)
        return reply

    def open(
        self, method: str, path: str, body: Json | None = None, media: str = "json", /, **query: str
    ) -> urllib3.BaseHTTPResponse:
        response = self.pool.urlopen(
            method,
            f"{path}?{urlencode(query)}" if query else path,
            body=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{media}"},
            preload_content=False,
        )
        if response.status >= 400:
            message = response.data.decode()
            with suppress(ValueError, KeyError):
                message = json.loads(message)["message"]
            raise KubeError(f"{method} {path}", response.status, message)
        return response

    def _resource(self, root: str, kind: str) -> Json | None:
        # A new custom resource takes a moment to be listed.
        with suppress(KubeError):
            return next((r for r in self.get(root)["resources"] if r["kind"] == kind and "/" not in r["name"]), None)
        return None


class Mirror:
    """Keeps `items` equal to a collection, by UID, and reports each object that appears, changes or goes."""

    def __init__(self, kube: Kube, path: str, changed: Callable[[Json], None], **query: str) -> None:
        self.items: dict[str, Json] = {}
        self._version = 0
        self._kube, self._path, self._changed, self._query = kube, path, changed, query
        self._closed = threading.Event()
        self._response: urllib3.BaseHTTPResponse | None = None

    def start(self) -> None:
        self._list()
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._response:
            interrupt(self._response)

    def current(self) -> bool:
        """Whether every change so far has been reported."""
        listed = {item["metadata"]["uid"]: item["metadata"] for item in self._kube.list(self._path, **self._query)}
        return listed == {uid: item["metadata"] for uid, item in self.items.copy().items()}

    def _list(self) -> None:
        listing = self._kube.get(self._path, **self._query)
        before, self.items = self.items, {item["metadata"]["uid"]: item for item in listing["items"]}
        for item in (before | self.items).values():
            self._changed(item)
        self._version = int(listing["metadata"]["resourceVersion"])

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                self._watch()
            except (urllib3.exceptions.HTTPError, KubeError, ValueError):
                self._closed.wait(0.1)

    def _watch(self) -> None:
        query = self._query | {"watch": "true", "resourceVersion": str(self._version), "timeoutSeconds": "50"}
        with self._kube.open("GET", self._path, **query) as self._response:
            for line in () if self._closed.is_set() else lines(self._response):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    self._list()
                    return
                item = event["object"]
                if event["type"] == "DELETED":
                    self.items.pop(item["metadata"]["uid"], None)
                else:
                    self.items[item["metadata"]["uid"]] = item
                self._changed(item)
                self._version = int(item["metadata"]["resourceVersion"])
