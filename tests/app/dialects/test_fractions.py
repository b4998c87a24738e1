import pytest

from app.dialects.core.pods import PodReader
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import PodObject
from app.dialects.gpus.holder_pods import binding_annotations, holder_pod_manifest
from app.settings import Settings
from app.simulate.builders import pod_manifest
from extender.model.gpus import GpuShare
from extender.model.sharing import as_wired_on
from extender.state.actions import Binding, GpuShareAssignment
from tests.support.builders import a_node, a_pod, read_pod

FRACTION, MEMORY = "gpu-fraction", "gpu-memory"
DEVICES, CONTAINER = "gpu-fraction-num-devices", "gpu-fraction-container-name"


def asking(gpus=0, **details):
    return lambda annotations: a_pod(gpus=gpus, annotations=annotations, **details)


@pytest.mark.parametrize("text", ["0.5", ".5", "500m", " 0.50\n", "5e-1", "+0.5"])
def test_spellings_of_a_half(text):
    assert asking()({FRACTION: text}).shape.share == GpuShare(millionths=500_000)


@pytest.mark.parametrize(
    "text", ["8192", " 8192 ", "8Gi", "8192Mi", "8GiB", "8 Gi", "8gi", "8.0Gi"]
)
def test_spellings_of_a_size(text):
    assert asking()({MEMORY: text, DEVICES: " 2"}).shape.share == GpuShare(
        mebibytes=8192, gpu_count=2
    )


def test_a_decimal_unit_is_as_in_kubernetes():
    assert asking()({MEMORY: "8G"}).shape.share.mebibytes == 7630


BAD = [
    *(
        (FRACTION, text, "such as 0.5")
        for text in ("0", "NaN", "inf", "", "-0.5", "50%", "1/2", "0,5", "1e-9")
    ),
    *((FRACTION, text, "1 at most") for text in ("1.5", "50", "500M", "8Gi")),
    *(
        (MEMORY, text, "such as 8Gi")
        for text in ("0", "", "0.5", "8GB", "8m", "8g", "8589934592", "1e3", "²")
    ),
    *((DEVICES, text, "a whole number") for text in ("0", "1.5", "33", "two")),
    *((CONTAINER, text, "just one of main") for text in ("other", "main,main", "")),
]


@pytest.mark.parametrize(("key", "text", "advice"), BAD)
def test_a_bad_value_is_named_with_the_right_form(key, text, advice):
    error = asking()({MEMORY if key == MEMORY else FRACTION: "1", key: text}).error

    assert error.startswith(f"annotation {key} is {text!r}; ")
    assert advice in error


MIG = {"limits": {"nvidia.com/mig-1g.5gb": "2"}}
CLASHES = {
    "both": (asking(), {FRACTION: ".5", MEMORY: "1"}, "exclude each other"),
    "a whole GPU": (asking(1), {FRACTION: ".5"}, "gpu-fraction cannot be mixed"),
    "a slice": (asking(**MIG), {MEMORY: "1"}, "gpu-memory cannot be mixed"),
    "devices alone": (asking(), {DEVICES: "2"}, "num-devices needs gpu-fraction or gpu-memory"),
    "linked slices": (asking(**MIG), {"berth.dev/nvlink": "required"}, "have no links"),
    "one zone": (asking(), {FRACTION: ".5", "berth.dev/numa": "required"}, "cannot align"),
}


@pytest.mark.parametrize(("make", "annotations", "words"), CLASHES.values(), ids=CLASHES.keys())
def test_what_cannot_go_together(make, annotations, words):
    assert words in make(annotations).error


def bound_with_records(annotations, **edits):
    pod = asking()(annotations)
    shares = tuple(
        GpuShareAssignment(n, f"h{n}", f"GPU-{n}", f"kind=GPU-{n}", 24576, True)
        for n in range(pod.shape.share.gpu_count)
    )
    records = binding_annotations(
        Binding(as_wired_on(pod, a_node()), "node", (1 << len(shares)) - 1, shares=shares),
        "kube-system",
    )
    return (
        pod,
        records,
        read_pod(
            pod_manifest("pod", 0, annotations=annotations | records | edits, nodeName="node")
        ),
    )


