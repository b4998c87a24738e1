"""How much of an agent's report Berth believes."""

import json

import pytest
from msgspec.structs import replace

from app.dialects.core.nodes import NodeExtras, read_node
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject
from app.simulate.builders import node_manifest
from extender.model.numa import ZoneAvailability
from tests.support.builders import a_node, a_sharer, bound_sharers, report
from tests.support.engine import EngineHarness


def booted(boot_id, **reported):
    manifest = node_manifest("node", 2, annotations=report(2, **reported))
    manifest["status"]["nodeInfo"] = {"bootID": boot_id}
    return read_node(convert(manifest, NodeObject))


@pytest.mark.parametrize(
    ("of_node", "reported"), [("a", {"bootID": "a"}), ("a", {}), ("", {"bootID": "a"})]
)
def test_a_report_counts_unless_it_is_known_to_be_of_another_boot(of_node, reported):
    node = booted(of_node, pods={"x": [1]}, **reported)

    assert (node.can_share, node.observed["default/x"].gpus, node.error) == (True, 2, "")


def test_a_report_does_not_outlive_the_nodes_restart():
    said = {"pods": {"x": [1]}, "dead": [0], "policy": "restricted", "memoryLimiter": "driver"}

    node = booted("b", bootID="a", cdi=True, **said)

    assert (node.can_share, node.observed, node.gpu_devices, node.zones) == (False, {}, (), None)
    assert (node.gpus, node.device_prefix, node.memory_limiter) == (2, "", "")
    assert node.error == "its agent has not reported since the node restarted"


def test_a_restart_neither_evicts_sharers_nor_charges_them_more():
    def sharers_stay_on(node):
        harness.add(node)
        harness.wait(120)
        assert (harness.evicted(), harness.deleted_holder_pods()) == (set(), set())
        assert sharer.shape.share.milli(node.kind.memory_mib) == 250

    seen = {"pods": {"kube-system/x": [0]}}
    holder_pod, sharer = bound_sharers("node", x=[a_sharer("s", "6Gi")])
    sharer = replace(sharer, gpu_uuids=("GPU-0",))
    harness = EngineHarness(booted("a", bootID="a", **seen), holder_pod, sharer)

    sharers_stay_on(booted("b", bootID="a", **seen))
    sharers_stay_on(booted("b", bootID="b", dead=[0, 1]))
    sharers_stay_on(booted("b", bootID="b", **seen))


@pytest.mark.parametrize(
    ("numa", "expected"),
    [
        ({"policy": "restricted"}, "restricted"),
        ({"policy": "restricted", "scopeUnknown": True}, "single-numa-node"),
        ({}, "single-numa-node"),
    ],
)
def test_a_node_resource_topology_stands_in_for_what_the_agent_does_not_know(numa, expected):
    zones = booted("", policy="single-numa-node").zones
    said = json.dumps({"version": 1, "numa": {"cpus": [8, 8], **numa}})
    source = convert(node_manifest("node", annotations={"berth.dev/devices": said}), NodeObject)

    node = read_node(source, "", NodeExtras(zones=(zones, ZoneAvailability(zones.allocatable, 0))))

    assert node.zones.policy == expected


@pytest.mark.parametrize(
    ("strategy", "stated", "expected"),
    [("mps", "false", False), ("time-slicing", "true", True), ("mps", "no", True)],
)
def test_a_label_says_whether_the_plugin_allows_several_replicas(strategy, stated, expected):
    labels = {"nvidia.com/gpu.sharing-strategy": strategy, "berth.dev/one-replica": stated}

    node = a_node(labels=labels)

    assert (node.one_replica, "use true or false" in node.error) == (expected, stated == "no")
