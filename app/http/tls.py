"""TLS for the listeners, and who may call the verbs: local callers, or those with a certificate."""

import asyncio
import logging
import ssl
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from starlette.types import ASGIApp, Receive, Scope, Send

from app.errors import UserError
from app.http.access import ReadersOnly, is_local, is_loopback
from app.http.wire import json_response

if TYPE_CHECKING:
    from app.kube.reviews import Reviewer

log = logging.getLogger(__name__)

_RELOAD_SECONDS, _AWAITING_SECONDS = 2, 0.1
_VERBS = ("/filter", "/prioritize", "/preempt", "/bind")
_REFUSAL = (
    "the verbs answer only on loopback; give berth serve --tls-certs for mutual TLS,"
    " or --insecure-verbs to let anyone who reaches the port bind pods"
)


class TlsOptions(NamedTuple):
    """How the main port tells who may call the verbs."""

    certificates: Path | None = None
    """A folder with `tls.crt`, `tls.key` and the `ca.crt` that signed the callers' own."""
    insecure: bool = False


class ReloadingCertificate:
    """A server's TLS context, which follows its files so that a renewal needs no restart."""

    def __init__(self, folder: Path, *, mutual: bool = False, awaited: bool = False) -> None:
        """`mutual` also demands a client certificate. `awaited` allows the files to come later."""
        names = ["tls.crt", "tls.key", "ca.crt"] if mutual else ["tls.crt", "tls.key"]
        self._files, self._mutual = [folder / name for name in names], mutual
        self._contents: list[bytes] = []
        # A context cannot forget an authority, so each handshake moves to the newest one.
        self.context = self._newest = self._new_context()
        self.context.sni_callback = lambda link, _name, _old: setattr(link, "context", self._newest)
        try:
            self._load()
        except OSError as error:
            if not awaited:
                words = f"{', '.join(names[:-1])} and {names[-1]}"
                raise UserError(f"cannot use {words} in {folder}: {error}") from None

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_RELOAD_SECONDS if self._contents else _AWAITING_SECONDS)
            try:
                self._load()
            except OSError as error:
                if self._contents:
                    log.warning("the certificate is not renewed", extra={"cause": str(error)})

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if self._mutual:
            # A resumed session would skip the check against the newest authority.
            context.verify_mode, context.num_tickets = ssl.CERT_REQUIRED, 0
            context.options |= ssl.OP_NO_TICKET
        return context

    def _load(self) -> None:
        contents = [each.read_bytes() for each in self._files]
        if contents != self._contents:
            self._contents, context = contents, self._new_context()
            context.load_cert_chain(self._files[0], self._files[1], password="")
            if self._mutual:
                context.load_verify_locations(self._files[2])
            self._newest = context


def with_access_checks(
    api: ASGIApp, host: str, trust: TlsOptions, reviewer: "Reviewer | None"
) -> ASGIApp:
    """Wrap the main port's routes in the checks that they need on that address, if any."""
    if trust.certificates or host == "localhost" or is_loopback(host):
        return api
    if not trust.insecure:
        log.warning(_REFUSAL, extra={"host": host})
    read_only = ReadersOnly(api, reviewer)

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in _VERBS:
            await read_only(scope, receive, send)
        elif trust.insecure or is_local(scope):
            await api(scope, receive, send)
        else:
            await json_response({"Error": _REFUSAL}, 403)(scope, receive, send)

    return checked
