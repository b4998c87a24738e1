"""Which proxy the environment gives for a server, by the rules of Go's client, and so kubectl's."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1")


def proxy_for(server: str) -> str | None:
    """Follow HTTPS_PROXY, HTTP_PROXY and NO_PROXY. Loopback is never proxied."""
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exempt = (*_LOOPBACK, *_variable("no_proxy").lower().split(","))
    proxy = _variable(f"{url.scheme}_proxy")
    if not proxy or any(_matches(entry.strip(), host, port) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _matches(entry: str, host: str, port: int) -> bool:
    """Say whether an entry of NO_PROXY covers a server: `*`, a CIDR, an address or a domain."""
    if entry == "*":
        return True
    for name in (entry, entry.removesuffix(f":{port}").strip("[]")):
        with suppress(ValueError):
            return ip_address(host) in ip_network(name, strict=False)
    with suppress(ValueError):
        ip_address(host)
        return False
    # `example.com` covers itself and its subdomains, and `.example.com` only the subdomains.
    domain = "." + name.removeprefix("*.").removeprefix(".")
    return bool(name) and (host == name or host.endswith(domain))
