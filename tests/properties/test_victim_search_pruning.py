"""The victim search's estimates and bounds make it faster, and do not change its victims."""

import random

import pytest

from extender.preemption.candidates import CandidateNodes
from extender.preemption.node_victims import NodeVictims
from extender.preemption.scenario import DisruptionCost
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, job
from tests.support.preemption import random_full_node


def victims(seed):
    rng = random.Random(seed)
    nodes = {name: random_full_node(rng, name) for name in "abcdefgh"[: rng.randint(1, 8)]}
    running = [pod for pods in nodes.values() for pod in pods]
    queues = (a_queue("x", rng.choice((0, 8 * len(nodes) - 4))), a_queue("y", 16))
    pending = [job("y", f"new-{n}", rng.randint(1, 8)) for n in range(rng.randint(1, 2))]
    cluster = FakeCluster(*map(a_node, nodes), *queues, *running, *pending).run(1)
    return sorted(each.pod.uid for each in cluster.log)


@pytest.mark.parametrize("seed", range(60))
def test_pruning_leads_to_the_victims_that_trials_alone_would(seed, monkeypatch):
    quickly = victims(seed)

    monkeypatch.setattr(NodeVictims, "estimate", lambda *_: [])
    monkeypatch.setattr(CandidateNodes, "lower_bound", lambda *_: DisruptionCost())

    assert quickly == victims(seed)
