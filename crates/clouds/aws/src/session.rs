//! One login's connections, rate limits and temporary keys, which its clusters share.

use std::time::Duration;

use hangar_cloud::{Egress, Error, ErrorClass, Http, RateLimit, Tls};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    Keys,
    endpoints::Endpoints,
    error::Failure,
    model::Page,
    query::{Query, RegionClient},
    role::{Role, TemporaryKeys},
};

/// A role's keys last an hour. They are renewed this early, so that they outlast an outage of STS.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(15);
/// Ten thousand instances take less.
const MAX_LIST_BYTES: usize = 96 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Login {
    pub(crate) principal: Principal,
    pub(crate) endpoints: Endpoints,
    pub(crate) ca_bundle: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Principal {
    Keys(Keys),
    Role(Role),
}

pub(crate) struct Session {
    client: RegionClient,
    principal: Principal,
    role_keys: Mutex<Option<TemporaryKeys>>,
    reads: RateLimit,
    launches: RateLimit,
    changes: RateLimit,
}

impl Session {
    pub(crate) fn connect(login: &Login, egress: &Egress) -> Result<Self, Error> {
        let tls = Tls { ca_bundle: login.ca_bundle.as_deref(), identity: None };
        Ok(Self {
            client: RegionClient {
                http: Http::new(egress, tls)?,
                endpoints: login.endpoints.clone(),
            },
            principal: login.principal.clone(),
            role_keys: Mutex::default(),
            // The buckets that EC2 gives an account by default.
            reads: RateLimit::new(20, 100),
            launches: RateLimit::new(2, 5),
            changes: RateLimit::new(5, 50),
        })
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, query: &Query) -> Result<T, Failure> {
        self.exchange(query).await.map(|(response, _size)| response)
    }

    /// Reads every page. An empty page need not be the last.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        mut query: Query,
    ) -> Result<Vec<T>, Failure> {
        let mut items = Vec::new();
        let mut bytes = 0;
        let deadline = Instant::now() + LIST_TIMEOUT;
        while bytes < MAX_LIST_BYTES && Instant::now() < deadline {
            let (Page { set, next_token }, size) = self.exchange(&query).await?;
            items.extend(set.items);
            bytes += size;
            match next_token.filter(|token| !token.is_empty()) {
                Some(token) => query = query.with("NextToken", token),
                None => return Ok(items),
            }
        }
        let endless = format!("the answer to {} does not end: check the endpoint", query.action);
        Err(Error::transient(endless).into())
    }

    async fn exchange<T: DeserializeOwned>(&self, query: &Query) -> Result<(T, usize), Failure> {
        let limit = match query.action {
            "RunInstances" => &self.launches,
            action if action.starts_with("Describe") => &self.reads,
            _ => &self.changes,
        };
        limit.wait().await;
        let role = match &self.principal {
            Principal::Keys(keys) => return self.client.exchange(query, Some(keys)).await,
            Principal::Role(role) => role,
        };
        let keys = self.role_keys(role).await?;
        match self.client.exchange(query, Some(&keys)).await {
            Err(failure) if failure.is_invalid_keys() => {}
            outcome => return outcome,
        }
        // The session ended early. Another call may have replaced it already.
        self.role_keys.lock().await.take_if(|cached| cached.keys == keys);
        self.client.exchange(query, Some(&self.role_keys(role).await?)).await
    }

    async fn role_keys(&self, role: &Role) -> Result<Keys, Error> {
        let mut cached = self.role_keys.lock().await;
        let valid_for = |margin| {
            let is_valid =
                |keys: &&TemporaryKeys| keys.expires.duration_since(Timestamp::now()) > margin;
            cached.as_ref().filter(is_valid).map(|cached| cached.keys.clone())
        };
        if let Some(keys) = valid_for(RENEWAL_MARGIN) {
            return Ok(keys);
        }
        match role.assume(&self.client).await {
            Ok(new) => Ok(cached.insert(new).keys.clone()),
            Err(error) if matches!(error.class, ErrorClass::Throttled | ErrorClass::Transient) => {
                valid_for(SignedDuration::ZERO).ok_or(error)
            }
            Err(error) => Err(error),
        }
    }
}
