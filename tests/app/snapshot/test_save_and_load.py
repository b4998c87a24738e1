import json

import pytest
import yaml

from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import WorkloadObject
from app.dialects.workloads.grouper import Grouper
from app.errors import UserError
from app.lab.demo.workloads import SNAPSHOT
from app.simulate.builders import node_manifest, pod_manifest, policy_manifest
from app.snapshot.redaction import redacted
from tests.support.dra import claim, exactly
from tests.support.grouper_cases import GROUPS, TOPOLOGY_REQUESTS
from tests.support.in_process import InProcessBerth, run_command
from tests.support.snapshots import SECRET, VERSION_1, answers, busy_berth
from tests.support.telemetry import rule
from tests.support.workloads import GrouperHarness, an_object


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return busy_berth(tmp_path_factory.mktemp("busy") / "cluster.json")


def in_short(found):
    return {name: (each["state"], each["cause"]) for name, each in found.items() if "state" in each}


STATES = {
    "batch": ("waiting", "not_enough_lent"),
    "bound": ("placed", None),
    "held": ("starting", None),
    "loan": ("evicted", None),
    "owed": ("waiting", "victims_leaving"),
    "resting": ("waiting", "backed_off"),
    "sharer": ("placed", None),
    "train-0": ("waiting", "gang_does_not_fit"),
    "train-1": ("waiting", "gang_does_not_fit"),
    "watched": ("waiting", "policy_violated"),
    "train": ("waiting", "gang_does_not_fit"),
    "dry run": ("waiting", "held"),
}


def test_a_snapshot_and_a_snapshot_of_that_give_the_same_answers(original):
    expected, copy = answers(original), original.saved()

    assert in_short(expected) == STATES
    assert answers(copy) == expected
    assert answers(copy.saved()) == expected


def test_a_metric_that_was_closed_to_a_policy_stays_closed(tmp_path):
    policy = policy_manifest("p", dontschedule=[rule("heat", ">")])

    saved = InProcessBerth(tmp_path / "cluster.json", node_manifest("n"), policy).saved()

    assert "allowedMetrics" in saved.state.telemetry.policy_states["default/p"].policy.error


@pytest.mark.parametrize(("scheduler", "cause"), [("default-scheduler", "held"), ("berth", None)])
def test_room_stays_held_for_another_schedulers_nominee(tmp_path, scheduler, cause):
    nominee = pod_manifest("theirs", 8, schedulerName=scheduler)
    nominee["status"] = {"nominatedNodeName": "n"}
    berth = InProcessBerth(tmp_path / "cluster.json", node_manifest("n"), nominee)

    for each in (berth, berth.saved()):
        answer = each.dry_run(pod_manifest("ours"))
        assert answer["cause"] == cause
        assert ("is held for default/theirs" in answer["answer"]) == bool(cause)


def test_version_1_still_opens_whole():
    found = answers(InProcessBerth(VERSION_1))

    assert in_short(found) == STATES
    assert "heat is 75" in found["watched"]["answer"]
    assert "has 50 left to lend" in found["batch"]["answer"]
    assert "owed to pod default/owed" in found["loan"]["answer"]
    assert "only node that fitted" in found["bound"]["answer"]
    assert found["status"]["at"] == "2026-12-27T12:00:00Z"


def test_it_has_no_environment_command_or_secret(original):
    text = original.saved().path.read_text()

    assert SECRET in original.path.read_text()
    assert not [word for word in (SECRET, "TOKEN", '"env"', '"command"', '"image"') if word in text]


def reduced(item):
    return redacted(
        item["apiVersion"], item["kind"], convert(item, WorkloadObject), Grouper().workload_kinds
    )


@pytest.mark.parametrize(
    "item",
    [
        an_object("ray.io/v1", "RayJob", "j", {"entrypoint": SECRET, "runtimeEnvYAML": SECRET}),
        an_object(
            "ray.io/v1",
            "RayCluster",
            "j",
            {"headGroupSpec": {"rayStartParams": {"redis-password": SECRET}}},
        ),
        an_object(
            "argoproj.io/v1", "Workflow", "j", {"templates": [{"script": {"source": SECRET}}]}
        ),
        an_object(
            "sparkoperator.k8s.io/v1",
            "SparkApplication",
            "j",
            {"executor": {"envVars": {SECRET: 1}}},
        ),
        an_object("batch/v1", "Job", "j", {}, annotations={"example.com/token": SECRET}),
        claim("c", exactly()) | {"spec": {"devices": {"config": [{"opaque": SECRET}]}}},
    ],
    ids=lambda item: item["kind"],
)
def test_nor_has_any_other_kind(item):
    assert SECRET not in json.dumps(reduced(item))


def test_what_is_left_of_workloads_gives_the_same_gangs():
    for name, (items, details, _) in (GROUPS | TOPOLOGY_REQUESTS).items():
        left = [item | reduced(item) for item in items]
        assert GrouperHarness(*left).pod(**details) == GrouperHarness(*items).pod(**details), name


def test_the_commands_read_it_also_as_yaml_and_with_a_node_added(original, tmp_path):
    saved, edited = original.saved().path, tmp_path / "edited.yaml"
    document = json.loads(saved.read_text())
    document["items"] += [node_manifest(f"new-{n}") for n in range(2)]
    edited.write_text(yaml.safe_dump(document))

    before, after = (
        json.loads(run_command("explain", "job/train", "--json", "--snapshot", each))
        for each in (saved, edited)
    )

    assert before == original.explain("train", limit=5)
    assert (after["state"], [each["node"] for each in after["where"]]) == (
        "starting",
        ["new-0", "new-1"],
    )


def test_a_day_is_the_same_from_it_as_from_kubectls_file(tmp_path):
    demo = SNAPSHOT
    run_command("snapshot", tmp_path / "saved.json", "--snapshot", demo)
    (tmp_path / "same.yaml").write_text("shortlist: 16")
    options = ["--hours=1", "--json", f"--config={tmp_path}/same.yaml"]

    days = [
        run_command("simulate", "day", "--snapshot", each, *options)
        for each in (demo, tmp_path / "saved.json")
    ]

    assert json.loads(days[0]) == json.loads(days[1])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "has version 2, and this Berth reads 1; upgrade Berth"),
        (
            {"error": "Berth cannot list Pod"},
            "is incomplete, as saving it failed: Berth cannot list",
        ),
        ({"memory": {"takenAt": "noon"}}, r"its memory cannot be read: .*takenAt"),
        (
            {"memory": {"takenAt": 1, "binding": [{"pod": "held", "node": "hgx", "state": "x"}]}},
            "cannot be used",
        ),
        ({"settings": {"holdSecond": 1}}, "the settings in .*did you mean holdSeconds"),
    ],
)
def test_a_damaged_or_newer_one_is_refused_by_name(tmp_path, change, words):
    (tmp_path / "file").write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))

    with pytest.raises(UserError, match=words):
        InProcessBerth(tmp_path / "file")
