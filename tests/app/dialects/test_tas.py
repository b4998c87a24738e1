"""TASPolicies, the labels on nodes, and the names by which a series knows its node."""

import pytest
from msgspec import convert
from msgspec.structs import replace

from app.dialects.decoding.objects import Metadata
from app.dialects.promql import series_named, signals_in
from app.dialects.schedulers.tas_labels import label_patch
from app.metrics_sources.node_lookup import NodeLookup, SeriesLabels
from app.settings.telemetry import TelemetrySettings
from app.simulate.builders import pod_manifest, policy_manifest
from tests.support.builders import a_node, read_pod
from tests.support.telemetry import a_policy, evicting, read, rule

GOOD = rule("x", ">", 5)
ERRORS = {
    "an unknown strategy": ({"dontshedule": [GOOD]}, "strategy dontshedule: there is no such"),
    "PromQL for a name": ({"deschedule": [rule("up{a='b'} or x", ">")]}, "use letters, digits"),
    "a name with a line break": ({"deschedule": [rule("a\nb", ">")]}, "use letters, digits"),
    "no name": ({"deschedule": [{"operator": "Equals"}]}, "metricname is ''"),
    "camel case": ({"deschedule": [{"metricName": "x"}]}, "metricName is no field here"),
    "no operator": ({"deschedule": [{"metricname": "x"}]}, "use LessThan or GreaterThan or Eq"),
    "a word for a target": ({"deschedule": [rule("x", ">", "NaN")]}, "target is 'NaN'"),
    "no rules": ({"deschedule": {}}, "rules must be a list"),
    "too many rules": ({"deschedule": [GOOD] * 33}, "at most 32"),
    "a text for a rule": ({"deschedule": ["x > 5"]}, "must be a mapping"),
    "hysteresis upside down": ({"deschedule": [GOOD | {"clearTarget": 6}]}, "at or below its"),
    "hysteresis on Equals": ({"deschedule": [rule("x", "=", clearTarget=0)]}, "is Equals"),
    "a time with no unit": ({"deschedule": [GOOD | {"holdTime": 30}]}, "use a duration"),
    "half a node": ({"deschedule": {"rules": [], "maxNodes": 0.5}}, "whole number"),
    "evict in the wrong place": ({"labeling": {"rules": [], "evict": True}}, "evict is no field"),
    "a label with two =": ({"labeling": [GOOD | {"labels": ["a=b=c"]}]}, "is not a label"),
    "a label with a prefix": ({"labeling": [GOOD | {"labels": ["a/b=c"]}]}, "is not a label"),
    "no labels": ({"labeling": [GOOD]}, "from 1 to 32 labels"),
    "evicting by the fleet's range": (
        {"deschedule": evicting(rule("relative", ">"))},
        "the signal relative needs a range",
    ),
    "a negative cost": ({"scheduleonmetric": [GOOD | {"podCost": -1}]}, "podCost must be"),
    "no lifetime": ({"maxAge": "0s"}, "maxAge must be above 0"),
    "a third choice": ({"onUnknown": "Evict"}, "use Pass or Block"),
}


OPENED = TelemetrySettings(
    trustedNamespaces=["ops"],
    allowedMetrics=["x", "node_*"],
    signals={"busy": {"query": "up"}, "stress": {"combine": [{"metricname": "part"}]}},
)
READS = {
    "a listed name": ("team", "x", True),
    "a pattern": ("team", "node_load1", True),
    "a signal": ("team", "busy", True),
    "a golden signal": ("team", "stress", True),
    "GPU health": ("team", "berth_gpu_xid", True),
    "anything, if it is trusted": ("ops", "revenue", True),
    "another series": ("team", "revenue", False),
    "a longer name": ("team", "xx", False),
    "another case": ("team", "X", False),
    "a name without the pattern's prefix": ("team", "load1", False),
    "a part of a golden signal": ("team", "part", False),
}


@pytest.mark.parametrize(("namespace", "metric", "is_open"), READS.values(), ids=READS.keys())
def test_a_policy_reads_only_the_metrics_that_are_open_to_it(namespace, metric, is_open):
    rules = [rule(metric, ">", labels=["a=b"])]
    strategies = ("dontschedule", "scheduleonmetric", "deschedule", "labeling")

    policy = read(policy_manifest("p", namespace, **dict.fromkeys(strategies, rules)), OPENED)

    assert len(policy.rules) == (4 if is_open else 0)
    assert ("telemetry.allowedMetrics" in policy.error) != is_open


def test_a_closed_metric_turns_off_its_whole_strategy_and_no_other():
    both = evicting(GOOD, rule("revenue", ">"), logicalOperator="allOf")

    policy = read(policy_manifest("p", dontschedule=[GOOD], deschedule=both), OPENED)

    assert (len(policy.blocking.rules), policy.draining.rules, policy.evicts) == (1, (), False)


@pytest.mark.parametrize(("given", "words"), ERRORS.values(), ids=ERRORS.keys())
def test_a_part_that_cannot_be_used_is_named_and_the_rest_still_holds(given, words):
    policy = read(policy_manifest("p", dontschedule=[GOOD], **given))

    assert words in policy.error
    assert replace(policy, error="") == a_policy(dontschedule=[GOOD])


