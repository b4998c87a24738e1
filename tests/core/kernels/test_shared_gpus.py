from itertools import count

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from extender.kernels.shared_gpus import fit_shares

SIZE = 100


def most_pods(rooms, need, cards):
    """Count the pods that fit if each takes the emptiest GPUs, which is the best there is."""
    for pods in count():
        rooms = sorted(rooms, reverse=True)
        if len(rooms) < cards or rooms[cards - 1] < need:
            return pods
        rooms[:cards] = [room - need for room in rooms[:cards]]
    return None


@given(
    st.lists(st.tuples(st.integers(-20, SIZE), st.integers(0, 3)), max_size=6),
    st.integers(5, SIZE),
    st.integers(0, 3),
    st.integers(1, 4),
    st.integers(0, 2),
)
def test_fit_shares_agrees_with_plain_python(opened, need, unopened, cards, excluded):
    opened.sort()
    rooms = [room for room, class_bits in opened if not class_bits & excluded]
    chosen = [room for room in rooms if room >= need][:cards]
    left = sum(chosen) + SIZE * (cards - len(chosen)) - need * cards
    ints = [np.array([each], np.int64) for each in (len(opened), SIZE, need, unopened)]
    every = np.array([*opened, (0, 0)], np.int64).T.copy()

    found = fit_shares(
        np.zeros(1, np.int32), every[:1], every[1:].astype(np.uint8), *ints, cards, excluded
    )

    copies = most_pods(rooms + [SIZE] * unopened, need, cards)
    assert found[:, 0].tolist() == [cards - len(chosen), left * 10, copies]
