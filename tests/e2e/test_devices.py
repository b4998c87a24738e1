"""NUMA zones, NICs, MIG and other vendors behind the real kube-scheduler."""

import pytest

from app.lab.fake_nodes.kubelets import PINNED
from app.lab.fake_nodes.machines import POLICY
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from tests.support.builders import with_nic, zones_manifest
from tests.support.e2e.operators import install_crd, manifests
from tests.support.e2e.queues import install_queues, pod_in, until_status
from tests.support.e2e.waiting import wait_for

SINGLE, AMD = "single-numa-node", "amd.com/gpu"
SETTINGS = {"gpuResources": [AMD]}


@pytest.fixture(scope="module", autouse=True)
def crds(lab):
    install_queues(lab.cluster)
    install_crd(lab.cluster, *manifests("compat/noderesourcetopology"))


def guaranteed(name, cpu, gpus=0):
    return pod_manifest(name, gpus, cpu=str(cpu), limits={"cpu": str(cpu), "memory": "1Gi"})


def until_zones_are_known(install):
    probe = pod_manifest("probe", 0, annotations={"berth.dev/numa": "required"})
    wait_for(lambda: not install.http.post("/explain", json=probe).json()["refusals"], "the zones")


def test_no_pod_is_sent_where_the_topology_manager_would_fail_it(shared_install):
    shared_install.add_nodes(node_manifest("a", 8, cpu="32", annotations={POLICY: SINGLE}))
    until_zones_are_known(shared_install)

    shared_install.create(*(guaranteed(f"p{n}", 10, 3) for n in range(2)))
    assert shared_install.running("p0", "p1") == [("a", "0,1,2"), ("a", "4,5,6")]
    shared_install.create(pod_manifest("gpus", 2), guaranteed("cpus", 8))

    for name in ("gpus", "cpus"):
        shared_install.refused(name, "kubelet's Topology Manager policy would reject the pod")
    shared_install.delete("p1")

    assert shared_install.running("gpus", "cpus")[0] == ("a", "4,5")
    assert shared_install.cluster.pods()["cpus"]["metadata"]["annotations"][PINNED].startswith(
        "16,"
    )


def test_a_pod_that_requires_one_zone_waits_for_it_where_kubelet_would_not_insist(shared_install):
    required = {"berth.dev/numa": "required"}
    shared_install.add_nodes(node_manifest("a", 4, cpu="16", annotations={POLICY: "best-effort"}))
    until_zones_are_known(shared_install)

    shared_install.create(
        pod_manifest("gpus", 3, annotations=required),
        pod_manifest("cpus", 0, cpu="9", annotations=required),
    )

    for name in ("gpus", "cpus"):
        shared_install.refused(name, "one NUMA zone is required and the pod would not get one")
    shared_install.add_nodes(node_manifest("b", 8, cpu="32", annotations={POLICY: "best-effort"}))
    assert shared_install.running("gpus", "cpus") == [("b", "0,1,2"), ("b", "")]


def test_a_gang_that_spans_nodes_goes_where_its_gpus_are_near_a_nic(shared_install):
    fleet = {"far-0": [], "far-1": [], "near-0": [0], "near-1": [0]}
    shared_install.add_nodes(
        *(node_manifest(n, 2, topology=with_nic(2, near)) for n, near in fleet.items())
    )

    shared_install.create(*(pod_manifest(f"m{n}", 2, gang=("g", 2)) for n in range(2)))

    assert {node for node, _ in shared_install.running("m0", "m1")} == {"near-0", "near-1"}


def test_another_vendors_gpus_count_against_a_limit(shared_install):
    shared_install.create_temporary(queue_manifest("q", limit=2))
    shared_install.add_nodes(node_manifest("a", 0, others={AMD: "8"}))
    shared_install.create(pod_in("q", "two", 0, limits={AMD: "2"}))
    shared_install.running("two")

    shared_install.create(pod_in("q", "more", 0, limits={AMD: "1"}))

    shared_install.refused("more", "over the queue's limit")
    until_status(shared_install, "q", allocated="2")


def test_zones_from_a_node_resource_topology(shared_install):
    shared_install.add_nodes(node_manifest("a", 4))
    [zones] = shared_install.create_temporary(zones_manifest("a", SINGLE, gpus=(1, 1)))
    shared_install.create(pod_manifest("gate", 2, schedulingGates=[{"name": "test"}]))
    wait_for(
        lambda: shared_install.http.get("/explain/default/gate").json().get("refusals"), "the zones"
    )

    shared_install.patch("gate", {"spec": {"schedulingGates": None}})
    shared_install.refused("gate", "Topology Manager policy would reject")
    path = f"/apis/{zones['apiVersion']}/noderesourcetopologies/a"
    shared_install.cluster.call("PATCH", path, zones_manifest("a", SINGLE, gpus=(2, 1)))

    shared_install.running("gate")


def test_slices_and_replicas_share_one_limit_by_their_real_size(shared_install):
    mig = "nvidia.com/mig-3g.20gb"
    shared_install.create_temporary(queue_manifest("q", limit=1))
    replicas = node_manifest("replicas", 8, labels={"nvidia.com/gpu.replicas": "4"})
    shared_install.add_nodes(node_manifest("mig", 0, others={mig: "2"}), replicas)

    shared_install.create(pod_in("q", "slice", 0, limits={mig: "1"}), pod_in("q", "two", 2))
    shared_install.running("slice", "two")
    shared_install.create(pod_in("q", "more"), pod_manifest("linked", 2, nvlink="required"))

    until_status(shared_install, "q", allocated="0.928")
    shared_install.refused("more", "over the queue's limit")
    shared_install.refused("linked", "topology is unknown")
