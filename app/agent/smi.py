"""Read the GPUs through nvidia-smi."""

import re
import subprocess

from app.agent.facts import LOST, NEEDS_RECOVERY, NEEDS_RESET, REMAP_FAILED, DriverGpu, ReadError
from extender.model.gpu_links import MAX_LINKED_GPUS

_SECONDS = 20
_FAULTS = {"[GPU is lost]": LOST, "[Unknown Error]": LOST, "[GPU requires reset]": NEEDS_RECOVERY}
_RECOVERY = re.compile(r"reset|reboot|drain", re.IGNORECASE)
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def read_gpus() -> list[DriverGpu]:
    """List the GPUs. For a lost one, nvidia-smi prints an error in place of its row and fails."""
    rows = _query("gpu", "index", "uuid", "pci.bus_id", "memory.total", "retired_pages.pending")
    by_index = {
        int(row[0]): row[1:] for row in rows if _number(row[0], -1) in range(MAX_LINKED_GPUS)
    }
    if not by_index:
        raise ReadError("nvidia-smi lists no GPU")
    gpus = [DriverGpu(fault=LOST) for _ in range(max(by_index) + 1)]
    for index, (uuid, bus_id, memory, pending) in by_index.items():
        gpu = gpus[index] = DriverGpu(memory_mib=_number(memory, 0), bus_id=bus_id)
        if uuid.startswith("GPU-"):
            gpu.uuid = uuid
        gpu.fault = _error_in(uuid, memory, pending) or (NEEDS_RESET if _is_yes(pending) else "")
    for gpu, (pending, failed) in _details(
        gpus, "remapped-rows", "remapped_rows.pending", "remapped_rows.failure"
    ):
        remap = REMAP_FAILED if _is_yes(failed) else NEEDS_RESET if _is_yes(pending) else ""
        gpu.fault = _error_in(pending, failed) or remap or gpu.fault
    for gpu, (pid, used) in _details(gpus, "compute-apps", "pid", "used_gpu_memory"):
        gpu.processes[_number(pid, 0)] = _number(used, 0)
    for gpu, (reserved, mig) in _details(gpus, "gpu", "memory.reserved", "mig.mode.current"):
        gpu.memory_mib, gpu.mig = max(gpu.memory_mib - _number(reserved, 0), 0), mig == "Enabled"
    for gpu, (action,) in _details(gpus, "gpu", "gpu_recovery_action"):
        gpu.fault = gpu.fault or (NEEDS_RECOVERY if _RECOVERY.search(action) else "")
    return gpus


def read_matrix() -> str:
    return _topo("-m")


def read_pcie_paths() -> str:
    return _topo("-mp")


def _topo(option: str) -> str:
    """Return a matrix without its legends, which are most of the text."""
    return _COLOURS.sub("", _run("topo", option)).partition("Legend")[0].rstrip() + "\n"


def _details(
    gpus: list[DriverGpu], subject: str, *fields: str
) -> list[tuple[DriverGpu, list[str]]]:
    """Return each row of a query with its GPU, or none if this driver is too old for the query."""
    by_uuid = {gpu.uuid: gpu for gpu in gpus if gpu.uuid}
    try:
        rows = _query(subject, "gpu_uuid", *fields)
    except ReadError:
        return []
    return [(by_uuid[uuid], cells) for uuid, *cells in rows if uuid in by_uuid]


def _error_in(*cells: str) -> str:
    return next((_FAULTS[cell] for cell in cells if cell in _FAULTS), "")


def _query(subject: str, *fields: str) -> list[list[str]]:
    output = _run(f"--query-{subject}={','.join(fields)}", "--format=csv,noheader,nounits")
    rows = ([cell.strip() for cell in line.split(",")] for line in output.splitlines())
    return [row for row in rows if len(row) == len(fields)]


def _run(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["nvidia-smi", *arguments], capture_output=True, errors="replace", timeout=_SECONDS
        )
    except OSError as error:
        raise ReadError(f"nvidia-smi: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise ReadError(f"nvidia-smi did not answer in {_SECONDS} s") from None
    if done.returncode and "GPU-" not in done.stdout:
        words = (done.stdout + done.stderr).strip().partition("\n")[0]
        raise ReadError(f"nvidia-smi: {words[:200] or f'status {done.returncode}'}")
    return done.stdout


def _number(text: str, default: int) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,8}", text) else default


def _is_yes(text: str) -> bool:
    return text.lower() == "yes" or _number(text, 0) > 0
