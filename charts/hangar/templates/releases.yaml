{{- if .Values.releases.install }}
{{- range $name, $spec := .Files.Get "files/releases.yaml" | fromYaml }}
---
apiVersion: hangar.dev/v1alpha1
kind: Release
metadata:
  name: {{ $name }}
  labels:
    app.kubernetes.io/name: hangar
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
