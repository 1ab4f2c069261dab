---
# Source: hangar/templates/router.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hangar-router
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: router
  annotations: {"helm.sh/resource-policy":"keep"}
  namespace: hangar-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hangar
      app.kubernetes.io/component: router
---
# Source: hangar/templates/admission.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hangar-admission
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: admission
  namespace: hangar-system
---
# Source: hangar/templates/baremetal-operator.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hangar-baremetal-operator
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: baremetal-operator
  namespace: hangar-system
---
# Source: hangar/templates/host-controller.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hangar-host-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: host-controller
  namespace: hangar-system
---
# Source: hangar/templates/hostedcluster-controller.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hangar-hostedcluster-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: hostedcluster-controller
  namespace: hangar-system
---
# Source: hangar/templates/nodepool-controller.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hangar-nodepool-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: nodepool-controller
  namespace: hangar-system
---
# Source: hangar/templates/router.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hangar-router
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: router
  annotations: {"helm.sh/resource-policy":"keep"}
  namespace: hangar-system
---
# Source: hangar/templates/admission.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hangar-admission
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: admission
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - hostedclusters.hypershift.openshift.io
      - nodepools.hypershift.openshift.io
      - machines.hangar.dev
      - releases.hangar.dev
      - backups.hangar.dev
      - backupschedules.hangar.dev
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [baremetalhosts.metal3.io, provisionings.metal3.io]
    verbs: [get]
  - apiGroups: [config.openshift.io]
    resources: [infrastructures]
    resourceNames: [cluster]
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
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
# Source: hangar/templates/baremetal-operator.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hangar-baremetal-operator
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: baremetal-operator
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [baremetalhosts.metal3.io, provisionings.metal3.io]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [config.openshift.io]
    resources: [infrastructures]
    resourceNames: [cluster]
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [metal3.io]
    resources: [provisionings]
    verbs: [get, list, watch]
  - apiGroups: [metal3.io]
    resources: [provisionings/status]
    verbs: [patch]
  - apiGroups: [config.openshift.io]
    resources: [clusteroperators]
    verbs: [list, create]
  - apiGroups: [config.openshift.io]
    resources: [clusteroperators/status]
    resourceNames: [baremetal]
    verbs: [patch]

---
# Source: hangar/templates/host-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hangar-host-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: host-controller
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [baremetalhosts.metal3.io]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [get, list, watch, patch]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts/status]
    verbs: [patch]
  # It patches only their finalizers.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]

---
# Source: hangar/templates/hostedcluster-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hangar-hostedcluster-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: hostedcluster-controller
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - hostedclusters.hypershift.openshift.io
      - nodepools.hypershift.openshift.io
      - machines.hangar.dev
      - releases.hangar.dev
      - backups.hangar.dev
      - backupschedules.hangar.dev
    verbs: [get, list, watch, create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [hangar.dev]
    resources: [releases]
    verbs: [list, watch]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters/status]
    verbs: [patch]
  - apiGroups: [hypershift.openshift.io]
    resources: [nodepools]
    verbs: [list, watch, delete]
  - apiGroups: [hangar.dev]
    resources: [machines]
    verbs: [list, watch, create, delete]
  - apiGroups: [hangar.dev]
    resources: [backups]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [hangar.dev]
    resources: [backupschedules]
    verbs: [list, watch]
  - apiGroups: [hangar.dev]
    resources: [backups/status, backupschedules/status]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [list, watch]
  - apiGroups: [route.openshift.io]
    resources: [routes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [route.openshift.io]
    resources: [routes/custom-host]
    verbs: [create, update]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]

