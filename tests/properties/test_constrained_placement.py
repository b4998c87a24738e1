"""The planner and the victim search under volumes, affinity and spread, against brute force."""

import random
from collections import Counter
from itertools import combinations

import pytest
from msgspec.structs import replace

from extender.model.pod import RefusedBy
from extender.state.config import EvictionMode
from tests.support.builders import a_queue
from tests.support.constraints import RandomCluster
from tests.support.fake_cluster import FakeCluster
from tests.support.preemption import work_of
from tests.support.profiles import scaled
from tests.support.scheduler_reference import on_node


def decide(world, members, **config):
    """Return the victims, and the members and the moved pods on their held nodes, all checked."""
    refused = [replace(pod, refused_by=RefusedBy.BERTH) for pod in members]
    cluster = FakeCluster(*world.objects, a_queue("x"), a_queue("y", 16), *refused, **config)
    cluster.tick(1)
    gone, holds, reference = cluster.evicted(), cluster.holds, world.reference
    victims = [pod for pod in world.running if pod.uid in gone]
    staying = [pod for pod in world.running if pod.uid not in gone]
    placed = [on_node(pod, holds[pod.uid]) for pod in members if pod.uid in holds]
    moved = [on_node(p, holds[f"for/{p.uid}"]) for p in victims if f"for/{p.uid}" in holds]

    assert len(placed) == len(members) if victims else len(placed) in (0, len(members))
    assert reference.can_start(placed, staying)
    assert reference.can_start(moved, [*staying, *placed])
    plans = list(cluster.state.plans)
    cluster.tick(1)
    assert list(cluster.state.plans) == plans, "a review dropped a plan though nothing had changed"
    return victims, placed, moved


def without(pods, victims):
    return [pod for pod in pods if pod not in victims]


def least_work(world, members):
    """Return the least work that has to be lost, or None if no victims would do."""
    sizes, reference = range(len(world.running) + 1), world.reference
    every = (chosen for size in sizes for chosen in combinations(world.running, size))
    for victims in sorted(every, key=work_of):
        staying = without(world.running, victims)
        is_allowed = reference.keeps_neighbours(members, staying, victims)
        if is_allowed and reference.can_place(members, staying):
            return work_of(victims)
    return None


def placement_outcomes(cases, *, alike):
    outcomes = Counter()
    for seed in range(cases):
        rng = random.Random(seed)
        world = RandomCluster(rng, pods=rng.randint(0, 4))
        members = world.members(rng.randint(2, 4), alike=alike)
        if decide(world, members, evictions=EvictionMode.DISABLED)[1]:
            outcomes["placed"] += 1
        elif world.reference.can_place(members, world.running):
            outcomes["missed"] += 1
    print(f"{cases} cases: {dict(outcomes)}")
    assert outcomes["placed"] > cases / 4
    return outcomes


def eviction_outcome(seed, sizes):
    rng = random.Random(seed)
    world = RandomCluster(rng, pods=10)
    members = world.members(rng.choice(sizes), alike=True)
    victims, placed, _ = decide(world, members, consolidation=False)
    if placed and not victims:
        return "fits"
    if not placed:
        return "impossible" if least_work(world, members) is None else "missed"
    staying = without(world.running, victims)
    assert world.reference.keeps_neighbours(members, staying, victims)
    if any(world.reference.can_start(placed, [*staying, pod]) for pod in victims):
        return "needless"
    return "least" if work_of(victims) == least_work(world, members) else "costlier"


def eviction_outcomes(cases, sizes):
    outcomes = Counter(eviction_outcome(seed, sizes) for seed in range(cases))
    print(f"{cases} cases: {dict(outcomes)}")
    return outcomes


def test_identical_members_are_placed_whenever_they_can_be():
    assert not placement_outcomes(scaled(600), alike=True)["missed"]


def test_most_mixed_gangs_that_could_be_placed_are():
    outcomes = placement_outcomes(scaled(400), alike=False)

    assert outcomes["missed"] <= outcomes["placed"] * 0.1


def test_one_pod_gets_its_victims_and_they_seldom_lose_more_work_than_they_must():
    outcomes = eviction_outcomes(scaled(600), [1])

    assert outcomes["missed"] == outcomes["needless"] == 0
    assert outcomes["costlier"] <= (outcomes["least"] + outcomes["costlier"]) * 0.05


def test_identical_members_nearly_always_get_their_victims_and_none_is_needless():
    outcomes = eviction_outcomes(scaled(300), [2, 3])

    assert not outcomes["needless"]
    assert outcomes["missed"] <= outcomes["least"] * 0.02
    assert outcomes["costlier"] <= outcomes["least"] * 0.2


@pytest.mark.parametrize("alike", [True, False], ids=["identical", "mixed"])
def test_the_members_and_the_replacements_of_moved_pods_can_all_start(alike):
    moves = 0
    for seed in range(scaled(200)):
        rng = random.Random(seed)
        world = RandomCluster(rng, pods=10)
        moves += len(decide(world, world.members(rng.randint(1, 3), alike=alike))[2])

    assert moves
