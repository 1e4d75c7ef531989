"""Counts the function's lists of all Nodes in the API server's audit log."""

import json
import time
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit


@contextmanager
def node_lists(box):
    """After the block, `full` counts the lists that began with no selector, and `selected` those with a label."""
    log, seen = box.kubeconfig.with_name("audit.log"), SimpleNamespace()
    start = log.stat().st_size
    yield seen
    time.sleep(0.05)  # The server logs a request after it has replied.
    with log.open("rb") as lines:
        lines.seek(start)
        entries = [json.loads(line) for line in lines if line.endswith(b"\n")]
    urls = [urlsplit(entry["requestURI"]) for entry in entries if entry["verb"] == "list"]
    queries = [parse_qs(url.query) for url in urls if url.path == "/api/v1/nodes"]
    # A page of one Node is how the function asks for the cluster's size. Whatever goes on from one is a list after all.
    begun = [query for query in queries if ("continue" in query) == (query.get("limit") == ["1"])]
    seen.full = sum(not {"labelSelector", "fieldSelector"} & query.keys() for query in begun)
    seen.selected = sum("labelSelector" in query for query in begun)
