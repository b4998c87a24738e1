"""Every rule, in order. A node's verdict comes from the first rule that refuses it.

`placement/rule.py` says what a rule is, and docs/design/adding-a-rule.md how to add one.
"""

from extender.placement.rule import RuleSet
from extender.placement.rules import (
    claims,
    colocation,
    gpus,
    links,
    node_affinity,
    numa,
    ports,
    resources,
    telemetry,
)

RULES = RuleSet(
    node_affinity.MATCHES_CONSTRAINTS,
    colocation.WITHIN_WHAT_IS_LENT,
    resources.ENOUGH_RESOURCES,
    claims.DEVICES_SELECTED,
    claims.DEVICES_FREE,
    gpus.ONLY_SAFE_GPUS,
    gpus.ROOM_FOR_THE_SHARE,
    gpus.ONE_REPLICA_UNDER_MPS,
    colocation.CLASSES_APART_ON_REPLICAS,
    ports.HOST_PORTS_FREE,
    numa.ADMITTED_BY_KUBELET,
    numa.ALIGNED_WHEN_REQUIRED,
    links.LINKED_WHEN_REQUIRED,
    links.ALL_TO_ALL_WHEN_REQUIRED,
    telemetry.ALLOWED_BY_TELEMETRY,
    colocation.LOAD_WITHIN_THRESHOLD,
)
