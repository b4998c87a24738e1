"""What a node lends, and when its status is written."""

import math

import pytest
from msgspec.structs import replace

from extender.colocation.node_usage import UsagePoll
from extender.engine import events
from extender.engine.metric_events import put_usage
from extender.model.colocation import LendingReason
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_CPU
from extender.model.telemetry import PollErrorCause
from extender.telemetry.readings import Poll
from tests.support.builders import a_node
from tests.support.colocation import (
    UNITS,
    ColocationCluster,
    LaggingMetricsCluster,
    batch,
    batches,
    lending_node,
    service,
)
from tests.support.engine import EngineHarness

FIXED = "fixed-margin"
RESERVING = replace(lending_node(), allocatable={"cpu": 80_000, "memory": 70 << 30, "pods": 110})
AMOUNTS = {
    "Koordinator's own example": ([lending_node()], (25, 20), (35, 45)),
    "nothing above the threshold": ([lending_node()], (62, 20), (0, 45)),
    "batch pods' own use is not taken off": (
        [lending_node(), batch("b", on="a")],
        (25, 20),
        (35, 45),
    ),
    "requests do not matter": ([lending_node(), service("s", 90, on="a")], (25, 20), (35, 45)),
    "exclusive cores stay": (
        [lending_node(), service("s", 8, on="a", qos="LSE")],
        (25, 20),
        (27, 45),
    ),
    "kubelet's reserve is the least that is used": ([RESERVING], (5, 5), (40, 35)),
}


@pytest.mark.parametrize(("objects", "load", "lent"), AMOUNTS.values(), ids=AMOUNTS.keys())
def test_a_node_lends_what_its_services_leave_below_the_threshold(objects, load, lent):
    assert ColocationCluster(*objects).set_load(a=load).run(1).lent() == (FIXED, *lent)


def test_only_selected_nodes_lend_and_one_that_leaves_its_pool_stops():
    theirs = a_node("theirs", others={BATCH_CPU: "5000"})
    cluster = ColocationCluster(lending_node(), a_node("b"), theirs).run(2)
    assert [batch_resources.node for batch_resources in cluster.writes] == ["a"]

    cluster.add(replace(cluster.state.index.nodes["a"], labels={}))

    assert [cluster.run(1).lent(name) for name in ("a", "theirs")] == [("none",), ("none", 5)]


def test_with_co_location_off_berths_own_figures_are_withdrawn_and_no_others():
    ours, theirs = (a_node(name, others={BATCH_CPU: "5000"}) for name in "ab")
    harness = EngineHarness(replace(ours, lending_reason=LendingReason.FORECAST), theirs)

    assert harness.state.batch_resources.due(harness.now, 9) == [("a", LendingReason.NONE, None, 0)]


def test_jitter_is_not_written_a_fall_is_at_once_and_a_rise_after_the_cool_down():
    cluster = ColocationCluster(lending_node()).set_load(a=(20, 20)).run(1)
    for cpu in (22, 18, 23, 17) * 5:
        cluster.set_load(a=(cpu, 20)).run(1)
    assert len(cluster.writes) == 1

    assert cluster.set_load(a=(40, 20)).run(1).lent() == (FIXED, 20, 45)
    assert cluster.set_load(a=(10, 20)).run(9).lent() == (FIXED, 20, 45)
    assert cluster.run(1).lent() == (FIXED, 50, 45)


def test_berth_holds_pods_to_what_is_lent_now_though_the_status_says_more():
    cluster = (
        ColocationCluster(lending_node()).set_load(a=(20, 20)).run(1).set_load(a=(22, 20)).run(1)
    )

    assert cluster.lent() == (FIXED, 40, 45)
    assert cluster.refusals(batch("fits", 38)) == {"a": None}
    assert cluster.refusals(batch("big", 39)) == {"a": Refusal.NOT_ENOUGH_LENT}


def test_withdrawals_and_falls_are_written_before_rises_and_a_failure_holds_up_no_other():
    cluster = (
        ColocationCluster(*map(lending_node, "abc")).set_load(a=(40, 9), b=(9, 9), c=(9, 9)).run(11)
    )
    cluster.set_load(a=(9, 9), c=(40, 9))
    put_usage(cluster.state, cluster.usage(), cluster.now, cluster.now)

    first, second = cluster.state.batch_resources.due(cluster.now, 9)
    cluster.state.batch_resources.written(first, cluster.now, succeeded=False)

    assert (first.node, second.node) == ("c", "a")
    assert cluster.state.batch_resources.due(cluster.now, 9) == [second]


OUTAGES = {
    "the exporter stops": lambda cluster: cluster.load.clear(),
    "the source is down": lambda cluster: setattr(
        cluster, "poll_error", (PollErrorCause.UNREACHABLE, "down")
    ),
    "the samples are old": lambda cluster: setattr(cluster, "age", 60),
}


@pytest.mark.parametrize("fail", OUTAGES.values(), ids=OUTAGES.keys())
def test_a_hot_reading_that_goes_stale_withdraws_the_capacity_and_evicts_nothing(fail):
    cluster = ColocationCluster(lending_node(), *batches(5)).run(3).set_load(a=(45, 10)).run(1)
    assert len(cluster.running()) == 5

    fail(cluster)

    assert cluster.run(3).lent() == ("pressure", 0, 0)
    assert cluster.run(30).lent() == ("unmeasured",)
    assert (len(cluster.running()), cluster.victims()) == (5, {})
    assert cluster.refusals(batch("new", 1)) == {"a": Refusal.NO_USAGE}
    assert cluster.refusals(service("web")) == {"a": None}


