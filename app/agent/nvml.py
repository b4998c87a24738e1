"""Read the GPUs through NVML."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pynvml

from app.agent.facts import LOST, NEEDS_RECOVERY, NEEDS_RESET, REMAP_FAILED, DriverGpu, ReadError

_PATHS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: "PIX",
    pynvml.NVML_TOPOLOGY_SINGLE: "PIX",
    pynvml.NVML_TOPOLOGY_MULTIPLE: "PXB",
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: "PHB",
    pynvml.NVML_TOPOLOGY_NODE: "NODE",
}
_SWITCH = "switch"
_GONE = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
# The second concerns the links to other nodes, and leaves the GPU usable.
_NO_RECOVERY = (
    pynvml.NVML_GPU_RECOVERY_ACTION_NONE,
    pynvml.NVML_GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN,
)


def read_gpus() -> list[DriverGpu]:
    with _session():
        return [_read_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]


def read_matrix() -> str:
    """Write the links as `nvidia-smi topo -m` does, less the NICs, which NVML does not know."""
    with _session():
        handles = _handles()
        buses, ends = list(map(_bus_id, handles)), list(map(_link_ends, handles))

        def cell(one: int, other: int) -> str:
            direct = min(ends[one].count(buses[other]), ends[other].count(buses[one]))
            links = direct + min(ends[one].count(_SWITCH), ends[other].count(_SWITCH))
            return f"NV{links}" if links else _pcie_path(handles[one], handles[other])

        return _matrix(range(len(handles)), cell)


def read_pcie_paths() -> str:
    """Write the PCIe paths as `nvidia-smi topo -mp` does."""
    with _session():
        handles = _handles()
        return _matrix(range(len(handles)), lambda a, b: _pcie_path(handles[a], handles[b]))


def _handles() -> list[object]:
    return list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))


def _pcie_path(one: object, other: object) -> str:
    return _PATHS.get(pynvml.nvmlDeviceGetTopologyCommonAncestor(one, other), "SYS")


def _matrix(gpus: range, cell: Callable[[int, int], str]) -> str:
    rows = [[f"GPU{a}", *("X" if a == b else cell(a, b) for b in gpus)] for a in gpus]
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
        gpu.memory_mib, gpu.fault = _usable_bytes(handle) >> 20, _fault(handle)
        mig, _pending = _optional(pynvml.nvmlDeviceGetMigMode, handle) or (0, 0)
        gpu.mig, gpu.can_limit = bool(mig), _can_limit(handle)
        gpu.percent_busy = _percent_busy(handle)
        for query in (
            pynvml.nvmlDeviceGetComputeRunningProcesses,
            pynvml.nvmlDeviceGetGraphicsRunningProcesses,
            pynvml.nvmlDeviceGetMPSComputeRunningProcesses,
        ):
            for process in _optional(query, handle) or ():
                gpu.processes[process.pid] = (process.usedGpuMemory or 0) >> 20
    except pynvml.NVMLError as error:
        gpu.fault = NEEDS_RECOVERY if error.value == pynvml.NVML_ERROR_RESET_REQUIRED else LOST
    return gpu


def _usable_bytes(handle: object) -> int:
    """Return a GPU's memory less what is reserved. A driver before R510 does not say that."""
    if memory := _status(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2):
        return int(max(memory.total - memory.reserved, 0))
    memory = _status(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return int(memory.total) if memory else 0


def _percent_busy(handle: object) -> int | None:
    """Return the most in the driver's buffer of samples, which reaches back past the last call."""
    if (rates := _optional(pynvml.nvmlDeviceGetUtilizationRates, handle)) is None:
        return None
    kind = pynvml.NVML_GPU_UTILIZATION_SAMPLES
    _, samples = _optional(pynvml.nvmlDeviceGetSamples, handle, kind, 0) or (None, ())
    # Video is encoded and decoded by engines of their own, which these figures leave out.
    video = (pynvml.nvmlDeviceGetEncoderUtilization, pynvml.nvmlDeviceGetDecoderUtilization)
    others = [(_optional(query, handle) or [0])[0] for query in video]
    return int(max(rates.gpu, *others, *(each.sampleValue.uiVal for each in samples)))


def _fault(handle: object) -> str:
    *_, pending, failed = _status(pynvml.nvmlDeviceGetRemappedRows, handle) or (0, 0)
    if failed:
        return REMAP_FAILED
    if pending or _status(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle):
        return NEEDS_RESET
    asked = [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION]
    for action in _optional(pynvml.nvmlDeviceGetFieldValues, handle, asked) or ():
        if action.nvmlReturn == pynvml.NVML_SUCCESS and action.value.uiVal not in _NO_RECOVERY:
            return NEEDS_RECOVERY
    return ""


def _can_limit(handle: object) -> bool:
    """Say whether the driver limits memory by cgroup, by asking for the agent's own limit."""
    limits = pynvml.c_nvmlGetMemoryLimits_v1_t(nameSpace=b"/sys/fs/cgroup")
    try:
        pynvml.nvmlDeviceGetMemoryLimits_v1(handle, limits)
    except pynvml.NVMLError as error:
        if error.value in _GONE:
            raise
        return bool(error.value == pynvml.NVML_ERROR_NOT_FOUND)
    return True


def _status(query: Callable[..., Any], *arguments: object) -> Any:
    """Run a query of a GPU's state, where an unknown error also means that the GPU is lost."""
    return _optional(query, *arguments, fatal=(*_GONE, pynvml.NVML_ERROR_UNKNOWN))


def _optional(query: Callable[..., Any], *arguments: object, fatal: tuple[int, ...] = _GONE) -> Any:
    """Run a query, or return None if the GPU or driver lacks it. Only a `fatal` error raises."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in fatal:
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
