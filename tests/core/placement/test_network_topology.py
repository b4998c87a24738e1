"""Where gangs go in the network. A node's name is its block, its rack and a number."""

from collections import Counter

import pytest

from extender.engine.verbs import bind
from extender.model.refusal import Refusal
from tests.support.builders import (
    HOST,
    SPREAD,
    a_gang,
    a_node,
    a_pod,
    anti_affinity,
    bridged_pairs,
    within,
)
from tests.support.engine import EngineHarness
from tests.support.workloads import KAI, GrouperHarness, an_object, kai_group, kai_topology

LEVELS = ("rack", "block")
RACK, NEAR = within("rack"), within(preferred="rack")


def fleet(gpus=4, **racks):
    return [
        a_node(f"{rack}{number}", gpus, labels={"block": rack[0], "rack": rack})
        for rack, size in racks.items()
        for number in range(size)
    ]


def layout(*objects, levels=LEVELS):
    harness = EngineHarness(*objects, topology_levels=levels)
    harness.tick()
    return Counter(node[:2] for node in harness.holds.values())


LAYOUTS = {
    "the tightest rack": (3, RACK, fleet(aa=2, ab=5, ba=4), {"ba": 3}),
    "no rack is large enough": (3, RACK, fleet(aa=2, ab=2), {}),
    "a rack before a smaller block": (3, NEAR, fleet(aa=2, ab=1, ba=9), {"ba": 3}),
    "a block before fewer racks": (
        6,
        NEAR,
        fleet(aa=2, ab=2, ac=2, ba=3, ca=3),
        dict.fromkeys(["aa", "ab", "ac"], 2),
    ),
    "the block with the fewest racks": (
        4,
        NEAR,
        fleet(aa=2, ab=1, ac=1, ba=3, bb=3),
        {"ba": 3, "bb": 1},
    ),
    "the last rack fits tightly": (5, NEAR, fleet(aa=4, ab=3, ac=1), {"aa": 4, "ac": 1}),
    "the fewest blocks": (
        7,
        NEAR,
        fleet(aa=1, ba=2, bb=2, ca=2, da=3),
        {"ba": 2, "bb": 2, "da": 3},
    ),
    "a required block bounds it": (5, within("block", "rack"), fleet(aa=2, ab=2, ba=4), {}),
    "close without asking": (3, {}, fleet(aa=2, ab=1, ba=3), {"ba": 3}),
    "unless it spreads": (3, SPREAD, fleet(aa=2, ab=1, ba=3), {"aa": 2, "ab": 1}),
    "unlabelled nodes come last": (3, NEAR, [*fleet(aa=2), a_node("xx0", 16)], {"aa": 2, "xx": 1}),
    "and never for required": (3, RACK, [*fleet(aa=2), a_node("xx0", 16)], {}),
    "one node": (2, within(HOST), [*fleet(aa=2), a_node("xx0", 8)], {"xx": 2}),
}


@pytest.mark.parametrize(
    ("size", "annotations", "nodes", "expected"), LAYOUTS.values(), ids=LAYOUTS.keys()
)
def test_layouts(size, annotations, nodes, expected):
    assert layout(*nodes, *a_gang("job", size, 4, annotations=annotations)) == expected


def test_nearness_that_nobody_asked_for_does_not_cost_links():
    linked = [
        a_node(f"{rack}0", 2, topology=bridged_pairs(2), labels={"rack": rack})
        for rack in ("ba", "bb")
    ]
    nodes = [*fleet(2, aa=2), *linked]

    assert layout(*nodes, *a_gang("job", 2, 2)) == {"ba": 1, "bb": 1}
    assert layout(*nodes, *a_gang("job", 2, 2, annotations=NEAR)) == {"aa": 2}


def test_of_the_racks_that_fit_the_one_with_links_wins():
    linked = [
        a_node(f"bb{n}", 2, topology=bridged_pairs(2), labels={"rack": "bb"}) for n in range(3)
    ]

    assert layout(*fleet(2, aa=2), *linked, *a_gang("job", 2, 2, annotations=RACK)) == {"bb": 2}


def test_a_launcher_that_states_no_level_goes_to_a_node_without_gpus():
    workers = [a_pod(name, 2, gang=("job", 3), annotations=RACK) for name in "ab"]

    placed = layout(
        *fleet(3, aa=1, ab=2), a_node("cp0", 0), *workers, a_pod("z", 0, gang=("job", 3))
    )

    assert placed == {"ab": 2, "cp": 1}


@pytest.mark.parametrize(("gpus", "apart"), [(4, None), (1, anti_affinity(app="job"))])
def test_roles_that_compete_for_nodes_are_counted_together(gpus, apart):
    details = {"gang": ("job", 4), "labels": {"app": "job"}, "affinity": apart}
    members = [
        a_pod(name, gpus, cpu=cpu, **details) for name, cpu in zip("mxyz", "8111", strict=True)
    ]

    assert layout(*fleet(aa=3, ba=3, ca=3, da=3, ea=4), *members) == {"ea": 4}


def test_a_launcher_that_states_the_level_has_a_say_in_the_domain():
    cpu = [a_node(f"{rack}9", 0, labels={"rack": rack, "pool": "cpu"}) for rack in ("ab", "ac")]
    members = a_gang("job", 3, 4, annotations=RACK)[:2]
    launcher = a_pod("z", 0, gang=("job", 3), annotations=RACK, nodeSelector={"pool": "cpu"})

    assert layout(*fleet(aa=2, ac=2), *cpu, *members, launcher) == {"ac": 3}


