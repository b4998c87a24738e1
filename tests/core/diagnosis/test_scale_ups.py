"""When a gang gets a ProvisioningRequest, for which nodes, and when it loses it."""

import pytest
from msgspec.structs import replace

from extender.diagnosis.scale_ups import ScaleUps
from extender.model.pod import RefusedBy
from extender.model.scale_up import ProvisioningRequest
from tests.support.builders import (
    a_gang,
    a_node,
    a_pod,
    a_queue,
    anti_affinity,
    node_with_agent,
    paired,
    pcie,
    share,
    within,
)
from tests.support.constraints import bound_claim, using
from tests.support.engine import EngineHarness
from tests.support.invariants import index_contents

RACK, TYPE, ZONE = "rack", "node.kubernetes.io/instance-type", "topology.kubernetes.io/zone"
DELAY = 30


def racks(gpus=4, **sizes):
    return [
        a_node(f"{rack}{number}", gpus, labels={RACK: rack, ZONE: rack})
        for rack, size in sizes.items()
        for number in range(size)
    ]


def gang(size=4, gpus=4, name="job", level=RACK, annotations=(), **details):
    pods = a_gang(name, size, gpus, annotations=within(level) | dict(annotations), **details)
    return [replace(pod, refused_by=RefusedBy.BERTH) for pod in pods]


def queued(name):
    return {"labels": {"berth.dev/queue": name}}


def daemon(node, cpu):
    pod = a_pod(f"daemon-{node}", 0, on=node, cpu=cpu)
    return replace(pod, traits=replace(pod.traits, per_node=True))


class Cluster(EngineHarness):
    """An engine with the writer's part played, and `requests` in place of the API server."""

    def __init__(self, *objects, requests=(), **config):
        super().__init__(*objects, **config)
        self.scale_ups, self.requests, self.asked = ScaleUps(self.state), list(requests), []
        self.round()

    def round(self, seconds=0):
        self.tick(seconds)
        for request in self.scale_ups.review(self.requests, self.now):
            self.requests.remove(request)
        for waiting in self.scale_ups.due(self.now):
            self.scale_ups.postpone(waiting, self.now)
            if scale_up := self.scale_ups.plan(waiting, self.now):
                self.requests.append(ProvisioningRequest(scale_up.id, "uid", int(self.now)))
                self.asked.append(scale_up.nodes)
                self.scale_ups.created(waiting, scale_up)
        return self

    def answer(self, **status):
        self.requests = [each._replace(**status) for each in self.requests]
        return self.round()


def in_two_racks(*more, **config):
    return Cluster(*racks(a=3, b=2), *gang(), *more, **config).round(DELAY)


NEEDS = {
    "the rack that lacks least": ([*racks(a=2, b=3), *gang()], 1, {RACK: "b"}),
    "several nodes": ([*racks(a=2, b=2, c=2, d=1), *gang(7)], 5, {RACK: "a"}),
    "members share a node": ([*racks(a=2, b=2), *gang(7, 2)], 2, {RACK: "a"}),
    "unless they may not": (
        [*racks(a=2, b=2), *gang(4, 1, labels={"app": "x"}, affinity=anti_affinity(app="x"))],
        2,
        {RACK: "a"},
    ),
    "the rack where members run": (
        [*racks(a=1, b=3, c=3, d=3, e=3), replace(gang()[0], node="a0"), *gang()[1:]],
        3,
        {RACK: "a"},
    ),
    "an instance type that has NVLink": (
        [
            *(pcie(f"p{n}", labels={TYPE: "pcie"}) for n in range(2)),
            paired("linked", labels={TYPE: "bridged"}),
            *gang(3, 2, level=None, nvlink="required"),
        ],
        1,
        {TYPE: "bridged"},
    ),
}


