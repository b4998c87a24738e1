"""When a replica may act, when a certificate is replaced, and what the doctor makes of versions."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from app.certificates import KeyPair, is_usable, issue
from app.doctor.versions import judge_versions
from app.kube.leadership import LeaseName
from app.kube.lease import LeaseFollower, LeaseObject


def lease(holder, transitions=0, age=0, uid="first"):
    renewed = (datetime.now(UTC) - timedelta(seconds=age)).isoformat()
    spec = {"holderIdentity": holder, "leaseTransitions": transitions, "renewTime": renewed}
    spec["leaseDurationSeconds"] = 1000
    return msgspec.convert({"metadata": {"name": "berth", "uid": uid}, "spec": spec}, LeaseObject)


def tenure_after(first, *later):
    follower = LeaseFollower(None, LeaseName("ns", "berth", "own"))
    follower.put(lease(*first), "")
    if follower.holds_lease:
        follower.start_leading()
    for each in later:
        follower.put(lease(*each), "")
    return follower


TERMS = {
    "its own": ([("own_1",)], "acts"),
    "renewed": ([("own_1",), ("own_1",)], "acts"),
    "a rival's": ([("other_1",)], "waits"),
    "a host whose name begins alike": ([("own_2_1",)], "waits"),
    "its own, but not renewed of late": ([("own_1", 0, 401)], "waits"),
    "given up": ([("own_1",), ("",)], "waits"),
    "its kube-scheduler restarted": ([("own_1",), ("",), ("own_2", 1)], "acts"),
    "taken": ([("own_1",), ("other_1", 1)], "is deposed"),
    "taken and won back": ([("own_1",), ("other_1", 1), ("own_2", 2)], "is deposed"),
    "a rival that the watch missed": ([("own_1",), ("own_2", 2)], "is deposed"),
    "made anew": ([("own_1",), ("own_1", 0, 0, "second")], "is deposed"),
}


@pytest.mark.parametrize(("leases", "expected"), TERMS.values(), ids=TERMS.keys())
def test_a_replica_acts_only_while_no_other_can_have(leases, expected):
    follower = tenure_after(*leases)

    state = (
        "is deposed"
        if follower.deposed.is_set()
        else "waits"
        if follower.standby_reason()
        else "acts"
    )
    assert state == expected
    assert (follower.seconds_left() > 0) == (expected == "acts")


def test_an_heir_waits_until_the_replica_before_it_must_have_stopped():
    first, handed_over, listed = (
        tenure_after(("own_1",)),
        tenure_after(("other_1",), ("", 0), ("own_1", 1)),
        tenure_after(("own_1", 1)),
    )
    for follower in (first, listed):
        follower.listed({"first"}, 0)

    assert [each.previous_leader_stopped for each in (first, handed_over, listed)] == [
        True,
        False,
        False,
    ]


def test_a_certificate_is_replaced_if_it_is_damaged_misnamed_or_old():
    good, other = issue(["a.svc"]), issue(["a.svc"], timedelta(days=29))

    assert is_usable(good, ["a.svc"])
    assert not is_usable(good, ["a.svc", "b.svc"])
    for pair in (other, KeyPair(good.certificate, other.key), KeyPair(b"", b"")):
        assert not is_usable(pair, ["a.svc"])


@pytest.mark.parametrize(
    ("cluster", "image", "verdict"),
    [
        ("v1.33.4-eks-abc123", "registry:5000/kube-scheduler:v1.33.1", "ok"),
        ("v1.33.4-gke.100", "kube-scheduler:v1.33.4@sha256:ab", "ok"),
        ("v1.34.0", "", "ok"),
        ("v1.34.0", "kube-scheduler:v1.33.9", "warning"),
        ("v1.99.0", "kube-scheduler:v1.99.0", "warning"),
        ("v1.34.0", "kube-scheduler:latest", "warning"),
        ("v1.34.0", "kube-scheduler:v1.32.0", "failed"),
        ("v1.33.0", "kube-scheduler:v1.34.0", "failed"),
        ("v1.30.9", "", "failed"),
    ],
)
def test_version_skew(cluster, image, verdict):
    assert judge_versions(cluster, image).verdict == verdict
