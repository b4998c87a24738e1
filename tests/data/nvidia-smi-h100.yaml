# What nvidia-smi printed on a real H100 80GB HBM3 with driver 580.178.04, in a virtual machine.
# An idle process has memory on it, and CUDA gave it a total of 81079 MiB. The UUID is replaced.
--query-gpu=index,uuid,pci.bus_id,memory.total,retired_pages.pending --format=csv,noheader,nounits:
  status: 0
  output:
  - 0, GPU-00000000-0000-0000-0000-000000000100, 00000000:00:06.0, 81559, [N/A]
--query-remapped-rows=gpu_uuid,remapped_rows.pending,remapped_rows.failure --format=csv,noheader,nounits:
  status: 0
  output:
  - GPU-00000000-0000-0000-0000-000000000100, No, No
--query-compute-apps=gpu_uuid,pid,used_gpu_memory --format=csv,noheader,nounits:
  status: 0
  output:
  - GPU-00000000-0000-0000-0000-000000000100, 760, 4934
--query-gpu=gpu_uuid,memory.reserved,mig.mode.current --format=csv,noheader,nounits:
  status: 0
  output:
  - GPU-00000000-0000-0000-0000-000000000100, 480, Disabled
--query-gpu=gpu_uuid,gpu_recovery_action --format=csv,noheader,nounits:
  status: 0
  output:
  - GPU-00000000-0000-0000-0000-000000000100, None
topo -m:
  status: 0
  output:
  - "\t\e[4mGPU0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\e[0m"
  - "GPU0\t X \t0-15\t0\t\tN/A"
  - ''
  - 'Legend:'
topo -mp:
  status: 0
  output:
  - "\t\e[4mGPU0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\e[0m"
  - "GPU0\t X \t0-15\t0\t\tN/A"
  - ''
  - 'Legend:'
