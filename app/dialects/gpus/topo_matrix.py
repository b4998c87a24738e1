"""Parse the text of `nvidia-smi topo -m`, which that of `nvidia-smi topo -mp` may follow.

People paste it with its tabs replaced, its lines indented, wrapped or joined, and its cells fused.
So the parser reads a stream of words and relies on no white space at all.
"""

import re
from contextlib import suppress
from itertools import combinations

from extender.model.caches import bounded_cache
from extender.model.gpu_links import MAX_LINKED_GPUS, GpuLinks, mask_of

# The scores that NVIDIA's device plugin gives to each path.
PCIE_SCORES = {"PIX": 50, "PXB": 40, "PHB": 30, "NODE": 20, "SYS": 10, "SOC": 10}
SCORE_PER_NVLINK = 100
_MAX_SCORED_NVLINKS = 18

_NOISE = re.compile(r"(?:\x1b|\^\[|\\x1b|\\u001b|\\033|\\e)?\[[0-9;]*m|\\[nrt]|[|>#`*\"']|-{3,}")
_GPU = re.compile(r"GPU([0-9]{1,4})")
_CELL = re.compile(r"\s*(NV[1-9][0-9]?|PIX|PXB|PHB|NODE|SYS|SOC|X)")
_AFFINITY = re.compile(r"\s*([0-9][0-9,-]*)")
_NIC = re.compile(r"[^A-Za-z]*[A-Za-z].*[0-9]")
_USUAL_NIC = re.compile(r"NIC[0-9]|mlx[0-9]_")


class MatrixError(ValueError):
    """The error for a link matrix that cannot be used."""


@bounded_cache(64)
def parse_matrix(text: str) -> GpuLinks:
    text = _NOISE.sub(" ", text)
    cells, cpus = _read_matrix(text)
    gpus, paths = len(cells), _pcie_paths(text, len(cells))
    scores = [[0] * gpus for _ in range(gpus)]
    for one, other in combinations(range(gpus), 2):
        by_affinity = "NODE" if cpus[one] == cpus[other] else "SYS"
        path = paths[one][other] if paths else by_affinity
        scores[one][other] = scores[other][one] = _score(cells[one][other], path)
    near_nics = (
        mask_of(gpu for gpu in range(gpus) if not near.isdisjoint(cells[gpu][gpus:]))
        for near in ({"PIX", "PXB", "PHB", "NODE"}, {"PIX", "PXB"})
    )
    return GpuLinks(tuple(map(tuple, scores)), (next(near_nics), next(near_nics)))


def _read_matrix(text: str) -> tuple[tuple[list[str], ...], tuple[str, ...]]:
    """Return the cells and the CPU affinity of each GPU in the text's first matrix."""
    gpus, devices, rows = _split(text.partition("Legend")[0])
    cells, cpus = zip(*(_read_row(gpu, row, devices) for gpu, row in enumerate(rows)), strict=True)
    for gpu in range(gpus):
        if cells[gpu][gpu] != "X" or cells[gpu].count("X") != 1:
            raise MatrixError(f"row GPU{gpu} must have X in its own column and in no other")
    for one, other in combinations(range(gpus), 2):
        cell, mirrored = cells[one][other], cells[other][one]
        if cell != mirrored:
            raise MatrixError(f"GPU{one} to GPU{other} is {cell}, but the reverse is {mirrored}")
    return cells, cpus


def _pcie_paths(text: str, gpus: int) -> tuple[list[str], ...]:
    """Return the cells of a second matrix that has the same GPUs and no NVLinks, or none."""
    with suppress(MatrixError):
        if later := list(_GPU.finditer(text))[2 * gpus :]:
            cells, _ = _read_matrix(text[later[0].start() :])
            if len(cells) == gpus and not any("NV" in cell for row in cells for cell in row):
                return cells
    return ()


def _split(text: str) -> tuple[int, int, list[str]]:
    """Return the header's number of GPUs and of all devices, and the text of each GPU's row."""
    pieces = _GPU.split(text)
    numbers, texts = [int(number) for number in pieces[1::2]], pieces[2::2]
    if not numbers or _CELL.match(texts[0]):
        raise MatrixError("no header (GPU0 GPU1 ...); give the whole text of nvidia-smi topo -m")
    gpus = numbers.index(0, 1) if 0 in numbers[1:] else len(numbers)
    if numbers[:gpus] != list(range(gpus)):
        raise MatrixError("the matrix is cut off or out of order: it must start at GPU0")
    if gpus > MAX_LINKED_GPUS:
        raise MatrixError(f"{gpus} GPUs is above the limit of {MAX_LINKED_GPUS}")
    rows = numbers[gpus : 2 * gpus]
    if len(rows) < gpus:
        raise MatrixError(f"the matrix is cut off: {gpus} GPUs in the header, {len(rows)} rows")
    if rows != numbers[:gpus]:
        raise MatrixError(f"the rows must be GPU0 to GPU{gpus - 1}, once each and in order")
    if numbers[2 * gpus : 2 * gpus + 1] == [gpus]:
        raise MatrixError(f"the matrix is cut off: it has a row but no column for GPU{gpus}")
    words = filter(_NIC.match, texts[gpus - 1].split())
    nics = sum(len(_USUAL_NIC.findall(word)) or 1 for word in words)
    return gpus, gpus + nics, texts[gpus : 2 * gpus]


def _read_row(gpu: int, text: str, devices: int) -> tuple[list[str], str]:
    """Return a row's cells, and the CPUs near its GPU if it names them."""
    cells, at = [], 0
    while match := _CELL.match(text, at):
        cells.append(match[1])
        at = match.end()
    if len(cells) > devices:
        raise MatrixError(f"row GPU{gpu} has {len(cells)} cells for {devices} columns")
    if len(cells) < devices:
        then = f", then {text[at:].split()[0][:20]!r}" if text[at:].strip() else ""
        found = f"{len(cells)} of {devices} cells{then}"
        raise MatrixError(f"row GPU{gpu} is cut off or damaged: it has {found}")
    affinity = _AFFINITY.match(text, at)
    return cells, affinity[1] if affinity else ""


def _score(cell: str, pcie_path: str) -> int:
    """Return a pair's score. The plugin adds the PCIe path, which `NV<n>` hides, to the NVLinks."""
    if cell in PCIE_SCORES:
        return PCIE_SCORES[cell]
    return min(int(cell[2:]), _MAX_SCORED_NVLINKS) * SCORE_PER_NVLINK + PCIE_SCORES[pcie_path]
