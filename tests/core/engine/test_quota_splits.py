"""Gangs that have each created a part of their pods under one ResourceQuota."""

import pytest

from app.dialects.core.resource_quotas import read_resource_quota
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import ResourceQuotaObject
from tests.support.builders import a_node
from tests.support.engine import EngineHarness
from tests.support.fake_cluster import gang

GPUS = "requests.nvidia.com/gpu"


def split(hard=32, used=32, key=GPUS, pods=(2, 2), **details):
    """Gangs of four pods of 8 GPUs, oldest first, of which some exist."""
    harness = EngineHarness(*map(a_node, "abcdefgh"))
    for name, number in zip("xyz", pods, strict=False):
        harness.add(*gang("", name, number, 8, size=4, **details))
    status = {"hard": {key: str(hard)}, "used": {key: str(used)}}
    source = convert({"metadata": {"name": "team"}, "status": status}, ResourceQuotaObject)
    harness.state.resource_quotas.put(read_resource_quota(source), present=True)
    harness.wait(5)
    return harness


CASES = {
    "GPUs": ({}, {"y-0", "y-1"}),
    "the number of pods": ({"key": "count/pods", "hard": 4, "used": 4}, {"y-0", "y-1"}),
    "CPU, in its own units": ({"key": "cpu", "hard": "4500m", "used": 4}, {"y-0", "y-1"}),
    "no more yield than it takes": ({"hard": 48, "used": 48, "pods": (2, 2, 2)}, {"z-0", "z-1"}),
    "as many as it takes": ({"pods": (2, 1, 1)}, {"y-0", "z-0"}),
    "there is room, and the controllers are slow": ({"hard": 40}, set()),
    "no gang could be completed": ({"hard": 24, "used": 24, "pods": (2, 1)}, set()),
    "one gang alone": ({"pods": (2,)}, set()),
    "pods that nobody would create again": ({"bare": True}, set()),
}


@pytest.mark.parametrize(("details", "evicted"), CASES.values(), ids=CASES)
def test_the_last_gangs_give_up_their_waiting_pods_if_that_completes_the_first(details, evicted):
    assert split(**details).evicted() == evicted


def test_the_quota_is_named():
    harness = split(pods=(2,))

    words = f"ResourceQuota default/team has no room for another pod ({GPUS}: 32 of 32 used)"
    assert words in harness.event_messages("GangWaiting")["x-0"]
    assert words in harness.diagnose(harness.state.store.pods["x-0"]).sentence


def test_the_others_create_no_pods_until_the_first_has_all_of_its_own():
    harness = split()
    harness.delete(*harness.evicted())
    quotas, ours, theirs = harness.state.resource_quotas, gang("", "x", 4, 8), gang("", "y", 4, 8)

    assert "gang default/x is to create all of its pods first" in quotas.denial(theirs[0])
    assert (quotas.denial(ours[2]), harness.woken() <= {"x-0", "x-1"}) == ("", True)
    harness.add(*ours[2:])
    harness.wait(1)

    assert quotas.denial(theirs[0]) == ""