---
# Source: hangar/templates/nodepool-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hangar-nodepool-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: nodepool-controller
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - hostedclusters.hypershift.openshift.io
      - nodepools.hypershift.openshift.io
      - machines.hangar.dev
      - releases.hangar.dev
      - backups.hangar.dev
      - backupschedules.hangar.dev
    verbs: [get, list, watch, create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [hangar.dev]
    resources: [releases]
    verbs: [list, watch]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters]
    verbs: [get, list, watch]
  - apiGroups: [hypershift.openshift.io]
    resources: [nodepools]
    verbs: [list, watch, patch]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters/status, nodepools/status]
    verbs: [patch]
  - apiGroups: [hangar.dev]
    resources: [machines]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [hangar.dev]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [list, watch, patch]
  # KubeVirt, its clusters' load balancers, and the ranges of the cluster that it runs on.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [get, list, watch, delete]
  - apiGroups: [cdi.kubevirt.io]
    resources: [datavolumes]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, create, patch, delete]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]

---
# Source: hangar/templates/admission.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hangar-admission
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: admission
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hangar-admission
subjects:
  - kind: ServiceAccount
    name: hangar-admission
    namespace: hangar-system
---
# Source: hangar/templates/baremetal-operator.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hangar-baremetal-operator
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: baremetal-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hangar-baremetal-operator
subjects:
  - kind: ServiceAccount
    name: hangar-baremetal-operator
    namespace: hangar-system
---
# Source: hangar/templates/host-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hangar-host-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: host-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hangar-host-controller
subjects:
  - kind: ServiceAccount
    name: hangar-host-controller
    namespace: hangar-system
---
# Source: hangar/templates/hostedcluster-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hangar-hostedcluster-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: hostedcluster-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hangar-hostedcluster-controller
subjects:
  - kind: ServiceAccount
    name: hangar-hostedcluster-controller
    namespace: hangar-system
---
# Source: hangar/templates/nodepool-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hangar-nodepool-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: nodepool-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hangar-nodepool-controller
subjects:
  - kind: ServiceAccount
    name: hangar-nodepool-controller
    namespace: hangar-system
---
# Source: hangar/templates/admission.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hangar-admission
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: admission
  namespace: hangar-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [hangar-admission-tls]
    verbs: [get, list, watch, update]
---
# Source: hangar/templates/baremetal-operator.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hangar-baremetal-operator
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: baremetal-operator
  namespace: hangar-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hangar-baremetal-operator]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [podtemplates]
    resourceNames: [hangar-host-controller]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [host-controller]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [host-controller]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [host-controller]
    verbs: [get, list, watch, create, patch, delete]
---
# Source: hangar/templates/host-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hangar-host-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: host-controller
  namespace: hangar-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hangar-host-controller]
    verbs: [get, patch]
  # Each server's last tenant.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, patch]
---
# Source: hangar/templates/hostedcluster-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hangar-hostedcluster-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: hostedcluster-controller
  namespace: hangar-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hangar-hostedcluster-controller]
    verbs: [get, patch]
---
# Source: hangar/templates/nodepool-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hangar-nodepool-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: nodepool-controller
  namespace: hangar-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hangar-nodepool-controller]
    verbs: [get, patch]
  # Their addresses are a sample of the pod network, which KubeVirt guests may not overlap.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
# Source: hangar/templates/router.yaml
# It faces the network, so it may read the hostname claims and nothing more.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hangar-router
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: router
  annotations: {"helm.sh/resource-policy":"keep"}
  namespace: hangar-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
# Source: hangar/templates/admission.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hangar-admission
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: admission
  namespace: hangar-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hangar-admission
subjects:
  - kind: ServiceAccount
    name: hangar-admission
    namespace: hangar-system
---
# Source: hangar/templates/baremetal-operator.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hangar-baremetal-operator
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: baremetal-operator
  namespace: hangar-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hangar-baremetal-operator
subjects:
  - kind: ServiceAccount
    name: hangar-baremetal-operator
    namespace: hangar-system
---
# Source: hangar/templates/host-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hangar-host-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: host-controller
  namespace: hangar-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hangar-host-controller
subjects:
  - kind: ServiceAccount
    name: hangar-host-controller
    namespace: hangar-system
---
# Source: hangar/templates/hostedcluster-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hangar-hostedcluster-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: hostedcluster-controller
  namespace: hangar-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hangar-hostedcluster-controller
subjects:
  - kind: ServiceAccount
    name: hangar-hostedcluster-controller
    namespace: hangar-system
