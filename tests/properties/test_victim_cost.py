"""The victims for one pod, against every set that would do."""

import random
from itertools import combinations

from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, job
from tests.support.preemption import random_full_node, work_of


def test_the_victims_seldom_lose_more_work_than_they_must():
    rng, ratios = random.Random(0), []
    for _ in range(400):
        nodes = {name: random_full_node(rng, name) for name in "abcdefghij"[: rng.randint(1, 10)]}
        need = rng.randint(1, 8)
        least = min(
            work_of(chosen)
            for pods in nodes.values()
            for size in range(1, len(pods) + 1)
            for chosen in combinations(pods, size)
            if sum(pod.shape.gpus for pod in chosen) >= need
        )
        running = [pod for pods in nodes.values() for pod in pods]
        queues = (a_queue("x"), a_queue("y", 8))

        cluster = FakeCluster(*map(a_node, nodes), *queues, *running, job("y", "new", need)).run(1)

        ratios.append(work_of(each.pod for each in cluster.log) / least)
    missed = [each for each in ratios if each > 1]
    print(f"{len(missed)} of {len(ratios)} lose more than the least; at worst {max(ratios):.2f}x")
    assert min(ratios) == 1
    assert len(missed) <= len(ratios) * 0.05
