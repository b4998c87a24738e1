"""The verdict of each rule on one node, and the choice of each score between two."""

import pytest

from app.simulate.builders import cube_mesh, topo_matrix
from extender.model.refusal import Refusal
from tests.support.builders import (
    SPREAD,
    a_node,
    a_pod,
    label_term,
    node_affinity,
    one_bridge,
    paired,
    pcie,
    switched,
)
from tests.support.engine import EngineHarness

TAINT = {"key": "team", "value": "red", "effect": "NoSchedule"}
SOFT_TAINT = TAINT | {"effect": "PreferNoSchedule"}
PAIR = a_pod(gpus=2, nvlink="required")
BY_NAME = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}


def using(node, *gpus):
    return a_pod(f"on-{node}", len(gpus), on=node, using=gpus)


def requiring(*terms):
    return a_pod(affinity=node_affinity(required=list(terms)))


VERDICTS = {
    "exact fit": (a_pod(gpus=4), [pcie("n")], None),
    "too small even when empty": (a_pod(gpus=5), [pcie("n")], Refusal.TOO_FEW_GPUS),
    "no GPUs at all": (a_pod(), [a_node("n", 0)], Refusal.TOO_FEW_GPUS),
    "busy": (a_pod(gpus=4), [pcie("n"), using("n", 0)], Refusal.GPUS_BUSY),
    "CPU": (a_pod(cpu="65"), [pcie("n")], Refusal.NOT_ENOUGH_CPU),
    "memory, to the byte": (
        a_pod(memory="1001"),
        [pcie("n", memory="1k")],
        Refusal.NOT_ENOUGH_MEMORY,
    ),
    "a resource nobody has": (a_pod(overhead={"x/y": 1}), [pcie("n")], Refusal.NOT_ENOUGH_OTHER),
    "cordon": (a_pod(), [pcie("n", unschedulable=True)], Refusal.CORDONED),
    "taint": (a_pod(), [pcie("n", taints=[TAINT])], Refusal.TAINTED),
    "tolerated": (a_pod(tolerations=[TAINT]), [pcie("n", taints=[TAINT])], None),
    "another value": (
        a_pod(tolerations=[TAINT | {"value": "blue"}]),
        [pcie("n", taints=[TAINT])],
        Refusal.TAINTED,
    ),
    "tolerates all": (
        a_pod(tolerations=[{"operator": "Exists"}]),
        [pcie("n", taints=[TAINT], unschedulable=True)],
        None,
    ),
    "selector": (a_pod(nodeSelector={"zone": "a"}), [pcie("n")], Refusal.NOT_SELECTED),
    "NotIn an absent label": (requiring(label_term("zone", "NotIn", "a")), [pcie("n")], None),
    "Gt": (requiring(label_term("v", "Gt", "9")), [pcie("n", labels={"v": "10"})], None),
    "Lt a word": (
        requiring(label_term("v", "Lt", "9")),
        [pcie("n", labels={"v": "x"})],
        Refusal.NOT_SELECTED,
    ),
    "any one term": (requiring(label_term("zone", "Exists"), BY_NAME), [pcie("n")], None),
    "an empty term": (requiring({}), [pcie("n")], Refusal.NOT_SELECTED),
    "linked pair": (PAIR, [paired("n")], None),
    "PCIe only": (PAIR, [pcie("n")], Refusal.NOT_LINKED),
    "unknown links": (PAIR, [a_node("n")], Refusal.LINKS_UNKNOWN),
    "both pairs broken": (PAIR, [paired("n"), using("n", 0, 2)], Refusal.NOT_LINKED),
    "two pairs are not one set": (
        a_pod(gpus=4, nvlink="required"),
        [paired("n")],
        Refusal.NOT_LINKED,
    ),
    "a mesh is one set": (
        a_pod(gpus=8, nvlink="required"),
        [a_node("n", topology=cube_mesh())],
        None,
    ),
    "one GPU needs no link": (a_pod(nvlink="required"), [a_node("n")], None),
}


@pytest.mark.parametrize(("pod", "cluster", "expected"), VERDICTS.values(), ids=VERDICTS.keys())
def test_rules(pod, cluster, expected):
    filtered = EngineHarness(*cluster).filter(pod)

    assert filtered.passed == ([] if expected else ["n"])
    assert filtered.refused == ({"n": f"berth: {expected.text}"} if expected else {})


def all_linked(name, cell):
    return a_node(name, 4, topology=topo_matrix(4, lambda *_: cell))


