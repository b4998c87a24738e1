"""`berth demo` and `berth bench`, which start their own control planes."""

import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import berth
from tests.support.e2e.waiting import wait_for

pytestmark = pytest.mark.own_lab


def test_the_demo_compares_its_lines_work_and_ctrl_c_cleans_up():
    command = [sys.executable, "-u", "-m", "app", "demo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            shown = ""
            for line in demo.stdout:
                shown += line
                if "Ctrl-C" in line:
                    break
            assert re.search(r"finetune +2 GPUs, linked +\S+ \[\d,\d\] +bridged \[0,1\]", shown)
            assert "With Berth: 23 GPUs at work" in shown
            assert re.search(r"gang/sweep .* waiting .* starts in about \d", shown)
            assert re.search(r"pod/notebook-2 .* bob .* of its GPUs idle for", shown)
            assert re.search(r"GPU-hours from .*\nnotebooks +alice +\d", shown, re.DOTALL)
            [question] = re.findall(r"^  (.*berth explain .*)$", shown, re.MULTILINE)
            assert "end 3 pods on pcie-2: default/editor-1" in subprocess.getoutput(question)
            lines = re.findall(r"^  (.*(?:curl|kubectl) .*)$", shown, re.MULTILINE)
            outputs = [subprocess.check_output(line, shell=True, text=True) for line in lines]
            assert "gang does not fit" in outputs[0]
            assert "finetune: it was the best of 3 nodes that fitted" in shown
            assert '"NodeNames":["pcie-2"' in outputs[1]
            labels = subprocess.getoutput(lines[3].replace("pods -o wide", "nodes --show-labels"))
            assert "kubernetes.io/hostname=bridged" in labels
            wait_for(lambda: "Pending" not in subprocess.getoutput(lines[3]), "the sweep to start")
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait() == 0

    assert not Path(re.search(r"--kubeconfig (\S+)", shown)[1]).parent.exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(re.search(r"127.0.0.1:(\d+)", shown)[1])))


def test_the_demo_shows_work_avoiding_a_node_that_heats_up():
    shown = berth("demo", "--heat", "--once").stdout

    assert (
        "hgx-1 is at 91 °C, and blocked\nnotebook-3 (2 GPUs) avoids it, and lands on hgx-2" in shown
    )
    assert re.search(r"train is woken, and runs [\d.]+ s later on hgx-1, hgx-2, hgx-3", shown)


def test_without_a_control_plane_the_demo_says_so_and_serves_a_snapshot(tmp_path):
    (tmp_path / "file").touch()

    result = berth("demo", "--once", BERTH_LAB_CACHE=str(tmp_path / "file" / "cache"))

    assert result.returncode == 0
    assert "No control plane: cannot install" in result.stdout
    assert re.search(r"finetune +2 GPUs, linked +bridged \[0,1\]", result.stdout)


def test_the_demo_names_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = berth("demo", "--once", f"--port={port}")

    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1:{port}" in result.stderr


def test_the_benchmarks_print_each_figure_beside_its_baseline():
    result = berth("bench", "--names=50", "--requests=5", "--nodes=10", "--pods=20", "--repeats=1")

    assert re.search(r"/filter, 50 names +[\d.]+ ms +[\d.]+ ms", result.stdout), result.stderr
    assert re.search(r"Five rules, 50 nodes +[\d.]+ ms +[\d.]+ ms", result.stdout)
    assert re.search(r"Gang of 5, 10 nodes +\d+/s +\d+/s", result.stdout)
    assert re.search(r"Reclaim, 1,000 queues +[\d.]+ ms +[\d.]+ ms", result.stdout)
    assert re.search(r"CPU-hours lent +[\d,]+ +[\d,]+", result.stdout)
    assert re.search(r"Pods bound, 10 nodes +\d+/s +\d+/s", result.stdout)
    assert re.search(r"One at a time, 10 nodes +\d+/s +\d+/s", result.stdout)
    assert re.search(r"CPU a pod, Berth +[\d.]+ ms +[\d.]+ ms", result.stdout)


def test_the_large_cluster_is_measured_at_any_size():
    sizes = ("--large=100", "--nodes=80", "--requests=5", "--repeats=1")

    decisions = berth("bench", "--only=decisions", *sizes)
    large = berth("bench", "--only=large", "--constrained", *sizes)

    for measure in ("3 fit, 3 reclaim", "10 fit, 10 reclaim", "against one", "Half of 80 nodes"):
        assert re.search(rf"{measure} +[\d.]+ ms +[\d.]+ ms", decisions.stdout), decisions.stderr
    assert re.search(r"Cold sync, 3,500 pods +[\d.]+ s +[\d.]+ s", large.stdout), large.stderr
    assert re.search(r"Memory, 25,000 events +\d+ MiB +\d+ MiB", large.stdout)
    assert re.search(r"/filter p99, relist +[\d.]+ ms +[\d.]+ ms", large.stdout)


@pytest.mark.parametrize(
    ("only", "row"),
    [
        ("throughput --constrained", r"(?s)A volume, 10 nodes +\d+/s +\d+/s.*Berth\s[\d.]+\sms"),
        ("plain", r"Plain, through, 10 nodes +\d+/s +\d+/s"),
        ("waking", r"Freed GPUs, 10 nodes +\d+ ms +\d+ ms"),
    ],
    ids=["constrained", "plain", "waking"],
)
def test_a_benchmark_that_runs_only_by_name_has_a_baseline_too(only, row):
    sizes = ("--nodes=10", "--pods=20", "--queued=5", "--repeats=1")

    result = berth("bench", "--only", *only.split(), *sizes)

    assert re.search(row, result.stdout), result.stderr
