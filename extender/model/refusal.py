"""Why a pod may not have a node.

kube-scheduler counts reasons by equal text into the pod's condition and retries the pod when that
text changes, so these hold no node names, counters or times.
"""

from enum import IntEnum

from msgspec import Struct

from extender.model.text import shortened

REASON_PREFIX = "berth: "
"""Marks Berth's reasons in a pod's condition, where a restarted Berth finds whom to wake."""


class Refusal(IntEnum):
    """Arrays of verdicts hold these numbers, and 0 for a node that fits."""

    UNKNOWN_NODE = 1
    CORDONED = 2
    TAINTED = 3
    NOT_SELECTED = 4
    TOO_FEW_GPUS = 5
    GPUS_BUSY = 6
    NOT_ENOUGH_CPU = 7
    NOT_ENOUGH_MEMORY = 8
    TOO_MANY_PODS = 9
    NOT_ENOUGH_OTHER = 10
    HELD = 11
    LINKS_UNKNOWN = 12
    NOT_LINKED = 13
    BAD_POD = 14
    GANG_INCOMPLETE = 15
    GANG_DISAGREES = 16
    GANG_DOES_NOT_FIT = 17
    GANG_QUEUED = 18
    PLANNED_ELSEWHERE = 19
    VICTIMS_LEAVING = 20
    BACKED_OFF = 21
    PORT_TAKEN = 22
    ANTI_AFFINITY = 23
    OUTSIDE_DOMAIN = 24
    FARTHER = 25
    UNKNOWN_LEVEL = 26
    LEVELS_DISAGREE = 27
    GANG_UNKNOWN = 28
    UNKNOWN_QUEUE = 29
    QUEUE_CLOSED = 30
    OVER_LIMIT = 31
    OVER_QUOTA = 32
    MODEL_USED_UP = 33
    CANNOT_SHARE = 34
    GPU_TOO_SMALL = 35
    NO_SHARE = 36
    GPU_UNSAFE = 37
    ONE_REPLICA = 38
    NUMA_UNKNOWN = 39
    NUMA_REJECTED = 40
    NOT_ALIGNED = 41
    CLAIM_UNKNOWN = 42
    READINGS_AWAITED = 43
    NO_READING = 44
    POLICY_VIOLATED = 45
    GPU_SICK = 46
    NO_USAGE = 47
    UNDER_PRESSURE = 48
    NOT_ENOUGH_LENT = 49
    NODE_HOT = 50
    REPLICAS_MIXED = 51
    TOO_SMALL = 52

    @property
    def label(self) -> str:
        return self.name.lower()

    @property
    def text(self) -> str:
        return _TEXT[self]


_TEXT = {
    Refusal.UNKNOWN_NODE: "unknown node: Berth has not seen it in the cluster",
    Refusal.CORDONED: "node is cordoned",
    Refusal.TAINTED: "node has a taint that the pod does not tolerate",
    Refusal.NOT_SELECTED: "node does not match the pod's node selector or affinity",
    Refusal.TOO_FEW_GPUS: "node has too few GPUs even when empty",
    Refusal.TOO_SMALL: "node has too little of another resource even when empty",
    Refusal.GPUS_BUSY: "not enough free GPUs",
    Refusal.NOT_ENOUGH_CPU: "not enough free CPU",
    Refusal.NOT_ENOUGH_MEMORY: "not enough free memory",
    Refusal.TOO_MANY_PODS: "node has no room for another pod",
    Refusal.NOT_ENOUGH_OTHER: "not enough storage, huge pages or an extended resource",
    Refusal.HELD: "free capacity is held for other pods",
    Refusal.LINKS_UNKNOWN: "NVLink is required and the node's GPU topology is unknown",
    Refusal.NOT_LINKED: "NVLink is required and the GPUs it would get are not connected",
    Refusal.BAD_POD: "the pod is invalid",
    Refusal.GANG_INCOMPLETE: "gang is waiting for more members",
    Refusal.GANG_DISAGREES: "gang members disagree on the gang size",
    Refusal.GANG_DOES_NOT_FIT: "gang does not fit as a whole",
    Refusal.GANG_QUEUED: "waiting for other pods or gang members to start first",
    Refusal.PLANNED_ELSEWHERE: "another node is held for this pod",
    Refusal.VICTIMS_LEAVING: "waiting for preempted pods to leave",
    Refusal.BACKED_OFF: "backing off",
    Refusal.PORT_TAKEN: "a host port is taken",
    Refusal.ANTI_AFFINITY: "anti-affinity with another pod that goes with it",
    Refusal.OUTSIDE_DOMAIN: "node is outside the required topology domain",
    Refusal.FARTHER: "another node is closer to the rest of the gang",
    Refusal.UNKNOWN_LEVEL: "unknown topology level",
    Refusal.LEVELS_DISAGREE: "gang members disagree on the topology level",
    Refusal.GANG_UNKNOWN: "the pod's gang is not known yet",
    Refusal.CLAIM_UNKNOWN: "the pod's resource claims are not known yet",
    Refusal.UNKNOWN_QUEUE: "unknown queue",
    Refusal.QUEUE_CLOSED: "the queue does not take the pod",
    Refusal.OVER_LIMIT: "over the queue's limit",
    Refusal.OVER_QUOTA: "not preemptible, and over the queue's quota",
    Refusal.MODEL_USED_UP: "the queue may have no more GPUs of this model",
    Refusal.CANNOT_SHARE: "sharing needs whole NVIDIA GPUs and a working Berth agent on the node",
    Refusal.GPU_TOO_SMALL: "the node's GPUs have less memory than gpu-memory, or an unknown amount",
    Refusal.NO_SHARE: "no GPU has room for the share (an autoscaler cannot see this shortage)",
    Refusal.GPU_UNSAFE: "kubelet might hand out a GPU that is unhealthy or has lost its holder",
    Refusal.ONE_REPLICA: "the node's MPS sharing allows a pod only one replica",
    Refusal.NUMA_UNKNOWN: "one NUMA zone is required and the node's zones are unknown",
    Refusal.NUMA_REJECTED: "kubelet's Topology Manager policy would reject the pod",
    Refusal.NOT_ALIGNED: "one NUMA zone is required and the pod would not get one",
    Refusal.READINGS_AWAITED: "waiting for a telemetry policy's first readings",
    Refusal.NO_READING: "node has no current reading, and the telemetry policy blocks such nodes",
    Refusal.POLICY_VIOLATED: "node violates the pod's telemetry policy",
    Refusal.GPU_SICK: "a GPU of the node is too hot, or has a harmful XID or a failed row remap",
    Refusal.NO_USAGE: "node lends nothing, as it has no sound and current reading of its use",
    Refusal.UNDER_PRESSURE: "node lends nothing until its load falls and a cool-down ends",
    Refusal.NOT_ENOUGH_LENT: "node lends too little CPU or memory to batch work",
    Refusal.NODE_HOT: "node is too loaded for a latency-critical pod",
    Refusal.REPLICAS_MIXED: "batch work and a service might get replicas of the same GPU",
}


class PodRefusal(Struct, frozen=True):
    """A refusal that holds for the pod on every node."""

    refusal: Refusal
    cause: str = ""
    """Stable words that complete the reason."""
    figures: str = ""
    """Counts that change as the cluster does. Only explanations show them."""

    @property
    def text(self) -> str:
        """A reply repeats it for every node, so it is never long."""
        return f"{self.refusal.text}: {shortened(self.cause)}" if self.cause else self.refusal.text

    @property
    def full_text(self) -> str:
        return f"{self.text} ({self.figures})" if self.figures else self.text
