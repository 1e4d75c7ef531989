"""An admission webhook that the API server really calls, and that refuses, lags or is down on demand."""

import json
import secrets
import socket
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from node_drainer.sandbox import certificates
from node_drainer.sandbox.client import Json, Kube, KubeError, until
from node_drainer.sandbox.server import Handler, Server
from node_drainer.sandbox.tokens import USER

NAME = "guard.example.com"
CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
Target = Literal["evictions", "deletes", "nodes", "nodes/status"]
_REQUESTS = {
    "evictions": ("CREATE", "pods/eviction"),
    "deletes": ("DELETE", "pods"),
    "nodes": ("UPDATE", "nodes"),
    "nodes/status": ("UPDATE", "nodes/status"),
}


@dataclass
class _Behavior:
    refusal: Json | None = None
    lag: float = 0
    healed: threading.Event = field(default_factory=threading.Event)


class Webhook(Server):
    """Each call registers a webhook that fails closed, and returns once the API server uses it.

    It sees only the function's requests, unless `everyone` is true.
    `names` is a regular expression for the whole name of the pods or Nodes that it guards.
    """

    def __init__(self, stack: ExitStack, kube: Kube, folder: Path) -> None:
        self._kube = kube
        self._behaviors: dict[str, _Behavior] = {}
        self._tls, self._ca_base64 = certificates.server_context(folder / "webhook.pem")
        # A port that we hold and never listen on refuses every connection, and nobody else can take it.
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self._closed_port: int = closed.getsockname()[1]
        super().__init__(stack, _Review)

    def refuse(
        self, *targets: Target, code: int = 403, message: str = "not now", names: str = ".*", everyone: bool = False
    ) -> None:
        self._register(_Behavior(refusal={"code": code, "message": message}), self.port, targets, names, everyone)

    def lag(self, *targets: Target, seconds: float, names: str = ".*", everyone: bool = False) -> None:
        """Allow each request after `seconds`. The API server gives up after 30."""
        self._register(_Behavior(lag=seconds), self.port, targets, names, everyone)

    def down(self, *targets: Target, names: str = ".*", everyone: bool = False) -> None:
        self._register(_Behavior(), self._closed_port, targets, names, everyone)

    def heal(self) -> None:
        """Remove every webhook, and let the requests that wait go on."""
        while self._behaviors:
            key, behavior = next(iter(self._behaviors.items()))
            self._kube.delete(f"{CONFIGURATIONS}/{key}")
            until(lambda: not self._in_use(key))  # noqa: B023 (it is called at once)
            behavior.healed.set()
            del self._behaviors[key]

    def finish_request(self, request: Any, client_address: Any) -> None:
        with self._tls.wrap_socket(request, server_side=True) as connection:
            super().finish_request(connection, client_address)

    def _register(
        self, behavior: _Behavior, port: int, targets: tuple[Target, ...], names: str, everyone: bool
    ) -> None:
        if not targets or set(targets) - _REQUESTS.keys():
            raise ValueError(f"a webhook guards one or more of {', '.join(_REQUESTS)}, not {targets}")
        key = f"sandbox-{secrets.token_hex(4)}"
        condition = f"request.name.matches({json.dumps(f'^({names})$')})"
        if not everyone:
            condition += f" && request.userInfo.username == '{USER}'"
        # The API server loads a configuration as a whole, so this second webhook shows when the first is in use.
        webhooks = [
            self._webhook(NAME, f"{port}/{key}", [_REQUESTS[target] for target in targets], condition),
            self._webhook(f"probe.{NAME}", str(self._closed_port), [("CREATE", "secrets")], f"request.name == '{key}'"),
        ]
        self._kube.create(CONFIGURATIONS, {"metadata": {"name": key}, "webhooks": webhooks})
        self._behaviors[key] = behavior
        until(lambda: self._in_use(key))

    def _webhook(self, name: str, port_and_path: str, requests: list[tuple[str, str]], condition: str) -> Json:
        return {
            "name": name,
            "clientConfig": {"url": f"https://127.0.0.1:{port_and_path}", "caBundle": self._ca_base64},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["*"], "operations": [operation], "resources": [resource]}
                for operation, resource in requests
            ],
            "matchConditions": [{"name": "chosen", "expression": condition}],
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }

    def _in_use(self, key: str) -> bool:
        try:
            self._kube.request("POST", "/api/v1/namespaces/default/secrets", {"metadata": {"name": key}}, dryRun="All")
        except KubeError as error:
            if f"probe.{NAME}" not in error.message:
                raise
            return True
        return False


class _Review(Handler):
    server: Webhook

    def do_POST(self) -> None:
        review = json.loads(self.read_body())
        behavior = self.server._behaviors.get(self.path[1:].partition("?")[0], _Behavior())
        behavior.healed.wait(behavior.lag)
        response = {"uid": review.pop("request")["uid"], "allowed": not behavior.refusal, "status": behavior.refusal}
        self.reply(200, json.dumps(review | {"response": response}).encode())
