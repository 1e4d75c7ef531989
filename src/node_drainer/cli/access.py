"""The user's own ways into a cluster and an account, and the options that choose them."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from node_drainer.aws.account import Aws
from node_drainer.aws.session import Session, translated
from node_drainer.cli.arguments import node_name
from node_drainer.drain.cache import NodeCache
from node_drainer.kube.api import Api, Response, kubeconfig_client
from node_drainer.kube.cluster import Kube
from node_drainer.model import backoff
from node_drainer.model.clock import Clock
from node_drainer.model.cluster import Node
from node_drainer.model.errors import BadInput, Conflict, Denied, DrainerError, NotFound
from node_drainer.plan.phase import in_progress
from node_drainer.plan.snapshot import Snapshot
from node_drainer.policy.drain_policy import Policy

options: dict[str, Any] = {}
"""The values of --kubeconfig, --context, --profile and --region. They are filled in before a command runs."""
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
NodeName = Annotated[str, typer.Argument(metavar="NODE", callback=node_name, help="Its name, or its instance's id.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Follow = Annotated[bool, typer.Option(help="Wait for its end.")]
retry_on_conflict = backoff.retrying(lambda error: isinstance(error, Conflict)).wraps


class _UsersApi(Api):
    """The adapter's advice on a refusal is about the function's role, which is not who is asking here."""

    def __init__(self, connect: Callable[[], Any], *, read_only: bool) -> None:
        super().__init__(connect, read_only=read_only)
        self._client = connect()  # A wrong kubeconfig fails here, and not as a finding of the doctor.

    def send(self, *request: Any, **more: Any) -> Response:
        response = super().send(*request, **more)
        # A credential plugin that fails leaves the client anonymous.
        if response.status == 401 or (response.status == 403 and "system:anonymous" in response.message):
            raise Denied("the kubeconfig gives no credentials that the cluster accepts; log in, or check --context")
        if response.status == 403:
            raise Denied(f"{response.message}; ask for that right, or use another --context")
        return response


def cluster(*, read_only: bool = False) -> Kube:
    listed = str(options["kubeconfig"] or os.environ.get("KUBECONFIG") or "~/.kube/config")
    paths = (Path(entry).expanduser() for entry in listed.split(os.pathsep))
    # kubectl passes over empty files and takes the first current-context. The Python client fails, and takes the last.
    configs = {str(path): config for path in paths if path.is_file() and (config := _read(path))}
    if not configs:
        raise BadInput(f"there is no kubeconfig in {listed}; give --kubeconfig, or run aws eks update-kubeconfig")
    contexts = (options["context"], *(config.get("current-context") for config in configs.values()))
    if not (context := next(filter(None, contexts), None)):
        raise BadInput(f"the kubeconfig {listed} has no current context; give --context")

    def connect() -> Any:
        try:
            return kubeconfig_client(os.pathsep.join(configs), context)
        except (AttributeError, KeyError, TypeError, ValueError) as error:  # The client checks no shapes.
            raise BadInput(f"the kubeconfig {listed} is malformed ({error}); see kubectl config view") from None

    return Kube(_UsersApi(connect, read_only=read_only))


def account() -> Aws:
    # The aws command reads AWS_REGION, and boto3 does not.
    session = Session(profile=options["profile"], region=options["region"] or os.environ.get("AWS_REGION") or None)
    if not session.boto.region_name:
        raise BadInput("no AWS Region is set; give --region, or a --profile that has one")
    with translated("starting the AWS SDK"):
        session.client("sts")  # A wrong setting fails here, and not as a finding of each check.
    return Aws(session)


def find_node(kube: Kube, name: str) -> Node:
    return kube.node(name) or named(kube.nodes() if name.startswith("i-") else (), name)


def named(nodes: Iterable[Node], name: str) -> Node:
    """Of two Nodes with one instance id, this is the one that the function drains, or would."""
    found = (node for node in nodes if name in (node.name, node.instance_id))
    node = max(found, key=lambda n: (n.name == name, in_progress(n, Clock().now()), n.precedence), default=None)
    if not node:
        raise NotFound(f"the cluster has no node {name}; check the name with kubectl get nodes, and check --context")
    return node


def snapshot(kube: Kube, node: Node, policy: Policy) -> Snapshot:
    """What a worker on this node would read now."""
    (cache := NodeCache(kube, node, policy)).load(now := Clock().now())
    return cache.read(now)


def user(kube: Kube) -> str:
    """Who the cluster takes us for. It is empty if the cluster will not say."""
    try:
        review = kube.api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    except DrainerError:
        return ""
    return str(review.get("status", {}).get("userInfo", {}).get("username", ""))[:200]


def _read(path: Path) -> dict[str, str] | None:
    try:
        config = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise BadInput(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except yaml.YAMLError:  # Its message quotes the file, which holds credentials.
        raise BadInput(f"the kubeconfig {path} is not YAML; kubectl config view shows where") from None
    if not isinstance(config, dict | None):
        raise BadInput(f"{path} is not a kubeconfig; check --kubeconfig and KUBECONFIG")
    return config
