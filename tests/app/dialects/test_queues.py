import json

import pytest

from app.dialects.core.budgets import read_budget
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import BudgetObject, StatusObject
from app.dialects.queue_status import USAGE, merge_patch, read_usage, usage_of
from app.dialects.queues import BERTH, KAI, read_queue
from app.simulate.builders import pod_manifest
from extender.model.queue import UNLIMITED
from extender.queues.past_usage import UsageRecord
from tests.support.builders import a_node, a_queue, label_term, node_affinity, read_pod
from tests.support.fake_cluster import FakeCluster, job
from tests.support.workloads import GrouperHarness, an_object, kai_group

GPU = "nvidia.com/gpu"


def queue(api, name="q", **spec):
    return read_queue(api, convert(an_object(api, "Queue", name, spec), StatusObject))


def test_berths_queue():
    found = queue(
        BERTH,
        parent="company",
        quota={GPU: "0.5", "cpu": 200, "memory": "1Ti"},
        limit={f"{GPU}/NVIDIA-L4": 32},
        weight=0.5,
        minRuntime="1h30m",
        namespaces=["lab"],
    )

    assert found.quota == {"gpu": 500, "cpu": 200_000, "memory": 1 << 40}
    assert found.limit == {"gpu/NVIDIA-L4": 32_000}
    assert (found.parent, found.weight, found.priority) == ("company", 500, 100)
    assert (found.reclaim_after_seconds, found.namespaces.entries) == (5400, {"lab"})


def test_the_quotas_of_models_are_the_whole_quota_unless_it_is_given():
    assert queue(BERTH, quota={f"{GPU}/A": 2, f"{GPU}/B": 3}).quota["gpu"] == 5000


def test_kais_queue_has_its_own_units_and_what_is_absent_is_zero():
    resources = {"gpu": {"quota": 1.65, "limit": -1, "overQuotaWeight": 2}, "memory": {"quota": 3}}

    found = queue(KAI, parentQueue="up", resources=resources | {"cpu": {"quota": -1, "limit": 500}})

    assert found.quota == {"gpu": 1650, "cpu": UNLIMITED, "memory": 3_000_000}
    assert found.limit == {"gpu": UNLIMITED, "cpu": 500, "memory": 0}
    assert (found.parent, found.weights) == ("up", {"gpu": 2000, "cpu": 0, "memory": 0})


@pytest.mark.parametrize(("cousin", "evicted"), [(True, ["young"]), (False, [])])
def test_kais_reclaim_runtime_binds_only_siblings(cousin, evicted):
    free = {"limit": -1, "overQuotaWeight": 1}
    terms = {"resources": dict.fromkeys(("gpu", "cpu", "memory"), free)}
    victim_queue = queue(KAI, "x", parentQueue="up", reclaimMinRuntime="1h", **terms)
    preemptor_queue = a_queue("y", 8, parent="" if cousin else "up")
    cluster = FakeCluster(
        a_node("a"), a_queue("up"), victim_queue, preemptor_queue, job("x", "young", 8, on="a")
    )
    cluster.add(job("y", "new"))

    assert list(cluster.run().victims()) == evicted


ERRORS = {
    "an unknown resource": (BERTH, {"quota": {"gpu": 1}}, "spec.quota has 'gpu'; use nvidia.com"),
    "a negative limit": (BERTH, {"limit": {GPU: -1}}, "spec.limit of nvidia.com/gpu: '-1' is neg"),
    "no quantity": (BERTH, {"quota": {"cpu": "NaN"}}, "'NaN' is not a quantity"),
    "a bare number": (BERTH, {"quota": 8}, "must map resources to amounts"),
    "models above the whole": (BERTH, {"quota": {GPU: 1, f"{GPU}/A": 2}}, "add up to more"),
    "a weight": (BERTH, {"weight": "NaN"}, "spec.weight is 'NaN'"),
    "a priority": (BERTH, {"priority": 1.5}, "use a whole number"),
    "a runtime": (BERTH, {"minRuntime": 600}, "use a duration such as"),
    "one namespace": (BERTH, {"namespaces": "lab"}, "must be a list"),
    "a plural": (BERTH, {"limit": {f"{GPU}s": 1}}, f"has '{GPU}s'; use {GPU}"),
    "days": (BERTH, {"minRuntime": "2d"}, "is '2d'; write 48h"),
    "too many patterns": (BERTH, {"namespaces": [f"{n}*" for n in range(257)]}, "limit is 256"),
    "bare labels": (BERTH, {"namespaceSelector": {"team": "a"}}, "only matchLabels and"),
    "a number": (BERTH, {"namespaceSelector": {"matchLabels": {"a": 1}}}, "Expected `str`"),
    "no values": (
        BERTH,
        {"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "NotIn"}]}},
        "In or NotIn with values",
    ),
    "KAI's field": (BERTH, {"parentQueue": "up"}, "spec.parentQueue is unknown"),
    "KAI's quota": (KAI, {"resources": {"gpu": {"quota": -2}}}, "or -1 for unlimited"),
}


@pytest.mark.parametrize(("api", "spec", "words"), ERRORS.values(), ids=ERRORS.keys())
def test_a_bad_queue_names_its_error(api, spec, words):
    assert words in queue(api, **spec).error


RECORD = UsageRecord({"gpu": 0.25, "gpu/A": 0.5}, 1_700_000_000)
STORED = {"at": "2023-11-14T22:13:20Z", "parts": {GPU: "0.250000", f"{GPU}/A": "0.500000"}}


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ({"status": {"usage": STORED}}, RECORD),
        ({"metadata": {"annotations": {USAGE: json.dumps(STORED)}}}, RECORD),
        ({"status": {"usage": STORED | {"parts": {GPU: "nan"}}}}, None),
        ({"metadata": {"annotations": {USAGE: "{"}}}, None),
        ({}, None),
    ],
)
def test_stored_usage(item, expected):
    assert usage_of(RECORD) == STORED
    assert read_usage(convert(item, StatusObject)) == expected


