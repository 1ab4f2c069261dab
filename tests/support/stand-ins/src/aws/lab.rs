//! AWS in the lab: each running instance is a lab machine, at the address that moto gave it.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::Result;
use hangar_lab::{
    NodeImage,
    clouds::{self, Cloud, Inventory, Overlay},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Account, Aws, Instance, REGION, SUBNETS, documented_policy, policy_allowing, trusting,
    xml::text,
};
use crate::{
    hypervisor::{self, Guest},
    lab_socket,
};

const POLL: Duration = Duration::from_millis(500);

/// What an admin needs to have Hangar assume a role in the lab.
#[derive(Serialize, Deserialize)]
pub struct LabRole {
    /// The ARN of the role to assume.
    pub arn: String,
    /// An access key that the role trusts.
    pub key_id: String,
    /// The secret access key that goes with `key_id`.
    pub secret: String,
    /// The URL of the simulated AWS API.
    pub endpoint: String,
    /// The PEM certificate of the CA that verifies `endpoint`.
    pub authority: String,
}

impl LabRole {
    /// The cloud must be running.
    pub fn read() -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(Self::file())?)?)
    }

    async fn publish(Aws { account, front, .. }: &Aws) -> Result<()> {
        let user = account.add_user("operator", &policy_allowing("sts:AssumeRole")).await?;
        let trust = trusting(&format!("arn:aws:iam::{}:user/{}", account.id, user.name));
        let role = Self {
            arn: account.add_role("pools", &trust, &documented_policy()?).await?,
            key_id: user.key_id,
            secret: user.secret,
            endpoint: front.url(),
            authority: front.authority.clone(),
        };
        Ok(fs::write(Self::file(), serde_json::to_vec(&role)?)?)
    }

    fn file() -> PathBuf {
        Cloud::Aws.directory().join("role.json")
    }
}

/// Runs the lab's AWS daemon, until it fails or is stopped.
pub async fn serve_lab() -> Result<()> {
    let aws = Aws::start((clouds::address(), 0).into()).await?;
    let user = aws.account.add_user("hangar", &documented_policy()?).await?;
    LabRole::publish(&aws).await?;
    let object = |kind, name, field: &str, data| json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": name }, field: data });
    let platform = json!({
        "cloudProviderConfig": { "vpc": aws.vpc },
        "serviceEndpoints": aws.endpoints(),
        "trustBundle": { "name": "aws-ca" },
    });
    let overlay = Overlay {
        objects: vec![
            object(
                "Secret",
                "aws-credentials",
                "stringData",
                json!({ "credentials": user.credentials() }),
            ),
            object("ConfigMap", "aws-ca", "data", json!({ "ca-bundle.crt": aws.front.authority })),
        ],
        cluster: json!({ "spec": { "platform": { "aws": platform } } }),
        pool: json!({}),
        zones: SUBNETS.map(|(zone, _)| zone.into()).into(),
    };
    let lab_socket = lab_socket::serve(Cloud::Aws, &overlay, || inventory(&aws.account));
    tokio::try_join!(lab_socket, run_machines(&aws.account)).map(drop)
}

async fn run_machines(account: &Account) -> Result<()> {
    loop {
        let mut guests = Vec::new();
        for Instance { id, xml } in account.instances("*").await? {
            let user_data = account.user_data(&id).await?;
            let is_ignition = user_data.starts_with('{');
            let image = if is_ignition { NodeImage::Ignition } else { NodeImage::CloudInit };
            let address = Some(text(&xml, "privateIpAddress").parse()?);
            guests.push(Guest { id, user_data, image, address });
        }
        if let Err(error) = hypervisor::converge(Cloud::Aws, guests).await {
            tracing::warn!("{error:#}");
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn inventory(account: &Account) -> Result<Inventory> {
    let instances = account.instances("*").await?.into_iter().map(|Instance { id, xml }| {
        let zone = text(&xml, "availabilityZone");
        clouds::Instance {
            provider_id: format!("aws:///{zone}/{id}"),
            region: Some(REGION.into()),
            zone: Some(zone.into()),
            instance_type: Some(text(&xml, "instanceType").into()),
        }
    });
    let (volumes, groups) = (account.volumes("*").await?, account.groups("*").await?);
    let volumes = volumes.iter().map(|xml| text(xml, "volumeId"));
    let others = volumes.chain(groups.iter().map(|xml| text(xml, "groupId"))).map(Into::into);
    Ok(Inventory { instances: instances.collect(), others: others.collect() })
}
