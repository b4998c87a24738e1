"""Topology spread constraints with `DoNotSchedule`, for one pod."""

import pytest
from msgspec.structs import replace

from app.lab.builders import HOST, ZONE, spread_constraint
from extender.model.refusal import Refusal
from tests.support.builders import a_node, a_pod
from tests.support.zones import in_zones, only, refused

WEB = {"app": "web"}
UNLABELLED = {Refusal.NO_SPREAD_LABEL: "bare"}


def web(*nodes, labels=WEB, **changes):
    pods = (a_pod(f"{node}-{n}", on=node, labels=labels) for n, node in enumerate(nodes))
    return [replace(pod, **changes) for pod in pods]


def spreading(labels=WEB, *, more=(), spec=(), **fields):
    constraints = [spread_constraint(ZONE, WEB, **fields), *more]
    return a_pod(labels=labels, topologySpreadConstraints=constraints, **dict(spec))


CASES = {
    "even": (spreading(), web("a1", "b1"), ""),
    "one ahead": (spreading(), web("a1"), "a1 a2"),
    "within a larger skew": (spreading(maxSkew=2), web("a1"), ""),
    "beyond a larger skew": (spreading(maxSkew=2), web("a1", "a2"), "a1 a2"),
    "a pod that does not match adds nothing": (spreading({}), web("a1"), ""),
    "but may not join a zone that is beyond it": (spreading({}), web("a1", "a1"), "a1 a2"),
    "enough domains": (spreading(minDomains=2), web("a1", "b1"), ""),
    "too few domains": (spreading(minDomains=3), web("a1", "b1"), "a1 a2 b1"),
    "terminating pods do not count": (spreading(), web("a1", terminating=True), ""),
    "nor do other namespaces": (spreading(), web("a1", namespace="other"), ""),
    "nor does any pod for an empty selector": (spreading(labelSelector={}), web("a1", "a2"), ""),
    "nor do other values of matchLabelKeys": (
        spreading(WEB | {"revision": "2"}, matchLabelKeys=["revision"]),
        web("a1", labels=WEB | {"revision": "1"}),
        "",
    ),
    "a node that lacks one label is no domain for the other": (
        spreading(more=[spread_constraint(HOST, WEB)]),
        web("a1", "a2", "b1"),
        "a1 a2",
    ),
}


@pytest.mark.parametrize(("pod", "running", "nodes"), CASES.values(), ids=CASES)
def test_no_zone_may_exceed_the_emptiest_by_more_than_the_skew(pod, running, nodes):
    assert refused(in_zones(*running), pod) == UNLABELLED | only(Refusal.TOPOLOGY_SPREAD, nodes)


IN_A = {"nodeSelector": {ZONE: "a"}}
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
POLICIES = {
    "zones that it does not select are left out": (spreading(spec=IN_A), ["a1"], None),
    "unless affinity is ignored": (
        spreading(spec=IN_A, nodeAffinityPolicy="Ignore"),
        ["a1"],
        "a1 a2",
    ),
    "a tainted zone counts": (spreading(), ["a1", "b1"], "a1 a2 b1"),
    "unless taints are honored": (spreading(nodeTaintsPolicy="Honor"), ["a1", "b1"], None),
    "and not tolerated": (
        spreading(spec=TOLERANT, nodeTaintsPolicy="Honor"),
        ["a1", "b1"],
        "a1 a2 b1",
    ),
}


@pytest.mark.parametrize(("pod", "running", "nodes"), POLICIES.values(), ids=POLICIES)
def test_the_node_policies_say_which_zones_count(pod, running, nodes):
    tainted = a_node("c1", labels={ZONE: "c"}, taints=[{"key": "own", "effect": "NoSchedule"}])

    assert refused(in_zones(tainted, *web(*running)), pod).get(Refusal.TOPOLOGY_SPREAD) == nodes


def test_a_soft_constraint_refuses_no_node():
    assert refused(in_zones(*web("a1", "a1")), spreading(whenUnsatisfiable="ScheduleAnyway")) == {}
