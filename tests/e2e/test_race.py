"""`berth bench --only race`, against a control plane of its own."""

import re

import pytest

from app.lab import DEFAULT_KUBERNETES
from app.lab.bench.race import race_lab, runner
from app.lab.bench.race.choices import RaceCase, WorkloadApi
from app.lab.bench.race.runner import RacedScheduler, Runner
from app.lab.bench.race.trials import Fleet
from tests.support.commands import berth


@pytest.fixture(scope="module")
def kubeconfig():
    with race_lab.running(DEFAULT_KUBERNETES) as lab:
        yield lab.kubeconfig


def race(kubeconfig, *options):
    return berth("bench", "--only=race", f"--kubeconfig={kubeconfig}", "--nodes=10", *options)


def test_berth_is_timed_as_it_reclaims(kubeconfig):
    result = race(kubeconfig, "--case=reclaim")

    assert re.search(r"half of 10 nodes: [\d.]+ s, 40 evicted", result.stdout), result.stderr


def test_a_scheduler_that_binds_nothing_gets_no_time(kubeconfig, monkeypatch):
    monkeypatch.setattr(runner, "_READY_SECONDS", 0.1)
    absent = RacedScheduler("absent", WorkloadApi.NONE, ())

    with race_lab.connected(kubeconfig) as lab:
        [result] = Runner(lab, Fleet(2, 2, 2), absent, 60).results([RaceCase.GANG], repeats=3)

        assert result.summary().startswith("Not ready")
        assert not lab.cluster.pods()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--case=deployments"], "start `berth lab race` with --large"),
        (["--scheduler=volcano", "--api=volcano"], "apply their CRDs"),
    ],
    ids=["no large cluster", "no CRDs"],
)
def test_a_lab_that_lacks_something_says_what(kubeconfig, options, advice):
    result = race(kubeconfig, *options)

    assert result.returncode != 0
    assert advice in result.stderr
