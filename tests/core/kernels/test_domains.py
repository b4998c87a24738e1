from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from extender.kernels.domains import fewest_domains, totals_by_domain

ROOMS = st.lists(st.integers(0, 9), min_size=1, max_size=7)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9), st.integers(0, 9)), min_size=1))
def test_totals_add_up_each_domains_rows(rows):
    table = np.array(rows, np.int64)

    totals = totals_by_domain(table[:, 0].copy(), table[:, 1:].copy(), 4)

    assert totals.tolist() == [
        [sum(row[column] for row in rows if row[0] == domain) for column in (1, 2)]
        for domain in range(4)
    ]


@given(ROOMS, st.integers(1, 30), st.sets(st.integers(0, 6), max_size=2), st.booleans())
def test_no_fewer_domains_would_do(rooms, need, taken, tight):
    every = range(len(rooms))
    taken &= set(every)
    mask = np.array([domain in taken for domain in every])

    chosen = fewest_domains(np.array(rooms)[:, None].copy(), np.array([need]), mask, tight)

    chosen, reachable = set(np.flatnonzero(chosen).tolist()), min(need, sum(rooms))
    subsets = (
        taken | set(some) for size in range(len(rooms) + 1) for some in combinations(every, size)
    )
    enough = [each for each in subsets if sum(rooms[domain] for domain in each) >= reachable]
    assert chosen in enough
    assert len(chosen) == min(map(len, enough))
