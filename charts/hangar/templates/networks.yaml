{{- /*
Which Multus networks a pool's VMs may attach on the management cluster. A name with no namespace
is looked up beside the VMs, in the control plane's namespace, which is the pool's own too.
*/}}
{{- $allowed := dig "allowedNetworks" list (.Values.tenants | default dict) }}
{{- if not (has "*/*" $allowed) }}
{{- $shared := printf "%s.map(it, it.replace('{namespace}', variables.own[0]))" (toJson (without $allowed "*")) }}
{{- $refused := "variables.names.filter(name, name.contains('/') && !(name.split('/')[0] in variables.own) && !variables.allowed.exists(it, it.endsWith('*') ? name.startsWith(it.replace('*', '')) : name == it))" }}
{{- $message := `'spec.platform.kubevirt.additionalNetworks: "' + variables.refused[0] + '" is in another namespace: use a network of ' + variables.own[0] + ', or have it added to the chart value tenants.allowedNetworks'` }}
{{- /* This one is the barrier: a pool can be older than its cluster, which says where the VMs run. */}}
{{ include "hangar.policy" (dict "root" $ "role" "own-networks-of-vms") }}
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [kubevirt.io], apiVersions: ["*"], resources: [virtualmachines], operations: [CREATE] }
  matchConditions:
    - name: is-hangars
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:hangar-nodepool-controller'
  variables:
    - name: own
      expression: >-
        [namespaceObject.metadata.?annotations[?'hangar.dev/control-plane-of'].orValue(request.namespace).split('/')[0],
        string(request.namespace)]
    - name: names
      expression: >-
        object.spec.template.spec.?networks.orValue([]).map(it, it.?multus.?networkName.orValue(''))
    - { name: allowed, expression: {{ quote $shared }} }
    - { name: refused, expression: {{ quote $refused }} }
  validations:
    - { expression: size(variables.refused) == 0, messageExpression: {{ quote $message }} }
---
{{- /* This one tells the author at once, where the cluster is known. */}}
{{ include "hangar.policy" (dict "root" $ "role" "own-networks-of-pools" "params" (dict "selector" dict)) }}
spec:
  paramKind: { apiVersion: hypershift.openshift.io/v1beta1, kind: HostedCluster }
  # The API server takes a while to learn of that kind.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - { apiGroups: [hypershift.openshift.io], apiVersions: [v1beta1], resources: [nodepools], operations: [CREATE, UPDATE] }
  matchConditions:
    - name: runs-here
      expression: >-
        params.metadata.name == object.spec.clusterName &&
        !params.spec.?platform.?kubevirt.?credentials.hasValue()
  variables:
    - name: own
      expression: >-
        [string(request.namespace), request.namespace + '-' + string(params.metadata.name).replace('.', '-')]
    # What a pool has already stays, or it could not be deleted.
    - name: names
      expression: >-
        object.spec.?platform.?kubevirt.?additionalNetworks.orValue([])
        .filter(it, oldObject == null || !(it in oldObject.spec.?platform.?kubevirt.?additionalNetworks.orValue([])))
        .map(it, it.name)
    - { name: allowed, expression: {{ quote $shared }} }
    - { name: refused, expression: {{ quote $refused }} }
  validations:
    - { expression: size(variables.refused) == 0, messageExpression: {{ quote $message }} }
{{- end }}
