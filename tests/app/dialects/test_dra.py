"""What claims select, what they are charged, and when a node's DRA devices can serve them."""

import pytest

from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import WorkloadObject
from app.dialects.dra.inventory import DeviceInventory
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest, queue_manifest
from extender.model.dra import Capacity
from extender.model.refusal import Refusal
from extender.model.resources import MILLI_GPU
from tests.support import dra
from tests.support.builders import report, share
from tests.support.dra import (
    ATTRIBUTES,
    CAPACITY,
    DRIVER,
    claim,
    claiming,
    exactly,
    gpu,
    of_profile,
    resource_slice,
    slice_of,
)
from tests.support.loading import allocated, refusal

SELECTORS = {
    f"{ATTRIBUTES}.productName.lowerAscii().matches('^tesla.*$')": True,
    f"{ATTRIBUTES}.productName in ['A100', 'H100']": False,
    f"{CAPACITY}.memory.compareTo(quantity('16384Mi')) == 0": True,
    f"{CAPACITY}.memory.isGreaterThan(quantity('16Gi'))": False,
    f"{CAPACITY}.memory.isLessThan(quantity('18G'))": True,
    f"{ATTRIBUTES}.cudaComputeCapability.isLessThan(semver('7.10.0'))": True,
    f"{ATTRIBUTES}.cudaComputeCapability.isGreaterThan(semver('7.5.0-rc1'))": True,
    f"{ATTRIBUTES}.cudaComputeCapability.major() >= 8": False,
    f"cel.bind(gpu, {ATTRIBUTES}, gpu.type == 'gpu' && !has(gpu.profile))": True,
    f"{ATTRIBUTES}.?brand.orValue('none') == 'none'": True,
    "'speed' in device.attributes['nic.example.com']": False,
    "device.attributes['resource.kubernetes.io'].pciBusID == '0000:00:00.0'": True,
    f"{ATTRIBUTES}.uuid == 'GPU-a-0'": True,
    f"{ATTRIBUTES}.uuid != 'GPU-b-0'": True,
    f"{ATTRIBUTES}.uuid in ['GPU-b-0']": False,
    f"{ATTRIBUTES}.uuid.startsWith('GPU-b')": None,
    f"{ATTRIBUTES}.absent == 1": None,
    "isURL(device.driver)": None,
    "device.driver ==": None,
    "device.driver": None,
    "cel.bind(a, device.driver, " + "cel.bind(a, a + a, " * 40 + "a == ''" + ")" * 41: None,
}


@pytest.mark.parametrize(("expression", "expected"), SELECTORS.items(), ids=range(len(SELECTORS)))
def test_a_selector_accepts_refuses_or_cannot_be_evaluated(expression, expected):
    inventory = DeviceInventory([DRIVER])
    inventory.put_slice(convert(resource_slice("a", 1), WorkloadObject))

    selection = inventory.select((expression,))

    assert (bool(selection.types) if selection.is_exact else None) is expected


@pytest.mark.parametrize(
    ("policy", "requested", "consumed"),
    [
        ({}, None, 8),
        ({}, 3, 3),
        ({"minimum": 2, "step": 4}, 1, 2),
        ({"minimum": 2, "step": 4}, 3, 6),
        ({"minimum": 2, "step": 4, "maximum": 6}, 7, None),
        ({"valid_values": (2, 8)}, 3, 8),
        ({"valid_values": (2, 8)}, 9, None),
    ],
)
def test_a_request_for_capacity_is_rounded_up_by_its_policy(policy, requested, consumed):
    assert Capacity("memory", 16, 8, **policy).consumed_by(requested) == consumed


DEVICES = [
    *map(gpu, range(4)),
    dra.shareable(4, product="shared"),
    dra.partition("1g.5gb", parent=5),
    dra.partition("3g.20gb", parent=5),
]
SHARED = f"{ATTRIBUTES}.productName == 'shared'"
OPTIONS = [{"name": n, "deviceClassName": DRIVER, "count": c} for n, c in (("a", 3), ("b", 1))]
FIRST_AVAILABLE = {"name": "gpus", "firstAvailable": OPTIONS}


def having(*devices, to="p", **result):
    return dra.allocated(*devices, to=[to], **result)


