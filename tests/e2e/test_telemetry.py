"""Policies behind the real kube-scheduler, on what a real Prometheus has scraped."""

import json
import math
import time
from collections import Counter
from contextlib import ExitStack, closing

import httpx
import pytest

from app.dialects.gpus.dcgm import TEMPERATURE
from app.lab.control_plane.processes import LabError
from app.lab.control_plane.proxy import Proxy
from app.lab.fake_nodes.machines import DEAD
from app.settings import Settings
from app.simulate.builders import node_manifest, pod_manifest, policy_manifest
from tests.support.builders import label_term, node_affinity
from tests.support.commands import berth
from tests.support.e2e.installation import LabInstallation
from tests.support.e2e.operators import manifests
from tests.support.e2e.queues import budget, until_running
from tests.support.e2e.telemetry import (
    FLEET,
    apply_policy,
    pod_under,
    report,
    until_labelled,
    until_policy_says,
    wait_for_polls,
)
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import register
from tests.support.telemetry import all_of, evicting, rule

XID, OLD_XID = "DCGM_FI_DEV_XID_ERROR", "DCGM_FI_DEV_XID_ERRORS"
OLD_TEMPERATURE = "DCGM_FI_DEV_GPU_TEMP"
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
        "hottest_gpu": {
            "query": f"max by (hostname, Hostname) ({TEMPERATURE} or {OLD_TEMPERATURE})",
            "ageOf": '{__name__=~"DCGM_FI_DEV_GPU_TEMP(_CELSIUS)?"}',
        },
        "stress": {"combine": STRESS},
        "broken": {"query": "sum by (node (heat)"},
    },
}


@pytest.fixture(scope="module")
def module_install(lab, prometheus):
    """Berth reaches Prometheus through a proxy that wants a token."""
    with ExitStack() as cleanup:
        install = LabInstallation(lab, cleanup)
        upstream = cleanup.enter_context(httpx.Client(base_url=prometheus.url, trust_env=False))
        install.proxy = cleanup.enter_context(closing(Proxy(upstream)))
        install.token_file.write_text(install.proxy.token)
        flags = [
            f"--prometheus-url={install.proxy.url}",
            f"--prometheus-token-file={install.token_file}",
        ]
        install.start(webhook=True, flags=flags, telemetry=TELEMETRY)
        yield install


@pytest.fixture
def install(shared_install, monitoring):
    shared_install.add_nodes(*FLEET)
    yield shared_install
    proxy = shared_install.proxy
    proxy.statuses, proxy.latency_seconds, proxy.rewrite = {}, 0, None


def node_of(install, pod):
    install.create(pod)
    return install.running(pod["metadata"]["name"])[0][0]


def test_dontschedule_blocks_its_own_pods_and_the_status_says_where(install, monitoring):
    report(monitoring, "heat", a=90, b=90, c=50)
    report(monitoring, "node_fan_speed", "instance", a=0, b=1, c=0)

    either = apply_policy(install, "either", dontschedule=[HOT, rule("fan_speed", "=", 2)])
    both = apply_policy(install, "both", dontschedule=all_of(HOT, rule("fan_speed", "<", 1)))

    assert (either["compliance"], either["blockedNodes"]) == ("Violating", 2)
    assert both["message"] == "1 of 3 nodes blocked (a)"
    assert node_of(install, pod_under("either", "first")) == "c"
    assert node_of(install, pod_under("both", "second", 8)) == "b"
    assert node_of(install, pod_under("missing", "third", 8)) == "a"
    assert "default/missing does not exist" in install.event("third", "PolicyNotApplied")
    explained = install.http.get("/explain/default/second").json()
    assert explained["policies"][1]["message"] == both["message"]
    assert [each["breaches"] for each in explained["nodes"] if each["node"] == "a"] == [
        ["heat is 90 (rule: > 80)", "fan_speed is 0 (rule: < 1)"]
    ]


