"""The routes of kube-scheduler's four verbs: `/filter`, `/prioritize`, `/preempt` and `/bind`.

Each reads the raw body with `wire`, calls the `Scheduler`, and encodes its answer. They are the hot
path: kube-scheduler places one pod at a time, and waits for each answer.

Nothing may await between reading the offered nodes and calling the scheduler, since an offer is
valid only until the next node event.
"""

import asyncio
import logging
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.routing import Route

from app.dialects.decoding.objects import PodObject
from app.http import wire
from app.http.wire import json_response
from app.runtime.runtime import STOPPING, Runtime
from extender.index.node_names import OfferedNodes
from extender.model.pod import Pod
from extender.scheduler import BindRequest, FilterResult, ProposedVictims

log = logging.getLogger(__name__)

_TAKEOVER_SECONDS = 3
"""A quiet watch shows that it has caught up in about 2 s. A refused pod would be backed off."""
_GANG_WAIT_SECONDS = 1
_NOMINATION_WAIT_SECONDS = 0.25


def add_verbs(api: FastAPI, runtime: Runtime) -> None:
    scheduler, metrics = runtime.scheduler, runtime.metrics
    limit_bytes, shadow = runtime.settings.max_body_bytes, runtime.settings.shadow

    @api.post("/filter", tags=["verbs"], summary="Filter")
    async def filter_verb(request: Request) -> Response:
        """Return a shortlist of the offered nodes, best first, and hold the first for the pod.

        A pod with no UID is a dry run and holds nothing.
        """
        with metrics.latency["filter"].time():
            fields = await wire.read_fields(request, limit_bytes)
            standby_reason = await _standby_reason(runtime)
            pod = runtime.reader.read(wire.read_pod(fields))
            if pod.gang:
                await _wait_for_gang(runtime, pod)
            nodes = wire.read_nodes(fields, scheduler.nodes)
            filtered = _filter(runtime, pod, nodes.offer, standby_reason)
            reply = json_response(_filter_reply(filtered, nodes))
        if nodes.offer.size > 1 and scheduler.pods.is_nominated(pod.uid):
            # kube-scheduler scanned the nodes before it saw this pod's nomination, and would for
            # the next pod too. Let the writes get ahead of it.
            await runtime.wait_while(runtime.is_nominating, _NOMINATION_WAIT_SECONDS)
        return reply

    @api.post("/prioritize", tags=["verbs"], summary="Prioritize")
    async def prioritize_verb(request: Request) -> Response:
        """Score the offered nodes from 0 to 10. The best alone gets 10; one left out gets 0."""
        with metrics.latency["prioritize"].time():
            fields = await wire.read_fields(request, limit_bytes)
            pod = runtime.reader.read(wire.read_pod(fields))
            scores = scheduler.prioritize(pod, wire.read_nodes(fields, scheduler.nodes).offer)
            scores = [] if shadow else scores
            return json_response([{"Host": node, "Score": score} for node, score in scores])

    @api.post("/preempt", tags=["verbs"], summary="Preempt")
    async def preempt_verb(request: Request) -> Response:
        """Allow at most one of the proposed sets of victims, and count them as evicted."""
        with metrics.latency["preempt"].time():
            fields = await wire.read_fields(request, limit_bytes)
            # Nothing can wake a pod that only kube-scheduler's own filters refused.
            pod = await _read_pod_with_gang(runtime, wire.read_pod(fields))
            proposals = wire.read_victims(fields)
            allowed = proposals if shadow else await _allowed_victims(runtime, pod, proposals)
            reply = {
                node: {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": violations}
                for node, (uids, violations) in allowed.items()
            }
            return json_response({"NodeNameToMetaVictims": reply})

    @api.post("/bind", tags=["verbs"], summary="Bind")
    async def bind_verb(request: Request) -> Response:
        """Check the node again, wait for the rest of the pod's gang, and write the Binding."""
        with metrics.latency["bind"].time():
            asked = wire.read_bind_request(await wire.read_fields(request, limit_bytes))
            # The body has been read, so the only message left to receive is the disconnect.
            hung_up = asyncio.ensure_future(request.receive())
            try:
                error = await _bind(runtime, asked, hung_up)
            finally:
                hung_up.cancel()
            if error:
                pod = f"{asked.namespace}/{asked.name}"
                log.info("not bound", extra={"pod": pod, "node": asked.node, "cause": error})
            return json_response({"Error": error})

    # These read their own bodies, so they skip FastAPI's work on parameters. Its routes stay for
    # the OpenAPI page.
    for path, verb in (
        ("/filter", filter_verb),
        ("/prioritize", prioritize_verb),
        ("/bind", bind_verb),
    ):
        api.router.routes.insert(0, Route(path, verb, methods=["POST"], include_in_schema=False))


def _filter(runtime: Runtime, pod: Pod, offered: OfferedNodes, standby_reason: str) -> FilterResult:
    if standby_reason:
        filtered = FilterResult(error=standby_reason)
    elif runtime.settings.shadow:
        filtered = FilterResult(all_passed=True)
    else:
        filtered = runtime.scheduler.filter(pod, offered, runtime.now())
    runtime.flush()
    for refusal, count in filtered.counts.items():
        runtime.metrics.refusals[refusal].inc(count)
    if not filtered.any_passed:
        reasons = {refusal.label: count for refusal, count in filtered.counts.items()}
        log.debug("refused", extra={"pod": pod.key, "reasons": reasons or filtered.error})
    return filtered


async def _wait_for_gang(runtime: Runtime, pod: Pod) -> None:
    """Wait a moment for the rest of a large gang, for as long as its members keep coming."""
    until = runtime.now() + _GANG_WAIT_SECONDS
    while (now := runtime.now()) < until:
        if not (seconds := runtime.scheduler.gang_wait_seconds(pod, now)):
            return
        await runtime.changed.wait(min(seconds, until - now))


async def _standby_reason(runtime: Runtime) -> str:
    """Say why this replica does not answer the verbs, or return "".

    kube-scheduler calls as soon as it has the Lease, so a takeover gets a moment to finish.
    """
    leadership = runtime.leadership
    if not leadership.standby_reason():
        return ""
    await leadership.changed.wait_while(
        lambda: leadership.standby_reason() and not runtime.is_stopping, _TAKEOVER_SECONDS
    )
    return leadership.standby_reason()


async def _read_pod_with_gang(runtime: Runtime, source: PodObject) -> Pod:
    """Read a pod, waiting a moment for the first list of a kind that decides its gang."""
    reader = runtime.reader

    def is_undecided(pod: Pod) -> bool:
        return bool(pod.gang and pod.gang.blocked_by and reader.grouper.catalog.listing)

    if not is_undecided(pod := reader.read(source)):
        return pod
    await runtime.wait_while(lambda: is_undecided(reader.read(source)))
    return reader.read(source)


async def _bind(runtime: Runtime, request: BindRequest, hung_up: asyncio.Future[Any]) -> str:
    """Return the error, or "" once the pod is bound."""
    if standby_reason := await _standby_reason(runtime):
        return standby_reason
    if runtime.is_stopping:
        return STOPPING
    if runtime.settings.shadow:
        return "Berth is in shadow mode and binds nothing; remove its bindVerb"
    return await runtime.bind_calls.call(request, hung_up)


async def _allowed_victims(
    runtime: Runtime, pod: Pod, proposals: dict[str, ProposedVictims]
) -> dict[str, ProposedVictims]:
    """Return the proposal that may go ahead, if any.

    kube-scheduler deletes the victims as soon as it has the answer, so they are detached first.
    """
    if await _standby_reason(runtime):
        return {}
    watches_live = runtime.backend.may_evict() or not runtime.backend.live
    allowed = runtime.scheduler.preempt(pod, proposals, runtime.now(), watches_live=watches_live)
    runtime.flush()
    if not (allowed and pod.uid):
        return allowed
    [(node, chosen)] = allowed.items()
    victims = [runtime.scheduler.pods.by_uid[uid] for uid in chosen.uids]
    log.info(
        "preempting", extra={"pod": pod.key, "node": node, "victims": [v.key for v in victims]}
    )
    if await runtime.backend.detach(victims):
        return allowed
    runtime.scheduler.preemption_failed(chosen.uids, runtime.now())
    runtime.flush()
    return {}


def _filter_reply(filtered: FilterResult, nodes: wire.RequestNodes) -> dict[str, object]:
    """Build the reply. Every refusal is unresolvable, as kube-scheduler's preemption cures none."""
    passed = filtered.passed
    reply: dict[str, object] = {
        "Nodes": None,
        "NodeNames": None,
        "FailedNodes": {},
        "FailedAndUnresolvableNodes": filtered.refused,
        "Error": filtered.error,
    }
    if nodes.whole is None:
        reply["NodeNames"] = nodes.names if filtered.all_passed else passed
    else:
        names = nodes.whole if filtered.all_passed else passed
        reply["Nodes"] = {"items": [nodes.whole[name] for name in names]}
    return reply
