//! Logging in: with a session that is reused and closed, or else with the password each time.

use reqwest::{
    Method, StatusCode,
    header::{HeaderValue, LOCATION},
};
use serde_json::{Value, json};
use tokio::{runtime::Handle, sync::Mutex};

use crate::{
    Error,
    transport::{Answer, Proof, Request, TOKEN, Wire},
};

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

/// Sends requests as a user, one at a time: BMCs are small, and two logins would leak a session.
pub(crate) struct Login {
    pub wire: Wire,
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
    pub(crate) fn new(wire: Wire, credentials: Credentials, sessions: Option<&str>) -> Self {
        let state = State { sessions: sessions.map(Into::into), open: None };
        Self { wire, credentials, state: Mutex::new(state) }
    }

    pub(crate) async fn send(&self, request: &Request<'_>) -> Result<Answer, Error> {
        let mut state = self.state.lock().await;
        if let Some(session) = &state.open {
            let answer = self.wire.send(request, Proof::Token(&session.token)).await?;
            if answer.status != StatusCode::UNAUTHORIZED {
                return Ok(answer);
            }
            state.open = None;
        }
        self.log_in(&mut state).await?;
        let proof = match &state.open {
            Some(session) => Proof::Token(&session.token),
            None => Proof::Password(&self.credentials),
        };
        match self.wire.send(request, proof).await? {
            answer if answer.status == StatusCode::UNAUTHORIZED => Err(Error::Credentials),
            answer => Ok(answer),
        }
    }

    pub(crate) async fn close(&self) {
        if let Some(session) = self.state.lock().await.open.take() {
            session.close(self.wire.clone()).await;
        }
    }

    async fn log_in(&self, state: &mut State) -> Result<(), Error> {
        let Some(sessions) = &state.sessions else { return Ok(()) };
        let Credentials { username, password } = &self.credentials;
        let body = json!({ "UserName": username, "Password": password });
        let answer = self.wire.send(&Request::post(sessions, &body), Proof::Nothing).await?;
        let refusal = answer.refusal();
        match answer.status.as_u16() {
            200..300 => state.open = Session::of(&answer),
            // With every session taken, the password still works.
            _ if refusal.mentions("SessionLimitExceeded") => {}
            401 | 403 => return Err(Error::Credentials),
            400 if refusal.mentions("Unauthorized") => return Err(Error::Credentials),
            404 | 405 | 501 => {}
            _ => return Err(Error::Refused(refusal).without(password)),
        }
        if state.open.is_none() {
            state.sessions = None;
        }
        Ok(())
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        if let (Some(session), Ok(runtime)) =
            (self.state.get_mut().open.take(), Handle::try_current())
        {
            runtime.spawn(session.close(self.wire.clone()));
        }
    }
}

impl Session {
    fn of(answer: &Answer) -> Option<Self> {
        // A copy, since the header itself would keep the connection's whole buffer alive.
        let mut token = HeaderValue::from_str(answer.header(TOKEN)?).ok()?;
        token.set_sensitive(true);
        let in_body = || answer.body.get("@odata.id").and_then(Value::as_str);
        let location = answer.header(LOCATION.as_str()).or_else(in_body).map(Into::into);
        Some(Self { token, location })
    }

    async fn close(self, wire: Wire) {
        let Some(location) = &self.location else { return };
        // If this fails, the session expires by itself.
        wire.send(&Request::new(Method::DELETE, location), Proof::Token(&self.token)).await.ok();
    }
}
