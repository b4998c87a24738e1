"""Likely mistakes, as the webhook, a dry run, an Event and `/explain` each tell them."""

import json

import pytest

from app.dialects import names
from app.dialects.decoding.objects import WorkloadObject
from app.dialects.queues import OPEN_TO_ALL
from app.http.webhook.routes import _respond
from app.kube.informer import decode
from app.simulate.builders import H100, node_manifest, pod_manifest, queue_manifest
from extender.state.actions import LIKELY_MISTAKE, RecordEvent
from tests.support.builders import a_node, a_pod
from tests.support.commands import ROOT
from tests.support.e2e.operators import manifests, template_of
from tests.support.fake_cluster import FakeCluster
from tests.support.in_process import InProcessBerth
from tests.support.workloads import an_object, reference_to

QUEUE, SIZE, GPU = "berth.dev/queue", "berth.dev/gang-size", "nvidia.com/gpu"
LEAF = "network.topology.nvidia.com/leaf"
UNNAMED = {"schedulerName": "default-scheduler"}


@pytest.fixture(scope="module")
def berth(tmp_path_factory):
    node = node_manifest("a", product=H100, labels={LEAF: "one"})
    stored = queue_manifest("stored", namespaces=None)
    return InProcessBerth(
        tmp_path_factory.mktemp("berth") / "c.json", node, queue_manifest("q"), stored
    )


def a_job(labels=(), annotations=(), gpus=1, **pod):
    pod = {key.removeprefix("pod_"): value for key, value in pod.items()}
    spec = {"parallelism": 2, "template": template_of(gpus, **pod)}
    metadata = {"labels": dict(labels), "annotations": dict(annotations)}
    return an_object("batch/v1", "Job", "j", spec, **metadata)


def admitted(berth, item, old=None):
    """Return the denial and the warnings."""
    review = {"uid": "1", "kind": {"kind": item["kind"]}, "namespace": "default", "object": item}
    response = _respond(berth.runtime, review | {"oldObject": old})
    return response.get("status", {}).get("message", ""), response.get("warnings", [])


def ignored(written, meant):
    return f"{written} is ignored; use the {meant}"


ON_A_POD = {
    "no hyphen": (
        {"annotations": {"berth.dev/gangsize": "2"}},
        ignored("annotation berth.dev/gangsize", f"annotation {SIZE}"),
    ),
    "a letter short": (
        {"annotations": {"berth.dev/topology-require": LEAF}},
        "use the annotation berth.dev/topology-required",
    ),
    "an underscore": ({"annotations": {"gpu_fraction": "0.5"}}, "use the annotation gpu-fraction"),
    "a prefix too many": (
        {"annotations": {"berth.dev/gpu-memory": "8Gi"}},
        "use the annotation gpu-memory",
    ),
    "another domain": ({"labels": {"berth.io/queue": "q"}}, f"use the label {QUEUE}"),
    "Kueue's ending": ({"labels": {f"{QUEUE}-name": "q"}}, f"use the label {QUEUE}"),
    "nothing like it": ({"labels": {"berth.dev/colour": "red"}}, "Berth has no such key"),
    "a label as an annotation": (
        {"annotations": {QUEUE: "q"}},
        ignored(f"annotation {QUEUE}", f"label {QUEUE}"),
    ),
    "KAI's too": ({"annotations": {"kai.scheduler/queue": "q"}}, "the label kai.scheduler/queue"),
    "an annotation as a label": (
        {"labels": {"berth.dev/nvlink": "required"}},
        ignored("label berth.dev/nvlink", "annotation berth.dev/nvlink"),
    ),
    "no unit": ({"annotations": {"gpu-memory": "8"}}, "which is 8 MiB; for GiB write 8Gi"),
    "yes for true": ({"annotations": {"berth.dev/movable": "yes"}}, "read as false; use true or"),
    "MPS alone": ({"annotations": {"mps": "true"}}, "does nothing without a share"),
    "no scheduler": ({"labels": {QUEUE: "q"}, **UNNAMED}, "set schedulerName: berth"),
    "a share and no scheduler": (
        {"annotations": {"gpu-fraction": "0.5"}, **UNNAMED},
        "set schedulerName: berth",
    ),
    "KAI's label and no scheduler": (
        {"labels": {"kai.scheduler/queue": "q"}, **UNNAMED},
        "set schedulerName: berth",
    ),
    "two at once": (
        {"annotations": {"gpu_fraction": "0.5"}, **UNNAMED},
        "set schedulerName: berth",
    ),
    "a misspelt scheduler": (
        {"labels": {QUEUE: "q"}, "schedulerName": "breth"},
        "goes to breth and not to Berth; set schedulerName: berth",
    ),
}


