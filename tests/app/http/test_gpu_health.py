"""An unhealthy GPU and a node with no reading, as the commands, routes and metrics show them."""

import asyncio
from unittest.mock import AsyncMock

import pytest
from msgspec.json import encode

from app.doctor.gpus import check_gpus
from app.doctor.installation import Installation
from app.errors import UserError
from app.settings import Settings
from app.simulate.builders import node_manifest
from extender.model.gpus import GpuId
from extender.telemetry.readings import Poll
from tests.support.builders import report
from tests.support.in_process import InProcessBerth, run_command
from tests.support.manifest_cluster import running

HEALTH = {"telemetry": {"gpuHealth": {"enabled": True}}}
SICK = "GPU 3 (GPU-3) of node a is unhealthy: it has reported Xid 79"
FAULTY = "GPU 1 (GPU-1) of node b is unhealthy: it is hot"
NODES = [
    node_manifest("a", annotations=report(8, pods={"train": [2, 3]})),
    node_manifest("b", annotations=report(8, faulty=[1])),
    node_manifest("unread"),
]


@pytest.fixture(scope="module")
def sick(tmp_path_factory):
    return with_readings(tmp_path_factory.mktemp("health"), *NODES, running("train", "a", 2))


def with_readings(folder, *items):
    """A Berth that serves the snapshot of one that had the readings."""
    berth = InProcessBerth(folder / "cluster.json", *items, **HEALTH)
    scheduler, now = berth.runtime.scheduler, berth.runtime.now()
    gpus = [GpuId(), GpuId(), GpuId(3, "GPU-3")]
    for metric in scheduler.telemetry.wanted_metrics():
        values = [0, 0, 79 * metric.endswith("xid")]
        scheduler.put_poll(metric, Poll(["b", "a", "a"], values, [0] * 3, None, gpus), now, now)
    return berth.saved()


def test_status_names_them_and_counts_their_nodes_gpus_as_unavailable(sick):
    status, text = sick.get("/status"), run_command("status", "--snapshot", sick.path)

    assert status["unhealthyGpus"] == [
        {"node": "a", "index": 3, "uuid": "GPU-3", "cause": "it has reported Xid 79"},
        {"node": "b", "index": 1, "uuid": "GPU-1", "cause": "it is hot"},
    ]
    assert (status["gpus"]["free"], status["gpus"]["unavailable"]) == (8, 14)
    for line in (SICK, FAULTY, "GPU health has no reading of 1 node: unread"):
        assert line in text


def test_their_nodes_are_in_trouble(sick):
    nodes = sick.get("/status/nodes", show="trouble")["nodes"]

    assert [(each["name"], each["unavailable"], each["trouble"]) for each in nodes] == [
        ("a", 6, "GPU 3 (GPU-3) is unhealthy: it has reported Xid 79"),
        ("b", 8, "GPU 1 (GPU-1) is unhealthy: it is hot"),
        ("unread", 0, "GPU health has no reading of it"),
    ]
    assert nodes[0]["cards"][3]["trouble"] == "it has reported Xid 79"


def test_the_metrics_count_them(sick):
    lines = sick.request("/metrics").text.splitlines()

    assert {"berth_unhealthy_gpus 2.0", "berth_nodes_without_gpu_reading 1.0"} <= set(lines)
    assert 'berth_gpus{state="unavailable"} 14.0' in lines


def test_a_running_pod_is_told(sick):
    assert sick.explain("train")["notes"] == [f"{SICK}; pod default/train has it"]


def test_a_card_that_dies_under_a_gang_is_named_by_each_command(tmp_path):
    members = [running(name, on, 2, gang=("g", 2)) for name, on in (("peer", "b"), ("train", "a"))]
    berth = with_readings(tmp_path, NODES[0], node_manifest("b"), *members)

    for name in ("g", "peer"):
        text = run_command("explain", name, "-n", "default", "--snapshot", berth.path)
        assert f"{SICK}; pod default/train has it" in text
    assert SICK in run_command("status", "--snapshot", berth.path)
    status = berth.get("/status")
    assert doctor(AsyncMock(return_value=status), **HEALTH)[:2] == ("warning", SICK)
    assert [status["gpus"][key] for key in ("allocated", "free", "unavailable")] == [4, 6, 6]


def doctor(ask_status, nodes=NODES, **settings):
    api = AsyncMock()
    api.client.request_once.return_value = encode({"metadata": {}, "items": nodes})
    return asyncio.run(check_gpus(api, Installation(Settings(**settings), "berth"), ask_status))


def test_the_doctor_asks_berth_for_the_readings(sick):
    found = doctor(AsyncMock(return_value=sick.get("/status")), **HEALTH)

    unread = "GPU health has no reading of 1 GPU node(s): unread"
    assert found[:2] == ("warning", f"{SICK}; {FAULTY}; {unread}")


def test_the_doctor_reads_the_nodes_without_gpu_health_or_an_answer():
    unreachable = AsyncMock(side_effect=UserError("no Service"))

    assert doctor(unreachable)[:2] == ("warning", FAULTY)
    assert doctor(unreachable, NODES[:1]).verdict == "ok"
    assert doctor(unreachable, **HEALTH).message == (
        f"{FAULTY}; GPU health cannot be checked: no Service"
    )
