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

    /// A token for `machine`, with a new random secret.
    pub fn generate(machine: &Machine) -> Result<Self, Error> {
        Ok(Self { id: id(machine), secret: random::text::<16>()? })
    }

    /// The inverse of [`Self::to_text`]. None if `text` has no dot.
    pub fn from_text(text: &str) -> Option<Self> {
        text.split_once('.').map(|(id, secret)| Self { id: id.into(), secret: secret.into() })
    }

    /// The token as a kubelet presents it: `<id>.<secret>`.
    pub fn to_text(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    /// The user as which `machine` authenticates with its token.
    pub fn user(machine: &Machine) -> String {
        format!("system:bootstrap:{}", id(machine))
    }

    /// The name of the token's Secret in the hosted cluster.
    pub fn secret_name(machine: &Machine) -> String {
        format!("bootstrap-token-{}", id(machine))
    }

    /// The Secret that makes the token valid in the hosted cluster, until it `expires`.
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
