"""Kinds as users type them: `job`, `jobs`, `Job`, `deploy` or `jobs.batch`."""

from app.dialects.workloads.catalog import GroupKind

POD, GANG = ("pod", "pods"), ("gang", "gangs")

_SHORT_KINDS = {
    "po": "pod",
    "deploy": "deployment",
    "sts": "statefulset",
    "rs": "replicaset",
    "cj": "cronjob",
    "lws": "leaderworkerset",
    "pg": "podgroup",
    "ksvc": "service",
}


def full_kind(said: str) -> str:
    return _SHORT_KINDS.get(said.lower(), said.lower())


def matches_kind(kind: GroupKind, said: str) -> bool:
    """Say whether what `full_kind` returned may mean this kind. "" means any."""
    name, _, group = said.partition(".")
    named = name in ("", kind.name.lower(), f"{kind.name.lower()}s")
    return named and (not group or group.endswith(kind.group))
