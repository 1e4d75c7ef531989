"""The cluster's endpoint as the function sees it: a TLS proxy that records requests and fails on demand."""

import base64
import json
import re
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, ClassVar, Literal

import urllib3
from urllib3.connection import HTTPSConnection

from node_drainer.sandbox import certificates
from node_drainer.sandbox.client import Json, interrupt, lines
from node_drainer.sandbox.control_plane import ControlPlane
from node_drainer.sandbox.server import Handler, Server
from node_drainer.sandbox.tokens import Tokens

When = Literal["before", "after"]
_CHUNKED = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"


@dataclass(eq=False)
class Request:
    method: str
    path: str
    body: Any
    status: int | None = None
    time: float = field(default_factory=time.monotonic)
    size: int = 0
    """The bytes of its reply, unless it is a watch."""

    @property
    def write(self) -> bool:
        return self.method != "GET" and "dryRun=" not in self.path

    @property
    def watch(self) -> bool:
        return bool(re.search(r"[?&]watch=(1|true)", self.path, re.IGNORECASE))


@dataclass
class _Fault:
    method: str
    path: str
    times: int | None
    reply: tuple[int, Json] | None
    headers: dict[str, str] = field(default_factory=dict)


class _Upstream(HTTPSConnection):
    """A connection to the API server, which another thread can cut while it waits for a reply."""

    waiting: ClassVar[dict[int, socket.socket]] = {}

    def getresponse(self) -> Any:
        assert self.sock
        self.waiting[threading.get_ident()] = self.sock
        try:
            return super().getresponse()
        finally:
            del self.waiting[threading.get_ident()]


class Front(Server):
    def __init__(self, stack: ExitStack, plane: ControlPlane, tokens: Tokens, publish: Callable[[], None]) -> None:
        self.requests: list[Request] = []
        self._list_lags: dict[str, float] = {}
        self.intercept: Callable[[Request, When], bool] | None = None
        self._plane, self._tokens, self._publish = plane, tokens, publish
        self._lock = threading.Lock()
        self._faults: list[_Fault] = []
        self._away = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._connections: dict[int, socket.socket] = {}
        context = ssl.create_default_context(cadata=base64.b64decode(plane.ca_base64).decode())
        self._pool = urllib3.connection_from_url(plane.url, ssl_context=context, maxsize=256, retries=False)
        self._pool.ConnectionCls = _Upstream
        stack.callback(self._pool.close)
        self._watches: dict[_Proxy, urllib3.BaseHTTPResponse] = {}
        self._issue(legacy=False)
        super().__init__(stack, _Proxy)
        self.url = f"https://127.0.0.1:{self.port}"
        stack.callback(self.reset)

    def away(self) -> None:
        """Cut every connection, and each new one, until `heal`."""
        self._away = True
        self._cut()

    def hang(self) -> None:
        """Take requests and never carry them out. Open watches go quiet until `heal`."""
        self._flowing.clear()

    def fail(
        self,
        method: str,
        path_regex: str,
        status: int,
        *,
        times: int | None = None,
        body: Json | None = None,
        retry_after: int | None = None,
    ) -> None:
        """Answer with `status` in place of the API server. The method "*" matches all.

        With 429, `retry_after` makes it the reply of the server's own rate limit.
        """
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        self._faults.append(_Fault(method, path_regex, times, (status, body or _failure(status)), headers))

    def lose(self, method: str, path_regex: str, times: int = 1) -> None:
        """Carry the request out, and drop its reply."""
        self._faults.append(_Fault(method, path_regex, times, None))

    def lag_lists(self, resource: str, seconds: float) -> None:
        """Take so long over each list of `resource`, as a busy API server does."""
        self._list_lags[resource] = seconds

    def drop_watches(self) -> None:
        for response in self._watches.copy().values():
            interrupt(response)

    def expire_watches(self) -> None:
        for proxy, response in self._watches.copy().items():
            proxy.expired = True
            interrupt(response)

    def garble_watches(self) -> int:
        """Send each open watch a line that is not JSON, as a proxy on the way might. Return how many there were."""
        proxies = list(self._watches.copy())
        for proxy in proxies:
            with suppress(OSError, ValueError):
                proxy.send_line(b"<html>502 Bad Gateway</html>")
        return len(proxies)

    def heal(self) -> None:
        self._faults, self._list_lags, self._away = [], {}, False
        self._flowing.set()

    def rotate_ca(self, *, legacy: bool = False) -> None:
        self._issue(legacy=legacy)
        self._publish()
        self._cut()

    def reset(self) -> None:
        self.intercept = None
        self.heal()
        self._cut()
        self.requests.clear()
        if self._legacy:
            self._issue(legacy=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        if self._away:
            return
        # The handshake happens here, in the connection's own thread, so that a slow client holds up no other.
        with self._tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False) as connection:
            self._connections[threading.get_ident()] = connection
            try:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                connection.do_handshake()
                super().finish_request(connection, client_address)
            finally:
                del self._connections[threading.get_ident()]

    def service_actions(self) -> None:
        """Hang up on the API server when the client has, since that cancels a write that a webhook still holds."""
        for thread, upstream in _Upstream.waiting.copy().items():
            with suppress(KeyError, OSError, ValueError):
                # A client that waits for its reply sends nothing, so a readable socket means that it has hung up.
                client = select.poll()
                client.register(self._connections[thread], select.POLLIN)
                if client.poll(0) and _Upstream.waiting[thread] is upstream:
                    socket.socket.shutdown(upstream, socket.SHUT_RDWR)

    def _issue(self, *, legacy: bool) -> None:
        self._tls, self.ca_base64 = certificates.server_context(self._plane.folder / "front.pem", legacy=legacy)
        self._legacy = legacy

    def _cut(self) -> None:
        for connection in self._connections.copy().values():
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        self.drop_watches()

    def _fault(self, request: Request) -> _Fault | None:
        with self._lock:
            for fault in self._faults:
                if fault.times != 0 and fault.method in (request.method, "*") and re.search(fault.path, request.path):
                    fault.times = fault.times and fault.times - 1
                    return fault
        return None

    def _dropped(self, request: Request, when: When) -> bool:
        intercept = self.intercept
        return bool(request.write and intercept and intercept(request, when))


