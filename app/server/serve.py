"""`berth serve`: opens the ports, and keeps a runtime behind them, on one event loop.

There are up to three listeners: the main port with the verbs, the read-only port, and the webhook.
They outlast a runtime. A replica that loses the Lease drops its runtime with all that it held, and
stands by with a new one, since another replica may have acted meanwhile.
"""

import asyncio
import gc
import logging
import resource
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from socket import socket

import uvloop
from fastapi import FastAPI
from starlette.types import ASGIApp

from app.http.access import ReadersOnly
from app.http.api import build_api, build_read_only_api
from app.http.forwarding import ForwardToLeader
from app.http.servers import Server, WebhookOptions, listen
from app.http.tls import ReloadingCertificate, TlsOptions, with_access_checks
from app.http.webhook.routes import build_webhook
from app.kube.leadership import LeaseName
from app.metrics_sources.prometheus import Endpoint
from app.runtime.runtime import Runtime
from app.server.wiring import Wiring
from app.settings import Settings
from app.snapshot.format import Snapshot

log = logging.getLogger(__name__)

_OPEN_FILES = 65536
"""Every gang member that waits in /bind keeps a connection."""

_Build = Callable[[Runtime], ASGIApp]


def serve(
    settings: Settings,
    host: str,
    port: int,
    *,
    kubeconfig: Path | None = None,
    snapshot: Path | Snapshot | None = None,
    read_only: tuple[str, int] | None = None,
    status_service: tuple[str, str] | None = None,
    webhook: WebhookOptions | None = None,
    prometheus: Endpoint | None = None,
    lease: LeaseName | None = None,
    trust: TlsOptions | None = None,
    make_api: Callable[[Runtime], FastAPI] = build_api,
) -> None:
    """Serve until SIGINT or SIGTERM. Importing this module has already compiled the kernels."""
    _raise_file_limit()
    trust, own_certificate = trust or TlsOptions(), webhook.own_certificate if webhook else None

    def main_api(runtime: Runtime) -> ASGIApp:
        api = make_api(runtime)
        return api if snapshot else with_access_checks(api, host, trust, runtime.reviewer)

    with ExitStack() as sockets:
        listeners = _Listeners(sockets)
        tls = ReloadingCertificate(trust.certificates, mutual=True) if trust.certificates else None
        port = listeners.add(host, port, main_api, tls)
        if read_only:
            listeners.add(*read_only, partial(_read_only_api, read_only[1]))
        if webhook:
            tls = ReloadingCertificate(webhook.certificates, awaited=bool(own_certificate))
            listeners.add(webhook.host, webhook.port, partial(build_webhook, own_certificate), tls)
        wiring = Wiring(
            settings, kubeconfig, snapshot, prometheus, lease, own_certificate, status_service
        )
        uvloop.run(listeners.serve(wiring, host, port))


def _read_only_api(port: int, runtime: Runtime) -> ASGIApp:
    api = ForwardToLeader(build_read_only_api(runtime), runtime.leadership, port)
    return ReadersOnly(api, runtime.reviewer)


class _Listeners:
    """The HTTP servers, each with the function that builds its routes for a runtime."""

    def __init__(self, sockets: ExitStack) -> None:
        self._sockets = sockets
        self._servers: list[tuple[Server, socket, _Build]] = []
        self._certificates: list[ReloadingCertificate] = []
        self._runtime: Runtime | None = None

    def add(
        self, host: str, port: int, build: _Build, tls: ReloadingCertificate | None = None
    ) -> int:
        """Open a port, and return its number."""
        listener = self._sockets.enter_context(listen(host, port))
        self._servers.append((Server(tls.context if tls else None), listener, build))
        if tls:
            self._certificates.append(tls)
        return int(listener.getsockname()[1])

    async def serve(self, wiring: Wiring, host: str, port: int) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        serving: asyncio.Task[None] | None = None
        while not (serving and serving.done()):
            async with wiring.running() as runtime:
                self._use(runtime)
                if serving is None:
                    serving = asyncio.create_task(self._listen())
                    log.info("listening", extra={"host": host, "port": port})
                deposed = runtime.spawn(runtime.leadership.until_deposed())
                await asyncio.wait([serving, deposed], return_when="FIRST_COMPLETED")
        serving.result()

    async def _listen(self) -> None:
        await asyncio.gather(*(each.serve([listener]) for each, listener, _ in self._servers))

    def _use(self, runtime: Runtime) -> None:
        """Put a new runtime behind every listener."""
        is_replacement, self._runtime = self._runtime is not None, runtime
        for server, _, build in self._servers:
            server.api = build(runtime)
        for certificate in self._certificates:
            runtime.spawn(certificate.follow())
        if self._servers[0][0].should_exit:
            runtime.begin_stopping()
        if is_replacement:
            gc.collect()

    def _stop(self) -> None:
        """Begin a clean exit. A second signal stops waiting for open requests."""
        log.info("shutting down")
        if self._runtime:
            self._runtime.begin_stopping()
        for server, _, _ in self._servers:
            server.force_exit, server.should_exit = server.should_exit, True


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
