"""A search on a copy of the state evicts only what is still needed and allowed when it returns."""

import random

import pytest
from msgspec.structs import replace

from extender.diagnosis.attempts import DRY_RUN_PREFIX
from extender.diagnosis.dry_run import dry_run
from extender.engine.allocate.allocate import allocate
from extender.engine.lifecycle import drop_plan
from extender.model.pod import RefusedBy
from extender.preemption.search import VictimSearch
from extender.state.actions import Evict, SearchOnCopy, Wake
from extender.state.pods import PendingPod
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, budget, gang, job, jobs


def refused(pods):
    return [replace(each, refused_by=RefusedBy.SCHEDULER) for each in pods]


def full_cluster(nodes, *objects, **config):
    """Queue x has borrowed every GPU. The pods on the first node are the youngest."""
    small = [
        pod for n in range(nodes) for pod in jobs("x", f"on-{n}", 8, on=f"n{n}", age=100 * (n + 1))
    ]
    queues = a_queue("x", 0), a_queue("y", 8 * nodes)
    fleet = [a_node(f"n{n}") for n in range(nodes)]
    return FakeCluster(*fleet, *queues, *small, *objects, **{"search_effort_in_place": 0} | config)


def searching(*objects, members=None):
    """Return a cluster of four nodes in which a gang's search has chosen the first two."""
    cluster = full_cluster(4, *objects)
    cluster.answers_late = True
    cluster.add(*refused(members or gang("y", "big", 2, 8)))
    cluster.tick(1)
    assert len(cluster.search_answers) == 1
    assert not cluster.holds
    return cluster


def finish(cluster):
    """Answer every search, and return the victims."""
    cluster.answers_late = False
    cluster.tick()
    return cluster.evicted()


def pods_on(cluster, *nodes):
    return {uid for uid, node in cluster.running().items() if node in nodes}


def test_the_victims_are_those_of_a_search_in_place():
    cluster = searching()
    assert finish(cluster) == pods_on(cluster, "n0", "n1")
    assert set(cluster.planned.values()) == {"n0", "n1"}


@pytest.mark.parametrize(("members", "on_a_copy"), [(1, False), (40, True)])
def test_only_a_large_search_runs_on_a_copy(members, on_a_copy):
    cluster = full_cluster(50, search_effort_in_place=1000)
    cluster.answers_late = True
    cluster.add(*refused(gang("y", "big", members, 8)))
    cluster.tick(1)
    assert bool(cluster.search_answers) == on_a_copy
    assert len(finish(cluster)) == 8 * members


def test_if_the_copy_fails_the_search_is_made_in_place():
    cluster = searching()
    cluster.finish_search(fails=True)
    assert cluster.evicted() == pods_on(cluster, "n0", "n1")


def test_a_node_that_has_changed_is_searched_again_in_place():
    cluster = searching()
    cluster.delete("on-0-3")
    cluster.add(job("y", "newcomer", on="n0"))

    cluster.finish_search()

    assert not cluster.take(SearchOnCopy)
    assert cluster.evicted() == pods_on(cluster, "n1", "n2")
    assert set(cluster.planned.values()) == {"n1", "n2"}


def test_the_search_for_the_rest_counts_the_budget_that_the_first_part_spends():
    cluster = searching(budget(16))
    cluster.add(budget(12))
    cluster.delete("on-0-3")
    assert finish(cluster) == set()


@pytest.mark.parametrize(
    "change",
    [
        lambda cluster: cluster.delete("big-0"),
        lambda cluster: cluster.add(a_queue("x", 32), a_queue("y", 0)),
        lambda cluster: cluster.add(*(a_node(f"n{n}", unschedulable=True) for n in range(3))),
        lambda cluster: cluster.add(a_node("idle-1"), a_node("idle-2")),
    ],
    ids=["a member is deleted", "the quota moves", "nodes are cordoned", "nodes join"],
)
def test_nothing_is_evicted_for_a_plan_that_is_of_no_use_any_more(change):
    cluster = searching()
    change(cluster)
    assert finish(cluster) == set()


def test_room_that_came_free_elsewhere_spares_the_costliest_victims():
    cluster = searching()
    cluster.delete(*pods_on(cluster, "n3"))
    assert finish(cluster) == pods_on(cluster, "n0")
    assert set(cluster.planned.values()) == {"n0", "n3"}


def test_a_queue_that_has_come_down_to_its_quota_meanwhile_loses_nothing():
    cluster = searching(a_queue("x", 16), a_queue("y", 16))
    cluster.add(*(a_node(name, unschedulable=True) for name in ("n2", "n3")))
    cluster.delete(*pods_on(cluster, "n2", "n3"))
    assert finish(cluster) == set()


def test_a_budget_that_has_shrunk_meanwhile_is_kept():
    cluster = searching(budget(16))
    cluster.add(budget(15))
    assert finish(cluster) == set()


def test_a_member_is_not_taken_as_a_spare_once_its_gang_has_lost_another():
    elastic = gang("x", "elastic", ["n0", "n1", "n2", "n3"], 8, size=3)
    nodes, queues = [a_node(f"n{n}") for n in range(4)], (a_queue("x", 0), a_queue("y", 32))
    cluster = FakeCluster(*nodes, *queues, *elastic, search_effort_in_place=0)
    cluster.answers_late = True
    cluster.add(*refused([job("y", "mine", 8)]))
    cluster.tick(1)
    [[spare]] = (each.nodes for each in cluster.search_answers[0].outline.disruptions)
    lost = next(each for each in elastic if each.uid != spare)

    cluster.add(a_node(lost.node, unschedulable=True))
    cluster.delete(lost.uid)

    assert finish(cluster) == {each.uid for each in elastic} - {lost.uid}


