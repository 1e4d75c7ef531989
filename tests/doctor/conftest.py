import os

import pytest

from node_drainer.aws.account import Aws
from node_drainer.aws.session import Session
from node_drainer.kube.api import Api, kubeconfig_client
from node_drainer.kube.cluster import Kube
from node_drainer.settings import Settings


@pytest.fixture
def operator(box, monkeypatch):
    """Makes (settings, aws, kube) as the command line has them: with the administrator's kubeconfig."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)

    def make(**settings):
        api = Api(lambda: kubeconfig_client(str(box.kubeconfig), None), read_only=True)
        return Settings(**settings), Aws(Session(read_only=True)), Kube(api)

    return make
