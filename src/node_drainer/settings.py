"""The function's environment variables."""

import os
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, Self

from pydantic import Base64Str, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from node_drainer.model import names
from node_drainer.model.errors import BadInput


class Settings(BaseSettings):
    model_config = SettingsConfigDict(frozen=True, env_ignore_empty=True, str_strip_whitespace=True)

    cluster_name: str = Field(min_length=1)
    cluster_endpoint: str | None = Field(None, pattern=r"^https://\S+$")
    cluster_ca: Base64Str | None = Field(None, repr=False)
    hook_names: str = "node-drainer*"
    required_tag: str | None = None
    unknown_schema: Literal["warn", "reject"] = "warn"
    dry_run: bool = False
    allow_replacement: bool = False
    queue_arn: str | None = None
    role_arn: str | None = None
    stack_version: str | None = None

    @classmethod
    def from_environment(cls) -> Self:
        return cls._parsed(tuple(os.environ.get(name.upper()) for name in cls.model_fields))

    @classmethod
    @lru_cache(maxsize=1)
    def _parsed(cls, _values: tuple[str | None, ...]) -> Self:
        """It is kept for as long as the variables stay, since parsing them takes a tenth of a small drain's CPU."""
        try:
            return cls()
        except ValidationError as error:
            raise BadInput.from_validation("the function's environment", error, str.upper) from None

    @model_validator(mode="after")
    def _endpoint_has_its_ca(self) -> Self:
        if bool(self.cluster_endpoint) != bool(self.cluster_ca):
            raise ValueError("set CLUSTER_ENDPOINT and CLUSTER_CA together")
        if self.cluster_ca and "BEGIN CERTIFICATE" not in self.cluster_ca:
            raise ValueError("CLUSTER_CA must be a PEM certificate in base64, as a kubeconfig has it")
        return self

    @property
    def cluster_tag(self) -> str:
        return names.CLUSTER_TAG_PREFIX + self.cluster_name

    def owns_hook(self, name: str) -> bool:
        # EKS drains its managed node groups through Terminate-LC-Hook, so no pattern may claim it.
        return name != "Terminate-LC-Hook" and any(fnmatchcase(name, p.strip()) for p in self.hook_names.split(","))
