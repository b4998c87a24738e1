"""The ways to register Berth with kube-scheduler: as a second scheduler, or in the default."""

import re
import subprocess
import sys

import yaml

from app.lab.control_plane.api_client import collection_of
from app.lab.control_plane.replicas import LEASE
from app.registration import WEBHOOKS_NAME, WEBHOOKS_PATH
from app.settings import Settings
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest, topo_matrix
from tests.support.builders import share
from tests.support.commands import berth, render_chart, scheduler_config
from tests.support.e2e.chart import ChartRbac, pod_of
from tests.support.e2e.operators import manifests
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import dry_run, register

DEFAULT = {"schedulerName": "default-scheduler"}
FLEET = [
    node_manifest("a-pcie", 8, topology=topo_matrix(8)),
    node_manifest("linked", 4, topology=bridged_pairs(4)),
]


def test_beside_a_default_scheduler_whose_pods_are_counted_and_never_depend_on_berth(install):
    install.start(*FLEET, config=scheduler_config("--url", install.url))
    install.start_scheduler()
    linked = {"kubernetes.io/hostname": "linked"}

    install.create(pod_manifest("foreign", 2, nodeSelector=linked, **DEFAULT))
    assert install.running("foreign") == [("linked", "0,1")]
    install.create(pod_manifest("ours", 2, nvlink="required"), pod_manifest("plain", 0))
    assert install.running("ours", "plain")[0] == ("linked", "2,3")
    annotations = {
        name: pod["metadata"]["annotations"] for name, pod in install.cluster.pods().items()
    }
    assert [each.get("berth.dev/gpus") for each in annotations.values()] == [None, "2,3", None]

    install.berth.kill()
    install.create(pod_manifest("opted-in"), pod_manifest("web", 0, **DEFAULT))
    install.running("web")
    install.refused("opted-in", "connection refused")


def test_inside_the_default_scheduler(install):
    install.start(*FLEET, config=scheduler_config("--url", install.url, "--default-scheduler"))
    worker, launcher = (
        pod_manifest(name, gpus, gang=("job", 2), **DEFAULT)
        for name, gpus in (("worker", 2), ("launcher", 0))
    )
    launcher["spec"]["containers"][0]["resources"]["limits"]["berth.dev/scheduling"] = "1"

    install.create(launcher)
    install.refused("launcher", "gang is waiting for more members")
    install.create(worker)
    assert install.running("launcher", "worker")[1] == ("linked", "0,1")
    install.create(*(pod_manifest(f"p{n}", **DEFAULT) for n in range(6)))
    assert {node for node, _ in install.running(*(f"p{n}" for n in range(6)))} == {"a-pcie"}

    install.berth.kill()
    install.create(pod_manifest("gpu", **DEFAULT), pod_manifest("web", 0, **DEFAULT))
    install.running("web")
    install.refused("gpu", "connection refused")


def test_inside_the_default_scheduler_the_webhook_brings_sharers_and_launchers_to_berth(install):
    settings = {"schedulerNames": ["default-scheduler"]}
    config = scheduler_config("--url", install.url, "--default-scheduler")
    install.start(*FLEET, config=config, webhook=True, **settings)
    register(install, Settings(**settings))
    before = install.metric("berth_admissions_total")
    assert dry_run(install, pod_manifest("web", 0, labels={"app": "web"}, **DEFAULT)).is_success
    assert install.metric("berth_admissions_total") == before
    slice_of = pod_manifest("p", 0, limits={"nvidia.com/mig-1g.5gb": "1"}, **DEFAULT)
    assert "berth.dev/scheduling" in dry_run(install, slice_of).text

    install.create(pod_manifest("launcher", 0, gang=("job", 2), **DEFAULT))
    install.refused("launcher", "gang is waiting for more members")
    asked = {"annotations": share(0.5), "wired": False}
    install.create(pod_manifest("sharer", 0, gang=("job", 2), **asked, **DEFAULT))

    install.running("launcher", "sharer")
    assert "berth.dev/gpu-uuids" in install.cluster.pods()["sharer"]["metadata"]["annotations"]

    install.berth.kill()
    install.create(pod_manifest("unhooked", 0, annotations=share(0.5), **DEFAULT))
    install.running("unhooked")


