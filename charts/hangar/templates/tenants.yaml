{{- /* The API server enforces these, so they hold while Hangar is down. %s stands for the object. */}}
{{- $kubevirt := "%s.spec.?platform.?kubevirt" }}
{{- $limits := dict
  "allowedTolerations" (list "hostedclusters" "spec.tolerations" "%s.spec.?tolerations.orValue([]).map(it, it.?key.orValue(''))")
  "allowedHostDevices" (list "nodepools" "spec.platform.kubevirt.hostDevices" (print $kubevirt ".?hostDevices.orValue([]).map(it, it.deviceName)"))
  "allowedNetworks" (list "nodepools" "spec.platform.kubevirt.additionalNetworks" (print $kubevirt ".?additionalNetworks.orValue([]).map(it, it.name)"))
}}
{{- range $value, $limit := $limits }}
{{- /* `helm upgrade --reuse-values` leaves out values that the earlier chart lacked. */}}
{{- $allowed := dig $value (list "*") ($.Values.tenants | default dict) }}
{{- if not (or (has "*" $allowed) (has "*/*" $allowed)) }}
{{- $role := dict "root" $ "role" (kebabcase $value) }}
{{- $names := index $limit 2 }}
---
{{ include "hangar.policy" $role }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [hypershift.openshift.io]
        apiVersions: [v1beta1]
        resources: [{{ index $limit 0 }}]
        operations: [CREATE, UPDATE]
  variables:
    - name: allowed
      expression: >-
        {{ toJson $allowed }}.map(it, it.replace('{namespace}', request.namespace))
    # What an object has already stays, or it could be neither scaled nor deleted.
    - name: kept
      expression: >-
        oldObject == null ? [] : {{ printf $names "oldObject" }}
    - name: refused
      expression: >-
        {{ printf $names "object" }}.filter(name, !(name in variables.kept) &&
        !variables.allowed.exists(it, it.endsWith('*') ? name.startsWith(it.replace('*', '')) : name == it))
  validations:
    - expression: size(variables.refused) == 0
      messageExpression: >-
        '{{ index $limit 1 }}: "' + variables.refused[0] +
        '" is not allowed here: remove it, or have it added to the chart value tenants.{{ $value }}'
{{- end }}
{{- end }}
