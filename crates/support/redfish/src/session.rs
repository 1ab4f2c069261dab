//! Logging in: with a session that is reused and closed, or else with the password each time.

use reqwest::{
    Method, StatusCode,
    header::{HeaderValue, LOCATION},
};
use serde_json::{Value, json};
use tokio::{runtime::Handle, sync::Mutex};

use crate::{
    Error,
    transport::{Auth, Request, Response, TOKEN, Transport},
};

/// A BMC's login. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    /// The `username` key of the host's Secret.
    pub username: String,
    /// The `password` key of the host's Secret.
    pub password: String,
}

/// Sends requests as a user, one at a time: BMCs are small, and two logins would leak a session.
pub(crate) struct Login {
    pub transport: Transport,
    credentials: Credentials,
    state: Mutex<State>,
}

struct State {
    /// Where sessions are made, if the BMC makes them.
    sessions: Option<String>,
    open: Option<Session>,
}

struct Session {
    token: HeaderValue,
    location: Option<String>,
}

impl Login {
    pub(crate) fn new(
        transport: Transport,
        credentials: Credentials,
        sessions: Option<&str>,
    ) -> Self {
        let state = State { sessions: sessions.map(Into::into), open: None };
        Self { transport, credentials, state: Mutex::new(state) }
    }

    pub(crate) async fn send(&self, request: &Request<'_>) -> Result<Response, Error> {
        let mut state = self.state.lock().await;
        if let Some(session) = &state.open {
            let response = self.transport.send(request, Auth::Token(&session.token)).await?;
            if response.status != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            state.open = None;
        }
        self.log_in(&mut state).await?;
        let auth = match &state.open {
            Some(session) => Auth::Token(&session.token),
            None => Auth::Password(&self.credentials),
        };
        match self.transport.send(request, auth).await? {
            response if response.status == StatusCode::UNAUTHORIZED => Err(Error::Credentials),
            response => Ok(response),
        }
    }

    pub(crate) async fn close(&self) {
        if let Some(session) = self.state.lock().await.open.take() {
            session.close(self.transport.clone()).await;
        }
    }

    async fn log_in(&self, state: &mut State) -> Result<(), Error> {
        let Some(sessions) = &state.sessions else { return Ok(()) };
        let Credentials { username, password } = &self.credentials;
        let body = json!({ "UserName": username, "Password": password });
        let response =
            self.transport.send(&Request::post(sessions, &body), Auth::Anonymous).await?;
        let refusal = response.refusal();
        match response.status.as_u16() {
            200..300 => state.open = Session::of(&response),
            // With every session taken, the password still works.
            _ if refusal.mentions("SessionLimitExceeded") => {}
            401 | 403 => return Err(Error::Credentials),
            400 if refusal.mentions("Unauthorized") => return Err(Error::Credentials),
            404 | 405 | 501 => {}
            _ => return Err(Error::Refused(refusal).redact(password)),
        }
        if state.open.is_none() {
            state.sessions = None;
        }
        Ok(())
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        if let Some(session) = self.state.get_mut().open.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(session.close(self.transport.clone()));
        }
    }
}

impl Session {
    fn of(response: &Response) -> Option<Self> {
        // A copy, since the header itself would keep the connection's whole buffer alive.
        let mut token = HeaderValue::from_str(response.header(TOKEN)?).ok()?;
        token.set_sensitive(true);
        let in_body = || response.body.get("@odata.id").and_then(Value::as_str);
        let location = response.header(LOCATION.as_str()).or_else(in_body).map(Into::into);
        Some(Self { token, location })
    }

    async fn close(self, transport: Transport) {
        let Some(location) = &self.location else { return };
        // If this fails, the session expires by itself.
        transport
            .send(&Request::new(Method::DELETE, location), Auth::Token(&self.token))
            .await
            .ok();
    }
}
