"""What the doctor asks of a cluster beyond what a drain does."""

from contextlib import suppress

import yaml

from node_drainer.kube.api import Api, Json
from node_drainer.kube.manifest import Right
from node_drainer.model import names
from node_drainer.model.errors import BadInput, NotFound


def allowed(api: Api, right: Right, verb: str, *, as_self: bool) -> bool:
    """Whether we have the right or, failing `as_self`, whether the function's group has."""
    resource, _, part = right.resource.partition("/")
    asked = {"group": right.group, "resource": resource, "subresource": part, "verb": verb}
    spec = {"resourceAttributes": asked | {"namespace": right.namespace or ""}}
    kind, who = ("selfsubject", {}) if as_self else ("subject", {"groups": [names.RBAC_GROUP]})
    reply = api.call("POST", f"/apis/authorization.k8s.io/v1/{kind}accessreviews", {"spec": {**spec, **who}})
    return bool(reply["status"]["allowed"])


def exists(api: Api, item: Json) -> bool:
    """Whether the cluster has this object of the manifest."""
    root, meta = "/api" if item["apiVersion"] == "v1" else "/apis", item["metadata"]
    within = f"namespaces/{meta['namespace']}/" if "namespace" in meta else ""
    plural = f"{item['kind'].lower()}s".replace("policys", "policies")
    with suppress(NotFound):
        return bool(api.call("GET", f"{root}/{item['apiVersion']}/{within}{plural}/{meta['name']}"))
    return False


def aws_auth_groups(api: Api, role: str) -> tuple[str, ...]:
    try:
        data = api.call("GET", "/api/v1/namespaces/kube-system/configmaps/aws-auth").get("data") or {}
        entries = [entry for entry in yaml.safe_load(data.get("mapRoles", "")) or () if entry.get("rolearn") == role]
        return tuple(group for entry in entries for group in entry.get("groups") or ())
    except NotFound:
        return ()
    except (yaml.YAMLError, AttributeError, TypeError):
        raise BadInput("mapRoles in ConfigMap kube-system/aws-auth is not a YAML list of roles; repair it") from None
