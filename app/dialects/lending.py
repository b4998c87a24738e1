"""Read and write the batch resources that a Node lends, and the annotations that go with them."""

from collections.abc import Mapping

from app.dialects.decoding.values import optional_int
from app.dialects.names import CPU_CEILING, LENDING
from extender.model.colocation import (
    BatchResources,
    LendingReason,
)
from extender.model.resources import BATCH_CPU, BATCH_MEMORY

_REASONS = {each.label: each for each in LendingReason}
_MEBIBYTE = 1 << 20


def read_lending_reason(annotations: Mapping[str, str]) -> LendingReason:
    """Read a Node's lending annotation. Any text there means that the figures are Berth's."""
    said = annotations.get(LENDING)
    return LendingReason.NONE if said is None else _REASONS.get(said) or LendingReason.UNMEASURED


def read_cpu_ceiling(annotations: Mapping[str, str]) -> int:
    """Read the millicores at which the agent is to keep a Node's use, or 0 if there are none."""
    return max(optional_int(annotations.get(CPU_CEILING)) or 0, 0)


def status_patch(batch_resources: BatchResources) -> dict[str, object]:
    """Return the patch to a Node's status, which may change its annotations too."""
    resources: dict[str, str | None] = {BATCH_CPU: None, BATCH_MEMORY: None}
    if batch_resources.amounts:
        millicores, size = batch_resources.amounts
        resources = {BATCH_CPU: str(millicores), BATCH_MEMORY: f"{size // _MEBIBYTE}Mi"}
    return {
        "metadata": {
            "annotations": {
                LENDING: batch_resources.reason.label if batch_resources.reason else None,
                CPU_CEILING: str(batch_resources.cpu_ceiling)
                if batch_resources.cpu_ceiling
                else None,
            }
        },
        "status": {"capacity": resources, "allocatable": resources},
    }
