"""`berth simulate trace`: its schedules, its figures and its options."""

import csv
import json
import random
from collections import Counter
from pathlib import Path

import pytest
import yaml

from app.errors import UserError
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest, reservation_manifest
from app.simulate.trace.report import report_of
from tests.support.in_process import run_command

SHARED = Path(__file__).parents[3] / "shared/data/jobs"
POLICIES = ("berth", "first-fit", "fifo", "easy")


@pytest.fixture
def replay(tmp_path):
    def run(rows, *options):
        """Return the JSON's records of the schedulers, and each job's runs."""
        jobs, out = tmp_path / "jobs.csv", tmp_path / "out.csv"
        lines = (",".join(map(str, row)) for row in rows)
        jobs.write_text("job,submit,duration,gpus,runtime,user,queue\n" + "\n".join(lines))
        files = f"--jobs={jobs}", f"--schedule={out}"
        printed, runs = run_command("simulate", "trace", *files, "--json", *options), {}
        for row in csv.DictReader(out.read_text().splitlines()):
            run = float(row["start"]), float(row["end"]), row["nodes"].split("|")
            runs.setdefault(row["job"], []).append(run)
        return json.loads(printed)["schedulers"], runs

    return run


@pytest.mark.parametrize(
    ("policy", "starts"),
    [
        ("first-fit", [0, 520, 20, 30]),
        ("fifo", [0, 100, 200, 200]),
        ("easy", [0, 100, 200, 30]),
        ("berth", [0, 520, 20, 30]),
    ],
)
def test_each_policy_follows_its_rule(replay, policy, starts):
    rows = [
        ("a", 0, 100, 4, 100),
        ("b", 10, 100, 8, 100),
        ("c", 20, 500, 2, 500),
        ("d", 30, 9, 2, 9),
    ]

    _, runs = replay(rows, "--nodes=1", f"--policy={policy}")

    assert [runs[name][0][0] for name in "abcd"] == starts