CHARGES = {
    "a count": (claim("c", exactly(2)), 2000),
    "v1beta1": (claim("c", {"name": "gpus", "deviceClassName": DRIVER}), 1000),
    "all, once allocated": (claim("c", exactly(None), status=having("gpu-0", "gpu-1")), 2000),
    "all, at the most that a node has": (claim("c", exactly(None)), 5000),
    "the most of its choices": (claim("c", FIRST_AVAILABLE), 3000),
    "the choice that it got": (claim("c", FIRST_AVAILABLE, status=having("gpu-0")), 1000),
    "a class of one's own": (claim("c", exactly(2, "fast")), 2000),
    "a profile": (claim("c", of_profile("1g.5gb")), 142),
    "any partition, at the largest": (claim("c", exactly(1, dra.MIG)), 428),
    "the partition that it got": (
        claim("c", exactly(1, dra.MIG), status=having("gpu-5-mig-1g5gb-0")),
        142,
    ),
    "capacity, as the policy rounds it": (claim("c", exactly(memory="3500Mi", where=SHARED)), 250),
    "the capacity that it got": (
        claim("c", exactly(), status=having("gpu-4", consumedCapacity={"memory": "2Gi"})),
        125,
    ),
    "a channel": (claim("c", exactly(1, dra.CHANNEL)), 0),
    "another kind of device": (claim("c", exactly(2, "nic.example.com")), 0),
    "for monitoring": (claim("c", exactly(2, adminAccess=True)), 0),
    "shared, and charged to another": (claim("c", exactly(), status=having("gpu-0", to="q")), 0),
}


@pytest.mark.parametrize(("item", "milli"), CHARGES.values(), ids=CHARGES.keys())
def test_what_a_claim_is_charged(load, item, milli):
    cluster = (node_manifest("a", 0), slice_of("a", DEVICES), dra.channel_slice("a"))
    pod = claiming("p", claim="c", nodeName="a")

    state = load(pod, item, *cluster, queue_manifest("default"), dra.device_class("fast"))

    assert allocated(state) == milli


def running(*devices, driver=DRIVER, **result):
    status = dra.allocated(*devices, to=["other"], driver=driver, **result)
    request = exactly(1, dra.CHANNEL) if driver == dra.DOMAINS else exactly(len(devices))
    return [claim("used", request, status=status), claiming("other", claim="used", nodeName="a")]


TWO, MIXED = resource_slice("a", 2), slice_of("a", [gpu(0), gpu(1, product="A100")])
A100 = exactly(where=f"{ATTRIBUTES}.productName == 'A100'")
TAINTED = slice_of("a", [gpu(0, taints=[{"key": "repair", "effect": "NoSchedule"}])])
TOLERANT = exactly(tolerations=[{"key": "repair", "operator": "Exists"}])
CARD, SHAREABLE = dra.partitionable_slice(), slice_of("a", [dra.shareable()])
HALF_USED = running("gpu-0", consumedCapacity={"memory": "8Gi"})
HALVED = running("gpu-0-mig-3g20gb-0")
VFIO = gpu(0) | {"name": "gpu-vfio-0"}
VFIO["attributes"] = VFIO["attributes"] | {"type": {"string": "vfio"}}
BUSY, NONE, TOO_FEW = Refusal.DEVICES_BUSY, Refusal.NO_DEVICES, Refusal.TOO_FEW_GPUS