---
# Source: hangar/templates/nodepool-controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hangar-nodepool-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: nodepool-controller
  namespace: hangar-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hangar-nodepool-controller
subjects:
  - kind: ServiceAccount
    name: hangar-nodepool-controller
    namespace: hangar-system
---
# Source: hangar/templates/router.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hangar-router
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: router
  annotations: {"helm.sh/resource-policy":"keep"}
  namespace: hangar-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hangar-router
subjects:
  - kind: ServiceAccount
    name: hangar-router
    namespace: hangar-system

---
# Source: hangar/templates/admission.yaml
apiVersion: v1
kind: Service
metadata:
  name: hangar-admission
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: admission
  namespace: hangar-system
spec:
  selector:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: admission
  ports:
    - { name: webhook, port: 443, targetPort: webhook }
    - { name: features, port: 8090, targetPort: features }
---
# Source: hangar/templates/router.yaml
apiVersion: v1
kind: Service
metadata:
  name: hangar-router
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: router
  annotations: {"helm.sh/resource-policy":"keep"}
  namespace: hangar-system
spec:
  type: LoadBalancer
  externalTrafficPolicy: Cluster
  selector:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: router
  ports:
    - name: tls
      port: 443
      targetPort: tls
---
# Source: hangar/templates/admission.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hangar-admission
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: admission
  namespace: hangar-system
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hangar
      app.kubernetes.io/component: admission
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hangar
        app.kubernetes.io/component: admission
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: hangar-admission
      containers:
        - name: admission
          image: "localhost/hangar:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - admission
            - "--log=info"
            - "--webhook-host=hangar-admission.hangar-system.svc"
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - { name: health, containerPort: 8080 }
            - { name: features, containerPort: 8090 }
            - { name: webhook, containerPort: 9443 }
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
            requests:
              cpu: 5m
              memory: 16Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
# Source: hangar/templates/baremetal-operator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hangar-baremetal-operator
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: baremetal-operator
  namespace: hangar-system
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hangar
      app.kubernetes.io/component: baremetal-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hangar
        app.kubernetes.io/component: baremetal-operator
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: hangar-baremetal-operator
      containers:
        - name: baremetal-operator
          image: "localhost/hangar:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - baremetal-operator
            - "--log=info"
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - { name: health, containerPort: 8080 }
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
            requests:
              cpu: 5m
              memory: 16Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
# Source: hangar/templates/hostedcluster-controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hangar-hostedcluster-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: hostedcluster-controller
  namespace: hangar-system
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hangar
      app.kubernetes.io/component: hostedcluster-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hangar
        app.kubernetes.io/component: hostedcluster-controller
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: hangar-hostedcluster-controller
      containers:
        - name: hostedcluster-controller
          image: "localhost/hangar:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - hostedcluster-controller
            - "--log=info"
            - "--agent-image=localhost/hangar:0.1.0"
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - { name: health, containerPort: 8080 }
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
            requests:
              cpu: 100m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
# Source: hangar/templates/nodepool-controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hangar-nodepool-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: nodepool-controller
  namespace: hangar-system
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hangar
      app.kubernetes.io/component: nodepool-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hangar
        app.kubernetes.io/component: nodepool-controller
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: hangar-nodepool-controller
      containers:
        - name: nodepool-controller
          image: "localhost/hangar:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - nodepool-controller
            - "--log=info"
            - "--sweep-after=10m"
            - "--load-balancers-per-cluster=10"
            - "--host-min-cores=2"
            - "--host-min-disk=100G"
            - "--host-min-memory=8Gi"
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - { name: health, containerPort: 8080 }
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
            requests:
              cpu: 100m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
# Source: hangar/templates/router.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hangar-router
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: router
  annotations: {"helm.sh/resource-policy":"keep"}
  namespace: hangar-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: hangar
      app.kubernetes.io/component: router
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hangar
        app.kubernetes.io/component: router
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: hangar-router
      containers:
        - name: router
          image: "localhost/hangar:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - router
            - "--log=info"
            - "--connections-per-cluster=4000"
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - { name: health, containerPort: 8080 }
            - { name: tls, containerPort: 8443 }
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
            requests:
              cpu: 50m
              memory: 32Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
