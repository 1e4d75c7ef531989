"""Runs hundreds of invocations at once, each in a fork of one warm process, since as many interpreters would not fit.

Standard input has three lines of JSON: an event that warms the process, a list of events that each warm one fork, and a
list of events for the forks to run at once. The descriptor given gets one reply for each event.
"""

import gc
import json
import os
import runpy
import signal
import ssl
import sys
import threading
import time
from pathlib import Path

from urllib3 import PoolManager

invoke = runpy.run_path(Path(__file__).with_name("runner.py"))["invoke"]
REPLIES = int(sys.argv[1])
received = []


def counted(socket, *args, read=ssl.SSLSocket.read):
    """Only the API server speaks TLS here, so these are its bytes, with those of the watches."""
    got = read(socket, *args)
    received.append(got if isinstance(got, int) else len(got))
    return got


def run(event):
    received.clear()
    began = time.process_time()
    try:
        outcome = invoke(event)["result"]["outcome"]
    except Exception as error:
        outcome = repr(error)[:1000]
    reply = {"outcome": outcome, "bytes": sum(received), "cpu": time.process_time() - began}
    os.write(REPLIES, json.dumps(reply).encode() + b"\n")  # A short line is written whole.


def fork(warm_up):
    """Returns the pipe on which the fork waits for its event, once it has connections of its own."""
    (waiting, sending), (warming, warm) = os.pipe(), os.pipe()
    if os.fork() == 0:
        try:
            run(warm_up)
            os.close(warm)
            os.nice(19)  # Otherwise they starve the stand-in for AWS until calls to it time out.
            run(json.loads(os.read(waiting, 65536)))
        finally:
            os._exit(0)
    os.close(waiting), os.close(warm)
    os.read(warming, 1)
    os.close(warming)
    return sending


def main():
    ssl.SSLSocket.read = counted
    run(json.loads(input()))
    for thread in threading.enumerate()[1:]:
        thread.join(5)
    gc.unfreeze()  # The handler has frozen its client for EC2, which hides it from this search.
    for pools in [each for each in gc.get_objects() if isinstance(each, PoolManager)]:
        pools.clear()  # The forks must not share a connection.
    gc.collect()
    gc.freeze()  # A collection would copy every page.
    forks = [fork(event) for event in json.loads(input())]
    os.close(REPLIES)
    for pipe, event in zip(forks, json.loads(input()), strict=True):
        os.write(pipe, json.dumps(event).encode())
    sys.stdin.read()


if __name__ == "__main__":
    try:
        main()
    except Exception:
        sys.excepthook(*sys.exc_info())
    os.killpg(os.getpid(), signal.SIGKILL)  # However the benchmark ends, no fork outlives it.
