"""The parts of `berth bench` that need no control plane."""

import sys
from pathlib import Path

import pytest

from app.errors import UserError
from app.lab.bench import features
from app.lab.bench.command import Benchmark, bench
from app.lab.bench.earlier_code import reclaim_seconds_in
from app.lab.bench.throughput import claims_of
from app.lab.control_plane.processes import LabError, Process

FORKS_A_WORKER = """
import os, signal, time
if os.fork() == 0:
    while time.process_time() < 0.2:
        pass
    print("worked", flush=True)
    parent = os.getppid()
    while {stays} and os.getppid() == parent:
        time.sleep(0.01)
    os._exit(0)
os.wait()
print("waited", flush=True)
signal.pause()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells.")
@pytest.mark.parametrize(("stays", "sign"), [(True, "worked"), (False, "waited")])
def test_the_cpu_time_of_a_process_includes_its_children(tmp_path, stays, sign):
    process = Process([sys.executable, "-c", FORKS_A_WORKER.format(stays=stays)], tmp_path / "log")
    try:
        process.wait_for_log(sign)

        assert process.cpu_seconds() >= 0.15
    finally:
        process.kill()


def test_the_queues_of_a_full_cluster_have_quotas_and_no_limits():
    queues = features.unlimited_queues(8000, [f"team-{n}" for n in range(100)])

    assert all("quota" in each["spec"] and "limit" not in each["spec"] for each in queues)


@pytest.mark.parametrize(
    ("bare", "constrained", "claims"), [(False, False, 10), (True, False, 0), (True, True, 100)]
)
def test_a_backlog_has_the_claims_that_its_pods_mount(bare, constrained, claims):
    assert len(claims_of(100, bare=bare, constrained=constrained)) == claims


def a_checkout(folder: Path, body: str) -> Path:
    package = folder / "app" / "lab" / "bench"
    package.mkdir(parents=True)
    (folder / "app" / "__init__.py").touch()
    (package / "reclaims.py").write_text(f"def measure_large_reclaim(nodes, repeats):\n    {body}")
    return folder


def test_the_earlier_code_is_that_of_the_checkout(tmp_path):
    checkout = a_checkout(tmp_path, "return [nodes / repeats, 0]")

    assert reclaim_seconds_in(checkout, 100, 8) == 12.5


def test_a_failure_of_the_earlier_code_gives_its_cause(tmp_path):
    checkout = a_checkout(tmp_path, "raise ValueError('no room')")

    with pytest.raises(LabError, match="failed: ValueError: no room"):
        reclaim_seconds_in(checkout, 100, 1)


MISTAKES = {
    "bare stalls": ({"only": Benchmark.STALLS, "bare": True}, "leave out --bare"),
    "before, elsewhere": ({"only": Benchmark.GANG, "before": Path()}, "give --only decisions"),
    "no checkout": ({"only": Benchmark.DECISIONS, "before": Path("none")}, "not a checkout"),
}


@pytest.mark.parametrize(("options", "message"), MISTAKES.values(), ids=MISTAKES.keys())
def test_options_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        bench(**options)
