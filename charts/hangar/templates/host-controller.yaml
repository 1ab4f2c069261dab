{{/* The Deployment is made from the Provisioning. */}}
{{- $role := dict "root" $ "role" "host-controller" }}
{{ include "hangar.account" $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "hangar.metadata" $role }}
rules:
  {{- include "hangar.leaseRules" $role | nindent 2 }}
  # Each server's last tenant.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "hangar.clusterMetadata" $role }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [baremetalhosts.metal3.io]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [get, list, watch, patch]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts/status]
    verbs: [patch]
  # It patches only their finalizers.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
