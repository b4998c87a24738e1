"""`/usage`: GPU-hours over a range of days, summed by whatever is asked for."""

from collections import defaultdict
from datetime import date
from typing import Annotated, Literal, get_args

from fastapi import FastAPI, Query, Response
from pydantic import BaseModel, Field

from app.dialects.decoding.times import date_of, day_number, timestamp
from app.http.explain.replies import Reply
from app.http.questions import ask
from app.http.wire import BadRequestError
from app.runtime.runtime import Runtime
from extender.accounting.periods import day_of
from extender.accounting.records import Account, Gap, GpuTime
from extender.model.text import closest_name, did_you_mean

Grouping = Literal["day", "month", "queue", "namespace", "user", "model"]

_GROUPINGS: tuple[str, ...] = get_args(Grouping)


class UsageQuery(BaseModel):
    first: date | None = Field(None, alias="from", description="Default: the first of the month.")
    last: date | None = Field(None, alias="to", description="Included. Default: today, in UTC.")
    by: str = Field("queue", description=f"Any of {', '.join(_GROUPINGS)}, with commas.")
    queue: str = Field("", description="Only it, and those below it.")
    namespace: str | None = None
    user: str | None = None
    model: str | None = None


class HoursReply(Reply):
    gpu_hours: float = Field(description="A share counts as its part of a GPU.")
    guaranteed: float = Field(description="The part that was within its Queue's quota.")
    borrowed: float = Field(description="The rest.")
    lost: float = Field(description="The whole runs that were evicted in these days.")


class UsageRow(HoursReply):
    key: dict[str, str] = Field(description="By each name in `by`. A value is empty if not known.")


class GapReply(Reply):
    start: str
    end: str


class UsageReply(Reply):
    first: date = Field(alias="from")
    last: date = Field(alias="to")
    by: list[str]
    since: str = Field(description="Nothing was counted before this.")
    until: str
    gaps: list[GapReply] = Field(description="Pods that were deleted in these may be missing.")
    trouble: str | None = Field(description="Why the figures may not outlast a restart.")
    hint: str | None = Field(description="Which filter names something that has no usage.")
    total: HoursReply
    rows: list[UsageRow] = Field(description="By day or month, and then the largest first.")


def add_usage(api: FastAPI, runtime: Runtime) -> None:
    @api.get("/usage", tags=["debugging"], response_model=UsageReply)
    async def usage(query: Annotated[UsageQuery, Query()]) -> Response:
        """GPU-hours that pods were given, whether or not they used them."""
        return await ask(runtime, lambda: _usage(runtime, query))


def _usage(runtime: Runtime, query: UsageQuery) -> UsageReply:
    scheduler, by = runtime.scheduler, _groupings(query.by)
    scheduler.count_usage(runtime.backend.view_time() or 0)
    today = date_of(day_of(scheduler.usage.counted_until))
    last = query.last or max(today, query.first or today)
    if (first := query.first or last.replace(day=1)) > last:
        raise BadRequestError(f"the first day, {first}, is after the last, {last}")
    sums, total, gaps = defaultdict[tuple[str, ...], GpuTime](GpuTime), GpuTime(), list[Gap]()
    queues, seen = scheduler.queues.with_descendants(query.queue), set[Account]()
    for day, usage in scheduler.usage.days(range(day_number(first), day_number(last) + 1)):
        when = str(date_of(day))
        gaps += usage.gaps
        seen.update(() if sums else usage.accounts)
        for account, time in usage.accounts.items():
            if _is_asked_for(account, query) and (not query.queue or account.queue in queues):
                parts = account._asdict() | {"day": when, "month": when[:7]}
                sums[tuple(parts[each] for each in by)].add(time)
                total.add(time)
    rows = [
        UsageRow(key=dict(zip(by, key, strict=True)), **dict(_hours(time)))
        for key, time in sums.items()
    ]
    rows.sort(key=lambda row: (row.key.get("day") or row.key.get("month", ""), -row.gpu_hours))
    return UsageReply(
        first=first,
        last=last,
        by=by,
        since=timestamp(scheduler.usage.since),
        until=timestamp(scheduler.usage.counted_until),
        gaps=[GapReply(start=timestamp(start), end=timestamp(end)) for start, end in _joined(gaps)],
        trouble=runtime.backend.usage_trouble() or None,
        hint=None if sums else _hint(query, seen),
        total=_hours(total),
        rows=rows,
    )


def _groupings(text: str) -> list[str]:
    names = list(dict.fromkeys(filter(None, (each.strip().lower() for each in text.split(",")))))
    if unknown := [each for each in names if each not in _GROUPINGS]:
        raise BadRequestError(
            f"usage cannot be by {unknown[0][:40]!r}; use {', '.join(_GROUPINGS)}"
        )
    return names


def _is_asked_for(account: Account, query: UsageQuery) -> bool:
    return (
        query.namespace in (None, account.namespace)
        and query.user in (None, account.user)
        and query.model in (None, account.model)
    )


def _hint(query: UsageQuery, accounts: set[Account]) -> str | None:
    for field in Account._fields:
        known = {getattr(each, field) for each in accounts} - {""}
        if (said := getattr(query, field)) and known and said not in known:
            alike = sorted(each for each in known if said.lower() in each.lower())
            meant = closest_name(said, known) or next(iter(alike), "")
            return f"The {field} {said} has no usage in these days{did_you_mean(meant) or '.'}"
    return None


def _hours(time: GpuTime) -> HoursReply:
    total, borrowed, lost = (
        round(each / 3600, 6) for each in (time.total, time.borrowed, time.lost)
    )
    guaranteed = round(max(total - borrowed, 0), 6)
    return HoursReply(gpu_hours=total, guaranteed=guaranteed, borrowed=borrowed, lost=lost)


def _joined(gaps: list[Gap]) -> list[Gap]:
    """Join the parts of a gap that spans midnight."""
    joined: list[Gap] = []
    for start, end in gaps:
        if joined and start <= joined[-1][1]:
            start, end = joined[-1][0], max(end, joined.pop()[1])
        joined.append((start, end))
    return joined
