"""Choose how to reach Berth: through the API server, at an address, or over a snapshot."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import httpx

from app.cli.client import BerthClient, DirectClient, Target
from app.errors import UserError
from app.logs import text_handler
from app.settings import Settings, load_settings

if TYPE_CHECKING:
    from app.doctor.api import JsonApi


@asynccontextmanager
async def connect(where: Target) -> AsyncIterator[BerthClient]:
    """Open a client. A snapshot or a URL comes before the kubeconfig, which is always there."""
    if where.config and not where.snapshot:
        raise UserError("--config needs --snapshot: a running Berth has its own settings")
    if where.snapshot:
        async with DirectClient(*_over_a_file(where.snapshot, where.config)) as berth:
            yield berth
    elif where.url:
        url = where.url.rstrip("/").removesuffix("/ui")
        async with DirectClient(url if "://" in url else f"http://{url}") as berth:
            yield berth
    else:
        # The client library takes seconds to import.
        from app.cli.proxy_client import through_the_api_server

        async with through_the_api_server(where) as proxied:
            yield proxied


@asynccontextmanager
async def connect_to_api_server(
    kubeconfig: Path | None, context: str | None, options: str = "--kubeconfig"
) -> AsyncIterator["JsonApi"]:
    """Open a client of the API server itself. `options` are suggested if there is no cluster."""
    # The client library takes seconds to import.
    from app.doctor.api import JsonApi
    from app.kube.client import ApiError, KubeClient

    async with KubeClient.connect(kubeconfig, context, options) as client:
        try:
            yield JsonApi(client)
        except ApiError as error:
            raise UserError(str(error)) from None


def _over_a_file(path: Path, config: Path | None) -> tuple[str, httpx.AsyncBaseTransport]:
    """Load a snapshot, and return a transport to the same routes as a cluster's Berth has."""
    from app.snapshot.format import read_snapshot

    snapshot = read_snapshot(path)
    settings = load_settings(config) if config else snapshot.settings or Settings()
    from app.http.api import build_read_only_api
    from app.runtime.runtime import Runtime
    from app.snapshot.backend import SnapshotBackend

    handler = text_handler()
    # The errors of single objects are told to whoever asks about those.
    handler.addFilter(lambda record: not hasattr(record, "reason"))
    logging.basicConfig(handlers=[handler])
    runtime = Runtime(settings)
    runtime.backend = SnapshotBackend(runtime, snapshot)
    logging.disable(logging.WARNING)
    return "http://snapshot", httpx.ASGITransport(build_read_only_api(runtime))