class _Proxy(Handler):
    server: Front
    expired = False

    def setup(self) -> None:
        super().setup()
        self._writing = threading.Lock()

    def forward(self) -> None:
        with suppress(urllib3.exceptions.HTTPError):
            if self._answer():
                return
        self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def _answer(self) -> bool:
        """Tell whether the client got a whole reply."""
        front, body = self.server, self.read_body()
        request = Request(self.command, self.path, _parsed(body))
        front.requests.append(request)
        if not front._flowing.is_set():
            front._flowing.wait()
            return False
        if front._away or front._dropped(request, "before"):
            return False
        if self.command == "GET" and not request.watch:
            time.sleep(front._list_lags.get(self.path.partition("?")[0].rpartition("/")[2], 0))
        fault = front._fault(request)
        if fault and fault.reply:
            request.status, failure = fault.reply
            response, data, kept = None, json.dumps(failure).encode(), fault.headers
        else:
            headers = {
                name: self.headers[name] for name in ("Accept", "Content-Type", "User-Agent") if self.headers[name]
            }
            if token := self.headers["Authorization"]:
                headers["Authorization"] = token + front._tokens.suffix()
            pool = front._pool
            response = pool.urlopen(self.command, self.path, body or None, headers, preload_content=False, timeout=None)
            request.status = response.status
            if request.watch and response.status == 200:
                with response:
                    return not fault and self._stream(response)
            data = response.data
            request.size = len(data)
            kept = {k: v for k, v in response.headers.items() if k in ("Content-Type", "Retry-After")}
        if front._dropped(request, "after") or (fault and response):
            return False
        self.reply(request.status, data, kept)
        return True

    def _stream(self, response: urllib3.BaseHTTPResponse) -> bool:
        self.expired = False
        try:
            with self._writing:
                self.server._watches[self] = response
                self.wfile.write(_CHUNKED)
            for line in lines(response):
                self.server._flowing.wait()
                self.send_line(line)
        except urllib3.exceptions.HTTPError:
            if not self.expired:
                return False
            self.send_line(json.dumps({"type": "ERROR", "object": _failure(410) | {"reason": "Expired"}}).encode())
        finally:
            del self.server._watches[self]
        self.wfile.write(b"0\r\n\r\n")
        return True

    def send_line(self, line: bytes) -> None:
        with self._writing:
            self.wfile.write(b"%x\r\n%b\n\r\n" % (len(line) + 1, line))


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except ValueError:
        return body or None


def _failure(status: int) -> Json:
    phrase = HTTPStatus(status).phrase
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": status,
        "reason": phrase.replace(" ", ""),
        "message": f"{phrase} (a fault of the sandbox)",
    }
