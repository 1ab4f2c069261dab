//! Plays a kubelet: it joins with the token in its user data, and then reports a full-size Node.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::{Map, Value, json};
use tokio::time::sleep;

use super::{
    Objects,
    objects::{place, text},
};

/// A kubelet's own defaults.
const REPORT_INTERVAL: Duration = Duration::from_mins(5);
const IMAGES: usize = 50;

pub(super) struct Kubelet {
    name: String,
    version: String,
    address: Ipv4Addr,
    token: (String, String),
    /// For its client certificate, and its serving certificate.
    requests: [String; 2],
}

impl Kubelet {
    pub(super) fn new(user_data: &str, version: &str, address: Ipv4Addr) -> Result<Self> {
        let config: Value = serde_json::from_str(user_data.trim_start_matches("#cloud-config"))?;
        let mut files = config.get("write_files").and_then(Value::as_array).into_iter().flatten();
        let file = files.find(|file| text(file, "/path").ends_with("/bootstrap.kubeconfig"));
        let file = BASE64_STANDARD.decode(text(file.context("no kubeconfig")?, "/content"))?;
        let kubeconfig: Value = serde_saphyr::from_slice(&file)?;
        let token = text(&kubeconfig, "/users/0/user/token").split_once('.');
        let (name, (id, secret)) = (text(&config, "/hostname"), token.context("no token")?);
        let names = vec![name.into(), address.to_string()];
        Ok(Self {
            requests: [signing_request(name, Vec::new())?, signing_request(name, names)?],
            token: (id.into(), BASE64_STANDARD.encode(secret)),
            name: name.into(),
            version: version.into(),
            address,
        })
    }

    pub(super) async fn run(self, cluster: Arc<Objects>) {
        let (Self { name, token: (id, secret), .. }, [client, serving]) = (&self, &self.requests);
        let token = place("secrets", "kube-system", &format!("bootstrap-token-{id}"));
        cluster.until(&token, |token| text(token, "/data/token-secret") == secret).await;
        let asked = json!({
            "request": client, "username": format!("system:bootstrap:{id}"),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet", "usages": ["client auth"],
        });
        self.get_certificate(&cluster, asked).await;

        let node = place("nodes", "", name);
        cluster.merge(&node, self.node());
        let asked = json!({
            "request": serving, "username": format!("system:node:{name}"),
            "signerName": "kubernetes.io/kubelet-serving", "usages": ["server auth"],
        });
        self.get_certificate(&cluster, asked).await;

        sleep(REPORT_INTERVAL.mul_f32(fastrand::f32())).await;
        while cluster.get(&node).is_some() {
            cluster.merge(&node, json!({ "status": { "conditions": conditions() } }));
            sleep(REPORT_INTERVAL).await;
        }
    }

    async fn get_certificate(&self, cluster: &Objects, spec: Value) {
        let request = place("certificatesigningrequests", "", &self.name);
        cluster.merge(&request, json!({ "spec": spec }));
        cluster.until(&request, |it| text(it, "/status/conditions/0/type") == "Approved").await;
        cluster.remove(&request);
    }

    /// About 14 KiB of JSON.
    fn node(&self) -> Value {
        let Self { name, version, address, .. } = self;
        let image = |number| {
            let image = format!("registry.example.com/team/service-{number}");
            let names = [format!("{image}@sha256:{number:064x}"), format!("{image}:v1.2.3")];
            json!({ "names": names, "sizeBytes": 123_456_789 })
        };
        let room = json!({
            "cpu": "4", "memory": "16374584Ki", "pods": "110", "ephemeral-storage": "31161876Ki",
            "hugepages-1Gi": "0", "hugepages-2Mi": "0",
        });
        let labels = json!({
            "kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux",
            "beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/os": "linux",
        });
        let info = json!({
            "architecture": "amd64", "operatingSystem": "linux", "osImage": "Ubuntu 24.04.3 LTS",
            "kernelVersion": "6.8.0-79-generic", "containerRuntimeVersion": "containerd://2.1.4",
            "kubeletVersion": version, "kubeProxyVersion": "", "machineID": format!("{:032}", 1),
            "bootID": format!("{:036}", 1), "systemUUID": format!("{:036}", 1),
        });
        let status = json!({
            "addresses": [{ "type": "InternalIP", "address": address }, { "type": "Hostname", "address": name }],
            "allocatable": room, "capacity": room, "conditions": conditions(), "nodeInfo": info,
            "images": Value::from_iter((0..IMAGES).map(image)),
        });
        let owned = |manager, fields: &Value| {
            json!({
                "manager": manager, "operation": "Update", "apiVersion": "v1",
                "time": now(), "fieldsType": "FieldsV1", "fieldsV1": field_set(fields),
            })
        };
        let managers =
            [owned("kubelet", &labels), owned("kubelet", &status), owned("controller", &room)];
        json!({
            "apiVersion": "v1", "kind": "Node", "status": status,
            "metadata": { "labels": labels, "managedFields": managers },
            "spec": { "podCIDR": "10.132.0.0/24", "podCIDRs": ["10.132.0.0/24"] },
        })
    }
}

fn signing_request(node: &str, names: Vec<String>) -> Result<String> {
    let mut request = CertificateParams::new(names)?;
    request.distinguished_name = DistinguishedName::new();
    request.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    request.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    Ok(BASE64_STANDARD.encode(request.serialize_request(&key)?.pem()?))
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

fn conditions() -> Value {
    let condition = |kind: &str| {
        json!({
            "type": kind, "status": if kind == "Ready" { "True" } else { "False" },
            "reason": format!("KubeletHas{kind}"), "message": format!("kubelet has checked for {kind}"),
            "lastHeartbeatTime": now(), "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    };
    ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].into_iter().map(condition).collect()
}

/// The shape of `value`, as `managedFields` would have it.
fn field_set(value: &Value) -> Value {
    let fields = value.as_object().into_iter().flatten();
    let fields = fields.map(|(name, field)| (format!("f:{name}"), field_set(field)));
    let items = value.as_array().into_iter().flatten().filter(|item| item.get("type").is_some());
    let items =
        items.map(|item| (format!("k:{{\"type\":{:?}}}", text(item, "/type")), field_set(item)));
    Map::from_iter(fields.chain(items)).into()
}
