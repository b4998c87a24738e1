"""What `helm template` makes of the chart, and that it agrees with the commands and settings."""

import json
import re
import subprocess

import pytest
import yaml

from app.certificates import issue
from app.dialects.core.storage import STORAGE_KINDS
from app.dialects.workloads.grouper import Grouper
from app.lab.control_plane.api_client import plural_of
from app.settings import WorkloadKind, chart_schema
from tests.support.commands import ROOT, berth, of_kind, render_chart, scheduler_config

CHANGED = [
    "config.schedulerNames={gpu,batch}",
    "config.bindTimeoutSeconds=300",
    "config.ignoredResources={a/b}",
]
TELEMETRY = "config.telemetry.trustedNamespaces={ops},config.telemetry.adoptPods=true"
REVIEWS = ("tokenreviews", "subjectaccessreviews")
COLOCATION = "config.colocation.enabled=true,config.colocation.pools[0].nodeSelector.pool=web"


@pytest.mark.parametrize("values", [[], CHANGED], ids=["defaults", "changed"])
def test_the_chart_registers_berth_as_the_command_does(tmp_path, values):
    data = of_kind(render_chart(*(f"--set={value}" for value in values)), "ConfigMap")["data"]
    (tmp_path / "berth.yaml").write_text(data["berth.yaml"])

    printed = scheduler_config("--config", tmp_path / "berth.yaml")

    assert yaml.safe_load(data["scheduler.yaml"]) == printed


@pytest.mark.parametrize(
    "values", [CHANGED[0], f"{TELEMETRY},{COLOCATION}"], ids=["names", "adopting"]
)
def test_the_chart_registers_the_webhook_as_the_command_does(tmp_path, values):
    (tmp_path / "ca.crt").write_bytes(issue(["berth"]).certificate)
    own = f"--set-file=webhook.caBundle={tmp_path}/ca.crt"
    items = render_chart(f"--set={values},webhook.secret=own", own)
    (tmp_path / "berth.yaml").write_text(of_kind(items, "ConfigMap")["data"]["berth.yaml"])
    options = [f"--ca={tmp_path}/ca.crt", f"--config={tmp_path}/berth.yaml"]

    printed = yaml.safe_load(berth("webhook-config", "--url=https://berth", *options).stdout)

    service = {"name": "berth-webhook", "namespace": "kube-system", "path": "/admit"}
    for each in printed["webhooks"]:
        assert each["clientConfig"].pop("url") == "https://berth/admit"
        each["clientConfig"]["service"] = service
    hooks = of_kind(items, "MutatingWebhookConfiguration")["webhooks"]
    assert {each["matchConditions"].pop()["name"] for each in hooks} == {"is-not-berth-itself"}
    assert hooks == printed["webhooks"]
    assert not re.search("secrets|mutatingwebhookconfigurations", json.dumps(items))


def test_every_rendering_is_the_same_and_holds_no_key():
    first, second = render_chart(), render_chart()

    assert first == second
    assert "data" not in of_kind(first, "Secret")
    assert "caBundle" not in json.dumps(of_kind(first, "MutatingWebhookConfiguration"))
    assert "/admit" not in json.dumps(of_kind(first, "MutatingWebhookConfiguration"))


def writes_of(items):
    return {
        resource
        for item in items
        if item["kind"].endswith("Role") and "status" not in item["metadata"]["name"]
        for rule in item["rules"]
        for resource in rule["resources"]
        if set(rule["verbs"]) - {"get", "list", "watch"} and resource not in REVIEWS
    }


@pytest.mark.parametrize(
    ("value", "lost"),
    [
        ("config.evictions=dry-run", {"pods/eviction"}),
        ("webhook.enabled=false", {"secrets", "mutatingwebhookconfigurations"}),
        ("agent.enabled=false", {"nodes"}),
    ],
)
def test_a_feature_that_is_off_takes_its_rights_along(value, lost):
    assert writes_of(render_chart()) - writes_of(render_chart(f"--set={value}")) == lost


def test_without_sharing_berth_may_create_no_pod():
    items = render_chart("--set=config.sharing=false")

    assert [each["kind"] for each in items if "holders" in each["metadata"]["name"]] == [
        "PodDisruptionBudget"
    ]


def test_a_shadow_is_one_container_that_may_write_nothing():
    values = "config.shadow=true,config.schedulerNames={default-scheduler},agent.enabled=false"

    items = render_chart(f"--set={values}")

    assert writes_of(items) == set()
    assert [each["roleRef"]["name"] for each in items if "roleRef" in each] == [
        "berth",
        "berth-status-proxy",
    ]
    [container] = of_kind(items, "Deployment")["spec"]["template"]["spec"]["containers"]
    assert "--shadow" in container["args"]


