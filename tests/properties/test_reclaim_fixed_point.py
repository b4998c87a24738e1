"""On any hierarchy, with controllers that replace every victim, evictions come to an end."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from app.lab.builders import HOST, ZONE
from extender.kernels.queue_usage import ENTITLED, GPUS, LIMIT, NON_PREEMPTIBLE, QUOTA
from tests.support.builders import a_node, a_queue
from tests.support.constraints import apart, app, bound_claim, near, spread, using
from tests.support.fake_cluster import FakeCluster, gang, job
from tests.support.filtering_cluster import FilteringCluster
from tests.support.profiles import scaled

CALM = {"starvation_seconds": float("inf"), "evictions_per_minute": 10_000}
"""No starvation reservation and no rate limit, so that neither is what ends the evictions."""
ZONES = ("east", "west")


def some_queues(rng):
    queues = []
    for number in range(rng.randint(2, 7)):
        parent = rng.choice(["", "", *(each.name for each in queues)])
        quota, limit = rng.choice([0, 0, 2, 4, 6, 8]), rng.choice([None, None, None, 6, 12])
        terms = {"weight": rng.choice([0, 1, 1, 2]), "priority": rng.choice([100, 100, 200])}
        queues.append(a_queue(f"q{number}", quota, limit, parent=parent, **terms))
    return queues, sorted({each.name for each in queues} - {each.parent for each in queues})


def mixed_work(rng, queue, name):
    details = {"priority": rng.choice([0, 0, 0, 50, 100]), "age": 0, "cpu": rng.choice("1118")}
    if rng.random() < 0.25:
        members = rng.randint(2, 4)
        return gang(
            queue, name, members, rng.choice([1, 2]), size=rng.randint(2, members), **details
        )
    return [job(queue, name, rng.choice([0, 1, 1, 2, 3, 4, 8]), **details)]


def single_work(_rng, queue, name):
    return [job(queue, name, age=0)]


def annotated_work(rng, queue, name):
    """Return a job of which some pods may have a do-not-disrupt annotation."""
    kept = {"do_not_disrupt_seconds": float("inf")}
    return [
        replace(pod, traits=replace(pod.traits, **kept)) if rng.random() < 0.15 else pod
        for pod in mixed_work(rng, queue, name)
    ]


def constrained_work(rng, queue, name):
    """Return a job that keeps to a volume, to its own zone, or away from its own or another app."""
    rules = [using("east"), using("west"), near(ZONE, name), spread(ZONE, name), apart(HOST, name)]
    details = rng.choice([{}, apart(HOST, "web"), *rules]) | {"age": 0}
    details |= app(name if rng.random() < 0.8 else "web")
    if rng.random() < 0.4:
        return gang(queue, name, rng.randint(2, 3), rng.choice([1, 2]), **details)
    return [job(queue, name, rng.choice([1, 1, 2, 4]), **details)]


def settled(seed, work, **config):
    """Let the queues submit one after the other, so that the first ones borrow."""
    rng = random.Random(seed)
    queues, leaves = some_queues(rng)
    nodes = [
        a_node(f"n{number}", rng.choice([4, 8]), cpu="24", labels={ZONE: ZONES[number % 2]})
        for number in range(rng.randint(1, 4))
    ]
    volumes = [each for zone in ZONES for each in bound_claim(zone, (ZONE, zone))]
    kind = FilteringCluster if work is constrained_work else FakeCluster
    cluster = kind(*nodes, *queues, *volumes, consolidation_cooldown_seconds=0, **CALM, **config)
    leaves += [""] * (work is not constrained_work and work is not single_work)
    for leaf in rng.sample(leaves, len(leaves)):
        for number in range(rng.randint(1, 10)):
            cluster.add(*work(rng, leaf, f"{leaf}-{number}"))
        cluster.run(2)
    before = len(cluster.log)
    for _ in range(6):
        count = len(cluster.log)
        if len(cluster.run(6).run(140, step=20).log) == count:
            return cluster, cluster.log[before:]
    raise AssertionError(f"still evicting: {[each.pod.uid for each in cluster.log[-9:]]}")


def check_mixed(seed, work=mixed_work):
    cluster, evictions = settled(seed, work)
    matrix = cluster.state.queues.usage.matrix

    times = Counter(each.pod.traits.owner for each in evictions if each.reason != "Consolidated")
    assert max(times.values(), default=0) <= 2
    assert not any(each.pod.non_preemptible and each.pod.traits.queue for each in cluster.log)
    assert "GangBelowMinimum" not in cluster.victims().values()
    for queue_node in cluster.state.queues.tree.by_name.values():
        used = sum(cluster.gpus()[each.queue.name] for each in queue_node.subtree())
        assert used * 1000 <= matrix[LIMIT, GPUS, queue_node.row]
        assert matrix[NON_PREEMPTIBLE, GPUS, queue_node.row] <= matrix[QUOTA, GPUS, queue_node.row]


def check_singles(seed):
    """No queue is left short while a sibling has more than it is owed, and nothing goes twice."""
    cluster, evictions = settled(seed, single_work)
    matrix, queue_nodes = cluster.state.queues.usage.matrix, cluster.state.queues.tree.by_name

    def spare(queue_node):
        used = sum(cluster.gpus()[each.queue.name] for each in queue_node.subtree())
        return matrix[ENTITLED, GPUS, queue_node.row] // 1000 - used

    assert len({each.pod.traits.owner for each in evictions}) == len(evictions)
    for pending in cluster.state.store.pending.values():
        for queue_node in queue_nodes[pending.pod.traits.queue].path():
            if spare(queue_node) <= 0:
                break
            assert all(spare(sibling) >= 0 for sibling in queue_node.siblings.members)


@pytest.mark.parametrize("check", [check_singles, check_mixed])
def test_reclaim_reaches_a_fixed_point(check):
    for seed in range(scaled(40)):
        check(seed)


def test_what_cannot_be_reclaimed_stays_within_the_quotas():
    for seed in range(scaled(24)):
        cluster = settled(seed, annotated_work)[0]
        running = [cluster.pods[uid] for uid in cluster.running()]
        kept_gangs = {pod.gang.key for pod in running if pod.gang and pod.wants_protection}
        kept = Counter()
        for pod in running:
            if pod.wants_protection or (
                pod.gang and pod.gang.size > 1 and pod.gang.key in kept_gangs
            ):
                kept[pod.traits.queue] += pod.shape.milli
        for queue_node in cluster.state.queues.tree.by_name.values():
            below = sum(kept[each.queue.name] for each in queue_node.subtree())
            assert below <= queue_node.queue.quota.get("gpu", 0)


def test_it_does_so_with_volumes_affinity_and_spread_too():
    for seed in range(scaled(24)):
        check_mixed(seed, constrained_work)
