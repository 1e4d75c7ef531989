"""Opens the sandbox, which is an extra and slow to import."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from node_drainer.cli.output import remark
from node_drainer.model.errors import DrainerError
from node_drainer.settings import Settings

if TYPE_CHECKING:
    from node_drainer.sandbox import Sandbox


@contextmanager
def start(*, inherit: tuple[str, ...] = ()) -> Iterator["Sandbox"]:
    """Of the function's settings, only those in `inherit` come from the user's environment."""
    try:
        from node_drainer.sandbox import Sandbox
    except ModuleNotFoundError as error:
        raise DrainerError(
            f"this needs the sandbox extra ({error.name} is missing); install the wheel or the git URL again with "
            "[sandbox] after the package's name, or in a clone run: pip install --editable '.[sandbox]'"
        ) from None
    remark("Starting the sandbox on loopback. The first run downloads Kubernetes and etcd.", "dim")
    with ExitStack() as stack:
        try:
            box = stack.enter_context(Sandbox())
        except Exception as error:  # The downloader's errors share no narrower base.
            raise DrainerError(f"the sandbox did not start: {error}") from None
        box.env = {name.upper(): "" for name in Settings.model_fields if name.upper() not in inherit} | box.env
        yield box
