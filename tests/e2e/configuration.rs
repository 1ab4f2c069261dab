//! The settings of a HostedCluster, each seen to take effect.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hangar_lab::{
    Machine, free_ports,
    process::{Run, wait_until},
    registry::PROBE_IMAGE,
    tools,
};
use hangar_tests::{
    Cluster, Object,
    lab::{file_on, fresh_namespace},
    manifests::{config_map, hosted_cluster, node_pool, object, secret},
};
use serde_json::json;

use crate::openssl::Keys;

const CLUSTER: &str = "hostedcluster/one";
/// This process, as the lab's pods reach it.
const HERE: &str = "10.200.0.1";
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const MANAGEMENT_NODE: &str = "10.200.0.11";

pub(crate) fn api_server_settings() -> Result<()> {
    let clusters = fresh_namespace("settings")?;
    let keys = Keys::new()?;
    keys.issue("named", "/CN=api", Some("DNS:api.example.com"))?;
    keys.issue("alice", "/O=admins/CN=alice", None)?;
    keys.openssl("genrsa -traditional -out tokens.key 2048")?;
    let (audit_url, audited) = audit_webhook("audited-object")?;
    let webhook = json!({ "clusters": [{ "name": "audit", "cluster": { "server": audit_url } }] });

    // The management cluster's API server is a real OpenID provider, once anyone may read its keys.
    let subjects = json!([{ "kind": "Group", "name": "system:unauthenticated" }]);
    let role = json!({
        "apiGroup": "rbac.authorization.k8s.io",
        "kind": "ClusterRole",
        "name": "system:service-account-issuer-discovery",
    });
    let discovery = json!({ "subjects": subjects, "roleRef": role });
    let provider_ca = clusters.until("configmap/kube-root-ca.crt", "it to be made", |_| true)?;
    let provider = json!({
        "name": "management",
        "issuer": {
            "issuerURL": "https://kubernetes.default.svc.cluster.local",
            "audiences": ["guest"],
            "issuerCertificateAuthority": { "name": "provider-ca" },
        },
        "claimMappings": {
            "username": {
                "claim": "sub",
                "prefixPolicy": "Prefix",
                "prefix": { "prefixString": "oidc:" },
            },
        },
    });
    let node_port = json!({ "type": "NodePort", "nodePort": { "address": MANAGEMENT_NODE } });
    clusters.apply([
        object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "open-discovery", discovery),
        config_map("provider-ca", json!({ "ca-bundle.crt": provider_ca.at("/data/ca.crt") })),
        config_map("users-ca", json!({ "ca-bundle.crt": keys.read("ca.crt")? })),
        secret(
            "named",
            json!({
                "tls.crt": keys.read("named.crt")? + &keys.read("ca.crt")?,
                "tls.key": keys.read("named.key")?,
            }),
        ),
        secret("tokens", json!({ "key": keys.read("tokens.key")? })),
        secret("audit", json!({ "webhook-kubeconfig": webhook.to_string() })),
        hosted_cluster(
            "one",
            json!({
                "services": [{ "service": "APIServer", "servicePublishingStrategy": node_port }],
                "issuerURL": "https://issuer.example.com",
                "serviceAccountSigningKey": { "name": "tokens" },
                "auditWebhook": { "name": "audit" },
                "kubeAPIServerDNSName": "api.example.com",
                "configuration": {
                    "apiServer": {
                        "servingCerts": {
                            "namedCertificates": [{ "servingCertificate": { "name": "named" } }],
                        },
                        "clientCA": { "name": "users-ca" },
                        "audit": { "profile": "WriteRequestBodies" },
                        "tlsSecurityProfile": { "type": "Modern" },
                        "additionalCORSAllowedOrigins": ["^https://a{1,2}\\.example\\.com$"],
                    },
                    "authentication": { "type": "OIDC", "oidcProviders": [provider] },
                },
            }),
        ),
    ])?;
    let guest = clusters.guest("one")?;
    let address = format!(
        "{MANAGEMENT_NODE}:{}",
        clusters.get(CLUSTER)?.at("/status/controlPlaneEndpoint/port")
    );

    let handshake = |options| {
        let verified = "-servername api.example.com -CAfile ca.crt -verify_return_error";
        keys.openssl(&format!("s_client -connect {address} {verified} {options}"))
    };
    handshake("-tls1_3").context("the named certificate")?;
    ensure!(handshake("-tls1_2").is_err(), "the profile Modern admits TLS 1.2");
    let custom = clusters.with_kubeconfig(
        "custom",
        &clusters.secret("one-custom-admin-kubeconfig", "kubeconfig")?,
    )?;
    custom.run(&format!(
        "get namespaces --server=https://{address} --tls-server-name=api.example.com"
    ))?;

    let user = |login: String| {
        let stranger = clusters.with_kubeconfig("stranger", "{}")?;
        let who =
            "auth whoami --insecure-skip-tls-verify --output=jsonpath={.status.userInfo.username}";
        stranger.run(&format!("{who} --server=https://{address} {login}"))
    };
    let (certificate, key) = (keys.path("alice.crt"), keys.path("alice.key"));
    assert_eq!(
        user(format!(
            "--client-certificate={} --client-key={}",
            certificate.display(),
            key.display()
        ))?,
        "alice"
    );
    let token = clusters.run("create token default --audience=guest")?;
    // The API server fetches its provider's keys in the background, after it is ready.
    wait_until("the provider's keys", WAIT_TIMEOUT, || {
        Ok(user(format!("--token={token}")).is_ok())
    })?;
    assert_eq!(user(format!("--token={token}"))?, "oidc:system:serviceaccount:settings:default");

    signs_tokens_with_the_users_key(&guest, &keys)?;
    guest.apply([
        secret("audited-object", json!({ "key": "value" })),
        config_map("audited-object", json!({ "key": "value" })),
    ])?;
    for _ in 0..2 {
        let event = audited.recv_timeout(WAIT_TIMEOUT).context("no audit event")?;
        let has_body = event.text("/objectRef/resource") != "secrets";
        assert_eq!(
            event.at("/requestObject").is_object(),
            has_body,
            "{}",
            event.text("/requestURI")
        );
    }
    ensure!(clusters.get(CLUSTER)?.is("AllFieldsHonored"));
    clusters.delete("hostedcluster/one clusterrolebinding/open-discovery")
}

