apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations: { storageclass.kubernetes.io/is-default-class: "true" }
provisioner: "@STORAGE_PROVISIONER@"
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: add-ons, namespace: kube-system }
---
# What kube-proxy needs covers what CoreDNS needs, but for namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: "lab:kube-proxy" }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier" }
subjects: [{ kind: ServiceAccount, name: add-ons, namespace: kube-system }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: "lab:coredns" }
rules: [{ apiGroups: [""], resources: [namespaces], verbs: [list, watch] }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: "lab:coredns" }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "lab:coredns" }
subjects: [{ kind: ServiceAccount, name: add-ons, namespace: kube-system }]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: kube-proxy, namespace: kube-system }
spec:
  selector:
    matchLabels: { k8s-app: kube-proxy }
  template:
    metadata:
      labels: { k8s-app: kube-proxy }
    spec:
      hostNetwork: true
      serviceAccountName: add-ons
      priorityClassName: system-node-critical
      tolerations: [{ operator: Exists }]
      containers:
        - name: kube-proxy
          image: "@KUBE_PROXY_IMAGE@"
          command: [kube-proxy, "--cluster-cidr=@POD_RANGE@", --iptables-min-sync-period=0]
          env:
            - { name: KUBERNETES_SERVICE_HOST, value: "@GATEWAY@" }
            - { name: KUBERNETES_SERVICE_PORT, value: "@API_PORT@" }
          securityContext: { privileged: true }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: coredns, namespace: kube-system }
data:
  Corefile: |
    .:53 {
        errors
        kubernetes cluster.local in-addr.arpa ip6.arpa {
            pods insecure
        }
        forward . /etc/resolv.conf
    }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: coredns, namespace: kube-system }
spec:
  selector:
    matchLabels: { k8s-app: kube-dns }
  template:
    metadata:
      labels: { k8s-app: kube-dns }
    spec:
      dnsPolicy: Default
      serviceAccountName: add-ons
      priorityClassName: system-cluster-critical
      containers:
        - name: coredns
          image: "@COREDNS_IMAGE@"
          args: [-conf, /etc/coredns/Corefile]
          # Not through the Service, which kube-proxy may not have set up yet.
          env:
            - { name: KUBERNETES_SERVICE_HOST, value: "@GATEWAY@" }
            - { name: KUBERNETES_SERVICE_PORT, value: "@API_PORT@" }
          startupProbe:
            tcpSocket: { port: 53 }
            periodSeconds: 1
            failureThreshold: 60
          volumeMounts: [{ name: config, mountPath: /etc/coredns }]
      volumes: [{ name: config, configMap: { name: coredns } }]
---
apiVersion: v1
kind: Service
metadata: { name: kube-dns, namespace: kube-system }
spec:
  clusterIP: 10.96.0.10
  selector: { k8s-app: kube-dns }
  ports:
    - { name: dns, port: 53, protocol: UDP }
    - { name: dns-tcp, port: 53, protocol: TCP }
