"""`PodCounts` and `Storage` equal ones that are built afresh, whatever the events and trials."""

from random import Random

import pytest
from msgspec.structs import replace

from app.lab.builders import (
    DRIVER,
    HOST,
    ZONE,
    affinity_term,
    apart,
    attachment_manifest,
    bound_claim,
    capacity_manifest,
    claim_manifest,
    claim_volumes,
    csi_node_manifest,
    storage_class_manifest,
    volume_manifest,
)
from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Index
from extender.index.pod_counts import Presence
from extender.index.storage.attachments import NO_LIMIT
from extender.model.volumes import StorageClass
from tests.support.builders import a_node, a_pod, storage
from tests.support.profiles import scaled

NODES, ZONES, NAMESPACES = ("n0", "n1", "n2"), ("a", "b"), ("default", "other")
CLAIMS = ("c0", "c1", "c2")
TERMS = (
    affinity_term(HOST, {"app": "db"}),
    affinity_term(ZONE, {"app": "db"}),
    affinity_term(ZONE, {}, namespaceSelector={}),
    affinity_term(HOST, {"app": "web"}, namespaceSelector={"matchLabels": {"stage": "live"}}),
)
READ_TERMS = a_pod(affinity=apart(*TERMS)).inter_pod.anti_affinity
STATES = (AllocationState.BOUND, AllocationState.PLANNED, AllocationState.COLLECTING)
RECORDS = storage(
    storage_class_manifest("disk"),
    storage_class_manifest("disk", "other.example.com"),
    *(each for name in CLAIMS for each in bound_claim(name)),
    *(claim_manifest(name, "disk") for name in CLAIMS),
    *(volume_manifest(name, "disk", within=(ZONE, zone)) for name in "vw" for zone in ZONES),
    *(
        volume_manifest(name, "disk", claimRef={"namespace": "default", "name": "c0"})
        for name in "vw"
    ),
    *(csi_node_manifest(node, limit) for node in NODES for limit in (1, 2)),
    *(attachment_manifest(volume, node) for volume in ("c0", "v") for node in NODES[:2]),
    *(capacity_manifest("disk", (ZONE, zone), size) for zone in ZONES for size in ("1", "2")),
)


class RandomIndex:
    """An index, with the events that change it and the storage objects that it should have."""

    def __init__(self, seed):
        self.index, self.records, self.random = Index(), {}, Random(seed)

    def step(self):
        events = (self.node, self.pod, self.pod, self.namespace, self.trial, self.index.prune)
        self.random.choice(events + (self.record,) * 5)()

    def is_deletion(self):
        return self.random.random() < 0.25

    def node(self):
        name = self.random.choice(NODES)
        if self.is_deletion():
            self.index.remove_node(name)
        else:
            self.index.put_node(a_node(name, labels={ZONE: self.random.choice(ZONES)}))

    def namespace(self):
        counts, name = self.index.pod_counts, self.random.choice(NAMESPACES)
        labels = {"stage": self.random.choice(("live", "test"))}
        counts.put_namespace(name, None if name in counts.namespaces else labels)

    def record(self):
        record, present = self.random.choice(RECORDS), not self.is_deletion()
        self.records.pop((type(record), record.name), None)
        self.records |= {(type(record), record.name): record} if present else {}
        self.index.storage.put(record, present=present)

    def allocation(self):
        choice, sample = self.random.choice, self.random.sample
        pod = a_pod(
            gpus=0,
            labels={"app": choice(("db", "web"))},
            affinity=apart(choice(TERMS)),
            volumes=claim_volumes(*sample(CLAIMS, choice((0, 1, 2)))),
        )
        pod = replace(pod, uid=choice("pqrst"), namespace=choice(NAMESPACES))
        return Allocation(pod, choice(NODES), choice(STATES), leaving=self.is_deletion())

    def pod(self):
        allocation = self.allocation()
        if self.is_deletion():
            self.index.release(allocation.pod.uid)
        else:
            self.index.put(allocation)

    def trial(self):
        with self.index.trial() as trial:
            trial.remove(self.allocation().pod.uid)
            trial.hold(self.allocation().pod, self.random.choice(NODES))
            contents(self.index)

    def rebuilt(self):
        index = Index()
        for name, labels in self.index.pod_counts.namespaces.items():
            index.pod_counts.put_namespace(name, labels)
        for node in self.index.nodes.values():
            index.put_node(node)
        for record in self.records.values():
            index.storage.put(record)
        for allocation in self.index.allocations.values():
            index.put(allocation)
        return index


def contents(index):
    """Return what the rules read, with names in place of rows. Reading it fills the caches."""
    counts, stored, found = index.pod_counts, index.storage, {}
    limits, free = stored.attachments.of(DRIVER), stored.free_volumes["disk"]
    largest = stored.capacities["disk"].per_node("max", lambda sizes: (max(sizes, default=0),))
    for name in index.nodes:
        row = index.node_infos[name].row
        is_limited = limits is not None and limits.limit[row] != NO_LIMIT
        found[name] = {
            "matching": [counts.matching(t.selector, p)[row] for t in READ_TERMS for p in Presence],
            "owning": [counts.owning(term)[row] for term in READ_TERMS],
            "attached": [each[row] for each in limits] if is_limited else None,
            "largest": largest[row, 0],
            "users": {(c, uid) for c, by in stored.users.items() for uid in by if by[uid] == row},
            "free": {each.name for each in free.reachable(row)} | assumed_in_reach(index, name),
        }
    for name, claim in stored.claims.items():
        found[name] = None if name in stored.assumed else stored.volume_of(claim)
    return found | {
        "drivers": stored.limited_drivers,
        "levels": stored.levels_of(StorageClass("unused", DRIVER)),
    }


def assumed_in_reach(index, node):
    """Which hold has assumed which volume depends on their order, so those count as free."""
    volumes = [each.name for each in index.storage.assumed.values()]
    assert len(set(volumes)) == len(volumes)
    assert index.storage.assumed.keys() <= index.storage.users.keys()
    zone = index.nodes[node].labels[ZONE]
    topologies = ((name, index.storage.volumes[name].topology) for name in volumes)
    return {name for name, each in topologies if each.clauses[0][0][0].admits(zone)}


@pytest.mark.parametrize("seed", range(scaled(40)))
def test_the_counts_equal_those_of_a_new_index(seed):
    changing = RandomIndex(seed)

    for _ in range(40):
        for _ in range(changing.random.randint(1, 6)):
            changing.step()

        assert contents(changing.index) == contents(changing.rebuilt())
