apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: Queue, plural: queues, singular: queue}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Quota, type: string, jsonPath: .spec.quota.nvidia\.com/gpu}
        - {name: Limit, type: string, jsonPath: .spec.limit.nvidia\.com/gpu}
        - {name: Allocated, type: string, jsonPath: .status.allocated.nvidia\.com/gpu}
        - {name: Requested, type: string, jsonPath: .status.requested.nvidia\.com/gpu}
        - {name: Fair Share, type: string, jsonPath: .status.fairShare.nvidia\.com/gpu}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Weight, type: string, jsonPath: .spec.weight, priority: 1}
        - {name: Priority, type: integer, jsonPath: .spec.priority, priority: 1}
        - name: Problem
          type: string
          jsonPath: '.status.conditions[?(@.status=="False")].message'
          priority: 1
      schema:
        openAPIV3Schema:
          description: A team's guarantee, ceiling and share of the cluster. The columns are in GPUs.
          type: object
          # Each rule lets a stored Queue stay as it is, or its status could not be written.
          x-kubernetes-validations:
            - message: >-
                a top-level Queue must say whom it admits: set spec.namespaces, such as
                [lab, 'team-*'] or ['*'] for all, or spec.namespaceSelector
              optionalOldSelf: true
              rule: >-
                has(self.spec) && (has(self.spec.namespaces) || has(self.spec.namespaceSelector)
                || has(self.spec.parent) && self.spec.parent.size() > 0)
                || oldSelf.hasValue() && !(has(oldSelf.value().spec)
                && (has(oldSelf.value().spec.namespaces) || has(oldSelf.value().spec.namespaceSelector)
                || has(oldSelf.value().spec.parent) && oldSelf.value().spec.parent.size() > 0))
          properties:
            spec:
              type: object
              properties:
                parent:
                  description: The Queue above this one. Only a Queue without children takes pods.
                  type: string
                quota:
                  description: >-
                    What is guaranteed of nvidia.com/gpu, nvidia.com/gpu/MODEL, cpu, memory,
                    kubernetes.io/batch-cpu (in millicores) and kubernetes.io/batch-memory.
                    Absent is 0.
                  type: object
                  maxProperties: 4096
                  x-kubernetes-validations: &resources
                    - message: >-
                        the resources are nvidia.com/gpu, nvidia.com/gpu/MODEL, cpu, memory,
                        kubernetes.io/batch-cpu and kubernetes.io/batch-memory
                      optionalOldSelf: true
                      rule: >-
                        self.all(k, k in ['nvidia.com/gpu', 'cpu', 'memory',
                        'kubernetes.io/batch-cpu', 'kubernetes.io/batch-memory']
                        || k.startsWith('nvidia.com/gpu/') || oldSelf.hasValue() && k in oldSelf.value())
                  additionalProperties: &quantity
                    x-kubernetes-int-or-string: true
                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                limit:
                  description: The most that it may have of the same resources. Absent is unlimited.
                  type: object
                  maxProperties: 4096
                  x-kubernetes-validations: *resources
                  additionalProperties: *quantity
                limitPerUser:
                  description: As limit, for the pods of each user, here and in the Queues below.
                  type: object
                  maxProperties: 64
                  x-kubernetes-validations: *resources
                  additionalProperties: *quantity
                budget:
                  description: >-
                    The GPU time that it and the Queues below may use in each period. Once that is
                    spent, new jobs wait. Running ones go on.
                  type: object
                  required: [gpuHours]
                  properties:
                    gpuHours: {type: number, minimum: 0}
                    period:
                      description: Of the calendar, in UTC. Absent is month.
                      type: string
                      enum: [day, week, month, quarter, year]
                weight:
                  description: Its part of what the quotas leave, beside its siblings'. Absent is 1.
                  type: number
                  minimum: 0
                  maximum: 1000000
                priority:
                  description: Higher gets what the quotas leave first. Absent is 100.
                  type: integer
                  format: int32
                minRuntime:
                  description: >-
                    How long a job runs before it may be evicted for another, such as 10m.
                    Absent is the parent's, or none.
                  type: string
                  x-kubernetes-validations:
                    - message: use a duration such as 90s, 10m or 1h30m; a day is 24h
                      rule: self.matches('^(0|(([0-9]+[.]?[0-9]*|[.][0-9]+)(ms|s|m|h))+)$')
                defaultRuntime:
                  description: >-
                    The run time of a job that states none, such as 4h. Past it, the job may be
                    evicted for one that waits. Absent is the parent's, or maxRuntime, or none.
                  type: string
                  x-kubernetes-validations: &runtime
                    - message: use a duration above 0, such as 90s, 10m or 1h30m; a day is 24h
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ms|s|m|h))+$')
                        && self.matches('[1-9]')
                maxRuntime:
                  description: The longest run time that a job may state, here or in a Queue below.
                  type: string
                  x-kubernetes-validations: *runtime
                reclaimIdleAfter:
                  description: >-
                    A job whose GPUs have all been idle for so long, such as 30m, may be evicted
                    for one that waits. Absent is the parent's, or never.
                  type: string
                  x-kubernetes-validations: *runtime
                order:
                  description: >-
                    The order of jobs of one priority. With size, small and short jobs pass others
                    for a while. Absent is the parent's, or the setting of this name.
                  type: string
                  enum: [size, age]
                namespaces:
                  description: >-
                    Whose pods it and the Queues below it take: names, and patterns such as team-*.
                    A top-level Queue needs this or namespaceSelector.
                  type: array
                  items: {type: string}
                namespaceSelector:
                  description: It also takes the pods of the namespaces that have these labels.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
            status:
              description: Amounts include the Queues below.
              type: object
              properties:
                allocated:
                  description: What its pods on nodes request.
                  type: object
                  additionalProperties: {type: string}
                allocatedNonPreemptible:
                  description: The part of that, and of what is held, that cannot be taken back.
                  type: object
                  additionalProperties: {type: string}
                requested:
                  description: What its running and waiting pods request.
                  type: object
                  additionalProperties: {type: string}
                fairShare:
                  description: Its quota as far as it wants it, and its part of the rest.
                  type: object
                  additionalProperties: {type: string}
                budget:
                  description: How much of spec.budget is used, in steps of a thousandth of it.
                  type: object
                  properties:
                    usedGpuHours: {type: string}
                    renewsAt: {type: string, format: date-time}
                usage:
                  description: The part of the cluster that it has used, if usageHalfLifeSeconds is set.
                  type: object
                  properties:
                    at: {type: string, format: date-time}
                    parts: {type: object, additionalProperties: {type: string}}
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
