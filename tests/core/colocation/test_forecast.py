"""The forecast of a node's peak service load."""

import math

import numpy as np
import pytest

from app.lab.bench.lending import MIN_LENDING_RATIO, TUNING_SEED, LendingCase, compare
from extender.colocation.forecast import SLOT_SECONDS, SLOTS_PER_DAY, PeakForecast
from extender.index.node_table import NodeTable
from tests.support.colocation import ColocationCluster, lending_node
from tests.support.fake_cluster import START

HOUR, DAY = 3600, 86400
ONE = np.array([0])


def office(unix_time):
    return 0.5 if 9 <= unix_time % DAY / HOUR < 17 else 0.1


def forecast_after(load, hours, fit_hours_ago=0):
    table = NodeTable()
    table.take_row()
    forecast, end = PeakForecast(table, 2 * HOUR), hours * HOUR
    for at in range(0, end + 1, SLOT_SECONDS):
        forecast.record(at, ONE, np.array([load(at)]))
        if at == end - fit_hours_ago * HOUR:
            forecast.fit(at, ONE, np.array([0.02]))
    return forecast.peaks(np.zeros(len(table.open), np.int64))[0]


def late(hours, extra):
    return lambda at: office(at) + extra * (at > hours * HOUR)


def with_gap(at):
    return math.nan if 30 * HOUR < at < 40 * HOUR else office(at)


PEAKS = {
    "the night stays quiet": (office, 96 + 2, 0.1),
    "the morning is seen coming": (office, 96 + 8, 0.5),
    "the day stays busy": (office, 96 + 12, 0.5),
    "the evening is lent again": (office, 96 + 19, 0.1),
    "a busier night is believed": (late(96 + 1, 0.2), 96 + 2, 0.26),
    "one high slot is not": (late(96 + 1.9, 0.3), 96 + 2, 0.1),
    "an outage in the history is bridged": (with_gap, 96 + 8, 0.5),
    "the ring wraps": (office, 240 + 8, 0.5),
    "a day and a half is too little": (office, 36, math.nan),
}


@pytest.mark.parametrize(("load", "hours", "peak"), PEAKS.values(), ids=PEAKS.keys())
def test_the_peak_of_the_next_two_hours(load, hours, peak):
    assert forecast_after(load, hours) == pytest.approx(peak, abs=0.01, nan_ok=True)


def test_a_fit_follows_the_clock_and_expires():
    assert forecast_after(office, 96 + 8, fit_hours_ago=2) == pytest.approx(0.5, abs=0.01)
    assert math.isnan(forecast_after(office, 96 + 8, fit_hours_ago=4))


def test_a_node_lends_by_the_margin_until_it_has_a_history_and_then_less_before_its_daily_peak():
    cluster = ColocationCluster(
        lending_node("a"), lending_node("new"), pool={"forecast": True}
    ).run(1)
    lending, rows = cluster.state.lending, np.array([cluster.state.index.node_infos["a"].row])
    assert cluster.lent() == ("fixed-margin", 50, 55)

    for ago in range(1, 4 * SLOTS_PER_DAY):
        at, busy = START - ago * SLOT_SECONDS, 0.8 < ago / SLOTS_PER_DAY % 1 < 0.95
        lending.record_history(
            0, at, rows, np.array([(45 if busy else 10) * 1e3 + 7e3]), np.array([7e3])
        )
        lending.record_history(1, at, rows, np.array([10 << 30]), np.zeros(1))
    list(lending.refit(START))

    assert cluster.run(1).lent() == ("forecast", 20, 55)
    assert cluster.lent("new") == ("fixed-margin", 50, 55)


def test_on_load_that_it_was_not_tuned_on_it_lends_a_fifth_more_at_the_risk_that_was_set():
    case = LendingCase(seed=TUNING_SEED + 1, nodes=100)

    outcome = compare(case)

    assert outcome.ratio >= MIN_LENDING_RATIO
    assert case.risk / 2 < outcome.overload < case.risk * 1.5