# Source: hangar/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: hangar-admission
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: admission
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
        namespace: hangar-system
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
  - name: bare-metal.hangar.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # Failing closed would stop an install, the release of hosts, and another operator's hosts,
    # whenever these pods are down or stand aside. The controllers make the same checks.
    failurePolicy: Ignore
    timeoutSeconds: 10
    clientConfig:
      service:
        namespace: hangar-system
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

---
# Source: hangar/templates/baremetal-operator.yaml
# The host controller's pod. While there is a Provisioning, baremetal-operator adds what that asks
# for, and runs it.
apiVersion: v1
kind: PodTemplate
metadata:
  name: hangar-host-controller
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: host-controller
  namespace: hangar-system
template:
  metadata:
    annotations:
      prometheus.io/port: "8080"
      prometheus.io/scrape: "true"
    labels:
      app.kubernetes.io/component: host-controller
      app.kubernetes.io/name: hangar
  spec:
    containers:
    - args:
      - host-controller
      - --log=info
      env:
      - name: POD_NAME
        valueFrom:
          fieldRef:
            fieldPath: metadata.name
      image: localhost/hangar-baremetal:0.1.0
      imagePullPolicy: IfNotPresent
      livenessProbe:
        httpGet:
          path: /healthz
          port: health
        timeoutSeconds: 5
      name: host-controller
      ports:
      - containerPort: 8080
        name: health
      readinessProbe:
        httpGet:
          path: /readyz
          port: health
        timeoutSeconds: 5
      resources:
        requests:
          cpu: 10m
          memory: 64Mi
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop:
          - ALL
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      startupProbe:
        failureThreshold: 300
        httpGet:
          path: /readyz
          port: health
        periodSeconds: 1
      terminationMessagePolicy: FallbackToLogsOnError
    nodeSelector:
      kubernetes.io/arch: amd64
    serviceAccountName: hangar-host-controller
---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hangar-keep-control-plane-namespace
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-control-plane-namespace
spec:
  # A cluster's Secrets go last, so a namespace that outlives its cluster is free again.
  paramKind: { apiVersion: v1, kind: Secret }
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE] }
  matchConditions:
    - { name: is-accident, expression: "request.userInfo.username != 'system:serviceaccount:hangar-system:hangar-hostedcluster-controller' && !has(oldObject.metadata.deletionTimestamp) && oldObject.metadata.?annotations[?'hangar.dev/deletion-protection'].orValue('') != 'false'" }
  variables:
    - name: cluster
      expression: oldObject.metadata.?annotations[?'hangar.dev/control-plane-of'].orValue('')
  validations:
    - reason: Forbidden
      expression: >-
        variables.cluster != params.metadata.labels[?'hangar.dev/cluster-namespace'].orValue('') +
        '/' + params.metadata.labels[?'hangar.dev/cluster-name'].orValue('')
      messageExpression: >-
        'this namespace holds the data and keys of the HostedCluster ' + variables.cluster +
        ': delete the HostedCluster instead, and wait until it is gone. To delete it all the same, first annotate it with hangar.dev/deletion-protection=false.'
---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hangar-keep-cluster-record
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-cluster-record
spec:
  matchConstraints:
    objectSelector: {"matchLabels":{"app.kubernetes.io/managed-by":"hangar"}}
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [DELETE] }
  matchConditions:
    - { name: is-record, expression: "oldObject.metadata.name == 'cluster-record'" }
    - { name: is-accident, expression: "request.userInfo.username != 'system:serviceaccount:hangar-system:hangar-hostedcluster-controller' && !has(oldObject.metadata.deletionTimestamp) && oldObject.metadata.?annotations[?'hangar.dev/deletion-protection'].orValue('') != 'false'" }
  variables:
    - { name: cluster, expression: "namespaceObject.metadata.?annotations[?'hangar.dev/control-plane-of'].orValue('')" }
  validations:
    - reason: Forbidden
      expression: "variables.cluster == '' || has(namespaceObject.metadata.deletionTimestamp)"
      messageExpression: >-
        'this Secret holds the keys of the HostedCluster ' + variables.cluster +
        ', whose data cannot be read without them: for new keys run `hcp rotate`, and to remove
        the cluster delete the HostedCluster. To delete it all the same, first annotate it with hangar.dev/deletion-protection=false.'
