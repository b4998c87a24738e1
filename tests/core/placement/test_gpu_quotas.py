"""Shares and whole GPUs under a namespace's ResourceQuota."""

import pytest
from msgspec.structs import replace

from app.lab.builders import HOST, affinity_term, near
from extender.diagnosis.queue_position import waiting_units
from extender.diagnosis.waiting_sharers import sharers_that_need_nodes
from extender.index.allocations import AllocationState
from extender.model.refusal import Refusal
from extender.preemption.preemptor import placeholder_for
from extender.state.actions import Bind
from tests.support.builders import a_pod, a_sharer, a_sharer_in, bound_sharers, node_with_agent
from tests.support.engine import EngineHarness
from tests.support.resource_quotas import KEY, set_quota

OVER = Refusal.OVER_RESOURCE_QUOTA


def passes(harness, pod):
    result = harness.filter(pod)
    assert result.any_passed or set(result.counts) == {OVER}
    return result.any_passed


def asking(amount, name):
    """A pod with that many whole GPUs if the amount is an int, and else with a share."""
    return a_pod(name, amount) if isinstance(amount, int) else a_sharer(name, amount)


CASES = {
    "no quota for GPUs at all": (0, 0, [0.001], [False]),
    "shares fill it exactly": (1, 0, [0.5, 0.25, 0.25, 0.001], [True, True, True, False]),
    "thirds by memory": (1, 0, ["8Gi"] * 4, [True, True, True, False]),
    "after a whole GPU": (2, 1, [1, 1.0, 0.1], [True, True, False]),
    "a whole GPU after a share": (2, 0, [0.1, 1, 1], [True, True, False]),
    "a pod that only waits for its whole GPU": (1, 1, [0.5], [True]),
    "without shares it is the API server's business": (1, 2, [1, 1], [True, True]),
    "a pod without GPUs": (1, 0, [1.0, 0], [True, True]),
}


@pytest.mark.parametrize(("hard", "used", "amounts", "expected"), CASES.values(), ids=CASES.keys())
def test_shares_and_whole_gpus_together_stay_within_the_hard_limit(hard, used, amounts, expected):
    harness = set_quota(EngineHarness(node_with_agent(gpus=8)), hard, used)

    assert [passes(harness, asking(n, f"p{at}")) for at, n in enumerate(amounts)] == expected


def test_each_gpu_of_a_sharer_counts_and_other_namespaces_do_not():
    harness = set_quota(EngineHarness(node_with_agent(gpus=8)), 1)

    assert passes(harness, a_sharer_in("other", "theirs", 1))
    assert not passes(harness, a_sharer("three", 0.4, 3))
    assert passes(harness, a_sharer("two", 0.5, 2))


def test_memory_is_charged_at_the_smallest_gpu_that_the_pod_might_get():
    large = node_with_agent("large", memory_mib=81920, node={"labels": {"size": "large"}})
    harness = set_quota(EngineHarness(node_with_agent("small"), large), 1)
    harness.schedule(a_sharer("first", 0.75))

    assert not passes(harness, a_sharer("anywhere", "12Gi"))
    assert passes(harness, a_sharer("on-large", "12Gi", nodeSelector={"size": "large"}))


