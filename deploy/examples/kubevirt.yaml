# A cluster with two workers, which run as KubeVirt virtual machines on the management cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: clusters
---
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: hcp01
  namespace: clusters
spec:
  release:
    image: kubernetes:v1.34
  platform:
    type: KubeVirt
  # Leave this out for three etcd members and API servers.
  controllerAvailabilityPolicy: SingleReplica
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata:
  name: hcp01
  namespace: clusters
spec:
  clusterName: hcp01
  replicas: 2
  release:
    image: kubernetes:v1.34
  management:
    upgradeType: Replace
  platform:
    type: KubeVirt
    kubevirt:
      compute:
        cores: 2
        memory: 4Gi
      rootVolume:
        persistent:
          size: 32Gi