fn signs_tokens_with_the_users_key(guest: &Cluster, keys: &Keys) -> Result<()> {
    let discovery =
        Object(serde_json::from_str(&guest.run("get --raw=/.well-known/openid-configuration")?)?);
    assert_eq!(discovery.text("/issuer"), "https://issuer.example.com");
    guest.until("serviceaccount/default", "it to be made", |_| true)?;
    let token = guest.run("create token default")?;
    let (signed, signature) = token.trim().rsplit_once('.').context("not a token")?;
    fs::write(keys.path("signed"), signed)?;
    keys.openssl("dgst -sha256 -sign tokens.key -out signature signed")?;
    let expected = keys.openssl("base64 -A -in signature")?.replace('+', "-").replace('/', "_");
    assert_eq!(signature, expected.trim().trim_end_matches('='));
    Ok(())
}

/// A webhook's URL, and the events that it gets for the creation of objects called `name`.
fn audit_webhook(name: &'static str) -> Result<(String, mpsc::Receiver<Object>)> {
    let (listener, (sender, events)) = (TcpListener::bind((HERE, 0))?, mpsc::channel());
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            // The body is one line of JSON.
            let body = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .find(|line| line.starts_with('{'));
            stream.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").ok();
            let batch = Object(serde_json::from_str(&body.unwrap_or_default()).unwrap_or_default());
            for event in batch.items("/items") {
                if (event.text("/verb"), event.text("/objectRef/name")) == ("create", name) {
                    sender.send(event).ok();
                }
            }
        }
    });
    Ok((url, events))
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

