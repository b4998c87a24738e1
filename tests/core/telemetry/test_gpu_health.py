"""GPU health by the GPU: which block their node, how they are named, and what counts as free."""

import pytest
from msgspec.structs import replace

from app.dialects.core.nodes import read_node
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject
from app.dialects.gpus.dcgm import health_policy
from app.settings.telemetry import TelemetrySettings
from app.simulate.builders import node_manifest
from extender.diagnosis.diagnose import diagnose
from extender.diagnosis.gpu_summary import summarize_gpus
from extender.diagnosis.messages.gpu_health import gpus_in_use_notes
from extender.engine.metric_events import put_poll
from extender.model.gpu_health import reported_unhealthy, withdrawn_uuids
from extender.model.gpus import GpuId, GpuKind
from extender.model.resources import GPU
from extender.telemetry.gpu_health import nodes_without_reading, unhealthy_gpus
from extender.telemetry.readings import Poll
from tests.support.builders import (
    a_gang,
    a_node,
    a_pod,
    a_queue,
    a_sharer,
    bound_sharers,
    node_with_agent,
    report,
)
from tests.support.telemetry import TelemetryHarness, a_policy, evicting, policy_pod, rule

XID, HEAT = "berth_gpu_xid", "berth_gpu_temperature"
THIRD, REST = GpuId(3, "GPU-3"), GpuId()


class Fleet(TelemetryHarness):
    def __init__(self, *objects, **settings):
        policy = health_policy(TelemetrySettings(gpuHealth=settings))
        super().__init__(*objects, policy)
        for metric in policy.metrics:
            self.poll(metric, **{name: 0 for name in self.state.index.nodes if name != "unread"})

    def report(self, metric, by_gpu, node="a"):
        size = len(by_gpu)
        poll = Poll([node] * size, list(by_gpu.values()), [0] * size, None, list(by_gpu))
        put_poll(self.state, metric, poll, self.now, self.now)

    def unhealthy(self):
        return list(map(str, unhealthy_gpus(self.state.telemetry, self.state.index, self.now)))

    def totals(self):
        totals = summarize_gpus(self.state.index).totals()
        return {state: milli / 1000 for state, milli in totals.items() if milli}


def node_offering(gpus, name="a", **details):
    """A node with eight GPUs, whose status has so many as allocatable."""
    manifest = node_manifest(name, **details)
    manifest["status"]["allocatable"]["nvidia.com/gpu"] = str(gpus)
    return read_node(convert(manifest, NodeObject))


def with_agent(name="a", dead=(), **reported):
    return node_offering(8 - len(dead), name, annotations=report(8, dead=dead, **reported))


def also_sliced(node):
    return replace(node, kind=GpuKind("", 0, ((GPU, 1000), ("nvidia.com/mig-1g.5gb", 142))))


BLOCKS = {
    "it is still offered": (with_agent(), {THIRD: 79}, True),
    "it is withdrawn": (with_agent(dead=[3]), {THIRD: 79}, False),
    "the UUID decides": (with_agent(dead=[3]), {GpuId(5, "GPU-3"): 79}, False),
    "another is withdrawn": (with_agent(dead=[2]), {THIRD: 79}, True),
    "a second is offered": (with_agent(dead=[3]), {THIRD: 79, GpuId(4, "GPU-4"): 48}, True),
    "an index is no proof": (with_agent(dead=[3]), {GpuId(3): 79}, True),
    "a series names no GPU": (with_agent(dead=[3]), {THIRD: 79, REST: 48}, True),
    "the agent does not know it": (with_agent(dead=[3]), {GpuId(3, "GPU-x"): 79}, True),
    "without the agent, 7 of 8 is no proof": (node_offering(7), {THIRD: 79}, True),
    "the report is older than the status": (
        node_offering(8, annotations=report(8, dead=[3])),
        {THIRD: 79},
        True,
    ),
    "it may be offered as slices": (also_sliced(with_agent(dead=[3])), {THIRD: 79}, True),
}


@pytest.mark.parametrize(("node", "xids", "blocks"), BLOCKS.values(), ids=BLOCKS)
def test_a_sick_gpu_blocks_its_node_unless_it_is_known_to_be_withdrawn(node, xids, blocks):
    fleet = Fleet(node)

    fleet.report(XID, {REST: 0} | xids)

    assert fleet.blocked(a_pod()) == "a" * blocks
    assert fleet.summary("gpu-health").errors == frozenset()


def test_a_sick_gpu_that_is_offered_again_blocks_its_node_before_the_next_poll():
    fleet = Fleet(with_agent(dead=[3]))
    fleet.report(HEAT, {THIRD: 99, REST: 60})
    fleet.tick()
    assert fleet.blocked(a_pod()) == ""

    fleet.add(with_agent())
    fleet.tick()

    assert fleet.blocked(a_pod()) == "a"
    assert "is 99 on GPU 3 (GPU-3)" in fleet.event_messages("SickNode")["a"]


