"""The rules on a pod's claims, for one pod."""

import pytest

from app.dialects.merge_patch import strategic_merge
from app.lab.builders import (
    HOST,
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
from tests.support.builders import a_pod, storage
from tests.support.zones import ALL, in_zones, only, refused

STATIC, DYNAMIC = storage_class_manifest("local", NO_PROVISIONER), storage_class_manifest("disk")
DELETING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
EPHEMERAL = [{"name": "data", "ephemeral": {}}]
OWNED = {"ownerReferences": [{"uid": "pod", "controller": True}]}


def changed(manifest, **patch):
    return strategic_merge(manifest, patch)


def using(*claims, name="pod", on=""):
    return a_pod(name, on=on, volumes=claim_volumes(*claims))


def local(node, size="1Gi", **details):
    return volume_manifest(f"{node}-{size}", "local", within=(HOST, node), size=size, **details)


BOUND = {
    "no node affinity": ({}, ""),
    "a zone": ({"within": (ZONE, "a")}, "b1 bare"),
    "a host": ({"within": (HOST, "bare")}, "a1 a2 b1"),
    "a zone label spares a node without zones": ({"labels": {ZONE: "a"}}, "b1"),
    "a list of zones": ({"labels": {ZONE: "b__c"}}, "a1 a2"),
    "the beta label": ({"labels": {"failure-domain.beta.kubernetes.io/zone": "a"}}, "b1"),
}


@pytest.mark.parametrize(("details", "nodes"), BOUND.values(), ids=BOUND)
def test_a_bound_volume_must_be_within_reach(details, nodes):
    harness = in_zones(*storage(*bound_claim("data", **details)))

    assert refused(harness, using("data")) == only(Refusal.VOLUME_UNREACHABLE, nodes)


@pytest.mark.parametrize(
    ("details", "nodes"), [({"within": (ZONE, "a")}, "b1 bare"), ({"labels": {ZONE: "a"}}, "")]
)
def test_an_ephemeral_volume_has_its_node_affinity_but_not_its_zone_labels(details, nodes):
    volume, claim = bound_claim("pod-data", **details)
    harness = in_zones(*storage(volume, changed(claim, metadata=OWNED)))

    assert refused(harness, a_pod(volumes=EPHEMERAL)) == only(Refusal.VOLUME_UNREACHABLE, nodes)


FREE = {
    "the same size": ({}, local("a1"), True),
    "too small": ({"size": "2Gi"}, local("a1"), False),
    "another access mode": ({"mode": "ReadWriteMany"}, local("a1"), False),
    "another volume mode": ({"volumeMode": "Block"}, local("a1"), False),
    "selected": ({"selector": {"matchLabels": {"a": "b"}}}, local("a1", labels={"a": "b"}), True),
    "not selected": ({"selector": {"matchLabels": {"a": "b"}}}, local("a1"), False),
    "another class": ({}, local("a1", storageClassName="other"), False),
    "released": ({}, changed(local("a1"), status={"phase": "Released"}), False),
    "being deleted": ({}, changed(local("a1"), metadata=DELETING), False),
    "kept for another claim": ({}, local("a1", claimRef={"name": "other"}), False),
}


@pytest.mark.parametrize(("asked", "volume", "fits"), FREE.values(), ids=FREE)
def test_an_unbound_claim_needs_a_free_volume_that_satisfies_it(asked, volume, fits):
    harness = in_zones(*storage(STATIC, volume, claim_manifest("data", "local", **asked)))

    assert refused(harness, using("data")) == {Refusal.NO_VOLUME: "a2 b1 bare" if fits else ALL}


def test_each_claim_needs_a_volume_of_its_own():
    volumes = local("a1", "1Gi"), local("a1", "5Gi"), local("a2", "9Gi")
    claims = claim_manifest("large", "local", size="5Gi"), claim_manifest("small", "local")
    harness = in_zones(*storage(STATIC, *volumes, *claims))

    assert refused(harness, using("large", "small")) == {Refusal.NO_VOLUME: "a2 b1 bare"}


def test_a_hold_takes_a_free_volume_until_it_goes():
    claims = claim_manifest("first", "local"), claim_manifest("second", "local")
    harness = in_zones(*storage(STATIC, local("a1"), *claims))

    harness.filter(using("first", name="held"))
    assert refused(harness, using("second")) == {Refusal.NO_VOLUME: ALL}

    harness.delete("held")
    assert refused(harness, using("second")) == {Refusal.NO_VOLUME: "a2 b1 bare"}


def kept(size="1Gi", uid="", **details):
    reference = {"namespace": "default", "name": "data", "uid": uid}
    return local("a1", size, claimRef=reference, **details)


KEPT = {
    "by name": ([kept()], True),
    "by UID": ([kept(uid="data")], True),
    "for an earlier claim of that name": ([kept(uid="earlier")], False),
    "too small": ([kept("1Mi")], False),
    "another volume mode": ([kept(volumeMode="Block")], False),
    "another class": ([kept(storageClassName="other")], False),
    "being deleted": ([changed(kept(), metadata=DELETING)], False),
    "one that suits is not hidden by one that does not": ([kept(), kept("1Mi")], True),
}


@pytest.mark.parametrize(("volumes", "is_taken"), KEPT.values(), ids=KEPT)
def test_a_claim_takes_the_volume_that_is_kept_for_it_before_a_free_one(volumes, is_taken):
    claim = changed(claim_manifest("data", "local"), metadata={"uid": "data"})
    harness = in_zones(*storage(STATIC, claim, local("b1"), *volumes))

    on_a1, on_b1 = {Refusal.VOLUME_UNREACHABLE: "a2 b1 bare"}, {Refusal.NO_VOLUME: "a1 a2 bare"}
    assert refused(harness, using("data")) == (on_a1 if is_taken else on_b1)


PUBLISHING = csi_driver_manifest(publishes_capacity=True)
IN_A, IN_B = (capacity_manifest("disk", (ZONE, z), s) for z, s in (("a", "1Gi"), ("b", "1Mi")))
PROVISIONED = {
    "anywhere": ([DYNAMIC], {}),
    "allowed topologies": (
        [storage_class_manifest("disk", zones=("a",))],
        {Refusal.NO_VOLUME: "b1 bare"},
    ),
    "published capacity": ([DYNAMIC, PUBLISHING, IN_A, IN_B], {Refusal.NO_STORAGE: "b1 bare"}),
    "the largest volume goes before the capacity": (
        [DYNAMIC, PUBLISHING, IN_A | {"maximumVolumeSize": "1Mi"}],
        {Refusal.NO_STORAGE: ALL},
    ),
    "a driver that publishes none": ([DYNAMIC, csi_driver_manifest(publishes_capacity=False)], {}),
    "a free volume needs no capacity": (
        [DYNAMIC, PUBLISHING, local("b1", storageClassName="disk")],
        {Refusal.NO_STORAGE: "a1 a2 bare"},
    ),
}


@pytest.mark.parametrize(("objects", "expected"), PROVISIONED.values(), ids=PROVISIONED)
def test_a_volume_is_made_where_its_class_allows_and_has_capacity(objects, expected):
    harness = in_zones(*storage(claim_manifest("data", "disk"), *objects))

    assert refused(harness, using("data")) == expected


@pytest.mark.parametrize(("selected", "nodes"), [("a2", "a1 b1 bare"), ("deleted", ALL)])
def test_a_claim_with_a_selected_node_allows_no_other(selected, nodes):
    annotations = {"volume.kubernetes.io/selected-node": selected}
    claim = changed(claim_manifest("data", "disk"), metadata={"annotations": annotations})

    found = refused(in_zones(*storage(DYNAMIC, claim)), using("data"))

    assert found == {Refusal.VOLUME_UNREACHABLE: nodes}


@pytest.mark.parametrize(("mode", "nodes"), [("ReadWriteOncePod", ALL), ("ReadWriteOnce", "")])
def test_only_one_pod_may_use_a_read_write_once_pod_claim(mode, nodes):
    harness = in_zones(*storage(*bound_claim("data", mode=mode)), using("data", name="x", on="a1"))

    assert refused(harness, using("data")) == only(Refusal.CLAIM_IN_USE, nodes)


def limited(*, driver, **source):
    """Return a cluster with three bound claims, in which `a1` takes one volume of a driver."""
    csi_node = csi_node_manifest("a1", 1)
    csi_node["spec"]["drivers"][0]["name"] = driver
    pairs = [bound_claim(name) for name in ("one", "two", "three")]
    volumes = (
        changed(volume, spec={"csi": None} | source if source else {}) for volume, _ in pairs
    )
    return in_zones(*storage(csi_node, *volumes, *(claim for _, claim in pairs)))


CSI = {"driver": "disk.example.com"}
EBS = {"driver": "ebs.csi.aws.com", "awsElasticBlockStore": {}}
VSPHERE = {"driver": "csi.vsphere.vmware.com", "vsphereVolume": {}}
USER, ATTACHMENT = using("two", name="user", on="a1"), *storage(attachment_manifest("two", "a1"))
ATTACHING = {
    "within the limit": (CSI, [], ["one"], ""),
    "too many by itself": (CSI, [], ["one", "two"], "a1"),
    "another pod's volume": (CSI, [USER], ["one"], "a1"),
    "a shared volume counts once": (CSI, [USER, ATTACHMENT], ["two"], ""),
    "and even on a node that is over its limit": (
        CSI,
        [USER, using("three", name="other", on="a1")],
        ["two"],
        "",
    ),
    "a volume that is still attached": (CSI, [ATTACHMENT], ["one"], "a1"),
    "another driver's limit": ({"driver": "other"}, [USER], ["one"], ""),
    "an in-tree volume counts for its driver": (EBS, [USER], ["one"], "a1"),
    "but not by its attachment alone": (EBS, [ATTACHMENT], ["one"], ""),
    "and not for vSphere": (VSPHERE, [USER], ["one"], ""),
}


@pytest.mark.parametrize(("kind", "there", "claims", "nodes"), ATTACHING.values(), ids=ATTACHING)
def test_a_node_takes_only_so_many_volumes_of_a_driver(kind, there, claims, nodes):
    harness = limited(**kind)
    harness.add(*there)

    assert refused(harness, using(*claims)) == only(Refusal.ATTACH_LIMIT, nodes)


VOLUME, CLAIM = bound_claim("data")
UNUSABLE = {
    "does not exist": [],
    "is being deleted": [VOLUME, changed(CLAIM, metadata=DELETING)],
    "has lost its volume, data": [changed(CLAIM, status={"phase": "Lost"})],
    "is bound to the volume data, which does not exist": [CLAIM],
    "is not bound yet to the volume data": [VOLUME, claim_manifest("data", volumeName="data")],
    "is not bound yet by its class, now": [
        storage_class_manifest("now", waits=False),
        claim_manifest("data", "now"),
    ],
    "is not bound, and its class, gone, does not exist": [claim_manifest("data", "gone")],
    "is not bound, and has no class": [claim_manifest("data")],
}


@pytest.mark.parametrize(("cause", "objects"), UNUSABLE.items(), ids=UNUSABLE)
def test_a_claim_that_cannot_be_used_is_named(cause, objects):
    key = in_zones(*storage(*objects)).state.planner.key_of(using("data"))

    assert key.claim_refusal.refusal is Refusal.VOLUME_CLAIM
    assert key.claim_refusal.cause == f"PersistentVolumeClaim data {cause}"


@pytest.mark.parametrize(
    ("claims", "cause"),
    [([], "has yet to be made"), ([claim_manifest("pod-data", "disk")], "belongs to another pod")],
)
def test_an_ephemeral_volume_needs_the_pods_own_claim(claims, cause):
    key = in_zones(*storage(DYNAMIC, *claims)).state.planner.key_of(a_pod(volumes=EPHEMERAL))

    assert cause in key.claim_refusal.cause


def test_no_claim_counts_as_missing_while_a_kind_cannot_be_read():
    harness = in_zones()
    harness.state.index.storage.is_complete = False

    assert harness.state.planner.key_of(using("data")).claim_refusal is None
