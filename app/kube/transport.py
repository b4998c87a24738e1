"""The HTTP session to the API server, with the TLS settings and proxy that kubectl would use."""

import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
import aiohttp_socks
from kubernetes_asyncio.client.configuration import Configuration

from app.kube.proxies import proxy_for

CONNECTION_ERRORS = (
    OSError,
    aiohttp.ClientError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyTimeoutError,
)

_CONNECTIONS = 128
_READ_BUFFER_BYTES = 2 << 20
_SOCKS_PORT = 1080


class _TlsContext(ssl.SSLContext):
    """A context that applies `tls-server-name`, which the SOCKS connector has no option for."""

    server_name: str | None = None

    def wrap_bio(self, *buffers: Any, **options: Any) -> ssl.SSLObject:
        options["server_hostname"] = self.server_name or options.get("server_hostname")
        return super().wrap_bio(*buffers, **options)


def open_session(configuration: Configuration) -> aiohttp.ClientSession:
    tls = _tls_context(configuration)
    proxy = configuration.proxy or proxy_for(str(configuration.host))
    url = urlsplit(proxy or "")
    if url.scheme in ("socks5", "socks5h"):
        connector: aiohttp.TCPConnector = aiohttp_socks.ProxyConnector(
            host=url.hostname or "",
            port=url.port or _SOCKS_PORT,
            username=unquote(url.username or ""),
            password=unquote(url.password or ""),
            rdns=True,
            limit=_CONNECTIONS,
            ssl=tls,
        )
        proxy = None
    elif proxy and url.scheme not in ("http", "https"):
        raise ValueError("a proxy's URL must begin with http://, https:// or socks5://")
    else:
        connector = aiohttp.TCPConnector(limit=_CONNECTIONS, ssl=tls)
    return aiohttp.ClientSession(connector=connector, proxy=proxy, read_bufsize=_READ_BUFFER_BYTES)


def _tls_context(configuration: Configuration) -> ssl.SSLContext:
    """Verify as Go does: an intermediate CA may be the anchor, and none needs key identifiers.

    From Python 3.13, the default context refuses the CAs of long-lived clusters, which have none.
    """
    context = _TlsContext(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = configuration.tls_server_name
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif configuration.ssl_ca_cert:
        context.load_verify_locations(configuration.ssl_ca_cert)
    else:
        context.load_default_certs()
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return context
