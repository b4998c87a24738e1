"""A non-preemptible Deployment at its quota rolls out on idle GPUs, which stay reclaimable."""

import pytest

from extender.model.preemption import Admission
from extender.model.refusal import Refusal
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, gang, job


def replicas(revision, *numbers, gpus=1, wanted=4, service="web", **details):
    traits = {"owner": revision, "rollout": service, "replicas": wanted}
    names = (f"{revision}-{number}" for number in numbers)
    return [job("serving", name, gpus, priority=1000, traits=traits, **details) for name in names]


def at_its_quota(*others, limit=None):
    queues = a_queue("serving", 4, limit), a_queue("other", 12)
    return FakeCluster(a_node("a", 16), *queues, *replicas("old", 0, 1, 2, 3), *others).run(2)


def protected(cluster):
    return {uid for uid in cluster.running() if cluster.pods[uid].non_preemptible}


def test_each_new_replica_borrows_until_an_old_one_is_gone():
    cluster = at_its_quota()

    for number in range(4):
        cluster.add(*replicas("new", number))
        assert cluster.run(1).pods[f"new-{number}"].traits.admission is Admission.SURGE
        cluster.add(job("serving", f"rival-{number}", priority=2000))
        cluster.run(1).delete(f"old-{number}")

    assert protected(cluster.run(2)) == cluster.running().keys() == {f"new-{n}" for n in range(4)}


STARTED = {
    "a surge of two": (replicas("new", 0, 1), {}, 2),
    "up to the limit": (replicas("new", 0, 1), {"limit": 5}, 1),
    "a scale-up": (replicas("old", 4, 5, wanted=6), {}, 0),
    "a scale-up during a rollout": (replicas("new", *range(10), wanted=10), {}, 4),
    "larger replicas, while the quota would cover them": (replicas("new", 0, 1, gpus=3), {}, 1),
    "a revision that could never fit": (replicas("new", 0, gpus=5), {}, 0),
    "another service": (replicas("new", 0, service="api"), {}, 0),
    "a StatefulSet": (replicas("new", 0, wanted=0), {}, 0),
}


@pytest.mark.parametrize(("pods", "terms", "started"), STARTED.values(), ids=STARTED)
def test_only_what_will_fit_within_the_quota_may_borrow(pods, terms, started):
    cluster = at_its_quota(**terms)

    cluster.add(*pods)

    assert len(cluster.run(3).running()) == 4 + started
    assert protected(cluster) == {f"old-{n}" for n in range(4)}
    for pod in pods[started:]:
        cause = Refusal.OVER_LIMIT if terms else Refusal.OVER_QUOTA
        assert cluster.diagnose(pod).cause is cause


def test_a_waiting_surge_needs_the_quota_once_the_old_revision_is_gone():
    cluster = at_its_quota(job("other", "full", 12))
    cluster.add(*replicas("new", 0))
    assert cluster.run(1).pods["new-0"].traits.admission is Admission.SURGE

    cluster.delete(*(f"old-{n}" for n in range(4)))

    assert cluster.run(1).pods["new-0"].traits.admission is Admission.NON_PREEMPTIBLE


def test_spare_quota_is_used_first():
    cluster = at_its_quota()
    cluster.add(a_queue("serving", 5), *replicas("new", 0, 1))

    admissions = [cluster.run(1).pods[f"new-{n}"].traits.admission for n in range(2)]

    assert admissions == [Admission.NON_PREEMPTIBLE, Admission.SURGE]


def test_the_surge_of_a_rollout_that_never_finishes_is_reclaimed():
    cluster = at_its_quota()
    cluster.add(*replicas("new", 0, 1, annotations={"karpenter.sh/do-not-disrupt": "true"}))
    cluster.run(2).add(job("other", "owed", 12))

    assert "owed" in cluster.run().run(200, step=20).running()
    assert cluster.victims() == {"new-0": "Reclaimed", "new-1": "Reclaimed"}


def test_nothing_is_evicted_for_a_surge():
    cluster = at_its_quota(job("serving", "low", 12))
    cluster.add(*replicas("new", 0))

    assert cluster.run().victims() == {}
    assert cluster.preempt(cluster.pods["new-0"], a=["low"]) == {}
    assert "may borrow only what is idle" in cluster.diagnose(cluster.pods["new-0"]).notes[0]


def test_a_stuck_rollout_does_not_take_the_quota_that_another_frees():
    api = {"service": "api", "wanted": 1}
    cluster = at_its_quota()
    cluster.add(a_queue("serving", 5), *replicas("api-old", 0, **api))
    cluster.run(1).add(*replicas("stuck", 0))
    cluster.run(1).add(*replicas("api-new", 0, **api))

    cluster.run(1).delete("api-old-0")

    assert cluster.run(1).running().keys() - protected(cluster) == {"stuck-0"}


def test_after_a_restart_the_replicas_of_a_finished_rollout_are_protected_again():
    cluster = at_its_quota()
    cluster.add(*replicas("new", 0, 1, 2, 3))
    recorded = [cluster.run(1).pods[f"new-{n}"] for n in range(4)]
    borrower = {"admission": Admission.PREEMPTIBLE, "preemptible": False}
    older = job("serving", "older", 4, on="a", age=1000, traits=borrower)

    restarted = FakeCluster(a_node("a", 16), a_queue("serving", 4), older, *recorded).run(1)

    assert protected(restarted) == {pod.uid for pod in recorded}


def test_nothing_is_kept_of_pods_that_have_gone():
    cluster = at_its_quota(*gang("other", "g", 2, priority=100))
    cluster.add(*replicas("new", *range(6)))

    cluster.run(1).delete(*cluster.pods)

    kept = cluster.run(1).state.admissions
    assert not any([kept.gangs, kept.services, kept.unprotected, kept.changed_pods])
