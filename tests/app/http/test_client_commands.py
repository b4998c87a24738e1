"""`berth explain`, `status` and `snapshot`, and the port that users may be given."""

import io
import json
from contextlib import ExitStack

import httpx
import pytest
import yaml

from app.errors import UserError
from app.lab.control_plane.processes import reserve_port
from app.lab.demo.workloads import SNAPSHOT
from app.simulate.builders import node_manifest, pod_manifest
from extender.engine import events
from extender.state.journal import DecisionKind
from tests.support.in_process import InProcessBerth, run_command
from tests.support.snapshots import VERSION_1, busy_berth
from tests.support.workloads import an_object

SAVED = ("--snapshot", VERSION_1)


def members(size, **details):
    return [pod_manifest(f"g-{n}", gang=("g", size), **details) for n in range(size)]


def test_the_read_only_port_has_every_route_but_the_verbs(berth):
    with httpx.Client(base_url=berth.read_only_url, trust_env=False) as users:
        for verb in ("filter", "prioritize", "preempt", "bind"):
            reply = users.post(
                f"/{verb}", json={"PodName": "pending", "PodUID": "uid-pending", "Node": "pcie"}
            )
            assert (reply.status_code, "only the read-only routes" in reply.text) == (404, True)
        for path in ("/", "/ui", "/status", "/status/nodes", "/snapshot", "/metrics", "/readyz"):
            assert users.get(path, follow_redirects=True).is_success
        assert users.post("/dry-run", json=pod_manifest("new")).json()["starts"] == "now"
        assert users.get("/explain/default/pending").json()["placement"] is None


def test_an_answer_has_its_cause_its_place_its_funnel_and_its_change():
    lines = [line.rstrip() for line in run_command("explain", "train", *SAVED).splitlines()]

    assert lines[:2] == [
        "Job default/train is waiting:",
        "  needs 2 nodes with 8 free GPUs; the cluster has 0",
    ]
    for expected in (
        "  1 of 1 in Queue b",
        "   3  in the cluster",
        "  -2  node has too few GPUs even when empty",
    ):
        assert expected in lines
    assert "What would start it" in lines


@pytest.mark.parametrize(
    "name",
    [
        ["job/train"],
        ["Job", "train"],
        ["jobs.batch/train"],
        ["default/train"],
        ["default/job/train", "-n", "x"],
    ],
)
def test_a_job_may_be_named_as_for_kubectl(name):
    assert (
        json.loads(run_command("explain", *name, "--json", *SAVED))["subject"]
        == "Job default/train"
    )


def test_a_job_whose_pods_have_all_failed_is_not_said_to_have_finished(tmp_path):
    job = an_object("batch/v1", "Job", "retry", {"backoffLimit": 6})
    pod = pod_manifest("retry-0", nodeName="a") | {"status": {"phase": "Failed"}}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "retry", "controller": True}
    owner["uid"] = job["metadata"]["uid"] = "retry"
    pod["metadata"]["ownerReferences"] = [owner]
    (saved := tmp_path / "cluster.yaml").write_text(
        yaml.safe_dump_all([node_manifest("a"), job, pod])
    )

    assert run_command("explain", "job/retry", "--snapshot", saved).splitlines()[:2] == [
        "Job default/retry has no pod that runs or waits:",
        "  failed on node a",
    ]


def test_an_evicted_pod_is_explained_after_it_has_gone(tmp_path):
    berth = busy_berth(tmp_path / "cluster")
    events.remove_pod(berth.state, "loan", berth.runtime.now())

    found = berth.explain("loan")

    assert (found["state"], found["nodes"]) == ("evicted", [])
    assert "what is owed to pod default/owed of Queue a" in found["answer"]


def test_an_evicted_gang_is_explained_by_its_name_also_from_a_snapshot(tmp_path):
    berth = InProcessBerth(tmp_path / "file", node_manifest("a"), *members(2, nodeName="a"))
    for pod in list(berth.state.store.pods.values()):
        berth.state.journal.note(1, DecisionKind.EVICTED, pod, "Preempted", "for default/urgent")
        events.remove_pod(berth.state, pod.uid, berth.runtime.now())
    berth.runtime.backend._pods.clear()

    found = berth.saved().explain("g")

    assert (found["subject"], found["state"]) == ("gang default/g", "evicted")


