"""Which of a large set of writes need a dry run.

A gang's Bindings, and a set of evictions, are first sent as dry runs, so that none is written if
one would be refused. Berth's watches show the pods and their budgets. Apart from those, only
admission can refuse one pod's write and accept another's in the same namespace. So where no webhook
or policy covers the write, one dry run for each namespace says as much as all of them.
"""

import asyncio
from collections.abc import Sequence

import msgspec

from app.kube.client import ApiError, KubeClient
from extender.model.pod import Pod

_LARGE_SET = 32
"""A smaller set's dry runs cost about as much as the lists."""
_KINDS = (
    "v1/mutatingwebhookconfigurations",
    "v1/validatingwebhookconfigurations",
    "v1/validatingadmissionpolicies",
    "v1/mutatingadmissionpolicies",
    "v1beta1/mutatingadmissionpolicies",
)


class _Rule(msgspec.Struct, rename="camel"):
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()

    def covers(self, subresource: str) -> bool:
        patterns = {f"{one}/{other}" for one in ("pods", "*") for other in (subresource, "*")}
        return bool({"", "*"} & {*self.api_groups} and patterns & {*self.resources})


class _Webhook(msgspec.Struct):
    rules: tuple[_Rule, ...] = ()


class _Constraints(msgspec.Struct, rename="camel"):
    resource_rules: tuple[_Rule, ...] = ()


class _PolicySpec(msgspec.Struct, rename="camel"):
    match_constraints: _Constraints = msgspec.field(default_factory=_Constraints)


class _Configuration(msgspec.Struct):
    """A webhook configuration or a policy."""

    webhooks: tuple[_Webhook, ...] = ()
    spec: _PolicySpec = msgspec.field(default_factory=_PolicySpec)

    @property
    def rules(self) -> list[_Rule]:
        of_webhooks = (rule for webhook in self.webhooks for rule in webhook.rules)
        return [*of_webhooks, *self.spec.match_constraints.resource_rules]


class _List(msgspec.Struct):
    items: tuple[_Configuration, ...] | None = None


async def uids_to_dry_run(client: KubeClient, subresource: str, pods: Sequence[Pod]) -> set[str]:
    """Return the pods whose writes to this subresource stand for those of all."""
    if len(pods) >= _LARGE_SET:
        may_refuse = (_may_refuse(client, kind, subresource) for kind in _KINDS)
        if not any(await asyncio.gather(*may_refuse)):
            return set({pod.namespace: pod.uid for pod in pods}.values())
    return {pod.uid for pod in pods}


async def _may_refuse(client: KubeClient, kind: str, subresource: str) -> bool:
    """Say whether any object of a kind covers the subresource, or that cannot be known."""
    try:
        body = await client.request_once(
            "GET", f"/apis/admissionregistration.k8s.io/{kind}", seconds=2
        )
        items = msgspec.json.decode(body, type=_List).items or ()
    except ApiError as error:
        return error.status != 404
    except msgspec.DecodeError:
        return True
    return any(rule.covers(subresource) for each in items for rule in each.rules)
