"""Which sharers are placed at all, and which may be on one GPU."""

import pytest
from msgspec.structs import replace

from extender.model.gpus import MemoryLimiter
from extender.model.refusal import Refusal
from extender.model.sharing import as_wired_on
from extender.state.actions import Bind
from tests.support.builders import a_holder_pod, a_sharer_in, bound_sharers, node_with_agent
from tests.support.engine import EngineHarness

LIMITING = node_with_agent(gpus=1, memoryLimiter="driver")


def sharers(words, amount=0.2):
    """A sharer in the namespace of each letter. A capital is one that the driver limits."""
    return [
        a_sharer_in(letter.lower(), f"s{n}", amount, limited=letter.isupper())
        for n, letter in enumerate(words)
    ]


def bound_on_limiting(pods):
    """A holder pod, and these pods as they are once bound to its GPU."""
    return bound_sharers("node", x=[as_wired_on(pod, LIMITING) for pod in pods])


@pytest.mark.parametrize(
    ("running", "new", "joins"),
    [
        ("a", "a", True),
        ("a", "A", True),
        ("A", "a", True),
        ("A", "B", True),
        ("AB", "C", True),
        ("a", "b", False),
        ("a", "B", False),
        ("A", "b", False),
        ("Aa", "B", False),
        ("AB", "a", False),
        ("ab", "a", False),
    ],
)
def test_a_gpu_has_one_namespace_unless_the_driver_limits_every_sharer(running, new, joins):
    *others, pod = sharers(running + new)
    harness = EngineHarness(LIMITING, *bound_on_limiting(others), pod)

    assert harness.filter(pod).counts == ({} if joins else {Refusal.OTHER_NAMESPACE: 1})
    harness.tick()
    assert not harness.evicted()


def test_another_namespace_is_not_blamed_for_a_gpu_that_is_full():
    running, pod = sharers("ab", 0.6)
    harness = EngineHarness(LIMITING, *bound_on_limiting([running]), pod)

    assert harness.filter(pod).counts == {Refusal.NO_SHARE: 1}


def test_hami_core_does_not_open_a_gpu_to_other_namespaces():
    harness = EngineHarness(node_with_agent(memoryLimiter="hami-core"))

    assert [harness.schedule(pod)[1] for pod in sharers("aba")] == [(0,), (1,), (0,)]


def test_a_hold_keeps_other_namespaces_off_too_and_the_answer_says_so():
    first, second = sharers("ab")
    harness = EngineHarness(LIMITING, first, second)

    assert [harness.filter(pod).passed for pod in (first, second)] == [["node"], []]
    assert "apart from GPUs that other namespaces use" in harness.diagnose(second).sentence


def test_an_idle_holder_pod_serves_any_namespace():
    harness = EngineHarness(LIMITING, a_holder_pod("x", "node", since=1000))

    assert harness.filter(*sharers("a")).passed == ["node"]


def test_a_hold_is_dropped_when_another_namespace_turns_out_to_be_on_its_gpu():
    held, late = sharers("ab")
    holder_pod, late = bound_sharers("node", x=[late])
    harness = EngineHarness(LIMITING, replace(holder_pod, since=1000), held)
    assert harness.filter(held).passed

    harness.add(late)

    assert not harness.holds


def test_a_gang_counts_only_the_gpus_that_it_may_join():
    members = [a_sharer_in("b", f"m{n}", 0.4, gang=("g", 3)) for n in range(3)]
    harness = EngineHarness(node_with_agent(), *bound_sharers("node", x=sharers("a")), *members)

    harness.tick()

    assert not harness.holds
    assert "room for 2 of the 3 members" in harness.explain(members[0]).summary


@pytest.mark.parametrize(
    ("running", "limited", "victims"),
    [("aa", False, {"s0", "s1"}), ("ab", False, {"s0"}), ("Aa", True, {"s1"})],
)
def test_preemption_takes_just_those_that_the_pod_may_not_be_beside(running, limited, victims):
    urgent = a_sharer_in("b", "urgent", 0.2, limited=limited, priority=1000)
    harness = EngineHarness(LIMITING, *bound_on_limiting(sharers(running)), urgent)
    harness.filter(urgent)

    harness.tick(1)

    assert harness.evicted() == victims


