"""Every score, in order. Nodes compare by the first; a later one only breaks its ties.

A score is what kube-scheduler calls a Score plugin: a function that gives each node a number,
higher for better. Users see its name in explanations, so the name must not change.

There are no weights: they would let enough packing outbid a link, at a rate nobody could explain.
"""

from extender.model.pod import PlacementStrategy
from extender.placement.context import Score
from extender.placement.scores.data import data
from extender.placement.scores.fragmentation import fragmentation
from extender.placement.scores.inter_pod import pod_affinity, topology_spread
from extender.placement.scores.links import link_strength, links
from extender.placement.scores.load import load
from extender.placement.scores.numa import near_nics, numa
from extender.placement.scores.packing import in_use, pack, pack_cards, shared_cards, spread
from extender.placement.scores.preferences import node_affinity, soft_taints
from extender.placement.scores.scarcity import keep_links, spare_gpus, spare_links
from extender.placement.scores.telemetry import telemetry

POD_PREFERENCES = (
    soft_taints,
    node_affinity,
    pod_affinity,
    topology_spread,
    links,
    numa,
    near_nics,
)
"""The scores for what the pod itself gains from a node. A gang accepts a wider network domain to do
better on these, but not for the others."""

SCORES: dict[PlacementStrategy, tuple[Score, ...]] = {
    PlacementStrategy.PACK: (
        *POD_PREFERENCES,
        data,
        telemetry,
        keep_links,
        fragmentation,
        spare_gpus,
        load,
        shared_cards,
        pack_cards,
        spare_links,
        pack,
        in_use,
        link_strength,
    ),
    PlacementStrategy.SPREAD: (
        *POD_PREFERENCES,
        data,
        telemetry,
        load,
        spread,
        spare_gpus,
        shared_cards,
        spare_links,
        link_strength,
    ),
}
