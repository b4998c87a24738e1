"""`berth jobs` and `berth usage`, and the figures that `/status` gives of jobs and nodes."""

import csv
import json
import re
import time

import pytest

from app.cli.jobs import _changed
from app.dialects.decoding.times import timestamp
from app.errors import UserError
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from tests.support.builders import share
from tests.support.in_process import InProcessBerth, run_command
from tests.support.manifest_cluster import QUEUE
from tests.support.workloads import an_object, reference_to

USER, HOUR = "berth.dev/user", 3600
FORMULA, ESCAPED = "=1+1", "eve\x1b[2J"
NOON = int(time.time()) // 86400 * 86400 - 12 * HOUR
"""Yesterday's, at which the last pod ended."""


def pod(name, gpus, queue, user="", *, hours=0, owner=None, namespace="default", **details):
    """A pod that had run for so many hours at noon or, with none, that waits."""
    annotations = ({USER: user} if user else {}) | details.pop("annotations", {})
    details |= {"nodeName": "a"} if hours else {}
    made = pod_manifest(name, gpus, labels={QUEUE: queue}, annotations=annotations, **details)
    began = timestamp(NOON - hours * HOUR)
    made["metadata"] |= {"namespace": namespace, "uid": name, "creationTimestamp": began}
    made["metadata"]["ownerReferences"] = reference_to(owner) if owner else []
    return made | {"status": {"phase": "Running", "startTime": began} if hours else {}}


def ended(made, phase):
    state = {"terminated": {"exitCode": 0, "finishedAt": timestamp(NOON)}}
    made["status"] |= {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}
    return made


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    own = {"annotations": {USER: "ann"}, "labels": {"project": "llm"}, "uid": "train"}
    train = an_object("batch/v1", "Job", "train", {"parallelism": 2}, **own)
    items = [
        *(node_manifest("a"), queue_manifest("top", 4), train),
        *(queue_manifest(name, 2, parent="top") for name in ("vision", "speech")),
        *(pod(f"train-{n}", 2, "vision", hours=2, owner=train) for n in range(2)),
        pod("notebook", 0, "speech", FORMULA, hours=4, annotations=share(0.5)),
        pod("huge", 16, "speech", "bo"),
        pod("held", 1, "speech", ESCAPED, annotations={"berth.dev/paused": "true"}),
        ended(pod("old", 1, "speech", "bo", hours=1, namespace="lab"), "Failed"),
    ]
    (path := tmp_path_factory.mktemp("jobs") / "cluster.json").write_text(json.dumps(items))
    return f"--snapshot={path}"


def test_jobs_are_listed_as_kubectl_lists_objects(cluster):
    lines = [re.split("  +", line) for line in run_command("jobs", cluster).splitlines()]

    assert [line[:6] for line in lines] == [
        ["NAME", "QUEUE", "USER", "GPUS", "STATE", "FOR"],
        ["pod/huge", "speech", "bo", "16", "waiting", "0 s"],
        ["pod/held", "speech", "eve [2J", "1", "paused", "0 s"],
        ["job/train", "vision", "ann", "4", "running", "2 h"],
        ["pod/notebook", "speech", FORMULA, "0.5", "running", "4 h"],
    ]
    assert "the largest node has 8" in lines[1][6]
    assert run_command("jobs", "train", "-o", "wide", cluster).split()[-3:] == ["2/2", "0", "a"]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["-l", "project=llm"], "job/train"),
        (["-l", f"{QUEUE}=speech,!project", "--state=Running"], "pod/notebook"),
        (["--queue=top", "--user=bo"], "pod/huge"),
        (["--queue=vision"], "job/train"),
        (["train-1"], "job/train"),
        (["lab/po/old", "--state=running"], ""),
        (["default/jobs/train", "-A"], "job/train"),
        (["deploy/train"], ""),
        (["-n", "nowhere"], ""),
    ],
)
def test_jobs_can_be_picked(cluster, options, names):
    assert run_command("jobs", "-o", "name", *options, cluster).split() == names.split()


