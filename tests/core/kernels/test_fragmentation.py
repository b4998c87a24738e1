import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.kernels.fragmentation import remainder_values, value_change

UNITS = 1000
"""Of a thousandth of a GPU with 1 MiB."""
LARGE = [(2, 0.05, 8, 8), (4, 0.1, 30, 10)]
CPU_EACH, MEMORY_EACH, VARIETY, PREMIUM = 0.01, 0.02, 0.75, 0.25


def values_for(mix):
    arrivals = np.zeros(1001)
    arrivals[list(mix)] = list(mix.values())
    return remainder_values(arrivals / max(arrivals.sum(), 1))


VALUES = values_for({250: 3, 400: 2, 700: 1, 1000: 4})


def node_value(remainders, whole, cpu, memory):
    gpus = sum(VALUES[each] for each in remainders) + whole * 1000
    fed = min(cpu / CPU_EACH, memory / MEMORY_EACH)
    smooth = (gpus**-4 + fed**-4) ** -0.25 if gpus and fed else 0
    usable = min(gpus, fed) - VARIETY * (min(gpus, fed) - smooth)
    for size, weight, its_cpu, its_memory in LARGE:
        usable += weight * size * 1000 * min(whole // size, cpu // its_cpu, memory // its_memory)
    return usable + PREMIUM * gpus


def change(opened, whole, installed, free, asked, gpus, need, excluded):
    chosen = [
        at
        for at, (room, class_bits) in enumerate(opened)
        if room >= need and not class_bits & excluded
    ]
    chosen = chosen[:gpus] if need else []
    fresh, left = gpus - len(chosen), np.subtract(free, asked)
    if fresh > whole or min(left) < 0:
        return 0
    rooms = [room - need * (at in chosen) for at, (room, _) in enumerate(opened)]
    after = node_value(rooms + [1000 - need] * (fresh if need else 0), whole - fresh, *left)
    before = node_value([room for room, _ in opened], whole, *free)
    return after - before - 50 * (fresh > 0 and whole == installed)


@given(
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 3)), max_size=4).map(sorted),
    st.integers(0, 8),
    st.tuples(st.integers(0, 100), st.integers(0, 100)),
    st.tuples(st.integers(0, 30), st.integers(0, 30)),
    st.integers(0, 3),
    st.just(0) | st.integers(1, 999),
    st.integers(0, 2),
)
def test_value_change_agrees_with_plain_python(opened, whole, free, asked, gpus, need, excluded):
    rooms, class_bits = np.array([*opened, (0, 0)], np.int64).T.copy()
    installed, one = whole + len(opened), lambda each: np.array([each], np.int64)
    node = (
        one([*free, whole]),
        one(installed),
        one(rooms * UNITS),
        np.array([class_bits], np.uint8),
    )
    node += (one(len(opened)), one(1), one(0))
    mix = (np.array([PREMIUM]), VALUES, np.array(LARGE, np.float64))
    mix += (CPU_EACH, MEMORY_EACH, VARIETY)
    needs = one(need * UNITS)[: bool(need)]

    (found,) = value_change(np.zeros(1, np.int32), *node, *mix, *asked, gpus, needs, excluded)

    expected = change(opened, whole, installed, free, asked, gpus, need, excluded)
    assert found == pytest.approx(expected, abs=0.501)


@given(st.dictionaries(st.integers(1, 1000), st.integers(1, 50), max_size=6))
def test_a_larger_remainder_is_never_worth_less(mix):
    values = values_for(mix)

    assert (np.diff(values) > -1e-6).all()
    assert not values[: min(mix, default=1001)].any()


def test_a_remainder_is_worth_what_can_fill_it():
    values = values_for({400: 1, 1000: 1})

    assert values[399] == 0
    assert values[400] == values[799] == pytest.approx(400, rel=0.05)
    assert values[800] == pytest.approx(800, rel=0.05)
