"""What the engine counts for its pods, and what a Queue's budget then stops."""

import pytest
from msgspec.structs import replace

from extender.accounting.periods import DAY_SECONDS
from extender.accounting.records import Account
from extender.engine.accounting import count_until, set_watching
from extender.model.pod import PodPhase
from extender.model.refusal import Refusal
from extender.views.jobs import JobsView
from tests.support.builders import a_node, a_queue, share
from tests.support.fake_cluster import START, FakeCluster, gang, job

HOUR = 3600


def started(cluster, *pods):
    """Add pods that were bound this very moment."""
    cluster.add(*(replace(pod, node="n", since=cluster.unix_time + 1) for pod in pods))


def cluster_with(*objects):
    cluster = FakeCluster(a_node("n"), *objects)
    cluster.tick(1)
    cluster.state.accounting.ledger.count(START + 1, lambda _: 0)
    return cluster


def counted(cluster):
    """Return GPU-hours by user: in all, borrowed and lost."""
    count_until(cluster.state, cluster.unix_time + 0.001)
    [(_, day)] = cluster.state.accounting.ledger.days(range(100))
    return {
        account.user: tuple(round(n / HOUR, 3) for n in (time.total, time.borrowed, time.lost))
        for account, time in day.accounts.items()
    }


def of(user, gpus=1, **details):
    return job("q", user, gpus, traits={"user": user}, **details)


def test_a_share_counts_as_its_part_and_what_is_beyond_the_quota_as_borrowed():
    cluster = cluster_with(a_queue("q", 2))
    started(cluster, of("ann", 2))
    cluster.tick(HOUR)
    started(cluster, of("bo", 0, annotations=share(0.5)), of("cpu-only", 0))
    cluster.tick(HOUR)

    assert counted(cluster) == {"ann": (4, 0.4, 0), "bo": (0.5, 0.1, 0)}
    assert (
        Account("q", "default", "ann", cluster.state.index.nodes["n"].kind.model)
        in dict(cluster.state.accounting.ledger.days(range(100)))[START // DAY_SECONDS].accounts
    )


@pytest.mark.parametrize(
    ("end", "lost"),
    [
        ({"phase": PodPhase.SUCCEEDED}, 0),
        ({"phase": PodPhase.FAILED}, 0),
        ({"phase": PodPhase.FAILED, "disrupted": True}, 2),
    ],
)
def test_a_run_ends_with_its_containers_however_long_its_pod_is_kept(end, lost):
    cluster = cluster_with(a_queue("q", 8))
    started(cluster, of("ann", 2))
    cluster.tick(HOUR)
    cluster.add(replace(cluster.pods["ann"], finished=cluster.unix_time, **end))
    cluster.tick(HOUR)
    cluster.delete("ann")
    cluster.tick(HOUR)

    assert counted(cluster) == {"ann": (2, 0, lost)}


def test_berths_own_eviction_loses_the_whole_run():
    cluster = cluster_with(a_queue("q"), a_queue("owner", 8))
    started(cluster, of("ann", 8))
    cluster.tick(HOUR)
    cluster.add(job("owner", "owed", 8, traits={"user": "bo"}))

    cluster.run(4)

    assert cluster.victims() == {"ann": "Reclaimed"}
    assert counted(cluster)["ann"] == pytest.approx((8, 8, 8), abs=0.01)


def test_while_the_watch_is_down_a_pod_that_goes_is_not_charged_and_the_gap_is_shown():
    cluster = cluster_with(a_queue("q", 8))
    started(cluster, of("gone"), of("left"))
    cluster.tick(HOUR)
    set_watching(cluster.state, cluster.now, is_live=False)
    cluster.tick(HOUR)
    cluster.delete("gone")
    set_watching(cluster.state, cluster.now, is_live=True)

    assert counted(cluster) == {"gone": (1, 0, 0), "left": (2, 0, 0)}
    [(_, day)] = cluster.state.accounting.ledger.days(range(100))
    assert day.gaps == [(cluster.unix_time - HOUR, cluster.unix_time)]


def test_a_budget_warns_then_starts_nothing_new_ends_nothing_and_renews():
    budget = {"gpuHours": 10, "period": "day"}
    cluster = cluster_with(a_queue("top", 8, budget=budget), a_queue("q", 8, parent="top"))
    started(cluster, of("ann", 4))

    cluster.tick(2 * HOUR + 1)
    cluster.add(job("q", "warned", 1))
    assert "top has used over 80% of its budget" in cluster.diagnose(of("warned")).notes[0]
    assert "warned" in cluster.run(2).running()

    cluster.tick(HOUR // 2)
    cluster.add(job("q", "late", 1, priority=1000))
    assert cluster.run(3).running().keys() == {"ann", "warned"}
    assert cluster.diagnose(of("late")).cause is Refusal.BUDGET_SPENT
    assert not cluster.log

    cluster.tick(DAY_SECONDS - cluster.unix_time % DAY_SECONDS)
    assert "late" in cluster.run(3).running()


def test_a_spent_budget_evicts_nobody_for_its_queue_and_leaves_its_quota_to_others():
    cluster = cluster_with(a_queue("q", 8, budget={"gpuHours": 0}), a_queue("other"))
    cluster.add(job("other", "loan", 4, on="n"), job("other", "next", 4), of("ann", 8))

    assert cluster.run().running().keys() == {"loan", "next"}
    assert not cluster.log


def test_a_running_gang_gets_a_lost_member_back_though_the_budget_is_spent():
    cluster = cluster_with(a_queue("q", 8, budget={"gpuHours": 1}))
    started(cluster, *gang("q", "train", 2, 2))
    cluster.run(1).tick(HOUR)
    lost = cluster.pods["train-1"]

    cluster.delete(lost.uid)
    cluster.replace_pod(lost)

    assert cluster.run(3).running().keys() == {"train-0", "train-1'"}


@pytest.mark.parametrize(
    ("phase", "seconds_before", "state"),
    [
        (PodPhase.SUCCEEDED, 0, "succeeded"),
        (PodPhase.FAILED, 60, "failed"),
        (PodPhase.FAILED, 0, "deleted"),
        (PodPhase.SUCCEEDED, -5, "deleted"),
    ],
)
def test_a_job_that_is_cleaned_up_is_listed_as_it_ended(phase, seconds_before, state):
    cluster = cluster_with(job("q", "done", on="n"))
    times = {"finished": cluster.unix_time - seconds_before, "gone_by": cluster.unix_time}

    cluster.add(replace(cluster.pods["done"], phase=phase, terminating=True, **times))
    cluster.delete("done")

    view = JobsView(cluster.state)
    assert [view.state_of(each) for each in view.all(cluster.now)] == [state]
