"""Cases for pod affinity, anti-affinity and topology spread."""

from app.lab.builders import HOST, ZONE, affinity_term, apart, near, spread_constraint
from app.simulate.builders import node_manifest as node
from app.simulate.builders import pod_manifest
from extender.model.refusal import Refusal
from tests.core.diagnosis.cases.case import Case, zones
from tests.support.manifest_cluster import job, running

DB, OURS = {"app": "db"}, {"app": "job"}
NEW_IN_A, NEW_IN_B = (node("new", labels={ZONE: zone}) for zone in "ab")


def near_to(level, labels, **fields):
    return {"affinity": near(affinity_term(level, labels, **fields))}


def apart_from(level, labels):
    return {"affinity": apart(affinity_term(level, labels))}


def spread(**fields):
    return {"labels": OURS, "topologySpreadConstraints": [spread_constraint(ZONE, OURS, **fields)]}


def leader_and_workers(workers):
    leader = job(0, workers + 1, labels=DB)[0]
    return [leader, *job(8, workers + 1, **near_to(ZONE, DB))[1:]]


def hold_with_a_spread(cluster):
    cluster.apply(pod_manifest("other", **spread()))
    cluster.filter(cluster.pod("other"), ["a0"])
    cluster.apply(*job(labels=OURS, nodeSelector={ZONE: "a"}))


CASES = {
    "affinity to pods that do not run": Case(
        [*zones(a=1), *job(**near_to(ZONE, DB, namespaces=["shop"]))],
        Refusal.POD_AFFINITY,
        "it must run in the same zone as pods with app=db of namespace shop, and none is running",
        "drop_pod_affinity",
    ),
    "affinity by a misspelt label": Case(
        [*zones(a=1), running("db", "a0", labels=DB), *job(**near_to("zoen", DB))],
        Refusal.POD_AFFINITY,
        "no node has the label zoen, which is its topologyKey",
        "drop_pod_affinity",
    ),
    "anti-affinity to a pod that Berth may not evict": Case(
        [
            *zones(a=1),
            running("db", "a0", 0, labels=DB, schedulerName="default-scheduler"),
            *job(**apart_from(ZONE, DB)),
        ],
        Refusal.ANTI_AFFINITY,
        "(default-scheduler's default/db in zone a)",
        "drop_anti_affinity end_pods add_nodes",
        new_nodes=(", not in zone a", [NEW_IN_B]),
    ),
    "affinity to a pod whose zone is full": Case(
        [
            *zones(a=1, b=1),
            running("db", "a0", 4, labels=DB),
            running("x", "a0", 4),
            *job(4, **near_to(ZONE, DB)),
        ],
        Refusal.GPUS_BUSY,
        "the best node that it may use has 0;"
        " it must run in the same zone as pods with app=db (default/db in zone a)",
        "drop_pod_affinity end_pods add_nodes",
        new_nodes=(", in zone a", [NEW_IN_A]),
    ),
    "affinity to the pod that fills its node": Case(
        [*zones(a=2), running("db", "a0", 8, labels=DB), *job(**near_to(HOST, DB))],
        Refusal.GPUS_BUSY,
        "on the same node as pods with app=db (default/db on node a0)",
        "drop_pod_affinity",
    ),
    "members with affinity to each other": Case(
        [*zones(a=2, b=1), *job(8, 3, labels=OURS, **near_to(ZONE, OURS))],
        Refusal.OUTSIDE_DOMAIN,
        "needs 3 nodes with 8 free GPUs in one zone, as its pods have affinity to each other;"
        " the best zone has 2",
        "drop_pod_affinity fewer_pods request_less",
    ),
    "workers with affinity to their leader": Case(
        [*zones(a=1, b=1), *leader_and_workers(2)],
        Refusal.OUTSIDE_DOMAIN,
        "in one zone, as its pods have affinity to each other; the best zone has 1",
        "drop_pod_affinity fewer_pods request_less",
    ),
    "anti-affinity to a pod on another node": Case(
        [
            *zones(a=1),
            node("cpu", 0, labels={ZONE: "a"}),
            running("db", "cpu", 0, labels=DB),
            *job(**apart_from(ZONE, DB)),
        ],
        Refusal.ANTI_AFFINITY,
        "(a0) is ruled out by its anti-affinity:"
        " it may not run in the same zone as pods with app=db (default/db in zone a)",
        "drop_anti_affinity end_pods add_nodes",
        new_nodes=(", not in zone a", [NEW_IN_B]),
    ),
    "anti-affinity among members": Case(
        [*zones(a=2), *job(1, 2, labels=OURS, **apart_from(ZONE, OURS))],
        Refusal.ANTI_AFFINITY,
        "the cluster has room for 1;"
        " it may not run in the same zone as pods with app=job, such as its own",
        "drop_anti_affinity fewer_pods add_nodes",
        new_nodes=(", each in its own zone", [NEW_IN_B]),
    ),
    "another pod's anti-affinity": Case(
        [*zones(a=2), running("x", "a0", **apart_from(ZONE, OURS)), *job(labels=OURS)],
        Refusal.EXISTING_ANTI_AFFINITY,
        "its labels match the anti-affinity of default/x in zone a",
        "end_pods add_nodes",
        new_nodes=(", not in zone a", [NEW_IN_B]),
    ),
    "a running replica has the same anti-affinity": Case(
        [
            node("a"),
            running("old", "a", labels=OURS, **apart_from(HOST, OURS)),
            *job(labels=OURS, **apart_from(HOST, OURS)),
        ],
        Refusal.ANTI_AFFINITY,
        "on the same node as pods with app=job (default/old on node a)",
        "end_pods add_nodes",
        new_nodes=("of memory", [NEW_IN_A]),
    ),
    "no label to spread over": Case(
        [node("a"), *job(**spread())],
        Refusal.NO_SPREAD_LABEL,
        f"its spread constraints need the node label {ZONE}",
        "drop_spread add_nodes",
        new_nodes=(f"with the label {ZONE}", [NEW_IN_A]),
    ),
    "the emptiest zone is full": Case(
        [
            *zones(a=1, b=1),
            running("old", "a0", labels=OURS),
            running("x", "b0", 8),
            *job(**spread()),
        ],
        Refusal.TOPOLOGY_SPREAD,
        "the number of pods with app=job may differ by at most 1 between zones"
        " (zone b has 0 and room for 0 more, zone a has 1 and room for 7 more)",
        "drop_spread end_pods add_nodes",
        new_nodes=(", in zone b", [NEW_IN_B]),
    ),
    "a hold's spread counts it": Case(
        zones(a=1, b=1),
        Refusal.HELD_SPREAD,
        "it would break the spread of default/other, for which room is held",
        "wait",
        hold_with_a_spread,
    ),
    "too few zones": Case(
        [*zones(a=1), running("old", "a0", labels=OURS), *job(**spread(minDomains=2))],
        Refusal.TOPOLOGY_SPREAD,
        "with 1 zone and minDomains 2, each may have 1 of the pods with app=job",
        "drop_spread end_pods add_nodes",
        new_nodes=(", in a new zone", [NEW_IN_B]),
    ),
    "a gang that cannot spread": Case(
        [*zones(a=1, b=1), running("x", "b0", 7), *job(1, 4, **spread())],
        Refusal.TOPOLOGY_SPREAD,
        "the cluster has room for 3;"
        " the number of pods with app=job may differ by at most 1 between zones"
        " (zone b has 0 and room for 1 more, zone a has 0 and room for 8 more)",
        "drop_spread end_pods fewer_pods",
    ),
}
