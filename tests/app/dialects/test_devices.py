"""Other vendors' GPUs, shares, reports and zones, read from a snapshot."""

import pytest

from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from extender.model.refusal import Refusal
from tests.support.builders import a_node, report, share, zones_manifest
from tests.support.loading import allocated, refusal


@pytest.mark.parametrize(("resources", "milli"), [((), 0), (["amd.com/gpu"], 2000)])
def test_another_vendors_gpus_count_once_they_are_named(load, resources, milli):
    pod = pod_manifest("p", 0, limits={"amd.com/gpu": "2"}, nodeName="a")
    node = node_manifest("a", 0, others={"amd.com/gpu": "8"})

    assert allocated(load(node, pod, queue_manifest("default"), gpuResources=resources)) == milli


@pytest.mark.parametrize("recorded", [True, False])
def test_sharers_written_by_hand_get_gpus_without_an_agent(load, recorded):
    running = [
        pod_manifest(
            f"p{n}", 0, nodeName="a", annotations=share(0.6) | {"berth.dev/gpus": str(n) * recorded}
        )
        for n in range(2)
    ]
    waiting = [
        pod_manifest(name, 0, annotations=share(size))
        for name, size in (("big", 0.6), ("small", 0.4))
    ]

    state = load(node_manifest("a", 2), *running, *waiting)

    assert (refusal(state, "big"), refusal(state, "small")) == (Refusal.NO_SHARE, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "not used: Input data was truncated"),
        ('{"version": 2}', "it has version 2"),
        ('{"version": 1, "gpus": [{"uuid": "a,b"}]}', "$.gpus[0].uuid"),
        ('{"version": 1, "pods": {"a/b": {"gpus": [99999999999]}}}', "$.pods"),
    ],
)
def test_a_damaged_report_is_named_and_the_node_still_counts(text, words):
    node = a_node(annotations={"berth.dev/devices": text})

    assert words in node.error
    assert (node.gpus, node.can_share) == (8, False)


def test_zones_come_from_the_agent_if_it_knows_the_policy(load):
    def policy(annotations, zones):
        node = load(zones, node_manifest("a", 4, annotations=annotations)).index.nodes["a"]
        return node.error or node.zones.policy

    zones = zones_manifest("a", "restricted")
    old = zones | {"attributes": [], "topologyPolicies": ["SingleNUMANodePodLevel"]}

    assert policy(report(4, policy="none"), zones) == "none"
    assert policy(report(4, numa={"cpus": [8, 8]}), zones) == "restricted"
    assert policy({}, old) == "single-numa-node"
    assert "topologyManagerPolicy is 'strict'" in policy({}, zones_manifest("a", "strict"))
