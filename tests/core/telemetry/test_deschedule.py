"""`deschedule` and `labeling`: which nodes are labelled, and who is evicted."""

import math

import pytest
from msgspec.structs import replace

from extender.engine.cycle import run_cycle
from extender.engine.metric_events import put_policy, remove_policy
from extender.model.preemption import DisruptionBudget
from extender.model.telemetry import PollErrorCause
from extender.state.config import EvictionMode
from tests.support.builders import a_node, a_pod, label_term, node_affinity
from tests.support.telemetry import (
    TelemetryHarness,
    a_policy,
    all_of,
    evicting,
    nodes,
    policy_pod,
    rule,
)

HOT = rule("heat", ">", 80)
SLOW = HOT | {"holdTime": "10s"}
DRAIN_LABEL = {"p": "violating"}
AVOIDS_LABEL = node_affinity(required=[label_term("p", "NotIn", "violating")])


def labelled(key, sign, target, metric="x", value=None):
    return rule(metric, sign, target, labels=[f"{key}={value or metric}"])


LABELINGS = {
    "each true rule": (
        [labelled("k", ">", 1), labelled("l", "<", 5, "y")],
        {"a": {"l": "y"}, "b": {"k": "x"}, "c": {"k": "x", "l": "y"}},
    ),
    "all of": (
        all_of(labelled("k", ">", 1), labelled("l", "<", 5, "y")),
        {"c": {"k": "x", "l": "y"}},
    ),
    "the largest wins": (
        [labelled("k", ">", 1), labelled("k", ">", 1, "y")],
        {"b": {"k": "y"}, "c": {"k": "x"}},
    ),
    "the smallest wins": (
        [labelled("k", "<", 9), labelled("k", "<", 9, "y")],
        {"a": {"k": "y"}, "b": {"k": "x"}, "c": {"k": "y"}},
    ),
    "mixed operators, where both are true": (
        [labelled("k", ">", 1), labelled("k", "<", 5, "y"), labelled("l", ">", 0)],
        {"a": {"k": "y", "l": "x"}, "b": {"k": "x", "l": "x"}},
    ),
    "a tie": (
        [labelled("k", "=", 2, value="first"), labelled("k", "=", 2, value="second")],
        {"b": {"k": "first"}},
    ),
}


@pytest.mark.parametrize(("strategy", "labels"), LABELINGS.values(), ids=LABELINGS.keys())
def test_labeling_follows_tas(strategy, labels):
    harness = TelemetryHarness(*nodes(), a_policy(namespace="ops", labeling=strategy))

    harness.poll("x", a=1, b=2, c=3)
    harness.poll("y", a=0, b=7, c=2)

    assert harness.labels() == labels
    harness.tick(120)
    assert harness.labels() == {}


def test_without_evict_deschedule_only_labels():
    pod = policy_pod(policy="ops/p", on="a")
    harness = TelemetryHarness(*nodes(), a_policy(namespace="ops", deschedule=[HOT]), pod)

    harness.poll(a=90, b=90, c=50)
    harness.wait(2)

    assert (harness.labels(), harness.evicted()) == ({"a": DRAIN_LABEL, "b": DRAIN_LABEL}, set())
    assert harness.blocked(policy_pod("next", policy="ops/p")) == ""


def test_only_a_trusted_namespace_labels_and_of_namesakes_the_oldest():
    policies = [
        a_policy("p", namespace, created, deschedule=[HOT])
        for namespace, created in (("default", "1"), ("ops", "2"), ("infra", "3"))
    ]
    harness = TelemetryHarness(*nodes(), *policies)
    harness.poll(a=90, b=0, c=0)

    assert [harness.labels(each.key) for each in policies] == [{}, {"a": DRAIN_LABEL}, {}]
    assert harness.summary().compliance == harness.summary("infra/p").compliance == "Restricted"
    assert "trustedNamespaces lacks default" in harness.summary().message
    assert "the older policy ops/p" in harness.summary("infra/p").message

    remove_policy(harness.state, "ops/p")
    harness.tick()
    assert harness.labels("infra/p") == {"a": DRAIN_LABEL}


