import pytest
from msgspec.structs import replace

from extender.engine import events, gate
from extender.engine.actions import Bind, Report
from extender.model.pod import Phase, RefusedBy
from extender.model.refusal import Refusal
from tests.builders import a_gang, a_node, a_pod, one_bridge, pcie
from tests.engine.stage import Stage

WHOLE = a_pod("whole", 4)


def test_filter_holds_the_best_node_against_the_next_pod():
    stage = Stage(pcie("a"), pcie("b"))

    stage.filter(WHOLE)
    second = stage.filter(a_pod("second"))

    assert (second.passed, second.counts) == (["b"], {Refusal.HELD: 1})


def test_a_pod_does_not_compete_with_its_own_hold():
    stage = Stage(pcie("a"), pcie("b"))

    assert stage.filter(WHOLE).passed == stage.filter(WHOLE).passed == ["a", "b"]
    assert stage.prioritize(WHOLE) == {"a": 10, "b": 9}
    assert stage.holds == {"whole": "a"}


def test_a_pod_with_no_uid_is_a_dry_run():
    stage = Stage(pcie("a"))

    assert stage.filter(replace(WHOLE, uid="")).passed == ["a"]
    assert (stage.holds, stage.engine.roster.pods) == ({}, {})


def test_bind_moves_the_hold_to_the_node_that_kube_scheduler_chose():
    stage = Stage(pcie("a"), pcie("b"))
    stage.filter(WHOLE)

    stage.arrive(WHOLE, "b")

    assert stage.write_bindings() == {"whole": ("b", (0, 1, 2, 3))}
    assert stage.filter(a_pod("next", 4)).passed == ["a"]


def test_bind_checks_again():
    stage = Stage(pcie("a"))
    stage.filter(WHOLE)
    stage.add(a_pod("stranger", on="a", schedulerName="other"))

    stage.arrive(WHOLE, "a")

    assert stage.answers() == {"whole": "node a: not enough free GPUs"}
    assert (stage.holds, stage.take(Bind)) == ({}, [])


def test_a_single_may_not_overtake_a_pair_and_take_its_linked_gpu():
    stage = Stage(a_node("n", 4, topology=one_bridge()))
    pair, single = a_pod("pair", 2, nvlink="required"), a_pod("single")
    stage.filter(pair)
    stage.filter(single)

    stage.arrive(single)
    stage.arrive(pair)

    assert stage.answers() == {"single": "node n: free capacity is held for other pods"}
    assert stage.write_bindings() == {"pair": ("n", (0, 1))}


def test_an_unused_hold_expires_and_a_binding_one_never_does():
    stage = Stage(pcie("a"), pcie("b"))
    written = a_pod("written", 4)
    stage.filter(WHOLE)
    stage.filter(written)
    stage.arrive(written)

    stage.tick(3600)

    assert stage.holds == {"written": "b"}


@pytest.mark.parametrize(
    ("change", "passed"), [({"terminating": True}, []), ({"phase": Phase.SUCCEEDED}, ["a"])]
)
def test_a_terminating_pod_counts_and_a_finished_one_does_not(change, passed):
    running = a_pod("running", on="a")
    stage = Stage(pcie("a"), running, replace(running, **change))

    assert stage.filter(WHOLE).passed == passed


def test_a_refused_pod_is_held_for_and_woken_when_room_appears():
    stage = Stage(pcie("a"), a_pod("running", on="a"))
    stage.filter(WHOLE)

    stage.delete("running")
    stage.tick()

    assert (stage.holds, stage.woken()) == ({"whole": "a"}, {"whole"})


def test_a_node_that_berth_sees_late_wakes_the_pod_that_was_refused_it():
    stage = Stage()
    assert stage.filter(WHOLE, ["a"]).counts == {Refusal.UNKNOWN_NODE: 1}

    stage.add(pcie("a"))
    stage.tick()

    assert stage.woken() == {"whole"}


@pytest.mark.parametrize(("priority", "winner"), [(-1, "whole"), (1, "newcomer")])
def test_a_newcomer_yields_only_to_a_better_ranked_waiter(priority, winner):
    stage = Stage(pcie("a"), a_pod("running", on="a"))
    stage.filter(WHOLE)
    stage.delete("running")

    stage.filter(a_pod("newcomer", priority=priority))

    assert stage.holds == {winner: "a"}


def test_a_waiter_that_does_not_fit_blocks_nobody():
    stage = Stage(pcie("a"), a_pod("running", on="a"))
    stage.filter(WHOLE)

    assert stage.filter(a_pod("small", priority=-1)).passed == ["a"]


def test_a_node_that_kube_scheduler_withheld_is_avoided_for_a_while():
    stage = Stage(pcie("hidden"), pcie("small", 2), WHOLE)
    stage.filter(WHOLE, ["small"])

    stage.tick()
    assert stage.holds == {}
    stage.tick(stage.engine.config.memory_seconds)
    assert stage.holds == {"whole": "hidden"}


