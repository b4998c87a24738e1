"""Cases for claims and their volumes."""

from app.lab.builders import (
    DRIVER,
    HOST,
    NO_PROVISIONER,
    ZONE,
    bound_claim,
    capacity_manifest,
    claim_manifest,
    claim_volumes,
    csi_driver_manifest,
    csi_node_manifest,
    storage_class_manifest,
    volume_manifest,
)
from app.simulate.builders import node_manifest as node
from extender.model.refusal import Refusal
from tests.core.diagnosis.cases.case import Case, refused, zones
from tests.support.manifest_cluster import QUEUE, job, running

DATA = {"volumes": claim_volumes("data")}
IN_ZONE_A, ON_A0 = bound_claim("data", (ZONE, "a")), bound_claim("data", (HOST, "a0"))
LOCAL = storage_class_manifest("local", NO_PROVISIONER)
ONE_POD = bound_claim("data", mode="ReadWriteOncePod")
NEW_IN_A = node("new", labels={ZONE: "a"})


def with_a_claim_each(pods):
    for number, pod in enumerate(pods):
        pod["spec"]["volumes"] = claim_volumes(f"data-{number}")
    return pods


def with_metadata(manifest, **fields):
    return manifest | {"metadata": manifest["metadata"] | fields}


CASES = {
    "a claim that does not exist": Case(
        [node("a"), *job(**DATA)],
        Refusal.VOLUME_CLAIM,
        "cannot get its volumes: PersistentVolumeClaim data does not exist",
        "create_claim",
    ),
    "a missing claim of the default scheduler's pod": Case(
        [
            node("a"),
            *refused(
                '0/1 nodes are available: persistentvolumeclaim "data" not found.',
                job(0, schedulerName="default-scheduler", **DATA),
            ),
        ],
        Refusal.VOLUME_CLAIM,
        "PersistentVolumeClaim data does not exist",
        "create_claim",
    ),
    "a missing claim, on a full cluster": Case(
        [node("a"), running("x", "a", 8), *job(**DATA)],
        Refusal.VOLUME_CLAIM,
        "PersistentVolumeClaim data does not exist",
        "create_claim+end_pods create_claim+add_nodes",
    ),
    "a missing claim, and no such queue": Case(
        [node("a"), *job(labels={QUEUE: "ads"}, **DATA)],
        Refusal.VOLUME_CLAIM,
        "PersistentVolumeClaim data does not exist",
        "create_claim+create_queue",
    ),
    "one member's claim is not bound, and another's is missing": Case(
        [
            node("a"),
            storage_class_manifest("slow", waits=False),
            claim_manifest("data-0", "slow"),
            *with_a_claim_each(job(1, 2)),
        ],
        Refusal.VOLUME_CLAIM,
        "PersistentVolumeClaim data-0 is not bound yet by its class, slow",
        "bind_claim+create_claim",
    ),
    "a claim that is being deleted": Case(
        [
            *zones(a=1),
            IN_ZONE_A[0],
            with_metadata(IN_ZONE_A[1], deletionTimestamp="2026-01-01T00:00:00Z"),
            *job(**DATA),
        ],
        Refusal.VOLUME_CLAIM,
        "PersistentVolumeClaim data is being deleted",
        "replace_claim",
    ),
    "the volume's zone is full": Case(
        [*zones(a=1, b=2), *IN_ZONE_A, running("x", "a0", 8), *job(**DATA)],
        Refusal.GPUS_BUSY,
        "the best node that it may use has 0; the volume of claim data is in zone a",
        "end_pods add_nodes",
        new_nodes=(", in zone a", [NEW_IN_A]),
    ),
    "the zone that the volume's label names has no node": Case(
        [*zones(b=1), *bound_claim("data", labels={ZONE: "a"}), *job(**DATA)],
        Refusal.VOLUME_UNREACHABLE,
        "cannot reach its volumes: the volume of claim data is in zone a, and no node is there",
        "add_nodes",
        new_nodes=(", in zone a", [NEW_IN_A]),
    ),
    "the volume's node is gone": Case(
        [*zones(b=1), *ON_A0, *job(**DATA)],
        Refusal.VOLUME_UNREACHABLE,
        "the volume of claim data is on node a0, and no node is there",
        "replace_claim",
    ),
    "the node that was selected is full, and has another host name": Case(
        [
            node("ip-1.internal", labels={HOST: "ip-1"}),
            node("b"),
            running("x", "ip-1.internal", 8),
            storage_class_manifest("disk"),
            with_metadata(
                claim_manifest("data", "disk"),
                annotations={"volume.kubernetes.io/selected-node": "ip-1.internal"},
            ),
            *job(**DATA),
        ],
        Refusal.GPUS_BUSY,
        "the volume of claim data is on node ip-1",
        "end_pods",
    ),
    "the volume's node is too small": Case(
        [*zones(4, a=1), *zones(b=1), *ON_A0, *job(8, **DATA)],
        Refusal.VOLUME_UNREACHABLE,
        "the volume of claim data is on node a0, and no node in reach is large enough",
        "request_less",
    ),
    "the volume's zone is not selected": Case(
        [*zones(a=1, b=1), *IN_ZONE_A, *job(nodeSelector={ZONE: "b"}, **DATA)],
        Refusal.VOLUME_UNREACHABLE,
        "is in zone a, which its node selector or affinity rules out",
        "drop_selector",
    ),
    "the volume's node is cordoned, among many": Case(
        [
            *(node(name, unschedulable=True) for name in ("z", *map(str, range(40)))),
            node("open"),
            *bound_claim("data", (HOST, "z")),
            *job(**DATA),
        ],
        Refusal.CORDONED,
        "(z) is cordoned; the volume of claim data is on node z",
        "uncordon",
    ),
    "two volumes in different zones": Case(
        [
            *zones(a=1, b=1),
            *IN_ZONE_A,
            *bound_claim("logs", (ZONE, "b")),
            *job(volumes=claim_volumes("data", "logs")),
        ],
        Refusal.VOLUME_UNREACHABLE,
        "is in zone a and the volume of claim logs is in zone b, and no node is in reach of all",
        "",
    ),
    "a gang's zone is too full": Case(
        [*zones(a=2, b=3), *IN_ZONE_A, running("x", "a0"), *job(8, 2, **DATA)],
        Refusal.GANG_DOES_NOT_FIT,
        "needs 2 nodes with 8 free GPUs; where it may run, the cluster has 1;"
        " the volume of claim data is in zone a",
        "end_pods fewer_pods request_less",
    ),
    "the node of one member's volume is full": Case(
        [
            *zones(a=3),
            *bound_claim("data-0", (HOST, "a0")),
            *bound_claim("data-1", (HOST, "a1")),
            running("x", "a0", 8),
            *with_a_claim_each(job(8, 2)),
        ],
        Refusal.GPUS_BUSY,
        "one of its pods needs 8 free GPUs on one node; the best node that it may use has 0;"
        " the volume of claim data-0 is on node a0",
        "end_pods",
    ),
    "no local volume is large enough": Case(
        [
            *zones(a=1),
            LOCAL,
            volume_manifest("small", "local", within=(HOST, "a0")),
            claim_manifest("data", "local", size="5Gi"),
            *job(**DATA),
        ],
        Refusal.NO_VOLUME,
        "claim data needs 5Gi of class local, which has no provisioner and too few free"
        " volumes that fit (1 free in all)",
        "create_volume add_nodes",
        new_nodes=(
            "with free volumes of class local",
            [NEW_IN_A, volume_manifest("large", "local", within=(HOST, "new"), size="5Gi")],
        ),
    ),
    "too few local volumes for a gang": Case(
        [
            *zones(a=1),
            LOCAL,
            volume_manifest("only", "local", within=(HOST, "a0")),
            *(claim_manifest(f"data-{n}", "local") for n in range(2)),
            *with_a_claim_each(job(1, 2)),
        ],
        Refusal.NO_VOLUME,
        "the cluster has room for 1; claim data-1 needs 1Gi of class local",
        "fewer_pods create_volume add_nodes",
    ),
    "a class for another zone": Case(
        [
            *zones(b=1),
            storage_class_manifest("fast", zones=("a", "c")),
            claim_manifest("data", "fast"),
            *job(**DATA),
        ],
        Refusal.NO_VOLUME,
        "claim data needs 1Gi of class fast, which makes volumes only in zone a or c",
        "create_volume add_nodes",
        new_nodes=("in zone a or c", [NEW_IN_A]),
    ),
    "too little capacity": Case(
        [
            *zones(a=1, b=1),
            storage_class_manifest("fast"),
            csi_driver_manifest(publishes_capacity=True),
            capacity_manifest("fast", (ZONE, "a"), "5Gi"),
            claim_manifest("data", "fast", size="10Gi"),
            *job(**DATA),
        ],
        Refusal.NO_STORAGE,
        "claim data needs 10Gi of class fast, which can make a volume of at most 5Gi there",
        "create_volume add_nodes",
        new_nodes=(
            "with 10Gi of capacity in class fast",
            [*zones(c=1), capacity_manifest("fast", (ZONE, "c"), "10Gi")],
        ),
    ),
    "members share a claim whose volume is yet to be made": Case(
        [
            *zones(a=1, b=1),
            csi_node_manifest("a0", 9),
            storage_class_manifest("fast"),
            claim_manifest("data", "fast"),
            *job(8, 2, **DATA),
        ],
        Refusal.OUTSIDE_DOMAIN,
        "in one zone, as its pods share the unbound claim data; the best zone has 1",
        "fewer_pods request_less add_nodes",
        new_nodes=("in one zone", [NEW_IN_A]),
    ),
    "a ReadWriteOncePod claim, on a full cluster": Case(
        [node("a"), *ONE_POD, running("old", "a", 8, **DATA), *job(**DATA)],
        Refusal.CLAIM_IN_USE,
        "claim data is ReadWriteOncePod, and in use by default/old",
        "end_pods",
    ),
    "members share a ReadWriteOncePod claim": Case(
        [node("a"), *ONE_POD, *job(1, 2, **DATA)],
        Refusal.CLAIM_IN_USE,
        "the cluster has room for 1; its pods share the ReadWriteOncePod claim data",
        "fewer_pods",
    ),
    "the attach limit": Case(
        [
            node("a"),
            csi_node_manifest("a", 1),
            *bound_claim("data"),
            *bound_claim("logs"),
            running("x", "a", volumes=claim_volumes("logs")),
            *job(**DATA),
        ],
        Refusal.ATTACH_LIMIT,
        f"a pod needs 1 volume of {DRIVER}, and node a uses 1 of its limit of 1",
        "end_pods add_nodes",
        new_nodes=("of memory", [NEW_IN_A]),
    ),
}
