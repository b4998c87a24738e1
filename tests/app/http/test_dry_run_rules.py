"""`/dry-run` with volumes, pod affinity and spread."""

import pytest

from app.lab.builders import (
    HOST,
    NO_PROVISIONER,
    ZONE,
    affinity_term,
    apart,
    bound_claim,
    claim_manifest,
    claim_volumes,
    csi_node_manifest,
    near,
    spread_constraint,
    storage_class_manifest,
    volume_manifest,
)
from app.simulate.builders import node_manifest, pod_manifest
from tests.support.e2e.operators import template_of
from tests.support.e2e.queues import replicas
from tests.support.in_process import InProcessBerth
from tests.support.manifest_cluster import running
from tests.support.workloads import an_object

NODES = [node_manifest(name, labels={ZONE: name[0]}) for name in ("a1", "b1", "b2")]
DATA, API = claim_volumes("data"), {"app": "api"}
USER = pod_manifest("p", volumes=DATA)
LOCAL = storage_class_manifest("local", NO_PROVISIONER)


def default_class(name, zone, year=2020):
    item = storage_class_manifest(name, zones=(zone,))
    item["metadata"]["creationTimestamp"] = f"{year}-01-01T00:00:00Z"
    item["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    return item


def claim(storage_class, **spec):
    return claim_manifest("data", storage_class, **spec)


def ephemeral(storage_class):
    return [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": claim(storage_class)}}]


def stateful_set(number, storage_class, volumes=(), **spec):
    spec |= {"replicas": number, "template": template_of(1, volumes=list(volumes))}
    return an_object(
        "apps/v1", "StatefulSet", "db", spec | {"volumeClaimTemplates": [claim(storage_class)]}
    )


def on(node, storage_class="local", **details):
    return volume_manifest(f"on-{node}", storage_class, within=(HOST, node), **details)


@pytest.fixture
def serve(tmp_path):
    usual = [*NODES, default_class("usual", "b"), csi_node_manifest("a1", 9)]
    return lambda *items: InProcessBerth(tmp_path / "cluster", *usual, *items)


def outcome(answer):
    """Return the nodes of the pods that start, and then the cause if any waits."""
    return " ".join(filter(None, (*(each["node"] for each in answer["where"]), answer["cause"])))


SCRATCH = claim_manifest("p-tmp", "usual")
SCRATCH["metadata"]["ownerReferences"] = [{"uid": "default.p", "controller": True}]
VOLUMES = {
    "an existing claim": (bound_claim("data", (HOST, "b2")), [USER], "b2"),
    "a claim that is nowhere": ([], [USER], "volume_claim"),
    "a claim in another namespace": ([], [USER, claim("usual", namespace="x")], "volume_claim"),
    "the file's claim": ([], [USER, claim("usual")], "b1"),
    "the existing claim wins": (bound_claim("data", (HOST, "a1")), [claim("usual"), USER], "a1"),
    "no class is the default": ([], [claim(None), USER], "b1"),
    "the newest default class": ([default_class("new", "a", 2021)], [claim(None), USER], "a1"),
    "an empty class is none": ([], [claim(""), USER], "volume_claim"),
    "the file's default class": ([], [claim(None), USER, default_class("new", "a")], "a1"),
    "the existing class wins": ([], [claim("usual"), USER, default_class("usual", "a")], "b1"),
    "the file's local volume": ([], [LOCAL, on("b2"), claim("local"), USER], "b2"),
    "a class that is only a name": ([], [on("b2", "manual"), claim("manual"), USER], "b2"),
    "the smallest volume": (
        [on("a1", "", size="9Gi"), on("b1", "", size="1Mi"), on("b2", "")],
        [claim(""), USER],
        "b2",
    ),
    "a volume by name": ([on("a1"), on("b2")], [claim("local", volumeName="on-b2"), USER], "b2"),
    "a volume that is nowhere": ([], [claim("usual", volumeName="x"), USER], "volume_claim"),
    "another's volume": (bound_claim("x"), [claim("", volumeName="x"), USER], "volume_claim"),
    "claim templates": ([LOCAL, on("a1"), on("b2")], [stateful_set(3, "local")], "a1 b2 no_volume"),
    "one volume for two claims": ([on("b2", "")], [stateful_set(2, "")], "b2 volume_claim"),
    "a template replaces a volume": ([], [stateful_set(1, None, DATA)], "b1"),
    "a claim that a replica left": (
        bound_claim("data-db-5", (HOST, "a1")),
        [stateful_set(2, None, ordinals={"start": 5})],
        "a1 b1",
    ),
    "an ephemeral volume": ([], [pod_manifest("p", volumes=ephemeral(None))], "b1"),
    "one beside a pod of that name": (
        [SCRATCH, running("p", "b1", volumes=ephemeral(None))],
        [pod_manifest("p", volumes=ephemeral(None))],
        "b1",
    ),
    "replicas follow a new volume": (
        [storage_class_manifest("any")],
        [claim("any"), replicas("api", 2, 8, volumes=DATA)],
        "a1 gpus_busy",
    ),
    "ReadWriteOncePod": (
        [],
        [claim("usual", mode="ReadWriteOncePod"), replicas("api", 2, volumes=DATA)],
        "b1 claim_in_use",
    ),
}
DB = running("db", "b2", labels={"app": "db"})
NEAR_DB = near(affinity_term(HOST, {"app": "db"}))
OLD = [running(f"old-{n}", "a1", labels=API | {"pod-template-hash": "old"}) for n in range(2)]


def spread(number, gpus=1, **fields):
    constraints = [spread_constraint(ZONE, API, **fields)]
    return replicas("api", number, gpus, topologySpreadConstraints=constraints)


BETWEEN_PODS = {
    "near a running pod": ([DB], [pod_manifest("p", affinity=NEAR_DB)], "b2"),
    "near no pod": ([], [replicas("api", 2, affinity=NEAR_DB)], "pod_affinity"),
    "near a later pod": (
        [],
        [
            pod_manifest("first", affinity=near(affinity_term(HOST, API))),
            replicas("api", 2, affinity=NEAR_DB),
            replicas("db", 1, nodeSelector={HOST: "b2"}),
        ],
        "b2 b2 b2 b2",
    ),
    "a gang near a later pod": (
        [],
        [
            *(pod_manifest(name, gang=("g", 2), affinity=NEAR_DB) for name in "xy"),
            replicas("db", 1, nodeSelector={HOST: "b2"}),
        ],
        "b2 b2 b2",
    ),
    "barred by a running pod": (
        [running("db", "a1", affinity=apart(affinity_term(ZONE, API)))],
        [replicas("api", 1)],
        "b1",
    ),
    "spread": ([], [spread(4)], "a1 b1 a1 b1"),
    "spread with running pods": (OLD, [spread(2)], "b1 b1"),
    "spread of a new revision": (OLD, [spread(2, matchLabelKeys=["pod-template-hash"])], "a1 b1"),
    "a full zone": ([running("x", "a1", 8)], [spread(2, 8)], "b1 topology_spread"),
}
CASES = VOLUMES | BETWEEN_PODS


@pytest.mark.parametrize(("cluster", "items", "expected"), CASES.values(), ids=CASES)
def test_the_rules_hold_and_the_run_leaves_no_trace(serve, cluster, items, expected):
    berth = serve(*cluster)
    storage = berth.state.index.storage

    def contents():
        pools = {name: len(pool) for name, pool in storage.free_volumes.items()}
        tables = storage.claims, storage.volumes, storage.classes, storage.users, storage.assumed
        return pools, *map(dict, tables)

    before, found = contents(), berth.dry_run(*items)

    assert (outcome(found), found["unchecked"]) == (expected, [])
    assert len(found["where"]) + len(found["waiting"]) == found["pods"]
    assert contents() == before


def test_it_evicts_where_the_files_volume_is(serve):
    berth = serve(*(running(f"on-{node}", node, 8) for node in ("a1", "b1", "b2")))

    found = berth.dry_run(on("b1", ""), claim(""), pod_manifest("p", volumes=DATA, priority=1000))

    assert [each["pod"] for each in found["victims"]] == ["default/on-b1"]


def test_a_copy_of_a_pod_has_that_pods_ephemeral_claim(serve):
    pod = pod_manifest("p", volumes=ephemeral(None))

    assert outcome(serve(SCRATCH).get("/explain", body=pod)) == "b1"
    assert outcome(serve().get("/explain", body=pod)) == "a1"


def test_copies_of_a_member_do_not_share_its_own_claim(serve):
    berth = serve(*bound_claim("data-db-0", (HOST, "a1"), mode="ReadWriteOncePod"))
    pod = pod_manifest("db-0", 8, gang=("db", 2), volumes=claim_volumes("data-db-0"))

    assert outcome(berth.get("/explain", body=pod)) == "a1 b1"


BY_LABEL = apart(affinity_term(HOST, API, namespaceSelector={"matchLabels": {"team": "x"}}))
AT_ONCE = storage_class_manifest("at-once", zones=("a", "b"), waits=False)


@pytest.mark.parametrize(
    ("items", "unchecked", "why"),
    [
        ([USER], "volumes", "some kinds of storage object are not known"),
        ([pod_manifest("p", volumes=[{"name": "v", "iscsi": {}}])], "volumes", "without a claim"),
        ([USER, AT_ONCE, claim("at-once")], "volumes", "at-once makes a volume before its pod"),
        ([pod_manifest("p", affinity=BY_LABEL)], "namespace selectors", "are not known"),
    ],
)
def test_what_is_unchecked_is_named_with_the_reason(tmp_path, items, unchecked, why):
    found = InProcessBerth(tmp_path / "cluster", *NODES).dry_run(*items)

    assert (found["starts"], found["unchecked"]) == ("now", [unchecked])
    assert why in found["notes"][-1]


def test_a_spread_constraint_without_a_key_is_noted(serve):
    found = serve().dry_run(pod_manifest("p", topologySpreadConstraints=[{"maxSkew": 1}]))

    assert "has a spread constraint without a topologyKey" in found["notes"][-1]


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([USER, claim("usual", size="10 GB")], "default/data would be rejected: spec.resources"),
        ([USER, claim("usual", accessModes="x")], "spec.accessModes"),
        ([stateful_set(1, 7)], "PersistentVolumeClaim default/data-db-0 would be rejected"),
        ([pod_manifest("p", volumes=[{"name": "v", "ephemeral": {}}])], "default/p-v would be"),
        ([USER, on("a1", capacity=[])], "PersistentVolume on-a1 would be rejected"),
        ([USER, *[LOCAL] * 513], "at most 512 PersistentVolumes and StorageClasses"),
    ],
)
def test_invalid_storage_is_refused_by_name(serve, items, words):
    reply = serve().request("/dry-run", {"kind": "List", "items": items})

    assert reply.status_code == 400
    assert words in reply.text


def test_a_pod_with_a_spread_binds_no_later_pod_of_the_file(serve):
    spreading = pod_manifest(
        "p", labels=API, topologySpreadConstraints=[spread_constraint(ZONE, API)]
    )
    later = [pod_manifest(f"q{n}", labels=API, nodeSelector={ZONE: z}) for n, z in enumerate("ab")]

    assert not serve().dry_run(spreading, *later)["cause"]
