"""Traces as people save them."""

import pytest

from app.errors import UserError
from app.simulate.pack.trace import TraceNode, TracePod, TraceRequest, read_nodes, read_pods

HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
PODS = HEADER + "a,4000,1024,1,460,T4|A10\nb,8000,0,2,1000,\n"
TASKS = [
    TracePod("a", TraceRequest(4000, 1024, 1, 460, ("A10", "T4"))),
    TracePod("b", TraceRequest(8000, 0, 2, 1000)),
]

SAME = {
    "plain": PODS.encode(),
    "BOM and CRLF": PODS.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": PODS.replace(",", "\t").encode("utf-16"),
    "semicolons": PODS.replace(",", ";").encode(),
    "Excel's first line": f"sep=;\n{PODS.replace(',', ';')}".encode(),
    "other case": PODS.replace(HEADER, HEADER.upper().replace("_", " ")).encode(),
    "blank rows": f"\n{PODS}".replace("\n", "\n\n,,,,,\n").encode(),
    "spaces and quotes": PODS.replace(",", ", ").replace("T4|A10", '"t4, a10"').encode(),
    "decimals": PODS.replace("4000", "4000.0").encode(),
    "more columns": PODS.replace("\n", ",qos\n").encode(),
    "two files joined": PODS.replace("\nb,", f"\n{HEADER}b,").encode(),
}

REFUSED = {
    "thousands or decimals": (PODS.replace("4000", "4.000"), "row 2: cpu_milli is '4.000'"),
    "rounded by a spreadsheet": (PODS.replace("1024", "1.02E+03"), "row 2: memory_mib is '1.02E"),
    "a unit": (PODS.replace("1024", "1Gi"), "row 2: memory_mib is '1Gi'"),
    "negative": (PODS.replace("8000", "-8000"), "row 3: cpu_milli is '-8000'"),
    "a short row": (PODS + "\nc,1,1\n", "row 5: num_gpu is empty"),
    "a long row": (PODS + "c,1,1,1,1,,9\n", "row 4: it has 7 cells, but the header has 6"),
    "a name twice": (PODS.replace("\nb,", "\na,"), "row 3: name 'a' is also in row 2"),
    "a column twice": (PODS.replace("gpu_spec", "GPU_MILLI"), "row 1: the column gpu_milli"),
    "a column misspelt": (PODS.replace("gpu_spec", "gpu_specs"), "row 1: .* is it gpu_spec"),
    "a column missing": (PODS.replace("num_gpu", "gpus"), "row 1: the header lacks num_gpu"),
    "parts of two GPUs": (PODS.replace("2,1000", "2,500"), "row 3: .* must take them whole"),
    "a part of no GPU": (PODS.replace("1,460", "0,460"), "row 2: .* both or neither"),
    "an open quote": (PODS.replace("T4|A10", '"T4'), "row 2: .*quot"),
    "a row of totals": (PODS + "Total,12000,1024,3,1460,\n", "row 4: 'Total' looks like a row of"),
    "only a header": (HEADER, "has no rows"),
    "empty": ("", "has no header"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME.keys())
def test_the_way_a_file_was_saved_does_not_matter(tmp_path, content):
    (path := tmp_path / "pods.csv").write_bytes(content)

    assert read_pods(path) == TASKS


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED.keys())
def test_an_ambiguous_file_is_refused_with_its_row_and_cause(tmp_path, text, cause):
    (path := tmp_path / "pods.csv").write_text(text)

    with pytest.raises(UserError, match=f"pods.csv.* {cause}"):
        read_pods(path)


def test_nodes_need_no_model(tmp_path):
    (path := tmp_path / "nodes.csv").write_text("gpu,sn,memory_mib,cpu_milli\n8,node,2,1\n")

    assert read_nodes(path) == [TraceNode("node", 1, 2, 8, "")]


NODES = "sn,cpu_milli,memory_mib,gpu\na,1000,10,4\nb,3000,20,4\n"


@pytest.mark.parametrize(
    "row", ["Total,4000,30,8", "total,4000,30,8", "Summe,4000,30,8", "Grand Total:,9000,,80"]
)
def test_a_row_of_totals_is_no_node(tmp_path, row):
    (path := tmp_path / "nodes.csv").write_text(NODES + row)

    with pytest.raises(UserError, match=r"row 4: .* looks like a row of totals"):
        read_nodes(path)


@pytest.mark.parametrize("row", ["twice-as-large,4000,30,8", "total,1000,10,4", "GPU_3,1000,10,4"])
def test_a_node_may_resemble_a_row_of_totals(tmp_path, row):
    (path := tmp_path / "nodes.csv").write_text(NODES + row)

    assert len(read_nodes(path)) == 3
