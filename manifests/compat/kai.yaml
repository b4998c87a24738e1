# Accepts KAI Scheduler's manifests. Do not apply this where KAI Scheduler is installed:
# it would replace the real schema.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.run.ai
spec:
  group: scheduling.run.ai
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups}
  versions:
    - name: v2alpha2
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topologies.kai.scheduler
spec:
  group: kai.scheduler
  scope: Cluster
  names: {kind: Topology, plural: topologies}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.run.ai
spec:
  group: scheduling.run.ai
  scope: Cluster
  names: {kind: Queue, plural: queues}
  versions:
    - name: v2
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parentQueue}
        - {name: Quota, type: string, jsonPath: .spec.resources.gpu.quota}
        - {name: Allocated, type: string, jsonPath: .status.allocated.nvidia\.com/gpu}
        - {name: Requested, type: string, jsonPath: .status.requested.nvidia\.com/gpu}
        - {name: Fair Share, type: string, jsonPath: .status.fairShare.nvidia\.com/gpu}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
