"""Resource names and amounts. CPU is in millicores; all else is in bytes or whole units."""

GPU = "gpu"
CPU = "cpu"
MEMORY = "memory"
PODS = "pods"

Amounts = tuple[tuple[str, int], ...]
"""Positive amounts by resource name, sorted by name so that equal requests compare equal."""


def amounts(by_name: dict[str, int]) -> Amounts:
    return tuple(sorted(item for item in by_name.items() if item[1] > 0))
