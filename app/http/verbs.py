"""The four verbs. Each reads raw bytes, asks the engine and encodes its answer.

Nothing awaits between reading an offer and answering it: an offer's rows last only until the next
node event.
"""

import asyncio
import logging

from fastapi import FastAPI, Request, Response
from starlette.routing import Route

from app.http import wire
from app.http.wire import json_response
from app.runtime.runtime import Runtime
from extender.engine.verbs.filter import filter_nodes
from extender.engine.verbs.filter_result import FilterResult
from extender.engine.verbs.preempt import ProposedVictims, preempt
from extender.engine.verbs.prioritize import prioritize
from extender.model.pod import Pod

log = logging.getLogger(__name__)


def add_verbs(api: FastAPI, runtime: Runtime) -> None:
    state, metrics = runtime.engine, runtime.metrics
    limit_bytes, shadow = runtime.settings.max_body_bytes, runtime.settings.shadow

    @api.post("/filter", tags=["verbs"], summary="Filter")
    async def filter_verb(request: Request) -> Response:
        """Return a shortlist of the offered nodes, best first, and hold the first for the pod.

        A pod with no UID is a dry run and holds nothing.
        """
        with metrics.latency["filter"].time():
            fields = await wire.read_fields(request, limit_bytes)
            standby_reason = await runtime.wait_for_leadership()
            pod = runtime.reader.read(wire.read_pod(fields))
            await runtime.wait_for_gang(pod)
            nodes = wire.read_nodes(fields, state.index.node_names)
            if standby_reason or shadow:
                filtered = FilterResult(all_passed=not standby_reason, error=standby_reason)
            else:
                filtered = filter_nodes(state, pod, nodes.offer, runtime.now())
            runtime.flush()
            for refusal, count in filtered.counts.items():
                metrics.refusals[refusal].inc(count)
            if not filtered.any_passed:
                reasons = {refusal.label: count for refusal, count in filtered.counts.items()}
                log.debug("refused", extra={"pod": pod.key, "reasons": reasons or filtered.error})
            reply = json_response(_filter_reply(filtered, nodes))
        await runtime.wait_for_nominations(pod, nodes.offer.size)
        return reply

    @api.post("/prioritize", tags=["verbs"], summary="Prioritize")
    async def prioritize_verb(request: Request) -> Response:
        """Score the offered nodes from 0 to 10. The best alone gets 10; one left out gets 0."""
        with metrics.latency["prioritize"].time():
            fields = await wire.read_fields(request, limit_bytes)
            pod = runtime.reader.read(wire.read_pod(fields))
            scores = prioritize(state, pod, wire.read_nodes(fields, state.index.node_names).offer)
            scores = [] if shadow else scores
            return json_response([{"Host": node, "Score": score} for node, score in scores])

    @api.post("/preempt", tags=["verbs"], summary="Preempt")
    async def preempt_verb(request: Request) -> Response:
        """Allow at most one of the proposed sets of victims, and count them as evicted."""
        with metrics.latency["preempt"].time():
            fields = await wire.read_fields(request, limit_bytes)
            # Nothing can wake a pod that only kube-scheduler's own filters refused.
            pod = await runtime.read_pod_with_gang(wire.read_pod(fields))
            proposals = wire.read_victims(fields)
            allowed = proposals if shadow else await _allowed(runtime, pod, proposals)
            reply = {
                node: {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": violations}
                for node, (uids, violations) in allowed.items()
            }
            return json_response({"NodeNameToMetaVictims": reply})

    @api.post("/bind", tags=["verbs"], summary="Bind")
    async def bind_verb(request: Request) -> Response:
        """Check the node again, wait for the rest of the pod's gang, and write the Binding."""
        with metrics.latency["bind"].time():
            arrival = wire.read_bind_request(await wire.read_fields(request, limit_bytes))
            # The body has been read, so the only message left to receive is the disconnect.
            hung_up = asyncio.ensure_future(request.receive())
            try:
                error = await runtime.wait_for_leadership() or await runtime.bind(arrival, hung_up)
            finally:
                hung_up.cancel()
            if error:
                pod = f"{arrival.namespace}/{arrival.name}"
                log.info("not bound", extra={"pod": pod, "node": arrival.node, "cause": error})
            return json_response({"Error": error})

    # These read their own bodies, so they skip FastAPI's work on parameters. Its routes stay for
    # the OpenAPI page.
    for path, verb in (
        ("/filter", filter_verb),
        ("/prioritize", prioritize_verb),
        ("/bind", bind_verb),
    ):
        api.router.routes.insert(0, Route(path, verb, methods=["POST"], include_in_schema=False))


async def _allowed(
    runtime: Runtime, pod: Pod, proposals: dict[str, ProposedVictims]
) -> dict[str, ProposedVictims]:
    """kube-scheduler deletes the victims as soon as it has the answer, so they are detached now."""
    if await runtime.wait_for_leadership():
        return {}
    fresh = runtime.backend.may_evict() or not runtime.backend.live
    allowed = preempt(runtime.engine, pod, proposals, runtime.now(), watches_live=fresh)
    runtime.flush()
    if not (allowed and pod.uid):
        return allowed
    [(node, chosen)] = allowed.items()
    victims = [runtime.engine.store.pods[uid] for uid in chosen.uids]
    log.info(
        "preempting", extra={"pod": pod.key, "node": node, "victims": [v.key for v in victims]}
    )
    if await runtime.backend.detach(victims):
        return allowed
    for uid in runtime.engine.evictions.left_to_scheduler.keys() & chosen.uids:
        runtime.eviction_failed(uid, refused=True)
    return {}


def _filter_reply(filtered: FilterResult, nodes: wire.RequestNodes) -> dict[str, object]:
    """Every refusal is unresolvable: kube-scheduler's own preemption cannot cure Berth's."""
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
