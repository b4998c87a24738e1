"""The `memory` of a snapshot file. The keys are the file's format, and never change.

Within a version of the format, fields are only ever added, and each has a default. Pods are named
by UID, and times are Unix times. This module imports no kernel, so a file can be read without them.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

_Seconds = Annotated[int, Meta(ge=1, le=1 << 40)]


class _Record(Struct, rename="camel", omit_defaults=True):
    pass


class SavedHold(_Record):
    """An `Allocation` that is not bound yet."""

    pod: str
    node: str
    state: str = "planned"
    cards: list[str] = []
    """The names of the holder pods of its shared GPUs."""
    gpus: list[int] = []


class SavedPlan(_Record):
    """The holds of one unit."""

    key: str
    holds: list[SavedHold]
    victims: list[str] = []
    arrived: list[str] = []
    """The members that wait in `/bind`."""


class SavedReservation(_Record):
    """The placeholders of one reservation."""

    key: str
    holds: list[SavedHold]
    expected_at: int = 0
    claim: str = "starving"
    starving_at: float = 0
    victims_due_at: float = 0


class SavedStartFailure(_Record):
    """Why a gang that did not come up is backing off, if it is, and the nodes that it avoids."""

    cause: str = ""
    nodes: list[str] = []


class SavedPendingPod(_Record):
    """A pending pod: whether it is adopted, whether Berth refused it, and its node sets."""

    adopted: bool = field(default=False, name="ours")
    refused_by_berth: bool = field(default=False, name="parked")
    withheld: list[str] = field(default_factory=list, name="avoided")
    vouched: list[str] = []


class SavedUnit(_Record):
    """The preemption state and the back-off of one gang or lone pod."""

    note: str = ""
    attempts: int = field(default=0, name="strikes")
    paused_until: float = 0
    backed_off_until: float = 0
    backed_off_for: str = ""


class SavedPlacementReason(_Record):
    """Why a pod got its node."""

    node: str
    fitting: int = 0
    rival: str = ""
    score: str = ""
    victims: int = 0


class SavedDecision(_Record):
    """One entry of the journal."""

    at: float
    deed: str
    pod: str
    uid: str
    node: str = ""
    owner: str = ""
    reason: str = ""
    message: str = ""
    gang: str = ""
    workload: str = ""


class SavedGpuRequest(_Record):
    """One kind of request in the workload mix, and how many pods made it."""

    pods: int
    cpu: int = 0
    memory: int = 0
    cards: int = 1
    millionths: int = 0
    mebibytes: int = 0
    models: list[str] = []


class SavedMetric(_Record):
    """The last poll of one metric."""

    nodes: list[str] = []
    values: list[float] = []
    ages: list[float] = []
    cause: str = ""
    trouble: str = ""
    gpus: list[tuple[int | None, str]] = []
    """For a metric of GPUs: the index and UUID that go with each value."""


class SavedJobClass(_Record):
    """The last run times of one class of jobs."""

    namespace: str
    word: str
    milli: int
    seconds: list[_Seconds]


class SavedRunTimes(_Record):
    """The run times that were learnt, oldest first. A ConfigMap has the same record."""

    seconds: list[_Seconds] = []
    classes: list[SavedJobClass] = []
    percents: list[Annotated[int, Meta(ge=0, le=1 << 50)]] = []
    """How much of their stated times jobs have used."""


class SavedGpuActivity(_Record):
    """DCGM's last reading of one node's idle GPUs."""

    idle: list[tuple[int | None, str, float, str]]
    """Each GPU's index and UUID, since when it is idle, and the pod that its series names."""
    read_at: float
    max_age_seconds: float


class Memory(_Record):
    """What Berth knew that no object in the cluster says."""

    taken_at: float
    assumes_agents: bool = False
    """The snapshot was itself taken of a file that kubectl wrote."""
    listed: list[str] = []
    unreadable: dict[str, str] = {}
    miswired: dict[str, str] = {}
    """Each pod's `gpu_env_error`, as the file has no environments."""
    limitable: list[str] = []
    """Likewise, the pods whose shape has `can_be_limited`."""
    pending_pods: dict[str, SavedPendingPod] = field(default_factory=dict, name="waiters")
    plans: list[SavedPlan] = []
    binding: list[SavedHold] = []
    reservations: list[SavedReservation] = []
    start_failures: dict[str, SavedStartFailure] = {}
    """By the gang's name."""
    units: dict[str, SavedUnit] = field(default_factory=dict, name="cases")
    pending_evictions: list[str] = field(default_factory=list, name="doomed")
    """The pods whose eviction had been asked for, and not yet seen."""
    protections: dict[str, dict[str, float]] = field(default_factory=dict, name="guards")
    """The deadlines in `Protections`."""
    throttled_until: float = 0
    placement_reasons: dict[str, SavedPlacementReason] = field(default_factory=dict, name="choices")
    journal: list[SavedDecision] = []
    mix: list[SavedGpuRequest] = []
    mix_since: list[SavedGpuRequest] = []
    usage: dict[str, dict[str, float]] = {}
    run_times: SavedRunTimes = field(default_factory=SavedRunTimes)
    budgets: dict[str, float] = {}
    """The GPU-hours that each Queue with a budget has used of it."""
    idle_gpus: dict[str, SavedGpuActivity] = {}
    metrics: dict[str, SavedMetric] = {}
    violations: dict[str, dict[str, list[list[str]]]] = {}
    """By policy and strategy: the nodes that violate each rule."""
    lending: dict[str, dict[str, Any]] = {}
