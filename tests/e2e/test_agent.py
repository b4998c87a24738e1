"""The real agent, with the chart's account, between a PodResources server and the API server."""

import json

import pytest

from app.lab.control_plane.processes import LabError
from app.lab.fake_nodes.machines import AGENT
from app.simulate.builders import node_manifest, pod_manifest
from tests.support.builders import share
from tests.support.commands import render_chart
from tests.support.e2e.waiting import wait_for
from tests.support.forks import ForkedBerth
from tests.support.gpu_node import pod, uuid_of

SYSTEM = "/api/v1/namespaces/kube-system"


def token_on(install, node):
    """Return a token for the agent. Like kubelet's, it is bound to a pod and so names the node."""
    items = [each for each in render_chart() if each["metadata"]["name"] == "berth-agent"]
    daemons = "/apis/apps/v1/namespaces/kube-system/daemonsets"
    [template] = [each for each in items if each["kind"] == "DaemonSet"]
    install.cluster.call("POST", daemons, template, dryRun="All")
    install.create_temporary(*(each for each in items if each is not template))
    own = pod_manifest("agent", 0, nodeName=node, serviceAccountName="berth-agent")
    own["metadata"]["namespace"] = "kube-system"
    install.create(own)
    request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "agent"}}}
    return install.cluster.call("POST", f"{SYSTEM}/serviceaccounts/berth-agent/token", request)[
        "status"
    ]["token"]


def test_the_agent_publishes_on_change_only_and_a_sharer_gets_the_uuid_that_kubelet_reports(
    install, gpu_node
):
    def published():
        return install.cluster.call("GET", "/api/v1/nodes/a")["metadata"]

    def report():
        return json.loads(published()["annotations"].get("berth.dev/devices", "{}"))

    def after_rounds(number):
        calls = gpu_node.calls + number
        wait_for(lambda: gpu_node.calls >= calls, "the agent to ask again")

    def may_patch(node, patch):
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/merge-patch+json",
        }
        path = f"/api/v1/nodes/{node}?dryRun=All"
        return install.cluster.http.patch(path, json=patch, headers=headers).is_success

    install.start(*(node_manifest(name, 4, annotations={AGENT: "off"}) for name in "ab"))
    token = token_on(install, "a")
    ours = {"metadata": {"annotations": {"berth.dev/devices": "{}"}}}
    wait_for(lambda: not may_patch("b", ours), "the admission policy")
    assert not may_patch("a", {"spec": {"unschedulable": True}})
    assert not may_patch("a", {"metadata": {"labels": {"a": "b"}}})
    assert not may_patch("a", {"metadata": {"annotations": {AGENT: None}}})

    kubeconfig = install.lab.write_kubeconfig("agent", {"token": token})
    options = ["--node=a", f"--kubeconfig={kubeconfig}", "--interval=0.05", *gpu_node.options]
    agent = ForkedBerth(["agent", *options], gpu_node.root / "agent.log")
    install.cleanup.callback(agent.kill)
    agent.wait_until(report, "to publish")
    version = published()["resourceVersion"]
    after_rounds(15)
    assert published()["resourceVersion"] == version
    assert agent.log.read_text().count("published") == 1
    assert "NV12" in published()["annotations"]["berth.dev/gpu-topology"]

    gpu_node.stop()
    install.create(pod_manifest("sharer", 0, annotations=share(0.5)))
    [holder] = wait_for(lambda: install.cluster.pods("kube-system").keys() - {"agent"}, "a holder")
    gpu_node.pods = [pod(f"kube-system/{holder}", gpu_node.gpu(3))]
    gpu_node.start()

    install.running("sharer")
    assert install.cluster.pods()["sharer"]["metadata"]["annotations"][
        "berth.dev/gpu-uuids"
    ] == uuid_of(3)
    (gpu_node.root / "bin/nvidia-smi").write_text("#!/bin/sh\necho version mismatch; exit 18")
    assert "version mismatch" in install.event("a", "InvalidNode")
    with pytest.raises(LabError, match="the driver fails"):
        agent.wait_until(lambda: False, "to give up, so that it is restarted")
