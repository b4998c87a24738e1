"""`nvlink: required` holds whichever GPUs kubelet picks."""

from itertools import combinations, permutations
from random import Random

import numpy as np
import pytest

from app.simulate.builders import bridged_pairs, topo_matrix
from extender.kernels.links import plugin_choice, tied_choices
from extender.model.gpu_links import indices_of, mask_of
from extender.model.refusal import Refusal
from tests.support.builders import a_node, a_pod, report
from tests.support.engine import EngineHarness

PAIRS = bridged_pairs(4)
ONE_BRIDGE = topo_matrix(4, lambda one, other: "NV12" if {one, other} == {2, 3} else None)
UNCERTAIN = Refusal.LINKS_UNCERTAIN


def running(name, *gpus, **details):
    return a_pod(name, len(gpus), on="a", using=gpus, **details)


SINGLES = [running("x", 0), running("y", 1)]
CASES = {
    "an empty node": (PAIRS, [], {}, None),
    "any one GPU leaves a pair": (PAIRS, SINGLES[:1], {}, None),
    "one GPU may be of the only pair": (ONE_BRIDGE, SINGLES[:1], {}, UNCERTAIN),
    "two that are only predicted": (PAIRS, SINGLES, {}, UNCERTAIN),
    "of which one is observed": (PAIRS, SINGLES, {"x": [0]}, UNCERTAIN),
    "both are observed": (PAIRS, SINGLES, {"x": [0], "y": [1]}, None),
    "observed on both bridges": (PAIRS, SINGLES, {"x": [0], "y": [2]}, Refusal.NOT_LINKED),
    "a pair that may have got what was left": (PAIRS, [running("x", 0, 1)], {}, UNCERTAIN),
    "a pair that required its link": (PAIRS, [running("x", 0, 1, nvlink="required")], {}, None),
}


@pytest.mark.parametrize(("matrix", "pods", "seen", "expected"), CASES.values(), ids=CASES.keys())
def test_a_partly_linked_node_passes_if_every_outcome_is_linked(matrix, pods, seen, expected):
    node = a_node("a", 4, topology=matrix, annotations=report(4, pods=seen))

    verdict = EngineHarness(node, *pods).explain(a_pod("p", 2, nvlink="required")).nodes[0]

    assert verdict.refusal is expected


def test_a_pod_that_waited_for_the_agents_report_gets_a_hold_when_that_comes():
    harness, pod = EngineHarness(a_node("a", 4, topology=PAIRS)), a_pod("p", 2, nvlink="required")
    for name in "xy":
        harness.schedule(a_pod(name))
    assert harness.filter(pod).counts == {UNCERTAIN: 1}

    seen = report(4, pods={"x": [3], "y": [2]})
    harness.add(a_node("a", 4, topology=PAIRS, annotations=seen))
    harness.tick()

    assert harness.woken() == {"p"}
    assert harness.schedule(pod) == ("a", (0, 1))


def test_two_pairs_of_one_gang_share_a_node_without_an_agent():
    members = [a_pod(name, 2, nvlink="required", gang=("g", 2)) for name in "xy"]
    harness = EngineHarness(a_node("a", 4, topology=PAIRS), *members)

    harness.tick()
    harness.bind_holds()

    assert {each.node for each in harness.state.store.pods.values()} == {"a"}


def test_no_pod_is_bound_ahead_of_a_hold_whose_link_it_might_take():
    harness = EngineHarness(a_node("a", 4, topology=ONE_BRIDGE))
    pair, single = a_pod("pair", 2, nvlink="required"), a_pod("single")
    assert harness.filter(pair).passed == harness.filter(single).passed == ["a"]

    harness.bind(single)
    assert harness.answers()["single"]
    harness.bind(pair, "a")

    assert harness.write_bindings() == {"pair": ("a", (2, 3))}


@pytest.mark.parametrize("seed", range(12))
def test_the_tied_choices_are_the_picks_for_all_orders_of_the_gpus(seed):
    random, gpus = Random(seed), 5 + seed % 2
    scores = np.zeros((gpus, gpus), np.int16)
    for one, other in combinations(range(gpus), 2):
        scores[one, other] = scores[other, one] = random.choice((10, 20, 120))
    every, count = (1 << gpus) - 1, random.choice((2, 3))

    picks = set()
    for order in map(list, permutations(range(gpus))):
        shuffled = np.ascontiguousarray(scores[order][:, order])
        pick = plugin_choice(shuffled, every, np.array([count]))
        picks.add(mask_of(order[at] for at in indices_of(pick)))

    assert picks == set(tied_choices(scores, every, count).tolist())
