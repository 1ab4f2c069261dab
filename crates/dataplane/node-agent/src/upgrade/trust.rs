//! Gives this node's kubelet a rotation's CAs, and certificates that the right ones issued.
//!
//! A kubelet cannot be told to renew early, so the requests are made for it, with its own
//! credentials. It keeps its old files unless it reports to the API with the new ones.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use hangar_blueprint::add_ons::trust::Trust;
use hangar_pki::{Renewal, is_issued_by, kubeconfig_with_ca};
use k8s_openapi::{
    ByteString,
    api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec},
};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, PostParams},
    runtime::wait::await_condition,
};
use tokio::time::timeout;

use crate::{
    BoxError,
    upgrade::{
        Error, chroot_and_lock,
        health::{self, KUBECONFIG},
        services::systemctl,
        transaction::Transaction,
    },
};

const JOURNAL: &str = "/var/lib/hangar/trust.json";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/hangar/bootstrap.kubeconfig";
const CLIENT_CAS: &str = "/etc/kubernetes/hangar/client-ca.crt";
/// Nothing reads it. Its change restarts the kubelet, which then fetches every pod's tokens again.
const TOKEN_KEY: &str = "/etc/kubernetes/hangar/token-key.digest";
const SIGNING_TIMEOUT: Duration = Duration::from_mins(3);

struct Certificate {
    /// A link to a file with the certificate and its key.
    path: &'static str,
    signer: &'static str,
    usage: &'static str,
}

const CLIENT: Certificate = Certificate {
    path: "/var/lib/kubelet/pki/kubelet-client-current.pem",
    signer: "kubernetes.io/kube-apiserver-client-kubelet",
    usage: "client auth",
};
const SERVING: Certificate = Certificate {
    path: "/var/lib/kubelet/pki/kubelet-server-current.pem",
    signer: "kubernetes.io/kubelet-serving",
    usage: "server auth",
};

/// The renewal's command line.
#[derive(clap::Args, Debug)]
pub struct Options {
    /// The name of this Node
    #[arg(long)]
    node: String,
    /// What its kubelet is to have
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Trust>(text))]
    trust: Trust,
    /// Where the node's root is mounted
    #[arg(long, value_name = "DIR")]
    host: PathBuf,
    /// Where to write the cause of a failure
    #[arg(long = "verdict", value_name = "FILE", default_value = "/dev/termination-log")]
    termination_log: PathBuf,
}

/// A file to write.
struct NewFile {
    path: PathBuf,
    text: String,
    mode: u32,
}

/// Brings the kubelet's files in line with `--trust`. It restarts nothing on a node that needs
/// nothing, and can run again after any failure.
pub async fn run(options: Options) -> Result<(), Error> {
    let mut termination_log = fs::File::create(&options.termination_log)
        .map_err(Error::file(&options.termination_log))?;
    renew(&options).await.inspect_err(|error| drop(write!(termination_log, "{error}")))
}

async fn renew(Options { node, trust, host, .. }: &Options) -> Result<(), Error> {
    let _lock = chroot_and_lock(host)?;
    let journal = Path::new(JOURNAL);
    let was_interrupted = Transaction::recover(journal)?;
    let mut changes = changed_trust(trust)?;
    changes.extend(CLIENT.renewed(&trust.client_issuer).await?);
    changes.extend(SERVING.renewed(&trust.serving_issuer).await?);
    if changes.is_empty() && !was_interrupted {
        return Ok(());
    }

    let mut transaction = Transaction::new(journal);
    for NewFile { path, text, mode } in &changes {
        tracing::info!(path = %path.display(), "replacing");
        transaction.write(path, text.as_bytes(), *mode)?;
    }
    let switch = async {
        transaction.apply()?;
        systemctl(&["restart", "kubelet"]).await?;
        health::await_kubelet(node, None).await
    };
    if let Err(error) = switch.await {
        tracing::warn!(%error, "putting the node back");
        Transaction::recover(journal)?;
        return systemctl(&["restart", "kubelet"]).await.and(Err(error));
    }
    transaction.commit()
}

fn changed_trust(trust: &Trust) -> Result<Vec<NewFile>, Error> {
    let mut changes = Vec::new();
    for path in [KUBECONFIG, BOOTSTRAP_KUBECONFIG] {
        let old = fs::read_to_string(path).map_err(Error::file(path))?;
        let new = kubeconfig_with_ca(&old, &trust.serving_cas).map_err(io::Error::other);
        changes.extend(new.map_err(Error::file(path))?.map(|text| NewFile {
            path: path.into(),
            text,
            mode: 0o600,
        }));
    }
    for (path, text) in
        [(CLIENT_CAS, Some(&trust.client_cas)), (TOKEN_KEY, trust.token_key.as_ref())]
    {
        let new = text.filter(|&text| fs::read_to_string(path).ok().as_ref() != Some(text));
        changes.extend(new.map(|text| NewFile {
            path: path.into(),
            text: text.clone(),
            mode: 0o644,
        }));
    }
    Ok(changes)
}

impl Certificate {
    /// None if the kubelet has one of `issuer` already, or is still asking for its first.
    async fn renewed(&self, issuer: &str) -> Result<Option<NewFile>, Error> {
        // The kubelet refuses to renew through anything but a symlink, so its target is replaced.
        let file = match fs::canonicalize(self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(Error::file(self.path))?,
        };
        let old = fs::read_to_string(&file).map_err(Error::file(&file))?;
        if is_issued_by(&old, issuer).map_err(io::Error::other).map_err(Error::file(&file))? {
            return Ok(None);
        }
        let late = "its request is not signed: see `kubectl get csr`, and the Machine's status";
        let new = timeout(SIGNING_TIMEOUT, self.request(&old, issuer)).await;
        let new = new.unwrap_or_else(|_| Err(late.into()));
        let new = new.map_err(|cause| Error::Renewal(self.path, cause.to_string()))?;
        Ok(Some(NewFile { path: file, text: new, mode: 0o600 }))
    }

    async fn request(&self, old: &str, issuer: &str) -> Result<String, BoxError> {
        let Renewal { request, key } = Renewal::of(old)?;
        let request = CertificateSigningRequest {
            metadata: ObjectMeta { generate_name: Some("hangar-".into()), ..ObjectMeta::default() },
            spec: CertificateSigningRequestSpec {
                request: ByteString(request.into()),
                signer_name: self.signer.into(),
                usages: Some(vec!["digital signature".into(), self.usage.into()]),
                ..CertificateSigningRequestSpec::default()
            },
            status: None,
        };
        let requests = Api::all(health::client().await?);
        let name = requests.create(&PostParams::default(), &request).await?.name_any();
        let is_signed = |seen: Option<&CertificateSigningRequest>| seen.and_then(issued).is_some();
        let signed = await_condition(requests, &name, is_signed).await?;
        let new = signed.as_ref().and_then(issued).unwrap_or_default();
        if !is_issued_by(new, issuer)? {
            return Err("a CA other than the new one has signed its request".into());
        }
        Ok([new, key.pem()].concat())
    }
}

fn issued(request: &CertificateSigningRequest) -> Option<&str> {
    str::from_utf8(&request.status.as_ref()?.certificate.as_ref()?.0).ok()
}
