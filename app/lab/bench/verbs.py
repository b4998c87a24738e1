"""How long `/filter` and `/prioritize` take over HTTP, beside a route that only decodes."""

import random
import re
import socket
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec

from app.dialects.names import GPUS
from app.lab.bench.fleet import mixed_fleet
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.processes import LOOPBACK, LabError, Process, reserve_port
from app.simulate.builders import pod_manifest

ROUTES = ("decode", "filter", "prioritize")

WARM_UP = 20
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


def measure_verbs(nodes: int, requests: int) -> dict[str, float]:
    """Return each route's median seconds. The routes take turns, each given the same bodies."""
    rng = random.Random(0)
    fleet = mixed_fleet(nodes)
    names = [node["metadata"]["name"] for node in fleet]
    with ExitStack() as stack:
        connection = serving(stack, fleet + running_pods(names, rng))
        seconds: dict[str, list[float]] = {route: [] for route in ROUTES}
        for number in range(WARM_UP + requests):
            body = msgspec.json.encode(a_request(number, names, rng))
            # Untimed: whichever route came first would also pay for waking an idle server.
            post(connection, "decode", body)
            for route in ROUTES:
                elapsed, reply = post(connection, route, body)
                if route == "filter" and not msgspec.json.decode(reply)["NodeNames"]:
                    raise LabError(f"/filter found no node: {reply[:300]!r}")
                seconds[route].append(elapsed)
    return {route: statistics.median(times[WARM_UP:]) for route, times in seconds.items()}


def serving(stack: ExitStack, items: list[Json], prometheus_url: str = "") -> socket.socket:
    """Start a server on a snapshot of these, and connect to it."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="berth-bench-")))
    snapshot, port = folder / "snapshot.json", reserve_port(stack)
    snapshot.write_bytes(msgspec.json.encode(items))
    arguments: list[str | Path] = [snapshot, str(port), prometheus_url]
    server = Process.python("app.lab.bench.server", arguments, folder / "berth.log")
    stack.callback(server.kill)
    server.wait_until_ready(f"http://{LOOPBACK}:{port}/readyz")
    return stack.enter_context(connect(port))


def connect(port: int) -> socket.socket:
    connection = socket.create_connection((LOOPBACK, port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def a_request(number: int, names: list[str], rng: random.Random) -> Json:
    rng.shuffle(names)
    pod = pod_manifest(f"pod-{number}", rng.choice((1, 2, 4)), cpu=rng.choice("12345678"))
    # A UID makes /filter take a hold. In a fleet too small for them all, the rest run dry.
    pod["metadata"]["uid"] = f"uid-{number}" if number < len(names) // 4 else ""
    return {"Pod": pod, "Nodes": None, "NodeNames": names}


def running_pods(nodes: list[str], rng: random.Random) -> list[Json]:
    """Take a random set of up to four GPUs on each node, so that the nodes differ."""
    return [
        pod_manifest(f"{node}-{gpu}", annotations={GPUS: str(gpu)}, nodeName=node)
        for node in nodes
        for gpu in rng.sample(range(8), rng.randrange(5))
    ]


def post(connection: socket.socket, route: str, body: bytes) -> tuple[float, bytes]:
    """Time one request on a bare socket: an HTTP library's own time would pull ratios towards 1."""
    head = f"POST /{route} HTTP/1.1\r\nHost: berth\r\nContent-Length: {len(body)}\r\n\r\n"
    message, reply = head.encode() + body, b""
    began = time.perf_counter()
    connection.sendall(message)
    while chunk := connection.recv(1 << 20):
        reply += chunk
        headers, ended, content = reply.partition(b"\r\n\r\n")
        if ended and (length := _LENGTH.search(headers)) and len(content) >= int(length[1]):
            if headers.startswith(b"HTTP/1.1 200"):
                return time.perf_counter() - began, content
            break
    raise LabError(f"/{route} failed: {reply[:300]!r}")