def test_scheduleonmetric_prefers_the_best_node_and_a_burst_does_not_herd(install, monitoring):
    report(monitoring, "heat", a=60, b=50, c=55)
    apply_policy(install, "cool", scheduleonmetric=[rule("heat", "<")])
    names = [f"p{number}" for number in range(9)]

    assert node_of(install, pod_under("cool", names[0], 0)) == "b"
    install.cluster.create_all(pod_under("cool", name, 0) for name in names[1:])

    assert Counter(node for node, _ in install.running(*names)) == dict.fromkeys("abc", 3)


def test_a_waiting_pod_binds_soon_after_the_metric_clears_with_no_object_changed(
    install, monitoring
):
    report(monitoring, "heat", a=90, b=90, c=90)
    apply_policy(install, "cool", dontschedule=[HOT])
    install.create(pod_under("cool", "pod"))
    install.refused("pod", "3 berth: node violates the pod's telemetry policy")

    monitoring.exporter.set("heat", 50, node="b")

    assert wait_for(install.bound, "the pod to be bound", seconds=10) == {"pod": "b"}


def test_a_pod_waits_for_the_lower_threshold_and_then_for_the_cool_down(install, monitoring):
    report(monitoring, "memory_percent", a=82, b=99, c=99)
    apply_policy(
        install,
        "batch",
        dontschedule=[rule("memory_percent", ">", 80, clearTarget=70, clearTime="2s")],
    )
    install.create(pod_under("batch", "pod"))
    install.refused("pod", "violates")

    report(monitoring, "memory_percent", a=75)
    wait_for_polls(install, 50)
    assert install.bound() == {}
    fell_at = time.monotonic()
    monitoring.exporter.set("memory_percent", 65, node="a")

    assert wait_for(install.bound, "the pod to be bound") == {"pod": "a"}
    assert time.monotonic() - fell_at > 1.5


def test_a_manifest_for_tas_runs_unchanged_and_deschedule_writes_the_label(install, monitoring):
    register(install, Settings(telemetry=TELEMETRY))
    report(monitoring, "node_health", "instance", a=2, b=0, c=1)
    apply_policy(
        install,
        "demo-policy",
        deschedule={"policyName": "other", "rules": [rule("health", "=", 2)]},
    )
    until_labelled(install, "demo-policy", a="violating")
    shunning = node_affinity(required=[label_term("demo-policy", "NotIn", "violating")])
    pod = pod_under(
        "demo-policy", "pod", 0, affinity=shunning, limits={"telemetry/scheduling": "1"}
    )
    del pod["spec"]["schedulerName"]

    assert node_of(install, pod) == "b"
    report(monitoring, "node_health", "instance", a=0, b=2)
    until_labelled(install, "demo-policy", b="violating")
    wait_for_polls(install)
    assert install.bound() == {"pod": "b"}


def test_labeling_follows_the_readings_and_leaves_nothing_behind(install, monitoring):
    key = "telemetry.aware.scheduling.tiers/state"
    report(monitoring, "heat", a=90, b=10, c=50)
    rules = [HOT | {"labels": ["state=hot"]}, rule("heat", "<", 20, labels=["state=cold"])]
    apply_policy(install, "tiers", labeling=rules)
    until_labelled(install, key, a="hot", b="cold")
    assert node_of(install, pod_manifest("pod", nodeSelector={key: "cold"})) == "b"

    report(monitoring, "heat", a=10, b=50)
    until_labelled(install, key, a="cold")
    install.cluster.call(
        "DELETE", "/apis/telemetry.intel.com/v1alpha1/namespaces/default/taspolicies"
    )

    until_labelled(install, key)
    assert (
        "telemetry" not in install.cluster.http.get("/api/v1/nodes/a").text.partition("managedF")[0]
    )


