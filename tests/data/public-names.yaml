# Names that users' programs and files rely on. See test_public_names.py.
refusals: [unknown_node, cordoned, tainted, not_selected, too_few_gpus, gpus_busy, not_enough_cpu,
  not_enough_memory, too_many_pods, not_enough_other, held, links_unknown, not_linked, bad_pod,
  gang_incomplete, gang_disagrees, gang_does_not_fit, gang_queued, planned_elsewhere, victims_leaving,
  backed_off, port_taken, anti_affinity, outside_domain, farther, unknown_level, levels_disagree,
  gang_unknown, unknown_queue, queue_closed, over_limit, over_quota, model_used_up, cannot_share,
  gpu_too_small, no_share, gpu_unsafe, one_replica, numa_unknown, numa_rejected, not_aligned,
  claim_unknown, readings_awaited, no_reading, policy_violated, gpu_sick, no_usage, under_pressure,
  not_enough_lent, node_hot, replicas_mixed, too_small]
other causes: [scheduling_gate, other_scheduler, kube_scheduler, no_nodes]
scores: [soft_taints, node_affinity, links, numa, near_nics, data, telemetry, keep_links, fragmentation,
  spare_gpus, load, shared_cards, pack_cards, spare_links, pack, in_use, link_strength, spread]
hold states: [bound, binding, planned, clearing, standby, collecting]
pod phases: [active, succeeded, failed]
pod statuses: [waiting, starting, placed, finished, evicted]
link classes: [cross_socket, one_socket, partly_linked, connected, all_to_all]
decisions: [bound, evicted, would evict, would bind, would delay]
lending reasons: [none, forecast, fixed-margin, pressure, unmeasured]
lending figures: [used, services, forecast, arriving, lendable, borrowed]
gpu totals: [allocated, held, free, stranded, unavailable]
metrics: [berth_holds, berth_gangs, berth_objects, berth_faulty_objects, berth_queue_allocated,
  berth_queue_requested, berth_queue_fair_share, berth_queue_ready, berth_predictions_total,
  berth_shared_gpus, berth_faulty_gpus, berth_exceeded_shares, berth_telemetry_compliance, berth_telemetry_nodes,
  berth_telemetry_trouble, berth_gpus, berth_waiting_jobs, berth_waiting_sharers, berth_longest_wait_seconds,
  berth_verb_duration_seconds, berth_verb_duration_seconds_created, berth_refusals_total, berth_refusals_created,
  berth_bad_requests_total, berth_writes_total, berth_evictions_total, berth_dry_run_evictions_total,
  berth_dry_run_evictions_created, berth_admissions_total, berth_telemetry_polls_total, berth_usage_polls_total,
  berth_lists_total, berth_drift_total, berth_self_checks_total, berth_shadow_decisions_total,
  berth_watch_failures_total, berth_cache_age_seconds, berth_ready, berth_leader]
settings: [schedulerNames, defaultPlacement, ignoredResources, gpuResources, gpuDrivers, sharing,
  holderNamespace, holderImage, shareRuntimeClass, shortlist, planAhead, holdSeconds, bindTimeoutSeconds,
  gangGraceSeconds, evictions, evictionsPerMinute, consolidation, consolidationCooldownSeconds,
  starvationSeconds, usageHalfLifeSeconds, usageStrength, topologyLevels, workloadKinds, workloadKinds.group,
  workloadKinds.kind, workloadKinds.gangPer, workloadKinds.minMember, workloadKinds.replicas,
  workloadKinds.roles, workloadKinds.roleLabels, workloadKinds.nameLabel, workloadKinds.splitLabel,
  telemetry, telemetry.pollSeconds, telemetry.timeoutSeconds, telemetry.maxAgeSeconds, telemetry.settleSeconds,
  telemetry.trustedNamespaces, telemetry.allowedMetrics, telemetry.adoptPods, telemetry.signals,
  telemetry.gpuHealth, telemetry.gpuHealth.enabled, telemetry.gpuHealth.maxTemperature, telemetry.gpuHealth.coolingDegrees,
  telemetry.gpuHealth.clearSeconds, telemetry.gpuHealth.harmlessXids, telemetry.gpuHealth.onUnknown,
  colocation, colocation.enabled, colocation.pools, colocation.pools.nodeSelector, colocation.pools.forecast,
  colocation.pools.risk, colocation.pools.cpu, colocation.pools.cpu.lendPercent, colocation.pools.cpu.evictPercent,
  colocation.pools.cpu.hotPercent, colocation.pools.memory, colocation.pools.memory.lendPercent,
  colocation.pools.memory.evictPercent, colocation.pools.memory.hotPercent, colocation.source,
  colocation.queries, colocation.queries.nodeCpu, colocation.queries.nodeMemory, colocation.queries.podCpu,
  colocation.queries.podMemory, colocation.queries.ageOf, colocation.pollSeconds, colocation.averageSeconds,
  colocation.maxAgeSeconds, colocation.windowSeconds, colocation.pressureSeconds, colocation.cooldownSeconds,
  colocation.shareGpus, shadow, selfCheckSeconds, watchSilenceSeconds, maxBodyBytes, logLevel]
routes: [/filter, /prioritize, /preempt, /bind, /explain, '/explain/{namespace}/{pod}', /dry-run,
  /status, /status/nodes, /snapshot, /healthz, /readyz, /metrics]
