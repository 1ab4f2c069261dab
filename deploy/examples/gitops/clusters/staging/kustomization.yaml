apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: staging-
resources:
  - ../../base
patches:
  - target:
      kind: HostedCluster
    patch: |
      - { op: add, path: /spec/controllerAvailabilityPolicy, value: SingleReplica }
  - target:
      kind: NodePool
    patch: |
      - { op: replace, path: /spec/replicas, value: 1 }
