"""`dontschedule` and GPU health: thresholds, hold times, hysteresis, and readings that expire."""

import math
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from app.dialects.gpus.dcgm import health_policy
from app.settings.telemetry import TelemetrySettings
from extender.engine import events
from extender.engine.metric_events import remove_policy
from extender.model.refusal import Refusal
from extender.model.telemetry import GoldenSignalPart, PollErrorCause
from tests.support.builders import a_gang, a_node, a_pod, a_sharer, node_with_agent
from tests.support.telemetry import TelemetryHarness, a_policy, all_of, nodes, policy_pod, rule

HOT = rule("heat", ">", 80)
DOWN = (PollErrorCause.UNREACHABLE, "it is down")
STRATEGIES = {
    "greater is strict": ([rule("x", ">", 2)], "c"),
    "less is strict": ([rule("x", "<", 2)], "a"),
    "equals": ([rule("x", "=", 2)], "b"),
    "a negative target": ([rule("y", "<", -1)], "a"),
    "a fraction": ([rule("y", "=", 0.5)], "b"),
    "no target means 0": ([{"metricname": "y", "operator": "GreaterThan"}], "b"),
    "any of": ([rule("x", ">", 2), rule("y", "<", 0)], "ac"),
    "all of": (all_of(rule("x", "<", 3), rule("y", ">", 0)), "b"),
    "all of, where one is unknown": (all_of(rule("x", ">", 2), rule("y", "<", 9)), ""),
    "the same rule twice": (all_of(rule("x", ">", 2), rule("x", ">", 2)), "c"),
    "no rules": ([], ""),
    "all of no rules": (all_of(), ""),
}


@pytest.mark.parametrize(("strategy", "blocked"), STRATEGIES.values(), ids=STRATEGIES.keys())
def test_a_node_of_which_the_rules_are_true_is_blocked(strategy, blocked):
    harness = TelemetryHarness(*nodes(), a_policy(dontschedule=strategy))

    harness.poll("x", a=1, b=2, c=3)
    harness.poll("y", a=-2, b=0.5)

    assert harness.refused() == dict.fromkeys(blocked, Refusal.POLICY_VIOLATED)
    assert harness.blocked(a_pod()) == harness.blocked(policy_pod(policy="other/p")) == ""


def history(harness, values, seconds=10):
    """Give one value at a time, and mark with an x each after which the node is blocked."""
    marks = ""
    for value in values:
        harness.tick(seconds)
        harness.poll(**({} if value is None else {"a": value}))
        marks += "x" if harness.blocked() else "."
    return marks


TIMINGS = {
    "plain": ({}, [81, 80, 81], "x.x"),
    "hysteresis": ({"clearTarget": 70}, [79, 81, 75, 71, 70, 79], ".xxx.."),
    "a hold time": ({"holdTime": "20s"}, [90, 90, 70, 90, 90, 90, 70], ".....x."),
    "a cool-down": ({"clearTime": "20s"}, [90, 70, 70, 90, 70, 70, 70], "xxxxxx."),
    "a cool-down that starts below the lower threshold": (
        {"clearTarget": 70, "clearTime": "10s"},
        [82, 75, 75, 65, 75, 65, 65],
        "xxxxxx.",
    ),
    "a last reading does not satisfy a hold time": ({"holdTime": "10s"}, [90, None, None], "..."),
    "a reading expires": ({}, [90, None, None, None, None], "xxx.."),
    "hysteresis outlasts a gap": ({"clearTarget": 70}, [90, None, None, None, 75], "xxx.x"),
}


@pytest.mark.parametrize(("more", "values", "marks"), TIMINGS.values(), ids=TIMINGS.keys())
def test_a_threshold_holds_and_clears(more, values, marks):
    harness = TelemetryHarness(a_node("a"), a_policy(dontschedule=[HOT | more], maxAge="30s"))

    assert history(harness, values) == marks


@given(st.lists(st.sampled_from([60, 75, 90]), max_size=30), st.integers(0, 3), st.integers(0, 3))
def test_a_node_never_flaps_faster_than_its_times(values, hold, clear):
    times = {"holdTime": f"{hold}s", "clearTime": f"{clear}s", "clearTarget": 70}
    harness = TelemetryHarness(a_node("a"), a_policy(dontschedule=[HOT | times]))

    marks, at = history(harness, values, seconds=1), 0

    for mark, run in groupby(marks):
        needed, value = (hold, 90) if mark == "x" else (clear, 60)
        assert (mark, at) == (".", 0) or values[max(at - needed, 0) : at + 1] == [value] * (
            needed + 1
        )
        at += len(list(run))
    assert marks.endswith("x") or values[-hold - 1 :] != [90] * (hold + 1)


