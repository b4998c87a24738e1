"""Policies behind the real kube-scheduler, on what a real Prometheus has scraped."""

import math
import time
from collections import Counter
from contextlib import ExitStack, closing

import httpx
import pytest

from app.dialects.dcgm import REMAP_FAILURE, TEMPERATURE, XID
from app.lab.builders import node_manifest, pod_manifest, policy_manifest
from app.lab.processes import LabError, wait_for
from app.lab.proxy import Proxy
from app.settings import Settings
from tests.builders import label_term, node_affinity
from tests.e2e.monitored import FLEET, apply, labelled, pod_under, polls_pass, report, says
from tests.e2e.operators import manifests
from tests.e2e.rig import Rig
from tests.e2e.teams import budget, until_running
from tests.e2e.webhook import register
from tests.signals.plant import all_of, evicting, rule

HOT = rule("heat", ">", 80)
STRESS = [
    {"metricname": "hottest_gpu", "weight": 3, "range": [40, 90]},
    {"metricname": "free_bytes", "invert": True},
]
TELEMETRY = {
    "pollSeconds": 0.2,
    "timeoutSeconds": 2,
    "trustedNamespaces": ["default"],
    "allowedMetrics": ["hea*"],
    "adoptPods": True,
    "gpuHealth": {"enabled": True, "clearSeconds": 0},
    "signals": {
        "hottest_gpu": {"query": f"max by (Hostname) ({TEMPERATURE})", "ageOf": TEMPERATURE},
        "stress": {"combine": STRESS},
        "broken": {"query": "sum by (node (heat)"},
    },
}


@pytest.fixture(scope="module")
def shared(lab, prometheus):
    """Berth reaches Prometheus through a proxy that wants a token."""
    with ExitStack() as cleanup:
        rig = Rig(lab, cleanup)
        upstream = cleanup.enter_context(httpx.Client(base_url=prometheus.url, trust_env=False))
        rig.proxy = cleanup.enter_context(closing(Proxy(upstream)))
        rig.token_file.write_text(rig.proxy.token)
        flags = [f"--prometheus-url={rig.proxy.url}", f"--prometheus-token-file={rig.token_file}"]
        rig.start(webhook=True, flags=flags, telemetry=TELEMETRY)
        yield rig


@pytest.fixture
def rig(together, monitoring):
    together.add_nodes(*FLEET)
    yield together
    together.proxy.statuses, together.proxy.latency_seconds, together.proxy.rewrite = {}, 0, None


def node_of(rig, pod):
    rig.create(pod)
    return rig.running(pod["metadata"]["name"])[0][0]


def test_dontschedule_blocks_its_own_pods_and_the_status_says_where(rig, monitoring):
    report(monitoring, "heat", a=90, b=90, c=50)
    report(monitoring, "node_fan_speed", "instance", a=0, b=1, c=0)

    either = apply(rig, "either", dontschedule=[HOT, rule("fan_speed", "=", 2)])
    both = apply(rig, "both", dontschedule=all_of(HOT, rule("fan_speed", "<", 1)))

    assert (either["compliance"], either["blockedNodes"]) == ("Violating", 2)
    assert both["message"] == "1 of 3 nodes blocked (a)"
    assert node_of(rig, pod_under("either", "first")) == "c"
    assert node_of(rig, pod_under("both", "second", 8)) == "b"
    assert node_of(rig, pod_under("missing", "third", 8)) == "a"
    assert "default/missing does not exist" in rig.event("third", "PolicyNotApplied")
    explained = rig.http.get("/explain/default/second").json()
    assert explained["policies"][1]["message"] == both["message"]
    assert [each["breaches"] for each in explained["nodes"] if each["node"] == "a"] == [
        ["heat is 90 (rule: > 80)", "fan_speed is 0 (rule: < 1)"]
    ]


