apiVersion: v1
kind: Namespace
metadata:
  name: hangar-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