@pytest.mark.parametrize(
    ("choice", "fresh", "expired"), [("Pass", "a", ""), ("Block", "ac", "abc")]
)
def test_the_policy_says_whether_unknown_blocks(choice, fresh, expired):
    harness = TelemetryHarness(
        *nodes(), a_policy(dontschedule=[HOT], onUnknown=choice, maxAge="1m")
    )
    harness.poll(a=90, b=50, age=20)

    harness.tick(39)
    harness.poll(error=DOWN)
    assert harness.blocked() == fresh
    harness.tick(1)
    assert harness.refused() == dict.fromkeys(expired, Refusal.NO_READING)
    assert harness.summary().nodes == {"blocked": 0, "descheduled": 0, "unknown": 3}


@pytest.mark.parametrize(("choice", "blocked"), [("Pass", 0), ("Block", 41)])
def test_a_new_node_inherits_nothing_from_the_row_of_an_old_one(choice, blocked):
    harness = TelemetryHarness(*nodes("ab"), a_policy(dontschedule=[HOT], onUnknown=choice))
    harness.poll(a=90, b=50)

    events.remove_node(harness.state, "a")
    harness.add(*nodes(["a", *map(str, range(40))]))

    assert len(harness.refused()) == blocked
    harness.poll(b=50)
    assert len(harness.refused()) == blocked


def test_pods_wait_for_a_new_policys_first_readings_but_not_for_long():
    harness = TelemetryHarness(*nodes(), a_policy(dontschedule=[HOT]), pod := policy_pod())
    harness.tick()
    assert harness.filter(pod).counts == {Refusal.READINGS_AWAITED: 3}
    assert harness.summary().compliance == "Pending"

    harness.tick(5)

    assert harness.woken() == {"pod"}


def test_an_edited_policy_keeps_its_old_verdicts_until_it_has_readings():
    harness = TelemetryHarness(*nodes(), a_policy(dontschedule=[HOT | {"clearTarget": 70}]))
    harness.poll(a=90)
    harness.poll(a=75)

    harness.add(a_policy(dontschedule=[HOT | {"clearTarget": 70}, rule("x", ">")]))
    harness.tick()
    assert harness.blocked() == "a"
    harness.poll("x", b=1)
    assert harness.blocked() == "ab"


def test_a_rule_that_is_edited_still_blocks_what_it_did():
    slow = HOT | {"holdTime": "10s", "clearTarget": 70}
    harness = TelemetryHarness(a_node("a"), a_policy(dontschedule=[slow]))
    assert history(harness, [99, 99, 75]) == ".xx"

    harness.add(a_policy(dontschedule=[slow | {"target": 78, "clearTime": "10s"}]))

    assert history(harness, [75, 60, 60]) == "xx."


def test_a_new_policy_takes_back_the_holds_of_its_own_pods_alone():
    harness = TelemetryHarness(a_node("a"))
    for pod in (policy_pod("early"), other := a_pod("other")):
        harness.filter(pod)

    harness.add(a_policy(dontschedule=[HOT]))

    harness.bind(other)
    assert (harness.holds, harness.answers()) == ({"other": "a"}, {})


FREE_NODES = {
    "NaN": ([{"a": 50, "b": math.nan}], set()),
    "its exporter has stopped": ([{"b": 50, "age": 120}, {"a": 50}], set()),
    "it never had one": ([{"a": 50}], {"low"}),
    "nor had it, and another node has duplicates": ([{"a": [50, 51]}], {"low"}),
}


@pytest.mark.parametrize(("polls", "victims"), FREE_NODES.values(), ids=FREE_NODES.keys())
def test_nothing_is_preempted_for_a_pod_that_only_bad_data_keeps_off_a_free_node(polls, victims):
    policy, urgent = a_policy(dontschedule=[HOT], onUnknown="Block"), policy_pod(gpus=8, priority=9)
    harness = TelemetryHarness(*nodes("ab"), policy, a_pod("low", 8, on="a"), urgent)
    for poll in polls:
        harness.poll(**poll)

    assert not harness.filter(urgent).any_passed
    harness.wait(5)

    assert harness.evicted() == victims
    assert harness.preempt(urgent, a=["low"]) == {}


