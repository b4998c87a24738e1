"""Put a runtime together with its world and its loops."""

import gc
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from app.kube.leadership import LeaseName, ShadowMode
from app.metrics_sources.metric_poller import MetricPoller
from app.metrics_sources.prometheus import Endpoint, Prometheus
from app.metrics_sources.prometheus_usage import PrometheusUsage
from app.metrics_sources.sources import MetricSources
from app.metrics_sources.usage_poller import UsagePoller, UsageSource
from app.registration import STATUS_PORT_NAME, TOKEN_AUDIENCE, CertificateConfig
from app.runtime.runtime import Runtime
from app.server.cycle import run_cycles
from app.settings import Settings
from app.snapshot.backend import SnapshotBackend
from app.snapshot.format import Snapshot


@dataclass(frozen=True)
class Wiring:
    settings: Settings
    kubeconfig: Path | None
    snapshot: Path | Snapshot | None
    prometheus: Endpoint | None
    lease: LeaseName | None
    enrolment: CertificateConfig | None
    status_service: tuple[str, str] | None
    """Its namespace and name."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Runtime]:
        settings = self.settings
        async with AsyncExitStack() as stack:
            queried, custom = None, None
            usage: UsageSource | None = None
            if self.prometheus:
                queried = Prometheus(self.prometheus, settings.telemetry.timeout_seconds)
                stack.push_async_callback(queried.close)
            if self.snapshot:
                runtime = Runtime(settings)
                runtime.backend = SnapshotBackend(runtime, self.snapshot, restore=not queried)
                freeze_once()
            else:
                # The client library takes seconds to import, and a snapshot does not need it.
                from app.http.webhook.certificate import maintain_certificate
                from app.kube.client import KubeClient
                from app.kube.lease import LeaseFollower
                from app.kube.reviews import Reviewer
                from app.metrics_sources.custom_metrics import CustomMetrics
                from app.metrics_sources.metrics_server import MetricsServer
                from app.server.cluster import ClusterBackend

                freeze_once()
                client = await stack.enter_async_context(KubeClient.connect(self.kubeconfig))
                if self.lease or settings.shadow:
                    client.leadership = (
                        LeaseFollower(client, self.lease) if self.lease else ShadowMode()
                    )
                runtime = Runtime(settings)
                runtime.leadership = client.leadership
                if self.status_service:
                    namespace, name = self.status_service
                    target = f"{name}:{STATUS_PORT_NAME}"
                    runtime.reviewer = Reviewer(client, TOKEN_AUDIENCE, namespace, target)
                runtime.backend = ClusterBackend(runtime, client)
                custom, usage = CustomMetrics(client), MetricsServer(client)
                if self.enrolment:
                    runtime.spawn(maintain_certificate(client, runtime.metrics, self.enrolment))
            if queried and settings.colocation.source != "metrics-server":
                usage = PrometheusUsage(queried, settings.colocation)
            stack.push_async_callback(runtime.close)
            _start_loops(runtime, MetricSources(settings.telemetry, queried, custom), usage)
            yield runtime


@cache
def freeze_once() -> None:
    """Numba and the libraries leave many objects that full collections need not walk."""
    gc.freeze()


def _start_loops(runtime: Runtime, sources: MetricSources, usage: UsageSource | None) -> None:
    if runtime.clock_is_frozen:
        return
    runtime.spawn(MetricPoller(runtime, sources).run())
    if usage and (lending := runtime.engine.lending) and lending.config.pools:
        runtime.spawn(UsagePoller(runtime, lending, usage).run())
    runtime.spawn(run_cycles(runtime))
