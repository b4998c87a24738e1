"""Job histories as people save them, and as sacct prints them."""

import pytest

from app.errors import UserError
from app.simulate.trace.compare import read_trace
from app.simulate.trace.jobs import TraceJob

CSV = "job,submit,duration,gpus,runtime,user,queue\na,0,12.5,8,60,ann,x\nb,30,1.125,16,,bo,\n"
JOBS = [TraceJob("a", 0, 12.5, 8, 60, "ann", "x"), TraceJob("b", 30, 1.125, 16, 0, "bo")]
SAME = {
    "plain": CSV.encode(),
    "BOM and CRLF": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": CSV.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": CSV.replace(",", ";").replace(".", ",").encode(),
    "capitals and spaces": CSV.replace("job,submit", "Job , Submit").encode(),
    "out of order": "\n".join(CSV.splitlines()[at] for at in (0, 2, 1)).encode(),
}
HEADER = "job,submit,duration,gpus\n"
SACCT = """\
JobID|Submit|Start|End|AllocTRES|Timelimit|User|Account|State
7|2026-01-01T00:00:00|2026-01-01T01:00:00|2026-01-01T03:00:00|cpu=8,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=80G|1-00:00:00|ann|x|COMPLETED
7.batch|2026-01-01T01:00:00|2026-01-01T01:00:00|2026-01-01T03:00:00|gres/gpu=4|||x|COMPLETED
8_1|2026-01-01T00:00:10|2026-01-01T00:00:10|2026-01-01T00:30:20|gres/gpu:a100=1,gres/gpu:v100=2|30:00|bo|x|TIMEOUT
9|2026-01-01T00:00:20|2026-01-01T00:00:20|2026-01-01T00:01:20|gres/gpu=1|UNLIMITED|bo|y|CANCELLED by 5
10|2026-01-01T00:00:30|None|2026-01-01T00:00:40||01:00:00|bo|y|CANCELLED by 5
11|2026-01-01T00:00:30|2026-01-01T00:00:30|Unknown|gres/gpu=1|01:00:00|bo|y|RUNNING
12|2026-01-01T00:00:30|2026-01-01T00:00:30|2026-01-01T00:00:40|cpu=1|01:00:00|bo|y|FAILED
"""  # noqa: E501
T0 = 1_767_225_600


def in_columns(text):
    rows = [line.split("|") for line in text.splitlines()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "".join(" ".join(map(str.rjust, row, widths)) + " \n" for row in rows)


def read(tmp_path, content):
    (path := tmp_path / "jobs.csv").write_bytes(
        content if type(content) is bytes else content.encode()
    )
    return read_trace(path)


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == (JOBS, [])


@pytest.mark.parametrize(
    "text",
    [SACCT, SACCT.replace("\n", "|\r\n"), in_columns(SACCT), f"$ sacct -P\n{SACCT}{SACCT[:62]}"],
    ids=["-P", "-p", "columns", "pasted"],
)
def test_sacct_gives_the_jobs_that_ended_and_says_what_is_left_out(tmp_path, text):
    jobs, notes = read(tmp_path, text)

    assert jobs == [
        TraceJob("7", T0, 7200, 4, 86400, "ann", "x"),
        TraceJob("8_1", T0 + 10, 1810, 3, 1810, "bo", "x"),
        TraceJob("9", T0 + 20, 60, 1, 0, "bo", "y"),
    ]
    assert notes == [
        f"Left out, as they {why}: 1 of the jobs."
        for why in ("never started", "had not ended", "have no GPUs")
    ]


MISTAKES = {
    "a missing column": ("job,submit,gpus\na,0,1\n", "row 1: the header lacks duration"),
    "a misspelt one": (f"{HEADER[:-1]},runtme\na,0,1,1,1\n", "runtme is unknown; is it runtime"),
    "a unit": (f"{HEADER}a,0,5m,1\n", "row 2: duration is '5m'; write seconds"),
    "a negative time": (f"{HEADER}a,-1,5,1\n", "submit is '-1'"),
    "thousands or decimals": (f"{HEADER}a,0,1.200,1\n", "duration is '1.200'"),
    "a part of a GPU": (f"{HEADER}a,0,5,0.5\n", "gpus is '0.5'"),
    "a name twice": (f"{HEADER}a,0,5,1\na,1,5,1\n", "row 3: the job 'a' is also in row 2"),
    "totals": (f"{HEADER}a,0,5,1\nb,0,5,1\nTotal,0,10,2\n", "looks like a row of totals"),
    "no GPUs": (f"{HEADER}a,0,5,0\n", "has no job that ran with GPUs"),
    "sacct's default": ("JobID|JobName|State\n1|a|COMPLETED\n", "lacks Submit, AllocTRES, Start"),
    "a cell cut short": (SACCT.replace("gres/gpu=1|UN", "billing=1+|UN"), "is cut short"),
    "another format of time": (
        SACCT.replace("9|2026-01-01T00:00:20", "9|Ystday 12:00"),
        "SLURM_TIME",
    ),
}


@pytest.mark.parametrize(("text", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named(tmp_path, text, words):
    with pytest.raises(UserError, match=words):
        read(tmp_path, text)
