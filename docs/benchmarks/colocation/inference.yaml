# Inference that scales with the day's traffic, and batch jobs on the GPUs that it leaves.
nodes:
  - {name: gpu, count: 8, gpus: 8, cpu: 96, memory: 768Gi}
queues:
  - {name: online, quota: {nvidia.com/gpu: 56}}
  - {name: offline}
workloads:
  - {name: assistant, kind: inference, queue: online, priority: 9000, replicas: 56, gpus: 1,
     cpu: 6, memory: 32Gi, peakHour: 15, low: 0.25, high: 0.95}
  - {name: embeddings, kind: batch, queue: offline, perDay: 240, tasks: 4, minutes: 45, gpus: 1,
     cpu: 6, memory: 32Gi, checkpointMinutes: 15, peakHour: 2}
settings:
  colocation: {enabled: true, pools: [{nodeSelector: {}}]}
