"""Which jobs count as idle, and when `reclaimIdleAfter` lets a waiting job have their GPUs."""

import pytest
from msgspec.structs import replace

from extender.engine.idle_gpus import put_gpu_activity
from extender.model.gpu_activity import GpuActivity, IdleGpu
from extender.model.gpus import GpuId
from extender.model.preemption import WorkloadName
from extender.views.jobs import JobsView
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, budget, gang, job

HOUR = 3600
LONG_AGO = {"age": 5 * HOUR}


def read(cluster, node="n", seconds=2 * HOUR, age=0, **owners):
    """Give a reading from DCGM in which these GPUs are idle, as in `notebook=[0, 1]`."""
    at = cluster.unix_time - age
    idle = tuple(
        IdleGpu(GpuId(number), at - seconds, f"default/{pod.replace('_', '-')}")
        for pod, numbers in owners.items()
        for number in numbers
    )
    put_gpu_activity(cluster.state, node, GpuActivity(idle, at, 120), cluster.now, by_agent=False)
    return cluster


def cluster_with(*objects, after="1h", **notebook):
    """A notebook has both GPUs of the node, within its Queue's quota."""
    queues = a_queue("q", 2, **{"reclaimIdleAfter": after} if after else {}), a_queue("other")
    own = job("q", "notebook", 2, on="n", **LONG_AGO | notebook)
    return FakeCluster(a_node("n", 2), *queues, own, *objects)


@pytest.mark.parametrize("priority", [0, 100])
def test_an_idle_job_yields_to_one_that_waits_and_its_replacement_goes_behind(priority):
    cluster = read(cluster_with(job("other", "train", 2), priority=priority), notebook=[0, 1])

    cluster.run(1200, step=4)

    [eviction] = cluster.log
    assert (eviction.pod.name, eviction.reason) == ("notebook", "Idle")
    assert "its GPUs have been idle for 2h, and its room lets" in eviction.message
    assert list(cluster.running()) == ["train"]
    cluster.delete("train")
    assert list(cluster.run(2).running()) == ["notebook'"]


WAITER = job("other", "train", 2)


@pytest.mark.parametrize(
    ("seconds", "owner", "takes_it_back"),
    [(-1, "old", False), (2, "new", False), (600, "old", False), (1000, "old", True)],
    ids=["a replica that waited", "under a new owner", "late", "when its user is back"],
)
def test_no_pod_of_the_idle_job_takes_the_gpus_straight_back(seconds, owner, takes_it_back):
    workload = {"workload": WorkloadName("apps", "Deployment", "notebook")}
    cluster = cluster_with(WAITER, traits=workload | {"owner": "old"})
    cluster.replace_pod = lambda pod: None
    again = job("q", "again", 2, age=0, traits=workload | {"owner": owner})
    if seconds < 0:
        cluster.add(again)

    read(cluster, notebook=[0, 1]).run(4).tick(max(seconds, 0))
    cluster.add(*[again] * (seconds > 0))

    assert list(cluster.run(20).running()) == ["again" if takes_it_back else "train"]


SPARED = {
    "nobody waits": ({}, [], {}),
    "the one that waits would still not fit": ({}, [job("other", "train", 4)], {}),
    "the one that waits is paused": ({}, [job("other", "p", 2, traits={"paused": True})], {}),
    "there is room elsewhere": ({}, [WAITER, a_node("m", 2)], {}),
    "its Queue does not ask for it": ({"after": ""}, [WAITER], {}),
    "it has not been idle for long enough": ({}, [WAITER], {"seconds": HOUR - 60}),
    "it started lately on GPUs that were long idle": ({"age": 600}, [WAITER], {}),
    "the reading is old": ({}, [WAITER], {"age": 600}),
    "the reading is from the future": ({}, [WAITER], {"age": -600}),
    "one of its GPUs is busy or has no reading": ({}, [WAITER], {"notebook": [0]}),
    "it asks not to be disrupted": (
        {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
        [WAITER],
        {},
    ),
    "a disruption budget protects it": (
        {"labels": {"app": "web"}},
        [WAITER, budget(0, app="web")],
        {},
    ),
}


@pytest.mark.parametrize(("notebook", "objects", "reading"), SPARED.values(), ids=SPARED)
def test_it_is_spared_if(notebook, objects, reading):
    cluster = read(cluster_with(*objects, **notebook), **{"notebook": [0, 1]} | reading)

    assert "notebook" in cluster.run().running()
    assert not cluster.log


def test_time_that_passes_without_a_reading_makes_nothing_idle():
    cluster = read(cluster_with(), notebook=[0, 1])
    assert JobsView(cluster.state).idle_pods(cluster.now) == {
        "notebook": (2, cluster.unix_time - 2 * HOUR)
    }

    cluster.tick(121)
    cluster.add(WAITER)

    assert not cluster.run().log
    assert not JobsView(cluster.state).idle_pods(cluster.now)


def test_a_pod_that_pulls_its_image_is_not_idle_then_or_for_that_time():
    cluster = cluster_with(WAITER)
    notebook = cluster.pods["notebook"]
    cluster.add(replace(notebook, not_started="ContainerCreating"))
    assert not JobsView(read(cluster, notebook=[0, 1]).state).idle_pods(cluster.now)

    cluster.add(notebook)
    cluster.tick(10)

    assert not read(cluster, notebook=[0, 1]).run().log


@pytest.mark.parametrize(("idle", "victims"), [("n", 0), ("nm", 2)])
def test_a_gang_is_idle_only_if_all_its_members_are(idle, victims):
    cluster = FakeCluster(
        *(a_node(name, 2) for name in "nm"),
        *(a_queue("q", 4, reclaimIdleAfter="1h"), a_queue("other"), WAITER),
        *gang("q", "g", ["n", "m"], 2, **LONG_AGO),
    )
    for number, node in enumerate(idle):
        read(cluster, node, **{f"g_{number}": [0, 1]})

    assert len(cluster.run().log) == victims


def test_gpus_that_are_only_predicted_are_nobodys_unless_all_of_the_node_is_idle():
    def idle_pods(*numbers):
        pods = job("q", "a", on="n", using=[0]), job("q", "b", on="n", using=[1])
        cluster = read(FakeCluster(a_node("n", 2), *pods), unknown=numbers)
        return set(JobsView(cluster.state).idle_pods(cluster.now))

    assert (idle_pods(0), idle_pods(0, 1)) == (set(), {"a", "b"})
