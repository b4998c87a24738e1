"""Shares of a GPU: where they go, and the life of the holder pods."""

import pytest
from msgspec.structs import replace

from app.simulate.builders import H100, bridged_pairs
from extender.engine.devices.holder_pods import suspend_sharing
from extender.engine.events import remove_pod
from extender.engine.verbs import bind as gate
from extender.model.pod import PodPhase
from extender.model.refusal import Refusal
from extender.state.actions import Bind
from extender.state.config import EvictionMode
from tests.support.builders import (
    SPREAD,
    a_holder_pod,
    a_node,
    a_pod,
    a_sharer,
    bound_sharers,
    node_with_agent,
)
from tests.support.engine import EngineHarness


def sharers(*amounts):
    return [a_sharer(f"s{number}", amount) for number, amount in enumerate(amounts)]


def holders(harness):
    return {uid for uid, pod in harness.state.store.pods.items() if pod.is_holder_pod}


PACKINGS = {
    "halves": ([0.5, 0.5, 0.5], [0, 0, 1]),
    "the fullest card with room": ([0.5, 0.7, 0.3, 0.5], [0, 1, 1, 0]),
    "sixteenths fill a card exactly": ([0.0625] * 17, [0] * 16 + [1]),
    "thirds of its memory do too": (["8Gi"] * 4, [0, 0, 0, 1]),
    "memory and fractions add up": (["12Gi", 0.25, "6Gi", "1"], [0, 0, 0, 1]),
    "all of a card": ([1, 0.001], [0, 1]),
}


@pytest.mark.parametrize(("amounts", "cards"), PACKINGS.values(), ids=PACKINGS.keys())
def test_shares_fill_gpus(amounts, cards):
    harness = EngineHarness(node_with_agent())

    assert [harness.schedule(pod)[1] for pod in sharers(*amounts)] == [(gpu,) for gpu in cards]
    assert len(holders(harness)) == 2


LINKED = {"nvlink": "required"}
VERDICTS = {
    "no agent": ([a_node()], a_sharer("p"), Refusal.CANNOT_SHARE),
    "replicas": (
        [node_with_agent(node={"labels": {"nvidia.com/gpu.replicas": "2"}})],
        a_sharer("p"),
        Refusal.CANNOT_SHARE,
    ),
    "no GPUs": ([a_node(gpus=0)], a_sharer("p"), Refusal.TOO_FEW_GPUS),
    "more cards than there are": ([node_with_agent()], a_sharer("p", 0.1, 3), Refusal.TOO_FEW_GPUS),
    "more memory than a card has": (
        [node_with_agent()],
        a_sharer("p", "25Gi"),
        Refusal.GPU_TOO_SMALL,
    ),
    "memory unknown": (
        [node_with_agent(memory_mib=0)],
        a_sharer("p", "1Gi"),
        Refusal.GPU_TOO_SMALL,
    ),
    "a fraction needs no size": ([node_with_agent(memory_mib=0)], a_sharer("p"), None),
    "room in all, but on no one card": (
        [node_with_agent(), *bound_sharers("node", x=sharers(0.6), y=[a_sharer("t", 0.6)])],
        a_sharer("p", 0.6),
        Refusal.NO_SHARE,
    ),
    "two shares are on two GPUs": (
        [node_with_agent(), a_pod("whole", on="node")],
        a_sharer("p", 0.1, 2),
        Refusal.NO_SHARE,
    ),
    "a holder needs a pod slot": (
        [node_with_agent(node={"others": {"pods": "1"}})],
        a_sharer("p"),
        Refusal.NO_SHARE,
    ),
    "a shared card is not whole": (
        [node_with_agent(), *bound_sharers("node", x=sharers(0.1))],
        a_pod(gpus=2),
        Refusal.GPUS_BUSY,
    ),
    "and is counted once": (
        [node_with_agent(), *bound_sharers("node", x=sharers(0.1, 0.1))],
        a_pod(),
        None,
    ),
    "links between any cards": (
        [node_with_agent(gpus=8, node={"product": H100})],
        a_sharer("p", 0.5, 2, **LINKED),
        None,
    ),
    "links between some": (
        [node_with_agent(gpus=4, node={"topology": bridged_pairs(4)})],
        a_sharer("p", 0.5, 2, **LINKED),
        Refusal.NOT_LINKED,
    ),
    "nobody joins an unhealthy card": (
        [
            node_with_agent(gpus=1, faulty=[0], pods={"kube-system/x": [0]}),
            *bound_sharers("node", x=sharers(0.1)),
        ],
        a_sharer("p"),
        Refusal.NO_SHARE,
    ),
}


