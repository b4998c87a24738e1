from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.dialects.core.nodes import read_node
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject
from app.dialects.gpus.topo_matrix import MatrixError, parse_matrix
from app.simulate.builders import H100, bridged_pairs, node_manifest, topo_matrix
from tests.support.builders import SAMPLE_MATRIX, a_node

SHARED = Path(__file__).parents[4] / "shared" / "data" / "topo"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data/topo is absent")
PASTES = {
    "as printed": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "tabs as spaces": lambda text: text.expandtabs(),
    "no-break spaces": lambda text: text.replace("\t", "\xa0 "),
    "indented": lambda text: "".join(f"    {line}" for line in text.splitlines(keepends=True)),
    "quoted": lambda text: "".join(f"> {line}" for line in text.splitlines(keepends=True)),
    "fenced, with its prompt": lambda text: f"```\nme@gpu1:~$ nvidia-smi topo -m\n{text}```",
    "on one line": lambda text: " ".join(text.split()),
    "escapes left in": lambda text: text.replace("\n", "\\n").replace("\t", "\\t"),
    "escape bytes lost": lambda text: text.replace("\x1b", ""),
    "fused cells": lambda text: text.replace("NODE\tNODE", "NODENODE"),
    "no legend": lambda text: text.partition("Legend")[0],
    "byte order mark": lambda text: "\ufeff" + text,
}
# GPUs, and pairs of them joined by NVLink.
REAL = {
    "a100-4gpu-one-bridge": (4, 1),
    "a100-8gpu-nvswitch-narrow": (8, 28),
    "k80-4gpu-node-indented": (4, 0),
    "nvswitch-8gpu-nv18-10nic-ansi": (8, 28),
    "pcie-4gpu-soc-mlx4": (4, 0),
    "pcie-7gpu-soc-ansi": (7, 0),
    "pcie-8gpu-4090-all-sys": (8, 0),
    "v100-8gpu-cube-mesh-mangled": (8, 16),
    "v100-8gpu-cube-mesh": (8, 16),
    "vm-4gpu-m60-soc": (4, 0),
}


def summary(topology):
    return topology.gpus, sum(score >= 100 for row in topology.pair_scores for score in row) // 2


@pytest.mark.parametrize("paste", PASTES.values(), ids=PASTES.keys())
def test_a_pasted_matrix_reads_the_same(paste):
    assert parse_matrix(paste(SAMPLE_MATRIX)).pair_scores == (
        (0, 220, 20),
        (220, 0, 50),
        (20, 50, 0),
    )


@needs_shared
@pytest.mark.parametrize("name", REAL)
def test_real_matrices_parse_however_they_are_pasted(name):
    text = (SHARED / f"{name}.txt").read_text()

    assert summary(parse_matrix(text)) == REAL[name]
    assert {parse_matrix(paste(text)) for paste in PASTES.values()} == {parse_matrix(text)}


@pytest.mark.parametrize("name", ["own", *(pytest.param(n, marks=needs_shared) for n in REAL)])
def test_a_matrix_cut_anywhere_before_its_last_gpu_cell_is_refused(name):
    text = SAMPLE_MATRIX if name == "own" else (SHARED / f"{name}.txt").read_text()
    last_row = text.index(f"GPU{parse_matrix(text).gpus - 1}", text.index("\n"))
    last_cell = text.index("X ", text.index(" ", last_row) if name == "own" else last_row)

    for length in range(last_cell):
        with pytest.raises(MatrixError):
            parse_matrix(text[:length])


@pytest.mark.parametrize("nics", ["NIC9NIC10 NIC11", "NIC9NIC10NIC11", "mlx5_0mlx5_bond_1 ib0"])
def test_fused_names_in_the_header_are_counted(nics):
    text = f"GPU0 GPU1{nics} CPU Affinity\nGPU0 X NV2 SYS SYS PIX 0-3\nGPU1 NV2 X SYS SYS SYS 0-3"

    assert parse_matrix(text).near_nics == (1, 1)


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        (topo_matrix(3, lambda *_: "PXB"), 240),
        (SAMPLE_MATRIX, 220),
        (topo_matrix(4, lambda *_: "PXB"), 220),
        ("GPU0 is the one that failed", 220),
    ],
    ids=["topo -mp", "the same again", "another machine's", "a remark"],
)
def test_only_a_matrix_of_its_pcie_paths_adds_to_a_matrix(then, expected):
    assert parse_matrix(f"{SAMPLE_MATRIX}\n{then}").pair_scores[0] == (0, expected, 20)


