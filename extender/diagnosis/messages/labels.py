"""Format label selectors and topology domains for a sentence."""

from collections.abc import Iterable, Sequence

from extender.diagnosis.messages.words import level_noun
from extender.model.constraints import Requirement
from extender.model.inter_pod import PodSelector
from extender.model.text import listed
from extender.model.volumes import AnyOf, VolumeTopology

_OPERATORS = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}


def is_node_level(label: str) -> bool:
    """Say whether each domain of a level is one node. Drivers of local disks have such labels."""
    return level_noun(label) == "node"


def in_domain(label: str, which: str) -> str:
    """Return "in one zone" or "on each node", for a `which` of "one" or "each"."""
    return f"{_preposition(label)} {which} {level_noun(label)}"


def in_domains(label: str, values: Iterable[str]) -> str:
    """Return, for example, "in zone a or b" or "on node a"."""
    return f"{_preposition(label)} {level_noun(label)} {listed(sorted(values), 'or')}"


def selector_words(selector: PodSelector, namespace: str) -> str:
    """Return "pods with app=db", and their namespaces unless that is only the given one."""
    labels = _requirements_words(selector.requirements)
    words = f"pods with {labels}" if labels else "pods"
    if any(scope.selector is not None for scope in selector.scopes):
        return f"{words} of the selected namespaces"
    names = frozenset.intersection(*(scope.names for scope in selector.scopes))
    if names == {namespace}:
        return words
    return f"{words} of namespace {listed(sorted(names), 'or')}" if names else "an empty selector"


def topology_words(topology: VolumeTopology) -> str:
    """Say from where some storage can be reached, such as "in zone a"."""
    return " and ".join(dict.fromkeys(map(_alternatives_words, topology.clauses)))


def _alternatives_words(any_of: AnyOf) -> str:
    """Word the alternatives that name domains. A zone label has others, for nodes without one."""
    named = (
        " and ".join(in_domains(each.key, each.values) for each in one if each.operator == "In")
        for one in any_of
    )
    if places := list(dict.fromkeys(filter(None, named))):
        return listed(places, "or")
    wanted = listed([_requirements_words(one) for one in any_of], "or")
    return f"on nodes with {wanted}" if wanted else "on no node"


def _requirements_words(requirements: Sequence[Requirement]) -> str:
    """Format requirements as kubectl's `--selector` takes them."""
    return ",".join(map(_requirement_words, requirements))


def _requirement_words(requirement: Requirement) -> str:
    key, operator, values = requirement.key, requirement.operator, sorted(requirement.values)
    if not values:
        return f"!{key}" if operator == "DoesNotExist" else key
    if len(values) == 1 and operator in _OPERATORS:
        return f"{key}{_OPERATORS[operator]}{values[0]}"
    return f"{key} {operator.lower()} ({','.join(values)})"


def _preposition(label: str) -> str:
    return "on" if is_node_level(label) else "in"
