"""EC2 instances, in every state and on the account's clock."""

from dataclasses import dataclass, field
from ipaddress import IPv4Address
from itertools import count
from typing import Any

from node_drainer.sandbox.cloud.interruptions import SPOT_CODE_AFTER, ScheduledEvent, spot_request
from node_drainer.sandbox.cloud.model import Instance, Json
from node_drainer.sandbox.cloud.store import Store

STATE_CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopping": 64, "stopped": 80}
GONE = ("shutting-down", "terminated")
GROUP_TAG = "aws:autoscaling:groupName"

# moto draws addresses at random, so two instances could share a DNS name.
_addresses = count(int(IPv4Address("10.0.1.1")))


@dataclass
class Machine:
    instance: Instance
    moto: Any
    reservation: str
    booted: bool = True
    spot_request: Json | None = None
    scheduled_events: dict[str, ScheduledEvent] = field(default_factory=dict)
    """By the ARN of their Health events."""


class Machines(dict[str, Machine]):
    def __init__(self, store: Store) -> None:
        self._store = store

    def run(self, zone: str, tags: dict[str, str], template: Json | None = None) -> Machine:
        ec2 = self._store.ec2
        # To find the new instance, moto copies every reservation that it has. With thousands, that takes minutes.
        earlier, ec2.reservations = ec2.reservations, {}
        try:
            reservation = ec2.run_instances(
                "ami-12345678",
                1,
                None,
                [],
                is_instance_type_default=True,
                placement=zone,
                private_ip=str(IPv4Address(next(_addresses))),
                launch_template=template,
                tags={"instance": tags},
            )
        finally:
            earlier.update(ec2.reservations)
            ec2.reservations = earlier
        [moto] = reservation.instances
        moto.launch_time = self._store.now()
        instance = Instance(moto.id, moto.private_dns_name, zone, tags.get(GROUP_TAG))
        self[moto.id] = Machine(instance, moto, reservation.id)
        return self[moto.id]

    def set_state(self, instance_id: str, state: str) -> None:
        machine, store = self[instance_id], self._store
        before = machine.moto.state
        machine.moto.instance_state.code = STATE_CODES[state]
        machine.moto.instance_state.name = state
        if machine.spot_request and (code := SPOT_CODE_AFTER.get((machine.spot_request["Status"]["Code"], state))):
            machine.spot_request = spot_request(machine.instance, code, store.now())
        if state in ("stopped", "terminated") and state != before:
            machine.booted = False
            store.notify(store.on_halt, machine.instance, state == "terminated")
        elif state == "running" and not machine.booted:
            machine.booted = True
            machine.moto.launch_time = store.now()
            store.notify(store.on_boot, machine.instance)

    def forget(self, instance_id: str) -> None:
        self._store.ec2.reservations.pop(self[instance_id].reservation, None)
