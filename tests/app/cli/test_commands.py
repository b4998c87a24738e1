import asyncio
import json
import socket
from unittest.mock import AsyncMock

import pytest

from app.cli import doctor, main
from app.doctor.leftovers import Removal
from app.lab.demo.workloads import SNAPSHOT
from app.simulate.builders import node_manifest, pod_manifest
from tests.support.commands import berth, scheduler_config


def test_the_second_scheduler_splits_the_verbs_and_has_its_own_lease():
    config = scheduler_config("--url", "http://127.0.0.1:9/")

    deciding, binding = config["extenders"]
    assert [profile["schedulerName"] for profile in config["profiles"]] == ["berth"]
    assert config["leaderElection"]["resourceName"] == "berth"
    assert (deciding["httpTimeout"], binding["httpTimeout"]) == ("5s", "120s")
    assert ("bindVerb" in deciding, "filterVerb" in binding) == (False, False)
    for entry in (deciding, binding):
        assert (entry["urlPrefix"], entry["ignorable"]) == ("http://127.0.0.1:9", False)
        assert "managedResources" not in entry


def test_an_alias_is_one_more_profile_under_the_same_lease():
    config = scheduler_config(*(f"--alias={name}" for name in ("kai-scheduler", "berth")))

    own, alias = config["profiles"]
    assert alias == own | {"schedulerName": "kai-scheduler"}
    assert config["leaderElection"]["resourceName"] == "berth"


def test_the_default_scheduler_sends_only_managed_pods():
    (entry,) = scheduler_config("--default-scheduler")["extenders"]

    assert {"name": "nvidia.com/gpu", "ignoredByScheduler": False} in entry["managedResources"]
    assert (entry["bindVerb"], entry["filterVerb"], entry["ignorable"]) == ("bind", "filter", False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["serve", f"--snapshot={SNAPSHOT}", "--prometheus-ca=ca"], "need --prometheus-url"),
        (["scheduler-config", "--url", "localhost:8888"], "give one like http://127.0.0.1:8888"),
        (["scheduler-config", "--alias", "KAI Scheduler"], "is not a scheduler's name"),
        (["scheduler-config", "--alias", "default-scheduler"], "--alias has default-scheduler"),
        (["serve", "--snapshot", "absent.json"], "cannot read absent.json"),
        (["serve", "--kubeconfig", "absent"], "cannot use the kubeconfig absent: no such file"),
        (["serve", "--kubeconfig", SNAPSHOT], "cannot use the kubeconfig"),
        (["serve", "--kubeconfig", "a", "--snapshot", "b"], "not both"),
        (["serve", "--kubeconfig=absent", "--status-service=a/b"], "needs --status-port"),
        (["lab", "install", "--kubernetes", "latest"], "not a Kubernetes version"),
    ],
)
def test_a_mistake_gets_one_line_and_no_traceback(arguments, cause):
    result = berth(*arguments)

    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ignoredResources: [nvidia.com/gpu]", "nodes would be overbooked"),
        ("schedulerNames: [default-scheduler]", "give --default-scheduler"),
    ],
)
def test_settings_that_would_harm_the_cluster_are_not_registered(tmp_path, text, cause):
    (tmp_path / "berth.yaml").write_text(text)

    result = berth("scheduler-config", "--config", tmp_path / "berth.yaml")

    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = berth("serve", "--snapshot", SNAPSHOT, "--port", port)

    assert f"cannot listen on 127.0.0.1:{port}" in result.stderr


def test_a_name_in_an_error_cannot_drive_the_terminal(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["berth", "explain", "-f", "a\x1b[2J\x9b\u202e\nberth: b"])

    with pytest.raises(SystemExit):
        main.main()

    assert capsys.readouterr().err.startswith("berth: cannot read a [2J  \n  berth: b: ")


@pytest.mark.parametrize("command", [["status"], ["simulate", "day", "--hours=1"]])
def test_a_name_in_a_warning_cannot_drive_the_terminal(tmp_path, command):
    unread = {"apiVersion": "v1", "kind": "A\x1b[2J", "metadata": {"name": "a"}}
    items = [node_manifest("a"), pod_manifest("p", nodeName="a"), unread]
    (path := tmp_path / "cluster.json").write_text(json.dumps(items))

    result = berth(*command, "--snapshot", path)

    assert "berth: skipped kinds that Berth does not read: A [2" in result.stderr
    assert "\x1b" not in result.stdout + result.stderr


def test_a_name_that_release_prints_cannot_drive_the_terminal(capsys):
    removal = Removal("gate", "a\x1b[2J\nb", "PATCH", "/", {})

    asyncio.run(doctor._remove(AsyncMock(), removal, asyncio.Semaphore(), dry_run=True))

    assert capsys.readouterr().out == "would remove  gate: a [2J b\n"
