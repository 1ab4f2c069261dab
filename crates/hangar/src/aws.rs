//! The admin's settings for clusters that name an IAM role and no Secret.

use std::{fs, path::PathBuf};

use clap::Args;
use hangar_cloud_aws::{AllowedRole, Delegation, Identity, Keys};

#[derive(Args)]
pub(crate) struct AwsFlags {
    /// A role that a namespace's clusters may have Hangar assume. Its name may end in `*`.
    #[arg(long = "aws-allowed-role", value_name = "NAMESPACE=ARN")]
    allowed_roles: Vec<AllowedRole>,
    /// Hangar's own access key. It comes before a web identity.
    #[arg(long, value_name = "ID", env, requires = "aws_secret_access_key")]
    aws_access_key_id: Option<String>,
    /// Give it in the environment, as anyone on the host can read arguments.
    #[arg(long, value_name = "KEY", env, hide_env_values = true, requires = "aws_access_key_id")]
    aws_secret_access_key: Option<String>,
    /// For a temporary access key.
    #[arg(long, value_name = "TOKEN", env, hide_env_values = true)]
    aws_session_token: Option<String>,
    /// A token that IAM trusts, as Hangar's own identity.
    #[arg(long, value_name = "PATH", env)]
    aws_web_identity_token_file: Option<PathBuf>,
    /// A role to assume with that token first. Without one, tenants' roles trust the token.
    #[arg(long, value_name = "ARN", env, requires = "aws_web_identity_token_file")]
    aws_role_arn: Option<String>,
    /// Where roles are used, in place of Amazon's own endpoint. It may hold `{region}`.
    #[arg(long, value_name = "URL", env = "AWS_ENDPOINT_URL_EC2")]
    aws_ec2_endpoint: Option<String>,
    /// Where roles are assumed, likewise.
    #[arg(long, value_name = "URL", env = "AWS_ENDPOINT_URL_STS")]
    aws_sts_endpoint: Option<String>,
    /// The PEM certificates that verify those endpoints.
    #[arg(long, value_name = "PATH", env, value_parser = |path: &str| fs::read_to_string(path))]
    aws_ca_bundle: Option<String>,
}

impl AwsFlags {
    pub(crate) fn delegation(self) -> Delegation {
        // A Secret made from files ends each value with a line break.
        let given = |text: Option<String>| Some(text?.trim().to_owned()).filter(|t| !t.is_empty());
        let session_token = given(self.aws_session_token);
        let role = given(self.aws_role_arn);
        let keys = given(self.aws_access_key_id).zip(given(self.aws_secret_access_key));
        let keys = keys.map(|(id, secret)| Identity::Keys(Keys { id, secret, session_token }));
        let token = self.aws_web_identity_token_file.map(|file| Identity::WebToken { file, role });
        Delegation {
            identity: keys.or(token),
            allowed_roles: self.allowed_roles,
            ec2_endpoint: given(self.aws_ec2_endpoint),
            sts_endpoint: given(self.aws_sts_endpoint),
            ca_bundle: self.aws_ca_bundle,
        }
    }
}
