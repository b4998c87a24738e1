"""Nested and elastic gangs."""

from collections import Counter

import pytest
from msgspec.structs import replace

from extender.model.pod import PodPhase, with_minimums_recorded
from tests.support.builders import a_node, a_pod, replaceable
from tests.support.engine import EngineHarness
from tests.support.workloads import KAI, GrouperHarness, an_object, kai_group


def subgroups(least=None, **minimums):
    specs = [{"name": name, "minMember": pods} for name, pods in minimums.items()]
    return GrouperHarness(kai_group(minSubGroup=least, subGroups=specs))


def held(harness):
    return Counter(uid.split("-")[0] for uid in harness.holds)


def test_enough_pods_of_one_subgroup_do_not_make_up_for_another():
    job = subgroups(a=2, b=2)
    harness = EngineHarness(a_node(), *job.members("a", 4), *job.members("b", 1))

    harness.tick()

    assert harness.holds == {}
    assert "(1 of 2 of b are here)" in harness.explain(job.members("a", 1)[0]).summary


def test_a_subgroup_with_no_pods_is_named():
    [pod] = subgroups(leader=1, workers=1).members("workers", 1)

    summary = EngineHarness(a_node(), pod).explain(pod).summary

    assert summary.endswith("(1 of 2 are here; no pod yet for leader)")


def test_a_gang_starts_with_the_minimum_of_each_subgroup_and_then_grows():
    job = subgroups(a=1, b=2)
    harness = EngineHarness(a_node(gpus=5), *job.members("a", 3), *job.members("b", 3))
    for pod in job.members("a", 3):
        harness.filter(pod)
    assert set(harness.holds) == {"a-0", "b-0", "b-1"}

    harness.bind_holds()

    assert set(harness.holds) == {"a-1", "a-2"}


@pytest.mark.parametrize(("gpus", "grown"), [(3, {}), (4, {"b": 2})])
def test_a_further_subgroup_starts_whole_or_not_at_all(gpus, grown):
    job = subgroups(1, a=2, b=2)
    harness = EngineHarness(a_node(gpus=gpus), *job.members("a", 2), *job.members("b", 2))
    harness.tick()
    assert held(harness) == {"a": 2}

    harness.bind_holds()

    assert held(harness) == grown
    assert bool(harness.filter(job.members("b", 1)[0]).passed) == bool(grown)


def test_a_subgroup_that_does_not_fit_stands_aside_for_one_that_does():
    job = subgroups(1, a=2, b=2)
    harness = EngineHarness(a_node(gpus=4), *job.members("a", 2, gpus=4), *job.members("b", 2))

    harness.tick()

    assert held(harness) == {"b": 2}


@pytest.mark.parametrize(("least", "expected"), [(1, {"b": 2}), (2, {"b": 2, "c": 1})])
def test_a_large_subgroup_stands_aside_for_smaller_ones_of_its_shape(least, expected):
    job = subgroups(least, a=4, b=2, c=1)
    members = [*job.members("a", 4), *job.members("b", 2), *job.members("c", least - 1)]
    harness = EngineHarness(a_node(gpus=3), *members)

    harness.tick()

    assert held(harness) == expected


def test_a_member_that_does_not_fit_stands_aside_for_a_spare_one():
    members = [
        a_pod(name, gpus, gang=("job", 2)) for name, gpus in {"a": 4, "b": 4, "c": 1}.items()
    ]
    harness = EngineHarness(a_node(gpus=6), *members)

    harness.tick()

    assert set(harness.holds) == {"a", "c"}


def test_an_elastic_job_starts_with_its_master_then_by_priority_then_by_index():
    roles = {"Master": {"replicas": 1}, "Worker": {"replicas": 12}}
    spec = {"pytorchReplicaSpecs": roles, "elasticPolicy": {"minReplicas": 5}}
    job = GrouperHarness(an_object("kubeflow.org/v1", "PyTorchJob", "job", spec))

    def member(name, role, index=0):
        labels = {"replica-type": role, "replica-index": str(index)}
        labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
        return job.pod(name, labels=labels | {f"{KAI}task-priority": str(int(index == 7))})

    workers = (member(f"w{index}", "worker", index) for index in range(12))
    harness = EngineHarness(a_node(), *workers, member("z", "master"))
    harness.tick()

    assert set(harness.holds) == {"z", "w7", "w0", "w1", "w2"}


def leader_then_workers(name, size):
    spec = {"startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"size": size}}
    job = GrouperHarness(an_object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec))
    index = "leaderworkerset.sigs.k8s.io/worker-index"
    return [replaceable(job.pod(f"{name}-{n}", labels={index: str(n)})) for n in range(size)]


def test_of_two_leaders_that_block_each_others_workers_only_one_is_evicted():
    (one, worker), (other, rival) = leader_then_workers("a", 2), leader_then_workers("b", 2)
    leaders = (with_minimums_recorded(replace(each, node="n")) for each in (one, other))
    harness = EngineHarness(a_node("n", 2), *leaders, worker, rival)

    harness.wait(90)
    assert harness.evicted() == {"b-0"}
    harness.delete("b-0", "b-1")
    harness.tick()

    assert set(harness.planned) == {"a-1"}


def test_a_stage_that_has_finished_does_not_spare_the_next():
    stages = [{"name": "init"}, {"name": "train", "replicas": 2, "dependsOn": [{"name": "init"}]}]
    job = GrouperHarness(
        an_object("jobset.x-k8s.io/v1alpha2", "JobSet", "job", {"replicatedJobs": stages})
    )
    label = "jobset.sigs.k8s.io/replicatedjob-name"
    init, train = (job.pod(name, on="n", labels={label: name}) for name in ("init", "train"))
    harness = EngineHarness(
        a_node("n"), replace(init, phase=PodPhase.SUCCEEDED), replaceable(train)
    )

    harness.wait(61)

    assert harness.evicted() == {"train"}


def test_workers_that_come_after_their_leader_start_together():
    leader, first, second = leader_then_workers("p", 3)
    harness = EngineHarness(a_node())

    harness.schedule(leader)
    harness.wait(600)
    assert (harness.evicted(), harness.filter(first).passed) == (set(), [])

    assert harness.filter(second).passed
    assert set(harness.holds) == {"p-1", "p-2"}


VICTIMS = {
    "a spare member": (["a-2"], True),
    "half of a subgroup": (["b-0"], False),
    "a whole subgroup that is not needed": (["b-0", "b-1"], True),
    "so much that no subgroup stands": (["a-0", "a-1", "b-0", "b-1"], False),
}


@pytest.mark.parametrize(("victims", "allowed"), VICTIMS.values(), ids=VICTIMS.keys())
def test_preemption_breaks_no_subgroup(victims, allowed):
    job = subgroups(1, a=2, b=2)
    running = [replace(pod, node="n") for pod in (*job.members("a", 3), *job.members("b", 2))]
    harness = EngineHarness(a_node("n", 5), *running)

    assert bool(harness.preempt(a_pod("urgent", priority=9), n=victims)) == allowed


def test_only_the_broken_subgroup_is_evicted_while_the_gang_can_do_without_it():
    job = subgroups(1, a=2, b=2)
    members = (*job.members("a", 2, on="n"), *job.members("b", 1, on="n"))
    harness = EngineHarness(a_node("n"), *map(replaceable, members))

    harness.wait(61)

    assert harness.evicted() == {"b-0"}
