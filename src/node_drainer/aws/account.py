"""What a drain asks of EC2, Auto Scaling and EventBridge."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from node_drainer.aws.session import Json, Session, failure, reading
from node_drainer.model import names
from node_drainer.model.cloud import Answer, FoundBalancers, Group, Hook, Instance, Member, Template
from node_drainer.model.errors import Denied, NotFound, Refused, Unavailable
from node_drainer.model.notice import LifecycleAction

_SCALING = "autoscaling"


class Aws:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.balancers: FoundBalancers | None = None
        """The cluster's, as the last worker in this warm function found them."""

    def instances(self, ids: Sequence[str]) -> dict[str, Instance]:
        """Those that EC2 knows. They are asked for by id, since a filter fails while any zone is disrupted."""
        found = [each for start in range(0, len(ids), 200) for each in self._by_id(list(ids[start : start + 200]))]
        return {instance.id: instance for instance in found}

    def instances_by_zone(self, zones: Mapping[str, str]) -> tuple[dict[str, Instance], dict[str, str]]:
        """Takes each id with its zone, since one id in a disrupted zone fails a whole call.

        Returns the instances, and the cause for each id that could not be read. Raises it if nothing could be.
        """
        found, unread = dict[str, Instance](), dict[str, Unavailable]()
        for zone in sorted(set(zones.values())):
            try:
                found |= self.instances(ids := [each for each in zones if zones[each] == zone])
            except Unavailable as error:
                unread |= dict.fromkeys(ids, error)
        if unread and not found:
            raise next(iter(unread.values()))
        return found, {each: f"EC2 does not answer for zone {zones[each]}: {why}" for each, why in unread.items()}

    def halted(self, tag: str) -> list[Instance]:
        """Those with this tag that have stopped, or are on their way down."""
        states = {"Name": "instance-state-name", "Values": ["stopping", "stopped", "shutting-down"]}
        return self._instances(Filters=[{"Name": "tag-key", "Values": [tag]}, states])

    def groups(self, **query: Any) -> list[Group]:
        query["PaginationConfig"] = {"PageSize": 100}
        found = self.session.items(_SCALING, "describe_auto_scaling_groups", "AutoScalingGroups", **query)
        return [_group(raw) for raw in found]

    def groups_tagged(self, key: str) -> list[Group]:
        return self.groups(Filters=[{"Name": "tag-key", "Values": [key]}])

    def group(self, name: str) -> Group | None:
        return next(iter(self.groups(AutoScalingGroupNames=[name])), None)

    def warm_pool(self, group: str) -> list[Member]:
        with suppress(NotFound):
            found = self.session.items(_SCALING, "describe_warm_pool", "Instances", AutoScalingGroupName=group)
            return [_member(raw, group) for raw in found]
        return []

    def member(self, instance_id: str) -> Member | None:
        found = self.session.items(
            _SCALING, "describe_auto_scaling_instances", "AutoScalingInstances", hurry=True, InstanceIds=[instance_id]
        )
        return next((_member(raw, raw["AutoScalingGroupName"]) for raw in found), None)

    def hooks(self, group: str) -> list[Hook]:
        with suppress(NotFound):
            reply = self.session.call(_SCALING, "describe_lifecycle_hooks", hurry=True, AutoScalingGroupName=group)
            return [_hook(raw) for raw in reply.get("LifecycleHooks", ()) if "LifecycleHookName" in raw]
        return []

    def heartbeat(self, group: str, hook: str, instance_id: str, token: str | None = None) -> bool:
        """False if that action is not pending."""
        return self._act("record_lifecycle_action_heartbeat", group, hook, instance_id, token)

    def complete(self, action: LifecycleAction, instance_id: str, answer: Answer) -> bool:
        """False if that action is not pending."""
        which = (action.group, action.hook, instance_id, action.token)
        return self._act("complete_lifecycle_action", *which, LifecycleActionResult=answer)

    def publish(self, events: Sequence[tuple[str, Json]]) -> list[tuple[str, Json]]:
        """Puts at most ten (type, detail) on the default bus, and returns those that it did not take."""
        entries = [{"Source": names.SOURCE, "DetailType": kind, "Detail": json.dumps(body)} for kind, body in events]
        reply = self.session.call("events", "put_events", Entries=entries)
        with reading("events:PutEvents"):
            codes = [result.get("ErrorCode") for result in reply["Entries"]]
        # A denial can come entry by entry in a successful reply, and another try would not help.
        if all(codes) and isinstance(error := failure("events:PutEvents", codes[0], "", 200), Denied):
            raise error
        return [event for event, code in zip(events, codes, strict=True) if code]

    def _instances(self, **query: Any) -> list[Instance]:
        found = self.session.items("ec2", "describe_instances", "Reservations[].Instances[]", **query)
        with reading("ec2:DescribeInstances"):
            return [_instance(raw) for raw in found]

    def _by_id(self, ids: list[str]) -> list[Instance]:
        """An id that EC2 does not know fails the whole call, and the error names it."""
        while ids:
            try:
                return self._instances(InstanceIds=ids, hurry=True)
            except Refused as error:
                if "(InvalidInstanceID." not in str(error):
                    raise
                named = set(re.findall(r"[\w-]+", str(error)))
                if len(ids) > 1 and named.isdisjoint(ids):
                    return self._by_id(ids[::2]) + self._by_id(ids[1::2])
                ids = [each for each in ids if each not in named and len(ids) > 1]
        return []

    def _act(self, operation: str, group: str, hook: str, instance_id: str, token: str | None, **more: str) -> bool:
        more |= {"AutoScalingGroupName": group, "LifecycleHookName": hook, "InstanceId": instance_id}
        more |= {"LifecycleActionToken": token} if token else {}
        try:
            self.session.call(_SCALING, operation, hurry=True, **more)
        except Refused as error:
            if "No active Lifecycle Action found" in str(error):
                return False
            raise Refused(str(error).replace(token, "<token>") if token else str(error)) from None
        return True


