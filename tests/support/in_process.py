"""Berth's routes and commands, in this process."""

import asyncio
import json
from contextlib import redirect_stdout
from io import StringIO

import httpx

from app.cli.main import berth
from app.http.api import build_api
from app.runtime.runtime import Runtime
from app.settings import Settings
from app.snapshot.backend import SnapshotBackend
from app.snapshot.format import read_snapshot


class InProcessBerth:
    def __init__(self, path, *items, **settings):
        """Without items, the file is there already."""
        if items:
            path.write_text(json.dumps(items))
        self.path, snapshot = path, read_snapshot(path)
        self.runtime = Runtime(snapshot.settings or Settings(**settings))
        self.runtime.backend = SnapshotBackend(self.runtime, snapshot)
        self.state, self._api = self.runtime.scheduler._state, build_api(self.runtime)

    def request(self, path, body=None, **query):
        async def send():
            transport = httpx.ASGITransport(self._api)
            async with httpx.AsyncClient(transport=transport, base_url="http://berth") as http:
                method = "GET" if body is None else "POST"
                return await http.request(method, path, json=body, params=query)

        return asyncio.run(send())

    def get(self, path, **query):
        reply = self.request(path, **query)
        assert reply.is_success, reply.text
        return reply.json()

    def explain(self, name, **query):
        return self.get(f"/explain/default/{name}", **query)

    def dry_run(self, *items):
        return self.get("/dry-run", body={"kind": "List", "items": items})

    def saved(self):
        """Return a Berth that serves a snapshot of this one."""
        path = self.path.with_name(f"of-{self.path.name}")
        path.write_bytes(self.request("/snapshot").content)
        return InProcessBerth(path)


def run_command(*arguments):
    """Return what a command prints. A mistake is raised as a `UserError`."""
    with redirect_stdout(StringIO()) as output:
        berth(list(map(str, arguments)), standalone_mode=False)
    return output.getvalue()
