"""Everything that goes into the cluster. `deploy/kubernetes.yaml` is this, printed."""

import json
from collections.abc import Iterable
from typing import NamedTuple

import yaml
from pydantic import BaseModel

from node_drainer import __version__
from node_drainer.kube.schema import Json, structural
from node_drainer.kube.surge import ANNOTATIONS
from node_drainer.model import names
from node_drainer.policy.drain_policy import PolicySpec
from node_drainer.policy.node_cycle import CycleSpec, CycleStatus


class Right(NamedTuple):
    group: str
    resource: str
    verbs: tuple[str, ...]
    purpose: str
    namespace: str | None = None


VERSION_LABEL = "app.kubernetes.io/version"
# The manifest is upgraded before the function, so it must go on granting whatever the last release uses.
RIGHTS = (
    Right("", "nodes", ("get", "list", "watch", "patch"), "find, cordon and follow a Node, and keep its record"),
    Right("", "nodes/status", ("patch",), "write our three conditions"),
    Right("", "pods", ("list", "watch", "delete"), "see a node's pods go; delete what is left when forcing"),
    Right("", "pods/eviction", ("create",), "evict"),
    Right("policy", "poddisruptionbudgets", ("list", "watch"), "retry the moment that a budget opens"),
    Right("storage.k8s.io", "volumeattachments", ("list", "watch"), "see which volumes are still attached"),
    Right("", "persistentvolumeclaims", ("get",), "tell which volumes the staying pods use, and which can be shared"),
    Right("", "services", ("list",), "keep a node in a Local Service's balancer; check a surge"),
    Right("elbv2.k8s.aws", "targetgroupbindings", ("list",), "find the target groups that have no tag"),
    Right("", "namespaces", ("get",), "match a rule's namespaceSelector"),
    Right("apps", "deployments", ("get", "list", "watch"), "know a workload's replicas, and how it rolls"),
    Right("apps", "replicasets", ("get", "list", "watch"), "the same for a ReplicaSet; find a surged pod's owner"),
    Right("apps", "statefulsets", ("get", "list", "watch"), "the same; tell a late pod from one that was scaled away"),
    Right("batch", "jobs", ("list", "watch"), "know whether a Job has a retry left"),
    Right("apps", "daemonsets", ("list",), "know which pods a new node must have"),
    Right("apps", "controllerrevisions", ("list",), "find the stale pods of OnDelete DaemonSets"),
    Right(names.DOMAIN, "drainpolicies", ("list", "watch"), "choose a node's policy, and see a pause"),
    Right(names.DOMAIN, "nodecycles", ("get", "list", "patch"), "follow cycles, and hold their finalizer"),
    Right(names.DOMAIN, "nodecycles/status", ("patch",), "record a cycle's progress"),
    Right("", "events", ("create",), "tell kubectl describe what happened to a node or a pod"),
    Right(
        "coordination.k8s.io",
        "leases",
        ("get", "create", "delete"),
        "take turns at the quorum gate, and at starting maintenance",
        names.NAMESPACE,
    ),
)
SURGE_RIGHT = Right("", "pods", ("patch",), "take a pod out of its ReplicaSet for a surge")
"""`manifest --no-surge` leaves it out."""
SURGE_NAME = f"{names.RBAC_GROUP}-surge"
"""Of all four objects. The role is one of its own, so that the right can be taken away alone."""
_POLICY_COLUMNS = [
    ("Enabled", "boolean", ".spec.enabled"),
    ("Priority", "integer", ".spec.priority"),
    ("Timeout", "integer", ".spec.drain.timeoutSeconds"),
    ("On timeout", "string", ".spec.drain.onTimeout"),
    ("Paused", "boolean", ".spec.voluntary.paused"),
]
_CYCLE_COLUMNS = [(field.title(), "string", f".status.{field}") for field in ("phase", "progress", "message")]


def objects(*, surge: bool = True) -> list[Json]:
    metadata = {"name": names.NAMESPACE, "labels": {VERSION_LABEL: __version__}}
    scopes = dict.fromkeys(right.namespace for right in RIGHTS)
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata},
        *(item for namespace in scopes for item in _rbac(names.RBAC_GROUP, RIGHTS, namespace)),
        *(surge_objects() if surge else ()),
        _definition("DrainPolicy", "drainpolicies", {"spec": PolicySpec}, _POLICY_COLUMNS),
        _definition("NodeCycle", "nodecycles", {"spec": CycleSpec, "status": CycleStatus}, _CYCLE_COLUMNS),
    ]


