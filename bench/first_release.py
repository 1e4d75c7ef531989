"""The first release as a baseline: its source, as git has it, on today's layer."""

import os
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from io import BytesIO

from bench.function import LAYER, ROOT
from bench.rig import require

COMMIT = "4ed6cab"
PEER = f"release {COMMIT}"


@contextmanager
def environment(env):
    done = subprocess.run(["git", "-C", ROOT, "archive", COMMIT, "src"], capture_output=True, check=False)
    said = done.stderr.decode().strip()
    require(not done.returncode, f"git cannot give {PEER} ({said}); in a shallow clone, run `git fetch --unshallow`")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
        yield env | {"PYTHONPATH": f"{folder}/src{os.pathsep}{LAYER}"}
