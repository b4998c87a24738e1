"""The NVML reader, on nvidia-ml-py with its calls into the library replaced."""

import json
from types import SimpleNamespace
from unittest.mock import create_autospec

import pynvml
import pytest
import yaml

from app.agent import nvml
from app.agent.facts import LOST, NEEDS_RECOVERY, NEEDS_RESET, DriverGpu, ReadError
from app.dialects.gpus.topo_matrix import parse_matrix
from app.simulate.builders import topo_matrix
from tests.support.commands import ROOT


def fails(code):
    def call(*_):
        raise pynvml.NVMLError(code)

    return call


@pytest.fixture
def library(monkeypatch):
    """Four GPUs on two sockets, whose handles are their indices. It returns a way to change it."""

    def answer(**calls):
        for name, call in calls.items():
            real = originals.setdefault(name, getattr(pynvml, f"nvml{name}"))
            monkeypatch.setattr(pynvml, f"nvml{name}", create_autospec(real, side_effect=call))

    originals, unsupported = {}, fails(pynvml.NVML_ERROR_NOT_SUPPORTED)
    process = SimpleNamespace(pid=7, usedGpuMemory=3 << 30)
    answer(
        Init=lambda: None,
        Shutdown=lambda: None,
        DeviceGetCount=lambda: 4,
        DeviceGetHandleByIndex=lambda index: index,
        DeviceGetUUID=lambda gpu: f"GPU-{gpu}",
        DeviceGetPciInfo=lambda gpu: SimpleNamespace(busId=f"bus{gpu}"),
        DeviceGetMemoryInfo=lambda gpu, version=None: SimpleNamespace(
            total=80 << 30, reserved=1 << 30
        ),
        DeviceGetFieldValues=unsupported,
        DeviceGetMigMode=lambda gpu: [gpu == 3, 0],
        DeviceGetMemoryLimits_v1=fails(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND),
        DeviceGetRemappedRows=lambda gpu: (0, 0, gpu == 2, 0),
        DeviceGetRetiredPagesPendingStatus=unsupported,
        DeviceGetComputeRunningProcesses=lambda gpu: [process] * (gpu == 0),
        DeviceGetGraphicsRunningProcesses=lambda gpu: [SimpleNamespace(pid=8, usedGpuMemory=None)],
        DeviceGetMPSComputeRunningProcesses=unsupported,
        DeviceGetUtilizationRates=lambda gpu: SimpleNamespace(gpu=0),
        DeviceGetSamples=fails(pynvml.NVML_ERROR_NOT_FOUND),
        DeviceGetEncoderUtilization=unsupported,
        DeviceGetDecoderUtilization=lambda gpu: [0, 167_000],
        DeviceGetNvLinkState=unsupported,
        DeviceGetNvLinkRemoteDeviceType=unsupported,
        DeviceGetNvLinkRemotePciInfo=lambda gpu, link: SimpleNamespace(
            busId=f"bus{gpu ^ 1}".encode()
        ),
        DeviceGetTopologyCommonAncestor=lambda one, other: (
            pynvml.NVML_TOPOLOGY_NODE if one // 2 == other // 2 else pynvml.NVML_TOPOLOGY_SYSTEM
        ),
    )
    return answer


def test_gpus_with_their_health_and_processes(library):
    lost = fails(pynvml.NVML_ERROR_GPU_IS_LOST)
    library(DeviceGetHandleByIndex=lambda index: lost() if index == 1 else index)

    gpus = nvml.read_gpus()

    assert [(gpu.uuid, gpu.fault) for gpu in gpus] == [
        ("GPU-0", ""),
        ("", LOST),
        ("GPU-2", NEEDS_RESET),
        ("GPU-3", ""),
    ]
    assert (gpus[0].memory_mib, gpus[0].processes) == (80896, {7: 3072, 8: 0})
    assert [gpu.mig for gpu in gpus] == [False, False, False, True]
    pynvml.nvmlShutdown.assert_called_once()


def recovery_action(action, status=pynvml.NVML_SUCCESS):
    return lambda *_: [SimpleNamespace(nvmlReturn=status, value=SimpleNamespace(uiVal=action))]


