import json
import re

import pytest

from app.errors import UserError
from app.simulate.builders import queue_manifest
from tests.support.scenarios import nodes, simulate, training, written


def test_pack_needs_no_arguments():
    assert re.search(r"Berth .* 9\d\.\d\d% .* 9\d\.\d\d%", simulate("pack"))


def test_pack_says_who_did_better_and_explains_its_terms():
    policies = ("--policy=fgd", "--policy=berth")
    text, found = simulate("pack", *policies), json.loads(simulate("pack", *policies, "--json"))

    fgd, own = (each["allocatedPercent"]["130"] for each in found["policies"].values())
    wins = text.partition("Berth did better than FGD at:")[2].partition("did worse")[0]
    assert f"GPUs allocated at 130% load: {own:.2f}%, against {fgd:.2f}% for FGD" in wins
    assert "FGD: fragmentation gradient descent" in text


def test_a_trace_says_where_berth_loses(tmp_path):
    """Berth lets the short jobs pass, so the large one waits longer than in the order of age."""
    rows = ["first,0,600,8,600", "large,1,600,8,36000", *(f"s{n},599,60,8,60" for n in range(3))]
    (jobs := tmp_path / "jobs.csv").write_text(
        "\n".join(["job,submit,duration,gpus,runtime", *rows])
    )
    given = (f"--jobs={jobs}", "--nodes=1", "--policy=berth", "--policy=fifo")

    table = simulate("trace", *given, "--html", page := tmp_path / "page.html")

    for text in (table, page.read_text()):
        wins, _, losses = text.partition("Berth did worse than strict FIFO (model) at:")
        assert "mean wait: " in wins
        assert "longest wait: " in losses
        assert "stops at one that does not fit" in text
        assert "EASY" not in text


def test_pack_writes_its_placements_and_json(tmp_path):
    machines, pods, out = (tmp_path / name for name in ("nodes.csv", "pods.csv", "out.csv"))
    machines.write_text("sn,cpu_milli,memory_mib,gpu\nnode,8000,8192,4\n")
    pods.write_text("name,cpu_milli,memory_mib,num_gpu,gpu_milli\npair,1000,1,2,1000\n")

    files = (f"--nodes={machines}", f"--pods={pods}", f"--placements={out}")
    found = json.loads(simulate("pack", *files, "--load=1.5", "--json"))["policies"]["berth"]

    assert out.read_text() == "pod,node,gpus,gpu_milli\npair,node,0|1,1000\npair,node,2|3,1000\n"
    assert found["allocatedPercent"] == {"100": 100, "150": 100}
    assert found["runs"][0]["refused"] == 1


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("@SUM(1)", "'@SUM(1)"),
        ("-1", "'-1"),
        ("a;+1", "a;'+1"),
        ("\x1b=1", "' =1"),
        ("a-b=c", "a-b=c"),
    ],
)
def test_a_name_in_the_placements_is_never_a_formula(tmp_path, name, cell):
    machines, pods, out = (tmp_path / name for name in ("nodes.csv", "pods.csv", "out.csv"))
    machines.write_text(f"sn,cpu_milli,memory_mib,gpu\n{name},8000,8192,1\n")
    pods.write_text(f"name,cpu_milli,memory_mib,num_gpu,gpu_milli\n{name},1000,1,1,1000\n")

    simulate("pack", f"--nodes={machines}", f"--pods={pods}", f"--placements={out}", "--load=1")

    assert out.read_text().splitlines()[1:] == [f"{cell},{cell},0,1000"]


def test_the_example_can_be_saved_and_played_as_a_table_json_and_a_page(tmp_path):
    (scenario := tmp_path / "day.yaml").write_text(simulate("day", "--example"))

    table = simulate("day", "--hours=1", "--html", page := tmp_path / "day.html")
    found = json.loads(simulate("day", "--hours=1", "--scenario", scenario, "--json"))

    figures = [f"{each['measures']['cpuPercent']:.1f}" for each in found["schedulers"]]
    for text in (table, html := page.read_text()):
        row = next(
            line for line in text.splitlines() if "CPU in use, %" in line and "svg" not in line
        )
        assert re.findall(r"\d+\.\d", row) == figures
        assert re.search(rf"CPU in use: {figures[0]}%, against|(- |<li>)CPU in use(?!:)", text)
        assert "over 80% of its CPU" in text
        assert not any(key in text for key in found["assumptions"])
    assert "kube-batch (model)" in html
    assert re.search(r"scheduler +kube-batch +Koordinator +tuned\n +Berth( +\(model\)){4}", table)
    assert html.count("<figure>") == 4
    assert not re.search(r"<script|src=|href=|url\(", html)


def test_names_stay_text(tmp_path):
    scenario = written(tmp_path, "day.yaml", {"nodes": [nodes()], "workloads": [training()]})
    config = written(tmp_path, "<b>[red]:zap:\x1b[2J.yaml", queue_manifest("a"))
    files = (f"--scenario={scenario}", f"--config={config}", f"--html={tmp_path}/day.html")

    table = simulate("day", "--hours=1", *files)

    assert "<b>[red]:zap:" in table
    assert "\x1b" not in table
    assert "<b>" not in (tmp_path / "day.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("pack --load 130", "such as 1.3 for 130%"),
        ("pack --nodes in.csv", "give both"),
        ("pack --policy all --placements out.csv", "takes one run"),
        ("pack --nodes in.csv --pods absent.csv --placements in.csv", "also an input"),
        ("day --html absent/day.html", "cannot write"),
        ("day --config a --config b --config c", "twice to compare two"),
    ],
)
def test_bad_arguments_are_refused_before_the_run(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("kept")

    with pytest.raises(UserError, match=cause):
        simulate(*arguments.split())

    assert [each.read_text() for each in tmp_path.iterdir()] == ["kept"]
