"""What cannot be reclaimed fits within quota, whenever and however a pod asks for protection."""

import pytest
from msgspec.structs import replace

from extender.diagnosis.dry_run import copies_of, dry_run
from extender.model.pod import LaterStage
from extender.model.preemption import Admission
from extender.model.refusal import Refusal
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, gang, job, jobs

KARPENTER = "karpenter.sh/do-not-disrupt"
KEEP = {"annotations": {KARPENTER: "true"}}
ANNOTATIONS = [
    (KARPENTER, "true"),
    (KARPENTER, "2h"),
    ("karpenter.sh/do-not-evict", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("descheduler.alpha.kubernetes.io/prefer-no-eviction", ""),
    ("volcano.sh/preemptable", "false"),
]
EDITS = {
    "an annotation": lambda pod: with_traits(pod, do_not_disrupt_seconds=float("inf")),
    "the label": lambda pod: with_traits(pod, preemptible=False),
    "a priority": lambda pod: replace(pod, priority=1000),
}


def with_traits(pod, **traits):
    return replace(pod, traits=replace(pod.traits, **traits))


def two_teams(*pods, quota=2):
    return FakeCluster(a_node("a"), a_queue("x", quota), a_queue("y", 8 - quota), *pods).run(2)


def edit(cluster, change, *uids):
    cluster.add(*(change(cluster.pods[uid]) for uid in uids))


def protected(cluster):
    return {uid for uid in cluster.running() if cluster.pods[uid].non_preemptible}


@pytest.mark.parametrize(("key", "value"), ANNOTATIONS)
def test_an_annotated_pod_may_not_borrow_and_is_told_why(key, value):
    said = {"annotations": {key: value}, "labels": {"berth.dev/preemptible": "true"}}

    cluster = two_teams(*jobs("x", "x", 3, **said))

    assert protected(cluster) == cluster.running().keys() == {"x-0", "x-1"}
    advice = f"its annotation {key} forbids borrowing, so remove that or raise the quota"
    assert advice in cluster.explain(cluster.pods["x-2"]).summary


@pytest.mark.parametrize("position", [0, 3], ids=["first", "last"])
@pytest.mark.parametrize("said", [KEEP, {"priority": 100}], ids=["annotation", "priority"])
@pytest.mark.parametrize(("quota", "running"), [(3, 0), (4, 4)])
def test_one_member_makes_its_gang_non_preemptible(position, said, quota, running):
    members = gang("x", "g", 4)
    members[position] = gang("x", "g", 4, **said)[position]

    cluster = two_teams(*members, quota=quota)

    assert len(cluster.running()) == len(protected(cluster)) == running


def test_so_does_a_member_of_a_later_stage():
    stage = LaterStage(gang("x", "g", 3, **KEEP)[2], 1)

    cluster = two_teams(*(replace(each, later_stages=(stage,)) for each in gang("x", "g", 3)))

    assert cluster.diagnose(cluster.pods["g-0"]).cause is Refusal.OVER_QUOTA


def test_the_gang_may_borrow_once_that_member_is_gone():
    cluster = two_teams(*gang("x", "g", 4)[:3], gang("x", "g", 4, **KEEP)[3])
    assert f"a gang member's annotation {KARPENTER}" in cluster.explain(cluster.pods["g-0"]).summary

    cluster.delete("g-3")
    cluster.add(job("x", "plain", gang=("g", 4)))

    assert (len(cluster.run(2).running()), protected(cluster)) == (4, set())


def test_a_dry_run_admits_a_gang_as_one_too():
    cluster = two_teams()
    members = copies_of(gang("x", "g", 4)[0], adopted=True)
    members[3].pod = with_traits(members[3].pod, preemptible=False)

    assert dry_run(cluster.state, members, cluster.now).diagnosis.cause is Refusal.OVER_QUOTA


def test_a_member_that_joins_a_borrowing_gang_does_not_shield_it():
    cluster = two_teams(*gang("x", "g", 8))
    cluster.add(job("x", "shield", 0, gang=("g", 9), **KEEP))
    assert "shield" in cluster.run(2).running()

    cluster.add(job("y", "owed", 6))

    assert "owed" in cluster.run().running()


@pytest.mark.parametrize("change", EDITS.values(), ids=EDITS)
def test_a_later_edit_protects_only_as_many_pods_as_the_quota_covers(change):
    cluster = two_teams(*jobs("x", "x", 8))
    edit(cluster, change, *cluster.running())
    kept = protected(cluster.run(1))

    cluster.add(job("y", "owed", 6))

    assert cluster.run().running().keys() == {"owed", *kept}
    assert (len(kept), set(cluster.victims().values())) == (2, {"Reclaimed"})


@pytest.mark.parametrize("change", EDITS.values(), ids=EDITS)
def test_the_pods_within_the_quota_are_those_that_asked(change):
    for uids in (("x-0", "x-1"), ("x-6", "x-7")):
        cluster = two_teams(*jobs("x", "x", 8))
        edit(cluster, change, *uids)

        cluster.add(job("y", "owed", 6))

        assert cluster.run().running().keys() == {"owed", *uids}


@pytest.mark.parametrize("change", [*EDITS.values(), lambda pod: replace(pod, error="a bad label")])
@pytest.mark.parametrize("borrower", [[job("x", "b", 8)], gang("x", "g", 8)], ids=["pod", "gang"])
def test_no_later_edit_shields_a_borrower(change, borrower):
    cluster = two_teams(*borrower)
    edit(cluster, change, borrower[0].uid)

    cluster.add(job("y", "owed", 6))

    assert cluster.run().running().keys() == {"owed"}


@pytest.mark.parametrize("change", EDITS.values(), ids=EDITS)
def test_it_still_keeps_a_borrower_from_preemption_and_from_moves(change):
    cluster = two_teams(job("x", "b", 3))
    edit(cluster, change, "b")
    cluster.add(a_node("small", 4), job("x", "urgent", 8, priority=50))

    assert cluster.run().victims() == {}
    assert "can be reclaimed until it fits" in cluster.diagnose(cluster.pods["b"]).notes[0]


def test_a_promotion_lasts_while_the_pod_wants_protection_and_takes_no_siblings_quota():
    teams = [a_queue(name, 2, parent="org") for name in "xy"]
    cluster = FakeCluster(a_node("a"), a_queue("org", 4), *teams, *jobs("x", "x", 6)).run(2)
    recorded = dict(cluster.pods)
    edit(cluster, EDITS["an annotation"], *recorded)
    cluster.add(job("y", "service", 2, priority=100))
    assert (protected(cluster.run(2)), cluster.victims()) == ({"x-0", "x-1", "service"}, {})

    cluster.add(replace(EDITS["an annotation"](recorded["x-1"]), ready=True), recorded["x-0"])

    assert protected(cluster.run(2)) == {"x-1", "x-2", "service"}


def test_a_pod_that_was_admitted_within_the_quota_may_still_agree_to_go():
    cluster = two_teams(job("x", "old", 2, **KEEP), job("y", "y", 6))
    edit(cluster, lambda pod: with_traits(pod, do_not_disrupt_seconds=0), "old")

    cluster.add(job("x", "new", 2, priority=100))

    assert cluster.run().victims() == {"old": "Preempted"}


def test_a_pod_with_no_record_goes_by_its_annotations_and_labels_as_they_are():
    cluster = two_teams(job("x", "old", 6, on="a", **KEEP), job("x", "service", 2, priority=100))
    cluster.add(job("y", "owed", 6))
    assert cluster.run().running().keys() == {"old", "service"}

    edit(cluster, lambda pod: with_traits(pod, queue="y"), "old")

    assert cluster.gpus() == {"x": 2, "y": 6}


@pytest.mark.parametrize("forged", [None, Admission.NON_PREEMPTIBLE])
def test_an_edit_of_the_record_changes_nothing_while_berth_runs(forged):
    cluster = two_teams(job("x", "b", 8))
    edit(cluster, lambda pod: with_traits(pod, admission=forged, queue="y", preemptible=False), "b")

    cluster.add(job("y", "owed", 6))

    assert cluster.run().victims() == {"b": "Reclaimed"}
