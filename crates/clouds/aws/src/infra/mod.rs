//! A VPC for workers, as `hcp create infra aws` makes it and `hcp destroy infra aws` removes it.
//!
//! Each part is tagged as it is made, and looked up by those tags before it is made. So both
//! directions can be repeated, from wherever they were interrupted.

mod create;
mod destroy;
mod resources;

use std::time::Duration;

use hangar_cloud::{Egress, Error, ErrorClass};
use hangar_crds::platform::aws::{Filter, ResourceRef};
use tokio::time::{Instant, sleep};

pub use self::create::{CreatedInfra, Layout, Zone};
use self::resources::{Resource, ResourceKind};
use crate::{
    Identity, Keys,
    endpoints::Endpoints,
    error::Failure,
    model::EmptyResponse,
    query::Query,
    role::Role,
    session::{Login, Principal, Session},
};

const ID_TAG: &str = "hangar.dev/infra-id";
const PART_TAG: &str = "hangar.dev/infra-part";
/// The [`PART_TAG`] of the workers' security group and, followed by `/<zone>`, of their subnets.
const WORKERS: &str = "workers";
/// A NAT gateway takes minutes to be created or deleted.
const WAIT_TIMEOUT: Duration = Duration::from_mins(10);
/// How long EC2 may deny knowing what it has just made, or still count what it has just removed.
const LAG: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// The region and credentials that `hcp` was given.
pub struct Access {
    /// Such as `eu-west-1`.
    pub region: String,
    /// The user's access key.
    pub keys: Keys,
    /// A role to assume with the keys, and the namespace that its external ID is made from.
    pub role: Option<(String, String)>,
    /// Replaces Amazon's own, for EC2 and STS.
    pub endpoint: Option<String>,
    /// A PEM CA bundle that verifies the endpoint. Without one, the system's roots do.
    pub ca_bundle: Option<String>,
}

/// A client for the VPC with one infrastructure ID.
pub struct Infra {
    session: Session,
    id: String,
    /// Called with a line of text for each resource that is created or deleted.
    report: fn(&str),
}

/// Finds the workers' subnets, whether or not they exist yet.
pub fn subnets(id: &str) -> ResourceRef {
    by_tags(id, format!("{WORKERS}/*"))
}

/// Finds the workers' security group, whether or not it exists yet.
pub fn security_group(id: &str) -> ResourceRef {
    by_tags(id, WORKERS.into())
}

fn by_tags(id: &str, part: String) -> ResourceRef {
    let filter = |(key, value)| Filter { name: format!("tag:{key}"), values: vec![value] };
    ResourceRef { id: None, filters: [(ID_TAG, id.into()), (PART_TAG, part)].map(filter).into() }
}

impl Infra {
    /// Checks the ID and makes the client. It connects to nothing yet.
    pub fn new(id: &str, access: Access, egress: &Egress, report: fn(&str)) -> Result<Self, Error> {
        // A filter reads `*` and `?` as wildcards.
        if id.is_empty() || !id.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
            let remedy = "use letters, digits and dashes";
            return Err(Error::invalid(format!("{id:?} cannot be an infrastructure ID: {remedy}")));
        }
        let Access { region, keys, role, endpoint, ca_bundle } = access;
        let principal = match role {
            Some((arn, namespace)) => {
                Principal::Role(Role { arn, namespace, identity: Identity::Keys(keys) })
            }
            None => Principal::Keys(keys),
        };
        let endpoints = Endpoints::new(&region, |_| endpoint.as_deref())?;
        let session = Session::connect(&Login { principal, endpoints, ca_bundle }, egress)?;
        Ok(Self { session, id: id.into(), report })
    }

    /// Lists its resources of one kind, without those that are deleted or failed but still listed.
    async fn list(&self, kind: ResourceKind) -> Result<Vec<Resource>, Error> {
        let mut parts = self.describe(Query::ec2(kind.describe).tagged(ID_TAG, &self.id)).await?;
        parts.retain(|part| part.tag(ID_TAG) == Some(&self.id) && !part.has_ended());
        Ok(parts)
    }

    async fn describe(&self, query: Query) -> Result<Vec<Resource>, Error> {
        with_retries(|_| false, || self.session.list(query.clone())).await.map_err(Error::from)
    }

    async fn change(
        &self,
        query: Query,
        is_retryable: fn(&Failure) -> bool,
    ) -> Result<(), Failure> {
        with_retries(is_retryable, || self.session.call(&query)).await.map(|EmptyResponse {}| ())
    }
}

/// Repeats only a call that was refused. One whose answer was lost may have taken effect.
async fn with_retries<T, F: Future<Output = Result<T, Failure>>>(
    is_retryable: fn(&Failure) -> bool,
    call: impl Fn() -> F,
) -> Result<T, Failure> {
    let deadline = Instant::now() + LAG;
    loop {
        let failure = match call().await {
            Err(failure) if Instant::now() < deadline => failure,
            outcome => return outcome,
        };
        if !is_retryable(&failure) && failure.class() != ErrorClass::Throttled {
            return Err(failure);
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn wait_for<T>(
    what: &str,
    look: impl AsyncFn() -> Result<Option<T>, Error>,
) -> Result<T, Error> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(found) = look().await? {
            return Ok(found);
        }
        sleep(POLL_INTERVAL).await;
    }
    Err(Error::transient(format!("waited in vain for {what}: run the command again")))
}
