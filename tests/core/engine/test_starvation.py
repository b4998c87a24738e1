"""Reservations for large jobs that small ones keep overtaking."""

import pytest

from tests.support.builders import HOST, a_node, a_queue
from tests.support.fake_cluster import FakeCluster, gang, job, jobs

PATIENT = {"starvation_seconds": 100, "consolidation": False}


def streaming(cluster, queue, until, limit=600):
    """Keep a backlog of 60 s jobs of one GPU, out of step. Say how long `until` waits."""
    began = cluster.unix_time
    for second in range(limit):
        if until in cluster.running():
            return cluster.unix_time - began
        if second % 5 == 0 and len(cluster.state.store.pending) < 6:
            cluster.add(job(queue, f"small-{second}", age=began - cluster.unix_time, bare=True))
        cluster.run(1)
        for uid in cluster.running():
            if uid.startswith("small"):
                cluster.ends.setdefault(uid, cluster.unix_time + 60)
    return None


def busy(queue, *nodes, **config):
    cluster = FakeCluster(*nodes, **config)
    for number, pod in enumerate(
        p for n in cluster.state.index.nodes for p in jobs(queue, n, 8, on=n)
    ):
        cluster.add(pod)
        cluster.ends[pod.uid] = cluster.unix_time + 5 + number * 7 % 55
    return cluster


def test_a_large_pod_starts_within_the_wait_and_the_longest_run():
    cluster = busy("", a_node("a"), **PATIENT)
    cluster.add(job("", "big", 8, age=0))

    assert 100 < streaming(cluster, "", "big") <= 100 + 60 + 5
    assert (cluster.log, "on a" in cluster.event_messages("Starving")["big"]) == ([], True)


@pytest.mark.parametrize("endless", [False, True])
def test_it_reserves_while_a_pod_that_will_end_is_on_its_way_to_the_node(endless):
    cluster = FakeCluster(
        a_node("a"), *jobs("", "old", 7, on="a"), job("", "big", 8, age=97), **PATIENT
    )
    cluster.run(1).add(coming := job("", "coming", age=0, traits={"long_running": endless}))
    assert cluster.filter(coming, ["a"]).passed == ["a"]

    cluster.tick(3)

    assert cluster.holds == {"coming": "a"} | ({} if endless else {"for/big": "a"})
    assert "coming" in cluster.run(1).running()
    cluster.ends = dict.fromkeys(cluster.running(), 0)
    assert list(cluster.run(2).running()) == ["big"]


def test_without_that_it_waits_for_ever():
    cluster = busy("", a_node("a"), starvation_seconds=float("inf"))
    cluster.add(job("", "big", 8, age=0))

    assert streaming(cluster, "", "big", limit=300) is None


def test_so_does_a_gang_beyond_its_share_which_is_then_left_alone_for_a_while():
    cluster = busy("x", a_node("a"), a_queue("x"), a_queue("y"), **PATIENT)
    cluster.add(*gang("y", "big", 2, 4, age=0))

    assert streaming(cluster, "x", "big-0") <= 165
    assert cluster.run(90).log == []
    assert set(cluster.run(20).victims()) == {"big-0", "big-1"}


def test_a_job_that_its_limit_keeps_out_reserves_quota_and_no_node():
    cluster = busy("x", a_node("a"), a_queue("x", 0, 8), a_queue("y"), **PATIENT)
    cluster.add(a_node("b"), job("x", "big", 8, age=100), job("y", "other", 8, age=0))

    assert streaming(cluster, "x", "big") <= 65
    assert cluster.running()["other"] == "b"


def collecting(*more, **config):
    """`big` has collected six of the eight GPUs of a, and waits for a pod that has 50 s left."""
    blocker = job("x", "blocker", 2, on="a", activeDeadlineSeconds=150, **config)
    cluster = FakeCluster(
        a_node("a"), a_queue("x", 0), blocker, job("x", "big", 8), *more, **PATIENT
    ).run(2)
    assert cluster.holds == {"for/big": "a"}
    return cluster


def test_pods_that_do_not_compete_or_end_in_time_still_run():
    cluster = collecting(a_node("small", 1))
    cluster.add(job("x", "elsewhere", age=0))
    cluster.run(1).add(
        job("x", "no-gpu", 0, age=0, nodeSelector={HOST: "a"}),
        job("x", "short", age=0, activeDeadlineSeconds=40),
        job("x", "long", age=0, activeDeadlineSeconds=60),
        job("x", "unknown", age=0),
    )

    assert set(cluster.run(3).running()) == {"blocker", "elsewhere", "no-gpu", "short"}
    assert "collects what is freed on a" in cluster.explain(cluster.pods["big"]).summary
    assert cluster.explain(cluster.pods["long"]).nodes[0].held_for == ("default/big",)