DAMAGED = {
    "empty": ("", "no header"),
    "header lost": (SAMPLE_MATRIX.partition("\n")[2], "no header"),
    "row lost": (SAMPLE_MATRIX.partition("GPU2\tNODE")[0], "cut off: 3 GPUs in the header, 2 rows"),
    "column lost": ("GPU0 GPU1\nGPU0 X PIX\nGPU1 PIX X\nGPU2 SYS SYS", "no column for GPU2"),
    "unknown cell": (SAMPLE_MATRIX.replace("NV2\tNODE", "NV2\tWIFI"), "2 of 4 cells, then 'WIFI'"),
    "not symmetric": (
        SAMPLE_MATRIX.replace("NV2", "NV1", 1),
        "GPU0 to GPU1 is NV1, but the reverse",
    ),
    "no diagonal": (SAMPLE_MATRIX.replace(" X ", "SYS", 1), "X in its own column"),
    "too large": (topo_matrix(33), "above the limit of 32"),
}


@pytest.mark.parametrize(("text", "cause"), DAMAGED.values(), ids=DAMAGED.keys())
def test_a_damaged_matrix_is_refused_with_the_cause(text, cause):
    with pytest.raises(MatrixError, match=cause):
        parse_matrix(text)


@given(st.lists(st.sampled_from(["GPU0", "GPU1", "X", "NV1", "SYS", "NIC0", "0-3", " ", "\n"])))
def test_any_text_gives_a_square_matrix_or_a_topology_error(words):
    with suppress(MatrixError):
        scores = parse_matrix("".join(words)).pair_scores
        assert all(len(row) == len(scores) for row in scores)


NODES = {
    "annotation": (a_node(gpus=4, topology=bridged_pairs(4)), (4, 2)),
    "NVSwitch product": (a_node(product=H100), (8, 28)),
    "A100 board": (a_node(product="NVIDIA-A100-SXM4-80GB"), (8, 28)),
    "H20 board": (a_node(product="NVIDIA-H20"), (8, 28)),
    "H20-3e board": (a_node(product="NVIDIA-H20-3e"), (8, 28)),
    "annotation beats product": (a_node(product=H100, topology=topo_matrix(8)), (8, 0)),
    "nothing known": (a_node(), None),
    "PCIe product": (a_node(product="NVIDIA-H100-PCIe"), None),
    "bridged product": (a_node(product="NVIDIA-H200-NVL"), None),
    "slice of a board": (a_node(gpus=2, product=H100), None),
    "MIG slices": (a_node(product=f"{H100}-MIG-1g.10gb", topology=bridged_pairs(8)), None),
    "replicas": (a_node(product=H100, labels={"nvidia.com/gpu.replicas": "2"}), None),
}


@pytest.mark.parametrize(("node", "expected"), NODES.values(), ids=NODES.keys())
def test_where_a_nodes_links_come_from(node, expected):
    assert (node.gpu_links and summary(node.gpu_links), node.error) == (expected, "")


@pytest.mark.parametrize(
    ("topology", "cause"), [("GPU0 GPU1", "cut off"), (topo_matrix(4), "shows 4 GPUs, but")]
)
def test_a_bad_annotation_leaves_the_node_usable_with_unknown_links(topology, cause):
    node = a_node(product=H100, topology=topology)

    assert (node.gpus, node.gpu_links) == (8, None)
    assert cause in node.error


@pytest.mark.parametrize(
    ("details", "expected"), [({"product": H100}, (7, 21)), ({"topology": bridged_pairs(8)}, None)]
)
def test_an_unhealthy_gpu_spoils_the_links_unless_all_are_alike(details, expected):
    manifest = node_manifest("node", 8, **details)
    manifest["status"]["allocatable"]["nvidia.com/gpu"] = "7"

    topology = read_node(convert(manifest, NodeObject)).gpu_links

    assert (topology and summary(topology)) == expected
