from itertools import count

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from extender.kernels.cards import seating

SIZE = 100


def most_pods(rooms, need, cards):
    """Seating each pod on the emptiest cards is the best that can be done."""
    for pods in count():
        rooms = sorted(rooms, reverse=True)
        if len(rooms) < cards or rooms[cards - 1] < need:
            return pods
        rooms[:cards] = [room - need for room in rooms[:cards]]
    return None


@given(
    st.lists(st.integers(-20, SIZE), max_size=6),
    st.integers(5, SIZE),
    st.integers(0, 3),
    st.integers(1, 4),
)
def test_seating_agrees_with_plain_python(rooms, need, unopened, cards):
    rooms.sort()
    chosen = [room for room in rooms if room >= need][:cards]
    left = sum(chosen) + SIZE * (cards - len(chosen)) - need * cards
    ints = [np.array([each], np.int64) for each in (len(rooms), SIZE, need, unopened)]

    found = seating(np.zeros(1, np.int32), np.array([[*rooms, 0]], np.int64), *ints, cards)

    copies = most_pods(rooms + [SIZE] * unopened, need, cards)
    assert found[:, 0].tolist() == [cards - len(chosen), left * 10, copies]