def test_deschedule_evicts_within_its_cap_and_the_budget(install, monitoring):
    report(monitoring, "heat", a=50, b=50, c=50)
    apply_policy(install, "cool", deschedule=evicting(HOT))
    bound = {"first": "a", "guarded": "a", "second": "b"}
    install.create_temporary(budget("guarded", 1))
    install.create(*(pod_under("cool", name, nodeName=node) for name, node in bound.items()))
    install.create(pod_manifest("bystander", nodeName="a"))
    install.running(*bound, "bystander")

    report(monitoring, "heat", a=90)
    assert "violates the deschedule rules of policy default/cool" in install.event(
        "first", "Descheduled"
    )
    report(monitoring, "heat", b=90)
    status = until_policy_says(install, "cool", "left alone, as the cap of 1 is used up")
    wait_for_polls(install)
    assert "protected by the disruption budget default/guarded" in status["message"]
    assert install.bound() == {"guarded": "a", "bystander": "a", "second": "b"}
    until_labelled(install, "cool", a="violating")

    report(monitoring, "heat", a=50)
    assert install.event("second", "Descheduled")
    until_labelled(install, "cool", b="violating")


def test_the_example_moves_its_service_off_a_loaded_node(install, monitoring):
    policy, web = manifests("examples/telemetry")
    policy["spec"]["strategies"]["deschedule"]["rules"][0]["holdTime"] = "500ms"
    report(monitoring, "node_load1", "instance", a=45, b=1, c=50)
    install.create_temporary(policy)
    until_policy_says(install, "quiet", "blocked (c)")
    install.create_temporary(web)
    assert until_running(install, web=2) == [("web", "b")] * 2

    report(monitoring, "node_load1", "instance", b=100)

    wait_for(lambda: until_running(install, web=2) == [("web", "a")] * 2, "the pods to move")


def test_a_deployment_that_is_pinned_to_a_hot_node_is_not_evicted_in_a_loop(install, monitoring):
    _, web = manifests("examples/telemetry")
    web["spec"]["template"]["spec"]["nodeName"] = "a"
    report(monitoring, "heat", a=50, b=50, c=50)
    apply_policy(install, "quiet", deschedule=evicting(HOT))
    install.create_temporary(web)
    until_running(install, web=2)
    first = install.bound().keys()

    report(monitoring, "heat", a=90)

    until_policy_says(install, "quiet", "as with nodeName")
    wait_for(
        lambda: len(pods := install.bound()) == 2 and first.isdisjoint(pods), "the replacements"
    )
    second = install.bound()
    wait_for_polls(install)
    assert install.bound() == second


def test_an_untrusted_namespace_labels_nothing_and_evicts_only_its_own(install, monitoring):
    report(monitoring, "heat", a=90, b=50, c=50)
    shunning = node_affinity(required=[label_term("cool", "NotIn", "violating")])
    install.create(pod_under("cool", "theirs", nodeName="a", affinity=shunning))
    install.create(pod_under("cool", "own", namespace="kube-system", nodeName="a"))
    install.running("theirs")

    rules = [HOT | {"labels": ["state=hot"]}]
    status = apply_policy(install, "cool", "kube-system", deschedule=evicting(HOT), labeling=rules)

    assert status["compliance"] == "Restricted"
    assert "trustedNamespaces lacks kube-system" in install.event("cool", "PolicyRestricted")
    wait_for(lambda: not install.cluster.pods("kube-system"), "its own pod to go")
    wait_for_polls(install)
    assert install.bound() == {"theirs": "a"}
    assert (
        install.cluster.call("GET", "/api/v1/nodes/a")["metadata"]["labels"]
        == FLEET[0]["metadata"]["labels"]
    )


