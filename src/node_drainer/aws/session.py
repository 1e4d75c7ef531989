"""One call function under everything: it times every call, and turns failures into our errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from node_drainer.model.errors import BadInput, Denied, DrainerError, NotFound, Refused, Throttled, Unavailable

Json = dict[str, Any]
_PATIENT = Config(connect_timeout=2, read_timeout=5, retries={"mode": "standard", "total_max_attempts": 3})
# For calls that stand between an event and the cordon, or in the drain's loop, which retries by itself.
# A call that must not be made twice, such as a termination with a decrement, relies on its single attempt.
_HURRIED = Config(connect_timeout=1, read_timeout=2, retries={"mode": "standard", "total_max_attempts": 1})
# Each service words its codes differently, so these match any part of one.
_THROTTLED = re.compile("Throttl|RequestLimitExceeded|TooManyRequests|ScalingActivityInProgress|ResourceContention")
_UNKNOWN_CALLER = re.compile("AuthFailure|InvalidClientTokenId|UnrecognizedClient|Signature|Expired")
_FORBIDDEN = re.compile("AccessDenied|Unauthorized|NotAuthorized")
_ABSENT = re.compile("NotFound|NonExistent|DoesNotExist")


class Session:
    def __init__(self, *, profile: str | None = None, region: str | None = None, read_only: bool = False) -> None:
        with translated("starting the AWS SDK"):
            self.boto = boto3.Session(profile_name=profile, region_name=region)
        self._read_only = read_only
        self._clients: dict[tuple[str, bool], Any] = {}
        self._lock = Lock()

    def client(self, service: str, *, hurry: bool = False) -> Any:
        with self._lock:  # A boto3 session is not thread-safe; its clients are.
            if (service, hurry) not in self._clients:
                self._clients[service, hurry] = self.new_client(service, _HURRIED if hurry else _PATIENT)
            return self._clients[service, hurry]

    def new_client(self, service: str, config: Config) -> Any:
        try:
            return self.boto.client(service, config=config)
        except ValueError as error:
            raise BadInput(
                f"an AWS setting is wrong ({error}); check the Region, and that any AWS_ENDPOINT_URL has its scheme"
            ) from None

    def call(self, service: str, operation: str, *, hurry: bool = False, **parameters: Any) -> Json:
        if self._read_only and not operation.startswith(("describe_", "get_")):
            raise Refused(f"{operation} is a write, and this is a dry run")
        with translated(_action(service, operation)):
            reply: Json = getattr(self.client(service, hurry=hurry), operation)(**parameters)
        return reply

    def items(self, service: str, operation: str, key: str, *, hurry: bool = False, **parameters: Any) -> list[Json]:
        """Everything under `key`, a JMESPath, from all pages."""
        with translated(_action(service, operation)):
            pages = self.client(service, hurry=hurry).get_paginator(operation).paginate(**parameters)
            return [item for item in pages.search(key) if item is not None]


def _action(service: str, operation: str) -> str:
    return f"{'elasticloadbalancing' if service.startswith('elb') else service}:{operation.title().replace('_', '')}"


@contextmanager
def translated(action: str) -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        said, status = error.response["Error"], error.response["ResponseMetadata"].get("HTTPStatusCode", 500)
        raise failure(action, said.get("Code") or "", said.get("Message") or "", status) from None
    except (ResponseParserError, exceptions.IncompleteReadError):  # It quotes the reply, which may hold a token.
        raise Unavailable(f"{action} got a reply that is cut short or not from AWS; check any proxy") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise Unavailable(f"{action} got no answer ({error}); in a VPC it needs NAT or an endpoint") from None
    except (exceptions.ProfileNotFound, exceptions.ConfigParseError) as error:
        raise BadInput(f"{error}; check the profile's name, and aws configure list-profiles") from None
    except exceptions.BotoCoreError as error:
        raise DrainerError(f"{action} failed: {error}") from None


@contextmanager
def reading(action: str) -> Iterator[None]:
    """AWS's models make nearly every field optional, even those without which a reply says nothing."""
    try:
        yield
    except KeyError as error:
        raise Unavailable(f"{action} answered without {error}") from None


def failure(action: str, code: str, message: str, status: int) -> DrainerError:
    if status == 429 or _THROTTLED.search(code):
        return Throttled(f"{action} failed for now ({code})")
    if status >= 500 or code.startswith("RequestTimeout"):
        return Unavailable(f"{action} failed for now ({code})")
    if _UNKNOWN_CALLER.search(code):
        return Denied(f"{action} was denied ({code}); use current credentials, and check the clock")
    if status in (401, 403) or _FORBIDDEN.search(code):
        limited = action.startswith(("autoscaling:", "ec2:")) and ":Describe" not in action
        scope = ", which the stack grants only on what is tagged kubernetes.io/cluster/<cluster name>"
        return Denied(
            f"{action} was denied ({code}); the caller needs this right{scope if limited else ''}, "
            "and no permissions boundary or service control policy may deny it"
        )
    # Auto Scaling has no code of its own for a group that does not exist.
    absent = _ABSENT.search(code) or (code == "ValidationError" and "not found" in message)
    return (NotFound if absent else Refused)(f"{action} failed ({code}): {message}")