def test_without_the_chart_berth_puts_its_secret_path_into_the_webhooks_url(install):
    install.create_temporary({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}})
    config = scheduler_config("--url", install.url)
    install.start(config=config, webhook=True, flags=["--webhook-secret=default/tls"])

    register(install, Settings())

    hooks = install.cluster.call("GET", f"{WEBHOOKS_PATH}/{WEBHOOKS_NAME}")["webhooks"]
    [url] = {each["clientConfig"]["url"] for each in hooks}
    assert re.fullmatch(f"https://127.0.0.1:{install.webhook_port}/admit/[0-9a-f]{{32}}", url)


def test_the_static_pod_follows_the_default_schedulers_lease(install, tmp_path):
    [pod], rights = (manifests(f"examples/static-pod/{name}") for name in ("berth", "rights"))
    install.cluster.call("POST", collection_of(pod), pod, dryRun="All")
    ChartRbac(install.lab).grant(render_chart("--set=agent.enabled=false,webhook.enabled=false"))
    install.create_temporary(*rights, *FLEET)
    install.behind_proxy().upstream = as_user = install.cluster.another().http
    as_user.headers["Impersonate-User"] = "berth"
    flags = [each for each in pod["spec"]["containers"][0]["args"][1:] if "/etc/" not in each]
    settings = {"schedulerNames": ["default-scheduler"]}
    install.cleanup.callback(
        install.stop_berth,
        install.lab.start_berth(install.port, settings, install.kubeconfig, flags),
    )
    assert install.metric("berth_leader") == 0

    install.cleanup.callback(install.cluster.http.delete, LEASE.replace("berth", "kube-scheduler"))
    install.start_scheduler(
        scheduler_config("--url", install.url, "--default-scheduler"), elect=True
    )
    install.create(pod_manifest("pair", 2, nvlink="required", **DEFAULT))

    assert install.running("pair") == [("linked", "0,1")]
    assert install.metric("berth_writes_total", kind="binding", result="ok") == 1
    (tmp_path / "berth.yaml").write_text(yaml.safe_dump(settings))
    options = [f"--config={tmp_path}/berth.yaml", f"--kubeconfig={install.lab.kubeconfig}"]
    report = berth("doctor", "--user=berth", *flags, *options)
    assert report.returncode == 0, report.stdout + report.stderr
    assert "default-scheduler brought a probe pod to Berth" in report.stdout


def test_whole_nodes_on_the_wire(install):
    config = scheduler_config("--url", install.url)
    for entry in config["extenders"]:
        entry["nodeCacheCapable"] = False
    install.start(*FLEET, config=config)

    install.create(pod_manifest("first", 2), pod_manifest("second", 2), pod_manifest("plain", 0))
    assert install.running("first", "second", "plain")[:2] == [("linked", "0,1"), ("linked", "2,3")]
    install.create(pod_manifest("big", 8))
    install.running("big")
    install.create(pod_manifest("urgent", 2, nvlink="required", priorityClassName="urgent"))
    assert install.running("urgent")[0][0] == "linked"


def test_the_charts_account_and_configuration_are_enough(install):
    install.start(*FLEET)
    install.create_temporary(
        *(each for each in install.chart if each["kind"] == "PodDisruptionBudget")
    )

    install.create(pod_manifest("job-0", 2, gang=("job", 2)), pod_manifest("faulty", nvlink="yes"))
    install.refused("job-0", "waiting for more members")
    install.create(pod_manifest("job-1", 2, gang=("job", 2)))

    assert install.running("job-0", "job-1") == [("linked", "0,1"), ("linked", "2,3")]
    assert install.event("faulty", "InvalidPod")
    install.create(pod_manifest("sharer", 0, annotations=share(0.5)))
    install.running("sharer")
    [holder] = install.cluster.pods("kube-system")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": holder}}
    drain = f"/api/v1/namespaces/kube-system/pods/{holder}/eviction"
    assert install.cluster.http.post(drain, json=eviction).status_code == 429
    install.delete("sharer")
    wait_for(lambda: not install.cluster.pods("kube-system"), "the holder to go")
    assert install.metric("berth_writes_total", result="failed") == 0
    probe = pod_of(install.chart)["spec"]["containers"][0]["readinessProbe"]
    assert subprocess.run([sys.executable, *probe["exec"]["command"][1:]]).returncode == 0
