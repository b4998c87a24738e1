"""Look-ups by name, for `/explain` to find what a user means."""

from collections.abc import Iterator, Set
from itertools import islice

from extender.model.text import closest_name
from extender.state.journal import Decision, DecisionKind
from extender.state.state import SchedulerState

_NAMES_COMPARED = 2000


class NameLookup:
    """Finds gangs, evicted pods and similar names. Pods and gangs are named `namespace/name`."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state

    def gangs(self, name: str) -> Iterator[list[str]]:
        """Yield the UIDs of the members of each whole gang of this name."""
        for gang in self._state.store.gangs.values():
            if gang.name == name and gang.parent is None:
                yield [*gang.pending, *gang.running, *gang.succeeded]

    def evictions(
        self,
        *,
        pods: Set[str] = frozenset(),
        gangs: Set[str] = frozenset(),
        owners: Set[str] = frozenset(),
    ) -> list[Decision]:
        """Return the evictions of these pods, gangs or controllers (by UID), latest first.

        A workload is named as its gang would be.
        """
        return [
            each
            for each in reversed(self._state.journal.evictions.values())
            if each.deed is DecisionKind.EVICTED
            and (
                each.pod in pods
                or not gangs.isdisjoint((each.gang, each.workload))
                or (each.owner and each.owner in owners)
            )
        ]

    def similar_name(self, namespace: str, name: str) -> str | None:
        """Return the pending pod or gang that was probably meant, in any namespace."""
        pods = [each.pod for each in islice(self._state.store.pending.values(), _NAMES_COMPARED)]
        for pod in pods:
            if pod.name == name or pod.name.startswith(f"{name}-"):
                return pod.key
        in_namespace = dict.fromkeys(
            own
            for pod in pods
            if pod.namespace == namespace
            for own in (pod.name, pod.gang.name.rpartition("/")[2] if pod.gang else pod.name)
            if own != name
        )
        closest = closest_name(name, in_namespace)
        return f"{namespace}/{closest}" if closest else None
