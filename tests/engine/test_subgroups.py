"""Nested and elastic gangs."""

from collections import Counter

import pytest
from msgspec.structs import replace

from extender.model.pod import Phase
from tests.builders import a_node, a_pod, replaceable
from tests.engine.stage import Stage
from tests.workloads import KAI, Seen, an_object, kai_group


def subgroups(least=None, **minimums):
    specs = [{"name": name, "minMember": pods} for name, pods in minimums.items()]
    return Seen(kai_group(minSubGroup=least, subGroups=specs))


def held(stage):
    return Counter(uid.split("-")[0] for uid in stage.holds)


def test_enough_pods_of_one_subgroup_do_not_make_up_for_another():
    job = subgroups(a=2, b=2)
    stage = Stage(a_node(), *job.members("a", 4), *job.members("b", 1))

    stage.tick()

    assert stage.holds == {}
    assert "(1 of 2 of b are here)" in stage.explain(job.members("a", 1)[0]).summary


def test_a_subgroup_with_no_pods_is_named():
    [pod] = subgroups(leader=1, workers=1).members("workers", 1)

    summary = Stage(a_node(), pod).explain(pod).summary

    assert summary.endswith("(1 of 2 are here; no pod yet for leader)")


def test_a_gang_starts_with_the_minimum_of_each_subgroup_and_then_grows():
    job = subgroups(a=1, b=2)
    stage = Stage(a_node(gpus=5), *job.members("a", 3), *job.members("b", 3))
    for pod in job.members("a", 3):
        stage.filter(pod)
    assert set(stage.holds) == {"a-0", "b-0", "b-1"}

    stage.bind_holds()

    assert set(stage.holds) == {"a-1", "a-2"}


@pytest.mark.parametrize(("gpus", "grown"), [(3, {}), (4, {"b": 2})])
def test_a_further_subgroup_starts_whole_or_not_at_all(gpus, grown):
    job = subgroups(1, a=2, b=2)
    stage = Stage(a_node(gpus=gpus), *job.members("a", 2), *job.members("b", 2))
    stage.tick()
    assert held(stage) == {"a": 2}

    stage.bind_holds()

    assert held(stage) == grown
    assert bool(stage.filter(job.members("b", 1)[0]).passed) == bool(grown)


def test_a_subgroup_that_does_not_fit_stands_aside_for_one_that_does():
    job = subgroups(1, a=2, b=2)
    stage = Stage(a_node(gpus=4), *job.members("a", 2, gpus=4), *job.members("b", 2))

    stage.tick()

    assert held(stage) == {"b": 2}


@pytest.mark.parametrize(("least", "expected"), [(1, {"b": 2}), (2, {"b": 2, "c": 1})])
def test_a_large_subgroup_stands_aside_for_smaller_ones_of_its_shape(least, expected):
    job = subgroups(least, a=4, b=2, c=1)
    members = [*job.members("a", 4), *job.members("b", 2), *job.members("c", least - 1)]
    stage = Stage(a_node(gpus=3), *members)

    stage.tick()

    assert held(stage) == expected


def test_a_member_that_does_not_fit_stands_aside_for_a_spare_one():
    members = [
        a_pod(name, gpus, gang=("job", 2)) for name, gpus in {"a": 4, "b": 4, "c": 1}.items()
    ]
    stage = Stage(a_node(gpus=6), *members)

    stage.tick()

    assert set(stage.holds) == {"a", "c"}


def test_an_elastic_job_starts_with_its_master_then_by_priority_then_by_index():
    roles = {"Master": {"replicas": 1}, "Worker": {"replicas": 12}}
    spec = {"pytorchReplicaSpecs": roles, "elasticPolicy": {"minReplicas": 5}}
    job = Seen(an_object("kubeflow.org/v1", "PyTorchJob", "job", spec))

    def member(name, role, index=0):
        labels = {"replica-type": role, "replica-index": str(index)}
        labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
        return job.pod(name, labels=labels | {f"{KAI}task-priority": str(int(index == 7))})

    workers = (member(f"w{index}", "worker", index) for index in range(12))
    stage = Stage(a_node(), *workers, member("z", "master"))
    stage.tick()

    assert set(stage.holds) == {"z", "w7", "w0", "w1", "w2"}


def leader_then_workers(name, size):
    spec = {"startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"size": size}}
    job = Seen(an_object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec))
    index = "leaderworkerset.sigs.k8s.io/worker-index"
    return [replaceable(job.pod(f"{name}-{n}", labels={index: str(n)})) for n in range(size)]


def test_of_two_leaders_that_block_each_others_workers_only_one_is_evicted():
    (one, worker), (other, rival) = leader_then_workers("a", 2), leader_then_workers("b", 2)
    stage = Stage(a_node("n", 2), replace(one, node="n"), replace(other, node="n"), worker, rival)

    stage.wait(90)
    assert stage.evicted() == {"b-0"}
    stage.delete("b-0", "b-1")
    stage.tick()

    assert set(stage.holds) == {"a-1"}


def test_a_stage_that_has_finished_does_not_spare_the_next():
    stages = [{"name": "init"}, {"name": "train", "replicas": 2, "dependsOn": [{"name": "init"}]}]
    job = Seen(an_object("jobset.x-k8s.io/v1alpha2", "JobSet", "job", {"replicatedJobs": stages}))
    label = "jobset.sigs.k8s.io/replicatedjob-name"
    init, train = (job.pod(name, on="n", labels={label: name}) for name in ("init", "train"))
    stage = Stage(a_node("n"), replace(init, phase=Phase.SUCCEEDED), replaceable(train))

    stage.wait(61)

    assert stage.evicted() == {"train"}


def test_workers_that_come_after_their_leader_start_together():
    leader, first, second = leader_then_workers("p", 3)
    stage = Stage(a_node())

    stage.schedule(leader)
    stage.wait(600)
    assert (stage.evicted(), stage.filter(first).passed) == (set(), [])

    assert stage.filter(second).passed
    assert set(stage.holds) == {"p-1", "p-2"}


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
    stage = Stage(a_node("n", 5), *running)

    assert bool(stage.preempt(a_pod("urgent", priority=9), n=victims)) == allowed


def test_only_the_broken_subgroup_is_evicted_while_the_gang_can_do_without_it():
    job = subgroups(1, a=2, b=2)
    members = (*job.members("a", 2, on="n"), *job.members("b", 1, on="n"))
    stage = Stage(a_node("n"), *map(replaceable, members))

    stage.wait(61)

    assert stage.evicted() == {"b-0"}
