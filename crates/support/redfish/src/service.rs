//! Redfish's conventions above HTTP: collections, ETags, tasks, and when to try again.

use std::time::Duration;

use reqwest::{
    Method, StatusCode,
    header::{ETAG, LOCATION, RETRY_AFTER},
};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Credentials, Error, ROOT, Timeouts,
    resource::Resource,
    session::Login,
    transport::{Auth, Request, Response, Transport},
};

pub(crate) const MAX_ATTEMPTS: usize = 3;
const MAX_MEMBERS: usize = 256;
const MAX_PAGES: usize = 16;
/// Refusals that say that nothing was done, and that it may work in a moment.
const BUSY_MESSAGE_IDS: [&str; 4] = [
    "SYS518",
    "InvalidOperationForSystemState",
    "UnableToModifyDuringSystemPOST",
    "ServiceTemporarilyUnavailable",
];

/// One BMC's Redfish service, as one user sees it.
pub(crate) struct Service {
    login: Login,
}

impl Service {
    /// Connects to the service, and returns it with its root resource.
    pub(crate) async fn open(
        transport: Transport,
        credentials: Credentials,
    ) -> Result<(Self, Resource), Error> {
        let response = transport.send(&Request::new(Method::GET, ROOT), Auth::Anonymous).await?;
        if response.status == StatusCode::UNAUTHORIZED {
            let service = Self { login: Login::new(transport, credentials, None) };
            let root = service.get(ROOT).await?;
            return Ok((service, root));
        }
        if response.status.is_server_error() {
            return Err(Error::Refused(response.refusal()));
        }
        let root = resource(response).ok().filter(|root| root.link("/Systems").is_some());
        let root = root.ok_or_else(|| {
            Error::InvalidResponse(format!(
                "{} has no Redfish service at {ROOT}",
                transport.origin()
            ))
        })?;
        let login = Login::new(transport, credentials, root.link("/Links/Sessions"));
        Ok((Self { login }, root))
    }

    pub(crate) fn origin(&self) -> String {
        self.login.transport.origin()
    }

    pub(crate) fn timeouts(&self) -> Timeouts {
        self.login.transport.timeouts
    }

    pub(crate) async fn close(&self) {
        self.login.close().await;
    }

    /// Runs `work` under the timeout of a call. It is boxed, so that callers' futures stay small.
    pub(crate) fn with_timeout<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> impl Future<Output = Result<T, Error>> {
        let limit = self.timeouts().call;
        let work = Box::pin(work);
        async move {
            timeout(limit, work).await.unwrap_or_else(|_| {
                let origin = self.origin();
                Err(Error::Timeout(format!("{origin} did not finish in {limit:?}: check the BMC")))
            })
        }
    }

    pub(crate) async fn get(&self, link: &str) -> Result<Resource, Error> {
        resource(self.send(&Request::new(Method::GET, link)).await?)
    }

    /// Reads a resource while the BMC is at work on it.
    pub(crate) async fn poll(&self, link: &str) -> Result<Resource, Error> {
        resource(self.get_with_retry(link).await?)
    }

    /// The links in a collection, up to a limit. Without a collection, none.
    pub(crate) async fn members(&self, collection: Option<&str>) -> Result<Vec<String>, Error> {
        let mut members = Vec::new();
        let mut next = collection.map(String::from);
        for _ in 0..MAX_PAGES {
            let Some(link) = next.filter(|_| members.len() < MAX_MEMBERS) else { break };
            let page = self.get(&link).await?;
            members.extend(page.links("/Members"));
            next = page.text("/Members@odata.nextLink").map(Into::into);
        }
        members.truncate(MAX_MEMBERS);
        Ok(members)
    }

    /// Sends a write, and waits for its task if it starts one.
    pub(crate) async fn write(&self, request: &Request<'_>) -> Result<(), Error> {
        let response = self.send(request).await?;
        match response.header(LOCATION.as_str()).filter(|_| response.status == StatusCode::ACCEPTED)
        {
            Some(monitor) => self.await_task(monitor).await,
            None => Ok(()),
        }
    }

