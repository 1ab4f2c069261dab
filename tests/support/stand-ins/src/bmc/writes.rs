//! A simulated BMC's actions and patches.

use std::mem::take;

use serde_json::Value;

use super::{
    Quirk, Server, State,
    api::{Kind, NOT_FOUND, Outcome, Refusal, done, text},
};

const NOT_ALLOWED: Refusal = Refusal(405, "Base.1.8.OperationNotAllowed");
const BAD_VALUE: Refusal = Refusal(400, "Base.1.8.PropertyValueNotInList");
const NOT_WRITABLE: Refusal = Refusal(400, "Base.1.8.PropertyNotWritable");
const MISSING: Refusal = Refusal(400, "Base.1.8.PropertyMissing");
const CONFLICT: Refusal = Refusal(409, "Base.1.8.ResourceInUse");

impl State {
    /// Only an action that its resource offers can be posted.
    pub(super) fn act(&mut self, target: &str, body: &Value) -> Outcome {
        let (path, action) = target.split_once("/Actions/").ok_or(NOT_ALLOWED)?;
        let (_, document) = self.document(path)?;
        let actions = document.get("Actions").map(Value::to_string).unwrap_or_default();
        require(actions.contains(&format!("\"{target}\"")), NOT_FOUND)?;
        match action.rsplit('.').next() {
            Some("Reset") => self.reset(path, text(body, "/ResetType").ok_or(MISSING)?),
            Some("InsertMedia") => self.insert_by_action(path, body),
            Some("EjectMedia") => self.eject(path),
            Some("ImportSystemConfiguration") => {
                let settings = text(body, "/ImportBuffer").ok_or(MISSING)?;
                self.server(path)?.boots_cd_once = settings.contains("FirstBootDevice\">VCD-DVD<");
                Ok(self.start_task(None))
            }
            _ => Err(NOT_ALLOWED),
        }
    }

    pub(super) fn patch(&mut self, path: &str, if_match: Option<&str>, body: &Value) -> Outcome {
        let (kind, document) = self.document(path)?;
        match if_match {
            None => {
                require(!self.has(Quirk::NeedsEtag), Refusal(428, "Base.1.8.PreconditionRequired"))?
            }
            Some(etag) => require(
                etag == self.etag(path) && !self.has(Quirk::RefusesEveryEtag),
                Refusal(412, "Base.1.8.PreconditionFailed"),
            )?,
        }
        let holder = if self.has(Quirk::BootInSettings) { Kind::Settings } else { Kind::System };
        let flag = |name| body.get(name).and_then(Value::as_bool).ok_or(MISSING);
        match kind {
            _ if kind == holder => self.override_boot(path, body)?,
            Kind::SecureBoot => self.server(path)?.secure_boot = flag("SecureBootEnable")?,
            Kind::Drive if document.get("Actions").is_some() => return Err(NOT_ALLOWED),
            Kind::Drive if flag("Inserted")? => return self.insert(path, body),
            Kind::Drive => return self.eject(path),
            _ => return Err(NOT_WRITABLE),
        }
        self.server(path)?.version += 1;
        Ok(done())
    }

    fn server(&mut self, path: &str) -> Outcome<&mut Server> {
        self.servers.get_mut(self.tree.system_of(path)).ok_or(NOT_FOUND)
    }

    fn reset(&mut self, path: &str, kind: &str) -> Outcome {
        let (is_slow, is_deaf) =
            (self.has(Quirk::SlowToPowerOnAgain), self.has(Quirk::IgnoresShutdown));
        let server = self.server(path)?;
        let is_on = match (kind, server.is_on) {
            ("On", false) if is_slow && take(&mut server.has_just_powered_off) => {
                return Err(CONFLICT);
            }
            ("GracefulShutdown", true) if is_deaf => return Ok(done()),
            ("On", false) | ("ForceRestart" | "GracefulRestart", true) => true,
            ("ForceOff" | "GracefulShutdown", true) => false,
            _ => return Err(CONFLICT),
        };
        self.switch(self.tree.system_of(path), is_on);
        Ok(done())
    }