@pytest.mark.parametrize("outage", [{"error": DOWN}, {"a": 50, "b": 50, "c": 50, "age": 200}])
@pytest.mark.parametrize("filled", ["", "abc"])
def test_a_gang_outlives_an_outage_that_keeps_its_replacement_waiting(outage, filled):
    members = [policy_pod("g-0", gang=("g", 2), on="a"), policy_pod("g-1", gang=("g", 2))]
    harness = TelemetryHarness(*nodes(), a_policy(dontschedule=[HOT], onUnknown="Block"), *members)
    harness.add(*(a_pod(f"low-{node}", 7 if node == "a" else 8, on=node) for node in filled))
    harness.poll(**outage)

    harness.wait(100)
    assert (harness.evicted(), harness.holds) == (set(), {})
    harness.poll(a=90, b=90, c=90)
    harness.wait(70)
    assert harness.evicted() == {"g-0"}


def test_a_namespace_that_names_many_metrics_does_not_put_anothers_last():
    greedy = a_policy("p", "x", "1", dontschedule=[rule(name, ">") for name in "abcd"])
    harness = TelemetryHarness(greedy, a_policy("p", "y", "2", dontschedule=[HOT, rule("d", ">")]))

    assert harness.state.telemetry.wanted == ["a", "heat", "b", "d", "c"]


def test_the_status_names_only_a_few_metrics_for_one_cause():
    harness = TelemetryHarness(
        *nodes(), a_policy(dontschedule=[rule(name, ">") for name in "vwxyz"])
    )

    for name in "vwxyz":
        harness.poll(name, error=DOWN)

    assert harness.summary().message.count(DOWN[1]) == 3
    assert "likewise 2 more metric(s)" in harness.summary().message
    assert len(harness.summary().errors) == 5


@pytest.mark.parametrize("cure", ["cools", "expires", "is deleted"])
def test_a_waiting_pod_is_woken_when_what_blocked_it(cure):
    harness = TelemetryHarness(
        a_node("a"), a_policy(dontschedule=[HOT], maxAge="9s"), pod := policy_pod()
    )
    harness.poll(a=90)
    assert not harness.filter(pod).any_passed
    harness.wait(8)
    assert not harness.woken()

    if cure == "cools":
        harness.poll(a=50)
    elif cure == "is deleted":
        remove_policy(harness.state, "default/p")
    harness.tick(cure == "expires")

    assert (harness.woken(), harness.holds) == ({"pod"}, {"pod": "a"})


@pytest.mark.parametrize(
    ("policies", "words"), [([], "does not exist"), ([replace(a_policy(), error="bad")], "is not")]
)
def test_a_policy_that_is_missing_or_invalid_stops_no_pod_and_is_named(policies, words):
    harness = TelemetryHarness(*nodes(), *policies)
    harness.tick()

    assert harness.schedule(policy_pod())[0] == "a"
    assert f"policy default/p {words}" in harness.event_messages("PolicyNotApplied")["pod"]


POLL_ERRORS = {
    "a failure": ({"error": DOWN}, PollErrorCause.UNREACHABLE, "heat: it is down", ""),
    "NaN": ({"a": math.nan, "b": 90}, PollErrorCause.NOT_FINITE, "NaN or infinite for 1 node", "b"),
    "infinity": ({"a": math.inf}, PollErrorCause.NOT_FINITE, "NaN or infinite for 1 node", ""),
    "duplicates": (
        {"a": [50, 90], "b": [1, 2]},
        PollErrorCause.DUPLICATES,
        "2 node(s) have dupl",
        "a",
    ),
    "no age": ({"a": 90, "age": math.inf}, PollErrorCause.UNDATED, "ageOf, is missing for 1", ""),
    "old samples": ({"a": 90, "age": 120}, PollErrorCause.STALE, "older than 120 s", ""),
}


@pytest.mark.parametrize(
    ("poll", "cause", "words", "blocked"), POLL_ERRORS.values(), ids=POLL_ERRORS
)
def test_the_summary_says_what_is_wrong_with_a_poll(poll, cause, words, blocked):
    harness = TelemetryHarness(*nodes(), a_policy(dontschedule=[HOT]))

    harness.poll(**poll)

    summary = harness.summary()
    assert (summary.compliance, summary.errors) == ("Degraded", {("heat", cause)})
    assert words in summary.message
    assert harness.blocked() == blocked
    harness.poll(a=1, b=1, c=1, elsewhere=90)
    assert harness.summary()[:2] == ("Compliant", "none of 3 nodes is in violation")


GOLDEN = {
    "weights": ([("x", 3, (0, 10)), ("y", 1, (0, 200))], {"a": 12.5, "b": 62.5, "c": None}),
    "the fleet's own range": ([("x", 1), ("x", 2)], {"a": 0, "b": 25, "c": 100}),
    "inverted, and clipped": ([("x", 1, (0, 10), True)], {"a": 100, "b": 50, "c": 0}),
    "all alike": ([("same", 1), ("same", 1, None, True)], {"a": 0, "b": 0, "c": 0}),
    "vast numbers": ([("vast", 1)], {"a": 0, "b": 50, "c": 100}),
}


