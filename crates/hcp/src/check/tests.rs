use super::*;
use crate::{files::parse, releases::shipped};

const CLUSTER: &str = "\
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata: { name: one }
spec:
  release: { image: kubernetes:v1.33 }
  platform: { type: KubeVirt }
";
const POOL: &str = "\
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata: { name: one }
spec:
  clusterName: one
  release: { image: kubernetes:v1.33 }
  platform: { type: KubeVirt }
  management: { upgradeType: Replace }
";
const BACKUP: &str = "\
apiVersion: hangar.dev/v1alpha1
kind: Backup
metadata: { name: one }
spec:
  clusterName: one
  storage: { url: s3://b, credentialsSecret: { name: s3 }, keySecret: { name: key } }
";
const HOST: &str = "\
apiVersion: metal3.io/v1alpha1
kind: BareMetalHost
metadata: { name: one }
spec:
  online: true
  bmc: { address: 'telnet://bmc.test', credentialsName: bmc }
";
const PROVISIONING: &str = "\
apiVersion: metal3.io/v1alpha1
kind: Provisioning
metadata: { name: provisioning-configuration }
spec:
  provisioningNetwork: Disabled
";

fn findings(text: &str) -> Vec<String> {
    let documents = parse(text);
    let review = review(&documents, "clusters", &shipped().unwrap()).unwrap();
    review.findings.iter().map(|finding| format!("{:?} {finding}", finding.severity)).collect()
}

#[test]
fn each_mistake_is_one_finding_at_its_line() {
    let secret =
        "---\n{ apiVersion: v1, kind: Secret, metadata: { name: s }, stringData: { a: b } }";
    for (text, expected) in [
        (
            format!("{POOL}  replics: 1"),
            "Error file:9: NodePool one: spec.replics: there is no such field; did you mean replicas?",
        ),
        (
            format!("{POOL}  replicas: \"1\""),
            "file:9: NodePool one: spec.replicas: must be a whole number, with no quotes",
        ),
        (
            format!("{HOST}  bootMACAddress: 52:54:00:00:00:01"),
            "BareMetalHost one: spec.bmc.address",
        ),
        (format!("{PROVISIONING}  externalIP: []"), "did you mean externalIPs?"),
        (PROVISIONING.replace("-configuration", ""), "Error file:3: Provisioning provisioning:"),
        (POOL.replace("{ name: one", "{ namespace: A_b, name: one"), "metadata.namespace: must be"),
        (POOL.replace("{ name: one", "{ labels: { a: b c }, name: one"), "not a label value"),
        (format!("{BACKUP}  existng: true"), "did you mean existing?"),
        (format!("{POOL}  replicas: -1"), "spec.replicas: must be at least 0"),
        (
            format!("{POOL}  nodeLabels: {{ a: yes }}"),
            "spec.nodeLabels.a: must be text: put it in quotes",
        ),
        (format!("{POOL}  nodeDrainTimeout: 1 day"), "spec.nodeDrainTimeout: does not match"),
        (
            format!("{POOL}  autoScaling: {{ min: 2, max: 1 }}"),
            "file:9: NodePool one: spec.autoScaling: max must be",
        ),
        (
            format!("{POOL}  autoScaling: {{ min: 2 }}"),
            "spec.autoScaling.max: is missing. The most",
        ),
        (
            format!("{POOL}  arch: arm64"),
            "Error file:9: NodePool one: spec.arch: arm64 is not available",
        ),
        (
            POOL.replace("type: KubeVirt", "type: KubeVirt, kubevirt: { compute: { memory: 16 } }"),
            "compute.memory: is too small to boot",
        ),
        (
            format!("{CLUSTER}  imageRegistry: {{ size: 20m }}"),
            "spec.imageRegistry.size: is too small",
        ),
        (
            CLUSTER.replace("{ name", "{ annotations: { hangar.dev/hibernated: 'true' }, name"),
            "Error file:3: HostedCluster one: metadata.annotations[hangar.dev/hibernated]: Hangar",
        ),
        (POOL.replace("clusterName", "clustername"), "did you mean clusterName?"),
        (POOL.replace("KubeVirt", "kubevirt"), "did you mean KubeVirt?"),
        (POOL.replace("NodePool", "Nodepool"), "file:2: Nodepool one: kind: must be NodePool"),
        (POOL.replace("v1beta1", "v1"), "apiVersion: must be hypershift.openshift.io/v1beta1"),
        (POOL.replace("NodePool", "ＮｏｄｅＰｏｏｌ"), "kind: has a character that no kind has"),
        (POOL.replace("{ name: one", "{ name: ''"), "metadata.name: is missing"),
        (POOL.replace("name: one", "name: One"), "metadata.name: must be lower-case"),
        (
            POOL.replace("1.33", "1.99"),
            "Warning file:6: NodePool one: spec.release.image: no Release",
        ),
        (
            format!("{CLUSTER}---\n{}", POOL.replace("1.33", "1.34")),
            "Error file:13: NodePool one: spec.release.image: workers of 1.34",
        ),
        (format!("{CLUSTER}  fips: true"), "Error file:7: HostedCluster one: spec.fips:"),
        (format!("{CLUSTER}  channel: stable"), "Warning file:7: HostedCluster one: spec.channel:"),
        (
            format!(
                "{CLUSTER}  sshKey: {{ name: s }}\n  pullSecret: {{ name: elsewhere }}\n{secret}"
            ),
            "spec.sshKey: the Secret s needs the key id_rsa.pub",
        ),
        (
            format!("{CLUSTER}---\n{CLUSTER}"),
            "Warning file:10: HostedCluster one: metadata.name: another",
        ),
        ("just words".into(), "Error file:1: this is not a Kubernetes object"),
    ] {
        let found = findings(&text);
        assert!(matches!(&found[..], [only] if only.contains(expected)), "{expected}: {found:#?}");
    }
}

#[test]
fn other_projects_kinds_and_absent_secrets_are_no_findings() {
    let karpenter = "{ apiVersion: karpenter.sh/v1, kind: NodePool, spec: { limits: {} } }";
    let text =
        format!("{CLUSTER}  sshKey: {{ name: s }}\n  dns: null\n---\n{POOL}---\n{karpenter}");
    assert_eq!(findings(&text), [""; 0]);
}

#[test]
fn a_release_among_the_files_counts() {
    let mut spec = shipped().unwrap().pop().unwrap();
    spec.answers_to = vec!["own:1".into()];
    let release = json!(Release::new("own", spec));
    assert_eq!(
        findings(&format!("{release}\n---\n{}", POOL.replace("kubernetes:v1.33", "own:1"))),
        [""; 0]
    );
}
