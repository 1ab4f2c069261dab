//! The first step of a restore's Job: puts a checked snapshot where etcd's own tool can read it.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use futures::TryStreamExt;
use hangar_egress::Egress;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{
    Address, Error, Key, Repository, Service, Store, s3::StorageClient, snapshot::SnapshotCheck,
};

const MAX_ATTEMPTS: usize = 3;
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// The flags of the subcommand that a restore's Job runs.
#[derive(clap::Args, Debug)]
pub struct Options {
    /// What to fetch, as the controller wrote it
    #[arg(long, value_name = "FILE")]
    order: PathBuf,
    /// Where to put the snapshot
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The data directory in use. Those beside it, which earlier restores left, are removed
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Where to say why it failed
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

/// What a restore's Job is to fetch, and through which proxy. It holds credentials, so it is passed
/// in a Secret.
#[derive(Serialize, Deserialize)]
pub struct Order {
    source: Source,
    #[serde(flatten)]
    egress: Egress,
}

/// Where a restore gets its snapshot.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// An encrypted backup that Hangar wrote to S3.
    Backup {
        /// The S3 endpoint and its credentials.
        service: Service,
        /// The backup's bucket and path.
        address: Address,
        /// The key that the backup was encrypted with.
        key: Key,
    },
    /// A plain snapshot in S3, as `etcdctl snapshot save` writes one.
    Object {
        /// The S3 endpoint and its credentials.
        service: Service,
        /// The snapshot's bucket and path.
        address: Address,
    },
    /// A plain snapshot behind an HTTP URL.
    Link {
        /// It may be presigned, and so is a secret.
        url: String,
        /// A PEM CA bundle to trust in addition to the system's roots.
        #[serde(rename = "authorities")]
        ca_bundle: Option<String>,
    },
}

impl Order {
    /// Makes an order. The proxies are left out unless the source needs one, because their URLs may
    /// hold a password.
    pub fn new(source: Source, egress: &Egress) -> Result<Self, Error> {
        let egress = match egress.proxy_for(&source.url()?) {
            Some(_) => egress.clone(),
            None => Egress { exempt: egress.exempt.clone(), ..Egress::default() },
        };
        Ok(Self { source, egress })
    }

    /// What the Job must be able to reach: the proxy, or else the storage.
    pub fn first_hop(&self) -> Result<Url, Error> {
        let url = self.source.url()?;
        Ok(self.egress.proxy_for(&url).unwrap_or(url))
    }
}

impl Source {
    /// The backup at `address`, with the repository's credentials and key.
    pub fn backup(repository: Repository, address: Address) -> Self {
        Self::Backup { service: repository.service, address, key: repository.key }
    }

    fn url(&self) -> Result<Url, Error> {
        match self {
            Self::Backup { service, address, .. } | Self::Object { service, address } => {
                service.url(address)
            }
            Self::Link { url, .. } => {
                Url::parse(url).map_err(|_| Error::Invalid("the URL is malformed".into()))
            }
        }
    }

    async fn fetch(&self, egress: &Egress, mut out: File) -> Result<(), Error> {
        let mut pieces = match self {
            Self::Backup { service, address, key } => {
                let repository = Repository::new(service.clone(), key.clone(), egress)?;
                return repository.load(address, out).await.map(drop);
            }
            Self::Object { service, address } => Store::new(service, egress)?.get(address).await?,
            Self::Link { ca_bundle, .. } => {
                StorageClient::new(egress, ca_bundle.as_deref())?.get(self.url()?).await?
            }
        };
        let mut check = SnapshotCheck::new();
        while let Some(piece) = pieces.try_next().await? {
            check.push(&piece)?;
            out.write_all(&piece)?;
        }
        check.finish()
    }
}

/// Fetches and checks the snapshot. A failure is also written to the report file.
pub async fn run(options: Options) -> Result<(), Error> {
    let outcome = prepare(&options).await;
    if let Err(error) = &outcome
        && let Some(report) = &options.report
    {
        // A failure to write the report is ignored, because the error is also logged.
        fs::write(report, error.to_string()).ok();
    }
    outcome
}

async fn prepare(options: &Options) -> Result<(), Error> {
    let order = fs::read(&options.order).ok().and_then(|text| serde_json::from_slice(&text).ok());
    let unreadable =
        || Error::Invalid("the order cannot be read: ask for the restore again".into());
    let Order { source, egress } = order.ok_or_else(unreadable)?;
    for attempt in 1.. {
        match source.fetch(&egress, File::create(&options.out)?).await {
            Ok(()) => break,
            Err(error) if error.is_transient() && attempt < MAX_ATTEMPTS => {
                tokio::time::sleep(RETRY_INTERVAL).await
            }
            Err(error) => return Err(error),
        }
    }
    Ok(options.keep.as_deref().map_or(Ok(()), remove_all_but)?)
}

fn remove_all_but(live: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(live.parent().unwrap_or(live))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if (name == "data" || name.starts_with("data-")) && entry.path() != live {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_led_to_the_proxy_and_told_of_it_only_if_it_needs_it() {
        let egress = Egress {
            https_proxy: Some("http://user:hush@proxy.test:3128".into()),
            no_proxy: Some("near.test".into()),
            ..Egress::default()
        };
        for (url, hop) in [
            ("https://far.test/a", "http://proxy.test:3128/"),
            ("https://near.test/a", "https://near.test/a"),
        ] {
            let source = Source::Link { url: url.into(), ca_bundle: None };
            let order = Order::new(source, &egress).unwrap();
            assert_eq!(order.first_hop().unwrap().as_str(), hop);
            assert_eq!(serde_json::to_string(&order).unwrap().contains("hush"), hop != url);
        }
    }

    #[test]
    fn only_data_directories_that_are_not_in_use_are_removed() {
        let volume = tempfile::tempdir().unwrap();
        let names = ["data", "data-1", "data-2", "lost+found"].map(|name| volume.path().join(name));
        names.iter().for_each(|name| fs::create_dir_all(name.join("member")).unwrap());
        remove_all_but(&names[1]).unwrap();
        assert_eq!(names.map(|name| name.exists()), [false, true, false, true]);
    }
}
