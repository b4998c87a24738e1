"""NUMA zones. A node here has two, each with 8 CPUs and half its GPUs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from app.agent.reporting import build_report
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject, NodeResourceTopologyObject, PodObject
from app.dialects.gpus.agent_report import encode_report
from app.dialects.node_assembler import NodeAssembler
from app.lab.fake_nodes.machines import POLICY, AdmissionError, FakeMachine
from app.settings import Settings
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest, topo_matrix
from extender.model.gpu_links import indices_of
from extender.model.refusal import Refusal
from tests.support.builders import (
    a_node,
    a_pod,
    guaranteed_pod,
    node_with_agent,
    read_pod,
    zones_manifest,
)
from tests.support.engine import EngineHarness
from tests.support.fake_cluster import FakeCluster, job

SINGLE, REJECTED = "single-numa-node", Refusal.NUMA_REJECTED
REQUIRED = {"annotations": {"berth.dev/numa": "required"}}


def zoned(policy=SINGLE, name="node", **said):
    return node_with_agent(name, 4, policy=policy, **said)


def with_nrt(policy=SINGLE, at=0, **free):
    """A node whose zones are known from a NodeResourceTopology."""
    assembler = NodeAssembler(Settings())
    assembler.put_zones(
        convert(zones_manifest("node", policy, **free), NodeResourceTopologyObject), at
    )
    return assembler.put_node(convert(node_manifest("node", 4), NodeObject), "")


def containers(*gpus, init=()):
    manifest = pod_manifest("pod")
    made = [
        [{"name": "c", "resources": {"limits": {"nvidia.com/gpu": n}}} for n in each]
        for each in (gpus, init)
    ]
    manifest["spec"] |= dict(zip(("containers", "initContainers"), made, strict=True))
    return read_pod(manifest)


ONE_IN_EACH = [a_pod("x", on="node", using=[0]), a_pod("y", on="node", using=[2])]
PER_POD = {"numa": {"cpus": [8, 8], "policy": SINGLE, "perPod": True}}
PER_POD["numa"]["allocatable"] = {"nvidia.com/gpu": [2, 2]}
CASES = {
    "fits a zone": ([zoned()], a_pod(gpus=2), None),
    "wider than a zone": ([zoned()], a_pod(gpus=3), REJECTED),
    "restricted allows what no zone could hold": ([zoned("restricted")], a_pod(gpus=3), None),
    "but not what one could": ([zoned("restricted"), *ONE_IN_EACH], a_pod(gpus=2), REJECTED),
    "nor wide GPUs with narrow CPUs": ([zoned("restricted")], guaranteed_pod(2, 3), REJECTED),
    "best-effort allows all": ([zoned("best-effort"), *ONE_IN_EACH], a_pod(gpus=2), None),
    "each container by itself": ([zoned()], containers(2, 2), None),
    "or the pod as one": ([zoned(**PER_POD)], containers(2, 2), REJECTED),
    "an init container ties the next to its zone": (
        [zoned(), ONE_IN_EACH[0]],
        containers(2, init=[1]),
        REJECTED,
    ),
    "pinned CPUs, and no word to Berth": ([zoned()], guaranteed_pod(9), REJECTED),
    "CPUs that are not pinned": ([zoned()], a_pod(gpus=0, cpu="9"), None),
    "nor is a fraction of one": ([zoned()], guaranteed_pod(9.5), None),
    "CPUs in one zone and GPUs in the other": (
        [
            zoned(pods={"x": {"pinned": {"cpu": [7, 0]}}, "y": [2, 3]}),
            guaranteed_pod(7, name="x", on="node"),
            a_pod("y", 2, on="node"),
        ],
        guaranteed_pod(2, 1),
        REJECTED,
    ),
    "required, and unknown": ([a_node()], a_pod(**REQUIRED), Refusal.NUMA_UNKNOWN),
    "required, and the plugin's pick is split": (
        [zoned("none"), ONE_IN_EACH[0]],
        a_pod(gpus=2, **REQUIRED),
        Refusal.NOT_ALIGNED,
    ),
    "required, and kubelet aligns": (
        [zoned("best-effort"), ONE_IN_EACH[0]],
        a_pod(gpus=2, **REQUIRED),
        None,
    ),
    "required, for CPUs alone": (
        [zoned("none")],
        a_pod(gpus=0, cpu="9", **REQUIRED),
        Refusal.NOT_ALIGNED,
    ),
    "an NRT with room": ([with_nrt(gpus=(1, 2))], a_pod(gpus=2), None),
    "an NRT without": ([with_nrt(gpus=(1, 1))], a_pod(gpus=2), REJECTED),
    "an NRT short of CPUs": ([with_nrt(cpus=(3, 3))], guaranteed_pod(4), REJECTED),
    "a pod that the NRT has counted": (
        [with_nrt(gpus=(0, 2)), replace(a_pod("x", 2, on="node"), since=50)],
        a_pod(gpus=2),
        None,
    ),
    "a pod that it has not": (
        [with_nrt(cpus=(8, 1)), replace(guaranteed_pod(6, name="x", on="node"), since=50)],
        guaranteed_pod(6),
        REJECTED,
    ),
}


@pytest.mark.parametrize(("objects", "pod", "expected"), CASES.values(), ids=CASES.keys())
def test_verdicts(objects, pod, expected):
    assert EngineHarness(*objects).explain(pod).nodes[0].refusal is expected


def test_holds_count_and_bind_checks_a_pod_that_asks_nothing_of_berth():
    harness, pods = EngineHarness(zoned()), [guaranteed_pod(5, name=name) for name in "abc"]
    assert [harness.filter(pod).all_passed for pod in pods] == [True] * 3

    for pod in pods:
        harness.bind(pod, "node")

    assert harness.answers() == {"c": f"node node: {REJECTED.text}"}


def test_the_links_are_those_of_the_zone_that_kubelet_picks():
    across = topo_matrix(4, lambda one, other: "NV4" if abs(one - other) == 2 else None)
    pod = a_pod(gpus=2, nvlink="required")

    assert EngineHarness(zoned("none", node={"topology": across})).schedule(pod) == (
        "node",
        (0, 2),
    )
    assert EngineHarness(zoned(node={"topology": across})).filter(pod).counts == {
        Refusal.NOT_LINKED: 1
    }


def test_preferred_goes_where_it_is_aligned_and_a_miss_of_required_is_reported():
    harness = EngineHarness(zoned("none"), ONE_IN_EACH[0], zoned("none", "other"))
    preferred = {"annotations": {"berth.dev/numa": "preferred"}}
    assert harness.explain(a_pod(gpus=2)).nodes[0].node == "node"
    assert harness.explain(a_pod(gpus=2, **preferred)).nodes[0].node == "other"

    harness.schedule(a_pod("strict", 2, **REQUIRED))
    harness.add(zoned("none", "other", pods={"strict": [1, 2]}))
    harness.tick()

    assert "gave it 2" in harness.event_messages("NumaNotDelivered")["strict"]


def test_victims_are_taken_from_one_zone():
    ages = {0: 10, 1: 40, 2: 20, 3: 500}
    running = [job("", f"g{n}", on="node", using=[n], age=age) for n, age in ages.items()]
    cluster = FakeCluster(zoned(), *running, job("", "urgent", 2, priority=5)).run()

    assert "urgent" in cluster.running()
    assert set(cluster.victims()) in ({"g0", "g1"}, {"g2", "g3"})


def test_room_is_made_by_an_nrt_too_but_is_used_only_once_it_shows():
    running = [job("", name, 2, on="node") for name in "ab"]
    cluster = FakeCluster(with_nrt(gpus=(0, 0)), *running, job("", "urgent", 2, priority=5)).run()
    assert len(cluster.victims()) == 1
    assert "urgent" not in cluster.running()

    cluster.add(with_nrt(gpus=(2, 0)))

    assert "urgent" in cluster.run().running()


@given(
    policy=st.sampled_from(["best-effort", "restricted", SINGLE]),
    steps=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 5), st.booleans()), max_size=12),
)
def test_predictions_agree_with_the_labs_kubelet(policy, steps):
    manifest = node_manifest(
        "node", 8, cpu="16", topology=bridged_pairs(8), annotations={POLICY: policy}
    )
    machine, harness = FakeMachine(convert(manifest, NodeObject), {}), EngineHarness()
    for number, (cpu, gpus, one_leaves) in enumerate(steps):
        if one_leaves and machine.assignments:
            harness.delete(uid := min(machine.assignments))
            del machine.assignments[uid]
        seen = {"berth.dev/devices": encode_report(build_report(*machine.agent_inputs()))}
        harness.add(a_node("node", 8, cpu="16", topology=bridged_pairs(8), annotations=seen))
        limits = {"cpu": str(cpu or 0.5), "memory": "1Gi"}
        asked = pod_manifest(f"p{number}", gpus, cpu=limits["cpu"], limits=limits)
        pod = replace(read_pod(asked), uid=f"p{number}", managed=True)
        verdict = harness.explain(pod).nodes[0]
        if verdict.refusal is REJECTED:
            with pytest.raises(AdmissionError):
                machine.admit(convert(asked, PodObject))
        elif verdict.refusal is None:
            machine.assignments[pod.uid] = machine.admit(convert(asked, PodObject))
            assert machine.assignments[pod.uid].gpus == indices_of(verdict.gpus)
            harness.add(replace(pod, node="node"))


def test_pods_that_the_agent_has_yet_to_see_are_replayed_in_the_order_they_were_bound():
    harness = EngineHarness(zoned())
    for pod in (a_pod("c", 2), guaranteed_pod(3, name="b"), guaranteed_pod(6, name="a")):
        harness.add(pod)
        harness.bind(pod, "node")
        harness.write_bindings()

    assert harness.filter(guaranteed_pod(4, 1)).counts == {REJECTED: 1}


def test_an_earlier_pod_of_the_same_name_does_not_say_where_a_new_one_is():
    seen = {"x": {"pinned": {"cpu": [0, 6]}}, "y": [2, 3]}
    harness, new = (
        EngineHarness(zoned(pods=seen), a_pod("y", 2, on="node")),
        guaranteed_pod(6, name="x"),
    )
    harness.add(new)
    harness.bind(new, "node")
    harness.write_bindings()
    assert not harness.filter(guaranteed_pod(4, 1)).any_passed

    harness.tick(2)

    assert harness.explain(guaranteed_pod(4, 1)).nodes[0].refusal is None
