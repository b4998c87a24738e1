# The demo's fleet, its Queues, and its workloads in the order they are submitted.
# It is also a snapshot: berth serve --snapshot cluster.yaml
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: bridged
      labels: {nvidia.com/gpu.product: NVIDIA-A100-80GB-PCIe}
      annotations:
        berth.dev/gpu-topology: |2
                  GPU0    GPU1    GPU2    GPU3    CPU Affinity    NUMA Affinity
          GPU0     X      NV12    SYS     SYS     0-31    0
          GPU1    NV12     X      SYS     SYS     0-31    0
          GPU2    SYS     SYS      X      NV12    32-63   1
          GPU3    SYS     SYS     NV12     X      32-63   1
    status:
      capacity: {nvidia.com/gpu: "4", cpu: "64", memory: 256Gi, pods: "110"}
      conditions: [{type: Ready, status: "True"}]
  - apiVersion: v1
    kind: Node
    metadata:
      name: hgx-1
      labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
    status:
      capacity: {nvidia.com/gpu: "8", cpu: "192", memory: 2Ti, pods: "110"}
      conditions: [{type: Ready, status: "True"}]
  - apiVersion: v1
    kind: Node
    metadata:
      name: hgx-2
      labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
    status:
      capacity: {nvidia.com/gpu: "8", cpu: "192", memory: 2Ti, pods: "110"}
      conditions: [{type: Ready, status: "True"}]
  - apiVersion: v1
    kind: Node
    metadata:
      name: pcie-1
      labels: {nvidia.com/gpu.product: NVIDIA-L40S}
      annotations:
        berth.dev/gpu-topology: |2
                  GPU0    GPU1    GPU2    GPU3    CPU Affinity    NUMA Affinity
          GPU0     X      NODE    SYS     SYS     0-31    0
          GPU1    NODE     X      SYS     SYS     0-31    0
          GPU2    SYS     SYS      X      NODE    32-63   1
          GPU3    SYS     SYS     NODE     X      32-63   1
    status:
      capacity: {nvidia.com/gpu: "4", cpu: "64", memory: 256Gi, pods: "110"}
      conditions: [{type: Ready, status: "True"}]
  - apiVersion: v1
    kind: Node
    metadata:
      name: pcie-2
      labels: {nvidia.com/gpu.product: NVIDIA-L40S}
      annotations:
        berth.dev/gpu-topology: |2
                  GPU0    GPU1    GPU2    GPU3    CPU Affinity    NUMA Affinity
          GPU0     X      NODE    SYS     SYS     0-31    0
          GPU1    NODE     X      SYS     SYS     0-31    0
          GPU2    SYS     SYS      X      NODE    32-63   1
          GPU3    SYS     SYS     NODE     X      32-63   1
    status:
      capacity: {nvidia.com/gpu: "4", cpu: "64", memory: 256Gi, pods: "110"}
      conditions: [{type: Ready, status: "True"}]
  - apiVersion: berth.dev/v1alpha1
    kind: Queue
    metadata: {name: research}
    spec: {quota: {nvidia.com/gpu: "22"}, namespaces: ["*"]}
  - apiVersion: berth.dev/v1alpha1
    kind: Queue
    metadata: {name: training}
    spec: {parent: research, quota: {nvidia.com/gpu: "16"}}
  - apiVersion: berth.dev/v1alpha1
    kind: Queue
    metadata: {name: notebooks}
    spec: {parent: research, quota: {nvidia.com/gpu: "6"}}
  - apiVersion: berth.dev/v1alpha1
    kind: Queue
    metadata: {name: product}
    spec: {quota: {nvidia.com/gpu: "4"}, namespaces: ["*"]}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: notebook-1
      labels: {berth.dev/queue: notebooks}
      annotations: {berth.dev/user: alice, berth.dev/runtime: 8h}
    spec: &notebook
      schedulerName: berth
      containers:
        - name: main
          image: notebook
          resources:
            limits: {nvidia.com/gpu: "1", cpu: "4", memory: 16Gi}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: notebook-2
      labels: {berth.dev/queue: notebooks}
      annotations: {berth.dev/user: bob, berth.dev/runtime: 8h, lab.berth.dev/idle: "true"}
    spec: *notebook
  - apiVersion: v1
    kind: Pod
    metadata:
      name: notebook-3
      labels: {berth.dev/queue: notebooks}
      annotations: {berth.dev/user: alice, berth.dev/runtime: 8h}
    spec: *notebook
  - apiVersion: v1
    kind: Pod
    metadata:
      name: notebook-4
      labels: {berth.dev/queue: notebooks}
      annotations: {berth.dev/user: carol, berth.dev/runtime: 8h}
    spec: *notebook
  - apiVersion: v1
    kind: Pod
    metadata:
      name: notebook-5
      labels: {berth.dev/queue: notebooks}
      annotations: {berth.dev/user: bob, berth.dev/runtime: 8h}
    spec: *notebook
  - apiVersion: v1
    kind: Pod
    metadata:
      name: finetune
      labels: {berth.dev/queue: product}
      annotations: {berth.dev/nvlink: required, berth.dev/user: carol, berth.dev/runtime: 2h}
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: finetune
          resources:
            limits: {nvidia.com/gpu: "2", cpu: "8", memory: 32Gi}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: pretrain-1
      labels: {berth.dev/queue: training}
      annotations: &pretrain-annotations
        berth.dev/gang: pretrain
        berth.dev/gang-size: "2"
        berth.dev/nvlink: required
        berth.dev/user: alice
        berth.dev/runtime: 12h
    spec: &pretrain
      schedulerName: berth
      containers:
        - name: main
          image: pretrain
          resources:
            limits: {nvidia.com/gpu: "8", cpu: "32", memory: 128Gi}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: pretrain-2
      labels: {berth.dev/queue: training}
      annotations: *pretrain-annotations
    spec: *pretrain
  - apiVersion: v1
    kind: Pod
    metadata:
      name: sweep-1
      labels: {berth.dev/queue: training}
      annotations: {berth.dev/gang: sweep, berth.dev/gang-size: "3", berth.dev/user: bob}
    spec: &sweep
      schedulerName: berth
      containers:
        - name: main
          image: sweep
          resources:
            limits: {nvidia.com/gpu: "2", cpu: "8", memory: 32Gi}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: sweep-2
      labels: {berth.dev/queue: training}
      annotations: {berth.dev/gang: sweep, berth.dev/gang-size: "3", berth.dev/user: bob}
    spec: *sweep
  - apiVersion: v1
    kind: Pod
    metadata:
      name: sweep-3
      labels: {berth.dev/queue: training}
      annotations: {berth.dev/gang: sweep, berth.dev/gang-size: "3", berth.dev/user: bob}
    spec: *sweep
