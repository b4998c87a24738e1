"""Reading a pod's affinity, anti-affinity and topology spread."""

import pytest

from app.lab.builders import HOST, ZONE, affinity_term, apart, near, spread_constraint
from app.simulate.builders import pod_manifest
from tests.support.builders import a_pod, read_pod

DB = {"app": "db"}
NAMESPACES = {"default": {}, "live": {"stage": "live"}, "test": {"stage": "test"}}
LIVE = {"matchLabels": {"stage": "live"}}
NOT_LIVE = {"matchExpressions": [{"key": "stage", "operator": "NotIn", "values": ["live"]}]}


def selector_of(term, labels=None, **metadata):
    manifest = pod_manifest("pod", labels=labels, affinity=apart(term))
    manifest["metadata"] |= metadata
    return read_pod(manifest).inter_pod.anti_affinity[0].selector


SCOPES = {
    "its own": ({}, "default"),
    "listed": ({"namespaces": ["live", "test"]}, "live test"),
    "all": ({"namespaceSelector": {}}, "default live test"),
    "by labels": ({"namespaceSelector": LIVE}, "live"),
    "by the lack of labels": ({"namespaceSelector": NOT_LIVE}, "default test"),
    "listed or selected": ({"namespaces": ["test"], "namespaceSelector": LIVE}, "live test"),
    "an empty selector of pods": ({"labelSelector": {}}, "default"),
    "no selector of pods": ({"labelSelector": None, "namespaceSelector": {}}, ""),
}


@pytest.mark.parametrize(("fields", "covered"), SCOPES.values(), ids=SCOPES)
def test_whose_namespaces_a_term_covers(fields, covered):
    selector = selector_of(affinity_term(HOST, DB, **fields))

    assert [
        name for name in NAMESPACES if selector.matches(name, DB, NAMESPACES)
    ] == covered.split()


def test_a_namespace_that_is_not_known_yet_has_its_name_as_a_label():
    by_name = {"matchLabels": {"kubernetes.io/metadata.name": "new"}}

    assert selector_of(affinity_term(HOST, DB, namespaceSelector=by_name)).matches("new", DB, {})


MATCH, MISMATCH = {"matchLabelKeys": ["revision"]}, {"mismatchLabelKeys": ["revision"]}
MERGED = {"matchExpressions": [{"key": "revision", "operator": "In", "values": ["2"]}]}
STORED = {"resourceVersion": "7"}
LABEL_KEYS = {
    "match": (MATCH, {"revision": "1"}, {}, "1"),
    "mismatch": (MISMATCH, {"revision": "1"}, {}, "2"),
    "a label that the pod lacks": (MATCH, {}, {}, "1 2"),
    "a label that changed after the API server merged it": (
        MATCH | {"labelSelector": MERGED},
        {"revision": "1"},
        STORED,
        "2",
    ),
    "a label that was added after the pod was stored": (MATCH, {"revision": "1"}, STORED, "1 2"),
}


@pytest.mark.parametrize(
    ("fields", "labels", "metadata", "revisions"), LABEL_KEYS.values(), ids=LABEL_KEYS
)
def test_label_keys_take_the_values_that_the_pod_was_created_with(
    fields, labels, metadata, revisions
):
    selector = selector_of(affinity_term(HOST, DB, **fields), labels, **metadata)

    matched = [each for each in "12" if selector.matches("default", DB | {"revision": each}, {})]
    assert matched == revisions.split()


SPREAD = {
    "the defaults": ({}, (1, 1, True, False)),
    "all stated": (
        {
            "maxSkew": 2,
            "minDomains": 3,
            "nodeAffinityPolicy": "Ignore",
            "nodeTaintsPolicy": "Honor",
        },
        (2, 3, False, True),
    ),
    "numbers out of range": ({"maxSkew": 0, "minDomains": -1}, (1, 1, True, False)),
}


@pytest.mark.parametrize(("fields", "expected"), SPREAD.values(), ids=SPREAD)
def test_the_fields_of_a_spread_constraint(fields, expected):
    pod = a_pod(topologySpreadConstraints=[spread_constraint(ZONE, DB, **fields)])

    [read] = pod.inter_pod.spread
    assert (read.max_skew, read.min_domains, read.honors_affinity, read.honors_taints) == expected


def test_preferences_are_no_constraints():
    term = affinity_term(ZONE, DB)
    soft = spread_constraint(HOST, DB, whenUnsatisfiable="ScheduleAnyway")

    pod = a_pod(
        affinity=near(term, weight=5) | apart(term, weight=7), topologySpreadConstraints=[soft]
    )

    assert pod.inter_pod is None
    assert [each.weight for each in pod.shape.preferences.terms] == [5, -7]
    assert [each.level for each in pod.shape.preferences.spread] == [HOST]
