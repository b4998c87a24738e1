"""Read and write the batch resources that a Node lends, and the annotation that says why."""

from collections.abc import Mapping

from app.dialects.names import LENDING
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


def status_patch(batch_resources: BatchResources) -> dict[str, object]:
    """Return the patch to a Node's status, which may change its annotations too."""
    resources: dict[str, str | None] = {BATCH_CPU: None, BATCH_MEMORY: None}
    if batch_resources.amounts:
        millicores, size = batch_resources.amounts
        resources = {BATCH_CPU: str(millicores), BATCH_MEMORY: f"{size // _MEBIBYTE}Mi"}
    return {
        "metadata": {
            "annotations": {
                LENDING: batch_resources.reason.label if batch_resources.reason else None
            }
        },
        "status": {"capacity": resources, "allocatable": resources},
    }
