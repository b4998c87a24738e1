"""The parts of the race that need no control plane."""

import os
import subprocess
import sys
from collections import Counter

import pytest
import yaml
from rich.console import Console

from app.dialects import names
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import PodObject
from app.errors import UserError
from app.lab.bench.race.apis import APIS
from app.lab.bench.race.choices import RaceCase, WorkloadApi
from app.lab.bench.race.memory import PeakMemory
from app.lab.bench.race.race_lab import connected
from app.lab.bench.race.results import RaceResult, append_result, print_results, read_results
from app.lab.bench.race.timing import BoundPods
from app.lab.bench.race.trials import Fleet, LargeCluster
from app.lab.bench.reclaims import CASES
from app.simulate.builders import pod_manifest
from app.terminal import console

NODE = {"node": 8}

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")


def bound(name, gpus=1):
    pod = pod_manifest(name, gpus, nodeName="node")
    pod["metadata"]["uid"] = name
    return convert(pod, PodObject)


def gpus_of(pod):
    return int(pod["spec"]["containers"][0]["resources"]["limits"][names.GPU_RESOURCE])


def test_a_run_has_a_time_only_once_every_pod_is_bound():
    seen = BoundPods({"one", "two"})

    seen.put(bound("one"), "")
    seen.put(bound("bystander"), "")
    assert seen.outcome(0, NODE) == (None, 1, 0, [])

    seen.put(bound("two"), "")
    assert seen.outcome(0, NODE).seconds is not None


def test_a_node_is_overbooked_until_its_victim_has_gone():
    seen = BoundPods({"claimant"})
    seen.put(bound("victim"), "")

    seen.put(bound("claimant", 8), "")
    assert seen.outcome(0, NODE).overbooked == ["node"]

    seen.listed({"claimant"}, 0)
    assert seen.outcome(0, NODE)[1:] == (1, 1, [])


def test_the_reclaim_starts_from_a_full_fleet_and_asks_for_half():
    [trial] = Fleet(nodes=4, backlog=4, gang=2).trials(RaceCase.RECLAIM)

    pods_by_node = Counter(job.pods[0]["spec"]["nodeName"] for job in trial.running())
    [gang] = trial.submitted()

    assert list(pods_by_node.values()) == [8] * 4
    assert list(map(gpus_of, gang.pods)) == [8, 8]


def test_in_each_deployment_just_the_stated_replicas_fit_and_every_config_map_exists():
    cluster = LargeCluster(100)
    config_maps = {each["metadata"]["name"] for each in cluster.config_maps()}

    for case, trial in zip(CASES, cluster.trials(RaceCase.DEPLOYMENTS), strict=True):
        running = [job.pods[0] for job in trial.running()]
        replicas = [job.pods[0] for job in trial.submitted()]
        used = Counter()
        for pod in running:
            used[pod["spec"]["nodeName"]] += gpus_of(pod)
        mounted = {pod["spec"]["volumes"][0]["configMap"]["name"] for pod in running + replicas}

        assert sum((8 - gpus) // 4 for gpus in used.values()) == case.fit
        assert list(map(gpus_of, replicas)) == [4] * (case.fit + case.reclaim)
        assert mounted <= config_maps


@pytest.mark.parametrize(
    ("api", "annotation"),
    [(WorkloadApi.KAI, "pod-group-name"), (WorkloadApi.VOLCANO, "scheduling.k8s.io/group-name")],
)
def test_a_gang_is_one_pod_group_that_needs_every_member(api, annotation):
    [trial] = Fleet(nodes=4, backlog=4, gang=3).trials(RaceCase.GANG)
    [job] = trial.submitted()

    [group] = APIS[api].describe(job, "training")

    assert group["metadata"]["name"] == "training"
    assert group["spec"] == {"minMember": 3, "queue": job.queue}
    assert {pod["metadata"]["annotations"][annotation] for pod in job.pods} == {"training"}


def test_the_table_has_each_schedulers_last_result_and_no_time_for_a_failure(tmp_path):
    path, console = tmp_path / "race.jsonl", Console(width=120, record=True)
    for result in (
        RaceResult("berth", "berth", "Gang", 4, [9.0]),
        RaceResult("berth", "berth", "Gang", 4, [1.0, 2.0, 6.0], evicted=8, peak_mebibytes=300),
        RaceResult("other", "none", "Gang", 4, [5.0], bound=3, failure="Over 60 s"),
    ):
        append_result(path, result)

    print_results(console, read_results(path))

    words = " ".join(console.export_text().split())
    assert words.endswith("Gang 2.00 s, 8 evicted, 300 MiB Over 60 s: 3 of 4 bound")


@on_linux
def test_the_memory_of_a_child_counts_for_its_parent():
    program = "import sys; held = b'x' * (64 << 20); print(flush=True); sys.stdin.read()"
    shell = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, program]
    with subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()

        assert PeakMemory([parent.pid]).mebibytes() >= 64


@on_linux
def test_the_memory_of_a_process_that_ends_still_counts():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        memory = PeakMemory([os.getpid(), child.pid])
        before = memory.mebibytes()
        assert memory.ended is None

    assert memory.mebibytes() >= before
    assert memory.ended == child.pid


@pytest.mark.parametrize(
    "config",
    ["text", {}, {"clusters": [{"name": "production", "cluster": {}}], "users": [{}]}],
    ids=["no mapping", "empty", "another cluster"],
)
def test_a_kubeconfig_that_the_lab_did_not_write_is_refused(tmp_path, config):
    path = tmp_path / "kubeconfig"
    path.write_text(yaml.safe_dump(config))

    with pytest.raises(UserError, match="runs against no other cluster"), connected(path):
        pass


def test_a_name_in_the_results_cannot_drive_the_terminal(capsys):
    result = RaceResult(case="a\x1b[2J", scheduler="b\x1b[2J", api="", pods=1, failure="c\x1b[2J")

    print_results(console(), [result])

    assert "\x1b" not in capsys.readouterr().out
