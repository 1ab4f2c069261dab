{{- $role := dict "root" $ "role" "monitoring" }}
{{- $metadata := include "hangar.metadata" $role | fromYaml }}
{{- $_ := set $metadata.metadata "labels" (merge $metadata.metadata.labels .Values.monitoring.labels) }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ toYaml $metadata }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hangar
  podMetricsEndpoints:
    - port: health
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ toYaml $metadata }}
{{- $roles := dict "hostedcluster-controller" .Values.hostedclusterController "nodepool-controller" .Values.nodepoolController "baremetal-operator" .Values.bareMetal.operator "admission" .Values.admission "router" .Values.router }}
{{- $file := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range $group := $file.groups }}
{{- $kept := list }}
{{- range $group.rules }}
{{- if dig (.labels.role | default "") "enabled" true $roles }}{{ $kept = append $kept . }}{{ end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
spec:
  {{- toYaml $file | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
{{- $_ := set $metadata.metadata.labels "grafana_dashboard" "1" }}
---
apiVersion: v1
kind: ConfigMap
{{ toYaml $metadata }}
data:
  hangar.json: {{ .Files.Get "files/dashboard.yaml" | fromYaml | toJson | quote }}
{{- end }}
