"""What a node lends, and when its status is written."""

import math

import pytest
from msgspec.structs import replace

from extender.engine import events
from extender.engine.lending import put_usage
from extender.model.colocation import Footing
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_CPU
from extender.model.telemetry import Cause
from extender.signals.gauges import Usage
from extender.signals.readings import Poll
from tests.builders import a_node
from tests.colocation.shore import UNITS, Lagging, Shore, batch, batches, lender, service
from tests.engine.stage import Stage

FIXED = "fixed-margin"
RESERVING = replace(lender(), allocatable={"cpu": 80_000, "memory": 70 << 30, "pods": 110})
AMOUNTS = {
    "Koordinator's own example": ([lender()], (25, 20), (35, 45)),
    "nothing above the line": ([lender()], (62, 20), (0, 45)),
    "batch pods' own use is not taken off": ([lender(), batch("b", on="a")], (25, 20), (35, 45)),
    "requests do not matter": ([lender(), service("s", 90, on="a")], (25, 20), (35, 45)),
    "exclusive cores stay": ([lender(), service("s", 8, on="a", qos="LSE")], (25, 20), (27, 45)),
    "kubelet's reserve is the least that is used": ([RESERVING], (5, 5), (40, 35)),
}


@pytest.mark.parametrize(("objects", "load", "lent"), AMOUNTS.values(), ids=AMOUNTS.keys())
def test_a_node_lends_what_its_services_leave_below_the_line(objects, load, lent):
    assert Shore(*objects).carry(a=load).run(1).lent() == (FIXED, *lent)


def test_only_selected_nodes_lend_and_one_that_leaves_its_pool_stops():
    theirs = a_node("theirs", others={BATCH_CPU: "5000"})
    shore = Shore(lender(), a_node("b"), theirs).run(2)
    assert [loan.node for loan in shore.writes] == ["a"]

    shore.add(replace(shore.engine.index.nodes["a"], labels={}))

    assert [shore.run(1).lent(name) for name in ("a", "theirs")] == [("none",), ("none", 5)]


def test_with_co_location_off_berths_own_figures_are_withdrawn_and_no_others():
    ours, theirs = (a_node(name, others={BATCH_CPU: "5000"}) for name in "ab")
    stage = Stage(replace(ours, footing=Footing.FORECAST), theirs)

    assert stage.engine.loans.due(stage.now, 9) == [("a", Footing.NONE, None)]


def test_jitter_is_not_written_a_fall_is_at_once_and_a_rise_after_the_cool_down():
    shore = Shore(lender()).carry(a=(20, 20)).run(1)
    for cpu in (22, 18, 23, 17) * 5:
        shore.carry(a=(cpu, 20)).run(1)
    assert len(shore.writes) == 1

    assert shore.carry(a=(40, 20)).run(1).lent() == (FIXED, 20, 45)
    assert shore.carry(a=(10, 20)).run(9).lent() == (FIXED, 20, 45)
    assert shore.run(1).lent() == (FIXED, 50, 45)


def test_berth_holds_pods_to_what_is_lent_now_though_the_status_says_more():
    shore = Shore(lender()).carry(a=(20, 20)).run(1).carry(a=(22, 20)).run(1)

    assert shore.lent() == (FIXED, 40, 45)
    assert shore.refusals(batch("fits", 38)) == {"a": None}
    assert shore.refusals(batch("big", 39)) == {"a": Refusal.NOT_ENOUGH_LENT}


def test_withdrawals_and_falls_are_written_before_rises_and_a_failure_holds_up_no_other():
    shore = Shore(*map(lender, "abc")).carry(a=(40, 9), b=(9, 9), c=(9, 9)).run(11)
    shore.carry(a=(9, 9), c=(40, 9))
    put_usage(shore.engine, shore.usage(), shore.now, shore.now)

    first, second = shore.engine.loans.due(shore.now, 9)
    shore.engine.loans.written(first, shore.now, succeeded=False)

    assert (first.node, second.node) == ("c", "a")
    assert shore.engine.loans.due(shore.now, 9) == [second]


OUTAGES = {
    "the exporter stops": lambda shore: shore.load.clear(),
    "the source is down": lambda shore: setattr(shore, "trouble", (Cause.UNREACHABLE, "down")),
    "the samples are old": lambda shore: setattr(shore, "age", 60),
}