def test_scheduleonmetric_prefers_the_best_node_and_a_burst_does_not_herd(rig, monitoring):
    report(monitoring, "heat", a=60, b=50, c=55)
    apply(rig, "cool", scheduleonmetric=[rule("heat", "<")])
    names = [f"p{number}" for number in range(9)]

    assert node_of(rig, pod_under("cool", names[0], 0)) == "b"
    rig.cluster.create_all(pod_under("cool", name, 0) for name in names[1:])

    assert Counter(node for node, _ in rig.running(*names)) == dict.fromkeys("abc", 3)


def test_a_waiting_pod_binds_soon_after_the_metric_clears_with_no_object_changed(rig, monitoring):
    report(monitoring, "heat", a=90, b=90, c=90)
    apply(rig, "cool", dontschedule=[HOT])
    rig.create(pod_under("cool", "pod"))
    rig.refused("pod", "3 berth: node violates the pod's telemetry policy")

    monitoring.exporter.set("heat", 50, node="b")

    assert wait_for(rig.bound, "the pod to be bound", seconds=10) == {"pod": "b"}


def test_a_pod_waits_for_the_lower_threshold_and_then_for_the_cool_down(rig, monitoring):
    report(monitoring, "memory_percent", a=82, b=99, c=99)
    apply(
        rig, "batch", dontschedule=[rule("memory_percent", ">", 80, clearTarget=70, clearTime="2s")]
    )
    rig.create(pod_under("batch", "pod"))
    rig.refused("pod", "violates")

    report(monitoring, "memory_percent", a=75)
    polls_pass(rig, 50)
    assert rig.bound() == {}
    fell_at = time.monotonic()
    monitoring.exporter.set("memory_percent", 65, node="a")

    assert wait_for(rig.bound, "the pod to be bound") == {"pod": "a"}
    assert time.monotonic() - fell_at > 1.5


def test_a_manifest_for_tas_runs_unchanged_and_deschedule_writes_the_label(rig, monitoring):
    register(rig, Settings(telemetry=TELEMETRY))
    report(monitoring, "node_health", "instance", a=2, b=0, c=1)
    apply(rig, "demo-policy", deschedule={"policyName": "other", "rules": [rule("health", "=", 2)]})
    labelled(rig, "demo-policy", a="violating")
    shunning = node_affinity(required=[label_term("demo-policy", "NotIn", "violating")])
    pod = pod_under(
        "demo-policy", "pod", 0, affinity=shunning, limits={"telemetry/scheduling": "1"}
    )
    del pod["spec"]["schedulerName"]

    assert node_of(rig, pod) == "b"
    report(monitoring, "node_health", "instance", a=0, b=2)
    labelled(rig, "demo-policy", b="violating")
    polls_pass(rig)
    assert rig.bound() == {"pod": "b"}


def test_labeling_follows_the_readings_and_leaves_nothing_behind(rig, monitoring):
    key = "telemetry.aware.scheduling.tiers/state"
    report(monitoring, "heat", a=90, b=10, c=50)
    rules = [HOT | {"labels": ["state=hot"]}, rule("heat", "<", 20, labels=["state=cold"])]
    apply(rig, "tiers", labeling=rules)
    labelled(rig, key, a="hot", b="cold")
    assert node_of(rig, pod_manifest("pod", nodeSelector={key: "cold"})) == "b"

    report(monitoring, "heat", a=10, b=50)
    labelled(rig, key, a="cold")
    rig.cluster.call("DELETE", "/apis/telemetry.intel.com/v1alpha1/namespaces/default/taspolicies")

    labelled(rig, key)
    assert "telemetry" not in rig.cluster.http.get("/api/v1/nodes/a").text.partition("managedF")[0]