FITS = {
    "free cards": ([TWO], [exactly(2)], None),
    "too few are free": ([TWO, *running("gpu-1")], [exactly(2)], Refusal.GPUS_BUSY),
    "only an old generation has enough": (
        [resource_slice("a", 8), resource_slice("a", 2, generation=2)],
        [exactly(4)],
        TOO_FEW,
    ),
    "a selector that matches": ([MIXED, *running("gpu-0")], [A100], None),
    "a selector that does not": ([TWO], [A100], NONE),
    "the matching card is taken": ([MIXED, *running("gpu-1")], [A100], BUSY),
    "the first request must leave a card for the second": (
        [slice_of("a", [gpu(0, product="A100"), gpu(1)])],
        [exactly(name="any"), A100],
        None,
    ),
    "a card by its UUID": (
        [TWO, *running("gpu-1")],
        [exactly(where=f"{ATTRIBUTES}.uuid == 'GPU-a-1'")],
        BUSY,
    ),
    "all, of which one is taken": ([TWO, *running("gpu-1")], [exactly(None)], BUSY),
    "a later choice": ([TWO], [FIRST_AVAILABLE], None),
    "a claim that no pod uses": (
        [TWO, claim("left", exactly(), status=dra.allocated("gpu-0"))],
        [exactly(2)],
        BUSY,
    ),
    "a taint": ([TAINTED], [exactly()], TOO_FEW),
    "a good card beside a tainted one in use": (
        [TWO, dra.taint_rule(device="gpu-0"), *running("gpu-0")],
        [exactly()],
        None,
    ),
    "a good card beside one in use that is no longer listed": (
        [slice_of("a", [gpu(1)]), *running("gpu-0")],
        [exactly()],
        None,
    ),
    "a tolerated taint": ([TAINTED], [TOLERANT], None),
    "a taint by a rule": ([TWO, dra.taint_rule(device="gpu-1")], [exactly(2)], TOO_FEW),
    "a rule for another pool": ([TWO, dra.taint_rule(pool="b")], [exactly(2)], None),
    "capacity that is left": ([SHAREABLE, *HALF_USED], [exactly(memory="8Gi")], None),
    "more than is left": ([SHAREABLE, *HALF_USED], [exactly(memory="8193Mi")], BUSY),
    "by default, all capacity": ([SHAREABLE, *HALF_USED], [exactly()], BUSY),
    "the other half": ([CARD, *HALVED], [of_profile("3g.20gb")], None),
    "a partition that overlaps": ([CARD, *HALVED], [of_profile("4g.20gb")], BUSY),
    "a card that has a partition": ([CARD, *HALVED], [exactly()], BUSY),
    "a partition of a card in use": ([CARD, *running("gpu-0")], [of_profile("3g.20gb")], BUSY),
    "a card that is passed through": (
        [slice_of("a", [gpu(0), gpu(1), VFIO]), *running("gpu-vfio-0")],
        [exactly(where=f"{ATTRIBUTES}.uuid == 'GPU-a-0'")],
        BUSY,
    ),
    "a free channel": ([dra.channel_slice("a")], [exactly(1, dra.CHANNEL)], None),
    "a node's one channel": (
        [dra.channel_slice("a"), *running("channel-0", driver=dra.DOMAINS)],
        [exactly(1, dra.CHANNEL)],
        BUSY,
    ),
}


@pytest.mark.parametrize(("objects", "requests", "expected"), FITS.values(), ids=FITS.keys())
def test_whether_a_node_can_serve_a_claim(load, objects, requests, expected):
    pod = (claim("c", *requests), claiming("p", claim="c"))

    assert refusal(load(node_manifest("a", 0), *objects, *pod), "p") is expected


@pytest.mark.parametrize(
    ("constraint", "expected"), [("matchAttribute", NONE), ("distinctAttribute", None)]
)
def test_a_constraint_compares_the_devices_of_a_claim(load, constraint, expected):
    asked = claim("c", exactly(2), constraints=[{constraint: f"{DRIVER}/productName"}])

    state = load(node_manifest("a", 0), MIXED, asked, claiming("p", claim="c"))

    assert refusal(state, "p") is expected


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        (dra.stock_classes(), None),
        ([*dra.stock_classes(), *running("gpu-0")], Refusal.GPUS_BUSY),
        ([dra.device_class()], NONE),
    ],
)
def test_a_plain_request_is_served_by_dra_if_a_class_says_so(load, objects, expected):
    state = load(node_manifest("a", 0), TWO, *objects, pod_manifest("p", 2))

    assert refusal(state, "p") is expected


def test_the_device_plugins_gpus_serve_no_claim_but_go_with_a_channel(load):
    claims = (claim("gpu", exactly()), claim("channel", exactly(1, dra.CHANNEL)))
    pods = (claiming("gpu", claim="gpu"), claiming("both", claim="channel", gpus=2))

    state = load(node_manifest("a", 2), dra.channel_slice("a"), *claims, *pods)

    assert (refusal(state, "gpu"), refusal(state, "both")) == (NONE, None)


def test_a_pod_that_shares_a_claim_needs_its_node_and_no_more_gpus(load):
    nodes = (node_manifest("b", 0), resource_slice("b", 2), node_manifest("a", 0), TWO)

    state = load(*nodes, *running("gpu-0", "gpu-1"), claiming("p", claim="used"))

    key = state.planner.key_of(state.store.pods["p"])
    assert [state.planner.rank_node(key, name).refusal(0) for name in "ab"] == [None, NONE]