    /// Changes a resource that was just read. Some BMCs demand its ETag, some only without the
    /// prefix of a weak one, and some refuse every ETag, their own too.
    pub(crate) async fn patch(&self, resource: &Resource, body: &Value) -> Result<(), Error> {
        let etag = resource.etag.as_deref();
        let strong = etag.and_then(|etag| etag.strip_prefix("W/"));
        // A BMC that inserts media on a PATCH may first download it.
        let timeout = body.get("Image").map(|_| self.timeouts().call);
        let plain =
            Request { body: Some(body), timeout, ..Request::new(Method::PATCH, &resource.path) };
        for if_match in [etag, strong].into_iter().filter(Option::is_some) {
            match self.write(&Request { if_match, ..plain.clone() }).await {
                Err(Error::Refused(refusal))
                    if refusal.status == StatusCode::PRECONDITION_FAILED => {}
                outcome => return outcome,
            }
        }
        self.write(&plain).await
    }

    async fn send(&self, request: &Request<'_>) -> Result<Response, Error> {
        let mut attempt = 1;
        loop {
            let response = self.login.send(request).await?;
            if response.status.is_success() {
                return Ok(response);
            }
            let refusal = response.refusal();
            let is_transient = matches!(response.status.as_u16(), 500 | 502..=504);
            let may_repeat = is_transient && request.method == Method::GET
                || BUSY_MESSAGE_IDS.iter().any(|id| refusal.mentions(id));
            if !may_repeat || attempt == MAX_ATTEMPTS {
                return Err(Error::Refused(refusal));
            }
            attempt += 1;
            sleep(self.timeouts().pause).await;
        }
    }

    /// Repeats a GET while the BMC is busy. It gives up before the call's timeout, which would hide
    /// the cause of the failures.
    async fn get_with_retry(&self, link: &str) -> Result<Response, Error> {
        let Timeouts { call, pause, .. } = self.timeouts();
        let start = Instant::now();
        loop {
            match self.send(&Request::new(Method::GET, link)).await {
                Err(error) if error.is_transient() && start.elapsed() < call / 2 => {
                    sleep(pause).await
                }
                outcome => return outcome,
            }
        }
    }

    /// Polls a task monitor until the task ends. Only the call's timeout ends the wait.
    async fn await_task(&self, monitor: &str) -> Result<(), Error> {
        loop {
            let response = self.get_with_retry(monitor).await?;
            let text = |name| response.body.get(name).and_then(Value::as_str);
            match (text("TaskState"), text("TaskStatus")) {
                (Some("Exception" | "Killed" | "Cancelled"), _)
                | (Some("Completed"), Some("Critical")) => {
                    return Err(Error::Refused(response.refusal()));
                }
                (Some("Completed"), _) => return Ok(()),
                (None, _) if response.status != StatusCode::ACCEPTED => return Ok(()),
                _ => {}
            }
            let Timeouts { pause, request, .. } = self.timeouts();
            let asked = response.header(RETRY_AFTER.as_str()).and_then(|text| text.parse().ok());
            sleep(asked.map_or(pause, Duration::from_secs).min(request).max(pause)).await;
        }
    }
}

fn resource(response: Response) -> Result<Resource, Error> {
    if !response.status.is_success() || !response.body.is_object() {
        return Err(Error::InvalidResponse(format!(
            "the answer for {:.200} is not Redfish",
            response.path
        )));
    }
    let etag = response.header(ETAG.as_str()).map(String::from);
    let mut resource =
        Resource { path: response.path, etag, body: response.body, peer: response.peer };
    if resource.etag.is_none() {
        resource.etag = resource.text("/@odata.etag").map(Into::into);
    }
    Ok(resource)
}

/// Turns a refusal into None, for a resource that a BMC may link to and yet not serve.
pub(crate) fn unless_refused<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Refused(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}
