"""The check that no pod was evicted for a job that could not use its room.

A victim's Event names the job. The room is of use if that job could have a pod on the victim's node
were the cluster empty. A victim may also free quota, or make way for a pod that is moved.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from app.lab.chaos.invariants import FUTILE, Violation
from app.lab.chaos.objects import (
    ONE_GPU,
    Node,
    Objects,
    Pod,
    line_of,
    nodes_by_name,
    queues_by_name,
)
from app.lab.chaos.placements import placements

JUDGED, CONSTRAINED = "evictions judged", "evictions judged for constrained jobs"

_WAITER = re.compile(r"^evicted: .*(?:gang|pod) (?:\S+/)?(\S+) of Queue")


class EvictionAudit:
    """The pods and nodes that have been seen, by which evictions are judged afterwards."""

    def __init__(self, queues: Objects, seen: Counter[str]) -> None:
        self._queues, self._seen = queues_by_name(queues), seen
        self._pods: dict[str, Pod] = {}
        self._jobs: dict[str, Pod] = {}
        self._nodes_used: dict[str, set[str]] = defaultdict(set)
        """By job. A gang goes whole for the room of any one member."""
        self._fleets: list[dict[str, Node]] = []
        """Each set of nodes since the last review. Berth may have decided on any of them."""
        self._moved: dict[str, list[Pod]] = defaultdict(list)
        """By the job for which they were moved."""
        self._reviewed: set[str] = set()

    def note(self, nodes: Objects, pods: Objects) -> None:
        if [fleet := nodes_by_name(nodes)] != self._fleets[-1:]:
            self._fleets.append(fleet)
        for pod in map(Pod, pods):
            self._pods[pod.name] = self._jobs[pod.job] = pod
            if pod.node:
                self._nodes_used[pod.job].add(pod.node)

    def review(self, events: Objects) -> list[Violation]:
        """Judge the evictions whose Events are new."""
        futile = []
        for victim, waiter in list(self._new_evictions(events)):
            lines = (set(line_of(each.queue, self._queues)) for each in (victim, waiter))
            if set.intersection(*lines):
                # Its going helps under a limit that the two share, wherever it ran.
                continue
            self._seen.update([JUDGED, CONSTRAINED] if waiter.has_constraints else [JUDGED])
            users = (waiter, *self._moved[waiter.job])
            if not any(self._nodes_used[victim.job] & self._usable_nodes(each) for each in users):
                futile.append(Violation(FUTILE, f"{victim.name} on {victim.node} for {waiter.job}"))
        del self._fleets[:-1]
        return futile

    def _new_evictions(self, events: Objects) -> Iterator[tuple[Pod, Pod]]:
        for event in events:
            name, named = event["metadata"]["name"], _WAITER.match(event.get("message", ""))
            if name in self._reviewed or not named:
                continue
            victim = self._pods.get(event["involvedObject"]["name"])
            if victim and victim.node and (waiter := self._jobs.get(named[1])):
                self._reviewed.add(name)
                if event["reason"] == "Consolidated":
                    self._moved[waiter.job].append(victim)
                yield victim, waiter

    def _usable_nodes(self, pod: Pod) -> set[str]:
        usable = set[str]()
        for fleet in self._fleets:
            places = {name: node.gpus * ONE_GPU // pod.cost for name, node in fleet.items()}
            usable.update(*placements(pod, pod.minimum, fleet, places, []))
        return usable
