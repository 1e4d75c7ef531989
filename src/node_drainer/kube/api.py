"""One request function under everything: it times every call, and turns failures into our errors."""

import json
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlencode

from kubernetes.client import ApiClient, Configuration
from kubernetes.config import ConfigException, load_kube_config
from urllib3 import BaseHTTPResponse, PoolManager
from urllib3.exceptions import HTTPError, SSLError
from yaml import YAMLError

from node_drainer.model import backoff, names
from node_drainer.model.errors import (
    BadInput,
    Conflict,
    Denied,
    DrainerError,
    NotFound,
    Refused,
    TlsFailed,
    Unavailable,
)

Json = dict[str, Any]
CONNECTIONS = 256
TIMEOUT = 5
# A busy server can need longer for a list. To hang up and ask again would only add to its load, and might never end.
LIST_TIMEOUT = 15
# An admission webhook may take 30 s, and a client that hangs up cancels its write.
WRITE_TIMEOUT = 35
JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_PAGE = 200


class Response(NamedTuple):
    status: int
    body: Json
    retry_after: int = 0

    @property
    def denied_by_admission(self) -> bool:
        """A webhook or an admission policy can refuse with any status at all, so only the words tell."""
        return "admission webhook" in self.message or "ValidatingAdmissionPolicy" in self.message

    @property
    def message(self) -> str:
        return str(self.body.get("message") or f"HTTP {self.status}")


class Client(NamedTuple):
    host: str
    pool: PoolManager
    credentials: Callable[[], dict[str, str]]
    """Gives the headers that say who we are, before each request."""


def signed_client(endpoint: str, ca: str, token: Callable[[], str]) -> Client:
    configuration = Configuration(endpoint.rstrip("/"), {"BearerToken": ""}, {"BearerToken": "Bearer"}, ca_cert_data=ca)
    configuration.refresh_api_key_hook = lambda _: configuration.api_key.update(BearerToken=token())
    return _client(configuration, "CLUSTER_CA")


def kubeconfig_client(path: str | None, context: str | None) -> Client:
    configuration = Configuration()
    try:
        load_kube_config(path, context, configuration, persist_config=False)
    except (ConfigException, OSError, YAMLError) as error:
        raise BadInput(f"cannot use the kubeconfig: {error}") from None
    return _client(configuration, "the kubeconfig")


def _client(configuration: Configuration, origin: str) -> Client:
    # With its own retries, urllib3 would sleep on every Retry-After.
    configuration.retries, configuration.connection_pool_maxsize = False, CONNECTIONS
    try:
        tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert, cadata=configuration.ca_cert_data)
        if configuration.cert_file:
            tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    except OSError as error:
        raise BadInput(f"the cluster's CA or a certificate cannot be used ({error}); check {origin}") from None
    # Python 3.13 turns this on, and it rejects older clusters' CAs. Chain and host name are still checked.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    tls.check_hostname = configuration.verify_ssl
    # Otherwise each new connection would load these into the shared context, while other threads are using it.
    configuration.ssl_ca_cert = configuration.ca_cert_data = configuration.cert_file = configuration.key_file = None
    pool, auth = ApiClient(configuration).rest_client.pool_manager, configuration.auth_settings
    pool.connection_pool_kw["ssl_context"] = tls
    return Client(configuration.host, pool, lambda: {each["key"]: each["value"] for each in auth().values()})


