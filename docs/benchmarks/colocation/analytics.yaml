# Reports and dashboards that read one dataset, on nodes that run no services.
nodes:
  - {name: data, count: 8, cpu: 64, memory: 256Gi}
datasets:
  - {name: events, partitions: 12, copies: 3}
queues:
  - {name: reports}
  - {name: dashboards}
workloads:
  - {name: reports, kind: batch, queue: reports, perDay: 160, tasks: 8, minutes: 45, cpu: 6,
     memory: 12Gi, data: events, peakHour: 2}
  - {name: dashboards, kind: realtime, queue: dashboards, priority: 50, perDay: 1200, minutes: 5,
     cpu: 4, memory: 8Gi, data: events, peakHour: 14}
settings:
  colocation: {enabled: true, pools: [{nodeSelector: {}}]}
