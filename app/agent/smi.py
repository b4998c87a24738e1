"""Read the GPUs through nvidia-smi."""

import re
import subprocess
from contextlib import suppress

from app.agent.facts import LOST, NEEDS_RESET, REMAP_FAILED, DriverGpu, ReadError
from extender.model.gpu_links import MAX_LINKED_GPUS

_SECONDS = 20
_LOST_TEXTS = ("[GPU is lost]", "[GPU requires reset]", "[Unknown Error]")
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
        if any(each in _LOST_TEXTS for each in (uuid, memory, pending)):
            gpu.fault = LOST
        elif _is_yes(pending):
            gpu.fault = NEEDS_RESET
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    with suppress(ReadError):
        fields = ("gpu_uuid", "remapped_rows.pending", "remapped_rows.failure")
        for uuid, pending, failed in _query("remapped-rows", *fields):
            if uuid in by_uuid and (_is_yes(failed) or _is_yes(pending)):
                by_uuid[uuid].fault = REMAP_FAILED if _is_yes(failed) else NEEDS_RESET
    with suppress(ReadError):
        for uuid, pid, used in _query("compute-apps", "gpu_uuid", "pid", "used_gpu_memory"):
            if uuid in by_uuid:
                by_uuid[uuid].processes[_number(pid, 0)] = _number(used, 0)
    return gpus


def read_matrix() -> str:
    """Return the link matrix without its legends, which are most of the text."""
    return _COLOURS.sub("", _run("topo", "-m")).partition("Legend")[0].rstrip() + "\n"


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
