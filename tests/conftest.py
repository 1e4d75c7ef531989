import gc
import os
from functools import cache

import pytest

pytest.register_assert_rewrite("tests.cycle.rig", "tests.deploy.template", "tests.serving.support")

# Before anything imports an SDK, so that no test can find a real account.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    KUBECONFIG=os.devnull,
)
gc.set_threshold(50_000)  # The collector would otherwise take a fifth of the time.


@pytest.fixture(scope="session")
def sandbox():
    # Imported here so that tests of pure code do not wait for moto to load.
    from node_drainer.sandbox import Sandbox

    _share_sdk_methods()
    with Sandbox() as sandbox:
        gc.freeze()  # Every collection would otherwise walk moto and the SDK's models.
        yield sandbox


@pytest.fixture
def box(sandbox):
    """An empty cluster and account."""
    sandbox.reset()
    yield sandbox
    # The first needs no right, and only the command line makes the others.
    called = sandbox.cloud.seen - {"sts:GetCallerIdentity", "lambda:Invoke", "logs:FilterLogEvents"}
    sandbox.cloud.seen.clear()
    assert called <= _role(), "the template's role must cover every AWS call"


def _share_sdk_methods():
    """Each test starts the function cold, and a new client would define every call of its service again."""
    from botocore.client import ClientCreator

    create, made = ClientCreator._create_methods, {}

    def shared(creator, model):
        if model.service_name not in made:
            made[model.service_name] = create(creator, model)
        return dict(made[model.service_name])

    ClientCreator._create_methods = shared


@cache
def _role():
    from tests.deploy.template import granted

    return granted(AllowReplacement=True, QueueArn="arn:aws:sqs:us-east-1:123456789012:queue")


def _fail_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped ({report.longrepr[2]})"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
