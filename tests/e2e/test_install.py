"""From `helm install` to `berth release`, on a control plane of its own.

No kubelet runs the chart's pods, so the test runs the commands of one of them.
"""

import json
import os
import ssl
import subprocess
from base64 import b64decode
from contextlib import ExitStack

import httpx
import pytest

from app.dialects.gpus.wiring import LIMIT_PREFIX
from app.kube.lease import leases_in
from app.lab import DEFAULT_KUBERNETES
from app.lab.control_plane.binaries import fetch
from app.lab.control_plane.processes import LOOPBACK
from app.registration import WEBHOOKS_PATH
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest, queue_manifest
from tests.support.builders import share
from tests.support.commands import ROOT, berth
from tests.support.e2e.chart import client_of, file_of, flags_of, token_of
from tests.support.e2e.installation import LabInstallation
from tests.support.e2e.queues import pod_in, replicas
from tests.support.e2e.status_access import FOR_BERTH
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import until_it_is_called, write_certificate
from tests.support.forks import ForkingLab
from tests.support.workloads import an_object

KUBERNETES = os.environ.get("BERTH_LAB_KUBERNETES", DEFAULT_KUBERNETES)
HOME = "/api/v1/namespaces/berth"
DEPLOYMENT = "/apis/apps/v1/namespaces/berth/deployments/berth"
FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"
DEFAULT = {"schedulerName": "default-scheduler"}


@pytest.fixture
def install():
    with ForkingLab.running(KUBERNETES) as lab, ExitStack() as cleanup:
        lab.start_default_cluster([node_manifest(n, 2, topology=bridged_pairs(2)) for n in "ab"])
        yield LabInstallation(lab, cleanup)


def helm(install, *arguments):
    command = [
        fetch("helm", ["kubernetes-helm"]) / "helm",
        f"--kubeconfig={install.lab.kubeconfig}",
    ]
    subprocess.run([*command, "--namespace=berth", *arguments], check=True)


def command(install, *arguments):
    return berth(*arguments, f"--kubeconfig={install.lab.kubeconfig}")


def doctor(install, *options):
    done = command(install, "doctor", "--json", *options)
    checks = {each["check"]: each for each in json.loads(done.stdout)["checks"]}
    assert done.returncode == any(each["verdict"] == "failed" for each in checks.values())
    return {
        name: f"{c['verdict']}: {c['message']}"
        for name, c in checks.items()
        if c["verdict"] != "ok"
    }


def own_pods(install, other_than=()):
    def two_that_run():
        pods = install.cluster.call(
            "GET", f"{HOME}/pods", labelSelector="app.kubernetes.io/name=berth"
        )
        running = {
            p["metadata"]["name"] for p in pods["items"] if p["status"]["phase"] == "Running"
        }
        return len(running) == 2 and not running & set(other_than) and sorted(running)

    return wait_for(two_that_run, "the chart's pods")


def run_its_commands(install):
    items = [install.cluster.call("GET", path) for path in (DEPLOYMENT, f"{HOME}/configmaps/berth")]
    token = token_of(install.cluster, namespace="berth")
    account = install.lab.write_kubeconfig("chart", {"token": token})
    flags = flags_of(items, install.certificates)
    install.berth = install.lab.start_berth(
        install.port, file_of(items, "berth.yaml"), account, flags
    )
    install.start_scheduler(file_of(items, "scheduler.yaml"), account, elect=True)
    install.lab.tunnel.ports[443] = install.webhook_port
    until_it_is_called(install)
    return token