pub(crate) fn unmanaged_etcd_with_a_new_key() -> Result<()> {
    let clusters = fresh_namespace("unmanaged")?;
    let (plane, keys, url) =
        (clusters.control_plane("one"), Keys::new()?, format!("https://{HERE}:32379"));
    keys.issue("etcd", "/CN=etcd", Some(&format!("IP:{HERE}")))?;
    let flags = format!(
        "--data-dir=data --listen-client-urls={url} --advertise-client-urls={url} \
         --listen-peer-urls=http://127.0.0.1:32380 --cert-file=etcd.crt --key-file=etcd.key \
         --trusted-ca-file=ca.crt --client-cert-auth"
    );
    let mut etcd = Command::new(tools::etcd()?);
    let _etcd = Server(
        etcd.current_dir(keys.path(""))
            .args(flags.split_whitespace())
            .stderr(Stdio::null())
            .spawn()?,
    );

    let client = json!({
        "etcd-client-ca.crt": keys.read("ca.crt")?,
        "etcd-client.crt": keys.read("etcd.crt")?,
        "etcd-client.key": keys.read("etcd.key")?,
    });
    let unmanaged = json!({ "endpoint": url, "tls": { "clientSecret": { "name": "etcd" } } });
    clusters.apply([
        secret("etcd", client),
        secret("aes", json!({ "key": "the first key has thirty-two b.." })),
        hosted_cluster("one", json!({
            "etcd": { "managementType": "Unmanaged", "unmanaged": unmanaged },
            "secretEncryption": { "type": "aescbc", "aescbc": { "activeKey": { "name": "aes" } } },
        })),
    ])?;
    let guest = clusters.guest("one")?;
    assert_eq!(plane.names("statefulsets,persistentvolumeclaims")?, [""; 0]);
    guest.apply([secret("early", json!({ "key": "value" }))])?;

    let loaded = |servers: &Object| {
        servers.text("/metadata/annotations/hangar.dev~1encryption-keys").to_owned()
    };
    let first = loaded(&plane.get("deployment/kube-apiserver")?);
    clusters.apply([secret("aes", json!({ "key": "the second key has thirty-two b." }))])?;
    let rotated = plane.until("deployment/kube-apiserver", "the new key to write", |servers| {
        loaded(servers).ends_with(&format!(",{first}"))
    })?;
    plane.run("rollout status deployment/kube-apiserver --timeout=4m")?;

    assert_eq!(guest.secret("early", "key")?, "value");
    guest.apply([secret("late", json!({ "key": "value" }))])?;
    for key in loaded(&rotated).split(',') {
        Command::new("grep")
            .args(["-rq", &format!("k8s:enc:aescbc:v1:{key}:")])
            .arg(keys.path("data"))
            .run()?;
    }
    clusters.delete(CLUSTER)
}

pub(crate) fn oidc_keys_and_audit_log_stay_private() -> Result<()> {
    let clusters = fresh_namespace("guarded")?;
    let (plane, keys, [port]) = (clusters.control_plane("one"), Keys::new()?, free_ports()?);
    keys.issue("provider", "/CN=provider", Some(&format!("IP:{HERE}")))?;
    let issuer = format!("https://{HERE}:{port}");
    let discovery = json!({ "issuer": issuer, "jwks_uri": "http://keys.lab.test/" });
    fs::write(keys.path("discovery"), discovery.to_string())?;
    let serve =
        format!("s_server -WWW -quiet -accept {HERE}:{port} -cert provider.crt -key provider.key");
    let mut openssl = Command::new("openssl");
    let _provider = Server(openssl.current_dir(keys.path("")).args(serve.split(' ')).spawn()?);

    let provider = json!({
        "name": "plain",
        "issuer": {
            "issuerURL": issuer,
            "discoveryURL": format!("{issuer}/discovery"),
            "audiences": ["guest"],
            "issuerCertificateAuthority": { "name": "ca" },
        },
        "claimMappings": { "username": { "claim": "sub" } },
    });
    let configuration = json!({
        "apiServer": { "audit": { "profile": "WriteRequestBodies" } },
        "authentication": { "type": "OIDC", "oidcProviders": [provider] },
    });
    clusters.apply([
        config_map("ca", json!({ "ca-bundle.crt": keys.read("ca.crt")? })),
        hosted_cluster("one", json!({ "configuration": configuration })),
    ])?;
    let guest = clusters.guest("one")?;

    // The keys are fetched before the signature is looked at.
    let claims = json!({ "iss": issuer, "aud": "guest", "sub": "ann", "exp": u32::MAX });
    let parts = [json!({ "alg": "RS256" }), claims, json!("unsigned")];
    let token = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let admins = Object(serde_json::from_str(&guest.run("config view --output=json")?)?);
    let (stranger, server) =
        (clusters.with_kubeconfig("stranger", "{}")?, admins.text("/clusters/0/cluster/server"));
    let log_in =
        format!("get --raw=/api --insecure-skip-tls-verify --server={server} --token={token}");
    wait_until("the API server to refuse plain HTTP", WAIT_TIMEOUT, || {
        ensure!(stranger.run(&log_in).is_err(), "an unsigned token logs in");
        Ok(plane.run("logs deployment/kube-apiserver")?.contains("plain-http-is-refused"))
    })?;

    guest.apply([config_map("written-in-the-guest", json!({ "key": "written-in-the-guest" }))])?;
    let dump = |options: &str| {
        let file = keys.path("dump.tar.gz");
        clusters.hcp(&format!("dump one {options} --output-file"))?.arg(&file).read()?;
        Command::new("tar").arg("-xzOf").arg(file).read()
    };
    ensure!(dump("--include-guest-data")?.contains("written-in-the-guest"));
    let bundle = dump("")?;
    let quoting =
        Vec::from_iter(bundle.lines().filter(|line| line.contains("written-in-the-guest")));
    ensure!(quoting.is_empty(), "the bundle holds {quoting:?}");
    ensure!(bundle.contains("\"Caches are synced\""), "the bundle has nothing of the logs");
    clusters.delete(CLUSTER)
}

