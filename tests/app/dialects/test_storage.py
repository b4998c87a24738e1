"""Reading the storage kinds, and the claims that a pod names."""

from copy import deepcopy

import pytest

from app.dialects.core.storage import STORAGE_KINDS
from app.dialects.decoding.lenient import salvage
from app.dialects.merge_patch import strategic_merge
from app.lab.builders import (
    DRIVER,
    NO_PROVISIONER,
    ZONE,
    attachment_manifest,
    bound_claim,
    capacity_manifest,
    claim_manifest,
    claim_volumes,
    csi_driver_manifest,
    csi_node_manifest,
    storage_class_manifest,
    volume_manifest,
)
from extender.model.refusal import Refusal
from extender.model.volumes import ClaimRef
from tests.support.builders import a_pod, storage
from tests.support.zones import in_zones, refused


def read(manifest, **patch):
    return storage(strategic_merge(manifest, patch))[0]


def test_a_pods_claims_are_named_once_and_in_its_namespace():
    others = [{"name": "scratch", "ephemeral": {}}, {"name": "tmp", "emptyDir": {}}]

    pod = a_pod(volumes=claim_volumes("data", "data") + others)

    assert pod.volume_claims == (ClaimRef("default/data"), ClaimRef("default/pod-scratch", True))
    assert not pod.unevaluated


@pytest.mark.parametrize("source", ["awsElasticBlockStore", "iscsi", "rbd"])
def test_a_disk_without_a_claim_is_left_to_kube_scheduler(source):
    assert "disk" in a_pod(volumes=[{"name": "data", source: {}}]).unevaluated


def annotated(key, value):
    return {"metadata": {"annotations": {key: value}}}


NAMED = {"spec": {"volumeName": "disk"}}
SELECTED = annotated("volume.kubernetes.io/selected-node", "a1")
CLAIMS = {
    "unbound": ({}, (False, "")),
    "it names a volume": (NAMED, (False, "")),
    "bound, by its annotation": (
        NAMED | annotated("pv.kubernetes.io/bind-completed", "yes"),
        (True, ""),
    ),
    "bound, by its phase": (NAMED | {"status": {"phase": "Bound"}}, (True, "")),
    "a selected node": (SELECTED, (False, "a1")),
    "which counts only until it has a volume": (NAMED | SELECTED, (False, "")),
}


@pytest.mark.parametrize(("patch", "expected"), CLAIMS.values(), ids=CLAIMS)
def test_how_far_a_claim_has_come(patch, expected):
    claim = read(claim_manifest("data"), **patch)

    assert (claim.is_bound, claim.selected_node) == expected


def test_the_beta_annotation_goes_before_the_class_name():
    patch = annotated("volume.beta.kubernetes.io/storage-class", "old")

    assert read(claim_manifest("data", "new"), **patch).request.storage_class == "old"
    assert read(volume_manifest("data", "new"), **patch).offer.storage_class == "old"


SOURCES = {
    "CSI": ({}, DRIVER),
    "in-tree": ({"csi": None, "gcePersistentDisk": {"pdName": "x"}}, "pd.csi.storage.gke.io"),
    "in-tree, and never counted": ({"csi": None, "azureFile": {"shareName": "x"}}, ""),
    "local": ({"csi": None, "local": {"path": "/mnt"}}, ""),
}


@pytest.mark.parametrize(("spec", "driver"), SOURCES.values(), ids=SOURCES)
def test_the_driver_against_whose_limit_a_volume_counts(spec, driver):
    assert read(volume_manifest("data"), spec=spec).driver == driver


@pytest.mark.parametrize(
    ("provisioner", "driver"),
    [(DRIVER, DRIVER), ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"), (NO_PROVISIONER, "")],
)
def test_the_driver_of_a_class(provisioner, driver):
    assert read(storage_class_manifest("disk", provisioner)).driver == driver


IN_B = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}
BY_NAME = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a1"]}]}
TERMS = {
    "an empty term matches no node": ([{}, IN_B], "a1 a2 bare"),
    "matchFields is skipped": ([IN_B | BY_NAME], "a1 a2 bare"),
    "so alone it matches all": ([BY_NAME], None),
}


@pytest.mark.parametrize(("terms", "nodes"), TERMS.values(), ids=TERMS)
def test_the_terms_of_a_volumes_node_affinity(terms, nodes):
    volume, claim = bound_claim("data")
    volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}

    found = refused(in_zones(*storage(volume, claim)), a_pod(volumes=claim_volumes("data")))

    assert found.get(Refusal.VOLUME_UNREACHABLE) == nodes


ODD = (
    None,
    "",
    "__",
    "-1",
    "8Ei",
    "9" * 400,
    "\x00²",
    "Gt",
    -1,
    1 << 31,
    1e400,
    True,
    [],
    [7],
    {},
)
SOUND = (
    *bound_claim("bound", (ZONE, "a"), labels={ZONE: "a"}),
    claim_manifest("unbound", "disk", selector=IN_B),
    volume_manifest("free", "disk", within=(ZONE, "a"), labels={ZONE: "b"}),
    storage_class_manifest("disk", zones=("a",)),
    capacity_manifest("disk", (ZONE, "a"), "1Gi"),
    csi_driver_manifest(publishes_capacity=True),
    csi_node_manifest("a1", 2),
    attachment_manifest("bound", "a2"),
)


def damaged(value):
    """Yield copies of some JSON, in each of which one field or item has an odd value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for odd in (*ODD, *damaged(value[key])):
                copy = deepcopy(value)
                copy[key] = odd
                yield copy


@pytest.mark.parametrize("manifest", SOUND, ids=lambda each: each["kind"])
def test_an_odd_value_raises_nothing_and_leaves_no_trace(manifest):
    [kind] = (each for each in STORAGE_KINDS if each.name == manifest["kind"])
    records = (kind.read(salvage(each, kind.decoded_as)[0]) for each in damaged(manifest))
    harness, pod = in_zones(*storage(*SOUND)), a_pod(volumes=claim_volumes("bound", "unbound"))
    state, expected = harness.state, refused(harness, pod)

    for record in {repr(each): each for each in records}.values():
        harness.add(record)
        with state.index.trial() as trial:
            state.planner.place([(pod, state.planner.key_of(pod))], state.peers_of([pod]), trial)
            refused(harness, pod)
        state.index.storage.put(record, present=False)
    harness.add(*storage(manifest))

    assert refused(harness, pod) == expected == {Refusal.VOLUME_UNREACHABLE: "b1 bare"}
