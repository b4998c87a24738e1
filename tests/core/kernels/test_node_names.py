import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.index.node_names import NodeNames
from tests.support.profiles import scaled

NAMES = st.lists(st.text("ab-.1", min_size=1, max_size=26), min_size=1, max_size=12, unique=True)


def scanned(node_names, text):
    offered_nodes = node_names.offer_from_json(memoryview(text))
    return None if offered_nodes is None else sorted(node_names.names_of(offered_nodes.rows))


def compact(names):
    return json.dumps(names, separators=(",", ":")).encode()


@given(NAMES, st.data())
def test_the_scan_finds_what_a_json_decoder_finds(known, data):
    offered = data.draw(st.lists(st.sampled_from(known), min_size=1))

    assert scanned(NodeNames(["", *known]), compact(offered)) == sorted(set(offered))


@settings(max_examples=scaled(500))
@given(st.text('ab[],"\\ ', max_size=14))
def test_the_scan_declines_any_text_or_agrees_with_a_json_decoder(tail):
    text = ('["a' + tail).encode()

    found = scanned(NodeNames(["a", "b", "ab", "a\\", 'a"']), text)

    assert found is None or found == sorted(set(json.loads(text)))


@pytest.mark.parametrize(
    "text", [b"", b"[]", b'[""]', b'["a",]', b'["a"', b'["a"]]', b'["c"]', b'["a", "b"]', b"[1]"]
)
def test_the_scan_leaves_anything_unusual_to_the_decoder(text):
    assert scanned(NodeNames(["a", "", "b"]), text) is None


def test_thousands_of_similar_names_stay_apart():
    names = [f"ip-10-0-{n // 250}-{n % 250}.eu-west-1.compute.internal" for n in range(20_000)]

    assert scanned(NodeNames(names), compact(names[::3])) == sorted(names[::3])