ABSURD = {
    "a negative use": (-60, 10),
    "a stuck counter": (-50, 10),
    "more cores than there are": (400, 10),
    "more memory than there is": (10, 5000),
    "memory in the wrong unit": (10, -5 + 1e-8),
    "NaN": (math.nan, 10),
    "infinity": (10, math.inf),
}


@pytest.mark.parametrize("load", ABSURD.values(), ids=ABSURD.keys())
def test_an_absurd_reading_lends_nothing_at_once_and_evicts_nothing(load):
    cluster = ColocationCluster(lending_node(), *batches(5)).run(3)

    assert cluster.set_load(a=load).run(1).lent() == ("unmeasured",)
    assert (len(cluster.run(20).running()), cluster.victims()) == (5, {})
    assert PollErrorCause.ABSURD in cluster.state.lending.node_usage.errors
    assert cluster.set_load(a=(10, 10)).run(1).lent() == (FIXED, 50, 55)


CPU, MEMORY = (Poll(["a"], [10 * unit], [0]) for unit in UNITS)
UNRELIABLE = {
    "two series for a node": UsagePoll([Poll(["a", "a"], [1e4, 2e4], [0, 0]), MEMORY]),
    "a partial answer": UsagePoll([CPU._replace(error=(PollErrorCause.PARTIAL, "")), MEMORY]),
    "CPU without memory": UsagePoll([CPU, Poll()]),
    "an undated sample": UsagePoll([CPU._replace(ages_seconds=[math.inf]), MEMORY]),
    "pods that use more than their node": UsagePoll([CPU, MEMORY], [{"default/b": 5e4}, {}]),
}


@pytest.mark.parametrize("usage", UNRELIABLE.values(), ids=UNRELIABLE.keys())
def test_a_reading_that_is_not_good_enough_to_evict_on_is_not_lent_on(usage):
    cluster = ColocationCluster(lending_node(), batch("b", on="a"))
    cluster.usage = lambda: usage

    assert cluster.run(7).lent() == ("unmeasured",)


@pytest.mark.parametrize("kind", [ColocationCluster, LaggingMetricsCluster])
def test_a_batch_pod_that_ends_changes_nothing_of_what_is_lent(kind):
    cluster = kind(lending_node(), batch("b", 40, 30, on="a")).run(15)

    cluster.delete("b")

    assert cluster.run(20).lent() == (FIXED, 50, 55)
    assert len(cluster.writes) == 1


def test_an_ended_batch_pod_does_not_pass_for_a_service_in_an_older_node_sample():
    cluster = ColocationCluster(lending_node(), batch("b", 40, 30, on="a")).run(3)
    nodes = cluster.usage().nodes
    cluster.usage = lambda: UsagePoll(
        [each._replace(ages_seconds=[cluster.now - 1003]) for each in nodes]
    )

    cluster.delete("b")

    assert cluster.run(3).lent() == (FIXED, 50, 55)


def test_a_batch_pod_that_comes_back_on_another_node_does_not_hide_a_rise_of_the_services():
    cluster = ColocationCluster(
        lending_node("a"),
        lending_node("z"),
        batch("b", 45, on="a"),
        colocation={"averageSeconds": 60},
    )
    cluster.run(1).delete("b")
    cluster.add(replace(batch("b", 45, on="z"), uid="again"))

    assert cluster.set_load(a=(50, 10)).run(2).lent() == (FIXED, 10, 55)


def test_a_pod_is_not_credited_with_what_its_namesake_used_on_another_node():
    cluster = ColocationCluster(lending_node(), batch("b", on="a"))
    nodes = cluster.usage().nodes
    cluster.usage = lambda: UsagePoll(nodes, [{"a/default/b": 1e4, "z/default/b": 9e4}, {}])

    assert cluster.run(1).lent() == (FIXED, 50, 54)


def test_the_error_names_a_node_of_a_pool_for_as_long_as_one_lacks_readings():
    cluster = (
        ColocationCluster(lending_node("a"), lending_node("b"), a_node("c"))
        .set_load(c=(0, 0))
        .run(1)
    )
    assert cluster.state.lending.node_usage.errors == {}

    del cluster.load["b"]

    assert (
        "1 node(s), such as b"
        in cluster.run(30).state.lending.node_usage.errors[PollErrorCause.NO_SERIES]
    )


def test_a_restart_writes_nothing_that_is_still_true_and_keeps_a_cool_down():
    before = (
        ColocationCluster(lending_node("a"), lending_node("b"), lending_node("c"))
        .set_load(b=(90, 10))
        .run(2)
    )
    cluster = ColocationCluster(*before.state.index.nodes.values())
    del cluster.load["c"]

    assert cluster.run(4).writes == []
    assert cluster.refusals(batch("new")) == {
        "a": None,
        "b": Refusal.UNDER_PRESSURE,
        "c": Refusal.NO_USAGE,
    }
    assert [(each.node, each.reason.label) for each in cluster.run(8).writes] == [
        ("c", "unmeasured"),
        ("b", FIXED),
    ]


def test_a_new_node_inherits_nothing_from_the_one_whose_row_it_takes():
    cluster = ColocationCluster(lending_node("a"), batch("b", on="a")).set_load(a=(90, 10)).run(1)

    events.remove_node(cluster.state, "a")
    cluster.add(lending_node("c"))

    assert cluster.refusals(batch("new")) == {"c": Refusal.NO_USAGE}
    assert cluster.set_load(c=(10, 10)).run(1).lent("c") == (FIXED, 50, 55)
