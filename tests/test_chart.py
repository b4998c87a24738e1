import pytest
import yaml

from tests.commands import of_kind, render_chart, scheduler_config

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
