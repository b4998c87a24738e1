"""Required pod affinity and anti-affinity, for one pod."""

import pytest
from msgspec.structs import replace

from app.lab.builders import HOST, ZONE, affinity_term, apart, near
from extender.engine import events
from extender.model.refusal import Refusal
from tests.support.builders import a_pod
from tests.support.zones import ALL, in_zones, only, refused

DB, WEB, FAST = {"app": "db"}, {"app": "web"}, {"disk": "fast"}
DB_ZONE, DB_HOST = affinity_term(ZONE, DB), affinity_term(HOST, DB)


def db(node, labels=DB, **changes):
    return replace(a_pod(f"db-{node}", on=node, labels=labels), **changes)


AFFINITY = {
    "the zone of a match": ([DB_ZONE], [db("a1")], "b1 bare"),
    "the host of a match": ([DB_HOST], [db("a1"), db("bare")], "a2 b1"),
    "no match": ([DB_ZONE], [db("a1", WEB)], ALL),
    "a match in no zone": ([DB_ZONE], [db("bare")], ALL),
    "a match in another namespace": ([DB_ZONE], [db("a1", namespace="other")], ALL),
    "a terminating match counts": ([DB_ZONE], [db("b1", terminating=True)], "a1 a2 bare"),
    "one pod must match all terms": (
        [DB_ZONE, affinity_term(HOST, FAST)],
        [db("a1"), db("a2", FAST), db("b1", DB | FAST)],
        "a1 a2 bare",
    ),
}


@pytest.mark.parametrize(("terms", "running", "nodes"), AFFINITY.values(), ids=AFFINITY)
def test_affinity_needs_a_match_in_each_domain(terms, running, nodes):
    pod = a_pod(affinity=near(*terms))

    assert refused(in_zones(*running), pod) == {Refusal.POD_AFFINITY: nodes}


SELF_AFFINITY = {
    "the first may go to any zone": ([], "bare"),
    "the second follows it": ([db("b1")], "a1 a2 bare"),
    "one in no zone is not followed": ([db("bare")], "bare"),
}


@pytest.mark.parametrize(("running", "nodes"), SELF_AFFINITY.values(), ids=SELF_AFFINITY)
def test_a_pod_may_have_affinity_to_its_like(running, nodes):
    pod = a_pod(labels=DB, affinity=near(DB_ZONE))

    assert refused(in_zones(*running), pod) == {Refusal.POD_AFFINITY: nodes}


ANTI_AFFINITY = {
    "the zone": ([DB_ZONE], "a1", "a1 a2"),
    "the host": ([DB_HOST], "a1", "a1"),
    "nodes without the label are no domain": ([DB_ZONE], "bare", ""),
    "each term counts alone": ([affinity_term(ZONE, WEB), DB_HOST], "a2", "a2"),
    "another label": ([affinity_term(ZONE, WEB)], "a1", ""),
}


@pytest.mark.parametrize(("terms", "on", "nodes"), ANTI_AFFINITY.values(), ids=ANTI_AFFINITY)
@pytest.mark.parametrize("terminating", [False, True])
def test_anti_affinity_holds_in_both_directions(terms, on, nodes, terminating):
    shunned = in_zones(db(on, terminating=terminating))
    shunning = in_zones(
        replace(a_pod("old", on=on, affinity=apart(*terms)), terminating=terminating)
    )

    assert refused(shunned, a_pod(affinity=apart(*terms))) == only(Refusal.ANTI_AFFINITY, nodes)
    assert refused(shunning, a_pod(labels=DB)) == only(Refusal.EXISTING_ANTI_AFFINITY, nodes)


def test_a_namespace_selector_follows_the_namespaces_labels():
    term = affinity_term(HOST, DB, namespaceSelector={"matchLabels": {"stage": "live"}})
    harness, pod = in_zones(db("a1", namespace="other")), a_pod(affinity=apart(term))
    assert refused(harness, pod) == {}

    events.put_namespace(harness.state, "other", {"stage": "live"})

    assert refused(harness, pod) == {Refusal.ANTI_AFFINITY: "a1"}


def test_a_hold_counts_like_a_bound_pod():
    harness = in_zones()

    harness.filter(a_pod("held", labels=DB), ["b1"])

    assert refused(harness, a_pod(affinity=apart(DB_HOST))) == {Refusal.ANTI_AFFINITY: "b1"}
