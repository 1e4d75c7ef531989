"""A Service with externalTrafficPolicy: Local stays reachable through its load balancer."""

import pytest

from tests.histories import cluster
from tests.histories.balancers import Balancer
from tests.histories.cluster import EXCLUDED
from tests.histories.controllers import Deployment, StatefulSet
from tests.histories.store import Status
from tests.histories.test_gaps import gap, throttle
from tests.histories.workloads import DO_NOT_DISRUPT, HASH, Workload, identity, pod_json


def excluded(h):
    return "a" in h.cluster.nodes and EXCLUDED in h.cluster.nodes["a"]["metadata"]["labels"]


def await_label(h):
    for _ in range(300):
        h.wait(0 if excluded(h) else 1)
    assert excluded(h)


def local_service(h):
    spec = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "selector": {"app": "web"}}
    h.cluster.store.put("services", {"metadata": {"name": "web", "namespace": "shop"}, "spec": spec})


def test_a_budget_does_not_let_the_last_reachable_pod_of_a_local_service_go(history):
    web = Workload("web", "ab", budget=("minAvailable", 1), critical=True, starts=20, local=True)
    h = history(web, Workload("slow", "a", "Pod", grace=60, exits=60))
    h.scale_in("a"), h.wait(2), h.scale_in("b")

    assert gap(h, 100, behind_balancer=True) == 0


def test_one_throttled_read_does_not_let_a_budget_take_the_last_reachable_pod_of_a_local_service(history):
    web = Workload("web", "ab", budget=("minAvailable", 1), critical=True, starts=20, local=True)
    h = history(web, Workload("slow", "a", "Pod", grace=60, exits=60))
    h.scale_in("a"), h.wait(2)
    throttle(h, "services", 2), h.scale_in("b")

    assert gap(h, 100, behind_balancer=True) == 0


@pytest.mark.parametrize("cause", ["scale_in", "spot_warning"])
def test_a_local_service_stays_reachable_when_the_node_that_we_relied_on_goes_first(history, cause):
    web = Workload("web", "ab", critical=True, starts=30, local=True)
    h = history(web, Workload("job", "a", "Job", label="wait"))
    h.scale_in("a"), h.wait(10), getattr(h, cause)("b")

    assert gap(h, 200, behind_balancer=True) == 0


def test_a_local_service_stays_reachable_on_a_node_that_waits_for_capacity(history):
    h = history(Workload("web", "ab", starts=30, local=True))
    h.launches("fail")
    h.replace("a"), h.wait(10), h.spot_warning("b")

    assert gap(h, 200, behind_balancer=True) == 0


def test_a_local_service_stays_reachable_on_a_node_that_is_only_cordoned(history):
    policy = {"events": {"rebalanceRecommendation": "Cordon"}}
    h = history(Workload("web", "ab", starts=30, local=True), policy=policy)
    h.rebalance("a"), h.wait(70)
    assert (h.cordoned(), h.evicted()) == ("a", [])

    h.scale_in("b")

    assert gap(h, 200, behind_balancer=True) == 0


def test_a_local_service_stays_reachable_on_a_node_whose_evictions_are_refused(history):
    h = history(Workload("web", "ab", starts=30, local=True))
    h.webhook("evictions", "refuses")
    h.scale_in("a"), h.wait(10), h.spot_warning("b")

    assert gap(h, 200, behind_balancer=True) == 0


def test_a_node_goes_back_into_its_balancer_when_the_other_gets_a_spot_warning(history):
    h = history(Workload("web", "ab", starts=30, local=True))
    h.scale_in("a"), await_label(h), h.wait(3), h.spot_warning("b")

    assert gap(h, 300, behind_balancer=True) == 0


def test_one_throttled_list_of_budgets_does_not_cut_off_a_pod_that_its_budget_keeps(history):
    web = Workload("web", "a", "StatefulSet", budget=("minAvailable", 1), local=True)
    h = history(web)
    h.scale_in("a"), h.wait(87)
    throttled = throttle(h, "poddisruptionbudgets", 4)  # The next shift's first list.

    assert (gap(h, 200, behind_balancer=True), h.evicted(), bool(throttled)) == (0, [], True)


