from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from app.simulate.device_plugin import preferred_allocation
from extender.kernels import links
from extender.model.gpu_links import GpuLinks, indices_of, mask_of
from tests.support import link_reference as reference
from tests.support.profiles import scaled

STEPS = st.lists(st.integers(1, 5), min_size=1, max_size=2)


@st.composite
def machines(draw, fewest=2, most=9):
    """A matrix of pair scores, with many ties, and the GPUs that are free."""
    gpus = draw(st.integers(fewest, most))
    scores = np.zeros((gpus, gpus), np.int16)
    for a, b in combinations(range(gpus), 2):
        scores[a, b] = scores[b, a] = draw(st.sampled_from([10, 10, 20, 50, 110, 220, 1820]))
    taken = draw(st.sets(st.integers(0, gpus - 1), max_size=3))
    return scores, [gpu for gpu in range(gpus) if gpu not in taken]


def expected_choice(scores, free, steps):
    return reference.plugin_choice(scores.tolist(), free, steps, links.EXACT_UP_TO_GPUS)


@settings(max_examples=scaled(300))
@given(st.one_of(machines(), machines(10, 16)), STEPS)
def test_the_choice_agrees_with_trying_every_partition(machine, steps):
    scores, free = machine

    chosen = links.plugin_choice(scores, mask_of(free), np.array(steps))

    assert indices_of(chosen) == expected_choice(scores, free, steps)


@given(machines(6), st.integers(1, 3))
def test_the_labs_device_plugin_agrees_with_trying_every_partition(machine, count):
    scores, free = machine
    gpu_links = GpuLinks(tuple(map(tuple, scores.tolist())))

    assert preferred_allocation(gpu_links, free, count) == expected_choice(scores, free, [count])


def test_the_plugin_need_not_take_the_best_pair():
    scores = np.array([[0, 200, 10, 10], [200, 0, 300, 10], [10, 300, 0, 200], [10, 10, 200, 0]])

    chosen = links.plugin_choice(scores.astype(np.int16), 0b1111, np.array([2]))

    assert indices_of(chosen) == (0, 1)


@given(machines(most=12), st.data())
def test_the_link_figures_of_a_set_agree_with_the_reference(machine, data):
    scores, free = machine
    gpus = [gpu for gpu in free if data.draw(st.booleans())]

    quality = links.link_quality(scores, mask_of(gpus))
    touched = links.linked_touched(scores, mask_of(free), mask_of(gpus))

    assert quality == reference.link_quality(scores.tolist(), gpus)
    assert touched == reference.linked_touched(scores.tolist(), free, gpus)


@given(st.lists(machines(6, 6), min_size=1, max_size=3), STEPS, st.sampled_from([1, 64]), st.data())
def test_a_prediction_agrees_with_the_reference_however_crowded_its_memo(kinds, steps, slots, data):
    matrices = np.array([np.zeros((6, 6)), *(scores for scores, _ in kinds)], np.int16)
    node = st.tuples(st.integers(0, len(kinds)), st.integers(0, 63))
    nodes = data.draw(st.lists(node, min_size=1, max_size=12))
    links_id = np.array([kind for kind, _ in nodes], np.int32)
    free_gpus = np.array([free for _, free in nodes])
    rows = np.array([*range(len(nodes))] * 2, np.int32)

    found = links.predict_gpus(
        rows, links_id, free_gpus, matrices, np.array(steps), links.new_memo(slots)
    )

    for at, row in enumerate(rows):
        scores, free = matrices[links_id[row]], indices_of(int(free_gpus[row]))
        gpus = expected_choice(scores, free, steps) if links_id[row] else ()
        link_class, mean = reference.link_quality(scores.tolist(), gpus)
        touched = reference.linked_touched(scores.tolist(), free, gpus)
        assert found[:, at].tolist() == [mask_of(gpus), link_class, touched, mean]