    fn override_boot(&mut self, path: &str, body: &Value) -> Outcome<()> {
        let field = |name| text(body, &format!("/Boot/BootSourceOverride{name}"));
        let [target, enabled, mode] = ["Target", "Enabled", "Mode"].map(field);
        let quirks = self.quirks.clone();
        let server = self.server(path)?;
        for quirk in &quirks {
            match *quirk {
                Quirk::OftenBusy(message) => {
                    server.was_busy = !server.was_busy;
                    require(!server.was_busy, Refusal(400, message))?;
                }
                Quirk::RefusesContinuous => require(enabled != Some("Continuous"), BAD_VALUE)?,
                Quirk::RefusesUnchangedMode => {
                    require(mode != Some(&server.boot_mode), NOT_WRITABLE)?
                }
                Quirk::RefusesModeWithTarget => require(mode.and(target).is_none(), NOT_WRITABLE)?,
                Quirk::NeedsEveryBootField => {
                    require(target.and(enabled).and(mode).is_some(), MISSING)?
                }
                _ => {}
            }
        }
        if quirks.contains(&Quirk::ResetsUnsentBootFields) {
            (server.boot_override, server.boot_mode) = ("Disabled".into(), "Legacy".into());
        }
        let target = target.filter(|&it| it != "Cd" || !quirks.contains(&Quirk::IgnoresCdOverride));
        for (field, value) in [
            (&mut server.boot_target, target),
            (&mut server.boot_override, enabled),
            (&mut server.boot_mode, mode),
        ] {
            value.into_iter().for_each(|value| *field = value.into());
        }
        Ok(())
    }

    fn insert_by_action(&mut self, path: &str, body: &Value) -> Outcome {
        let has = |name| body.get(name).is_some();
        if self.has(Quirk::RefusesInsertedFlag) && (has("Inserted") || has("WriteProtected")) {
            return Err(Refusal(400, "Base.1.8.ActionParameterUnknown Inserted"));
        }
        if self.has(Quirk::NeedsTransferProtocol) && !has("TransferProtocolType") {
            return Err(Refusal(400, "Base.1.8.ActionParameterMissing TransferProtocolType"));
        }
        if !self.has(Quirk::InsertsByTask) {
            return self.insert(path, body);
        }
        let failure = match text(body, "/Image").ok_or(MISSING)? {
            url if url.ends_with(".iso") => self.insert(path, body).map(|_| None)?,
            url => Some(format!("Cannot mount {url}")),
        };
        Ok(self.start_task(failure))
    }

    fn insert(&mut self, path: &str, body: &Value) -> Outcome {
        let url = text(body, "/Image").ok_or(MISSING)?;
        let (is_slow, has_console) =
            (self.has(Quirk::SlowToInsertAgain), self.has(Quirk::HasConsoleOnlyDrive));
        let server = self.server(path)?;
        if has_console && *server.console_only_drive.get_or_insert(path.into()) == path {
            return Err(NOT_ALLOWED);
        }
        require(
            !(take(&mut server.has_just_ejected) && is_slow),
            Refusal(500, "Base.1.8.InternalError"),
        )?;
        require(!server.drives.contains_key(path), CONFLICT)?;
        server.drives.insert(path.into(), url.into());
        server.version += 1;
        Ok(done())
    }

    fn eject(&mut self, path: &str) -> Outcome {
        let server = self.server(path)?;
        server.ejected =
            Some(server.drives.remove(path).ok_or(Refusal(400, "Base.1.8.NoOperation"))?);
        (server.has_just_ejected, server.version) = (true, server.version + 1);
        Ok(done())
    }
}

fn require(holds: bool, otherwise: Refusal) -> Outcome<()> {
    holds.then_some(()).ok_or(otherwise)
}
