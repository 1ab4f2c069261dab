{{- /*
The API server refuses these deletions itself, so they are refused while Hangar is down too.

A request to delete a collection has no name, so names are read from oldObject. A request to delete
a namespace counts as made in that namespace, so its parameters come from there.

Parameters of built-in kinds are Secrets and Services only, which the API server always watches.
Its watch of any other kind ends with the policy, and is not started again by a later install.
*/}}
{{- $protection := "hangar.dev/deletion-protection" }}
{{- $owner := "hangar.dev/control-plane-of" }}
{{- $hangars := dict "matchLabels" (dict "app.kubernetes.io/managed-by" "hangar") }}
{{- $controller := printf "system:serviceaccount:%s:hangar-hostedcluster-controller" .Release.Namespace }}
{{- $isRemaining := "!has(oldObject.metadata.deletionTimestamp)" }}
{{- $isAccident := printf "request.userInfo.username != '%s' && %s && oldObject.metadata.?annotations[?'%s'].orValue('') != 'false'" $controller $isRemaining $protection }}
{{- $cluster := printf "namespaceObject.metadata.?annotations[?'%s'].orValue('')" $owner }}
{{- $isAbandoned := "variables.cluster == '' || has(namespaceObject.metadata.deletionTimestamp)" }}
{{- $anyway := printf "To delete it all the same, first annotate it with %s=false." $protection }}
{{ include "hangar.policy" (dict "root" $ "role" "keep-control-plane-namespace" "params" (dict "selector" $hangars)) }}
spec:
  # A cluster's Secrets go last, so a namespace that outlives its cluster is free again.
  paramKind: { apiVersion: v1, kind: Secret }
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE] }
  matchConditions:
    - { name: is-accident, expression: {{ quote $isAccident }} }
  variables:
    - name: cluster
      expression: oldObject.metadata.?annotations[?'{{ $owner }}'].orValue('')
  validations:
    - reason: Forbidden
      expression: >-
        variables.cluster != params.metadata.labels[?'hangar.dev/cluster-namespace'].orValue('') +
        '/' + params.metadata.labels[?'hangar.dev/cluster-name'].orValue('')
      messageExpression: >-
        'this namespace holds the data and keys of the HostedCluster ' + variables.cluster +
        ': delete the HostedCluster instead, and wait until it is gone. {{ $anyway }}'
---
{{ include "hangar.policy" (dict "root" $ "role" "keep-cluster-record") }}
spec:
  matchConstraints:
    objectSelector: {{ toJson $hangars }}
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [DELETE] }
  matchConditions:
    - { name: is-record, expression: "oldObject.metadata.name == 'cluster-record'" }
    - { name: is-accident, expression: {{ quote $isAccident }} }
  variables:
    - { name: cluster, expression: {{ quote $cluster }} }
  validations:
    - reason: Forbidden
      expression: {{ quote $isAbandoned }}
      messageExpression: >-
        'this Secret holds the keys of the HostedCluster ' + variables.cluster +
        ', whose data cannot be read without them: for new keys run `hcp rotate`, and to remove
        the cluster delete the HostedCluster. {{ $anyway }}'
---
{{ include "hangar.policy" (dict "root" $ "role" "keep-etcd-claim" "params" (dict "name" "etcd")) }}
spec:
  paramKind: { apiVersion: v1, kind: Service }
  matchConstraints:
    objectSelector: {{ toJson $hangars }}
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [DELETE] }
  matchConditions:
    - { name: is-etcds, expression: "oldObject.metadata.name.startsWith('data-etcd-')" }
    - { name: is-accident, expression: {{ quote $isAccident }} }
  variables:
    - { name: cluster, expression: {{ quote $cluster }} }
    # Where the Service does not say how many members run, only a second claim shows that several do.
    - name: hasPeers
      expression: >-
        !(params.metadata.?annotations[?'hangar.dev/etcd-members']
        .orValue(oldObject.metadata.name == 'data-etcd-0' ? '1' : '3') in ['0', '1'])
  validations:
    - reason: Forbidden
      expression: {{ printf "%s || variables.hasPeers" $isAbandoned | quote }}
      messageExpression: >-
        'this claim holds the data of the HostedCluster ' + variables.cluster +
        ', and no other etcd member runs that could replace it: to go back to earlier data run
        `hcp restore`, and to remove the cluster delete the HostedCluster. {{ $anyway }}'
---
{{ include "hangar.policy" (dict "root" $ "role" "keep-protected-cluster") }}
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [hypershift.openshift.io], apiVersions: [v1beta1], resources: [hostedclusters], operations: [DELETE] }
  matchConditions:
    - { name: is-remaining, expression: {{ quote $isRemaining }} }
  validations:
    - reason: Forbidden
      expression: oldObject.metadata.?annotations[?'{{ $protection }}'].orValue('') != 'true'
      messageExpression: >-
        'the HostedCluster ' + oldObject.metadata.name +
        ' is protected: to delete it, first remove its annotation {{ $protection }}'
---
{{- /* A namespace cannot stop terminating, and would take the cluster's pools and Secrets. */}}
{{ include "hangar.policy" (dict "root" $ "role" "keep-protected-namespace" "params" (dict "selector" dict)) }}
spec:
  paramKind: { apiVersion: hypershift.openshift.io/v1beta1, kind: HostedCluster }
  # Otherwise no namespace could be deleted while that kind is not defined.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE] }
  matchConditions:
    - { name: is-remaining, expression: {{ quote $isRemaining }} }
  validations:
    - reason: Forbidden
      expression: >-
        has(params.metadata.deletionTimestamp) ||
        params.metadata.?annotations[?'{{ $protection }}'].orValue('') != 'true'
      messageExpression: >-
        'this namespace holds the protected HostedCluster ' + params.metadata.name +
        ': to delete both, first remove the annotation {{ $protection }} from the HostedCluster'
