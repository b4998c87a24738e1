"""Print how a fault run went."""

import shutil
import tempfile
from pathlib import Path
from statistics import median

from rich.console import Console
from rich.table import Table

from app.lab.chaos.evictions import CONSTRAINED, JUDGED
from app.lab.chaos.invariants import RULES
from app.lab.chaos.run import CRASH, PATIENCE, ChaosOutcome
from app.lab.control_plane.lab import Lab

_FATES = ("in gangs", "sharing", "with constraints", "gated", "evicted")


def print_outcome(console: Console, outcome: ChaosOutcome) -> None:
    seen, faults = outcome.seen, outcome.faults
    kinds = ", ".join(f"{kind} ({count})" for kind, count in sorted(faults.items()))
    console.print(f"\n{faults.total()} faults: {kinds}.")
    fates = ", ".join(f"{seen[fate]} {fate}" for fate in _FATES)
    console.print(f"{seen['states']} states checked. Pods: {seen['bound']} bound, {fates}.")
    console.print(
        f"{seen[JUDGED]} evictions judged, {seen[CONSTRAINED]} for jobs with constraints."
    )
    middle, most = median(outcome.calms), max(outcome.calms)
    console.print(f"The calm lasted {middle:.0f} s in the median round, and {most:.0f} s at most.")
    table = Table("Rule", "Breaches", "Longest in the calm", "Allowed", box=None, pad_edge=False)
    for rule in (*RULES, CRASH):
        count = sum(violation.rule == rule for violation in outcome.violations)
        times = ("", "never")
        if rule in PATIENCE:
            times = (f"{outcome.longest.get(rule, 0):.0f} s", f"{PATIENCE[rule]} s")
        table.add_row(rule, str(count), *times)
    console.print(table)
    for violation in outcome.violations:
        console.print(f"{violation.rule}: {violation.subject}")


def keep_evidence(lab: Lab) -> Path:
    """Copy the logs out of the lab's folder, which is deleted with the lab."""
    folder = Path(tempfile.mkdtemp(prefix="berth-chaos-"))
    for log in lab.folder.glob("*.log"):
        shutil.copy(log, folder)
    for kind in ("nodes", "pods", "events"):
        (folder / f"{kind}.json").write_bytes(lab.cluster.http.get(f"/api/v1/{kind}").content)
    return folder
