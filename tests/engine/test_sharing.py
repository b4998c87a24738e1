"""Shares of a card: where they go, and the life of the holders."""

import pytest
from msgspec.structs import replace

from app.lab.builders import H100, bridged_pairs
from extender.engine import gate
from extender.engine.actions import Bind
from extender.engine.config import EvictionMode
from extender.engine.holders import mute
from extender.model.pod import Phase
from extender.model.refusal import Refusal
from tests.builders import SPREAD, a_holder, a_node, a_pod, a_sharer, seated, watched
from tests.engine.stage import Stage


def sharers(*amounts):
    return [a_sharer(f"s{number}", amount) for number, amount in enumerate(amounts)]


def holders(stage):
    return {uid for uid, pod in stage.engine.roster.pods.items() if pod.is_holder}


PACKINGS = {
    "halves": ([0.5, 0.5, 0.5], [0, 0, 1]),
    "the fullest card with room": ([0.5, 0.7, 0.3, 0.5], [0, 1, 1, 0]),
    "sixteenths fill a card exactly": ([0.0625] * 17, [0] * 16 + [1]),
    "thirds of its memory do too": (["8Gi"] * 4, [0, 0, 0, 1]),
    "memory and fractions add up": (["12Gi", 0.25, "6Gi", "1"], [0, 0, 0, 1]),
    "all of a card": ([1, 0.001], [0, 1]),
}


@pytest.mark.parametrize(("amounts", "cards"), PACKINGS.values(), ids=PACKINGS.keys())
def test_shares_fill_cards(amounts, cards):
    stage = Stage(watched())

    assert [stage.schedule(pod)[1] for pod in sharers(*amounts)] == [(card,) for card in cards]
    assert len(holders(stage)) == 2


LINKED = {"nvlink": "required"}
VERDICTS = {
    "no agent": ([a_node()], a_sharer("p"), Refusal.CANNOT_SHARE),
    "replicas": (
        [watched(node={"labels": {"nvidia.com/gpu.replicas": "2"}})],
        a_sharer("p"),
        Refusal.CANNOT_SHARE,
    ),
    "no GPUs": ([a_node(gpus=0)], a_sharer("p"), Refusal.TOO_FEW_GPUS),
    "more cards than there are": ([watched()], a_sharer("p", 0.1, 3), Refusal.TOO_FEW_GPUS),
    "more memory than a card has": ([watched()], a_sharer("p", "25Gi"), Refusal.GPU_TOO_SMALL),
    "memory unknown": ([watched(memory_mib=0)], a_sharer("p", "1Gi"), Refusal.GPU_TOO_SMALL),
    "a fraction needs no size": ([watched(memory_mib=0)], a_sharer("p"), None),
    "room in all, but on no one card": (
        [watched(), *seated("node", x=sharers(0.6), y=[a_sharer("t", 0.6)])],
        a_sharer("p", 0.6),
        Refusal.NO_SHARE,
    ),
    "two seats are on two cards": (
        [watched(), a_pod("whole", on="node")],
        a_sharer("p", 0.1, 2),
        Refusal.NO_SHARE,
    ),
    "a holder needs a pod slot": (
        [watched(node={"others": {"pods": "1"}})],
        a_sharer("p"),
        Refusal.NO_SHARE,
    ),
    "a shared card is not whole": (
        [watched(), *seated("node", x=sharers(0.1))],
        a_pod(gpus=2),
        Refusal.GPUS_BUSY,
    ),
    "and is counted once": ([watched(), *seated("node", x=sharers(0.1, 0.1))], a_pod(), None),
    "links between any cards": (
        [watched(gpus=8, node={"product": H100})],
        a_sharer("p", 0.5, 2, **LINKED),
        None,
    ),
    "links between some": (
        [watched(gpus=4, node={"topology": bridged_pairs(4)})],
        a_sharer("p", 0.5, 2, **LINKED),
        Refusal.NOT_LINKED,
    ),
    "nobody joins an unhealthy card": (
        [watched(gpus=1, faulty=[0], pods={"kube-system/x": [0]}), *seated("node", x=sharers(0.1))],
        a_sharer("p"),
        Refusal.NO_SHARE,
    ),
}


@pytest.mark.parametrize(("objects", "pod", "expected"), VERDICTS.values(), ids=VERDICTS.keys())
def test_verdicts(objects, pod, expected):
    assert Stage(*objects).explain(pod).nodes[0].refusal is expected


def test_a_sharer_prefers_a_card_in_use_unless_it_spreads():
    stage = Stage(watched("a"), watched("b"), *seated("b", x=sharers(0.5)))

    assert stage.filter(a_sharer("packs")).passed == ["b", "a"]
    assert stage.filter(a_sharer("spreads", annotations=SPREAD)).passed == ["a", "b"]


