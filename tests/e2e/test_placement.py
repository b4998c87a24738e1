"""Which node and GPUs a lone pod gets, behind the real kube-scheduler."""

from collections import Counter

import yaml

from app.lab.fake_nodes.kubelets import ALLOCATED
from app.simulate.builders import (
    H100,
    bridged_pairs,
    cube_mesh,
    node_manifest,
    pod_manifest,
    topo_matrix,
)
from tests.support.builders import SPREAD, label_term, node_affinity
from tests.support.commands import ROOT


def test_a_burst_packs_whole_nodes_even_with_a_slow_api_server(install):
    install.behind_proxy().latency_seconds = 0.05
    install.start(*(node_manifest(f"n{n}", product=H100) for n in range(10)))
    names = [f"p{n}" for n in range(64)]

    install.cluster.create_all(map(pod_manifest, names))

    landed = install.running(*names)
    assert Counter(node for node, _ in landed) == {f"n{n}": 8 for n in range(8)}
    assert len(set(landed)) == 64


def test_each_pod_gets_the_devices_on_its_binding(install):
    install.start(
        node_manifest("mesh", topology=cube_mesh()),
        node_manifest("pairs", topology=bridged_pairs(8)),
    )
    pods = [pod_manifest(f"p{n}", gpus) for n, gpus in enumerate([1, 1, 1, 1, 2, 2, 3, 2, 1, 2])]

    install.create(*pods)

    landed = install.running(*(pod["metadata"]["name"] for pod in pods))
    assert landed[:6] == [("pairs", gpus) for gpus in ("0", "1", "2", "3", "4,5", "6,7")]
    for pod in install.cluster.pods().values():
        annotations = pod["metadata"]["annotations"]
        assert annotations["berth.dev/gpus"] == annotations[ALLOCATED]


def test_a_linked_pair_is_found_among_pcie_nodes(shared_install):
    pcie = [node_manifest(f"pcie-{n}", 4, topology=topo_matrix(4)) for n in range(5)]
    bridge = topo_matrix(4, lambda one, other: "NV12" if {one, other} == {2, 3} else None)
    shared_install.add_nodes(
        *pcie, node_manifest("unknown", 4), node_manifest("with-bridge", 4, topology=bridge)
    )

    shared_install.create(
        yaml.safe_load((ROOT / "manifests/examples/linked-pair.yaml").read_text())
    )
    assert shared_install.running("linked-pair") == [("with-bridge", "2,3")]
    assert (
        shared_install.cluster.pods()["linked-pair"]["metadata"]["annotations"]["berth.dev/gpus"]
        == "2,3"
    )

    shared_install.create(pod_manifest("second", 2, nvlink="required"))
    shared_install.refused(
        "second", "6 berth: NVLink is required and the GPUs it would get are not connected"
    )
    annotation = {"metadata": {"annotations": {"berth.dev/gpu-topology": bridged_pairs(4)}}}
    shared_install.cluster.call("PATCH", "/api/v1/nodes/unknown", annotation)
    assert shared_install.running("second") == [("unknown", "0,1")]


def test_spreading_and_a_pods_own_preferences_beat_packing(shared_install):
    shared_install.add_nodes(
        *(node_manifest(f"n{n:02}", labels={"last": "yes"} if n == 19 else {}) for n in range(20))
    )
    friend = {
        "labelSelector": {"matchLabels": {"app": "picky"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    preferred = [{"weight": 100, "podAffinityTerm": friend}]
    near = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    far = node_affinity(preferred=label_term("last", "Exists"))

    shared_install.create(pod_manifest("first", 4), pod_manifest("spread", annotations=SPREAD))
    shared_install.create(pod_manifest("picky", affinity=far, labels={"app": "picky"}))
    shared_install.create(pod_manifest("friend", affinity=near))

    nodes = [node for node, _ in shared_install.running("first", "spread", "picky", "friend")]
    assert nodes == ["n00", "n01", "n19", "n19"]


def test_faults_show_on_their_own_objects_and_stop_nobody_else(shared_install):
    shared_install.add_nodes(node_manifest("damaged", topology=topo_matrix(8)[:200]))

    shared_install.create(pod_manifest("faulty", nvlink="yes"), pod_manifest("fine"))

    assert shared_install.running("fine") == [("damaged", "0")]
    assert "cut off" in shared_install.event("damaged", "InvalidNode")
    assert "berth.dev/nvlink is 'yes'" in shared_install.event("faulty", "InvalidPod")
    shared_install.refused("faulty", "berth.dev/nvlink is 'yes'")
    shared_install.patch("faulty", {"metadata": {"annotations": {"berth.dev/nvlink": "ignore"}}})
    assert shared_install.running("faulty") == [("damaged", "1")]
