"""Gangs that have each created a part of their pods under one ResourceQuota."""

import pytest
from msgspec.structs import replace

from app.dialects.core.resource_quotas import read_resource_quota
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import ResourceQuotaObject
from extender.engine.queue_events import put_resource_quota
from tests.support.builders import a_node
from tests.support.engine import EngineHarness
from tests.support.fake_cluster import FakeCluster, gang, job, staged

GPUS = "requests.nvidia.com/gpu"


def split(hard=32, used=32, key=GPUS, pods=(2, 2), scopes=(), **details):
    """Gangs of four pods of 8 GPUs, oldest first, of which some exist."""
    harness = EngineHarness(*map(a_node, "abcdefgh"))
    for name, number in zip("xyz", pods, strict=False):
        harness.add(*gang("", name, number, 8, size=4, **details))
    put_quota(harness, hard, used, key, scopes)
    harness.wait(5)
    return harness


def put_quota(harness, hard, used, key=GPUS, scopes=()):
    status = {"hard": {key: str(hard)}, "used": {key: str(used)}}
    manifest = {"metadata": {"name": "team"}, "spec": {"scopes": scopes}, "status": status}
    quota = read_resource_quota(convert(manifest, ResourceQuotaObject))
    put_resource_quota(harness.state, quota, present=True)


CASES = {
    "GPUs": ({}, {"y-0", "y-1"}),
    "the number of pods": ({"key": "count/pods", "hard": 4, "used": 4}, {"y-0", "y-1"}),
    "CPU, in its own units": ({"key": "cpu", "hard": "4500m", "used": 4}, {"y-0", "y-1"}),
    "no more yield than it takes": ({"hard": 48, "used": 48, "pods": (2, 2, 2)}, {"z-0", "z-1"}),
    "as many as it takes": ({"pods": (2, 1, 1)}, {"y-0", "z-0"}),
    "there is room, and the controllers are slow": ({"hard": 48}, set()),
    "a quota for other pods": ({"hard": 0, "used": 0, "scopes": ["BestEffort"]}, set()),
    "no gang could be completed": ({"hard": 24, "used": 24, "pods": (2, 1)}, set()),
    "one gang alone": ({"pods": (2,)}, set()),
    "pods that nobody would create again": ({"bare": True}, set()),
}


@pytest.mark.parametrize(("details", "evicted"), CASES.values(), ids=CASES)
def test_the_last_gangs_give_up_their_waiting_pods_if_that_completes_the_first(details, evicted):
    assert split(**details).evicted() == evicted


def test_the_quota_is_named():
    harness = split(pods=(2,))

    words = f"ResourceQuota default/team has no room for its other pods ({GPUS}: 32 of 32 used)"
    assert words in harness.event_messages("GangWaiting")["x-0"]
    assert words in harness.diagnose(harness.state.store.pods["x-0"]).sentence


def test_the_others_create_no_pods_until_the_first_has_all_of_its_own():
    harness = split()
    harness.delete(*harness.evicted())
    quotas, ours, theirs = harness.state.resource_quotas, gang("", "x", 4, 8), gang("", "y", 4, 8)

    assert "gang default/x is to create all of its pods first" in quotas.denial(theirs[0])
    assert quotas.denial(replace(theirs[0], gang=None)) == quotas.denial(theirs[0])
    assert (quotas.denial(ours[2]), harness.woken() <= {"x-0", "x-1"}) == ("", True)
    harness.add(*ours[2:])
    harness.wait(1)

    assert quotas.denial(theirs[0]) == ""


def test_a_gang_that_makes_no_use_of_its_turn_leaves_the_next_to_the_other():
    harness = split()
    yielded = [harness.state.store.pods[uid] for uid in harness.evicted()]
    harness.delete(*(pod.uid for pod in yielded))
    harness.wait(31)

    harness.add(*(replace(pod, uid=f"{pod.uid}'") for pod in yielded))
    harness.wait(5)

    assert harness.evicted() == {"x-0", "x-1"}


def test_a_first_stage_starts_only_once_the_quota_has_room_for_the_others():
    harness = EngineHarness(*map(a_node, "abcd"))
    put_quota(harness, 16, 16)
    harness.add(staged("x")[0], staged("y")[0])
    harness.wait(5)

    assert (harness.holds, harness.evicted()) == ({}, {"y-leader"})
    assert "ResourceQuota default/team" in harness.event_messages("GangWaiting")["x-leader"]
    harness.delete("y-leader")
    put_quota(harness, 16, 8)
    harness.tick()
    assert set(harness.planned) == {"x-leader"}


def test_a_waiting_pod_gives_back_the_quota_of_a_running_gangs_lost_member():
    cluster = FakeCluster(*map(a_node, "ab"), *gang("", "run", ["a", "b"], 8)).run(1)
    cluster.delete("run-1")
    cluster.add(job("", "other", 8))
    put_quota(cluster, 16, 16)

    assert cluster.run(5).victims() == {"other": "GangYieldedQuota"}
    assert "ResourceQuota" in cluster.state.resource_quotas.denial(cluster.pods["other'"])
