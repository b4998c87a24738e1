"""The entry point: it registers every command, and prints a `UserError` as one message."""

import logging
import sys
from importlib.metadata import version
from importlib.util import find_spec
from io import TextIOWrapper
from typing import Annotated

import typer

from app.cli import (
    agent,
    control,
    doctor,
    explain,
    import_queues,
    jobs,
    register,
    serve,
    simulate,
    snapshot,
    status,
    usage,
)
from app.errors import UserError
from app.logs import text_handler
from app.terminal import error_text


def _add_lab_commands(berth: typer.Typer) -> None:
    """Add `demo`, `bench` and `lab`. In the image, which has no lab, they say where to get it."""
    if find_spec("app.lab") is None:
        any_arguments = {"allow_extra_args": True, "ignore_unknown_options": True}
        for name in ("demo", "bench", "lab"):
            berth.command(name, context_settings=any_arguments)(_needs_the_lab)
        return
    from app.lab import commands
    from app.lab.bench.command import bench

    berth.command()(commands.demo)
    berth.command()(bench)
    berth.add_typer(commands.commands, name="lab")


def _needs_the_lab(context: typer.Context) -> None:
    """Not in the image. Run it from Berth's repository or wheel."""
    name = context.info_name
    raise UserError(
        f"{name} is not in the image; run `uv run berth {name}` in Berth's repository,"
        " or install its wheel"
    )


berth = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
berth.command()(explain.explain)
berth.command()(jobs.jobs)
berth.command()(control.pause)
berth.command()(control.resume)
berth.command()(control.set_priority)
berth.command()(usage.usage)
berth.command()(status.status)
berth.command()(status.ui)
berth.command()(snapshot.snapshot)
berth.command("import")(import_queues.import_queues)
berth.command()(doctor.doctor)
berth.command()(doctor.release)
berth.command()(serve.serve)
berth.command()(agent.agent)
berth.command()(register.scheduler_config)
berth.command()(register.webhook_config)
_add_lab_commands(berth)
berth.add_typer(simulate.commands, name="simulate")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"berth {version('berth-scheduler')}")
        raise typer.Exit


@berth.callback()
def _options(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A kube-scheduler extender for clusters that share GPUs."""


def kubectl_plugin() -> None:
    """Run as `kubectl berth`, which kubectl finds as the program `kubectl-berth`."""
    main("kubectl berth")


def main(name: str = "berth") -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.lastResort = text_handler()
    try:
        berth(prog_name=name)
    except UserError as error:
        print(error_text(error), file=sys.stderr)
        sys.exit(1)
