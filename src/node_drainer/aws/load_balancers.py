"""A cluster's load balancers and their targets. Nothing here writes."""

from contextlib import suppress

from node_drainer.aws.session import Json, Session, reading
from node_drainer.model import names
from node_drainer.model.cloud import Balancer
from node_drainer.model.errors import NotFound, Refused

TAGS_AT_A_TIME = 20


def target_groups(session: Session) -> list[str]:
    """The ARNs of the account's target groups whose targets are instances."""
    groups = session.items("elbv2", "describe_target_groups", "TargetGroups", hurry=True)
    with reading("elasticloadbalancing:DescribeTargetGroups"):
        return [group["TargetGroupArn"] for group in groups if group.get("TargetType", "instance") == "instance"]


def classic(session: Session) -> list[str]:
    """The names of the account's Classic balancers."""
    balancers = session.items("elb", "describe_load_balancers", "LoadBalancerDescriptions", hurry=True)
    with reading("elasticloadbalancing:DescribeLoadBalancers"):
        return [balancer["LoadBalancerName"] for balancer in balancers]


def of_cluster(session: Session, batch: list[str], cluster: str) -> list[str]:
    """Those that have the cluster's tag. Raises NotFound if any of the batch has been deleted."""
    service, key = ("elbv2", "ResourceArn") if batch[0].startswith("arn:") else ("elb", "LoadBalancerName")
    reply = session.call(service, "describe_tags", hurry=True, **{f"{key}s": batch})

    def is_ours(tag: Json) -> bool:
        by_controller = tag["Key"] == "elbv2.k8s.aws/cluster" and tag.get("Value") == cluster
        return bool(by_controller or tag["Key"] == names.CLUSTER_TAG_PREFIX + cluster)

    with reading("elasticloadbalancing:DescribeTags"):
        return [found[key] for found in reply.get("TagDescriptions", ()) if any(map(is_ours, found.get("Tags", ())))]


def health(session: Session, name: str, instance_id: str) -> Balancer:
    """One that has been deleted has no targets."""
    with suppress(NotFound):
        return (_target_group if name.startswith("arn:") else _classic)(session, name, instance_id)
    return Balancer(name)


def _target_group(session: Session, arn: str, instance_id: str) -> Balancer:
    reply = session.call("elbv2", "describe_target_health", hurry=True, TargetGroupArn=arn)
    states = [
        (each.get("Target", {}).get("Id"), each.get("TargetHealth", {}).get("State"))
        for each in reply.get("TargetHealthDescriptions", ())
    ]
    # A target that is being removed is `draining`, and then `unused` or no longer listed. Without health checks,
    # one that gets traffic is `unavailable`.
    holds = any(target == instance_id and state != "unused" for target, state in states)
    return Balancer(arn, frozenset(target for target, state in states if state in ("healthy", "unavailable")), holds)


def _classic(session: Session, name: str, instance_id: str) -> Balancer:
    def states(**query: object) -> dict[str, bool]:
        """Whether each registered instance is healthy."""
        reply = session.call("elb", "describe_instance_health", hurry=True, LoadBalancerName=name, **query)
        return {
            each.get("InstanceId"): each.get("State") == "InService" and "deregistration" not in words
            for each in reply.get("InstanceStates", ())
            if "not currently reg" not in (words := each.get("Description", ""))
        }

    registered = states()
    healthy = frozenset(target for target, serves in registered.items() if serves)
    if instance_id not in registered:  # While its connections drain, it may show only to one who names it.
        try:
            registered = states(Instances=[{"InstanceId": instance_id}])
        except Refused as error:
            if "(InvalidInstance)" not in str(error):
                raise
    return Balancer(name, healthy, instance_id in registered)
