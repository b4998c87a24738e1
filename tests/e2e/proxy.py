"""A proxy in front of the lab's API server that stalls, cuts and refuses on request."""

import json
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue

import httpx

GONE = {"kind": "Status", "code": 410, "message": "too old resource version"}


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = upstream
        self.requests = []
        self.token = "first"
        """The only token that is accepted, or None for no check."""
        self.statuses = {}
        """Paths that contain a key are refused with its status."""
        self.rewrite = None
        """Applied to the paths and bodies of requests, and to each event of a watch."""
        self.latency_seconds = 0
        self.pod_watch_lag_seconds = 0
        self.silent = False
        """Watches swallow what the API server sends, and never end."""
        self.gone = None
        """How the next pod watch is told 410: as a "status" or in the "stream"."""
        self.bind_fault = None
        """What happens to Bindings: "lose the reply" or "lose the request"."""
        self.closing = threading.Event()
        self.watches = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cut_watches(self):
        for connection in list(self.watches):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.closing.set()
        self.shutdown()
        self.cut_watches()
        self.server_close()


def _delayed(chunks, seconds):
    """Give each chunk so long after it came, however many follow it."""
    if not seconds:
        yield from chunks
        return
    waiting = SimpleQueue()

    def read():
        with suppress(httpx.HTTPError, httpx.StreamError):
            for chunk in chunks:
                waiting.put((time.monotonic() + seconds, chunk))
        waiting.put(None)

    threading.Thread(target=read, daemon=True).start()
    for due, chunk in iter(waiting.get, None):
        time.sleep(max(due - time.monotonic(), 0))
        yield chunk


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError, httpx.HTTPError):
            super().handle()

    def relay(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append(self.path)
        if proxy.rewrite:
            body, self.path = proxy.rewrite(body), proxy.rewrite(self.path.encode()).decode()
        if proxy.token and self.headers.get("Authorization") != f"Bearer {proxy.token}":
            return self.reply(401, {"code": 401, "message": "Unauthorized"})
        for part, status in proxy.statuses.items():
            if part in self.path:
                return self.reply(status, {"code": status, "message": "refused by the proxy"})
        if "watch=true" in self.path:
            return self.relay_watch()
        time.sleep(proxy.latency_seconds)
        fault = proxy.bind_fault if "/binding" in self.path else None
        if fault != "lose the request":
            headers = {"Content-Type": self.headers["Content-Type"]}
            response = proxy.upstream.request(
                self.command, self.path, content=body, headers=headers
            )
        if fault:
            raise ConnectionResetError
        is_json = response.headers["Content-Type"] == "application/json"
        return self.reply(response.status_code, response.json() if is_json else response.text)

    do_GET = do_POST = do_PATCH = do_DELETE = relay  # noqa: N815

    def relay_watch(self):
        proxy = self.server
        if proxy.gone and "/pods" in self.path:
            how, proxy.gone = proxy.gone, None
            return self.reply(
                *((410, GONE) if how == "status" else (200, {"type": "ERROR", "object": GONE}))
            )
        proxy.watches.add(self.connection)
        with proxy.upstream.stream("GET", self.path) as response:
            self.send_response(response.status_code)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            swallowed = False
            lines = (proxy.rewrite(f"{line}\n".encode()) for line in response.iter_lines())
            lag = proxy.pod_watch_lag_seconds if "/pods" in self.path else 0
            for data in _delayed(lines if proxy.rewrite else response.iter_bytes(), lag):
                swallowed |= proxy.silent
                for at in range(0, 0 if swallowed else len(data), 1000):
                    chunk = data[at : at + 1000]
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if swallowed or proxy.silent:
            proxy.closing.wait()
        proxy.watches.discard(self.connection)
        return self.wfile.write(b"0\r\n\r\n")

    def reply(self, status, body):
        content = json.dumps(body).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)
