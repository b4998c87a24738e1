"""A cluster for the benchmarks, and a Berth in it that has every feature on."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from app.certificates import issue
from app.dialects import names
from app.lab.bench import features
from app.lab.control_plane.api_client import Cluster, Json, collection_of
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.processes import LOOPBACK, Process, reserve_port, wait_for
from app.registration import webhook_config
from app.settings import Settings
from app.simulate.builders import pod_manifest

API_SERVER, ETCD = "API server", "etcd"

_SYNC_SECONDS = 600


class BenchCluster(NamedTuple):
    """A control plane with nodes, and what runs beside it in every measurement."""

    lab: Lab
    nodes: list[str]
    prometheus: str
    kubelets: Process | None = None

    @property
    def is_bare(self) -> bool:
        """Whether it does without kubelets and agents, and so Berth without its webhook."""
        return self.kubelets is None

    @property
    def processes(self) -> dict[str, Process]:
        """Its own processes that do work for each pod, by name."""
        own = {API_SERVER: self.lab.api_server, ETCD: self.lab.etcd}
        return own | ({"simulated nodes": self.kubelets} if self.kubelets else {})


class RunningBerth(NamedTuple):
    """A Berth that is ready, and the port of its verbs."""

    process: Process
    port: int

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"


@contextmanager
def running_berth(
    site: BenchCluster, settings: Json, flags: Sequence[str] = ()
) -> Iterator[RunningBerth]:
    """Run Berth. Unless the cluster is bare, its webhook is registered for as long."""
    lab, settings = site.lab, features.SETTINGS | settings
    with ExitStack() as stack:
        port, webhook_port = reserve_port(stack), reserve_port(stack)
        flags = [*flags, f"--prometheus-url={site.prometheus}"]
        if not site.is_bare:
            certificate, key = issue([LOOPBACK])
            (lab.folder / "tls.crt").write_bytes(certificate)
            (lab.folder / "tls.key").write_bytes(key)
            flags += [f"--webhook-certs={lab.folder}", f"--webhook-port={webhook_port}"]
        berth = RunningBerth(lab.start_berth(port, settings, flags=flags, wait=False), port)
        stack.callback(berth.process.kill)
        berth.process.wait_until_ready(f"{berth.url}/readyz", _SYNC_SECONDS)
        if not site.is_bare:
            url = f"https://{LOOPBACK}:{webhook_port}"
            hooks = webhook_config(url, certificate, Settings.model_validate(settings))
            lab.cluster.create(hooks)
            stack.callback(lab.cluster.delete, hooks)
            wait_for(lambda: _calls_the_webhook(lab.cluster), "the webhook", _SYNC_SECONDS)
        yield berth


def _calls_the_webhook(cluster: Cluster) -> bool:
    """Try a pod with an annotation that the webhook drops."""
    pod = pod_manifest("trial", annotations={names.GPUS: "7"})
    admitted = cluster.call("POST", collection_of(pod), pod, dryRun="All")
    return names.GPUS not in admitted["metadata"].get("annotations", {})
