# Hangar keeps these applied inside each cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: apps
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: apps
  namespace: apps
spec:
  hard:
    pods: "100"
