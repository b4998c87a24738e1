"""Days that are small enough to work out on paper."""

import pytest

from app.settings import Settings
from app.simulate.day.berth import SimulatedBerth
from app.simulate.day.cluster import SimulatedCluster
from app.simulate.day.models import DefaultSchedulerModel, KubeBatchModel
from app.simulate.day.recorder import Recorder
from app.simulate.day.scenario import Assumptions, JobKind
from app.simulate.day.script import Script, SimulatedJob, as_job
from tests.support.builders import a_node, a_pod, a_queue, pcie, switched

SCHEDULERS = {
    "berth": lambda cluster: SimulatedBerth(cluster, Settings()),
    "default": DefaultSchedulerModel,
    "kube-batch": KubeBatchModel,
}


def job(name, gpus, *, at=0, minutes=10, members=1, checkpoint=float("inf"), **details):
    pod = a_pod(name, gpus, gang=(name, members) if members > 1 else None, **details)
    pods = as_job(name, [pod] * members)
    times = {"arrives": at * 60, "seconds": minutes * 60, "checkpoint_seconds": checkpoint * 60}
    return SimulatedJob(name, name, JobKind.TRAINING, pods, **times)


def play(scheduler, nodes, *jobs, queues=()):
    """Return the minute at which each job ended, and the measures of the hour."""
    script = Script(1, 3600, nodes, {each.name: each for each in queues}, list(jobs))
    cluster = SimulatedCluster(script, Assumptions())
    recorder = Recorder(cluster, jobs)
    for _ in cluster.play(SCHEDULERS[scheduler](cluster)):
        recorder.sample()
    ends = {run.job.name: run.ended_at and run.ended_at / 60 for run in cluster.runs}
    return ends, recorder.results()["measures"]


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_job_waits_for_the_one_before_it(scheduler):
    ends, found = play(scheduler, [switched("node")], job("first", 8), job("second", 4, at=4))

    assert ends == {"first": 10, "second": 20}
    assert (found["trainingWaitMinutes"], found["trainingCompletionMinutes"]) == (3, 13)
    assert found["gpuPercent"] == 100 * (8 + 4) * 10 / (8 * 60)


@pytest.mark.parametrize("scheduler", ["berth", "default"])
def test_an_evicted_job_loses_its_work_since_the_last_checkpoint(scheduler):
    jobs = job("low", 8, minutes=30, checkpoint=10), job("high", 8, at=16, priority=1000)

    ends, found = play(scheduler, [switched("node")], *jobs)

    assert ends == {"high": 16 + 0.5 + 10, "low": 26.5 + 20}
    assert (found["evictions"], found["lostGpuHours"]) == (1, 8 * 6 / 60)


def test_unlinked_gpus_slow_a_job():
    ends, found = play("default", [pcie("node")], job("pair", 2))

    assert (ends, found["linkedPercent"]) == ({"pair": 13}, 0)


@pytest.mark.parametrize(
    ("scheduler", "small_ends"), [("berth", 12), ("kube-batch", 12), ("default", 41.5)]
)
def test_a_part_of_a_gang_blocks_others_until_it_gives_up(scheduler, small_ends):
    jobs = job("gang", 1, at=1, members=3), job("small", 1, at=2)

    ends, _ = play(scheduler, [a_node(gpus=2)], *jobs)

    assert ends == {"gang": None, "small": small_ends}


def test_quota_that_is_wanted_and_not_had_counts_as_denied():
    jobs = [job(name, 1, minutes=99, labels={"berth.dev/queue": name}) for name in "ab"]

    _, found = play("default", [a_node(gpus=1)], *jobs, queues=[a_queue(n, 1) for n in "ab"])

    assert (found["quotaDeniedPercent"], found["fairness"]) == (50, 0.5)
    assert (found["trainingFinished"], found["trainingWaitMinutes"]) == (0, 30)


def test_kube_batch_gives_the_turn_to_the_queue_that_has_least():
    jobs = [
        job(name, 1, at=at, minutes=minutes, labels={"berth.dev/queue": name[0]})
        for name, at, minutes in [("a1", 0, 50), ("a2", 0, 10), ("a3", 1, 10), ("b1", 2, 10)]
    ]

    ends, _ = play("kube-batch", [a_node(gpus=2)], *jobs)

    assert (ends["b1"], ends["a3"]) == (20, 30)
