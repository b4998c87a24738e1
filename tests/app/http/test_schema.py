"""schemathesis sends every route what its schema allows, and what it forbids."""

import os
import subprocess
import sys

EXAMPLES = os.environ.get("BERTH_FUZZ_EXAMPLES", "15")


def test_schemathesis_finds_no_500(own_berth, tmp_path):
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{own_berth.base_url}/openapi.json",
    ]
    command += ["--checks=not_a_server_error", "--mode=all", f"--max-examples={EXAMPLES}"]
    command += ["--generation-deterministic", "--no-color", "--phases=examples,coverage,fuzzing"]
    paths = own_berth.get("/openapi.json").json()["paths"]

    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {sum(map(len, paths.values()))}" in done.stdout
    assert '"level": "error"' not in own_berth.process.log.read_text()