def test_a_name_too_long_for_a_label_matters_only_where_it_would_become_one():
    trusted, other = (read(policy_manifest("p" * 64, n, deschedule=[GOOD])) for n in ("ops", "x"))

    assert ("63 characters" in trusted.error, other.error) == (True, "")


def test_the_label_names_a_policy_of_the_pods_own_namespace_and_brings_it_to_berth():
    manifest = pod_manifest("p", 0, labels={"telemetry-policy": "cool"})
    manifest["spec"]["containers"][0]["resources"]["limits"]["telemetry/scheduling"] = 1
    manifest["metadata"]["namespace"] = "team"

    pod = read_pod(manifest)

    assert (pod.shape.policy, pod.managed) == ("team/cool", True)
    assert "telemetry/scheduling" not in dict(pod.shape.requests)


def test_a_metrics_name_is_only_ever_a_quoted_string():
    assert [each.values for each in series_named('a-b"} or {x="')] == [
        r'{__name__="a-b\"} or {x=\""}',
        r'{__name__="node_a-b\"} or {x=\""}',
    ]


@pytest.mark.parametrize(
    ("signal", "dated_by"),
    [
        ({"query": 'x{job="a"}\n'}, 'timestamp(x{job="a"})'),
        ({"query": "rate(x[1m])", "ageOf": "x"}, "timestamp(x)"),
        ({"query": "rate(x[1m])"}, None),
    ],
)
def test_a_signal_is_as_old_as_the_series_that_it_names(signal, dated_by):
    ages = signals_in(TelemetrySettings(signals={"s": signal}))["s"].ages

    assert dated_by in ages if dated_by else not ages


NAMES = {
    "node": ({"node": "a", "instance": "b"}, "a"),
    "DCGM's old label": ({"Hostname": "a", "instance": "10.0.0.2:9400"}, "a"),
    "DCGM's new label": ({"hostname": "A"}, "a"),
    "an instance with a port": ({"instance": "a:9100"}, "a"),
    "an address": ({"instance": "10.0.0.2:9100"}, "b"),
    "an IPv6 address": ({"instance": "[fd00::2]:9100"}, "b"),
    "one with no port": ({"instance": "fd00::2"}, "b"),
    "an exporter's pod for a hostname": ({"Hostname": "dcgm-x7", "instance": "b"}, "b"),
    "a NUMA zone in node": ({"node": "0", "instance": "a"}, "a"),
    "a node that has gone, seen from another": ({"node": "gone", "instance": "a"}, ""),
    "an address that two have": ({"instance": "172.17.0.1:9100"}, ""),
    "none": ({}, ""),
}


@pytest.mark.parametrize(("labels", "node"), NAMES.values(), ids=NAMES.keys())
def test_a_series_finds_its_node(labels, node):
    addresses = {"a": ("172.17.0.1",), "b": ("10.0.0.2", "172.17.0.1", "fd00::2")}
    nodes = {name: replace(a_node(name), addresses=own) for name, own in addresses.items()}

    assert NodeLookup(nodes).node_of(convert(labels, SeriesLabels)) == node


MARK, KEY = {"p": "violating"}, "telemetry.aware.scheduling.p/k"
BOTH = {"p": a_policy(deschedule=[GOOD], labeling=[GOOD | {"labels": ["k=v"]}])}
PATCHES = {
    "nothing to do": (MARK, "p", MARK, BOTH, None),
    "a new label": ({"zone": "z"}, "", MARK | {KEY: ""}, BOTH, (MARK | {KEY: ""}, f"p,{KEY}")),
    "recovery": (MARK, "p", {}, BOTH, ({"p": None}, None)),
    "what TAS left": (MARK | {KEY: "v"}, "", {}, BOTH, ({"p": None, KEY: None}, None)),
    "a policy that has gone": (MARK | {"q": "violating"}, "p", {}, {}, ({"p": None}, None)),
    "another tool's policy": (MARK | {KEY: "v"}, "", {}, {}, None),
    "somebody else's label of that name": ({"p": "rack-1"}, "", MARK, BOTH, None),
    "one that has been taken over": ({"p": "rack-1"}, "p", {}, BOTH, ({}, None)),
}


@pytest.mark.parametrize(
    ("labels", "recorded", "wanted", "judged", "expected"), PATCHES.values(), ids=PATCHES.keys()
)
def test_only_the_policies_own_labels_are_touched(labels, recorded, wanted, judged, expected):
    node = Metadata(labels=labels, annotations={"berth.dev/telemetry-labels": recorded})

    patch = label_patch(node, wanted, judged, ())

    changes = patch and (patch["metadata"]["labels"], *patch["metadata"]["annotations"].values())
    assert changes == expected


def test_a_policy_that_awaits_its_first_readings_keeps_its_labels():
    node = Metadata(
        labels=MARK | {KEY: "v"}, annotations={"berth.dev/telemetry-labels": f"p,{KEY}"}
    )

    assert label_patch(node, {}, {}, {"p"}) is None


def test_a_bad_max_age_leaves_on_unknown_in_force():
    policy = read(policy_manifest("p", maxAge="0", onUnknown="Block"))

    assert (policy.error, policy.unknown_blocks) == ("spec: maxAge must be above 0", True)