@pytest.mark.parametrize("fail", OUTAGES.values(), ids=OUTAGES.keys())
def test_a_hot_reading_that_goes_stale_withdraws_the_capacity_and_evicts_nothing(fail):
    shore = Shore(lender(), *batches(5)).run(3).carry(a=(45, 10)).run(1)
    assert len(shore.running()) == 5

    fail(shore)

    assert shore.run(3).lent() == ("pressure", 0, 0)
    assert shore.run(30).lent() == ("unmeasured",)
    assert (len(shore.running()), shore.victims()) == (5, {})
    assert shore.refusals(batch("new", 1)) == {"a": Refusal.NO_USAGE}
    assert shore.refusals(service("web")) == {"a": None}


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
    shore = Shore(lender(), *batches(5)).run(3)

    assert shore.carry(a=load).run(1).lent() == ("unmeasured",)
    assert (len(shore.run(20).running()), shore.victims()) == (5, {})
    assert Cause.ABSURD in shore.engine.lending.gauges.troubles
    assert shore.carry(a=(10, 10)).run(1).lent() == (FIXED, 50, 55)


CPU, MEMORY = (Poll(["a"], [10 * unit], [0]) for unit in UNITS)
UNSURE = {
    "two series for a node": Usage([Poll(["a", "a"], [1e4, 2e4], [0, 0]), MEMORY]),
    "a partial answer": Usage([CPU._replace(trouble=(Cause.PARTIAL, "")), MEMORY]),
    "CPU without memory": Usage([CPU, Poll()]),
    "an undated sample": Usage([CPU._replace(ages_seconds=[math.inf]), MEMORY]),
    "pods that use more than their node": Usage([CPU, MEMORY], [{"default/b": 5e4}, {}]),
}


@pytest.mark.parametrize("usage", UNSURE.values(), ids=UNSURE.keys())
def test_a_reading_that_is_not_good_enough_to_evict_on_is_not_lent_on(usage):
    shore = Shore(lender(), batch("b", on="a"))
    shore.usage = lambda: usage

    assert shore.run(7).lent() == ("unmeasured",)


@pytest.mark.parametrize("kind", [Shore, Lagging])
def test_a_batch_pod_that_ends_changes_nothing_of_what_is_lent(kind):
    shore = kind(lender(), batch("b", 40, 30, on="a")).run(15)

    shore.delete("b")

    assert shore.run(20).lent() == (FIXED, 50, 55)
    assert len(shore.writes) == 1


def test_nor_does_it_pass_for_a_service_in_a_node_sample_that_is_older_than_its_end():
    shore = Shore(lender(), batch("b", 40, 30, on="a")).run(3)
    nodes = shore.usage().nodes
    shore.usage = lambda: Usage([each._replace(ages_seconds=[shore.now - 1003]) for each in nodes])

    shore.delete("b")

    assert shore.run(3).lent() == (FIXED, 50, 55)


def test_nor_does_it_hide_a_rise_of_the_services_though_it_comes_back_on_another_node():
    shore = Shore(
        lender("a"), lender("z"), batch("b", 45, on="a"), colocation={"averageSeconds": 60}
    )
    shore.run(1).delete("b")
    shore.add(replace(batch("b", 45, on="z"), uid="again"))

    assert shore.carry(a=(50, 10)).run(2).lent() == (FIXED, 10, 55)


def test_a_pod_is_not_credited_with_what_its_namesake_used_on_another_node():
    shore = Shore(lender(), batch("b", on="a"))
    nodes = shore.usage().nodes
    shore.usage = lambda: Usage(nodes, [{"a/default/b": 1e4, "z/default/b": 9e4}, {}])

    assert shore.run(1).lent() == (FIXED, 50, 54)


def test_the_trouble_names_a_node_of_a_pool_for_as_long_as_one_lacks_readings():
    shore = Shore(lender("a"), lender("b"), a_node("c")).carry(c=(0, 0)).run(1)
    assert shore.engine.lending.gauges.troubles == {}

    del shore.load["b"]

    assert "1 node(s), such as b" in shore.run(30).engine.lending.gauges.troubles[Cause.NO_SERIES]


def test_a_restart_writes_nothing_that_is_still_true_and_keeps_a_cool_down():
    before = Shore(lender("a"), lender("b"), lender("c")).carry(b=(90, 10)).run(2)
    shore = Shore(*before.engine.index.nodes.values())
    del shore.load["c"]

    assert shore.run(4).writes == []
    assert shore.refusals(batch("new")) == {
        "a": None,
        "b": Refusal.UNDER_PRESSURE,
        "c": Refusal.NO_USAGE,
    }
    assert [(each.node, each.footing.label) for each in shore.run(8).writes] == [
        ("c", "unmeasured"),
        ("b", FIXED),
    ]


def test_a_new_node_inherits_nothing_from_the_one_whose_row_it_takes():
    shore = Shore(lender("a"), batch("b", on="a")).carry(a=(90, 10)).run(1)

    events.remove_node(shore.engine, "a")
    shore.add(lender("c"))

    assert shore.refusals(batch("new")) == {"c": Refusal.NO_USAGE}
    assert shore.carry(c=(10, 10)).run(1).lent("c") == (FIXED, 50, 55)