def test_a_patch_removes_a_model_that_is_no_longer_named():
    observed = {"allocated": {GPU: "1", "gone": "1"}, "requested": {GPU: "2"}}

    patch = merge_patch(observed, {"allocated": {GPU: "1"}, "requested": {GPU: "2"}})

    assert patch == {"allocated": {GPU: "1", "gone": None}}


def test_a_budget_allows_nothing_until_its_controller_has_seen_its_spec():
    item = an_object("policy/v1", "PodDisruptionBudget", "b", {"selector": {}}, generation=2)
    behind, current = (
        read_budget(
            convert(
                item | {"status": {"disruptionsAllowed": 3, "observedGeneration": n}}, BudgetObject
            )
        )
        for n in (1, 2)
    )

    assert (behind.allowed, current.allowed, current.covers({"any": "pod"})) == (0, 3, True)


def owner(kind, spec=(), labels=()):
    api = "batch/v1" if kind == "Job" else "apps/v1"
    return an_object(api, kind, kind.lower(), dict(spec), labels=dict(labels))


OURS, THEIRS = "berth.dev/queue", "kai.scheduler/queue"


@pytest.mark.parametrize(
    ("on_pod", "on_owner", "expected"),
    [
        ({}, {OURS: "owner"}, "owner"),
        ({OURS: "pod"}, {OURS: "owner"}, "pod"),
        ({THEIRS: "pod"}, {THEIRS: "owner"}, "owner"),
        ({THEIRS: "pod"}, {OURS: "owner"}, "owner"),
        ({OURS: "pod"}, {THEIRS: "owner"}, "pod"),
    ],
)
def test_whose_label_names_the_queue(on_pod, on_owner, expected):
    seen = GrouperHarness(owner("ReplicaSet"), owner("Deployment", labels=on_owner))

    assert seen.pod(labels=on_pod).traits.queue == expected


def test_a_kai_pod_group_gives_the_queue_the_class_and_the_delay():
    seen = GrouperHarness(kai_group(queue="team", priorityClassName="build", preemptionDelay="2m"))
    seen.add_class("build", 100)

    [pod] = seen.members("", 1)

    assert (pod.traits.queue, pod.priority, pod.non_preemptible) == ("team", 100, True)
    assert pod.traits.preemption_delay_seconds == 120


def test_the_nearer_deadline_counts():
    seen = GrouperHarness(owner("Job", {"activeDeadlineSeconds": 60}))

    assert [seen.pod(activeDeadlineSeconds=n).traits.deadline_seconds for n in (30, 90)] == [30, 60]


def test_the_models_that_a_pod_insists_on():
    def models(*terms):
        return read_pod(pod_manifest("p", affinity=node_affinity(required=terms))).traits.gpu_models

    either = [label_term("nvidia.com/gpu.product", "In", model) for model in "AB"]
    assert (models(*either), models(*either, label_term("zone", "Exists"))) == (("A", "B"), ())


@pytest.mark.parametrize(
    ("message", "hopeless"),
    [
        ("0/2 nodes are available: 2 Insufficient nvidia.com/gpu. preemption: 0/2 nodes", False),
        ("0/2 nodes are available: 2 berth: over the queue's limit.", False),
        ('0/2 nodes are available: persistentvolumeclaim "data" not found.', True),
        ("0/1 nodes are available: 1 had a taint. preemption: 1 Insufficient cpu.", True),
    ],
)
def test_refusals_that_no_eviction_cures(message, hopeless):
    condition = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}

    pod = read_pod(pod_manifest("p") | {"status": {"conditions": [condition]}})

    assert pod.unresolvable == hopeless


def test_a_bad_preemptible_label_is_an_error():
    assert (
        "use true or false"
        in read_pod(pod_manifest("p", labels={"berth.dev/preemptible": "no"})).error
    )
