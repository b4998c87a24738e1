"""`berth import`: print Berth's Queues for those of Kueue and Volcano."""

import asyncio
import json
import re
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import yaml
from typer import Option

from app.cli.connect import connect_to_api_server
from app.cli.manifests import read_manifests
from app.cli.options import Context, Kubeconfig
from app.dialects.decoding.values import Json
from app.errors import UserError
from app.terminal import printable

if TYPE_CHECKING:
    from app.dialects.queue_import.sources import Note
    from app.dialects.workloads.catalog import GroupKind


class Scheduler(StrEnum):
    KUEUE = "kueue"
    VOLCANO = "volcano"


class _Dumper(yaml.SafeDumper):
    """A YAML writer with no aliases, which also quotes what only kubectl takes for no string."""

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"([yYnN]|[0-9._]+([eE][-+]?[0-9]+)?|0[oOxXbB]\w+)$"),
    None,
)


def import_queues(
    filename: Annotated[
        list[Path] | None,
        Option(
            "--filename",
            "-f",
            help="Read a file or a folder, not the cluster. - is stdin.",
            metavar="FILE",
        ),
    ] = None,
    only: Annotated[
        Scheduler | None, Option("--from", help="Default: both.", case_sensitive=False)
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with the notes in it.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print Queues for Kueue's and Volcano's, and say what has no counterpart. Changes nothing."""
    if filename and (kubeconfig or context):
        raise UserError("give -f or a cluster, not both")
    # This loads the kernels, which the other commands should not wait for.
    from app.dialects.queue_import import convert

    schedulers = [only] if only else list(Scheduler)
    if filename:
        items = read_manifests(filename)
    else:
        kinds = [kind for each in schedulers for kind in convert.KINDS[each]]
        items = asyncio.run(_list(kinds, kubeconfig, context))
    queues, notes = convert.import_queues(items, schedulers)
    if as_json:
        listed = {"apiVersion": "v1", "kind": "List", "items": queues}
        print(json.dumps(listed | {"notes": [each._asdict() for each in notes]}, indent=2))
    else:
        print(yaml.dump_all(queues, Dumper=_Dumper, sort_keys=False), end="", flush=True)
    _print_notes(notes)


async def _list(
    kinds: Iterable["GroupKind"], kubeconfig: Path | None, context: str | None
) -> list[Json]:
    """List the kinds that are served. One that may not be listed is an error: it changes quotas."""
    from app.kube.client import ApiError
    from app.kube.discovery import path_of

    items: list[Json] = []
    async with connect_to_api_server(kubeconfig, context, "--kubeconfig or -f") as api:
        for kind in kinds:
            try:
                path = await path_of(api.client, kind)
            except ApiError as error:
                if error.status != 404:
                    raise
            else:
                items += [each async for each in api.each(path)]
    return items


def _print_notes(notes: Iterable["Note"]) -> None:
    """Print each note once, under all the objects that it is about."""
    objects: dict[str, list[str]] = {}
    for each in notes:
        objects.setdefault(f"{each.field} {each.message}".strip(), []).append(each.object)
    lines: dict[str, list[str]] = {}
    for words, about in objects.items():
        lines.setdefault(", ".join(about), []).append(words)
    for heading, below in lines.items():
        print(*map(printable, (f"{heading}:", *below)), sep="\n  ", file=sys.stderr)
