//! Boots lab machines for a cloud's instances. It needs the lab, and root.

use std::{collections::BTreeMap, net::Ipv4Addr};

use anyhow::Result;
use hangar_lab::{Machine, NodeImage, clouds::Cloud};

/// An instance that should be running.
#[derive(Clone, Debug)]
pub struct Guest {
    /// Its hostname until the user data sets another: letters, digits, `-` and `.`.
    pub id: String,
    /// Decoded, and otherwise as the cloud received it.
    pub user_data: String,
    /// The node image that its machine boots.
    pub image: NodeImage,
    /// The address that the cloud assigned. Take it from 10.201.0.128/25: the lab's own choices
    /// start at the bottom of 10.201.0.0/24.
    pub address: Option<Ipv4Addr>,
}

/// Boots those of `wanted` that are new, destroys the cloud's other machines, and gives the address
/// of each that it has, by id. One that fails to boot is left out, and tried again next time.
pub async fn converge(cloud: Cloud, wanted: Vec<Guest>) -> Result<BTreeMap<String, Ipv4Addr>> {
    tokio::task::spawn_blocking(move || {
        for (id, machine) in machines(cloud)? {
            if wanted.iter().all(|guest| guest.id != id) {
                tracing::info!(id, "destroying");
                machine.destroy()?;
            }
        }
        let present = machines(cloud)?;
        for guest in wanted.iter().filter(|guest| !present.contains_key(&guest.id)) {
            tracing::info!(id = guest.id, "booting");
            if let Err(error) = boot(cloud, guest) {
                tracing::warn!(id = guest.id, "{error:#}");
            }
        }
        Ok(machines(cloud)?.into_iter().map(|(id, machine)| (id, machine.address())).collect())
    })
    .await?
}

/// The cloud's machines, by their guests' ids.
pub fn machines(cloud: Cloud) -> Result<BTreeMap<String, Machine>> {
    let own = |machine: Machine| {
        let (id, owner) = machine.id().rsplit_once('_')?;
        (owner == cloud.name()).then(|| (id.to_owned(), machine.clone()))
    };
    Ok(Machine::all()?.into_iter().filter_map(own).collect())
}

fn boot(cloud: Cloud, guest: &Guest) -> Result<()> {
    let id = format!("{}_{}", guest.id, cloud.name());
    let machine = Machine::create(&id, guest.image, &guest.user_data, guest.address)?;
    machine.power_on().or_else(|error| machine.destroy().and(Err(error)))
}
