"""The holds of lone pods, from /filter to the Binding."""

import pytest
from msgspec.structs import replace

from extender.engine import events
from extender.engine.verbs import bind as gate
from extender.model.pod import PodPhase, RefusedBy
from extender.model.refusal import Refusal
from extender.state.actions import Bind, RecordEvent
from tests.support.builders import a_gang, a_node, a_pod, one_bridge, pcie
from tests.support.engine import EngineHarness
from tests.support.fake_cluster import FakeCluster, job

WHOLE = a_pod("whole", 4)


def test_filter_holds_the_best_node_against_the_next_pod():
    harness = EngineHarness(pcie("a"), pcie("b"))

    harness.filter(WHOLE)
    second = harness.filter(a_pod("second"))

    assert (second.passed, second.counts) == (["b"], {Refusal.HELD: 1})


def test_a_pod_does_not_compete_with_its_own_hold():
    harness = EngineHarness(pcie("a"), pcie("b"))

    assert harness.filter(WHOLE).passed == harness.filter(WHOLE).passed == ["a", "b"]
    assert harness.prioritize(WHOLE) == {"a": 10, "b": 9}
    assert harness.holds == {"whole": "a"}


def test_a_pod_with_no_uid_is_a_dry_run():
    harness = EngineHarness(pcie("a"))

    assert harness.filter(replace(WHOLE, uid="")).passed == ["a"]
    assert (harness.holds, harness.state.store.pods) == ({}, {})


def test_bind_moves_the_hold_to_the_node_that_kube_scheduler_chose():
    harness = EngineHarness(pcie("a"), pcie("b"))
    harness.filter(WHOLE)

    harness.bind(WHOLE, "b")

    assert harness.write_bindings() == {"whole": ("b", (0, 1, 2, 3))}
    assert harness.filter(a_pod("next", 4)).passed == ["a"]


def test_bind_checks_again():
    harness = EngineHarness(pcie("a"))
    harness.filter(WHOLE)
    harness.add(a_pod("stranger", on="a", schedulerName="other"))

    harness.bind(WHOLE, "a")

    assert harness.answers() == {"whole": "node a: not enough free GPUs"}
    assert (harness.holds, harness.take(Bind)) == ({}, [])


def test_a_single_may_not_overtake_a_pair_and_take_its_linked_gpu():
    harness = EngineHarness(a_node("n", 4, topology=one_bridge()))
    pair, single = a_pod("pair", 2, nvlink="required"), a_pod("single")
    harness.filter(pair)
    harness.filter(single)

    harness.bind(single)
    harness.bind(pair)

    assert harness.answers() == {"single": "node n: free capacity is held for other pods"}
    assert harness.write_bindings() == {"pair": ("n", (0, 1))}


def test_an_unused_hold_expires_and_a_binding_one_never_does():
    harness = EngineHarness(pcie("a"), pcie("b"))
    written = a_pod("written", 4)
    harness.filter(WHOLE)
    harness.filter(written)
    harness.bind(written)

    harness.tick(3600)

    assert harness.holds == {"written": "b"}


@pytest.mark.parametrize(
    ("change", "passed"), [({"terminating": True}, []), ({"phase": PodPhase.SUCCEEDED}, ["a"])]
)
def test_a_terminating_pod_counts_and_a_finished_one_does_not(change, passed):
    running = a_pod("running", on="a")
    harness = EngineHarness(pcie("a"), running, replace(running, **change))

    assert harness.filter(WHOLE).passed == passed


def test_a_refused_pod_is_held_for_and_woken_when_room_appears():
    harness = EngineHarness(pcie("a"), a_pod("running", on="a"))
    harness.filter(WHOLE)

    harness.delete("running")
    harness.tick()

    assert (harness.holds, harness.woken()) == ({"whole": "a"}, {"whole"})


def test_a_node_that_berth_sees_late_wakes_the_pod_that_was_refused_it():
    harness = EngineHarness()
    assert harness.filter(WHOLE, ["a"]).counts == {Refusal.UNKNOWN_NODE: 1}

    harness.add(pcie("a"))
    harness.tick()

    assert harness.woken() == {"whole"}


@pytest.mark.parametrize(("priority", "winner"), [(-1, "whole"), (1, "newcomer")])
def test_a_new_pod_yields_only_to_a_better_ranked_queued_pod(priority, winner):
    harness = EngineHarness(pcie("a"), a_pod("running", on="a"))
    harness.filter(WHOLE)
    harness.delete("running")

    harness.filter(a_pod("newcomer", priority=priority))

    assert harness.holds == {winner: "a"}


def test_a_queued_pod_that_does_not_fit_blocks_nobody():
    harness = EngineHarness(pcie("a"), a_pod("running", on="a"))
    harness.filter(WHOLE)

    assert harness.filter(a_pod("small", priority=-1)).passed == ["a"]


def test_a_node_that_kube_scheduler_withheld_is_avoided_for_a_while():
    harness = EngineHarness(pcie("hidden"), pcie("small", 2), WHOLE)
    harness.filter(WHOLE, ["small"])

    harness.tick()
    assert harness.holds == {}
    harness.tick(harness.state.config.verb_memory_seconds)
    assert harness.holds == {"whole": "hidden"}


def test_a_pod_that_only_the_built_in_filters_refused_keeps_its_rank():
    urgent = replace(a_pod("urgent", 4, priority=9), refused_by=RefusedBy.SCHEDULER)
    harness = EngineHarness(pcie("a"), a_pod("running", 4, on="a"), urgent, *a_gang("job", 2))

    harness.delete("running")
    harness.tick()

    assert harness.holds == {"urgent": "a"}