FAULTS = {
    "no state": ("DeviceGetMemoryInfo", fails(pynvml.NVML_ERROR_UNKNOWN), LOST),
    "no permission": ("DeviceGetMemoryInfo", fails(pynvml.NVML_ERROR_NO_PERMISSION), ""),
    "no processes": ("DeviceGetComputeRunningProcesses", fails(pynvml.NVML_ERROR_UNKNOWN), ""),
    "reset": ("DeviceGetMemoryInfo", fails(pynvml.NVML_ERROR_RESET_REQUIRED), NEEDS_RECOVERY),
    "late": ("DeviceGetMemoryLimits_v1", fails(pynvml.NVML_ERROR_RESET_REQUIRED), NEEDS_RECOVERY),
    "no action": ("DeviceGetFieldValues", recovery_action(0), ""),
    "reboot": ("DeviceGetFieldValues", recovery_action(2), NEEDS_RECOVERY),
    "other nodes' links": ("DeviceGetFieldValues", recovery_action(5), ""),
    "no field": ("DeviceGetFieldValues", recovery_action(2, pynvml.NVML_ERROR_NOT_SUPPORTED), ""),
}


@pytest.mark.parametrize(("query", "answer", "fault"), FAULTS.values(), ids=FAULTS.keys())
def test_which_answers_make_a_gpu_faulty(library, query, answer, fault):
    library(**{query: answer})

    assert nvml.read_gpus()[0].fault == fault


def samples(*percents):
    return lambda *_: (1, [SimpleNamespace(sampleValue=SimpleNamespace(uiVal=n)) for n in percents])


@pytest.mark.parametrize(
    ("calls", "percent"),
    [
        ({}, 0),
        ({"DeviceGetSamples": samples(0, 35, 0)}, 35),
        ({"DeviceGetDecoderUtilization": lambda _: [12, 167_000]}, 12),
        ({"DeviceGetUtilizationRates": fails(pynvml.NVML_ERROR_NOT_SUPPORTED)}, None),
    ],
)
def test_use_includes_bursts_between_readings_and_video_and_may_be_unknown(library, calls, percent):
    library(**calls)

    assert nvml.read_gpus()[0].percent_busy == percent


def replayed(answer):
    if isinstance(answer, dict) and "error" in answer:
        return fails(answer["error"])
    return lambda *_: json.loads(json.dumps(answer), object_hook=lambda own: SimpleNamespace(**own))


@pytest.mark.parametrize(
    ("moment", "percent"),
    [
        ("idle", 0),
        ("multiplying matrices", 99),
        ("10 s after that", 99),
        ("15 s after that", 0),
        ("9 s after 50 ms of work", 24),
        ("9 s after a copy to it", 99),
        ("a tiny kernel each second", 0),
    ],
)
def test_what_a_real_h100_answered(library, moment, percent):
    recorded = yaml.safe_load((ROOT / "tests/data/nvml-h100.yaml").read_text())
    use, uuid = recorded["use"][moment], recorded["calls"]["DeviceGetUUID"]
    library(**{name: replayed(answer) for name, answer in recorded["calls"].items()})
    library(
        DeviceGetUtilizationRates=replayed({"gpu": use["percent"]}),
        DeviceGetSamples=samples(*use["samples"]),
    )
    assert nvml.read_gpus() == [
        DriverGpu(uuid, 81079, "00000000:00:06.0", processes={760: 4934}, percent_busy=percent)
    ]
    assert parse_matrix(nvml.read_matrix()).gpus == 1


def test_an_old_driver_gives_its_total_memory(library):
    old = fails(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    library(DeviceGetMemoryInfo=lambda _, v2=None: old() if v2 else SimpleNamespace(total=1 << 30))

    assert nvml.read_gpus()[0].memory_mib == 1024


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (lambda *_: None, True),
        (fails(pynvml.NVML_ERROR_NOT_FOUND), True),
        (fails(pynvml.NVML_ERROR_NOT_SUPPORTED), False),
        (fails(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND), False),
    ],
)
def test_the_driver_can_limit_memory_if_it_looks_for_a_cgroups_limit(library, answer, expected):
    library(DeviceGetMemoryLimits_v1=answer)

    assert nvml.read_gpus()[0].can_limit is expected


def test_links_by_pcie_by_bridges_and_by_a_switch(library):
    def links_from_the_first():
        return [score // 100 for score in parse_matrix(nvml.read_matrix()).pair_scores[0]]

    assert parse_matrix(nvml.read_matrix()) == parse_matrix(topo_matrix(4))

    library(DeviceGetNvLinkState=lambda gpu, link: link < 12)
    assert links_from_the_first() == [0, 12, 0, 0]

    library(DeviceGetNvLinkRemoteDeviceType=lambda *_: pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH)
    assert links_from_the_first() == [0, 12, 12, 12]
    assert parse_matrix(nvml.read_pcie_paths()) == parse_matrix(topo_matrix(4))


def test_no_driver_is_an_error_that_names_nvml(library):
    library(Init=fails(pynvml.NVML_ERROR_DRIVER_NOT_LOADED))

    with pytest.raises(ReadError, match="NVML: Driver Not Loaded"):
        nvml.read_gpus()
