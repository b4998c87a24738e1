# A Prometheus rule file. The chart wraps it in a PrometheusRule.
groups:
  - name: berth
    rules:
      - alert: BerthAbsent
        expr: absent(berth_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Berth is down, or is not scraped.
          description: While it is down, its pods wait. Look at its pod, and at the scrape.
      - alert: BerthNotReady
        expr: berth_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Berth has lost its view of the cluster.
          description: Its /readyz and berth_watch_failures_total give the cause.
      - alert: BerthHasNoLeader
        expr: max(berth_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Berth makes decisions.
          description: Its pods wait. berth doctor says who holds the Lease.
      - alert: BerthIndexDrifts
        expr: sum by (resource) (increase(berth_self_checks_total{result="drift"}[1h])) > 1
        labels: {severity: warning}
        annotations:
          summary: "Berth's watch of {{ $labels.resource }} keeps missing changes."
          description: Each self-check repairs it. Look for a proxy or cache before the API server.
      - alert: BerthSlow
        expr: >-
          histogram_quantile(0.99, sum by (le)
          (rate(berth_verb_duration_seconds_bucket{verb="filter"}[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: /filter is slow.
          description: kube-scheduler gives up after 5 s. See whether Berth lacks CPU.
      - alert: BerthWritesFailing
        expr: >-
          sum by (kind) (rate(berth_writes_total{result="failed", kind!="eviction"}[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The API server refuses Berth's writes of the kind {{ $labels.kind }}."
          description: Berth's log has the cause. It is often a missing RBAC rule.
      - alert: BerthEvictingMuch
        expr: sum(increase(berth_evictions_total[30m])) > 300
        labels: {severity: warning}
        annotations:
          summary: Berth has evicted over 300 pods in half an hour.
          description: "The status page says for whom. The setting `evictions: dry-run` stops it."
      - alert: BerthJobWaitsLong
        expr: max by (queue) (berth_longest_wait_seconds) > 4 * 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A job has waited for over four hours.
          description: berth status names it, and berth explain says what would start it.
      - alert: BerthQueueBelowFairShare
        expr: >-
          max by (queue) (berth_queue_allocated{resource="nvidia.com/gpu"})
          < 0.5 * max by (queue) (berth_queue_fair_share{resource="nvidia.com/gpu"})
          and max by (queue) (berth_waiting_jobs) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} waits with under half of its fair share."
          description: berth explain says of each waiting job what keeps Berth from making room.
      - alert: BerthQueueNotReady
        expr: berth_queue_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} takes no pods."
          description: Its Ready condition gives the cause.
      - alert: BerthGpusStranded
        expr: >-
          max(berth_gpus{state="stranded"}) > 0.1 * sum(max by (state) (berth_gpus))
          and sum(berth_waiting_jobs) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Over a tenth of the GPUs are stranded while jobs wait.
          description: The status page shows on which nodes.
      - alert: BerthFaultyGpus
        expr: berth_unhealthy_gpus > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A GPU is faulty, withdrawn by kubelet, or sick.
          description: berth status names it, with the cause.
      - alert: BerthGpuReadingsMissing
        expr: berth_nodes_without_gpu_reading > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: GPU health has no reading of some GPU nodes.
          description: berth status names them. Look at dcgm-exporter there, and at its scrape.
      - alert: BerthPolicyDegraded
        expr: berth_telemetry_compliance{compliance=~"Degraded|Invalid"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A telemetry policy named {{ $labels.policy }} is {{ $labels.compliance }}."
          description: Its status gives the cause.