@pytest.mark.parametrize(("objects", "number", "labels"), NEEDS.values(), ids=NEEDS.keys())
def test_it_asks_for_the_fewest_nodes_with_which_the_gang_starts(objects, number, labels):
    cluster = Cluster(*objects).round(DELAY)

    [nodes] = cluster.asked
    assert (nodes.number, dict(nodes.labels)) == (number, labels)
    known = cluster.state.index.nodes.values()
    like = next(node for node in known if labels.items() <= node.labels.items())
    for count in range(number):
        assert not cluster.planned
        own = like.labels | {"kubernetes.io/hostname": f"new{count}"}
        cluster.add(replace(like, name=f"new{count}", uid=f"new{count}", labels=own))
        cluster.round(1)
    assert cluster.planned
    assert (cluster.requests, len(cluster.asked)) == ([], 1)


def test_a_new_node_has_less_room_for_the_daemonsets_on_its_template():
    nodes = racks(a=1, b=1, c=1, d=1)
    daemons = [daemon(node.name, "1") for node in nodes]

    [asked] = Cluster(*nodes, *daemons, *gang(4, 1, cpu="32")).round(DELAY).asked

    assert asked.number == 3


def test_the_nodes_go_where_the_gangs_volume_is():
    nodes = [
        a_node(name, 4, labels={RACK: name[:2], ZONE: name[0]})
        for name in ("x10", "x11", "y10", "y20", "y30")
    ]
    volume = bound_claim("data", (ZONE, "y"))

    [asked] = Cluster(*nodes, *volume, *gang(3, **using("data"))).round(DELAY).asked

    assert (asked.number, dict(asked.labels)) == (2, {RACK: "y1", ZONE: "y"})


def test_the_free_nodes_of_the_domain_are_named_so_that_the_autoscaler_skips_them():
    [asked] = in_two_racks(*racks(a=4)[3:], a_pod("busy", 4, on="a3")).asked

    assert asked.existing == ("a0", "a1", "a2")


def changed(pods, **fields):
    return [replace(pod, **fields) for pod in pods]


NO_REQUEST = {
    "it fits": [*racks(a=4), *gang()],
    "kube-scheduler refuses it too, which an autoscaler sees": [*racks(a=2, b=1), *gang()],
    "members are missing": [*racks(a=3, b=2), *gang()[:3]],
    "over its Queue's limit": [*racks(a=3, b=2), a_queue("q", limit=12), *gang(**queued("q"))],
    "its Queue does not exist": [*racks(a=3, b=2), a_queue("q"), *gang(**queued("other"))],
    "at its Queue's gate": [*racks(a=3, b=2), *changed(gang(), has_queue_gate=True)],
    "at another gate": [*racks(a=3, b=2), *changed(gang(), has_other_gate=True)],
    "another scheduler's": [
        *racks(a=3, b=2),
        *changed(gang(schedulerName="other"), refused_by=RefusedBy.SCHEDULER),
    ],
    "expendable": [*racks(a=3, b=2), *gang(priority=-11)],
    "evictions make room": [*racks(a=4, b=2), a_pod("low", 4, on="a3"), *gang(priority=10)],
    "no node has NVLink": [pcie("a"), pcie("b"), *gang(2, 2, level=None, nvlink="required")],
    "no label tells linked nodes from others": [
        *(pcie("a"), pcie("b"), paired("c")),
        *gang(3, 2, level=None, nvlink="required"),
    ],
    "it must be on one node": [*racks(a=4), *gang(2, level="kubernetes.io/hostname")],
    "it shares GPUs": [
        *(node_with_agent(name, 1, node={"labels": {RACK: name}}) for name in "ab"),
        *gang(2, 0, annotations=share(0.75)),
    ],
    "only kube-scheduler can judge a node": [*racks(a=3, b=2), *changed(gang(), unevaluated="x")],
}


@pytest.mark.parametrize("objects", NO_REQUEST.values(), ids=NO_REQUEST.keys())
def test_it_asks_for_nothing_unless_only_nodes_are_lacking(objects):
    assert Cluster(*objects, hold_seconds=600).round(DELAY).round(DELAY).asked == []


def test_it_asks_for_nothing_while_evictions_only_wait_for_the_rate_limit():
    cluster = Cluster(*racks(a=4, b=2), a_pod("low", 4, on="a3"))
    cluster.state.evictions.throttled_until = cluster.now + 600
    cluster.add(*gang(priority=10))

    assert cluster.round().round(DELAY).asked == []
    assert not cluster.planned


