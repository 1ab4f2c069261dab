//! How a cluster's things are named and found. Nova allows no `/` in a tag or a metadata key.

use std::collections::BTreeMap;

use hangar_cloud::{Instance, Topology};

use crate::{dialect, openstack::nova::Server};

const MARK: &str = "hangar-mark";
const KEY: &str = "hangar-machine-key";
const COMPUTE_TEMPLATE: &str = "hangar-compute-template";
const PROVIDER_ID: &str = "openstack:///";

pub(crate) struct Marks {
    pub cluster_mark: String,
}

impl Marks {
    /// The tag on all of the cluster's servers, and the start of every [`Marks::name`].
    pub(crate) fn prefix(&self) -> String {
        format!("hangar-{}-", self.cluster_mark)
    }

    /// The name of a machine's port and Swift container, and its server's second tag.
    pub(crate) fn name(&self, key: &str) -> String {
        self.prefix() + key
    }

    /// The metadata that says whose a server is. Tags only narrow a list.
    pub(crate) fn metadata<'a>(
        &'a self,
        key: &'a str,
        compute_template: &'a str,
    ) -> BTreeMap<&'a str, &'a str> {
        [(MARK, &*self.cluster_mark), (KEY, key), (COMPUTE_TEMPLATE, compute_template)].into()
    }

    /// The key of the machine, if the server is this cluster's.
    pub(crate) fn key_of<'a>(&self, server: &'a Server) -> Option<&'a str> {
        server.metadata.get(MARK).filter(|mark| **mark == self.cluster_mark)?;
        server.metadata.get(KEY).map(String::as_str)
    }

    pub(crate) fn instance(&self, server: &Server, region: Option<&str>) -> Option<Instance> {
        Some(Instance {
            key: self.key_of(server).filter(|_| !server.is_deleted())?.into(),
            machine_name: server.name.clone(),
            provider_id: provider_id(&server.id),
            state: dialect::state(server),
            addresses: dialect::ADDRESSES,
            topology: Topology {
                region: region.map(Into::into),
                zone: server.zone.clone().filter(|zone| !zone.is_empty()),
                instance_type: server.metadata.get(COMPUTE_TEMPLATE).cloned(),
            },
        })
    }
}

pub(crate) fn provider_id(server: &str) -> String {
    format!("{PROVIDER_ID}{server}")
}

pub(crate) fn server_id(provider_id: &str) -> Option<&str> {
    provider_id.strip_prefix(PROVIDER_ID).filter(|id| !id.is_empty())
}