---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hangar-keep-etcd-claim
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-etcd-claim
spec:
  # Any other object could be deleted first, and the PVC would then be free.
  paramKind: { apiVersion: v1, kind: Secret }
  matchConstraints:
    objectSelector: {"matchLabels":{"app.kubernetes.io/managed-by":"hangar"}}
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [DELETE] }
  matchConditions:
    - { name: is-etcds, expression: "oldObject.metadata.name.startsWith('data-etcd-')" }
    - { name: is-accident, expression: "request.userInfo.username != 'system:serviceaccount:hangar-system:hangar-hostedcluster-controller' && !has(oldObject.metadata.deletionTimestamp) && oldObject.metadata.?annotations[?'hangar.dev/deletion-protection'].orValue('') != 'false'" }
  variables:
    - { name: cluster, expression: "namespaceObject.metadata.?annotations[?'hangar.dev/control-plane-of'].orValue('')" }
    - name: hasPeers
      expression: params.metadata.?annotations[?'hangar.dev/etcd-replicated'].orValue('') == 'true'
  validations:
    - reason: Forbidden
      expression: "variables.cluster == '' || has(namespaceObject.metadata.deletionTimestamp) || variables.hasPeers"
      messageExpression: >-
        'this PVC holds the data of the HostedCluster ' + variables.cluster +
        ', and no other etcd member is known to run that could replace it: to go back to earlier data run
        `hcp restore`, and to remove the cluster delete the HostedCluster. To delete it all the same, first annotate it with hangar.dev/deletion-protection=false.'
---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hangar-keep-definitions
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-definitions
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
    - { name: is-accident, expression: "request.userInfo.username != 'system:serviceaccount:hangar-system:hangar-hostedcluster-controller' && !has(oldObject.metadata.deletionTimestamp) && oldObject.metadata.?annotations[?'hangar.dev/deletion-protection'].orValue('') != 'false'" }
  variables:
    - name: cluster
      expression: params.metadata.?annotations[?'hangar.dev/control-plane-of'].orValue('')
  validations:
    - reason: Forbidden
      expression: variables.cluster == '' || has(params.metadata.deletionTimestamp)
      messageExpression: >-
        'every object of this kind would go with its CRD, and the namespace ' +
        params.metadata.name + ' is still there for the HostedCluster ' + variables.cluster +
        ': delete the HostedClusters first. To delete it all the same, first annotate it with hangar.dev/deletion-protection=false.'
---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hangar-keep-protected-cluster
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-protected-cluster
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [hypershift.openshift.io], apiVersions: [v1beta1], resources: [hostedclusters], operations: [DELETE] }
  matchConditions:
    - { name: is-remaining, expression: "!has(oldObject.metadata.deletionTimestamp)" }
  validations:
    - reason: Forbidden
      expression: oldObject.metadata.?annotations[?'hangar.dev/deletion-protection'].orValue('') != 'true'
      messageExpression: >-
        'the HostedCluster ' + oldObject.metadata.name +
        ' is protected: to delete it, first remove its annotation hangar.dev/deletion-protection'
---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hangar-keep-protected-namespace
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-protected-namespace
spec:
  paramKind: { apiVersion: hypershift.openshift.io/v1beta1, kind: HostedCluster }
  # Otherwise no namespace could be deleted while that kind is not defined.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE] }
  matchConditions:
    - { name: is-remaining, expression: "!has(oldObject.metadata.deletionTimestamp)" }
  validations:
    - reason: Forbidden
      expression: >-
        has(params.metadata.deletionTimestamp) ||
        params.metadata.?annotations[?'hangar.dev/deletion-protection'].orValue('') != 'true'
      messageExpression: >-
        'this namespace holds the protected HostedCluster ' + params.metadata.name +
        ': to delete both, first remove the annotation hangar.dev/deletion-protection from the HostedCluster'

