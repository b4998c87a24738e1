"""Volumes, pod affinity and spread in a simulated day: they bind every scheduler alike."""

from collections import Counter

import pytest

from app.errors import UserError
from app.lab.builders import (
    HOST,
    NO_PROVISIONER,
    ZONE,
    affinity_term,
    apart,
    bound_claim,
    claim_manifest,
    claim_volumes,
    csi_node_manifest,
    near,
    spread_constraint,
    storage_class_manifest,
    volume_manifest,
)
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from app.simulate.day import compare
from app.simulate.day.cluster import SimulatedCluster
from app.simulate.day.scenario import Scenario
from tests.support.scenarios import measure, nodes, played, workload, written

NODES = [node_manifest(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1", "b2")]
SCENARIO = Scenario(hours=1)
SCHEDULERS = {each.name: each for each in compare.compared_schedulers(SCENARIO)}
WEB = {"app": "web"}
ZONAL = [storage_class_manifest("zonal"), csi_node_manifest("a1", 9)]

every_scheduler = pytest.mark.parametrize("scheduler", SCHEDULERS)
preempting = pytest.mark.parametrize("scheduler", ["Berth", "default scheduler", "Koordinator"])


def service(name, gpus=1, app="", **details):
    """Return a pod that runs all day, and is known by the label `app`."""
    pod = pod_manifest(name, gpus, labels={"app": app or name}, **details)
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": f"of-{name}"}
    pod["metadata"] |= {"uid": name, "ownerReferences": [owner | {"controller": True}]}
    return pod


class Day:
    """The first minutes of a day on a snapshot of `NODES` and these objects."""

    def __init__(self, tmp_path, scheduler, *items, scenario=SCENARIO):
        compared, path = SCHEDULERS[scheduler], written(tmp_path, "cluster.yaml", *NODES, *items)
        self.script = compare.script_for(scenario, path, compared.setup)
        self.cluster = SimulatedCluster(self.script, scenario.assumptions)
        self._minutes = self.cluster.play(compared.scheduler(self.cluster))
        self.run()

    def run(self, minutes=3):
        for _ in range(minutes):
            next(self._minutes)

    def pods(self, app):
        return [pod for pod in self.cluster.pods.values() if pod.labels.get("app") == app]

    def nodes(self, app):
        """Return the node of each such pod, or "" for one that waits."""
        return sorted(pod.node for pod in self.pods(app))

    def zones(self, app):
        return "".join(node[:1] or "-" for node in self.nodes(app))

    def evicted(self):
        return [run.job.pods[0].labels["app"] for run in self.cluster.runs if run.evictions]


@every_scheduler
def test_affinity_anti_affinity_and_spread_hold(tmp_path, scheduler):
    to_db = near(affinity_term(HOST, {"app": "db"}))
    one_a_zone = apart(affinity_term(ZONE, {"app": "lone"}))
    evenly = [spread_constraint(ZONE, WEB)]

    day = Day(
        tmp_path,
        scheduler,
        service("cache", affinity=to_db),
        service("db", nodeSelector={HOST: "b2"}),
        *(service(f"lone-{n}", app="lone", affinity=one_a_zone) for n in range(3)),
        *(service(f"web-{n}", app="web", topologySpreadConstraints=evenly) for n in range(6)),
    )

    assert (day.nodes("cache"), day.zones("lone"), day.zones("web")) == (["b2"], "-ab", "aaabbb")


@every_scheduler
def test_a_gangs_members_obey_each_other(tmp_path, scheduler):
    own = {"app": "g"}
    rules = near(affinity_term(ZONE, own)) | apart(affinity_term(HOST, own))

    day = Day(
        tmp_path, scheduler, *(service(n, 1, "g", gang=("g", 2), affinity=rules) for n in "xy")
    )

    assert day.nodes("g") in (["a1", "a2"], ["b1", "b2"])


@every_scheduler
def test_pods_go_to_their_volumes_and_wait_for_a_missing_claim(tmp_path, scheduler):
    members = (service(n, 8, "g", gang=("g", 2), volumes=claim_volumes("shared")) for n in "xy")
    users = (service(name, 0, volumes=claim_volumes(name)) for name in ("bound", "absent"))
    claims = [*bound_claim("bound", (HOST, "b2")), claim_manifest("shared", "zonal")]

    day = Day(tmp_path, scheduler, *ZONAL, *claims, *members, *users)

    assert (day.nodes("bound"), day.nodes("absent")) == (["b2"], [""])
    assert day.zones("g") in ("aa", "bb")


LOCAL = [
    storage_class_manifest("local", NO_PROVISIONER),
    *(volume_manifest(node, "local", within=(HOST, node)) for node in ("a1", "b1")),
]


@every_scheduler
@pytest.mark.parametrize("storage_class", ["zonal", "local"])
def test_a_replacement_returns_to_where_its_claim_was_bound(tmp_path, scheduler, storage_class):
    pod = service("db", 8, volumes=claim_volumes("data"))
    day = Day(tmp_path, scheduler, *ZONAL, *LOCAL, claim_manifest("data", storage_class), pod)
    zones = [day.zones("db")]

    for _ in range(4):
        day.cluster.evict(day.pods("db")[0].uid)
        day.run(2)
        zones.append(day.zones("db"))

    assert zones in (["a"] * 5, ["b"] * 5)


@every_scheduler
def test_a_replacement_gets_an_ephemeral_volume_of_its_own(tmp_path, scheduler):
    reference = {"namespace": "default", "name": "db-tmp"}
    volume = volume_manifest("used", "local", within=(HOST, "b2"), claimRef=reference)
    claim = claim_manifest("db-tmp", "local", volumeName="used") | {"status": {"phase": "Bound"}}
    pod = service("db", nodeName="b2", volumes=[{"name": "tmp", "ephemeral": {}}])
    day = Day(tmp_path, scheduler, LOCAL[0], volume, claim, pod)
    (first,) = day.pods("db")

    day.cluster.evict(first.uid)
    day.run()

    (second,) = day.pods("db")
    assert second.node == "b2"
    assert second.volume_claims[0].name != first.volume_claims[0].name


@preempting
def test_the_victim_is_where_the_volume_is(tmp_path, scheduler):
    full = (service(f"on-{node}", 8, nodeName=node) for node in ("a1", "a2", "b1", "b2"))
    urgent = service("urgent", 8, priority=1000, volumes=claim_volumes("data"))

    day = Day(tmp_path, scheduler, *bound_claim("data", (HOST, "b1")), *full, urgent)

    assert (day.nodes("urgent"), day.evicted()) == (["b1"], ["on-b1"])


@preempting
def test_a_pod_that_bars_another_is_its_only_victim(tmp_path, scheduler):
    term = affinity_term(HOST, WEB, namespaceSelector={"matchLabels": {"team": "shop"}})
    urgent = service("urgent", priority=1000, nodeSelector={HOST: "a1"}, affinity=apart(term))
    namespace = {"kind": "Namespace", "metadata": {"name": "default", "labels": {"team": "shop"}}}
    others = (service(name, nodeName="a1") for name in ("other", "web"))

    day = Day(tmp_path, scheduler, namespace, *others, urgent)

    assert (day.nodes("urgent"), day.evicted()) == (["a1"], ["web"])


def test_a_queue_selects_by_the_labels_of_saved_namespaces(tmp_path):
    namespace = {"kind": "Namespace", "metadata": {"name": "default", "labels": {"team": "shop"}}}
    queue = queue_manifest("q", 8, namespaceSelector={"matchLabels": {"team": "shop"}})
    pod = pod_manifest("p", labels=WEB | {"berth.dev/queue": "q"})

    assert Day(tmp_path, "Berth", namespace, queue, pod).nodes("web") == ["a1"]


def test_later_jobs_read_the_same_data_and_write_their_own(tmp_path):
    claims = [claim_manifest("in", "zonal", mode="ReadOnlyMany"), claim_manifest("out", "zonal")]
    pod = pod_manifest("job", nodeName="a1", volumes=claim_volumes("in", "out"))
    scenario = Scenario(hours=1, assumptions={"savedJobMinutes": 5})

    jobs = Day(tmp_path, "Berth", *ZONAL, *claims, pod, scenario=scenario).script.jobs

    uses = Counter(ref.name for job in jobs for ref in job.pods[0].volume_claims)
    assert uses.pop("default/in") == len(jobs) == len(uses) > 1


def test_claims_that_a_snapshot_does_not_show_are_left_out_and_noted(tmp_path):
    day = Day(tmp_path, "Berth", service("db", volumes=claim_volumes("data")))

    assert day.nodes("db") == ["a1"]
    assert "says too little of 1 PersistentVolumeClaim," in day.script.notes[0]


@pytest.mark.parametrize(
    ("rule", "unserved"),
    [({"antiAffinity": HOST}, 75), ({"spread": HOST}, 25)],
    ids=["anti-affinity", "spread"],
)
def test_a_scenario_keeps_a_workloads_pods_apart(tmp_path, rule, unserved):
    small = nodes(gpus=1) | {"name": "small"}
    replicas = workload("serve", "inference", gpus=1, replicas=4, low=1, high=1, **rule)
    groups = [nodes(), small] if "spread" in rule else [nodes()]

    results = played(tmp_path, hours=1, nodes=groups, workloads=[replicas])

    assert measure(results, "inferenceViolationPercent") == [unserved] * 5


def test_a_scenarios_rule_needs_a_label_that_nodes_have(tmp_path):
    with pytest.raises(UserError, match="workload web: none of its nodes has the label zone"):
        played(tmp_path, nodes=[nodes()], workloads=[workload("web", "web", spread="zone")])
