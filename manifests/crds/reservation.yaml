apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: Reservation, plural: reservations, singular: reservation}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Queue, type: string, jsonPath: .spec.queue}
        - {name: Start, type: string, jsonPath: .spec.start}
        - {name: End, type: string, jsonPath: .spec.end}
        - {name: GPUs, type: integer, jsonPath: .status.gpus}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Problem, type: string, jsonPath: '.status.conditions[?(@.status=="False")].message'}
        - {name: Nodes, type: string, jsonPath: .status.nodes, priority: 1}
      schema:
        openAPIV3Schema:
          description: Whole nodes that are kept for one Queue, or kept empty, for a time.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [start, end]
              x-kubernetes-validations:
                - {rule: self.end > self.start, message: end must be after start}
              properties:
                start:
                  description: A time with its zone, such as 2027-01-12T09:00:00Z.
                  type: string
                  format: date-time
                end: {type: string, format: date-time}
                queue:
                  description: >-
                    Only this Queue and those below it may use the nodes. Without one, the nodes
                    are to be empty, for maintenance.
                  type: string
                  minLength: 1
                resources:
                  description: >-
                    The GPUs that its nodes must have together. Without any, it has every node that
                    nodeSelector picks.
                  type: object
                  maxProperties: 16
                  x-kubernetes-validations:
                    - rule: self.all(k, k == 'nvidia.com/gpu')
                      message: only nvidia.com/gpu can be reserved; choose a model with nodeSelector
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: ^[0-9]+$
                nodeSelector:
                  description: The labels that its nodes must have. Absent is any node.
                  type: object
                  additionalProperties: {type: string}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                phase:
                  description: Pending, Active, Ended or Refused.
                  type: string
                nodes:
                  description: The nodes that it has. Berth reads them back after a restart.
                  type: array
                  items: {type: string}
                gpus: {description: The GPUs of those nodes., type: integer}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
