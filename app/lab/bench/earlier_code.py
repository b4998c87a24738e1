"""Time the large reclaim in a checkout of Berth, so that earlier code can be a baseline."""

import os
import subprocess
import sys
from pathlib import Path

from app.lab.control_plane.processes import LabError, die_with_parent

THIS_CHECKOUT = Path(__file__).parents[3]

_PROGRAM = (
    "from app.lab.bench.reclaims import measure_large_reclaim;"
    "print(measure_large_reclaim({nodes}, {repeats})[0])"
)


def reclaim_seconds_in(checkout: Path, nodes: int, repeats: int) -> float:
    """Return the median that the checkout's own benchmark measures, in a new process."""
    result = subprocess.run(
        [sys.executable, "-c", _PROGRAM.format(nodes=nodes, repeats=repeats)],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout.absolute())},
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=die_with_parent,
    )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise LabError(f"the benchmark in {checkout} failed: {cause}")
    return float(result.stdout.split()[-1])
