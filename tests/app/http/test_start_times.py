"""Start estimates and Reservations in the answers and in snapshots."""

import time

import pytest

from app.dialects.decoding.times import timestamp, unix_time
from app.simulate.builders import node_manifest, pod_manifest, reservation_manifest
from extender.state.run_times import JobClass
from tests.support.in_process import InProcessBerth, run_command


@pytest.fixture
def server(tmp_path):
    old = pod_manifest("old", 8, nodeName="a", annotations={"berth.dev/runtime": "10h"})
    old["status"] = {"phase": "Running", "startTime": timestamp(time.time())}
    new = pod_manifest("new", 8, annotations={"berth.dev/runtime": "1m"})
    items = node_manifest("a"), old, new, pod_manifest("odd", nvlink="yes")
    return InProcessBerth(tmp_path / "cluster.json", *items)


def hours_until(moment):
    return (unix_time(moment) - time.time()) / 3600


def test_every_answer_for_a_job_that_waits_its_turn_has_a_range(server):
    rows = {each["name"]: each["start"] for each in server.get("/status")["waiting"]}
    starts = [server.explain("new")["start"], rows["default/new"]]
    starts.append(server.dry_run(pod_manifest("tried", 1))["start"])

    for start in starts:
        assert 5 < hours_until(start["earliest"]) < 10 < hours_until(start["latest"]) < 20
        assert start["basis"] == ["stated run times"]
    assert rows["default/odd"] is server.explain("odd")["start"] is None
    assert server.explain("old")["start"] is None


def test_the_commands_print_it(server):
    for command in (["explain", "new"], ["status"]):
        assert "expected to start in about" in run_command(*command, f"--snapshot={server.path}")


def test_a_snapshot_keeps_reservations_and_what_was_learnt(tmp_path):
    repair = reservation_manifest("repair", time.time() - 60, time.time() + 7200)
    server = InProcessBerth(tmp_path / "c.json", node_manifest("a"), repair, pod_manifest("new"))
    server.state.run_times.add(JobClass("default", "sweep", 1000), 700, 1400)

    again = server.saved()

    assert again.explain("new")["cause"] == "reserved"
    assert 1.9 < hours_until(again.explain("new")["start"]["likely"]) <= 2
    assert again.state.run_times.record() == server.state.run_times.record()
