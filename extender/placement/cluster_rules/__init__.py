"""Every cluster rule, in order. Most follow the kube-scheduler plugin that their module names.

`placement/cluster_rule.py` says what a cluster rule is. Spread comes last, as its limits rise with
the room that the others leave.
"""

from extender.placement.cluster_rule import ClusterRuleSet
from extender.placement.cluster_rules import (
    pod_affinity,
    reserved_nodes,
    topology_spread,
    volume_binding,
    volume_limits,
)

CLUSTER_RULES = ClusterRuleSet(
    reserved_nodes.NOT_RESERVED,
    volume_binding.VOLUMES_REACHABLE,
    volume_binding.VOLUMES_FOR_UNBOUND_CLAIMS,
    volume_limits.ONE_POD_PER_CLAIM,
    volume_limits.WITHIN_ATTACH_LIMITS,
    pod_affinity.AFFINITY,
    pod_affinity.ANTI_AFFINITY,
    pod_affinity.EXISTING_ANTI_AFFINITY,
    topology_spread.KEEPS_SPREAD_OF_HOLDS,
    topology_spread.WITHIN_MAX_SKEW,
)
