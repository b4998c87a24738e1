"""A proxy in front of the lab's API server that stalls, cuts and refuses on request."""

import json
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from typing import Literal

import httpx

from app.lab.control_plane.api_client import Json
from app.lab.control_plane.processes import LOOPBACK

_CHUNK_BYTES = 1000
_LEASES = "/leases"


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, upstream: httpx.Client) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.upstream = upstream
        self.requests: deque[str] = deque(maxlen=100_000)
        self.token: str | None = "first"
        """The only token that is accepted, or None for no check."""
        self.statuses: dict[str, int] = {}
        """Paths that contain a key are refused with its status."""
        self.rewrite: Callable[[bytes], bytes] | None = None
        """Applied to the paths and bodies of requests, and to each event of a watch."""
        self.disguise: tuple[bytes, bytes] | None = None
        """What the client writes into a Lease, and what the API server gets in its place."""
        self.latency_seconds = 0.0
        self.pod_watch_lag_seconds = 0.0
        self.silent = False
        """Watches swallow what the API server sends, and never end. A Lease's is spared."""
        self.gone: Literal["status", "stream"] | None = None
        """How the next pod watch is told 410."""
        self.bind_fault: Literal["lose the reply", "lose the request"] | None = None
        self.struck = Counter[str]()
        """How often each fault has met a request or an event."""
        self.watches: dict[socket.socket, str] = {}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def cut_watches(self, part: str = "") -> None:
        """Cut the watches whose path contains `part`."""
        for connection in [each for each, path in self.watches.copy().items() if part in path]:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
                self.struck["cut"] += 1

    def close(self) -> None:
        self.shutdown()
        self.cut_watches()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def log_message(self, *_: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(OSError, httpx.HTTPError):
            super().handle()

    def relay(self) -> None:
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append(self.path)
        if proxy.rewrite:
            body, self.path = proxy.rewrite(body), proxy.rewrite(self.path.encode()).decode()
        if proxy.token and self.headers.get("Authorization") != f"Bearer {proxy.token}":
            return self._refuse(401, "Unauthorized")
        for part, status in list(proxy.statuses.items()):
            if part in self.path:
                return self._refuse(status, "refused by the proxy")
        if "watch=true" not in self.path:
            return self._relay_request(body)
        if proxy.gone and "/pods" in self.path:
            how, proxy.gone = proxy.gone, None
            return self._refuse(410, "too old resource version", in_stream=how == "stream")
        proxy.watches[self.connection] = self.path
        try:
            return self._relay_watch()
        finally:
            del proxy.watches[self.connection]

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay  # noqa: N815

    def _relay_request(self, body: bytes) -> None:
        proxy = self.server
        time.sleep(proxy.latency_seconds)
        fault = proxy.bind_fault if "/binding" in self.path else None
        own, shown = (_LEASES in self.path and proxy.disguise) or (b"", b"")
        if fault != "lose the request":
            headers = {"Content-Type": self.headers.get("Content-Type", "application/json")}
            reply = proxy.upstream.request(
                self.command, self.path, content=body.replace(own, shown), headers=headers
            )
        if fault:
            proxy.struck["bind"] += 1
            raise ConnectionResetError
        self._reply(reply.status_code, reply.content.replace(shown, own))

    def _relay_watch(self) -> None:
        proxy, swallowed, spared = self.server, False, _LEASES in self.path
        with proxy.upstream.stream("GET", self.path) as response:
            self.send_response(response.status_code)
            self.send_header("Content-Type", "application/json")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            chunks = response.iter_bytes()
            if rewrite := proxy.rewrite:
                chunks = (rewrite(f"{line}\n".encode()) for line in response.iter_lines())
            lag = proxy.pod_watch_lag_seconds if "/pods" in self.path else 0
            for data in _delayed(chunks, lag) if lag else chunks:
                swallowed |= proxy.silent and not spared
                proxy.struck["silent"] += swallowed
                for at in range(0, 0 if swallowed else len(data), _CHUNK_BYTES):
                    chunk = data[at : at + _CHUNK_BYTES]
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if swallowed or (proxy.silent and not spared):
            # Until the client gives up, or the connection is cut.
            self.connection.recv(1)
        self.wfile.write(b"0\r\n\r\n")

    def _refuse(self, status: int, message: str, *, in_stream: bool = False) -> None:
        self.server.struck[str(status)] += 1
        body: Json = {"kind": "Status", "code": status, "message": message}
        if in_stream:
            status, body = 200, {"type": "ERROR", "object": body}
        self._reply(status, json.dumps(body).encode() + b"\n")

    def _reply(self, status: int, content: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


def _delayed(chunks: Iterator[bytes], seconds: float) -> Iterator[bytes]:
    """Give each chunk so long after it came, however many follow it."""
    waiting: SimpleQueue[tuple[float, bytes] | None] = SimpleQueue()

    def read() -> None:
        with suppress(httpx.HTTPError, httpx.StreamError):
            for chunk in chunks:
                waiting.put((time.monotonic() + seconds, chunk))
        waiting.put(None)

    threading.Thread(target=read, daemon=True).start()
    while entry := waiting.get():
        time.sleep(max(entry[0] - time.monotonic(), 0))
        yield entry[1]
