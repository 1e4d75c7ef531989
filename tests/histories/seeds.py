"""Which histories are tried: a seed decides the cluster, the policy and the steps."""

from contextlib import suppress
from dataclasses import replace
from random import Random

from tests.histories.cluster import AUTOSCALER, KARPENTER
from tests.histories.history import History
from tests.histories.workloads import DO_NOT_DISRUPT, NOT_SAFE_TO_EVICT, SAFE_TO_EVICT, Workload

ONE_AT_A_TIME, TWO_SERVE = ("maxUnavailable", 1), ("minAvailable", 2)
BUDGETED = [
    Workload("broker", "abc", "StatefulSet", TWO_SERVE, "ebs"),
    Workload("broker", "abc", "StatefulSet", TWO_SERVE, "ebs", starts=70, critical=True),
    Workload("storage", "ab", budget=ONE_AT_A_TIME, volume="hostPath", starts=70),
    Workload("files", "ab", budget=("minAvailable", 2), volume="efs"),
    Workload("primary", "a", "StatefulSet", ("minAvailable", 1)),
    Workload("web", "abc", budget=ONE_AT_A_TIME),
    Workload("web", "aab", budget=ONE_AT_A_TIME, starts=10),
    Workload("api", "aaaa", budget=ONE_AT_A_TIME, starts=25),
    Workload("dns", "aa", budget=ONE_AT_A_TIME, critical=True, namespace="kube-system"),
    Workload("single", "a", budget=("minAvailable", 1), volume="readOnly"),
    Workload("pair", "ab", budget=("maxUnavailable", 0)),
]
OTHERS = [
    Workload("plain", "ab"),
    Workload("plain", "aa", starts=25),
    Workload("queue", "abc", "StatefulSet", volume="ebs"),
    Workload("slow", "a", grace=600, exits=600),
    Workload("slow", "a", "Job", grace=300, exits=70),
    Workload("instant", "a", grace=0),
    Workload("bare", "a", "Pod", grace=10),
    Workload("sticky", "a", finalizer=True, grace=10),
    Workload("tolerant", "a", tolerant=True),
    Workload("agent", "", "DaemonSet", namespace="batch"),
    Workload("network", "", "DaemonSet", critical=True, namespace="kube-system"),
    Workload("skip", "a", label="skip", volume="efs"),
    Workload("wait", "a", "Job", label="wait"),
    Workload("report", "b", "Job", namespace="batch"),
]
CYCLED = [
    [Workload("db", "a", "StatefulSet", volume="ebs"), Workload("agent", "", "DaemonSet")],
    [Workload("single", "a", budget=("minAvailable", 1))],
]
WORK = [
    Workload("batch", "a", "Job"),
    Workload("batch", "a", "Job", retries=0, restart="OnFailure"),
    Workload("batch", "a", "Job", annotation=SAFE_TO_EVICT),
    Workload("batch", "a", "Job", budget=("minAvailable", 1)),
    Workload("runner", "a", "Pod", restart="Never"),
    Workload("runner", "a", "Pod", restart="Never", annotation=NOT_SAFE_TO_EVICT),
    Workload("runner", "a", "Pod", budget=("minAvailable", 1)),
    Workload("cache", "ab", annotation=DO_NOT_DISRUPT),
]
RULES = [
    {"ownerKinds": ["Job"], "behavior": "Wait", "onTimeout": "Hold"},
    {"ownerKinds": ["Job"], "behavior": "Wait", "onTimeout": "Force"},
    {"ownerKinds": ["Deployment"], "onTimeout": "Hold"},
    {"ownerKinds": ["StatefulSet"], "onTimeout": "Force"},
]
ALL = {"rebalanceRecommendation": "CordonAndDrain"}
EVENTS = [
    *[ALL] * 6,
    {},
    ALL | {"autoScalingTermination": "Cordon", "stateChange": "NoAction"},
    ALL | {"autoScalingTermination": "NoAction", "spotInterruption": "Cordon"},
    {"rebalanceRecommendation": "Cordon", "scheduledChange": "Cordon", "spotInterruption": "NoAction"},
]
DRAINS = [
    *[{}] * 4,
    {"gracePeriodSeconds": 0, "lastCallSeconds": 6, "excludeFromLoadBalancers": False},
    {"gracePeriodSeconds": 45, "ignoreAllDaemonSets": False, "evictUnmanagedPods": False},
    {"preDrainDelaySeconds": 10, "postDrainDelaySeconds": 10, "lastCallSeconds": 60},
    {"rules": [{"namespaces": ["batch"], "behavior": "Wait"}]},
]
HOOK = [{"name": "Policy", "owner": "someone"}]
EXTRAS = [*[{}] * 7, {"taint": {}}, {"deletionHooks": {"preDrain": HOOK}}, {"deletionHooks": {"preTerminate": HOOK}}]
CAUSES = "scale_in scale_in scale_in replace scale_in_to_warm_pool spot_warning spot_warning maintenance"
NOTICES = f"{CAUSES} scale_in_to_warm_pool rebalance retirement maintenance_closes stop stop start their_hook_fires"
NOTICES += " false_spot_warning"
# These matter most when they come before a drain, which chance alone seldom arranges.
OPENINGS = "etcd_dies others_cordon others_label hold_drain hold_termination kubelet_dies pods_fail"
CHANGES = f"{OPENINGS} reboot start kubelet_recovers pods_let_go holds_lift others_uncordon others_taint others_fence"