def test_a_pod_that_only_the_built_in_filters_refused_keeps_its_rank():
    urgent = replace(a_pod("urgent", 4, priority=9), refused_by=RefusedBy.SCHEDULER)
    stage = Stage(pcie("a"), a_pod("running", 4, on="a"), urgent, *a_gang("job", 2))

    stage.delete("running")
    stage.tick()

    assert stage.holds == {"urgent": "a"}


def test_nothing_is_held_for_a_pod_refused_for_reasons_that_berth_cannot_see():
    stage = Stage(pcie("a"), replace(WHOLE, refused_by=RefusedBy.SCHEDULER))

    stage.tick()

    assert stage.holds == {}


def test_pods_that_kube_scheduler_never_brings_waste_one_turn_between_them():
    absent = [replace(a_pod(f"absent-{n}", n), refused_by=RefusedBy.SCHEDULER) for n in (2, 3, 4)]
    stage = Stage(pcie("a"), a_pod("running", 4, on="a"), *absent)
    stage.filter(WHOLE)
    stage.delete("running")
    stage.tick()
    assert stage.holds == {"absent-2": "a"}

    stage.tick(stage.engine.config.hold_seconds)

    assert stage.holds == {"whole": "a"}


def test_a_faulty_copy_of_a_pod_in_a_request_changes_nothing():
    stage = Stage(pcie("a"), WHOLE)
    stage.filter(WHOLE)

    for uid in ("whole", "unknown"):
        assert stage.filter(replace(WHOLE, uid=uid, fault="bad")).counts == {Refusal.BAD_POD: 1}

    assert (stage.holds, stage.engine.roster.pods) == ({"whole": "a"}, {"whole": WHOLE})


def test_not_even_a_pod_that_asks_nothing_is_bound_to_an_unknown_node():
    web = a_pod("web", 0)
    stage = Stage(pcie("a"), web)

    stage.arrive(web, "typo")

    assert stage.answers() == {"web": f"node typo: {Refusal.UNKNOWN_NODE.text}"}


def test_after_a_restart_pods_that_berth_refused_are_woken_whatever_their_scheduler():
    pod = replace(a_pod(schedulerName="default-scheduler"), refused_by=RefusedBy.BERTH)
    stage = Stage(pcie("a"), pod)

    stage.tick()

    assert stage.woken() == {"pod"}


def test_a_failed_binding_backs_the_pod_off_with_the_cause_and_frees_the_room():
    stage = Stage(pcie("a"))
    lesser = a_pod("lesser", priority=-1)
    stage.filter(WHOLE)
    stage.arrive(WHOLE)
    stage.filter(lesser)

    gate.bind_failed(stage.engine, "whole", "policy says no", stage.now, back_off=True)

    assert stage.filter(WHOLE).refused == {"a": "berth: backing off: policy says no"}
    assert stage.filter(lesser).passed == ["a"]
    stage.delete("lesser")
    stage.tick(stage.engine.config.backoff_seconds)
    assert stage.holds == {"whole": "a"}


def test_before_the_first_sync_only_pods_that_ask_nothing_get_through():
    stage = Stage(synced=False)
    web = a_pod("web", 0)

    assert "not finished listing" in stage.filter(WHOLE, ["a"]).error
    assert stage.filter(web, ["a"]).passed is None
    assert stage.preempt(web, a=["victim"]) == {}
    stage.arrive(web, "a")
    assert stage.write_bindings() == {"web": ("a", ())}


def test_pods_that_ask_nothing_keep_off_held_capacity():
    stage = Stage(pcie("a"), pcie("b"))
    web = a_pod("web", 0, cpu="8")
    stage.filter(a_pod("held", cpu="60"))

    assert stage.filter(web).passed == ["b"]
    assert stage.filter(a_pod("tiny", 0)).passed is None
    stage.arrive(web, "a")
    assert "held for other pods" in stage.answers()["web"]


def test_a_filter_that_trails_the_pods_deletion_holds_nothing():
    stage = Stage(pcie("a"), WHOLE)
    stage.delete("whole")

    assert (stage.filter(WHOLE).error, stage.holds) == ("pod default/whole was deleted", {})


def test_a_relist_drops_what_vanished_and_keeps_holds_newer_than_itself():
    stage = Stage(pcie("a"), pcie("b"), a_pod("vanished", 4, on="b"))
    stage.filter(WHOLE)

    gone = events.keep_only_pods(stage.engine, set(), stage.now - 1, stage.now)

    assert (gone, list(stage.engine.index.claims)) == (1, ["whole"])


def test_a_faulty_pod_is_reported_once_and_refused_until_mended():
    stage = Stage(pcie("a"))
    faulty = a_pod(nvlink="yes")
    stage.add(faulty)

    assert "annotation berth.dev/nvlink is 'yes'" in stage.filter(faulty).refused["a"]
    assert [report.reason for report in stage.take(Report)] == ["InvalidPod"]
    stage.add(a_pod())
    stage.tick()
    assert stage.woken() == {"pod"}
