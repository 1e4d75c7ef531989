"""Our loader of botocore's API models. The check has a process of its own, since the sandbox patches botocore's."""

import json
import os
import subprocess
import sys

COMPARE = """
from botocore.session import Session
from node_drainer.aws.api_models import botocore_session

ours, theirs = (session.get_component("data_loader") for session in (botocore_session(None), Session()))
for service in ("autoscaling", "private"):
    assert ours.load_service_model(service, "service-2") == theirs.load_service_model(service, "service-2")
"""


def test_the_models_are_those_that_botocore_would_load_including_the_users_own(tmp_path):
    (folder := tmp_path / "private" / "2020-01-01").mkdir(parents=True)
    (folder / "service-2.json").write_text(json.dumps({"documentation": "café"}, ensure_ascii=False), "utf-8")
    subprocess.run([sys.executable, "-c", COMPARE], env=os.environ | {"AWS_DATA_PATH": str(tmp_path)}, check=True)
