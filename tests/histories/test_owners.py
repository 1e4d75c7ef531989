"""A Deployment's owner scales it or rolls it out during a surge."""

import pytest

from tests.histories.threads import loop
from tests.histories.workloads import FIRST_REVISION, Workload


def refuse_new_revisions(h, workload):
    """As Pod Security does. The old ReplicaSet has no failure to show, and takes a moment to make a pod."""
    controller = h.cluster.controllers[workload]
    create, show, coming = controller.create, controller._show, []

    def refusing(revision=None, **rest):
        if revision != FIRST_REVISION and not h.cluster.hurry:
            controller.refused = loop.now
        elif not coming:
            coming.append(revision)
            loop.after(0.5, lambda: (coming.clear(), create(revision=revision, **rest)))

    def showing(kind, name, *rest, **more):
        refused = controller.refused
        controller.refused = None if name.endswith(FIRST_REVISION) else refused
        show(kind, name, *rest, **more)
        controller.refused = refused

    controller.create, controller._show = refusing, showing


def crash_new_revisions(h):
    started = h.cluster.started
    h.cluster.started = lambda pod: (pod.revision == FIRST_REVISION or h.cluster.hurry) and started(pod)


def roll_back(h, workload):
    h.cluster.controllers[workload].revision = FIRST_REVISION
    h.cluster.sync_soon(workload)


@pytest.mark.parametrize("cause", ["scale_in", "spot_warning"])
def test_a_rollout_whose_pods_are_refused_does_not_undo_the_surge_of_an_old_pod(history, cause):
    h = history(web := Workload("web"))
    refuse_new_revisions(h, web)
    h.rollout("web"), h.wait(5), getattr(h, cause)("a"), h.wait(130)
    assert (h.evicted(), h.judge.availability.fewest["web"]) == (["web"], 1)


@pytest.mark.parametrize(("on", "scaled_to"), [("a", 0), ("ab", 1)])
def test_a_surged_pod_goes_with_a_scale_down_whatever_its_budget_says(history, on, scaled_to):
    h = history(Workload("web", on, budget=("minAvailable", len(on)), starts=30))
    h.scale_in("a"), h.wait(10), h.scale("web", scaled_to), h.wait(60)
    assert (h.answer("a"), h.deleted(), h.judge.availability.fewest["web"]) == ("CONTINUE", [], scaled_to)


def test_a_pod_counts_as_surged_before_its_replica_set_has_let_go_of_it(history):
    h = history(Workload("web", "aa", budget=("maxUnavailable", 1), starts=20))
    h.scale_in("a"), h.wait(0.29), h.scale("web", 1), h.wait(60)
    assert h.judge.availability.fewest["web"] == 1


def test_a_surge_whose_replacement_a_scale_down_has_taken_leaves_room_for_the_next(history):
    h = history(Workload("web", "aa"))
    h.webhook("evictions", "refuses", "web"), h.scale_in("a"), h.wait(0.3), h.scale("web", 1)
    h.webhook("evictions", None), h.wait(60)
    assert (h.answer("a"), h.judge.availability.fewest["web"]) == ("CONTINUE", 1)


def test_a_surged_pod_that_makes_up_the_minimum_of_a_scaled_failed_rollout_stays_until_the_rollback(history):
    h = history(web := Workload("web", starts=20))
    crash_new_revisions(h)
    h.rollout("web"), h.wait(5), h.scale_in("a"), h.wait(5)
    controller = h.cluster.controllers[web]
    controller.sets = {FIRST_REVISION: 2, controller.revision: 3}  # Kubernetes scales in proportion.
    h.scale("web", 4), h.wait(1300)
    assert (h.answer("a"), sum(pod.serving for pod in controller.pods)) == (None, 3)
    roll_back(h, web), h.wait(120)
    assert h.answer("a") == "CONTINUE"


@pytest.mark.parametrize("budget", [None, ("minAvailable", 2)])
def test_a_surged_pod_whose_replacement_a_second_failed_rollout_has_taken_stays_until_the_rollback(history, budget):
    h = history(web := Workload("web", budget=budget, starts=20))
    crash_new_revisions(h)
    h.rollout("web"), h.wait(5), h.scale_in("a"), h.wait(5), h.rollout("web"), h.wait(1300)
    assert (h.answer("a"), h.judge.availability.fewest["web"]) == (None, 1)
    roll_back(h, web), h.wait(120)
    assert (h.answer("a"), h.judge.availability.fewest["web"]) == ("CONTINUE", 1)


def test_a_surplus_pod_is_not_given_back_while_it_is_the_only_one_available(history):
    h = history(web := Workload("web", budget=("minAvailable", 2), starts=20))
    crash_new_revisions(h)
    h.rollout("web"), h.wait(5), h.scale_in("a"), h.wait(5)
    h.cluster.controllers[web].sets[FIRST_REVISION] = 0  # As its owner can while the Deployment is paused.
    h.cluster.sync_soon(web), h.wait(60)
    assert (h.answer("a"), h.judge.availability.fewest["web"]) == (None, 1)
