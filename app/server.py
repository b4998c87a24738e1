"""`berth serve`: put the parts together on one event loop."""

import asyncio
import gc
import logging
import resource
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import uvloop
from fastapi import FastAPI

from app.http.admission import build_webhook
from app.http.api import build_api, build_read_only_api
from app.http.servers import Certificate, Server, Webhook, listen
from app.loops.planning import plan_forever
from app.loops.polling import Poller
from app.loops.usage import Surveyor, UsageSource
from app.runtime import Runtime
from app.settings import Settings
from app.snapshot.format import Snapshot
from app.snapshot.world import SnapshotWorld
from app.telemetry.prometheus import Endpoint, Prometheus
from app.telemetry.sources import Sources
from app.telemetry.usage import PrometheusUsage

log = logging.getLogger(__name__)

_OPEN_FILES = 65536
"""Every gang member that waits in /bind keeps a connection."""


def serve(
    settings: Settings,
    host: str,
    port: int,
    *,
    kubeconfig: Path | None = None,
    snapshot: Path | Snapshot | None = None,
    read_only: tuple[str, int] | None = None,
    webhook: Webhook | None = None,
    prometheus: Endpoint | None = None,
    make_api: Callable[[Runtime], FastAPI] = build_api,
) -> None:
    """Serve until SIGINT or SIGTERM. The kernels were compiled by importing this module."""
    _raise_file_limit()
    certificate = Certificate(webhook.certificates) if webhook else None

    async def run() -> None:
        runtime = Runtime(settings)
        async with AsyncExitStack() as stack:
            queried, custom = None, None
            usage: UsageSource | None = None
            if prometheus:
                queried = Prometheus(prometheus, settings.telemetry.timeout_seconds)
                stack.push_async_callback(queried.close)
            if snapshot:
                runtime.world = SnapshotWorld(runtime, snapshot, as_it_was=not prometheus)
            else:
                # The client library takes seconds to import, and a snapshot does not need it.
                from app.kube.client import KubeClient
                from app.loops.cluster import ClusterWorld
                from app.telemetry.custom_metrics import CustomMetrics
                from app.telemetry.metrics_server import MetricsServer

                client = await stack.enter_async_context(KubeClient.connect(kubeconfig))
                runtime.world, custom = ClusterWorld(runtime, client), CustomMetrics(client)
                usage = MetricsServer(client)
            if queried and settings.colocation.source != "metrics-server":
                usage = PrometheusUsage(queried, settings.colocation)
            stack.push_async_callback(runtime.close)
            listener = stack.enter_context(listen(host, port))
            servers = {Server(make_api(runtime)): listener}
            if read_only:
                servers[Server(build_read_only_api(runtime))] = stack.enter_context(
                    listen(*read_only)
                )
            if webhook and certificate:
                server = Server(build_webhook(runtime), certificate.context)
                servers[server] = stack.enter_context(listen(webhook.host, webhook.port))
                runtime.spawn(certificate.follow())
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, _stop, runtime, [*servers])
            _start_loops(runtime, Sources(settings.telemetry, queried, custom), usage)
            # Numba and the libraries leave many objects that full collections need not walk.
            gc.freeze()
            log.info("listening", extra={"host": host, "port": listener.getsockname()[1]})
            await asyncio.gather(*(each.serve([own]) for each, own in servers.items()))

    uvloop.run(run())


def _start_loops(runtime: Runtime, sources: Sources, usage: UsageSource | None) -> None:
    if runtime.stands_still:
        return
    runtime.spawn(Poller(runtime, sources).run())
    if usage and (lending := runtime.engine.lending) and lending.terms.pools:
        runtime.spawn(Surveyor(runtime, lending, usage).run())
    runtime.spawn(plan_forever(runtime))


def _stop(runtime: Runtime, servers: list[Server]) -> None:
    """Being told to stop is a clean exit. Told twice, wait for nothing."""
    log.info("shutting down")
    runtime.begin_stopping()
    for server in servers:
        server.force_exit, server.should_exit = server.should_exit, True


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
