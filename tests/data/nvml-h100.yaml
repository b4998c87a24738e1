# What NVML answered on a real H100 80GB HBM3 with driver 580.178.04, in a virtual machine.
# An idle process has memory on it, and CUDA gave it a total of 81079 MiB. The UUID is replaced.
# `use` has other moments, each with the driver's 71 samples, which are 200 ms apart.
calls:
  DeviceGetCount: 1
  DeviceGetHandleByIndex: handle
  DeviceGetUUID: GPU-00000000-0000-0000-0000-000000000100
  DeviceGetPciInfo: {busIdLegacy: '0000:00:06.0', domain: 0, bus: 0, device: 6, pciDeviceId: 590352606,
    pciSubSystemId: 381751518, busId: '00000000:00:06.0'}
  DeviceGetMemoryInfo: {version: 33554472, total: 85520809984, reserved: 503316480, free: 79834578944,
    used: 5182914560}
  DeviceGetRemappedRows: [0, 0, 0, 0]
  DeviceGetRetiredPagesPendingStatus: {error: 3}
  DeviceGetFieldValues:
  - fieldId: 230
    scopeId: 0
    timestamp: 1798877363153696
    latencyUsec: 9
    valueType: 1
    nvmlReturn: 0
    value: {uiVal: 0}
  DeviceGetMigMode: [0, 0]
  DeviceGetMemoryLimits_v1: {error: 13}
  DeviceGetEncoderUtilization: [0, 100000]
  DeviceGetDecoderUtilization: [0, 100000]
  DeviceGetComputeRunningProcesses:
  - {pid: 760, usedGpuMemory: 5173673984, gpuInstanceId: 4294967295, computeInstanceId: 4294967295}
  DeviceGetGraphicsRunningProcesses: []
  DeviceGetMPSComputeRunningProcesses: []
  DeviceGetNvLinkState: {error: 3}
use:
  idle:
    percent: 0
    samples: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
  multiplying matrices:
    percent: 99
    samples: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 64, 99, 99, 99, 99, 99, 99, 99, 99, 99]
  10 s after that:
    percent: 0
    samples: [0, 64, 99, 99, 99, 99, 99, 99, 99, 99, 99, 98, 99, 99, 99, 99, 99, 99, 99, 99, 99,
      34, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
  15 s after that:
    percent: 0
    samples: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
  9 s after 50 ms of work:
    percent: 0
    samples: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 24, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
  9 s after a copy to it:
    percent: 0
    samples: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 61, 99, 99, 99, 99,
      29, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
  a tiny kernel each second:
    percent: 0
    samples: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
