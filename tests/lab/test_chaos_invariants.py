"""The fault run's checker finds each kind of violation, and nothing in a sound cluster."""

import pytest

from app.lab.chaos import invariants
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest

QUEUES = [queue_manifest("all", limit=3), queue_manifest("q", limit=9, parent="all")]
GATED = {"schedulingGates": [{"name": "berth.dev/queue"}]}


def pod(name, gpus=1, notes=None, queue="", status=None, **details):
    labels = {"berth.dev/queue": queue} if queue else {}
    labels |= {"berth.dev/holder": "true"} if name == "holder" else {}
    made = pod_manifest(name, gpus, annotations=notes, labels=labels, **details)
    return made | {"status": status or {"phase": "Running"}}


def sharer(name, fraction):
    notes = {"gpu-fraction": fraction, "berth.dev/gpus": "0", "berth.dev/gpu-holders": "ns/holder"}
    return pod(name, 0, notes, nodeName="n")


HOLDER, FULL = pod("holder", nodeName="n"), pod("full", 4, nodeName="n")
HALF, OWNED = pod("a", gang=("job", 2), nodeName="n"), {"ownerReferences": [{"kind": "ReplicaSet"}]}
CASES = {
    "all is well": ([HOLDER, sharer("a", "0.7"), sharer("b", "0.3"), pod("big", 4)], None),
    "too many whole GPUs": ([FULL, pod("more", nodeName="n")], invariants.OVERBOOKED),
    "too many shares": ([HOLDER, sharer("a", "0.7"), sharer("b", "0.5")], invariants.OVERBOOKED),
    "a shared GPU given whole": (
        [HOLDER, sharer("a", "0.5"), pod("b", 1, {"lab.berth.dev/gpus": "0"}, nodeName="n")],
        invariants.OVERBOOKED,
    ),
    "refused by kubelet": (
        [pod("a", status={"phase": "Failed", "reason": "OutOfgpu"}, nodeName="n")],
        invariants.OVERBOOKED,
    ),
    "over a parent's limit": ([pod("a", 4, queue="q", nodeName="n")], invariants.OVER_LIMIT),
    "half a gang": ([HALF | {"metadata": HALF["metadata"] | OWNED}], invariants.PARTIAL),
    "half a gang of bare pods": ([HALF], None),
    "the same, in a job's way": ([HALF, pod("b", 4)], invariants.UNPLACED),
    "a holder alone": ([HOLDER], invariants.IDLE_HOLDER),
    "gated within its limit": ([FULL, pod("a", queue="q", **GATED)], invariants.IDLE_GATE),
    "gated over its limit": ([pod("a", 4, queue="q", **GATED)], None),
    "a pod that fits": ([pod("a", 4)], invariants.UNPLACED),
    "a share that fits": (
        [
            HOLDER,
            pod("rest", 3, nodeName="n"),
            sharer("a", "0.5"),
            pod("b", 0, {"gpu-fraction": "0.5"}),
        ],
        invariants.UNPLACED,
    ),
    "a gang that fits": ([pod(n, 2, gang=("job", 2)) for n in "ab"], invariants.UNPLACED),
    "a gang that does not": ([pod(n, 2, gang=("job", 3)) for n in "abc"], None),
}


@pytest.mark.parametrize(("pods", "rule"), CASES.values(), ids=CASES.keys())
def test_the_checker_names_the_broken_invariant(pods, rule):
    state = invariants.ClusterState([node_manifest("n", 4)], QUEUES, pods)

    assert [each.rule for each in (*state.never(), *state.not_for_long())] == [rule] * bool(rule)
