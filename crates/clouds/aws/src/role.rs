//! Assumes a tenant's role from Hangar's own identity.

use std::path::Path;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hangar_cloud::{Error, ErrorClass};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    Identity, Keys,
    error::Failure,
    model::{Assumed, Caller, StsResponse},
    query::{Query, RegionClient},
};

const MAX_SESSION_NAME: usize = 64;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Role {
    pub(crate) arn: String,
    /// The tenant's namespace. It is sent as the external ID, so a role can refuse every other
    /// tenant.
    pub(crate) namespace: String,
    pub(crate) identity: Identity,
}

pub(crate) struct TemporaryKeys {
    pub(crate) keys: Keys,
    pub(crate) expires: Timestamp,
}

impl Role {
    pub(crate) async fn assume(&self, client: &RegionClient) -> Result<TemporaryKeys, Error> {
        match &self.identity {
            Identity::Keys(own) => self.by_keys(client, own).await,
            Identity::WebToken { file, role: None } => self.by_token(client, file, &self.arn).await,
            Identity::WebToken { file, role: Some(own) } => {
                self.by_keys(client, &self.by_token(client, file, own).await?.keys).await
            }
        }
    }

    async fn by_keys(&self, client: &RegionClient, own: &Keys) -> Result<TemporaryKeys, Error> {
        let query = self.query("AssumeRole", &self.arn).with("ExternalId", self.external_id());
        match request_keys(client, &query, Some(own)).await {
            Err(failure) if failure.is("AccessDenied") => {}
            Err(failure) if failure.is_invalid_keys() => {
                let cause = format!("Hangar's own AWS identity fails: {}", Error::from(failure));
                return Err(Error::new(ErrorClass::Auth, cause));
            }
            outcome => return Ok(outcome?),
        }
        let principal = match &self.identity {
            Identity::WebToken { role: Some(own), .. } => own.clone(),
            _ => {
                let who = Query::sts("GetCallerIdentity");
                let (caller, _) = client.exchange::<StsResponse<Caller>>(&who, Some(own)).await?;
                caller.result.arn
            }
        };
        let statement = json!({
            "Effect": "Allow",
            "Principal": { "AWS": principal },
            "Action": "sts:AssumeRole",
            "Condition": { "StringEquals": { "sts:ExternalId": self.external_id() } },
        });
        Err(untrusted(&self.arn, &format!("allow {principal} sts:AssumeRole on it"), statement))
    }

    async fn by_token(
        &self,
        client: &RegionClient,
        file: &Path,
        arn: &str,
    ) -> Result<TemporaryKeys, Error> {
        let token = tokio::fs::read_to_string(file).await.map_err(|error| {
            let cause = format!("Hangar cannot read its web identity token {}", file.display());
            Error::new(ErrorClass::Auth, format!("{cause}: {error}: have an admin mount it"))
        })?;
        let token = token.trim();
        let query = self.query("AssumeRoleWithWebIdentity", arn).with("WebIdentityToken", token);
        request_keys(client, &query, None).await.map_err(|failure| {
            let is_untrusted = failure.is("AccessDenied") || failure.is("InvalidIdentityToken");
            match trust_in_token(token, arn).filter(|_| is_untrusted) {
                Some(statement) => {
                    untrusted(arn, "register the token's issuer as an IAM provider", statement)
                }
                None => failure.into(),
            }
        })
    }

    /// The session's name tells tenants apart in CloudTrail.
    fn query(&self, action: &'static str, arn: &str) -> Query {
        let name: String = self.external_id().chars().take(MAX_SESSION_NAME).collect();
        Query::sts(action).with("RoleArn", arn).with("RoleSessionName", name)
    }

    fn external_id(&self) -> String {
        format!("hangar-{}", self.namespace)
    }
}

async fn request_keys(
    client: &RegionClient,
    query: &Query,
    keys: Option<&Keys>,
) -> Result<TemporaryKeys, Failure> {
    let (assumed, _) = client.exchange::<StsResponse<Assumed>>(query, keys).await?;
    let issued = assumed.result.credentials;
    let keys = Keys {
        id: issued.access_key_id,
        secret: issued.secret_access_key,
        session_token: Some(issued.session_token),
    };
    Ok(TemporaryKeys { keys, expires: issued.expiration })
}

/// The statement that admits the token's holder and nobody else.
fn trust_in_token(token: &str, role: &str) -> Option<Value> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    let issuer = claims.get("iss")?.as_str()?.trim_start_matches("https://");
    let (account, _) = role.split_once(":role/")?;
    Some(json!({
        "Effect": "Allow",
        "Principal": { "Federated": format!("{account}:oidc-provider/{issuer}") },
        "Action": "sts:AssumeRoleWithWebIdentity",
        "Condition": { "StringEquals": {
            format!("{issuer}:sub"): claims.get("sub")?,
            format!("{issuer}:aud"): claims.get("aud")?,
        } },
    }))
}

fn untrusted(arn: &str, precondition: &str, statement: Value) -> Error {
    let policy = json!({ "Version": "2012-10-17", "Statement": [statement] });
    let remedy = format!("see that it exists, {precondition}, and give it this trust policy");
    Error::new(
        ErrorClass::Auth,
        format!("AWS does not let Hangar assume {arn}: {remedy}: {policy}"),
    )
}