def test_deschedule_evicts_within_its_cap_and_the_budget(rig, monitoring):
    report(monitoring, "heat", a=50, b=50, c=50)
    apply(rig, "cool", deschedule=evicting(HOT))
    bound = {"first": "a", "guarded": "a", "second": "b"}
    rig.create_for_now(budget("guarded", 1))
    rig.create(*(pod_under("cool", name, nodeName=node) for name, node in bound.items()))
    rig.create(pod_manifest("bystander", nodeName="a"))
    rig.running(*bound, "bystander")

    report(monitoring, "heat", a=90)
    assert "violates the deschedule rules of policy default/cool" in rig.event(
        "first", "Descheduled"
    )
    report(monitoring, "heat", b=90)
    status = says(rig, "cool", "left alone, as the cap of 1 is used up")
    polls_pass(rig)
    assert "protected by the disruption budget default/guarded" in status["message"]
    assert rig.bound() == {"guarded": "a", "bystander": "a", "second": "b"}
    labelled(rig, "cool", a="violating")

    report(monitoring, "heat", a=50)
    assert rig.event("second", "Descheduled")
    labelled(rig, "cool", b="violating")


def test_the_example_moves_its_service_off_a_loaded_node(rig, monitoring):
    policy, web = manifests("examples/telemetry")
    policy["spec"]["strategies"]["deschedule"]["rules"][0]["holdTime"] = "500ms"
    report(monitoring, "node_load1", "instance", a=45, b=1, c=50)
    rig.create_for_now(policy)
    says(rig, "quiet", "blocked (c)")
    rig.create_for_now(web)
    assert until_running(rig, web=2) == [("web", "b")] * 2

    report(monitoring, "node_load1", "instance", b=100)

    wait_for(lambda: until_running(rig, web=2) == [("web", "a")] * 2, "the pods to move")


def test_a_deployment_that_is_pinned_to_a_hot_node_is_not_evicted_in_a_loop(rig, monitoring):
    _, web = manifests("examples/telemetry")
    web["spec"]["template"]["spec"]["nodeName"] = "a"
    report(monitoring, "heat", a=50, b=50, c=50)
    apply(rig, "quiet", deschedule=evicting(HOT))
    rig.create_for_now(web)
    until_running(rig, web=2)
    first = rig.bound().keys()

    report(monitoring, "heat", a=90)

    says(rig, "quiet", "as with nodeName")
    wait_for(lambda: len(pods := rig.bound()) == 2 and first.isdisjoint(pods), "the replacements")
    second = rig.bound()
    polls_pass(rig)
    assert rig.bound() == second


def test_an_untrusted_namespace_labels_nothing_and_evicts_only_its_own(rig, monitoring):
    report(monitoring, "heat", a=90, b=50, c=50)
    shunning = node_affinity(required=[label_term("cool", "NotIn", "violating")])
    rig.create(pod_under("cool", "theirs", nodeName="a", affinity=shunning))
    rig.create(pod_under("cool", "own", namespace="kube-system", nodeName="a"))
    rig.running("theirs")

    rules = [HOT | {"labels": ["state=hot"]}]
    status = apply(rig, "cool", "kube-system", deschedule=evicting(HOT), labeling=rules)

    assert status["compliance"] == "Restricted"
    assert "trustedNamespaces lacks kube-system" in rig.event("cool", "PolicyRestricted")
    wait_for(lambda: not rig.cluster.pods("kube-system"), "its own pod to go")
    polls_pass(rig)
    assert rig.bound() == {"theirs": "a"}
    assert (
        rig.cluster.call("GET", "/api/v1/nodes/a")["metadata"]["labels"]
        == FLEET[0]["metadata"]["labels"]
    )


