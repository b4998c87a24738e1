# A day in a made-up cluster of 36 nodes and 128 GPUs. docs/benchmarks/simulator.md has the keys.
seed: 1
hours: 24

nodes:
  - {name: switched, count: 4, gpus: 8, links: switch, cpu: 96, memory: 768Gi, labels: {pool: gpu}}
  - {name: bridged, count: 8, gpus: 8, links: pairs, cpu: 96, memory: 768Gi, labels: {pool: gpu}}
  - {name: plain, count: 8, gpus: 4, links: pcie, cpu: 48, memory: 384Gi, labels: {pool: gpu}}
  - {name: general, count: 16, cpu: 64, memory: 256Gi, labels: {pool: cpu}}

datasets:
  - {name: events, partitions: 12, copies: 3, nodeSelector: {pool: cpu}}

queues:
  - {name: online, quota: {nvidia.com/gpu: 40}}
  - {name: research, quota: {nvidia.com/gpu: 56}}
  - {name: product, quota: {nvidia.com/gpu: 32}}
  - {name: analytics}

workloads:
  # Web services reserve for their peak, and use a part of that.
  - {name: shop, kind: web, queue: online, priority: 9000, replicas: 64, cpu: 8, memory: 16Gi,
     peakHour: 20, low: 0.15, high: 0.8, nodeSelector: {pool: cpu}}
  - {name: search, kind: web, queue: online, priority: 9000, replicas: 64, cpu: 4, memory: 8Gi,
     peakHour: 14, low: 0.2, high: 0.7, nodeSelector: {pool: cpu}}
  # Inference scales its replicas with the tide instead.
  - {name: assistant, kind: inference, queue: online, priority: 9000, replicas: 40, gpus: 1,
     cpu: 6, memory: 32Gi, peakHour: 15, low: 0.25, high: 0.95}
  - {name: pretraining, kind: training, queue: research, perDay: 12, minutes: 180, members: [2, 4],
     gpus: 8, cpu: 64, memory: 512Gi, checkpointMinutes: 30}
  - {name: ablations, kind: training, queue: research, perDay: 180, minutes: 90, gpus: 2,
     cpu: 16, memory: 96Gi, checkpointMinutes: 30, peakHour: 13}
  - {name: tuning, kind: training, queue: product, perDay: 120, minutes: 75, members: [2, 3, 4],
     gpus: 2, cpu: 16, memory: 96Gi, checkpointMinutes: 15, peakHour: 11}
  - {name: reports, kind: batch, queue: analytics, perDay: 120, tasks: 8, minutes: 45, cpu: 6,
     memory: 12Gi, data: events, peakHour: 2, nodeSelector: {pool: cpu}}
  - {name: dashboards, kind: realtime, queue: analytics, priority: 50, perDay: 600, minutes: 5,
     cpu: 4, memory: 8Gi, data: events, peakHour: 14, nodeSelector: {pool: cpu}}

# As in the file for `berth serve --config`.
settings:
  colocation:
    enabled: true
    pools:
      - nodeSelector: {pool: cpu}
