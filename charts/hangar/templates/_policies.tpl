{{/*
Binds the role's ValidatingAdmissionPolicy, and starts that policy, whose spec follows. Takes
(dict "root" $ "role" ROLE), and optionally "params", which selects objects in the request's
namespace. The policy is then evaluated once for each of them, and not at all if there are none.
*/}}
{{- define "hangar.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "hangar.clusterMetadata" . }}
spec:
  policyName: hangar-{{ .role }}
  validationActions: [Deny]
  {{- with .params }}
  paramRef: {{ toJson (merge (dict "parameterNotFoundAction" "Allow") .) }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "hangar.clusterMetadata" . }}
{{- end }}
