"""Nodes, queues and pods that the tests of evictions share."""

from tests.support.builders import HOST, a_node, a_queue
from tests.support.fake_cluster import START, job

H100 = "nvidia.com/gpu/H100"
X, Y = a_queue("x", 4), a_queue("y", 4)
ONE_NODE, TWO_NODES = [a_node("a")], [a_node("a"), a_node("b")]
IMMOVABLE = {"traits": {"movable": False}}


def aged(queue, node, *ages, gpus=1, **details):
    """Pods that have run on the node for so many seconds, each named by its node and age."""
    return [job(queue, f"{node}{age}", gpus, on=node, age=age, **details) for age in ages]


def on(node):
    return {"nodeSelector": {HOST: node}}


FULL = aged("x", "a", 10, 20, 30, 40, 50, 60, 70, 80)


def work_of(pods):
    """Return the GPU-seconds that these pods have run, a second after the start."""
    return sum(pod.shape.gpus * (START + 1 - pod.since) for pod in pods)


def random_full_node(rng, node):
    pods, left = [], 8
    while left:
        gpus = rng.choice([size for size in (1, 1, 2, 3, 4) if size <= left])
        pods.append(job("x", f"{node}-{left}", gpus, on=node, age=rng.randint(1, 5000)))
        left -= gpus
    return pods
