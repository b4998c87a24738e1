"""Snapshots and config files, as people bring them."""

import json
from pathlib import Path

import pytest
import yaml

from app.errors import UserError
from app.files import parse_documents
from app.runtime.runtime import Runtime
from app.settings import Settings, load_settings
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest, policy_manifest
from app.snapshot.backend import SnapshotBackend
from tests.support.workloads import an_object, reference_to

NODE, POD = json.loads(
    json.dumps(
        [
            node_manifest("n", 4, topology=bridged_pairs(4), labels={"spot": "no"}),
            pod_manifest("p", 2, nodeName="n", priority=5, gang=("job", 1)),
        ]
    )
)
LIST = {"apiVersion": "v1", "kind": "List", "items": [NODE, POD]}


def typed_list(item):
    return {"kind": f"{item['kind']}List", "items": [item | {"kind": None}]}


def loaded(tmp_path, content):
    path = tmp_path / "snapshot"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    runtime = Runtime(Settings())
    SnapshotBackend(runtime, path)
    return runtime.scheduler._state.index.nodes, runtime.scheduler._state.index.allocations


FORMS = {
    "YAML": yaml.safe_dump(LIST),
    "YAML documents": yaml.safe_dump_all([POD, NODE]),
    "YAML without quotes": yaml.safe_dump(LIST).replace("'", ""),
    "YAML in flow style": yaml.safe_dump(LIST, default_flow_style=True),
    "CRLF": yaml.safe_dump(LIST).replace("\n", "\r\n"),
    "byte order mark": json.dumps(LIST).encode("utf-8-sig"),
    "PowerShell's UTF-16": json.dumps(LIST, indent=4).encode("utf-16"),
    "YAML in UTF-16": yaml.safe_dump(LIST).encode("utf-16"),
    "big-endian UTF-16": f"\ufeff{json.dumps(LIST)}".encode("utf-16-be"),
    "JSON between YAML's separators": f"{json.dumps(NODE)}\n---\n{json.dumps(POD)}",
    "JSON with a comment": json.dumps(LIST) + "\n# saved by hand",
    "JSON with a trailing comma": json.dumps(LIST)[:-1] + ",\n}",
    "two API lists in a row": json.dumps(typed_list(NODE)) + "\n" + json.dumps(typed_list(POD)),
    "other kinds among them": json.dumps([{"kind": "Service"}, NODE, POD]),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS.keys())
def test_a_snapshot_reads_the_same_in_any_form(tmp_path, content):
    nodes, allocations = loaded(tmp_path, content)

    assert (nodes, allocations) == loaded(tmp_path, json.dumps(LIST))
    assert (nodes["n"].labels["spot"], allocations["default.p"].pod.priority) == ("no", 5)


def test_a_snapshots_workloads_give_its_pods_their_gangs(tmp_path, caplog):
    roles = {"pytorchReplicaSpecs": {"Worker": {"replicas": 3}}}
    job = an_object("kubeflow.org/v1", "PyTorchJob", "train", roles)
    pod = pod_manifest("p", nodeName="n")
    pod["metadata"]["ownerReferences"] = reference_to(job)

    whole, without = (
        loaded(tmp_path, yaml.safe_dump_all(items))[1]["default.p"].pod
        for items in ([pod, NODE, job], [pod, NODE])
    )

    assert (whole.gang.name, whole.gang.size) == ("default/PyTorchJob/train", 3)
    assert (without.gang, without.error) == (None, "")
    assert [record.kinds for record in caplog.records] == [["PyTorchJob.kubeflow.org"]]


def test_a_snapshots_policies_are_read_and_an_error_in_one_is_logged(tmp_path, caplog):
    loaded(tmp_path, json.dumps([NODE, policy_manifest("p", dontshedule=[])]))

    assert [(each.policy, each.reason) for each in caplog.records] == [
        ("default/p", "PolicyInvalid")
    ]


def test_skipped_kinds_are_named_as_one_may_be_a_typo(tmp_path, caplog):
    loaded(tmp_path, json.dumps([NODE, POD | {"kind": "Pods"}]))

    assert [record.kinds for record in caplog.records] == [{"Pods": 1}]


BAD_SNAPSHOTS = {
    "empty": ("", "has no nodes"),
    "cut off": (json.dumps(LIST)[:-40], "not valid JSON: .* line 1"),
    "bad YAML": ("items:\n\t- a", "not valid YAML: .* line 2"),
    "a table": ("NAME STATUS\nn Ready", "where an object should be"),
    "binary": (b"\x1f\x8b\x08\xff", "not UTF-8 or UTF-16"),
    "a node twice": (json.dumps([NODE, NODE]), "Node n appears twice"),
    "no name": (json.dumps([{"kind": "Node"}]), "has no metadata.name"),
    "bottomless": ("a: " + "[" * 500, "nested too deeply"),
    "a list inside itself": ("&a [*a]", "nested too deeply"),
}