---
# Source: hangar/templates/networks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hangar-own-networks-of-vms
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: own-networks-of-vms
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [kubevirt.io], apiVersions: ["*"], resources: [virtualmachines], operations: [CREATE] }
  matchConditions:
    - name: is-hangars
      expression: request.userInfo.username == 'system:serviceaccount:hangar-system:hangar-nodepool-controller'
  variables:
    - name: own
      expression: >-
        [namespaceObject.metadata.?annotations[?'hangar.dev/control-plane-of'].orValue(request.namespace).split('/')[0],
        string(request.namespace)]
    - name: names
      expression: >-
        object.spec.template.spec.?networks.orValue([]).map(it, it.?multus.?networkName.orValue(''))
    - { name: allowed, expression: "[].map(it, it.replace('{namespace}', variables.own[0]))" }
    - { name: refused, expression: "variables.names.filter(name, name.contains('/') && !(name.split('/')[0] in variables.own) && !variables.allowed.exists(it, it.endsWith('*') ? name.startsWith(it.replace('*', '')) : name == it))" }
  validations:
    - { expression: size(variables.refused) == 0, messageExpression: "'spec.platform.kubevirt.additionalNetworks: \"' + variables.refused[0] + '\" is in another namespace: use a network of ' + variables.own[0] + ', or have it added to the chart value tenants.allowedNetworks'" }
---
# Source: hangar/templates/networks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hangar-own-networks-of-pools
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: own-networks-of-pools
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
    - { name: allowed, expression: "[].map(it, it.replace('{namespace}', variables.own[0]))" }
    - { name: refused, expression: "variables.names.filter(name, name.contains('/') && !(name.split('/')[0] in variables.own) && !variables.allowed.exists(it, it.endsWith('*') ? name.startsWith(it.replace('*', '')) : name == it))" }
  validations:
    - { expression: size(variables.refused) == 0, messageExpression: "'spec.platform.kubevirt.additionalNetworks: \"' + variables.refused[0] + '\" is in another namespace: use a network of ' + variables.own[0] + ', or have it added to the chart value tenants.allowedNetworks'" }

---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hangar-keep-control-plane-namespace
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-control-plane-namespace
spec:
  policyName: hangar-keep-control-plane-namespace
  validationActions: [Deny]
  paramRef: {"parameterNotFoundAction":"Allow","selector":{"matchLabels":{"app.kubernetes.io/managed-by":"hangar"}}}
---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hangar-keep-cluster-record
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-cluster-record
spec:
  policyName: hangar-keep-cluster-record
  validationActions: [Deny]
---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hangar-keep-etcd-claim
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-etcd-claim
spec:
  policyName: hangar-keep-etcd-claim
  validationActions: [Deny]
  paramRef: {"name":"cluster-record","parameterNotFoundAction":"Allow"}
---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hangar-keep-definitions
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-definitions
spec:
  policyName: hangar-keep-definitions
  validationActions: [Deny]
  paramRef: {"parameterNotFoundAction":"Allow","selector":{}}
---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hangar-keep-protected-cluster
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-protected-cluster
spec:
  policyName: hangar-keep-protected-cluster
  validationActions: [Deny]
---
# Source: hangar/templates/deletion.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hangar-keep-protected-namespace
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: keep-protected-namespace
spec:
  policyName: hangar-keep-protected-namespace
  validationActions: [Deny]
  paramRef: {"parameterNotFoundAction":"Allow","selector":{}}
---
# Source: hangar/templates/networks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hangar-own-networks-of-vms
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: own-networks-of-vms
spec:
  policyName: hangar-own-networks-of-vms
  validationActions: [Deny]
---
# Source: hangar/templates/networks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hangar-own-networks-of-pools
  labels:
    app.kubernetes.io/name: hangar
    app.kubernetes.io/component: own-networks-of-pools
spec:
  policyName: hangar-own-networks-of-pools
  validationActions: [Deny]
  paramRef: {"parameterNotFoundAction":"Allow","selector":{}}
