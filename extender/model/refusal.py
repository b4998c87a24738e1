"""The one table of refusals: why a pod may not have a node.

Rules and the engine give them. The verbs, Events, metrics and explanations read their words here.

kube-scheduler counts reasons by equal text into the pod's condition and retries the pod when that
text changes, so a text holds no node names, counters or times.
"""

from enum import IntEnum, unique
from typing import Self

from msgspec import Struct

from extender.model.text import shortened

REASON_PREFIX = "berth: "
"""Marks Berth's reasons in a pod's condition, where a restarted Berth finds whom to wake."""


@unique
class Refusal(IntEnum):
    """A reason to refuse a node or a pod. Its name, in lower case, is the label that users see.

    A row has these columns, of which the last is optional:

    - a number below 256 that no other row has. Arrays of verdicts hold it, and 0 for a node that
      fits. Of several that stop a gang, its summary names the highest.
    - `text`: the reason that kube-scheduler is given.
    - `explanation`: completes "each of the 3 nodes with room for it (a, b, c) ...". The default
      quotes the text. `diagnosis/messages/nodes.py` and `cluster_rules.py` add the particulars.
    """

    _value_: int
    text: str
    explanation: str

    def __new__(cls, number: int, text: str = "", explanation: str = "") -> Self:
        row = int.__new__(cls, number)
        row._value_, row.text = number, text
        row.explanation = explanation or f"is refused: {text}"
        return row

    # Refusals of a node, in the order of blame: from the most lasting cause to the least.
    TOO_FEW_GPUS = 5, "node has too few GPUs even when empty"
    TOO_SMALL = 52, "node has too little of another resource even when empty"
    NOT_SELECTED = 4, "node does not match the pod's node selector or affinity"
    VOLUME_UNREACHABLE = (
        53,
        "node cannot reach the pod's volumes",
        "cannot reach its volumes",
    )
    NO_VOLUME = (
        54,
        "no volume is free or can be made for a claim on the node",
        "has no volume for it",
    )
    NO_STORAGE = (
        55,
        "not enough storage capacity for a new volume",
        "has too little storage capacity",
    )
    POD_AFFINITY = (
        56,
        "node does not match the pod's affinity to other pods",
        "is ruled out by its pod affinity",
    )
    NO_SPREAD_LABEL = (
        57,
        "node lacks a label of the pod's topology spread constraints",
        "lacks a topology label",
    )
    RESERVED = 84, "node is reserved for a Queue or for maintenance", "is reserved"
    CORDONED = 2, "node is cordoned", "is cordoned"
    TAINTED = (
        3,
        "node has a taint that the pod does not tolerate",
        "has a taint that it does not tolerate",
    )
    DRIVER_UPGRADE = (
        83,
        "the GPU Operator is clearing the node to upgrade its driver",
        "is being cleared for an upgrade of its GPU driver",
    )
    CANNOT_SHARE = (
        34,
        "sharing needs whole NVIDIA GPUs and a working Berth agent on the node",
        "lacks a working Berth agent, or whole GPUs that it can share",
    )
    GPU_TOO_SMALL = 35, "the node's GPUs have less memory than gpu-memory, or an unknown amount"
    NO_DEVICES = 64, "the node has no DRA devices that could serve the pod"
    NO_USAGE = (
        47,
        "node lends nothing, as it has no sound and current reading of its use",
        "lends nothing, as its use is not known",
    )
    UNDER_PRESSURE = (
        48,
        "node lends nothing until its load falls and a cool-down ends",
        "lends nothing until its load has fallen",
    )
    GPUS_BUSY = 6, "not enough free GPUs"
    NOT_ENOUGH_LENT = 49, "node lends too little CPU or memory to batch work"
    NOT_ENOUGH_CPU = 7, "not enough free CPU", "has too little free CPU"
    NOT_ENOUGH_MEMORY = 8, "not enough free memory", "has too little free memory"
    NOT_ENOUGH_OTHER = 10, "not enough storage, huge pages or an extended resource"
    TOO_MANY_PODS = 9, "node has no room for another pod", "has as many pods as kubelet allows"
    NO_SHARE = 36, "no GPU has room for the share (an autoscaler cannot see this shortage)"
    OTHER_NAMESPACE = (
        80,
        "the GPUs with room for the share are shared by another namespace"
        " (an autoscaler cannot see this shortage)",
    )
    DEVICES_BUSY = (
        65,
        "the DRA devices that could serve the pod are in use",
        "has its matching DRA devices in use",
    )
    HELD = 11, "free capacity is held for other pods", "is held for other pods"
    GPU_UNSAFE = (
        37,
        "kubelet might hand out a GPU that is unhealthy or has lost its holder",
        "might give it a GPU that is unhealthy, or that other pods share",
    )
    ONE_REPLICA = (
        38,
        "the node's device plugin allows a pod only one replica",
        "has a device plugin that allows a pod 1 replica",
    )
    REPLICAS_MIXED = (
        51,
        "batch work and a service might get replicas of the same GPU",
        "might put batch work and a service on the same GPU",
    )
    PORT_TAKEN = 22, "a host port is taken", "has a pod on its host port"
    CLAIM_IN_USE = (
        58,
        "another pod has the pod's ReadWriteOncePod claim",
        "cannot mount its claim",
    )
    ATTACH_LIMIT = (
        59,
        "node cannot attach that many more volumes",
        "cannot attach that many more volumes",
    )
    NUMA_REJECTED = (
        40,
        "kubelet's Topology Manager policy would reject the pod",
        "has a Topology Manager that would reject the pod",
    )
    NUMA_UNKNOWN = (
        39,
        "one NUMA zone is required and the node's zones are unknown",
        "has no known NUMA zones, and the pod requires one",
    )
    NOT_ALIGNED = (
        41,
        "one NUMA zone is required and the pod would not get one",
        "has no single NUMA zone with that room",
    )
    LINKS_UNKNOWN = (
        12,
        "NVLink is required and the node's GPU topology is unknown",
        "has no known GPU topology",
    )
    NOT_LINKED = (
        13,
        "NVLink is required and the GPUs it would get are not connected",
        "would give it GPUs that NVLink does not connect",
    )
    LINKS_UNCERTAIN = (
        66,
        "NVLink is required and kubelet might pick GPUs that are not connected",
        "might give it unconnected GPUs, as no agent has reported which ones the other pods have",
    )
    READINGS_AWAITED = 43, "waiting for a telemetry policy's first readings"
    NO_READING = 44, "node has no current reading, and the telemetry policy blocks such nodes"
    POLICY_VIOLATED = 45, "node violates the pod's telemetry policy"
    GPU_SICK = (
        46,
        "a GPU of the node is too hot, or has a harmful XID or a failed row remap",
        "has an unhealthy GPU",
    )
    NODE_HOT = 50, "node is too loaded for a latency-critical pod"
    OUTSIDE_DOMAIN = 24, "node is outside the required topology domain"
    ANTI_AFFINITY = (
        23,
        "node does not match the pod's anti-affinity",
        "is ruled out by its anti-affinity",
    )
    EXISTING_ANTI_AFFINITY = (
        60,
        "another pod's anti-affinity keeps the pod off the node",
        "is ruled out by another pod's anti-affinity",
    )
    HELD_SPREAD = (
        63,
        "the pod would upset the topology spread of a pod that has a hold",
        "is ruled out by another pod's topology spread",
    )
    TOPOLOGY_SPREAD = (
        61,
        "node does not match the pod's topology spread constraints",
        "is ruled out by its topology spread",
    )
    MODEL_USED_UP = (
        33,
        "the queue may have no more GPUs of this model",
        "has a model of GPU that its queue may have no more of",
    )
    PLANNED_ELSEWHERE = 19, "another node is held for this pod", "was ruled out by kube-scheduler"

    # Refusals that no explanation blames on a node. Their order does not matter.
    UNKNOWN_NODE = 1, "unknown node: Berth has not seen it in the cluster"
    BAD_POD = 14, "the pod is invalid"
    GANG_INCOMPLETE = 15, "gang is waiting for more members"
    GANG_DISAGREES = 16, "gang members disagree on the gang size"
    GANG_DOES_NOT_FIT = 17, "gang does not fit as a whole"
    GANG_QUEUED = 18, "waiting for other pods or gang members to start first"
    VICTIMS_LEAVING = 20, "waiting for preempted pods to leave"
    BACKED_OFF = 21, "backing off"
    FARTHER = 25, "another node is closer to the rest of the gang"
    UNKNOWN_LEVEL = 26, "unknown topology level"
    LEVELS_DISAGREE = 27, "gang members disagree on the topology level"
    GANG_UNKNOWN = 28, "the pod's gang is not known yet"
    UNKNOWN_QUEUE = 29, "unknown queue"
    QUEUE_CLOSED = 30, "the queue does not take the pod"
    OVER_LIMIT = 31, "over the queue's limit"
    OVER_QUOTA = 32, "not preemptible, and over the queue's quota"
    CLAIM_UNKNOWN = 42, "the pod's resource claims are not known yet"
    ALLOCATING_DEVICES = 67, "waiting for the allocation of a ResourceClaim to be written"
    VOLUME_CLAIM = 62, "a PersistentVolumeClaim cannot be used"
    UNWIRED = 81, "the pod is not wired for a shared GPU"
    OVER_RESOURCE_QUOTA = 82, "over the namespace's ResourceQuota"
    OVER_USER_LIMIT = 85, "over the queue's limit for one user"
    BUDGET_SPENT = 86, "over the queue's budget"
    PAUSED = 87, "paused"

    @property
    def label(self) -> str:
        return self.name.lower()

    @property
    def has_room(self) -> bool:
        """Whether a node that is blamed for this has the GPUs: its row is not above `GPUS_BUSY`."""
        return BLAME_ORDER.index(self) >= BLAME_ORDER.index(Refusal.GPUS_BUSY)


BLAME_ORDER = tuple(Refusal)
"""An explanation takes nodes away in this order, and blames the refusal that took the last ones."""


class PodRefusal(Struct, frozen=True):
    """A refusal that holds for a pod on every node, with its details."""

    refusal: Refusal
    cause: str = ""
    """Stable words that complete the reason."""
    figures: str = ""
    """Counts that change as the cluster does. Only explanations show them."""

    @property
    def text(self) -> str:
        """The reason with its cause, kept short because a reply repeats it for every node."""
        return f"{self.refusal.text}: {shortened(self.cause)}" if self.cause else self.refusal.text

    @property
    def full_text(self) -> str:
        return f"{self.text} ({self.figures})" if self.figures else self.text
