"""Within a Queue: users' turns and limits, paused jobs, and priorities that a label sets."""

import pytest
from msgspec.structs import replace

from extender.diagnosis.queue_position import queue_position
from extender.model.pod import with_traits
from extender.model.refusal import Refusal
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, gang, job, jobs

GPU = "nvidia.com/gpu"


def by(user, number=1, gpus=1, queue="q", **details):
    return jobs(queue, user, number, gpus, traits={"user": user}, **details)


def labelled(value):
    return {"traits": {"priority_class": "class", "queue_priority": value}}


def order_of_starts(cluster):
    """End whatever runs, again and again, and return the pods in the order in which they ran."""
    started = []
    while running := cluster.run(2).running():
        started += running
        cluster.delete(*running)
    return started


def one_gpu(*pods):
    return FakeCluster(a_node("n", 1), a_queue("q", 1), *pods)


def test_a_sweep_does_not_bury_a_colleagues_jobs():
    cluster = one_gpu(*by("ann", 4), *by("bo", 2), *by("cy"))
    told = {
        uid: queue_position(cluster.state, each.key, [each.pod]).position
        for uid, each in cluster.state.store.pending.items()
    }

    started = order_of_starts(cluster)

    assert started == ["ann-0", "bo-0", "cy-0", "ann-1", "bo-1", "ann-2", "ann-3"]
    assert started == sorted(told, key=told.get)


def test_users_take_turns_in_the_room_that_one_cycle_gives_out():
    cluster = FakeCluster(a_node("n", 4), a_queue("q", 4), *by("ann", 6), *by("bo", 6))

    assert cluster.run(2).running().keys() == {"ann-0", "bo-0", "ann-1", "bo-1"}


def test_turns_are_taken_only_within_a_priority():
    cluster = one_gpu(*by("ann", 2, priority=10), *by("bo"))

    assert order_of_starts(cluster) == ["ann-0", "ann-1", "bo-0"]


def test_a_users_limit_spans_the_queues_below_and_holds_up_nobody_else():
    queues = [a_queue("top", 8, limitPerUser={GPU: 3})]
    queues += [a_queue(name, 4, parent="top") for name in "qr"]
    elsewhere = job("r", "elsewhere", 2, on="n", traits={"user": "ann"})
    cluster = FakeCluster(a_node("n"), *queues, elsewhere, *by("ann", 3), *by("bo", 3))

    cluster.run(900, step=60)

    assert cluster.running().keys() == {"elsewhere", "ann-0", "bo-0", "bo-1", "bo-2"}
    assert cluster.diagnose(cluster.pods["ann-1"]).cause is Refusal.OVER_USER_LIMIT
    assert not cluster.state.reservations.by_key
    cluster.delete("elsewhere")
    assert {"ann-1", "ann-2"} <= cluster.run(2).running().keys()


def test_a_users_small_jobs_do_not_starve_their_large_one_and_nothing_is_kept_from_others():
    def small(name, user="ann"):
        return job("q", name, age=0, traits={"user": user})

    queue = a_queue("q", 4, limitPerUser={GPU: 2})
    large = job("q", "large", 2, traits={"user": "ann"})
    cluster = FakeCluster(a_node("n", 4), queue, *by("ann", on="n"), large, starvation_seconds=300)

    cluster.run(600, step=60).add(small("later"), small("bo-0", "bo"), small("bo-1", "bo"))

    assert cluster.run(4).running().keys() == {"ann-0", "bo-0", "bo-1"}
    assert "kept for a larger job" in cluster.diagnose(cluster.pods["later"]).sentence
    cluster.delete("large")
    assert "later" in cluster.run(4).running()


def test_a_limit_that_is_set_later_counts_what_runs_and_a_gang_as_a_whole():
    cluster = FakeCluster(a_node("n"), a_queue("q", 8), *by("ann", 2, on="n"))

    cluster.add(a_queue("q", 8, limitPerUser={GPU: 3}))
    cluster.add(*gang("q", "pair", 2, traits={"user": "ann"}))

    assert cluster.run(3).running().keys() == {"ann-0", "ann-1"}


