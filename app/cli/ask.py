"""The commands that ask a Berth, or a snapshot, and change nothing."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from typer import Argument, Option

from app.cli import printing
from app.cli.client import BerthClient, Query, RefusedError, Target, connect
from app.dialects.manifest_files import items_in
from app.errors import UserError
from app.files import check_output, decode_text, parse_documents, read_documents, replace_file
from app.terminal import console

_FINDING = "Finding Berth"
_SUFFIXES = (".json", ".yaml", ".yml")
_PRIVATE = {"Secret": "Secret", "Configmap": "ConfigMap"}
"""These say nothing about scheduling, so they are not even sent."""

AsJson = Annotated[bool, Option("--json", help="Print JSON, not text.")]
Kubeconfig = Annotated[
    Path | None, Option(help="Default: as kubectl's.", metavar="FILE", rich_help_panel=_FINDING)
]
Context = Annotated[
    str | None, Option(help="Default: the current one.", metavar="NAME", rich_help_panel=_FINDING)
]
Service = Annotated[
    str | None,
    Option(
        envvar="BERTH_SERVICE",
        help="Berth's, if it is not found.",
        metavar="NS/NAME",
        rich_help_panel=_FINDING,
    ),
]
Url = Annotated[
    str | None,
    Option(
        "--url",
        envvar="BERTH_URL",
        help="Ask here, not through the API server.",
        metavar="URL",
        rich_help_panel=_FINDING,
    ),
]
Snapshot = Annotated[
    Path | None, Option(help="Ask a saved cluster.", metavar="FILE", rich_help_panel=_FINDING)
]
Config = Annotated[
    Path | None,
    Option(help="Settings, in place of the snapshot's.", metavar="FILE", rich_help_panel=_FINDING),
]


def explain(
    name: Annotated[
        list[str] | None,
        Argument(
            help="A pod, gang or workload, as NAME, KIND/NAME or NAMESPACE/NAME.",
            metavar="[POD|JOB]",
            show_default=False,
        ),
    ] = None,
    namespace: Annotated[
        str | None, Option("--namespace", "-n", help="Default: the context's.")
    ] = None,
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
    snapshot: Snapshot = None,
    config: Config = None,
) -> None:
    """Say why a job waits and what would start it, why it is where it is, or why it was evicted."""
    if bool(name) == bool(filename):
        raise UserError("give the name of a pod or a job, or else -f with a manifest")
    parts = "/".join(name or ()).split("/")
    if name and (len(parts) > 3 or not all(parts) or {".", ".."} & {*parts}):
        raise UserError(f"{' '.join(name)!r} is not NAME, KIND/NAME or NAMESPACE/NAME")
    items = [item for each in filename or () for path in _files(each) for item in _manifests(path)]
    for metadata in (item.get("metadata") for item in items if namespace):
        own = metadata.get("namespace") if isinstance(metadata, dict) else None
        if own and own != namespace:
            raise UserError(f"-n is {namespace}, but a manifest has the namespace {own}")

    async def run() -> Any:
        async with connect(Target(kubeconfig, context, service, url, snapshot, config)) as berth:
            home = namespace or berth.namespace
            if not filename:
                return await _about(berth, home, parts)
            return await _ask(
                berth, "/dry-run", {"namespace": home}, {"kind": "List", "items": items}
            )

    _print(asyncio.run(run()), printing.print_answer, as_json)


def status(
    limit: Annotated[int, Option(min=0, max=1000, help="Show so many waiting jobs.")] = 20,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    service: Service = None,
    url: Url = None,
    snapshot: Snapshot = None,
    config: Config = None,
) -> None:
    """Show free and stranded GPUs, the queue tree, and who waits for what."""

    async def run() -> Any:
        async with connect(Target(kubeconfig, context, service, url, snapshot, config)) as berth:
            return await _ask(berth, "/status", {"limit": limit})

    _print(asyncio.run(run()), printing.print_status, as_json)


def ui(
    port: Annotated[
        int, Option(min=0, max=65535, help="On loopback. Default: a free one.", show_default=False)
    ] = 0,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    service: Service = None,
    url: Url = None,
    snapshot: Snapshot = None,
    config: Config = None,
) -> None:
    """Open the status page, and serve it on this machine until Ctrl-C."""
    from app.cli.page_server import serve_page

    where = Target(kubeconfig, context, service, url, snapshot, config)
    asyncio.run(serve_page(where, port, browser=browser))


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
    snapshot: Snapshot = None,
    config: Config = None,
) -> None:
    """Save the cluster as Berth sees it, without environments, commands or secrets."""
    file = None if file == Path("-") else file
    check_output(file, snapshot, config, kubeconfig)

    async def run() -> bytes:
        async with connect(Target(kubeconfig, context, service, url, snapshot, config)) as berth:
            return await berth.request("/snapshot", {})

    saved = _decoded(content := asyncio.run(run()))
    if "memory" not in saved:
        raise UserError(f"nothing was saved: {saved.get('error', 'the reply is no snapshot')}")
    if file is None:
        sys.stdout.buffer.write(content)
        return
    replace_file(file, content)
    kinds = [each["kind"] for each in saved["items"]]
    counts = {"nodes": kinds.count("Node"), "pods": kinds.count("Pod"), "objects": len(kinds)}
    _print(
        {"file": str(file), "version": saved["version"], **counts}, printing.print_saved, as_json
    )


async def _about(berth: BerthClient, namespace: str, parts: list[str]) -> Any:
    """What stands before a name is tried as a kind, and then as a namespace."""
    *before, name = parts
    tries = [(namespace, "".join(before))] if len(before) < 2 else [(before[0], before[1])]
    tries += [(before[0], "")] if len(before) == 1 else []
    misses = []
    for home, kind in tries:
        try:
            path = f"/explain/{quote(home, safe='')}/{quote(name, safe='')}"
            return await _ask(berth, path, {"limit": 5, "kind": kind})
        except RefusedError as error:
            if error.status != 404:
                raise
            misses.append(str(error))
    for home, _ in tries:
        if event := await berth.eviction_event(home, name):
            words = f"evicted ({event['reason']}): {event['message'].removeprefix('evicted: ')}"
            key = f"{home}/{name}"
            return {"pod": key, "subject": f"pod {key}", "state": "evicted", "answer": words}
    telling = min(misses, key=lambda words: words.startswith("unknown kind"))
    raise UserError(telling.partition(": ")[2] or telling)


async def _ask(berth: BerthClient, path: str, query: Query, body: object = None) -> Any:
    return _decoded(await berth.request(path, query, body))


def _decoded(content: bytes) -> dict[str, Any]:
    try:
        if isinstance(reply := json.loads(content), dict):
            return reply
    except ValueError:
        pass
    raise UserError(f"the reply is cut short, or is not from Berth: {content[:60]!r}")


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(each for each in path.glob("*") if each.suffix in _SUFFIXES and each.is_file())
    if not found:
        raise UserError(f"{path} holds no file that ends in {' or '.join(_SUFFIXES)}")
    return found


def _manifests(path: Path) -> list[dict[str, Any]]:
    if path == Path("-"):
        documents = parse_documents(
            path := Path("standard input"), decode_text(path, sys.stdin.buffer.read())
        )
    else:
        documents = read_documents(path)
    items = list(items_in(path, documents, "give Kubernetes manifests, as for kubectl apply"))
    if not items:
        raise UserError(f"{path} holds no manifest")
    return [
        json.loads(json.dumps(item, default=str))
        if kind not in _PRIVATE
        else {"kind": _PRIVATE[kind]}
        for kind, item in items
    ]


def _print(reply: Any, as_text: printing.Printer, as_json: bool) -> None:
    if as_json:
        print(json.dumps(reply, indent=2))
        return
    try:
        as_text(console(), reply)
    except KeyError as error:
        raise UserError(
            f"the reply lacks {error}; is it from Berth, and of this version?"
        ) from None
