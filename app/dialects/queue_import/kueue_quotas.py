"""Work out quotas and limits for Kueue's tree of Cohorts and ClusterQueues.

Kueue counts each resource of each flavor apart. A Queue's quota is the sum of the nominal quotas at
and below it. Its limit is the most that Kueue would admit there while the rest of the tree is idle.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from app.dialects.gpus.mig import PRODUCT
from app.dialects.names import GPU_RESOURCE
from app.dialects.queue_import.drafts import Amounts
from app.dialects.queue_import.kueue_objects import ResourceFlavor, ResourceQuota
from app.dialects.queue_import.sources import Source
from extender.model.queue import MODEL_PREFIX
from extender.model.resources import CPU, GPU, MEMORY

_GROUPS = "spec.resourceGroups"


class Pool(NamedTuple):
    """One resource of one flavor."""

    flavor: str
    resource: str


@dataclass(eq=False)
class Member:
    """A Cohort or a ClusterQueue in the tree."""

    source: Source[Any]
    parent: "Member | None"
    borrowing_limits: dict[Pool, int] = field(default_factory=dict)
    lending_limits: dict[Pool, int] = field(default_factory=dict)
    total: Counter[Pool] = field(default_factory=Counter)
    """The nominal quotas at and below it."""
    shared: Counter[Pool] = field(default_factory=Counter)
    """The same, without what those below keep from lending."""
    reach: dict[Pool, int] = field(default_factory=dict)
    """What it can have of `shared` and by borrowing."""
    quota: Amounts = field(default_factory=dict)
    ceiling: Amounts = field(default_factory=dict)

    @property
    def limit(self) -> Amounts:
        """Its ceiling, without what its parent's or its ceiling of all GPUs implies."""
        above, gpus = self.parent.ceiling if self.parent else {}, self.ceiling[GPU]
        return {
            key: each
            for key, each in self.ceiling.items()
            if each != above.get(key) and not (key.startswith(MODEL_PREFIX) and each >= gpus)
        }

    def kept(self, pool: Pool) -> int:
        return max(self.shared[pool] - self.lending_limits.get(pool, self.shared[pool]), 0)


def work_out_quotas(
    members: Sequence[Member], flavors: Mapping[str, Source[ResourceFlavor]]
) -> None:
    """Set each member's quota and ceiling. `members` has parents first."""
    for member in members:
        _read_pools(member, flavors)
    for member in reversed(members):
        if parent := member.parent:
            for pool, total in member.total.items():
                parent.total[pool] += total
                parent.shared[pool] += member.shared[pool] - member.kept(pool)
    models = {name: each.spec.node_labels.get(PRODUCT, "") for name, each in flavors.items()}
    used = {pool.flavor for each in members for pool in each.total if pool.resource == GPU}
    gpu_models = {flavor: models.get(flavor, "") for flavor in used}
    for member in members:
        member.reach = {pool: _reach(member, pool) for pool in member.total}
        most = {p: each + member.total[p] - member.shared[p] for p, each in member.reach.items()}
        member.quota = _by_resource(member.total, gpu_models)
        member.ceiling = _ceiling(most, gpu_models)
    for name, flavor in flavors.items():
        _note_flavor(flavor, has_gpus=name in used)


def _read_pools(member: Member, flavors: Mapping[str, Source[ResourceFlavor]]) -> None:
    source = member.source
    for group in source.spec.resource_groups:
        for flavor in group.flavors:
            if source.checked_name(f"a flavor's name in {_GROUPS}", flavor.name) not in flavors:
                message = f"has the flavor {flavor.name}, which was not given and so means any node"
                source.note(_GROUPS, message)
            for quota in flavor.resources:
                if key := source.resource(_GROUPS, quota.name):
                    _read_pool(member, Pool(flavor.name, key), quota)
    resources = Counter(pool.resource for pool in member.total)
    for key in (CPU, MEMORY):
        if resources[key] > 1:
            source.note(_GROUPS, f"has {key} in several flavors, which is added up for any node")
        if source.kind == "ClusterQueue" and not resources[key]:
            source.note(_GROUPS, f"has no {key}, but Berth lets its jobs request that")
    if source.kind == "ClusterQueue" and not resources[GPU]:
        source.note(_GROUPS, f"has no {GPU_RESOURCE}, so its limit of GPUs in any form is 0")


def _read_pool(member: Member, pool: Pool, quota: ResourceQuota) -> None:
    source = member.source
    if quota.nominal_quota is None:
        raise source.error(f"{quota.name} of the flavor {pool.flavor} has no nominalQuota")
    if pool in member.total:
        raise source.error(f"{quota.name} of the flavor {pool.flavor} is given twice")
    nominal = source.amount("nominalQuota", quota.name, quota.nominal_quota)
    member.total[pool] = member.shared[pool] = nominal
    for path, given, limits in (
        ("borrowingLimit", quota.borrowing_limit, member.borrowing_limits),
        ("lendingLimit", quota.lending_limit, member.lending_limits),
    ):
        if given is not None and member.parent is None:
            raise source.error(f"{quota.name} has a {path}, but there is no cohort above it")
        if given is not None:
            limits[pool] = source.amount(path, quota.name, given)
    if quota.lending_limit is not None:
        source.note(
            f"{_GROUPS}.lendingLimit",
            "lowers the limit of each other Queue, but together they may borrow more, until Berth"
            " takes it back",
        )


def _reach(member: Member, pool: Pool) -> int:
    if member.parent is None:
        return member.shared[pool]
    reach = member.kept(pool) + member.parent.reach[pool]
    return min(reach, member.shared[pool] + member.borrowing_limits.get(pool, reach))


def _by_resource(amounts: Mapping[Pool, int], models: Mapping[str, str]) -> Amounts:
    summed = Counter[str]()
    for (flavor, resource), amount in amounts.items():
        summed[resource] += amount
        if resource == GPU and models[flavor]:
            summed[MODEL_PREFIX + models[flavor]] += amount
    return dict(summed)


def _ceiling(most: Mapping[Pool, int], models: Mapping[str, str]) -> Amounts:
    """Sum the pools. A model that none has is closed, but for flavors that may be any model."""
    ceiling = {GPU: 0} | _by_resource(most, models)
    any_model = sum(n for (flavor, key), n in most.items() if key == GPU and not models[flavor])
    for model in filter(None, set(models.values())):
        ceiling[MODEL_PREFIX + model] = ceiling.get(MODEL_PREFIX + model, 0) + any_model
    return ceiling


def _note_flavor(source: Source[ResourceFlavor], *, has_gpus: bool) -> None:
    spec = source.spec
    is_model = has_gpus and PRODUCT in spec.node_labels
    if is_model:
        source.note(
            "spec.nodeLabels",
            "becomes a quota and a limit of that GPU model, but Berth adds no node selector to"
            " pods: within its limit of GPUs, a Queue may use a model that no flavor names",
        )
    if others := sorted(spec.node_labels.keys() - ({PRODUCT} if is_model else set())):
        message = f"has {', '.join(others)}, which Berth ignores: the quota is for other nodes too"
        if has_gpus and not is_model:
            message += f"; if it is one GPU model, add the label {PRODUCT} and import again"
        source.note("spec.nodeLabels", message)
    for path, value, message in (
        ("nodeTaints", spec.node_taints, "only the taints that nodes have keep pods away"),
        ("tolerations", spec.tolerations, "add them to the pods"),
        ("topologyName", spec.topology_name, "Berth uses the first Topology with a pod's level"),
    ):
        if value:
            source.note(f"spec.{path}", f"is left out: {message}")
