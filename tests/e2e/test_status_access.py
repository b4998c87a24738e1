"""Who gets an answer from the status port. Berth is a shadow here, and so may write nothing."""

import asyncio
import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
from cryptography import x509
from playwright.sync_api import expect

from app.cli.client import Target
from app.cli.connect import connect
from app.doctor.api import JsonApi
from app.doctor.installation import Installation
from app.doctor.permissions import check_permissions
from app.errors import UserError
from app.kube.client import KubeClient
from app.lab.control_plane.processes import LOOPBACK
from app.lab.control_plane.tunnel import publish_status
from app.registration import TOKEN_HEADER
from app.settings import Settings
from app.simulate.builders import node_manifest, pod_manifest
from tests.support.browser import chromium, needs_chromium, watched_page
from tests.support.commands import of_kind
from tests.support.e2e.chart import token_of
from tests.support.e2e.installation import LabInstallation, empty_cluster_on_exit
from tests.support.e2e.status_access import (
    FOR_BERTH,
    PROXIED,
    READER,
    account,
    bearer,
    publish_service,
)
from tests.support.e2e.waiting import wait_for
from tests.support.forks import ForkedBerth
from tests.support.in_process import run_command

CLUSTER_ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"


@pytest.fixture(scope="class")
def chart(lab):
    with ExitStack() as cleanup:
        empty_cluster_on_exit(cleanup, lab.cluster)
        install = LabInstallation(lab, cleanup)
        install.proxy = install.behind_proxy()
        install.create(node_manifest("a", 4), pod_manifest("secret-project", 8))
        subject = x509.load_pem_x509_certificate(lab.user_certificate.certificate).subject
        certified = {"kind": "User", "name": next(iter(subject)).value}
        install.install_chart({"status.readers": [READER, certified]}, shadow=True)
        install.start_berth()
        publish_service(install, "a")
        install.reader, install.stranger = account(install, "user"), account(install, "stranger")
        yield install


def directly(install, headers, path="/status", method="GET"):
    """Ask on the port itself. All of the lab is on loopback, so a header makes the call remote."""
    url = f"http://{LOOPBACK}:{install.status_port}{path}"
    headers = headers | {"X-Forwarded-For": "192.0.2.1"}
    return httpx.request(method, url, headers=headers, trust_env=False)


def reviews(install):
    return sum("tokenreviews" in path for path in install.proxy.requests)


def start_ui(install, folder):
    ui = ForkedBerth(["ui", "--no-browser", install.reader], folder / "ui.log")
    install.cleanup.callback(ui.kill)
    return ui, wait_for(lambda: re.search(r"http://\S+(?=/ui/)", ui.log.read_text()), "its URL")[0]