def test_an_untrusted_namespace_reads_no_closed_series_even_if_it_is_polled(rig, monitoring):
    report(monitoring, "revenue", a=90, b=90, c=90)
    rich = rule("revenue", ">", 80)
    assert apply(rig, "spy", dontschedule=[rich])["blockedNodes"] == 3
    rig.create(pod_under("spy", "running", namespace="kube-system", nodeName="a"))

    strategies = {"dontschedule": [rich], "deschedule": evicting(rich)}
    status = apply(rig, "spy", "kube-system", onUnknown="Block", **strategies)
    rig.create(pod_under("spy", "new", namespace="kube-system"))

    assert (status["compliance"], status["blockedNodes"]) == ("Invalid", 0)
    for name, reason in (("spy", "PolicyInvalid"), ("new", "PolicyNotApplied")):
        assert "add it to telemetry.allowedMetrics" in rig.event(name, reason)
    wait_for(lambda: rig.cluster.pods("kube-system")["new"]["spec"].get("nodeName"), "its Binding")
    nodes = rig.http.get("/explain/kube-system/new").json()["nodes"]
    assert [("revenue" in each["readings"], each["breaches"]) for each in nodes] == [
        (False, [])
    ] * 3
    polls_pass(rig)
    assert rig.cluster.pods("kube-system").keys() == {"running", "new"}


def test_a_golden_signal_blends_promql_with_a_series(rig, monitoring):
    for node, temperatures in {"a": (40, 80), "b": (45, 50), "c": (40, 40)}.items():
        for gpu, degrees in enumerate(temperatures):
            monitoring.exporter.set(TEMPERATURE, degrees, Hostname=node, gpu=str(gpu))
    report(monitoring, "free_bytes", a=1e9, b=9e9, c=1e9)
    apply(
        rig, "calm", dontschedule=[rule("stress", ">", 60)], scheduleonmetric=[rule("stress", "<")]
    )

    assert node_of(rig, pod_under("calm", "pod", 0)) == "b"
    nodes = rig.http.get("/explain/default/pod").json()["nodes"]
    found = [(each["node"], each["readings"]["stress"], each["fits"]) for each in nodes]
    assert found == [("b", 15, True), ("c", 25, True), ("a", 85, False)]


def test_gpu_health_keeps_a_gang_off_sick_nodes_until_one_recovers(rig, monitoring):
    rig.add_nodes(*(node_manifest(name) for name in "de"))
    for gpu, xid in enumerate((43, 79)):
        monitoring.exporter.set(XID, xid, Hostname="a", gpu=str(gpu), instance="10.1.0.7:9400")
    monitoring.exporter.set(XID, 109, hostname="d", gpu="0")
    monitoring.exporter.set(REMAP_FAILURE, 1, hostname="b", gpu="5")
    report(monitoring, TEMPERATURE, "hostname", b=60, c=90, d=60, e=60)
    blocked = {"policy": "gpu-health", "state": "blocked"}
    wait_for(lambda: rig.metric("berth_telemetry_nodes", **blocked) == 3, "three sick nodes")
    names = [f"job-{number}" for number in range(3)]

    rig.create(*(pod_manifest(name, 8, gang=("job", 3)) for name in names))
    rig.explains("job-0", "room for 2 of the 3 members with 8 GPUs; elsewhere: a GPU of the node")
    assert "berth_gpu_xid is 79" in rig.event("a", "SickNode")
    monitoring.exporter.set(TEMPERATURE, 70, hostname="c")

    assert {node for node, _ in rig.running(*names)} == {"c", "d", "e"}


@pytest.mark.parametrize("own_timestamps", [False, True])
def test_the_last_reading_of_an_exporter_that_stops_expires_and_evicts_nothing(
    rig, monitoring, own_timestamps
):
    """One sample that Prometheus repeats sits out no hold. One that it has dropped needs none."""
    metric, names = f"load_{own_timestamps}", [f"batch-{number}" for number in range(5)]
    monitoring.exporter.set(metric, 95, time.time() if own_timestamps else None, node="a")
    monitoring.wait_for(metric)
    overload = rule(metric, ">", 90)
    draining = evicting(overload | {"holdTime": "500ms" if own_timestamps else "0"})
    status = apply(rig, "batch", maxAge="4s", dontschedule=[overload], deschedule=draining)
    assert (status["blockedNodes"], status["descheduledNodes"]) == (1, not own_timestamps)

    if not own_timestamps:
        monitoring.exporter.failing = True
        says(rig, "batch", "has no series")
    rig.create(*(pod_under("batch", name, nodeName="a") for name in names))

    status = says(rig, "batch", "3 of 3 nodes with no current reading")
    assert ("older than 4 s" if own_timestamps else "has no series") in status["message"]
    polls_pass(rig)
    assert list(rig.bound()) == names
    assert node_of(rig, pod_under("batch", "next")) == "a"


