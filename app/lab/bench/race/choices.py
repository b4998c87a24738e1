"""What the race's options choose between. The command line imports this, so it imports little."""

from enum import StrEnum


class RaceCase(StrEnum):
    BACKLOG = "backlog"
    GANG = "gang"
    RECLAIM = "reclaim"
    DEPLOYMENTS = "deployments"


class WorkloadApi(StrEnum):
    """Whose objects tell the scheduler of queues and gangs."""

    BERTH = "berth"
    KAI = "kai"
    VOLCANO = "volcano"
    NONE = "none"