def test_a_node_is_used_again_once_its_sick_gpu_has_been_withdrawn_for_the_cool_down():
    fleet = Fleet(with_agent(), clearSeconds=5)
    fleet.report(XID, {THIRD: 79, REST: 0})

    fleet.add(with_agent(dead=[3]))
    fleet.wait(6)
    fleet.report(XID, {THIRD: 79, REST: 0})

    assert fleet.blocked(a_pod()) == ""


def test_a_policy_still_evicts_for_a_withdrawn_gpu():
    policy = a_policy(deschedule=evicting(rule(XID, ">")))
    fleet = Fleet(with_agent(dead=[3]), policy, policy_pod(on="a"))

    fleet.report(XID, {THIRD: 79, REST: 0})

    assert fleet.summary().nodes["descheduled"] == 1


def test_each_unhealthy_gpu_is_named_once_with_all_its_causes():
    fleet = Fleet(with_agent(dead=[3], faulty=[1]), a_node("b"), a_node("c"))

    fleet.report(XID, {GpuId(7, "GPU-3"): 79, REST: 0})
    fleet.report(HEAT, {THIRD: 99, GpuId(4, "GPU-4"): 83, REST: 60})
    fleet.report(HEAT, {GpuId(2, "GPU-b"): 90}, "b")
    fleet.report(HEAT, {GpuId(2, "GPU-b"): 83}, "b")
    fleet.poll(XID, c=48)

    assert fleet.unhealthy() == [
        "GPU 1 (GPU-1) of node a is unhealthy: it is hot",
        "GPU 3 (GPU-3) of node a is unhealthy:"
        " it has reported Xid 79; it is at 99 °C; kubelet no longer offers it",
        "GPU 2 (GPU-b) of node b is unhealthy: it is at 83 °C",
        "a GPU of node c is unhealthy: it has reported Xid 48",
    ]


def test_a_gpu_that_recovers_is_named_no_longer():
    fleet = Fleet(with_agent(faulty=[1]), clearSeconds=5)
    fleet.report(HEAT, {THIRD: 99, REST: 60})

    fleet.add(with_agent())
    fleet.report(HEAT, {REST: 60})
    assert fleet.unhealthy() == [
        "a GPU of node a is unhealthy: its readings have yet to be good for 5 s"
    ]
    fleet.wait(6)
    fleet.report(HEAT, {REST: 60})

    assert (fleet.unhealthy(), fleet.totals()) == ([], {"free": 8})


OTHER_VENDOR = GpuKind("", 0, (("amd.com/gpu", 1000),))
UNREAD = {
    "a GPU node": (a_node("unread"), "Pass", True),
    "no GPUs": (a_node("unread", 0), "Block", False),
    "down": (replace(a_node("unread"), down=True), "Pass", False),
    **{
        f"another vendor, {mode}": (
            replace(a_node("unread"), kind=OTHER_VENDOR, allocatable={"amd.com/gpu": 8}),
            mode,
            mode == "Block",
        )
        for mode in ("Pass", "Block")
    },
}


@pytest.mark.parametrize(("node", "mode", "listed"), UNREAD.values(), ids=UNREAD)
def test_a_node_that_should_have_readings_and_has_none_is_listed(node, mode, listed):
    state = Fleet(a_node("a"), node, onUnknown=mode).state

    assert nodes_without_reading(state.telemetry, state.index) == ["unread"] * listed


def on_a_closed_gpu():
    pods = bound_sharers("a", card=[a_sharer("s", 0.25)])
    return [with_agent(faulty=[0], pods={"kube-system/card": [0]}), *pods]


FREE = {
    "a faulty GPU is free": ([with_agent(faulty=[1])], 0, {"unavailable": 8}),
    "a faulty GPU is in use": (
        [with_agent(faulty=[1], pods={"pod": [1]}), a_pod(on="a")],
        0,
        {"allocated": 1, "free": 7},
    ),
    "a faulty GPU is shared": (
        on_a_closed_gpu(),
        0,
        {"allocated": 0.25, "free": 7, "unavailable": 0.75},
    ),
    "an unsafe node still has room on a shared GPU": (
        [with_agent(faulty=[1]), *bound_sharers("a", card=[a_sharer("s", 0.25)])],
        0,
        {"allocated": 0.25, "free": 0.75, "unavailable": 7},
    ),
    "a sick GPU": ([with_agent(), a_pod(on="a")], 79, {"allocated": 1, "unavailable": 7}),
    "a sick GPU is withdrawn": ([with_agent(dead=[3])], 79, {"free": 7}),
    "no reading blocks a node": ([a_node("a"), a_node("unread")], 0, {"free": 8, "unavailable": 8}),
}


@pytest.mark.parametrize(("objects", "xid", "expected"), FREE.values(), ids=FREE)
def test_gpus_that_are_refused_to_all_are_neither_free_nor_divided(objects, xid, expected):
    fleet = Fleet(*objects, a_queue("default"), onUnknown="Block")

    fleet.report(XID, {THIRD: xid, REST: 0})
    fleet.state.fair_share.refresh()

    assert fleet.totals() == expected
    supply = expected.get("allocated", 0) + expected.get("free", 0)
    assert fleet.state.fair_share.totals[0] == supply * 1000


