import pytest
from pydantic import ValidationError

from app.dialects.decoding.lenient import convert
from app.dialects.provisioning_requests import (
    RequestObject,
    read_request,
    request_manifest,
    template_manifest,
)
from app.settings import Settings
from extender.model.scale_up import NewNodes, RequestId, ScaleUp
from tests.support.builders import DEFAULTS, a_node, a_pod, label_term, node_affinity, read_pod

ID = RequestId("default", "berth-1", "digest", 3)


def scale_up_for(pod, existing=("old",)):
    return ScaleUp(ID, NewNodes(2, (("rack", "a"),), pod, existing), pod)


def stand_in_for(pod, **details):
    return read_pod(template_manifest(scale_up_for(pod, **details), DEFAULTS)["template"])


def test_the_template_requests_what_a_member_does_but_for_the_marker_resource():
    limits = {"berth.dev/scheduling": "1", "example.com/nic": "2"}
    pod = a_pod(gpus=4, cpu="1500m", limits=limits, tolerations=[{"operator": "Exists"}])

    template = template_manifest(scale_up_for(pod), DEFAULTS)["template"]

    assert "berth.dev/scheduling" not in str(template)
    assert read_pod(template).shape.requests == pod.shape.requests
    assert read_pod(template).shape.constraints.tolerations == pod.shape.constraints.tolerations


NODES = {
    "a new node of the rack": ("new", {"rack": "a", "pool": "x"}, True),
    "by the member's other term": ("new", {"rack": "a", "pool": "y"}, True),
    "an existing node": ("old", {"rack": "a", "pool": "y"}, False),
    "another rack": ("new", {"rack": "b", "pool": "x"}, False),
    "one that the member refuses": ("new", {"rack": "a", "pool": "z"}, False),
}


@pytest.mark.parametrize(("name", "labels", "selected"), NODES.values(), ids=NODES.keys())
def test_the_template_selects_only_new_nodes_that_the_gang_can_use(name, labels, selected):
    terms = [label_term("pool", "In", "x"), label_term("pool", "In", "y")]

    stand_in = stand_in_for(a_pod(affinity=node_affinity(required=terms)))

    assert stand_in.shape.constraints.selects(a_node(name, labels=labels)) is selected


def test_with_no_node_to_keep_off_the_template_has_no_empty_term():
    assert stand_in_for(a_pod(), existing=()).shape.constraints.required is None


CONDITIONS = {
    "none": ([], {}),
    "granted": (
        [("Accepted", "True", ""), ("Provisioned", "True", "CapacityIsProvisioned")],
        {"accepted": True, "provisioned": True},
    ),
    "no capacity": (
        [("Provisioned", "False", "CapacityIsNotFound")],
        {"failure": "CapacityIsNotFound"},
    ),
    "waiting its turn": ([("Provisioned", "False", "ResourcePoolExhausted")], {}),
    "failed": ([("Failed", "True", "Expired")], {"failure": "Expired"}),
    "booking expired": ([("BookingExpired", "True", "")], {"expired": 60}),
    "revoked": ([("CapacityRevoked", "True", "")], {"expired": 60}),
}


@pytest.mark.parametrize(("conditions", "fields"), CONDITIONS.values(), ids=CONDITIONS.keys())
def test_a_request_is_read_back_with_the_autoscalers_answer(conditions, fields):
    manifest, at = request_manifest(scale_up_for(a_pod()), DEFAULTS), "1970-01-01T00:01:00Z"
    listed = [
        {"type": kind, "status": status, "reason": reason, "lastTransitionTime": at}
        for kind, status, reason in conditions
    ]

    request = read_request(convert(manifest | {"status": {"conditions": listed}}, RequestObject))

    assert {name: value for name, value in request._asdict().items() if value} == {
        "id": ID,
        **fields,
    }


@pytest.mark.parametrize("name", ["check-capacity.autoscaling.x-k8s.io", "Not a name"])
def test_a_class_that_cannot_add_nodes_is_refused(name):
    with pytest.raises(ValidationError, match=r"provisioningClass\n.*should be"):
        Settings(provisioningClass=name)
