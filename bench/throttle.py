"""Holds a process to a share of one core, as a cgroup's quota would, but with signals and so without root.

Its argument is the share. It reads the process's id from standard input, and lets go when that input ends. It is a
program of its own because a thread of the benchmark's would wait for the interpreter lock, and stop the process late.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

PERIOD = 0.02
"""An idle process saves up no more than its share of so many seconds."""


def cpu_seconds(pid):
    """Of all its threads. Python lacks clock_getcpuclockid, so this makes the id as Linux does."""
    return time.clock_gettime(~pid << 3 | 2)


def hold(pid, share):
    def released_within(seconds):
        return select.select([sys.stdin], [], [], seconds)[0]

    credit, then, used = share * PERIOD, time.monotonic(), cpu_seconds(pid)
    while True:
        now, total = time.monotonic(), cpu_seconds(pid)
        credit = min(credit + share * (now - then) - (total - used), share * PERIOD)
        then, used = now, total
        if credit < 0:
            os.kill(pid, signal.SIGSTOP)
            try:
                released_within(PERIOD / 2 - credit / share)
            finally:
                os.kill(pid, signal.SIGCONT)
        if released_within(max(credit, 0.002)):
            return


if __name__ == "__main__":
    print("ready", flush=True)
    if pid := sys.stdin.readline():
        with suppress(OSError, KeyboardInterrupt):  # The process has ended, or the whole benchmark.
            hold(int(pid), float(sys.argv[1]))
