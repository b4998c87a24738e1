"""uvicorn, set up for the verbs and for the webhook."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from app.errors import UserError
from app.registration import CertificateConfig

_KEEP_ALIVE_SECONDS = 120
"""Longer than Go's 90, or a verb would now and then be sent down a connection being closed."""


class WebhookOptions(NamedTuple):
    """Where the admission webhook listens, and with which certificate."""

    host: str
    port: int
    certificates: Path
    """A folder with `tls.crt` and `tls.key`, as a TLS Secret is mounted."""
    own_certificate: CertificateConfig | None = None
    """If given, Berth makes the certificate and fills that folder itself."""


class Server(uvicorn.Server):
    """A uvicorn server whose `api` may be replaced while it runs. Its owner handles the signals."""

    api: ASGIApp

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            await self.api(scope, receive, send)

        config = uvicorn.Config(
            answer,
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
        config.load()
        config.ssl = tls
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {error.strerror}") from None
