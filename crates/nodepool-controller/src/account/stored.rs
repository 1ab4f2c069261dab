//! The format of the Secret `cloud-account`.

use hangar_cloud::Account;
use hangar_crds::names::{CLOUD_ACCOUNT, FINALIZER};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;

const KEY: &str = "account.json";

/// The copy of a cluster's cloud settings and credentials that Hangar works from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredAccount {
    pub(super) account: Account,
    /// Where the credentials led when they were stored.
    pub(super) identity: String,
}

impl StoredAccount {
    pub(super) fn from_secret(secret: &Secret) -> Option<Self> {
        serde_json::from_slice(&secret.data.as_ref()?.get(KEY)?.0).ok()
    }

    /// It is created with its finalizer, so that no cloud resource can outlive it.
    pub(super) fn to_secret(&self) -> Secret {
        let metadata = ObjectMeta {
            name: Some(CLOUD_ACCOUNT.into()),
            labels: Some(self.account.cluster.labels()),
            finalizers: Some(vec![FINALIZER.into()]),
            ..ObjectMeta::default()
        };
        let data = [(KEY.into(), ByteString(json!(self).to_string().into()))];
        Secret { metadata, data: Some(data.into()), ..Secret::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If this fails, an upgraded Hangar could not delete the machines of an earlier one.
    #[test]
    fn an_account_that_was_stored_can_always_be_read() {
        let account = json!({
            "cluster": { "namespace": "clusters", "name": "one" },
            "mark": "m",
            "platform": { "type": "AWS", "aws": { "region": "eu-west-1" } },
            "secret": { "credentials": "text" },
            "trustBundle": "pem",
        });
        let text = json!({ "account": account, "identity": "here" }).to_string();
        let data = Some([("account.json".into(), ByteString(text.into()))].into());
        let stored = StoredAccount::from_secret(&Secret { data, ..Secret::default() }).unwrap();
        assert_eq!(stored.account.trust_bundle.as_deref(), Some("pem"));
        assert!(StoredAccount::from_secret(&stored.to_secret()) == Some(stored));
    }
}
