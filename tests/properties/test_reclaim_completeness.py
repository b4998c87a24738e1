"""A job within its quota starts exactly if brute force finds reclaims and moves that make room."""

import random
import re

import pytest

from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, job
from tests.support.profiles import scaled
from tests.support.reclaim_reference import Member, Tree, could_start, is_guaranteed

_MAX_PODS = 11


def some_tree(rng):
    """Return two to seven queues, of any depth. Most parents' quotas cover their children's."""
    parents = {}
    for number in range(rng.randint(2, 7)):
        parents[f"q{number}"] = rng.choice(["", "", *parents])
    tree = Tree(parents, {})
    for queue in reversed(parents):
        below = [tree.quotas[each] for each in tree.children(queue)]
        own = (
            sum(below) + rng.choice([0, 0, 0, 2, -2]) if below else rng.choice([0, 1, 2, 4, 8, 16])
        )
        tree.quotas[queue] = max(own, 0)
    return tree, [queue for queue in parents if not tree.children(queue)]


def some_job(rng, name, queue):
    """Return a lone pod, a gang of mixed sizes, or a gang of equal members with one to spare."""
    sizes = [rng.choice([1, 1, 2, 3, 4, 6]) for _ in range(rng.choice([1, 1, 1, 2, 3]))]
    minimum = rng.choice([len(sizes), len(sizes), max(len(sizes) - 1, 1)])
    if minimum < len(sizes):
        sizes = sizes[:1] * len(sizes)
    movable = minimum == len(sizes) and rng.random() < 0.4
    preemptible = rng.random() < 0.95
    return [
        Member(f"{name}-{number}", name, queue, gpus, minimum, "", movable, preemptible)
        for number, gpus in enumerate(sizes)
    ]


def some_case(seed, wanted):
    """Return a nearly full cluster, and a job within its quota for which making room takes that."""
    rng = random.Random(seed)
    while True:
        tree, leaves = some_tree(rng)
        sizes = {f"n{number}": rng.choice([4, 8]) for number in range(rng.randint(2, 4))}
        free, running = dict(sizes), []
        for number in range(14):
            after, placed = dict(free), []
            for pod in some_job(rng, f"job{number}", rng.choice(leaves)):
                after[node := rng.choice(list(sizes))] -= pod.gpus
                placed.append(pod._replace(node=node))
            if min(after.values()) >= 0 and len(running) + len(placed) <= _MAX_PODS:
                free, running = after, running + placed
        queue, number = rng.choice(leaves), rng.choice([1, 2, 2, 3])
        waiting = [
            Member(f"new-{each}", "new", queue, rng.choice([2, 3, 4, 6, 8]), number)
            for each in range(number)
        ]
        if (
            is_guaranteed(tree, running, waiting)
            and what_it_takes(tree, sizes, running, waiting) == wanted
        ):
            return tree, sizes, running, waiting


def what_it_takes(tree, sizes, running, waiting):
    if could_start(tree, sizes, [pod._replace(preemptible=False) for pod in running], waiting):
        return "nothing"
    if could_start(tree, sizes, running, waiting, with_moves=False):
        return "reclaim"
    return "moves" if could_start(tree, sizes, running, waiting) else "too much"


def as_pod(rng, member, members):
    is_gang = sum(each.job == member.job for each in members) > 1
    return job(
        member.queue,
        member.name,
        member.gpus,
        on=member.node,
        age=rng.randint(1, 5000),
        gang=(member.job, member.minimum) if is_gang else None,
        traits={"movable": member.movable, "preemptible": member.preemptible},
    )


def check(seed, takes):
    tree, sizes, running, waiting = some_case(seed, takes)
    rng, everyone = random.Random(seed), [*running, *waiting]
    cluster = FakeCluster(
        *(a_node(name, gpus) for name, gpus in sizes.items()),
        *(a_queue(name, tree.quotas[name], parent=above) for name, above in tree.parents.items()),
        *(as_pod(rng, each, everyone) for each in everyone),
        evictions_per_minute=10_000,
    )

    evictions = len(cluster.run(8).run(60, step=10).log)

    has_started = {each.name for each in waiting} <= cluster.running().keys()
    assert has_started == (takes != "too much"), seed
    assert has_started or not cluster.log, seed
    assert len(cluster.run(240, step=60).log) == evictions, seed
    reclaims = [each for each in cluster.log if each.reason == "Reclaimed"]
    taken = {(e.pod.traits.queue, re.search(r" of Queue (\w+)", e.message)[1]) for e in reclaims}
    assert not any((taker, giver) in taken for giver, taker in taken), seed
    assert not any(each.pod.uid.startswith("new") for each in cluster.log), seed


@pytest.mark.parametrize("takes", ["reclaim", "moves", "too much"])
def test_no_guarantee_that_could_be_met_is_missed_and_no_queue_takes_back(takes):
    for seed in range(scaled(60)):
        check(seed, takes)
