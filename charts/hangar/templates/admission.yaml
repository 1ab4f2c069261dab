{{- if .Values.admission.enabled }}
{{- $role := dict "root" $ "role" "admission" "values" .Values.admission }}
{{- $_ := set $role "args" (list (printf "--webhook-host=hangar-admission.%s.svc" .Release.Namespace)) }}
{{- with .Values.bareMetal.hubPlatform }}{{ $_ = set $role "args" (append $role.args (printf "--hub-platform=%s" .)) }}{{ end }}
{{- $_ = set $role "ports" (dict "webhook" 9443 "features" 8090) }}
{{ include "hangar.deployment" $role }}
---
apiVersion: v1
kind: Service
{{ include "hangar.metadata" $role }}
spec:
  selector:
    {{- include "hangar.selector" $role | nindent 4 }}
  ports:
    - { name: webhook, port: 443, targetPort: webhook }
    - { name: features, port: 8090, targetPort: features }
---
{{ include "hangar.account" $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "hangar.metadata" $role }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [hangar-admission-tls]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "hangar.clusterMetadata" $role }}
rules:
  {{- include "hangar.definitionRules" "get, list, watch" | nindent 2 }}
  {{- include "hangar.hubRules" "get" | nindent 2 }}
  # An edit is checked against the Releases, a cluster's pools and machines, and a pool's cluster.
  - apiGroups: [hangar.dev]
    resources: [releases, machines]
    verbs: [list]
  - apiGroups: [hypershift.openshift.io]
    resources: [nodepools]
    verbs: [list]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [hangar-admission]
    verbs: [get, list, watch, patch]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "hangar.clusterMetadata" $role }}
webhooks:
  - name: clusters.hangar.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # The controllers make the same checks, so no write should fail or wait long for these pods.
    failurePolicy: Ignore
    timeoutSeconds: 5
    # The pods write the caBundle.
    clientConfig:
      service:
        namespace: {{ .Release.Namespace }}
        name: hangar-admission
        path: /validate
    rules:
      - apiGroups: [hypershift.openshift.io]
        apiVersions: [v1beta1]
        resources: [hostedclusters, nodepools]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: spec-or-annotations-change
        expression: >-
          oldObject == null || object.spec != oldObject.spec ||
          object.metadata.?annotations != oldObject.metadata.?annotations
  {{- if .Values.bareMetal.operator.enabled }}
  - name: bare-metal.hangar.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # Failing closed would stop an install, the release of hosts, and another operator's hosts,
    # whenever these pods are down or stand aside. The controllers make the same checks.
    failurePolicy: Ignore
    timeoutSeconds: 10
    clientConfig:
      service:
        namespace: {{ .Release.Namespace }}
        name: hangar-admission
        path: /validate-bare-metal
    rules:
      - apiGroups: [metal3.io]
        apiVersions: [v1alpha1]
        resources: [baremetalhosts, provisionings]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: spec-or-annotations-change
        expression: >-
          oldObject == null || object.?spec != oldObject.?spec ||
          object.metadata.?annotations != oldObject.metadata.?annotations
  {{- end }}
{{- end }}
