"""EC2 throttles when many drains start together, and in a large cluster they must not all list its Nodes."""

import pytest

from tests.clock import FakeClock
from tests.drain.test_finding import lists_of_all_nodes
from tests.support import untouched

DESCRIBE = "DescribeInstances"


@pytest.fixture
def large(box):
    """With so many Nodes, a drain waits 5 s for EC2."""
    for number in range(249):
        box.kube.create("/api/v1/nodes", {"metadata": {"name": f"other-{number}"}})


def asked(box):
    return sum(call.operation == DESCRIBE for call in box.cloud.calls)


def test_in_a_large_cluster_a_drain_waits_for_ec2_but_only_for_a_while(box, large):
    brief, lasting, late, down = box.add_group(size=4)
    named = box.add_node(instance := box.cloud.add_instance(), name=instance.id)

    def warn(machine, *, age=0, code="Throttling", times=None, within=7):
        """Whether it asked EC2 again, and how often it listed all Nodes."""
        clock = FakeClock(box)
        box.cloud.calls.clear()
        box.front.requests.clear()
        box.cloud.fail(DESCRIBE, code, times=times)
        began, result = clock.now(), box.invoke(box.cloud.spot_warning(machine.id, age=age), clock=clock)
        assert (result["outcome"], result["node"]) == ("drained", machine.name)
        assert (clock.now() - began).total_seconds() < within
        return asked(box) > 1, len(lists_of_all_nodes(box))

    assert warn(brief, times=1) == (True, 0)
    assert warn(lasting) == (True, 1)
    assert warn(late, age=121) == (False, 1)
    assert warn(down, code="ServiceUnavailable", within=3) == (True, 1)
    assert warn(named) == (False, 0)


def test_in_a_small_cluster_a_drain_does_not_wait_for_ec2(box):
    [machine] = box.add_group()
    box.cloud.fail(DESCRIBE)

    assert (box.invoke(box.cloud.spot_warning(machine.id))["outcome"], asked(box)) == ("drained", 1)


def test_after_a_wait_for_ec2_a_policy_that_cannot_be_read_for_a_moment_still_spares_the_node(box, large):
    [machine] = box.add_group()
    box.add_policy(enabled=False)
    box.cloud.fail(DESCRIBE)
    box.front.fail("GET", "drainpolicies", 503, times=1)

    result = box.invoke(box.cloud.spot_warning(machine.id), clock=FakeClock(box))

    assert (result["outcome"], untouched(box, machine)) == ("ignored", True)
