"""Read a policy/v1 PodDisruptionBudget."""

from app.dialects.core.selectors import requirements
from app.dialects.decoding.objects import BudgetObject
from extender.model.preemption import DisruptionBudget


def read_budget(source: BudgetObject) -> DisruptionBudget:
    """Read a budget. As in the Eviction API, it allows nothing while its status is stale."""
    metadata, status, selector = source.metadata, source.status, source.spec.selector
    return DisruptionBudget(
        metadata.uid or f"{metadata.namespace}/{metadata.name}",
        metadata.namespace or "default",
        metadata.name,
        None if selector is None else requirements(selector),
        status.disruptions_allowed if status.observed_generation >= metadata.generation else 0,
    )
