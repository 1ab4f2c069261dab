//! The fields of a HostedCluster.

use super::{
    Field, KUBERNETES_INSTEAD,
    Outcome::{Ignored, Refused},
    Table,
    Values::{Except, Only, OpenShiftReleases},
    annotations, honoured, ignored, needs, refused,
};
use crate::Feature::{
    Autoscaling, CustomManifests, NetworkTypeSelection, Oidc, Proxy, SingleReplicaControlPlane,
    StorageDriver,
};

const NO_LOAD_BALANCERS: &str = "no cloud controller manager makes load balancers";
const NO_BALANCING: &str = "of pools that suit equally well, the smallest grows";
const NO_OAUTH: &str = "there is no OAuth server: sign in with a client certificate or OIDC";
const NO_OLM: &str = "there is no Operator Lifecycle Manager";
const NO_ROLE_USER: &str = "the component that would assume it does not run";
const NO_ROUTER: &str =
    "there is no ingress router: bring an ingress controller in customManifests";
const NO_UPDATES: &str = "there is no update service: upgrade by changing spec.release";
const NO_ZONES: &str = "Hangar writes to no zone: it publishes names for external-dns";
const NO_WEBHOOK: &str = "no token webhook is called: sign in with a client certificate or OIDC";

pub(crate) const CLUSTER: Table =
    Table { kind: "HostedCluster", fields: FIELDS, annotations: annotations::CLUSTER };