def test_a_guarantee_or_a_higher_priority_passes_and_the_idle_rest_is_given_up():
    for passer in (job("y", "passer", age=0), job("x", "passer", age=0, priority=1)):
        cluster = collecting(a_queue("y", 1))

        cluster.add(passer, job("x", "next", age=0))

        assert {"passer", "next"} <= cluster.run(3).running().keys()


def test_but_not_while_there_is_room_elsewhere():
    cluster = collecting(a_node("z", 4))

    cluster.add(job("x", "passer", age=0, priority=1))

    assert (cluster.run(3).running()["passer"], cluster.holds) == ("z", {"for/big": "a"})


def test_one_job_reserves_in_each_pool():
    nodes = [a_node(name, labels={"pool": name[0]}) for name in ("a1", "a2", "b1")]
    pods = [job("", node.name, on=node.name) for node in nodes]
    big = [job("", name, 8, nodeSelector={"pool": name[0]}) for name in ("a-first", "a-next", "b")]

    cluster = FakeCluster(*nodes, *pods, *big, job("", "a-other", 8, cpu="2"), **PATIENT).run()

    assert cluster.holds == {"for/a-first": "a1", "for/b": "b1"}


def test_nothing_is_kept_for_a_job_that_waiting_cannot_help():
    service = job("", "service", on="a", traits={"long_running": True})

    cluster = FakeCluster(
        a_node("a"), service, job("", "big", 8), job("", "huge", 16), **PATIENT
    ).run()

    assert cluster.holds == {}


def test_a_reservation_ends_with_its_job_or_its_node():
    cluster = collecting()
    cluster.delete("big")
    assert cluster.holds == {}

    cluster = collecting()
    cluster.add(a_node("a", unschedulable=True))
    assert cluster.run(1).holds == {}


def test_the_job_that_has_waited_longest_reserves_whatever_the_queues_turns():
    queues = (a_queue("x"), a_queue("y", priority=200))
    cluster = FakeCluster(
        a_node("a"), *queues, job("x", "runs", 7, on="a"), job("y", "pair", 2), **PATIENT
    )
    cluster.add(a_queue("x", minRuntime="1h"))
    assert cluster.run(2).holds == {"for/pair": "a"}

    cluster.add(job("x", "big", 8, age=500))

    assert cluster.run(2).holds == {"for/big": "a"}


def waiting_for(left, waited, *more, **config):
    """`big`, which is due after 212 s, has waited for a pod with so many seconds left."""
    blocker = job("x", "blocker", on="a", age=waited + 1, activeDeadlineSeconds=waited + 1 + left)
    big = job("x", "big", 8, age=waited, activeDeadlineSeconds=100, priority=5)
    queues = a_queue("x", minRuntime="99h"), a_queue("y", minRuntime="99h")
    return FakeCluster(a_node("a"), *queues, blocker, big, *more, **config).run(2)


@pytest.mark.parametrize(
    ("left", "waited", "config", "reserves"),
    [
        (100, 400, {}, True),
        (10, 200, {}, False),
        (1000, 400, {}, False),
        (1000, 4000, {}, True),
        (1000, 400, {"starvation_seconds": 400}, True),
    ],
)
def test_a_job_reserves_once_that_would_idle_little_beside_its_wait(left, waited, config, reserves):
    assert bool(waiting_for(left, waited, **config).holds) is reserves


@pytest.mark.parametrize(
    ("queue", "priority", "reserves"), [("x", 5, False), ("x", 4, True), ("y", 5, True)]
)
def test_only_jobs_of_its_own_queue_and_priority_pass_a_job_until_it_is_due(
    queue, priority, reserves
):
    passer = job(queue, "passer", on="a", age=10, priority=priority, activeDeadlineSeconds=40)
    pods = job("x", "big", 8, age=400, priority=5), job("x", "old", on="b", age=999, priority=5)
    queues = a_queue("x", minRuntime="99h"), a_queue("y", minRuntime="99h")

    cluster = FakeCluster(a_node("a"), a_node("b"), *queues, passer, *pods, consolidation=False)

    assert bool(cluster.run(2).holds) is reserves


def test_like_gangs_share_a_class_and_all_start_in_turn():
    gangs = [pod for name in "xyz" for pod in gang("", name, 2, 4)]
    cluster = FakeCluster(a_node("a"), job("", "old", 8, on="a"), *gangs).run(2)
    queue = cluster.state.scheduling_queue
    assert len({queue.class_of(unit) for unit in queue}) == 1

    for name in "xyz":
        cluster.delete(*cluster.running())
        assert set(cluster.run(25, step=5).running()) == {f"{name}-0", f"{name}-1"}