def selector(scope, operator, *values):
    expression = {"scopeName": scope, "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [expression]}}


ACROSS = {"affinity": near(affinity_term(HOST, {"a": "b"}, namespaces=["x"]), weight=1)}
SCOPES = [
    ({"scopes": ["NotTerminating"]}, {}, True),
    ({"scopes": ["NotTerminating"]}, {"activeDeadlineSeconds": 60}, False),
    ({"scopes": ["Terminating"]}, {"activeDeadlineSeconds": 60}, True),
    ({"scopes": ["BestEffort"]}, {}, False),
    ({"scopes": ["NotBestEffort"]}, {}, True),
    (selector("PriorityClass", "In", "high"), {"priorityClassName": "high"}, True),
    (selector("PriorityClass", "In", "high"), {}, False),
    (selector("PriorityClass", "NotIn", "high"), {}, True),
    (selector("CrossNamespacePodAffinity", "Exists"), {}, False),
    (selector("CrossNamespacePodAffinity", "Exists"), ACROSS, True),
]


@pytest.mark.parametrize(("spec", "details", "applies"), SCOPES)
def test_scopes(spec, details, applies):
    harness = set_quota(EngineHarness(node_with_agent()), 0, **spec)

    assert passes(harness, a_sharer("p", **details)) is not applies


def test_a_gang_waits_whole_is_told_why_and_starts_when_the_quota_is_raised():
    members = [a_sharer(f"m{n}", gang=("g", 3)) for n in range(3)]
    harness = set_quota(EngineHarness(node_with_agent(), *members), 1)
    harness.tick()

    assert not harness.holds
    assert f"{KEY} of default/gpus" in harness.filter(members[0]).refused["node"]
    found = harness.diagnose(members[0])
    assert found.cause is OVER
    assert "it needs 1.5; of 1, whole GPUs take 0 and shares 0" in found.sentence

    set_quota(harness, 2).tick()
    assert len(harness.holds) == 3


@pytest.mark.parametrize("amount", [1, 1.0])
def test_nothing_is_evicted_for_a_pod_that_the_quota_stops(amount):
    urgent = replace(asking(amount, "urgent"), priority=1000)
    running = bound_sharers("node", x=[a_sharer("own")])
    harness = set_quota(EngineHarness(node_with_agent(gpus=1), *running, urgent), 1)

    assert not passes(harness, urgent)
    harness.tick(1)
    assert not harness.evicted()
    assert harness.preempt(urgent, node=["own"]) == {}
    assert not harness.diagnose(urgent).victims

    harness.delete("own", "x")
    harness.tick()
    assert harness.holds == {"urgent": "node"}


def test_a_quota_that_is_lowered_under_a_hold_stops_the_binding():
    harness, pod = set_quota(EngineHarness(node_with_agent()), 1), a_sharer("p")
    assert passes(harness, pod)

    set_quota(harness, 0).bind(pod)

    assert "ResourceQuota" in harness.answers()["p"]
    assert not harness.take(Bind)


def test_a_whole_gpu_that_cannot_start_does_not_keep_out_a_share_that_can():
    harness = set_quota(EngineHarness(node_with_agent(gpus=8)), 2, used=2)
    harness.schedule(a_sharer("replica"))
    harness.schedule(a_pod("whole", 1))

    assert not passes(harness, a_pod("second", 1))
    assert passes(harness, a_sharer("replacement"))


def test_the_room_for_a_moved_pod_keeps_out_new_pods_but_not_one_that_has_a_hold():
    harness = set_quota(EngineHarness(node_with_agent(gpus=8)), 2)
    moved, held, index = a_sharer("moved", 0.75), a_pod("held", 1), harness.state.index
    harness.schedule(moved)
    assert passes(harness, held)

    index.put(index.new_hold(placeholder_for(moved), "node", AllocationState.STANDBY))

    assert not passes(harness, a_sharer("new", 0.25))
    harness.bind(held)
    assert harness.take(Bind)


WAITING = {
    "within the quota": ([a_sharer("a"), a_sharer("b")], 2),
    "only some are": ([a_sharer(name) for name in "abcde"], 2),
    "too large for it": ([a_sharer("a", 0.6, 2), a_sharer("b")], 1),
    "a gang that is over it": ([a_sharer(name, gang=("g", 3)) for name in "abc"], 0),
    "unwired": ([a_sharer_in("other", "a", wired=False)], 0),
    "another namespace": ([a_sharer_in("other", name) for name in "abc"], 3),
}


@pytest.mark.parametrize(("pods", "expected"), WAITING.values(), ids=WAITING.keys())
def test_the_autoscalers_figure_has_only_the_sharers_that_a_node_would_start(pods, expected):
    harness = set_quota(EngineHarness(*pods), 1)
    harness.tick()
    units = waiting_units(harness.state)

    assert sum(len(unit.pods) for unit in units) == len(pods)
    assert sharers_that_need_nodes(harness.state, units).total() == expected
