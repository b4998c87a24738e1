"""Keep a plan while a volume is being made for one of its pods.

kube-scheduler sends a pod to /bind only once its volumes exist, which may take minutes. Meanwhile
it offers the other users of such a claim no node but the one that the volume is made for.
"""

from extender.engine.lifecycle import renew_plan
from extender.state.state import SchedulerState
from extender.state.units import Plan

_MAX_SECONDS = 600
"""As long as kube-scheduler's VolumeBinding waits by default."""


def renew_if_provisioning(state: SchedulerState, plan: Plan, now: float) -> None:
    holds = [state.index.holds[uid] for uid in plan.members]
    claims = (state.index.storage.claims_being_provisioned(hold.pod) for hold in holds)
    selected = {claim.selected_node for each in claims for claim in each}
    # A lone pod's hold is of no use if kube-scheduler has chosen another node.
    if selected and (len(holds) > 1 or holds[0].node in selected):
        since, _ = plan.provisioning or (now, now)
        if now - since < _MAX_SECONDS:
            plan.provisioning = (since, now)
            renew_plan(state, plan, now)


def awaits_volumes(state: SchedulerState, plan: Plan, now: float) -> bool:
    """Say whether a volume is being made, or was so lately that its pod may be on its way."""
    renew_if_provisioning(state, plan, now)
    return plan.provisioning is not None and now - plan.provisioning[1] < state.config.hold_seconds
