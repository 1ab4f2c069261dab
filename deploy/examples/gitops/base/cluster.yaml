apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: cluster
spec:
  release:
    image: kubernetes:v1.34
  platform:
    type: KubeVirt
  pullSecret:
    name: pull-secret
  customManifests:
    - name: manifests
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata:
  name: workers
spec:
  clusterName: cluster
  replicas: 3
  release:
    image: kubernetes:v1.34
  management:
    upgradeType: Replace
  platform:
    type: KubeVirt