def test_a_pod_whose_eviction_a_webhook_refuses_is_not_cut_off(history):
    h = history(Workload("web", "a", "StatefulSet", local=True))
    h.webhook("evictions", "refuses")
    h.scale_in("a")

    assert (gap(h, 200, behind_balancer=True), h.evicted()) == (0, [])


@pytest.mark.parametrize("gate", ["capacity", "deletion hook", "only cordoned"])
def test_a_pod_that_is_not_ready_for_a_moment_is_not_cut_off_for_good(history, gate):
    h = history(Workload("web", "a", local=True), policy={"events": {"rebalanceRecommendation": "Cordon"}})
    h.launches("fail")
    if gate == "only cordoned":
        h.rebalance("a"), h.wait(25), h.pods_fail("a", 10), h.wait(12)
    else:
        if gate == "deletion hook":
            h.hold_drain("a")
        h.replace("a"), h.wait(10), h.pods_fail("a", 5), h.wait(7)

    assert (gap(h, 250, behind_balancer=True), h.evicted()) == (0, [])


def test_two_workers_that_listed_different_services_do_not_fight_over_the_label(history):
    h = history(Workload("web", "a", "StatefulSet", budget=("minAvailable", 1)))
    h.scale_in("a"), h.wait(3), local_service(h)
    request, writes = h.api.request, []

    def counting(method, url, *args, **options):
        if method == "PATCH" and "/nodes/" in url and "status" not in url:
            writes.append(url)
            if len(writes) == 200:  # Simulated time stands still while they fight.
                h.override("a", "force")
        return request(method, url, *args, **options)

    h.api.request = counting
    h.replay(), h.wait(20)

    assert len(writes) < 20


def test_a_pod_whose_eviction_keeps_failing_is_not_cut_off_for_good(history):
    def failing(call, method, route, *rest):
        if method == "POST" and route.resource == "pods":
            raise Status(504, "Timeout: request did not complete within requested timeout")
        return serve(call, method, route, *rest)

    h = history(Workload("web", "a", "StatefulSet", local=True))
    serve, h.api._serve = h.api._serve, failing
    h.scale_in("a"), h.judge.trouble(210)
    down, h.api._serve = gap(h, 200, behind_balancer=True), serve

    assert (down, h.evicted()) == (0, [])


@pytest.mark.parametrize("fault", [("stop", "b"), ("pods_fail", "b", 90)])
def test_the_label_comes_off_when_a_pod_under_a_budget_becomes_the_last_ready_one(history, fault):
    web = Workload("web", "ab", budget=("minAvailable", 1), starts=90, local=True)
    h = history(web)
    h.scale_in("a"), await_label(h), h.wait(5), getattr(h, fault[0])(*fault[1:])

    assert gap(h, 80, behind_balancer=True) <= 1


def test_a_pod_on_a_control_plane_node_does_not_serve_a_local_service(history):
    workloads = Workload("web", "", "DaemonSet", local=True), Workload("app", "b")
    h = history(*workloads, nodes="ab", members=1)
    h.launches("fail"), h.replace("b")

    assert gap(h, 200, behind_balancer=True) == 0


def test_a_pod_on_a_node_that_someone_has_excluded_does_not_serve_a_local_service(history):
    h = history(Workload("web", "aab", starts=30, local=True))
    h.others_label("b"), h.others_cordon("b"), h.scale_in("a")

    assert gap(h, 100, behind_balancer=True) == 0
    assert "a" not in h.cluster.nodes


@pytest.mark.parametrize("budget", [None, ("minAvailable", 1)])
def test_a_pod_on_an_excluded_node_does_not_let_two_other_nodes_go_together(history, budget):
    h = history(Workload("web", "abc", starts=30, local=True, budget=budget), nodes="abcd")
    h.others_label("c"), h.others_cordon("c"), h.scale_in("a"), h.scale_in("b")

    assert gap(h, 100, behind_balancer=True) == 0


def test_the_last_reachable_pod_is_kept_when_it_fails_a_probe(history):
    h = history(Workload("web", "aab", starts=100, local=True))
    h.others_label("b"), h.others_cordon("b"), h.scale_in("a"), h.wait(10), h.pods_fail("a", 5)

    assert gap(h, 120, behind_balancer=True) <= 5


