"""`berth status` and `berth ui`: the state of the cluster, as text and as a page."""

import asyncio
from typing import Annotated, Any

from typer import Option

from app.cli.client import Target, request_json
from app.cli.connect import connect
from app.cli.options import AsJson, Context, Kubeconfig, Service, SnapshotConfig, SnapshotFile, Url
from app.cli.printing import print_reply
from app.cli.status_printing import print_status


def status(
    limit: Annotated[int, Option(min=0, max=1000, help="Show so many waiting jobs.")] = 20,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    service: Service = None,
    url: Url = None,
    snapshot: SnapshotFile = None,
    config: SnapshotConfig = None,
) -> None:
    """Show free and stranded GPUs, the queue tree, and who waits for what."""

    async def run() -> Any:
        async with connect(Target(kubeconfig, context, service, url, snapshot, config)) as berth:
            return await request_json(berth, "/status", {"limit": limit})

    print_reply(asyncio.run(run()), print_status, as_json)


def ui(
    port: Annotated[
        int, Option(min=0, max=65535, help="On loopback. Default: a free one.", show_default=False)
    ] = 0,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    service: Service = None,
    url: Url = None,
    snapshot: SnapshotFile = None,
    config: SnapshotConfig = None,
) -> None:
    """Open the status page, and serve it on this machine until Ctrl-C."""
    from app.cli.page_server import serve_page

    where = Target(kubeconfig, context, service, url, snapshot, config)
    asyncio.run(serve_page(where, port, browser=browser))
