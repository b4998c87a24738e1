"""What keeps evictions in check, whatever they are for."""

import pytest
from msgspec.structs import replace

from extender.engine.background import run_pass
from extender.engine.config import EvictionMode
from extender.engine.evictions import eviction_failed, owner_gone
from extender.model.pod import RefusedBy
from extender.queues.statements import Statements
from tests.builders import a_node, a_queue
from tests.queues.town import START, Town, budget, gang, job, jobs

QUEUES = [a_node("a"), a_queue("x"), a_queue("y", 8)]
BORROWERS = [job("x", f"x{age}", 2, on="a", age=age) for age in (10, 20, 30, 40)]
NEW = replace(job("y", "new", 4), refused_by=RefusedBy.SCHEDULER)


@pytest.mark.parametrize("mode", [EvictionMode.DRY_RUN, EvictionMode.DISABLED])
def test_the_switch_stops_every_kind_of_eviction(mode):
    town = Town(*QUEUES, a_node("b"), a_node("c"), *BORROWERS, NEW, evictions=mode)
    town.add(*gang("", "g", "b", 8, size=2), job("", "low", 8, on="c"))

    town.run(70)
    proposals = [town.preempt(job("", "urgent", gpus, priority=9), c=["low"]) for gpus in (0, 8)]

    assert (town.log, town.holds, proposals) == ([], {}, [{}, {}])
    told = town.reports("EvictionDryRun")
    assert set(told) == ({"x10", "x20", "g-0", "low"} if mode == "dry-run" else set())
    assert all("would be evicted" in message for message in told.values())


def test_no_minute_has_more_evictions_than_the_cap():
    town = Town(*QUEUES, *jobs("x", "x", 8, on="a"), *jobs("y", "y", 8), evictions_per_minute=3)

    counts = [len(town.run(seconds).log) for seconds in (30, 29, 31, 60)]

    assert counts == [3, 3, 6, 8]


def test_a_gang_above_the_cap_goes_whole_after_a_quiet_minute():
    town = Town(
        *QUEUES, *gang("x", "g", "aaaaaaa"), job("x", "lone", on="a"), evictions_per_minute=3
    )
    town.add(*jobs("y", "y", 2))

    assert len(town.run(59).log) == 1
    assert "evictionsPerMinute" in town.explain(town.pods["y-1"]).summary
    assert len(town.run(3).log) == 8


def test_nothing_is_evicted_on_stale_data():
    town = Town(*QUEUES, *BORROWERS, NEW)

    run_pass(town.engine, town.now, fresh=False)

    assert (town.evicted(), town.holds) == (set(), {})
    assert len(town.run(2).log) == 2


def test_nothing_is_evicted_for_a_pod_that_kube_scheduler_has_not_tried_or_cannot_place():
    unseen, stuck = job("y", "unseen", 4), replace(NEW, lacks_more_than_room=True)
    town = Town(*QUEUES, *BORROWERS, unseen, stuck)

    town.wait(10)

    assert town.evicted() == set()


def test_a_refusal_frees_the_hold_and_another_victim_is_chosen():
    town = Town(*QUEUES, *BORROWERS, NEW)
    town.tick()
    assert town.evicted() == {"x10", "x20"}

    eviction_failed(town.engine, "x10", town.now, refused=True)
    eviction_failed(town.engine, "x20", town.now, refused=False)

    assert town.holds == {}
    assert set(town.run().victims()) == {"x20", "x30"}


def test_a_budget_is_named_and_counts_evictions_that_it_does_not_show_yet():
    town = Town(*QUEUES, budget(1), *BORROWERS)
    town.add(*(replace(pod, refused_by=RefusedBy.SCHEDULER) for pod in jobs("y", "y", 2, 2)))

    town.wait(3)

    assert town.evicted() == {"x10"}
    assert "the disruption budget default/web" in town.reports("EvictionBlocked")["y-1"]


def test_two_waiters_never_count_on_the_same_victims_room():
    town = Town(*QUEUES, *BORROWERS, *jobs("y", "y", 2, 4)).run()

    assert (len(town.log), town.gpus()) == (4, {"y": 8})


def test_after_a_restart_victims_that_are_leaving_are_waited_for():
    leaving = [replace(pod, terminating=True, gone_by=START + 20) for pod in BORROWERS[2:]]

    town = Town(*QUEUES, *BORROWERS[:2], *leaving, NEW).run(5)

    assert (town.log, town.holds) == ([], {"new": "a"})
    assert "new" in town.run(20).running()


def test_but_not_one_that_is_long_overdue():
    stuck = [replace(pod, terminating=True, gone_by=START - 600) for pod in BORROWERS[2:]]
    town = Town(*QUEUES, *BORROWERS[:2], *stuck, NEW)

    town.tick()

    assert town.evicted() == {"x10", "x20"}


def test_a_waiter_that_never_starts_costs_ever_fewer_pods():
    class Stubborn(Town):
        def _schedule(self, pod):
            if pod.uid != "new":
                super()._schedule(pod)

    town = Stubborn(*QUEUES, job("x", "x", 8, on="a"), NEW)

    assert 2 <= len(town.run(3600, step=5).log) <= 7
    town.add(job("y", "sound", 4, age=0))
    assert "sound" in town.run().running()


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
    town = Town(*QUEUES, a_node("b"), a_node("c"), job("x", "x", 8, on="a", **shielded), NEW)
    town.add(*gang("", "g", "b", 8, size=2, **shielded), job("", "low", 8, on="c", **shielded))

    assert town.run(70, step=5).log == []
    assert town.preempt(job("", "urgent", 8, priority=9), c=["low"]) == {}
    assert "do-not-disrupt" in town.reports("EvictionBlocked")["new"]


def test_a_shield_for_a_time_ends():
    town = Town(
        *QUEUES, job("x", "x", 8, on="a", annotations={"karpenter.sh/do-not-disrupt": "2m"}), NEW
    )

    assert (len(town.run(15).log), len(town.run(15).log)) == (0, 1)


def test_a_spare_member_does_not_start_beside_a_gang_that_is_being_evicted():
    *running, spare = gang("x", "g", ["a", "a", ""], 4, size=2)
    town = Town(*QUEUES, *running, NEW)
    town.tick()
    town.add(a_node("b"))

    assert (town.evicted(), town.filter(spare).passed) == ({"g-0", "g-1"}, [])


def test_a_dry_run_names_as_many_victims_as_a_real_one_takes():
    objects = [
        a_node("a"),
        a_queue("x", 3),
        a_queue("y", 5),
        *jobs("x", "x", 8, on="a"),
        *jobs("y", "y", 8),
    ]

    dry = Town(*objects, evictions=EvictionMode.DRY_RUN).run()

    assert set(dry.reports("EvictionDryRun")) == set(Town(*objects).run().victims())
    assert (len(dry.reports("EvictionDryRun")), dry.engine.docket.guards.doomed) == (5, {})


def test_each_waiter_is_told_when_pods_in_no_queue_have_its_guarantee():
    town = Town(*QUEUES, *jobs("", "old", 8, on="a"), *jobs("y", "y", 2)).run()

    assert "being in no Queue" in town.explain(town.pods["y-1"]).summary


def test_an_evicted_pod_counts_as_wanted_only_while_it_may_be_replaced():
    def wanted():
        return Statements(town.engine.fairness).of("x").requested["gpu"] // 1000

    town = Town(*QUEUES, *BORROWERS, NEW)
    town.tick()
    town.delete(*town.evicted())
    assert wanted() == 8
    owner_gone(town.engine, "x10")
    assert wanted() == 6
    town.wait(21)
    assert wanted() == 4
