//! Makes a machine's port and server, once.
//!
//! Nova has no guard against a repeated request, so the port keeps track: its description says when
//! a server was last requested, and Nova notes on it which server took it.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_cloud::{Creation, Error, ErrorClass, check_user_data_size};
use hangar_crds::{Machine, release::UserDataFormat};
use jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    Project, dialect, ignition,
    image::Readiness,
    marks::provider_id,
    openstack::{
        neutron::Port,
        nova::{self, Attachment, NewServer},
    },
    settings,
};

/// How long a request whose answer was lost may take to show as a server.
pub(crate) const CREATE_LAG: Duration = Duration::from_secs(15);
const REQUESTED_AT: &str = "Hangar asked for a server at ";

impl Project {
    pub(crate) async fn launch(
        &self,
        machine: &Machine,
        user_data: &str,
    ) -> Result<Creation, Error> {
        let spec = &machine.spec;
        let client = self.client();
        let pool = settings(machine)?;
        let name = self.marks.name(&spec.key);
        let inline = match spec.template.user_data {
            UserDataFormat::CloudInit => Some(encoded(user_data)?),
            UserDataFormat::Ignition => None,
        };

        let port = client.ports(Some(&name)).await?.into_iter().min_by(|a, b| a.id.cmp(&b.id));
        if let Some(server) = self.launched(&spec.key, port.as_ref()).await? {
            return Ok(Creation::Finished { provider_id: provider_id(&server) });
        }
        if port.as_ref().is_some_and(|port| may_be_creating(port, Timestamp::now())) {
            let what = "the virtual machine that PowerVC may have accepted".into();
            return Ok(Creation::WaitingFor { what, provider_state: None });
        }

        let flavor = dialect::compute_template(client, &pool.compute_template).await?;
        let image = match self.images.find(&spec.template).await? {
            Readiness::Ready(id) => id,
            Readiness::WaitingFor(what) => {
                return Ok(Creation::WaitingFor { what, provider_state: None });
            }
        };
        let port = match port {
            Some(port) => port,
            None => client.create_port(dialect::port(&name, &self.subnet().await?)).await?,
        };
        let user_data = match inline {
            Some(inline) => inline,
            None => encoded(&ignition::store(client, &name, user_data).await?)?,
        };
        let server = NewServer {
            name: &machine.name_any(),
            image: &image,
            flavor: &flavor.id,
            networks: [Attachment { port: &port.id }],
            availability_zone: spec.failure_domain.as_deref(),
            user_data: &user_data,
            config_drive: dialect::CONFIG_DRIVE,
            metadata: self.marks.metadata(&spec.key, &pool.compute_template),
            tags: vec![self.marks.prefix(), name],
        };
        let server = self.request_server(server, &port).await?;
        Ok(Creation::Finished { provider_id: provider_id(&server) })
    }

    /// The id of the server that an earlier call made.
    async fn launched(&self, key: &str, port: Option<&Port>) -> Result<Option<String>, Error> {
        if let Some(holder) = port.map(|port| &port.device_id).filter(|id| !id.is_empty())
            && let Some(server) = self.client().server(holder).await?
            && self.marks.key_of(&server) == Some(key)
        {
            return Ok(Some(server.id));
        }
        Ok(self.servers_of(key).await?.pop().map(|server| server.id))
    }

    async fn request_server(&self, server: NewServer<'_>, port: &Port) -> Result<String, Error> {
        let client = self.client();
        let stamp = || format!("{REQUESTED_AT}{:.0}", Timestamp::now());
        client.describe_port(&port.id, &stamp()).await?;
        let outcome = client.create_server(server).await.map_err(Error::from);
        if let Err(error) = &outcome {
            // After a refusal no server exists, so the timestamp is cleared. After an unknown
            // outcome one may still appear, so the wait starts now. If this update fails, the first
            // timestamp stays.
            let note = if error.class == ErrorClass::Transient { stamp() } else { String::new() };
            client.describe_port(&port.id, &note).await.ok();
        }
        outcome
    }
}

fn may_be_creating(port: &Port, now: Timestamp) -> bool {
    let asked = port.description.as_deref().and_then(|note| note.strip_prefix(REQUESTED_AT));
    let asked = asked.and_then(|time| time.parse().ok());
    asked.is_some_and(|asked| now.duration_since(asked).unsigned_abs() < CREATE_LAG)
}

fn encoded(user_data: &str) -> Result<String, Error> {
    let encoded = BASE64_STANDARD.encode(user_data);
    check_user_data_size(encoded.len(), nova::MAX_USER_DATA, "PowerVC, in base64,")?;
    Ok(encoded)
}
