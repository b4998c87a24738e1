"""`berth serve`: put the parts together on one event loop."""

import gc
import logging
import resource
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path

import uvicorn
import uvloop
from fastapi import FastAPI

from app.errors import UserError
from app.http.api import build_api
from app.loops.planning import plan_forever
from app.runtime import Runtime
from app.settings import Settings
from app.snapshot import SnapshotWorld

log = logging.getLogger(__name__)

_OPEN_FILES = 65536
"""Every gang member that waits in /bind keeps a connection."""
_KEEP_ALIVE_SECONDS = 120
"""Longer than Go's 90, or a verb would now and then be sent down a connection being closed."""


def serve(
    settings: Settings,
    host: str,
    port: int,
    *,
    kubeconfig: Path | None = None,
    snapshot: Path | None = None,
    make_api: Callable[[Runtime], FastAPI] = build_api,
) -> None:
    """Serve until SIGINT or SIGTERM. The kernels were compiled by importing this module."""
    _raise_file_limit()

    async def run() -> None:
        runtime = Runtime(settings)
        async with AsyncExitStack() as stack:
            if snapshot:
                runtime.world = SnapshotWorld(runtime, snapshot)
            else:
                # The client library takes seconds to import, and a snapshot does not need it.
                from app.kube.client import KubeClient
                from app.loops.cluster import ClusterWorld

                client = await stack.enter_async_context(KubeClient.connect(kubeconfig))
                runtime.world = ClusterWorld(runtime, client)
            stack.push_async_callback(runtime.close)
            listener = stack.enter_context(_listen(host, port))
            runtime.spawn(plan_forever(runtime))
            # Numba and the libraries leave many objects that full collections need not walk.
            gc.freeze()
            log.info("listening", extra={"host": host, "port": listener.getsockname()[1]})
            await _Server(make_api(runtime), runtime).serve([listener])

    uvloop.run(run())


class _Server(uvicorn.Server):
    def __init__(self, api: FastAPI, runtime: Runtime) -> None:
        super().__init__(
            uvicorn.Config(
                api,
                http="httptools",
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                backlog=8192,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=15,
            )
        )
        self._runtime = runtime

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Unlike uvicorn's, do not raise the signal again: being told to stop is a clean exit."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("shutting down")
        self._runtime.begin_stopping()
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {error.strerror}") from None


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
