{{- if .Values.hostedclusterController.enabled }}
{{- $role := dict "root" $ "role" "hostedcluster-controller" "values" .Values.hostedclusterController }}
{{- $_ := set $role "args" (list (printf "--agent-image=%s" (include "hangar.image" .))) }}
{{ include "hangar.deployment" $role }}
---
{{ include "hangar.account" $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "hangar.metadata" $role }}
rules:
  {{- include "hangar.leaseRules" $role | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "hangar.clusterMetadata" $role }}
rules:
  {{- include "hangar.controllerRules" $role | nindent 2 }}
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters]
    verbs: [list, watch, patch]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters/status]
    verbs: [patch]
  - apiGroups: [hangar.dev]
    resources: [machines]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
{{- end }}
