"""The NVML reader, on nvidia-ml-py with its calls into the library replaced."""

from types import SimpleNamespace
from unittest.mock import create_autospec

import pynvml
import pytest

from app.agent import nvml
from app.agent.facts import LOST, NEEDS_RESET, ReadError
from app.dialects.gpus.topo_matrix import parse_matrix
from app.simulate.builders import topo_matrix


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
        DeviceGetMemoryInfo=lambda gpu: SimpleNamespace(total=80 << 30),
        DeviceGetRemappedRows=lambda gpu: (0, 0, gpu == 2, 0),
        DeviceGetRetiredPagesPendingStatus=unsupported,
        DeviceGetComputeRunningProcesses=lambda gpu: [process] * (gpu == 0),
        DeviceGetGraphicsRunningProcesses=lambda gpu: [SimpleNamespace(pid=8, usedGpuMemory=None)],
        DeviceGetMPSComputeRunningProcesses=unsupported,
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
    assert (gpus[0].memory_mib, gpus[0].processes) == (81920, {7: 3072, 8: 0})
    pynvml.nvmlShutdown.assert_called_once()


def test_links_by_pcie_by_bridges_and_by_a_switch(library):
    def links_from_the_first():
        return [score // 100 for score in parse_matrix(nvml.read_matrix()).pair_scores[0]]

    assert parse_matrix(nvml.read_matrix()) == parse_matrix(topo_matrix(4))

    library(DeviceGetNvLinkState=lambda gpu, link: link < 12)
    assert links_from_the_first() == [0, 12, 0, 0]

    library(DeviceGetNvLinkRemoteDeviceType=lambda *_: pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH)
    assert links_from_the_first() == [0, 12, 12, 12]


def test_no_driver_is_an_error_that_names_nvml(library):
    library(Init=fails(pynvml.NVML_ERROR_DRIVER_NOT_LOADED))

    with pytest.raises(ReadError, match="NVML: Driver Not Loaded"):
        nvml.read_gpus()
