"""Monthly cost and first limits, calculated from measured invocations and the assumptions below."""

import json
from statistics import mean

from bench.function import MEMORY_MB, TEMPLATE, WHOLE_CORE_MB
from bench.memory import SIZES
from bench.routine import SWEPT_NODES
from bench.rows import number, spread, table
from bench.traffic import count
from node_drainer.policy.drain_policy import PolicySpec

NODES = (100, 500, 1000, 5000)
DAYS, IGNORED_PER_DRAIN, HELD_SHARE, HELD_MINUTES, EXIT_SECONDS, BURST_SHARE = 30, 10, 0.01, 60, 30, 1 / 3
BLOCKED_MINUTES, SHIFT_SECONDS = PolicySpec().drain.timeout_seconds // 60, 55
GB_SECOND, MILLION_REQUESTS, MILLION_EVENTS, LOG_GB = 0.0000133334, 0.20, 1.00, 0.50
METRIC, ALARM, DASHBOARD = 0.30, 0.10, 3.00
# For each: what it allows at once, and the call that spends it.
LIMITS = {
    "EC2 DescribeInstances bucket": (100, "ec2:DescribeInstances"),
    "Lambda concurrency": (1000, None),
    "EventBridge PutEvents a second": (10_000, "events:PutEvents"),
}
NEEDED = {"idle sweep", "drain", "ignored event", "held pass"}
"""The kinds of invocation that one run must have measured."""
TOTAL = "**Total**"
HEAD = [f"{nodes:,} nodes" for nodes in NODES]


def invocations(units):
    columns = {
        "Duration, ms": lambda reply: 1000 * reply.seconds,
        "CPU, ms": lambda reply: 1000 * reply.cpu,
        "AWS calls": lambda reply: len(reply.aws),
        "Kubernetes requests": lambda reply: len(reply.kube),
        "Log bytes": lambda reply: len(reply.log),
    }
    lines = [[kind, *(spread([*map(of, replies)]) for of in columns.values())] for kind, replies in units.items()]
    return table(["Invocation", *columns], lines) if lines else ""


def monthly(units):
    bills = [_bill(units, nodes, MEMORY_MB) for nodes in NODES]
    lines = [[item, *(f"${bill[item]:,.2f}" for bill in bills)] for item in bills[0]]
    for size in (size for size in SIZES if size != MEMORY_MB):
        lines.append([f"Total at {size:,} MB", *(f"${_bill(units, nodes, size)[TOTAL]:,.2f}" for nodes in NODES)])
    return f"""{table([f"A month at {MEMORY_MB:,} MB, calculated", *HEAD], lines)}

- A month has {DAYS} days. Each node is replaced once a day, and its pods add {EXIT_SECONDS} s to the measured drain.
- Each drain comes with {IGNORED_PER_DRAIN} ignored events.
- A sweep that finds a drain under way starts a second worker, which stays until that drain ends.
- {HELD_SHARE:.0%} of drains are blocked for {BLOCKED_MINUTES} minutes, and then hold for {HELD_MINUTES}.
- A blocked drain has a worker for {SHIFT_SECONDS} s of each minute.
- A sweep grows in proportion to the nodes, from the {SWEPT_NODES} measured. AWS does not charge for its polls.
- Lambda gives a whole core at {WHOLE_CORE_MB:,} MB, and below that the measured CPU time is stretched to match.
- Each metric that these invocations write is billed for the whole month.
- Prices for us-east-1 on arm64, with no free tier: ${GB_SECOND:.10f} a GB-second, ${MILLION_REQUESTS:.2f} a million
  invocations, ${MILLION_EVENTS:.2f} a million events, ${LOG_GB:.2f} a GB of logs, ${METRIC:.2f} a metric,
  ${ALARM:.2f} an alarm and ${DASHBOARD:.2f} a dashboard."""


def limits(units):
    def each(call):
        return mean(count(reply.aws, call) for reply in units["drain"]) if call else 1

    bursts, lines = [round(nodes * BURST_SHARE) for nodes in NODES], []
    room = {name: limit / each(call) for name, (limit, call) in LIMITS.items()}
    for name, (limit, _) in LIMITS.items():
        lines.append([f"{name} ({limit:,})", number(room[name]), *(f"{burst / room[name]:.0%}" for burst in bursts)])
    lines.append(["Auto Scaling calls", "unknown", *(number(burst * each("autoscaling:")) for burst in bursts)])
    passed = [[name for name in sorted(room, key=room.get) if burst > room[name]] for burst in bursts]
    lines.append(["**Published limits passed, in order**", "", *(", then ".join(names) or "none" for names in passed)])
    head = ["Limit, and its use as calculated", "Drains at once that fit", *HEAD]
    return f"{BURST_SHARE:.0%} of the nodes are terminated in the same second.\n\n{table(head, lines)}"


def _bill(units, nodes, memory):
    def stretched(reply):
        return reply.seconds + reply.cpu * max(WHOLE_CORE_MB / memory - 1, 0)

    def total(of, sweep_growth=1):
        weights = times | {"idle sweep": times["idle sweep"] * sweep_growth}
        return sum(weight * mean(map(of, units[kind])) for kind, weight in weights.items())

    drains = nodes * DAYS
    length = mean(map(stretched, units["drain"])) + EXIT_SECONDS
    second_workers, blocked = drains * length / 60, drains * HELD_SHARE * BLOCKED_MINUTES
    # Each of these is started by an event of the sweep's, and does about the work of a held pass besides waiting.
    passes = drains * HELD_SHARE * HELD_MINUTES + second_workers + blocked
    waiting = drains * EXIT_SECONDS + second_workers * length / 2 + blocked * SHIFT_SECONDS
    times = {
        "idle sweep": DAYS * 1440,
        "drain": drains,
        "ignored event": drains * IGNORED_PER_DRAIN,
        "held pass": passes,
    }
    events = total(lambda reply: count(reply.aws, "events:PutEvents")) + passes
    bill = {
        "Lambda time": (total(stretched, nodes / SWEPT_NODES) + waiting) * memory / 1024 * GB_SECOND,
        "Lambda invocations": sum(times.values()) / 1e6 * MILLION_REQUESTS,
        "EventBridge": events / 1e6 * MILLION_EVENTS,
        "Logs": total(lambda reply: len(reply.log)) / 2**30 * LOG_GB,
        "Metrics": len(_metrics(units)) * METRIC,
        "Alarms": TEMPLATE.count("AWS::CloudWatch::Alarm") * ALARM,
        "Dashboard": TEMPLATE.count("AWS::CloudWatch::Dashboard") * DASHBOARD,
    }
    return bill | {TOTAL: sum(bill.values())}


def _metrics(units):
    lines = (line for replies in units.values() for reply in replies for line in reply.log.splitlines())
    groups = (group for line in lines if '"_aws"' in line for group in json.loads(line)["_aws"]["CloudWatchMetrics"])
    return {metric["Name"] for group in groups for metric in group["Metrics"]}
