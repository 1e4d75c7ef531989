"""EC2's describe calls. moto's know no interruptions, and scan every tag in the account for each instance."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from node_drainer.sandbox.cloud.machines import GONE, Machine, Machines
from node_drainer.sandbox.cloud.model import AwsError, Json
from node_drainer.sandbox.cloud.paging import page
from node_drainer.sandbox.cloud.store import Store


class Ec2:
    def __init__(self, store: Store, machines: Machines) -> None:
        self._store = store
        self._machines = machines
        self.disrupted_zones: set[str] = set()
        self.operations: dict[str, Callable[[Json], Json]] = {
            "DescribeInstances": self._describe_instances,
            "DescribeInstanceStatus": self._describe_status,
            "DescribeSpotInstanceRequests": self._describe_spot_requests,
        }

    def _describe_instances(self, params: Json) -> Json:
        named = self._named(params)
        by_id_alone = params.get("InstanceIds") and not params.get("Filters")
        if self.disrupted_zones and (not by_id_alone or any(m.instance.zone in self.disrupted_zones for m in named)):
            raise AwsError("The service is unavailable. Please try again shortly.", "Unavailable", 503)
        found = _filtered(named, params, self._instance_filters)
        return _page("Reservations", found, lambda machine: {"Instances": [self._instance(machine.moto)]}, params)

    def _describe_status(self, params: Json) -> Json:
        if len(params.get("InstanceIds", ())) > 100:
            raise AwsError("The maximum number of instance IDs is 100", "InvalidParameterValue")
        listed = [m for m in self._named(params) if params.get("IncludeAllInstances") or m.moto.state == "running"]
        return _page("InstanceStatuses", _filtered(listed, params, self._status_filters), self._status, params)

    def _describe_spot_requests(self, params: Json) -> Json:
        requests = [machine.spot_request for machine in self._machines.values() if machine.spot_request]
        if ids := params.get("SpotInstanceRequestIds"):
            requests = [request for request in requests if request["SpotInstanceRequestId"] in ids]
        return _page("SpotInstanceRequests", _filtered(requests, params, _spot_filters), dict, params)

    def _named(self, params: Json) -> list[Machine]:
        if params.get("InstanceIds") and "MaxResults" in params:
            message = "The parameter instancesSet cannot be used with the parameter maxResults"
            raise AwsError(message, "InvalidParameterCombination")
        asked = filter(None, map(self._machines.get, params.get("InstanceIds") or self._machines))
        known = {each.instance.id: each for each in asked if each.reservation in self._store.ec2.reservations}
        ids = params.get("InstanceIds") or known
        if missing := [instance_id for instance_id in ids if instance_id not in known]:
            many = f"IDs '{', '.join(missing)}' do" if len(missing) > 1 else f"ID '{missing[0]}' does"
            raise AwsError(f"The instance {many} not exist", "InvalidInstanceID.NotFound")
        return [known[instance_id] for instance_id in ids]

    def _instance_filters(self, machine: Machine, name: str) -> Iterable[str]:
        moto, tags = machine.moto, self._store.ec2.tags[machine.instance.id]
        if name.startswith("tag:"):
            return [value for key, value in tags.items() if name == f"tag:{key}"]
        return _pick({"instance-id": [moto.id], "instance-state-name": [moto.state], "tag-key": list(tags)}, name)

    def _status_filters(self, machine: Machine, name: str) -> Iterable[str]:
        values = {
            "availability-zone": [machine.instance.zone],
            "event.code": [event["Code"] for event in self._events(machine)],
            "instance-state-name": [machine.moto.state],
        }
        return _pick(values, name)

    def _instance(self, moto: Any) -> Json:
        return {
            "InstanceId": moto.id,
            "InstanceType": moto.instance_type,
            "LaunchTime": moto.launch_time,
            "Placement": {"AvailabilityZone": moto.availability_zone},
            "PrivateDnsName": "" if moto.state in GONE else moto.private_dns_name,
            "State": {"Name": moto.state, "Code": moto.state_code},
            "Tags": [{"Key": key, "Value": value} for key, value in self._store.ec2.tags[moto.id].items()],
        }

    def _status(self, machine: Machine) -> Json:
        return {
            "InstanceId": machine.instance.id,
            "AvailabilityZone": machine.instance.zone,
            "InstanceState": {"Name": machine.moto.state, "Code": machine.moto.state_code},
            "Events": self._events(machine) or None,
        }

    def _events(self, machine: Machine) -> list[Json]:
        return list(filter(None, (event.describe(self._store.now()) for event in machine.scheduled_events.values())))


def _spot_filters(request: Json, name: str) -> Iterable[str]:
    values = {
        "instance-id": [request["InstanceId"]],
        "launched-availability-zone": [request["LaunchedAvailabilityZone"]],
        "spot-instance-request-id": [request["SpotInstanceRequestId"]],
        "state": [request["State"]],
        "status-code": [request["Status"]["Code"]],
    }
    return _pick(values, name)


def _pick(values: Mapping[str, list[str]], name: str) -> list[str]:
    if name not in values:
        raise AwsError(f"The sandbox does not know the filter '{name}'", "InvalidParameterValue")
    return values[name]


def _filtered(items: list[Any], params: Json, values: Callable[[Any, str], Iterable[str]]) -> list[Any]:
    for each in params.get("Filters", []):
        exact = set(each["Values"])
        patterns = [wanted for wanted in exact if "*" in wanted or "?" in wanted]
        items = [
            item
            for item in items
            if any(v in exact or any(fnmatchcase(v, p) for p in patterns) for v in values(item, each["Name"]))
        ]
    return items


def _page(key: str, items: list[Any], describe: Callable[[Any], Json], params: Json) -> Json:
    if not 5 <= (size := params.get("MaxResults", 1000)) <= 1000:
        raise AwsError("MaxResults must be between 5 and 1000", "InvalidParameterValue")
    return page(key, items, describe, params.get("NextToken"), size)
