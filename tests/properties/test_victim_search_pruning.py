"""The victim search's estimates and bounds make it faster, and do not change its victims."""

import random

import pytest

from extender.preemption.candidates import CandidateNodes
from extender.preemption.node_victims import NodeVictims
from extender.preemption.scenario import DisruptionCost
from tests.support.builders import a_node, a_queue
from tests.support.constraints import RandomCluster
from tests.support.fake_cluster import FakeCluster, job
from tests.support.preemption import random_full_node
from tests.support.profiles import scaled


def victims(seed):
    rng = random.Random(seed)
    nodes = {name: random_full_node(rng, name) for name in "abcdefgh"[: rng.randint(1, 8)]}
    running = [pod for pods in nodes.values() for pod in pods]
    queues = (a_queue("x", rng.choice((0, 8 * len(nodes) - 4))), a_queue("y", 16))
    pending = [job("y", f"new-{n}", rng.randint(1, 8)) for n in range(rng.randint(1, 2))]
    cluster = FakeCluster(*map(a_node, nodes), *queues, *running, *pending).run(1)
    return sorted(each.pod.uid for each in cluster.log)


def constrained_victims(seed):
    world = RandomCluster(random.Random(seed), pods=10)
    queues = (a_queue("x"), a_queue("y", 16))
    cluster = FakeCluster(*world.objects, *queues, *world.members(1, alike=True)).run(1)
    return sorted(each.pod.uid for each in cluster.log)


def disable_pruning(monkeypatch):
    monkeypatch.setattr(NodeVictims, "estimate", lambda *_: [])
    monkeypatch.setattr(CandidateNodes, "lower_bound", lambda *_: DisruptionCost())


@pytest.mark.parametrize("seed", range(60))
def test_pruning_leads_to_the_victims_that_trials_alone_would(seed, monkeypatch):
    quickly = victims(seed)

    disable_pruning(monkeypatch)

    assert quickly == victims(seed)


def test_it_does_so_with_volumes_affinity_and_spread_too(monkeypatch):
    seeds = range(scaled(300))
    quickly = {seed: constrained_victims(seed) for seed in seeds}

    disable_pruning(monkeypatch)

    assert any(quickly.values())
    assert quickly == {seed: constrained_victims(seed) for seed in seeds}
