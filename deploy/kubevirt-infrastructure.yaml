# All that Hangar needs on an external infrastructure cluster. Apply it there, in the VMs' namespace:
#
#   kubectl --namespace vms apply --filename kubevirt-infrastructure.yaml
#   kubectl create clusterrolebinding hangar-vms --clusterrole=hangar-infrastructure --serviceaccount=vms:hangar
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hangar
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hangar
rules:
  # Only this one. Its UID tells this cluster from any other.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, delete]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [get, list, create, delete]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [get, list, delete]
  - apiGroups: [cdi.kubevirt.io]
    resources: [datavolumes]
    verbs: [list, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, create, patch, delete]
  # Only for the hosted cluster's Services of type LoadBalancer.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hangar
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hangar
subjects:
  - kind: ServiceAccount
    name: hangar
---
# Nodes tell which addresses are pods', and whether load balancers answer on the nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hangar-infrastructure
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
# The account's VMs attach the Multus networks of their own namespace, and those that its annotation
# hangar.dev/allowed-networks lists, such as "infra/vlan7,storage/*".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hangar-infrastructure-networks
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [kubevirt.io], apiVersions: ["*"], resources: [virtualmachines], operations: [CREATE] }
  matchConditions:
    - name: is-hangars
      expression: request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':hangar'
  variables:
    - name: allowed
      expression: >-
        namespaceObject.metadata.?annotations[?'hangar.dev/allowed-networks'].orValue('')
        .split(',').map(it, it.trim()) + [request.namespace + '/*']
    - name: refused
      expression: >-
        object.spec.template.spec.?networks.orValue([]).map(it, it.?multus.?networkName.orValue(''))
        .filter(name, name.contains('/') &&
        !variables.allowed.exists(it, it == name || it == name.split('/')[0] + '/*'))
  validations:
    - expression: size(variables.refused) == 0
      messageExpression: >-
        'the network "' + variables.refused[0] + '" is in another namespace: use one of ' + request.namespace +
        ', or have it added to the annotation hangar.dev/allowed-networks of that namespace'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hangar-infrastructure-networks
spec:
  policyName: hangar-infrastructure-networks
  validationActions: [Deny]
