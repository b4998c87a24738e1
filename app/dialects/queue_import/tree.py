"""Order queues that name their parents."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from app.errors import UserError


def parents_first(kind: str, parents: Mapping[str, str]) -> list[str]:
    """Return all names, of parents too, with each parent before its children."""
    graph = {name: [parent] if parent else [] for name, parent in sorted(parents.items())}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        raise UserError(f"the {kind}s form a cycle: {' -> '.join(error.args[1])}") from None
