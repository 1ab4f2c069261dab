//! The table of questions. None takes a credential: a form only names the Secret that holds one.

use super::{Control, Question, Requirement};
use crate::Feature::{self, *};

const IGNITION: Question = switch(
    "pool/metadata/annotations/hangar.dev~1user-data-format",
    "The image boots with Ignition",
    "\"Ignition\"",
)
.help("Otherwise with cloud-init.");

const RELEASES_IMAGE: &str = "Without one, the release's, if it has one.";

#[rustfmt::skip]
pub(super) const WORKERS: &[Question] = &[
    number("pool/spec/replicas", "Workers", "2").preset().needs(Machines),
    number("pool/spec/autoScaling/max", "Autoscale up to", "6").needs(Autoscaling)
        .help("The number of workers is then the least."),
    switch("pool/spec/management/autoRepair", "Replace unhealthy workers", "true").needs(AutoRepair),
    switch("pool/spec/management/upgradeType", "Always upgrade in place", "\"InPlace\"").needs(InPlaceUpgrades)
        .help("Otherwise machines are replaced, unless they are your own servers."),
    switch("pool/spec/platform/{platform}/placement/marketType", "Spot instances", "\"Spot\"").needs(SpotInstances),
    text("pool/spec/additionalNTPSources/*", "Time servers", "ntp.example.com").needs(AdditionalNtpSources),
    text("cluster/spec/sshKey/name", "SSH key Secret", "ssh-key").help("With public keys in id_rsa.pub."),
    text("cluster/spec/pullSecret/name", "Pull Secret", "pull-secret").help("With .dockerconfigjson."),
];

#[rustfmt::skip]
pub(super) const CONTROL_PLANE: &[Question] = &[
    switch("cluster/spec/controllerAvailabilityPolicy", "Single replica", "\"SingleReplica\"")
        .needs(SingleReplicaControlPlane).help("Otherwise it needs three management nodes."),
    text("cluster/spec/customManifests/*/name", "Custom manifests", "add-ons").needs(CustomManifests)
        .help("ConfigMaps to apply in the cluster."),
    text("cluster/spec/configuration/authentication/oidcProviders/0/issuer/issuerURL", "OIDC issuer", "https://login.example.com")
        .needs(Oidc).help("Users are known by their email claim.")
        .also(&[
            ("cluster/spec/configuration/authentication/type", "OIDC"),
            ("cluster/spec/configuration/authentication/oidcProviders/0/name", "default"),
            ("cluster/spec/configuration/authentication/oidcProviders/0/claimMappings/username/claim", "email"),
        ]),
    text("cluster/spec/configuration/authentication/oidcProviders/0/issuer/audiences/*", "OIDC audiences", "kubernetes").needs(Oidc),
];

#[rustfmt::skip]
pub(super) const NETWORK: &[Question] = &[
    text("cluster/spec/dns/baseDomain", "Base domain", "example.com"),
    text("cluster/spec/configuration/proxy/httpsProxy", "HTTPS proxy", "http://proxy.example.com:3128").needs(Proxy),
    text("cluster/spec/platform/{platform}/ingressVIP", "Ingress VIP", "192.0.2.6").needs(IngressVip),
    text("pool/spec/platform/{platform}/securityGroups/*/id", "Security groups", "sg-0123456789abcdef0").needs(SecurityGroups),
    switch("cluster/spec/platform/{platform}/loadBalancer/type", "Use the site's load balancer", "\"UserManaged\"")
        .needs(UserManagedLoadBalancer),
    switch("cluster/spec/networking/networkType", "Bring your own pod network", "\"Other\"").needs(NetworkTypeSelection),
    text("cluster/spec/storageDriver/credentialsSecret/name", "Storage driver Secret", "storage-credentials")
        .needs(StorageDriver).help("The cluster's admins can read it."),
];

#[rustfmt::skip]
pub(crate) const KUBEVIRT: &[Question] = &[
    number("pool/spec/platform/kubevirt/compute/cores", "Cores", "2").preset(),
    text("pool/spec/platform/kubevirt/compute/memory", "Memory", "4Gi").preset(),
    text("pool/spec/platform/kubevirt/rootVolume/persistent/size", "Disk", "32Gi").preset(),
    text("pool/spec/platform/kubevirt/rootVolume/diskImage/containerDiskImage", "Node image", "registry.example.com/node:v1")
        .help(RELEASES_IMAGE),
    IGNITION,
];

