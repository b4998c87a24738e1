"""`scheduleonmetric`: order, magnitude, and bursts."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from extender.engine.metric_events import remove_policy
from tests.support.builders import a_pod, paired, pcie
from tests.support.telemetry import TelemetryHarness, a_policy, nodes, policy_pod, rule


def preferring(sign="<", names="abcd", target=0, **more):
    rules = [rule("heat", sign, target, **more), rule("unused", ">")]
    return TelemetryHarness(*nodes(names, gpus=32), a_policy(scheduleonmetric=rules))


ORDERS = {"lowest": ("<", "bcad"), "highest": (">", "acbd"), "nearest": ("=", "cbad")}


@pytest.mark.parametrize(("sign", "order"), ORDERS.values(), ids=ORDERS.keys())
def test_the_first_rule_orders_the_nodes_and_the_unmeasured_come_last(sign, order):
    harness = preferring(sign, target=15)

    harness.poll(a=90, b=-10, c=20)

    assert "".join(harness.filter(policy_pod()).passed) == order


SCORES = {
    "close readings": ({"a": 100, "b": 101, "c": 102, "d": 103}, [10, 9, 9, 9]),
    "one far off": ({"a": 10, "b": 11, "c": 12, "d": 100}, [10, 9, 9, 3]),
    "equal readings": ({"a": 0, "b": 50, "c": 50, "d": 100}, [10, 5, 5, 2]),
    "unmeasured": ({"a": 0, "b": 100}, [10, 2, 1, 1]),
}


@pytest.mark.parametrize(("readings", "scores"), SCORES.values(), ids=SCORES.keys())
def test_scores_show_how_far_apart_the_readings_are(readings, scores):
    harness = preferring()

    harness.poll(**readings)

    assert harness.prioritize(policy_pod()) == dict(zip("abcd", scores, strict=True))
    assert [each.score for each in harness.explain(policy_pod()).nodes] == scores


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_a_better_reading_never_scores_less_and_any_beats_none(values):
    readings = {f"n{number}": value for number, value in enumerate(values)}
    harness = preferring(names=[*readings, "a-unmeasured"])
    harness.poll(**readings)

    scores = harness.prioritize(policy_pod())

    best, *others = scores
    assert (scores[best], scores.pop("a-unmeasured")) == (10, 1)
    ordered = [scores[node] for node in sorted(readings, key=readings.get) if node != best]
    assert ordered == sorted(ordered, reverse=True)
    assert all(2 <= scores[node] <= 9 for node in others[:-1])


def test_a_held_node_stays_first_when_the_readings_change():
    harness = preferring(names="abc")
    harness.poll(a=10, b=20, c=100)
    harness.filter(pod := policy_pod())

    harness.poll(a=50, b=10, c=100)

    assert harness.prioritize(pod) == {"a": 10, "b": 9, "c": 3}


BURSTS = {
    "nodes that are alike": ({}, {"a": 10, "b": 11, "c": 12}, {"a": 4, "b": 4, "c": 4}),
    "nodes far apart": ({}, {"a": 10, "b": 50, "c": 90}, {"a": 6, "b": 4, "c": 2}),
    "all idle": ({}, {"a": 0, "b": 0, "c": 0}, {"a": 4, "b": 4, "c": 4}),
    "a cost that is given": ({"podCost": 5}, {"a": 10, "b": 52, "c": 90}, {"a": 10, "b": 2}),
    "no cost": ({"podCost": 0}, {"a": 10, "b": 11, "c": 12}, {"a": 12}),
}


@pytest.mark.parametrize(("more", "readings", "landed"), BURSTS.values(), ids=BURSTS.keys())
def test_a_burst_is_spread_over_the_nodes(more, readings, landed):
    harness = preferring(**more)
    harness.poll(**readings)

    firsts = [harness.filter(policy_pod(f"p{number}")).passed[0] for number in range(12)]

    assert Counter(firsts) == landed


def test_a_pod_counts_until_it_can_show_in_the_metric_whatever_its_own_policy():
    harness = preferring(names="ab")
    harness.add(replace(a_pod("new", on="a"), since=int(harness.now)))
    harness.poll(a=50, b=55)

    harness.tick(59)
    assert harness.explain(policy_pod()).nodes[0].node == "b"
    harness.tick(1)
    assert harness.explain(policy_pod()).nodes[0].node == "a"


def test_links_come_before_readings_and_readings_before_packing():
    fleet = [pcie("cold"), paired("busy"), paired("warm"), a_pod("other", 2, on="busy")]
    harness = TelemetryHarness(*fleet, a_policy(scheduleonmetric=[rule("heat", "<")]))
    harness.poll(cold=10, warm=50, busy=90)

    assert harness.prioritize(policy_pod(gpus=2)) == {"warm": 10, "busy": 3, "cold": 3}
    remove_policy(harness.state, "default/p")
    assert harness.prioritize(policy_pod(gpus=2)) == harness.prioritize(a_pod(gpus=2))


def test_a_poll_that_changes_no_verdict_has_no_node_evaluated_again():
    policy = a_policy(scheduleonmetric=[rule("heat", "<")], dontschedule=[rule("heat", ">", 80)])
    harness = TelemetryHarness(*nodes(), policy)
    harness.poll(a=10, b=20, c=90)
    assert next(iter(harness.prioritize(policy_pod()))) == "a"
    version = harness.state.index.table.version

    harness.poll(a=30, b=20, c=95)

    assert next(iter(harness.prioritize(policy_pod()))) == "b"
    assert harness.state.index.table.version == version
