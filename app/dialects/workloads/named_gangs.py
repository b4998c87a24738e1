"""What a pod's workload has to say about a gang that the pod names by a convention.

A named gang normally wins over the workload's own. But controllers name gangs too, without regard
to stages or to a stated size, and a PodGroup may keep its size while the workload shrinks.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from app.dialects.workloads.catalog import Workload
from app.dialects.workloads.conventions import opts_out
from app.dialects.workloads.membership import GangError, GivesWay, MembershipSpec
from extender.model.gang import GroupSpec

ReadOwn = Callable[[Workload], MembershipSpec | None]
"""A function that reads the pod's place in a workload's own gang."""

_PARTS = ("apps", "batch")
"""The API groups of workloads that are often only one part of a named gang."""


def gives_way(
    named: MembershipSpec, workload: Workload, read: ReadOwn, has_size: Callable[[], bool]
) -> bool:
    """Say whether the workload's own gang is used in place of the named one."""
    if named.gives_way is GivesWay.TO_STAGES:
        with suppress(GangError):
            return bool((own := read(workload)) and own.is_staged)
    if named.gives_way is GivesWay.TO_A_SIZE:
        return has_size()
    return named.gives_way is GivesWay.ALWAYS


def follow_workload(named: MembershipSpec, owners: Sequence[Workload], read: ReadOwn) -> None:
    """Fit a named gang, in place, to what its workload is now. That is the first of `owners`.

    The minimum is lowered only if the gang has no other workload's pods. Where that is not known,
    the gang keeps its minimum, and may run below it.
    """
    workload, root, own = owners[0], named.groups[0], None
    whole = workload.cached(_without_opt_outs)
    whole.finished_jobs = workload.finished_jobs
    with suppress(GangError):
        own = read(whole)
    if own is None:
        return
    pods, is_part = _named_pods(workload, own, read), workload.ref.kind.group in _PARTS
    has_shrunk = workload.is_edited and 0 < pods < root.min_pods
    finished = workload.progress.finished
    needs_fewer = own.groups[0].min_pods < min(own.replicas, root.min_pods)
    is_elastic = own.grace_seconds == math.inf or (needs_fewer and not (is_part or own.is_staged))
    named.may_run_short = own.may_run_short or has_shrunk or is_elastic
    is_sole = any(each.uid == named.made_for for each in owners) if named.made_for else not is_part
    if is_sole and not named.is_joint and (has_shrunk or finished):
        named.groups = (GroupSpec(root.name, max(min(root.min_pods, pods) - finished, 1)),)
        named.finished = finished
    else:
        named.may_be_too_large = has_shrunk


def _named_pods(workload: Workload, own: MembershipSpec, read: ReadOwn) -> int:
    """Return how many of the workload's pods name a gang: all, unless only some templates do."""
    with suppress(GangError):
        if (rest := read(workload)) and rest.replicas < own.replicas:
            return own.replicas - rest.replicas
    return own.replicas


def _without_opt_outs(workload: Workload) -> Workload:
    """Return the workload as it would be if none of its templates named a gang."""

    def cleared(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cleared, value))
        if not isinstance(value, dict):
            return value
        return {} if opts_out(value) else {key: cleared(each) for key, each in value.items()}

    return replace(workload, body=cleared(workload.body), _derived={})