#[rustfmt::skip]
const FIELDS: &[Field] = &[
    honoured("spec.{release,controlPlaneRelease}.image"),
    ignored("spec.release.image", KUBERNETES_INSTEAD).when(OpenShiftReleases),
    ignored("spec.controlPlaneRelease.image", KUBERNETES_INSTEAD).when(OpenShiftReleases),
    honoured("spec.{controllerAvailabilityPolicy,infrastructureAvailabilityPolicy}"),
    needs(SingleReplicaControlPlane, "spec.controllerAvailabilityPolicy", Refused("use HighlyAvailable"))
        .when(Only(&["SingleReplica"])),
    honoured("spec.{nodeSelector,labels,pausedUntil,issuerURL,kubeAPIServerDNSName}"),
    honoured("spec.tolerations[].{key,operator,value,effect,tolerationSeconds}"),
    honoured("spec.{pullSecret,sshKey,serviceAccountSigningKey,auditWebhook,additionalTrustBundle}.name"),
    honoured("spec.imageContentSources[].{source,mirrors}"),
    honoured("spec.customManifests[].{kind,name}"),
    needs(CustomManifests, "spec.customManifests", Refused("remove this, and apply them yourself")),
    needs(Autoscaling, "spec.autoscaling", Ignored("pools stay at their minimum"))
        .when(Except(&[r#"{"scaling":"ScaleUpAndScaleDown"}"#])),
    honoured("spec.autoscaling.{scaling,maxNodesTotal,maxPodGracePeriod,maxNodeProvisionTime,podPriorityThreshold,expanders}"),
    honoured("spec.autoscaling.scaleDown.{delayAfterAddSeconds,delayAfterDeleteSeconds,unneededDurationSeconds,utilizationThresholdPercent}"),
    ignored("spec.autoscaling.scaleDown.delayAfterFailureSeconds", "a removal waits for its drain, and does not fail"),
    ignored("spec.autoscaling.balancingIgnoredLabels", NO_BALANCING),
    ignored("spec.autoscaling.maxFreeDifferenceRatioPercent", NO_BALANCING),
    refused("spec.fips", "the components are not built for FIPS: remove this"),

    honoured("spec.platform.type"),
    honoured("spec.platform.kubevirt.credentials.{infraNamespace,infraKubeConfigSecret.name,infraKubeConfigSecret.key}"),
    honoured("spec.platform.kubevirt.{baseDomainPassthrough,maxLoadBalancers}"),
    ignored("spec.platform.kubevirt.generateID", "Hangar finds its VMs by a random mark"),
    ignored("spec.platform.kubevirt.storageDriver", "no storage driver is run: bring one in customManifests, with spec.storageDriver")
        .when(Except(&[r#"{"type":"Default"}"#, r#"{"type":"None"}"#])),
    refused("spec.platform.aws.endpointAccess", "there are no private endpoints, so the API would be public: use Public")
        .when(Except(&["Public"])),
    honoured("spec.platform.nutanix.prismCentral.{address,port,credentialsSecret.name,trustBundle.name}"),
    honoured("spec.platform.nutanix.failureDomains[].{name,prismElement.name,prismElement.uuid}"),
    honoured("spec.platform.nutanix.failureDomains[].{subnets[].name,subnets[].uuid}"),
    honoured("spec.platform.nutanix.failureDomains[].storageContainer.{name,uuid}"),
    honoured("spec.platform.nutanix.{apiVIP,ingressVIP,loadBalancer.type}"),
    honoured("spec.platform.powervc.{credentialsSecret.name,cloud,machinesSubnet}"),
    honoured("spec.platform.powervc.{apiVIP,ingressVIP,loadBalancer.type}"),
    honoured("spec.platform.agent.{apiVIP,ingressVIP,loadBalancer.type}"),
    honoured("spec.platform.aws.{region,credentialsSecret.name,trustBundle.name,cloudProviderConfig.vpc}"),
    honoured("spec.platform.aws.{rolesRef.nodePoolManagementARN,serviceEndpoints[].name,serviceEndpoints[].url}"),
    honoured("spec.platform.aws.resourceTags[].{key,value,overridePolicy}"),
    ignored("spec.platform.aws.serviceEndpoints[].name", "only ec2 and sts are called")
        .when(Except(&["ec2", "sts"])),
    ignored("spec.platform.aws.rolesRef.controlPlaneOperatorARN", NO_ROLE_USER),
    ignored("spec.platform.aws.rolesRef.imageRegistryARN", NO_ROLE_USER),
    ignored("spec.platform.aws.rolesRef.ingressARN", NO_ROLE_USER),
    ignored("spec.platform.aws.rolesRef.kubeCloudControllerARN", NO_ROLE_USER),
    ignored("spec.platform.aws.rolesRef.networkARN", NO_ROLE_USER),
    ignored("spec.platform.aws.rolesRef.storageARN", NO_ROLE_USER),
    ignored("spec.platform.aws.cloudProviderConfig.subnet", NO_LOAD_BALANCERS),
    ignored("spec.platform.aws.cloudProviderConfig.zone", NO_LOAD_BALANCERS),
    ignored("spec.platform.aws.additionalAllowedPrincipals", "there are no private endpoints"),
    ignored("spec.platform.aws.multiArch", "each pool has its own arch, whatever this says"),
    ignored("spec.platform.aws.sharedVPC", "no role of the VPC's owner is assumed: the subnets must be shared with the cluster's account"),
    ignored("spec.platform.aws.terminationHandlerQueueURL", "spot instances are not drained before they are reclaimed"),
    honoured("spec.platform.agent.agentNamespace"),

    honoured("spec.networking.{networkType,allocateNodeCIDRs}"),
    needs(NetworkTypeSelection, "spec.networking.networkType", Refused("use the default"))
        .when(Only(&["Other"])),
    ignored("spec.networking.networkType", "Hangar's own pod network runs instead, without NetworkPolicy: set Other to bring yours")
        .when(Only(&["Calico", "OpenShiftSDN"])),
    ignored("spec.networking.allocateNodeCIDRs", "Hangar's own pod network needs a range for each Node")
        .when(Only(&["Disabled"]))
        .unless("spec.networking.networkType", "Other"),
    honoured("spec.networking.clusterNetwork[].{cidr,hostPrefix}"),
    honoured("spec.networking.{serviceNetwork,machineNetwork}[].cidr"),
    honoured("spec.networking.apiServer.{advertiseAddress,port,allowedCIDRBlocks}"),

    honoured("spec.services[].service"),
    ignored("spec.services[].service", "only APIServer and Konnectivity run")
        .when(Except(&["APIServer", "Konnectivity"])),
    honoured("spec.services[].servicePublishingStrategy.{type,loadBalancer.hostname,route.hostname,nodePort.address,nodePort.port}"),

    honoured("spec.etcd.managementType"),
    honoured("spec.etcd.managed.storage.{type,persistentVolume.size,persistentVolume.storageClassName}"),
    honoured("spec.etcd.managed.storage.restoreSnapshotURL"),
    honoured("spec.etcd.unmanaged.{endpoint,tls.clientSecret.name}"),
    honoured("spec.secretEncryption.{type,aescbc.activeKey.name,aescbc.backupKey.name}"),
    refused("spec.secretEncryption.type", "no key management service can be used: use aescbc")
        .when(Only(&["kms"])),
    ignored("spec.secretEncryption.kms", "the aescbc key encrypts Secrets")
        .unless("spec.secretEncryption.type", "kms"),

    honoured("spec.configuration.apiServer.{clientCA.name,additionalCORSAllowedOrigins}"),
    honoured("spec.configuration.apiServer.servingCerts.namedCertificates[].{names,servingCertificate.name}"),
    honoured("spec.configuration.apiServer.audit.{profile,customRules[].group,customRules[].profile}"),
    honoured("spec.configuration.apiServer.tlsSecurityProfile.{type,old,intermediate,modern,custom.ciphers,custom.minTLSVersion}"),
    ignored("spec.configuration.apiServer.tlsSecurityProfile.custom", "the profile that type names applies")
        .unless("spec.configuration.apiServer.tlsSecurityProfile.type", "Custom"),
    ignored("spec.configuration.apiServer.encryption", "Secrets are always encrypted, as spec.secretEncryption says"),

    honoured("spec.configuration.authentication.type"),
    ignored("spec.configuration.authentication.type", NO_OAUTH).when(Only(&["IntegratedOAuth"])),
    needs(Oidc, "spec.configuration.authentication.oidcProviders", Refused("remove this")),
    ignored("spec.configuration.authentication.oidcProviders", "their tokens are not accepted: set type to OIDC")
        .unless("spec.configuration.authentication.type", "OIDC"),
    honoured("spec.configuration.authentication.oidcProviders[].name"),
    honoured("spec.configuration.authentication.oidcProviders[].issuer.{issuerURL,discoveryURL,audiences,issuerCertificateAuthority.name}"),
    honoured("spec.configuration.authentication.oidcProviders[].claimMappings.username.{claim,expression,prefixPolicy,prefix.prefixString}"),
    honoured("spec.configuration.authentication.oidcProviders[].claimMappings.groups.{claim,expression,prefix}"),
    honoured("spec.configuration.authentication.oidcProviders[].claimMappings.{uid.claim,uid.expression,extra[].key,extra[].valueExpression}"),
    honoured("spec.configuration.authentication.oidcProviders[].claimValidationRules[].{type,requiredClaim.claim,requiredClaim.requiredValue,cel.expression,cel.message}"),
    honoured("spec.configuration.authentication.oidcProviders[].userValidationRules[].{expression,message}"),
    ignored("spec.configuration.authentication.oidcProviders[].oidcClients", "there is no console or oc login to configure"),
    ignored("spec.configuration.authentication.oauthMetadata", NO_OAUTH),
    ignored("spec.configuration.authentication.serviceAccountIssuer", "spec.issuerURL is the issuer"),
    ignored("spec.configuration.authentication.webhookTokenAuthenticator", NO_WEBHOOK),
    ignored("spec.configuration.authentication.webhookTokenAuthenticators", NO_WEBHOOK),

    honoured("spec.configuration.proxy.{httpProxy,httpsProxy,noProxy,trustedCA.name}"),
    needs(Proxy, "spec.configuration.proxy", Ignored("nothing goes through it")),
    ignored("spec.configuration.proxy.readinessEndpoints", "the proxy is used unchecked"),

    ignored("spec.configuration.featureGate", "Kubernetes' default feature gates apply"),
    ignored("spec.configuration.image", "there is no image policy: any registry may be pulled from"),
    ignored("spec.configuration.ingress", NO_ROUTER),
    ignored("spec.configuration.network", "only spec.networking shapes the network"),
    ignored("spec.configuration.oauth", NO_OAUTH),
    ignored("spec.configuration.operatorhub", NO_OLM),
    ignored("spec.configuration.scheduler", "the scheduler runs with Kubernetes' defaults"),

    honoured("spec.dns.{baseDomain,baseDomainPrefix}"),
    ignored("spec.dns.publicZoneID", NO_ZONES),
    ignored("spec.dns.privateZoneID", NO_ZONES),
    honoured("spec.imageRegistry.size"),
    honoured("spec.storageDriver.credentialsSecret.name"),
    needs(StorageDriver, "spec.storageDriver", Refused("remove this, and bring the driver's Secret in customManifests")),

    ignored("spec.infraID", "Hangar finds the cluster's resources by a random mark"),
    ignored("spec.clusterID", "there is no telemetry to identify the cluster to"),
    ignored("spec.capabilities", "none of OpenShift's optional components runs"),
    ignored("spec.channel", NO_UPDATES),
    ignored("spec.updateService", NO_UPDATES),
    ignored("spec.olmCatalogPlacement", NO_OLM).when(Except(&["management"])),
    ignored("spec.operatorConfiguration", "none of OpenShift's operators runs"),
    ignored("spec.monitoring", "no metrics are collected or forwarded"),
    ignored("spec.autoNode", "Karpenter does not run: use NodePools"),
];
