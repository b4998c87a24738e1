"""`berth explain`, `status` and `snapshot`, as a user with only the chart's rights for readers."""

import json
import re
import subprocess

import yaml
from prometheus_client.parser import text_string_to_metric_families

from app.errors import UserError
from app.registration import TOKEN_HEADER
from app.simulate.builders import node_manifest, pod_manifest, policy_manifest, queue_manifest
from tests.support.commands import of_kind, render_chart
from tests.support.e2e.chart import token_of
from tests.support.e2e.operators import template_of
from tests.support.e2e.queues import QUEUE, install_queues, pod_in
from tests.support.e2e.status_access import FOR_BERTH, PROXIED, READER, account, publish_service
from tests.support.e2e.waiting import wait_for
from tests.support.in_process import run_command
from tests.support.telemetry import rule
from tests.support.workloads import an_object


def until_it_says(words, *arguments):
    def said():
        try:
            return words in (text := run_command(*arguments)) and text
        except UserError:
            return None

    return wait_for(said, f"berth {arguments[:2]} to say {words!r}")


def test_from_a_dry_run_to_a_snapshot(install, prometheus, tmp_path):
    install_queues(install.cluster)
    install.create_temporary(queue_manifest("owner", 4), queue_manifest("guest"))
    telemetry = {"allowedMetrics": ["heat"]}
    install.start(node_manifest("a", 4), values={"status.readers": [READER]}, telemetry=telemetry)
    publish_service(install, "a")
    user = account(install, "user")
    token = {TOKEN_HEADER: token_of(install.cluster, "berth-status-reader", **FOR_BERTH)}
    assert install.cluster.http.post(f"{PROXIED}/bind", json={}, headers=token).status_code == 404

    claim = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    install.create(
        pod_in("guest", "loan", 4),
        pod_manifest("diskless", 0, volumes=claim),
        pod_manifest("huge", 8),
    )
    install.running("loan")
    until_it_says("create the PersistentVolumeClaim data", "explain", "diskless", user)
    huge = until_it_says("Insufficient nvidia.com/gpu", "explain", "pod/huge", user)
    assert "needs 8 GPUs on one node; the largest node has 4" in huge

    spec = {"parallelism": 2, "template": template_of(2, restartPolicy="Never")}
    job = an_object(
        "batch/v1",
        "Job",
        "train",
        spec,
        labels={QUEUE: "owner"},
        annotations={"berth.dev/gang-size": "2"},
    )
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    # Nothing would be evicted for it while Jobs are being listed for the first time.
    question = ("explain", "-f", tmp_path / "job.yaml", "--json", user)
    forecast = json.loads(until_it_says("2 pods would go to a", *question))
    assert [each["pod"] for each in forecast["victims"]] == ["default/loan"]
    assert install.metric("berth_evictions_total") == 0
    install.create_temporary(job)
    until_it_says("2 placed", "explain", "job/train", user)
    placed = json.loads(run_command("explain", "train", "--json", user))["where"]
    assert sorted(each["gpus"] for each in placed) == [each["gpus"] for each in forecast["where"]]
    assert forecast["victims"][0]["message"] in run_command("explain", "loan", user)

    install.event("huge", "Waiting")
    describe = [
        install.lab.binaries / "kubectl",
        f"--kubeconfig={install.lab.kubeconfig}",
        "describe",
        "pod",
        "huge",
    ]
    assert "the largest node has 4. To start it: " in subprocess.check_output(describe, text=True)

    run_command("snapshot", saved := tmp_path / "saved.json", user)
    for question in (
        ["explain", "train"],
        ["explain", "huge"],
        ["explain", "diskless"],
        ["explain", "loan"],
        ["status"],
    ):
        live, copy = (
            json.loads(run_command(*question, "--json", where))
            for where in (user, f"--snapshot={saved}")
        )
        assert copy | {"at": 0, "live": 0} == live | {"at": 0, "live": 0}

    check_monitoring(install, prometheus)
    install.berth.kill()
    install.start_berth()
    assert "evicted from a (Reclaimed): Queue guest" in run_command(
        "explain", "loan", f"--kubeconfig={install.lab.kubeconfig}"
    )


class Relay:
    def __init__(self, install):
        self._install = install

    def collect(self):
        return text_string_to_metric_families(self._install.http.get("/metrics").text)


def check_monitoring(install, prometheus):
    """The real Prometheus scrapes this Berth, and runs the chart's queries."""
    items = render_chart("--set=monitoring.dashboard.enabled=true,monitoring.alerts.enabled=true")
    [board] = (
        json.loads(i["data"]["berth.json"]) for i in items if "berth.json" in i.get("data", ())
    )
    alerts = {
        each["alert"]: each
        for each in of_kind(items, "PrometheusRule")["spec"]["groups"][0]["rules"]
    }
    panels = [(t["expr"], t["legendFormat"]) for panel in board["panels"] for t in panel["targets"]]
    install.create_temporary(
        policy_manifest("p", dontschedule=[rule("heat", ">", 1)]),
        queue_manifest("lost", parent="x"),
    )
    prometheus.exporter.live.append(relay := Relay(install))
    try:
        expected = {"BerthQueueNotReady", "BerthPolicyDegraded"}
        awaited = ["rate(berth_ready[1m])", *(alerts[name]["expr"] for name in expected)]
        at = time_of_a_scrape_with(prometheus, awaited)
        for query, words in panels + [(a["expr"], str(a["annotations"])) for a in alerts.values()]:
            query = query.replace("$__rate_interval", "1m").replace("$queue", ".*")
            prometheus.query(query, at)
            series = [
                each["metric"]
                for selector in re.findall(r"berth_\w+", query)
                for each in some(prometheus, selector, at)
            ]
            grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
            named = (
                grouped
                + re.findall(r"(\w+)(?:=~|!=|=)\"", query)
                + re.findall(r"{{ ?(?:\$labels\.)?(\w+) ?}}", words)
            )
            assert set(named) <= {"queue"} | {label for each in series for label in each}, query
            for label, value in re.findall(r'(\w+)="(.*?)"', query):
                assert value in {"failed", *(each.get(label) for each in series)}, query
        firing = {name for name, each in alerts.items() if prometheus.query(each["expr"], at)}
        assert firing - {"BerthSlow"} == expected
    finally:
        prometheus.exporter.live.remove(relay)


def time_of_a_scrape_with(prometheus, queries):
    """Wait for a scrape by which each query has a result, and return its time.

    On a busy machine a later scrape may time out, and that makes every series stale.
    """
    query = " and on () ".join(["timestamp(up)", *(f"({each})" for each in queries)])
    [found] = wait_for(lambda: prometheus.query(query), query)
    return float(found["value"][1])


def some(prometheus, name, at):
    found = prometheus.query(name, at)
    assert found, f"Berth exports no {name}"
    return found
