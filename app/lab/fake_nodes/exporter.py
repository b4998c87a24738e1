"""A Prometheus exporter that reports whatever it is told of the simulated nodes."""

import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.registry import Collector

from app.lab.control_plane.processes import LOOPBACK

_Series = tuple[str, frozenset[tuple[str, str]]]


class Exporter(ThreadingHTTPServer, Collector):
    """An exporter on loopback. `PUT /METRIC?node=NAME` sets a series, and `DELETE` drops it."""

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.address = f"{LOOPBACK}:{self.server_port}"
        self.failing = False
        self.live: list[Collector] = []
        """More series, which are made afresh for each scrape."""
        self._samples: dict[_Series, tuple[float, float | None]] = {}
        self._text: bytes | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def set(self, metric: str, value: float, at: float | None = None, /, **labels: str) -> None:
        """Set a series.

        With `at`, a Unix time, the sample brings its own timestamp, as cAdvisor's do.
        """
        with self._lock:
            self._samples[metric, frozenset(labels.items())], self._text = (value, at), None

    def drop(self, metric: str = "", /, **labels: str) -> None:
        """Drop every series that has this name, if one is given, and these labels."""
        with self._lock:
            for name, own in list(self._samples):
                if metric in ("", name) and own >= labels.items():
                    del self._samples[name, own]
            self._text = None

    def text(self) -> bytes:
        with self._lock:
            self._text = self._text or generate_latest(self)
            return b"".join([self._text, *map(generate_latest, self.live)])

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for (name, labels), (value, at) in self._samples.items():
            if name not in families:
                families[name] = Metric(name, "Made up.", "gauge")
            families[name].add_sample(name, dict(labels), value, at)
        return iter(families.values())

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Exporter

    def do_GET(self) -> None:
        self._reply(*(503, b"") if self.server.failing else (200, self.server.text()))

    def do_PUT(self) -> None:
        metric, labels = self._series()
        try:
            value = float(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            if not all(name.isascii() and name.isidentifier() for name in (metric, *labels)):
                raise ValueError
        except ValueError:
            self._reply(400, b"send a number to /METRIC?LABEL=VALUE, such as /load1?node=pcie-1\n")
        else:
            self.server.set(metric, value, **labels)
            self._reply(200, b"")

    def do_DELETE(self) -> None:
        metric, labels = self._series()
        self.server.drop(metric, **labels)
        self._reply(200, b"")

    def log_message(self, *_: object) -> None:
        pass

    def _series(self) -> tuple[str, dict[str, str]]:
        parts = urlsplit(self.path)
        return unquote(parts.path).strip("/"), dict(parse_qsl(parts.query))

    def _reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
