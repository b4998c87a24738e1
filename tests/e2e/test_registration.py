import re
import subprocess
import sys

import yaml

from app.lab.builders import bridged_pairs, matrix, node_manifest, pod_manifest
from app.lab.cluster import collection_of
from app.lab.processes import wait_for
from app.lab.replicas import LEASE
from app.registration import WEBHOOKS_PATH
from app.settings import Settings
from tests.builders import share
from tests.commands import berth, render_chart, scheduler_config
from tests.e2e.operators import manifests
from tests.e2e.release import Rights, pod_of
from tests.e2e.webhook import dry_run, register

DEFAULT = {"schedulerName": "default-scheduler"}
FLEET = [
    node_manifest("a-pcie", 8, topology=matrix(8)),
    node_manifest("linked", 4, topology=bridged_pairs(4)),
]


def test_beside_a_default_scheduler_whose_pods_are_counted_and_never_depend_on_berth(rig):
    rig.start(*FLEET, config=scheduler_config("--url", rig.url))
    rig.start_scheduler()
    linked = {"kubernetes.io/hostname": "linked"}

    rig.create(pod_manifest("foreign", 2, nodeSelector=linked, **DEFAULT))
    assert rig.running("foreign") == [("linked", "0,1")]
    rig.create(pod_manifest("ours", 2, nvlink="required"), pod_manifest("plain", 0))
    assert rig.running("ours", "plain")[0] == ("linked", "2,3")
    annotations = {name: pod["metadata"]["annotations"] for name, pod in rig.cluster.pods().items()}
    assert [each.get("berth.dev/gpus") for each in annotations.values()] == [None, "2,3", None]

    rig.berth.kill()
    rig.create(pod_manifest("opted-in"), pod_manifest("web", 0, **DEFAULT))
    rig.running("web")
    rig.refused("opted-in", "connection refused")


def test_inside_the_default_scheduler(rig):
    rig.start(*FLEET, config=scheduler_config("--url", rig.url, "--default-scheduler"))
    worker, launcher = (
        pod_manifest(name, gpus, gang=("job", 2), **DEFAULT)
        for name, gpus in (("worker", 2), ("launcher", 0))
    )
    launcher["spec"]["containers"][0]["resources"]["limits"]["berth.dev/scheduling"] = "1"

    rig.create(launcher)
    rig.refused("launcher", "gang is waiting for more members")
    rig.create(worker)
    assert rig.running("launcher", "worker")[1] == ("linked", "0,1")
    rig.create(*(pod_manifest(f"p{n}", **DEFAULT) for n in range(6)))
    assert {node for node, _ in rig.running(*(f"p{n}" for n in range(6)))} == {"a-pcie"}

    rig.berth.kill()
    rig.create(pod_manifest("gpu", **DEFAULT), pod_manifest("web", 0, **DEFAULT))
    rig.running("web")
    rig.refused("gpu", "connection refused")


def test_inside_the_default_scheduler_the_webhook_brings_sharers_and_launchers_to_berth(rig):
    settings = {"schedulerNames": ["default-scheduler"]}
    config = scheduler_config("--url", rig.url, "--default-scheduler")
    rig.start(*FLEET, config=config, webhook=True, **settings)
    register(rig, Settings(**settings))
    before = rig.metric("berth_admissions_total")
    assert dry_run(rig, pod_manifest("web", 0, labels={"app": "web"}, **DEFAULT)).is_success
    assert rig.metric("berth_admissions_total") == before
    slice_of = pod_manifest("p", 0, limits={"nvidia.com/mig-1g.5gb": "1"}, **DEFAULT)
    assert "berth.dev/scheduling" in dry_run(rig, slice_of).text

    rig.create(pod_manifest("launcher", 0, gang=("job", 2), **DEFAULT))
    rig.refused("launcher", "gang is waiting for more members")
    rig.create(pod_manifest("sharer", 0, gang=("job", 2), annotations=share(0.5), **DEFAULT))

    rig.running("launcher", "sharer")
    assert "berth.dev/gpu-uuids" in rig.cluster.pods()["sharer"]["metadata"]["annotations"]

    rig.berth.kill()
    rig.create(pod_manifest("unhooked", 0, annotations=share(0.5), **DEFAULT))
    rig.running("unhooked")


