# Two services that peak nine hours apart on nodes of their own, with short and long batch jobs.
nodes:
  - {name: east, count: 4, cpu: 64, memory: 256Gi, labels: {side: east}}
  - {name: west, count: 4, cpu: 64, memory: 256Gi, labels: {side: west}}
workloads:
  - {name: day, kind: web, priority: 9000, replicas: 28, cpu: 8, memory: 16Gi, peakHour: 9,
     low: 0.15, high: 0.8, nodeSelector: {side: east}}
  - {name: evening, kind: web, priority: 9000, replicas: 28, cpu: 8, memory: 16Gi, peakHour: 18,
     low: 0.15, high: 0.8, nodeSelector: {side: west}}
  - {name: long, kind: batch, perDay: 60, minutes: 240, cpu: 6, memory: 12Gi}
  - {name: short, kind: batch, perDay: 600, minutes: 10, cpu: 6, memory: 12Gi}
settings:
  colocation: {enabled: true, pools: [{nodeSelector: {}}]}
