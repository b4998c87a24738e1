"""Resource names and amounts. CPU is in millicores; all else is in bytes or whole units."""

GPU = "gpu"
"""A whole GPU or, under some settings of NVIDIA's device plugin, a slice or replica of one."""
MILLI_GPU = "gpu thousandths"
"""GPUs of every form together, in thousandths of a whole one. No pod requests it."""
PARTITIONED_MILLI = "gpu thousandths in partitions"
"""The GPUs that a DRA driver offers only as MIG partitions. No pod requests it."""
CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
BATCH_CPU, BATCH_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
"""What a node lends of its idle CPU and memory. The first is a plain number of millicores."""
BATCH_RESOURCES = (BATCH_CPU, BATCH_MEMORY)

MILLI = 1000

Amounts = tuple[tuple[str, int], ...]
"""Positive amounts by resource name, sorted by name so that equal requests compare equal."""


def amounts(by_name: dict[str, int]) -> Amounts:
    return tuple(sorted(item for item in by_name.items() if item[1] > 0))
