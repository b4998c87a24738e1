import json

from hypothesis import given, settings
from hypothesis import strategies as st

from extender.kernels.extent import Gauge

TEXT = st.text('a[]{},:"\\ é\n', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(TEXT, inner, max_size=5),
    max_leaves=25,
)


def plain_extent(value):
    if not isinstance(value, dict | list):
        return 0, 0, 0
    entries = list(value.values()) if isinstance(value, dict) else value
    depths, widths, counts = zip((0, 0, 0), *map(plain_extent, entries), strict=True)
    return 1 + max(depths), max(len(entries), *widths), len(entries) + sum(counts)


def in_pieces(text, size, max_depth):
    gauge = Gauge(max_depth)
    return [gauge.feed(text[at : at + size]) for at in range(0, len(text) + 1, size)][-1]


@settings(max_examples=200)
@given(VALUES, st.sampled_from([None, 1, "\t"]), st.booleans(), st.integers(1, 40))
def test_the_extent_is_that_of_the_decoded_value_wherever_the_text_is_cut(
    value, indent, escaped, size
):
    text = json.dumps(value, indent=indent, ensure_ascii=escaped).encode()

    assert in_pieces(text, size, max_depth=100) == plain_extent(value)


@settings(max_examples=200)
@given(st.text('[]{},"\\ 1', max_size=40), st.integers(1, 40))
def test_any_other_text_has_one_extent_within_its_length(text, size):
    extent = in_pieces(text.encode(), size, max_depth=2)

    assert extent == Gauge(2).feed(text.encode())
    assert extent.depth <= 3
    assert extent.width <= extent.values <= len(text)


def test_measuring_ends_one_level_past_the_limit():
    assert in_pieces(b"[" * 1000 + b"1,2,3", 7, max_depth=4) == (5, 1, 4)
