"""ProvisioningRequests on the real API server. The test plays the autoscaler's part."""

from app.simulate.builders import node_manifest, pod_manifest
from tests.support.builders import within
from tests.support.e2e.operators import crd_for, install_crd
from tests.support.e2e.waiting import wait_for

API, RACK = "autoscaling.x-k8s.io/v1", "topology.kubernetes.io/rack"
REQUESTS = f"/apis/{API}/namespaces/default/provisioningrequests"
TEMPLATES = "/api/v1/namespaces/default/podtemplates"


def node(name):
    return node_manifest(name, 4, labels={RACK: name[0]})


def test_a_gang_that_needs_one_rack_gets_its_node_through_one_request_despite_a_restart(install):
    def listed(path):
        return install.cluster.call("GET", path)["items"]

    def notes():
        return install.http.get("/explain/default/job-1").text

    install_crd(install.cluster, crd_for({"apiVersion": API, "kind": "ProvisioningRequest"}))
    install.start(*map(node, ("a0", "a1", "b0", "b1")), provisioningDelaySeconds=0)
    members = [f"job-{number}" for number in range(3)]
    install.create(
        *(pod_manifest(name, 4, gang=("job", 3), annotations=within(RACK)) for name in members)
    )

    [request] = wait_for(lambda: listed(REQUESTS), "a request")
    [template], name = listed(TEMPLATES), request["metadata"]["name"]
    assert request["spec"] == {
        "provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io",
        "podSets": [{"count": 1, "podTemplateRef": {"name": template["metadata"]["name"]}}],
    }
    assert f"asks for 1 new node with {RACK}=a" in install.event("job-0", "NodesRequested")

    # An autoscaler judges the template by kube-scheduler's rules: no existing node may pass.
    stand_in = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "stand-in"}}
    install.create(stand_in | {"spec": template["template"]["spec"] | {"schedulerName": "berth"}})
    install.refused("stand-in", "4 node(s) didn't match Pod's node affinity/selector")
    install.delete("stand-in")

    install.stop_berth(install.berth)
    leftover = {"name": "leftover", "labels": template["metadata"]["labels"]}
    for metadata in (leftover, {"name": "not-berths"}):
        body = {"apiVersion": "v1", "kind": "PodTemplate", "template": template["template"]}
        install.create_temporary(body | {"metadata": metadata})
    granted = {"status": {"conditions": [{"type": "Provisioned", "status": "True"}]}}
    install.cluster.call("PATCH", f"{REQUESTS}/{name}", granted)
    install.start_berth()
    wait_for(lambda: "the gang waits for the new nodes" in notes(), "the request to be explained")
    assert [each["metadata"]["uid"] for each in listed(REQUESTS)] == [request["metadata"]["uid"]]

    install.add_nodes(node("a2"))

    assert {on for on, _ in install.running(*members)} == {"a0", "a1", "a2"}
    wait_for(lambda: len(listed(TEMPLATES)) == 1, "Berth's templates to be deleted")
    assert listed(TEMPLATES)[0]["metadata"]["name"] == "not-berths"
    assert listed(REQUESTS) == []
