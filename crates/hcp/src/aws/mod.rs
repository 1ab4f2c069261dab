//! How hcp itself reaches AWS.

pub(crate) mod infra;

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use hangar_cloud_aws::{
    Keys,
    infra::{Access, Infra},
};
use hangar_crds::{HostedCluster, platform::aws::Cluster};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};

use crate::{
    egress, files, json,
    management::{Management, Target},
    output,
};

const DEFAULT_REGION: &str = "us-east-1";

#[derive(Args)]
#[command(next_help_heading = "AWS account")]
pub(crate) struct Login {
    /// The region [default: us-east-1]
    #[arg(long)]
    region: Option<String>,
    /// A shared credentials file, such as ~/.aws/credentials.
    #[arg(long, value_name = "FILE", group = "keys")]
    pub(crate) aws_creds: Option<PathBuf>,
    /// A Secret in the cluster's namespace that holds an access key.
    #[arg(long, value_name = "SECRET", group = "keys")]
    pub(crate) secret_creds: Option<String>,
    /// What `aws sts get-session-token` printed.
    #[arg(long, value_name = "FILE", group = "keys", requires = "role_arn")]
    sts_creds: Option<PathBuf>,
    /// A role for hcp to assume. A new cluster then names it too, in place of a key.
    #[arg(long, value_name = "ARN")]
    pub(crate) role_arn: Option<String>,
    /// Replaces Amazon's own endpoints for EC2 and STS.
    #[arg(long, env = "AWS_ENDPOINT_URL", hide_env_values = true, value_name = "URL")]
    pub(crate) endpoint_url: Option<String>,
    /// The CA certificates that verify the endpoints.
    #[arg(long, env = "AWS_CA_BUNDLE", hide_env_values = true, value_name = "FILE")]
    pub(crate) ca_bundle: Option<PathBuf>,
}

impl Login {
    pub(crate) fn region(&self) -> &str {
        self.region.as_deref().unwrap_or(DEFAULT_REGION)
    }

    pub(crate) async fn open(&self, target: &Target, id: &str) -> Result<Infra> {
        open(id, self.access(target, self.region()).await?)
    }

    /// Connects to the cluster's own region, with the cluster's own credentials unless the flags
    /// name others.
    pub(crate) async fn open_for(
        &self,
        target: &Target,
        cluster: &HostedCluster,
        id: &str,
    ) -> Result<Infra> {
        let platform = &cluster.spec.platform;
        let Some(Cluster { region, service_endpoints, .. }) = platform.aws.as_deref() else {
            return self.open(target, id).await;
        };
        let is_named =
            self.aws_creds.is_some() || self.secret_creds.is_some() || self.role_arn.is_some();
        let Some(secret) = platform.credentials_secret().filter(|_| !is_named) else {
            return open(id, self.access(target, region).await?);
        };
        let management = target.connect().await?;
        let namespace = target.namespace();
        let bundle = match platform.trust_bundle() {
            Some(name) => management.existing::<ConfigMap>(namespace, name).await?.data,
            None => None,
        };
        let endpoint = service_endpoints.iter().find(|endpoint| endpoint.name == "ec2");
        let access = Access {
            region: region.clone(),
            keys: keys_in_secret(&management, namespace, secret).await?,
            role: None,
            endpoint: endpoint.map(|endpoint| endpoint.url.clone()),
            ca_bundle: bundle.and_then(|mut data| data.remove("ca-bundle.crt")),
        };
        open(id, access)
    }

    async fn access(&self, target: &Target, region: &str) -> Result<Access> {
        let keys = match (&self.aws_creds, &self.secret_creds, &self.sts_creds) {
            (Some(path), ..) => keys_in_file(path)?,
            (_, Some(name), _) => {
                keys_in_secret(&target.connect().await?, target.namespace(), name).await?
            }
            (.., Some(path)) => session_in_file(path)?,
            _ => keys_in_environment()?,
        };
        Ok(Access {
            region: region.into(),
            keys,
            role: self.role_arn.clone().map(|arn| (arn, target.namespace().into())),
            endpoint: self.endpoint_url.clone(),
            ca_bundle: self.ca_bundle.as_deref().map(files::text).transpose()?,
        })
    }
}

fn open(id: &str, access: Access) -> Result<Infra> {
    Ok(Infra::new(id, access, &egress::from_environment(), |step| output::progress(step))?)
}

pub(crate) fn keys_in_file(path: &Path) -> Result<Keys> {
    Keys::from_file(&files::text(path)?).map_err(|problem| anyhow!("{} {problem}", path.display()))
}

fn session_in_file(path: &Path) -> Result<Keys> {
    let answer = files::document(path)?.value;
    let [id, secret, token] = ["AccessKeyId", "SecretAccessKey", "SessionToken"]
        .map(|name| json::text(&answer, &format!("/Credentials/{name}")).to_owned());
    ensure!(
        [&id, &secret, &token].iter().all(|part| !part.is_empty()),
        "{} holds no session: save what `aws sts get-session-token --output json` prints",
        path.display()
    );
    Ok(Keys { id, secret, session_token: Some(token) })
}

async fn keys_in_secret(management: &Management, namespace: &str, name: &str) -> Result<Keys> {
    let data = management.existing::<Secret>(namespace, name).await?.data.unwrap_or_default();
    let texts = data.into_iter().map(|(key, bytes)| (key, files::decode(&bytes.0)));
    Keys::from_secret(name, &texts.collect::<BTreeMap<_, _>>()).map_err(anyhow::Error::msg)
}

fn keys_in_environment() -> Result<Keys> {
    let variable = |name| env::var(name).ok().filter(|value: &String| !value.is_empty());
    let (id, secret) =
        variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")).context(
            "hcp has no AWS credentials: give --aws-creds, --secret-creds or --sts-creds, or set \
         AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        )?;
    Ok(Keys { id, secret, session_token: variable("AWS_SESSION_TOKEN") })
}
