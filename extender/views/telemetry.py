"""Telemetry policies and their metrics, as `Scheduler.telemetry`."""

from extender.model.telemetry import PollErrorCause, TelemetryPolicy
from extender.state.state import SchedulerState
from extender.telemetry.status import PolicyStatus, policy_status


class TelemetryView:
    """The policies, by `TelemetryPolicy.key`, and the state of the metrics that they read."""

    def __init__(self, state: SchedulerState) -> None:
        self._index, self._telemetry = state.index, state.telemetry

    @property
    def version(self) -> int:
        """A number that changes whenever a policy does."""
        return self._telemetry.version

    def policies(self) -> list[TelemetryPolicy]:
        return [each.policy for each in self._telemetry.policy_states.values()]

    def policy(self, key: str) -> TelemetryPolicy | None:
        policy_state = self._telemetry.policy_states.get(key)
        return policy_state.policy if policy_state else None

    def is_evaluated(self, policy: TelemetryPolicy) -> bool:
        """Say whether the policy still exists as given, and has been checked against readings."""
        policy_state = self._telemetry.policy_states.get(policy.key)
        return policy_state is not None and policy_state.evaluated == policy_state.policy == policy

    def labels_nodes(self, key: str) -> bool:
        return self._telemetry.policy_states[key].may_label

    def status(self, key: str, now: float) -> PolicyStatus:
        return policy_status(self._telemetry, self._index, self._telemetry.policy_states[key], now)

    def wanted_metrics(self) -> list[str]:
        """Return the metrics to poll, the most important first."""
        return self._telemetry.wanted

    def has_readings(self, metric: str) -> bool:
        return metric in self._telemetry.readings

    def errors(self, metric: str) -> dict[PollErrorCause, str]:
        """Return what was wrong with the metric's last poll."""
        return dict(self._telemetry.readings.errors(metric))
