{{/* Unless it says otherwise, each helper after the first takes (dict "root" $ "role" ROLE). */}}

{{- define "hangar.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "hangar.selector" -}}
app.kubernetes.io/name: hangar
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{/* The names are fixed, because a management cluster has room for only one Hangar. Optionally takes "objectAnnotations". */}}
{{- define "hangar.clusterMetadata" -}}
metadata:
  name: hangar-{{ .role }}
  labels:
    {{- include "hangar.selector" . | nindent 4 }}
  {{- with .objectAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "hangar.metadata" -}}
{{ include "hangar.clusterMetadata" . }}
  namespace: {{ .root.Release.Namespace }}
{{- end }}

{{/* The role's ServiceAccount, bound to the ClusterRole and the Role of the same name. Optionally takes "annotations". */}}
{{- define "hangar.account" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "hangar.metadata" . }}
{{- with .annotations }}
  annotations: {{ toJson . }}
{{- end }}
{{- range $kind, $metadata := dict "ClusterRole" "hangar.clusterMetadata" "Role" "hangar.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include $metadata $ }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: hangar-{{ $.role }}
subjects:
  - kind: ServiceAccount
    name: hangar-{{ $.role }}
    namespace: {{ $.root.Release.Namespace }}
{{- end }}
{{- end }}

{{/* Rules for Hangar's own namespace. Kubernetes cannot limit `create` by name. */}}
{{- define "hangar.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [hangar-{{ .role }}]
  verbs: [get, patch]
{{- end }}

{{/* Cluster rules for seeing who owns an API and saying so. Takes the verbs on its CRD. */}}
{{- define "hangar.definitionRules" -}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - hostedclusters.hypershift.openshift.io
    - nodepools.hypershift.openshift.io
    - machines.hangar.dev
    - releases.hangar.dev
    - backups.hangar.dev
    - backupschedules.hangar.dev
  verbs: [{{ . }}]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{/* Cluster rules for telling the hub's platform, and who owns Metal3's API. Takes the verbs on its CRDs. */}}
{{- define "hangar.hubRules" -}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [baremetalhosts.metal3.io, provisionings.metal3.io]
  verbs: [{{ . }}]
- apiGroups: [config.openshift.io]
  resources: [infrastructures]
  resourceNames: [cluster]
  verbs: [list]
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
{{- end }}

{{/* Cluster rules that both controllers need. */}}
{{- define "hangar.controllerRules" -}}
{{ include "hangar.definitionRules" "get, list, watch, create, patch" }}
- apiGroups: [hangar.dev]
  resources: [releases]
  verbs: [list, watch]
{{- end }}

{{/* Also takes "values", the role's own, and optionally "image", "args", "ports", "envFrom" or "proxyFrom", a Secret, and "files", sources to project. */}}
{{- define "hangar.deployment" -}}
apiVersion: apps/v1
kind: Deployment
{{ include "hangar.metadata" . }}
spec:
  replicas: {{ .values.replicas }}
  selector:
    matchLabels:
      {{- include "hangar.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hangar.selector" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: hangar-{{ .role }}
      {{- with .root.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $.root.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .files }}
      volumes:
        - name: files
          projected: { sources: {{ toJson . }} }
      {{- end }}
      containers:
        - name: {{ .role }}
          image: {{ .image | default (include "hangar.image" .root) | quote }}
          imagePullPolicy: {{ .root.Values.image.pullPolicy }}
          args:
            - {{ .role }}
            - {{ printf "--log=%s" .root.Values.log | quote }}
            {{- range .args }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- with $secret := .proxyFrom }}
            {{- range list "HTTP_PROXY" "HTTPS_PROXY" "NO_PROXY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: { name: {{ $secret | quote }}, key: {{ . }}, optional: true }
            {{- end }}
            {{- end }}
          {{- with .envFrom }}
          envFrom:
            - secretRef: { name: {{ . | quote }} }
          {{- end }}
          {{- if .files }}
          volumeMounts:
            - { name: files, mountPath: /var/run/hangar, readOnly: true }
          {{- end }}
          ports:
            - { name: health, containerPort: 8080 }
            {{- range $name, $port := .ports }}
            - { name: {{ $name }}, containerPort: {{ $port }} }
            {{- end }}
          startupProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
          resources:
            {{- toYaml .values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
{{- end }}