def test_the_node_decides_whether_a_pod_is_limited_and_so_whom_it_may_join():
    harness = EngineHarness(node_with_agent("old", gpus=1), LIMITING)
    first, second, third = sharers("AAB")
    for pod, node in ((first, "old"), (second, "node")):
        harness.add(pod)
        harness.bind(pod, node)
        harness.write_bindings()
    limiters = [harness.state.store.pods[each.uid].memory_limiter for each in (first, second)]
    assert limiters == [MemoryLimiter.NONE, MemoryLimiter.DRIVER]

    assert harness.filter(third).passed == ["node"]

    harness.add(node_with_agent(gpus=1))
    assert not harness.holds


def test_a_pod_whose_binding_has_no_limit_stays_unlimited_when_the_driver_is_upgraded():
    first, second = sharers("AB")
    harness = EngineHarness(node_with_agent(gpus=1), first)
    harness.bind(first, "node")

    harness.add(LIMITING)
    assert not harness.filter(second).passed
    harness.write_bindings()
    assert not harness.filter(second).passed


@pytest.mark.parametrize(("limiter", "victims"), [("driver", set()), ("", {"s0"})])
def test_a_preemptor_evicts_another_namespace_only_where_it_would_not_be_limited(limiter, victims):
    harness = EngineHarness(node_with_agent(gpus=1, memoryLimiter=limiter))
    harness.schedule(*sharers("A"))

    harness.filter(a_sharer_in("b", "urgent", 0.2, limited=True, priority=1000))
    harness.tick(1)

    assert (harness.evicted(), harness.holds) == (victims, {"urgent": "node"})


@pytest.mark.parametrize(("limiter", "holds"), [("driver", 2), ("", 0)])
def test_a_gang_joins_another_namespace_only_where_it_would_be_limited(limiter, holds):
    harness = EngineHarness(node_with_agent(gpus=1, memoryLimiter=limiter))
    harness.schedule(*sharers("A"))

    harness.add(*(a_sharer_in("b", f"m{n}", 0.2, limited=True, gang=("g", 2)) for n in range(2)))
    harness.tick()

    assert len(harness.holds) == holds


@pytest.mark.parametrize(
    ("letter", "words"), [("A", "enforced by the driver"), ("a", "not enforced")]
)
def test_the_answer_says_whether_the_share_is_enforced(letter, words):
    harness, [pod] = EngineHarness(LIMITING), sharers(letter)

    harness.schedule(pod)

    assert words in harness.diagnose(pod).sentence


def test_an_unwired_sharer_waits_evicts_nobody_and_holds_nobody_up():
    unwired = a_sharer_in("a", "unwired", 1, wired=False, priority=1000)
    harness = EngineHarness(LIMITING, *bound_sharers("node", x=sharers("a")), unwired)

    assert "Create the pod again" in harness.filter(unwired).refused["node"]
    harness.tick(1)
    assert not harness.evicted()
    assert harness.preempt(unwired, node=["s0"]) == {}

    wired = a_sharer_in("a", "wired", 1, priority=1000)
    harness.add(wired)
    harness.filter(wired)
    harness.tick(1)
    assert harness.holds == {"wired": "node"}


def test_bind_refuses_an_unwired_sharer():
    pod = a_sharer_in("a", "p", wired=False)
    harness = EngineHarness(LIMITING, pod)

    harness.bind(pod, "node")

    assert "not wired" in harness.answers()["p"]
    assert not harness.take(Bind)


def test_a_gang_waits_for_its_unwired_member():
    members = [a_sharer_in("a", f"m{n}", wired=bool(n), gang=("g", 2)) for n in range(2)]
    harness = EngineHarness(LIMITING, *members)

    harness.tick()

    assert harness.filter(members[1]).counts == {Refusal.UNWIRED: 1}


def test_an_unwired_sharer_is_told_to_come_again_and_nothing_else():
    pod = a_sharer_in("a", "p", wired=False)
    harness = EngineHarness(LIMITING, pod)

    found = harness.diagnose(pod)

    assert found.cause is Refusal.UNWIRED
    assert [each.changes[0].action for each in found.suggestions] == ["fix_pod"]
    assert "not wired" in harness.explain(pod).summary
