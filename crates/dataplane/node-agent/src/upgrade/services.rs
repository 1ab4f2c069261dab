//! Runs the node's own programs: systemctl, and curl, which knows the node's proxy and CAs.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use hangar_blueprint::{machine_config::UnitState, user_data::Inventory};
use tokio::{process::Command, time::timeout};

use crate::upgrade::Error;

const COMMAND_TIMEOUT: Duration = Duration::from_mins(16);
/// Has `join.sh` reload trust, kernel settings and the container runtime.
const RECONFIGURE: &str = "/run/hangar/reconfigure";
const DOWNLOAD: &str = r#"
set -ea
if [ -e /etc/kubernetes/hangar/proxy.env ]; then . /etc/kubernetes/hangar/proxy.env; fi
curl --fail --silent --show-error --location --connect-timeout 20 --max-time 900 --output "$3" --url "$1"
echo "$2  $3" | sha256sum --check --status || { echo "it does not have the Release's SHA-256" >&2; exit 1; }
chmod 755 "$3"
sync "$3"
"#;

pub(super) type Units = BTreeMap<String, UnitState>;

pub(super) async fn download(url: &str, sha256: &str, to: &Path) -> Result<(), Error> {
    let mut shell = Command::new("/bin/sh");
    run("the kubelet's download", shell.args(["-c", DOWNLOAD, "sh", url, sha256]).arg(to))
        .await
        .map(drop)
}

/// The current state of each unit that `new` names, where a rollback can return to it.
pub(super) async fn states(new: &Inventory) -> Units {
    let mut states = Units::new();
    for unit in new.units.keys() {
        let shown = systemctl(&["show", "--property=UnitFileState", "--value", unit]).await;
        let state = match shown.as_deref() {
            Ok("enabled") => UnitState::Enabled,
            Ok("disabled") => UnitState::Disabled,
            Ok("masked") => UnitState::Masked,
            _ => continue,
        };
        states.insert(unit.clone(), state);
    }
    states
}

/// Disables or unmasks the units that `old` sets and `new` does not, while their files are still
/// there. A unit that came with the image keeps running.
pub(super) async fn deactivate(old: &Inventory, new: &Inventory) {
    for (unit, state) in
        old.units.iter().filter(|(unit, state)| new.units.get(*unit) != Some(state))
    {
        let is_ours = old.files.iter().any(|path| Path::new(path).ends_with(unit));
        let undo: &[_] = match state {
            UnitState::Enabled if is_ours => &["disable", "--now"],
            UnitState::Masked => &["unmask"],
            _ => continue,
        };
        // It may never have been installed.
        if let Err(error) = systemctl(&[undo, &[unit]].concat()).await {
            tracing::warn!(%error);
        }
    }
}

/// Makes the files on disk take effect. It goes on past a unit that fails, and then reports it.
pub(super) async fn activate(units: &Units) -> Result<(), Error> {
    systemctl(&["daemon-reload"]).await?;
    systemctl(&["reset-failed"]).await?;
    let mut outcome = Ok(String::new());
    for (unit, state) in units {
        outcome = outcome.and(systemctl(&[state.verb(), unit]).await);
        let verb = if *state == UnitState::Enabled { "restart" } else { "stop" };
        outcome = outcome.and(systemctl(&[verb, unit]).await);
    }
    fs::write(RECONFIGURE, "").map_err(Error::file(RECONFIGURE))?;
    outcome.and(systemctl(&["restart", "kubelet"]).await).map(drop)
}

pub(super) async fn systemctl(arguments: &[&str]) -> Result<String, Error> {
    let what = format!("systemctl {}", arguments.join(" "));
    run(&what, Command::new("systemctl").args(arguments).env("SYSTEMD_IGNORE_CHROOT", "1")).await
}

/// The kubelet's last error, if the journal has it.
pub(super) async fn last_kubelet_error() -> String {
    let mut journal = Command::new("journalctl");
    journal.args(["--unit=kubelet", "--lines=30", "--output=cat", "--no-pager"]);
    let log = run("journalctl", &mut journal).await.unwrap_or_default();
    log.lines()
        .rfind(|line| line.contains("err="))
        .map(|line| format!(": {line:.400}"))
        .unwrap_or_default()
}

async fn run(what: &str, command: &mut Command) -> Result<String, Error> {
    let failed = |output: String| Error::Command { what: what.into(), output };
    command.env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    let output = timeout(COMMAND_TIMEOUT, command.kill_on_drop(true).output()).await;
    let output = output
        .map_err(|_| failed("it took too long".into()))?
        .map_err(|e| failed(e.to_string()))?;
    if !output.status.success() {
        return Err(failed(format!("{:.400}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