@pytest.mark.parametrize(("details", "words"), ON_A_POD.values(), ids=ON_A_POD.keys())
def test_a_mistake_on_a_pod_or_its_template_is_told_everywhere(berth, details, words):
    job = a_job(gpus=0, **{f"pod_{key}": value for key, value in details.items()})
    cluster = FakeCluster(a_node("a"), a_pod("p", 0, **details))

    for item in (pod_manifest("p", 0, **details), job):
        denial, warnings = admitted(berth, item)
        assert (denial, sum(words in each for each in warnings)) == ("", 1)
        assert sum(words in each for each in berth.dry_run(item)["notes"]) == 1
    [event] = [
        a for a in cluster.state.outbox if isinstance(a, RecordEvent) and a.reason == LIKELY_MISTAKE
    ]
    assert words in event.message


ON_A_WORKLOAD = {
    "no hyphen": (a_job(annotations={"berth.dev/gangsize": "2"}), f"use the annotation {SIZE}"),
    "a label as an annotation": (a_job(annotations={QUEUE: "q"}), f"use the label {QUEUE}"),
    "an annotation as a label": (a_job({SIZE: "2"}), f"use the annotation {SIZE}"),
    "a pod's key": (
        a_job(annotations={"berth.dev/nvlink": "required"}),
        "use the annotation berth.dev/nvlink on the pod template",
    ),
    "a share": (a_job(annotations={"gpu_fraction": "0.5"}), "gpu-fraction on the pod template"),
    "no for false": (a_job({"berth.dev/preemptible": "no"}), "read as false; use true or false"),
    "no scheduler": (a_job({QUEUE: "q"}, **UNNAMED), "set schedulerName: berth in the pod templ"),
    "half a level": (a_job(annotations={"berth.dev/topology-preferred": "leaf"}), f"use {LEAF}"),
}


@pytest.mark.parametrize(("job", "words"), ON_A_WORKLOAD.values(), ids=ON_A_WORKLOAD.keys())
def test_a_mistake_on_a_workload_is_told_at_apply_and_in_a_dry_run(berth, job, words):
    denial, [warning] = admitted(berth, job)

    assert (denial, words in warning) == ("", True)
    assert f"Job default/j: {warning}" in berth.dry_run(job)["notes"]


def test_explain_names_the_mistakes_of_a_pod_and_of_its_owner_in_a_snapshot_too(tmp_path):
    job = a_job(annotations={"berth.dev/gangsize": "2"})
    pod = pod_manifest("p", annotations={"gpu_fraction": "0.5"})
    pod["metadata"]["ownerReferences"] = reference_to(job)
    served = InProcessBerth(tmp_path / "c.json", node_manifest("a"), job, pod)

    for each in (served, served.saved()):
        own, owners = each.explain("j")["warning"].split("; Job j: ")
        assert ("gpu_fraction" in own, "gangsize" in owners) == (True, True)


MEANT = {
    "a label beside its annotation": {
        "gang": ("g", 1),
        "labels": {"berth.dev/gang": "g"},
    },
    "data as a label": {"labels": {"berth.dev/data": "imagenet"}},
    "MiB": {"annotations": {"gpu-memory": "512"}},
    "someone else's key": {"labels": {"gpu-memory-utilization": "high", "the.team/app": "x"}},
    "a key of Berth's own": {"annotations": {"berth.dev/wake": "now"}},
    "charged to a Queue": {"labels": {QUEUE: "q"}, "schedulerName": "volcano"},
    "KAI's own pod": {"annotations": {"gpu-fraction": "0.5"}, "schedulerName": "kai-scheduler"},
    "no business of Berth's": {"labels": {"gpu-memory": "80", "mps": "on"}, **UNNAMED},
}


@pytest.mark.parametrize("details", MEANT.values(), ids=MEANT.keys())
def test_what_is_meant_is_no_mistake(details):
    assert not a_pod("p", 0, **details).mistakes


def test_every_name_of_berths_is_known_unless_it_is_no_pods():
    elsewhere = {names.GPU_TOPOLOGY, names.AGENT_REPORT, names.TELEMETRY_LABELS, names.LENDING}
    elsewhere |= {names.MARKER_RESOURCE, names.ONE_REPLICA, names.PREFIX, names.CPU_CEILING}
    keys = {each for each in vars(names).values() if str(each).startswith(names.PREFIX)} - elsewhere

    pods = {key: a_pod(labels={key: "true"}, annotations={key: "true"}) for key in keys}

    assert len(pods) > 20
    assert not [key for key, pod in pods.items() if pod.mistakes]


def test_no_example_has_a_mistake(berth):
    root = ROOT / "manifests"
    paths = (str(p.relative_to(root).with_suffix("")) for p in root.glob("examples/**/*.yaml"))
    owners = {kind.name for kind in berth.runtime.reader.grouper.workload_kinds}
    items = [i for p in paths for i in manifests(p) if i["kind"] in {"Pod", "Queue", *owners}]

    answers = [admitted(berth, each) for each in items]

    assert len(items) > 20
    assert not [denial for denial, _ in answers if denial]
    of_this_cluster = ("the pod will wait", "no node has")
    assert not [w for _, warnings in answers for w in warnings if not w.startswith(of_this_cluster)]