@pytest.mark.parametrize(
    ("size", "strategy", "count"),
    [
        (5, {"rules": [HOT]}, 3),
        (41, {"rules": [HOT]}, 5),
        (5, evicting(HOT), 1),
        (5, evicting(HOT, maxNodes=2), 2),
        (5, evicting(HOT, maxNodes=0), 0),
    ],
)
def test_a_violation_everywhere_deschedules_only_so_many_nodes(size, strategy, count):
    names = [f"n{number:02}" for number in range(size)]
    pods = [policy_pod(name, policy="ops/p", on=name) for name in names]
    harness = TelemetryHarness(*nodes(names), *pods, a_policy(namespace="ops", deschedule=strategy))
    evicted = set()

    for _ in range(3):
        harness.poll(**dict.fromkeys(names, 90))
        harness.tick(1)
        evicted |= harness.evicted()
        harness.delete(*evicted)

    assert list(harness.labels()) == names[:count]
    assert evicted == set(names[:count] if "evict" in strategy else ())
    assert (
        f"{size - count} node(s) meet deschedule's rules and are left alone, as"
        in harness.summary("ops/p").message
    )


@pytest.mark.parametrize("namespace", ["default", "ops"])
def test_a_node_keeps_its_place_until_it_recovers_unless_it_had_no_pods_to_lose(namespace):
    pods = [policy_pod(f"{node}1", policy=f"{namespace}/p", on=node) for node in "bc"]
    harness = TelemetryHarness(
        *nodes(), *pods, a_policy(namespace=namespace, deschedule=evicting(HOT))
    )
    harness.poll(a=90, b=50, c=50)

    for readings, victims in (
        ((90, 50, 90), {"c1"}),
        ((90, 90, 90), set()),
        ((90, 90, 50), {"b1"}),
    ):
        harness.poll(**dict(zip("abc", readings, strict=True)))
        harness.tick(1)
        assert harness.evicted() == victims
        harness.delete(*victims)


@pytest.mark.parametrize("namespace", ["default", "ops"])
def test_neither_an_outage_nor_a_restart_frees_a_place_in_the_drain_limit(namespace):
    pods = [policy_pod(node, policy=f"{namespace}/p", on=node) for node in "abc"]
    policy = a_policy(namespace=namespace, deschedule=evicting(HOT | {"holdTime": "1s"}))
    harness = TelemetryHarness(*nodes(), *pods, policy)

    def evicted_after(*rounds):
        for readings, seconds in rounds:
            harness.poll(**readings)
            harness.tick(seconds)
        return harness.evicted()

    hot = (dict.fromkeys("abc", 90), 1)
    assert evicted_after(hot, hot) == {"a"}
    harness.delete("a")
    assert not evicted_after(({}, 125), ({"b": 90}, 1), hot, hot, hot)

    evicted_from, harness = (
        harness.summary(policy.key).evicted_from,
        TelemetryHarness(*nodes(), *pods[1:]),
    )
    put_policy(harness.state, policy, evicted_from)
    assert not evicted_after(({}, 125), hot, hot)
    assert not evicted_after(cooled := ({"a": 50, "b": 90}, 1))
    assert evicted_after(cooled) == {"b"}


INTERRUPTIONS = {
    "the limit shrinks": lambda harness: harness.add(
        a_policy(deschedule=evicting(SLOW, maxNodes=0))
    ),
    "one poll reads low": lambda harness: harness.poll(a=0, b=0, c=0),
    "partial answers read low": lambda harness: [
        (harness.poll(a=0, b=90, c=90, error=(PollErrorCause.PARTIAL, "partial")), harness.tick(10))
        for _ in range(3)
    ],
}


@pytest.mark.parametrize("interruption", INTERRUPTIONS.values(), ids=INTERRUPTIONS.keys())
def test_a_place_in_the_drain_limit_is_not_freed_when(interruption):
    harness, evicted = (
        TelemetryHarness(*nodes(), *(policy_pod(node, on=node) for node in "abc")),
        set(),
    )

    for _ in range(3):
        harness.add(a_policy(deschedule=evicting(SLOW)))
        for _ in range(3):
            harness.poll(a=90, b=90, c=90)
            harness.tick(10)
        evicted |= harness.evicted()
        harness.delete(*evicted)
        interruption(harness)
        harness.tick(10)

    assert (evicted, harness.summary().evicted_from) == ({"a"}, ("a",))


def test_a_pod_that_is_pinned_to_the_node_is_evicted_once_and_not_in_a_loop():
    harness = TelemetryHarness(
        a_node("a"), a_policy(deschedule=evicting(HOT)), policy_pod("first", on="a")
    )
    harness.poll(a=90)
    harness.tick(1)
    assert harness.evicted() == {"first"}

    harness.delete("first")
    harness.add(policy_pod("second", on="a"))
    harness.poll(a=90)
    harness.wait(3)
    assert not harness.evicted()
    assert "nodeName" in harness.summary().message

    for heat in (50, 90):
        harness.poll(a=heat)
        harness.tick(1)
    assert harness.evicted() == {"second"}


