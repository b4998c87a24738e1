"""Keep each TASPolicy's status current."""

import asyncio
import logging
from urllib.parse import quote

from app.dialects.schedulers import tas
from app.runtime.runtime import Runtime
from app.writers.node_labels import NodeLabelWriter
from app.writers.patches import Patcher
from extender.state.actions import RecordEvent
from extender.telemetry.policy_state import PolicyState
from extender.telemetry.status import Compliance, PolicyStatus, policy_status

log = logging.getLogger(__name__)

_ROUND_SECONDS, _RETRY_SECONDS = 0.5, 5
_WRITES_PER_SECOND = 20
_NEWSWORTHY = (Compliance.INVALID, Compliance.DEGRADED, Compliance.RESTRICTED)


class PolicyStatusWriter:
    """Writes only when Berth's own words change, so it never fights another writer."""

    def __init__(self, runtime: Runtime, patcher: Patcher, labeller: NodeLabelWriter) -> None:
        self._runtime, self._engine = runtime, runtime.engine
        self._patcher = patcher
        self._labeller = labeller
        self._written: dict[str, dict[str, object]] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            policy_states = [
                each for each in self._engine.telemetry.policy_states.values() if each.policy.uid
            ]
            uids = {each.policy.uid for each in policy_states}
            self._written = {uid: each for uid, each in self._written.items() if uid in uids}
            try:
                for policy_state in policy_states:
                    wrote = policy_state.evaluated == policy_state.policy and await self._write(
                        policy_state
                    )
                    await asyncio.sleep(wrote / _WRITES_PER_SECOND)
            except Exception:
                log.exception("cannot write the policies' status")

    async def _write(self, policy_state: PolicyState) -> bool:
        """Say whether anything was sent."""
        policy, summary = policy_state.policy, self._summary(policy_state)
        status, last = tas.status_of(policy, summary), self._written.get(policy.uid, {})
        if status == last:
            return False
        namespace, name = (quote(each, safe="") for each in (policy.namespace, policy.name))
        path = f"/apis/{tas.API}/namespaces/{namespace}/taspolicies/{name}/status"
        body = {"metadata": {"uid": policy.uid}, "status": status}
        if await self._patcher.write("status", "PATCH", path, body) in (200, 404):
            self._written[policy.uid] = status
            if summary.compliance in _NEWSWORTHY and summary.compliance != last.get("compliance"):
                reason = f"Policy{summary.compliance}"
                self._engine.outbox.append(RecordEvent(policy, reason, summary.message, policy.uid))
                self._runtime.flush()
        else:
            await asyncio.sleep(_RETRY_SECONDS)
        return True

    def _summary(self, policy_state: PolicyState) -> PolicyStatus:
        state = self._engine
        summary = policy_status(state.telemetry, state.index, policy_state, self._runtime.now())
        if not (policy_state.may_label and self._labeller.error):
            return summary
        worst = min(summary.compliance, Compliance.DEGRADED, key=list(Compliance).index)
        message = f"{self._labeller.error}; {summary.message}"
        return summary._replace(compliance=worst, message=message)