@pytest.mark.parametrize(
    "asked", [{FRACTION: "0.333333"}, {MEMORY: "6Gi", DEVICES: "2", "mps": "true"}]
)
def test_a_bound_sharer_counts_as_it_was_bound_whatever_it_asks_for_since(asked):
    pod, _, bound = bound_with_records(asked, **{FRACTION: "0.001", DEVICES: "x"})

    assert (bound.shape, bound.error) == (pod.shape, "")
    assert bound.holder_pod_names == ("h0", "h1")[: pod.shape.share.gpu_count]


def test_with_sharing_off_a_sharer_is_refused_so_that_nothing_is_evicted_for_it():
    sharer = convert(pod_manifest("p", 0, annotations={"gpu-fraction": "0.5"}), PodObject)

    assert "the setting sharing is off" in PodReader(Settings(sharing=False)).read(sharer).error


def test_the_records_of_a_binding():
    assert bound_with_records({MEMORY: "6Gi", DEVICES: "2", "mps": "true"})[1] == {
        "berth.dev/admission": "preemptible",
        "berth.dev/gpus": "0,1",
        "berth.dev/gpu-uuids": "GPU-0,GPU-1",
        "berth.dev/visible-devices": "kind=GPU-0,kind=GPU-1",
        "berth.dev/gpu-holders": "kube-system/h0,kube-system/h1",
        "berth.dev/gpu-share": "6144Mi",
        "berth.dev/gpu-portion": "0.25",
        "berth.dev/hami-memory": "6144m",
        "berth.dev/gpu-enforcement": "mps",
        "berth.dev/mps-threads": "25",
        "berth.dev/mps-memory": "0=6144M,1=6144M",
    }


def test_forged_records_count_for_nothing_and_are_blanked():
    pod = asking()({"berth.dev/gpu-holders": "kube-system/h0", "berth.dev/gpu-share": "1"})

    assert (pod.shape.share, pod.holder_pod_names) == (None, ())
    written = binding_annotations(Binding(pod, "node", 0), "kube-system")
    assert (written.pop("berth.dev/admission"), set(written.values())) == ("preemptible", {""})


def test_a_holder_pod_is_one_only_in_its_namespace_and_kais_sharers_are_not_counted_twice():
    def is_holder(**settings):
        return read_pod(
            holder_pod_manifest("berth-holder-1", a_node(), Settings(**settings))
        ).is_holder_pod

    assert (is_holder(), is_holder(holderNamespace="mine")) == (True, False)
    assert not asking(nodeName="node")({FRACTION: "0.5"}).shape.has_gpus


REQUEST, LIMIT = (f"nvidia.com/container.main.gpu-memory.{each}" for each in ("request", "limit"))


@pytest.mark.parametrize(
    ("asked", "mebibytes"),
    [
        ({REQUEST: "8Gi"}, 8192),
        ({LIMIT: "2Gi"}, 2048),
        ({REQUEST: "1Gi", LIMIT: "2Gi"}, 1024),
        ({REQUEST: "1Gi", MEMORY: "512"}, 512),
    ],
)
def test_kais_annotation_by_container_is_a_share(asked, mebibytes):
    pod = asking()(asked)

    assert (pod.shape.share, pod.error) == (GpuShare(mebibytes=mebibytes), "")


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({REQUEST: "8192"}, f"{REQUEST} is '8192'; use a size such as 8Gi"),
        ({REQUEST.replace("main", "other"): "1Gi"}, "name just one of main"),
        ({REQUEST: "1Gi", LIMIT.replace("main", "other"): "1Gi"}, "main and other each ask"),
    ],
)
def test_kais_annotation_by_container_can_be_wrong(asked, words):
    assert words in asking()(asked).error
