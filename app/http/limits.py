"""How large a request may be, other than in bytes: in depth, in width and in values."""

from extender.kernels.extent import Extent

MAX_DEPTH = 128
MAX_NODES = 100_000
"""The limit of every list and map, as the nodes are the longest that a real request has."""
MAX_VALUES = 1_000_000
"""The limit for what is decoded at once. No object of the API server's comes near it."""

_BYTES_PER_VALUE = 12
"""Whole nodes and pods take about twice this, so they meet the limit in bytes first."""

TOO_DEEP = f"is nested too deeply; the limit is {MAX_DEPTH} levels"
TOO_WIDE = f"has more nodes, or other entries of one list or map, than the limit of {MAX_NODES}"


def values_allowed(limit_bytes: int) -> int:
    return max(MAX_VALUES, limit_bytes // _BYTES_PER_VALUE)


def excess(extent: Extent, max_values: int = MAX_VALUES) -> tuple[str, int] | None:
    """Return what is wrong, as the end of a sentence, and the status to refuse it with."""
    if extent.depth > MAX_DEPTH:
        return TOO_DEEP, 400
    if extent.width > MAX_NODES:
        return TOO_WIDE, 413
    if extent.values > max_values:
        return f"has more JSON values than the limit of {max_values}", 413
    return None
