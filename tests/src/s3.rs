//! SeaweedFS, as the S3 service that backups go to.

use std::{
    fs::{self, File},
    net::{IpAddr, Ipv4Addr},
    process::Child,
    time::SystemTime,
};

use anyhow::{Context, Result};
use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{
        PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
        sign,
    },
    sign::v4::SigningParams,
};
use hangar_backup::{Key, Repository, Service};
use hangar_crds::backup::SCHEDULE;
use hangar_egress::Egress;
use hangar_lab::{
    free_ports,
    process::{tethered, wait_until},
    tools,
};
use hangar_pki::{CertificateAuthority, Identity};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::{
    cluster::WAIT_TIMEOUT,
    manifests::{object, secret},
};

/// The key that tests encrypt backups with.
pub const KEY: &str = "thirty-two bytes that are the key";
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The keys of a Secret with a storage's credentials.
pub type Settings = [(&'static str, String); 4];

/// The keys of a credentials Secret for the service at `endpoint`, with its CA in PEM.
pub fn settings(endpoint: &str, authority: &str, secret_key: &str) -> Settings {
    [
        ("AWS_ENDPOINT_URL", endpoint.into()),
        ("AWS_ACCESS_KEY_ID", "tenant".into()),
        ("AWS_SECRET_ACCESS_KEY", secret_key.into()),
        ("ca.crt", authority.into()),
    ]
}

/// Hangar's client under [`KEY`]. Of the reserved addresses, it may reach only `exempt`.
pub fn repository(settings: Settings, exempt: IpAddr) -> Result<Repository> {
    repository_with_key(settings, exempt, KEY.as_bytes())
}

/// A backup repository that encrypts with `key`, and whose address guard admits `exempt`.
pub fn repository_with_key(settings: Settings, exempt: IpAddr, key: &[u8]) -> Result<Repository> {
    let keys = settings.map(|(key, value)| (key.into(), value.into_bytes()));
    let service = Service::from_secret("s3", &keys.into())?;
    let egress = Egress { exempt: vec![exempt.into()], ..Egress::default() };
    Ok(Repository::new(service, Key::new(key).context("the key is too short")?, &egress)?)
}

/// It has the buckets `backups` and `public`, and anyone may read the second. It stops when dropped.
pub struct S3 {
    /// The service's URL.
    pub endpoint: String,
    /// The PEM certificate of the CA that verifies the service.
    pub authority: String,
    /// A runtime for the test's own calls to the service.
    pub runtime: Runtime,
    address: Ipv4Addr,
    server: Child,
    directory: TempDir,
}

impl S3 {
    /// Serves HTTPS at `address`, and everything else on loopback.
    pub fn start(address: Ipv4Addr) -> Result<Self> {
        let (weed, directory, now) = (tools::seaweedfs()?, tempfile::tempdir()?, Timestamp::now());
        let authority = CertificateAuthority::generate("s3-ca", now)?;
        let serving = authority.issue(&Identity::server("s3", vec![address.to_string()]), now)?;
        let credentials = json!([{ "accessKey": "tenant", "secretKey": "secret" }]);
        let identities = json!({ "identities": [
            { "name": "tenant", "credentials": credentials, "actions": ["Admin"] },
            { "name": "anonymous", "actions": ["Read:public"] },
        ] });
        let mut command = tethered(weed);
        command.arg("server").current_dir(&directory);
        for (flag, text) in [
            ("s3.config", &*identities.to_string()),
            ("s3.cert.file", &serving.certificate),
            ("s3.key.file", serving.key.pem()),
        ] {
            fs::write(directory.path().join(flag), text)?;
            command.arg(format!("-{flag}={flag}"));
        }
        let ports: [u16; 8] = free_ports()?;
        let flags = ["s3", "master", "volume", "filer"]
            .into_iter()
            .flat_map(|part| [format!("-{part}.port"), format!("-{part}.port.grpc")]);
        let log = File::create(directory.path().join("log"))?;
        let server = command
            .args(flags.zip(ports).map(|(flag, port)| format!("{flag}={port}")))
            .args(["-dir=.", "-ip=127.0.0.1", "-s3", &format!("-s3.ip.bind={address}")])
            .args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"])
            .args(["-s3.port.iceberg=0", "-master.telemetry=false", "-master.peers=none"])
            .args(["-master.volumeSizeLimitMB=1024", "-volume.max=30"])
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let [port, ..] = ports;
        let s3 = Self {
            endpoint: format!("https://{address}:{port}"),
            authority: authority.certificate().into(),
            runtime: Runtime::new()?,
            address,
            server,
            directory,
        };
        let mut refusal = None;
        let made = wait_until("SeaweedFS", WAIT_TIMEOUT, || {
            refusal = s3.put("s3://backups", Vec::new()).err();
            Ok(refusal.is_none())
        });
        let log = fs::read_to_string(s3.directory.path().join("log"))?;
        made.with_context(|| format!("{refusal:?}\n{log}"))?;
        s3.put("s3://public", Vec::new())?;
        Ok(s3)
    }

    fn settings(&self, secret_key: &str) -> Settings {
        settings(&self.endpoint, &self.authority, secret_key)
    }

    /// The Secrets `s3` and `key`.
    pub fn secrets(&self) -> [Value; 2] {
        let settings = Value::from_iter(self.settings("secret"));
        [secret("s3", settings), secret("key", json!({ "key": KEY }))]
    }

    /// As a client with this secret key sees it. The right one is `secret`.
    pub fn repository(&self, secret_key: &str) -> Result<Repository> {
        repository(self.settings(secret_key), self.address.into())
    }

    /// Makes an object or a bucket, with a client that shares no code with Hangar's.
    pub fn put(&self, url: &str, bytes: Vec<u8>) -> Result<()> {
        let identity = Credentials::new("tenant", "secret", None, None, "test").into();
        let (link, mut settings) = (self.link(url), SigningSettings::default());
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let scope = SigningParams::builder().identity(&identity).region("us-east-1").name("s3");
        let parameters = scope.time(SystemTime::now()).settings(settings).build()?;
        let call =
            SignableRequest::new("PUT", &link, std::iter::empty(), SignableBody::Bytes(&bytes))?;
        let (additions, _) = sign(call, &parameters.into())?.into_parts();
        let request = self.client()?.put(link).header("content-length", bytes.len()).body(bytes);
        let request =
            additions.headers().fold(request, |all, (name, value)| all.header(name, value));
        self.runtime.block_on(async { request.send().await?.error_for_status() })?;
        Ok(())
    }

    /// An object of the bucket `public`, as someone with no credentials gets it.
    pub fn get_public(&self, url: &str) -> Result<Vec<u8>> {
        self.runtime.block_on(async {
            let response = self.client()?.get(self.link(url)).send().await?.error_for_status()?;
            Ok(response.bytes().await?.into())
        })
    }

    fn client(&self) -> Result<reqwest::Client> {
        let roots = reqwest::Certificate::from_pem_bundle(self.authority.as_bytes())?;
        Ok(reqwest::Client::builder().no_proxy().tls_certs_only(roots).build()?)
    }

    /// The HTTPS form of an `s3://` URL.
    pub fn link(&self, url: &str) -> String {
        format!("{}{}", self.endpoint, utf8_percent_encode(url.trim_start_matches("s3:/"), ESCAPED))
    }

    /// The snapshot in a stored backup.
    pub fn snapshot(&self, url: &str) -> Result<Vec<u8>> {
        let mut snapshot = Vec::new();
        self.runtime.block_on(self.repository("secret")?.load(&url.parse()?, &mut snapshot))?;
        Ok(snapshot)
    }

    /// Copies a backup as one of another cluster in its namespace, as anyone with its key could.
    pub fn relabel(&self, url: &str, cluster: &str, copy: &str) -> Result<()> {
        let (repository, mut snapshot) = (self.repository("secret")?, Vec::new());
        let (mut head, _) = self.runtime.block_on(repository.load(&url.parse()?, &mut snapshot))?;
        head.summary.cluster.name = cluster.into();
        let pieces = Box::pin(futures::stream::iter([Ok(snapshot.into())]));
        self.runtime.block_on(repository.save(&copy.parse()?, head, pieces))?;
        Ok(())
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        // `wait` closes its input first.
        self.server.wait().ok();
    }
}

/// A BackupSchedule for the cluster `one` that keeps one backup, under the Secret `key`.
pub fn backup_schedule(name: &str, cron: &str, url: &str, credentials: &str) -> Value {
    let storage = json!({ "url": url, "credentialsSecret": { "name": credentials }, "keySecret": { "name": "key" } });
    let spec =
        json!({ "clusterName": "one", "schedule": cron, "retention": 1, "storage": storage });
    object("hangar.dev/v1alpha1", "BackupSchedule", name, json!({ "spec": spec }))
}

/// A Backup as `schedule` would have made it.
pub fn scheduled_backup(name: &str, schedule: &Value) -> Value {
    let labels = json!({ SCHEDULE: schedule.pointer("/metadata/name") });
    let spec = json!({ "clusterName": "one", "storage": schedule.pointer("/spec/storage") });
    object(
        "hangar.dev/v1alpha1",
        "Backup",
        name,
        json!({ "metadata": { "labels": labels }, "spec": spec }),
    )
}