class Api:
    def __init__(self, connect: Callable[[], Client], *, read_only: bool = False) -> None:
        """`connect` is called on first use, and again after a TLS failure or a 401."""
        self._connect = connect
        self._client: Client | None = None
        self._read_only = read_only

    def send(self, method: str, path: str, body: object = None, kind: str = JSON, timeout: float = TIMEOUT) -> Response:
        """The reply, whatever its status. `kind` is the media type of the body, or of the reply to a GET."""
        # A 401 can also be a bad moment of the cluster's authenticator. Each try signs a new token.
        attempts = backoff.retrying(lambda outcome: isinstance(outcome, Response) and outcome.status == 401)
        return attempts(self._exchange, method, path, body, kind, timeout)

    def _exchange(self, method: str, path: str, body: object, kind: str, timeout: float) -> Response:
        with _network():
            reply = self.open(method, path, body, kind, timeout)
            data = reply.data
        try:
            return Response(reply.status, json.loads(data), _retry_after(reply))
        except ValueError:  # From the server's rate limit, or from a load balancer in front of it.
            text = data[:200].decode(errors="replace")
            return Response(max(reply.status, 400), {"message": text}, _retry_after(reply))

    def call(self, method: str, path: str, body: object = None, kind: str = JSON, timeout: float = TIMEOUT) -> Json:
        response = self.send(method, path, body, kind, timeout)
        if response.status >= 400:
            raise failure(f"{method} {path.partition('?')[0]}", response)
        return response.body

    def pages(self, path: str, kind: str = JSON, timeout: float = LIST_TIMEOUT, /, **query: str) -> Iterator[Json]:
        """A list, a page at a time, so that a large cluster never sits in memory whole."""
        while True:
            page = self.call("GET", f"{path}?{urlencode({'limit': _PAGE, **query})}", kind=kind, timeout=timeout)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query = {key: value for key, value in query.items() if key != "resourceVersion"} | {"continue": token}

    def items(self, path: str, **query: str) -> Iterator[Json]:
        return (item for page in self.pages(path, **query) for item in page.get("items") or ())

    def open(
        self, method: str, path: str, body: object = None, kind: str = JSON, timeout: float = TIMEOUT
    ) -> BaseHTTPResponse:
        if self._read_only and method != "GET" and "accessreviews" not in path:
            raise Refused(f"{method} {path} is a write, and this is a dry run")
        client = self._client = self._client or self._connect()
        headers = {"Content-Type": kind, "Accept": kind if method == "GET" else JSON, "User-Agent": names.SOURCE}
        headers |= client.credentials()
        try:
            reply = client.pool.request(
                method,
                client.host + path,
                body=None if body is None else json.dumps(body),
                headers=headers,
                timeout=timeout,
                preload_content=False,
                redirect=False,
            )
        except SSLError as error:
            if any(isinstance(cause, ssl.SSLEOFError) for cause in error.args):
                raise  # A server that hangs up has not shown us a wrong certificate.
            self._client = None  # The CA may have rotated.
            raise TlsFailed(f"TLS to the API server failed ({error}); check the cluster's endpoint and CA") from None
        if reply.status == 401:
            self._client = None
        return reply

    def stream(
        self, path: str, kind: str, timeout: float, opened: Callable[[BaseHTTPResponse], None]
    ) -> Iterator[Json]:
        """The lines of a watch. `opened` gets the reply, so that another thread can shut it."""
        with _network(), self.open("GET", path, kind=kind, timeout=timeout) as reply:
            opened(reply)
            if reply.status >= 400:
                raise failure(f"watching {path.partition('?')[0]}", Response(reply.status, {}, _retry_after(reply)))
            rest = b""
            for chunk in reply.stream(None):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from map(json.loads, lines)


def _retry_after(reply: BaseHTTPResponse) -> int:
    value = reply.headers.get("Retry-After", "")
    return min(int(value), 30) if value.isdecimal() else 0


@contextmanager
def _network() -> Iterator[None]:
    try:
        yield
    except (HTTPError, OSError) as error:
        raise Unavailable(
            f"the Kubernetes API server does not answer ({error}); check that its endpoint can be reached from here"
        ) from None


def failure(what: str, response: Response) -> DrainerError:
    if response.denied_by_admission:
        return Refused(f"{what} was refused ({response.status}): {response.message}")
    if response.status == 401:
        return Denied(
            "the API server does not accept our identity (401); give the role an access entry or an aws-auth mapping "
            f"with the group {names.RBAC_GROUP}, and check that CLUSTER_NAME is the cluster's id"
        )
    if response.status == 403:
        return Denied(
            f"{what} is forbidden (403): {response.message}; apply deploy/kubernetes.yaml, "
            f"and check that the role is mapped to the group {names.RBAC_GROUP}"
        )
    message = f"{what} failed ({response.status}): {response.message}"
    if response.status >= 500 or response.status in (408, 410, 429):
        return Unavailable(message, response.retry_after)
    kinds: dict[int, type[DrainerError]] = {404: NotFound, 409: Conflict}
    return kinds.get(response.status, Refused)(message)