def test_the_only_reachable_pod_of_a_local_service_is_surged(history):
    h = history(Workload("web", "ab", local=True))
    h.others_label("b"), h.scale_in("a")

    assert gap(h, 70, behind_balancer=True) == 0
    assert "a" not in h.cluster.nodes


def test_a_pod_serves_on_until_its_replacements_node_is_let_into_the_balancer(history):
    h = history(Workload("web", local=True), nodes="ab")
    h.others_label("b"), h.scale_in("a")

    assert (gap(h, 70, behind_balancer=True), h.answer("a")) == (0, None)


def test_an_operators_last_pod_does_not_overtake_the_slow_eviction_of_the_one_beside_it(history):
    h = history(Workload("web", "aa", "Database", ("minAvailable", 1), starts=1, local=True))
    h.webhook("evictions", 25), h.spot_warning("a")

    assert (gap(h, 35, behind_balancer=True), h.evicted()) == (0, ["web"])


def add_service(h, name, selector, **more):
    spec = {"type": "NodePort", "externalTrafficPolicy": "Local", "selector": selector, **more}
    h.cluster.store.put("services", {"metadata": identity(name, "shop"), "spec": spec})


@pytest.mark.parametrize(("budget", "bootstrap"), [(None, False), (("maxUnavailable", 1), False), (None, True)])
def test_a_broker_that_has_a_local_service_to_itself_leaves(history, monkeypatch, budget, bootstrap):
    label = "statefulset.kubernetes.io/pod-name"
    monkeypatch.setattr(StatefulSet, "_labels", lambda self, index, _: {label: f"kafka-{index}"})
    h = history(Workload("kafka", "abc", "StatefulSet", budget=budget, volume="ebs"), nodes="abcd", balancer=bootstrap)
    for name in ("kafka-0", "kafka-1", "kafka-2"):
        add_service(h, name, {label: name})
    if bootstrap:
        add_service(h, "bootstrap", {"app": "kafka"})
    h.scale_in("a"), h.wait(120)
    assert (h.answer("a"), h.judge.availability.fewest["kafka"]) == ("CONTINUE", 2)


def test_a_pod_is_not_kept_for_a_balancer_that_someone_has_taken_its_node_out_of(history):
    h = history(Workload("web", "abc"), nodes="abc")
    add_service(h, "web", {"app": "web"})
    for name in "abc":
        h.others_label(name)
    h.scale_in("a"), h.wait(60)
    assert h.answer("a") == "CONTINUE"


def test_a_node_goes_back_into_the_one_of_its_balancers_that_has_no_other(history):
    class Edge(Balancer):
        def _wanted(self, name):
            return name in "ab" and super()._wanted(name)

    h = history(Workload("job", "a", "Job"), nodes="abc", balancer=True)
    h.balancers["edge"] = edge = Edge(h.cluster, h.account, None)
    edge.arn = edge.arn.replace("front", "edge")
    h.scale_in("a"), await_label(h), h.wait(30), h.stop("b"), h.wait(240), edge.look()
    assert edge.lost_seconds < 60


def test_an_emptied_node_leaves_its_balancers_although_a_local_service_has_no_pod(history):
    h = history(Workload("web", "ab", local=True), balancer=True)
    h.maintenance("a", 400), await_label(h), h.wait(100), h.scale("web", 0), h.wait(270)
    h.stop("a"), h.wait(30), h.sums()
    assert h.balancers[None].lost_seconds == 0


@pytest.mark.parametrize("other", ["beat", "worker"])
def test_a_pod_that_lacks_the_port_of_a_local_service_is_not_taken_for_its_last(history, monkeypatch, other):
    """A chart gives both Deployments the Service's labels."""

    def with_port(pod):
        raw = pod_json(pod)
        ports = [{"name": "http", "containerPort": 80}] if pod.workload.local else []
        return raw | {"spec": raw["spec"] | {"containers": [{"name": "main", "ports": ports}]}}

    monkeypatch.setattr(cluster, "pod_json", with_port)
    monkeypatch.setattr(Deployment, "_labels", lambda self, _, revision: {HASH: revision, "release": "shop"})
    h = history(web := Workload("web", "ab", local=True), Workload(other, "ab"))
    add_service(h, "web", {"release": "shop"}, ports=[{"port": 80, "targetPort": "http"}])
    h.scale_in("a"), h.wait(60), h.sums()
    assert (h.answer("a"), h.balancers[web].lost_seconds) == ("CONTINUE", 0)


