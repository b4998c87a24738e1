"""Claims, slices, reports and zones, read from a snapshot."""

import json

import pytest

from app.runtime.runtime import Runtime
from app.settings import Settings
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from app.snapshot.backend import SnapshotBackend
from extender.diagnosis.node_verdicts import node_verdicts
from extender.index.node_names import OfferedNodes
from extender.model.refusal import Refusal
from extender.queues.status import QueueStatuses
from tests.support.builders import a_node, report, share, zones_manifest
from tests.support.dra import (
    DRIVER,
    claim,
    claiming,
    device_class,
    exactly,
    resource_slice,
    template,
)


@pytest.fixture
def load(tmp_path):
    def load(*items, **settings):
        (tmp_path / "snapshot").write_text(json.dumps(items))
        runtime = Runtime(Settings(**settings))
        SnapshotBackend(runtime, tmp_path / "snapshot")
        return runtime.scheduler._state

    return load


def refusal(state, name):
    pod, offer = state.store.named("default", name), OfferedNodes(state.index.node_names.all_rows)
    return node_verdicts(state, pod, offer, 0).nodes[0].refusal


def allocated(state):
    return QueueStatuses(state.fair_share).of("default").allocated["gpu"]


def given(number, to="p"):
    results = [{"request": "gpus", "driver": DRIVER, "device": f"gpu-{n}"} for n in range(number)]
    return {"allocation": {"devices": {"results": results}}, "reservedFor": [{"name": to}]}


CLASSES = [device_class("fast"), device_class("small", " && x.type == 'mig'")]
OPTIONS = [
    {"name": name, "deviceClassName": DRIVER, "count": n} for name, n in (("a", 3), ("b", 1))
]
CLAIMS = {
    "a count": (claim("c", exactly(2)), 2000),
    "v1beta1": (claim("c", {"name": "gpus", "deviceClassName": DRIVER}), 1000),
    "all, once allocated": (claim("c", exactly(None, allocationMode="All"), **given(4)), 4000),
    "the first choice": (claim("c", {"name": "gpus", "firstAvailable": OPTIONS}), 3000),
    "a class of one's own": (claim("c", exactly(2, "fast")), 2000),
    "slices, at the node's mean": (claim("c", exactly(1, "mig.nvidia.com")), 285),
    "a class of slices": (claim("c", exactly(1, "small")), 285),
    "another kind of device": (claim("c", exactly(2, "nic.example.com")), 0),
    "for monitoring": (claim("c", exactly(2, adminAccess=True)), 0),
    "shared, and charged to another": (claim("c", exactly(2), **given(2, to="other")), 0),
}


@pytest.mark.parametrize(("item", "milli"), CLAIMS.values(), ids=CLAIMS.keys())
def test_what_a_claim_is_charged(load, item, milli):
    offered = resource_slice("a", 4, profiles=["1g.5gb", "3g.20gb"])
    pod = claiming("p", claim="c", nodeName="a")

    assert (
        allocated(
            load(pod, item, offered, node_manifest("a", 0), queue_manifest("default"), *CLASSES)
        )
        == milli
    )


def test_claimed_gpus_fill_a_node_and_are_not_the_plugins(load):
    slices = [resource_slice("a", 8, generation=1), resource_slice("a", 2, generation=2)]
    pods = [claiming(name, template="two") for name in ("p", "waits")]
    pods[0]["spec"]["nodeName"] = "a"
    others = [pod_manifest("plugin"), claiming("mixed", template="two", annotations=share(0.5))]

    state = load(node_manifest("a", 0), *slices, template("two", 2), *pods, *others)

    assert state.index.nodes["a"].kind.model == "Tesla-T4"
    assert (refusal(state, "waits"), refusal(state, "plugin")) == (
        Refusal.GPUS_BUSY,
        Refusal.TOO_FEW_GPUS,
    )
    assert "cannot be mixed with a claim" in state.store.named("default", "mixed").error


def test_a_claim_that_is_not_there_is_awaited_and_a_kind_that_is_not_is_named(load):
    pod, node = claiming("p", claim="absent"), node_manifest("a")

    awaits = load(node, pod, claim("other", exactly())).store.named("default", "p").gang.blocked_by

    assert (
        awaits.text
        == "the pod's resource claims are not known yet: ResourceClaim absent is not there"
    )
    assert "are not counted" in load(node, pod).store.named("default", "p").warning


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
