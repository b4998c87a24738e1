"""A stand-in for the API server, and proxies in front of it, all on loopback."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from app.kube.client import KubeClient

LOOPBACK = "127.0.0.1"


def write_kubeconfig(path, cluster, user=None, context="test"):
    chosen = {"cluster": context, "user": context, "namespace": f"of-{context}"}
    config = {
        "clusters": [{"name": context, "cluster": cluster}],
        "users": [{"name": context, "user": user or {"token": "t"}}],
        "contexts": [{"name": context, "context": chosen}],
        "current-context": context,
    }
    path.write_text(json.dumps(config))
    return path


@asynccontextmanager
async def client_of(answer, folder, cluster=None, user=None, tls=None, host=LOOPBACK):
    """Yield a client whose requests get `answer(request)`."""

    async def handle(request):
        await request.read()
        return answer(request)

    server = RawTestServer(handle, host=LOOPBACK)
    await server.start_server(ssl=tls)
    try:
        address = {"server": f"{server.scheme}://{host}:{server.port}"}
        path = write_kubeconfig(folder / "kubeconfig", address | (cluster or {}), user)
        async with KubeClient.connect(path) as client:
            yield client
    finally:
        await server.close()


def refusal(status, retry_after=None, **details):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    body = {"code": status, "message": "no", "details": details}
    return web.json_response(body, status=status, headers=headers)


@asynccontextmanager
async def proxy(handshake):
    """Yield a proxy's `host:port`, and what its clients asked for. It leads only to loopback."""
    asked = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        if port := await handshake(reader, writer, asked):
            from_server, to_server = await asyncio.open_connection(LOOPBACK, port)
            await asyncio.gather(copy(reader, to_server), copy(from_server, writer))
        writer.close()

    server = await asyncio.start_server(serve, LOOPBACK)
    try:
        yield f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}", asked
    finally:
        server.close()


async def socks5(reader, writer, asked):
    async def counted():
        return await reader.readexactly((await reader.readexactly(1))[0])

    await reader.readexactly(1)
    wants_login = 2 in await counted()
    writer.write(b"\x05\x02" if wants_login else b"\x05\x00")
    if wants_login:
        await reader.readexactly(1)
        asked.append(f"{(await counted()).decode()}:{(await counted()).decode()}")
        writer.write(b"\x01\x00")
    is_name = (await reader.readexactly(4))[3] == 3
    asked.append((await counted()).decode() if is_name else socket.inet_ntoa(await reader.read(4)))
    port = int.from_bytes(await reader.readexactly(2))
    writer.write(b"\x05\x00\x00\x01" + bytes(6))
    return port


async def http_connect(reader, writer, asked):
    host, _, port = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().partition(":")
    asked.append(host)
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return int(port)


async def refusing(reader, writer, asked):
    await reader.read(1 << 16)
    writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
