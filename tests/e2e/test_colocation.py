"""Co-location behind the real kube-scheduler, API server and Prometheus."""

import re
import time
from datetime import UTC, datetime

import pytest

from app.dialects.names import DATA, LENDING
from app.dialects.schedulers.koordinator import QOS
from app.lab.control_plane.api_client import collection_of
from app.lab.fake_nodes.usage_exporter import LOAD
from app.metrics_sources.usage_queries import node_queries
from app.settings import Settings
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from extender.model.resources import BATCH_CPU, BATCH_MEMORY
from tests.support import commands
from tests.support.cgroups import add_cgroup, add_root, read_cgroup
from tests.support.commands import of_kind
from tests.support.e2e.node_with_agent import NodeWithAgent
from tests.support.e2e.operators import install_crd, manifests
from tests.support.e2e.queues import events, install_queues, replicas, until_running
from tests.support.e2e.telemetry import MetricsAdapter
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import dry_run, register
from tests.support.forks import ForkedBerth

WEB = {"pool": "web"}
QUICK = {
    "enabled": True,
    "pools": [{"nodeSelector": WEB}],
    "pollSeconds": 0.25,
    "averageSeconds": 2,
    "maxAgeSeconds": 3,
    "pressureSeconds": 0.5,
    "cooldownSeconds": 1,
}


@pytest.fixture
def koordinator(install):
    crd, *classes = manifests("compat/koordinator-colocation")
    install_crd(install.cluster, crd)
    install.create_temporary(*classes)


def lent(install, name):
    """Return the node's lending reason, and the cores that it lends or None."""
    node = install.cluster.call("GET", f"/api/v1/nodes/{name}")
    capacity, allocatable = (node["status"][each] for each in ("capacity", "allocatable"))
    assert capacity == allocatable
    assert (BATCH_CPU in capacity) == (BATCH_MEMORY in capacity)
    millicores = capacity.get(BATCH_CPU, "").replace("k", "000")
    return node["metadata"].get("annotations", {}).get(LENDING), millicores and int(
        millicores
    ) / 1e3


def until_lending(install, reason, cores, *names):
    def as_expected():
        return all(lent(install, name) == (reason, cores) for name in names)

    wait_for(as_expected, f"{names} to lend {cores} by {reason}")


def set_load(install, load, *names):
    for name in names:
        install.cluster.call(
            "PATCH", f"/api/v1/nodes/{name}", {"metadata": {"annotations": {LOAD: load}}}
        )


def a_service(name, gpus=0, **details):
    return pod_manifest(name, gpus, labels={QOS: "LS", "app": "web"}, **details)


@pytest.mark.usefixtures("koordinator")
def test_batch_pods_come_and_go_with_the_load_under_koordinators_manifests(install, monitoring):
    names = ["berth", "koord-scheduler"]
    settings = {"schedulerNames": names, "colocation": QUICK, "telemetry": {"settleSeconds": 0}}
    install.cleanup.enter_context(monitoring.metering(install.cluster))
    profile, job = manifests("examples/colocation")
    install.cluster.call("POST", collection_of(job), job, dryRun="All")
    # A Job would wait for a minute or more before it replaced four pods.
    work, template = replicas("batch", 4), job["spec"]["template"]
    work["spec"]["template"]["metadata"]["labels"] |= template["metadata"]["labels"]
    work["spec"]["template"]["spec"] = {"containers": template["spec"]["containers"]}
    install.create_temporary(profile)
    busy = {LOAD: "55,20"}
    nodes = [node_manifest(name, 0, labels=WEB, annotations=busy) for name in "ab"]
    flags = [f"--prometheus-url={monitoring.url}"]
    install.start(
        *nodes, node_manifest("c", 0, annotations=busy), webhook=True, flags=flags, **settings
    )
    register(install, Settings(**settings))
    install.create(*(a_service(f"web-{name}", cpu="2", nodeName=name) for name in "ab"))
    until_lending(install, "fixed-margin", pytest.approx(3, abs=3), "a", "b")

    install.create_temporary(work)
    [pending, *_] = wait_for(
        lambda: [n for n in install.cluster.pods() if "web" not in n], "batch pods"
    )
    install.refused(pending, f"Insufficient {BATCH_CPU}")
    install.until_explained(pending, "lends too little")
    spec = install.cluster.pods()[pending]["spec"]
    assert spec["containers"][0]["resources"]["requests"] == {BATCH_CPU: "8k", BATCH_MEMORY: "8Gi"}
    assert (spec["priority"], spec["terminationGracePeriodSeconds"]) == (5000, 10)

    set_load(install, "10,20", "a", "b")
    until_lending(install, "fixed-margin", pytest.approx(32, abs=6), "a", "b")
    assert {node for _, node in until_running(install, web=2, batch=4)} == {"a", "b"}
    assert lent(install, "c") == (None, "")

    set_load(install, "85,20", "a", "b")
    until_lending(install, "pressure", 0, "a", "b")
    until_running(install, web=2)
    install.create(a_service("web-hot", nodeSelector=WEB))
    install.refused("web-hot", "too loaded for a latency-critical pod")
    assert len(events(install, "GivenBack")) == install.metric("berth_evictions_total") == 4

    set_load(install, "10,20", "a", "b")
    until_running(install, web=3, batch=4)
    monitoring.exporter.failing = True
    until_lending(install, "unmeasured", "", "a", "b")
    until_running(install, web=3, batch=4)
    assert install.metric("berth_evictions_total") == 4
    assert install.metric("berth_lending_nodes", footing="unmeasured") == 2
    assert install.metric("berth_writes_total", result="failed") == 0
    assert "cannot read the nodes' history" not in install.berth.log.read_text()


