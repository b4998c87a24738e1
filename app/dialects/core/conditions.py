"""Read the PodScheduled condition, where kube-scheduler says why it found no node for a pod."""

import re

from app.dialects import names
from app.dialects.decoding.objects import PodObject
from extender.model.refusal import REASON_PREFIX
from extender.model.scheduler_message import SchedulerMessage

_PREFIX = re.compile(r"(?<!\d)\d+/\d+ nodes are available: ")
_COUNTED = re.compile(r"(?:^|, )(?=\d+ )")
_NO_DEVICES = "cannot allocate all claims"
_LACK_OF_ROOM = re.compile(f"Insufficient |Too many pods|free ports|{_NO_DEVICES}|{REASON_PREFIX}")
CURABLE = re.compile(
    f"{_LACK_OF_ROOM.pattern}|affinity rules|topology spread|max volume count|ReadWriteOncePod"
)
"""The reasons that may go when other pods leave, or when the rest of a gang comes."""
_ALSO_CHECKED_BY_BERTH = re.compile(
    f"Insufficient |Too many pods|free ports|{REASON_PREFIX}|had (untolerated )?taint"
    "|were unschedulable|Pod's node affinity|satisfy plugin|no nodes available"
)
_BY_A_CLUSTER_RULE = re.compile(
    r"(?i)persistent ?volume|\bpvc\b|volume (node affinity|zone)|enough free storage"
    "|max volume count|affinity rules|topology spread"
)
_SUFFIX = re.compile(
    r"\.? (?:no new claims to deallocate|still not schedulable).*|\. not found\.?$"
)
_ADVICE = (
    (r'persistentvolumeclaim "([^"]*)" not found', "create the PersistentVolumeClaim {0}"),
    (r"unbound immediate|find available persistent", "give its PersistentVolumeClaims volumes"),
    (
        r"volume node affinity|PersistentVolume's node|volume zone",
        "make room on a node that can reach its volumes",
    ),
    (r"(?i)volume|disk|storage|pvc", "free or replace the volumes that it uses"),
    (r"affinity|topology spread", "relax the pod affinity or spread rules that concern it"),
    (r"(?i)claim", "create its ResourceClaims, or free devices for them"),
)


def unschedulable_message(source: PodObject) -> str | None:
    """Return why no node passed, without the part on preemption. None if it is not refused."""
    for condition in source.status.conditions:
        if condition.type == "PodScheduled" and condition.reason == "Unschedulable":
            return condition.message.partition(" preemption: ")[0]
    return None


def read_scheduler_message(source: PodObject) -> SchedulerMessage:
    """Pick out the reasons that Berth may be unable to check, and add advice for them."""
    gates = tuple(
        each.name for each in source.spec.scheduling_gates if each.name != names.QUEUE_GATE
    )
    message = _SUFFIX.sub("", unschedulable_message(source) or "").rstrip(" .")
    reasons = filter(None, _COUNTED.split(_PREFIX.sub("", message, 1)))
    own = [each for each in reasons if not _ALSO_CHECKED_BY_BERTH.search(each)]
    if not own:
        return SchedulerMessage(message, gates=gates)
    cause = ", ".join(own)
    found = (
        words.format(*hit.groups()) for rule, words in _ADVICE if (hit := re.search(rule, cause))
    )
    # A plugin that refuses the pod before it looks at any node gives no count.
    everywhere = not own[0][0].isdigit() and not _LACK_OF_ROOM.search(cause)
    advice, has_other_rule = (
        next(found, "remove the cause that kube-scheduler names"),
        not all(map(_BY_A_CLUSTER_RULE.search, own)),
    )
    return SchedulerMessage(
        message, cause, advice, everywhere, has_other_rule, gates, _NO_DEVICES in message
    )
