//! A machine's bootstrap token.

use hangar_crds::Machine;
use hangar_pki::random;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ObjectMeta};

use crate::{
    Error,
    component::BOOTSTRAP_GROUP,
    manifest::{map, named, secret},
};

/// Lets one machine ask for its first certificate. Its public half follows from the machine's key,
/// so it can be recognised and revoked without the secret half.
pub struct BootstrapToken {
    id: String,
    secret: String,
}

impl BootstrapToken {
    /// Where the hosted cluster keeps tokens.
    pub const NAMESPACE: &str = "kube-system";

    pub fn generate(machine: &Machine) -> Result<Self, Error> {
        Ok(Self { id: id(machine), secret: random::text::<16>()? })
    }

    pub fn from_text(text: &str) -> Option<Self> {
        text.split_once('.').map(|(id, secret)| Self { id: id.into(), secret: secret.into() })
    }

    pub fn to_text(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    /// Whom the API server sees when `machine` uses its token.
    pub fn user(machine: &Machine) -> String {
        format!("system:bootstrap:{}", id(machine))
    }

    pub fn secret_name(machine: &Machine) -> String {
        format!("bootstrap-token-{}", id(machine))
    }

    /// What makes the token valid in the hosted cluster.
    pub fn to_secret(&self, machine: &Machine, expires: Timestamp) -> Secret {
        let fields = map([
            ("description", &format!("Lets the machine {} join.", machine.name_any())),
            ("token-id", &self.id),
            ("token-secret", &self.secret),
            ("expiration", &format!("{expires:.0}")),
            ("usage-bootstrap-authentication", "true"),
            ("auth-extra-groups", BOOTSTRAP_GROUP),
        ]);
        let metadata = ObjectMeta {
            labels: Some(machine.spec.cluster.labels()),
            ..named(Self::NAMESPACE, &Self::secret_name(machine))
        };
        Secret { type_: Some("bootstrap.kubernetes.io/token".into()), ..secret(metadata, fields) }
    }
}

fn id(machine: &Machine) -> String {
    machine.spec.key.chars().take(6).collect()
}