def test_an_untrusted_namespace_reads_no_closed_series_even_if_it_is_polled(install, monitoring):
    report(monitoring, "revenue", a=90, b=90, c=90)
    rich = rule("revenue", ">", 80)
    assert apply_policy(install, "spy", dontschedule=[rich])["blockedNodes"] == 3
    install.create(pod_under("spy", "running", namespace="kube-system", nodeName="a"))

    strategies = {"dontschedule": [rich], "deschedule": evicting(rich)}
    status = apply_policy(install, "spy", "kube-system", onUnknown="Block", **strategies)
    install.create(pod_under("spy", "new", namespace="kube-system"))

    assert (status["compliance"], status["blockedNodes"]) == ("Invalid", 0)
    for name, reason in (("spy", "PolicyInvalid"), ("new", "PolicyNotApplied")):
        assert "add it to telemetry.allowedMetrics" in install.event(name, reason)
    wait_for(
        lambda: install.cluster.pods("kube-system")["new"]["spec"].get("nodeName"), "its Binding"
    )
    nodes = install.http.get("/explain/kube-system/new").json()["nodes"]
    assert [("revenue" in each["readings"], each["breaches"]) for each in nodes] == [
        (False, [])
    ] * 3
    wait_for_polls(install)
    assert install.cluster.pods("kube-system").keys() == {"running", "new"}


def test_a_golden_signal_blends_promql_with_a_series(install, monitoring):
    for node, temperatures in {"a": (40, 80), "b": (45, 50), "c": (40, 40)}.items():
        for gpu, degrees in enumerate(temperatures):
            monitoring.exporter.set(TEMPERATURE, degrees, Hostname=node, gpu=str(gpu))
    report(monitoring, "free_bytes", a=1e9, b=9e9, c=1e9)
    apply_policy(
        install,
        "calm",
        dontschedule=[rule("stress", ">", 60)],
        scheduleonmetric=[rule("stress", "<")],
    )

    assert node_of(install, pod_under("calm", "pod", 0)) == "b"
    nodes = install.http.get("/explain/default/pod").json()["nodes"]
    found = [(each["node"], each["readings"]["stress"], each["fits"]) for each in nodes]
    assert found == [("b", 15, True), ("c", 25, True), ("a", 85, False)]


def test_gpu_health_keeps_a_gang_off_sick_nodes_until_one_recovers(install, monitoring):
    install.add_nodes(*(node_manifest(name) for name in "de"))
    for gpu, xid in enumerate((43, 79)):
        monitoring.exporter.set(OLD_XID, xid, Hostname="a", gpu=str(gpu), instance="10.1.0.7:9400")
    monitoring.exporter.set(XID, 109, hostname="d", gpu="0")
    monitoring.exporter.set("DCGM_FI_DEV_ROW_REMAP_FAILED", 1, hostname="b", gpu="5")
    report(monitoring, TEMPERATURE, "hostname", b=60, c=90, d=60, e=60)
    blocked = {"policy": "gpu-health", "state": "blocked"}
    wait_for(lambda: install.metric("berth_telemetry_nodes", **blocked) == 3, "three sick nodes")
    names = [f"job-{number}" for number in range(3)]

    install.create(*(pod_manifest(name, 8, gang=("job", 3)) for name in names))
    install.until_explained(
        "job-0", "room for 2 of the 3 members with 8 GPUs; elsewhere: a GPU of the node"
    )
    assert "berth_gpu_xid is 79" in install.event("a", "SickNode")
    monitoring.exporter.set(TEMPERATURE, 70, hostname="c")

    assert {node for node, _ in install.running(*names)} == {"c", "d", "e"}


def test_dcgm_shows_an_idle_gpu_by_either_name_and_a_missing_reading_is_busy(install, monitoring):
    def idle():
        return {job["name"] for job in install.http.get("/jobs?idle=1").json()["jobs"]}

    names = ["old", "new", "busy", "bursts", "unread"]
    install.create(*(pod_manifest(n, nodeSelector={"kubernetes.io/hostname": "a"}) for n in names))
    gpus = dict(zip(names, (gpu for _, gpu in install.running(*names)), strict=True))

    def use(metric, name, value, label="hostname"):
        monitoring.exporter.set(f"DCGM_FI_{metric}", value, gpu=gpus[name], **{label: "a"})

    use("DEV_GPU_UTIL", "old", 0, "Hostname")
    use("PROF_GR_ENGINE_ACTIVE", "bursts", 0.1)
    for name, value in {"new": 0, "busy": 0.4, "bursts": 0}.items():
        use("DEV_GPU_UTIL_RATIO", name, value)

    wait_for(lambda: idle() == {"old", "new"}, "two idle jobs")
    assert install.metric("berth_idle_gpus") == 2
    use("DEV_GPU_UTIL_RATIO", "new", 0.01)
    wait_for(lambda: idle() == {"old"}, "one of them to be busy")
    install.proxy.statuses["/api/v1/query"] = 500
    wait_for(lambda: not idle(), "all to be busy without readings")