@pytest.mark.parametrize(("parts", "expected"), GOLDEN.values(), ids=GOLDEN.keys())
def test_a_golden_signal_is_the_weighted_mean_of_its_normalised_parts(parts, expected):
    golden = {"gold": [GoldenSignalPart(*part) for part in parts]}
    policy = a_policy(dontschedule=[rule("gold", ">", 50)], scheduleonmetric=[rule("gold", "<")])
    harness = TelemetryHarness(*nodes(), policy, golden_signals=golden)

    harness.poll("x", a=0, b=5, c=20)
    harness.poll("y", a=100, b=200)
    harness.poll("same", a=7, b=7, c=7)
    harness.poll("vast", a=-1.7e308, b=0, c=1.7e308)

    assert {
        each.node: each.readings["gold"] for each in harness.explain(policy_pod()).nodes
    } == expected
    assert harness.blocked() == "".join(node for node, v in expected.items() if (v or 0) > 50)
    harness.tick(120)
    assert harness.summary().nodes["unknown"] == 3


def healthy(*objects, **settings):
    policy = health_policy(TelemetrySettings(gpuHealth=settings))
    harness = TelemetryHarness(*objects, policy)
    for metric in policy.metrics:
        harness.poll(metric, **dict.fromkeys(harness.state.index.nodes, 0))
    return harness


def test_gpu_health_keeps_every_kind_of_gpu_pod_off_and_no_other():
    harness = healthy(*map(node_with_agent, "abcd"), a_node("cpu", 0))

    harness.poll("berth_gpu_xid", a=79)
    harness.poll("berth_gpu_remap_failed", b=1)
    harness.poll("berth_gpu_temperature", c=86, d=85)

    for pod in (a_pod(), a_sharer("sharer")):
        sick = [node for node, why in harness.refused(pod).items() if why is Refusal.GPU_SICK]
        assert sick == ["a", "b", "c"]
    assert harness.blocked(a_pod(gpus=0, nvlink="ignore")) == ""
    assert "berth_gpu_xid is 79 (rule: > 0" in harness.event_messages("SickNode")["a"]
    assert harness.summary("gpu-health").message == "3 of 4 nodes blocked (a, b, c)"


def test_a_gangs_plan_leaves_a_node_that_turns_unhealthy_even_while_members_wait_in_bind():
    harness = healthy(*nodes(), *(gang := a_gang("job", 2, 8)))
    harness.tick()
    harness.bind(gang[0])
    assert set(harness.holds.values()) == {"a", "b"}

    harness.poll("berth_gpu_xid", b=48)
    harness.tick()
    assert "planning again" in harness.answers()["job-0"]
    assert set(harness.holds.values()) == {"a", "c"}

    harness.poll("berth_gpu_xid", b=48, c=48)
    harness.tick()
    assert harness.holds == {}
    assert "harmful XID" in harness.explain(gang[0]).summary


def test_nothing_is_evicted_to_open_a_blocked_node_and_no_pod_is_bound_there():
    harness = healthy(
        a_node("a"), a_pod("low", 8, on="a"), urgent := a_pod("urgent", 8, priority=9)
    )
    harness.poll("berth_gpu_xid", a=79)

    assert not harness.filter(urgent).any_passed
    harness.wait(10)
    assert (harness.evicted(), harness.preempt(urgent, a=["low"])) == (set(), {})
    harness.delete("low")
    harness.bind(urgent, "a")
    assert "harmful XID" in harness.answers()["urgent"]


def test_a_starving_job_loses_its_reservation_on_a_node_that_turns_unhealthy():
    big = replace(a_pod("big", 8), since=-30 * 86400)
    harness = healthy(a_node("a"), a_pod("small", on="a"), big)
    harness.filter(big)
    harness.wait(2)
    assert harness.state.reservations.starving

    harness.poll("berth_gpu_xid", a=79)
    harness.wait(10)

    assert not harness.state.reservations.starving


def test_many_policies_are_evaluated_a_few_at_a_time():
    names = [f"p{number}" for number in range(300)]
    harness = TelemetryHarness(*nodes(), *(a_policy(name, dontschedule=[HOT]) for name in names))

    harness.poll(a=90)
    assert harness.state.telemetry.has_due
    assert harness.blocked(policy_pod(policy="default/p0")) == "abc"
    harness.wait(3)

    assert {harness.blocked(policy_pod(policy=f"default/{name}")) for name in names} == {"a"}
    assert not harness.state.telemetry.has_due
