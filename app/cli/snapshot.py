"""`berth snapshot`: save the cluster as Berth sees it."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from app.cli import printing
from app.cli.client import Target, decode_reply
from app.cli.connect import connect
from app.cli.options import Context, Kubeconfig, Service, SnapshotConfig, SnapshotFile, Url
from app.cli.printing import print_reply
from app.errors import UserError
from app.files import check_output, replace_file


def snapshot(
    file: Annotated[
        Path | None,
        Argument(help="Default: standard output.", metavar="[FILE]", show_default=False),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Say what was saved as JSON.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    service: Service = None,
    url: Url = None,
    snapshot: SnapshotFile = None,
    config: SnapshotConfig = None,
) -> None:
    """Save the cluster as Berth sees it, without environments, commands or secrets."""
    file = None if file == Path("-") else file
    check_output(file, snapshot, config, kubeconfig)

    async def run() -> bytes:
        async with connect(Target(kubeconfig, context, service, url, snapshot, config)) as berth:
            return await berth.request("/snapshot", {})

    saved = decode_reply(content := asyncio.run(run()))
    if "memory" not in saved:
        raise UserError(f"nothing was saved: {saved.get('error', 'the reply is no snapshot')}")
    if file is None:
        sys.stdout.buffer.write(content)
        return
    replace_file(file, content)
    kinds = [each["kind"] for each in saved["items"]]
    counts = {"nodes": kinds.count("Node"), "pods": kinds.count("Pod"), "objects": len(kinds)}
    print_reply(
        {"file": str(file), "version": saved["version"], **counts}, printing.print_saved, as_json
    )
