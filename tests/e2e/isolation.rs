//! What keeps tenants apart where no NetworkPolicy is enforced, as in the lab.

use std::{
    collections::BTreeMap,
    fs,
    io::{ErrorKind, Write},
    net::TcpListener,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_lab::process::wait_until;
use hangar_pki::Credential;
use hangar_tests::{
    Cluster, Object,
    lab::fresh_namespace,
    manifests::{hosted_cluster, object, refusing_webhook, secret},
};
use serde_json::json;

use crate::openssl::Keys;

/// This process, on the management network.
const HERE: &str = "10.200.0.1";
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// A component's port, and what it says only to a client that it has admitted.
type Door = (&'static str, u16, &'static str);
const API: Door = ("kube-apiserver", 6443, "APIVersions");
const AGENTS: Door = ("tunnel", 8091, "PRI * HTTP/2.0");
const DOORS: [Door; 5] = [
    API,
    ("etcd", 2379, "HTTP/1.0 "),
    ("etcd", 2380, "HTTP/1.0 "),
    ("tunnel", 8090, "the tunnel serves only CONNECT"),
    AGENTS,
];

pub(crate) fn tenant_network_is_confined() -> Result<()> {
    let homes = [fresh_namespace("red")?, fresh_namespace("blue")?];
    let [red, blue] = &homes;
    let audit = TcpListener::bind((HERE, 0))?;
    let audit_url = format!("https://{}/", audit.local_addr()?);
    let kubeconfig =
        json!({ "clusters": [{ "name": "audit", "cluster": { "server": audit_url } }] });
    red.apply([
        secret("audit", json!({ "webhook-kubeconfig": kubeconfig.to_string() })),
        hosted_cluster("one", json!({ "auditWebhook": { "name": "audit" } })),
    ])?;
    blue.apply([hosted_cluster("one", json!({}))])?;
    for home in &homes {
        home.until_is("hostedcluster/one", "TunnelAvailable")?;
    }

    // The tunnel can be available long before the API server that is to call.
    let guest = red.guest("one")?;
    audit.set_nonblocking(true)?;
    wait_until("a call to the audit webhook", WAIT_TIMEOUT, || Ok(audit.accept().is_ok()))?;
    an_admin_cannot_aim_the_api_server(&guest, &audit_url)?;

    let [red, blue] = [Tenant::new(red)?, Tenant::new(blue)?];
    blue.admits_only_its_own(&red)?;
    blue.guest.delete("node/worker")?;
    wait_until("a deleted Node to lose its access", WAIT_TIMEOUT, || {
        Ok(!blue.admits(AGENTS, &blue.certificate("kubelet"))?)
    })?;
    homes.iter().try_for_each(|home| home.delete("hostedcluster/one --wait=false"))?;
    homes.iter().try_for_each(|home| home.until_gone("hostedcluster/one"))
}

/// The cluster has no worker, so whatever is not refused for want of one has gone direct.
fn an_admin_cannot_aim_the_api_server(guest: &Cluster, audit_url: &str) -> Result<()> {
    let bystander = TcpListener::bind((HERE, 0))?;
    let port = bystander.local_addr()?.port();
    let fails_with = |command: &str, words: &str| {
        let complaint = || guest.run(command).err().map(|e| e.to_string()).unwrap_or_default();
        let waited = wait_until(words, WAIT_TIMEOUT, || Ok(complaint().contains(words)));
        waited.with_context(|| format!("`{command}` says: {}", complaint()))
    };
    for (name, url) in [
        ("management", &*format!("https://{HERE}:{port}/")),
        ("loopback", "https://127.0.0.1:6443/"),
        ("audit", audit_url),
    ] {
        guest.apply([refusing_webhook(name, json!({ "url": url }))])?;
        fails_with(&format!("create configmap {name} --dry-run=server"), "has no worker")?;
    }

    let kubelet = json!({
        "addresses": [{ "type": "InternalIP", "address": HERE }],
        "daemonEndpoints": { "kubeletEndpoint": { "Port": port } },
    });
    let labels = json!({ "app": "decoy" });
    let pod = json!({ "nodeName": "decoy", "containers": [{ "name": "decoy", "image": "none" }] });
    let service = json!({ "selector": labels, "ports": [{ "port": port }], "publishNotReadyAddresses": true });
    guest.until("serviceaccount/default", "it to be made", |_| true)?;
    guest.apply([
        object("v1", "Node", "decoy", json!({ "status": kubelet })),
        object("v1", "Pod", "decoy", json!({ "metadata": { "labels": labels }, "spec": pod })),
        object("v1", "Service", "decoy", json!({ "spec": service })),
    ])?;
    let running = json!({ "phase": "Running", "podIP": HERE, "podIPs": [{ "ip": HERE }] });
    guest.patch("pod/decoy --subresource=status", json!({ "status": running }))?;
    for command in [
        "logs decoy",
        "get --raw=/api/v1/nodes/decoy/proxy/healthz",
        &format!("get --raw=/api/v1/namespaces/default/services/decoy:{port}/proxy/"),
    ] {
        fails_with(command, "the node decoy is not attached")?;
    }
    bystander.set_nonblocking(true)?;
    ensure!(bystander.accept().is_err_and(|error| error.kind() == ErrorKind::WouldBlock));
    Ok(())
}

/// A cluster with a Node `worker`, and every way there is to log in to it.
struct Tenant {
    guest: Cluster,
    addresses: BTreeMap<String, String>,
    keys: Keys,
    logins: Vec<Login>,
}

/// Arguments for OpenSSL, and headers for the request.
#[derive(Default)]
struct Login {
    name: String,
    arguments: Vec<String>,
    headers: String,
}

impl Tenant {
    fn new(home: &Cluster) -> Result<Self> {
        let (guest, plane) = (home.guest("one")?, home.control_plane("one"));
        let address = |pod: &Object| {
            (pod.text("/spec/containers/0/name").into(), pod.text("/status/podIP").into())
        };
        let addresses = plane.list("pods")?.iter().map(address).collect();
        let mut tenant = Self { guest, addresses, keys: Keys::new()?, logins: Vec::new() };

        let record = Object(serde_json::from_str(&plane.secret("cluster-record", "record.json")?)?);
        let leaves: BTreeMap<String, Credential> =
            serde_json::from_value(record.at("/leaves").clone())?;
        for (name, leaf) in leaves {
            fs::write(tenant.keys.path(&format!("{name}.crt")), &leaf.certificate)?;
            fs::write(tenant.keys.path(&format!("{name}.key")), leaf.key.pem())?;
            tenant.logins.push(tenant.certificate(&name));
        }
        tenant.certify_a_kubelet()?;
        tenant.logins.push(tenant.certificate("kubelet"));
        for (name, token) in tenant.tokens()? {
            let headers = format!("Authorization: Bearer {}\r\n", token.trim());
            let login = Login { name: name.into(), headers, ..Login::default() };
            wait_until(name, WAIT_TIMEOUT, || tenant.admits(API, &login))?;
            tenant.logins.push(login);
        }
        Ok(tenant)
    }

    fn certify_a_kubelet(&self) -> Result<()> {
        self.keys.request("kubelet", "/O=system:nodes/CN=system:node:worker", None)?;
        let spec = json!({
            "request": BASE64_STANDARD.encode(self.keys.read("kubelet.csr")?),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        });
        let kind = "CertificateSigningRequest";
        self.guest.apply([
            object("certificates.k8s.io/v1", kind, "kubelet", json!({ "spec": spec })),
            object("v1", "Node", "worker", json!({})),
        ])?;
        self.guest.run("certificate approve kubelet")?;
        let signed = self.guest.until("csr/kubelet", "a certificate", |request| {
            request.at("/status/certificate").is_string()
        })?;
        let certificate = BASE64_STANDARD.decode(signed.text("/status/certificate"))?;
        Ok(fs::write(self.keys.path("kubelet.crt"), certificate)?)
    }

    fn tokens(&self) -> Result<[(&'static str, String); 2]> {
        let (id, text) = (hangar_pki::random::text::<6>()?, hangar_pki::random::text::<16>()?);
        let data = json!({ "token-id": id, "token-secret": text, "usage-bootstrap-authentication": "true" });
        let token = json!({ "type": "bootstrap.kubernetes.io/token", "stringData": data });
        let system = self.guest.within("kube-system");
        system.apply([object("v1", "Secret", &format!("bootstrap-token-{id}"), token)])?;
        Ok([
            ("a bootstrap token", format!("{id}.{text}")),
            ("the node agent's token", system.run("create token hangar-node-agent")?),
        ])
    }

    fn certificate(&self, name: &str) -> Login {
        let file = |kind| self.keys.path(&format!("{name}.{kind}")).display().to_string();
        let arguments = vec!["-cert".into(), file("crt"), "-key".into(), file("key")];
        Login { name: name.into(), arguments, ..Login::default() }
    }

    fn admits_only_its_own(&self, other: &Self) -> Result<()> {
        let admitted = |door, owner: &Self| {
            let mut names = Vec::new();
            for login in &owner.logins {
                names.extend(self.admits(door, login)?.then(|| login.name.clone()));
            }
            anyhow::Ok(names)
        };
        wait_until("the Node to be seen", WAIT_TIMEOUT, || {
            self.admits(AGENTS, &self.certificate("kubelet"))
        })?;
        for door in DOORS {
            assert_eq!(admitted(door, other)?, [""; 0], "{door:?}");
            let own = admitted(door, self)?;
            match door {
                AGENTS => assert_eq!(own, ["kubelet"]),
                ("tunnel", ..) => assert_eq!(own, ["clusterEgress", "controlPlaneEgress"]),
                _ => ensure!(!own.is_empty(), "{door:?} admits nobody"),
            }
        }
        Ok(())
    }

    fn admits(&self, (component, port, welcome): Door, login: &Login) -> Result<bool> {
        let address = format!("{}:{port}", self.addresses.get(component).context("no such pod")?);
        let mut client = Command::new("timeout")
            .args(["30", "openssl", "s_client", "-quiet", "-connect", &address])
            .args(&login.arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let request = format!("GET /api HTTP/1.0\r\n{}\r\n", login.headers);
        // A client that is turned away may have gone already.
        client.stdin.take().context("it has no input")?.write_all(request.as_bytes()).ok();
        Ok(String::from_utf8_lossy(&client.wait_with_output()?.stdout).contains(welcome))
    }
}