@pytest.mark.parametrize(
    ("spec", "words"), [({"suspend": True}, "is suspended"), ({}, "its pods are rejected")]
)
def test_a_job_without_pods_is_not_called_unknown(tmp_path, spec, words):
    job = an_object("batch/v1", "Job", "idle", spec)
    saved = InProcessBerth(tmp_path / "file", node_manifest("a"), job).saved()

    with pytest.raises(UserError, match=f"^Job default/idle .*{words}"):
        run_command("explain", "idle", "--snapshot", saved.path)


def test_a_placed_gang_says_which_pod_is_meant(tmp_path):
    berth = InProcessBerth(tmp_path / "file", node_manifest("a"), *members(2, nodeName="a"))

    assert berth.explain("g")["answer"].startswith("default/g-0 is on a")


def test_a_folder_of_manifests_is_one_dry_run_with_its_proviso(berth, tmp_path):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    (folder := tmp_path / "job").mkdir()
    for pod in members(2, volumes=volumes):
        (folder / f"{pod['metadata']['name']}.json").write_text(json.dumps(pod))
    (folder / "README.md").write_text("Two pods.")

    shown = run_command("explain", "-f", folder, "--url", f"{berth.read_only_url}/ui/")

    assert "would start now, if kube-scheduler accepts its volumes:" in shown
    with pytest.raises(UserError, match="-n is ml, but a manifest has the namespace default"):
        run_command("explain", "-f", folder, "-n", "ml", *SAVED)


def test_status_has_the_tree_the_gpus_and_who_waits():
    shown = [
        line.split()
        for line in run_command("status", "--snapshot", SNAPSHOT, "--limit=1").splitlines()
    ]

    assert ["all", "5", "28", "0", "0", "28", "0", "0"] in shown
    assert ["training", "0", "16", "21", "-", "22", "2"] in shown
    assert shown[-3][:4] == ["default/pretrain", "(gang", "of", "2,"]
    assert shown[-1][:3] == ["and", "7", "more;"]


def test_a_manifest_may_come_on_standard_input_and_a_namespace_applies(berth, monkeypatch):
    pod = pod_manifest("new", 2)
    del pod["metadata"]["namespace"]
    text = yaml.safe_dump_all([{"apiVersion": "v1", "kind": "Secret", "data": {"a": "b"}}, pod])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))

    shown = run_command("explain", "-f", "-", "-n", "ml", "--url", berth.read_only_url)

    assert "Pod ml/new would start now" in shown
    assert "ml/new on linked, GPUs 0,1" in shown


def test_names_cannot_drive_the_terminal(tmp_path):
    InProcessBerth(
        tmp_path / "file", node_manifest("[red]\x1b[2J", unschedulable=True), pod_manifest("p")
    )

    assert "uncordon node [red] [2J" in run_command("explain", "p", "--snapshot", tmp_path / "file")


def test_a_snapshot_that_fails_leaves_the_old_file(berth, tmp_path):
    file = tmp_path / "saved.json"
    said = json.loads(run_command("snapshot", file, "--json", "--url", berth.read_only_url))
    before = file.read_bytes()

    with ExitStack() as cleanup, pytest.raises(UserError, match="cannot reach Berth at"):
        run_command("snapshot", file, "--url", f"127.0.0.1:{reserve_port(cleanup)}")

    assert (said["nodes"], said["pods"], file.read_bytes()) == (3, 3, before)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["explain"], "give the name of a pod or a job"),
        (["explain", "a//b"], "is not NAME, KIND/NAME or NAMESPACE/NAME"),
        (["explain", "trian", *SAVED], "did you mean default/train"),
        (["explain", "owed", "-n", "ml", *SAVED], "named ml/owed; did you mean default/owed"),
        (
            ["explain", "deploy/train", *SAVED],
            "has not seen pods of a deployment named default/train",
        ),
        (["explain", "-f", "absent.yaml"], "cannot read absent.yaml"),
        (["status", "--config", "x"], "--config needs --snapshot"),
        (["snapshot", VERSION_1, *SAVED], "is also an input"),
    ],
)
def test_a_mistake_is_named(arguments, words):
    with pytest.raises(UserError, match=words):
        run_command(*arguments)
