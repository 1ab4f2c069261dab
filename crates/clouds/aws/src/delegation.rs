//! Lets clusters without a credentials Secret use an IAM role, which Hangar assumes with its own
//! identity.

use std::{path::PathBuf, str::FromStr};

use hangar_cloud::Error;
use hangar_crds::{common::LocalRef, platform::aws::Cluster};

use crate::{
    Keys,
    endpoints::{Endpoints, Service},
    role::Role,
    session::{Login, Principal},
};

const FIELD: &str = "spec.platform.aws.rolesRef.nodePoolManagementARN";

/// The admin's settings for assuming tenants' roles, from the chart value `clouds.aws`.
#[derive(Clone, Default)]
pub struct Delegation {
    /// Hangar's own credentials. Without any, no role can be assumed.
    pub identity: Option<Identity>,
    /// The roles that each namespace may use. All others are refused.
    pub allowed_roles: Vec<AllowedRole>,
    /// Replaces Amazon's EC2 endpoint. It may hold `{region}`.
    pub ec2_endpoint: Option<String>,
    /// Replaces Amazon's STS endpoint. It may hold `{region}`.
    pub sts_endpoint: Option<String>,
    /// The PEM certificates that verify both. Without any, the system's roots.
    pub ca_bundle: Option<String>,
}

/// Hangar's own AWS credentials.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Identity {
    /// An access key.
    Keys(Keys),
    /// A projected ServiceAccount token, for `AssumeRoleWithWebIdentity`.
    WebToken {
        /// The token's path. It is read for each use, because the kubelet replaces it.
        file: PathBuf,
        /// A role of Hangar's own, from which it assumes tenants' roles. Without one, their roles
        /// trust the token itself.
        role: Option<String>,
    },
}

/// `NAMESPACE=ARN`. After its account, the ARN may end in `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedRole {
    namespace: String,
    arn: String,
}

impl FromStr for AllowedRole {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (namespace, arn) = text.split_once('=').unwrap_or_default();
        let is_literal = |text: &str| !text.is_empty() && !text.contains('*');
        let stem = arn.strip_suffix('*').unwrap_or(arn);
        if !(is_literal(namespace) && is_literal(stem) && partition_of_role(stem).is_some()) {
            return Err("write NAMESPACE=arn:aws:iam::ACCOUNT:role/NAME, with a * only at the end");
        }
        Ok(Self { namespace: namespace.into(), arn: arn.into() })
    }
}

impl AllowedRole {
    fn covers(&self, namespace: &str, arn: &str) -> bool {
        self.namespace == namespace
            && self.arn.strip_suffix('*').map_or(self.arn == arn, |stem| arn.starts_with(stem))
    }
}

impl Delegation {
    /// Returns the login for a cluster's role. The tenant has no say in its endpoints or CAs,
    /// because Hangar's own identity is sent there.
    pub(crate) fn login(&self, namespace: &str, cluster: &Cluster) -> Result<Login, Error> {
        let arn = cluster.roles_ref.as_ref().and_then(|roles| roles.node_pool_management.as_ref());
        let Some(arn) = arn.filter(|arn| !arn.is_empty()) else {
            return Err(Error::invalid(format!(
                "the cluster has no credentials: set spec.platform.aws.credentialsSecret or {FIELD}"
            )));
        };
        if !self.allowed_roles.iter().any(|allowed| allowed.covers(namespace, arn)) {
            return Err(Error::invalid(format!(
                "{FIELD}: clusters in the namespace {namespace} may not use {arn}: have an admin \
                 add it to the chart value clouds.aws.allowedRoles, or set credentialsSecret"
            )));
        }
        let Some(identity) = self.identity.clone() else {
            return Err(Error::invalid(format!(
                "{FIELD}: Hangar has no AWS identity to assume it from: have an admin give it an \
                 access key or a web identity, or set credentialsSecret"
            )));
        };
        let endpoints = self.endpoints(cluster)?;
        // Another partition is run by someone else, who must not see Hangar's token.
        if partition_of_role(arn) != Some(endpoints.partition()) {
            return Err(Error::invalid(format!(
                "{FIELD}: {arn} is not in the partition of {}: correct one of them",
                cluster.region
            )));
        }
        let role = Role { arn: arn.clone(), namespace: namespace.into(), identity };
        let ca_bundle = self.ca_bundle.clone();
        Ok(Login { principal: Principal::Role(role), endpoints, ca_bundle })
    }

    fn endpoints(&self, cluster: &Cluster) -> Result<Endpoints, Error> {
        let own = Endpoints::new(&cluster.region, |service| match service {
            Service::Ec2 => self.ec2_endpoint.as_deref(),
            Service::Sts => self.sts_endpoint.as_deref(),
        })?;
        let wanted = Endpoints::of_tenant(cluster)?;
        let differs = |service: Service| {
            service.chosen_in(cluster).is_some() && wanted.url(service) != own.url(service)
        };
        let field = if differs(Service::Ec2) || differs(Service::Sts) {
            "serviceEndpoints"
        } else if LocalRef::name_in(&cluster.trust_bundle).is_some() {
            "trustBundle"
        } else {
            return Ok(own);
        };
        Err(Error::invalid(format!(
            "spec.platform.aws.{field}: a role is used only at the endpoints that an admin names \
             in the chart value clouds.aws: remove this, or set credentialsSecret"
        )))
    }
}

fn partition_of_role(arn: &str) -> Option<&str> {
    let (partition, rest) = arn.strip_prefix("arn:")?.split_once(":iam::")?;
    let (account, _) = rest.split_once(":role/")?;
    (account.len() == 12 && account.bytes().all(|b| b.is_ascii_digit())).then_some(partition)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROLE: &str = "arn:aws:iam::123456789012:role/";

    #[test]
    fn a_role_is_allowed_by_its_name_or_its_start_in_one_namespace() {
        let covers = |allowed: &str, namespace, name: &str| {
            let allowed: AllowedRole = format!("team={ROLE}{allowed}").parse().unwrap();
            allowed.covers(namespace, &format!("{ROLE}{name}"))
        };
        assert!(covers("a", "team", "a") && covers("a-*", "team", "a-b"));
        assert!(!covers("a", "team", "ab") && !covers("a-*", "team", "b"));
        assert!(!covers("*", "other", "a"));
    }

    #[test]
    fn no_entry_can_allow_every_account_or_namespace() {
        let unbound = format!("{ROLE}a");
        let everywhere = format!("*={ROLE}a");
        for text in ["team=*", "team=arn:aws:iam::*:role/a", "team=", &unbound, &everywhere] {
            assert!(text.parse::<AllowedRole>().is_err(), "{text}");
        }
    }
}
