import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.simulate.builders import pod_manifest
from tests.support.builders import label_term, node_affinity
from tests.support.http import BODY_LIMIT
from tests.support.profiles import scaled

POD = pod_manifest("pod")
ROUTES = ["/filter", "/prioritize", "/preempt", "/bind", "/explain"]


def state(berth):
    lines = berth.get("/metrics").text.splitlines()
    return [line for line in lines if line.startswith(("berth_holds", "berth_objects"))]


@pytest.fixture(autouse=True)
def _index_is_unchanged(berth):
    before = state(berth)
    yield
    assert state(berth) == before


BODIES = {
    "empty": (b"", 400, "the body is empty"),
    "not JSON": (b"{oops", 400, "not valid JSON"),
    "cut off": (b'{"Pod": {"spec":', 400, "truncated"),
    "not UTF-8": (b'{"\xff": 1}', 400, "not valid JSON"),
    "an array": (b"[]", 400, "Expected `object`, got `array`"),
    "nothing in it": (b"{}", 400, "is missing"),
    "bottomless": (b'{"Pod":' + b"[" * 90_000 + b"]" * 90_000 + b"}", 400, "nested too deeply"),
    "too large": (b" " * (BODY_LIMIT + 1), 413, f"limit of {BODY_LIMIT} bytes"),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("body", "status", "cause"), BODIES.values(), ids=BODIES.keys())
def test_an_unreadable_body(berth, route, body, status, cause):
    reply = berth.post(route, content=body)

    assert reply.status_code == status
    assert cause in reply.json()["Error"]


def test_a_body_of_undeclared_length_has_the_same_limit(berth):
    assert berth.post("/filter", content=iter([b" " * BODY_LIMIT, b"{}"])).status_code == 413


WRONG = {
    "names": ("/filter", {"Pod": POD, "NodeNames": "pcie"}, "NodeNames: Expected `array`"),
    "a name": ("/filter", {"Pod": POD, "NodeNames": ["pcie", 7]}, "got `int` - at `$[1]`"),
    "no nodes": ("/filter", {"Pod": POD}, "NodeNames or Nodes is missing"),
    "a node": ("/filter", {"Pod": POD, "Nodes": {"items": [{}]}}, "items[0] has no metadata.name"),
    "the pod": ("/prioritize", {"Pod": "pod", "NodeNames": []}, "Pod: Expected `object`"),
    "a field": ("/explain", {"Pod": {"spec": {"priority": "high"}}}, "at `$.spec.priority`"),
    "a number out of range": (
        "/filter",
        {"Pod": pod_manifest("pod", activeDeadlineSeconds=10**400), "NodeNames": ["pcie"]},
        "<= 2147483647 - at `$.spec.activeDeadlineSeconds`",
    ),
    "victims": ("/preempt", {"Pod": POD, "NodeNameToMetaVictims": []}, "NodeNameToMetaVictims"),
    "a UID": ("/bind", {"PodName": "pod", "PodUID": 1, "Node": "pcie"}, "PodUID: Expected `str`"),
    "a limit": ("/explain?limit=0", {"Pod": POD}, "limit: Input should be greater"),
}


@pytest.mark.parametrize(("route", "body", "cause"), WRONG.values(), ids=WRONG.keys())
def test_a_wrong_type(berth, route, body, cause):
    reply = berth.post(route, json=body)

    assert reply.status_code == 400
    assert cause in reply.json()["Error"]


def test_an_unknown_node_is_refused_and_the_others_are_not(berth):
    reply = berth.post("/filter", json={"Pod": POD, "NodeNames": ["ghost", "pcie"]}).json()

    assert reply["NodeNames"] == ["pcie"]
    assert "unknown node" in reply["FailedAndUnresolvableNodes"]["ghost"]


@pytest.mark.parametrize(
    ("name", "uid", "node", "cause"),
    [
        ("pending", "uid-pending", "ghost", "node ghost: unknown node"),
        ("pending", "uid-pending", "damaged", "not enough free GPUs"),
        ("pending", "other", "pcie", "unknown pod"),
        ("other", "uid-pending", "pcie", "belongs to pod default/pending"),
        ("faulty", "uid-faulty", "pcie", "berth.dev/nvlink is 'yes'"),
    ],
)
def test_a_bind_that_cannot_be(berth, name, uid, node, cause):
    reply = berth.post("/bind", json={"PodName": name, "PodUID": uid, "Node": node})

    assert cause in reply.json()["Error"]


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


TERM = label_term("zone", "Gt", "1")
WHOLE_REQUEST = {
    "Pod": pod_manifest(
        "pod",
        2,
        nvlink="required",
        gang=("job", 2),
        priority=1,
        activeDeadlineSeconds=60,
        affinity=node_affinity(required=[TERM], preferred=TERM),
        tolerations=[{"key": "a", "operator": "Exists"}],
        overhead={"cpu": "1"},
    ),
    "NodeNames": ["pcie", "linked"],
    "NodeNameToMetaVictims": {"damaged": {"Pods": [{"UID": "uid-running"}], "NumPDBViolations": 0}},
}
ODD = [None, True, -1, 0, 1.5, 10**30, 10**400, 1e300, "", "1Ei", "\ud800", "\x00"]
ODD += [[], [[]], {}, {"": {}}]


@settings(max_examples=scaled(400))
@given(
    st.sampled_from(ROUTES), st.sampled_from(list(paths(WHOLE_REQUEST))[1:]), st.sampled_from(ODD)
)
def test_no_odd_value_anywhere_gives_a_500(berth, route, path, value):
    request = parent = json.loads(json.dumps(WHOLE_REQUEST))
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value

    assert berth.post(route, content=json.dumps(request)).status_code in (200, 400)
