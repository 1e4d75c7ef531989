"""What a drain would do now, for a dry run and for `node-drainer plan`."""

from dataclasses import replace
from datetime import timedelta

from node_drainer.model.outcome import Blocker, Reason
from node_drainer.model.removal import Attempt, Removal, Reply
from node_drainer.plan import gates, node_changes
from node_drainer.plan.pods import evictions
from node_drainer.plan.snapshot import Snapshot


def preview(snapshot: Snapshot) -> dict[str, list[Blocker]]:
    """What each stage would wait for."""
    snapshot = snapshot.with_node(node_changes.cordon(snapshot.node, snapshot.record, snapshot.policy, drain=True))
    at_once = [replace(verdict, order=0) for verdict in snapshot.verdicts]  # So every wave is asked.
    asked = replace(snapshot, verdicts=at_once, attempts=_expected_refusals(snapshot))
    untouched = replace(snapshot, verdicts=[replace(verdict, behavior="Skip") for verdict in at_once])
    return {
        "preDrain": gates.blockers("preDrain", snapshot),
        "evict": [blocker for blocker in evictions.gently(asked).blockers if blocker.reason is not Reason.PODS_LEAVING],
        "preTerminate": gates.blockers("preTerminate", untouched),
    }


def _expected_refusals(snapshot: Snapshot) -> dict[str, Attempt]:
    """What the API server would say, going by the budgets' status."""
    refusals, later = {}, snapshot.now + timedelta.resolution
    for pod in (pod for pod in snapshot.pods if not pod.pending):  # No budget is asked about a Pending pod.
        if len(budgets := snapshot.budgets.get(pod.uid, ())) > 1:
            refusals[pod.uid] = Attempt(Removal(pod), Reply.REFUSED, later)
        elif budgets and budgets[0].refuses(pod):
            refusals[pod.uid] = Attempt(Removal(pod, budget_version=budgets[0].version), Reply.BUDGET, later)
    return refusals
