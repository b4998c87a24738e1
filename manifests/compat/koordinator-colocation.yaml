# Accepts Koordinator's manifests for co-location. Do not apply this where Koordinator is installed:
# it would replace the real schema.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustercolocationprofiles.config.koordinator.sh
spec:
  group: config.koordinator.sh
  scope: Cluster
  names: {kind: ClusterColocationProfile, plural: clustercolocationprofiles}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              properties:
                selector: &selector
                  type: object
                  properties:
                    matchLabels: &texts {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
                namespaceSelector: *selector
                probability: {x-kubernetes-int-or-string: true, pattern: "^(100|[0-9]{1,2})%?$", minimum: 0, maximum: 100}
                labels: *texts
                annotations: *texts
                labelKeysMapping: *texts
                annotationKeysMapping: *texts
                labelSuffixes: *texts
                qosClass: {type: string, enum: [LSE, LSR, LS, BE, SYSTEM]}
                priorityClassName: {type: string}
                koordinatorPriority: {type: integer, format: int32}
                schedulerName: {type: string}
                patch: *anything
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: koord-prod}
value: 9000
description: Services.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: koord-mid}
value: 7000
description: Long work. Berth lends nothing to this band.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: koord-batch}
value: 5000
description: Batch work, on capacity that services have left idle.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: koord-free}
value: 3000
description: Work that gives way even to other batch work.
