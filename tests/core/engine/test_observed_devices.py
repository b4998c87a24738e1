"""What Berth does with the agent's report."""

from app.simulate.builders import bridged_pairs
from extender.model.gpu_links import indices_of
from extender.model.refusal import Refusal
from extender.state.actions import PatchGpuAnnotation
from tests.support.builders import (
    a_gang,
    a_node,
    a_pod,
    a_sharer,
    bound_sharers,
    node_with_agent,
    report,
    with_nic,
)
from tests.support.engine import EngineHarness

PAIRS = {"topology": bridged_pairs(4)}


def test_a_miss_corrects_the_index_and_the_record_and_is_counted_once():
    harness = EngineHarness(node_with_agent(gpus=4, node=PAIRS))
    assert [harness.schedule(a_pod(name))[1] for name in ("wrong", "right")] == [(0,), (1,)]

    for more in ({}, {"gone": [0]}):
        harness.add(node_with_agent(gpus=4, node=PAIRS, pods={"wrong": [3], "right": [1], **more}))
        harness.tick()

    assert [(each.pod.uid, indices_of(each.gpus)) for each in harness.take(PatchGpuAnnotation)] == [
        ("wrong", (3,))
    ]
    assert harness.event_messages("GpusCorrected") == {
        "wrong": "kubelet gave it GPU 3, and not 0 as predicted"
    }
    assert (harness.state.devices.hits, harness.state.devices.misses) == (1, 1)
    assert harness.filter(a_pod("pair", 2, nvlink="required")).counts == {Refusal.NOT_LINKED: 1}


def test_an_earlier_pod_of_the_same_name_is_not_taken_for_a_miss():
    harness = EngineHarness(node_with_agent(pods={"web-0": [1]}))
    harness.schedule(a_pod("web-0"))
    harness.tick(1)

    harness.add(node_with_agent(pods={"web-0": [0]}))
    harness.tick(2)

    assert (harness.state.devices.hits, harness.state.devices.misses) == (1, 0)


def test_another_schedulers_devices_are_observed_and_it_is_told_nothing():
    other = a_pod("other", on="node", schedulerName="other")
    harness = EngineHarness(node_with_agent(gpus=4, node=PAIRS, pods={"other": [3]}), other)
    harness.tick(3)

    assert not harness.state.outbox
    assert harness.schedule(a_pod("pair", 2, nvlink="required")) == ("node", (0, 1))


def test_a_required_pod_without_its_links_is_reported():
    harness = EngineHarness(node_with_agent(gpus=4, node=PAIRS))
    harness.schedule(a_pod("pair", 2, nvlink="required"))

    harness.add(node_with_agent(gpus=4, node=PAIRS, pods={"pair": [1, 2]}))
    harness.tick()

    assert (
        "GPUs 1,2, which are not connected" in harness.event_messages("LinksNotDelivered")["pair"]
    )


def test_with_a_dead_gpu_in_each_pair_singles_run_and_a_required_pair_waits():
    harness = EngineHarness(node_with_agent(gpus=4, node=PAIRS, dead=[0, 3]))

    assert harness.filter(a_pod("pair", 2, nvlink="required")).counts == {Refusal.NOT_LINKED: 1}
    assert [harness.schedule(a_pod(name))[1] for name in "ab"] == [(1,), (2,)]
    assert not harness.filter(a_pod("third")).any_passed


def test_a_faulty_gpu_that_kubelet_still_offers_is_avoided_until_a_pod_has_it():
    harness = EngineHarness(node_with_agent("a"), node_with_agent("b"))
    assert harness.filter(a_pod("early")).passed[0] == "a"

    harness.add(node_with_agent("a", faulty=[1]))

    assert not harness.holds
    assert "GPU 1 (GPU-1) is not used: it is hot" in harness.event_messages("UnhealthyGpu")["a"]
    assert harness.filter(a_pod()).counts == {Refusal.GPU_UNSAFE: 1}

    harness.add(a_pod("unlucky", on="a"), node_with_agent("a", faulty=[1], pods={"unlucky": [1]}))
    harness.tick()

    assert "it has GPU 1" in harness.event_messages("UnhealthyGpu")["unlucky"]
    assert "a" in harness.filter(a_pod("next")).passed


def test_excess_memory_is_reported_against_that_pod_alone():
    pods = [a_sharer("greedy", "12Gi"), a_sharer("modest", "12Gi")]
    node = node_with_agent(gpus=1, memoryUsedMiB={"greedy": 20480, "modest": 12288})
    harness = EngineHarness(node, *bound_sharers("node", x=pods))
    harness.tick()

    [(name, message)] = harness.event_messages("ShareExceeded").items()
    assert name == "greedy"
    assert "20480 MiB or more of a GPU, and its share is 12288 MiB" in message


def test_a_gang_that_spans_nodes_prefers_gpus_near_a_nic_and_a_small_one_stays_together():
    far = [a_node(f"far-{n}", 2, topology=with_nic(2, [])) for n in range(2)]
    near = [a_node(f"near-{n}", 2, topology=with_nic(2, [0])) for n in range(2)]
    wide, small = (
        EngineHarness(*far, *near, *a_gang("g", 2, 2)),
        EngineHarness(*near, *a_gang("g", 2)),
    )

    for harness in (wide, small):
        harness.tick()

    assert set(wide.holds.values()) == {"near-0", "near-1"}
    assert set(small.holds.values()) == {"near-0"}
    assert EngineHarness(*far, *near).filter(a_pod(gpus=2)).passed[0] == "far-0"


def test_the_death_of_a_nodes_only_gpu_is_told_to_it_and_to_the_sharers():
    seen = {"pods": {"kube-system/x": [0]}}
    harness = EngineHarness(
        node_with_agent(gpus=1, **seen), *bound_sharers("node", x=[a_sharer("p")])
    )

    harness.add(
        a_node(gpus=0, others={"nvidia.com/gpu": "0"}, annotations=report(1, dead=[0], **seen))
    )
    harness.tick(2)

    assert harness.event_messages("UnhealthyGpu").keys() == {"node", "p"}
