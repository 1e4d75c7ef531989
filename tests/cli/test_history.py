import json
from datetime import UTC, datetime

from tests.support import briefly, stuck_pod

HISTORY = ("history", "--function", "node-drainer")


def test_history_tells_what_happened_after_the_nodes_are_gone(cli, box):
    forced, released, spot, running = box.add_group(size=4)
    box.add_pods(forced.name, name="web"), stuck_pod(box, forced, "db")
    stuck_pod(box, released, "cache"), stuck_pod(box, running)
    hook = {"metadata": {"annotations": {"pre-drain.node-drainer.io/backup": "[red]ops\x1b[2J"}}}
    box.kube.patch(f"/api/v1/nodes/{released.name}", hook)
    for machine in (forced, released, running):
        box.invoke(box.cloud.scale_in(machine.id), **briefly(box))
    cli("force", forced.name), cli("release", released.name), box.sweep(**briefly(box))
    box.spawn(box.cloud.spot_warning(spot.id)).result(60)
    box.kube.delete(f"/api/v1/nodes/{spot.name}")
    me = json.loads(box.kubectl("auth", "whoami", "-o", "json"))["status"]["userInfo"]["username"]

    drains = {drain["node"]: drain for drain in json.loads(cli(*HISTORY, "--json").stdout)["drains"]}

    keys = ("outcome", "causes", "evicted", "deleted", "left", "forcedBy", "operator")
    assert {node: [drain[key] for key in keys] for node, drain in drains.items()} == {
        forced.name: ["forced", ["autoScalingTermination"], ["default/web-0"], ["default/db-0"], [], "operator", me],
        released.name: ["released", ["autoScalingTermination"], [], [], ["default/cache-0"], None, me],
        spot.name: ["drained", ["spotInterruption"], [], [], [], None, None],
    }
    assert drains[forced.name]["workloads"] == [
        {"name": "Pod default/db-0", "minAvailable": 1, "fewestReady": 0, "reason": "operator"}
    ]
    headline, _, _, _, worst, *_ = cli(*HISTORY, "--since", "12h").stdout.splitlines()
    assert headline.startswith(
        "Drains in the last 12h: 3; workloads below their minimum: 2, pods deleted: 1, pods left"
    )
    assert worst.split()[:6] == ["Pod", "default/db-0", "1", "0", "operator", forced.name]
    assert cli(*HISTORY, spot.id).stdout.startswith("Drains in the last 7d: 1; no workload fell below its minimum.\n")
    assert drains[spot.name]["startedAt"] <= drains[spot.name]["finishedAt"] < drains[spot.name]["deadline"]
    assert "held by budget default/db" in drains[forced.name]["blockers"][0]
    shown, drain = cli(*HISTORY, released.id).stdout, drains[released.name]
    assert drain["startedAt"] <= drain["blockedAt"][0] <= drain["finishedAt"]
    assert (f"{drain['blockedAt'][0]}  deletion hook" in shown, f"{drain['deadline']}\n" in shown) == (True, True)
    assert ("[red]ops\\x1b[2J" in shown, "\x1b" in shown, forced.name in shown) == (True, False, False)


def test_history_says_why_it_has_nothing_to_show(cli, box):
    for arguments, code, words in [
        (HISTORY, 0, "No drain has finished"),
        ((*HISTORY, "node-1"), 3, "no finished drain of node-1"),
        ((*HISTORY, 'x" ?"drainId'), 2, "neither a node's name"),
        (("history", "--function", "arn:aws:lambda:us-east-1:123456789012:function:typo"), 3, "/aws/lambda/typo"),
    ]:
        result = cli(*arguments)
        assert (result.exit_code, words in result.output) == (code, True), result.output


def test_a_restore_ends_a_drain_only_if_nothing_else_did_and_the_next_drain_is_another(cli, monkeypatch):
    said = [
        {"message": "Drain started", "causes": ["scheduledChange"]},
        {"outcome": "cordoned", "seconds": 1, "evicted": [], "workloads": []},
        {"outcome": "drained", "seconds": 2, "evicted": ["a/b"], "workloads": [], "causes": ["manual"]},
        {"outcome": "restored"},
        {"message": "Drain started"},
        {"outcome": "restored"},
        {"message": "Drain started"},
    ]
    times = [datetime(2026, 1, 1, 0, 0, second, tzinfo=UTC) for second in range(len(said))]
    lines = [line | {"node": "n", "drainId": "1"} for line in said]
    monkeypatch.setattr("node_drainer.aws.logs.lines", lambda *_: zip(times, lines, strict=True))

    drains = json.loads(cli(*HISTORY, "--json").stdout)["drains"]

    assert [(each["outcome"], each["causes"], each["evicted"], each["measured"]) for each in drains] == [
        ("drained", ["manual", "scheduledChange"], ["a/b"], True),
        ("restored", [], [], True),
    ]
    seconds = [[each[key][-3:-1] for key in ("startedAt", "finishedAt", "restoredAt")] for each in drains]
    assert seconds == [["00", "02", "03"], ["04", "05", "05"]]
