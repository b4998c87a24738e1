"""Telemetry in the other ways that Berth is run, and across its restarts and Prometheus's end."""

from datetime import UTC, datetime

import pytest

from app.lab.control_plane.monitoring import Monitoring
from tests.support.commands import scheduler_config
from tests.support.e2e.telemetry import (
    FLEET,
    MetricsAdapter,
    apply_policy,
    pod_under,
    report,
    until_labelled,
    until_policy_says,
    wait_for_polls,
)
from tests.support.e2e.waiting import wait_for
from tests.support.telemetry import evicting, rule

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
def test_in_the_default_scheduler_with_the_custom_metrics_api_as_under_tas(install):
    config = scheduler_config("--url", install.url, "--default-scheduler")
    install.start(*FLEET, config=config, schedulerNames=["default-scheduler"], telemetry=TELEMETRY)
    rules = {"dontschedule": [rule("health", "=", 1)], "scheduleonmetric": [rule("health", "<")]}
    status = apply_policy(
        install, "demo-policy", deschedule=evicting(rule("health", ">", 1)), **rules
    )
    assert "no --prometheus-url, and there is no custom metrics API" in status["message"]
    adapter = MetricsAdapter(install, "v1beta2")
    until_policy_says(install, "demo-policy", "the custom metrics API has no series")

    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    adapter.metrics["health"] = [item("a", "1000m"), item("b", "-9", long_ago), item("c", "-500m")]
    until_policy_says(
        install, "demo-policy", "blocked (a); 1 of 3 nodes with no current reading, and allowed (b)"
    )
    pod = pod_under("demo-policy", "pod", 0, limits={"telemetry/scheduling": "1"})
    del pod["spec"]["schedulerName"]
    install.create(pod)
    assert install.running("pod")[0][0] == "c"

    adapter.metrics["health"] = [item("c", "1k")]
    assert install.event("pod", "Descheduled")
    until_labelled(install, "demo-policy", c="violating")


def test_under_the_charts_account_labels_outlast_a_restart_but_not_their_policy(
    install, monitoring
):
    MetricsAdapter(install, "v1beta1").metrics["adapted"] = [item("b", "1")]
    report(monitoring, "heat", a=90, b=50, c=50)
    install.start(*FLEET, flags=[f"--prometheus-url={monitoring.url}"], telemetry=TELEMETRY)
    apply_policy(install, "kept", deschedule=[HOT | {"clearTarget": 70}])
    apply_policy(install, "gone", deschedule=[rule("adapted", ">")])
    until_labelled(install, "kept", a="violating")
    until_labelled(install, "gone", b="violating")
    install.create(
        *(pod_under("own", node, namespace="kube-system", nodeName=node) for node in "ab")
    )
    report(monitoring, "load", a=1, b=1)
    apply_policy(install, "own", "kube-system", deschedule=evicting(rule("load", ">")))
    wait_for(
        lambda: until_policy_says(install, "own", "", "kube-system").get("emptiedNodes"),
        "a node's emptying",
    )
    wait_for(lambda: len(install.cluster.pods("kube-system")) == 1, "one to go")
    assert install.metric("berth_writes_total", result="failed") == 0

    install.berth.kill()
    report(monitoring, "heat", a=75)
    install.cluster.call(
        "DELETE", "/apis/telemetry.intel.com/v1alpha1/namespaces/default/taspolicies/gone"
    )
    version = install.cluster.call("GET", "/api/v1/nodes/a")["metadata"]["resourceVersion"]
    install.start_berth()

    until_labelled(install, "gone")
    wait_for_polls(install)
    assert len(install.cluster.pods("kube-system")) == 1
    assert install.cluster.call("GET", "/api/v1/nodes/a")["metadata"]["resourceVersion"] == version


@pytest.mark.usefixtures("monitoring")
def test_when_prometheus_dies_readings_expire_and_only_a_policy_that_says_so_blocks(install):
    own = install.cleanup.enter_context(Monitoring.running(0.2))
    install.start(*FLEET, flags=[f"--prometheus-url={own.url}"], telemetry=TELEMETRY)
    report(own, "heat", a=90, b=50, c=50)
    apply_policy(install, "open", maxAge="2s", dontschedule=[HOT], deschedule=evicting(HOT))
    apply_policy(install, "shut", maxAge="2s", dontschedule=[HOT], onUnknown="Block")
    until_labelled(install, "open", a="violating")

    own.process.kill()
    until_policy_says(install, "open", "heat: Prometheus cannot be reached")
    install.create(pod_under("open", "survivor", nodeName="a"))
    until_labelled(install, "open")
    until_policy_says(install, "shut", "3 of 3 nodes with no current reading, and blocked")
    install.create(pod_under("open", "placed"), pod_under("shut", "waiting"))

    install.refused("waiting", "no current reading")
    wait_for(lambda: install.bound() == {"survivor": "a", "placed": "a"}, "the pod to be placed")
    assert install.metric("berth_telemetry_polls_total", result="unreachable") > 0
    assert install.http.get("/readyz").is_success


def test_the_status_says_when_a_label_is_refused_or_a_metric_is_one_too_many(install, monitoring):
    proxy = install.behind_proxy()
    proxy.statuses["/nodes/a"] = 403
    report(monitoring, "heat", a=90, b=90, c=50)
    settings = {"trustedNamespaces": ["*"]}
    install.start(*FLEET, flags=[f"--prometheus-url={monitoring.url}"], telemetry=settings)
    apply_policy(install, "cool", deschedule=[HOT])

    assert (
        until_policy_says(install, "cool", "could not label a node (HTTP 403)")["compliance"]
        == "Degraded"
    )
    until_labelled(install, "cool", b="violating")
    proxy.statuses.clear()
    for number in range(4):
        apply_policy(
            install, f"many-{number}", dontschedule=[rule(f"m{number}_{n}", ">") for n in range(32)]
        )

    until_policy_says(install, "many-3", "m3_31: it is not polled")
    assert install.metric("berth_telemetry_trouble", cause="too_many") == 1
    until_labelled(install, "cool", a="violating", b="violating")
