"""The webhook as the real API server calls it, and how an autoscaler sees gated pods."""

import ssl
from functools import partial

import pytest
import yaml

from app.dialects.gpus.wiring import LIMIT_PREFIX
from app.lab.control_plane.api_client import collection_of
from app.lab.control_plane.processes import LOOPBACK
from app.lab.fake_nodes.machines import AGENT, TIES
from app.settings import Settings
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from tests.support.builders import report, share
from tests.support.commands import ROOT
from tests.support.e2e.operators import template_of
from tests.support.e2e.queues import (
    GPU,
    install_queues,
    pod_in,
    replicas,
    resize,
    until_running,
    until_status,
)
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import PODS, dry_run, register, stand_in, write_certificate
from tests.support.workloads import an_object

SETTINGS = {"webhook": True}
GATED = [{"name": "berth.dev/queue"}]
FORGED = {"berth.dev/gpus": "7", "berth.dev/gpu-uuids": "GPU-mine"}
FORGED["berth.dev/admission"] = "non-preemptible in rich"


@pytest.fixture(scope="module", autouse=True)
def crds(lab):
    install_queues(lab.cluster)


@pytest.fixture
def with_webhook(shared_install):
    register(shared_install, Settings())
    return shared_install


def environment(pod, config_maps=()):
    """Resolve the first container's variables as kubelet would."""
    fields = {f"metadata.annotations['{k}']": v for k, v in pod["metadata"]["annotations"].items()}
    data, env = {each["metadata"]["name"]: each["data"] for each in config_maps}, {}
    for each in pod["spec"]["containers"][0]["env"]:
        if field := each["valueFrom"].get("fieldRef"):
            env[each["name"]] = fields.get(field["fieldPath"], "")
        elif (key := each["valueFrom"]["configMapKeyRef"])["name"] in data or not key["optional"]:
            env[each["name"]] = data[key["name"]][key["key"]]
    return env


def limits_in(cluster, namespace="default"):
    found = cluster.call("GET", f"/api/v1/namespaces/{namespace}/configmaps")["items"]
    return [each for each in found if each["metadata"]["name"].startswith(LIMIT_PREFIX)]


def add_queues(install, *queues):
    install.create_temporary(*queues)
    wait_for(lambda: install.metric("berth_queue_ready") == len(queues), "the queues")


def wanted_nodes(install):
    """As the cluster autoscaler reckons: unschedulable pods, less those that fit an empty node."""
    pods = install.cluster.pods().values()
    reasons = [each.get("reason") for pod in pods for each in pod["status"].get("conditions", ())]
    nodes = {
        each["metadata"]["name"] for each in install.cluster.call("GET", "/api/v1/nodes")["items"]
    }
    return reasons.count("Unschedulable") - len(nodes - set(install.bound().values()))


def test_the_example_is_wired_to_one_gpu(with_webhook):
    with_webhook.add_nodes(node_manifest("a", 2))

    with_webhook.create_temporary(
        yaml.safe_load((ROOT / "manifests/examples/notebooks.yaml").read_text())
    )

    until_running(with_webhook, notebooks=3)
    first, *others = map(environment, with_webhook.cluster.pods().values())
    assert others == [first] * 2
    assert first["GPU_PORTION"] == "0.33"
    assert first["NVIDIA_VISIBLE_DEVICES"].startswith("GPU-")


def test_a_pod_that_other_webhooks_route_and_add_to_is_wired_and_gated(with_webhook):
    def sidecar(name):
        env = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
        return {
            "op": "add",
            "path": "/spec/containers/0",
            "value": {"name": name, "image": "cuda", "env": env},
        }

    def admitted():
        pod = dry_run(with_webhook, astray).json()
        return len(pod["spec"]["containers"]) == 3 and pod

    add_queues(with_webhook, queue_manifest("default", limit=1))
    routing = [
        {"op": "add", "path": "/spec/schedulerName", "value": "berth"},
        {"op": "add", "path": "/metadata/annotations", "value": share(0.5)},
    ]
    stand_in(with_webhook, "spark-operator-webhook", [*routing, sidecar("before")])
    stand_in(with_webhook, "zzz-mesh", [sidecar("after")])
    astray = pod_manifest("p", 0, schedulerName="default-scheduler")

    spec = wait_for(admitted, "both stand-ins")["spec"]

    devices = {each["name"]: each["env"][0].get("value", "its own") for each in spec["containers"]}
    assert devices == {"before": "void", "after": "void", "main": "its own"}
    assert spec["schedulingGates"] == GATED


