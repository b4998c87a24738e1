"""Whole scenarios, under every scheduler."""

import pytest

from app.lab.demo.workloads import SNAPSHOT
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from app.simulate.day import compare
from app.simulate.day.cluster import SimulatedCluster
from app.simulate.day.scenario import EXAMPLE, read_scenario
from tests.support import dra
from tests.support.scenarios import (
    GPU,
    LENDING,
    measure,
    nodes,
    played,
    training,
    workload,
    written,
)

TEAMS = {
    "nodes": [nodes(links="switch")],
    "queues": [{"name": name, "quota": {GPU: 4}} for name in "ab"],
    "workloads": [training("many", queue="a", perDay=600), training("few", queue="b")],
}


def test_a_seed_fixes_the_day_and_every_scheduler_meets_the_same_jobs(tmp_path):
    results = played(tmp_path, **TEAMS)

    assert results == played(tmp_path, **TEAMS) != played(tmp_path, seed=2, **TEAMS)
    assert [each["model"] for each in results.values()] == [False, *[True] * 4]
    assert len(set(measure(results, "trainingJobs"))) == 1


def test_only_berth_keeps_a_quota(tmp_path):
    berth, default, *_ = measure(played(tmp_path, **TEAMS), "quotaDeniedPercent")

    assert berth < 5 < default


def test_only_berth_shares_a_gpu(tmp_path):
    halves = workload("serve", "inference", gpus=0.5, replicas=4, low=1, high=1)

    results = played(tmp_path, nodes=[nodes(gpus=2)], workloads=[halves])

    assert measure(results, "gpuPercent") == [100, 50, 50, 50, 50]
    assert measure(results, "inferenceViolationPercent") == [0, 50, 50, 50, 50]


def test_batch_work_runs_beside_idle_services_only_where_capacity_is_lent(tmp_path):
    idle = workload("web", "web", cpu=16, replicas=4, low=0.1, high=0.1)
    batch = workload("etl", "batch", perDay=100, minutes=5)

    results = played(tmp_path, nodes=[nodes(gpus=0)], workloads=[idle, batch], settings=LENDING)

    assert list(map(bool, measure(results, "batchFinished"))) == [1, 0, 0, 1, 0]
    assert results["Berth"]["measures"]["webViolationPercent"] == 0


def test_a_busy_node_violates_its_web_services(tmp_path):
    busy = workload("web", "web", cpu=16, replicas=4, low=1, high=1)

    results = played(tmp_path, nodes=[nodes(gpus=0)], workloads=[busy])

    # Koordinator keeps the node cool, by leaving one replica of the four to wait.
    assert measure(results, "webViolationPercent") == [100, 100, 100, 25, 100]


def test_berth_follows_links_and_data(tmp_path):
    results = played(
        tmp_path,
        nodes=[nodes(4, name="plain"), nodes(2, links="switch")],
        datasets=[{"name": "set", "partitions": 3}],
        workloads=[training(minutes=5), workload("ask", "realtime", perDay=200, data="set")],
    )

    for key in ("linkedPercent", "localPercent"):
        berth, *models, tuned = measure(results, key)
        assert berth == 100 > max(models)
        assert (tuned == 100) == (key == "localPercent")


def test_a_model_that_packs_keeps_whole_nodes_for_large_pods(tmp_path):
    small = workload("serve", "inference", gpus=1, replicas=4, low=1, high=1)

    results = played(tmp_path, nodes=[nodes(2)], workloads=[small, training(gpus=8, minutes=5)])

    assert list(map(bool, measure(results, "trainingFinished"))) == [1, 0, 0, 0, 1]


def test_a_workload_runs_in_a_namespace_that_its_queues_allow(tmp_path):
    queues = [
        {"name": "all", "namespaces": ["y", "z"]},
        {"name": "a", "parent": "all", "namespaces": ["x", "z"]},
    ]

    berth = played(tmp_path, nodes=[nodes()], queues=queues, workloads=[training(queue="a")])

    assert berth["Berth"]["measures"]["trainingFinished"]
    assert berth["Berth"]["notes"] == []


def test_notes_name_what_never_starts_and_what_nobody_uses(tmp_path):
    workloads = [training("huge", gpus=8, members=[4])]

    results = played(tmp_path, nodes=[nodes(2)], queues=[{"name": "tyop"}], workloads=workloads)

    unused, stuck = results["Berth"]["notes"]
    assert unused == "No job names the Queue tyop."
    assert "of the jobs of huge" in stuck
    assert "gang does not fit" in stuck


def test_a_queue_that_a_snapshot_lacks_is_made_up_and_named(tmp_path):
    pod = pod_manifest("job", 1, labels={"berth.dev/queue": "team"}, restartPolicy="Never")
    snapshot = written(tmp_path, "cluster.yaml", node_manifest("node", 8), pod)

    berth = played(tmp_path, snapshot=snapshot)["Berth"]

    assert "lacks the Queue team" in berth["notes"][0]
    assert berth["queues"]["team"]["gpuHours"] > 0


@pytest.mark.parametrize("request_", [dra.exactly(), dra.of_profile("3g.20gb")])
def test_pods_with_claims_run_on_a_snapshots_dra_nodes(tmp_path, request_):
    cluster = (node_manifest("a", 0), dra.partitionable_slice(), queue_manifest("team"))
    job = dra.claiming("job", claim="c", restartPolicy="Never", labels={"berth.dev/queue": "team"})
    pod = (dra.claim("c", request_), job)

    berth = played(tmp_path, snapshot=written(tmp_path, "cluster.yaml", *cluster, *pod))["Berth"]

    assert berth["queues"]["team"]["gpuHours"] > 0


def test_a_config_changes_what_it_names_and_leaves_the_jobs(tmp_path):
    config = written(tmp_path, "new.yaml", queue_manifest("a", 2, 2))

    before, after = played(tmp_path, configs=[config], **TEAMS).values()

    assert (before["name"], after["name"]) == ("Berth, as it is", "Berth, new.yaml")
    assert after["queues"]["a"]["gpuHours"] <= 2 * 2 < before["queues"]["a"]["gpuHours"]
    assert after["measures"]["trainingJobs"] == before["measures"]["trainingJobs"]


def test_two_configs_are_compared_with_each_other(tmp_path):
    configs = [written(tmp_path, f"{on}.yaml", {"evictions": on}) for on in ("enabled", "disabled")]

    on, off = measure(played(tmp_path, configs=configs, **TEAMS), "evictions")

    assert on > off == 0


def test_a_snapshot_brings_its_nodes_and_jobs_like_its_own(tmp_path):
    results = played(tmp_path, snapshot=SNAPSHOT, hours=6)

    assert {(each["nodes"], each["gpus"]) for each in results.values()} == {(5, 28)}
    assert min(measure(results, "trainingFinished")) > 3


def test_the_engine_stays_sound_through_the_example():
    scenario = read_scenario(EXAMPLE, hours=1)
    berth = compare.compared_schedulers(scenario)[0]
    cluster = SimulatedCluster(
        compare.script_for(scenario, None, berth.setup), scenario.assumptions
    )
    scheduler = berth.scheduler(cluster)

    agents = {f"agent-{name}" for name in cluster.machines.rows}

    for _ in cluster.play(scheduler):
        assert scheduler.scheduler.pods.by_uid.keys() == cluster.pods.keys() | agents
        assert (cluster.machines.free[:, [0, 1, 4]] >= 0).all()

    assert len({run.job.kind for run in cluster.runs if run.done}) == 5