@pytest.mark.parametrize(("content", "cause"), BAD_SNAPSHOTS.values(), ids=BAD_SNAPSHOTS.keys())
def test_a_bad_snapshot_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        loaded(tmp_path, content)


def settings_from(tmp_path, text):
    (tmp_path / "berth.yaml").write_text(text)
    return load_settings(tmp_path / "berth.yaml")


def test_settings_left_out_or_empty_keep_their_defaults(tmp_path):
    settings = settings_from(tmp_path, "holdSeconds: 5\nlogLevel:\ntelemetry:\n  signals:\n")

    assert settings == Settings(holdSeconds=5)
    assert settings_from(tmp_path, "# nothing yet\n") == Settings()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hold_seconds: 5", r"berth.yaml: unknown key hold_seconds \(did you mean holdSeconds"),
        ("shortlist: 0", "shortlist: should be greater than or equal to 1"),
        ("schedulerNames: berth", "schedulerNames: should be a list"),
        ("holdSeconds: 30s", "holdSeconds: should be a valid number"),
        ("ungatedBacklog: true", "ungatedBacklog: should be a valid integer"),
        ("schedulerNames: []", "schedulerNames: should be one or more distinct names"),
        ("schedulerNames: [a, a]", "schedulerNames: should be one or more distinct names"),
        ("workloadKinds: [{kind: Run}]", "workloadKinds.0.group is missing"),
        ("workloadKinds: [{group: a, kind: B, role: c}]", "did you mean roles"),
        ("workloadKinds: [{group: a, kind: B, minMember: [.spec.n]}]", "such as spec.workers"),
        ("workloadKinds: [{group: a, kind: B}, {group: a, kind: B}]", "name each kind once"),
        ("telemetry: {gpuHealth: {enable: true}}", "gpuHealth.enable .did you mean enabled"),
        ("telemetry: {gpuHealth: true}", "telemetry.gpuHealth: should be a mapping"),
        ("telemetry: {signals: {a.b: {query: x}}}", "signals.a.b: should be a name of letters"),
        ("telemetry: {signals: {s: {querry: x}}}", "did you mean query"),
        ("telemetry: {signals: {s: {}}}", "signals.s: should have either query"),
        ("telemetry: {signals: {s: {combine: [{metricname: s}]}}}", "may not combine the golden"),
        ("telemetry: {signals: {s: {combine: [{metricName: x}]}}}", "did you mean metricname"),
        ("telemetry: {signals: {s: {combine: [{metricname: x, range: [9, 1]}]}}}", "set invert"),
        ("telemetry: {signals: {s: {query: x, ageOf: 'sum(x)'}}}", "ageOf: should be a bare"),
        ("telemetry: {trustedNamespaces: [team-*]}", "should be whole names"),
        ("telemetry: {pollSeconds: 200}", "maxAgeSeconds should be above pollSeconds"),
        ("colocation: {enable: true}", "did you mean enabled"),
        ("colocation: {pools: [{risk: 0.1}]}", "pools.0.nodeSelector is missing"),
        ("colocation: {pools: [{nodeSelector: {}, risk: 2}]}", "risk: should be less than"),
        (
            "colocation: {pools: [{nodeSelector: {}, cpu: {lendPct: 9}}]}",
            "did you mean lendPercent",
        ),
        ("colocation: {pools: [{nodeSelector: {}, cpu: {lendPercent: 70}}]}", "only to be evicted"),
        ("colocation: {pools: [{nodeSelector: {}, cpu: {hotPercent: 0.6}}]}", "equal to 1"),
        ("colocation: {queries: {nodeCPU: x}}", "did you mean nodeCpu"),
        ("colocation: {pollSeconds: 200}", "maxAgeSeconds should be above pollSeconds"),
        ("- a", "one mapping of settings"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        settings_from(tmp_path, text)


@pytest.mark.parametrize("value", ["10.0.0.1", "2024-01-01", "12:30", "007", "1e", "trueish"])
def test_a_bare_value_in_braces_stays_text(value):
    assert parse_documents(Path("file"), f'{{"a": {value}}}') == [{"a": value}]


def test_braces_may_hold_what_only_yaml_allows():
    assert parse_documents(Path("file"), '{1: 2, "tab": "a\tb"}') == [{"1": "2", "tab": "a\tb"}]


def test_json_that_is_cut_off_within_a_word_is_reported_as_json():
    with pytest.raises(UserError, match="Expecting value: line 1 column 7"):
        parse_documents(Path("file"), '{"a": tr')
