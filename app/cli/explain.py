"""`berth explain`: ask why a job waits, or what would become of a manifest."""

import asyncio
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from typer import Argument, Option

from app.cli import printing
from app.cli.client import BerthClient, RefusedError, Target, request_json
from app.cli.connect import connect
from app.cli.manifests import read_manifests
from app.cli.options import (
    AsJson,
    Context,
    Kubeconfig,
    Namespace,
    Service,
    SnapshotConfig,
    SnapshotFile,
    Url,
)
from app.cli.printing import print_reply
from app.errors import UserError


def explain(
    name: Annotated[
        list[str] | None,
        Argument(
            help="A pod, gang or workload, as NAME, KIND/NAME or NAMESPACE/NAME.",
            metavar="[POD|JOB]",
            show_default=False,
        ),
    ] = None,
    namespace: Namespace = None,
    filename: Annotated[
        list[Path] | None,
        Option(
            "--filename",
            "-f",
            help="Try the manifests of a file or a folder, and change nothing. - is stdin.",
            metavar="FILE",
        ),
    ] = None,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    service: Service = None,
    url: Url = None,
    snapshot: SnapshotFile = None,
    config: SnapshotConfig = None,
) -> None:
    """Say why a job waits and what would start it, why it is where it is, or why it was evicted."""
    if bool(name) == bool(filename):
        raise UserError("give the name of a pod or a job, or else -f with a manifest")
    parts = "/".join(name or ()).split("/")
    if name and (len(parts) > 3 or not all(parts) or {".", ".."} & {*parts}):
        raise UserError(f"{' '.join(name)!r} is not NAME, KIND/NAME or NAMESPACE/NAME")
    items = read_manifests(filename or ())
    for metadata in (item.get("metadata") for item in items if namespace):
        own = metadata.get("namespace") if isinstance(metadata, dict) else None
        if own and own != namespace:
            raise UserError(f"-n is {namespace}, but a manifest has the namespace {own}")

    async def run() -> Any:
        async with connect(Target(kubeconfig, context, service, url, snapshot, config)) as berth:
            home = namespace or berth.namespace
            if not filename:
                return await _about(berth, home, parts)
            return await request_json(
                berth, "/dry-run", {"namespace": home}, {"kind": "List", "items": items}
            )

    print_reply(asyncio.run(run()), printing.print_answer, as_json)


async def _about(berth: BerthClient, namespace: str, parts: list[str]) -> Any:
    """Ask about a name. What stands before it is tried as a kind, and then as a namespace."""
    *before, name = parts
    tries = [(namespace, "".join(before))] if len(before) < 2 else [(before[0], before[1])]
    tries += [(before[0], "")] if len(before) == 1 else []
    misses = []
    for home, kind in tries:
        try:
            path = f"/explain/{quote(home, safe='')}/{quote(name, safe='')}"
            return await request_json(berth, path, {"limit": 5, "kind": kind})
        except RefusedError as error:
            if error.status != 404:
                raise
            misses.append(str(error))
    most_useful = min(misses, key=lambda words: words.startswith("unknown kind"))
    raise UserError(most_useful.partition(": ")[2] or most_useful)