def test_a_waiting_job_is_told_of_the_withdrawn_gpu_that_it_lacks():
    fleet = Fleet(with_agent(dead=[3]), a_node("small", 2), pod := a_pod(gpus=8))
    fleet.report(XID, {THIRD: 79}, "small")

    found = diagnose(fleet.state, pod, fleet.now)

    assert found.notes == ["GPU 3 (GPU-3) of node a is unhealthy: kubelet no longer offers it"]
    assert found.suggestions[1].text == "ask an operator to repair the withdrawn GPUs of node a"
    assert fleet.state.index.nodes["a"].gpus == 7


def excluding_one(allocatable, **reported):
    """A node with four cards, of which the device plugin leaves out the last."""
    manifest = node_manifest("a", 3, annotations=report(4, **reported))
    manifest["status"]["allocatable"]["nvidia.com/gpu"] = str(allocatable)
    manifest["status"]["capacity"] = manifest["status"]["capacity"] | {"nvidia.com/gpu": "3"}
    return read_node(convert(manifest, NodeObject))


EXCLUDED = {
    "healthy": (excluding_one(3, dead=[3]), []),
    "faulty too": (excluding_one(3, dead=[3], faulty=[3]), ["it is hot"]),
    "another is withdrawn": (excluding_one(2, dead=[0, 3]), ["kubelet no longer offers 1 of 3"]),
    "for a known fault": (excluding_one(2, dead=[0, 3], faulty=[0]), ["it is hot"]),
}


@pytest.mark.parametrize(("node", "causes"), EXCLUDED.values(), ids=EXCLUDED.keys())
def test_a_gpu_is_not_unhealthy_for_being_left_out_by_the_plugin(node, causes):
    assert [each.cause for each in reported_unhealthy(node)] == causes
    assert "GPU-3" in withdrawn_uuids(node), "its readings block no other GPU"


@pytest.mark.parametrize(("gpus", "repairs"), [(3, True), (4, False)])
def test_a_repair_does_not_bring_back_an_excluded_gpu(gpus, repairs):
    fleet = Fleet(excluding_one(2, dead=[0, 3]), pod := a_pod(gpus=gpus))
    fleet.report(XID, {REST: 0})

    texts = [each.text for each in diagnose(fleet.state, pod, fleet.now).suggestions]

    assert ("ask an operator to repair the withdrawn GPUs of node a" in texts) == repairs


def test_a_sharer_is_told_why_a_nodes_agent_refuses_it():
    node = a_node("a", annotations=report(8, cannotShare="the spec is by index"))
    fleet = Fleet(node, pod := a_sharer("s"))
    fleet.report(XID, {REST: 0})

    found = diagnose(fleet.state, pod, fleet.now)

    assert (
        found.suggestions[0].text
        == "ask an operator to let node a share GPUs (the spec is by index)"
    )


def test_without_the_agent_a_withdrawn_gpu_is_counted():
    fleet = Fleet(node_offering(7), pod := a_pod(gpus=8))

    assert diagnose(fleet.state, pod, fleet.now).notes == [
        "a GPU of node a is unhealthy: kubelet no longer offers 1 of 8"
    ]


def test_the_best_node_has_no_gpus_that_are_refused_to_all():
    busy = [a_pod("x", 5, on="a"), a_pod("y", 7, on="b")]
    fleet = Fleet(a_node("a"), a_node("b"), *busy, pod := a_pod(gpus=4))

    fleet.report(XID, {THIRD: 79})

    assert diagnose(fleet.state, pod, fleet.now).sentence.endswith("the best node has 1")


def test_a_cordoned_node_whose_gpus_are_refused_has_no_room():
    cordoned = node_with_agent("a", 8, faulty=[1], node={"unschedulable": True})
    fleet = Fleet(cordoned, a_node("b"), a_pod("full", 8, on="b"), pod := a_pod())

    assert diagnose(fleet.state, pod, fleet.now).sentence.endswith("has 0")


def test_any_member_of_a_gang_is_told_of_the_gpu_that_died_under_another():
    gang = [replace(each, node=node) for each, node in zip(a_gang("job", 2, 2), "ba", strict=True)]
    seen = {"job-1": [2, 3], "other": [0]}
    other, guessed = a_pod("other", on="a"), a_pod("guessed", on="c")
    fleet = Fleet(with_agent(dead=[3], pods=seen), a_node("b"), a_node("c"), *gang, other, guessed)
    fleet.report(XID, {THIRD: 48}, "c")

    def notes(pod):
        return gpus_in_use_notes(fleet.state, [pod], fleet.now)

    assert notes(gang[0]) == [
        "GPU 3 (GPU-3) of node a is unhealthy: kubelet no longer offers it;"
        " pod default/job-1 has it"
    ]
    assert notes(other) == []
    assert notes(guessed)[0].endswith("Xid 48; pod default/guessed may have it")