def test_a_key_on_both_a_workload_and_its_template_is_no_mistake(berth):
    linked = {"berth.dev/nvlink": "required"}

    assert admitted(berth, a_job(annotations=linked, pod_annotations=linked)) == ("", [])


def test_a_gang_size_that_is_no_number_is_refused_unless_it_was_so_already(berth):
    job = a_job(annotations={SIZE: "two"})

    assert f"{SIZE} is 'two'; use a whole number" in admitted(berth, job)[0]
    assert admitted(berth, job, old=job)[0] == ""


WITH_BAD_PODS = {
    "too few replicas": (a_job(annotations={SIZE: "4"}), "minimum of 4 pods, but only runs 2"),
    "a name without a size": (a_job(pod_annotations={"berth.dev/gang": "g"}), "needs berth.dev/"),
    "a CronJob's Job": (
        an_object("batch/v1", "CronJob", "c", {"jobTemplate": a_job(annotations={SIZE: "two"})}),
        "is 'two'",
    ),
    "a JobSet's template": (
        an_object(
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            "s",
            {"replicatedJobs": [{"template": a_job(pod_annotations={"berth.dev/numa": "on"})}]},
        ),
        "berth.dev/numa is 'on'",
    ),
}


@pytest.mark.parametrize(("item", "words"), WITH_BAD_PODS.values(), ids=WITH_BAD_PODS.keys())
def test_a_workload_whose_pods_will_be_rejected_is_warned(berth, item, words):
    denial, [warning] = admitted(berth, item)

    assert not denial
    assert warning.startswith("its pods will be rejected: ")
    assert words in warning


def test_a_dry_run_of_several_workloads_names_the_error_of_each(berth):
    jobs = [a_job(annotations={SIZE: "two"}), a_job({QUEUE: "typo"})]
    jobs[1]["metadata"]["name"] = "k"

    *_, first, second = berth.dry_run(*jobs)["notes"]

    assert first.startswith("Job default/j: annotation berth.dev/gang-size of Job j is 'two'")
    assert second == "Job default/k: unknown queue: there is no Queue typo"


QUEUES = {
    "a model's short name": ({"limits": {f"{GPU}/H100": 8}}, False, f"no node has; use {H100}"),
    "another model": ({"quotas": {f"{GPU}/T4": 8}}, False, "label nvidia.com/gpu.product"),
    "bytes": ({"quotas": {"memory": 512}}, False, "is 512 bytes; add a unit, as in 512Gi"),
    "thousandths": ({"limits": {"memory": "512m"}}, False, "is 1 byte; write Mi"),
    "a parent": ({"parent": "storde"}, False, "did you mean stored?"),
    "its own parent": ({"parent": "new"}, False, "is the Queue itself"),
    "two names as one": ({"namespaces": ["a, b"]}, False, "'a, b', which matches no namespace"),
    "a plural": ({"limits": {f"{GPU}s": 8}}, True, f"use {GPU}"),
    "a day": ({"minRuntime": "1d"}, True, "write 24h"),
    "open to all": ({"namespaces": None}, True, OPEN_TO_ALL),
}


@pytest.mark.parametrize(("spec", "refused", "words"), QUEUES.values(), ids=QUEUES.keys())
def test_a_mistake_in_a_queue_is_told_at_apply_and_in_a_dry_run(berth, spec, refused, words):
    queue = queue_manifest("new", **spec)

    denial, warnings = admitted(berth, queue)

    assert words in (denial if refused else warnings[0])
    assert words in berth.dry_run(queue, a_job())["notes"][0]
    assert words in berth.request("/dry-run", queue).text
    assert admitted(berth, queue, old=queue)[0] == ""


def test_a_stored_queue_that_is_open_to_all_may_stay_so_but_no_other_may_become_so(berth):
    stored, child = queue_manifest("stored", namespaces=None), queue_manifest("stored", parent="q")

    assert admitted(berth, queue_manifest("stored", 4, namespaces=None), old=stored) == ("", [])
    assert admitted(berth, stored, old=child)[0] == OPEN_TO_ALL
    assert berth.dry_run(stored, a_job())["notes"] == ["the Queue stored is left out"]


def test_an_object_that_is_nested_too_deep_for_python_is_still_read():
    deep = "[" * 9000 + json.dumps('a "]" in a text') + "]" * 9000
    raw = f'{{"spec": {{"deep": {deep}, "replicas": 2}}, "metadata": {{"name": "x"}}}}'

    source, error = decode(raw.encode(), WorkloadObject)

    assert (source.metadata.name, source.spec["replicas"], error) == ("x", 2, "")
