"""Gangs and the network, behind the real kube-scheduler."""

from collections import Counter

import pytest

from app.simulate.builders import node_manifest, pod_manifest
from tests.support.builders import anti_affinity, with_port, within
from tests.support.e2e.operators import FakeOperators, install_crd, manifests
from tests.support.e2e.waiting import wait_for
from tests.support.workloads import an_object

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


def spread_over(install, pods):
    wait_for(lambda: len(install.bound()) == pods, f"{pods} pods to be bound")
    return Counter(node[0] for node in install.bound().values())


def topology(install, project, api_version, *labels):
    for crd in manifests(f"compat/{project}"):
        install_crd(install.cluster, crd)
    levels = [{"nodeLabel": label, "alias": label[0]} for label in labels]
    return an_object(api_version, "Topology", "network", {"levels": levels})


def test_the_example_waits_for_a_rack_with_a_node_for_each_worker(shared_install):
    shared_install.add_nodes(*racks(LEAF, a=3, b=2))
    FakeOperators(shared_install).submit(*manifests("examples/one-rack"))
    name = wait_for(lambda: min(shared_install.cluster.pods(), default=None), "a pod")

    shared_install.until_explained(
        name, f"room for 3 of the 4 members with 1 GPU and anti-affinity within one {LEAF}"
    )
    assert shared_install.bound() == {}
    shared_install.add_nodes(*racks(LEAF, b=4)[2:])

    assert spread_over(shared_install, 4) == {"b": 4}
    assert len(set(shared_install.bound().values())) == 4


@pytest.mark.parametrize(
    "label", ["nvidia.com/gpu.clique", "topology.k8s.aws/network-node-layer-3"]
)
def test_a_job_that_asks_for_nothing_goes_to_the_tightest_domain(shared_install, label):
    shared_install.add_nodes(*racks(label, gpus=1, a=2, b=5, c=3))

    FakeOperators(shared_install).submit(*manifests("examples/workloads/pytorchjob"))

    assert spread_over(shared_install, 3) == {"c": 3}


def test_a_preferred_level_is_widened_to_as_few_domains_as_possible(shared_install):
    shared_install.add_nodes(*racks("rack", a=1, b=1, c=3, d=2, e=3))

    shared_install.create(*gang(5, annotations=within(preferred="rack")))

    assert spread_over(shared_install, 5) == {"c": 3, "d": 2}


def test_a_job_waits_for_the_kai_topology_that_it_names(shared_install):
    network = topology(shared_install, "kai", "kai.scheduler/v1alpha1", "rack")
    shared_install.add_nodes(*racks("rack", gpus=1, a=2, b=3))
    [job] = manifests("examples/workloads/pytorchjob")
    job["metadata"]["annotations"] = {
        "kai.scheduler/topology": "network",
        "kai.scheduler/topology-required-placement": "r",
    }

    FakeOperators(shared_install).submit(job)
    shared_install.refused("pytorch-master-0", "Topology network is not there")
    shared_install.create_temporary(network)

    assert spread_over(shared_install, 3) == {"b": 3}


def test_kueues_topology_tells_apart_racks_of_one_name(shared_install):
    shared_install.create_temporary(
        topology(shared_install, "kueue", "kueue.x-k8s.io/v1beta1", "block", "rack")
    )
    nodes = racks("block", a=1, b=1, c=2)
    for node in nodes:
        node["metadata"]["labels"]["rack"] = "1"
    shared_install.add_nodes(*nodes)
    marks = {f"{KUEUE}pod-group-total-count": "2", f"{KUEUE}podset-required-topology": "rack"}
    labels = {f"{KUEUE}pod-group-name": "pair"}

    shared_install.create(
        *(pod_manifest(name, 4, labels=labels, annotations=marks) for name in "xy")
    )

    assert spread_over(shared_install, 2) == {"c": 2}


def test_a_replacement_waits_for_room_in_its_gangs_domain(shared_install):
    shared_install.add_nodes(*racks("rack", a=2, b=3))
    first, second = gang(2, annotations=within("rack"))
    shared_install.create(first, second)
    assert shared_install.running("job-0", "job-1")[1][0] == "a1"
    shared_install.cluster.call("PATCH", "/api/v1/nodes/a1", {"spec": {"unschedulable": True}})

    shared_install.delete("job-1", gracePeriodSeconds=0)
    shared_install.create(second)
    shared_install.refused("job-1", "gang does not fit")
    shared_install.add_nodes(racks("rack", a=3)[2])

    assert shared_install.running("job-1")[0][0] == "a2"


def test_a_gang_changes_rack_when_kube_scheduler_withholds_a_node(shared_install):
    """Only kube-scheduler knows that the pod on a0 repels the gang."""
    shared_install.add_nodes(*racks("rack", a=2, b=3))
    apart = anti_affinity(app="job")
    shared_install.create(pod_manifest("hermit", 0, nodeName="a0", affinity=apart))
    shared_install.running("hermit")

    shared_install.create(*gang(2, labels={"app": "job"}, annotations=within(preferred="rack")))

    assert {node[0] for node, _ in shared_install.running("job-0", "job-1")} == {"b"}


def test_members_that_share_a_host_port_are_planned_apart(shared_install):
    shared_install.add_nodes(*racks("rack", a=3))
    shared_install.create(with_port(pod_manifest("port-user", 0, nodeName="a0")))
    shared_install.running("port-user")

    shared_install.create(*map(with_port, gang(3, gpus=1)))
    shared_install.until_explained("job-0", "room for 2 of the 3 members")
    shared_install.delete("port-user")

    assert len({node for node, _ in shared_install.running("job-0", "job-1", "job-2")}) == 3


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (("rak", "rak"), "unknown topology level: no node has the label rak"),
        (("rack", "kubernetes.io/hostname"), "gang members disagree on the topology level"),
    ],
)
def test_a_bad_level_is_shown_on_the_pod_and_nothing_binds(shared_install, levels, message):
    shared_install.add_nodes(*racks("rack", a=2))

    shared_install.create(
        *(gang(2, 1, annotations=within(each))[n] for n, each in enumerate(levels))
    )

    shared_install.refused("job-1", message)
    assert shared_install.bound() == {}
