//! The image that a pool boots: one that exists, or one that is imported once for a checksum.
//!
//! An import is an image in Glance from its start. It says which cluster began it, and gets the
//! checksum only when all of it has been verified.

mod import;
pub(crate) mod ova;

use std::{collections::HashMap, sync::Arc, time::Duration};

use hangar_cloud::{Egress, Error};
use hangar_crds::{machine::MachineTemplate, platform::powervc};
use jiff::Timestamp;
use serde_json::json;
use tokio::{sync::Mutex, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use self::import::{IMPORT_TIMEOUT, Import, Source};
use crate::{Session, dialect, openstack::glance::Image};

const FIELD: &str = "spec.platform.powervc.image";
const IMPORTER: &str = "hangar_importer";
const CHECKSUM: &str = "hangar_ova_sha256";
/// The wait after a failure that needs a person. It is long because each attempt downloads
/// gigabytes.
const FAILED_IMPORT_RETRY_INTERVAL: Duration = Duration::from_secs(600);

pub(crate) enum Readiness {
    WaitingFor(String),
    /// Its id.
    Ready(String),
}

pub(crate) struct Images {
    session: Arc<Session>,
    mark: String,
    egress: Egress,
    /// By checksum.
    attempts: Mutex<HashMap<String, Attempt>>,
}

enum Attempt {
    Running(Source, AbortOnDropHandle<Result<(), Error>>),
    Failed(Source, Error, Instant),
}

impl Images {
    pub(crate) fn new(session: Arc<Session>, mark: &str, egress: &Egress) -> Self {
        Self { session, mark: mark.into(), egress: egress.clone(), attempts: Mutex::default() }
    }

    pub(crate) async fn find(&self, template: &MachineTemplate) -> Result<Readiness, Error> {
        match template.platform.powervc.as_ref().and_then(|pool| pool.image.as_ref()) {
            Some(powervc::Image { url: Some(url), sha256: Some(sha256), .. }) => {
                let malformed = |why| Error::invalid(format!("{FIELD}.url: {why}: correct it"));
                let url = url.parse().map_err(malformed)?;
                self.imported(Source { url, sha256: sha256.clone() }).await
            }
            _ => self.named(&template.image).await,
        }
    }

    /// Stops this cluster's imports and removes what they made. Finished images are the project's.
    pub(crate) async fn abandon_imports(&self) -> Result<(), Error> {
        self.attempts.lock().await.clear();
        let client = &self.session.client;
        for image in client.images(IMPORTER, &self.mark).await? {
            if image.property(CHECKSUM).is_none() {
                client.delete_image(&image.id).await?;
            }
        }
        Ok(())
    }

    async fn named(&self, name: &str) -> Result<Readiness, Error> {
        let problem = match self.session.client.images("name", name).await?.as_slice() {
            [] => format!("the project has no image {name:?}: import it, or name another"),
            [image] => match (dialect::foreign_architecture(image), &*image.status) {
                (Some(other), _) => format!("the image {name:?} is {other}: use one for ppc64le"),
                (None, "active") => return Ok(Readiness::Ready(image.id.clone())),
                (None, status @ ("queued" | "saving" | "uploading" | "importing")) => {
                    let what = format!("the image {name:?}, which is {status}");
                    return Ok(Readiness::WaitingFor(what));
                }
                (None, status) => format!("the image {name:?} is {status}: use an active one"),
            },
            many => format!("{} images are named {name:?}: rename all but one", many.len()),
        };
        Err(Error::invalid(format!("{FIELD}.name: {problem}")))
    }

    async fn imported(&self, source: Source) -> Result<Readiness, Error> {
        let client = &self.session.client;
        let name = format!("hangar-{}", source.sha256);
        let waiting = Readiness::WaitingFor(format!("the import of the image {name}"));
        let mut attempts = self.attempts.lock().await;
        if is_under_way(&mut attempts, &source).await? {
            return Ok(waiting);
        }

        let _one_at_a_time = self.session.importing.lock().await;
        let project = client.project().await?;
        let mut images = client.images("name", &name).await?;
        // Another project could publish anything under this name.
        images.retain(|image| {
            image.owner.as_ref() == Some(&project) && image.property(IMPORTER).is_some()
        });
        let (finished, unfinished): (Vec<_>, Vec<_>) =
            images.iter().partition(|image| image.property(CHECKSUM) == Some(&source.sha256));
        let (abandoned, others): (Vec<_>, Vec<_>) =
            unfinished.into_iter().partition(|image| self.is_abandoned(image, Timestamp::now()));
        for image in abandoned {
            client.delete_image(&image.id).await?;
        }
        if let Some(Image { id, status, .. }) = finished.iter().max_by_key(|i| i.is_active()) {
            return match status.as_str() {
                "active" => Ok(Readiness::Ready(id.clone())),
                _ => Err(Error::invalid(format!(
                    "{FIELD}: the image {name} is {status}: activate it, or delete it to have it \
                     imported again"
                ))),
            };
        }
        if others.is_empty() {
            let record = json!({
                "name": name,
                "visibility": "private",
                "container_format": "bare",
                "disk_format": "raw",
                IMPORTER: self.mark,
            });
            let import = Import {
                image: client.create_image(&record).await?.id,
                session: Arc::clone(&self.session),
                egress: self.egress.clone(),
                source: source.clone(),
            };
            let task = AbortOnDropHandle::new(tokio::spawn(import.run()));
            attempts.insert(source.sha256.clone(), Attempt::Running(source, task));
        }
        Ok(waiting)
    }

    /// Whether an unfinished image has no import behind it. The caller knows that this cluster has
    /// none running, so an image of its own was cut off by a restart.
    fn is_abandoned(&self, unfinished: &Image, now: Timestamp) -> bool {
        unfinished.property(IMPORTER) == Some(&self.mark)
            || now.duration_since(unfinished.created_at).unsigned_abs() > IMPORT_TIMEOUT
    }
}

/// Whether an import of `source` is running. It returns the error of one that has failed, and
/// forgets one that is over.
async fn is_under_way(
    attempts: &mut HashMap<String, Attempt>,
    source: &Source,
) -> Result<bool, Error> {
    let (tried, error, at) = match attempts.remove(&source.sha256) {
        Some(Attempt::Running(tried, task)) if !task.is_finished() => {
            attempts.insert(source.sha256.clone(), Attempt::Running(tried, task));
            return Ok(true);
        }
        Some(Attempt::Running(tried, task)) => match task.await {
            Ok(Err(error)) => (tried, error, Instant::now()),
            _ => return Ok(false),
        },
        Some(Attempt::Failed(tried, error, at)) => (tried, error, at),
        None => return Ok(false),
    };
    if tried != *source || at.elapsed() > FAILED_IMPORT_RETRY_INTERVAL {
        return Ok(false);
    }
    if error.class.needs_user_action() {
        attempts.insert(source.sha256.clone(), Attempt::Failed(tried, error.clone(), at));
    }
    Err(error)
}
