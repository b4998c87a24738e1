import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.kernels.fragmentation import remainder_values, value_change

UNITS = 1000
"""Of a thousandth of a card with 1 MiB."""
LARGE = [(2, 0.05, 8, 8), (4, 0.1, 30, 10)]
CPU_EACH, MEMORY_EACH, VARIETY, PREMIUM = 0.01, 0.02, 0.75, 0.25


def worths_for(mix):
    arrivals = np.zeros(1001)
    arrivals[list(mix)] = list(mix.values())
    return remainder_values(arrivals / max(arrivals.sum(), 1))


WORTHS = worths_for({250: 3, 400: 2, 700: 1, 1000: 4})


def worth(remainders, whole, cpu, memory):
    cards = sum(WORTHS[each] for each in remainders) + whole * 1000
    fed = min(cpu / CPU_EACH, memory / MEMORY_EACH)
    smooth = (cards**-4 + fed**-4) ** -0.25 if cards and fed else 0
    usable = min(cards, fed) - VARIETY * (min(cards, fed) - smooth)
    for gpus, weight, its_cpu, its_memory in LARGE:
        usable += weight * gpus * 1000 * min(whole // gpus, cpu // its_cpu, memory // its_memory)
    return usable + PREMIUM * cards


def change(opened, whole, installed, free, asked, cards, need, shunned):
    takers = [at for at, (room, marks) in enumerate(opened) if room >= need and not marks & shunned]
    takers = takers[:cards] if need else []
    fresh, left = cards - len(takers), np.subtract(free, asked)
    if fresh > whole or min(left) < 0:
        return 0
    rooms = [room - need * (at in takers) for at, (room, _) in enumerate(opened)]
    after = worth(rooms + [1000 - need] * (fresh if need else 0), whole - fresh, *left)
    before = worth([room for room, _ in opened], whole, *free)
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
def test_worth_left_agrees_with_plain_python(opened, whole, free, asked, cards, need, shunned):
    rooms, marks = np.array([*opened, (0, 0)], np.int64).T.copy()
    installed, one = whole + len(opened), lambda each: np.array([each], np.int64)
    node = (one([*free, whole]), one(installed), one(rooms * UNITS), np.array([marks], np.uint8))
    node += (one(len(opened)), one(1), one(0))
    mix = (np.array([PREMIUM]), WORTHS, np.array(LARGE, np.float64))
    mix += (CPU_EACH, MEMORY_EACH, VARIETY)
    needs = one(need * UNITS)[: bool(need)]

    (found,) = value_change(np.zeros(1, np.int32), *node, *mix, *asked, cards, needs, shunned)

    expected = change(opened, whole, installed, free, asked, cards, need, shunned)
    assert found == pytest.approx(expected, abs=0.501)


@given(st.dictionaries(st.integers(1, 1000), st.integers(1, 50), max_size=6))
def test_a_larger_remainder_is_never_worth_less(mix):
    worths = worths_for(mix)

    assert (np.diff(worths) > -1e-6).all()
    assert not worths[: min(mix, default=1001)].any()


def test_a_remainder_is_worth_what_can_fill_it():
    worths = worths_for({400: 1, 1000: 1})

    assert worths[399] == 0
    assert worths[400] == worths[799] == pytest.approx(400, rel=0.05)
    assert worths[800] == pytest.approx(800, rel=0.05)
