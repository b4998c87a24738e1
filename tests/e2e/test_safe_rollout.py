"""Shadow mode, the self-check, and who may have a pod bound."""

import ssl

import httpx
import pytest

from app.lab.control_plane.processes import LOOPBACK
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest, topo_matrix
from tests.support.builders import share
from tests.support.commands import scheduler_config
from tests.support.e2e.installation import total_in
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import write_certificate

DEFAULT = {"schedulerName": "default-scheduler"}


def test_a_shadow_says_what_it_would_do_and_sends_no_write(install):
    proxy = install.behind_proxy()
    pcie = node_manifest("pcie", 8, topology=topo_matrix(8), cpu="640")
    install.cluster.create_all(
        [pcie, node_manifest("linked", 4, topology=bridged_pairs(4), cpu="4")]
    )
    install.install_chart({}, shadow=True, schedulerNames=["default-scheduler"])
    install.start_berth()
    install.create(
        pod_manifest("pair", 2, nvlink="required", **DEFAULT),
        pod_manifest("six", 6, nvlink="required", **DEFAULT),
        pod_manifest("faulty", 99, nvlink="yes", **DEFAULT),
    )
    install.until_explained("faulty", "berth.dev/nvlink")

    install.start_scheduler()

    assert [node for node, _ in install.running("pair", "six")] == ["pcie", "pcie"]
    wait_for(lambda: install.metric("berth_shadow_decisions_total") == 2, "both opinions")
    for decision in ("other node", "wait"):
        assert install.metric("berth_shadow_decisions_total", decision=decision) == 1
    assert "berth_leader" not in install.http.get("/metrics").text
    assert "default-scheduler chose pcie" in install.http.get("/status").text
    scrape = install.http.get("/metrics").text
    withheld = total_in(scrape, "berth_writes_total", {"result": "withheld"})
    assert total_in(scrape, "berth_writes_total", {}) == withheld > 0
    assert not [path for path in proxy.requests if "/namespaces/" in path]


def test_the_self_check_finds_what_a_watch_dropped_and_repairs_it(install):
    def lose_deletions(line):
        return b"" if line.startswith(b'{"type":"DELETED"') else line

    install.behind_proxy().rewrite = lose_deletions
    install.start(node_manifest("n", 8), selfCheckSeconds=0.5)
    install.create(pod_manifest("old", 8))
    install.running("old")
    checks = {"resource": "pods", "result": "ok"}
    wait_for(lambda: install.metric("berth_self_checks_total", **checks) >= 2, "self-checks")
    assert install.metric("berth_drift_total") == 0

    install.delete("old", gracePeriodSeconds=0)
    install.create(pod_manifest("new", 8))

    install.running("new")
    assert install.metric("berth_self_checks_total", resource="pods", result="drift") == 1
    assert install.metric("berth_drift_total", resource="pods") == 1


def test_kube_scheduler_calls_over_mutual_tls_and_a_stranger_cannot(install, tmp_path):
    own, callers, strangers = (tmp_path / name for name in ("own", "callers", "strangers"))
    certificates = {folder: write_certificate(folder) for folder in (own, callers, strangers)}
    (own / "ca.crt").write_bytes(certificates[callers])
    (callers / "ca.crt").write_bytes(certificates[own])
    url, flags = f"https://{LOOPBACK}:{install.port}", [f"--tls-certs={own}"]
    install.create(node_manifest("n", 1))
    berth = install.lab.start_berth(
        install.port, None, None, [*flags, f"--status-port={install.status_port}"], wait=False
    )
    install.cleanup.callback(install.stop_berth, berth)
    berth.wait_until_ready(f"http://{LOOPBACK}:{install.status_port}/readyz")
    install.start_scheduler(scheduler_config(f"--url={url}", f"--tls-certs={callers}"))

    install.create(pod_manifest("p", 0, annotations=share(0.5)))

    install.running("p")
    context = ssl.create_default_context(cafile=own / "tls.crt")
    for _ in ("with no certificate", "with the stranger's"):
        with pytest.raises(httpx.TransportError):
            httpx.post(f"{url}/bind", json={}, verify=context, trust_env=False)
        context.load_cert_chain(strangers / "tls.crt", strangers / "tls.key")


def test_bind_takes_only_a_pending_pod_of_berths_by_its_name_and_uid(install):
    install.create(node_manifest("n", 8))
    install.start_berth()
    pods = (
        pod_manifest("ours"),
        pod_manifest("foreign", **DEFAULT),
        pod_manifest("bound", nodeName="n"),
    )
    ours, foreign, bound = (install.cluster.create(pod)["metadata"]["uid"] for pod in pods)
    wait_for(lambda: install.metric("berth_objects", kind="pod") == 3, "the pods to be seen")

    def bind(name, uid, namespace="default"):
        body = {"PodName": name, "PodNamespace": namespace, "PodUID": uid, "Node": "n"}
        return install.http.post("/bind", json=body).json()["Error"]

    refusals = [bind("foreign", foreign), bind("foreign", ours), bind("ours", foreign)]
    refusals += [bind("ours", "made-up"), bind("ours", ours, "kube-system")]

    assert all(refusals), refusals
    assert install.bound() == {"bound": "n"}
    bind("bound", bound)
    assert install.metric("berth_writes_total", kind="binding") == 0
    assert (bind("ours", ours), install.bound()["ours"]) == ("", "n")
