use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use hangar_cloud_aws::{Keys, infra};
use hangar_crds::common::Arch;
use serde_json::{Value, json};

use crate::{
    aws::{Login, infra::Network, keys_in_file},
    create::draft::Draft,
    files,
};

#[derive(Args)]
#[group(skip)]
pub(crate) struct Cluster {
    /// Who can reach the API. Anything but Public is refused.
    #[arg(long, value_name = "ACCESS")]
    endpoint_access: Option<String>,
    /// A KMS key for etcd's Secrets, which is refused.
    #[arg(long, value_name = "ARN")]
    kms_key_arn: Option<String>,
    /// The issuer in service account tokens.
    #[arg(long, value_name = "URL")]
    oidc_issuer_url: Option<String>,
    /// The key that signs them.
    #[arg(long, value_name = "FILE")]
    sa_token_issuer_private_key_path: Option<PathBuf>,
    #[command(flatten)]
    pool: Pool,
    #[command(flatten)]
    pub(crate) network: Network,
    #[command(flatten)]
    pub(crate) login: Login,
}

#[derive(Args)]
#[group(skip)]
pub(crate) struct Pool {
    /// The instance type [default: m5.large, or m6g.large with --arch arm64]
    #[arg(long, value_name = "TYPE")]
    instance_type: Option<String>,
    /// A subnet of your own. Without one, those that hcp made for the cluster.
    #[arg(long, value_name = "ID")]
    subnet_id: Option<String>,
    /// Security groups to attach beside the cluster's own.
    #[arg(long, value_delimiter = ',', value_name = "ID")]
    securitygroup_id: Vec<String>,
    /// The instances' IAM instance profile.
    #[arg(long, value_name = "NAME")]
    instance_profile: Option<String>,
    /// The type of each instance's disk.
    #[arg(long, default_value = "gp3", value_name = "TYPE")]
    root_volume_type: String,
    /// Its size.
    #[arg(long, default_value = "120", value_name = "GIB")]
    root_volume_size: u32,
    /// Its provisioned operations per second.
    #[arg(long, value_name = "N")]
    root_volume_iops: Option<u32>,
    /// The KMS key that encrypts it.
    #[arg(long, value_name = "KEY")]
    root_volume_kms_key: Option<String>,
}

impl Cluster {
    pub(super) fn describe(
        &self,
        draft: &mut Draft,
        infra_id: Option<&str>,
        arch: Option<Arch>,
    ) -> Result<()> {
        // An ID that is given may name a VPC that exists, with a range of its own.
        if infra_id.is_none() && self.pool.subnet_id.is_none() {
            let range = json!([{ "cidr": self.network.layout().range }]);
            draft.set_spec(json!({ "networking": { "machineNetwork": range } }));
        }
        let infra_id = infra_id.map_or_else(|| draft.id.control_plane_namespace(), String::from);
        draft.infra_id = self.pool.subnet_id.is_none().then_some(infra_id);
        draft.add_pool(self.pool.block(draft.infra_id.as_deref(), arch)?);

        let signing_key = self.sa_token_issuer_private_key_path.as_deref().map(files::text);
        let signing_key =
            signing_key.transpose()?.map(|pem| draft.secret("sa-signing-key", [("key", pem)]));
        let kms = |arn| json!({ "type": "kms", "kms": { "aws": { "activeKey": { "arn": arn } } } });
        draft.set_spec(json!({
            "platform": { "aws": {
                "region": self.login.region(),
                "endpointAccess": self.endpoint_access,
                "resourceTags": self.network.layout().tags,
            } },
            "secretEncryption": self.kms_key_arn.as_ref().map(kms),
            "issuerURL": self.oidc_issuer_url,
            "serviceAccountSigningKey": signing_key,
        }));
        let account = self.account(draft)?;
        draft.set_spec(json!({ "platform": { "aws": account } }));
        Ok(())
    }

    /// A key in the environment is the user's own, and is never copied into a cluster.
    fn account(&self, draft: &mut Draft) -> Result<Value> {
        let Login { role_arn, secret_creds, aws_creds, endpoint_url, ca_bundle, .. } = &self.login;
        let secret = match (role_arn, secret_creds, aws_creds) {
            (Some(role), ..) => {
                return Ok(json!({ "rolesRef": { "nodePoolManagementARN": role } }));
            }
            (_, Some(name), _) => json!({ "name": name }),
            (.., Some(path)) => {
                let Keys { id, secret, session_token } = keys_in_file(path)?;
                let token = session_token.map(|token| ("aws_session_token", token));
                let keys = [("aws_access_key_id", id), ("aws_secret_access_key", secret)];
                draft.secret("credentials", keys.into_iter().chain(token))
            }
            _ => draft.credentials(Err(anyhow!(
                "the cluster has no AWS credentials: give --aws-creds, --secret-creds or --role-arn"
            )))?,
        };
        let endpoints = |url| ["ec2", "sts"].map(|name| json!({ "name": name, "url": url }));
        Ok(json!({
            "credentialsSecret": secret,
            "serviceEndpoints": endpoint_url.as_ref().map(endpoints),
            "trustBundle": draft.trust_bundle_in("cloud-ca", ca_bundle.as_deref())?,
        }))
    }
}

impl Pool {
    pub(super) fn block(&self, infra_id: Option<&str>, arch: Option<Arch>) -> Result<Value> {
        let mut groups: Vec<_> =
            self.securitygroup_id.iter().map(|id| json!({ "id": id })).collect();
        let subnet = match &self.subnet_id {
            Some(id) => json!({ "id": id }),
            None => {
                let id =
                    infra_id.context("hcp did not make this cluster's VPC: give --subnet-id")?;
                groups.push(json!(infra::security_group(id)));
                json!(infra::subnets(id))
            }
        };
        let usual_type = if arch == Some(Arch::Arm64) { "m6g.large" } else { "m5.large" };
        Ok(json!({ "aws": {
            "instanceType": self.instance_type.as_deref().unwrap_or(usual_type),
            "subnet": subnet,
            "securityGroups": groups,
            "instanceProfile": self.instance_profile,
            "rootVolume": {
                "type": self.root_volume_type,
                "size": self.root_volume_size,
                "iops": self.root_volume_iops.filter(|&iops| iops > 0),
                "encryptionKey": self.root_volume_kms_key,
            },
        } }))
    }
}