def removed(h):
    return [each.pod.workload.name for each in h.judge.removals]


@pytest.mark.parametrize(
    ("on", "kind", "order"),
    [
        ("a", "Deployment", ["web", "dns", "vpn"]),
        ("a", "StatefulSet", ["vpn", "web", "dns"]),
        ("aa", "StatefulSet", ["vpn", "web", "dns", "vpn"]),
    ],
)
def test_a_local_service_in_a_later_wave_does_not_cost_another_its_requests(history, on, kind, order):
    web, vpn = Workload("web", "ab", local=True), Workload("vpn", on, kind, critical=True, local=True)
    h = history(web, vpn, Workload("dns", "ab", critical=True))
    h.scale_in("a"), h.wait(340), h.sums()

    assert (h.balancers[web].lost_seconds, h.answer("a"), removed(h)) == (0, "CONTINUE", order)
    assert h.balancers[vpn].lost_seconds == 0 or (on, kind) == ("a", "StatefulSet")


@pytest.mark.parametrize("web", ["no balancer", "still working", "excluded by others"])
def test_a_local_service_keeps_its_wave_while_no_pod_waits_for_the_label(history, web):
    asks = DO_NOT_DISRUPT if web == "still working" else None
    vpn = Workload("vpn", "a", "StatefulSet", critical=True, local=web != "no balancer")
    h = history(Workload("web", "ab", annotation=asks, local=vpn.local), vpn, Workload("job", "a", "Job"))
    if web == "no balancer":
        local_service(h), add_service(h, "vpn", {"app": "vpn"})
    if web == "excluded by others":
        h.others_label("a")
    h.scale_in("a"), h.wait(60)

    assert removed(h) == ([] if asks else ["web"])


def test_a_later_wave_is_kept_when_its_going_cannot_put_the_label_on(history):
    vpn, edge = (
        Workload("vpn", "a", "StatefulSet", critical=True, local=True),
        Workload("edge", label="skip", local=True),
    )
    h = history(Workload("web", "ab", local=True), vpn, edge, Workload("job", "a", "Job"))
    h.scale_in("a"), h.wait(60)
    assert "vpn" not in h.evicted()
    h.deployment_is_deleted("edge")


def test_a_node_that_has_left_its_balancers_does_not_leave_the_budget_to_one_that_waits_for_it(history):
    web = Workload("web-live", "aaab", "Rollout", ("minAvailable", 1), starts=10, local=True)
    api = Workload("api", "aabbc", "StatefulSet", ("maxUnavailable", 1), starts=10, local=True)
    h = history(web, api, nodes="abc", first_sweep=60)
    h.unlucky("crash", 7), h.replace("b"), h.wait(16), h.scale_in("a"), h.wait(400)
    assert (h.answer("a"), h.answer("b")) == ("CONTINUE", "CONTINUE")


def test_a_node_does_not_go_back_into_its_balancer_for_a_pod_whose_eviction_is_on_its_way(history):
    h = history(Workload("web", "ab", "StatefulSet", local=True), first_sweep=60)
    h.webhook("evictions", 25), h.scale_in("b"), h.wait(20), h.spot_warning("a"), h.wait(19)
    assert h.evicted() == []
    assert EXCLUDED in h.cluster.nodes["b"]["metadata"]["labels"]


def test_one_services_slow_eviction_does_not_keep_another_out_of_its_balancer(history):
    web = Workload("web", "ab", "StatefulSet", local=True, critical=True)
    h = history(Workload("edge", "bc", "StatefulSet", local=True), web, nodes="abcd", first_sweep=60)
    h.webhook("evictions", 30), h.scale_in("b"), h.wait(20), h.pods_fail("a", 100)

    assert gap(h, 35, behind_balancer=True) < 5
    assert "evicted edge-0" in h.judge.breaches.pop("balancer")  # The guarantees state this price.
