"""The score that packs by the mix of pods which Berth has seen."""

import pytest

from app.dialects.gpus.mig import PRODUCT
from tests.support.builders import (
    a_node,
    a_pod,
    a_sharer,
    bound_sharers,
    node_with_agent,
    paired,
    pcie,
    switched,
)
from tests.support.engine import EngineHarness

ON_T4 = {"nodeSelector": {PRODUCT: "T4"}}


def having_seen(pods, *objects):
    harness = EngineHarness(*objects)
    for pod in pods:
        harness.add(pod)
        harness.delete(pod.uid)
    return harness


def many(build, *arguments, **details):
    return [build(f"past-{number}", *arguments, **details) for number in range(8)]


REMAINDERS = [
    node_with_agent("half", 1),
    node_with_agent("most", 1),
    *bound_sharers("half", first=[a_sharer("one", 0.5)]),
    *bound_sharers("most", second=[a_sharer("other", 0.2)]),
]
MODELS = [a_node("a-t4", 2, product="T4"), a_node("b-l4", 2, product="L4")]
CPU_POOR = [a_node("poor", 4, cpu="24"), a_node("rich", 4, cpu="96")]
ONE_VAST = [a_node("vast", 8, cpu="128"), *(a_node(f"usual-{n}", 8, cpu="96") for n in range(4))]
SIZES = [a_node("even", 4), a_node("odd", 5)]

CASES = {
    "a remainder that halves can fill": (
        many(a_sharer, 0.5),
        REMAINDERS,
        a_sharer("p", 0.3),
        "most",
    ),
    "a remainder that fifths can fill": (
        many(a_sharer, 0.2),
        REMAINDERS,
        a_sharer("p", 0.3),
        "half",
    ),
    "a hungry pod would strand GPUs": (many(a_pod, cpu="4"), CPU_POOR, a_pod(cpu="20"), "rich"),
    "a frugal pod uses what would strand": (many(a_pod, cpu="16"), CPU_POOR, a_pod(), "poor"),
    "so would a pod without GPUs": (
        many(a_pod, cpu="4"),
        CPU_POOR,
        a_pod("p", 0, cpu="20", annotations={"berth.dev/placement": "pack"}),
        "rich",
    ),
    "memory strands as CPU does": (
        many(a_pod, memory="16Gi"),
        [a_node("poor", 4, memory="96Gi"), a_node("rich", 4)],
        a_pod(memory="80Gi"),
        "rich",
    ),
    "a model that others insist on": (many(a_pod, **ON_T4), MODELS, a_pod(), "b-l4"),
    "a model that nobody insists on": (many(a_pod), MODELS, a_pod(), "a-t4"),
    "room for the large pods that come": (many(a_pod, 4), SIZES, a_pod(), "odd"),
    "no large pods come": (many(a_pod), SIZES, a_pod(), "even"),
    "the only node that some large pods fit": (
        [*many(a_pod, 8, cpu="90"), a_pod("rare", 8, cpu="120")],
        ONE_VAST,
        a_pod(cpu="16"),
        "usual-0",
    ),
    "no pod needs the largest node": (many(a_pod, 8, cpu="90"), ONE_VAST, a_pod(cpu="16"), "vast"),
    "NVLink sets come first": (
        many(a_pod, cpu="4"),
        [pcie("poor", 8, cpu="24"), paired("bridged", 8), switched("switched")],
        a_pod(cpu="20"),
        "poor",
    ),
}


@pytest.mark.parametrize(("past", "objects", "pod", "node"), CASES.values(), ids=CASES.keys())
def test_a_pod_goes_where_it_costs_the_usual_pods_least(past, objects, pod, node):
    assert having_seen(past, *objects).schedule(pod)[0] == node


@pytest.mark.parametrize("gpus", [1, 2, 4])
@pytest.mark.parametrize("cores_each", [0, 1, 6, 8, 10, 12, 24])
def test_pods_that_are_all_alike_fill_one_node_after_another(gpus, cores_each):
    harness = EngineHarness(*(a_node(name, 8, cpu="96") for name in "abc"))
    each_node = min(8, 96 // max(cores_each, 1)) // gpus
    pods = [a_pod(f"pod-{n}", gpus, cpu=str(gpus * cores_each)) for n in range(3 * each_node)]

    nodes = [harness.schedule(pod)[0] for pod in pods]

    assert nodes == sorted("abc" * each_node)


def test_small_pods_of_many_sizes_leave_whole_nodes_for_one_that_nobody_has_seen():
    harness = EngineHarness(*(a_node(f"node-{number}", 8, cpu="96") for number in range(8)))

    nodes = {harness.schedule(a_pod(f"pod-{n}", cpu=str(2 + n * 5 % 13)))[0] for n in range(32)}

    assert len(nodes) <= 5


def test_cached_scores_follow_the_workload_mix():
    harness = having_seen(many(a_pod), *MODELS)
    assert harness.explain(a_pod()).nodes[0].node == "a-t4"

    harness.add(*(a_pod(f"picky-{number}", on="gone", **ON_T4) for number in range(16)))

    assert harness.schedule(a_pod())[0] == "b-l4"


def test_a_pod_counts_once_however_often_it_changes():
    once, often = (having_seen(many(a_pod), *MODELS) for _ in range(2))

    once.add(a_pod("picky", on="gone", **ON_T4))
    for turn in range(20):
        often.add(a_pod("picky", on="gone", labels={"turn": str(turn)}, **ON_T4))

    assert often.explain(a_pod()).nodes == once.explain(a_pod()).nodes


@pytest.mark.parametrize("mistyped", [a_pod("cpu", cpu="400"), a_pod("gpus", 4, **ON_T4)])
def test_a_pod_that_fits_no_node_is_no_sign_of_a_shortage(mistyped):
    usual, nodes = many(a_pod, cpu="4"), [*CPU_POOR, *MODELS, a_node("plain", 0, cpu="512")]

    harness = having_seen([*usual, mistyped], *nodes)

    assert harness.explain(a_pod()).nodes == having_seen(usual, *nodes).explain(a_pod()).nodes
