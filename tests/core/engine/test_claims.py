"""Berth's choice of DRA devices: when it is written, checked, and undone."""

import pytest
from msgspec.structs import replace

from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest
from extender.engine.devices.claim_repairs import evict_for_lost_claim
from extender.engine.devices.claims import allocation_failed
from extender.engine.evict.vouching import note_scheduler_message
from extender.model.dra import AllocatedClaim, AllocatedDevice
from extender.model.pod import PodPhase, RefusedBy
from extender.model.refusal import Refusal
from extender.model.scheduler_message import SchedulerMessage
from extender.state.actions import AllocateClaim, Bind, DeallocateClaim, InspectClaim
from tests.support import dra
from tests.support.builders import replaceable
from tests.support.engine import EngineHarness

WAITS = {Refusal.ALLOCATING_DEVICES: 1}


class DraHarness(EngineHarness):
    """One node of six cards in bridged pairs, of which a running pod has the first."""

    def __init__(self, load, **pods):
        devices = [dra.gpu(number, zone=number // 3) for number in range(6)]
        objects = [node_manifest("a", 0, topology=bridged_pairs(6)), dra.slice_of("a", devices)]
        objects += dra.stock_classes()
        for name, (count, details) in (pods | {"first": (1, {"nodeName": "a"})}).items():
            if details.pop("plain", False):
                objects.append(pod_manifest(name, count, **details))
            else:
                objects.append(dra.claim(name, dra.exactly(count)))
                objects.append(dra.claiming(name, claim=name, **details))
        state = load(*objects)
        self.pod = state.store.pods
        super().__init__(state.index.nodes["a"], self.pod["first"])
        self.see("first", 0)

    def see(self, name, *cards):
        """Show the claim with these cards, or else deallocated."""
        self.tick()
        node, key = self.state.index.nodes["a"], f"default/{name}"
        claims = {k: each for k, each in node.dra.claims.items() if k != key}
        if cards:
            claims[key] = AllocatedClaim(name, tuple(map(AllocatedDevice, cards)), (name,), name)
        self.add(replace(node, dra=replace(node.dra, claims=claims)))

    def chosen(self):
        writes = self.take(AllocateClaim)
        return {w.pod.uid: [int(name.device[4:]) for _, name in w.devices] for w in writes}


@pytest.mark.parametrize(
    ("count", "annotations", "cards"),
    [
        (2, {"berth.dev/nvlink": "required"}, [4, 5]),
        (2, {}, [4, 5]),
        (3, {"berth.dev/numa": "required"}, [3, 4, 5]),
        (2, {"berth.dev/numa": "required", "berth.dev/nvlink": "required"}, [4, 5]),
    ],
)
def test_a_pod_passes_once_berths_choice_is_seen(load, count, annotations, cards):
    harness = DraHarness(load, p=(count, {"annotations": annotations}))

    assert harness.filter(harness.pod["p"]).counts == WAITS
    assert harness.chosen() == {"p": cards}
    assert (harness.filter(harness.pod["p"]).counts, harness.chosen()) == (WAITS, {})
    harness.see("p", *cards)

    assert harness.woken() == {"p"}
    assert harness.schedule(harness.pod["p"]) == ("a", tuple(cards))


def test_where_any_cards_will_do_kube_scheduler_allocates_and_the_binding_records_them(load):
    harness = DraHarness(load, p=(2, {"nvlink": "ignore"}))
    assert harness.filter(harness.pod["p"]).passed == ["a"]
    harness.bind(harness.pod["p"])
    assert (harness.chosen(), harness.take(Bind)) == ({}, [])

    harness.see("p", 1, 5)

    assert harness.write_bindings() == {"p": ("a", (1, 5))}


@pytest.mark.parametrize("cards", [(1, 2), (0, 1)], ids=["unlinked", "taken"])
def test_a_pod_is_not_bound_with_the_wrong_cards_and_gives_them_back(load, cards):
    harness = DraHarness(load, p=(2, {"nvlink": "required"}))
    pod = harness.pod["p"]
    harness.filter(pod)
    allocation_failed(harness.state, *harness.take(AllocateClaim), "forbidden", harness.now)
    assert "forbidden" in harness.event_messages("FailedAllocation")["p"]
    assert harness.filter(pod).passed == ["a"]
    harness.bind(pod)

    harness.see("p", *cards)

    assert harness.answers()["p"]
    harness.wait(4)
    assert [each.key for each in harness.take(DeallocateClaim)] == ["default/p"]
    assert not harness.take(Bind)


def test_berth_and_kube_scheduler_never_allocate_on_one_node_at_once(load):
    harness = DraHarness(load, before=(1, {}), p=(2, {}), after=(1, {}))
    assert harness.filter(harness.pod["before"]).passed == ["a"]

    assert (harness.filter(harness.pod["p"]).counts, harness.chosen()) == (WAITS, {})
    harness.see("before", 4)
    assert harness.filter(harness.pod["after"]).counts == WAITS
    assert harness.chosen() == {"p": [2, 3]}
    harness.see("p", 2, 3)

    assert harness.filter(harness.pod["after"]).passed == ["a"]


def test_cards_are_not_given_out_while_the_claim_of_a_pod_that_has_gone_has_them(load):
    harness = DraHarness(load, p=(6, {}))
    harness.delete("first")

    assert (harness.filter(harness.pod["p"]).counts, harness.chosen()) == (WAITS, {})
    harness.see("first")
    harness.filter(harness.pod["p"])

    assert harness.chosen() == {"p": [*range(6)]}


def test_a_choice_is_kept_for_a_hold_and_undone_without_one(load):
    harness = DraHarness(load, p=(2, {}))
    pod = harness.pod["p"]
    harness.filter(pod)
    harness.see("p", 4, 5)
    harness.wait(5)
    assert not harness.take(DeallocateClaim)

    harness.add(replace(harness.state.index.nodes["a"], cordoned=True))
    harness.wait(int(harness.state.config.hold_seconds))

    assert {each.key for each in harness.take(DeallocateClaim)} == {"default/p"}
    harness.add(replace(harness.state.index.nodes["a"], cordoned=False))
    assert harness.filter(pod).counts == WAITS
    harness.bind(pod, "a")
    assert "allocation" in harness.answers()["p"]


@pytest.mark.parametrize(("taken", "expected"), [((0,), Refusal.NOT_LINKED), ((0, 1), None)])
def test_a_plain_request_needs_the_first_free_cards_to_be_linked(load, taken, expected):
    harness = DraHarness(load, p=(2, {"plain": True, "nvlink": "required"}))
    harness.see("first", *taken)

    assert harness.explain(harness.pod["p"]).nodes[0].refusal is expected


def test_a_pod_whose_allocation_was_undone_gets_berths_next(load):
    harness = DraHarness(load, p=(1, {}))
    pod = harness.pod["p"]
    harness.filter(pod)
    harness.see("p", 0)
    harness.wait(4)
    assert harness.take(DeallocateClaim)
    harness.see("p")

    assert harness.filter(pod).counts == WAITS
    assert harness.chosen() == {"p": [1]}


def test_another_schedulers_claim_takes_its_cards_before_its_pod_is_bound(load):
    harness = DraHarness(load, other=(5, {"schedulerName": "another"}), p=(1, {}))
    harness.add(harness.pod["other"])
    assert harness.filter(harness.pod["p"]).passed == ["a"]
    harness.bind(harness.pod["p"])

    harness.see("other", 1, 2, 3, 4, 5)
    harness.see("p", 1)
    harness.wait(4)

    assert harness.answers()["p"]
    assert [each.key for each in harness.take(DeallocateClaim)] == ["default/p"]
    assert harness.explain(harness.pod["p"]).nodes[0].refusal is Refusal.DEVICES_BUSY


@pytest.mark.parametrize(
    ("foreign_card", "not_started", "has_owner", "evicted"),
    [
        (1, "ContainerCreating", True, {"p": "DeviceConflict"}),
        (2, "ContainerCreating", True, {}),
        (1, "", True, {}),
        (1, "ContainerCreating", False, {}),
    ],
)
def test_a_pod_that_has_yet_to_start_gives_up_a_card_that_another_scheduler_allocates_too(
    load, foreign_card, not_started, has_owner, evicted
):
    harness = DraHarness(load, other=(1, {"schedulerName": "another"}), p=(1, {"nodeName": "a"}))
    pod = replace(harness.pod["p"], not_started=not_started)
    harness.add(harness.pod["other"])
    harness.add(replaceable(pod) if has_owner else pod)
    harness.see("p", 1)

    harness.see("other", foreign_card)
    harness.wait(4)

    assert {uid: each.reason for uid, each in harness.evictions().items()} == evicted


def plain_pod(harness, name, **fields):
    pod = replace(harness.pod[name], node="a", extended_claim=f"default/{name}", **fields)
    harness.add(pod)
    return pod


@pytest.mark.parametrize(("scheduler", "is_freed"), [("berth", True), ("another", False)])
def test_the_claim_of_a_plain_pod_that_has_ended_is_freed_or_else_counted(
    load, scheduler, is_freed
):
    harness = DraHarness(load, done=(5, {"plain": True}), p=(1, {}))
    plain_pod(harness, "done", scheduler=scheduler, phase=PodPhase.SUCCEEDED)
    harness.see("done", 1, 2, 3, 4, 5)

    harness.wait(4)

    assert bool(harness.take(DeallocateClaim)) is is_freed
    assert (harness.explain(harness.pod["p"]).nodes[0].refusal is None) is is_freed


def test_a_bound_pod_is_evicted_only_once_the_api_server_says_that_its_claim_is_gone(load):
    harness = DraHarness(load, lost=(1, {"plain": True}), fine=(1, {"plain": True}))
    for name in ("lost", "fine"):
        plain_pod(harness, name)
    harness.see("fine", 1)
    harness.wait(20)
    [asked] = harness.take(InspectClaim)
    assert not harness.evicted()

    evict_for_lost_claim(harness.state, asked, harness.now)

    assert {uid: each.reason for uid, each in harness.evictions().items()} == {"lost": "ClaimLost"}


@pytest.mark.parametrize("has_gate", [True, False])
def test_nothing_is_evicted_for_a_plain_request_that_kube_scheduler_cannot_serve(load, has_gate):
    harness = DraHarness(load, p=(6, {"plain": True, "priority": 1000}))
    harness.add(replaceable(harness.pod["first"]))
    harness.add(replace(harness.pod["p"], refused_by=RefusedBy.SCHEDULER))
    note_scheduler_message(harness.state, "p", SchedulerMessage(tried_claims=has_gate))

    harness.wait(5)

    assert harness.evicted() == ({"first"} if has_gate else set())


@pytest.mark.parametrize("order", ["sl", "ls"])
def test_a_small_partition_makes_way_for_a_large_one_until_it_is_allocated(load, order):
    card = dra.partitionable_slice()
    card["spec"]["devices"][1:] = [
        *(dra.partition("1g.5gb", start, 1) for start in range(4)),
        dra.partition("3g.20gb", 0, 3),
    ]
    profiles = {"s": "1g.5gb", "l": "3g.20gb"}
    claims = [dra.claim(name, dra.of_profile(profiles[name])) for name in order]
    state = load(node_manifest("a", 0), card, *claims, *(dra.claiming(n, claim=n) for n in order))
    harness = EngineHarness(state.index.nodes["a"])
    with harness.state.index.trial() as trial:
        trial.hold(state.store.pods[order[0]], "a")

        assert harness.explain(state.store.pods[order[1]]).nodes[0].refusal is None
        trial.hold(state.store.pods[order[1]], "a")

        predicted = harness.state.index.node_infos["a"].assignment.claims.predicted
    assert [predicted[name][f"default/{name}"][0].position for name in "sl"] == [4, 5]


@pytest.mark.parametrize("order", ["sssl", "lsss"])
def test_a_gang_of_mixed_partitions_preempts_for_all_of_them(load, order):
    card = dra.partitionable_slice(memory_slices=7)
    small = [dra.partition("1g.5gb", start, 1) for start in range(7)]
    card["spec"]["devices"] = [*small, dra.partition("4g.20gb", 0, 4)]
    profiles, objects = {"s": "1g.5gb", "l": "4g.20gb"}, [node_manifest("a", 0), card]
    for name in (each["name"] for each in small):
        status = dra.allocated(name, to=[name])
        objects.append(dra.claim(name, dra.of_profile("1g.5gb"), status=status))
        objects.append(dra.claiming(name, claim=name, nodeName="a"))
    for number, size in enumerate(order):
        name = f"member-{number}"
        objects.append(dra.claim(name, dra.of_profile(profiles[size])))
        objects.append(dra.claiming(name, claim=name, gang=("g", 4), priority=1000))
    state = load(*objects, *dra.stock_classes())
    pods = (
        replaceable(pod) if pod.node else replace(pod, refused_by=RefusedBy.SCHEDULER)
        for pod in state.store.pods.values()
    )
    harness = EngineHarness(state.index.nodes["a"], *pods)

    harness.wait(5)

    assert harness.evicted() == {each["name"] for each in small}