def test_gangs_of_one_queue_get_no_more_nodes_together_than_its_limit():
    gangs = [*gang(name="one", **queued("q")), *gang(name="two", **queued("q"))]
    other = [a_queue("other"), *gang(name="three", **queued("other"))]

    cluster = Cluster(*racks(a=3, b=2), a_queue("q", limit=24), *gangs, *other)

    assert [each.example.name[:3] for each in cluster.round(DELAY).round(DELAY).asked] == [
        "one",
        "thr",
    ]


def test_it_waits_before_asking_and_then_asks_once_leaving_the_index_as_it_was():
    cluster = Cluster(*racks(a=3, b=2), *gang())
    before = index_contents(cluster.state.index)

    assert not cluster.round(DELAY - 1).asked
    assert len(cluster.round(1).round(3600).asked) == 1
    assert index_contents(cluster.state.index) == before
    assert "asks for 1 new node with rack=a" in cluster.event_messages("NodesRequested")["job-0"]


ENDS = {
    "it is deleted": lambda cluster: cluster.delete(*(pod.uid for pod in gang())),
    "a member is deleted": lambda cluster: cluster.delete("job-3"),
    "a member is replaced": lambda cluster: (
        cluster.delete("job-3"),
        cluster.add(replace(gang()[3], uid="new")),
    ),
    "it gets a plan": lambda cluster: cluster.add(*racks(b=4)),
    "its limit is lowered": lambda cluster: cluster.add(a_queue("default", limit=4)),
}


@pytest.mark.parametrize("change", ENDS.values(), ids=ENDS.keys())
def test_the_request_is_deleted_when(change):
    cluster = in_two_racks().round()
    assert cluster.requests

    change(cluster)

    assert cluster.round(1).requests == []


def test_a_new_leader_takes_the_request_over_unless_requests_are_off():
    requests = in_two_racks().requests

    assert in_two_racks(requests=requests).requests == requests != []
    assert in_two_racks(requests=requests).asked == []
    assert in_two_racks(requests=requests, provisioning_class="").requests == []


def test_after_a_refusal_it_backs_off_and_tries_the_next_rack():
    cluster = in_two_racks().answer(failure="no capacity")

    assert "got no nodes (no capacity)" in cluster.event_messages("NodesNotProvisioned")["job-0"]
    assert len(cluster.round(119).asked) == 1
    assert [(each.number, *each.labels) for each in cluster.round(1).asked] == [
        (1, (RACK, "a")),
        (2, (RACK, "b")),
    ]


def test_the_back_off_doubles_and_outlasts_a_restart():
    old = in_two_racks().answer(failure="no").round(120).answer(failure="no")

    new = Cluster(*racks(a=3, b=2), *gang(), requests=old.requests)

    assert not new.round(old.now - new.now + 239).asked
    assert new.round(1).requests[0].id.attempt == 2


def test_nodes_that_were_granted_are_waited_for_and_not_soon_bought_again():
    cluster = in_two_racks().answer(provisioned=True).round(600)
    cluster.answer(expired=int(cluster.now))

    assert len(cluster.round(599).asked) == 1
    assert len(cluster.round(1).asked) == 2


def test_a_request_that_cannot_be_written_is_reported_and_backs_off():
    cluster = in_two_racks()
    [waiting], cluster.requests = cluster.state.store.gangs.values(), []

    cluster.scale_ups.not_created(waiting, "forbidden", cluster.now)

    assert cluster.event_messages("NodesNotProvisioned")["job-0"].endswith("nodes: forbidden")
    assert not cluster.round(119).requests
    assert cluster.round(1).requests


def test_the_explanation_says_how_the_request_stands():
    cluster = in_two_racks().round()

    assert "no autoscaler has accepted it yet" in " ".join(cluster.diagnose(gang()[1]).notes)
    cluster.answer(provisioned=True)
    assert "waits for the new nodes" in " ".join(cluster.diagnose(gang()[1]).notes)