def until_unhealthy(install, **causes):
    """Wait until GPU 3 of just these nodes is unhealthy, for these causes. Return the status."""

    def as_expected():
        status = install.http.get("/status").json()
        found = {(each["node"], each["index"]): each["cause"] for each in status["unhealthyGpus"]}
        return found == {(node, 3): cause for node, cause in causes.items()} and status

    return wait_for(as_expected, f"the unhealthy GPUs to be {causes}")


def test_gpu_health_reads_a_mixed_fleet_and_spares_the_node_of_a_withdrawn_gpu(
    install, monitoring, tmp_path
):
    install.add_nodes(node_manifest("d", annotations={DEAD: "3"}), node_manifest("unread"))
    old, new = (OLD_XID, OLD_TEMPERATURE, "Hostname"), (XID, TEMPERATURE, "hostname")
    uuids = {}
    for node, (xid, heat, label) in {"a": old, "b": new, "c": old, "d": new}.items():
        path = f"/api/v1/nodes/{node}"
        devices = wait_for(
            lambda path=path: (
                install.cluster.call("GET", path)["metadata"].get("annotations", {})
            ).get("berth.dev/devices"),
            "the agent's report",
        )
        for gpu, each in enumerate(json.loads(devices)["gpus"]):
            labels = {label: node, "gpu": str(gpu), "UUID": each["uuid"]}
            is_sick, uuids[node, gpu] = gpu == 3 and node != "c", each["uuid"]
            monitoring.exporter.set(xid, 79 if is_sick else 0, **labels)
            monitoring.exporter.set(heat, 99 if is_sick else 60, **labels)
    sick = "it has reported Xid 79; it is at 99 °C"

    until_unhealthy(install, a=sick, b=sick, d=f"{sick}; kubelet no longer offers it")

    wait_for(
        lambda: install.http.get("/status").json()["nodesWithoutReading"] == ["unread"],
        "the policy to be evaluated with all readings",
    )
    install.create(pod_manifest("seven", 7, nodeSelector={"kubernetes.io/hostname": "d"}))
    assert install.running("seven") == [("d", "0,1,2,4,5,6,7")]
    assert install.metric("berth_gpus", state="unavailable") == 16
    assert install.metric("berth_nodes_without_gpu_reading") == 1
    assert not install.metric("berth_telemetry_trouble", policy="gpu-health")
    (config := tmp_path / "berth.yaml").write_text(json.dumps({"telemetry": TELEMETRY}))
    options = [f"--config={config}", f"--url={install.url}", "--probe-seconds=0", "--json"]
    done = berth("doctor", f"--kubeconfig={install.lab.kubeconfig}", *options)
    [check] = (each for each in json.loads(done.stdout)["checks"] if each["check"] == "gpus")
    assert f"GPU 3 ({uuids['b', 3]}) of node b is unhealthy: {sick}" in check["message"]
    assert check["message"].endswith("no reading of 1 GPU node(s): unread")


