"""Bring a gang's plans and its places in the backlog in line with its members."""

from extender.engine.gangs import Gang, keys_of
from extender.engine.state import Engine, Vigil
from extender.model.pod import Pod


def review_gang(engine: Engine, pod: Pod) -> None:
    """Follow a change to one member through every group that it is, or was, in."""
    for key in keys_of(pod.gang) if pod.gang else ():
        gang, plan = engine.roster.gangs.get(key), engine.plans.by_key.get(key)
        if plan and not (gang and plan.basis == (gang.started + len(plan.members), gang.needs)):
            engine.drop_plan(plan, "the gang's members changed; planning again")
        if gang and gang.lacking:
            vigil = engine.vigils.setdefault(key, Vigil())
            if pod.terminating and not vigil.evict_at:
                vigil.leaving[pod.uid] = pod.grace_seconds
        else:
            engine.vigils.pop(key, None)
        if gang and gang.forming:
            engine.drop_stray_plans(gang)
            engine.enlist_gang(gang)
            continue
        engine.backlog.remove(key)
        # A job submitted again under the same name must not inherit its predecessor's back-off.
        engine.backlog.backoffs.pop(key, None)
        engine.docket.cases.pop(key, None)
        engine.end_reservation(key)
        if gang and not gang.extras_released:
            _release_extras(engine, gang)


def _release_extras(engine: Engine, gang: Gang) -> None:
    """Members that waited for the gang now start by themselves, or with their subgroup."""
    gang.extras_released = True
    for key in dict.fromkeys(engine.roster.key_of(each.pod) for each in gang.pending.values()):
        engine.reenlist(key)