@pytest.mark.own_lab
def test_install_upgrade_outage_and_removal(install):
    cluster = install.cluster
    ports = (
        f"port={install.port},status.port={install.status_port},webhook.port={install.webhook_port}"
    )
    chart = ["berth", ROOT / "manifests", f"--set={ports}"]
    helm(install, "install", *chart, "--create-namespace")
    first_pods = own_pods(install)
    before = doctor(install, "--probe-seconds=1")
    assert before.keys() == {"sharing", "replicas", "webhook", "scheduler"}
    assert "no scheduler named berth looked at a probe pod" in before["scheduler"]

    head = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
    install.create(head | {"metadata": {"name": "nvidia"}, "handler": "nvidia"})
    token = run_its_commands(install)

    assert doctor(install) == {}
    the_lease_has_its_own_flow(install, token)
    berth_may_change_only_the_authority(install, token)
    berth_may_write_only_its_own_config_maps(install, token)
    the_webhook_answers_only_at_its_registered_path(install)
    a_readers_token_is_only_for_berth_and_brief(install)
    install.create(queue_manifest("q", limit=1), pod_manifest("sharer", 0, annotations=share(0.5)))
    wait_for(lambda: install.metric("berth_queue_ready"), "the queue")
    install.create(pod_in("q", "running"))
    install.running("running", "sharer")
    install.create(pod_manifest("pending", 8), pod_in("q", "gated"))
    install.refused("pending", "Insufficient nvidia.com/gpu")
    kept = [f"{HOME}/secrets/berth-webhook-tls", f"{WEBHOOKS_PATH}/zz-berth"]
    secret, hooks = (cluster.call("GET", path) for path in kept)

    old = f"v1.{int(KUBERNETES.split('.')[1]) - 2}.0"
    helm(install, "upgrade", *chart, f"--set=scheduler.image.tag={old}")
    cluster.call(
        "DELETE", "/apis/rbac.authorization.k8s.io/v1/namespaces/berth/roles/berth-holders"
    )

    assert cluster.call("GET", kept[0])["data"] == secret["data"]
    assert cluster.call("GET", kept[1])["webhooks"] == hooks["webhooks"]
    assert client_of(install.lab, token).call("GET", "/api/v1/nodes")["items"]
    own_pods(install, other_than=first_pods)
    after = doctor(install, "--probe-seconds=0")
    assert f"{old}: Kubernetes does not support that skew" in after["versions"]
    assert "may not create pods in berth" in after["rights"]

    install.scheduler.stop()
    install.berth.kill()
    leaving = install.cluster.create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "x"}}
    )
    cluster.delete(leaving)
    doomed = own_pods(install)
    for name in doomed:
        cluster.call("DELETE", f"{HOME}/pods/{name}")
    install.create(pod_manifest("web", 0, **DEFAULT))

    install.running("web")
    own_pods(install, other_than=doomed)
    rehearsal = command(install, "release", "--dry-run").stdout
    assert "would remove  gate: default/gated" in rehearsal
    assert "as the Deployment berth/berth is still installed" in rehearsal
    assert "schedulingGates" in cluster.pods()["gated"]["spec"]
    an_upgrade_takes_a_certificate(install, chart)
    discovery_and_deletion_go_on(install, "x")
    nothing_is_left_after_removal(install)


def the_lease_has_its_own_flow(install, token):
    def level_of(method, path):
        reply = own.request(method, path)
        return levels[reply.headers["X-Kubernetes-PF-PriorityLevel-UID"]]

    own = client_of(install.lab, token).http
    every = install.cluster.call("GET", f"{FLOW_CONTROL}/prioritylevelconfigurations")["items"]
    levels = {each["metadata"]["uid"]: each["metadata"]["name"] for each in every}
    leases = leases_in("berth")
    assert level_of("GET", f"{leases}/berth") == "leader-election"
    assert level_of("PUT", f"{leases}/berth?dryRun=All") == "leader-election"
    assert level_of("GET", f"{leases}?fieldSelector=metadata.name=berth") == "leader-election"
    assert level_of("GET", "/api/v1/pods") == "workload-low"


def an_upgrade_takes_a_certificate(install, chart):
    authority = write_certificate(install.certificates)
    own = [
        "--set=webhook.secret=own",
        f"--set-file=webhook.caBundle={install.certificates}/tls.crt",
    ]
    helm(install, "upgrade", *chart, *own, "--force-conflicts")
    hooks = install.cluster.call("GET", f"{WEBHOOKS_PATH}/zz-berth")["webhooks"]
    assert {b64decode(each["clientConfig"]["caBundle"]) for each in hooks} == {authority}
    assert {each["clientConfig"]["service"]["path"] for each in hooks} == {"/admit"}


def a_readers_token_is_only_for_berth_and_brief(install):
    path = f"{HOME}/serviceaccounts/berth-status-reader/token"
    refusals = [
        ({"expirationSeconds": 600}, "must have the audience"),
        (FOR_BERTH | {"audiences": [*FOR_BERTH["audiences"], "vault"]}, "and no other"),
        (FOR_BERTH | {"expirationSeconds": 601}, "at most 600 seconds"),
        ({"audiences": FOR_BERTH["audiences"]}, "at most 600 seconds"),
        (FOR_BERTH | {"boundObjectRef": {"kind": "Node", "name": "a"}}, "may not be bound"),
    ]
    for spec, words in refusals:
        assert words in install.cluster.http.post(path, json={"spec": spec}).text
    assert install.cluster.call("POST", path, {"spec": FOR_BERTH})["status"]["token"]