def test_while_prometheus_is_in_trouble_pods_are_placed_and_none_is_evicted(rig, monitoring):
    report(monitoring, "heat", a=90, b=50, c=50)
    apply(rig, "cool", deschedule=evicting(HOT))
    proxy = rig.proxy

    def trouble(cause, words):
        assert says(rig, "cool", words)["compliance"] == "Degraded"
        assert rig.metric("berth_telemetry_trouble", policy="cool", cause=cause) == 1
        assert node_of(rig, pod_under("cool", cause.replace("_", "-"))) == "b"

    proxy.statuses["query"] = 503
    trouble("refused", "HTTP 503")
    rig.create(pod_under("cool", "survivor", nodeName="a"))
    proxy.latency_seconds, proxy.statuses = 3, {}
    trouble("timeout", "did not answer in 2 s")
    monitoring.exporter.set("heat", math.nan, node="a")
    monitoring.wait_for("heat != heat")
    proxy.latency_seconds = 0
    trouble("not_finite", "NaN or infinite for 1 node")
    monitoring.exporter.set("heat", 95, node="a", twin="1")
    monitoring.exporter.set("heat", 95, node="a")
    trouble("duplicates", "1 node(s) have duplicate series")
    monitoring.exporter.drop("heat")
    trouble("no_series", "Prometheus has no series")
    proxy.token = "second"
    says(rig, "cool", "HTTP 401")
    report(monitoring, "heat", a=95)
    polls_pass(rig)
    assert rig.bound()["survivor"] == "a"

    rig.token_file.write_text(proxy.token)
    assert rig.event("survivor", "Descheduled")


MISTAKES = {
    "clearTarget must not": {"dontschedule": [HOT | {"clearTarget": 85}]},
    "or on Equals": {"dontschedule": [rule("heat", "=", clearTarget=0)]},
    "belong to deschedule": {"dontschedule": evicting(HOT)},
    "podCost belongs": {"dontschedule": [HOT | {"podCost": 1}]},
    "has no use for": {"scheduleonmetric": [HOT | {"holdTime": "1s"}]},
    "should match": {"dontschedule": [rule('up{a="b"}', ">")]},
}


@pytest.mark.parametrize(("words", "given"), MISTAKES.items(), ids=MISTAKES.keys())
def test_the_api_server_refuses_an_edit_that_would_turn_a_strategy_off(
    lab, prometheus, words, given
):
    with pytest.raises(LabError, match=words):
        lab.cluster.create(policy_manifest("p", **given))


def test_a_bad_signal_or_strategy_is_named_and_block_keeps_pods_off_unknown_nodes(rig, monitoring):
    report(monitoring, "heat", c=50)

    broken = apply(rig, "broken", dontschedule=[rule("broken", ">"), rule("hy-phen", ">")])
    typo = apply(rig, "typo", dontshedule=[], dontschedule=[HOT], onUnknown="Block")

    assert "broken: Prometheus refused the query" in broken["message"]
    assert "hy-phen: Prometheus has no series" in broken["message"]
    assert (typo["compliance"], typo["unknownNodes"]) == ("Invalid", 2)
    assert "dontshedule" in rig.event("typo", "PolicyInvalid")
    assert node_of(rig, pod_under("broken", "first")) == "a"
    assert node_of(rig, pod_under("typo", "second")) == "c"
