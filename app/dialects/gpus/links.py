"""Read the links between a node's GPUs, from Berth's annotation or the product's label."""

import re
from functools import cache, lru_cache
from itertools import combinations

from app.dialects.decoding.objects import Metadata
from app.dialects.gpus.mig import PRODUCT
from app.dialects.gpus.topo_matrix import PCIE_SCORES, SCORE_PER_NVLINK, MatrixError, parse_matrix
from app.dialects.names import GPU_RESOURCE, GPU_TOPOLOGY
from extender.model.gpu_links import MAX_LINKED_GPUS, GpuLinks, format_mask, mask_of

# Product and NVLinks per pair. Boards of eight or more are joined by NVSwitch. A node with fewer
# may be a slice of such a board, with its links switched off, so it needs the annotation.
_NVSWITCH_PRODUCTS = (
    (re.compile(r"V100-SXM3"), 6),
    (re.compile(r"A100-SXM"), 12),
    (re.compile(r"A800-SXM|H800$"), 8),
    (re.compile(r"H100-(80GB-HBM3|SXM)|H200$|H200-(141GB|SXM)|\bB200|\bB300"), 18),
    (re.compile(r"\bH20(-3e)?$"), 18),
)
_NVSWITCH_MIN_GPUS = 8
_MAX_NVLINKS_OF_A_GPU = 18


def read_gpu_links(metadata: Metadata, healthy: int, installed: int) -> GpuLinks | None:
    """Return the links, or None if they are unknown. Raises `MatrixError` for a bad annotation."""
    text = metadata.annotations.get(GPU_TOPOLOGY)
    topology = parse_matrix(text) if text is not None else None
    if healthy == 0:
        return None
    if topology is None:
        return _from_product(metadata.labels.get(PRODUCT, ""), healthy, installed)
    if topology.gpus == healthy:
        return topology
    if topology.gpus != installed:
        raise MatrixError(f"it shows {topology.gpus} GPUs, but {GPU_RESOURCE} is {installed}")
    # A GPU is unhealthy and nothing says which. That is harmless only if all are linked alike.
    scores = topology.pair_scores
    links = {score // SCORE_PER_NVLINK for gpu, row in enumerate(scores) for score in row[:gpu]}
    if len(links) > 1:
        raise MatrixError(f"only {healthy} of its {installed} GPUs are healthy; which is unknown")
    return GpuLinks(tuple(row[:healthy] for row in scores[:healthy]))


@lru_cache(maxsize=64)
def as_the_plugin_picks(topology: GpuLinks, offered: int) -> tuple[GpuLinks, str]:
    """Return links by which Berth picks what the device plugin does, and an error if any are lost.

    The plugin counts no NVLink that ends at an NVSwitch. That changes no pick if all pairs have as
    many, so each pair is given the fewest: none, while a GPU that has lost its links is offered.
    """
    nvlinks = [[score // SCORE_PER_NVLINK for score in row] for row in topology.pair_scores]
    linked = [gpu for gpu, row in enumerate(nvlinks) if any(row)]
    fewest = min((nvlinks[one][other] for one, other in combinations(linked, 2)), default=0)
    if fewest * (len(linked) - 1) <= _MAX_NVLINKS_OF_A_GPU:
        # No switch joins them all. Only through one can a GPU show more links than it has.
        return topology, ""
    error = ""
    if unlinked := offered & ~mask_of(linked):
        fewest = 0
        error = (
            f"its NVLinks are not counted: GPU {format_mask(unlinked)} has none,"
            " and the device plugin, which does not see an NVSwitch, may pick it"
        )
    scores = tuple(
        tuple(
            score % SCORE_PER_NVLINK + min(score // SCORE_PER_NVLINK, fewest) * SCORE_PER_NVLINK
            for score in row
        )
        for row in topology.pair_scores
    )
    return GpuLinks(scores, topology.near_nics), error


@lru_cache(maxsize=64)
def is_meshed(topology: GpuLinks | None) -> bool:
    """Say whether every pair of GPUs is joined by NVLink."""
    rows = topology.pair_scores if topology else ()
    pairs = [score for gpu, row in enumerate(rows) for score in row[:gpu]]
    return min(pairs, default=0) >= SCORE_PER_NVLINK


def _from_product(product: str, healthy: int, installed: int) -> GpuLinks | None:
    if _NVSWITCH_MIN_GPUS <= installed <= MAX_LINKED_GPUS:
        for pattern, links in _NVSWITCH_PRODUCTS:
            if pattern.search(product):
                return _all_to_all(healthy, links * SCORE_PER_NVLINK + PCIE_SCORES["NODE"])
    return None


@cache
def _all_to_all(gpus: int, score: int) -> GpuLinks:
    every = range(gpus)
    return GpuLinks(tuple(tuple(0 if one == other else score for other in every) for one in every))