def discovery_and_deletion_go_on(install, namespace):
    kubectl = [install.lab.binaries / "kubectl", f"--kubeconfig={install.lab.kubeconfig}"]
    cache = f"--cache-dir={install.lab.folder / 'kubectl'}"
    subprocess.run([*kubectl, cache, "api-resources"], check=True, capture_output=True)
    path = f"/api/v1/namespaces/{namespace}"
    wait_for(lambda: install.cluster.http.get(path).status_code == 404, "the namespace to go")


def berth_may_change_only_the_authority(install, token):
    own, path = client_of(install.lab, token).http, f"{WEBHOOKS_PATH}/zz-berth"
    diverted, annotated = own.get(path).json(), own.get(path).json()
    diverted["webhooks"][0]["clientConfig"] = {"url": f"https://{LOOPBACK}:{install.port}"}
    annotated["metadata"]["annotations"]["note"] = "mine"
    moved = [own.get(path).json() for _ in range(3)]
    for hooks, change in zip(moved, ({"name": "x"}, {"namespace": "x"}, {"port": 1}), strict=True):
        hooks["webhooks"][0]["clientConfig"]["service"] |= change
    for hooks in (diverted, annotated, *moved):
        assert "only the caBundle" in own.put(path, json=hooks, params={"dryRun": "All"}).text
    assert own.get(f"{HOME}/secrets").status_code == 403


def berth_may_write_only_its_own_config_maps(install, token):
    own, path = client_of(install.lab, token).http, f"{HOME}/configmaps"
    name = f"{LIMIT_PREFIX}0"
    assert own.post(path, json={"metadata": {"name": name}}).is_success
    assert own.get(f"{path}/{name}").status_code == 403
    assert own.delete(f"{path}/{name}").is_success
    for refused in (own.post(path, json={"metadata": {"name": "x"}}), own.delete(f"{path}/berth")):
        assert "only ConfigMaps whose names begin" in refused.text


def the_webhook_answers_only_at_its_registered_path(install):
    hooks = install.cluster.call("GET", f"{WEBHOOKS_PATH}/zz-berth")["webhooks"]
    [path] = {each["clientConfig"]["service"]["path"] for each in hooks}
    request = {"uid": "u", "kind": {"kind": "Pod"}, "object": pod_in("unknown", "probe")}
    trust = ssl.create_default_context(cafile=install.certificates / "tls.crt")
    trust.check_hostname = False
    url = f"https://{LOOPBACK}:{install.webhook_port}"
    with httpx.Client(base_url=url, verify=trust, trust_env=False) as http:
        for guess in ("/admit", "/admit/", "/admit/%C3%A9%FF", path[:-1], f"{path}0"):
            assert http.post(guess, json={"request": request}).status_code == 403
        assert "the pod will wait" in http.post(path, json={"request": request}).text


def nothing_is_left_after_removal(install):
    cluster = install.cluster
    running = cluster.pods()["running"]
    helm(install, "uninstall", "berth")
    foreign = an_object("coordination.k8s.io/v1", "Lease", "berth", {"holderIdentity": "harbour-0"})
    install.create(foreign)

    said = command(install, "release").stdout

    install.create(replicas("site", 2, 0, **DEFAULT))
    wait_for(lambda: sum("site" in name for name in install.bound()) == 2, "the web pods")
    assert cluster.pods()["running"] == running
    assert not any("schedulingGates" in pod["spec"] for pod in cluster.pods().values())
    assert "until it runs:\n  default/gated\n  default/pending" in said
    assert "still shared. Run this again later:\n  berth/berth-holder" in said
    assert "removed  agent's report: a" in said
    install.delete("sharer", gracePeriodSeconds=0)
    assert "removed  idle holder" in command(install, "release").stdout
    wait_for(lambda: not cluster.pods("berth"), "the holder to go")
    assert not cluster.call("GET", WEBHOOKS_PATH)["items"]
    leases = cluster.call(
        "GET", "/apis/coordination.k8s.io/v1/leases", fieldSelector="metadata.name=berth"
    )
    assert [each["metadata"]["namespace"] for each in leases["items"]] == ["default"]
    for node in cluster.call("GET", "/api/v1/nodes")["items"]:
        assert {"taints", "finalizers"}.isdisjoint(node["spec"] | node["metadata"])
