"""Run times: what is stated and learnt, the order that follows, backfill and overruns."""

import math

import pytest
from msgspec.structs import replace

from extender.engine import events
from extender.engine.run_times import deferral_of, stated_seconds
from extender.memory.run_times import export_run_times, restore_run_times
from extender.model.pod import PodPhase, with_traits
from extender.model.queue import JobOrder
from extender.state.config import EvictionMode
from extender.state.run_times import job_class_of
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import START, FakeCluster, budget, gang, job, jobs

HOUR, DAY = 3600, 86400


def stating(time, **more):
    return {"annotations": {"berth.dev/runtime": time, **more}}


def queued(pod, ago):
    return replace(pod, created=START - ago, since=START - ago)


def first_to_start(*objects, **config):
    """Free a node of 8 GPUs, and return who then runs."""
    cluster = FakeCluster(a_node("a"), job("", "old", 8, on="a", priority=9), *objects, **config)
    cluster.run(2).delete("old")
    return set(cluster.run(2).running())


STATED = {
    "nothing": ({}, {}, 0),
    "its own": (stating("90m"), {"defaultRuntime": "1h"}, 5400),
    "Kueue's label": ({"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "70"}}, {}, 70),
    "a deadline, before the default": (
        {"activeDeadlineSeconds": 9000},
        {"defaultRuntime": "1h"},
        9000,
    ),
    "the shorter of two": (stating("1h") | {"activeDeadlineSeconds": 60}, {}, 60),
    "the default": ({}, {"defaultRuntime": "1h", "maxRuntime": "2h"}, HOUR),
    "the maximum, with no default": ({}, {"maxRuntime": "2h"}, 2 * HOUR),
    "a deadline beyond the maximum": ({"activeDeadlineSeconds": DAY}, {"maxRuntime": "2h"}, 7200),
    "no default for a service": ({"traits": {"long_running": True}}, {"defaultRuntime": "1h"}, 0),
}


@pytest.mark.parametrize(("details", "spec", "seconds"), STATED.values(), ids=STATED)
def test_the_time_that_counts_comes_from_the_job_or_a_queue_above(details, spec, seconds):
    cluster = FakeCluster(a_queue("all", **spec), a_queue("x", parent="all"))

    assert stated_seconds(cluster.state, job("x", "new", **details)) == seconds


def test_a_job_that_states_more_than_the_maximum_waits_and_holds_up_no_other():
    pods = job("x", "long", **stating("3h")), job("x", "short", **stating("2h"))

    cluster = FakeCluster(a_node("a"), a_queue("x", maxRuntime="2h"), *pods).run(4)

    assert list(cluster.running()) == ["short"]
    message = cluster.event_messages("QueueRefused")["long"]
    assert message.endswith("Queue x has a maxRuntime of 2h, and the pod states 3h")


def test_a_queues_default_is_recorded_at_the_start_and_reaches_no_job_that_runs():
    cluster = FakeCluster(a_node("a"), a_queue("x"), job("x", "before", 4)).run(2)
    cluster.add(a_queue("x", defaultRuntime="5s"), job("x", "after", 4))

    cluster.run(2).add(a_queue("x"), job("x", "next", 4, age=0))

    assert cluster.run(10).victims() == {"after": "Overrun"}


ORDERS = {
    "a small job passes a large one": ({}, {}, 60, "new"),
    "but not one that is due": ({}, {}, DAY, "large"),
    "a short job passes a long one": (stating("10h"), stating("1h") | {"gpus": 8}, HOUR, "new"),
    "a short large job passes a long small one": (stating("1m"), stating("1h"), -60, "large"),
    "equal jobs go by age": (stating("1h"), stating("1h") | {"gpus": 8}, 1, "large"),
    "priority comes first": ({"priority": 1}, {}, 60, "large"),
}


@pytest.mark.parametrize(("large", "new", "lead", "first"), ORDERS.values(), ids=ORDERS)
def test_jobs_go_by_priority_and_due_time(large, new, lead, first):
    pods = queued(job("", "large", 8, **large), 100 + lead), queued(job("", "new", **new), 100)

    assert first_to_start(*pods, starvation_seconds=math.inf) == {first}


def test_a_gang_counts_with_all_its_gpus():
    pods = [*gang("", "wide", 8), job("", "pair", 2)]

    assert first_to_start(*pods) == {"pair"}


@pytest.mark.parametrize(
    ("spec", "config", "first"),
    [
        ({}, {}, "small"),
        ({"order": "age"}, {}, "large"),
        ({}, {"order": JobOrder.AGE}, "large"),
        ({"order": "size"}, {"order": JobOrder.AGE}, "small"),
    ],
)
def test_a_queue_or_the_setting_asks_for_order_by_age(spec, config, first):
    queues = a_queue("all", **spec), a_queue("x", parent="all")

    assert first_to_start(*queues, job("x", "large", 8), job("x", "small"), **config) == {first}


def test_a_change_of_order_reaches_the_jobs_that_wait():
    pods = job("", "old", 8, on="a", priority=9), job("x", "large", 8), job("x", "small")
    cluster = FakeCluster(a_node("a"), a_queue("x"), *pods).run(2)

    cluster.add(a_queue("x", order="age"))
    cluster.run(1).delete("old")

    assert list(cluster.run(2).running()) == ["large"]


@pytest.mark.parametrize(
    ("details", "config", "seconds"),
    [
        (stating("1h"), {}, 1.5 * HOUR),
        ({}, {}, 16 * HOUR),
        (stating("1000h"), {}, 21 * DAY),
        (stating("1h"), {"starvation_seconds": 300}, 300),
        ({"traits": {"long_running": True}}, {}, 0),
    ],
)
def test_the_deferral_of_four_gpus(details, config, seconds):
    assert deferral_of(FakeCluster(**config).state, job("", "new", 4, **details)) == seconds


def test_berth_learns_from_jobs_that_end_by_themselves_and_keeps_it():
    victim = job("", "victim", 4, on="b", age=50)
    ending = [job("", "sweep-0", on="a", age=700), *gang("", "train", "aa", 2, age=900)]
    service = job("", "web", on="a", traits={"long_running": True})
    cluster = FakeCluster(a_node("a"), a_node("b", 4), victim, service, *ending)

    cluster.add(*(replace(pod, phase=PodPhase.SUCCEEDED) for pod in ending))
    cluster.delete("web", *(pod.uid for pod in ending))
    cluster.add(job("", "urgent", 4, priority=9, nodeSelector={"kubernetes.io/hostname": "b"}))
    assert cluster.run(3).victims() == {"victim": "Preempted"}

    restarted = FakeCluster()
    restore_run_times(restarted.state, export_run_times(cluster.state))
    learnt = restarted.state.run_times
    assert list(learnt.recent) == [700, 900]
    assert learnt.of_class(job_class_of(job("", "sweep-7"))) == [700]
    assert learnt.of_class(job_class_of(gang("", "train-b", 2, 2)[0])) == [900]


def test_what_is_learnt_orders_jobs_and_evicts_none():
    cluster = FakeCluster(a_node("a"))
    for pod in (
        *jobs("", "slow", 16, 8, on="a", age=DAY),
        *jobs("", "quick", 16, 8, on="a", age=9),
    ):
        cluster.add(pod)
        cluster.delete(pod.uid)
    old = job("", "quick-old", 8, on="a", age=9 * DAY)
    cluster.add(old, job("", "slow-new", 8), job("", "quick-new", 8))
    assert cluster.run(40).victims() == {}

    cluster.delete(old.uid)

    assert list(cluster.run(2).running()) == ["quick-new"]


def collecting(*more, big=None, **config):
    """`big` has collected six GPUs, and waits for a pod that states 500 s more."""
    blocker = job("", "blocker", 2, on="a", **stating("600s"))
    pods = blocker, big or job("", "big", 8, age=DAY), *more
    cluster = FakeCluster(a_node("a"), *pods, consolidation=False, synced=False, **config)
    events.mark_synced(cluster.state, cluster.now)
    assert cluster.run(2).holds == {"for/big": "a"}
    return cluster


BACKFILL = {
    "ends in time": (stating("400s"), True),
    "ends too late": (stating("10m"), False),
    "states nothing": ({}, False),
    "may not be evicted": (stating("400s") | {"labels": {"berth.dev/preemptible": "false"}}, False),
    "is not to be disrupted": (stating("400s", **{"karpenter.sh/do-not-disrupt": "true"}), False),
    "has a budget": (stating("400s") | {"labels": {"app": "web"}}, False),
    "has a budget and a deadline": ({"labels": {"app": "web"}, "activeDeadlineSeconds": 9}, True),
}


@pytest.mark.parametrize(("details", "starts"), BACKFILL.values(), ids=BACKFILL)
def test_reserved_room_is_lent_to_a_job_whose_time_can_be_enforced(details, starts):
    cluster = collecting(budget(0, app="web"))

    cluster.add(job("", "new", age=0, **details))

    assert ("new" in cluster.run(3).running()) is starts


@pytest.mark.parametrize(
    ("case", "means"),
    [("ends too late", "a berth.dev/runtime"), ("may not be evicted", "an activeDeadlineSeconds")],
)
def test_an_answer_says_what_would_let_a_job_backfill_and_when_one_overruns(case, means):
    cluster = collecting()
    cluster.add(job("", "new", age=0, **BACKFILL[case][0]))

    new, blocker = (cluster.run(1).diagnose(cluster.pods[uid]) for uid in ("new", "blocker"))

    assert f"with {means} of under 8 min, this one could backfill it" in new.notes[-1]
    assert blocker.notes[-1].startswith("it will pass its stated run time of 10m at 1970-01-12")


BIG = queued(job("", "big", 8), DAY)
CANNOT_EVICT = {
    "it never preempts": {"big": job("", "big", 8, age=DAY, preemptionPolicy="Never")},
    "it has itself overrun": {"big": replace(BIG, queued=BIG.created)},
    "evictions are disabled": {"evictions": EvictionMode.DISABLED},
    "it is a dry run": {"evictions": EvictionMode.DRY_RUN},
}


@pytest.mark.parametrize("details", CANNOT_EVICT.values(), ids=CANNOT_EVICT)
def test_a_job_that_could_end_no_overrun_lends_only_against_a_deadline(details):
    cluster = collecting(**details)

    cluster.add(
        job("", "stated", age=0, **stating("9s")), job("", "sure", activeDeadlineSeconds=99)
    )

    assert set(cluster.run(3).running()) == {"blocker", "sure"}


def test_a_short_job_backfills_from_behind_longer_ones_of_its_shape():
    blocker = job("", "blocker", 2, on="a", **stating("600s"))
    long = [queued(pod, DAY) for pod in jobs("", "long", 3, **stating("1h"))]
    pods = job("", "other", 6, on="a"), job("", "big", 8, age=2 * DAY)
    short = queued(job("", "short", **stating("1m")), 0)
    cluster = FakeCluster(a_node("a"), blocker, *pods, *long, short, consolidation=False).run(2)

    cluster.delete("other")
    cluster.tick()

    assert cluster.holds == {"for/big": "a", "short": "a"}


@pytest.mark.parametrize("queued_at", [0, BIG.created - 9], ids=["new", "was preempted"])
def test_a_backfilled_job_that_overruns_is_evicted_once_the_large_one_could_start(queued_at):
    cluster = collecting(big=replace(BIG, queued=queued_at))
    cluster.add(job("", "liar", age=0, **stating("10s")))
    assert cluster.run(30).victims() == {}

    cluster.delete("blocker")

    assert list(cluster.run(5).running()) == ["big"]
    assert cluster.log[0][1:] == (
        "Overrun",
        "it has run for longer than its stated 10s, and its room lets pod default/big start",
    )


OVERRUNS = {
    "past its time": ("x", stating("99s"), "x", {}, True),
    "within its time": ("x", stating("1h"), "x", {}, False),
    "with no Queues": ("", stating("99s"), "", {}, True),
    "despite a minimum runtime": ("patient", stating("99s"), "patient", {}, True),
    "for a lower priority": ("x", stating("99s") | {"priority": 1}, "x", {}, False),
    "within its quota, for a borrower": ("owner", stating("99s"), "x", {}, False),
    "for another borrower": ("x", stating("99s"), "patient", {}, True),
    "not preemptible": (
        "owner",
        stating("99s") | {"priority": 100},
        "owner",
        {"priority": 100},
        False,
    ),
    "for a job that would not fit": ("x", stating("99s"), "x", {"cpu": "100"}, False),
}


@pytest.mark.parametrize(("queue", "own", "other", "new", "goes"), OVERRUNS.values(), ids=OVERRUNS)
def test_who_is_evicted_for_an_overrun(queue, own, other, new, goes):
    queues = a_queue("x"), a_queue("patient", minRuntime="1h"), a_queue("owner", 16)
    cluster = FakeCluster(a_node("a"), *queues, job(queue, "old", 8, on="a", **own))
    assert cluster.run(3).victims() == {}

    cluster.add(job(other, "new", 8, age=0, **new))

    assert cluster.run(5).victims() == ({"old": "Overrun"} if goes else {})


@pytest.mark.parametrize("queue", ["owner", "other"])
def test_an_overrun_within_its_quota_stays_while_a_borrower_can_go(queue):
    queues = a_queue("owner", 16), a_queue("other", 8), a_queue("x")
    old = job("owner", "old", 8, on="a", **stating("99s")), job("x", "borrower", 8, on="b")

    cluster = FakeCluster(a_node("a"), a_node("b"), *queues, *old, job(queue, "new", 8))

    assert cluster.run(9).victims() == {"borrower": "Reclaimed"}


def test_an_overrun_within_its_quota_goes_if_nothing_can_be_reclaimed():
    old = job("x", "old", 8, on="a", **stating("99s"))

    cluster = FakeCluster(a_node("a"), a_node("b", 4), a_node("c", 4), a_queue("x", 16), old)
    cluster.add(job("x", "new", 8))

    assert cluster.run(9).victims() == {"old": "Overrun"}


def test_an_edit_of_the_record_changes_no_running_pods_time():
    cluster = FakeCluster(a_node("a"), job("", "old", 8, **stating("5s"))).run(2)

    cluster.add(with_traits(cluster.pods["old"], runtime_seconds=DAY), job("", "new", 8, age=0))

    assert cluster.run(9).victims() == {"old": "Overrun"}


def test_two_jobs_that_overrun_do_not_evict_each_other_for_ever():
    pods = job("", "one", 8, on="a", **stating("5s")), job("", "two", 8, **stating("5s"))

    cluster = FakeCluster(a_node("a"), *pods).run(120)

    assert (cluster.victims(), list(cluster.running())) == ({"one": "Overrun"}, ["two"])
    assert cluster.pods["one'"].queued == cluster.pods["one'"].created


def test_a_gang_that_overruns_goes_whole():
    members = gang("", "old", "ab", 8, **stating("99s"))

    cluster = FakeCluster(a_node("a"), a_node("b"), *members, job("", "new", 8)).run(5)

    assert cluster.victims() == {"old-0": "Overrun", "old-1": "Overrun"}
