"""Every rule, in order. A node's verdict comes from the first rule that refuses it."""

from extender.placement.candidates import Rule
from extender.placement.rules.constraints import matches_constraints
from extender.placement.rules.links import linked_when_required
from extender.placement.rules.ports import host_ports_free
from extender.placement.rules.resources import enough_resources

RULES: tuple[Rule, ...] = (
    matches_constraints,
    enough_resources,
    host_ports_free,
    linked_when_required,
)