def test_policies_take_turns_at_the_rate_of_evictions():
    policies = [a_policy(namespace=each, deschedule=evicting(HOT)) for each in "xy"]
    pods = [policy_pod(f"{each}{n}", policy=f"{each}/p", on="a") for each in "xy" for n in range(3)]
    harness, turns = TelemetryHarness(a_node("a"), *policies, *pods, evictions_per_minute=1), ""

    for _ in range(4):
        harness.poll(a=90)
        harness.tick(61)
        [victim] = harness.evicted()
        harness.delete(victim)
        turns += victim[0]

    assert turns == "xyxy"


@pytest.mark.parametrize("gap", [{}, {"a": math.nan}, {"a": [90, 90]}])
def test_a_gap_in_the_readings_restarts_the_hold_time(gap):
    policy = a_policy(deschedule=evicting(HOT | {"holdTime": "20s"}))
    harness = TelemetryHarness(a_node("a"), policy_pod(on="a"), policy)

    for readings in ({"a": 90}, gap, {"a": 90}, {"a": 90}, {"a": 90}):
        assert not harness.evicted()
        harness.poll(**readings)
        harness.tick(10)

    assert harness.evicted()


def test_a_label_from_before_a_restart_lasts_as_a_reading_would_and_skips_no_hold_time():
    rules = [HOT | {"holdTime": "10m", "labels": ["k=v"]}]
    policy = a_policy(namespace="ops", deschedule=evicting(*rules, maxNodes=2), labeling=rules)
    labels = DRAIN_LABEL | {"telemetry.aware.scheduling.p/k": "v"}
    harness = TelemetryHarness(
        *nodes("ab", labels=labels), policy_pod(policy="ops/p", on="a"), policy
    )

    harness.poll(error=(PollErrorCause.UNREACHABLE, "down"))
    harness.tick(119)
    assert harness.labels() == dict.fromkeys("ab", DRAIN_LABEL | {"k": "v"})
    harness.poll(a=90)
    harness.tick(1)

    assert (list(harness.labels()), harness.evicted()) == (["a"], set())


def test_a_restart_takes_up_the_labels_that_are_there():
    slow = HOT | {"holdTime": "1m", "clearTarget": 70}
    policy = a_policy(
        namespace="ops",
        deschedule={"rules": [slow], "maxNodes": 1},
        labeling=[slow | {"labels": ["k=v"]}],
    )
    labels = DRAIN_LABEL | {"telemetry.aware.scheduling.p/k": "v"}
    harness = TelemetryHarness(a_node("a"), *nodes("bc", labels=labels), policy)

    harness.poll(a=90, b=60, c=75)

    assert harness.labels() == {"c": DRAIN_LABEL | {"k": "v"}}


def test_eviction_waits_half_a_minute_by_default_and_the_replacement_is_kept_off():
    policy = a_policy(deschedule={"evict": True, "rules": [HOT]})
    harness = TelemetryHarness(
        *nodes("ab"), policy, policy_pod("mine", on="a"), a_pod("other", on="a")
    )

    for _ in range(3):
        harness.poll(a=90, b=50)
        harness.tick(10)
        assert not harness.evicted()
    harness.poll(a=90, b=50)
    harness.tick(1)

    [(pod, reason, message)] = harness.evictions().values()
    assert (pod.uid, reason) == ("mine", "Descheduled")
    assert message == "node a violates the deschedule rules of policy default/p"
    assert harness.blocked() == "a"


UNRELIABLE = {
    "the source is down": {"error": (PollErrorCause.UNREACHABLE, "down")},
    "the answer is partial": {"a": 95, "error": (PollErrorCause.PARTIAL, "partial")},
    "the exporter has stopped": {"b": 50},
    "NaN": {"a": math.nan},
    "infinity": {"a": math.inf},
    "duplicates": {"a": [95, 95]},
    "the sample is too old": {"a": 95, "age": 120},
}


@pytest.mark.parametrize("poll", UNRELIABLE.values(), ids=UNRELIABLE.keys())
@pytest.mark.parametrize("violated_before", [True, False])
def test_an_unreliable_reading_evicts_nothing_and_starts_no_label(poll, violated_before):
    policy = a_policy(namespace="ops", deschedule=evicting(HOT), onUnknown="Block")
    harness = TelemetryHarness(*nodes("ab"), policy)
    harness.poll(a=95 if violated_before else 50, b=50)

    harness.poll(**poll)
    harness.add(*(policy_pod(f"batch-{n}", policy="ops/p", on="a") for n in range(5)))
    for _ in range(13):
        harness.poll(**poll)
        harness.tick(10)
        assert not harness.evicted()
        assert violated_before or not harness.labels()

    still_read = poll in (UNRELIABLE["the answer is partial"], UNRELIABLE["duplicates"])
    assert bool(harness.labels()) == (violated_before and still_read)
    harness.poll(a=95)
    harness.tick(1)
    assert len(harness.evicted()) == 5


