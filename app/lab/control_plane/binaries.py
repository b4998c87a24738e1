"""Fetch programs from conda-forge, once, into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import rattler
from rich.console import Console
from rich.progress import DownloadColumn, Progress, SpinnerColumn, TaskID

from app.errors import UserError
from app.lab import DEFAULT_KUBERNETES

_SOLVE_SECONDS = 120


class InstallError(UserError):
    pass


def control_plane_binaries(kubernetes: str = DEFAULT_KUBERNETES) -> Path:
    """Return the folder with etcd, the Kubernetes servers and kubectl."""
    if not re.fullmatch(r"1\.[0-9]+", kubernetes):
        raise UserError(f"{kubernetes!r} is not a Kubernetes version such as {DEFAULT_KUBERNETES}")
    specs = (f"kubernetes-server {kubernetes}.*", f"kubernetes-client {kubernetes}.*", "etcd")
    return fetch(f"kubernetes-{kubernetes}", specs)


def fetch(name: str, specs: Sequence[str]) -> Path:
    """Install packages under `name` unless that was done before, and return their `bin`."""
    prefix = _cache() / name
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(name, specs, prefix))
                complete.touch()
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InstallError(f"cannot install {name} from conda-forge: {cause}") from error
    return prefix / "bin"


def _cache() -> Path:
    if folder := os.environ.get("BERTH_LAB_CACHE"):
        return Path(folder).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"


async def _install(name: str, specs: Sequence[str], prefix: Path) -> None:
    columns = (SpinnerColumn(), *Progress.get_default_columns()[:2], DownloadColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task(f"Fetching {name} from conda-forge (once)", total=None)
        solving = rattler.solve(
            ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        records = await asyncio.wait_for(solving, _SOLVE_SECONDS)
        total_bytes = sum(record.size or 0 for record in records)
        progress.update(task, total=total_bytes)
        bar = _Bar(progress, task)  # type: ignore[abstract]  # The other callbacks are no-ops.
        await rattler.install(records, prefix, show_progress=False, reporter=bar)
        progress.update(task, completed=total_bytes)


class _Bar(rattler.InstallerReporter):
    def __init__(self, progress: Progress, task: TaskID) -> None:
        self._progress = progress
        self._task = task
        self._received: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._progress.update(self._task, completed=sum(list(self._received.values())))