@pytest.mark.usefixtures("koordinator")
def test_a_rising_tide_is_met_by_throttling_before_any_eviction(install, monitoring, tmp_path):
    own = QUICK | {"starvedSeconds": 3}
    settings = {"colocation": own, "telemetry": {"settleSeconds": 0}}
    node = install.cleanup.enter_context(NodeWithAgent(install, monitoring, "a", tmp_path))
    flags = [f"--prometheus-url={monitoring.url}"]
    install.start(node_manifest("a", 0, labels=WEB), flags=flags, **settings)
    install.create(a_service("web", cpu="64", nodeName="a"))
    node.set_load(10)
    until_lending(install, "fixed-margin", pytest.approx(32, abs=6), "a")

    node.start_agent()
    until_lending(install, "agent", pytest.approx(32, abs=6), "a")
    work = replicas("batch", 3, 0, cpu="0", memory="0", limits={BATCH_CPU: "8000"})
    install.create_temporary(work)
    until_running(install, web=1, batch=3)
    node.until_quotas(8, 8, 8)

    node.set_load(46.25)
    node.until_quotas(4, 4, 4)
    # Without throttling the node would have been above `evict` for all of this time.
    polls = install.metric("berth_usage_polls_total", result="ok")
    wait_for(lambda: install.metric("berth_usage_polls_total", result="ok") > polls + 20, "polls")
    assert node.percent_in_use() == pytest.approx(65, abs=4)
    assert install.metric("berth_throttled_nodes") == 1
    node.set_load(10)
    node.until_quotas(8, 8, 8)
    assert install.metric("berth_evictions_total") == 0

    node.set_load(57.5)
    node.until_quotas(1.6, 1.6, 1.6)
    until_running(install, web=1, batch=1)
    assert ["stay throttled" in each for each in events(install, "GivenBack")] == [True, True]
    node.until_quotas(4.8)

    node.stop_agent()
    node.until_quotas(8)


def test_a_series_that_has_only_just_begun_does_not_read_as_an_idle_node(install, monitoring):
    install.cleanup.enter_context(monitoring.metering(install.cluster))
    install.create(node_manifest("young", 0, annotations={LOAD: "80,20"}))
    monitoring.wait_for('count_over_time(node_cpu_seconds_total{instance="young:9100"}[1m]) > 2')

    query = node_queries(Settings().colocation)[0].values

    cores = {
        each["metric"]["instance"]: float(each["value"][1]) for each in monitoring.query(query)
    }
    assert cores["young:9100"] == pytest.approx(64 * 0.8, abs=1)


def test_the_forecast_is_warmed_from_prometheus_and_the_figures_go_with_the_setting(
    install, monitoring
):
    def by_node(**queries):
        return " or ".join(
            f'label_replace(vector({q}), "node", "{n}", "", "")' for n, q in queries.items()
        )

    hours = f"((time() - {int(time.time()) - 30 * 86400}) % 86400 / 3600)"
    daily = f"6.4 + 25.6 * ({hours} > bool 1) * ({hours} < bool 2)"
    queries = {"nodeCpu": by_node(a=daily, b=6.4), "nodeMemory": by_node(a=1e11, b=1e11)}
    install.cluster.create_all(node_manifest(name, 0, labels=WEB) for name in "ab")
    own = QUICK | {"queries": queries, "cooldownSeconds": 0}
    berth = install.lab.start_berth(
        install.port, {"colocation": own}, None, [f"--prometheus-url={monitoring.url}"]
    )
    install.cleanup.callback(berth.kill)

    until_lending(install, "forecast", pytest.approx(64 * 0.6 - 6.4, abs=0.5), "a", "b")
    pod = pod_manifest("asking", 0, labels={QOS: "BE"})
    [figures] = [
        n["lending"]
        for n in install.http.post("/explain", json=pod).json()["nodes"]
        if n["node"] == "a"
    ]
    assert figures["millicores"]["forecast"] == pytest.approx(32_000, abs=500)
    assert figures["millicores"]["lendable"] == pytest.approx(64_000 * 0.65 - 32_000, abs=500)

    berth.kill()
    install.start_berth()
    until_lending(install, None, "", "a", "b")


