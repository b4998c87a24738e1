"""What Berth does with the agent's report."""

from app.lab.builders import bridged_pairs
from extender.engine.actions import Correct
from extender.model.refusal import Refusal
from extender.model.topology import indices_of
from tests.builders import a_gang, a_node, a_pod, a_sharer, report, seated, watched, with_nic
from tests.engine.stage import Stage

PAIRS = {"topology": bridged_pairs(4)}


def test_a_miss_corrects_the_ledger_and_the_record_and_is_counted_once():
    stage = Stage(watched(gpus=4, node=PAIRS))
    assert [stage.schedule(a_pod(name))[1] for name in ("wrong", "right")] == [(0,), (1,)]

    for more in ({}, {"gone": [0]}):
        stage.add(watched(gpus=4, node=PAIRS, pods={"wrong": [3], "right": [1], **more}))
        stage.tick()

    assert [(each.pod.uid, indices_of(each.gpus)) for each in stage.take(Correct)] == [
        ("wrong", (3,))
    ]
    assert stage.reports("GpusCorrected") == {
        "wrong": "kubelet gave it GPU 3, and not 0 as predicted"
    }
    assert (stage.engine.sightings.hits, stage.engine.sightings.misses) == (1, 1)
    assert stage.filter(a_pod("pair", 2, nvlink="required")).counts == {Refusal.NOT_LINKED: 1}


def test_an_earlier_pod_of_the_same_name_is_not_taken_for_a_miss():
    stage = Stage(watched(pods={"web-0": [1]}))
    stage.schedule(a_pod("web-0"))
    stage.tick(1)

    stage.add(watched(pods={"web-0": [0]}))
    stage.tick(2)

    assert (stage.engine.sightings.hits, stage.engine.sightings.misses) == (1, 0)


def test_another_schedulers_devices_are_observed_and_it_is_told_nothing():
    other = a_pod("other", on="node", schedulerName="other")
    stage = Stage(watched(gpus=4, node=PAIRS, pods={"other": [3]}), other)
    stage.tick(3)

    assert not stage.engine.outbox
    assert stage.schedule(a_pod("pair", 2, nvlink="required")) == ("node", (0, 1))


def test_a_required_pod_without_its_links_is_reported():
    stage = Stage(watched(gpus=4, node=PAIRS))
    stage.schedule(a_pod("pair", 2, nvlink="required"))

    stage.add(watched(gpus=4, node=PAIRS, pods={"pair": [1, 2]}))
    stage.tick()

    assert "GPUs 1,2, which are not connected" in stage.reports("LinksNotDelivered")["pair"]


def test_with_a_dead_card_in_each_pair_singles_run_and_a_required_pair_waits():
    stage = Stage(watched(gpus=4, node=PAIRS, dead=[0, 3]))

    assert stage.filter(a_pod("pair", 2, nvlink="required")).counts == {Refusal.NOT_LINKED: 1}
    assert [stage.schedule(a_pod(name))[1] for name in "ab"] == [(1,), (2,)]
    assert stage.filter(a_pod("third")).passed == []


def test_a_faulty_card_that_kubelet_still_offers_is_avoided_until_a_pod_has_it():
    stage = Stage(watched("a"), watched("b"))
    assert stage.filter(a_pod("early")).passed[0] == "a"

    stage.add(watched("a", faulty=[1]))

    assert not stage.holds
    assert "GPU 1 (GPU-1) is not used: it is hot" in stage.reports("UnhealthyGpu")["a"]
    assert stage.filter(a_pod()).counts == {Refusal.GPU_UNSAFE: 1}

    stage.add(a_pod("unlucky", on="a"), watched("a", faulty=[1], pods={"unlucky": [1]}))
    stage.tick()

    assert "it has GPU 1" in stage.reports("UnhealthyGpu")["unlucky"]
    assert "a" in stage.filter(a_pod("next")).passed


def test_an_overrun_is_reported_against_that_pod_alone():
    pods = [a_sharer("greedy", "12Gi"), a_sharer("modest", "12Gi")]
    node = watched(gpus=1, memoryUsedMiB={"greedy": 20480, "modest": 12288})
    stage = Stage(node, *seated("node", x=pods))
    stage.tick()

    [(name, message)] = stage.reports("ShareExceeded").items()
    assert name == "greedy"
    assert "20480 MiB or more of a GPU, and its share is 12288 MiB; shares are advisory" in message


def test_a_gang_that_spans_nodes_prefers_gpus_near_a_nic_and_a_small_one_stays_together():
    far = [a_node(f"far-{n}", 2, topology=with_nic(2, [])) for n in range(2)]
    near = [a_node(f"near-{n}", 2, topology=with_nic(2, [0])) for n in range(2)]
    wide, small = Stage(*far, *near, *a_gang("g", 2, 2)), Stage(*near, *a_gang("g", 2))

    for stage in (wide, small):
        stage.tick()

    assert set(wide.holds.values()) == {"near-0", "near-1"}
    assert set(small.holds.values()) == {"near-0"}
    assert Stage(*far, *near).filter(a_pod(gpus=2)).passed[0] == "far-0"


def test_the_death_of_a_nodes_only_card_is_told_to_it_and_to_the_sharers():
    seen = {"pods": {"kube-system/x": [0]}}
    stage = Stage(watched(gpus=1, **seen), *seated("node", x=[a_sharer("p")]))

    stage.add(
        a_node(gpus=0, others={"nvidia.com/gpu": "0"}, annotations=report(1, dead=[0], **seen))
    )
    stage.tick(2)

    assert stage.reports("UnhealthyGpu").keys() == {"node", "p"}
