"""NUMA zones. A node here has two, each with 8 CPUs and half its GPUs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from app.agent.reporting import build_report
from app.dialects.fleet import Fleet
from app.dialects.lenient import convert
from app.dialects.objects import NodeObject, PodObject, ZonesObject
from app.dialects.report import encode_report
from app.lab.builders import bridged_pairs, matrix, node_manifest, pod_manifest
from app.lab.machines import POLICY, AdmissionError, Machine
from app.settings import Settings
from extender.model.refusal import Refusal
from extender.model.topology import indices_of
from tests.builders import a_node, a_pod, pinned, read_pod, watched, zones_manifest
from tests.engine.stage import Stage
from tests.queues.town import Town, job

SINGLE, REJECTED = "single-numa-node", Refusal.NUMA_REJECTED
REQUIRED = {"annotations": {"berth.dev/numa": "required"}}


def zoned(policy=SINGLE, name="node", **said):
    return watched(name, 4, policy=policy, **said)


def tallied(policy=SINGLE, at=0, **free):
    fleet = Fleet(Settings())
    fleet.put_zones(convert(zones_manifest("node", policy, **free), ZonesObject), at)
    return fleet.put_node(convert(node_manifest("node", 4), NodeObject), "")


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
    "nor wide GPUs with narrow CPUs": ([zoned("restricted")], pinned(2, 3), REJECTED),
    "best-effort allows all": ([zoned("best-effort"), *ONE_IN_EACH], a_pod(gpus=2), None),
    "each container by itself": ([zoned()], containers(2, 2), None),
    "or the pod as one": ([zoned(**PER_POD)], containers(2, 2), REJECTED),
    "an init container ties the next to its zone": (
        [zoned(), ONE_IN_EACH[0]],
        containers(2, init=[1]),
        REJECTED,
    ),
    "pinned CPUs, and no word to Berth": ([zoned()], pinned(9), REJECTED),
    "CPUs that are not pinned": ([zoned()], a_pod(gpus=0, cpu="9"), None),
    "nor is a fraction of one": ([zoned()], pinned(9.5), None),
    "CPUs in one zone and GPUs in the other": (
        [
            zoned(pods={"x": {"pinned": {"cpu": [7, 0]}}, "y": [2, 3]}),
            pinned(7, name="x", on="node"),
            a_pod("y", 2, on="node"),
        ],
        pinned(2, 1),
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
    "a tally with room": ([tallied(gpus=(1, 2))], a_pod(gpus=2), None),
    "a tally without": ([tallied(gpus=(1, 1))], a_pod(gpus=2), REJECTED),
    "a tally of CPUs": ([tallied(cpus=(3, 3))], pinned(4), REJECTED),
    "a pod that the tally has counted": (
        [tallied(gpus=(0, 2)), replace(a_pod("x", 2, on="node"), since=50)],
        a_pod(gpus=2),
        None,
    ),
    "a pod that it has not": (
        [tallied(cpus=(8, 1)), replace(pinned(6, name="x", on="node"), since=50)],
        pinned(6),
        REJECTED,
    ),
}


@pytest.mark.parametrize(("objects", "pod", "expected"), CASES.values(), ids=CASES.keys())
def test_verdicts(objects, pod, expected):
    assert Stage(*objects).explain(pod).nodes[0].refusal is expected


def test_holds_count_and_bind_checks_a_pod_that_asks_nothing_of_berth():
    stage, pods = Stage(zoned()), [pinned(5, name=name) for name in "abc"]
    assert [stage.filter(pod).passed for pod in pods] == [None] * 3

    for pod in pods:
        stage.arrive(pod, "node")

    assert stage.answers() == {"c": f"node node: {REJECTED.text}"}


def test_the_links_are_those_of_the_zone_that_kubelet_picks():
    across = matrix(4, lambda one, other: "NV4" if abs(one - other) == 2 else None)
    pod = a_pod(gpus=2, nvlink="required")

    assert Stage(zoned("none", node={"topology": across})).schedule(pod) == ("node", (0, 2))
    assert Stage(zoned(node={"topology": across})).filter(pod).counts == {Refusal.NOT_LINKED: 1}


def test_preferred_goes_where_it_is_aligned_and_a_miss_of_required_is_reported():
    stage = Stage(zoned("none"), ONE_IN_EACH[0], zoned("none", "other"))
    wish = {"annotations": {"berth.dev/numa": "preferred"}}
    assert stage.explain(a_pod(gpus=2)).nodes[0].node == "node"
    assert stage.explain(a_pod(gpus=2, **wish)).nodes[0].node == "other"

    stage.schedule(a_pod("strict", 2, **REQUIRED))
    stage.add(zoned("none", "other", pods={"strict": [1, 2]}))
    stage.tick()

    assert "gave it 2" in stage.reports("NumaNotDelivered")["strict"]


def test_victims_are_taken_from_one_zone():
    ages = {0: 10, 1: 40, 2: 20, 3: 500}
    running = [job("", f"g{n}", on="node", using=[n], age=age) for n, age in ages.items()]
    town = Town(zoned(), *running, job("", "urgent", 2, priority=5)).run()

    assert "urgent" in town.running()
    assert set(town.victims()) in ({"g0", "g1"}, {"g2", "g3"})


def test_room_is_made_by_a_tally_too_but_is_used_only_once_it_shows():
    running = [job("", name, 2, on="node") for name in "ab"]
    town = Town(tallied(gpus=(0, 0)), *running, job("", "urgent", 2, priority=5)).run()
    assert len(town.victims()) == 1
    assert "urgent" not in town.running()

    town.add(tallied(gpus=(2, 0)))

    assert "urgent" in town.run().running()


@given(
    policy=st.sampled_from(["best-effort", "restricted", SINGLE]),
    steps=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 5), st.booleans()), max_size=12),
)
def test_predictions_agree_with_the_labs_kubelet(policy, steps):
    manifest = node_manifest(
        "node", 8, cpu="16", topology=bridged_pairs(8), annotations={POLICY: policy}
    )
    machine, stage = Machine(convert(manifest, NodeObject), {}), Stage()
    for number, (cpu, gpus, one_leaves) in enumerate(steps):
        if one_leaves and machine.grants:
            stage.delete(uid := min(machine.grants))
            del machine.grants[uid]
        seen = {"berth.dev/devices": encode_report(build_report(*machine.as_the_agent_finds_it()))}
        stage.add(a_node("node", 8, cpu="16", topology=bridged_pairs(8), annotations=seen))
        limits = {"cpu": str(cpu or 0.5), "memory": "1Gi"}
        asked = pod_manifest(f"p{number}", gpus, cpu=limits["cpu"], limits=limits)
        pod = replace(read_pod(asked), uid=f"p{number}", managed=True)
        verdict = stage.explain(pod).nodes[0]
        if verdict.refusal is REJECTED:
            with pytest.raises(AdmissionError):
                machine.admit(convert(asked, PodObject))
        elif verdict.refusal is None:
            machine.grants[pod.uid] = machine.admit(convert(asked, PodObject))
            assert machine.grants[pod.uid].gpus == indices_of(verdict.gpus)
            stage.add(replace(pod, node="node"))


def test_pods_that_the_agent_has_yet_to_see_are_replayed_in_the_order_they_were_bound():
    stage = Stage(zoned())
    for pod in (a_pod("c", 2), pinned(3, name="b"), pinned(6, name="a")):
        stage.add(pod)
        stage.arrive(pod, "node")
        stage.write_bindings()

    assert stage.filter(pinned(4, 1)).counts == {REJECTED: 1}


def test_an_earlier_pod_of_the_same_name_does_not_say_where_a_new_one_is():
    seen = {"x": {"pinned": {"cpu": [0, 6]}}, "y": [2, 3]}
    stage, new = Stage(zoned(pods=seen), a_pod("y", 2, on="node")), pinned(6, name="x")
    stage.add(new)
    stage.arrive(new, "node")
    stage.write_bindings()
    assert stage.filter(pinned(4, 1)).passed == []

    stage.tick(2)

    assert stage.explain(pinned(4, 1)).nodes[0].refusal is None