def test_nothing_is_held_for_a_pod_refused_for_reasons_that_berth_cannot_see():
    harness = EngineHarness(pcie("a"), replace(WHOLE, refused_by=RefusedBy.SCHEDULER))

    harness.tick()

    assert harness.holds == {}


def test_pods_that_kube_scheduler_never_brings_waste_one_turn_between_them():
    absent = [replace(a_pod(f"absent-{n}", n), refused_by=RefusedBy.SCHEDULER) for n in (2, 3, 4)]
    harness = EngineHarness(pcie("a"), a_pod("running", 4, on="a"), *absent)
    harness.filter(WHOLE)
    harness.delete("running")
    harness.tick()
    assert harness.holds == {"absent-2": "a"}

    harness.tick(harness.state.config.hold_seconds)

    assert harness.holds == {"whole": "a"}


def test_a_faulty_copy_of_a_pod_in_a_request_changes_nothing():
    harness = EngineHarness(pcie("a"), WHOLE)
    harness.filter(WHOLE)

    for uid in ("whole", "unknown"):
        assert harness.filter(replace(WHOLE, uid=uid, error="bad")).counts == {Refusal.BAD_POD: 1}

    assert (harness.holds, harness.state.store.pods) == ({"whole": "a"}, {"whole": WHOLE})


def test_not_even_a_pod_that_asks_nothing_is_bound_to_an_unknown_node():
    web = a_pod("web", 0)
    harness = EngineHarness(pcie("a"), web)

    harness.bind(web, "typo")

    assert harness.answers() == {"web": f"node typo: {Refusal.UNKNOWN_NODE.text}"}


def test_after_a_restart_pods_that_berth_refused_are_woken_whatever_their_scheduler():
    pod = replace(a_pod(schedulerName="default-scheduler"), refused_by=RefusedBy.BERTH)
    harness = EngineHarness(pcie("a"), pod)

    harness.tick()

    assert harness.woken() == {"pod"}


def test_a_failed_binding_backs_the_pod_off_with_the_cause_and_frees_the_room():
    harness = EngineHarness(pcie("a"))
    lesser = a_pod("lesser", priority=-1)
    harness.filter(WHOLE)
    harness.bind(WHOLE)
    harness.filter(lesser)

    gate.bind_failed(harness.state, "whole", "policy says no", harness.now, penalize=True)

    assert harness.filter(WHOLE).refused == {"a": "berth: backing off: policy says no"}
    assert harness.filter(lesser).passed == ["a"]
    harness.delete("lesser")
    harness.tick(harness.state.config.backoff_seconds)
    assert harness.holds == {"whole": "a"}


def test_before_the_first_sync_only_pods_that_ask_nothing_get_through():
    harness = EngineHarness(synced=False)
    web = a_pod("web", 0)

    assert "not finished listing" in harness.filter(WHOLE, ["a"]).error
    assert harness.filter(web, ["a"]).all_passed
    assert harness.preempt(web, a=["victim"]) == {}
    harness.bind(web, "a")
    assert harness.write_bindings() == {"web": ("a", ())}


def test_pods_that_ask_nothing_keep_off_held_capacity():
    harness = EngineHarness(pcie("a"), pcie("b"))
    web = a_pod("web", 0, cpu="8")
    harness.filter(a_pod("held", cpu="60"))

    assert harness.filter(web).passed == ["b"]
    assert harness.filter(a_pod("tiny", 0)).all_passed
    harness.bind(web, "a")
    assert "held for other pods" in harness.answers()["web"]


def test_a_filter_that_trails_the_pods_deletion_holds_nothing():
    harness = EngineHarness(pcie("a"), WHOLE)
    harness.delete("whole")

    assert (harness.filter(WHOLE).error, harness.holds) == ("pod default/whole was deleted", {})


def test_a_relist_drops_what_vanished_and_keeps_holds_newer_than_itself():
    harness = EngineHarness(pcie("a"), pcie("b"), a_pod("vanished", 4, on="b"))
    harness.filter(WHOLE)

    gone = events.keep_only_pods(harness.state, set(), harness.now - 1, harness.now)

    assert (gone, list(harness.state.index.allocations)) == (1, ["whole"])


def test_a_faulty_pod_is_reported_once_and_refused_until_mended():
    harness = EngineHarness(pcie("a"))
    faulty = a_pod(nvlink="yes")
    harness.add(faulty)

    assert "annotation berth.dev/nvlink is 'yes'" in harness.filter(faulty).refused["a"]
    assert [report.reason for report in harness.take(RecordEvent)] == ["InvalidPod"]
    harness.add(a_pod())
    harness.tick()
    assert harness.woken() == {"pod"}


@pytest.mark.parametrize(("is_busy", "lasts"), [(False, 30), (True, 150)])
def test_room_that_cost_an_eviction_is_kept_longer_while_kube_scheduler_is_behind(is_busy, lasts):
    urgent = replace(job("", "urgent", 8, priority=9), refused_by=RefusedBy.SCHEDULER)
    cluster, other = FakeCluster(a_node("a"), job("", "low", 8, on="a"), urgent), job("", "other")
    cluster.tick(1)
    cluster.delete(*cluster.evicted())
    plan, seconds = cluster.state.plans.by_member["urgent"], 0

    while plan.unit.plan is plan:
        if is_busy:
            cluster.filter(other)
        cluster.tick(1)
        seconds += 1

    assert seconds == lasts