def test_holds_alone_keep_a_seventeenth_half_off_eight_cards():
    stage, pods = Stage(watched(gpus=8)), sharers(*[0.5] * 17)

    assert [len(stage.filter(pod).passed) for pod in pods] == [1] * 16 + [0]
    for pod in reversed(pods[:16]):
        stage.arrive(pod)
    written = stage.write_bindings()

    assert sorted(gpus for _, gpus in written.values()) == sorted([(n,) for n in range(8)] * 2)
    assert len(holders(stage)) == 8


def test_a_gang_of_sharers_starts_whole_or_not_at_all():
    members = [a_sharer(f"m{n}", 0.5, gang=("g", 3)) for n in range(3)]
    stage = Stage(watched(), a_pod("whole", on="node"), *members)
    stage.tick()
    assert not stage.holds
    assert "room for 2 of the 3 members with a share" in stage.explain(members[0]).summary

    stage.delete("whole")
    stage.tick()
    stage.bind_holds()

    assert len(holders(stage)) == 2
    assert not stage.engine.roster.pending


def test_a_holder_goes_with_its_last_sharer_and_its_card_is_free_only_then():
    stage = Stage(watched(gpus=1), *seated("node", x=sharers(0.5, 0.5)))
    stage.delete("s0")
    assert not stage.released()

    stage.add(replace(stage.engine.roster.pods["s1"], phase=Phase.SUCCEEDED))

    assert stage.released() == {"x"}
    assert stage.filter(a_pod()).passed == stage.filter(a_sharer("late")).passed == []
    stage.tick(5)
    assert stage.released() == {"x"}
    stage.delete("x")
    stage.tick()
    assert stage.holds


def test_after_a_restart_a_holder_is_adopted_and_an_idle_one_goes_unless_it_is_young():
    idle = [a_holder("old", "node"), a_holder("young", "node", since=995)]
    stage = Stage(*reversed(seated("node", x=sharers(0.5))), *idle, watched(gpus=3))
    stage.tick()

    assert stage.released() == {"old"}
    assert stage.schedule(a_sharer("next")) == ("node", (0,))
    stage.tick(10)
    assert stage.released() == {"old", "young"}


def test_a_bind_that_fails_gives_its_new_card_back():
    stage, pod = Stage(watched()), a_sharer("p")
    stage.arrive(pod, stage.filter(pod).passed[0])
    [name] = stage.take(Bind)[0].bindings[0].holders
    stage.add(a_holder(name, "node", since=1000))

    gate.bind_failed(stage.engine, "p", "refused", stage.now, back_off=True)

    assert stage.released() == {name}


@pytest.mark.parametrize("change", [None, {"terminating": True}, {"phase": Phase.FAILED}])
def test_losing_a_holder_evicts_its_sharers_and_no_others(change):
    stage = Stage(watched(gpus=3), *seated("node", x=sharers(0.3, 0.3), y=[a_sharer("safe", 1)]))
    stage.add(replace(a_holder("x", "node"), **change)) if change else stage.delete("x")

    stage.tick()

    assert {uid: each.reason for uid, each in stage.evictions().items()} == {
        "s0": "HolderLost",
        "s1": "HolderLost",
    }


def test_while_a_lost_cards_sharer_stays_kubelet_is_not_asked_for_a_gpu():
    stage = Stage(watched(), *seated("node", x=sharers(0.3)), evictions=EvictionMode.DISABLED)
    stage.delete("x")
    stage.tick()

    assert "not evicted" in stage.reports("HolderLost")["s0"]
    assert stage.filter(a_pod()).counts == {Refusal.GPU_UNSAFE: 1}
    assert stage.filter(a_sharer("p")).counts == {Refusal.GPU_UNSAFE: 1}


def test_a_node_whose_agent_is_silent_takes_no_sharers_for_a_while():
    stage = Stage(watched(), a_sharer("p"))
    mute(stage.engine, "node", stage.now)
    assert stage.filter(a_sharer("p")).counts == {Refusal.CANNOT_SHARE: 1}

    stage.tick(120)
    stage.tick()

    assert stage.holds == {"p": "node"}


def test_kube_scheduler_may_not_preempt_a_holder():
    stage = Stage(watched(gpus=1), *seated("node", x=sharers(0.5)))

    assert stage.preempt(a_pod(priority=2_000_002_000), node=["x"]) == {}


def test_a_holder_that_kubelet_gives_another_card_no_longer_guards_its_sharers():
    holder, sharer = seated("node", x=sharers(0.5))
    on_its_card = watched(pods={"kube-system/x": [0]})
    stage = Stage(on_its_card, holder, replace(sharer, gpu_uuids=("GPU-0",)))
    stage.tick()
    assert not stage.evicted()

    stage.add(watched(pods={"kube-system/x": [1]}))
    stage.tick()

    assert (stage.evicted(), stage.released()) == ({"s0"}, {"x"})
