"""What keeps evictions in check, whatever they are for."""

import pytest
from msgspec.structs import replace

from extender.engine.cycle import run_cycle
from extender.engine.evict.evictor import eviction_failed
from extender.engine.evict.replacements import owner_gone
from extender.model.pod import RefusedBy
from extender.queues.status import QueueStatuses
from extender.state.config import EvictionMode
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import START, FakeCluster, budget, gang, job, jobs

QUEUES = [a_node("a"), a_queue("x"), a_queue("y", 8)]
BORROWERS = [job("x", f"x{age}", 2, on="a", age=age) for age in (10, 20, 30, 40)]
NEW = replace(job("y", "new", 4), refused_by=RefusedBy.SCHEDULER)


@pytest.mark.parametrize("mode", [EvictionMode.DRY_RUN, EvictionMode.DISABLED])
def test_the_switch_stops_every_kind_of_eviction(mode):
    cluster = FakeCluster(*QUEUES, a_node("b"), a_node("c"), *BORROWERS, NEW, evictions=mode)
    cluster.add(*gang("", "g", "b", 8, size=2), job("", "low", 8, on="c"))

    cluster.run(70)
    proposals = [cluster.preempt(job("", "urgent", gpus, priority=9), c=["low"]) for gpus in (0, 8)]

    assert (cluster.log, cluster.planned, proposals) == ([], {}, [{}, {}])
    told = cluster.event_messages("EvictionDryRun")
    assert set(told) == ({"x10", "x20", "g-0", "low"} if mode == "dry-run" else set())
    assert all("would be evicted" in message for message in told.values())


def test_no_minute_has_more_evictions_than_the_cap():
    cluster = FakeCluster(
        *QUEUES, *jobs("x", "x", 8, on="a"), *jobs("y", "y", 8), evictions_per_minute=3
    )

    counts = [len(cluster.run(seconds).log) for seconds in (30, 29, 31, 60)]

    assert counts == [3, 3, 6, 8]


def test_a_gang_above_the_cap_goes_whole_after_a_quiet_minute():
    cluster = FakeCluster(
        *QUEUES, *gang("x", "g", "aaaaaaa"), job("x", "lone", on="a"), evictions_per_minute=3
    )
    cluster.add(*jobs("y", "y", 2))

    assert len(cluster.run(59).log) == 1
    assert "evictionsPerMinute" in cluster.explain(cluster.pods["y-1"]).summary
    assert len(cluster.run(3).log) == 8


def test_nothing_is_evicted_on_stale_data():
    cluster = FakeCluster(*QUEUES, *BORROWERS, NEW)

    run_cycle(cluster.state, cluster.now, watches_live=False)

    assert (cluster.evicted(), cluster.planned) == (set(), {})
    assert len(cluster.run(2).log) == 2


def test_nothing_is_evicted_for_a_pod_that_kube_scheduler_has_not_tried_or_cannot_place():
    unseen, stuck = job("y", "unseen", 4), replace(NEW, unresolvable=True)
    cluster = FakeCluster(*QUEUES, *BORROWERS, unseen, stuck)

    cluster.wait(10)

    assert cluster.evicted() == set()


def test_a_refusal_frees_the_hold_and_another_victim_is_chosen():
    cluster = FakeCluster(*QUEUES, *BORROWERS, NEW)
    cluster.tick()
    assert cluster.evicted() == {"x10", "x20"}

    eviction_failed(cluster.state, "x10", cluster.now, refused=True)
    eviction_failed(cluster.state, "x20", cluster.now, refused=False)

    assert cluster.holds == {}
    assert set(cluster.run().victims()) == {"x20", "x30"}


def test_a_budget_is_named_and_counts_evictions_that_it_does_not_show_yet():
    cluster = FakeCluster(*QUEUES, budget(1), *BORROWERS)
    cluster.add(*(replace(pod, refused_by=RefusedBy.SCHEDULER) for pod in jobs("y", "y", 2, 2)))

    cluster.wait(3)

    assert cluster.evicted() == {"x10"}
    assert "the disruption budget default/web" in cluster.event_messages("EvictionBlocked")["y-1"]


def test_two_preemptors_never_count_on_the_same_victims_room():
    cluster = FakeCluster(*QUEUES, *BORROWERS, *jobs("y", "y", 2, 4)).run()

    assert (len(cluster.log), cluster.gpus()) == (4, {"y": 8})