class TestWithTheChart:
    def test_readers_with_a_token_or_a_certificate_may_ask(self, chart, tmp_path):
        certified = f"--kubeconfig={chart.lab.write_certificate_kubeconfig()}"
        (manifest := tmp_path / "pod.json").write_text(json.dumps(pod_manifest("new")))

        for user in (chart.reader, certified):
            assert "secret-project" in run_command("status", user)
            assert "the largest node has 4" in run_command("explain", "secret-project", user)
            assert (
                json.loads(run_command("explain", "-f", manifest, "--json", user))["starts"]
                == "now"
            )
            run_command("snapshot", tmp_path / "saved.json", user)

    def test_a_stranger_is_told_how_to_become_a_reader(self, chart):
        with pytest.raises(UserError, match=r"may not look for Berth's Service.*status\.readers"):
            run_command("status", chart.stranger)
        with pytest.raises(UserError, match=r"forbidden.*status\.readers"):
            run_command("status", chart.stranger, "--service=kube-system/berth-status")

    def test_whoever_may_only_proxy_is_told_that_a_token_is_lacking(self, chart):
        user = account(chart, "proxier")
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role"}
        chart.create_temporary(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "RoleBinding",
                "metadata": {"name": "proxier", "namespace": "kube-system"},
                "roleRef": role | {"name": "berth-status-proxy"},
                "subjects": [READER | {"name": "proxier"}],
            }
        )

        with pytest.raises(UserError, match=r"Berth wants a token.*forbidden.*status\.readers"):
            run_command("status", user, "--service=kube-system/berth-status")

    def test_the_proxy_passes_on_berths_header_and_not_authorization(self, chart):
        token = token_of(chart.cluster, "berth-status-reader", **FOR_BERTH)

        refused = chart.cluster.http.get(f"{PROXIED}/status")

        assert (refused.status_code, "without a token" in refused.text) == (401, True)
        assert chart.cluster.http.get(f"{PROXIED}/status", headers={TOKEN_HEADER: token}).is_success

    def test_a_direct_call_needs_a_readers_token_with_berths_audience(self, chart):
        calls = {
            "none": ({}, 401),
            "made up": ({"Authorization": "Bearer nonsense"}, 401),
            "for the API server": (bearer(chart, "user", {}), 401),
            "for another audience": (bearer(chart, "user", {"audiences": ["vault"]}), 401),
            "the administrator's own": ({TOKEN_HEADER: chart.lab.token}, 401),
            "a stranger's": (bearer(chart, "stranger"), 403),
            "a reader's own": (bearer(chart, "user"), 200),
            "the reader account's": (bearer(chart), 200),
        }

        for name, (headers, status) in calls.items():
            reply = directly(chart, headers)
            assert reply.status_code == status, name
            assert bool(re.search("secret-project|kube-system", reply.text)) == (status == 200)

    def test_a_token_for_berth_is_no_good_at_the_api_server(self, chart):
        assert chart.cluster.http.get("/api", headers=bearer(chart)).status_code == 401

    def test_probes_and_metrics_need_no_token_and_loopback_needs_none_at_all(self, chart):
        for path in ("/healthz", "/readyz", "/metrics"):
            reply = directly(chart, {}, path)
            assert reply.is_success
            assert not re.search("secret-project|kube-system|default", reply.text)
        assert httpx.get(
            f"http://{LOOPBACK}:{chart.status_port}/status", trust_env=False
        ).is_success

    def test_verdicts_are_cached_and_a_review_that_fails_lets_nobody_in(self, chart):
        headers, before = bearer(chart), reviews(chart)

        for path in ("tokenreviews", "subjectaccessreviews"):
            chart.proxy.statuses[path] = 500
            refused = directly(chart, headers)
            chart.proxy.statuses.clear()
            assert refused.status_code == 503

        assert all(directly(chart, headers).is_success for _ in range(3))
        assert directly(chart, {TOKEN_HEADER: "x" * 8193}).status_code == 401
        assert reviews(chart) == before + 3

    def test_the_doctor_names_the_reviews_if_berth_may_not_send_them(self, chart):
        role, path = of_kind(chart.chart, "ClusterRole"), f"{CLUSTER_ROLES}/berth"
        rules = [each for each in role["rules"] if "reviews" not in each["resources"][0]]
        deployment = of_kind(chart.chart, "Deployment")
        own = "system:serviceaccount:kube-system:berth"
        installed = Installation(Settings(shadow=True), "kube-system", deployment, own)

        async def finding():
            async with KubeClient.connect(chart.lab.kubeconfig) as client:
                return await check_permissions(JsonApi(client), installed)

        chart.cluster.call("PATCH", path, {"rules": rules})
        try:
            lacking = "may not create tokenreviews.*, create subjectaccessreviews"
            wait_for(lambda: re.search(lacking, asyncio.run(finding()).message), "the finding")
        finally:
            chart.cluster.call("PATCH", path, {"rules": role["rules"]})
        wait_for(lambda: asyncio.run(finding()).verdict == "ok", "the rights to be back")

    def test_a_token_is_reused_and_renewed_before_it_expires(self, chart, monkeypatch):
        async def ask_twice():
            async with connect(Target(chart.lab.kubeconfig)) as berth:
                for _ in range(2):
                    await berth.request("/status", {})

        before = reviews(chart)
        asyncio.run(ask_twice())
        assert reviews(chart) == before + 1

        clock = iter(range(0, 10**6, 301))
        monkeypatch.setattr("app.cli.proxy_client.time", SimpleNamespace(time=lambda: next(clock)))
        asyncio.run(ask_twice())
        assert reviews(chart) == before + 3

    @needs_chromium
    def test_every_view_of_the_page_works_as_the_chart_serves_it(self, chart, tmp_path):
        _, url = start_ui(chart, tmp_path)
        views = {"overview": "secret-project", "jobs": "the largest node has 4", "nodes": "4 free"}
        views |= {"usage": "shadow mode stores nothing", "reservations": "There are no Reserv"}

        with chromium() as browser, watched_page(browser, url) as page:
            for view, text in views.items():
                page.goto(f"{url}/ui/#{view}")
                expect(page.get_by_role("main")).to_contain_text(text, use_inner_text=True)
            page.goto(f"{url}/ui/#jobs?explain=default/Pod/secret-project")
            expect(page.get_by_role("dialog")).to_contain_text("What would start it")
            expect(page.locator("#moment")).to_contain_text("Live")

    def test_berth_ui_serves_the_page_and_its_questions_and_nothing_else(self, chart, tmp_path):
        ui, url = start_ui(chart, tmp_path)

        with httpx.Client(base_url=url, trust_env=False, follow_redirects=True) as page:
            assert 'src="page.js"' in page.get("/").text
            assert "secret-project" in page.get("/status").text
            assert page.get("/status/nodes", params={"limit": 1}).json()["matching"] == 1
            assert page.get("/explain/default/secret-project").json()["state"] == "waiting"
            for path in ("/explain/default/absent", "/snapshot", "/explain/%2E%2E/snapshot"):
                assert page.get(path).status_code == 404
            assert page.post("/dry-run", json={}).status_code == 404
            assert page.get("/status", headers={"Host": "example.com"}).status_code == 400
        assert ui.stop() == 0
        with pytest.raises(UserError, match=r"status\.readers"):
            run_command("ui", "--no-browser", chart.stranger)


def test_a_berth_on_loopback_behind_a_service_of_ones_own_needs_no_reader_account(install):
    install.install_chart(
        {"status.enabled": False}, [f"--status-port={install.status_port}"], shadow=True
    )
    install.start_berth()
    publish_status(install.cluster, install.status_port)
    install.cleanup.callback(install.cluster.http.delete, PROXIED.removesuffix(":http/proxy"))

    assert json.loads(run_command("status", "--json", f"--kubeconfig={install.lab.kubeconfig}"))[
        "live"
    ]
