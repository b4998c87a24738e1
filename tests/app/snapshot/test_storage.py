"""Volumes, affinity and spread in snapshots: Berth's own, kubectl's, and those of old releases."""

import json
from types import SimpleNamespace

import pytest

from app.errors import UserError
from app.kube.client import ApiError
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
    csi_driver_manifest,
    csi_node_manifest,
    spread_constraint,
    storage_class_manifest,
    volume_manifest,
)
from app.simulate.builders import node_manifest, pod_manifest
from app.snapshot import listing
from tests.support.in_process import InProcessBerth
from tests.support.manifest_cluster import running
from tests.support.snapshots import NOON, SECRET, VERSION_1_WITH_RULES

NODES = [node_manifest(name, labels={ZONE: name}) for name in "abc"]
WEB = {"app": "web"}


def annotated(item, annotations):
    item["metadata"]["annotations"] = annotations | {"example.com/token": SECRET}
    return item


def with_claim(name, claim="", gpus=1, **details):
    return pod_manifest(name, gpus, volumes=claim_volumes(claim or name), **details)


def cluster():
    volume, claim = bound_claim("zonal", (ZONE, "b"))
    volume["spec"]["csi"] |= {
        "volumeHandle": f"{SECRET}.example.com#/export",
        "volumeAttributes": {"server": SECRET},
        "nodeStageSecretRef": {"name": SECRET},
    }
    fast = storage_class_manifest("fast") | {"parameters": {"key": SECRET}}
    scratch = claim_manifest("ephemeral-scratch", "fast")
    scratch["metadata"]["ownerReferences"] = [{"uid": "default.ephemeral", "controller": True}]
    others = [
        {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"metadata": {"name": SECRET}}}},
        {"name": SECRET, "secret": {"secretName": SECRET}},
        {"name": SECRET, "hostPath": {"path": SECRET}},
    ]
    theirs = running("theirs", "a", labels=WEB, schedulerName="default-scheduler")
    theirs["metadata"]["namespace"] = "shop"
    in_shops = affinity_term(HOST, WEB, namespaceSelector={"matchLabels": {"team": "shop"}})
    return [
        *NODES,
        *(volume, claim, scratch, theirs),
        *bound_claim("detaching"),
        *bound_claim("limited", (ZONE, "a")),
        {"kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": "shop"}}},
        annotated(fast, {"storageclass.kubernetes.io/is-default-class": "true"}),
        annotated(claim_manifest("chosen", "fast"), {"volume.kubernetes.io/selected-node": "c"}),
        claim_manifest("large", "fast", size="1Ti"),
        volume_manifest("nfs", csi=None, nfs={"server": SECRET, "path": SECRET}),
        csi_driver_manifest(publishes_capacity=True),
        capacity_manifest("fast", (ZONE, "c"), "10Gi"),
        csi_node_manifest("a", 1),
        attachment_manifest("detaching", "a"),
        *map(with_claim, ("zonal", "chosen", "large", "limited", "absent")),
        pod_manifest("ephemeral", volumes=others),
        pod_manifest("apart", affinity=apart(in_shops), nodeSelector={ZONE: "a"}),
        running("web", "a", labels=WEB),
        pod_manifest(
            "spread", labels=WEB, topologySpreadConstraints=[spread_constraint(ZONE, WEB)]
        ),
    ]


def outcome(answer):
    return answer["cause"] or answer["where"][0]["node"]


