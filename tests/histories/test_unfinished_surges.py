"""A surge that is called off or held up costs its workload no pod."""

from tests.histories import function
from tests.histories.test_gaps import gap
from tests.histories.threads import loop
from tests.histories.workloads import Workload


def test_two_pods_given_back_on_a_released_node_do_not_cost_the_only_one_elsewhere(history):
    h = history(Workload("web", "aa", budget=("minAvailable", 2), max_surge=2), first_sweep=60)
    h.cluster_fills(0), h.cluster.room.update(c=1), h.webhook("evictions", "refuses")
    h.scale_in("a"), h.wait(55)
    h.override("a", "release"), h.wait(2), h.sweep(), h.wait(1)
    down = gap(h, 4)
    assert down + gap(h, 60) == 0


def test_a_broken_pod_that_is_given_back_does_not_cost_its_starting_replacement(history):
    h = history(Workload("web", starts=70), first_sweep=60)
    h.maintenance("a", 280), h.wait(14)
    [new] = [pod for pod in h.cluster.pods.values() if pod.starting]
    h.cluster.update(new, phase="Running")  # Its container runs, and has yet to pass its probe.
    h.maintenance_closes("a"), h.wait(30), h.pods_fail("a", 600)
    assert gap(h, 200) < 30


def test_a_pod_that_is_given_back_just_as_its_replacement_turns_ready_serves_on(history):
    h = history(Workload("web", starts=70, min_ready=10), first_sweep=60)
    [old] = h.cluster.on("a")
    h.maintenance("a", 280), h.wait(14), h.maintenance_closes("a"), h.wait(45)
    h.cluster.started(next(pod for pod in h.cluster.pods.values() if pod.starting)), h.wait(70)
    assert [pod for pod in h.cluster.pods.values() if pod.active] == [old]
    assert h.judge.availability.fewest["web"] == 1


def test_a_held_drain_that_surges_a_pod_sees_the_surge_through(history):
    h = history(Workload("web"), policy={"drain": {"timeoutSeconds": 40}})
    h.quota_fills(0), h.scale_in("a"), h.wait(328), h.room_is_made(), h.wait(20)
    assert (h.evicted(), h.answer("a")) == (["web"], "CONTINUE")


def test_a_drain_that_a_full_quota_holds_takes_little_of_lambdas_time(history, monkeypatch):
    def end(call, real=function.Invocation.end):
        ran.append(0 if call.dead else loop.now - call.began)
        real(call)

    ran, h = [], history(Workload("web"), policy={"drain": {"timeoutSeconds": 40}})
    monkeypatch.setattr(function.Invocation, "end", end)
    h.quota_fills(0), h.scale_in("a"), h.wait(200), ran.clear(), h.wait(600)
    assert 0 < sum(ran) < 30
