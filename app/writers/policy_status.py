"""Keeps each TASPolicy's status current."""

import asyncio
import logging
from urllib.parse import quote

from app.dialects.schedulers import tas
from app.runtime.runtime import Runtime
from app.writers.node_labels import NodeLabelWriter
from app.writers.patches import Patcher
from extender.model.telemetry import TelemetryPolicy
from extender.scheduler import RecordEvent
from extender.telemetry.status import Compliance, PolicyStatus

log = logging.getLogger(__name__)

_ROUND_SECONDS, _RETRY_SECONDS = 0.5, 5
_WRITES_PER_SECOND = 20
_WORTH_AN_EVENT = (Compliance.INVALID, Compliance.DEGRADED, Compliance.RESTRICTED)


class PolicyStatusWriter:
    """A periodic writer. It writes only when Berth's own text changes, so it fights no other."""

    def __init__(self, runtime: Runtime, patcher: Patcher, labels: NodeLabelWriter) -> None:
        self._runtime, self._scheduler = runtime, runtime.scheduler
        self._patcher = patcher
        self._labels = labels
        self._written: dict[str, dict[str, object]] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            telemetry = self._scheduler.telemetry
            policies = [policy for policy in telemetry.policies() if policy.uid]
            uids = {policy.uid for policy in policies}
            self._written = {uid: each for uid, each in self._written.items() if uid in uids}
            try:
                for policy in policies:
                    wrote = telemetry.is_evaluated(policy) and await self._write(policy)
                    await asyncio.sleep(1 / _WRITES_PER_SECOND if wrote else 0)
            except Exception:
                log.exception("cannot write the policies' status")

    async def _write(self, policy: TelemetryPolicy) -> bool:
        """Write the status if it has changed, and say whether a request was sent."""
        summary = self._summary(policy)
        status, last = tas.status_of(policy, summary), self._written.get(policy.uid, {})
        if status == last:
            return False
        namespace, name = (quote(each, safe="") for each in (policy.namespace, policy.name))
        path = f"/apis/{tas.API}/namespaces/{namespace}/taspolicies/{name}/status"
        body = {"metadata": {"uid": policy.uid}, "status": status}
        if await self._patcher.write("status", "PATCH", path, body) in (200, 404):
            self._written[policy.uid] = status
            if summary.compliance in _WORTH_AN_EVENT and summary.compliance != last.get(
                "compliance"
            ):
                reason = f"Policy{summary.compliance}"
                self._scheduler.record_event(
                    RecordEvent(policy, reason, summary.message, policy.uid)
                )
                self._runtime.flush()
        else:
            await asyncio.sleep(_RETRY_SECONDS)
        return True

    def _summary(self, policy: TelemetryPolicy) -> PolicyStatus:
        """Return the policy's status, degraded if its labels cannot be written."""
        telemetry = self._scheduler.telemetry
        summary = telemetry.status(policy.key, self._runtime.now())
        if not (telemetry.labels_nodes(policy.key) and self._labels.error):
            return summary
        worst = min(summary.compliance, Compliance.DEGRADED, key=list(Compliance).index)
        message = f"{self._labels.error}; {summary.message}"
        return summary._replace(compliance=worst, message=message)
