"""Sort the members to be placed into cohorts that are alike, inside the scopes that they name."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.model.conflicts import Aversion
from extender.model.gang import Locality
from extender.model.pod import Demand, Placement, Pod

NEARBY = Locality("")
"""What a gang gets without asking: the narrowest domain that fits, of any level that is known."""


class Shape(NamedTuple):
    """All that decides where a pod may go, apart from its gang."""

    demand: Demand
    avoided: bytes = b""
    """A bit per row: nodes that kube-scheduler withheld for reasons Berth cannot see."""


class Company(NamedTuple):
    """The members of a gang other than those being placed."""

    placed: Sequence[tuple[Pod, str]] = ()
    """Those that run or hold, with their nodes."""
    waiting: Sequence[Pod] = ()


class Ties(NamedTuple):
    """How a pod's place depends on those of the other members."""

    localities: tuple[Locality, ...]
    averse: tuple[Aversion, ...]
    matched: tuple[Aversion, ...]
    """The members' terms, its own included, that its labels match."""

    def marks(self) -> Iterator[Hashable]:
        """Name what the pod leaves on its node for later members to seek or shun."""
        yield from (locality.scope for locality in self.localities)
        yield from ((term, "holder") for term in self.averse)
        yield from ((term, "match") for term in self.matched)

    def shunned(self) -> Iterator[tuple[str, Hashable]]:
        """Give the marks whose domains the pod must keep out of, each with its level."""
        yield from ((term.level, (term, "match")) for term in self.averse)
        yield from ((term.level, (term, "holder")) for term in self.matched)

    def exclusive(self) -> list[Aversion]:
        """Return the terms by which two such pods cannot share a domain."""
        return [term for term in self.averse if term in self.matched]


@dataclass(eq=False, slots=True)
class Cohort:
    shape: Shape
    ties: Ties
    pods: list[Pod] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Circle:
    """The members that share a scope. Narrower scopes nest inside it."""

    locality: Locality
    parts: "list[Cohort | Circle]" = field(default_factory=list)
    cohorts: list[Cohort] = field(default_factory=list)
    """Those of every depth."""


class Muster:
    def __init__(self, members: Sequence[tuple[Pod, Shape]], company: Company) -> None:
        pods = [*(pod for pod, _ in members), *(pod for pod, _ in company.placed)]
        self._terms = list(dict.fromkeys(term for pod in pods for term in pod.aversions))
        self._has_gpus = any(pod.demand.has_gpus for pod in pods)
        self._near_scopes = {
            pod.gang.localities[0].scope
            for pod in pods
            if pod.gang and pod.gang.localities and self._gains_from_nearness(pod)
        } - {NEARBY.scope}
        cohorts: dict[tuple[Shape, Ties], Cohort] = {}
        for pod, shape in members:
            ties = self.ties_of(pod)
            if (shape, ties) not in cohorts:
                cohorts[shape, ties] = Cohort(shape, ties)
            cohorts[shape, ties].pods.append(pod)
        self.cohorts = list(cohorts.values())
        self.parts = _nested(self.cohorts, 0)

    def ties_of(self, pod: Pod) -> Ties:
        matched = tuple(term for term in self._terms if term.matches(pod.namespace, pod.labels))
        return Ties(self.localities_of(pod), pod.aversions, matched)

    def localities_of(self, pod: Pod) -> tuple[Locality, ...]:
        """The members of a scope are all inside `NEARBY` or all outside, to be placed as one."""
        stated = pod.gang.localities if pod.gang else ()
        near = stated[0].scope in self._near_scopes if stated else self._gains_from_nearness(pod)
        return (NEARBY, *stated) if near else stated

    def _gains_from_nearness(self, pod: Pod) -> bool:
        """A launcher without GPUs need not be near its workers, and is better off elsewhere."""
        if pod.gang is None or pod.gang.anywhere or pod.demand.placement is Placement.SPREAD:
            return False
        return pod.demand.has_gpus or not self._has_gpus


def size_of(part: Cohort | Circle) -> tuple[int, bool, bool, list[int], int]:
    """Order parts by how hard they are to place: by their largest pod, then by their number."""
    cohorts = part.cohorts if isinstance(part, Circle) else [part]
    demand = max((cohort.shape.demand for cohort in cohorts), key=bulk)
    gpus, needs_links, amounts = bulk(demand)
    confined = isinstance(part, Circle) and bool(part.locality.required)
    return (gpus, confined, needs_links, amounts, sum(len(cohort.pods) for cohort in cohorts))


def bulk(demand: Demand) -> tuple[int, bool, list[int]]:
    return (demand.milli, demand.needs_links, [amount for _, amount in demand.requests])


def _nested(cohorts: list[Cohort], depth: int) -> list[Cohort | Circle]:
    """Return the parts at one depth, hardest first."""
    parts: list[Cohort | Circle] = []
    inner: dict[str, list[Cohort]] = {}
    for cohort in cohorts:
        if depth < len(cohort.ties.localities):
            inner.setdefault(cohort.ties.localities[depth].scope, []).append(cohort)
        else:
            parts.append(cohort)
    for within in inner.values():
        locality = within[0].ties.localities[depth]
        circle = Circle(locality, _nested(within, depth + 1), within)
        # Nearness that nobody asked for has nothing to add around a single stated scope.
        idle = locality == NEARBY and len(circle.parts) == 1 and isinstance(circle.parts[0], Circle)
        parts.append(circle.parts[0] if idle else circle)
    return sorted(parts, key=size_of, reverse=True)