def test_two_replicas_have_a_budget_a_class_probes_and_a_monitor():
    items = render_chart("--set=monitoring.serviceMonitor.enabled=true")

    deployment, budget, monitor = (
        of_kind(items, kind)["spec"]
        for kind in ("Deployment", "PodDisruptionBudget", "ServiceMonitor")
    )
    pod, status = deployment["template"]["spec"], of_kind(items, "Service")
    assert (deployment["replicas"], budget["selector"]) == (2, deployment["selector"])
    assert pod["priorityClassName"] == of_kind(items, "PriorityClass")["metadata"]["name"]
    assert pod["securityContext"]["runAsNonRoot"]
    for container in pod["containers"]:
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert {"startupProbe", "livenessProbe", "readinessProbe"} <= container.keys()
    assert monitor["selector"]["matchLabels"].items() <= status["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == status["spec"]["ports"][0]["name"]


def test_the_agent_and_the_webhook_can_be_left_out():
    options = ["--set=agent.enabled=false,webhook.enabled=false"]
    options.append("--set=status.enabled=false")

    items = render_chart(*options)

    assert not {"DaemonSet", "Secret", "Service"} & {item["kind"] for item in items}
    assert not re.search("webhook|status-", json.dumps(of_kind(items, "Deployment")))
    assert not re.search("reviews|status-reader", json.dumps(items))


def test_a_network_policy_closes_the_read_only_port_and_no_other():
    peers = [{"namespaceSelector": {"matchLabels": {"team": "sre"}}}]

    items = render_chart(f"--set-json=status.allowFrom={json.dumps(peers)}")

    policy, pod = (of_kind(items, kind)["spec"] for kind in ("NetworkPolicy", "Deployment"))
    ports = {
        p["name"]: p["containerPort"] for p in pod["template"]["spec"]["containers"][0]["ports"]
    }
    assert policy["podSelector"] == pod["selector"]
    assert policy["ingress"] == [
        {"from": [*peers, {"podSelector": pod["selector"]}], "ports": [{"port": ports["status"]}]},
        {"ports": [{"port": 10259}, {"port": ports["webhook"]}]},
    ]


def test_the_charts_schema_is_what_the_settings_generate():
    schema = (ROOT / "manifests/values.schema.json").read_text()

    assert schema == chart_schema.with_settings(schema), chart_schema.__doc__


def test_the_chart_gives_berth_its_prometheus_and_lets_it_label_nodes_only_if_it_will():
    values = "prometheus.url=https://p:9090,prometheus.tokenSecret=t,prometheus.caSecret=c"
    plain, items = render_chart(), render_chart(f"--set={values},{TELEMETRY}")

    pod = of_kind(items, "Deployment")["spec"]["template"]["spec"]
    flags = dict(each.split("=") for each in pod["containers"][0]["args"][1:])
    mounts = {each["mountPath"]: each["name"] for each in pod["containers"][0]["volumeMounts"]}
    secrets = {each["name"]: each.get("secret", {}).get("secretName") for each in pod["volumes"]}
    files = [flags[f"--prometheus-{name}"].rpartition("/") for name in ("token-file", "ca")]
    assert flags["--prometheus-url"] == "https://p:9090"
    assert [(secrets[mounts[at]], key) for at, _, key in files] == [("t", "token"), ("c", "ca.crt")]
    rule = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["patch"]}
    assert [rule in of_kind(each, "ClusterRole")["rules"] for each in (plain, items)] == [
        False,
        True,
    ]
    with pytest.raises(subprocess.CalledProcessError) as failure:
        render_chart("--set=config.telemetry.gpuHealth.enabled=true")
    assert "set prometheus.url" in failure.value.stderr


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
    policies = {
        ("berth.dev", "queues"),
        ("berth.dev", "reservations"),
        ("scheduling.run.ai", "queues"),
    }
    policies |= {("policy", "poddisruptionbudgets"), ("resource.k8s.io", "resourceslices")}
    policies.add(("resource.k8s.io", "devicetaintrules"))
    policies.add(("topology.node.k8s.io", "noderesourcetopologies"))
    policies.add(("telemetry.intel.com", "taspolicies"))
    policies |= {("storage.k8s.io", kind.plural) for kind in STORAGE_KINDS if kind.api != "v1"}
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
        ("1.35.3", [], "v1.35.3"),
        ("v1.33.4-gke.100", ["--set=scheduler.image.tag=v1.33.1"], "v1.33.1"),
    ],
)
def test_the_schedulers_version_follows_the_clusters(version, options, tag):
    pod = of_kind(render_chart(*options, version=version), "Deployment")["spec"]["template"]["spec"]

    assert pod["containers"][1]["image"] == f"registry.k8s.io/kube-scheduler:{tag}"
    assert "schedulerName" not in pod
