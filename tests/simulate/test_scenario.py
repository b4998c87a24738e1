"""Scenarios and configurations as people write them."""

import pytest

from app.errors import UserError
from app.simulate.builders import queue_manifest
from app.simulate.day.scenario import EXAMPLE, read_scenario
from tests.support.scenarios import nodes, played, training, workload, written

TEXT = EXAMPLE.read_text()
SAME = {
    "BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "other case": TEXT.replace("perDay", "per_day").replace("\nnodes:", "\nNodes:").encode(),
    "also in queues and settings": TEXT.replace("quota:", "Quota:")
    .replace("{name:", "{NAME:")
    .replace("colocation:", "Colocation:")
    .replace("nodeSelector", "nodeselector")
    .encode(),
    "blank rows and markers": f"---\n{TEXT}\n---\n".replace("\n", "\n\n").encode(),
}
MISWRITTEN = {
    "a key twice": ("hours: 24", "hours: 24\nhours: 2", "row 4: the key hours appears twice"),
    "an unknown key": ("replicas: 40", "replica: 40", "row 27: .*replicas"),
    "a bad amount": ("memory: 384Gi", "memory: 384GB", "row 8: .*384GB"),
    "a bad choice": ("links: pairs", "links: nvlink", "row 7: .*'switch', 'pairs' or 'pcie'"),
    "another kind's key": ("perDay: 12,", "perDay: 12, low: 0,", "row 29: .*low does not apply"),
    "a bad quota": ("gpu: 56", "gpu: many", "row 16: .*quota of nvidia.com/gpu"),
    "an unknown key of a queue": ("{name: analytics}", "{name: a, qouta: 1}", "row 18: .*quota"),
    "a bad setting": ("enabled: true", "enabled: perhaps", "row 43: colocation.enabled"),
    "not YAML": ("seed: 1", "seed: [1", "line 3"),
}
UNPLAYABLE = {
    "no nodes": ({"nodes": []}, "has no nodes"),
    "no work": ({"workloads": []}, "nothing would run"),
    "no such queue": ({"workloads": [training(queue="x")]}, "train: there is no Queue x"),
    "no such data": ({"workloads": [training(data="x")]}, "data x, which is no dataset"),
    "too large": ({"workloads": [training(gpus=9)]}, "no node is large enough"),
    "no such node": ({"workloads": [training(nodeSelector={"a": "b"})]}, "selects no node"),
    "no rate": ({"workloads": [workload("etl", "batch")]}, "perDay is missing"),
    "too many copies": ({"datasets": [{"name": "set", "copies": 2}]}, "selects 1 node"),
    "no such parent": ({"queues": [{"name": "a", "parent": "x"}]}, "Queue a: .*x"),
    "a bad setting": ({"settings": {"evictons": {}}}, "evictions"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME.keys())
def test_the_way_a_file_was_saved_does_not_matter(tmp_path, content):
    (path := tmp_path / "day.yaml").write_bytes(content)

    assert read_scenario(path) == read_scenario(EXAMPLE)


@pytest.mark.parametrize(("old", "new", "cause"), MISWRITTEN.values(), ids=MISWRITTEN.keys())
def test_a_mistake_is_refused_with_its_row_and_cause(tmp_path, old, new, cause):
    (path := tmp_path / "day.yaml").write_text(TEXT.replace(old, new))

    with pytest.raises(UserError, match=f"day.yaml.*{cause}"):
        read_scenario(path)


@pytest.mark.parametrize(("keys", "cause"), UNPLAYABLE.values(), ids=UNPLAYABLE.keys())
def test_a_day_that_cannot_be_played_says_why(tmp_path, keys, cause):
    with pytest.raises(UserError, match=cause):
        played(tmp_path, **{"nodes": [nodes()], "workloads": [training()]} | keys)


@pytest.mark.parametrize(
    ("documents", "cause"),
    [
        ([{"kind": "Pod"}], "holds a Pod"),
        ([queue_manifest("a")] * 2, "Queue a: it appears twice"),
        ([{"evictons": {}}], "row 1: .*evictions"),
        ([{"queues": []}], "the form of a scenario"),
        ([], "is empty"),
    ],
)
def test_a_bad_config_is_named(tmp_path, documents, cause):
    config = written(tmp_path, "new.yaml", *documents)

    with pytest.raises(UserError, match=f"(?s)new.yaml.*{cause}"):
        played(tmp_path, configs=[config], nodes=[nodes()], workloads=[training()])
