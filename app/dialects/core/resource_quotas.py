"""Read a core/v1 ResourceQuota."""

import re

from app.dialects.core.requests import read_amounts
from app.dialects.decoding.objects import ResourceQuotaObject
from extender.model.resource_quota import QuotaItem, ResourceQuota

_PREFIX = re.compile(r"^(requests\.|limits\.|count/)")


def read_resource_quota(source: ResourceQuotaObject) -> ResourceQuota:
    """Read what the API server enforces. A pod's request stands in for its limit."""
    metadata, hard, used, items = source.metadata, source.status.hard, source.status.used, []
    for key in sorted(hard.keys() & used.keys()):
        name = _PREFIX.sub("", key)
        taken = read_amounts({name: used[key]}, [])
        for resource, most in read_amounts({name: hard[key]}, []).items():
            figures = f"{used[key]} of {hard[key]} used"
            amount = taken.get(resource, 0)
            items.append(QuotaItem(key, resource, amount, most - amount, figures))
    namespace = metadata.namespace or "default"
    uid = metadata.uid or f"{namespace}/{metadata.name}"
    has_scopes = bool(source.spec.scopes or source.spec.scope_selector)
    return ResourceQuota(uid, namespace, metadata.name, tuple(items), has_scopes)
