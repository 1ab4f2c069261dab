# Tells kustomize which fields hold names, so that namePrefix reaches them.
nameReference:
  - kind: HostedCluster
    fieldSpecs:
      - { kind: NodePool, path: spec/clusterName }
  - kind: Secret
    fieldSpecs:
      - { kind: HostedCluster, path: spec/pullSecret/name }
  - kind: ConfigMap
    fieldSpecs:
      - { kind: HostedCluster, path: spec/customManifests/name }
