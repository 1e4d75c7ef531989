import pytest

from tests.cycle.rig import Rig


@pytest.fixture
def rig(box):
    return Rig(box)