def test_a_watch_prints_what_changed_and_what_has_gone_but_not_the_clocks():
    def row(name, **changes):
        plain = {"namespace": "n", "kind": "Job", "state": "waiting", "idle": None, "start": None}
        return plain | {"name": name} | changes

    before = [row("same"), row("starts"), row("goes")]
    after = [row("same", start="later"), row("starts", state="running"), row("new")]

    changed = [(each["name"], each["state"]) for each in _changed(before, after)]
    assert changed == [("starts", "running"), ("new", "waiting"), ("goes", "gone")]


def usage(cluster, *options):
    report = json.loads(run_command("usage", "--json", *options, cluster))
    figures = ("gpuHours", "guaranteed", "borrowed")
    return {"/".join(row["key"].values()): [row[key] for key in figures] for row in report["rows"]}


def test_usage_is_summed_by_what_is_asked_for(cluster):
    day = timestamp(NOON)[:10]

    assert usage(cluster) == {"vision": [8, 4, 4], "speech": [3, 3, 0]}
    assert usage(cluster, "--by=day,namespace", "--user=bo") == {f"{day}/lab": [1, 1, 0]}
    assert usage(cluster, "--by=month", "--queue=top", f"--from={day[:7]}") == {day[:7]: [11, 7, 4]}
    assert usage(cluster, "--from=2020-01", "--to=2020-02") == {}
    assert "did you mean vision?" in run_command("usage", "--queue=visoin", cluster)


def test_a_name_stays_text_in_csv_and_the_gap_is_named_beside_it(cluster, capsys):
    rows = list(csv.reader(run_command("usage", "--by=user", "-o", "csv", cluster).splitlines()))

    assert rows[0] == ["user", "gpuHours", "guaranteed", "borrowed", "lost"]
    assert [(row[0], float(row[1])) for row in rows[1:]] == [("ann", 8), ("'=1+1", 2), ("bo", 1)]
    assert "Gap: Berth did not watch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["usage", "--by=team"], "usage cannot be by 'team'; use day, month, queue"),
        (["usage", "--from=1.1.2027"], "write a day as 2027-01-31"),
        (["usage", "--from=2027-02-02", "--to=2027-01"], "is after the last, 2027-01-31"),
        (["jobs", "--queue=visoin"], "there is no Queue visoin; did you mean vision"),
        (["jobs", "--state=pending"], "waiting"),
        (["jobs", "-l", "app: x"], "the selector cannot be read"),
        (["jobs", "--mine", "--user=ann"], "give --mine or --user, not both"),
    ],
)
def test_a_mistake_is_named(cluster, words, message):
    with pytest.raises(UserError, match=message):
        run_command(*words, cluster)


def test_a_file_from_kubectl_has_the_time_of_its_pods_or_none(tmp_path):
    dated = InProcessBerth(tmp_path / "a", node_manifest("a"), pod("p", 1, "", hours=2))
    bare = InProcessBerth(tmp_path / "b", node_manifest("a"))

    assert [each.get("/status")["at"] for each in (dated, bare)] == [timestamp(NOON - 7200), None]


def test_figures_are_true_for_slices_a_partial_gang_and_a_pod_without_gpus(tmp_path):
    mig = "nvidia.com/mig-1g.10gb"
    slices = [pod_manifest(f"s{n}", 0, nodeName="mig", limits={mig: "1"}) for n in range(14)]
    berth = InProcessBerth(
        tmp_path / "cluster",
        *(node_manifest("mig", 0, others={mig: "14"}), node_manifest("cpu", cpu="64"), *slices),
        pod_manifest("greedy", 0, cpu="64", nodeName="cpu"),
        pod_manifest("first", gang=("four", 4)),
    )

    status, [node] = berth.get("/status"), berth.get("/status/nodes", name="cpu")["nodes"]

    assert (status["gpus"]["total"], status["gpus"]["allocated"]) == (10, 2)
    assert (status["waiting"][0]["pods"], status["waiting"][0]["size"]) == (1, 4)
    assert [each["pod"] for each in node["others"]] == ["default/greedy"]
