"""A real Prometheus on loopback, which scrapes the lab's exporter."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx
import yaml

from app.lab.control_plane.api_client import Cluster, Json
from app.lab.control_plane.binaries import fetch
from app.lab.control_plane.processes import LOOPBACK, Process, reserve_port
from app.lab.fake_nodes.exporter import Exporter
from app.lab.fake_nodes.usage_exporter import UsageExporter


def prometheus_binary() -> Path:
    return fetch("prometheus", ["prometheus"]) / "prometheus"


class Monitoring:
    def __init__(self, folder: Path, cleanup: ExitStack, scrape_seconds: float) -> None:
        binary, address = prometheus_binary(), f"{LOOPBACK}:{reserve_port(cleanup)}"
        self.url = f"http://{address}"
        self.exporter = cleanup.enter_context(closing(Exporter()))
        self._http = cleanup.enter_context(httpx.Client(base_url=self.url, trust_env=False))
        job = {
            "job_name": "lab",
            "scrape_interval": f"{round(scrape_seconds * 1000)}ms",
            "honor_labels": True,
            "static_configs": [{"targets": [self.exporter.address]}],
        }
        (folder / "prometheus.yaml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
        options = [
            f"--config.file={folder / 'prometheus.yaml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={address}",
        ]
        self.process = Process([binary, *options], folder / "prometheus.log")
        cleanup.callback(self.process.kill)
        self.process.wait_until_ready(f"{self.url}/-/ready")

    @classmethod
    @contextmanager
    def running(cls, scrape_seconds: float = 0.5) -> Iterator["Monitoring"]:
        """Start Prometheus, which takes some seconds more to begin scraping: see `wait_for`."""
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="berth-prometheus-"))
            yield cls(Path(folder), cleanup, scrape_seconds)

    @contextmanager
    def metering(
        self, cluster: Cluster, exporter: Callable[[Cluster], UsageExporter] = UsageExporter
    ) -> Iterator[None]:
        with closing(exporter(cluster)) as meters:
            self.exporter.live.append(meters)
            try:
                yield
            finally:
                self.exporter.live.remove(meters)

    def query(self, query: str, at: float | None = None) -> list[Json]:
        """Return the result of a query, now or at a Unix time."""
        reply = self._http.get("/api/v1/query", params={"query": query, "time": at})
        return list(reply.json()["data"]["result"])

    def wait_for(self, query: str) -> None:
        """Wait until the query has a result."""
        self.process.wait_until(lambda: self.query(query), f"to have {query}")