def test_a_user_at_the_limit_preempts_only_their_own_jobs():
    queue, urgent = a_queue("q", 8, limitPerUser={GPU: 2}), {"priority": 50}
    pods = [*by("bo", 1, 2, on="n", priority=-5), *by("ann", 1, 2, on="n")]
    cluster = FakeCluster(a_node("n"), queue, *pods)

    cluster.add(job("q", "urgent", 2, traits={"user": "ann"}, **urgent))

    assert cluster.run().running().keys() == {"bo-0", "urgent"}


def test_a_paused_job_is_passed_and_then_has_its_place_again():
    cluster = one_gpu(job("q", "first", traits={"paused": True}), *jobs("q", "later", 2))
    assert list(cluster.run(2).running()) == ["later-0"]

    cluster.add(with_traits(cluster.pods["first"], paused=False))

    assert order_of_starts(cluster) == ["later-0", "first", "later-1"]


@pytest.mark.parametrize("queue", ["q", ""])
def test_a_paused_job_evicts_nothing_and_has_no_room_kept_for_it(queue):
    held = job(queue, "held", 2, priority=50, traits={"paused": True})
    queues = [a_queue("q", 2)] if queue else []
    cluster = FakeCluster(a_node("n", 2), *queues, job(queue, "low", on="n"), held)

    cluster.run(1200, step=60).add(job(queue, "small"))

    assert cluster.run(2).running().keys() == {"low", "small"}
    assert not cluster.log


def test_a_pause_takes_a_gangs_holds_away_before_it_is_bound():
    members = gang("q", "train", 2)
    cluster = FakeCluster(a_node("n", 2), a_queue("q", 2), *members)
    assert cluster.filter(members[0]).passed == ["n"]

    cluster.add(*(with_traits(pod, paused=True) for pod in members), job("q", "other", 2))

    assert list(cluster.run(3).running()) == ["other"]


def test_a_pause_leaves_a_running_gang_whole():
    members = gang("q", "train", ["n", "n"], traits={"paused": True})
    cluster = FakeCluster(a_node("n", 2), a_queue("q", 2), *members)

    cluster.delete("train-1")
    cluster.replace_pod(members[1])

    assert cluster.run(3).running().keys() == {"train-0", "train-1'"}


def test_a_label_moves_a_job_up_or_down_its_queue():
    cluster = one_gpu(job("q", "down", **labelled(-5)), job("q", "plain"), job("q", "up"))

    cluster.add(with_traits(cluster.pods["up"], **labelled(1000)["traits"]))

    assert order_of_starts(cluster) == ["up", "plain", "down"]


def test_a_label_gives_no_right_to_evict_and_none_to_stay():
    cluster = one_gpu(job("q", "low", on="n"), job("q", "up", **labelled(1000)))
    assert list(cluster.run().running()) == ["low"]

    cluster = FakeCluster(
        *(a_node("n", 1), a_queue("q"), a_queue("owner", 1)),
        *(job("q", "up", on="n", **labelled(1000)), job("owner", "owed")),
    )
    assert cluster.run().victims() == {"up": "Reclaimed"}


@pytest.mark.parametrize(("own", "other"), ["qr", "rq"])
def test_a_label_changes_nothing_between_queues(own, other):
    def order(**details):
        pods = job(other, "old"), job(own, "new", **details)
        return order_of_starts(FakeCluster(a_node("n", 1), a_queue("q"), a_queue("r"), *pods))

    assert order(**labelled(99)) == order(**labelled(-99)) == order()


def test_a_job_that_was_passed_does_not_then_preempt_the_one_that_passed_it():
    cluster = one_gpu(job("q", "mid", priority=10), job("q", "up", **labelled(20)))

    assert list(cluster.run().running()) == ["up"]
    assert not cluster.log


def test_a_label_protects_from_no_job_that_comes_later():
    cluster = one_gpu(job("q", "up", on="n", **labelled(1000)), job("q", "mid", age=0, priority=10))

    assert cluster.run().victims() == {"up": "Preempted"}


def test_a_label_on_a_pod_that_runs_protects_it_from_nothing():
    cluster = one_gpu(job("q", "low"))
    running = cluster.run(2).pods["low"]

    cluster.add(replace(running, traits=replace(running.traits, queue_priority=1000)))
    cluster.add(job("q", "mid", priority=10))

    assert cluster.run().victims() == {"low": "Preempted"}
