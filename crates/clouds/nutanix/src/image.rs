//! Node images: found by name or UUID, or imported once under a name that holds their checksum.

use hangar_cloud::Error;
use hangar_crds::{
    machine::MachineTemplate,
    platform::nutanix::{self, Identifier, Pool},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Cluster,
    lookup::FieldRef,
    prism::{
        operation::{CREATE_IMAGE, GET_IMAGE, LIST_IMAGES},
        quoted,
    },
    vm::is_uuid,
};

const FIELD: &str = "spec.platform.nutanix.image";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Image {
    ext_id: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Unknown until the download has ended.
    size_bytes: Option<u64>,
    checksum: Option<Checksum>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Checksum {
    hex_digest: String,
}

pub(crate) enum Readiness {
    /// Its UUID.
    Ready(String),
    WaitingFor(String),
}

impl Cluster {
    pub(crate) async fn image(
        &self,
        template: &MachineTemplate,
        pool: &Pool,
    ) -> Result<Readiness, Error> {
        let image = match pool.image.clone() {
            Some(nutanix::Image { url: Some(url), sha256: Some(sha256), .. }) => {
                self.import(&url, &sha256).await?
            }
            Some(nutanix::Image { name, uuid, .. }) => {
                Some(self.find_image(FIELD, &Identifier { name, uuid }).await?)
            }
            None => {
                let text = Some(template.image.clone());
                let (name, uuid) =
                    if is_uuid(&template.image) { (None, text) } else { (text, None) };
                Some(self.find_image("the Release's nodeImages", &Identifier { name, uuid }).await?)
            }
        };
        let Some(Image { ext_id, kind, size_bytes: Some(size @ 1..), .. }) = image else {
            return Ok(Readiness::WaitingFor("Prism Central's download of the image".into()));
        };
        if kind.as_deref() == Some("ISO_IMAGE") {
            return Err(Error::invalid(format!("{FIELD}: it is an ISO: name a disk image")));
        }
        let needed = size.div_ceil(1 << 30);
        let given = pool.os_disk.size_gib;
        if u64::from(given.unsigned_abs()) < needed {
            return Err(Error::invalid(format!(
                "spec.platform.nutanix.osDisk.diskSizeGiB: {given} is smaller than the image: \
                 give {needed} or more"
            )));
        }
        Ok(Readiness::Ready(ext_id))
    }

    async fn find_image(&self, field: &str, identifier: &Identifier) -> Result<Image, Error> {
        let field_ref = FieldRef { field: field.into(), identifier };
        let found = match &identifier.uuid {
            // Images cannot be filtered by UUID.
            Some(uuid) => {
                let found = self.prism.get(GET_IMAGE.on(&uuid.to_lowercase())).await?;
                found.into_iter().map(|image| image.entity).collect()
            }
            None => self.prism.list(LIST_IMAGES.filtered(field_ref.filter("extId"))).await?,
        };
        field_ref.only("image", "Prism Central", found)
    }

    /// The image belongs to no cluster, and is never deleted: another may be about to use it.
    async fn import(&self, url: &str, sha256: &str) -> Result<Option<Image>, Error> {
        let name = format!("hangar-{sha256}");
        let filter = format!("name eq {}", quoted(&name));
        let mut found: Vec<Image> = self.prism.list(LIST_IMAGES.filtered(filter)).await?;
        // Anyone may give an image this name, but Prism Central has verified the checksum.
        found.retain(|image| {
            image.checksum.as_ref().is_some_and(|sum| sum.hex_digest.eq_ignore_ascii_case(sha256))
        });
        if let Some(image) = found.into_iter().max_by_key(|image| image.size_bytes) {
            return Ok(Some(image));
        }
        let body = json!({
            "$objectType": "vmm.v4.content.Image",
            "name": name,
            "description": "A node image, shared by every Hangar pool that names its checksum",
            "type": "DISK_IMAGE",
            "checksum": { "$objectType": "vmm.v4.content.ImageSha256Checksum", "hexDigest": sha256 },
            "source": { "$objectType": "vmm.v4.content.UrlSource", "url": url },
        });
        let step =
            self.ensure_task(&format!("import {sha256} from {url}"), CREATE_IMAGE.with(body)).await;
        step.map(|()| None).map_err(|error| {
            // A signed URL's query is a secret.
            let query = url.split_once('?').map(|(_, query)| format!("?{query}"));
            let cause = query.iter().fold(error.to_string(), |text, query| text.replace(query, ""));
            let advice = "Prism Central must be able to download the url, and find the sha256";
            Error::new(error.class, format!("{FIELD}: {cause}. {advice}"))
        })
    }
}
