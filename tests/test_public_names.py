"""Strings that users see and that are made from Python names, so that a rename would change them.

data/public-names.yaml lists them. The code may have more, but may not lose one.
"""

import json
from pathlib import Path

import pytest
import typer
import yaml
from msgspec.inspect import type_info

from app.cli.main import berth
from app.settings import Settings
from extender.diagnosis.gpu_summary import GpuSummary
from extender.diagnosis.result import ExternalCause, SchedulingStatus
from extender.index.allocations import AllocationState
from extender.memory import records as snapshot_format
from extender.model.colocation import LendingFigures, LendingReason
from extender.model.gpu_links import LinkClass
from extender.model.pod import PodPhase
from extender.model.refusal import Refusal
from extender.placement.scores import SCORES
from extender.state.journal import DecisionKind
from tests.support.in_process import InProcessBerth

PINNED = yaml.safe_load((Path(__file__).parent / "data" / "public-names.yaml").read_text())
A_NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "uid": "a"}}


def lowered(enum):
    return [each.name.lower() for each in enum]


def flags_by_command(command, name):
    flags = [flag for each in command.params for flag in each.opts]
    found = {f"command {name}": flags}
    for word, child in getattr(command, "commands", {}).items():
        found |= flags_by_command(child, f"{name} {word}")
    return found


def keys_of(schema, definitions, path=""):
    """Yield every key of a JSON schema, with dots between the levels."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for key, child in schema.get("properties", {}).items():
        yield path + key
        yield from keys_of(child, definitions, f"{path}{key}.")
    inner = [*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")]
    for child in inner:
        if isinstance(child, dict):
            yield from keys_of(child, definitions, path)


def saved_fields(record):
    return [each.encode_name for each in type_info(record).fields]


def names_in_use(path):
    server = InProcessBerth(path, A_NODE)
    openapi, settings = server.get("/openapi.json"), Settings.model_json_schema()
    metrics = server.request("/metrics").text.splitlines()
    records = [each for name, each in vars(snapshot_format).items() if name.startswith("Saved")]
    return {
        "refusals": [each.label for each in Refusal],
        "other causes": [each.value for each in ExternalCause],
        "scores": [each.__name__ for scores in SCORES.values() for each in scores],
        "hold states": lowered(AllocationState),
        "pod phases": lowered(PodPhase),
        "pod statuses": [each.value for each in SchedulingStatus],
        "link classes": lowered(LinkClass),
        "decisions": [each.value for each in DecisionKind],
        "lending reasons": [each.label for each in LendingReason],
        "lending figures": list(LendingFigures._fields),
        "gpu totals": list(GpuSummary._fields),
        "metrics": [line.split()[2] for line in metrics if line.startswith("# TYPE berth_")],
        "settings": list(keys_of(settings, settings["$defs"])),
        "routes": list(openapi["paths"]),
        "snapshot memory": saved_fields(snapshot_format.Memory),
        "snapshot records": [field for each in records for field in saved_fields(each)],
        "snapshot guards": list(json.loads(server.request("/snapshot").text)["memory"]["guards"]),
        **flags_by_command(typer.main.get_command(berth), "berth"),
        **{
            f"schema {name}": [*schema.get("properties", ()), *schema.get("enum", ())]
            for name, schema in openapi["components"]["schemas"].items()
        },
    }


@pytest.fixture(scope="module")
def in_use(tmp_path_factory):
    return names_in_use(tmp_path_factory.mktemp("names") / "cluster.json")


@pytest.mark.parametrize("group", PINNED)
def test_no_public_name_is_lost(in_use, group):
    assert set(PINNED[group]) - set(in_use[group]) == set()
