{{- if .Values.nodepoolController.enabled }}
{{- $role := dict "root" $ "role" "nodepool-controller" "values" .Values.nodepoolController }}
{{- $args := list (printf "--sweep-after=%s" .Values.clouds.sweepAfter) }}
{{- if hasKey .Values.clouds "loadBalancersPerCluster" }}
{{- $args = append $args (printf "--load-balancers-per-cluster=%d" (int .Values.clouds.loadBalancersPerCluster)) }}
{{- end }}
{{- range .Values.clouds.allowedHostPorts }}
{{- $args = append $args (printf "--allowed-host-port=%v" .) }}
{{- end }}
{{- if not .Values.networkPolicies.enabled }}
{{- $args = append $args "--no-network-policies" }}
{{- end }}
{{- range .Values.clouds.exemptNetworks }}
{{- $args = append $args (printf "--exempt-network=%s" .) }}
{{- end }}
{{- range $what, $least := .Values.bareMetal.minimums }}
{{- $args = append $args (printf "--host-min-%s=%v" $what $least) }}
{{- end }}
{{- $aws := .Values.clouds.aws }}
{{- range $namespace, $arns := $aws.allowedRoles }}
{{- range $arns }}
{{- $args = append $args (printf "--aws-allowed-role=%s=%s" $namespace .) }}
{{- end }}
{{- end }}
{{- range $flag, $value := dict "role-arn" $aws.roleARN "ec2-endpoint" $aws.ec2Endpoint "sts-endpoint" $aws.stsEndpoint }}
{{- if $value }}
{{- $args = append $args (printf "--aws-%s=%s" $flag $value) }}
{{- end }}
{{- end }}
{{- $files := list }}
{{- with $aws.tokenAudience }}
{{- $files = append $files (dict "serviceAccountToken" (dict "audience" . "path" "aws/token")) }}
{{- $args = append $args "--aws-web-identity-token-file=/var/run/hangar/aws/token" }}
{{- end }}
{{- with $aws.trustBundle }}
{{- $files = append $files (dict "configMap" (dict "name" . "items" (list (dict "key" "ca-bundle.crt" "path" "aws/ca-bundle.crt")))) }}
{{- $args = append $args "--aws-ca-bundle=/var/run/hangar/aws/ca-bundle.crt" }}
{{- end }}
{{ include "hangar.deployment" (merge (dict "args" $args "files" $files "envFrom" .Values.clouds.environmentSecret) $role) }}
---
{{ include "hangar.account" (merge (dict "annotations" .Values.clouds.serviceAccountAnnotations) $role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "hangar.metadata" $role }}
rules:
  {{- include "hangar.leaseRules" $role | nindent 2 }}
  # Their addresses are a sample of the pod network, which KubeVirt guests may not overlap.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "hangar.clusterMetadata" $role }}
rules:
  {{- include "hangar.controllerRules" $role | nindent 2 }}
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters]
    verbs: [get, list, watch]
  - apiGroups: [hypershift.openshift.io]
    resources: [nodepools]
    verbs: [list, watch, patch]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters/status, nodepools/status]
    verbs: [patch]
  - apiGroups: [hangar.dev]
    resources: [machines]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [hangar.dev]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [list, watch, patch]
  # KubeVirt, its clusters' load balancers, and the ranges of the cluster that it runs on.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [get, list, watch, delete]
  - apiGroups: [cdi.kubevirt.io]
    resources: [datavolumes]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, create, patch, delete]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
{{- end }}