#[rustfmt::skip]
pub(crate) const AWS: &[Question] = &[
    text("cluster/spec/platform/aws/region", "Region", "eu-west-1").required(),
    text("cluster/spec/platform/aws/credentialsSecret/name", "Credentials Secret", "aws-credentials").required()
        .help("With an access key."),
    text("pool/spec/platform/aws/subnet/id", "Subnet", "subnet-0123456789abcdef0").required()
        .help("hcp create infra aws makes one."),
    text("pool/spec/platform/aws/instanceType", "Instance type", "m5.large").required(),
    text("pool/spec/platform/aws/ami", "Node image", "ami-0123456789abcdef0").help(RELEASES_IMAGE),
    IGNITION,
];

#[rustfmt::skip]
pub(crate) const NUTANIX: &[Question] = &[
    text("cluster/spec/platform/nutanix/prismCentral/address", "Prism Central", "prism.example.com").required(),
    text("cluster/spec/platform/nutanix/prismCentral/credentialsSecret/name", "Credentials Secret", "nutanix-credentials").required(),
    text("cluster/spec/platform/nutanix/failureDomains/0/prismElement/name", "Prism Element", "pe-a").required()
        .also(&[("cluster/spec/platform/nutanix/failureDomains/0/name", "default")]),
    text("cluster/spec/platform/nutanix/failureDomains/0/subnets/*/name", "Subnets", "workers").required(),
    number("pool/spec/platform/nutanix/sockets", "Sockets", "2").preset(),
    number("pool/spec/platform/nutanix/memoryMiB", "Memory in MiB", "8192").preset(),
    number("pool/spec/platform/nutanix/osDisk/diskSizeGiB", "Disk in GiB", "120").preset(),
    text("cluster/spec/platform/nutanix/prismCentral/trustBundle/name", "CA ConfigMap", "prism-ca").help("With ca-bundle.crt."),
    text("pool/spec/platform/nutanix/image/name", "Node image", "ubuntu-2404-kube").help(RELEASES_IMAGE),
    IGNITION,
];

#[rustfmt::skip]
pub(crate) const POWERVC: &[Question] = &[
    text("cluster/spec/platform/powervc/credentialsSecret/name", "Credentials Secret", "powervc-credentials").required()
        .help("With clouds.yaml."),
    text("pool/spec/platform/powervc/computeTemplate", "Compute template", "medium").required(),
    text("cluster/spec/platform/powervc/machinesSubnet", "Subnet ID", "50b0e700-0000-4000-8000-00000000000a").required(),
    text("cluster/spec/networking/machineNetwork/*/cidr", "The subnet's range", "192.0.2.0/24").required(),
    text("pool/spec/platform/powervc/image/name", "Node image", "fedora-coreos").help(RELEASES_IMAGE),
    IGNITION,
];

#[rustfmt::skip]
pub(crate) const AGENT: &[Question] = &[
    text("cluster/spec/platform/agent/agentNamespace", "The hosts' namespace", "clusters").required(),
    text("pool/spec/platform/agent/image/url", "Node image URL", "https://images.example.com/node.qcow2").required(),
    text("pool/spec/platform/agent/image/checksum", "Its checksum", "https://images.example.com/SHA256SUMS").required()
        .help("In hex, or the URL of a file with it."),
    IGNITION,
];

const fn text(path: &'static str, label: &'static str, example: &'static str) -> Question {
    let control = Control::Text;
    let need = Requirement::Optional;
    Question { path, label, help: "", control, example, need, feature: None, also: &[] }
}

const fn number(path: &'static str, label: &'static str, example: &'static str) -> Question {
    Question { control: Control::Number, ..text(path, label, example) }
}

const fn switch(path: &'static str, label: &'static str, on: &'static str) -> Question {
    Question { control: Control::Switch { on }, ..text(path, label, "on") }
}

impl Question {
    const fn help(self, help: &'static str) -> Self {
        Self { help, ..self }
    }

    const fn required(self) -> Self {
        Self { need: Requirement::Required, ..self }
    }

    const fn preset(self) -> Self {
        Self { need: Requirement::Preset, ..self }
    }

    const fn needs(self, feature: Feature) -> Self {
        Self { feature: Some(feature), ..self }
    }

    const fn also(self, also: &'static [(&'static str, &'static str)]) -> Self {
        Self { also, ..self }
    }
}
