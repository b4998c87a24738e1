"""`berth jobs`: the jobs that wait, run or have lately ended."""

import asyncio
import json
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

from rich.console import Console
from typer import Argument, Option

from app.cli.client import BerthClient, Query, RefusedError, Target, request_json
from app.cli.connect import connect, connect_to_api_server
from app.cli.options import (
    AsJson,
    Context,
    Kubeconfig,
    Namespace,
    Service,
    SnapshotConfig,
    SnapshotFile,
    Url,
    split_name,
)
from app.cli.printing import Json, age_words, print_columns, print_reply
from app.errors import UserError
from app.terminal import console, print_lines, warn

_ALL, _WATCH_SECONDS = 100_000, 2
_WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_CLOCKS = ("start", "idle", "answer")
"""The fields that change as time passes, which is no reason to print a job again."""


class Output(StrEnum):
    WIDE = "wide"
    NAME = "name"
    JSON = "json"


def jobs(
    name: Annotated[
        str, Argument(help="Only the job of this name, or with this pod.", show_default=False)
    ] = "",
    namespace: Namespace = None,
    everywhere: Annotated[
        bool, Option("--all-namespaces", "-A", help="In every namespace.")
    ] = False,
    selector: Annotated[
        str, Option("--selector", "-l", help="On the labels of the workload or its pods.")
    ] = "",
    queue: Annotated[str, Option(help="In this Queue, or one below it.")] = "",
    user: Annotated[str | None, Option(help="Created by this user.")] = None,
    mine: Annotated[bool, Option("--mine", help="Created by you.")] = False,
    state: Annotated[
        str | None, Option(help="Such as waiting, paused, running or evicted.")
    ] = None,
    idle: Annotated[bool, Option("--idle", help="Only those that have idle GPUs.")] = False,
    output: Annotated[Output | None, Option("--output", "-o")] = None,
    watch: Annotated[
        bool, Option("--watch", "-w", help="Then print each job that changes.")
    ] = False,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    service: Service = None,
    url: Url = None,
    snapshot: SnapshotFile = None,
    config: SnapshotConfig = None,
) -> None:
    """List jobs with their Queue, user, GPUs and state, and why they wait or when they start."""
    if mine and user is not None:
        raise UserError("give --mine or --user, not both")
    where = Target(kubeconfig, context, service, url, snapshot, config)
    printer = _Printer(Output.JSON if as_json else output, with_namespace=everywhere)

    async def run() -> None:
        whose = await _own_name(where) if mine else user
        async with connect(where) as berth:
            home = None if everywhere else namespace or berth.namespace
            kind = own = ""
            if name:
                said, kind, own = split_name(name, home or "")
                home = said or None
            given = {"namespace": home, "user": whose, "state": state and state.lower()}
            query: dict[str, str | int] = {k: v for k, v in given.items() if v is not None}
            query |= {"selector": selector, "queue": queue, "idle": int(idle), "limit": _ALL}
            query |= {"kind": kind, "name": own}
            reply = await request_json(berth, "/jobs", query)
            if not (reply.get("jobs") or printer.output is Output.JSON):
                hint = f" in the namespace {home}; -A looks in all" if home else ""
                warn(f"found no jobs{hint}")
            print_reply(reply, printer.print_jobs, printer.output is Output.JSON)
            if watch:
                await _watch(berth, query, reply, printer)

    asyncio.run(run())


class _Printer:
    """Prints jobs as kubectl prints objects. Later rows keep the widths of the first."""

    def __init__(self, output: Output | None, *, with_namespace: bool) -> None:
        self.output = output
        self._titles = ["NAMESPACE"] if with_namespace else []
        self._titles += ["NAME", "QUEUE", "USER", "GPUS", "STATE", "FOR"]
        self._titles += ["PODS", "PRIORITY", "NODES"] if output is Output.WIDE else []
        self._titles.append("REASON")
        self._widths: list[int] = []

    def print_jobs(self, _: Console, reply: Json) -> None:
        if reply["trouble"]:
            warn(f"Berth's view may be out of date: {reply['trouble']}")
        if self.output is Output.NAME:
            for job in reply["jobs"]:
                print_lines(_name(job))
        elif reply["jobs"]:
            cells = (self._cells(job, reply["at"]) for job in reply["jobs"])
            rows = [[each[title] for title in self._titles] for each in cells]
            self._widths = print_columns(
                rows if self._widths else [self._titles, *rows], self._widths
            )

    def _cells(self, job: Json, now: str | None) -> dict[str, str]:
        return {
            "NAMESPACE": job["namespace"],
            "NAME": _name(job),
            "QUEUE": job["queue"] or "-",
            "USER": job["user"] or "-",
            "GPUS": f"{job['gpus']:.10g}",
            "STATE": job["state"],
            "FOR": age_words(job["since"], now) or "-",
            "PODS": f"{job['running']}/{job['running'] + job['waiting']}",
            "PRIORITY": str(job["priority"]),
            "NODES": ",".join(job["nodes"]) or "-",
            "REASON": "; ".join(filter(None, _reasons(job, now, self.output is Output.WIDE))),
        }


def _reasons(job: Json, now: str | None, is_wide: bool) -> Iterable[str | None]:
    if idle := job["idle"]:
        yield f"{idle['gpus']:.10g} of its GPUs idle for {age_words(idle['since'], now)}"
    start = job["start"] if job["start"] and job["start"]["likely"] else None
    if job["running"] and job["waiting"]:
        yield f"{job['waiting']} of its pods waiting"
    if start and not is_wide:
        yield f"starts in about {age_words(now, start['likely'])}"
    else:
        yield from (job["answer"], start and start["text"])


def _name(job: Json) -> str:
    return f"{job['kind'].lower()}/{job['name']}"


async def _watch(berth: BerthClient, query: Query, last: Json, printer: _Printer) -> None:
    """Ask again and again. A restart or a failover of Berth does not end the watch."""
    trouble = ""
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        try:
            reply = await request_json(berth, "/jobs", query)
        except UserError as error:
            if isinstance(error, RefusedError) and error.status in (400, 403):
                raise
            if not trouble:
                warn(f"{error}; trying again")
            trouble = str(error)
            continue
        changed, last, trouble = _changed(last["jobs"], reply["jobs"]), reply, ""
        if changed and printer.output is Output.JSON:
            print(json.dumps(reply | {"jobs": changed}, indent=2), flush=True)
        elif changed:
            printer.print_jobs(console(), reply | {"jobs": changed})


def _changed(before: list[Json], after: list[Json]) -> list[Json]:
    """Return the jobs that are new or differ, and those that are no longer listed as `gone`."""

    def facts(job: Json) -> object:
        lasting = {key: value for key, value in job.items() if key not in _CLOCKS}
        return lasting, job["idle"] and job["idle"]["gpus"]

    old, new = ({(job["namespace"], _name(job)): job for job in each} for each in (before, after))
    gone = {"state": "gone", "since": None} | dict.fromkeys(("cause", *_CLOCKS))
    return [
        *(job for key, job in new.items() if key not in old or facts(old[key]) != facts(job)),
        *(job | gone for key, job in old.items() if key not in new),
    ]


async def _own_name(where: Target) -> str:
    async with connect_to_api_server(
        where.kubeconfig, where.context, "--user in place of --mine"
    ) as api:
        review = await api.call("POST", _WHO_AM_I, {"kind": "SelfSubjectReview"})
    return str(review["status"]["userInfo"]["username"])