def usage(name, cpu, **more):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    used = {"cpu": cpu, "memory": "20971520Ki"}
    return {"metadata": {"name": name, **more}, "timestamp": now, "usage": used}


@pytest.mark.usefixtures("koordinator")
def test_with_metrics_server_batch_pods_borrow_idle_gpus_and_get_cgroup_limits(install, tmp_path):
    settings = {"colocation": QUICK | {"maxAgeSeconds": 600}}
    values = {}
    install.install_chart(values, **settings)
    install.cluster.call(
        "POST",
        "/apis/apps/v1/namespaces/kube-system/daemonsets",
        of_kind(install.chart, "DaemonSet"),
        dryRun="All",
    )
    add_root(tmp_path)
    kubeconfig = install.kubeconfig_of("berth-cgroups")
    options = [
        "--no-devices",
        f"--cgroup-root={tmp_path}",
        "--node=a",
        f"--kubeconfig={kubeconfig}",
    ]
    agent = ForkedBerth(["agent", *options, "--interval=0.1"], tmp_path / "agent.log")
    install.cleanup.callback(agent.kill)
    install_queues(install.cluster)
    server = MetricsAdapter(install, "v1beta1", "metrics.k8s.io")
    server.metrics |= {"nodes": [usage("a", "6400000000n")], "pods": []}
    profile = manifests("examples/colocation")[0]
    profile["spec"] = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        "selector": {"matchLabels": {"app": "night"}},
        "qosClass": "BE",
        "priorityClassName": "koord-batch",
    }
    install.create_temporary(profile, queue_manifest("serving", 4), queue_manifest("night", 0))
    with_data = node_manifest("z", 0, annotations={DATA: "logs"})
    install.start(
        node_manifest("a", 4, labels=WEB),
        node_manifest("b", 0),
        with_data,
        webhook=True,
        values=values,
        **settings,
    )
    register(install, Settings(**settings))
    until_lending(install, "fixed-margin", 32, "a")

    limits = {"cpu": "1500m", "memory": "1Gi"}
    install.create_temporary(replicas("night", 4, queue="night", cpu="1", limits=limits))
    until_running(install, night=4)
    printed = commands.berth("status", f"--url=http://127.0.0.1:{install.port}").stdout
    assert re.search(r"(?s)in batch millicores.*night +6000 ", printed)
    name, pod = next(iter(install.cluster.pods().items()))
    cgroup = add_cgroup(tmp_path, pod["metadata"]["uid"])
    agent.wait_until(
        lambda: read_cgroup(cgroup) == ("59", "150000 100000", str(1 << 30)), "to limit"
    )
    own = usage(name, "", namespace="default") | {
        "containers": [{"usage": {"cpu": "6", "memory": "1Gi"}}]
    }
    server.metrics |= {"nodes": [usage("a", "18800m")], "pods": [own]}
    until_lending(install, "fixed-margin", 25.6, "a")

    install.create_temporary(replicas("day", 4, queue="serving"))
    until_running(install, day=4)
    assert len(events(install, "Reclaimed")) == 4

    contradictory = a_service("bad", limits={BATCH_CPU: "1000"})
    assert "must be BE" in dry_run(install, contradictory).json()["message"]
    install.create(pod_manifest("reader", 0, annotations={DATA: "logs/today"}))
    assert install.running("reader")[0][0] == "z"


@pytest.mark.usefixtures("koordinator")
def test_kube_schedulers_own_preemption_takes_no_service_for_batch_work(install):
    lending = node_manifest("a", 1, others={BATCH_CPU: "8000"})
    install.start(lending, colocation={"enabled": True})
    install.create(pod_manifest("service"))
    install.running("service")

    details = {"labels": {QOS: "BE"}, "limits": {BATCH_CPU: "1000"}}
    install.create(pod_manifest("batch", priorityClassName="koord-batch", **details))

    wait_for(
        lambda: install.metric("berth_verb_duration_seconds_count", verb="preempt"), "/preempt"
    )
    install.refused("batch", "Insufficient nvidia.com/gpu")
    assert "deletionTimestamp" not in install.cluster.pods()["service"]["metadata"]
    install.delete("service")
    install.running("batch")
