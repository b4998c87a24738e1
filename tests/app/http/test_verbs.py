import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from app.lab.control_plane.processes import wait_for
from app.simulate.builders import pod_manifest
from tests.support.http import NODES, with_uid

PAIR = pod_manifest("pair", 2, nvlink="required")
NAMES = ["pcie", "linked", "damaged"]


def shouted(value):
    """Upper-case every field name, but not the keys of maps."""
    if isinstance(value, list):
        return [shouted(each) for each in value]
    if not isinstance(value, dict):
        return value
    maps = ("annotations", "labels", "limits", "requests")
    return {key.upper(): each if key in maps else shouted(each) for key, each in value.items()}


def binding(pod, node):
    metadata = pod["metadata"]
    return {
        "PodName": metadata["name"],
        "PodNamespace": "default",
        "PodUID": metadata["uid"],
        "Node": node,
    }


def summary(berth, name):
    return berth.get(f"/explain/default/{name}").json()["summary"]


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")], ids=["compact", "spaced"])
def test_filter_by_names(berth, separators):
    body = json.dumps({"Pod": PAIR, "Nodes": None, "NodeNames": NAMES}, separators=separators)

    assert berth.post("/filter", content=body).json() == {
        "Nodes": None,
        "NodeNames": ["linked"],
        "FailedNodes": {},
        "FailedAndUnresolvableNodes": {
            "pcie": "berth: NVLink is required and the GPUs it would get are not connected",
            "damaged": "berth: not enough free GPUs",
        },
        "Error": "",
    }


def test_filter_by_whole_nodes_returns_them_untouched(berth):
    request = {"Pod": PAIR, "Nodes": {"items": NODES}, "NodeNames": None}

    reply = berth.post("/filter", json=request).json()

    assert reply["Nodes"] == {"items": [json.loads(json.dumps(NODES[1]))]}
    assert reply["NodeNames"] is None


@pytest.mark.parametrize("nodes", [{"NodeNames": NAMES}, {"Nodes": {"items": NODES}}])
def test_keys_in_any_letter_case(berth, nodes):
    scores = berth.post("/prioritize", json=shouted({"Pod": PAIR, **nodes})).json()

    assert scores[0] == {"Host": "linked", "Score": 10}
    assert [each["Score"] for each in scores] == [10, 0, 0]


def test_a_pod_that_asks_nothing_gets_its_offer_back(berth):
    request = {"pod": pod_manifest("web", 0), "nodenames": ["new", *NAMES]}

    assert berth.post("/filter", json=request).json()["NodeNames"] == ["new", *NAMES]


@pytest.mark.parametrize(
    "victims",
    [
        {"NodeNameToMetaVictims": {"damaged": {"Pods": [{"UID": "uid-running"}]}}},
        {"nodenametometavictims": {"damaged": {"pods": [{"uid": "uid-running"}]}}},
        {"NodeNameToVictims": {"damaged": {"Pods": [{"metadata": {"uid": "uid-running"}}]}}},
    ],
)
def test_preempt_in_every_form(berth, victims):
    reply = berth.post("/preempt", json={"Pod": pod_manifest("urgent", priority=9), **victims})

    assert reply.json() == {
        "NodeNameToMetaVictims": {
            "damaged": {"Pods": [{"UID": "uid-running"}], "NumPDBViolations": 0}
        }
    }


def test_a_pod_goes_from_filter_to_bound_and_binding_it_again_is_harmless(own_berth):
    pod = with_uid(pod_manifest("pair", 2))
    own_berth.post("/filter", json={"Pod": pod, "NodeNames": NAMES})
    assert 'berth_holds{state="planned"} 1' in own_berth.get("/metrics").text

    replies = [own_berth.post("/bind", json=binding(pod, node)).json() for node in NAMES[1:2] * 2]

    assert replies == [{"Error": ""}] * 2
    placement = own_berth.get("/explain/default/pair").json()["placement"]
    assert placement == {"node": "linked", "state": "bound", "gpus": [0, 1]}
    assert "already bound" in own_berth.post("/bind", json=binding(pod, "pcie")).json()["Error"]


def test_the_gate_keeps_one_waiter_a_pod_and_lets_go_on_disconnect_and_shutdown(own_berth):
    members = [with_uid(pod_manifest(name, gang=("job", 2))) for name in "ab"]
    for member in members:
        own_berth.post("/filter", json={"Pod": member, "NodeNames": NAMES})
    request = binding(members[0], "pcie")

    with pytest.raises(httpx.ReadTimeout):
        own_berth.post("/bind", json=request, timeout=0.3)
    wait_for(lambda: "0 of 2 members" in summary(own_berth, "a"), "the withdrawal")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(own_berth.post, "/bind", json=request)
        wait_for(lambda: "1 of 2 members" in summary(own_berth, "a"), "the arrival")
        second = pool.submit(own_berth.post, "/bind", json=request)
        assert "took over" in first.result().json()["Error"]
        assert own_berth.process.stop() == 0
        assert second.result().json() == {"Error": "Berth is shutting down"}
