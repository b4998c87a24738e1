"""Telemetry in the other ways that Berth is run, and across its restarts and Prometheus's end."""

from datetime import UTC, datetime

import pytest

from app.lab.monitoring import Monitoring
from app.lab.processes import wait_for
from tests.commands import scheduler_config
from tests.e2e.monitored import FLEET, Adapter, apply, labelled, pod_under, polls_pass, report, says
from tests.signals.plant import evicting, rule

HOT = rule("heat", ">", 80)
TELEMETRY = {"pollSeconds": 0.2, "trustedNamespaces": ["default"], "allowedMetrics": ["load"]}


def item(node, value, at=None):
    timestamp = (at or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "describedObject": {"kind": "Node", "name": node},
        "value": value,
        "timestamp": timestamp,
    }


@pytest.mark.usefixtures("monitoring")
def test_in_the_default_scheduler_with_the_custom_metrics_api_as_under_tas(rig):
    config = scheduler_config("--url", rig.url, "--default-scheduler")
    rig.start(*FLEET, config=config, schedulerNames=["default-scheduler"], telemetry=TELEMETRY)
    rules = {"dontschedule": [rule("health", "=", 1)], "scheduleonmetric": [rule("health", "<")]}
    status = apply(rig, "demo-policy", deschedule=evicting(rule("health", ">", 1)), **rules)
    assert "no --prometheus-url, and there is no custom metrics API" in status["message"]
    adapter = Adapter(rig, "v1beta2")
    says(rig, "demo-policy", "the custom metrics API has no series")

    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    adapter.metrics["health"] = [item("a", "1000m"), item("b", "-9", long_ago), item("c", "-500m")]
    says(rig, "demo-policy", "blocked (a); 1 of 3 nodes with no current reading, and allowed (b)")
    pod = pod_under("demo-policy", "pod", 0, limits={"telemetry/scheduling": "1"})
    del pod["spec"]["schedulerName"]
    rig.create(pod)
    assert rig.running("pod")[0][0] == "c"

    adapter.metrics["health"] = [item("c", "1k")]
    assert rig.event("pod", "Descheduled")
    labelled(rig, "demo-policy", c="violating")


def test_under_the_charts_account_labels_outlast_a_restart_but_not_their_policy(rig, monitoring):
    Adapter(rig, "v1beta1").metrics["adapted"] = [item("b", "1")]
    report(monitoring, "heat", a=90, b=50, c=50)
    rig.start(*FLEET, flags=[f"--prometheus-url={monitoring.url}"], telemetry=TELEMETRY)
    apply(rig, "kept", deschedule=[HOT | {"clearTarget": 70}])
    apply(rig, "gone", deschedule=[rule("adapted", ">")])
    labelled(rig, "kept", a="violating")
    labelled(rig, "gone", b="violating")
    rig.create(*(pod_under("own", node, namespace="kube-system", nodeName=node) for node in "ab"))
    report(monitoring, "load", a=1, b=1)
    apply(rig, "own", "kube-system", deschedule=evicting(rule("load", ">")))
    wait_for(lambda: says(rig, "own", "", "kube-system").get("emptiedNodes"), "a node's emptying")
    wait_for(lambda: len(rig.cluster.pods("kube-system")) == 1, "one to go")
    assert rig.metric("berth_writes_total", result="failed") == 0

    rig.berth.kill()
    report(monitoring, "heat", a=75)
    rig.cluster.call(
        "DELETE", "/apis/telemetry.intel.com/v1alpha1/namespaces/default/taspolicies/gone"
    )
    version = rig.cluster.call("GET", "/api/v1/nodes/a")["metadata"]["resourceVersion"]
    rig.start_berth()

    labelled(rig, "gone")
    polls_pass(rig)
    assert len(rig.cluster.pods("kube-system")) == 1
    assert rig.cluster.call("GET", "/api/v1/nodes/a")["metadata"]["resourceVersion"] == version


@pytest.mark.usefixtures("monitoring")
def test_when_prometheus_dies_readings_expire_and_only_a_policy_that_says_so_blocks(rig):
    own = rig.cleanup.enter_context(Monitoring.running(0.2))
    rig.start(*FLEET, flags=[f"--prometheus-url={own.url}"], telemetry=TELEMETRY)
    report(own, "heat", a=90, b=50, c=50)
    apply(rig, "open", maxAge="2s", dontschedule=[HOT], deschedule=evicting(HOT))
    apply(rig, "shut", maxAge="2s", dontschedule=[HOT], onUnknown="Block")
    labelled(rig, "open", a="violating")

    own.process.kill()
    says(rig, "open", "heat: Prometheus cannot be reached")
    rig.create(pod_under("open", "survivor", nodeName="a"))
    labelled(rig, "open")
    says(rig, "shut", "3 of 3 nodes with no current reading, and blocked")
    rig.create(pod_under("open", "placed"), pod_under("shut", "waiting"))

    rig.refused("waiting", "no current reading")
    wait_for(lambda: rig.bound() == {"survivor": "a", "placed": "a"}, "the pod to be placed")
    assert rig.metric("berth_telemetry_polls_total", result="unreachable") > 0
    assert rig.http.get("/readyz").is_success


def test_the_status_says_when_a_label_is_refused_or_a_metric_is_one_too_many(rig, monitoring):
    proxy = rig.behind_proxy()
    proxy.statuses["/nodes/a"] = 403
    report(monitoring, "heat", a=90, b=90, c=50)
    settings = {"trustedNamespaces": ["*"]}
    rig.start(*FLEET, flags=[f"--prometheus-url={monitoring.url}"], telemetry=settings)
    apply(rig, "cool", deschedule=[HOT])

    assert says(rig, "cool", "could not label a node (HTTP 403)")["compliance"] == "Degraded"
    labelled(rig, "cool", b="violating")
    proxy.statuses.clear()
    for number in range(4):
        apply(rig, f"many-{number}", dontschedule=[rule(f"m{number}_{n}", ">") for n in range(32)])

    says(rig, "many-3", "m3_31: it is not polled")
    assert rig.metric("berth_telemetry_trouble", cause="too_many") == 1
    labelled(rig, "cool", a="violating", b="violating")
