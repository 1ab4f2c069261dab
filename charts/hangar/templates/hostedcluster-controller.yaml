{{- if .Values.hostedclusterController.enabled }}
{{- $role := dict "root" $ "role" "hostedcluster-controller" "values" .Values.hostedclusterController "proxyFrom" .Values.clouds.environmentSecret }}
{{- $args := list (printf "--agent-image=%s" (include "hangar.image" .)) }}
{{- with (.Values.imageRegistry).image }}{{ $args = append $args (printf "--registry-image=%s" .) }}{{ end }}
{{- range .Values.controlPlaneMirrors }}{{ $args = append $args (printf "--control-plane-mirror=%s=%s" .source .mirror) }}{{ end }}
{{- with .Values.publishing.domain }}{{ $args = append $args (printf "--route-domain=%s" .) }}{{ end }}
{{- with .Values.publishing.nodeAddress }}{{ $args = append $args (printf "--node-address=%s" .) }}{{ end }}
{{- range .Values.publishing.allowedVIPs }}{{ $args = append $args (printf "--allowed-vip=%s" .) }}{{ end }}
{{- range .Values.publishing.allowedHostnames }}{{ $args = append $args (printf "--allowed-hostname=%s" .) }}{{ end }}
{{- if not .Values.networkPolicies.enabled }}{{ $args = append $args "--no-network-policies" }}{{ end }}
{{- range .Values.networkPolicies.deniedCIDRs }}{{ $args = append $args (printf "--denied-cidr=%s" .) }}{{ end }}
{{- range .Values.clouds.exemptNetworks }}{{ $args = append $args (printf "--exempt-network=%s" .) }}{{ end }}
{{- $_ := set $role "args" $args }}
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
    verbs: [get, list, watch, patch]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters/status]
    verbs: [patch]
  - apiGroups: [hypershift.openshift.io]
    resources: [nodepools]
    verbs: [list, watch, delete]
  - apiGroups: [hangar.dev]
    resources: [machines]
    verbs: [list, watch, create, delete]
  - apiGroups: [hangar.dev]
    resources: [backups]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [hangar.dev]
    resources: [backupschedules]
    verbs: [list, watch]
  - apiGroups: [hangar.dev]
    resources: [backups/status, backupschedules/status]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create]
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
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [list, watch]
  - apiGroups: [route.openshift.io]
    resources: [routes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [route.openshift.io]
    resources: [routes/custom-host]
    verbs: [create, update]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
{{- end }}
