"""Whether the function is of the right release, gets its events in time, and may make its calls to AWS."""

from collections.abc import Iterator
from uuid import uuid4

from node_drainer import __version__
from node_drainer.aws import inspection, interruptions, load_balancers
from node_drainer.aws.inspection import FUNCTION_TIMEOUT
from node_drainer.aws.replacement import Replacement
from node_drainer.doctor.installation import Finding, Installation, fail, ok, warn
from node_drainer.kube.manifest import VERSION_LABEL
from node_drainer.model import names
from node_drainer.model.cloud import Template
from node_drainer.model.errors import Denied, Unavailable
from node_drainer.model.notice import LifecycleAction

# Every function in the Region draws on the same pool, so even a small cluster needs room to spare.
_SMALLEST_POOL = 100
_NOBODY = "i-00000000000000000"
UNVERSIONED = "older than 0.2.0"


def versions(install: Installation) -> Iterator[Finding]:
    parts = {"the function" if install.as_function else "this command": __version__}
    if labels := install.kube.labels_of(names.NAMESPACE):  # Without the manifest there are none, and rbac says so.
        parts["the manifest"] = labels.get(VERSION_LABEL, UNVERSIONED)
    if install.settings.stack_version:
        parts["the stack"] = install.settings.stack_version
    yield compare_versions(parts)


def compare_versions(parts: dict[str, str]) -> Finding:
    said = ", ".join(f"{part} is {version}" for part, version in parts.items())
    fix = "install one release's command, run node-drainer manifest | kubectl apply -f -, then deploy its stack"
    return ok(said) if len(set(parts.values())) == 1 else warn(f"the versions differ: {said}", fix)


def queue(install: Installation) -> Iterator[Finding]:
    if not (arn := install.settings.queue_arn):
        yield ok("QUEUE_ARN is not set, so there is no queue to check")
        return
    url = inspection.queue_url(install.aws.session, arn)
    if (timeout := inspection.visibility_timeout(install.aws.session, url)) < FUNCTION_TIMEOUT:
        message = f"queue {arn} has a visibility timeout of {timeout} s, less than the function's {FUNCTION_TIMEOUT} s"
        fix = f"aws sqs set-queue-attributes --queue-url {url} --attributes VisibilityTimeout={FUNCTION_TIMEOUT}"
        yield fail(message, fix)


def concurrency(install: Installation) -> Iterator[Finding]:
    pool = inspection.unreserved_concurrency(install.aws.session)
    # Near a hard deadline every worker stays on: a Spot warning's, the lifecycle event's and those of two sweeps.
    # So four for each node, and one for the sweep itself.
    wanted = max(_SMALLEST_POOL, 4 * sum(len(group.members) for group in install.tagged_groups) + 1)
    if pool < wanted:
        yield warn(
            f"the account's functions share {pool} concurrent executions, so drains may be throttled in a burst",
            f"in Service Quotas, raise Lambda's concurrent executions until {wanted} are unreserved; "
            "a stack with ReservedConcurrency does not use this pool",
        )


def balancers(install: Installation) -> Iterator[Finding]:
    """From outside the function neither its rights nor its network can be seen."""
    drains = [policy.spec.drain for policy in install.policies.found or [install.policies.choose({})]]
    if not any(drain.load_balancers.enabled and drain.exclude_from_load_balancers for drain in drains):
        return
    if not install.as_function:
        yield ok("only doctor --function sees whether the function can read the load balancers")
        return
    session, effect = install.aws.session, "every drain waits for drain.loadBalancers.timeoutSeconds, since"
    try:
        for found in filter(None, (load_balancers.target_groups(session), load_balancers.classic(session))):
            load_balancers.of_cluster(session, found[:1], install.settings.cluster_name)
            load_balancers.health(session, found[0], _NOBODY)
    except Denied as error:
        yield fail(f"{effect} {error}", "deploy this release's template, whose role has that right")
    except Unavailable as error:
        if "got no answer" not in str(error):
            raise
        endpoint = f"com.amazonaws.{session.boto.region_name}.elasticloadbalancing"
        yield fail(f"{effect} {error}", f"give the function's subnets NAT, or the VPC endpoint {endpoint}")


def reads(install: Installation) -> Iterator[Finding]:
    """The reads that no other check makes. A role of your own, or a permissions boundary, may lack them."""
    aws, groups = install.aws, install.tagged_groups
    for member in [member for group in groups for member in group.members][:1]:
        aws.member(member.id)
    for group in [group for group in groups if group.warm_pool][:1]:
        aws.warm_pool(group.name)
    for group in groups[:1] if install.settings.allow_replacement else ():
        Replacement(aws.session).refreshing(group.name)
        for template in group.templates[:1]:
            Replacement(aws.session).resolved(Template(template.id, "$Latest"))
    yield ok("the function may read what it needs of its Auto Scaling groups")


def writes(install: Installation) -> Iterator[Finding]:
    """No rule of ours matches the event, and no lifecycle action has the token, so neither changes anything."""
    aws, token = install.aws, str(uuid4())
    if install.settings.dry_run:
        yield ok("does not apply: with DRY_RUN, the function publishes and answers nothing")
        return
    if aws.publish([("Doctor Check", {"cluster": install.settings.cluster_name})]):
        raise Unavailable("events:PutEvents did not take the event")
    hooks = [(group.name, hook.name) for group in install.tagged_groups for hook in install.our_hooks(group)[:1]]
    for group, hook in hooks:  # AWS checks the role's rights before it looks for the action.
        aws.heartbeat(group, hook, _NOBODY, token)
        aws.complete(LifecycleAction(group, hook, token), _NOBODY, "CONTINUE")
    yield ok(f"the function may publish events, and extend and answer its hooks in {len(hooks)} groups")


def polls(install: Installation) -> Iterator[Finding]:
    interruptions.reclaims(install.aws.session)
    interruptions.scheduled_events(install.aws.session)
    install.aws.halted(install.settings.cluster_tag)
    yield ok("the sweep can ask EC2 for what a lost event would have told it")


def dry_run(install: Installation) -> Iterator[Finding]:
    if install.settings.dry_run:
        message = "DRY_RUN is on, so the function only logs: it drains no node and answers no lifecycle hook"
        yield warn(message, "when the trial is over, deploy with DryRun=false")
