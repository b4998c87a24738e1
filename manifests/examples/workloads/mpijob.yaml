# Needs Kubeflow's MPI operator. The launcher has no GPU, and still waits for its workers' room.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: mpi
spec:
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          schedulerName: berth
          containers:
            - name: main
              image: nvidia/cuda:12.6.3-base-ubuntu24.04
              command: [sleep, "60"]
    Worker:
      replicas: 2
      template:
        spec:
          schedulerName: berth
          containers:
            - name: main
              image: nvidia/cuda:12.6.3-base-ubuntu24.04
              command: [sleep, infinity]
              resources:
                limits: {nvidia.com/gpu: 2}
