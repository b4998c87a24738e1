# What nvidia-smi 535.261.03 printed on NVIDIA's mock NVML (k8s-test-infra at 3b2b865d), with the
# A100 profile. GPU 1 is lost, GPU 2 has uncorrectable errors, and GPU 7 has fallen off the bus.
# The legend of the matrix is left out.
--query-gpu=index,uuid,pci.bus_id,memory.total,retired_pages.pending --format=csv,noheader,nounits:
  status: 0
  output:
  - 0, GPU-12345678-1234-1234-1234-123456780000, 00000000:07:00.0, 40960, No
  - 1, GPU-12345678-1234-1234-1234-123456780001, 00000000:0F:00.0, [GPU is lost], No
  - 2, GPU-12345678-1234-1234-1234-123456780002, 00000000:47:00.0, 40960, No
  - 3, GPU-12345678-1234-1234-1234-123456780003, 00000000:4E:00.0, 40960, No
  - 4, GPU-12345678-1234-1234-1234-123456780004, 00000000:87:00.0, 40960, No
  - 5, GPU-12345678-1234-1234-1234-123456780005, 00000000:90:00.0, 40960, No
  - 6, GPU-12345678-1234-1234-1234-123456780006, 00000000:B7:00.0, 40960, No
  - 7, GPU-12345678-1234-1234-1234-123456780007, 00000000:BD:00.0, [GPU is lost], No
--query-remapped-rows=gpu_uuid,remapped_rows.pending,remapped_rows.failure --format=csv,noheader,nounits:
  status: 0
  output:
  - GPU-12345678-1234-1234-1234-123456780000, 0, 0
  - GPU-12345678-1234-1234-1234-123456780001, [GPU is lost], [GPU is lost]
  - GPU-12345678-1234-1234-1234-123456780002, 0, 1
  - GPU-12345678-1234-1234-1234-123456780003, 0, 0
  - GPU-12345678-1234-1234-1234-123456780004, 0, 0
  - GPU-12345678-1234-1234-1234-123456780005, 0, 0
  - GPU-12345678-1234-1234-1234-123456780006, 0, 0
  - GPU-12345678-1234-1234-1234-123456780007, [GPU is lost], [GPU is lost]
--query-compute-apps=gpu_uuid,pid,used_gpu_memory --format=csv,noheader,nounits:
  status: 0
  output:
  - GPU-12345678-1234-1234-1234-123456780000, 4242, 20700
--query-gpu=gpu_uuid,memory.reserved,mig.mode.current --format=csv,noheader,nounits:
  status: 0
  output:
  - GPU-12345678-1234-1234-1234-123456780000, 583, Disabled
  - GPU-12345678-1234-1234-1234-123456780001, [GPU is lost], Disabled
  - GPU-12345678-1234-1234-1234-123456780002, 583, Disabled
  - GPU-12345678-1234-1234-1234-123456780003, 583, Disabled
  - GPU-12345678-1234-1234-1234-123456780004, 583, Disabled
  - GPU-12345678-1234-1234-1234-123456780005, 583, Disabled
  - GPU-12345678-1234-1234-1234-123456780006, 583, Disabled
  - GPU-12345678-1234-1234-1234-123456780007, [GPU is lost], Disabled
--query-gpu=gpu_uuid,gpu_recovery_action --format=csv,noheader,nounits:
  status: 2
  output:
  - Field "gpu_recovery_action" is not a valid field to query.
  - ''
topo -m:
  status: 0
  output:
  - "\t\e[4mGPU0\tGPU1\tGPU2\tGPU3\tGPU4\tGPU5\tGPU6\tGPU7\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\e[0m"
  - "GPU0\t X \tNV12\tNV12\tNV12\tNV12\tNV12\tNV12\tNV12\t0-63\t0\t\t0"
  - "GPU1\tNV12\t X \tNV12\tNV12\tNV12\tNV12\tNV12\tNV12\t0-63\t0\t\t0"
  - "GPU2\tNV12\tNV12\t X \tNV12\tNV12\tNV12\tNV12\tNV12\t0-63\t0\t\t0"
  - "GPU3\tNV12\tNV12\tNV12\t X \tNV12\tNV12\tNV12\tNV12\t0-63\t0\t\t0"
  - "GPU4\tNV12\tNV12\tNV12\tNV12\t X \tNV12\tNV12\tNV12\t64-127\t1\t\t0"
  - "GPU5\tNV12\tNV12\tNV12\tNV12\tNV12\t X \tNV12\tNV12\t64-127\t1\t\t0"
  - "GPU6\tNV12\tNV12\tNV12\tNV12\tNV12\tNV12\t X \tNV12\t64-127\t1\t\t0"
  - "GPU7\tNV12\tNV12\tNV12\tNV12\tNV12\tNV12\tNV12\t X \t64-127\t1\t\t0"
  - ''
