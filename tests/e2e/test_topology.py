"""Gangs and the network, behind the real kube-scheduler."""

from collections import Counter

import pytest

from app.lab.builders import node_manifest, pod_manifest
from app.lab.processes import wait_for
from tests.builders import anti_affinity, with_port, within
from tests.e2e.operators import Operators, install, manifests
from tests.workloads import an_object

LEAF = "network.topology.nvidia.com/leaf"
KUEUE = "kueue.x-k8s.io/"


def racks(label, gpus=4, **sizes):
    """A node's name begins with that of its rack."""
    return [
        node_manifest(f"{rack}{number}", gpus, labels={label: rack})
        for rack, size in sizes.items()
        for number in range(size)
    ]


def gang(size, gpus=4, **details):
    return [pod_manifest(f"job-{n}", gpus, gang=("job", size), **details) for n in range(size)]


def spread_over(rig, pods):
    wait_for(lambda: len(rig.bound()) == pods, f"{pods} pods to be bound")
    return Counter(node[0] for node in rig.bound().values())


def topology(rig, project, api_version, *labels):
    for crd in manifests(f"compat/{project}"):
        install(rig.cluster, crd)
    levels = [{"nodeLabel": label, "alias": label[0]} for label in labels]
    return an_object(api_version, "Topology", "network", {"levels": levels})


def test_the_example_waits_for_a_rack_with_a_node_for_each_worker(together):
    rig = together
    rig.add_nodes(*racks(LEAF, a=3, b=2))
    Operators(rig).submit(*manifests("examples/one-rack"))
    name = wait_for(lambda: min(rig.cluster.pods(), default=None), "a pod")

    rig.explains(
        name, f"room for 3 of the 4 members with 1 GPU and anti-affinity within one {LEAF}"
    )
    assert rig.bound() == {}
    rig.add_nodes(*racks(LEAF, b=4)[2:])

    assert spread_over(rig, 4) == {"b": 4}
    assert len(set(rig.bound().values())) == 4


@pytest.mark.parametrize(
    "label", ["nvidia.com/gpu.clique", "topology.k8s.aws/network-node-layer-3"]
)
def test_a_job_that_asks_for_nothing_goes_to_the_tightest_domain(together, label):
    together.add_nodes(*racks(label, gpus=1, a=2, b=5, c=3))

    Operators(together).submit(*manifests("examples/workloads/pytorchjob"))

    assert spread_over(together, 3) == {"c": 3}


def test_a_preferred_level_is_widened_to_as_few_domains_as_possible(together):
    together.add_nodes(*racks("rack", a=1, b=1, c=3, d=2, e=3))

    together.create(*gang(5, annotations=within(preferred="rack")))

    assert spread_over(together, 5) == {"c": 3, "d": 2}


def test_a_job_waits_for_the_kai_topology_that_it_names(together):
    rig = together
    network = topology(rig, "kai", "kai.scheduler/v1alpha1", "rack")
    rig.add_nodes(*racks("rack", gpus=1, a=2, b=3))
    [job] = manifests("examples/workloads/pytorchjob")
    job["metadata"]["annotations"] = {
        "kai.scheduler/topology": "network",
        "kai.scheduler/topology-required-placement": "r",
    }

    Operators(rig).submit(job)
    rig.refused("pytorch-master-0", "Topology network is not there")
    rig.create_for_now(network)

    assert spread_over(rig, 3) == {"b": 3}


def test_kueues_topology_tells_apart_racks_of_one_name(together):
    rig = together
    rig.create_for_now(topology(rig, "kueue", "kueue.x-k8s.io/v1beta1", "block", "rack"))
    nodes = racks("block", a=1, b=1, c=2)
    for node in nodes:
        node["metadata"]["labels"]["rack"] = "1"
    rig.add_nodes(*nodes)
    marks = {f"{KUEUE}pod-group-total-count": "2", f"{KUEUE}podset-required-topology": "rack"}
    labels = {f"{KUEUE}pod-group-name": "pair"}

    rig.create(*(pod_manifest(name, 4, labels=labels, annotations=marks) for name in "xy"))

    assert spread_over(rig, 2) == {"c": 2}


def test_a_replacement_waits_for_room_in_its_gangs_domain(together):
    rig = together
    rig.add_nodes(*racks("rack", a=2, b=3))
    first, second = gang(2, annotations=within("rack"))
    rig.create(first, second)
    assert rig.running("job-0", "job-1")[1][0] == "a1"
    rig.cluster.call("PATCH", "/api/v1/nodes/a1", {"spec": {"unschedulable": True}})

    rig.delete("job-1", gracePeriodSeconds=0)
    rig.create(second)
    rig.refused("job-1", "gang does not fit")
    rig.add_nodes(racks("rack", a=3)[2])

    assert rig.running("job-1")[0][0] == "a2"


def test_a_gang_changes_rack_when_kube_scheduler_withholds_a_node(together):
    """Only kube-scheduler knows that the pod on a0 repels the gang."""
    rig = together
    rig.add_nodes(*racks("rack", a=2, b=3))
    apart = anti_affinity(app="job")
    rig.create(pod_manifest("hermit", 0, nodeName="a0", affinity=apart))
    rig.running("hermit")

    rig.create(*gang(2, labels={"app": "job"}, annotations=within(preferred="rack")))

    assert {node[0] for node, _ in rig.running("job-0", "job-1")} == {"b"}


def test_members_that_share_a_host_port_are_planned_apart(together):
    rig = together
    rig.add_nodes(*racks("rack", a=3))
    rig.create(with_port(pod_manifest("holder", 0, nodeName="a0")))
    rig.running("holder")

    rig.create(*map(with_port, gang(3, gpus=1)))
    rig.explains("job-0", "room for 2 of the 3 members")
    rig.delete("holder")

    assert len({node for node, _ in rig.running("job-0", "job-1", "job-2")}) == 3


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (("rak", "rak"), "unknown topology level: no node has the label rak"),
        (("rack", "kubernetes.io/hostname"), "gang members disagree on the topology level"),
    ],
)
def test_a_bad_level_is_shown_on_the_pod_and_nothing_binds(together, levels, message):
    together.add_nodes(*racks("rack", a=2))

    together.create(*(gang(2, 1, annotations=within(each))[n] for n, each in enumerate(levels)))

    together.refused("job-1", message)
    assert together.bound() == {}
