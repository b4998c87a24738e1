"""Answers about volumes, pod affinity and spread, beyond the one sentence of each case."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
from app.simulate.builders import node_manifest as node
from app.simulate.builders import pod_manifest
from extender.diagnosis.explainer import Explainer
from extender.diagnosis.pod_events import PodEvents
from extender.diagnosis.result import ExternalCause, SchedulingStatus
from extender.state.config import EvictionMode
from tests.core.diagnosis.cases.case import refused, zones
from tests.core.diagnosis.cases.inter_pod import DB, OURS, apart_from
from tests.core.diagnosis.cases.volumes import DATA, IN_ZONE_A
from tests.support import fake_cluster
from tests.support.builders import storage
from tests.support.manifest_cluster import ManifestCluster, job, running
from tests.support.profiles import scaled

WRONG_ZONE = (
    "0/2 nodes are available: 1 Insufficient nvidia.com/gpu,"
    " 1 node(s) didn't match PersistentVolume's node affinity."
)


def test_berths_verdict_with_its_victims_comes_before_kube_schedulers_message():
    loan = fake_cluster.job("", "loan", 8, on="a0")
    waiting = refused(WRONG_ZONE, job(priority=10, **DATA))
    cluster = ManifestCluster(*zones(a=1, b=1), *waiting)
    cluster.add(loan, *storage(*IN_ZONE_A))
    cluster.state.watches_live = True

    answer = Explainer(cluster.state).explain(cluster.pod(), cluster.offer(), cluster.now).answer

    assert answer.diagnosis.sentence.endswith("the volume of claim data is in zone a")
    assert [each.pod.uid for each in answer.diagnosis.victims] == ["loan"]
    assert answer.position.position == 1
    assert "PersistentVolume's node affinity" in answer.scheduler_message


def test_a_message_that_is_out_of_date_is_not_the_answer():
    message = "0/1 nodes are available: 1 node(s) didn't match pod anti-affinity rules."
    cluster = ManifestCluster(node("a"), *refused(message, job(**apart_from(HOST, DB))))

    assert cluster.diagnose(cluster.pod()).status is SchedulingStatus.STARTING


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        (WRONG_ZONE, "make room on a node that can reach its volumes"),
        (
            '0/1 nodes are available: persistentvolumeclaim "tainted" not found. not found',
            "create the PersistentVolumeClaim tainted",
        ),
    ],
)
def test_kube_scheduler_is_quoted_if_storage_cannot_be_read(message, advice):
    cluster = ManifestCluster(node("a"), *refused(message, job(**DATA)))
    cluster.state.index.storage.is_complete = False

    found = cluster.diagnose(cluster.pod())

    assert (found.cause, found.suggestions[0].text) == (ExternalCause.KUBE_SCHEDULER, advice)


def test_no_suggestion_counts_as_checked_for_a_constraint_that_berth_cannot_evaluate():
    disk = [{"name": "disk", "rbd": {"image": "i"}}]
    cluster = ManifestCluster(node("a"), running("x", "a", 8), *job(volumes=disk))

    found = cluster.diagnose(cluster.pod())

    assert found.notes[0].endswith("it cannot evaluate a disk that it names without a claim")
    assert [each.checked for each in found.suggestions] == [False, False]


def test_a_missing_claim_heads_the_summary_too():
    cluster = ManifestCluster(node("a"), *job(**DATA))

    assert cluster.explain(cluster.pod()).summary.endswith("data does not exist")


def test_pods_that_differ_only_in_their_claims_get_their_own_events():
    pods = [pod_manifest(name, volumes=claim_volumes(name)) for name in "pq"]
    claims = [each for name in "pq" for each in bound_claim(name, (ZONE, "a"))]
    cluster = ManifestCluster(*zones(b=1), *claims, *refused(WRONG_ZONE, pods))
    events = PodEvents(cluster.state)
    events.new_pods_due(cluster.now)

    now = cluster.now + 3
    found = events.changed(events.messages(events.new_pods_due(now), now), now)

    assert [f"claim {each.subject.name} is in" in each.message for each in found] == [True, True]


def test_the_pod_in_the_way_is_found_among_many_nodes():
    nodes = zones(a=100)
    others = [running(f"x{n}", f"a{n}") for n in range(100)]
    blocker = running("db", "a99", labels=DB)
    cluster = ManifestCluster(*nodes, *others, blocker, *job(**apart_from(ZONE, DB)))

    texts = [each.text for each in cluster.diagnose(cluster.pod()).suggestions]

    assert "end 1 pod on a99: default/db" in texts


def test_nobody_is_told_to_end_a_whole_zone_of_pods():
    others = [running(f"x{n}", "a0", 0, labels=DB) for n in range(40)]
    cluster = ManifestCluster(*zones(a=1), *others, *job(**apart_from(ZONE, DB)))

    found = cluster.diagnose(cluster.pod())

    assert found.sentence.endswith("default/x2 in zone a and others)")
    assert [each.changes[0].action for each in found.suggestions] == [
        "drop_anti_affinity",
        "add_nodes",
    ]


LEVELS, LABELS = st.sampled_from([HOST, ZONE]), st.sampled_from([DB, OURS])
TERMS = st.builds(affinity_term, LEVELS, LABELS)
PLACES = st.sampled_from([None, (ZONE, "a"), (ZONE, "b"), (HOST, "a0")])
MODES = st.sampled_from(["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"])


def maybe(strategy):
    return st.one_of(st.just({}), st.just({}), strategy)


@st.composite
def clusters(draw):
    nodes = zones(4, a=draw(st.integers(1, 2)), b=draw(st.integers(0, 2)))
    items = [*nodes, storage_class_manifest("local", NO_PROVISIONER)]
    items += [storage_class_manifest("fast", zones=("a",))]
    items += bound_claim("data", draw(PLACES), mode=draw(MODES))
    for name in (each["metadata"]["name"] for each in nodes):
        items.append(csi_node_manifest(name, draw(st.integers(1, 3))))
        if draw(st.booleans()):
            items.append(volume_manifest(f"on-{name}", "local", within=(HOST, name)))
        for number, gpus in enumerate(draw(st.sampled_from([[], [1], [2, 2], [4]]))):
            details = {"affinity": draw(maybe(TERMS.map(apart))), **draw(maybe(st.just(DATA)))}
            items.append(running(f"{name}-{number}", name, gpus, labels=draw(LABELS), **details))
    affinity = draw(maybe(TERMS.map(near))) | draw(maybe(TERMS.map(apart)))
    spread = draw(st.lists(st.builds(spread_constraint, LEVELS, LABELS), max_size=1))
    rules = {"affinity": affinity, "topologySpreadConstraints": spread}
    pods = job(draw(st.sampled_from([1, 4])), draw(st.integers(0, 3)), labels=OURS, **rules)
    shared, own = (
        draw(st.sampled_from([[], ["data"]])),
        draw(st.sampled_from(["", "local", "fast"])),
    )
    for pod in pods:
        name = pod["metadata"]["name"]
        items.append(claim_manifest(name, own))
        pod["spec"]["volumes"] = claim_volumes(*shared, *[name] * bool(own))
    return items + pods


@settings(max_examples=scaled(50))
@given(clusters())
def test_on_any_cluster_the_verdict_is_true_and_every_checked_suggestion_works(items):
    def diagnosed():
        cluster = ManifestCluster(*items, evictions=EvictionMode.DISABLED)
        return cluster, cluster.diagnose(cluster.pod())

    cluster, found = diagnosed()
    assert cluster.run(1).has_started() == (found.status is SchedulingStatus.STARTING)
    assert "implied" not in " ".join([found.sentence, *(each.text for each in found.suggestions)])
    for suggestion in (each for each in found.suggestions if each.checked):
        cluster, _ = diagnosed()
        for change in suggestion.changes:
            cluster.apply_suggestion(change)
        assert cluster.run(1).has_started(), suggestion
