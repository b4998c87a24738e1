"""What each port answers to other machines. No socket is opened: the transport claims the peer."""

import asyncio

import httpx
import pytest

from app.http.access import PUBLIC_ROUTES, ReadersOnly
from app.http.api import build_api, build_read_only_api
from app.http.tls import TlsOptions, with_access_checks
from app.kube.reviews import Reviewer
from app.simulate.builders import node_manifest, pod_manifest, policy_manifest, queue_manifest
from tests.support.e2e.installation import total_in
from tests.support.in_process import InProcessBerth
from tests.support.manifest_cluster import QUEUE
from tests.support.telemetry import rule

REMOTE, POD_ADDRESS, LOCAL = "192.0.2.1", "192.0.2.2", "127.0.0.1"


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    pod = pod_manifest("secret-pod", 8, labels={QUEUE: "secret-queue"})
    pod["metadata"]["namespace"] = "secret-a"
    closed = [rule("secret_metric", ">")]
    policies = [policy_manifest("p", f"secret-{n}", dontschedule=closed) for n in "ab"]
    path = tmp_path_factory.mktemp("access") / "cluster.json"
    return InProcessBerth(path, node_manifest("n", 1), queue_manifest("q"), pod, *policies).runtime


def call(api, path, method="GET", peer=REMOTE, own=POD_ADDRESS, **options):
    transport = httpx.ASGITransport(api, client=(peer, 1))
    client = httpx.AsyncClient(transport=transport, base_url=f"http://{own}")
    return asyncio.run(client.request(method, path, **options))


def status_port(runtime):
    return ReadersOnly(build_read_only_api(runtime), None)


def main_port(runtime, insecure=False):
    return with_access_checks(build_api(runtime), "::", TlsOptions(insecure=insecure), None)


@pytest.mark.parametrize(
    ("peer", "own", "status"),
    [
        (LOCAL, LOCAL, 200),
        ("::ffff:127.0.0.1", "[::1]", 200),
        (REMOTE, POD_ADDRESS, 403),
        (REMOTE, LOCAL, 403),
        ("127.0.0.6", POD_ADDRESS, 403),
    ],
)
def test_a_caller_is_local_only_if_both_ends_are_loopback(runtime, peer, own, status):
    offer = {"Pod": pod_manifest("p"), "NodeNames": ["n"]}

    for api in (status_port(runtime), main_port(runtime)):
        assert call(api, "/status", peer=peer, own=own).status_code == status
    assert call(main_port(runtime), "/filter", "POST", peer, own, json=offer).status_code == status


def test_every_route_is_closed_to_other_machines_but_probes_and_metrics(runtime):
    paths = {*build_api(runtime).openapi()["paths"], "/", "/ui/", "/docs", "/openapi.json"}
    verbs = {"/filter", "/prioritize", "/preempt", "/bind"}

    for api, opened in [
        (status_port(runtime), set()),
        (main_port(runtime), set()),
        (main_port(runtime, insecure=True), verbs),
    ]:
        for method in ("GET", "POST"):
            replies = {path: call(api, path, method) for path in paths}
            passed = {path for path, reply in replies.items() if reply.status_code != 403}
            assert passed == {*PUBLIC_ROUTES, *opened}
            assert "--status-service" in replies["/snapshot"].text
            assert not [path for path, reply in replies.items() if "secret" in reply.text]


def test_policies_of_one_name_are_summed_in_the_metrics(runtime):
    text = call(status_port(runtime), "/metrics").text

    assert text.count("berth_telemetry_compliance{") == 1
    assert total_in(text, "berth_telemetry_compliance", {"policy": "p"}) == 2


def test_only_a_local_caller_is_told_why_berth_is_not_ready(runtime, monkeypatch):
    monkeypatch.setattr(
        runtime.backend, "not_ready_reason", lambda: "pods: secret-a/secret-pod is unreadable"
    )

    remote = call(status_port(runtime), "/readyz")
    local = call(status_port(runtime), "/readyz", peer=LOCAL, own=LOCAL)

    assert [(r.status_code, "secret" in r.text) for r in (remote, local)] == [
        (503, False),
        (503, True),
    ]


class AudienceUnawareServer:
    """Authenticates every token, allows everything, and counts the requests in flight."""

    in_flight = most_in_flight = 0

    async def request(self, method, path, body):
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await asyncio.sleep(0)
        self.in_flight -= 1
        return b'{"status": {"authenticated": true, "allowed": true, "user": {"username": "u"}}}'


def test_reviews_take_turns_and_must_confirm_the_audience():
    server = AudienceUnawareServer()
    reviewer = Reviewer(server, "audience", "berth", "berth-status:http")

    async def many():
        return await asyncio.gather(*(reviewer.denial(str(n), "get") for n in range(50)))

    assert {each.status for each in asyncio.run(many())} == {401}
    assert server.most_in_flight == 4