@pytest.mark.parametrize("policy", POLICIES)
def test_every_job_runs_its_time_and_no_node_is_overfilled(replay, policy):
    rng = random.Random(1)
    rows = [
        (f"j{n}", n * 200, rng.randint(0, 3000), rng.choice([1, 1, 2, 3, 4, 6, 12]), stated)
        for n in range(80)
        for stated in [rng.choice(["", 600, 4000])]
    ]

    [found], runs = replay(rows, "--nodes=3", "--gpus-per-node=4", f"--policy={policy}")

    changes, used, waits = [], Counter(), []
    for name, submit, duration, gpus, _ in rows:
        assert runs[name][0][0] >= submit
        assert runs[name][-1][1] - runs[name][-1][0] == duration
        waits.append(runs[name][-1][0] - submit)
        for start, end, nodes in runs[name]:
            assert len(set(nodes)) == -(-gpus // 4)
            sides = ((start, min(gpus, 4)), (end, -min(gpus, 4))) if end > start else ()
            changes += [(at, change, node) for at, change in sides for node in nodes]
    for _, change, node in sorted(changes):
        used[node] += change
        assert used[node] <= 4
    assert found["wait"]["meanSeconds"] == pytest.approx(sum(waits) / len(waits), abs=0.001)
    assert found["evictions"] == sum(len(own) - 1 for own in runs.values())
    assert (found["evictions"] > 0) is (policy == "berth")


def test_work_that_an_overrun_loses_counts_as_waiting(replay):
    rows = [("liar", 1000, 7200, 16, 3600, "ann"), ("next", 1010, 100, 8, "", "bo")]

    [found], runs = replay(rows, "--nodes=2", "--policy=berth")

    assert [run[:2] for run in runs["liar"]] == [(1000, 4600), (4700, 11900)]
    assert (found["lostGpuHours"], found["waitByUser"]["ann"]["meanSeconds"]) == (16, 3700)
    assert found["utilisationPercent"] == round(100 * (16 * 7200 + 800) / 16 / 10900, 2)


def test_a_config_is_tried_beside_the_defaults_and_a_job_that_it_stops_is_named(replay, tmp_path):
    queues = [queue_manifest("x", 8), queue_manifest("z", limit=1)]
    (config := tmp_path / "new.yaml").write_text(yaml.safe_dump_all(queues))
    rows = [("old", 0, 1000, 8, "", "", "y"), ("owed", 50, 10, 8, "", "", "x")]
    rows.append(("never", 60, 10, 2, "", "", "z"))

    (plain, tried), runs = replay(rows, "--nodes=1", "--policy=berth", f"--config={config}")

    assert [each["waitByQueue"]["x"]["meanSeconds"] for each in (plain, tried)] == [960, 0]
    assert [run[:2] for run in runs["old"]] == [(0, 50), (60, 1060)]
    assert "never finished 1 job" in tried["notes"][-1]
    assert "limit" in tried["notes"][-1]
    report = report_of({"jobs": len(rows), "nodes": 1, "gpus": 8, "schedulers": [plain, tried]})
    lines = [line for _, own in report.sections for line in own]
    assert [line.label for line in lines if any(line.best)] == ["Jobs finished"]
    _, losses, caution = report.findings
    assert [each.partition(":")[0] for each in losses.figures] == ["jobs finished"]
    assert caution.sentence.startswith("Times are not compared")


@pytest.mark.parametrize("policy", POLICIES)
def test_a_snapshot_gives_the_nodes_and_what_runs_on_them(replay, tmp_path, policy):
    taint = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    nodes = node_manifest("a", taints=taint), node_manifest("shut", unschedulable=True)
    saved = tmp_path / "cluster.json"
    saved.write_text(json.dumps([*nodes, pod_manifest("runs", 4, nodeName="a")]))

    rows = [("half", 0, 10, 4), ("whole", 0, 10, 8)]
    _, runs = replay(rows, f"--snapshot={saved}", f"--policy={policy}")

    assert runs["half"] == [(0, 10, ["a"])]
    assert runs["whole"][0][0] > 600


def test_a_snapshots_reservations_are_said_to_be_left_out(tmp_path):
    saved, jobs = tmp_path / "cluster.json", tmp_path / "jobs.csv"
    saved.write_text(json.dumps([node_manifest("a"), reservation_manifest("repair", 1e9, 4e9)]))
    jobs.write_text("job,submit,duration,gpus\none,0,10,8")

    printed = run_command("simulate", "trace", f"--jobs={jobs}", f"--snapshot={saved}")

    assert "1 job on 1 node with 8 GPUs" in printed
    assert "Reservations are left out: repair" in printed


def test_estimates_are_checked_against_the_replay(replay):
    rows = [(f"j{n}", n, 1000, 8, 1000) for n in range(4)]

    [found], _ = replay(rows, "--nodes=1", "--policy=berth", "--estimates=9")

    assert (found["estimates"]["jobs"], found["estimates"]["heldPercent"]) == (3, 100)
    assert found["estimates"]["errorSeconds"] < found["estimates"]["baselineErrorSeconds"]


def test_users_text_stays_text(replay, tmp_path):
    page = tmp_path / "page.html"

    _, runs = replay([("=1+1", 0, 10, 1, "", "<script>", "[red]")], "--nodes=1", f"--html={page}")

    assert list(runs) == ["'=1+1"]
    assert "<script>" not in page.read_text()
    assert page.read_text().count("<figure>") == 3
    printed = run_command("simulate", "trace", f"--jobs={tmp_path / 'jobs.csv'}", "--nodes=1")
    assert "[red]" in printed
    assert "EASY" in printed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "give --nodes"),
        (["--nodes=1"], "'big' could never start: its 9 GPUs take 2 nodes of 8, and there are 1"),
        (["--nodes=2", "--stated=0.5"], "give a factor from 1"),
        (["--nodes=2", "--policy=fifo", "--estimates=1"], "are for Berth"),
    ],
)
def test_a_mistake_in_the_options_is_named(replay, options, words):
    with pytest.raises(UserError, match=words):
        replay([("big", 0, 10, 9)], *options)


@pytest.mark.skipif(not SHARED.exists(), reason="../shared is absent")
def test_on_a_real_trace_the_models_give_the_known_waits_and_stated_times_shorten_berths():
    options = f"--jobs={SHARED / 'philly-2869ce.csv'}", "--nodes=8", "--stated=5", "--json"

    berth, first_fit, fifo, _ = json.loads(run_command("simulate", "trace", *options))["schedulers"]

    assert [round(each["wait"]["meanSeconds"]) for each in (first_fit, fifo)] == [434_048, 944_350]
    for key in ("wait", "largeJobsWait"):
        assert berth[key]["meanSeconds"] < 0.7 * first_fit[key]["meanSeconds"]