def test_a_harmless_xid_does_not_hide_the_harmful_one_before_it(install, monitoring):
    install.add_nodes(*map(node_manifest, ("harmless", "restarted")))
    exporter, window = monitoring.exporter, "DCGM_EXP_XID_ERRORS_COUNT"

    def last_code(code, *nodes):
        for node in nodes:
            exporter.drop(OLD_XID, hostname=node)
            exporter.set(OLD_XID, code, hostname=node, gpu="3", err_code=str(code))

    last_code(62, "a", "restarted")
    monitoring.wait_for(f"count({OLD_XID} == 62) == 2")
    exporter.set(window, 1, hostname="b", gpu="3", xid="48")
    exporter.set("DCGM_EXP_XID_ERRORS_TOTAL", 2, hostname="c", gpu="3", xid="94")
    exporter.set(window, 5, hostname="harmless", gpu="3", xid="45")
    exporter.set(window, 0, hostname="harmless", gpu="4")
    last_code(0, "restarted")
    last_code(45, "a", "b", "c", "harmless")
    report(monitoring, TEMPERATURE, "hostname", a=60, b=60, c=60, harmless=60, restarted=60)
    wait_for_polls(install, 9)

    codes = {"a": 62, "b": 48, "c": 94}
    until_unhealthy(install, **{node: f"it has reported Xid {n}" for node, n in codes.items()})
    assert install.metric("berth_telemetry_nodes", policy="gpu-health", state="blocked") == 3


@pytest.mark.parametrize("own_timestamps", [False, True])
def test_the_last_reading_of_an_exporter_that_stops_expires_and_evicts_nothing(
    install, monitoring, own_timestamps
):
    """One sample that Prometheus repeats sits out no hold. One that it has dropped needs none."""
    metric, names = f"load_{own_timestamps}", [f"batch-{number}" for number in range(5)]
    monitoring.exporter.set(metric, 95, time.time() if own_timestamps else None, node="a")
    monitoring.wait_for(metric)
    overload = rule(metric, ">", 90)
    draining = evicting(overload | {"holdTime": "500ms" if own_timestamps else "0"})
    status = apply_policy(
        install, "batch", maxAge="4s", dontschedule=[overload], deschedule=draining
    )
    assert (status["blockedNodes"], status["descheduledNodes"]) == (1, not own_timestamps)

    if not own_timestamps:
        monitoring.exporter.failing = True
        until_policy_says(install, "batch", "has no series")
    install.create(*(pod_under("batch", name, nodeName="a") for name in names))

    status = until_policy_says(install, "batch", "3 of 3 nodes with no current reading")
    assert ("older than 4 s" if own_timestamps else "has no series") in status["message"]
    wait_for_polls(install)
    assert list(install.bound()) == names
    assert node_of(install, pod_under("batch", "next")) == "a"


def test_while_prometheus_is_in_trouble_pods_are_placed_and_none_is_evicted(install, monitoring):
    report(monitoring, "heat", a=90, b=50, c=50)
    apply_policy(install, "cool", deschedule=evicting(HOT))
    proxy = install.proxy

    def trouble(cause, words):
        assert until_policy_says(install, "cool", words)["compliance"] == "Degraded"
        assert install.metric("berth_telemetry_trouble", policy="cool", cause=cause) == 1
        assert node_of(install, pod_under("cool", cause.replace("_", "-"))) == "b"

    proxy.statuses["query"] = 503
    trouble("refused", "HTTP 503")
    install.create(pod_under("cool", "survivor", nodeName="a"))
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
    until_policy_says(install, "cool", "HTTP 401")
    report(monitoring, "heat", a=95)
    wait_for_polls(install)
    assert install.bound()["survivor"] == "a"

    install.token_file.write_text(proxy.token)
    assert install.event("survivor", "Descheduled")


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


def test_a_bad_signal_or_strategy_is_named_and_block_keeps_pods_off_unknown_nodes(
    install, monitoring
):
    report(monitoring, "heat", c=50)

    broken = apply_policy(
        install, "broken", dontschedule=[rule("broken", ">"), rule("hy-phen", ">")]
    )
    typo = apply_policy(install, "typo", dontshedule=[], dontschedule=[HOT], onUnknown="Block")

    assert "broken: Prometheus refused the query" in broken["message"]
    assert "hy-phen: Prometheus has no series" in broken["message"]
    assert (typo["compliance"], typo["unknownNodes"]) == ("Invalid", 2)
    assert "dontshedule" in install.event("typo", "PolicyInvalid")
    assert node_of(install, pod_under("broken", "first")) == "a"
    assert node_of(install, pod_under("typo", "second")) == "c"
