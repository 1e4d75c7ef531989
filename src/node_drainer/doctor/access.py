"""Whether the function gets into the cluster, and may do its work there."""

import re
from collections.abc import Iterator

from node_drainer.aws import inspection as aws
from node_drainer.doctor.installation import Finding, Installation, fail, ok, warn
from node_drainer.kube import inspection as kube
from node_drainer.kube.manifest import SURGE_NAME, SURGE_RIGHT, surge_objects
from node_drainer.model.errors import Denied, TlsFailed, Unavailable
from node_drainer.model.names import RBAC_GROUP

_INSIDE = "node-drainer doctor --function NAME"
_APPLY = "node-drainer manifest | kubectl apply -f -"


def reachability(install: Installation) -> Iterator[Finding]:
    if error := install.cluster_error:
        outside = f"check your kubeconfig and context; for a private endpoint run {_INSIDE}"
        yield fail(str(error), _way_in(install, error) if install.as_function else outside)
    else:
        whom = "the function" if install.as_function else f"you; only {_INSIDE} proves that the function gets in"
        yield ok(f"the API server answers {whom}")


def _way_in(install: Installation, error: Exception) -> str:
    if str(error).startswith("eks:DescribeCluster"):
        return "let the role call eks:DescribeCluster; in a VPC, give it a way to reach EKS"
    if isinstance(error, Denied):
        return f"map {install.settings.role_arn or 'the role'} to the group {RBAC_GROUP}; check the stack's ClusterName"
    if isinstance(error, TlsFailed) and install.settings.cluster_endpoint:
        return (
            "if the API is behind an NLB with an ACM certificate, use port 8443 in ClusterEndpoint, where kOps serves "
            "the cluster's own certificate; otherwise check ClusterCA, and that the certificate has the endpoint's name"
        )
    if isinstance(error, Unavailable):
        return "for a private or IP-restricted endpoint, give the stack SubnetIds and SecurityGroupIds that reach it"
    return "check the stack's Region, ClusterName, ClusterEndpoint and ClusterCA"


def authentication_mode(install: Installation) -> Iterator[Finding]:
    cluster = install.settings.cluster_name
    if finding := _not_eks(install):
        yield finding
    elif install.authentication_mode == "CONFIG_MAP" and not _in_aws_auth(install):
        yield (fail if install.settings.role_arn else warn)(
            f"cluster {cluster} takes no access entries (mode CONFIG_MAP)",
            "deploy with CreateAccessEntry=false and map the role in aws-auth; or, which cannot be undone: "
            f"aws eks update-cluster-config --name {cluster} --access-config authenticationMode=API_AND_CONFIG_MAP",
        )


def access_entry(install: Installation) -> Iterator[Finding]:
    if finding := _not_eks(install):
        yield finding
    elif role := install.settings.role_arn:
        yield from _mapping(install, role)
    elif install.not_begun:
        yield install.missing("the function is not seen to be deployed", f"deploy the stack, then run {_INSIDE}")
    else:
        yield warn("not checked, since the function's role is not known here", f"run {_INSIDE}")


def rbac(install: Installation) -> Iterator[Finding]:
    who, fix = f"group {RBAC_GROUP}", _APPLY
    if install.as_function:
        who, fix = "the function", f"check that the role is mapped to the group {RBAC_GROUP}, then: {fix}"
    if install.lacks_manifest:
        yield install.missing(f"{who} has none of the manifest's rights", fix)
        return
    for right, verbs in install.missing_rights.items():
        where = f" in namespace {right.namespace}" if right.namespace else ""
        yield fail(f"{who} may not {', '.join(verbs)} {right.resource}{where} (to {right.purpose})", fix)


def surge(install: Installation) -> Iterator[Finding]:
    api = install.kube.api
    if not kube.allowed(api, SURGE_RIGHT, "patch", as_self=install.as_function):
        if any(install.policies.choose(node.labels).spec.drain.surge.enabled for node in install.nodes):
            message = "the function may not patch pods, so nothing is surged and each single replica has a gap"
            yield warn(message, f"set drain.surge.enabled to false, or: {_APPLY}")
    elif install.as_function:
        yield ok("the function may patch pods; only doctor --cluster sees the admission policy for that")
    elif not all(kube.exists(api, item) for item in surge_objects() if "Admission" in item["kind"]):
        yield fail(f"the function may patch any pod, even its image, with no admission policy {SURGE_NAME}", _APPLY)


def _not_eks(install: Installation) -> Finding | None:
    if install.settings.cluster_endpoint:
        return ok("does not apply: with CLUSTER_ENDPOINT, the cluster's own IAM authenticator maps the role")
    if install.authentication_mode:
        return None
    message = f"EKS has no cluster {install.settings.cluster_name} in this Region"
    if install.as_function:
        return fail(message, "correct the stack's ClusterName; for kOps, set ClusterEndpoint")
    return warn(message, f"check the name and the Region; for kOps, run {_INSIDE}")


def _mapping(install: Installation, role: str) -> Iterator[Finding]:
    cluster, mode = install.settings.cluster_name, install.authentication_mode
    groups = None if mode == "CONFIG_MAP" else aws.access_entry_groups(install.aws.session, cluster, role)
    entry = f"--cluster-name {cluster} --principal-arn {role} --kubernetes-groups {RBAC_GROUP}"
    if groups is not None:  # An entry hides whatever aws-auth says of the role.
        if RBAC_GROUP not in groups:
            fix = " ".join(["aws eks update-access-entry", entry, *groups])
            yield fail(f"the access entry of {role} lacks the group {RBAC_GROUP}", fix)
    elif mode == "API" or not _in_aws_auth(install):
        mapping = f"{{rolearn: {_without_path(role)}, username: {RBAC_GROUP}, groups: [{RBAC_GROUP}]}}"
        edit = f"add to mapRoles in ConfigMap kube-system/aws-auth: {mapping}"
        fix = edit if mode == "CONFIG_MAP" else f"aws eks create-access-entry {entry}"
        yield fail(f"{role} has no access entry, and is not seen to get in through aws-auth", fix)


def _without_path(role: str) -> str:
    """In aws-auth, a role's ARN matches only without its path."""
    return re.sub(":role/.*/", ":role/", role)


def _in_aws_auth(install: Installation) -> bool:
    if install.cluster_error or not (role := install.settings.role_arn):
        return False
    # The function may not read aws-auth, but it got in.
    return install.as_function or RBAC_GROUP in kube.aws_auth_groups(install.kube.api, _without_path(role))
