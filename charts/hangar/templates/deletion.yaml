{{- /*
The API server refuses these deletions itself, so they are refused while Hangar is down too.

A request to delete a collection has no name, so names are read from oldObject. A request to delete
a namespace counts as made in that namespace, so its parameters come from there.

Parameters of built-in kinds are Secrets and Namespaces only, which the API server always watches.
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
{{ include "hangar.policy" (dict "root" $ "role" "keep-etcd-claim" "params" (dict "name" "cluster-record")) }}
spec:
  # Any other object could be deleted first, and the PVC would then be free.
  paramKind: { apiVersion: v1, kind: Secret }
  matchConstraints:
    objectSelector: {{ toJson $hangars }}
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [DELETE] }
  matchConditions:
    - { name: is-etcds, expression: "oldObject.metadata.name.startsWith('data-etcd-')" }
    - { name: is-accident, expression: {{ quote $isAccident }} }
  variables:
    - { name: cluster, expression: {{ quote $cluster }} }
    - name: hasPeers
      expression: params.metadata.?annotations[?'hangar.dev/etcd-replicated'].orValue('') == 'true'
  validations:
    - reason: Forbidden
      expression: {{ printf "%s || variables.hasPeers" $isAbandoned | quote }}
      messageExpression: >-
        'this PVC holds the data of the HostedCluster ' + variables.cluster +
        ', and no other etcd member is known to run that could replace it: to go back to earlier data run
        `hcp restore`, and to remove the cluster delete the HostedCluster. {{ $anyway }}'
---
{{- /* The objects of a deleted CRD are deleted without any policy being asked. */}}
{{ include "hangar.policy" (dict "root" $ "role" "keep-definitions" "params" (dict "selector" dict)) }}
spec:
  paramKind: { apiVersion: v1, kind: Namespace }
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
        resourceNames: [hostedclusters.hypershift.openshift.io, nodepools.hypershift.openshift.io, machines.hangar.dev]
        operations: [DELETE]
  matchConditions:
    - { name: is-accident, expression: {{ quote $isAccident }} }
  variables:
    - name: cluster
      expression: params.metadata.?annotations[?'{{ $owner }}'].orValue('')
  validations:
    - reason: Forbidden
      expression: variables.cluster == '' || has(params.metadata.deletionTimestamp)
      messageExpression: >-
        'every object of this kind would go with its CRD, and the namespace ' +
        params.metadata.name + ' is still there for the HostedCluster ' + variables.cluster +
        ': delete the HostedClusters first. {{ $anyway }}'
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
