"""Builds a `Runtime` with its backend, and starts its background tasks."""

import gc
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from app.kube.leadership import LeaseName, ShadowMode
from app.metrics_sources.idle_poller import IdlePoller
from app.metrics_sources.metric_poller import MetricPoller
from app.metrics_sources.prometheus import Endpoint, Prometheus
from app.metrics_sources.prometheus_usage import PrometheusUsage
from app.metrics_sources.sources import CustomMetricsSource, MetricSources
from app.metrics_sources.usage_poller import UsagePoller, UsageSource
from app.registration import STATUS_PORT_NAME, TOKEN_AUDIENCE, CertificateConfig
from app.runtime.runtime import Runtime
from app.server.cycle import run_cycles
from app.server.garbage import collect_survivors_rarely
from app.settings import Settings
from app.snapshot.backend import SnapshotBackend
from app.snapshot.format import Snapshot


@dataclass(frozen=True)
class Wiring:
    """What `berth serve` was told to connect to. It builds a new runtime after each lost Lease."""

    settings: Settings
    kubeconfig: Path | None
    snapshot: Path | Snapshot | None
    prometheus: Endpoint | None
    lease: LeaseName | None
    certificate: CertificateConfig | None
    status_service: tuple[str, str] | None
    """The namespace and name of the read-only port's Service."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Runtime]:
        """Build a runtime and start its tasks. Leaving the context cancels them."""
        settings = self.settings
        async with AsyncExitStack() as stack:
            prometheus = None
            if self.prometheus:
                prometheus = Prometheus(self.prometheus, settings.telemetry.timeout_seconds)
                stack.push_async_callback(prometheus.close)
            custom_metrics: CustomMetricsSource | None = None
            usage: UsageSource | None = None
            if self.snapshot:
                runtime = Runtime(settings)
                runtime.backend = SnapshotBackend(runtime, self.snapshot, restore=not prometheus)
                freeze_once()
            else:
                runtime, custom_metrics, usage = await self._connect(stack)
            if prometheus and settings.colocation.source != "metrics-server":
                usage = PrometheusUsage(prometheus, settings.colocation)
            stack.push_async_callback(runtime.close)
            if not runtime.clock_is_frozen:
                sources = MetricSources(settings.telemetry, prometheus, custom_metrics)
                runtime.spawn(MetricPoller(runtime, sources).run())
                if prometheus:
                    runtime.spawn(IdlePoller(runtime, prometheus).run())
                if usage and runtime.scheduler.colocation.has_pools:
                    runtime.spawn(UsagePoller(runtime, usage).run())
                runtime.spawn(run_cycles(runtime))
            yield runtime

    async def _connect(
        self, stack: AsyncExitStack
    ) -> tuple[Runtime, CustomMetricsSource, UsageSource]:
        """Start a runtime on a live cluster. Also return the cluster's own sources of metrics."""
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
        if self.lease:
            client.leadership = LeaseFollower(client, self.lease)
        elif self.settings.shadow:
            client.leadership = ShadowMode()
        runtime = Runtime(self.settings, client.leadership, is_live=True)
        if self.status_service:
            namespace, name = self.status_service
            target = f"{name}:{STATUS_PORT_NAME}"
            runtime.reviewer = Reviewer(client, TOKEN_AUDIENCE, namespace, target)
        home = self.lease.namespace if self.lease else self.settings.holder_namespace
        runtime.backend = backend = ClusterBackend(runtime, client, home)
        backend.start()
        stack.push_async_callback(backend.store_records)
        runtime.spawn(collect_survivors_rarely())
        if self.certificate:
            runtime.spawn(maintain_certificate(client, runtime.metrics, self.certificate))
        return runtime, CustomMetrics(client), MetricsServer(client)


@cache
def freeze_once() -> None:
    """Hide the many objects that Numba and the libraries leave from the garbage collector."""
    gc.freeze()
