"""Small scenarios for the simulator, and their results."""

import yaml
from typer.testing import CliRunner

from app.cli.main import berth
from app.simulate.day.compare import play_all
from app.simulate.day.scenario import read_scenario

GPU = "nvidia.com/gpu"
LENDING = {"colocation": {"enabled": True, "pools": [{"nodeSelector": {}}]}}


def nodes(count=1, gpus=8, name="node", **keys):
    return {"name": name, "count": count, "gpus": gpus, "cpu": 64, "memory": "256Gi"} | keys


def workload(name, kind, **keys):
    return {"name": name, "kind": kind, "cpu": 4, "memory": "4Gi"} | keys


def training(name="train", **keys):
    return workload(name, "training", **{"gpus": 2, "perDay": 240, "minutes": 30} | keys)


def written(folder, name, *documents):
    (path := folder / name).write_text(yaml.safe_dump_all(documents, sort_keys=False))
    return path


def played(folder, *, snapshot=None, configs=(), **keys):
    """Return each scheduler's results, by its name."""
    scenario = read_scenario(written(folder, "day.yaml", {"hours": 2} | keys))
    return {each["name"]: each for each in play_all(scenario, snapshot, configs)}


def simulate(*arguments):
    words = ["simulate", *map(str, arguments)]
    return CliRunner().invoke(berth, words, env={"COLUMNS": "140"}, catch_exceptions=False).stdout


def measure(results, key):
    return [each["measures"][key] for each in results.values()]
