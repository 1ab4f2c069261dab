image:
  # Where you pushed Hangar's image. Workers pull it too, as their node agent.
  repository: localhost/hangar
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in Hangar's namespace. Workers use their HostedCluster's pullSecret.
  pullSecrets: []

# A level, or directives such as "info,hangar_controller_kit=debug".
log: info

# Where Hangar's own pods run.
nodeSelector: {}
tolerations: []
priorityClassName: ""

hostedclusterController:
  enabled: true
  # One leads. Any others stand by.
  replicas: 1
  # A leader that is starved of CPU cannot renew its lease, and stops.
  resources:
    requests: { cpu: 100m, memory: 64Mi }

nodepoolController:
  enabled: true
  replicas: 1
  resources:
    requests: { cpu: 100m, memory: 64Mi }

# How the controllers reach tenants' clouds.
clouds:
  # A Secret in Hangar's namespace whose keys become its environment, such as HTTPS_PROXY,
  # HTTP_PROXY and NO_PROXY. Backups and restores take only those three from it.
  environmentSecret: ""
  # A cloud or backup storage may not be loopback or link-local, unless it is in one of these CIDRs.
  exemptNetworks: []
  # How long an instance may carry a cluster's mark with no Machine before it is deleted.
  sweepAfter: 10m
  # How many Services of one KubeVirt cluster get a load balancer. 0 gives none.
  loadBalancersPerCluster: 10
  # Where load balancers answer on the nodes' own addresses, as on k3s, the ports that those
  # Services may take from every node, such as [8443, "9000-9099"].
  allowedHostPorts: []
  # For its ServiceAccount, such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}
  # For clusters that name an IAM role and no Secret. An access key of Hangar's own goes in
  # environmentSecret, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  aws:
    # The roles that each namespace's clusters may name. A role's name may end in *.
    #   team-a: [arn:aws:iam::123456789012:role/team-a-*]
    allowedRoles: {}
    # Set it, usually to sts.amazonaws.com, to make a projected token Hangar's identity.
    tokenAudience: ""
    # A role that Hangar assumes with its token first. Without one, tenants' roles trust the token.
    roleARN: ""
    # Empty means Amazon's own. They may hold {region}.
    ec2Endpoint: ""
    stsEndpoint: ""
    # A ConfigMap in Hangar's namespace whose ca-bundle.crt verifies those endpoints.
    trustBundle: ""

bareMetal:
  # What a host must have to join a pool. The disk is the one that its image goes on.
  minimums: { cores: 2, memory: 8Gi, disk: 100G }
  # What the hub runs on, such as BareMetal, AWS, OpenStack, VSphere or None. Empty detects it.
  hubPlatform: ""
  # It installs Metal3's API, and runs the host controller while there is a Provisioning.
  operator:
    enabled: true
    replicas: 1
    resources:
      requests: { cpu: 5m, memory: 16Mi }
  hostController:
    # More flags, such as --agent-timeout=1h.
    args: []
    resources:
      requests: { cpu: 10m, memory: 64Mi }
  # The host controller's image, which also holds the host agent's ISO. Empty means Hangar's
  # repository with the suffix -baremetal, and its tag.
  image: { repository: "", tag: "" }
  # Where BMCs and hosts reach the hub.
  service:
    # Such as those that make a load balancer internal.
    annotations: {}
  # A ConfigMap in Hangar's namespace whose ca-bundle.crt verifies BMCs.
  bmcTrustBundle: ""

# The webhooks that check manifests as they are applied, and the feature API.
admission:
  enabled: true
  replicas: 1
  resources:
    requests: { cpu: 5m, memory: 16Mi }

# One address for every cluster that is published by Route.
router:
  enabled: true
  replicas: 2
  # For each replica. A worker takes about ten.
  connectionsPerCluster: 4000
  resources:
    requests: { cpu: 50m, memory: 32Mi }
  service:
    # Empty means LoadBalancer, or ClusterIP where OpenShift's own router stands in front.
    # NodePort also tells Hangar that this management cluster has no load balancers.
    type: ""
    port: 443
    # 0 lets Kubernetes choose.
    nodePort: 0
    # Local shows the router its clients' addresses, which allowedCIDRBlocks needs.
    externalTrafficPolicy: Cluster
    annotations: {}

publishing:
  # A domain whose every name resolves to the router. Clusters that do not say how to publish their
  # API then get <namespace>-<name>.<domain>, and no load balancer.
  domain: ""
  # A name or address that reaches the nodes, for node ports that Hangar chooses. Empty means the
  # address of one Ready node.
  nodeAddress: ""
  # The hostnames that tenants may ask for, such as "*.{namespace}.example.com". Empty allows all.
  allowedHostnames: []
  # The ranges in which tenants may ask the load balancer for an apiVIP. Empty allows all.
  allowedVIPs: []

# What tenants may ask for. An entry may hold {namespace} and end in *.
tenants:
  # The keys of the taints that a control plane tolerates.
  allowedTolerations: ["*"]
  # The names of the devices that KubeVirt pools pass to their VMs.
  allowedHostDevices: ["*"]
  # Their Multus networks. "*" is any in the pool's own namespace or its control plane's. Add others
  # as "infra/vlan7" or "infra/*", or those of every namespace as "*/*".
  allowedNetworks: ["*"]

monitoring:
  # A PodMonitor and a PrometheusRule. Both need the Prometheus operator's CRDs.
  podMonitor: false
  alerts: false
  # A ConfigMap, labelled for Grafana's sidecar.
  dashboard: false
  # For all three, where Prometheus selects by label.
  labels: {}

# In each control plane namespace, and beside the VMs on an external infrastructure cluster.
networkPolicies:
  enabled: true
  # More ranges that tenants' pods and VMs here may not reach: the management API's load balancer, say.
  deniedCIDRs: []

# Where the management cluster pulls control planes' images from. A HostedCluster's
# imageContentSources applies only to its workers.
#   - { source: registry.k8s.io, mirror: mirror.example.com/k8s }
controlPlaneMirrors: []

# What a cluster with spec.imageRegistry runs.
imageRegistry:
  # Empty means docker.io/library/registry:2.8.3.
  image: ""

releases:
  # Whether to install a Release for each Kubernetes minor that Hangar knows.
  install: true