snapshot memory: [takenAt, assumesAgents, listed, unreadable, miswired, limitable, waiters, plans, binding,
  reservations, cases, doomed, guards, throttledUntil, choices, journal, mix, mixSince, usage,
  metrics, violations, lending]
snapshot records: [pod, node, state, cards, gpus, key, holds, victims, arrived, expectedAt,
  ours, parked, avoided, note, strikes, pausedUntil, backedOffUntil, backedOffFor, fitting,
  rival, score, at, deed, uid, owner, reason, message, gang, pods, cpu, memory, millionths,
  mebibytes, models, nodes, values, ages, cause, trouble]
snapshot guards: [refused, settled, respite, stale]
command berth: [--version]
command berth explain: [name, --namespace, -n, --filename, -f, --json, --kubeconfig, --context,
  --service, --url, --snapshot, --config]
command berth status: [--limit, --json, --kubeconfig, --context, --service, --url, --snapshot,
  --config]
command berth ui: [--port, --browser, --kubeconfig, --context, --service, --url, --snapshot,
  --config]
command berth snapshot: [file, --json, --kubeconfig, --context, --service, --url, --snapshot,
  --config]
command berth import: [--filename, -f, --from, --json, --kubeconfig, --context]
command berth doctor: [--namespace, -n, --config, --user, --follow-lease, --probe-seconds, --json,
  --kubeconfig, --context]
command berth release: [--dry-run, --scheduler-name, --kubeconfig, --context]
command berth serve: [--kubeconfig, --snapshot, --config, --host, --port, --tls-certs, --insecure-verbs,
  --follow-lease, --lease-host, --shadow, --status-port, --status-host, --status-service, --webhook-certs,
  --webhook-host, --webhook-port, --webhook-secret, --webhook-name, --prometheus-url, --prometheus-token-file,
  --prometheus-ca]
command berth agent: [--node, --kubeconfig, --pod-resources, --kubelet-config, --host-root,
  --interval, --once, --cgroup-root, --devices]
command berth scheduler-config: [--url, --default-scheduler, --kubeconfig, --config, --alias,
  --tls-certs]
command berth webhook-config: [--url, --ca, --config]
command berth demo: [--once, --heat, --port, --kubernetes]
command berth bench: [--only, --names, --requests, --nodes, --large, --pods, --gang, --queued,
  --repeats, --kubernetes]
command berth lab: [--nodes, --url, --config, --prometheus, --kubernetes]
command berth lab install: [--kubernetes]
command berth lab chaos: [--seed, --faults, --kubernetes]
command berth lab differential: [--pairs, --seed, --kubernetes]
command berth lab kubelets: [--kubeconfig]
command berth simulate: []
command berth simulate pack: [--nodes, --pods, --load, --seed, --seeds, --policy, --placements,
  --json]
command berth simulate day: [--scenario, --snapshot, --config, --seed, --hours, --html, --json,
  --example]
schema CardReply: [tenants, shared, trouble]
schema Actor: [owner, operator, others]
schema ChangeReply: [action, text, targets, value, by]
schema ClaimReply: [node, state, gpus]
schema DecisionReply: [pod, node, reason, message, at, deed]
schema DeviceReply: [pod, queue, portion, held, resource, number]
schema DryRunReply: [subject, state, cause, answer, line, funnel, remedies, where, victims,
  notes, starts, pods, waiting, untried, unchecked]
schema ExplainReply: [subject, state, cause, answer, line, funnel, remedies, where, victims,
  notes, pod, summary, fault, warning, placement, share, gang, queue, policies, refusals, nodes,
  workload, evictions, schedulerSays]
schema FiguresReply: [used, services, forecast, arriving, lendable, borrowed]
schema GangReply: [name, size, pending, running, subgroups, topology]
schema GpusReply: [nodes, total, allocated, held, free, stranded, unavailable]
schema HTTPValidationError: [detail]
schema LendingReply: [footing, millicores, bytes]
schema LineReply: [queue, position, length, ahead, queuesAhead]
schema LocalityReply: [required, preferred]
schema NodeCards: [name, model, labels, gpus, free, stranded, trouble, cards, links, devices]
schema NodeReply: [node, fits, reason, message, score, parts, gpus, links, heldFor, fault, readings,
  breaches, lending]
schema NodesReply: [matching, nodes]
schema PolicyReply: [name, compliance, message]
schema QueueReply: [name, preemptible, allocated, requested, fairShare]
schema QueueRow: [name, parent, depth, allocated, requested, quota, fairShare, limit, waiting,
  trouble]
schema RemedyReply: [text, checked, changes]
schema ShareReply: [gpus, portion, memoryMiB, usedMiB, holders, enforcement]
schema Show: [all, free, stranded, trouble]
schema SpotReply: [pod, node, gpus]
schema StageReply: [reason, message, lost, left]
schema Stand: [waiting, starting, placed, finished, evicted]
schema StatusReply: [at, live, trouble, nodes, gpus, models, queues, waitingJobs, waitingPods,
  waiting, decisions]
schema SubgroupReply: [name, size]
schema TenantReply: [pod, queue, portion, held]
schema ValidationError: [loc, msg, type, input, ctx]
schema Verdict: [now, after_evictions, in_part, 'no', unknown]
schema VictimReply: [pod, node, reason, message]
schema WaiterReply: [name, pod, gang, pods, gpus, queue, priority, since]
schema WaitingRow: [name, pod, gang, pods, gpus, queue, priority, since, cause, answer]
schema WorkloadReply: [waiting, placed, finished]