def test_the_driver_limits_sharers_of_two_namespaces_on_one_gpu_and_a_debugger_gets_none(
    with_webhook,
):
    def tell_of(observed):
        agent = report(1, memoryLimiter="driver", nri=True, pods=observed)
        cluster.call("PATCH", "/api/v1/nodes/a", {"metadata": {"annotations": agent}})

    def bound(namespace):
        pod = cluster.pods(namespace)["p"]
        return "nodeName" in pod["spec"] and pod

    cluster, pod = with_webhook.cluster, pod_manifest("p", 0, annotations=share("6Gi"), wired=False)
    agent = report(1, memoryLimiter="driver", nri=True) | {AGENT: "off"}
    with_webhook.cleanup.callback(cluster.remove_all_pods, "kube-public")
    with_webhook.create(pod, pod | {"metadata": pod["metadata"] | {"namespace": "kube-public"}})
    with_webhook.add_nodes(node_manifest("a", 1, annotations=agent))
    [holder_pod] = wait_for(lambda: cluster.pods("kube-system"), "the holder pod")
    tell_of({f"kube-system/{holder_pod}": [0]})

    for namespace in ("default", "kube-public"):
        sharer = wait_for(partial(bound, namespace), "the sharer")
        env = environment(sharer, limits_in(cluster, namespace))
        annotations = sharer["metadata"]["annotations"]
        assert (env["NVIDIA_GPU_MEMORY_REQUEST"], env["NVIDIA_GPU_MEMORY_LIMIT"]) == (
            "6144",
            "6144",
        )
        assert annotations["berth.dev/gpu-enforcement"] == "driver"
        assert annotations["nvidia.cdi.k8s.io/container.main"].endswith("/gpu=GPU-0")
    key, other = "nvidia.cdi.k8s.io/container.main", "nvidia.cdi.k8s.io/container.other"
    for edit in ({key: None}, {key: "x"}, {other: annotations[key]}):
        edited = cluster.call("PATCH", f"{PODS}/p", {"metadata": {"annotations": edit}})
        kept = edited["metadata"]["annotations"]
        assert (kept[key], other in kept) == (annotations[key], False)
    records = {name: annotations[name] for name in (key, "berth.dev/gpu-uuids")}
    for given, expected in ((records, []), ({key: annotations[key]}, [key])):
        copy = dry_run(with_webhook, pod_manifest("copy", annotations=given)).json()
        assert list(copy["metadata"]["annotations"]) == ["berth.dev/user", *expected]
    debugger = {"spec": {"ephemeralContainers": [{"name": "debug", "image": "cuda"}]}}
    [added] = cluster.call("PATCH", f"{PODS}/p/ephemeralcontainers", debugger)["spec"][
        "ephemeralContainers"
    ]
    assert added["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]


def test_a_config_map_that_is_there_before_the_binding_is_replaced_or_deleted(with_webhook):
    cluster, on = with_webhook.cluster, {"new": "driver", "old": ""}
    for node in on:
        selector = {"kubernetes.io/hostname": node}
        pod = pod_manifest(node, 0, annotations=share("6Gi"), wired=False, nodeSelector=selector)
        env = cluster.call("POST", PODS, pod)["spec"]["containers"][0]["env"]
        name = env[-1]["valueFrom"]["configMapKeyRef"]["name"]
        stale = {"metadata": {"name": name}, "data": {each["name"]: "99999" for each in env[-2:]}}
        cluster.call("POST", "/api/v1/namespaces/default/configmaps", stale | {"immutable": True})

    agents = {node: report(1, memoryLimiter=each) | {AGENT: "off"} for node, each in on.items()}
    with_webhook.add_nodes(*(node_manifest(node, 1, annotations=agents[node]) for node in on))
    wait_for(lambda: len(cluster.pods("kube-system")) == 2, "the holder pods")
    for name, holder_pod in cluster.pods("kube-system").items():
        node = holder_pod["spec"]["nodeName"]
        agent = report(1, memoryLimiter=on[node], pods={f"kube-system/{name}": [0]})
        cluster.call("PATCH", f"/api/v1/nodes/{node}", {"metadata": {"annotations": agent}})
    with_webhook.running(*on)

    pods, limits = cluster.pods(), limits_in(cluster)
    found = [environment(pods[name], limits).get("NVIDIA_GPU_MEMORY_LIMIT") for name in on]
    assert found == ["6144", None]
    recorded = [pods[name]["metadata"]["annotations"]["berth.dev/gpu-enforcement"] for name in on]
    assert recorded == ["driver", "advisory"]
    owners = {each["metadata"]["ownerReferences"][0]["uid"]: each["immutable"] for each in limits}
    assert owners[pods["new"]["metadata"]["uid"]]


def test_impossible_requests_are_rejected_for_pods_and_for_templates(with_webhook):
    def message(item):
        response = with_webhook.cluster.http.post(collection_of(item), json=item)
        assert response.status_code == 422
        return response.json()["message"]

    bad = {"annotations": share("NaN"), "restartPolicy": "Never"}
    job = {"schedule": "@daily", "jobTemplate": {"spec": {"template": template_of(0, **bad)}}}

    assert "gpu-fraction is '1.5'" in message(pod_manifest("p", 0, annotations=share(1.5)))
    assert "gpu-fraction cannot be mixed" in message(pod_manifest("p", annotations=share(0.5)))
    assert "spec.nodeName" in message(pod_manifest("p", 0, annotations=share(0.5), nodeName="a"))
    assert "berth.dev/numa is 'yes'" in message(
        pod_manifest("p", annotations={"berth.dev/numa": "yes"})
    )
    assert "template, annotation gpu-fraction" in message(replicas("d", 1, 0, annotations=share(0)))
    assert "gpu-memory is 'NaN'" in message(an_object("batch/v1", "CronJob", "c", job))
    assert (
        "will wait"
        in dry_run(with_webhook, pod_manifest("p", 0, annotations=share("1Ti"))).headers["Warning"]
    )


def test_other_pods_never_reach_the_webhook_unless_they_have_a_key_of_berths(with_webhook):
    before = with_webhook.metric("berth_admissions_total")
    other = {"schedulerName": "default-scheduler"}

    for labels in ({"app": "web"}, {"berth.dev/holder": "true"}):
        assert dry_run(with_webhook, pod_manifest("p", labels=labels, **other)).is_success
    assert with_webhook.metric("berth_admissions_total") == before
    astray = dry_run(with_webhook, pod_manifest("p", 0, annotations=share(7), wired=False, **other))
    assert "env" not in astray.json()["spec"]["containers"][0]
    assert "set schedulerName: berth" in astray.headers["Warning"]
    forged = dry_run(with_webhook, pod_manifest("p", annotations=FORGED, nodeName="a", **other))
    assert list(forged.json()["metadata"]["annotations"]) == ["berth.dev/user"]


def test_records_cannot_be_edited_but_berth_corrects_them(with_webhook):
    def annotations():
        return with_webhook.cluster.pods()["p"]["metadata"]["annotations"]

    with_webhook.add_nodes(node_manifest("a", 2, annotations={TIES: "highest"}))
    with_webhook.create(pod_manifest("p"))
    with_webhook.running("p")
    wait_for(lambda: annotations()["berth.dev/gpus"] == "1", "the correction")

    with_webhook.patch("p", {"metadata": {"annotations": FORGED | {"note": "kept"}}})
    with_webhook.patch("p", {"metadata": {"annotations": {"berth.dev/gpus": None}}})

    assert [annotations().get(key) for key in (*FORGED, "note")] == [
        "1",
        None,
        "preemptible",
        "kept",
    ]


def test_a_resize_is_refused_only_past_a_limit(with_webhook):
    with_webhook.add_nodes(node_manifest("a"))
    add_queues(with_webhook, queue_manifest("q", limits={"cpu": "4"}))
    with_webhook.create(pod_in("q", "work", 0, cpu="2"))
    with_webhook.running("work")

    refused = resize(with_webhook, "work", "32")

    assert "over the queue's limit: CPU of Queue q (it needs 30;" in refused.json()["message"]
    assert resize(with_webhook, "work", "4").is_success


def test_a_service_at_its_quota_rolls_out_on_idle_gpus(with_webhook):
    def records():
        pods = [each["metadata"] for each in with_webhook.cluster.pods().values()]
        return [each.get("annotations", {}).get("berth.dev/admission") for each in pods]

    with_webhook.add_nodes(node_manifest("a"))
    add_queues(with_webhook, queue_manifest("q", 2, 3))
    web = replicas("web", 2, queue="q", priorityClassName="urgent")
    web["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}}
    with_webhook.create_temporary(web)
    until_running(with_webhook, web=2)
    assert records() == ["non-preemptible in q"] * 2

    revision = {"spec": {"template": {"metadata": {"labels": {"app": "web", "revision": "2"}}}}}
    with_webhook.cluster.call("PATCH", f"{collection_of(web)}/web", revision)

    wait_for(lambda: records() == ["surge in q"] * 2, "the rollout to finish")
    until_status(with_webhook, "q", allocated="2", allocatedNonPreemptible="2")


def test_a_backlog_over_its_limit_is_gated_with_a_reason_and_no_node_is_wanted(with_webhook):
    with_webhook.add_nodes(node_manifest("a"))
    add_queues(with_webhook, queue_manifest("q", limit=8))
    with_webhook.create(pod_in("q", "first", 8))
    with_webhook.running("first")

    with_webhook.create(*(pod_in("q", f"p{n}", 8) for n in range(10)))

    assert "over the queue's limit" in with_webhook.event("p9", "QueueGated")
    until_status(with_webhook, "q", requested="88")
    assert wanted_nodes(with_webhook) == 0

    with_webhook.delete("first")

    with_webhook.running("p0")
    assert [pod["spec"].get("schedulingGates") for pod in with_webhook.cluster.pods().values()] == [
        None,
        *[GATED] * 9,
    ]


def test_a_gang_of_two_with_one_free_node_asks_for_one_more_and_binds_on_both(with_webhook):
    with_webhook.add_nodes(node_manifest("a"))
    add_queues(with_webhook, queue_manifest("q", limit=16))

    with_webhook.create(
        *(pod_in("q", f"{name}{n}", 8, gang=(name, 2)) for name in "gh" for n in range(2))
    )

    for name in ("g0", "g1"):
        with_webhook.refused(name, "gang does not fit")
    wait_for(lambda: wanted_nodes(with_webhook) == 1, "one node to be wanted")
    assert with_webhook.cluster.pods()["h0"]["spec"]["schedulingGates"] == GATED
    with_webhook.add_nodes(node_manifest("b"))
    assert {node for node, _ in with_webhook.running("g0", "g1")} == {"a", "b"}


SLICE = "nvidia.com/mig-2g.12gb"
HALF = {"name": "other", "image": "workload", "resources": {"limits": {SLICE: "2"}}}


def test_two_16_gib_containers_count_as_32_under_a_limit_of_24_or_are_unsupported(with_webhook):
    mixed = node_manifest("mig", 0, others={SLICE: "8"}, product="NVIDIA-A30")
    with_webhook.add_nodes(node_manifest("a", labels={f"{GPU}.memory": "24576"}), mixed)
    add_queues(with_webhook, queue_manifest("q", limit=1))
    plain = {"name": "other", "image": "workload"}
    both = share("16Gi") | {"gpu-fraction-container-name": "main,other"}

    for shape in (
        {},
        {"initContainers": [plain]},
        {"initContainers": [plain | {"restartPolicy": "Always"}]},
    ):
        pod = pod_in("q", "p", 0, annotations=both, **shape)
        pod["spec"]["containers"] += [] if shape else [plain]
        assert "name just one of main, other" in dry_run(with_webhook, pod).json()["message"]
    sidecar = {"initContainers": [HALF | {"restartPolicy": "Always"}], "limits": {SLICE: "1"}}
    with_webhook.create(
        pod_in("q", "two-gpus", 0, annotations=share("16Gi", 2)),
        pod_in("q", "slices", 0, **sidecar),
    )

    with_webhook.until_explained("two-gpus", "it needs 1.332; the Queue has 0 and may have 1")
    with_webhook.until_explained("slices", "it needs 1.5; the Queue has 0 and may have 1")


def test_a_renewed_certificate_is_served_without_a_restart(shared_install):
    new = write_certificate(shared_install.certificates).decode()

    address = (LOOPBACK, shared_install.webhook_port)
    assert wait_for(lambda: ssl.get_server_certificate(address) == new, "the new certificate")


def test_what_will_wait_or_is_misplaced_gets_a_warning_on_a_workload_too(with_webhook):
    def warning(item):
        response = with_webhook.cluster.http.post(
            collection_of(item), json=item, params={"dryRun": "All"}
        )
        return response.headers.get("Warning", response.text)

    with_webhook.add_nodes(node_manifest("a", 2))
    add_queues(with_webhook, queue_manifest("q", limit=1))

    assert "has 3 whole GPU" in warning(replicas("d", 1, 0, annotations=share(0.1, 3)))
    assert "over the queue's limit" in warning(replicas("d", 1, 2, queue="q"))
    assert "spec.nodeName" in warning(replicas("d", 1, 0, annotations=share(0.1), nodeName="a"))
    assert "use the annotation gpu-fraction" in warning(pod_manifest("p", 0, labels=share(0.5)))
