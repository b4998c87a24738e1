"""uvicorn, set up for the verbs and for the webhook."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import uvicorn
from fastapi import FastAPI

from app.errors import UserError

log = logging.getLogger(__name__)

_KEEP_ALIVE_SECONDS = 120
"""Longer than Go's 90, or a verb would now and then be sent down a connection being closed."""
_RENEWAL_SECONDS = 2


class Webhook(NamedTuple):
    host: str
    port: int
    certificates: Path
    """A folder with `tls.crt` and `tls.key`, as a TLS Secret is mounted."""


class Server(uvicorn.Server):
    """Whoever runs it handles the signals."""

    def __init__(self, api: FastAPI, tls: ssl.SSLContext | None = None) -> None:
        config = uvicorn.Config(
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
        config.load()
        config.ssl = tls
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class Certificate:
    """Follows its files, so that renewing it needs no restart."""

    def __init__(self, folder: Path) -> None:
        self._files = (folder / "tls.crt", folder / "tls.key")
        self._contents: list[bytes] = []
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            self._load()
        except OSError as error:
            raise UserError(f"cannot use tls.crt and tls.key in {folder}: {error}") from None

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            try:
                self._load()
            except OSError as error:
                log.warning("the certificate is not renewed", extra={"cause": str(error)})

    def _load(self) -> None:
        contents = [each.read_bytes() for each in self._files]
        if contents != self._contents:
            self._contents = contents
            # A pair that does not match would leave the context in use half changed.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                context.load_cert_chain(*self._files, password="")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {error.strerror}") from None