# In each case the node named "z" must win, against the tie-break by name.
CHOICES = {
    "packs": (a_pod(), [pcie("a"), pcie("z"), using("z", 0)]),
    "keeps an empty node empty": (a_pod(), [pcie("a", 2), pcie("z"), using("z", 0, 1)]),
    "spreads on request": (
        a_pod(annotations=SPREAD),
        [switched("a"), switched("z"), using("a", 0)],
    ),
    "links beat packing": (a_pod(gpus=2), [pcie("a"), using("a", 0, 1), switched("z")]),
    "one socket beats two": (a_pod(gpus=2), [pcie("a"), using("a", 1, 2), pcie("z")]),
    "known beats unknown": (a_pod(gpus=2), [a_node("a", 4), pcie("z")]),
    "more links break a tie": (a_pod(gpus=2), [all_linked("a", "NV1"), all_linked("z", "NV2")]),
    "ignore leaves links alone": (a_pod(gpus=2, nvlink="ignore"), [paired("a"), pcie("z")]),
    "a single keeps off pairs": (a_pod(), [paired("a", 2), pcie("z", 8)]),
    "a single finishes a broken pair": (a_pod(), [paired("a", 2), paired("z", 8), using("z", 0)]),
    "a pair keeps off the switch": (PAIR, [switched("a"), using("a", 0, 1), paired("z", 8)]),
    "soft taints come last": (a_pod(), [pcie("a", taints=[SOFT_TAINT]), using("a", 0), pcie("z")]),
    "the pod's preference first": (
        a_pod(gpus=2, affinity=node_affinity(preferred=label_term("zone", "Exists"))),
        [switched("a"), pcie("z", labels={"zone": "b"})],
    ),
    "no GPUs keeps off GPUs": (a_pod(gpus=0, annotations=SPREAD), [pcie("a"), a_node("z", 0)]),
}


@pytest.mark.parametrize(("pod", "cluster"), CHOICES.values(), ids=CHOICES.keys())
def test_scores(pod, cluster):
    harness = EngineHarness(*cluster)

    assert harness.prioritize(pod) == {"z": 10, "a": 9}
    assert harness.filter(pod).passed == ["z", "a"]


def test_ties_go_by_name_whatever_the_order_of_the_offer():
    harness = EngineHarness(*(pcie(name) for name in "dbeac"))

    scores = harness.prioritize(a_pod(), "ecdab")

    assert scores == {"a": 10, "b": 9, "c": 8, "d": 8, "e": 7}


def test_singles_fill_two_pairs_and_leave_two_linked():
    harness = EngineHarness(paired("n", 8))
    pods = [a_pod(f"s{n}") for n in range(4)] + [a_pod(name, 2) for name in "pq"]

    gpus = [harness.schedule(pod)[1] for pod in pods]

    assert gpus == [(0,), (1,), (2,), (3,), (4, 5), (6, 7)]


def test_another_schedulers_pod_is_given_the_gpus_that_the_plugin_would_pick():
    stranger = a_pod("stranger", on="n", schedulerName="default-scheduler")
    harness = EngineHarness(a_node("n", 4, topology=one_bridge()), stranger)

    assert harness.filter(PAIR).counts == {Refusal.NOT_LINKED: 1}


@pytest.mark.parametrize("recorded", [(0,), (7,), (1, 2)], ids=["taken", "absent", "too many"])
def test_a_record_of_devices_that_cannot_be_true_is_replaced_by_a_prediction(recorded):
    harness = EngineHarness(
        pcie("n"), a_pod("a", on="n", using=[0]), a_pod("b", on="n", using=recorded)
    )

    assert harness.schedule(a_pod(gpus=2)) == ("n", (2, 3))


@pytest.mark.parametrize(
    ("nodes", "config", "length"), [(40, {}, 16), (200, {}, 1), (200, {"shortlist": 50}, 50)]
)
def test_the_shortlist_is_short_unless_the_pod_has_preferences(nodes, config, length):
    harness = EngineHarness(*(a_node(f"n{number}") for number in range(nodes)), **config)

    assert len(harness.filter(a_pod("plain")).passed) == length
    picky = a_pod("picky", affinity=node_affinity(preferred=label_term("zone", "In", "a")))
    assert len(harness.filter(picky).passed) == nodes


def test_a_node_with_hundreds_of_replicas_is_counted():
    harness = EngineHarness(a_node("n", 400), a_pod("many", 398, on="n"))

    assert harness.schedule(a_pod(gpus=2)) == ("n", (398, 399))