def _instance(raw: Json) -> Instance:
    dns_name = raw.get("PrivateDnsName") or None
    return Instance(raw["InstanceId"], raw["State"]["Name"], dns_name, _tags(raw), raw.get("LaunchTime"))


def _hook(raw: Json) -> Hook:
    timeout = raw.get("HeartbeatTimeout", 3600)
    return Hook(
        name=raw["LifecycleHookName"],
        launch=raw.get("LifecycleTransition", "").endswith("LAUNCHING"),
        timeout=timeout,
        global_timeout=raw.get("GlobalTimeout") or min(48 * 3600, 100 * timeout),
        default_result=raw.get("DefaultResult", "ABANDON"),
    )


def _group(raw: Json) -> Group:
    mixed = raw.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    retention = raw.get("InstanceLifecyclePolicy", {}).get("RetentionTriggers", {})
    overrides, members = mixed.get("Overrides", ()), raw.get("Instances", ())
    templates = [raw.get("LaunchTemplate"), *(each.get("LaunchTemplateSpecification") for each in [mixed, *overrides])]
    has_weights = any(each.get("WeightedCapacity") for each in (*overrides, *members))
    return Group(
        name=raw["AutoScalingGroupName"],
        min_size=raw["MinSize"],
        max_size=raw["MaxSize"],
        desired=raw["DesiredCapacity"],
        tags=_tags(raw),
        members=tuple(_member(member, raw["AutoScalingGroupName"]) for member in members),
        templates=tuple(_template(template) for template in templates if template),
        warm_pool="WarmPoolConfiguration" in raw,
        load_balanced=any(raw.get(key) for key in ("LoadBalancerNames", "TargetGroupARNs", "TrafficSources")),
        suspended=tuple(process.get("ProcessName", "") for process in raw.get("SuspendedProcesses", ())),
        retains=retention.get("TerminateHookAbandon") == "retain",
        weighted=has_weights or raw.get("DesiredCapacityType", "units") != "units",
    )


def _member(raw: Json, group: str) -> Member:
    template = _template(raw["LaunchTemplate"]) if raw.get("LaunchTemplate") else None
    weight = int(raw.get("WeightedCapacity") or 1)
    return Member(raw["InstanceId"], group, raw["LifecycleState"], raw.get("AvailabilityZone", ""), template, weight)


def _template(raw: Json) -> Template:
    return Template(raw.get("LaunchTemplateId", ""), raw.get("Version") or "$Default")


def _tags(raw: Json) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in raw.get("Tags", ()) if "Key" in tag}