def test_a_node_that_is_only_cooling_down_loses_no_more_pods():
    harness = TelemetryHarness(
        a_node("a"), a_policy(deschedule=evicting(HOT | {"clearTarget": 70}))
    )
    harness.poll(a=90)
    harness.add(policy_pod(on="a"))

    harness.poll(a=75)
    harness.tick(1)

    assert (harness.evicted(), harness.blocked(policy_pod("next"))) == (set(), "a")


@pytest.mark.parametrize(("namespace", "victims"), [("team", {"own"}), ("ops", {"own", "avoids"})])
def test_only_a_trusted_policy_evicts_for_another_namespace(namespace, victims):
    elsewhere = node_affinity(required=[label_term("zone", "In", "gone")])
    pods = [
        policy_pod("own", policy=f"{namespace}/p", on="a"),
        policy_pod("namesake", on="a"),
        a_pod("avoids", on="a", affinity=AVOIDS_LABEL),
        a_pod("misplaced", on="a", affinity=elsewhere),
    ]
    policy = a_policy(namespace=namespace, deschedule=evicting(HOT))
    harness = TelemetryHarness(a_node("a", labels=DRAIN_LABEL), *pods, policy)

    harness.poll(a=90)
    harness.tick(1)

    assert harness.evicted() == victims


@pytest.mark.parametrize(("size", "victims"), [(3, {"g-a", "g-b", "g-c"}), (2, {"g-a"})])
def test_a_gang_goes_whole_unless_it_can_spare_the_member(size, victims):
    members = [policy_pod(f"g-{node}", gang=("g", size), on=node) for node in "abc"]
    harness = TelemetryHarness(*nodes(), *members, a_policy(deschedule=evicting(HOT)))

    harness.poll(a=90)
    harness.tick(1)

    assert harness.evicted() == victims


@pytest.mark.parametrize("protected", range(3))
def test_one_protected_member_keeps_its_gang_from_falling_below_its_minimum(protected):
    do_not_disrupt = {"karpenter.sh/do-not-disrupt": "true"}
    members = [
        policy_pod(
            f"g-{n}", gang=("g", 3), on=node, annotations=do_not_disrupt if n == protected else {}
        )
        for n, node in enumerate("aaab")
    ]
    harness = TelemetryHarness(*nodes(), *members, a_policy(deschedule=evicting(HOT)))

    harness.poll(a=90)
    harness.wait(3)

    assert len(harness.evicted()) == 1


SAFEGUARDS = {
    "a budget": (
        {},
        [DisruptionBudget("b", "default", "b", (), 1)],
        {},
        1,
        "disruption budget default/b",
    ),
    "an annotation": (
        {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
        [],
        {},
        0,
        "disrupt",
    ),
    "another scheduler": ({"schedulerName": "other"}, [], {}, 0, "not in schedulerNames"),
    "the rate": ({}, [], {"evictions_per_minute": 2}, 2, "evictionsPerMinute"),
    "the switch": ({}, [], {"evictions": EvictionMode.DISABLED}, 0, "evictions are disabled"),
    "a dry run": ({}, [], {"evictions": EvictionMode.DRY_RUN}, 0, "a dry run"),
}


@pytest.mark.parametrize(
    ("details", "objects", "config", "count", "words"), SAFEGUARDS.values(), ids=SAFEGUARDS.keys()
)
def test_the_safeguards_of_every_eviction_hold(details, objects, config, count, words):
    pods = [policy_pod(f"p{number}", on="a", **details) for number in range(3)]
    harness = TelemetryHarness(
        a_node("a"), *pods, *objects, a_policy(deschedule=evicting(HOT)), **config
    )

    harness.poll(a=90)
    harness.wait(3)

    assert len(harness.evicted()) == count
    assert words in harness.summary().message
    assert len(harness.event_messages("EvictionDryRun")) == 3 * (words == "a dry run")


def test_nothing_is_evicted_while_a_watch_is_behind_or_under_a_policy_that_has_been_edited():
    policy = a_policy(deschedule=evicting(HOT))
    harness = TelemetryHarness(a_node("a"), policy_pod(on="a"), policy)
    harness.poll(a=90)

    run_cycle(harness.state, harness.now, watches_live=False)
    assert "watch is not live" in harness.summary().message
    harness.add(replace(policy, draining=a_policy(deschedule=[rule("other", ">")]).draining))
    harness.wait(10)

    assert not harness.evicted()