def test_without_the_chart_berth_puts_its_secret_path_into_the_webhooks_url(rig):
    rig.create_for_now({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}})
    config = scheduler_config("--url", rig.url)
    rig.start(config=config, webhook=True, flags=["--webhook-secret=default/tls"])

    register(rig, Settings())

    hooks = rig.cluster.call("GET", f"{WEBHOOKS_PATH}/berth")["webhooks"]
    [url] = {each["clientConfig"]["url"] for each in hooks}
    assert re.fullmatch(f"https://127.0.0.1:{rig.webhook_port}/admit/[0-9a-f]{{32}}", url)


def test_the_static_pod_follows_the_default_schedulers_lease(rig, tmp_path):
    [pod], rights = (manifests(f"examples/static-pod/{name}") for name in ("berth", "rights"))
    rig.cluster.call("POST", collection_of(pod), pod, dryRun="All")
    Rights(rig.lab).grant(render_chart("--set=agent.enabled=false,webhook.enabled=false"))
    rig.create_for_now(*rights, *FLEET)
    rig.behind_proxy().upstream = as_user = rig.cluster.another().http
    as_user.headers["Impersonate-User"] = "berth"
    flags = [each for each in pod["spec"]["containers"][0]["args"][1:] if "/etc/" not in each]
    settings = {"schedulerNames": ["default-scheduler"]}
    rig.cleanup.callback(
        rig.stop_berth, rig.lab.start_berth(rig.port, settings, rig.kubeconfig, flags)
    )
    assert rig.metric("berth_leader") == 0

    rig.cleanup.callback(rig.cluster.http.delete, LEASE.replace("berth", "kube-scheduler"))
    rig.start_scheduler(scheduler_config("--url", rig.url, "--default-scheduler"), elect=True)
    rig.create(pod_manifest("pair", 2, nvlink="required", **DEFAULT))

    assert rig.running("pair") == [("linked", "0,1")]
    assert rig.metric("berth_writes_total", kind="binding", result="ok") == 1
    (tmp_path / "berth.yaml").write_text(yaml.safe_dump(settings))
    options = [f"--config={tmp_path}/berth.yaml", f"--kubeconfig={rig.lab.kubeconfig}"]
    report = berth("doctor", "--user=berth", *flags, *options)
    assert report.returncode == 0, report.stdout + report.stderr
    assert "default-scheduler brought a probe pod to Berth" in report.stdout


def test_whole_nodes_on_the_wire(rig):
    config = scheduler_config("--url", rig.url)
    for entry in config["extenders"]:
        entry["nodeCacheCapable"] = False
    rig.start(*FLEET, config=config)

    rig.create(pod_manifest("first", 2), pod_manifest("second", 2), pod_manifest("plain", 0))
    assert rig.running("first", "second", "plain")[:2] == [("linked", "0,1"), ("linked", "2,3")]
    rig.create(pod_manifest("big", 8))
    rig.running("big")
    rig.create(pod_manifest("urgent", 2, nvlink="required", priorityClassName="urgent"))
    assert rig.running("urgent")[0][0] == "linked"


def test_the_charts_account_and_configuration_are_enough(rig):
    rig.start(*FLEET)
    rig.create_for_now(*(each for each in rig.chart if each["kind"] == "PodDisruptionBudget"))

    rig.create(pod_manifest("job-0", 2, gang=("job", 2)), pod_manifest("faulty", nvlink="yes"))
    rig.refused("job-0", "waiting for more members")
    rig.create(pod_manifest("job-1", 2, gang=("job", 2)))

    assert rig.running("job-0", "job-1") == [("linked", "0,1"), ("linked", "2,3")]
    assert rig.event("faulty", "InvalidPod")
    rig.create(pod_manifest("sharer", 0, annotations=share(0.5)))
    rig.running("sharer")
    [holder] = rig.cluster.pods("kube-system")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": holder}}
    drain = f"/api/v1/namespaces/kube-system/pods/{holder}/eviction"
    assert rig.cluster.http.post(drain, json=eviction).status_code == 429
    rig.delete("sharer")
    wait_for(lambda: not rig.cluster.pods("kube-system"), "the holder to go")
    assert rig.metric("berth_writes_total", result="failed") == 0
    probe = pod_of(rig.chart)["spec"]["containers"][0]["readinessProbe"]
    assert subprocess.run([sys.executable, *probe["exec"]["command"][1:]]).returncode == 0
