"""What the cycles of one sweep share."""

from tests.drain.test_finding import lists_of_all_nodes

GROUPS = "DescribeAutoScalingGroups"


def create_cycles(box, rig, count, **spec):
    for name in (f"group-{number}" for number in range(count)):
        box.add_group(name)
        rig.create(name, autoScalingGroups=[name], **spec)


def test_new_cycles_share_one_list_of_the_nodes_and_one_fresh_read_of_the_groups(box, rig):
    create_cycles(box, rig, 4, repeat={})

    rig.sweep()

    assert {rig.status(f"group-{number}")["phase"] for number in range(4)} == {"Watching"}
    assert (len(lists_of_all_nodes(box)), len(rig.calls(GROUPS))) == (1, 2)  # The sweep's own read comes first.


def test_a_cycle_reads_the_groups_again_after_a_call_of_another_whose_reply_was_lost(box, rig):
    create_cycles(box, rig, 2)
    box.cloud.fail("EnterStandby", "lost", times=1)

    rig.sweep(errors=True)

    calls = [call.operation for call in box.cloud.calls if call.operation in (GROUPS, "EnterStandby")]
    assert calls[:5] == [GROUPS, GROUPS, "EnterStandby", GROUPS, "EnterStandby"]