class Dice(Random):
    def pick(self, choices):
        return self.choice(choices.split() if isinstance(choices, str) else choices)

    def chance(self, share):
        return self.random() < share

    def node(self):
        """Most of the interest lies in several things happening to one node."""
        return self.choice("aaaabbc")

    def luck(self, share=0.25, calls=30):
        kinds = [("crash", calls), ("dies", calls // 4), ("lost reply", calls // 4), ("stall", calls), ("lag", 0)]
        kind, most = self.choice(kinds)
        return [("unlucky", kind, most and self.randint(1, most))] if self.chance(share) else []

    def delivery(self):
        return self.pick([*[[]] * 9, [("lost",)], [("late", 20)], [("late", 70)]]) + self.luck()

    def workload(self, name):
        """Any row of the table of minimums."""
        kind = self.pick("Deployment " * 7 + "StatefulSet StatefulSet ReplicaSet Rollout Database")
        on = self.pick("a a a aa aa ab ab aab abc abc aaab aabbc aaaabbcc")
        given = {"starts": self.pick([3, 3, 10, 10, 25, 70, 200]), "grace": self.pick([30, 30, 30, 5, 60])}
        budgets = [ONE_AT_A_TIME, ("maxUnavailable", 0), ("minAvailable", 1), ("minAvailable", len(on))]
        given |= {"budget": self.pick(budgets)} if self.chance(0.25) else {}
        given |= {"critical": True} if self.chance(0.15) else {}
        given |= {"local": True} if self.chance(0.1) else {}
        given |= {"min_ready": 10} if kind != "Database" and self.chance(0.15) else {}
        if kind == "Deployment":
            strategies = [{"max_unavailable": each} for each in (0, 1, 2, "50%", "100%")]
            strategies += [{"max_surge": 0, "max_unavailable": 1}, {"max_surge": "100%"}, {"recreate": True}]
            given |= self.pick([*strategies, *[{}] * 6])
            given |= {"volume": self.pick("efs hostPath" + " ebs" * (on == "a"))} if self.chance(0.1) else {}
        elif kind in ("StatefulSet", "Database"):
            given |= self.pick([{}, {}, {"volume": "ebs"}, {"max_unavailable": 2} if kind == "StatefulSet" else {}])
            # A budget can only count an operator's pods, since it cannot read how many there should be.
            given |= {"budget": ("minAvailable", 1)} if kind == "Database" and "budget" in given else {}
            given |= {"budget": ("minAvailable", 1), "primary": True} if self.chance(0.25) else {}
        return Workload(f"{name}-live" if kind == "Rollout" else name, on, kind, **given)

    def webhook(self, workloads):
        about, mode = self.pick("evictions evictions deletes nodes"), self.pick(["refuses", "down", 2, 7, 25])
        return ("webhook", about, mode, self.pick([None, *(workload.name for workload in workloads)]))

    def outage(self):
        service = self.pick("autoscaling autoscaling ec2 cluster cluster policies events")
        return ("outage", service, self.pick([4, 4, 30, 70]), self.pick("fails hangs throttles"))


def drains(dice):
    members, timeout = dice.pick([*[0] * 16, 3, 3, 5, 1]), dice.pick([20, 20, 40])
    drain = {"timeoutSeconds": timeout, "onTimeout": dice.pick("Auto Auto Auto Auto Force Hold Abandon")}
    policy = {
        "events": dice.pick(EVENTS),
        "drain": drain | dice.pick(DRAINS),
        "voluntary": {"leadSeconds": dice.pick([300, 7200]), "maxDrains": dice.pick(["10%", 3])},
        **dice.pick(EXTRAS),
    }
    chosen = [dice.pick(BUDGETED), *dice.sample(OTHERS + WORK + BUDGETED[::3], dice.pick([0, 1, 1, 2]))]
    workloads = list({workload.name: workload for workload in chosen}.values())
    hook_timeout, limits = dice.pick([(300, 100), (300, 100), (60, 100), (60, 3)])
    setup = {
        "workloads": workloads,
        "policy": policy,
        "nodes": "abcde" if members == 5 else dice.pick("abc abcd abcd abcd"),
        "members": members,
        "balancer": dice.chance(0.1) and not members,
        "hook_timeout": hook_timeout,
        "hook_limit": hook_timeout * limits,
        "first_sweep": dice.randint(2, 60),
    }
    steps = [(dice.pick(OPENINGS), dice.node())] if dice.chance(0.3) else []
    steps += [("etcd_dies", "c")] if members and dice.chance(0.3) else []
    steps += [dice.webhook(workloads)] if dice.chance(0.25) else []
    steps += _opening(dice)
    for _ in range(dice.pick([0, 1, 2, 3, 5])):
        steps += [("wait", dice.pick([0.02, 0.1, 1, 1, 5, 20, 30])), *_step(dice, workloads)]
    # A Spot warning is worth following to its end.
    warned = ("spot_warning", "a") in steps or ("false_spot_warning", "a") in steps
    last = 121 if warned and dice.chance(0.5) else dice.pick([1, timeout + 5, timeout + 5, 70])
    return setup, [*steps, ("wait", last)]


def _opening(dice):
    match dice.pick("one one one two two three late fleet"):
        case "one":
            return [*dice.delivery(), (dice.pick(NOTICES), "a")]
        case "late":
            event = dice.pick("scale_in scale_in_to_warm_pool stop retirement")
            return [("lost",), (event, "a"), ("doze", dice.pick([50, 200, 700])), ("replay", dice.pick([1, 1, 3]))]
        case "fleet":
            kind, nodes = dice.pick("maintenance retirement harmless_notice"), dice.pick("a ab abc")
            return [
                *dice.delivery(),
                (kind, nodes, dice.pick([-30, 20, 50, 70, 1500]))[: 2 if "harmless" in kind else 3],
            ]
        case several:
            nodes = dice.sample("abc", 3) if several == "three" else dice.sample("ab", 2)
            return [step for node in nodes for step in (*dice.delivery(), (dice.pick(CAUSES), node))]


def _step(dice, workloads):
    match dice.pick("notice notice notice change change change replay sweep outage outage webhook override rare"):
        case "notice":
            return [*dice.delivery(), (dice.pick(NOTICES), dice.node())]
        case "change":
            return [(dice.pick(CHANGES), dice.node())]
        case "replay":
            return [*dice.luck(), ("replay", dice.pick([1, 1, 2, 3]))]
        case "sweep":
            return [*dice.luck(0.5), ("sweep",)]
        case "outage":
            return [dice.outage()]
        case "webhook":
            return [dice.webhook(workloads)]
        case "override":
            return [("override", dice.node(), dice.pick("force force release cancel"))]
    return [
        dice.pick([("watches_expire",), ("budget_goes", workloads[0].name), ("doze", 700), ("maintenance", "a", 1500)])
    ]


def serving(dice):
    """Every kind of workload, under the defaults or several policies, while the cluster changes in mid-drain."""
    bound = {"timeoutSeconds": dice.pick([15, 40])}
    changes = [{"timeoutSeconds": 20}, {"timeoutSeconds": 40, "onTimeout": dice.pick("Auto Force Hold")}]
    changes += [{"keepServingSeconds": dice.pick([0, 15])}, {"surge": bound}, {"surge": {"enabled": False}}]
    changes += [{"surge": {"onCordon": True}}]
    changes += [{"preDrainDelaySeconds": 5}, {"waitForReplacement": bound}, {"loadBalancers": bound}]
    drain = {key: value for each in dice.sample(changes, dice.pick([0, 0, 1, 2])) for key, value in each.items()}
    workloads = [first := dice.workload("web")]
    workloads += [dice.pick([dice.workload("api"), dice.pick(WORK)])] if dice.chance(0.2) else []
    workloads += [Workload("web-next", "c", "Rollout")] if first.kind == "Rollout" else []
    setup = {
        "workloads": workloads,
        "policy": {"events": ALL, "drain": drain, "voluntary": {"leadSeconds": 300, "maxDrains": 3}},
        "drains": {dice.pick("a b"): dice.pick(changes)} if dice.chance(0.2) else {},
        "balancer": dice.chance(0.1),
        "nodes": dice.pick("abc abcd abcd"),
        # An early sweep gives each node a second worker, which doubles the cost of a history.
        "first_sweep": dice.pick([dice.randint(2, 60), 60, 60]),
    }
    steps = [dice.webhook(workloads)] if dice.chance(0.1) else []
    steps += [_change(dice, first), ("wait", dice.pick([0, 1, 5]))] if dice.chance(0.3) else []
    steps += [("others_cordon", dice.pick("a b")), ("sweep",)] if "onCordon" in drain.get("surge", ()) else []
    if voluntary := dice.chance(0.2):
        steps += [dice.pick([("rebalance", "a"), ("maintenance", "a", 280)]), ("wait", 1), *dice.luck(), ("sweep",)]
    for node in dice.pick(["", "", "b"]) if voluntary else dice.pick("a a a a ab ab ba abc"):
        cause = dice.pick("scale_in scale_in scale_in replace scale_in_to_warm_pool spot_warning")
        steps += [*dice.delivery(), (cause, node), *[("wait", dice.pick([0.05, 1, 12]))] * dice.chance(0.3)]
    endings = [("override", "a", "cancel"), ("maintenance_closes", "a")] * voluntary
    for _ in range(dice.pick([0, 0, 1, 1, 2, 3])):
        change = dice.pick([*[[_change(dice, first)]] * 4, _step(dice, workloads), *([each] for each in endings)])
        steps += [("wait", dice.pick([0.15, 0.3, 1, 1, 5, 15])), *change]
    return setup, [*steps, ("wait", dice.pick([1, 5, 15, 15, 15, 30, 30, 45, 90]))]


def _change(dice, workload):
    name, other = workload.name, dice.pick("b b c")
    return dice.pick(
        [
            *[("rollout", name)] * 3,
            *[("scale", name, max(0, len(workload.on) + dice.pick([-9, -1, 1, 2])))] * 3,
            *[("cluster_fills", dice.pick([0, 0, 1])), ("quota_fills", dice.pick([0, 0, 1]))] * 2,
            ("deployment_is_deleted", name),
            ("budget_goes", name),
            ("pods_fail", dice.node(), dice.pick([2, 8, 60])),
            ("kubelet_dies", other, dice.pick([0, 40])),
            ("autoscaler_removes", other),
            ("others_announce", other, dice.pick([AUTOSCALER, KARPENTER])),
            ("outage", "elbv2", 30, dice.pick("fails hangs throttles")),
        ]
    )


def unheard(dice):
    """The event is lost, so only a poll can tell of the interruption."""
    setup = {"workloads": [dice.pick([dice.pick(BUDGETED), dice.workload("web")])], "first_sweep": dice.randint(2, 60)}
    cause = dice.pick([("spot_warning", "a"), ("retirement", "a", dice.pick([-30, 100, 600]))])
    steps = [("lost",), cause, ("wait", 65), *dice.pick([[], [], [("replay",)], _step(dice, setup["workloads"])])]
    return setup, [*steps, ("wait", 57 if cause[0] == "spot_warning" else 75)]


def races(dice):
    """Nothing fails, but a Spot warning leaves just enough time for pods that compete with a wave or another node."""
    workloads = dice.pick(
        [
            [Workload("slow", grace=600, exits=600), Workload("dns", "aa", budget=ONE_AT_A_TIME, critical=True)],
            [Workload("web", dice.pick("aaaaaabbcc aaaaaabbbb"), budget=ONE_AT_A_TIME, starts=10)],
        ]
    )
    others = [("scale_in", node) for node in dice.pick(["b", "bc"])]
    steps = [*others, ("wait", dice.pick([0, 1, 5])), ("spot_warning", "a"), ("wait", 90)]
    return {"workloads": workloads, "nodes": "abcd", "first_sweep": dice.randint(2, 60)}, steps


def cycles(dice):
    members, nodes = dice.pick([(0, "ab"), (0, "ab"), (0, "abc"), (0, "abc"), (0, "abc"), (0, "a"), (3, "abcd")])
    workloads = dice.pick([[], [Workload("plain", "a")], [Workload("web", "aa", budget=ONE_AT_A_TIME)], *CYCLED])
    setup = {
        "workloads": workloads,
        "policy": {"voluntary": {"maxDrains": dice.pick(["10%", 3])}},
        "nodes": nodes,
        "members": members,
        "first_sweep": dice.randint(2, 60),
    }
    size = len(nodes) - members

    def spec():
        whole = {"autoScalingGroups": ["workers"]} if nodes == "ab" else {"nodeNames": ["a"]}
        return dice.pick([whole, whole, {"nodeNames": list(nodes[:2])}]) | {
            "strategy": dice.pick("Surge Surge Surge TerminateFirst"),
            "concurrency": dice.pick([1, 2]),
            "replacementTimeoutSeconds": dice.pick([100, 1200]),
            "nodeTimeoutSeconds": dice.pick([100, 1200]),
        }

    steps = [("limits", *dice.pick([(0, 9), (0, 9), (0, size), (size, 9), (size, size)])), ("cycle", spec())]
    steps += [("launches", dice.pick(["fail", "never join"]))] if dice.chance(0.15) else []
    for _ in range(dice.pick([2, 3, 4, 6, 8])):
        steps += [*dice.luck(0.6, calls=45), ("sweep",), *[("sweep",)] * dice.chance(0.2)]
        steps += [("wait", dice.pick([0.1, 0.3, 5, 35, 35, 50]))]
        if dice.chance(0.35):
            node = dice.pick("a a b new new")
            steps += [
                dice.pick(
                    [
                        *[("cycle_is_deleted",)] * 5,
                        *[(dice.pick("kubelet_dies scale_in replace spot_warning stop others_cordon"), node)] * 4,
                        *[dice.outage()] * 2,
                        ("override", node, "cancel"),
                        ("exit_standby", "a"),
                        ("finalizer_is_removed",),
                        ("cycle", spec()),
                    ]
                )
            ]
    return setup, steps


def script(seed):
    """The arguments of a `History`, and its steps: each the name of a method, and its arguments."""
    kind = {7: cycles, 13: unheard}.get(seed % 32) or (drains if seed % 4 == 0 else serving)
    kind = races if seed % 128 == 9 else kind
    setup, steps = kind(dice := Dice(seed))
    if kind is drains and dice.chance(0.3):
        bound = {"timeoutSeconds": dice.pick([15, 40])}
        waits = [
            {"surge": bound},
            {"surge": {"enabled": False}},
            {"keepServingSeconds": dice.pick([0, 15])},
            {"waitForReplacement": bound},
        ]
        waits += [{"rules": [rule]} for rule in RULES]
        setup["policy"]["drain"] |= dice.pick(waits)
    if kind is not races and dice.chance(0.08):
        waits = [index for index, step in enumerate(steps) if step[0] == "wait"]
        steps.insert(dice.pick([0, *waits]), dice.pick([("pause",), ("pause", 15), ("pause", 50)]))
    if kind is not races:
        slow = [{"Pending": 70}, {"EnteringStandby": 70}] if kind is cycles else [{"Pending": 40}]
        setup["seconds_in"] = dice.pick(
            [*[{}] * 4, {"Terminating": 0.5}, {"Terminating": 8}, {"Terminating": 40}, *slow]
        )
    if kind is serving and dice.chance(0.03) and not ((first := setup["workloads"][0]).local or first.primary):
        setup["workloads"][0] = replace(first, tolerant=True)
    return setup | {"seed": seed}, steps


def play(setup, steps, trace=None):
    history = History(**setup, trace=trace)
    try:
        for verb, *arguments in [*steps, ("wind_down",)]:
            if trace:
                trace(f"==== {verb} {arguments}")
            getattr(history, verb)(*arguments)
    finally:
        history.close()
    return history


def shrink(setup, steps, kind):
    """Drops steps, settings, workloads and replicas for as long as the same kind of breach remains."""

    def simpler():
        workloads = setup["workloads"]
        for index in reversed(range(len(steps))):
            yield setup, steps[:index] + steps[index + 1 :]
        for key in sorted(setup.keys() - {"workloads", "seed"}):
            yield _without(setup, key), steps
        policy = setup.get("policy", {})
        for key in policy:
            yield setup | {"policy": _without(policy, key)}, steps
        for key in policy.get("drain", ()):
            yield setup | {"policy": policy | {"drain": _without(policy["drain"], key)}}, steps
        for index, workload in enumerate(workloads):
            given = [key for key, value in vars(workload).items() if value != getattr(Workload, key, value)]
            plainer = [[replace(workload, **{key: getattr(Workload, key)})] for key in given if key != "kind"]
            for fewer in [[], *plainer, *[[replace(workload, on=workload.on[:-1])]] * (len(workload.on) > 1)]:
                yield setup | {"workloads": [*workloads[:index], *fewer, *workloads[index + 1 :]]}, steps

    def fails(candidate):
        with suppress(LookupError):  # A step may name a node that is no longer there.
            return kind in play(*candidate).judge.breaches

    while found := next(filter(fails, simpler()), None):
        setup, steps = found
    return setup, steps


def _without(entries, key):
    return {other: value for other, value in entries.items() if other != key}
