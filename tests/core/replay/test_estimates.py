"""Start estimates, from futures that run on forked copies of the state."""

import pytest
from msgspec.structs import replace

from app.forks import run_on_copy
from extender.diagnosis.messages.start_times import start_words
from extender.diagnosis.pod_events import PodEvents
from extender.diagnosis.start_times import StartTimes
from extender.model.advance_reservation import AdvanceReservation
from extender.model.start_estimate import Basis
from extender.state.run_times import job_class_of
from tests.support.builders import a_node, a_queue, a_sharer, bound_sharers, node_with_agent
from tests.support.fake_cluster import START, FakeCluster, gang, job


def stating(seconds):
    return {"annotations": {"berth.dev/runtime": f"{seconds}s"}}


def estimate_of(cluster, uid):
    """Return the estimate, with its times in seconds from now."""
    found = StartTimes(cluster.state).of_pods([cluster.pods[uid]], cluster.now, run_on_copy)[uid]
    times = {key: getattr(found, key) - found.made_at for key in ("earliest", "middle", "latest")}
    return found._replace(made_at=0, **times)


def test_stated_times_give_a_range_around_the_end_of_what_is_ahead_and_change_nothing():
    old = job("", "old", 8, on="a", age=0, **stating(1000))
    waiting = [*gang("", "first", 2, 4, **stating(2000)), job("", "second", 8, **stating(9000))]
    cluster = FakeCluster(a_node("a"), old, *waiting).run(2)

    first, second = estimate_of(cluster, "first-0"), estimate_of(cluster, "second")

    assert 500 < first.earliest <= 800 <= first.middle <= 1000 < first.latest < 2000
    assert second.earliest < 2400 <= second.middle <= 3000 < second.latest
    assert (first.basis, list(cluster.running())) == (Basis.STATED, ["old"])
    assert start_words(first, 0).endswith("from now), going by stated run times")


def test_with_nothing_stated_or_learnt_berth_cannot_tell():
    cluster = FakeCluster(a_node("a"), job("", "old", 8, on="a"), job("", "new", 8)).run(2)

    assert start_words(estimate_of(cluster, "new")) == (
        "Berth cannot tell when it will start, as no run time is known of the jobs in its way"
    )


def test_a_job_of_unknown_length_might_end_at_any_moment():
    pods = job("", "known", 8, on="a", **stating(1000)), job("", "unknown", 8, on="b")
    cluster = FakeCluster(a_node("a"), a_node("b"), *pods, job("", "new", 8)).run(2)

    assert estimate_of(cluster, "new").earliest == 0


def test_a_service_is_never_waited_for():
    pods = (
        job("", "web", on="a", traits={"long_running": True}),
        job("", "x", on="a", **stating(500)),
    )
    cluster = FakeCluster(a_node("a"), *pods, job("", "new", 8)).run(2)

    assert not estimate_of(cluster, "new").is_known


def test_learnt_times_stand_in_for_stated_ones():
    cluster = FakeCluster(a_node("a"), old := job("", "sweep-9", 8, on="a"), job("", "new", 8))
    for seconds in range(1000, 1100):
        cluster.state.run_times.add(job_class_of(old), seconds, 0)

    found = estimate_of(cluster.run(2), "new")

    assert (890 < found.middle < 1000, found.basis) == (True, Basis.LEARNT)


def test_a_minimum_runtime_is_given_as_a_time():
    queues = a_queue("x", minRuntime="10m"), a_queue("y", 8)
    cluster = FakeCluster(a_node("a"), *queues, job("x", "old", 8, on="a"), job("y", "new", 8))

    found = estimate_of(cluster.run(2), "new")

    assert (found.middle, found.latest, found.basis) == (498, 503, Basis(0))
    note = "the minimum runtimes in its way will have passed at 1970-01-12 13:55:00 UTC"
    assert note in cluster.diagnose(cluster.pods["new"]).notes


def test_so_is_the_end_of_a_reservation():
    repair = AdvanceReservation("repair", START - 1, START + 7200, created=START - 1)
    cluster = FakeCluster(a_node("a"), repair, job("", "new")).run(2)

    assert estimate_of(cluster, "new").middle == 7198


@pytest.mark.parametrize("timer", ["Reservation", "minimum runtime"])
def test_no_history_of_short_waits_puts_a_start_before_a_timer(timer):
    there = {"nodeSelector": {"kubernetes.io/hostname": "a"}}
    in_the_way = AdvanceReservation("repair", START - 1, START + 7200, created=START - 1)
    if timer == "minimum runtime":
        in_the_way = job("x", "web", 8, on="a", age=0, traits={"long_running": True})
    queues = a_queue("x", minRuntime="2h"), a_queue("y", 16)
    others = a_node("a"), a_node("b"), job("y", "other", on="b"), in_the_way
    cluster = FakeCluster(*queues, *others, new := job("y", "new", 8, age=0, **there))
    for seconds in range(200, 220):
        cluster.state.run_times.add(job_class_of(new), seconds, 0)
        cluster.state.waits.add(job_class_of(new), seconds)

    found = estimate_of(cluster.run(2), "new")

    assert (found.earliest, found.middle, found.basis) == (7198, 7198, Basis(0))
    assert found.latest < 7600


@pytest.mark.parametrize("order", [1, -1])
def test_a_gang_ends_with_its_workers_whichever_member_comes_first(order):
    launcher, worker = (job("", f"mpi-{n}", n, on="a", gang=("mpi", 2)) for n in (0, 8))
    cluster = FakeCluster(a_node("a"), *[launcher, worker][::order], job("", "new", 8))
    for seconds in range(1000, 1100):
        cluster.state.run_times.add(job_class_of(worker), seconds, 0)

    assert 890 < estimate_of(cluster.run(2), "new").middle < 1000


def test_a_sharer_waits_for_the_share_of_another():
    old = replace(a_sharer("old", 0.7, activeDeadlineSeconds=600), since=START)
    new = replace(a_sharer("new", 0.7), since=START)
    cluster = FakeCluster(node_with_agent("a", 1), *bound_sharers("a", x=[old]), new).run(2)

    assert 470 < estimate_of(cluster, "new").middle <= 600


@pytest.mark.parametrize(("seconds", "outcome"), [(10, "early"), (90, "held"), (400, "late")])
def test_the_first_estimate_is_shown_in_the_event_and_judged_at_the_start(seconds, outcome):
    old = job("", "old", 8, on="a", age=0, activeDeadlineSeconds=100)
    cluster = FakeCluster(a_node("a"), old, job("", "new", 8)).run(2)
    start_times = StartTimes(cluster.state)
    assert start_times.are_due(cluster.now)
    start_times.put(start_times.work_out(cluster.now, run_on_copy))
    assert not start_times.are_due(cluster.now)
    message = PodEvents(cluster.state).messages(["new"], cluster.now)["new"]
    assert ". Expected to start at about 1970-01-12 13:48:" in message

    cluster.run(seconds, step=10).delete("old")

    assert cluster.run(2).state.waits.outcomes == {outcome: 1}
