"""Rounds of overlapping faults, each followed by calm until all is as it should be."""

import json
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from app.certificates import issue
from app.lab.chaos import invariants, tenants
from app.lab.chaos.checker import Checker
from app.lab.chaos.faults import Faults, Struck
from app.lab.chaos.invariants import Violation
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.crds import serve_kinds
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.processes import LOOPBACK, LabError, wait_for
from app.lab.control_plane.replicas import LabReplica
from app.registration import webhook_config
from app.settings import Settings

CRASH = "error in Berth's log"
GRACE_SECONDS = 3
PATIENCE = {
    invariants.PARTIAL: GRACE_SECONDS + 40,
    invariants.IDLE_HOLDER: 45,
    invariants.IDLE_GATE: 45,
    invariants.UNPLACED: 150,
}
"""How long each may last in the calm. That has to cover a failover, and for a pod its back-off."""

_SETTINGS: Json = {
    "gangGraceSeconds": GRACE_SECONDS,
    "holdSeconds": 5,
    "bindTimeoutSeconds": 40,
    "watchSilenceSeconds": 4,
    "selfCheckSeconds": 10,
    # A job that collects keeps room from pods that fit, as it is meant to.
    "starvationSeconds": -1,
    "evictionsPerMinute": 1000,
}
_FAULTS_PER_ROUND, _AT_ONCE = 5, 2
_STRIKE_SECONDS = 12
_QUIET_SECONDS, _POLL_SECONDS = 1, 0.25
_MAX_CALM_SECONDS = 300


@dataclass
class ChaosOutcome:
    faults: Counter[str] = field(default_factory=Counter)
    """Only those that struck."""
    calms: list[float] = field(default_factory=list)
    longest: dict[str, float] = field(default_factory=dict)
    violations: list[Violation] = field(default_factory=list)
    seen: Counter[str] = field(default_factory=Counter)


def run_chaos(lab: Lab, seed: int, faults: int, tell: Callable[[str], None]) -> ChaosOutcome:
    """Run rounds of faults.

    The seed fixes the faults' order and the jobs. It cannot fix how processes interleave.
    """
    with ExitStack() as cleanup:
        replicas = _set_up(lab, cleanup)
        checker = cleanup.enter_context(closing(Checker(lab.cluster)))
        own = lab.cluster.another()
        cleanup.callback(own.http.close)
        teams = tenants.Teams(own, Random(f"jobs {seed}"))
        repertoire = Faults(lab, replicas, Random(f"victims {seed}"))
        outcome, random = ChaosOutcome(seen=checker.seen), Random(seed)
        kinds = _shuffled_for_ever(list(repertoire.kinds), random)

        def keep_up() -> None:
            _play_kubelet(replicas)
            teams.sweep()

        teams.fill()
        while (left := faults - outcome.faults.total()) > 0 and not outcome.violations:
            chosen = [next(kinds) for _ in range(_FAULTS_PER_ROUND)][:left]
            with teams.busy():
                struck = _storm(repertoire, chosen, random)
            outcome.faults.update(struck)
            outcome.violations += [*_calm(checker, keep_up, outcome), *checker.violations]
            outcome.violations += checker.futile_evictions()
            done = f"{outcome.faults.total()}/{faults}"
            tell(f"{done:>7}  {', '.join(struck)}; calm for {outcome.calms[-1]:.0f} s")
        outcome.violations += _errors_in(lab.folder)
        return outcome


def _set_up(lab: Lab, cleanup: ExitStack) -> list[LabReplica]:
    lab.start_controller_manager()
    lab.start_kubelets()
    serve_kinds(lab.cluster, tenants.queues())
    lab.cluster.create_all(map(tenants.node, range(tenants.NODES)))
    for each in tenants.volumes():
        lab.cluster.create(each)
    certificate, key = issue([LOOPBACK])
    (lab.folder / "tls.crt").write_bytes(certificate)
    (lab.folder / "tls.key").write_bytes(key)
    replicas = []
    for name in ("replica-a", "replica-b"):
        port = lab.reserve_port()
        flags = [f"--webhook-certs={lab.folder}", f"--webhook-port={port}"]
        flags.append("--follow-lease=kube-system/berth")
        replicas.append(cleanup.enter_context(closing(LabReplica(lab, name, _SETTINGS, flags))))
        replicas[-1].start_berth(wait=False)
        hooks = webhook_config(f"https://{LOOPBACK}:{port}", certificate, Settings())
        lab.cluster.create(hooks | {"metadata": {"name": name}})
    for replica in replicas:
        replica.berth.wait_until_ready(f"{replica.url}/readyz")
        replica.start_scheduler()
    return replicas


def _shuffled_for_ever(kinds: list[str], random: Random) -> Iterator[str]:
    while True:
        yield from random.sample(kinds, len(kinds))


def _storm(repertoire: Faults, kinds: list[str], random: Random) -> list[str]:
    struck: list[str] = []
    active: deque[tuple[str, Struck, ExitStack]] = deque()

    def mend_the_oldest() -> None:
        kind, has_struck, fault = active.popleft()
        with fault, suppress(LabError):
            wait_for(has_struck, kind, _STRIKE_SECONDS)
            struck.append(kind)

    for kind in kinds:
        fault = ExitStack()
        active.append((kind, fault.enter_context(repertoire.kinds[kind]()), fault))
        time.sleep(random.uniform(0.3, 2.5))
        if len(active) == _AT_ONCE:
            mend_the_oldest()
    while active:
        mend_the_oldest()
    return struck


def _calm(checker: Checker, keep_up: Callable[[], None], outcome: ChaosOutcome) -> list[Violation]:
    """Return what outlasted its time. A cluster that never comes to rest fails too."""
    began = troubled_at = time.monotonic()
    since: dict[Violation, float] = {}
    overdue: list[Violation] = []
    while not overdue and (now := time.monotonic()) < troubled_at + _QUIET_SECONDS:
        keep_up()
        since = {violation: since.get(violation, now) for violation in checker.outstanding()}
        for violation, at in since.items():
            outcome.longest[violation.rule] = max(outcome.longest.get(violation.rule, 0), now - at)
            if now - at > PATIENCE[violation.rule] or now - began > _MAX_CALM_SECONDS:
                overdue.append(violation)
        time.sleep(_POLL_SECONDS)
        troubled_at = time.monotonic() if since else troubled_at
    outcome.calms.append(time.monotonic() - began)
    return overdue


def _errors_in(folder: Path) -> set[Violation]:
    """Return the errors in a log. No fault excuses an exception."""
    lines = (line for log in folder.glob("berth-*.log") for line in log.read_text().splitlines())
    errors = (json.loads(line) for line in lines if '"level": "error"' in line and line[-1] == "}")
    return {Violation(CRASH, each["message"].strip()) for each in errors}


def _play_kubelet(replicas: list[LabReplica]) -> None:
    """Restart a kube-scheduler that has exited, as it does on losing the Lease. Berth must not."""
    for replica in replicas:
        replica.berth.check()
        try:
            replica.scheduler.check()
        except LabError:
            replica.start_scheduler(wait=False)
