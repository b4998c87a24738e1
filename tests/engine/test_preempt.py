import pytest
from msgspec.structs import replace

from extender.engine.preempt import Victims, preempt
from extender.model.refusal import Refusal
from tests.builders import a_gang, a_pod, paired, pcie
from tests.engine.stage import Stage

URGENT = a_pod("urgent", 4, priority=10)
LOW = a_pod("low", 4, on="a")


def test_one_node_is_allowed_and_it_is_the_least_harmful():
    stage = Stage(pcie("a"), pcie("b"), replace(LOW, priority=5), a_pod("lowest", 4, on="b"))

    assert stage.preempt(URGENT, a=["low"], b=["lowest"]) == {"b": ["lowest"]}
    assert stage.holds == {"urgent": "b"}


def test_a_node_where_the_pod_would_still_lack_its_links_is_passed_over():
    pair = a_pod("pair", 2, nvlink="required", priority=10)
    stage = Stage(pcie("a"), paired("b"), LOW, a_pod("higher", 4, on="b", priority=5))

    assert stage.preempt(pair, a=["low"], b=["higher"]) == {"b": ["higher"]}


def test_the_hold_refuses_every_node_until_the_victims_are_gone_and_then_wakes_the_pod():
    stage = Stage(pcie("a"), LOW)
    stage.preempt(URGENT, a=["low"])
    stage.add(replace(LOW, terminating=True, grace_seconds=300), pcie("b"))

    stage.tick(200)
    assert stage.filter(URGENT).counts == {Refusal.VICTIMS_LEAVING: 2}
    assert stage.preempt(URGENT, a=["low"]) == {}
    stage.delete("low")
    assert stage.woken() == {"urgent"}
    assert stage.filter(a_pod("bystander"), ["a"]).counts == {Refusal.HELD: 1}
    assert stage.filter(URGENT, ["a"]).passed == ["a"]


def test_the_hold_expires_if_nobody_deletes_the_victims():
    stage = Stage(pcie("a"), LOW)
    stage.preempt(URGENT, a=["low"])

    stage.tick(30)

    assert stage.holds == {}


MEMBERS = a_gang("job", 2, gpus=4)
VETOES = {
    "a gang member": (replace(MEMBERS[0], priority=10), [LOW], ["low"]),
    "no victims": (a_pod("small", priority=10), [], []),
    "too few victims": (URGENT, [a_pod("x", on="a"), a_pod("y", on="a")], ["x"]),
    "an unknown victim": (URGENT, [], ["ghost"]),
    "a victim on another node": (URGENT, [replace(LOW, node="b")], ["low"]),
    "a disruption budget": (URGENT, [LOW], Victims(("low",), budget_violations=1)),
    "another scheduler's pod": (URGENT, [replace(LOW, scheduler="other")], ["low"]),
    "part of a running gang": (
        URGENT,
        [replace(MEMBERS[0], node="a"), replace(MEMBERS[1], node="b")],
        ["job-0"],
    ),
}


@pytest.mark.parametrize(("pod", "running", "victims"), VETOES.values(), ids=VETOES.keys())
def test_vetoes(pod, running, victims):
    stage = Stage(pcie("a"), pcie("b"), *running)

    assert (stage.preempt(pod, a=victims), stage.holds) == ({}, {})


@pytest.mark.parametrize("pod", [URGENT, a_pod("web", 0, priority=10)], ids=["GPU", "CPU"])
def test_nothing_is_preempted_on_a_stale_cache(pod):
    stage = Stage(pcie("a"), LOW)

    assert preempt(stage.engine, pod, {"a": Victims(("low",))}, stage.now, fresh=False) == {}


def test_a_whole_gang_may_go():
    stage = Stage(pcie("a"), *a_gang("job", 2, gpus=2, on="a"))

    assert stage.preempt(URGENT, a=["job-0", "job-1"]) == {"a": ["job-0", "job-1"]}


def test_a_member_waiting_in_bind_has_its_bind_failed_instead_of_being_deleted():
    stage = Stage(pcie("a"), pcie("b"), *MEMBERS)
    stage.tick()
    stage.arrive(MEMBERS[0])

    assert stage.preempt(URGENT, a=["job-0"]) == {}
    assert stage.answers() == {"job-0": "the hold went to a pod that outranks it"}
    assert stage.holds == {"urgent": "a"}


def test_a_pod_that_asks_nothing_gets_one_node_whose_victims_are_not_protected_and_no_hold():
    stage = Stage(pcie("a"), pcie("b"), pcie("c"), pcie("d"), *MEMBERS)
    stage.add(a_pod("x", 4, on="c"), a_pod("y", 4, on="d"))
    stage.tick()

    allowed = stage.preempt(a_pod("web", 0, priority=10), a=["job-0"], c=["x"], d=["y"])

    assert allowed == {"c": ["x"]}
    assert stage.holds.keys() == {"job-0", "job-1"}
