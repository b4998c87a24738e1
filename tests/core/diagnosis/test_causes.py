"""For each kind of refusal: the true cause is named, and every suggested change starts the job."""

import pytest

from app.simulate.builders import node_manifest as node
from extender.diagnosis.explainer import Explainer
from extender.diagnosis.result import ExternalCause, SchedulingStatus
from extender.model.refusal import Refusal
from tests.core.diagnosis.cases import devices, general, inter_pod, shares, volumes
from tests.core.diagnosis.cases.case import cluster_for
from tests.support.manifest_cluster import ManifestCluster, job, running

CASES = general.CASES | volumes.CASES | inter_pod.CASES | shares.CASES | devices.CASES
ONLY_IN_REPLIES = {Refusal.UNKNOWN_NODE, Refusal.FARTHER, Refusal.ALLOCATING_DEVICES}
"""/filter says these of single nodes, or to a pod that has a hold. None keeps a pod waiting."""


def test_every_refusal_has_a_case():
    assert {case.cause for case in CASES.values()} == {*Refusal, *ExternalCause} - ONLY_IN_REPLIES


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_true_cause_is_named_and_nothing_changes(case):
    cluster = cluster_for(case)
    index = cluster.state.index
    before = dict(index.allocations), dict(index.nodes), index.table.free.tolist()
    volumes = dict(index.storage.volumes)

    found = cluster.diagnose(cluster.pod())

    assert (found.status, found.cause) == (SchedulingStatus.WAITING, case.cause)
    assert case.sentence in found.sentence
    actions = ("+".join(change.action for change in each.changes) for each in found.suggestions)
    assert " ".join(actions) == case.actions
    assert before == (index.allocations, index.nodes, index.table.free.tolist())
    assert volumes == index.storage.volumes


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_whole_explanation_has_the_same_answer_and_summary_as_each_alone(case):
    cluster = cluster_for(case)
    pod = cluster.state.store.pods[cluster.pod().uid]

    found = Explainer(cluster.state).explain(pod, cluster.offer(), cluster.now)

    assert found.answer.diagnosis == cluster.diagnose(pod)
    assert found.summary == cluster.explain(pod).summary


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_change_that_is_suggested_starts_the_job(case):
    for number, actions in enumerate(case.actions.split()):
        cluster = cluster_for(case)
        changes = cluster.diagnose(cluster.pod()).suggestions[number].changes
        if "add_nodes" in actions and number and not case.new_nodes:
            continue
        assert not cluster.has_started()

        for change in changes:
            if change.action == "add_nodes" and case.new_nodes:
                assert change.text.endswith(case.new_nodes[0])
                cluster.apply(*case.new_nodes[1])
            elif change.action == "add_nodes":
                cluster.apply(node("new"))
            elif case.by_hand and len(case.actions.split()) == 1:
                case.by_hand(cluster)
            else:
                cluster.apply_suggestion(change)

        assert cluster.run(4).has_started(), changes


@pytest.mark.parametrize(
    ("gpus", "text"), [(4, "end 1 pod on a: default/lone"), (8, "end 3 pods on a and b: gang ")]
)
def test_a_gang_is_ended_whole_and_only_if_lone_pods_will_not_do(gpus, text):
    members = [running(f"g-{at}", at, 4, gang=("g", 2)) for at in "ab"]
    daemon = running("daemon", "b", 4, schedulerName="default-scheduler")
    daemon["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}
    ]
    cluster = ManifestCluster(
        node("a"), node("b"), *members, running("lone", "a", 4), daemon, *job(gpus)
    )

    assert cluster.diagnose(cluster.pod()).suggestions[0].text.startswith(text)


def test_a_selector_is_judged_on_every_node():
    many = [node(f"a{n:03}", labels={"p": "1"}) for n in range(250)]
    cluster = ManifestCluster(
        *many, node("z", labels={"q": "1"}), *job(nodeSelector={"p": "1", "q": "1"})
    )

    assert "the labels p=1 and q=1; no node does" in cluster.diagnose(cluster.pod()).sentence


NEVER_STUCK = {
    Refusal.HELD_SPREAD,
    Refusal.GANG_QUEUED,
    Refusal.VICTIMS_LEAVING,
    Refusal.BACKED_OFF,
}
NOT_PLAYED = {*ExternalCause, Refusal.PLANNED_ELSEWHERE} - {ExternalCause.NO_NODES}
STUCK = {name: each for name, each in CASES.items() if each.cause not in NEVER_STUCK | NOT_PLAYED}


@pytest.mark.parametrize("case", STUCK.values(), ids=STUCK)
def test_without_a_change_the_job_stays_waiting(case):
    assert not cluster_for(case).run(4).has_started()
