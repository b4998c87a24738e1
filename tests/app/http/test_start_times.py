"""Start estimates and Reservations in the answers and in snapshots."""

import time

import pytest

from app.dialects.decoding.times import timestamp, unix_time
from app.simulate.builders import node_manifest, pod_manifest, reservation_manifest
from extender.state.run_times import JobClass
from tests.support import dra
from tests.support.in_process import InProcessBerth, run_command


@pytest.fixture
def server(tmp_path):
    old = pod_manifest("old", 8, nodeName="a", annotations={"berth.dev/runtime": "10h"})
    old["status"] = {"phase": "Running", "startTime": timestamp(time.time())}
    new = pod_manifest("new", 8, annotations={"berth.dev/runtime": "1m"})
    items = (
        node_manifest("a"),
        old,
        new,
        pod_manifest("odd", nvlink="yes"),
        pod_manifest("huge", 16),
    )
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
    assert server.explain("old")["start"] is server.explain("huge")["start"] is None
    assert server.dry_run(pod_manifest("tried", 16))["start"] is None
    assert server.explain("huge")["line"]["length"] == 2


def test_a_claim_waits_for_the_devices_of_another(tmp_path):
    old = dra.claiming("old", claim="old", nodeName="a", annotations={"berth.dev/runtime": "10h"})
    old["metadata"]["uid"] = "old"
    old["status"] = {"phase": "Running", "startTime": timestamp(time.time())}
    taken = dra.claim("old", dra.exactly(2), status=dra.allocated("gpu-0", "gpu-1", to=["old"]))
    node = node_manifest("a", 0), dra.resource_slice("a", 2), *dra.stock_classes()
    new = dra.claim("new", dra.exactly(2)), dra.claiming("new", claim="new")

    server = InProcessBerth(tmp_path / "c.json", *node, taken, old, *new)

    # A pod's start is known to the second, and is rounded up.
    started = unix_time(old["status"]["startTime"]) + 1
    assert 7.9 < (unix_time(server.explain("new")["start"]["likely"]) - started) / 3600 <= 10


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
