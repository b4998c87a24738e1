"""The nvidia-smi reader, on what the real program printed."""

import subprocess

import pytest
import yaml

from app.agent import smi
from app.agent.facts import LOST, NEEDS_RECOVERY, REMAP_FAILED
from app.dialects.gpus.topo_matrix import parse_matrix
from tests.support.commands import ROOT


@pytest.fixture
def printed(monkeypatch, request):
    """The recorded answers, by their arguments."""
    model = getattr(request, "param", "a100")
    answers = yaml.safe_load((ROOT / f"tests/data/nvidia-smi-{model}.yaml").read_text())

    def run(command, **_):
        answer = answers[" ".join(command[1:])]
        output = "\n".join(answer["output"])
        return subprocess.CompletedProcess(command, answer["status"], output, "")

    monkeypatch.setattr(subprocess, "run", run)
    return answers


@pytest.mark.usefixtures("printed")
def test_an_a100_board_with_three_bad_gpus():
    gpus = smi.read_gpus()

    assert [gpu.fault for gpu in gpus] == ["", LOST, REMAP_FAILED, "", "", "", "", LOST]
    assert (gpus[0].memory_mib, gpus[0].processes) == (40960 - 583, {4242: 20700})
    assert parse_matrix(smi.read_matrix()).pair_scores[0] == (0, *[1220] * 3, *[1210] * 4)


@pytest.mark.parametrize("printed", ["h100"], indirect=True)
@pytest.mark.usefixtures("printed")
def test_a_real_h100_has_the_memory_that_cuda_gives():
    [gpu] = smi.read_gpus()
    assert (gpu.fault, gpu.mig, gpu.memory_mib, gpu.processes) == ("", False, 81079, {760: 4934})
    assert parse_matrix(smi.read_matrix()).gpus == parse_matrix(smi.read_pcie_paths()).gpus == 1


@pytest.mark.parametrize(
    ("action", "fault"),
    [("None", ""), ("[N/A]", ""), ("Reboot", NEEDS_RECOVERY), ("Drain P2P", NEEDS_RECOVERY)],
)
def test_a_newer_driver_says_what_a_gpu_needs_to_recover(printed, action, fault):
    [query] = (each for each in printed if "gpu_recovery_action" in each)
    printed[query] = {"status": 0, "output": [f"{smi.read_gpus()[0].uuid}, {action}"]}

    assert smi.read_gpus()[0].fault == fault
