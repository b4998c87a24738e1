"""`berth doctor` and `berth release`: check an installation, and clear up after one."""

import asyncio
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from app.cli.client import Target, request_json
from app.cli.connect import connect, connect_to_api_server
from app.cli.options import AsJson, Context, Kubeconfig, Url, namespaced
from app.errors import UserError
from app.settings import load_settings
from app.terminal import print_lines

if TYPE_CHECKING:
    from app.doctor.api import JsonApi
    from app.doctor.installation import Installation
    from app.doctor.leftovers import Leftovers, Removal

_WRITES_AT_ONCE = 16
_NO_CHART = "For a Berth without the chart"


def doctor(
    namespace: Annotated[
        str | None, Option("--namespace", "-n", help="Berth's, if there are several.")
    ] = None,
    config: Annotated[
        Path | None, Option(help="Its settings.", metavar="FILE", rich_help_panel=_NO_CHART)
    ] = None,
    user: Annotated[
        str | None,
        Option(
            help="Who it is. Default: whoever you are.", metavar="NAME", rich_help_panel=_NO_CHART
        ),
    ] = None,
    follow_lease: Annotated[
        str | None, Option(help="As for berth serve.", metavar="NS/NAME", rich_help_panel=_NO_CHART)
    ] = None,
    probe_seconds: Annotated[
        float, Option(min=0, help="How long a probe pod may take. With 0, none is created.")
    ] = 20,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    url: Url = None,
) -> None:
    """Check versions, rights, CRDs, topology data and GPUs, and that Berth is really called."""
    settings, by_hand = load_settings(config), config or user or follow_lease
    if follow_lease:
        namespaced("--follow-lease", follow_lease)
    from app.doctor.checks import run_checks
    from app.doctor.installation import Installation, find_installation

    async def run() -> list[dict[str, str]]:
        found = []
        async with connect_to_api_server(kubeconfig, context) as api:
            installed = None if by_hand else await find_installation(api, namespace)
            if not (installed or by_hand or as_json):
                print("The chart is not installed, so the default settings are assumed.")
            home = namespace or "kube-system"
            installed = installed or Installation(settings, home, None, user, follow_lease)
            ask_status = partial(_status, Target(kubeconfig, context, _service_of(installed), url))
            async for check, result in run_checks(api, installed, probe_seconds, ask_status):
                found.append({"check": check, **result._asdict()})
                if not as_json:
                    print_lines(f"{result.verdict:9}{check:11}{result.message}")
                    if result.cure:
                        print_lines(f"{'':20}{result.cure}")
        return found

    results = asyncio.run(run())
    if as_json:
        print(json.dumps({"checks": results}, indent=2))
    raise Exit(any(each["verdict"] == "failed" for each in results))


def release(
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be removed.")] = False,
    scheduler_name: Annotated[
        list[str] | None,
        Option(help="One of Berth's schedulerNames; repeat it. Default: berth.", metavar="NAME"),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Lift Berth's gates and, once it is uninstalled, remove all else that it left."""
    from app.doctor.leftovers import find_leftovers

    async def run() -> bool:
        async with connect_to_api_server(kubeconfig, context) as api:
            found = await find_leftovers(api, scheduler_name or ["berth"])
            slots = asyncio.Semaphore(_WRITES_AT_ONCE)
            done = (_remove(api, each, slots, dry_run=dry_run) for each in found.removals)
            succeeded = all(await asyncio.gather(*done))
        _print_the_rest(found)
        return succeeded

    if not asyncio.run(run()):
        raise UserError("not everything could be removed; it is safe to run this again")


def _service_of(installed: "Installation") -> str | None:
    """Return the chart's status Service. Without the chart, it is found by its labels."""
    chart = installed.deployment
    return f"{installed.namespace}/{chart['metadata']['name']}-status" if chart else None


async def _status(where: Target) -> Any:
    async with connect(where) as berth:
        return await request_json(berth, "/status", {"limit": 0})


async def _remove(
    api: "JsonApi", it: "Removal", slots: asyncio.Semaphore, *, dry_run: bool
) -> bool:
    from app.kube.client import ApiError

    try:
        async with slots:
            if not dry_run:
                await api.call(it.method, it.path, it.body)
    except ApiError as error:
        if error.status != 404:
            print_lines(f"failed to remove  {it.what}: {it.subject}: {error}")
            return False
    print_lines(f"{'would remove' if dry_run else 'removed'}  {it.what}: {it.subject}")
    return True


def _print_the_rest(found: "Leftovers") -> None:
    if found.still_installed:
        gates = "Only gates are lifted" if found.removals else "No pod is at Berth's gate"
        print_lines(f"{gates}. All else stays, as {found.still_installed}.")
    elif not found.removals:
        print("There is nothing to remove.")
    rest = {
        "These holders guard GPUs that are still shared. Run this again later:": (
            found.holder_pods_in_use
        ),
        "These pods name Berth's scheduler, and wait until it runs:": found.waiting_pods,
    }
    for heading, names in rest.items():
        if names:
            print_lines(heading, *(f"  {name}" for name in names))
