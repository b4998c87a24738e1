"""NUMA zones, NICs, MIG, other vendors and claims behind the real kube-scheduler."""

import pytest

from app.lab.builders import node_manifest, pod_manifest, queue_manifest
from app.lab.kubelets import PINNED
from app.lab.machines import POLICY
from app.lab.processes import wait_for
from tests.builders import with_nic, zones_manifest
from tests.dra import API, claiming, device_class, resource_slice, template
from tests.e2e.operators import install, manifests
from tests.e2e.teams import QUEUE, events, install_queues, pod_in, until_status

SINGLE, AMD = "single-numa-node", "amd.com/gpu"
SETTINGS = {"gpuResources": [AMD]}


@pytest.fixture(scope="module", autouse=True)
def crds(lab):
    install_queues(lab.cluster)
    install(lab.cluster, *manifests("compat/noderesourcetopology"))


def guaranteed(name, cpu, gpus=0):
    return pod_manifest(name, gpus, cpu=str(cpu), limits={"cpu": str(cpu), "memory": "1Gi"})


def until_zones_are_known(rig):
    probe = pod_manifest("probe", 0, annotations={"berth.dev/numa": "required"})
    wait_for(lambda: not rig.http.post("/explain", json=probe).json()["refusals"], "the zones")


def test_no_pod_is_sent_where_the_topology_manager_would_fail_it(together):
    rig = together
    rig.add_nodes(node_manifest("a", 8, cpu="32", annotations={POLICY: SINGLE}))
    until_zones_are_known(rig)

    rig.create(*(guaranteed(f"p{n}", 10, 3) for n in range(2)))
    assert rig.running("p0", "p1") == [("a", "0,1,2"), ("a", "4,5,6")]
    rig.create(pod_manifest("gpus", 2), guaranteed("cpus", 8))

    for name in ("gpus", "cpus"):
        rig.refused(name, "kubelet's Topology Manager policy would reject the pod")
    rig.delete("p1")

    assert rig.running("gpus", "cpus")[0] == ("a", "4,5")
    assert rig.cluster.pods()["cpus"]["metadata"]["annotations"][PINNED].startswith("16,")


def test_a_pod_that_requires_one_zone_waits_for_it_where_kubelet_would_not_insist(together):
    rig, required = together, {"berth.dev/numa": "required"}
    rig.add_nodes(node_manifest("a", 4, cpu="16", annotations={POLICY: "best-effort"}))
    until_zones_are_known(rig)

    rig.create(
        pod_manifest("gpus", 3, annotations=required),
        pod_manifest("cpus", 0, cpu="9", annotations=required),
    )

    for name in ("gpus", "cpus"):
        rig.refused(name, "one NUMA zone is required and the pod would not get one")
    rig.add_nodes(node_manifest("b", 8, cpu="32", annotations={POLICY: "best-effort"}))
    assert rig.running("gpus", "cpus") == [("b", "0,1,2"), ("b", "")]


def test_a_gang_that_spans_nodes_goes_where_its_gpus_are_near_a_nic(together):
    rig, fleet = together, {"far-0": [], "far-1": [], "near-0": [0], "near-1": [0]}
    rig.add_nodes(*(node_manifest(n, 2, topology=with_nic(2, near)) for n, near in fleet.items()))

    rig.create(*(pod_manifest(f"m{n}", 2, gang=("g", 2)) for n in range(2)))

    assert {node for node, _ in rig.running("m0", "m1")} == {"near-0", "near-1"}


def test_another_vendors_gpus_count_against_a_limit(together):
    rig = together
    rig.create_for_now(queue_manifest("q", limit=2))
    rig.add_nodes(node_manifest("a", 0, others={AMD: "8"}))
    rig.create(pod_in("q", "two", 0, limits={AMD: "2"}))
    rig.running("two")

    rig.create(pod_in("q", "more", 0, limits={AMD: "1"}))

    rig.refused("more", "over the queue's limit")
    until_status(rig, "q", allocated="2")


def test_zones_from_a_node_resource_topology(together):
    rig = together
    rig.add_nodes(node_manifest("a", 4))
    [zones] = rig.create_for_now(zones_manifest("a", SINGLE, gpus=(1, 1)))
    rig.create(pod_manifest("gate", 2, schedulingGates=[{"name": "test"}]))
    wait_for(lambda: rig.http.get("/explain/default/gate").json().get("refusals"), "the zones")

    rig.patch("gate", {"spec": {"schedulingGates": None}})
    rig.refused("gate", "Topology Manager policy would reject")
    path = f"/apis/{zones['apiVersion']}/noderesourcetopologies/a"
    rig.cluster.call("PATCH", path, zones_manifest("a", SINGLE, gpus=(2, 1)))

    rig.running("gate")


def test_slices_and_replicas_share_one_limit_by_their_real_size(together):
    rig, mig = together, "nvidia.com/mig-3g.20gb"
    rig.create_for_now(queue_manifest("q", limit=1))
    replicas = node_manifest("replicas", 8, labels={"nvidia.com/gpu.replicas": "4"})
    rig.add_nodes(node_manifest("mig", 0, others={mig: "2"}), replicas)

    rig.create(pod_in("q", "slice", 0, limits={mig: "1"}), pod_in("q", "two", 2))
    rig.running("slice", "two")
    rig.create(pod_in("q", "more"), pod_manifest("linked", 2, nvlink="required"))

    until_status(rig, "q", allocated="0.928")
    rig.refused("more", "over the queue's limit")
    rig.refused("linked", "topology is unknown")


def test_claims_count_in_gang_plans_in_queues_and_in_reclaim(together):
    rig = together
    if not rig.cluster.http.get(f"/apis/{API}").is_success:
        pytest.skip(f"this Kubernetes does not serve {API}")
    queues = [queue_manifest("x"), queue_manifest("y", 2)]
    rig.create_for_now(*queues, device_class(), template("two", 2), resource_slice("a", 2))
    rig.add_nodes(node_manifest("a", 0), node_manifest("b", 0))

    rig.create(
        *(claiming(f"m{n}", template="two", gang=("g", 2), labels={QUEUE: "x"}) for n in range(2))
    )
    rig.explains("m0", "room for 1 of the 2 members with 2 GPUs")
    assert not rig.bound()

    rig.create_for_now(resource_slice("b", 2))
    assert {node for node, _ in rig.running("m0", "m1")} == {"a", "b"}
    until_status(rig, "x", allocated="4")

    rig.create(claiming("owed", template="two", labels={QUEUE: "y"}))

    rig.running("owed")
    assert len(events(rig, "Reclaimed")) == 2
