"""YAML as kubectl reads it."""

import json
import re
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import AliasPath, Field, ValidationError

from node_drainer.cli.arguments import object_name
from node_drainer.model.document import Document
from node_drainer.model.errors import BadInput
from node_drainer.policy.drain_policy import Policy, PolicySpec


class _Loader(yaml.SafeLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        # PyYAML would take the time 16:00 for the number 960.
        return self.DEFAULT_SCALAR_TAG if ":" in (value or "") else super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        # The API server takes null for a field that is not set.
        return {str(key): value for key, value in super().construct_mapping(node, deep).items() if value is not None}


class _Dumper(yaml.SafeDumper):
    """It also quotes the names and labels that only kubectl would take for a boolean or a number, such as y or 1e3."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[yYnN]$|\d"), None)


class _DrainPolicy(Document):
    api_version: Literal["node-drainer.io/v1alpha1"]
    kind: Literal["DrainPolicy"]
    name: str = Field(validation_alias=AliasPath("metadata", "name"))
    spec: PolicySpec = Field(default_factory=PolicySpec)


def dump(*objects: dict[str, Any]) -> str:
    return str(yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True, explicit_start=True))


def read_policies(path: Path) -> list[Policy]:
    try:
        with path.open("rb") as file:
            documents = [each for each in yaml.load_all(file, _Loader) if each is not None]
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    items, found = [], []
    for document in documents:
        listed = document.get("items") if isinstance(document, dict) else None
        items += listed if isinstance(listed, list) else [document]
    for number, item in enumerate(items, 1):
        try:
            text = json.dumps(item, default=str)
            policy = _DrainPolicy.model_validate_json(text, strict=True, extra="forbid", by_name=False)
        except ValidationError as error:
            raise BadInput.from_validation(f"object {number} of {path}", error) from None
        found.append(Policy(object_name(f"metadata.name in {path}", policy.name), policy.spec))
    if not found:
        raise BadInput(f"{path} has no DrainPolicy")
    return found
