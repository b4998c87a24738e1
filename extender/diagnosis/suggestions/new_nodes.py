"""The last suggestion: more nodes, and where they must be. No trial can check it."""

from collections.abc import Collection

from extender.diagnosis.claims import located_claims, unbound_claims
from extender.diagnosis.funnel import Funnel
from extender.diagnosis.messages.inter_pod import tightest_spread
from extender.diagnosis.messages.labels import in_domain, in_domains, is_node_level
from extender.diagnosis.messages.volumes import size_words
from extender.diagnosis.messages.words import amount_of, counted, gpus_of, level_noun
from extender.diagnosis.neighbours import domain_values, relations_in
from extender.diagnosis.result import Actor, Change
from extender.index.pod_counts import Presence
from extender.model.resources import CPU, MEMORY
from extender.model.text import listed
from extender.model.volumes import VolumeTopology
from extender.placement.shortfall import Shortfall
from extender.state.state import SchedulerState


def new_nodes(
    state: SchedulerState, shortfall: Shortfall, funnel: Funnel, level: str
) -> Change | None:
    """Return the change, or None if no new node would help. The members must share a `level`."""
    shape, lacking = funnel.shape, max(shortfall.wanted - shortfall.room, 1)
    if level and is_node_level(level):
        lacking = shortfall.wanted
    needs = _NodeNeeds(state, funnel, shortfall.wanted, lacking)
    apart = {term.level for term in relations_in(funnel.key).exclusive_terms()}
    if not needs.can_be_met or (level in apart and shortfall.wanted > 1):
        return None
    others = [amount_of(name, size) for name, size in shape.requests if name in (CPU, MEMORY)]
    words = f"add nodes that it may use, for {counted(lacking, 'more pod')}"
    if size := listed([each for each in (gpus_of(shape), *others) if each]):
        words += f" of {size}"
    if level:
        words += f" {in_domain(level, 'one')}"
    words = ", ".join((words, *needs.conditions))
    return Change("add_nodes", words, value=str(lacking), by=Actor.OPERATOR)


class _NodeNeeds:
    """What a pod's volumes and the pods around it ask of a new node."""

    def __init__(self, state: SchedulerState, funnel: Funnel, wanted: int, lacking: int) -> None:
        self._state, self._funnel, self._relations = state, funnel, relations_in(funnel.key)
        self._allowed: dict[str, set[str]] = {}
        """By level: the only domains that would do."""
        self._others: list[str] = []
        self._is_hopeless = bool(funnel.key.volumes and funnel.key.volumes.exclusive)
        if claims := funnel.shape.claims:
            self._is_hopeless |= bool(claims.shared)
            self._others.append("with DRA devices that its ResourceClaims select")
        self._add_volumes()
        self._add_affinity()
        self._add_anti_affinity(wanted)
        if self._relations.own.spread:
            self._add_spread(lacking)

    @property
    def can_be_met(self) -> bool:
        """Whether some domain is left at each level, and is not a node that exists already."""
        levels = self._allowed.items()
        return not self._is_hopeless and all(v and not is_node_level(k) for k, v in levels)

    @property
    def conditions(self) -> list[str]:
        places = (in_domains(level, values) for level, values in self._allowed.items())
        return list(dict.fromkeys((*places, *self._others)))

    def _add_volumes(self) -> None:
        storage, pod = self._state.index.storage, self._funnel.pod
        for each in located_claims(self._state.index, pod):
            self._confine_to(each.topology)
        for storage_class, claims in unbound_claims(storage, pod).items():
            name, driver = storage_class.name, storage.drivers.get(storage_class.driver)
            if not storage_class.driver:
                self._others.append(f"with free volumes of class {name}")
                continue
            self._confine_to(storage_class.topology)
            if driver and driver.publishes_capacity:
                self._others.append(f"with {size_words(claims)} of capacity in class {name}")

    def _add_affinity(self) -> None:
        index = self._state.index
        for term in self._relations.own.affinity:
            rows = index.pod_counts.matching(term.selector, Presence.LEAVING)
            if rows or not self._relations.is_self_affine:
                self._confine(term.level, domain_values(index, term.level, rows))

    def _add_anti_affinity(self, wanted: int) -> None:
        index, taken = self._state.index, dict[str, set[int]]()
        for term in self._relations.own.anti_affinity:
            rows = index.pod_counts.matching(term.selector, Presence.RESERVED)
            taken.setdefault(term.level, set()).update(rows)
        for term in self._relations.barred_by:
            taken.setdefault(term.level, set()).update(index.pod_counts.owning(term))
        for level in sorted(each for each in taken if not is_node_level(each)):
            values = domain_values(index, level, taken[level])
            if level in self._allowed:
                self._allowed[level] -= values
            elif values:
                self._others.append(f"not {in_domains(level, values)}")
        for term in self._relations.exclusive_terms() if wanted > 1 else ():
            self._others.append(f"each {in_domain(term.level, 'its own')}")
            self._is_hopeless |= len(self._allowed.get(term.level, range(wanted))) < wanted

    def _add_spread(self, lacking: int) -> None:
        constraint, domains = tightest_spread(self._state, self._funnel)
        level, has_enough = constraint.level, len(domains) >= constraint.min_domains
        if level in self._allowed:
            most = constraint.max_skew + (min(each.pods for each in domains) if has_enough else 0)
            self._allowed[level] -= {each.name for each in domains if each.pods + lacking > most}
        elif not domains:
            self._others.append(f"with the label {level}")
        elif not has_enough:
            self._others.append(in_domain(level, "a new"))
        elif lacking > 1 or is_node_level(level):
            self._others.append(f"so that its pods can spread evenly by {level_noun(level)}")
        else:
            self._confine(level, [domains[0].name])

    def _confine_to(self, topology: VolumeTopology) -> None:
        for any_of in topology.clauses:
            named: dict[str, set[str]] = {}
            for each in (each for one in any_of for each in one if each.operator == "In"):
                named.setdefault(each.key, set()).update(each.values)
            for level, values in named.items():
                self._confine(level, values)

    def _confine(self, level: str, values: Collection[str]) -> None:
        selected = self._funnel.shape.constraints.only_values_of(level)
        allowed = self._allowed.get(level, set(selected or values))
        self._allowed[level] = allowed.intersection(values)
