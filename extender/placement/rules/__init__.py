"""Every rule, in order. A node's verdict comes from the first rule that refuses it."""

from extender.placement.context import Rule
from extender.placement.rules.colocation import (
    classes_apart_on_replicas,
    load_within_threshold,
    within_what_is_lent,
)
from extender.placement.rules.gpus import one_replica_under_mps, only_safe_gpus, room_for_the_share
from extender.placement.rules.links import linked_when_required, meshed_when_required
from extender.placement.rules.node_affinity import matches_constraints
from extender.placement.rules.numa import admitted_by_kubelet, aligned_when_required
from extender.placement.rules.ports import host_ports_free
from extender.placement.rules.resources import enough_resources
from extender.placement.rules.telemetry import allowed_by_telemetry

RULES: tuple[Rule, ...] = (
    matches_constraints,
    within_what_is_lent,
    enough_resources,
    only_safe_gpus,
    room_for_the_share,
    one_replica_under_mps,
    classes_apart_on_replicas,
    host_ports_free,
    admitted_by_kubelet,
    aligned_when_required,
    linked_when_required,
    meshed_when_required,
    allowed_by_telemetry,
    load_within_threshold,
)
