"""Creates the instances, Nodes and hooks that a stored event names, so that the handler can act on it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime, parsedate_to_datetime
from unittest.mock import patch

from node_drainer.model import names
from node_drainer.model.errors import BadInput
from node_drainer.model.notice import LifecycleAction, Notice
from node_drainer.model.record import Kind
from node_drainer.notices.parse import parse
from node_drainer.sandbox.client import Json
from node_drainer.sandbox.cloud.events import timestamp
from node_drainer.sandbox.machines import CLUSTER
from node_drainer.sandbox.sandbox import Sandbox

_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_RFC_1123 = r"\w{3}, \d\d? \w{3} \d{4} \d\d:\d\d:\d\d GMT"
_MOST_INSTANCES = 10
_USUAL = LifecycleAction("workers", "node-drainer")


class EventSetup:
    """The event is edited as text, since a queue's messages hold JSON within JSON."""

    def __init__(self, box: Sandbox, event: Json) -> None:
        self._box, self._text = box, json.dumps(event)
        self._nodes: list[str] = []
        self._groups: set[str] = set()
        self.notes: list[str] = []
        self._move_times()
        by_instance: dict[str, list[Notice]] = {}
        for notice in self._notices():
            by_instance.setdefault(notice.instance_id, []).append(notice)
        for instance_id in list(by_instance)[:_MOST_INSTANCES]:
            self._set_up(instance_id, by_instance[instance_id])
        if not by_instance:
            box.add_group()

    @property
    def event(self) -> Json:
        return dict(json.loads(self._text))

    def aftermath(self) -> Iterator[str]:
        for name in self._nodes:
            node = self._box.node(name)
            state = node["metadata"]["labels"].get(names.STATE, "none")
            cordon = "cordoned" if node["spec"].get("unschedulable") else "schedulable"
            yield f"node {name} is {cordon}, with {len(self._box.pods_on(name))} pods; its state label is {state}"
        for answer in self._box.cloud.answers:
            yield f"lifecycle hook {answer.hook} of {answer.instance_id} got {answer.result}"

    def _notices(self) -> Iterator[Notice]:
        match event := self.event:
            case {"detail-type": "Scheduled Event"}:
                yield Notice("i-0123456789abcdef0", resume=True)
            case {"Records": list(records)}:
                for record in records:
                    with suppress(BadInput, TypeError, KeyError):  # The handler reports it.
                        yield from parse(record["body"], cluster=CLUSTER, now=self._box.cloud.now()).notices
            case _:
                yield from parse(event, cluster=CLUSTER, now=self._box.cloud.now()).notices

    def _move_times(self) -> None:
        def moved(match: re.Match[str], by: timedelta) -> str:
            with suppress(ValueError, OverflowError):
                return (
                    timestamp(_iso(match[1]) + by)
                    if match[1]
                    else format_datetime(parsedate_to_datetime(match[0]) + by, True)
                )
            return match[0]

        if sent := re.search(rf'"[Tt]ime\\*":\s*\\*"\s*({_ISO})', self._text):
            with suppress(ValueError):
                by = self._box.cloud.now() - _iso(sent[1])
                self._text = re.sub(f"({_ISO})|{_RFC_1123}", lambda match: moved(match, by), self._text)
                self.notes.append(f"the event's times are moved, so that {sent[1]} is now")

    def _set_up(self, instance_id: str, notices: list[Notice]) -> None:
        box, cloud = self._box, self._box.cloud
        actions = [notice.action for notice in notices if notice.action]
        action = next(iter(actions), _USUAL)
        fired = self._launch(instance_id, action)
        if not (action.launch or action.warm):
            name = box.add_node(next(i for i in cloud.instances(action.group) if i.id == instance_id)).name
            box.add_pods(name, 3)
            self._nodes.append(name)
            self.notes.append(f"{instance_id} is in group {action.group}, and is node {name} with 3 pods")
        if not fired and (actions or any(notice.resume for notice in notices)):
            fired = self._terminate(instance_id, action)
        if fired:
            for token in (each.token for each in actions if each.token):
                self._text = self._text.replace(token, fired["detail"]["LifecycleActionToken"])
            how = "; the event carries that action's token" if actions else ", and that event was lost"
            self.notes.append(f"{instance_id} is in {cloud.lifecycle_state(instance_id)} on hook {action.hook}{how}")
        for cause in (notice.cause for notice in notices if notice.cause):
            if cause.kind is Kind.STATE_CHANGE:
                cloud.set_state(instance_id, "stopping")
                self.notes.append(f"EC2 says that {instance_id} is stopping")
            elif cause.kind is Kind.REBALANCE:
                box.add_policy(events={"rebalanceRecommendation": "CordonAndDrain"})
                self.notes.append("a DrainPolicy turns on rebalanceRecommendation, which is off by default")
            elif cause.closed:
                announced = cloud.maintenance([instance_id], starts_in=86400, arn=cause.id, age=3600)
                box.spawn(announced, env={"DRY_RUN": ""}).result()
                self.notes.append("an earlier event announced this maintenance, and its drain is scheduled")

    def _launch(self, instance_id: str, action: LifecycleAction) -> Json | None:
        box, hooks = self._box, {action.hook: 600}
        if action.group not in self._groups:
            self._groups.add(action.group)
            box.add_group(
                action.group,
                0,
                join=False,
                hooks={} if action.launch else hooks,
                launch_hooks=hooks if action.launch else None,
            )
        # moto has no way to choose an instance's id.
        with patch("moto.ec2.models.instances.random_instance_id", return_value=instance_id):
            if action.warm and not action.launch:
                box.cloud.add_warm_instance(action.group)
                return None
            instance, fired = box.cloud.scale_out(
                action.group, destination="WarmPool" if action.warm else "AutoScalingGroup"
            )
        if action.launch and not action.warm:
            self._nodes.append(box.add_node(instance).name)
            self.notes.append(f"{instance_id} has joined as node {instance.dns_name}, which is Ready")
        return fired

    def _terminate(self, instance_id: str, action: LifecycleAction) -> Json:
        if "ReplaceRootVolume" in self._text:
            return self._box.cloud.replace_root_volume(instance_id)
        returns = "WarmPool" in self._text and not action.warm
        return self._box.cloud.scale_in(instance_id, destination="WarmPool" if returns else "EC2")


def _iso(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