def surge_objects() -> list[Json]:
    """The admission policy comes first, so that kubectl has applied it by the time that it grants the right."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": SURGE_NAME}}
    binding = {"policyName": SURGE_NAME, "validationActions": ["Deny"]}
    return [
        {"kind": "ValidatingAdmissionPolicy", **head, "spec": _surge_policy()},
        {"kind": "ValidatingAdmissionPolicyBinding", **head, "spec": binding},
        *_rbac(SURGE_NAME, [SURGE_RIGHT], None),
    ]


def as_yaml(*, surge: bool = True) -> str:
    unshared = json.loads(json.dumps(objects(surge=surge)))  # YAML would write an alias for a part that is used twice.
    text = yaml.safe_dump_all(unshared, sort_keys=False, width=120)
    return f"# Printed by `node-drainer manifest`. It needs Kubernetes 1.30 or later.\n{text}"


def _rbac(name: str, rights: Iterable[Right], namespace: str | None) -> list[Json]:
    group = "rbac.authorization.k8s.io"
    kind = "Role" if namespace else "ClusterRole"
    head = {"apiVersion": f"{group}/v1", "metadata": {"name": name} | ({"namespace": namespace} if namespace else {})}
    rules = [
        {"apiGroups": [right.group], "resources": [right.resource], "verbs": list(right.verbs)}
        for right in rights
        if right.namespace == namespace
    ]
    binding = {
        "roleRef": {"apiGroup": group, "kind": kind, "name": name},
        "subjects": [{"apiGroup": group, "kind": "Group", "name": names.RBAC_GROUP}],
    }
    return [{"kind": kind, **head, "rules": rules}, {"kind": f"{kind}Binding", **head, **binding}]


def _surge_policy() -> Json:
    """Allows our group the three patches of `kube.surge`, and no other change to a pod."""

    def only(field: str, keys: list[str]) -> str:
        new, old = f"variables.new{field}", f"variables.old{field}"
        return " && ".join(
            f"{one}.all(key, key in {json.dumps(keys)} || {one}[?key] == {other}[?key])"
            for one, other in ((new, old), (old, new))
        )

    variables = dict[str, str]()
    for age, pod in (("old", "oldObject"), ("new", "object")):
        variables |= {
            f"{age}Labels": f"{pod}.metadata.?labels.orValue({{}})",
            f"{age}Annotations": f"{pod}.metadata.?annotations.orValue({{}})",
            f"{age}Hash": f'variables.{age}Labels[?"{names.TEMPLATE_HASH}"]',
            f"{age}Mark": f'variables.{age}Labels[?"{names.SURGED}"]',
        }
    variables |= {
        "takeOut": "variables.oldHash.hasValue() && !variables.newHash.hasValue() "
        "&& variables.newMark == variables.oldHash",
        "giveBack": "variables.oldMark.hasValue() && !variables.oldHash.hasValue() "
        "&& variables.newHash == variables.oldMark && variables.newMark == variables.oldMark",
        "unmark": "variables.oldMark.hasValue() && !variables.newMark.hasValue() "
        "&& variables.oldHash.hasValue() && variables.newHash == variables.oldHash",
        # A patch whose reply was lost is sent again.
        "repeat": "variables.oldMark.hasValue() && variables.newLabels == variables.oldLabels",
    }
    fixed = ("spec", "metadata.?ownerReferences", "metadata.?finalizers", "metadata.?generateName")
    checks = {
        "may not change a pod's spec, owners, finalizers or name": " && ".join(
            f"object.{field} == oldObject.{field}" for field in fixed
        ),
        "may not change this label": only("Labels", [names.TEMPLATE_HASH, names.SURGED]),
        "may not change this annotation": only("Annotations", [names.SURGED, *ANNOTATIONS]),
        f"may only move {names.TEMPLATE_HASH} into the label {names.SURGED} and back": (
            "variables.takeOut || variables.giveBack || variables.unmark || variables.repeat"
        ),
    }
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [pods]},
        "matchConditions": [{"name": "our-group", "expression": f'"{names.RBAC_GROUP}" in request.userInfo.groups'}],
        "variables": [{"name": name, "expression": expression} for name, expression in variables.items()],
        "validations": [
            {"expression": expression, "message": f"the group {names.RBAC_GROUP} {message}", "reason": "Forbidden"}
            for message, expression in checks.items()
        ],
    }


def _definition(kind: str, plural: str, parts: dict[str, type[BaseModel]], columns: list[tuple[str, str, str]]) -> Json:
    properties: Json = {name: structural(model) | {"default": {}} for name, model in parts.items()}
    schema = {"type": "object", "description": properties["spec"]["description"], "properties": properties}
    version = {
        "name": names.API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        "subresources": {"status": {}} if "status" in properties else {},
        "additionalPrinterColumns": [
            {"name": name, "type": type_, "jsonPath": path}
            for name, type_, path in [*columns, ("Age", "date", ".metadata.creationTimestamp")]
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.DOMAIN}"},
        "spec": {
            "group": names.DOMAIN,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural, "singular": kind.lower()},
            "versions": [version],
        },
    }
