"""Real load, as a file and in a day."""

import gzip
import json

import pytest

from app.errors import UserError
from app.lab.bench.lending import LendingCase, compare
from app.simulate.day import compare as day
from app.simulate.day.scenario import EXAMPLE, read_scenario
from app.simulate.load_series import read_series
from tests.support.commands import ROOT
from tests.support.scenarios import LENDING, nodes, simulate, workload, written

GOOGLE = ROOT.parent / "shared/data/cpu/google-2011.csv.gz"
needs_google = pytest.mark.skipif(not GOOGLE.exists(), reason="../shared is absent")

FILES = {
    "clean": "seconds,web,db\n0,10,50\n240,12.5,50\n480,30,40\n",
    "a spreadsheet's": "Load\n\nSeconds;web;db;\n0;10 %;50%\n240;12,5;50\n480;30;40\n",
    "Unix time, newest first": "web,db,seconds\n30,40,1700000480\n12.5,50,1700000240\n"
    "10,50,1700000000\n",
    "gaps": "seconds,web,db\n0,10,\n240,12.5,50\n480,30,40\n",
}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES.keys())
@pytest.mark.parametrize(("name", "pack"), [("load.csv", bytes), ("load.csv.gz", gzip.compress)])
def test_each_value_holds_until_the_next(tmp_path, text, name, pack):
    (path := tmp_path / name).write_bytes(pack(text.encode()))

    series = read_series(path)

    assert series.names == ["web", "db"]
    assert series.shares.tolist() == [[0.1, 0.1, 0.125, 0.125, 0.3, 0.3], [0.5] * 4 + [0.4] * 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,web\n0,1\n", "no header with the columns seconds"),
        ("seconds\n0\n60\n", "add one of CPU %"),
        ("seconds,web\n0,10\n", "has one row"),
        ("seconds,web\n0,10\n0,20\n", "row 3: the time 0 appears twice"),
        ("seconds,web\n0,10\n300000,20\n", "row 3: the time 300000 is 83.33 h after"),
        ("seconds,web\n0,10\n60,high\n", "row 3: web is 'high'"),
        ("seconds,web\n0,10\n60,-5\n", "row 3: web is '-5'"),
        ("seconds,web\n0,0.1\n60,0.8\n", "write percentages"),
        ("seconds,web,db\n0,10,\n60,20,\n", "the column db is empty"),
        ("seconds,web\n0,10\n18000,\n36000,\n", "the column web has no value for 10 h"),
        ("seconds,web,web\n0,10,5\n60,20,5\n", "web appears twice"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "load.csv").write_text(text)

    with pytest.raises(UserError, match=cause):
        read_series(path)


def test_a_service_follows_the_end_of_its_column_and_seeds_are_averaged(tmp_path):
    rows = [f"{hour * 3600},99,{percent}" for hour, percent in enumerate((90, 90, 20, 40))]
    (load := tmp_path / "load.csv").write_text("\n".join(["seconds,other,web", *rows]))
    workloads = [workload("web", "web", cpu=32), workload("etl", "batch", perDay=500, cpu="10m")]
    scenario = {"hours": 2, "nodes": [nodes(gpus=0)], "workloads": workloads, "settings": LENDING}
    given = ("day", "--scenario", written(tmp_path, "day.yaml", scenario), "--series", load)

    first, second, mean = (
        json.loads(simulate(*given, "--json", option))["schedulers"][1]
        for option in ("--seed=1", "--seed=2", "--seeds=2")
    )

    assert mean["timeline"]["cpuPercent"] == pytest.approx([12] * 6 + [22] * 6, abs=0.5)
    jobs = [each["measures"]["batchJobs"] for each in (first, second, mean)]
    assert jobs[0] != jobs[1]
    assert jobs[2] == (jobs[0] + jobs[1]) / 2
    assert mean["notes"] == [
        "web follows web of load.csv: 30% on average in the day, and 40% at most."
    ]
    with pytest.raises(UserError, match="has 4 h of load, but the day needs 5 h"):
        simulate(*given, "--hours=5")


@needs_google
def test_on_real_load_the_forecast_keeps_to_its_risk_and_beats_one_margin():
    case = LendingCase(series=read_series(GOOGLE))

    outcome = compare(case)

    assert outcome.overload < case.risk
    assert outcome.ratio > 1.15


@pytest.mark.parametrize("load", [None, pytest.param(GOOGLE, marks=needs_google)])
def test_in_the_example_berth_finishes_most_batch_jobs_and_sooner_than_koordinator(load):
    """One seed, and without the GPU jobs, which run on other nodes."""
    scenario, series = read_scenario(EXAMPLE), load and read_series(load)
    own = tuple(each for each in scenario.workloads if not each.gpus)
    scenario = scenario.model_copy(update={"workloads": own})

    berth, *models = (each["measures"] for each in day.play_all(scenario, None, series=series))

    koordinator = models[2]
    assert berth["batchFinished"] >= max(each["batchFinished"] for each in models)
    assert berth["batchCompletionMinutes"] <= 0.9 * koordinator["batchCompletionMinutes"]
    for key in ("webViolationPercent", "realtimeLatePercent"):
        assert berth[key] <= koordinator[key]
