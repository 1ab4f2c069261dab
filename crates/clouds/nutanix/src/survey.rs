//! Lists what a Prism Central has, for `hcp`'s prompts.

use hangar_cloud::{Egress, Error};
use serde::Deserialize;

use crate::{
    credentials::Credentials,
    lookup::{Container, Named, Subnet, function},
    prism::{
        Login, Prism,
        operation::{LIST_CLUSTERS, LIST_CONTAINERS, LIST_IMAGES, LIST_SUBNETS},
        origin, quoted,
    },
};

/// A read-only client that lists what a user can choose from in a Prism Central.
pub struct PrismInventory {
    prism: Prism,
}

/// A Prism Element, storage container, subnet or image. Lists of them are sorted by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Choice {
    /// Its name, which need not be unique.
    pub name: String,
    /// Its `extId`.
    pub uuid: String,
}

#[derive(Deserialize)]
struct Image {
    #[serde(flatten)]
    named: Named,
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl PrismInventory {
    /// Makes the client, and connects to nothing yet.
    pub fn new(
        egress: &Egress,
        (address, port): (&str, u16),
        (username, password): (&str, &str),
        trust_bundle: Option<String>,
    ) -> Result<Self, Error> {
        let credentials =
            Credentials::Password { username: username.into(), password: password.into() };
        let login = Login { origin: origin(address, port.into())?, credentials, trust_bundle };
        Ok(Self { prism: Prism::connect(&login, egress)? })
    }

    /// Lists the Prism Elements that are registered with this Prism Central.
    pub async fn elements(&self) -> Result<Vec<Choice>, Error> {
        let found: Vec<Named> = self.prism.list(LIST_CLUSTERS.filtered(function("AOS"))).await?;
        Ok(sorted(found.into_iter().map(|element| (element.name, element.ext_id))))
    }

    /// Lists the storage containers of a Prism Element.
    pub async fn containers(&self, element: &Choice) -> Result<Vec<Choice>, Error> {
        let filter = format!("clusterExtId eq {}", quoted(&element.uuid));
        let found: Vec<Container> = self.prism.list(LIST_CONTAINERS.filtered(filter)).await?;
        Ok(sorted(found.into_iter().map(|container| (container.name, container.container_ext_id))))
    }

    /// Lists the subnets that VMs on a Prism Element can use, including overlays.
    pub async fn subnets(&self, element: &Choice) -> Result<Vec<Choice>, Error> {
        let found: Vec<Subnet> = self.prism.list(LIST_SUBNETS.call()).await?;
        let reachable = found.into_iter().filter(|subnet| subnet.is_on(&element.uuid));
        Ok(sorted(reachable.map(|subnet| (subnet.name, subnet.ext_id))))
    }

    /// Lists the disk images, without ISOs.
    pub async fn disk_images(&self) -> Result<Vec<Choice>, Error> {
        let found: Vec<Image> = self.prism.list(LIST_IMAGES.call()).await?;
        let disks = found.into_iter().filter(|image| image.kind.as_deref() == Some("DISK_IMAGE"));
        Ok(sorted(disks.map(|Image { named, .. }| (named.name, named.ext_id))))
    }
}

fn sorted(found: impl Iterator<Item = (String, String)>) -> Vec<Choice> {
    let mut choices: Vec<_> = found.map(|(name, uuid)| Choice { name, uuid }).collect();
    choices.sort();
    choices
}
