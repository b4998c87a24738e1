"""Warnings about topology levels that no node has."""

from collections.abc import Iterator

from extender.model.pod import Pod
from extender.model.text import closest_name
from extender.state.state import SchedulerState


def unknown_level_warnings(state: SchedulerState, pod: Pod) -> Iterator[str]:
    """Yield a warning for each such level that the pod names, with the one it probably meant."""
    nodes = state.index.nodes.values()
    topology_requests = pod.gang.topology_requests if pod.gang else ()
    for level in dict.fromkeys(level for each in topology_requests for level in each.named_levels):
        if nodes and not any(level in node.labels for node in nodes):
            labels = {key for node in nodes for key in node.labels}
            ending = (key for key in labels if key.rpartition("/")[2] == level.lower())
            meant = min(ending, default=None) or closest_name(level, labels)
            advice = f"use {meant}" if meant else "a level is the key of a node label"
            yield f"no node has the topology level {level[:317]}; {advice}"