def test_a_driver_that_comes_first_goes_where_its_executors_will_find_gpus():
    spec = {"executor": {"instances": 2, "gpu": {"name": "nvidia.com/gpu"}}}
    kind = ("sparkoperator.k8s.io/v1beta2", "SparkApplication")
    driver = GrouperHarness(an_object(*kind, "job", spec, annotations=RACK)).pod(gpus=0)

    assert layout(*fleet(0, aa=1), *fleet(ab=1, ac=2), driver) == {"ac": 1}


def test_subgroups_each_take_a_rack_within_one_block():
    def level(name):
        return {"topologyConstraint": {"topology": "net", "requiredTopologyLevel": name}}

    specs = [{"name": name, "minMember": 2, **level("rack")} for name in "xy"]
    job = GrouperHarness(
        kai_group(subGroups=specs, **level("block")), kai_topology("block", "rack")
    )
    members = [*job.members("x", 2, 4), *job.members("y", 2, 4)]

    assert layout(*fleet(aa=3, ab=1, ba=3, bb=3), *members, levels=()) == {"ba": 2, "bb": 2}


def test_the_gang_spans_more_racks_so_that_no_segment_is_split():
    spec = {"pytorchReplicaSpecs": {"Worker": {"replicas": 6}}}
    job = GrouperHarness(
        an_object("kubeflow.org/v1", "PyTorchJob", "job", spec), kai_topology("rack")
    )
    segments = {
        "topology": "net",
        "segment-size": "2",
        "segment-topology-preferred-placement": "rack",
    }
    segments = {KAI + key: value for key, value in segments.items()}
    kubeflow = "training.kubeflow.org/replica-"
    members = [
        job.pod(
            f"w{n}",
            4,
            annotations=segments,
            labels={f"{kubeflow}type": "worker", f"{kubeflow}index": str(n)},
        )
        for n in range(6)
    ]

    assert layout(*fleet(aa=3, ab=3, ac=2), *members) == dict.fromkeys(["aa", "ab", "ac"], 2)


def test_a_job_with_no_minimum_starts_where_it_has_room_to_grow():
    job = GrouperHarness(an_object("batch/v1", "Job", "job", {"parallelism": 3}, annotations=RACK))
    harness = EngineHarness(*fleet(aa=1, ab=4, ac=3))

    assert {harness.schedule(job.pod(name, 4))[0][:2] for name in "xyz"} == {"ac"}
    assert harness.filter(job.pod("more", 4)).counts == {
        Refusal.GPUS_BUSY: 3,
        Refusal.OUTSIDE_DOMAIN: 5,
    }


def test_a_further_member_stays_as_near_as_it_can():
    harness = EngineHarness(*fleet(aa=1, ba=3, bb=2), topology_levels=LEVELS)
    harness.add(*(a_pod(node, 4, gang=("job", 2), on=node) for node in ("ba0", "ba1")))

    nodes = [harness.schedule(a_pod(name, 4, gang=("job", 2)))[0] for name in "wxyz"]

    assert nodes == ["ba2", "bb0", "bb1", "aa0"]


def planned(annotations=RACK, **racks):
    members = a_gang("job", 2, 4, annotations=annotations)
    harness = EngineHarness(*fleet(**racks), *members)
    harness.tick()
    return harness, members


def test_neither_an_offer_nor_a_bind_moves_a_member_out_of_its_domain():
    harness, (first, second) = planned(aa=2, ab=3)

    assert not harness.filter(second, ["ab0"]).any_passed
    harness.bind(first, "ab0")

    assert harness.answers() == {"job-0": f"node ab0: {Refusal.OUTSIDE_DOMAIN.text}"}
    assert set(harness.holds.values()) == {"aa0", "aa1"}


def test_a_node_that_changes_rack_ends_the_plan():
    harness, _ = planned(aa=2, ab=3)

    harness.add(a_node("aa1", 4, labels={"rack": "other"}))
    harness.tick()

    assert set(harness.holds.values()) == {"ab0", "ab1"}


def test_a_member_whose_write_failed_does_not_keep_a_node_that_left_the_rack():
    harness, (first, second) = planned(aa=2)
    harness.bind(first)
    harness.bind(second)
    harness.add(a_node("aa1", 4))

    bind.bind_failed(harness.state, second.uid, "refused", harness.now, penalize=True)

    assert harness.holds == {"job-0": "aa0"}


def test_a_gang_starts_once_some_node_has_its_level():
    harness, members = planned(within("row"), aa=1)
    assert harness.filter(members[0]).counts == {Refusal.UNKNOWN_LEVEL: 1}

    harness.add(a_node("new", labels={"row": "1"}))
    harness.tick()

    assert set(harness.holds.values()) == {"new"}


def test_a_replacement_keeps_away_from_the_members_that_run():
    details = {"gang": ("job", 2), "labels": {"app": "job"}}
    first = a_pod("first", on="aa0", affinity=anti_affinity("rack", app="job"), **details)

    assert layout(*fleet(aa=2, ba=1), first, a_pod("second", **details)) == {"ba": 1}