@pytest.mark.parametrize(("objects", "pod", "expected"), VERDICTS.values(), ids=VERDICTS.keys())
def test_verdicts(objects, pod, expected):
    assert EngineHarness(*objects).explain(pod).nodes[0].refusal is expected


def test_a_sharer_prefers_a_gpu_in_use_unless_it_spreads():
    harness = EngineHarness(
        node_with_agent("a"), node_with_agent("b"), *bound_sharers("b", x=sharers(0.5))
    )

    assert harness.filter(a_sharer("packs")).passed == ["b", "a"]
    assert harness.filter(a_sharer("spreads", annotations=SPREAD)).passed == ["a", "b"]


def test_holds_alone_keep_a_seventeenth_half_off_eight_gpus():
    harness, pods = EngineHarness(node_with_agent(gpus=8)), sharers(*[0.5] * 17)

    assert [len(harness.filter(pod).passed) for pod in pods] == [1] * 16 + [0]
    for pod in reversed(pods[:16]):
        harness.bind(pod)
    written = harness.write_bindings()

    assert sorted(gpus for _, gpus in written.values()) == sorted([(n,) for n in range(8)] * 2)
    assert len(holders(harness)) == 8


def test_a_gang_of_sharers_starts_whole_or_not_at_all():
    members = [a_sharer(f"m{n}", 0.5, gang=("g", 3)) for n in range(3)]
    harness = EngineHarness(node_with_agent(), a_pod("whole", on="node"), *members)
    harness.tick()
    assert not harness.holds
    assert "room for 2 of the 3 members with a share" in harness.explain(members[0]).summary

    harness.delete("whole")
    harness.tick()
    harness.bind_holds()

    assert len(holders(harness)) == 2
    assert not harness.state.store.pending


def test_a_holder_pod_goes_with_its_last_sharer_and_its_gpu_is_free_only_then():
    harness = EngineHarness(node_with_agent(gpus=1), *bound_sharers("node", x=sharers(0.5, 0.5)))
    harness.delete("s0")
    assert not harness.deleted_holder_pods()

    harness.add(replace(harness.state.store.pods["s1"], phase=PodPhase.SUCCEEDED))

    assert harness.deleted_holder_pods() == {"x"}
    assert harness.filter(a_pod()).passed == harness.filter(a_sharer("late")).passed == []
    harness.tick(5)
    assert harness.deleted_holder_pods() == {"x"}
    harness.delete("x")
    harness.tick()
    assert harness.holds


def test_after_a_restart_a_holder_pod_is_adopted_and_an_idle_one_goes_unless_it_is_young():
    idle = [a_holder_pod("old", "node"), a_holder_pod("young", "node", since=995)]
    harness = EngineHarness(
        *reversed(bound_sharers("node", x=sharers(0.5))), *idle, node_with_agent(gpus=3)
    )
    harness.tick()

    assert harness.deleted_holder_pods() == {"old"}
    assert harness.schedule(a_sharer("next")) == ("node", (0,))
    harness.tick(10)
    assert harness.deleted_holder_pods() == {"old", "young"}


def test_a_bind_that_fails_gives_its_new_gpu_back():
    harness, pod = EngineHarness(node_with_agent()), a_sharer("p")
    harness.bind(pod, harness.filter(pod).passed[0])
    [name] = harness.take(Bind)[0].bindings[0].holder_pods
    harness.add(a_holder_pod(name, "node", since=1000))

    gate.bind_failed(harness.state, "p", "refused", harness.now, penalize=True)

    assert harness.deleted_holder_pods() == {name}


@pytest.mark.parametrize("change", [None, {"terminating": True}, {"phase": PodPhase.FAILED}])
def test_losing_a_holder_pod_evicts_its_sharers_and_no_others(change):
    harness = EngineHarness(
        node_with_agent(gpus=3),
        *bound_sharers("node", x=sharers(0.3, 0.3), y=[a_sharer("safe", 1)]),
    )
    harness.add(replace(a_holder_pod("x", "node"), **change)) if change else harness.delete("x")

    harness.tick()

    assert {uid: each.reason for uid, each in harness.evictions().items()} == {
        "s0": "HolderLost",
        "s1": "HolderLost",
    }


