"""Loads botocore's descriptions of the AWS APIs, in under half of the time that its own loader adds to a cold start."""

import json
import os
from collections.abc import Callable
from typing import Any

from botocore.loaders import JSONFileLoader, Loader, create_loader
from botocore.session import Session


class _Files(JSONFileLoader):  # type: ignore[misc]
    def _load_file(self, full_path: str, open_method: Callable[..., Any]) -> Any:
        """botocore parses into OrderedDicts, which takes twice as long. A dict keeps its order too."""
        if not os.path.isfile(full_path):
            return None
        with open_method(full_path, "rb") as file:
            return json.load(file)


class _Models(Loader):  # type: ignore[misc]
    def list_available_services(self, type_name: str) -> list[str]:
        """botocore looks into each of 400 folders for each type of model. Loading one that is absent fails anyway."""
        return [name for path in self.search_paths if os.path.isdir(path) for name in os.listdir(path)]


def botocore_session(profile: str | None) -> Any:
    session = Session(profile=profile)
    paths = create_loader(session.get_config_variable("data_path")).search_paths
    session.register_component("data_loader", _Models(paths, _Files(), include_default_search_paths=False))
    return session
