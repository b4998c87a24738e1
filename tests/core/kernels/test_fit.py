import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from extender.kernels import fit
from extender.kernels.rank import best_few

NODES, RESOURCES = 6, 3
ROWS = st.lists(st.integers(0, NODES - 1), unique=True).map(lambda rows: np.array(rows, np.int32))
# Sorted, so that free <= free_of_bound <= capacity.
LEVELS = arrays(np.int64, (3, NODES, RESOURCES), elements=st.integers(0, 6), fill=st.nothing()).map(
    lambda levels: np.sort(levels, axis=0)
)
REQUESTS = st.dictionaries(st.integers(0, RESOURCES - 1), st.integers(1, 4), min_size=1)


def as_arrays(requests):
    return np.array(list(requests)), np.array(list(requests.values()))


@given(ROWS, LEVELS, REQUESTS)
def test_shortages_names_the_worst_shortage(rows, levels, requests):
    free, free_of_bound, capacity = levels
    codes = np.arange(1, 3 * len(requests) + 1, dtype=np.uint8).reshape(-1, 3)

    def expected(row):
        for kind, have in ((fit.TOO_SMALL, capacity), (fit.BUSY, free_of_bound), (fit.HELD, free)):
            for request, (column, need) in enumerate(requests.items()):
                if have[row, column] < need:
                    return codes[request, kind]
        return 0

    found = fit.shortages(rows, capacity, free_of_bound, free, *as_arrays(requests), codes)

    assert found.tolist() == [expected(row) for row in rows]


@given(ROWS, LEVELS, REQUESTS)
def test_reaches_into_holds_marks_only_shortages_that_involve_a_hold(rows, levels, requests):
    free, free_of_bound, _ = levels
    held = free_of_bound - free

    found = fit.reaches_into_holds(rows, free_of_bound, free, *as_arrays(requests))

    assert found.tolist() == [
        any(held[row, column] > 0 and need > free[row, column] for column, need in requests.items())
        for row in rows
    ]


@given(ROWS, LEVELS, REQUESTS)
def test_copies_that_fit_counts_each_node(rows, levels, requests):
    free = levels[2]
    copies = [min(free[row, col] // need for col, need in requests.items()) for row in rows]

    assert fit.copies_that_fit(rows, free, *as_arrays(requests)).tolist() == copies


@given(
    ROWS,
    arrays(np.int64, (NODES, 2), elements=st.integers(-1, 1), fill=st.nothing()),
    st.permutations(range(NODES)),
    st.sets(st.integers(0, NODES - 1), max_size=3),
    st.integers(1, NODES + 1),
)
def test_best_few_is_the_head_of_a_full_sort(rows, parts, precedence, refused, limit):
    verdicts = np.array([row in refused for row in rows], np.uint8)
    fitting = [row for row in rows if row not in refused]
    fitting.sort(key=lambda row: (*parts[row], precedence[row]), reverse=True)

    found = best_few(rows, verdicts, parts, np.array(precedence), limit)

    assert rows[found].tolist() == fitting[:limit]