@pytest.mark.parametrize(
    ("devices", "milli"), [(CARD, 1000), (slice_of("a", DEVICES), 5570), (TAINTED, 0)]
)
def test_a_card_counts_once_however_it_is_listed(load, devices, milli):
    node_info = load(node_manifest("a", 0), devices).index.node_infos["a"]

    assert node_info.capacity.get(MILLI_GPU, 0) == milli


def test_cards_are_numbered_as_the_agent_reports_them(load):
    devices = [gpu(n) for n in range(4)]
    for device, number in zip(devices, (2, 0, 3, 1), strict=True):
        device["attributes"]["uuid"] = {"string": f"GPU-{number}"}
    reported = report(4, dead=range(4))
    node = node_manifest("a", 0, topology=bridged_pairs(4), annotations=reported)

    node = load(node, slice_of("a", devices)).index.nodes["a"]

    assert [each.card for each in node.dra.layout.devices] == [2, 0, 3, 1]
    assert (node.gpus, node.unhealthy_gpus, node.can_share, node.error) == (4, 0, False, "")


@pytest.mark.parametrize(("faulty", "expected"), [([0], Refusal.GPU_UNSAFE), ([], None)])
@pytest.mark.parametrize(
    ("objects", "asked"),
    [
        ([SHAREABLE, *HALF_USED], exactly(memory="1Gi")),
        ([CARD, *HALVED], of_profile("3g.20gb")),
        ([slice_of("a", [dra.partition("3g.20gb")])], of_profile("3g.20gb")),
    ],
)
def test_no_claim_gets_a_part_of_a_faulty_card(load, objects, asked, faulty, expected):
    reported = {
        k: v.replace("GPU-", "GPU-a-") for k, v in report(1, dead=[0], faulty=faulty).items()
    }
    node = node_manifest("a", 0, annotations=reported)

    state = load(node, *objects, claim("c", asked), claiming("p", claim="c"))

    assert refusal(state, "p") is expected


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([claim("used", exactly(None))], Refusal.NOT_LINKED),
        (running("gpu-1", "gpu-2"), NONE),
        (running("gpu-2", "gpu-3"), None),
    ],
    ids=["all", "shared and unlinked", "shared and linked"],
)
def test_a_required_link_holds_for_cards_that_berth_does_not_pick(load, objects, expected):
    node = (node_manifest("a", 0, topology=bridged_pairs(4)), resource_slice("a", 4))

    state = load(*node, *objects, claiming("p", claim="used", nvlink="required"))

    assert refusal(state, "p") is expected


def test_a_shareable_card_elsewhere_does_not_keep_berth_from_picking(load):
    node = (node_manifest("a", 0, topology=bridged_pairs(4)), resource_slice("a", 4))
    pod = (claim("c", exactly(2)), claiming("p", claim="c", nvlink="required"))

    state = load(*node, slice_of("z", [dra.shareable(node="z")]), *running("gpu-0"), *pod)

    assert refusal(state, "p") is None


def test_a_share_is_not_mixed_with_a_claim(load):
    pod = claiming("p", claim="c", annotations=share(0.5))

    state = load(node_manifest("a", 0), TWO, claim("c", exactly()), pod)

    assert "cannot be mixed with a claim" in state.store.pods["p"].error


def test_a_claim_that_is_not_there_is_awaited_and_a_kind_that_is_not_is_named(load):
    pod, node = claiming("p", claim="absent"), node_manifest("a")

    awaits = load(node, pod, claim("other", exactly())).store.pods["p"].gang.blocked_by

    assert (
        awaits.text
        == "the pod's resource claims are not known yet: ResourceClaim absent is not there"
    )
    assert "are not counted" in load(node, pod).store.pods["p"].warning


@pytest.mark.parametrize(
    ("asked", "is_evaluated"),
    [(A100, True), (exactly(where="isURL(device.driver)"), False), (exactly(1, "nic"), False)],
)
def test_only_what_berth_cannot_evaluate_restricts_evictions(load, asked, is_evaluated):
    state = load(node_manifest("a", 0), MIXED, claim("c", asked), claiming("p", claim="c"))

    assert bool(state.store.pods["p"].unevaluated) is not is_evaluated