def test_nothing_is_evicted_once_the_limit_is_used_up():
    cluster = searching(a_queue("y", 16, 16))
    cluster.delete("on-3-0")
    cluster.add(job("y", "newcomer", on="n3"))
    assert finish(cluster) == set()


def test_no_room_is_given_to_a_borrower_while_a_guaranteed_gang_is_searched_for():
    cluster = searching()
    cluster.add(*refused([job("x", "borrower")]))
    cluster.delete("on-0-3")
    cluster.tick(1)
    assert not cluster.holds
    assert len(finish(cluster)) == 15


def test_a_large_set_is_marked_over_several_cycles_and_then_sent_whole():
    cluster = full_cluster(80, evictions_per_minute=1000)
    cluster.answers_late = True
    cluster.add(*refused(gang("y", "big", 70, 8)))
    cluster.tick(1)

    cluster.finish_search()
    assert not cluster.take(Evict)
    cluster.tick()

    [action] = cluster.take(Evict)
    leaving = {uid for uid, each in cluster.state.index.allocations.items() if each.leaving}
    assert leaving == {each.pod.uid for each in action.evictions}
    assert len(leaving) == 560


@pytest.mark.parametrize("seed", range(30))
def test_whatever_ends_or_starts_meanwhile_the_victims_are_exactly_the_pods_on_the_held_nodes(seed):
    rng, cluster = random.Random(seed), full_cluster(8)
    cluster.answers_late = True
    cluster.add(*refused(gang("y", "big", size := rng.randint(2, 5), 8)))
    cluster.tick(1)
    for uid, node in rng.sample(sorted(cluster.running().items()), rng.randint(1, 6)):
        cluster.delete(uid)
        if rng.random() < 0.5:
            cluster.add(job("x", f"after-{uid}", on=node, age=1))

    victims = finish(cluster)

    assert victims == pods_on(cluster, *cluster.planned.values())
    assert len(cluster.planned) == size


def dry_run_of(cluster, members):
    def own(pod):
        membership = replace(pod.gang, key=DRY_RUN_PREFIX + pod.gang.key)
        return PendingPod(replace(pod, uid=DRY_RUN_PREFIX + pod.uid, gang=membership), adopted=True)

    cluster.tick()
    return dry_run(cluster.state, list(map(own, members)), cluster.now)


def test_a_dry_run_of_a_large_gang_finds_the_victims_that_it_will_have():
    result = dry_run_of(full_cluster(1000), gang("y", "big", 500, 8))
    assert (len(result.placements), len(result.victims)) == (500, 4000)


def test_a_dry_run_whose_search_is_cut_short_does_not_say_that_the_gang_would_wait(monkeypatch):
    monkeypatch.setattr("extender.preemption.effort._EFFORT_PER_MEMBER", 0)
    result = dry_run_of(full_cluster(300), gang("y", "big", 290, 8))
    assert (len(result.untried), result.waiting) == (290, [])


def replicas(name, number, gpus, **details):
    return refused(jobs("y", name, number, gpus, traits={"owner": name}, **details))


@pytest.fixture
def searches(monkeypatch):
    """The number of pods in each search."""
    sizes, run = [], VictimSearch.run
    monkeypatch.setattr(
        VictimSearch, "run", lambda self, job: sizes.append(len(job.pods)) or run(self, job)
    )
    return sizes


def test_replicas_share_a_search_and_each_waits_for_the_victims_on_its_own_node(searches):
    cluster = full_cluster(8, *replicas("web", 6, 4), search_effort_in_place=1000)

    cluster.tick(1)

    assert searches == [1, 5]
    assert cluster.evicted() == pods_on(cluster, "n0", "n1", "n2")
    for uid, node in cluster.planned.items():
        victims = cluster.state.plans.by_member[uid].victims
        assert len(victims) >= 4
        assert victims <= pods_on(cluster, node)


def test_replicas_that_share_a_search_keep_to_the_rate_limit():
    config = {"search_effort_in_place": 1000, "evictions_per_minute": 24}
    cluster = full_cluster(8, *replicas("web", 6, 8), **config)
    cluster.tick(1)
    assert (len(cluster.evicted()), len(cluster.planned)) == (24, 3)


def test_replicas_take_no_more_than_the_quota_and_overtake_no_older_pod():
    first, between, later = (
        replicas("web", 1, 8),
        replicas("other", 1, 4),
        replicas("web", 4, 8)[1:],
    )
    queues = a_queue("x", 44), a_queue("y", 20)
    cluster = full_cluster(8, *queues, *first, *between, *later, search_effort_in_place=1000)
    cluster.tick(1)
    assert cluster.planned.keys() == {"web-0", "other-0", "web-1"}


def test_a_large_gang_is_nominated_once_its_victims_have_left():
    cluster = full_cluster(64, *refused(gang("y", "big", 64, 8)))
    cluster.tick(1)
    assert not cluster.take(Wake)
    cluster.delete(*cluster.evicted())
    assert {each.pod.uid: each.node for each in cluster.take(Wake)} == cluster.planned


def test_pods_that_have_lost_the_room_that_they_preempted_for_are_still_tried_as_one(monkeypatch):
    cluster = full_cluster(4, *replicas("web", 4, 8), search_effort_in_place=1000)
    cluster.tick(1)
    for plan in list(cluster.state.plans):
        drop_plan(cluster.state, plan, "it expired")
    attempts, place = [], cluster.state.planner.place
    monkeypatch.setattr(cluster.state.planner, "place", lambda *a: attempts.append(1) or place(*a))

    allocate(cluster.state, cluster.now)

    assert (len(list(cluster.state.scheduling_queue)), len(attempts)) == (4, 1)