def test_while_a_lost_gpus_sharer_stays_kubelet_is_not_asked_for_a_gpu():
    harness = EngineHarness(
        node_with_agent(), *bound_sharers("node", x=sharers(0.3)), evictions=EvictionMode.DISABLED
    )
    harness.delete("x")
    harness.tick()

    assert "not evicted" in harness.event_messages("HolderLost")["s0"]
    assert harness.filter(a_pod()).counts == {Refusal.GPU_UNSAFE: 1}
    assert harness.filter(a_sharer("p")).counts == {Refusal.GPU_UNSAFE: 1}


def test_a_node_whose_agent_is_silent_takes_no_sharers_for_a_while():
    harness = EngineHarness(node_with_agent(), a_sharer("p"))
    suspend_sharing(harness.state, "node", harness.now)
    assert harness.filter(a_sharer("p")).counts == {Refusal.CANNOT_SHARE: 1}

    harness.tick(120)
    harness.tick()

    assert harness.holds == {"p": "node"}


def test_kube_scheduler_may_not_preempt_a_holder_pod():
    harness = EngineHarness(node_with_agent(gpus=1), *bound_sharers("node", x=sharers(0.5)))

    assert harness.preempt(a_pod(priority=2_000_002_000), node=["x"]) == {}


def test_a_holder_pod_that_kubelet_gives_another_gpu_no_longer_guards_its_sharers():
    holder_pod, sharer = bound_sharers("node", x=sharers(0.5))
    on_its_card = node_with_agent(pods={"kube-system/x": [0]})
    harness = EngineHarness(on_its_card, holder_pod, replace(sharer, gpu_uuids=("GPU-0",)))
    harness.tick()
    assert not harness.evicted()

    harness.add(node_with_agent(pods={"kube-system/x": [1]}))
    harness.tick()

    assert (harness.evicted(), harness.deleted_holder_pods()) == ({"s0"}, {"x"})


def test_no_holder_pod_is_created_under_a_name_that_the_report_still_has():
    holder_pod, sharer = bound_sharers("node", x=sharers(0.5))
    pods = [a_sharer(name, 0.25) for name in "pq"]
    harness = EngineHarness(node_with_agent(pods={"kube-system/x": [3]}), holder_pod, sharer)
    for pod in pods:
        harness.filter(pod)
        assert harness.state.index.holds[pod.uid].shared_gpus == ("x",)
    for each in (sharer, holder_pod):
        remove_pod(harness.state, each.uid, harness.now)

    for pod in pods:
        harness.bind(pod, "node")

    names = [each.holder_pods for bind in harness.take(Bind) for each in bind.bindings]
    assert len(names) == 2
    assert names[0] == names[1] != ("x",)


def upgrading(state):
    labels = {"nvidia.com/gpu-driver-upgrade-state": state}
    return node_with_agent(node={"labels": labels, "unschedulable": True})


def test_a_driver_upgrade_evicts_the_sharers_frees_their_holder_pod_and_takes_no_more():
    running = bound_sharers("node", x=sharers(0.3, 0.3))
    harness = EngineHarness(upgrading("pod-deletion-required"), *running, a_pod("whole", on="node"))

    harness.tick()

    assert {uid: each.reason for uid, each in harness.evictions().items()} == {
        "s0": "DriverUpgrade",
        "s1": "DriverUpgrade",
    }
    tolerant = a_sharer("p", 0.1, tolerations=[{"operator": "Exists"}])
    assert harness.filter(tolerant).counts == {Refusal.DRIVER_UPGRADE: 1}
    assert not harness.deleted_holder_pods()
    harness.delete("s0", "s1")
    assert harness.deleted_holder_pods() == {"x"}


@pytest.mark.parametrize(
    "state", ["", "upgrade-required", "wait-for-jobs-required", "upgrade-failed"]
)
def test_no_other_state_of_a_cordoned_node_evicts_a_sharer(state):
    harness = EngineHarness(upgrading(state), *bound_sharers("node", x=sharers(0.3)))

    harness.tick()

    assert not harness.evicted()
