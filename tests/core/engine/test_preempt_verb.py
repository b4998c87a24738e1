"""Which of kube-scheduler's proposed victims /preempt allows."""

import pytest
from msgspec.structs import replace

from extender.engine.verbs.preempt import ProposedVictims, preempt
from extender.model.refusal import Refusal
from tests.support.builders import a_gang, a_pod, paired, pcie
from tests.support.engine import EngineHarness

URGENT = a_pod("urgent", 4, priority=10)
LOW = a_pod("low", 4, on="a")


def test_one_node_is_allowed_and_it_is_the_least_harmful():
    harness = EngineHarness(
        pcie("a"), pcie("b"), replace(LOW, priority=5), a_pod("lowest", 4, on="b")
    )

    assert harness.preempt(URGENT, a=["low"], b=["lowest"]) == {"b": ["lowest"]}
    assert harness.holds == {"urgent": "b"}


def test_a_node_where_the_pod_would_still_lack_its_links_is_passed_over():
    pair = a_pod("pair", 2, nvlink="required", priority=10)
    harness = EngineHarness(pcie("a"), paired("b"), LOW, a_pod("higher", 4, on="b", priority=5))

    assert harness.preempt(pair, a=["low"], b=["higher"]) == {"b": ["higher"]}


def test_the_hold_refuses_every_node_until_the_victims_are_gone_and_then_wakes_the_pod():
    harness = EngineHarness(pcie("a"), LOW)
    harness.preempt(URGENT, a=["low"])
    harness.add(replace(LOW, terminating=True, grace_seconds=300), pcie("b"))

    harness.tick(200)
    assert harness.filter(URGENT).counts == {Refusal.VICTIMS_LEAVING: 2}
    assert harness.preempt(URGENT, a=["low"]) == {}
    harness.delete("low")
    assert harness.woken() == {"urgent"}
    assert harness.filter(a_pod("bystander"), ["a"]).counts == {Refusal.HELD: 1}
    assert harness.filter(URGENT, ["a"]).passed == ["a"]


def test_the_hold_expires_if_nobody_deletes_the_victims():
    harness = EngineHarness(pcie("a"), LOW)
    harness.preempt(URGENT, a=["low"])

    harness.tick(30)

    assert harness.holds == {}


MEMBERS = a_gang("job", 2, gpus=4)
VETOES = {
    "a gang member": (replace(MEMBERS[0], priority=10), [LOW], ["low"]),
    "no victims": (a_pod("small", priority=10), [], []),
    "too few victims": (URGENT, [a_pod("x", on="a"), a_pod("y", on="a")], ["x"]),
    "an unknown victim": (URGENT, [], ["ghost"]),
    "a victim on another node": (URGENT, [replace(LOW, node="b")], ["low"]),
    "a disruption budget": (URGENT, [LOW], ProposedVictims(("low",), budget_violations=1)),
    "another scheduler's pod": (URGENT, [replace(LOW, scheduler="other")], ["low"]),
    "part of a running gang": (
        URGENT,
        [replace(MEMBERS[0], node="a"), replace(MEMBERS[1], node="b")],
        ["job-0"],
    ),
}


@pytest.mark.parametrize(("pod", "running", "victims"), VETOES.values(), ids=VETOES.keys())
def test_vetoes(pod, running, victims):
    harness = EngineHarness(pcie("a"), pcie("b"), *running)

    assert (harness.preempt(pod, a=victims), harness.holds) == ({}, {})


@pytest.mark.parametrize("pod", [URGENT, a_pod("web", 0, priority=10)], ids=["GPU", "CPU"])
def test_nothing_is_preempted_on_a_stale_cache(pod):
    harness = EngineHarness(pcie("a"), LOW)

    assert (
        preempt(
            harness.state, pod, {"a": ProposedVictims(("low",))}, harness.now, watches_live=False
        )
        == {}
    )


def test_a_whole_gang_may_go():
    harness = EngineHarness(pcie("a"), *a_gang("job", 2, gpus=2, on="a"))

    assert harness.preempt(URGENT, a=["job-0", "job-1"]) == {"a": ["job-0", "job-1"]}


def test_a_member_waiting_in_bind_has_its_bind_failed_instead_of_being_deleted():
    harness = EngineHarness(pcie("a"), pcie("b"), *MEMBERS)
    harness.tick()
    harness.bind(MEMBERS[0])

    assert harness.preempt(URGENT, a=["job-0"]) == {}
    assert harness.answers() == {"job-0": "the hold went to a pod that outranks it"}
    assert harness.holds == {"urgent": "a"}


def test_a_pod_that_asks_nothing_gets_one_node_whose_victims_are_not_protected_and_no_hold():
    harness = EngineHarness(pcie("a"), pcie("b"), pcie("c"), pcie("d"), *MEMBERS)
    harness.add(a_pod("x", 4, on="c"), a_pod("y", 4, on="d"))
    harness.tick()

    allowed = harness.preempt(a_pod("web", 0, priority=10), a=["job-0"], c=["x"], d=["y"])

    assert allowed == {"c": ["x"]}
    assert harness.holds.keys() == {"job-0", "job-1"}
