"""Read the selectors of labels and of nodes that many kinds of object have."""

from app.dialects.decoding.objects import LabelSelector, SelectorTerm
from extender.model.constraints import NodeSelectorTerm, Requirement


def requirements(selector: LabelSelector) -> tuple[Requirement, ...]:
    exact = (Requirement(k, "In", frozenset({v})) for k, v in selector.match_labels.items())
    rest = (Requirement(e.key, e.operator, frozenset(e.values)) for e in selector.match_expressions)
    return (*exact, *rest)


def node_selector_term(term: SelectorTerm) -> NodeSelectorTerm:
    kinds = ((term.match_expressions, False), (term.match_fields, True))
    return NodeSelectorTerm(
        tuple(
            Requirement(each.key, each.operator, frozenset(each.values), on_name)
            for expressions, on_name in kinds
            for each in expressions
        )
    )
