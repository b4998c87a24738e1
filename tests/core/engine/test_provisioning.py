"""Plans whose claims wait for their first consumer, or for a volume that is being made."""

import pytest
from msgspec.structs import replace

from app.lab import builders
from app.lab.builders import HOST, ZONE
from extender.engine import events
from extender.state.actions import ClearNomination
from tests.support.builders import a_gang, a_pod, storage
from tests.support.constraints import STATIC, bound_claim, static_claim, static_volume, using, zonal
from tests.support.engine import EngineHarness

NODES = [zonal(name) for name in ("a1", "a2", "b1", "b2")]
DYNAMIC = storage(builders.storage_class_manifest("fast"), builders.csi_node_manifest("a1", 9))
[CLAIM] = storage(builders.claim_manifest("data", "fast", mode="ReadWriteMany"))
SHARERS = a_gang("job", 2, 4, **using("data"))
HOLDS = {"job-0": "a1", "job-1": "a2"}


def provisioning(*members):
    """kube-scheduler has taken the first member to a1, and waits for its volume."""
    harness = EngineHarness(*NODES, *DYNAMIC, CLAIM, *members)
    harness.tick()
    assert harness.holds == HOLDS
    harness.filter(members[0])
    harness.add(replace(CLAIM, selected_node="a1"))
    return harness


def test_a_gang_keeps_its_plan_as_long_as_kube_scheduler_waits_for_a_volume():
    harness = provisioning(*SHARERS)

    for _ in range(300):
        assert not harness.filter(SHARERS[1], ["a1"]).passed
        harness.tick(2)
    assert (harness.holds, harness.event_messages("HoldExpired")) == (HOLDS, {})
    assert harness.diagnose(SHARERS[1]).sentence.endswith("claim data is being made for node a1")

    harness.wait(40)
    assert harness.event_messages("HoldExpired")


def test_a_member_whose_bind_times_out_meanwhile_keeps_its_hold_and_starts():
    members = [SHARERS[0], a_gang("job", 2, 4)[1]]
    harness = provisioning(*members)
    harness.bind(members[1])

    harness.wait(int(harness.state.config.permit_timeout_seconds) + 1)

    assert harness.answers() == {"job-1": "the gang keeps its holds while a volume is made"}
    assert not harness.event_messages("HoldExpired")
    harness.add(*bound_claim("data", (ZONE, "a")))
    for member in members:
        harness.bind(member)
    assert {uid: node for uid, (node, _) in harness.write_bindings().items()} == HOLDS


@pytest.mark.parametrize(("selected", "holds"), [("a1", {"lone": "a1"}), ("b1", {})])
def test_a_lone_pod_keeps_its_hold_only_if_the_volume_is_made_for_that_node(selected, holds):
    pod = a_pod("lone", **using("data"))
    harness = EngineHarness(*NODES, *DYNAMIC, CLAIM, pod)
    harness.filter(pod)

    harness.add(replace(CLAIM, selected_node=selected))
    harness.wait(60)

    assert harness.holds == holds


def test_after_a_restart_the_gang_is_planned_in_the_zone_of_the_volume_that_is_being_made():
    harness = EngineHarness(*NODES, *DYNAMIC, replace(CLAIM, selected_node="b2"), *SHARERS)

    harness.tick()

    assert set(harness.holds.values()) == {"b1", "b2"}


@pytest.mark.parametrize("busy", ["a1", "a2"])
def test_members_that_share_a_local_claim_take_the_volume_beside_which_all_fit(busy):
    volumes = [each for at in ("a1", "a2") for each in static_volume(at, (HOST, at))]
    members = a_gang("job", 2, 2, **using("data"))
    old = a_pod("old", 2, on=busy)
    harness = EngineHarness(*NODES, *STATIC, *volumes, *static_claim("data"), old, *members)

    harness.tick()

    assert set(harness.holds.values()) == {"a1", "a2"} - {busy}


def test_a_preemptor_whose_claim_is_deleted_loses_its_nomination():
    volume, claim = bound_claim("data")
    urgent = a_pod("urgent", 4, priority=1, **using("data"))
    harness = EngineHarness(NODES[0], volume, claim, a_pod("old", 4, on="a1"), urgent)
    assert harness.preempt(urgent, a1=["old"]) == {"a1": ["old"]}

    events.put_storage(harness.state, claim, present=False)
    harness.delete("old")
    harness.tick(1)

    assert harness.holds == {}
    assert [each.pod.uid for each in harness.take(ClearNomination)] == ["urgent"]