def test_after_a_restart_victims_that_are_leaving_are_waited_for():
    leaving = [replace(pod, terminating=True, gone_by=START + 20) for pod in BORROWERS[2:]]

    cluster = FakeCluster(*QUEUES, *BORROWERS[:2], *leaving, NEW).run(5)

    assert (cluster.log, cluster.holds) == ([], {"new": "a"})
    assert "new" in cluster.run(20).running()


def test_but_not_one_that_is_long_overdue():
    stuck = [replace(pod, terminating=True, gone_by=START - 600) for pod in BORROWERS[2:]]
    cluster = FakeCluster(*QUEUES, *BORROWERS[:2], *stuck, NEW)

    cluster.tick()

    assert cluster.evicted() == {"x10", "x20"}


def test_a_preemptor_that_never_starts_costs_ever_fewer_pods():
    class Stubborn(FakeCluster):
        def _schedule(self, pod):
            if pod.uid != "new":
                super()._schedule(pod)

    cluster = Stubborn(*QUEUES, job("x", "x", 8, on="a"), NEW)

    assert 2 <= len(cluster.run(3600, step=5).log) <= 7
    cluster.add(job("y", "sound", 4, age=0))
    assert "sound" in cluster.run().running()


SHIELDS = {
    "karpenter.sh/do-not-disrupt": ("true", "1h"),
    "karpenter.sh/do-not-evict": ("True",),
    "cluster-autoscaler.kubernetes.io/safe-to-evict": ("false",),
    "descheduler.alpha.kubernetes.io/prefer-no-eviction": ("",),
    "volcano.sh/preemptable": ("false",),
}


@pytest.mark.parametrize(("key", "value"), [(k, v) for k in SHIELDS for v in SHIELDS[k]])
def test_a_shielded_pod_is_evicted_for_no_reason(key, value):
    shielded = {"annotations": {key: value}}
    cluster = FakeCluster(
        *QUEUES, a_node("b"), a_node("c"), job("x", "x", 8, on="a", **shielded), NEW
    )
    cluster.add(*gang("", "g", "b", 8, size=2, **shielded), job("", "low", 8, on="c", **shielded))

    assert cluster.run(70, step=5).log == []
    assert cluster.preempt(job("", "urgent", 8, priority=9), c=["low"]) == {}
    assert "do-not-disrupt" in cluster.event_messages("EvictionBlocked")["new"]


def test_a_shield_for_a_time_ends():
    cluster = FakeCluster(
        *QUEUES, job("x", "x", 8, on="a", annotations={"karpenter.sh/do-not-disrupt": "2m"}), NEW
    )

    assert (len(cluster.run(15).log), len(cluster.run(15).log)) == (0, 1)


def test_a_spare_member_does_not_start_beside_a_gang_that_is_being_evicted():
    *running, spare = gang("x", "g", ["a", "a", ""], 4, size=2)
    cluster = FakeCluster(*QUEUES, *running, NEW)
    cluster.tick()
    cluster.add(a_node("b"))

    assert (cluster.evicted(), cluster.filter(spare).passed) == ({"g-0", "g-1"}, [])


def test_a_dry_run_names_as_many_victims_as_a_real_one_takes():
    objects = [
        a_node("a"),
        a_queue("x", 3),
        a_queue("y", 5),
        *jobs("x", "x", 8, on="a"),
        *jobs("y", "y", 8),
    ]

    dry = FakeCluster(*objects, evictions=EvictionMode.DRY_RUN).run()

    assert set(dry.event_messages("EvictionDryRun")) == set(FakeCluster(*objects).run().victims())
    assert (
        len(dry.event_messages("EvictionDryRun")),
        dry.state.protections.pending_evictions,
    ) == (5, {})


def test_each_pod_is_told_when_pods_in_no_queue_have_its_guarantee():
    cluster = FakeCluster(
        *QUEUES, *jobs("", "old", 8, on="a", priority=100), *jobs("y", "y", 2)
    ).run()

    assert "not being preemptible, with no Queue" in cluster.explain(cluster.pods["y-1"]).summary


def test_an_evicted_pod_counts_as_wanted_only_while_it_may_be_replaced():
    def wanted():
        return QueueStatuses(cluster.state.fair_share).of("x").requested["gpu"] // 1000

    cluster = FakeCluster(*QUEUES, *BORROWERS, NEW)
    cluster.tick()
    cluster.delete(*cluster.evicted())
    assert wanted() == 8
    owner_gone(cluster.state, "x10")
    assert wanted() == 6
    cluster.wait(21)
    assert wanted() == 4
