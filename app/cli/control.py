"""`berth pause`, `resume` and `set-priority`, which write to a workload as the user who runs them.

They need nothing of Berth: it sees the annotation or the label in its watch.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from app.cli.connect import connect_to_api_server
from app.cli.options import Context, Kubeconfig, Namespace, split_name
from app.dialects import names
from app.dialects.decoding.values import Json, text
from app.errors import UserError
from app.terminal import print_lines, warn

if TYPE_CHECKING:
    from app.cli.find_workload import Found, WorkloadFinder
    from app.doctor.api import JsonApi

_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
_HELP = "A workload, a gang or a pod, as NAME or KIND/NAME."
_Jobs = Annotated[list[str], Argument(help=_HELP, metavar="JOB...", show_default=False)]


def pause(
    jobs: _Jobs, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Keep a job from starting. It keeps its place in line, and pods that run go on."""
    patch = {"annotations": {names.PAUSED: "true"}}
    asyncio.run(_apply(jobs, namespace, kubeconfig, context, patch, "paused"))


def resume(
    jobs: _Jobs, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Let a paused job start."""
    # This overrules a pause in the pods' template, or on a CronJob above.
    patch = {"annotations": {names.PAUSED: "false"}}
    asyncio.run(_apply(jobs, namespace, kubeconfig, context, patch, "resumed"))


def set_priority(
    job: Annotated[str, Argument(help=_HELP, metavar="JOB", show_default=False)],
    priority_class: Annotated[
        str,
        Argument(help='A PriorityClass, or "" for its own.', metavar="CLASS", show_default=False),
    ],
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Move a waiting job up or down within its Queue. It may evict no more than it could before."""
    patch, name = {"labels": {names.PRIORITY_CLASS: priority_class or None}}, priority_class
    done = f"has the priority of {name} within its Queue" if name else "has its own priority again"
    check = partial(_check_class, name) if name else None
    asyncio.run(_apply([job], namespace, kubeconfig, context, patch, done, check))


async def _check_class(name: str, api: "JsonApi") -> None:
    """Refuse a class that Berth would ignore."""
    from app.dialects.workloads.priority_classes import HIGHEST_USER_PRIORITY
    from app.kube.client import ApiError

    try:
        classes = [each async for each in api.each(_CLASSES)]
    except ApiError as error:
        if error.status != 403:
            raise
        warn(f"you may not list PriorityClasses, so {name} is unchecked; berth explain checks it")
        return
    values = {text(each, "metadata.name"): each["value"] for each in classes}
    usable = sorted(
        (k for k, v in values.items() if v <= HIGHEST_USER_PRIORITY), key=values.__getitem__
    )
    if name not in usable:
        known = ", ".join(f"{each} ({values[each]})" for each in usable[:20]) or "none"
        raise UserError(f"{name} is no PriorityClass that workloads may have; there are {known}")


async def _apply(
    jobs: list[str],
    namespace: str | None,
    kubeconfig: Kubeconfig,
    context: str | None,
    metadata: Json,
    done: str,
    check: Callable[["JsonApi"], Awaitable[None]] | None = None,
) -> None:
    """Find all the jobs, and only then patch them."""
    # The client library takes seconds to import.
    from app.cli.find_workload import WorkloadFinder, is_kind
    from app.kube.kubeconfig import namespace_of

    async with connect_to_api_server(kubeconfig, context, "--kubeconfig") as api:
        if check:
            await check(api)
        if len(jobs) > 1 and is_kind(jobs[0]):
            jobs = [f"{jobs[0]}/{each}" for each in jobs[1:]]
        found = []
        for home, kind, name in (
            split_name(each, namespace or namespace_of(kubeconfig, context)) for each in jobs
        ):
            finder = WorkloadFinder(api, home)
            found += [(finder, each) for each in await finder.find(kind, name)]
        for finder, job in found:
            await api.call("PATCH", job.path, {"metadata": metadata})
            print_lines(f"{job.title} {done}")
            if done == "resumed":
                await _resume_revisions(api, finder, job, metadata)
            elif running := sum(1 for p in await finder.pods_of(job) if text(p, "spec.nodeName")):
                warn(f"{running} of its pods started already; this changes nothing for those")


async def _resume_revisions(
    api: "JsonApi", finder: "WorkloadFinder", job: "Found", metadata: Json
) -> None:
    """Resume a Deployment's earlier revisions too, as a rollback restores their annotations."""
    from app.kube.client import ApiError

    try:
        for path in await finder.paused_revisions_of(job):
            await api.call("PATCH", path, {"metadata": metadata})
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        warn(f"a rollback may pause it again, as its ReplicaSets were not resumed: {error}")