pub(crate) fn worker_settings() -> Result<()> {
    let clusters = fresh_namespace("workers")?;
    let (keys, ssh_key) = (
        Keys::new()?,
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGhhbmdhci10ZXN0LWtleS1oYW5nYXItdGVzdC1r",
    );
    let proxy = json!({ "httpsProxy": format!("http://{HERE}:3128"), "noProxy": HERE });
    clusters.apply([
        config_map("trust", json!({ "ca-bundle.crt": keys.read("ca.crt")? })),
        secret("ssh", json!({ "id_rsa.pub": ssh_key })),
        hosted_cluster("one", json!({
            "networking": {
                "networkType": "Other",
                "apiServer": { "port": 443, "advertiseAddress": "172.21.0.1" },
            },
            "sshKey": { "name": "ssh" },
            "additionalTrustBundle": { "name": "trust" },
            "imageContentSources": [{ "source": "source.test", "mirrors": ["mirror.test/copy"] }],
            "configuration": { "proxy": proxy },
        })),
        node_pool("workers", "one", json!({})),
    ])?;
    let guest = clusters.guest("one")?;
    let node = guest.until("nodes", "a node", |_| true)?;

    let call = json!({
        "name": "call",
        "image": PROBE_IMAGE,
        "command": ["kubectl", "get", "--raw=/version"],
    });
    let spec = json!({
        "containers": [call],
        "hostNetwork": true,
        "nodeName": node.name(),
        "restartPolicy": "OnFailure",
    });
    guest.apply([object("v1", "Pod", "call", json!({ "spec": spec }))])?;
    guest.until("pod/call", "a call to the API", |pod| pod.text("/status/phase") == "Succeeded")?;
    clusters.until_says("nodepool/workers", "Ready", "False", "cni plugin not initialized")?;
    wait_until("its logs", WAIT_TIMEOUT, || {
        Ok(guest.run("logs call").is_ok_and(|logs| logs.contains("gitVersion")))
    })?;

    let on_node = |script| Machine::find(node.name())?.command("sh")?.args(["-c", script]).read();
    assert_eq!(on_node("find /etc/cni/net.d /opt/cni/bin -type f")?, "");
    ensure!(
        on_node("cat /proc/$(systemctl show --value -p MainPID containerd)/environ")?
            .contains("https_proxy=http://")
    );
    ensure!(on_node("cat /home/*/.ssh/authorized_keys")?.contains(ssh_key));
    ensure!(
        file_on(node.name(), "/etc/ssl/certs/ca-certificates.crt")?.contains(&keys.read("ca.crt")?)
    );
    ensure!(
        file_on(node.name(), "/etc/containerd/certs.d/source.test/hosts.toml")?
            .contains("mirror.test/v2/copy")
    );
    clusters.delete("hostedcluster/one")
}
