import json
import subprocess

import pytest
import yaml

from app.dialects.gangs.grouper import Grouper
from app.lab.cluster import plural_of
from app.settings import Settings, WorkloadKind
from tests.commands import ROOT, of_kind, render_chart, scheduler_config

CHANGED = [
    "config.schedulerNames={gpu,batch}",
    "config.bindTimeoutSeconds=300",
    "config.ignoredResources={a/b}",
]


@pytest.mark.parametrize("values", [[], CHANGED], ids=["defaults", "changed"])
def test_the_chart_registers_berth_as_the_command_does(tmp_path, values):
    data = of_kind(render_chart(*(f"--set={value}" for value in values)), "ConfigMap")["data"]
    (tmp_path / "berth.yaml").write_text(data["berth.yaml"])

    printed = scheduler_config("--config", tmp_path / "berth.yaml")

    assert yaml.safe_load(data["scheduler.yaml"]) == printed


def rules_of(model):
    return {
        key: {word: value for word, value in rule.items() if word not in ("title", "default")}
        for key, rule in model.model_json_schema()["properties"].items()
    }


def test_the_charts_schema_follows_the_settings():
    schema = json.loads((ROOT / "manifests/values.schema.json").read_text())

    assert schema["properties"]["config"]["properties"] == rules_of(Settings)
    assert schema["$defs"]["WorkloadKind"]["properties"] == rules_of(WorkloadKind)


def test_the_chart_may_watch_every_kind_that_berth_reads():
    added = {"group": "example.com", "kind": "Run"}
    options = [f"--set=config.workloadKinds[0].{key}={value}" for key, value in added.items()]
    rules = of_kind(render_chart(*options), "ClusterRole")["rules"]

    watched = {
        (group, resource)
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        if group and rule["verbs"] == ["list", "watch"]
    }
    policies = {("berth.dev", "queues"), ("scheduling.run.ai", "queues")}
    policies.add(("policy", "poddisruptionbudgets"))
    assert watched == policies | {
        (kind.group, plural_of(kind.name)) for kind in Grouper([WorkloadKind(**added)]).kinds
    }


@pytest.mark.parametrize(
    "value", ["bindTimeoutSeconds=2m", "holdSecond=3", "schedulerNames={default-scheduler}"]
)
def test_the_chart_names_a_bad_setting(value):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        render_chart(f"--set=config.{value}")

    assert value.split("=")[0] in failure.value.stderr


@pytest.mark.parametrize(
    ("version", "options", "tag"),
    [
        ("v1.33.4-eks-abc123", [], "v1.33.4"),
        ("v1.33.4-gke.100", [], "v1.33.4"),
        ("v1.33.4-gke.100", ["--set=scheduler.image.tag=v1.33.1"], "v1.33.1"),
    ],
)
def test_the_schedulers_version_follows_the_clusters(version, options, tag):
    pod = of_kind(render_chart(*options, version=version), "Deployment")["spec"]["template"]["spec"]

    assert pod["containers"][1]["image"] == f"registry.k8s.io/kube-scheduler:{tag}"
    assert "schedulerName" not in pod
