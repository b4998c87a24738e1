"""`ReadWriteOncePod` and attach limits, as in VolumeRestrictions and NodeVolumeLimits."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

import numpy as np

from extender.index.storage.storage import Storage
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.placement.cluster_rule import UNLIMITED, ClusterContext, ClusterRule, DomainLimit


def _exclusive_claims(context: ClusterContext) -> Iterator[DomainLimit]:
    """Allow no other pod with such a claim anywhere: the whole cluster is one domain."""
    index, needs = context.index, context.key.volumes
    for claim in sorted(needs.exclusive) if needs else ():
        users = index.storage.users.get(claim, {})
        yield DomainLimit(
            Refusal.CLAIM_IN_USE,
            np.ones(index.domains.size, np.int64),
            np.array([UNLIMITED, 1 - len(users)]),
            takes=1,
            weight=partial(_uses, claim),
            counted_rows=set(users.values()),
        )


def _uses(claim: str, pod: Pod) -> bool:
    return any(ref.name == claim for ref in pod.volume_claims)


def _attach_limits(context: ClusterContext) -> Iterator[DomainLimit]:
    """Keep each driver's volumes within the node's limit: each node is a domain.

    A hold outlasts the time that its victims' volumes take to be detached.
    """
    storage, needs = context.index.storage, context.key.volumes
    for driver, grouped in groupby(needs.attachments if needs else (), lambda each: each.driver):
        if (counts := storage.attachments.of(driver)) is None:
            continue
        volumes = list(grouped)
        shared = [each for each in volumes if each.handle]
        new = np.full(len(counts.limit), len(volumes))
        for volume in shared:
            new[storage.attachments.rows_using(volume)] -= 1
        room = counts.limit - counts.in_use - new + 1
        if not context.is_held:
            room = np.where(new, room - counts.detaching, UNLIMITED)
        yield DomainLimit(
            Refusal.ATTACH_LIMIT,
            np.arange(1, len(room) + 1),
            np.append(UNLIMITED, room),
            takes=len(volumes) - len(shared),
            weight=partial(_volumes_of, storage, driver),
            counted_rows=range(len(room)),
            spans_nodes=False,
        )


def _volumes_of(storage: Storage, driver: str, pod: Pod) -> int:
    volumes = filter(None, map(storage.csi_volume_of, pod.volume_claims))
    return sum(each.driver == driver for each in volumes)


ONE_POD_PER_CLAIM = ClusterRule(limits=_exclusive_claims)
WITHIN_ATTACH_LIMITS = ClusterRule(limits=_attach_limits)
