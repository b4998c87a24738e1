"""The forecast of a node's peak service load."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from app.dialects.names import RUNTIME
from app.lab.bench.lending import MIN_LENDING_RATIO, TUNING_SEED, LendingCase, compare
from extender.colocation.forecast import SLOT_SECONDS, SLOTS_PER_DAY, PeakForecast
from extender.engine.events import remove_pod
from extender.index.node_table import NodeTable
from extender.model.pod import PodPhase
from extender.model.refusal import Refusal
from tests.support.colocation import ColocationCluster, agent, batch, lending_node, service
from tests.support.fake_cluster import START

HOUR, DAY = 3600, 86400
ONE = np.array([0])


def office(unix_time):
    return 0.5 if 9 <= unix_time % DAY / HOUR < 17 else 0.1


def forecast_after(load, hours, fit_hours_ago=0):
    table = NodeTable()
    table.take_row()
    forecast, end = PeakForecast(table, [2 * HOUR]), hours * HOUR
    for at in range(0, end + 1, SLOT_SECONDS):
        forecast.record(at, ONE, np.array([load(at)]))
        if at == end - fit_hours_ago * HOUR:
            forecast.fit(at, ONE, np.array([0.02]))
    return forecast.peaks(np.zeros(len(table.open), np.int64))[0, 0]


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


def with_a_peak_in_90_minutes(cluster, *rising):
    """Give all nodes four days of history at 10%. The named ones rise to 45% every day."""
    lending, names = cluster.run(1).state.lending, list(cluster.load)
    rows = cluster.state.index.node_names.rows_of(names)
    for ago in range(1, 4 * SLOTS_PER_DAY):
        busy = 0.8 < ago / SLOTS_PER_DAY % 1 < 1 - 1.5 / 24
        services = np.array([45e3 if busy and name in rising else 10e3 for name in names])
        lending.record_history(START - ago * SLOT_SECONDS, rows, services + 7e3, services * 0 + 7e3)
    list(lending.refit(START))
    return cluster.run(1)


def forecasting(*objects):
    return ColocationCluster(lending_node("a"), *objects, pool={"forecast": True})


def stating(runtime, name="job", cpu=30):
    return batch(name, cpu, annotations={RUNTIME: runtime} if runtime else {})


def test_a_node_lends_by_the_margin_until_it_has_a_history():
    cluster = with_a_peak_in_90_minutes(forecasting(), "a")
    cluster.add(lending_node("new"))
    cluster.set_load(new=(10, 10)).run(10)

    assert cluster.lent("a") == ("forecast", 50, 55)
    assert cluster.lent("new") == ("fixed-margin", 50, 55)


@pytest.mark.parametrize(
    ("runtime", "cores"), [("10m", 50), ("1h", 50), ("61m", 20), ("48h", 20), ("", 20)]
)
def test_without_the_agent_a_pod_gets_what_is_left_for_as_long_as_it_runs(runtime, cores):
    cluster = with_a_peak_in_90_minutes(forecasting(), "a")
    pod = stating(runtime)

    [verdict] = cluster.explain(pod).nodes
    cluster.add(pod)

    assert verdict.lending.figures[0].lendable == pytest.approx(cores * 1000, abs=100)
    assert ("job" in cluster.run().running()) == (cores > 30)


@pytest.mark.parametrize(("ended", "stated", "runs"), [(3, "", 0), (4, "", 1), (4, "48h", 1)])
def test_a_run_time_is_learnt_from_four_like_jobs(ended, stated, runs):
    cluster = with_a_peak_in_90_minutes(forecasting(), "a")
    for pod in [batch(f"etl-{each}", 1, on="a") for each in range(ended)]:
        cluster.add(pod)
        remove_pod(cluster.state, pod.uid, cluster.now)

    cluster.add(stating("", "other"), stating(stated, "etl-next"))

    assert list(cluster.run().running()) == ["etl-next"] * runs
    assert not cluster.state.run_times.recent, "they are no guide to jobs with GPUs"


def test_pods_that_fail_teach_no_run_time():
    cluster = with_a_peak_in_90_minutes(forecasting(), "a")
    for pod in [batch(f"etl-{each}", 1, on="a") for each in range(4)]:
        cluster.add(pod, replace(pod, phase=PodPhase.FAILED))

    cluster.add(stating("10h", "etl-next"))

    assert "etl-next" not in cluster.run().running()


def test_a_pod_that_the_agent_cannot_throttle_is_placed_by_the_cautious_rule():
    cluster = with_a_peak_in_90_minutes(forecasting(agent(), service("web", 99, on="a")), "a")

    assert cluster.refusals(batch("plain", 30)) == {"a": None}
    assert cluster.refusals(batch("meshed", 30, sidecar="100m")) == {"a": Refusal.NOT_ENOUGH_LENT}


@pytest.mark.parametrize(("runtime", "node"), [("30m", "a"), ("5h", "b")])
def test_with_the_agent_a_long_job_goes_where_the_trough_is_long(runtime, node):
    cluster = forecasting(lending_node("b"), agent("a"), agent("b")).set_load(b=(20, 10))
    with_a_peak_in_90_minutes(cluster, "a").add(pod := stating(runtime))

    assert cluster.refusals(pod) == {"a": None, "b": None}
    assert cluster.run().running()["job"] == node


def test_on_load_that_it_was_not_tuned_on_it_lends_a_fifth_more_at_the_risk_that_was_set():
    case = LendingCase(seed=TUNING_SEED + 1, nodes=100)

    outcome = compare(case)

    assert outcome.ratio >= MIN_LENDING_RATIO
    assert case.risk / 2 < outcome.overload < case.risk * 1.5
