"""Random labels for pods and namespaces, and random constraints that refer to them."""

from app.dialects.decoding.objects import REQUIRED_TERMS
from app.dialects.decoding.values import Json
from app.lab.builders import HOST, ZONE
from app.lab.differential.choices import DOMAINS, RACK, REGION, Choices
from extender.model.inter_pod import NAMESPACE_NAME

NAMESPACES = ("team-a", "team-b", "team-c")
NAMESPACE_LABELS = {"stage": ("live", "test"), "owner": ("research", "product")}
POD_LABELS = {"app": ("web", "db", "cache"), "tier": ("front", "back")}
KEYED_LABELS = {"revision": ("1", "2"), "tenant": ("x", "y")}
"""Those for `matchLabelKeys` and `mismatchLabelKeys`, which a selector may not name as well."""
TAINTS = ("dedicated", "maintenance")
CORDON = "node.kubernetes.io/unschedulable"

_LEVELS = (HOST, HOST, ZONE, ZONE, RACK, REGION)


def pod_labels(choices: Choices) -> dict[str, str]:
    return choices.labels(POD_LABELS | KEYED_LABELS, 0.8)


def node_constraints(choices: Choices) -> Json:
    """Return the fields of a pod's spec that select nodes and tolerate their taints."""
    tolerations = [{"key": key, "operator": "Exists"} for key in choices.some((*TAINTS, CORDON))]
    key = choices.choice((ZONE, REGION))
    selection = {
        "nodeSelector": {key: choices.choice(DOMAINS[key])},
        "affinity": {"nodeAffinity": {REQUIRED_TERMS: choices.node_selector()}},
    }
    return choices.optional(0.12, selection) | choices.optional(0.5, {"tolerations": tolerations})


def affinity_terms(choices: Choices, *, negative: bool) -> Json:
    """Return a `podAffinity` or a `podAntiAffinity`.

    With `negative`, a namespace selector may consist of `NotIn` and `DoesNotExist` alone.
    """
    terms = choices.several(lambda: _term(choices))
    for term in () if negative else terms:
        if expressions := term.get("namespaceSelector", {}).get("matchExpressions"):
            expressions.append({"key": NAMESPACE_NAME, "operator": "Exists"})
    return {REQUIRED_TERMS: terms}


def self_affinity_terms(choices: Choices, labels: dict[str, str]) -> Json:
    """Return a `podAffinity` for pods with exactly these labels, of which there may be none yet."""
    selector = {"labelSelector": {"matchLabels": labels}}
    return {
        REQUIRED_TERMS: [selector | {"topologyKey": key} for key in choices.some(list(DOMAINS))]
    }


def spread_constraints(choices: Choices) -> list[Json]:
    return [_spread(choices, level) for level in dict.fromkeys(choices.some(_LEVELS))]


def _term(choices: Choices) -> Json:
    scope = {
        "namespaces": choices.some(NAMESPACES),
        "namespaceSelector": {} if choices.chance(0.3) else choices.selector(NAMESPACE_LABELS),
    }
    term = {"topologyKey": choices.choice(_LEVELS), **choices.optional(0.3, scope)}
    if choices.chance(0.04):
        return term
    match, mismatch = choices.sample(list(KEYED_LABELS), 2)
    keys = choices.optional(0.25, {"matchLabelKeys": [match], "mismatchLabelKeys": [mismatch]})
    return term | keys | {"labelSelector": choices.selector(POD_LABELS)}


def _spread(choices: Choices, level: str) -> Json:
    constraint: Json = {"topologyKey": level, "maxSkew": choices.choice((1, 1, 1, 2, 3))}
    if choices.chance(0.96):
        constraint["labelSelector"] = choices.selector(POD_LABELS)
        constraint |= choices.optional(0.3, {"matchLabelKeys": choices.some(list(KEYED_LABELS))})
    if choices.chance(0.05):
        return constraint | {"whenUnsatisfiable": "ScheduleAnyway"}
    options = {
        "minDomains": choices.randint(1, 5),
        "nodeAffinityPolicy": choices.choice(("Honor", "Ignore")),
        "nodeTaintsPolicy": choices.choice(("Honor", "Honor", "Ignore")),
    }
    return constraint | choices.optional(0.5, options) | {"whenUnsatisfiable": "DoNotSchedule"}