OUTCOMES = {
    "zonal": "b",
    "chosen": "c",
    "ephemeral": "c",
    "spread": "b",
    "large": "no_storage",
    "limited": "attach_limit",
    "absent": "volume_claim",
    "apart": "anti_affinity",
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    berth = InProcessBerth(tmp_path_factory.mktemp("storage") / "cluster.json", *cluster())
    berth.runtime.freeze_clock(NOON)
    return berth


@pytest.fixture
def serve(tmp_path):
    return lambda *items: InProcessBerth(tmp_path / "cluster.json", *NODES, *items)


def test_a_snapshot_gives_the_same_answers(original):
    expected, copy = {name: original.explain(name) for name in OUTCOMES}, original.saved()

    assert {name: outcome(each) for name, each in expected.items()} == OUTCOMES
    for each in (copy, copy.saved()):
        assert {name: each.explain(name) for name in OUTCOMES} == expected
        assert each.state.index.storage.classes["fast"].is_default


def test_it_has_no_server_path_or_name_of_a_secret(original):
    assert SECRET not in original.saved().path.read_text()


def test_two_volumes_with_one_handle_keep_one_handle(serve):
    volumes = [
        volume_manifest(name, csi={"driver": DRIVER, "volumeHandle": handle})
        for name, handle in {"x": "same", "y": "same", "z": "other"}.items()
    ]

    x, y, z = serve(*volumes).saved().state.index.storage.volumes.values()

    assert x.handle == y.handle != z.handle


VOLUME, CLAIM = bound_claim("data")
FAST, USER = storage_class_manifest("fast"), with_claim("user", "data", nodeName="a")
DUMPS = {
    "all three": ([VOLUME, CLAIM, FAST, USER], ""),
    "a cluster without classes": ([VOLUME, CLAIM], ""),
    "a cluster without volumes": ([FAST, claim_manifest("new", "fast")], ""),
    "a cluster without claims": ([FAST], ""),
    "none": ([], "pvc,pv,sc"),
    "a bound claim, and no volume": ([CLAIM, FAST], "pv"),
    "a bound volume, and no claim": ([VOLUME, FAST], "pvc"),
    "a running pod, and no claim": ([FAST, USER], "pvc"),
    "an unbound claim, and no class": ([claim_manifest("new", "fast")], "sc"),
    "no capacity": ([FAST, csi_driver_manifest(publishes_capacity=True)], "csistoragecapacities"),
}


@pytest.mark.parametrize(("items", "left_out"), DUMPS.values(), ids=DUMPS)
def test_a_claim_is_missing_from_kubectls_file_only_if_no_kind_is(serve, caplog, items, left_out):
    berth = serve(*items, with_claim("absent"))

    assert [each.rpartition("too: ")[2] for each in caplog.messages] == [left_out] * bool(left_out)
    for each in (berth, berth.saved()):
        assert each.explain("absent")["cause"] == (None if left_out else "volume_claim")


def saved_while_refused(berth, monkeypatch, status):
    """Save through the list of a live cluster, which has only nodes, and refuses one kind."""

    async def pages(client, path):
        if path == "/apis/storage.k8s.io/v1/csinodes":
            raise ApiError(status, "refused")
        yield SimpleNamespace(items=[json.dumps(n).encode() for n in NODES if "/nodes" in path])

    async def path_of(client, kind):
        raise ApiError(404, "not served")

    monkeypatch.setattr(listing, "pages", pages)
    monkeypatch.setattr(listing, "path_of", path_of)
    berth.runtime.backend.objects = lambda: listing.list_objects(None, berth.runtime.reader.grouper)
    return berth.saved()


@pytest.mark.parametrize(("status", "is_complete"), [(403, False), (404, True)])
def test_a_kind_that_is_forbidden_while_saving_makes_storage_incomplete(
    serve, monkeypatch, status, is_complete
):
    copy = saved_while_refused(serve(FAST), monkeypatch, status)

    assert copy.runtime.scheduler.is_storage_complete == is_complete
    assert copy.runtime.scheduler.nodes.by_name.keys() == set("abc")


def test_any_other_failure_of_that_list_fails_the_snapshot(serve, monkeypatch):
    with pytest.raises(UserError, match="Berth cannot list CSINode"):
        saved_while_refused(serve(FAST), monkeypatch, 500)


def test_the_nodes_that_kube_scheduler_vouched_for_are_saved(serve):
    pod = with_claim("urgent", gpus=8, priority=1000)
    pod["metadata"]["uid"] = "urgent"
    berth = serve(pod, *(running(f"on-{node}", node, 8) for node in "abc"))
    before = berth.explain("urgent")["victims"]

    berth.get("/filter", body={"Pod": pod, "NodeNames": ["b"]})

    victims = berth.saved().explain("urgent")["victims"]
    assert (before, [each["pod"] for each in victims]) == ([], ["default/on-b"])


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([CLAIM, CLAIM], "PersistentVolumeClaim default/data appears twice"),
        ([{"kind": "StorageClass"}], "object 4, a StorageClass, has no metadata.name"),
    ],
)
def test_a_bad_storage_object_is_refused_by_name(serve, items, words):
    with pytest.raises(UserError, match=words):
        serve(*items)


def test_a_field_of_the_wrong_type_is_named(serve, caplog):
    serve(claim_manifest("data", accessModes="ReadWriteOnce"))

    assert "default/data is read in part" in caplog.text
    assert "spec.accessModes" in caplog.text


def test_what_an_old_file_lacks_refuses_no_node(tmp_path):
    (tmp_path / "old.json").write_bytes(VERSION_1_WITH_RULES.read_bytes())
    old = InProcessBerth(tmp_path / "old.json")

    for berth in (old, old.saved()):
        names = ("hard", "soft", "prefers", "claims", "near", "apart")
        assert [outcome(berth.explain(name)) for name in names] == [*"aaaaa", "b"]
        unevaluated = [pod.name for pod in berth.state.store.pods.values() if pod.unevaluated]
        assert unevaluated == ["hard"]
