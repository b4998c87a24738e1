"""Read the GPUs through NVML."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pynvml

from app.agent.facts import LOST, NEEDS_RESET, REMAP_FAILED, DriverGpu, ReadError

_PATHS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: "PIX",
    pynvml.NVML_TOPOLOGY_SINGLE: "PIX",
    pynvml.NVML_TOPOLOGY_MULTIPLE: "PXB",
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: "PHB",
    pynvml.NVML_TOPOLOGY_NODE: "NODE",
}
_SWITCH = "switch"


def read_gpus() -> list[DriverGpu]:
    with _session():
        return [_read_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]


def read_matrix() -> str:
    """Write the links as `nvidia-smi topo -m` does, less the NICs, which NVML does not know."""
    with _session():
        every = range(pynvml.nvmlDeviceGetCount())
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in every]
        buses, ends = list(map(_bus_id, handles)), list(map(_link_ends, handles))

        def cell(one: int, other: int) -> str:
            if one == other:
                return "X"
            direct = min(ends[one].count(buses[other]), ends[other].count(buses[one]))
            if links := direct + min(ends[one].count(_SWITCH), ends[other].count(_SWITCH)):
                return f"NV{links}"
            level = pynvml.nvmlDeviceGetTopologyCommonAncestor(handles[one], handles[other])
            return _PATHS.get(level, "SYS")

        rows = [[f"GPU{one}", *(cell(one, other) for other in every)] for one in every]
    return "".join("\t".join(row) + "\n" for row in (["", *(row[0] for row in rows)], *rows))


@contextmanager
def _session() -> Iterator[None]:
    """Open NVML briefly, as an open library blocks a driver's upgrade and a GPU's reset."""
    try:
        pynvml.nvmlInit()
        try:
            yield
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise ReadError(f"NVML: {error}") from None


def _read_gpu(index: int) -> DriverGpu:
    gpu = DriverGpu()
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        gpu.uuid, gpu.bus_id = pynvml.nvmlDeviceGetUUID(handle), _bus_id(handle)
        memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        gpu.memory_mib = memory.total >> 20 if memory else 0
        *_, pending, failed = _optional(pynvml.nvmlDeviceGetRemappedRows, handle) or (0, 0)
        pending = pending or _optional(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle)
        gpu.fault = REMAP_FAILED if failed else NEEDS_RESET if pending else ""
        for query in (
            pynvml.nvmlDeviceGetComputeRunningProcesses,
            pynvml.nvmlDeviceGetGraphicsRunningProcesses,
            pynvml.nvmlDeviceGetMPSComputeRunningProcesses,
        ):
            for process in _optional(query, handle) or ():
                gpu.processes[process.pid] = (process.usedGpuMemory or 0) >> 20
    except pynvml.NVMLError:
        gpu.fault = LOST
    return gpu


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    """Run a query, or return None if the GPU or driver lacks it. Only a lost GPU raises."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED):
            raise
        return None


def _bus_id(handle: object) -> str:
    return _text(pynvml.nvmlDeviceGetPciInfo(handle).busId)


def _link_ends(handle: object) -> list[str]:
    """Return what each active NVLink leads to: a bus ID, or a switch."""
    ends = []
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if _optional(pynvml.nvmlDeviceGetNvLinkState, handle, link):
            kind = _optional(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
            if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
                ends.append(_SWITCH)
            elif remote := _optional(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link):
                ends.append(_text(remote.busId))
    return ends


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
