//! sushy-tools, OpenStack's Redfish emulator, with its driver that keeps systems only as records.
//!
//! A change of power lands after 1 to 11 s, and only once somebody reads the system.

use std::{
    fs::{self, File},
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    process::{Run, TETHER, wait_until},
    tools::python_environment,
};
use hangar_pki::{CertificateAuthority, Identity};
use jiff::Timestamp;
use serde_json::json;
use tempfile::TempDir;

/// The user name that the emulator accepts.
pub const USERNAME: &str = "admin";
/// That user's password.
pub const PASSWORD: &str = "sushy-password";

/// The least cost that bcrypt has, since it is paid for every request.
const HASH: &str = "import bcrypt, sys; \
                    print(bcrypt.hashpw(sys.stdin.buffer.read(), bcrypt.gensalt(4)).decode())";
const CONFIG: &str = "import json, os\n\
                      globals().update(json.load(open(os.path.dirname(__file__) + '/settings.json')))\n";

/// How to start the emulator.
pub struct Options {
    /// With port 0, any free one.
    pub listen: SocketAddr,
    /// The servers that it is the BMC of.
    pub systems: Vec<System>,
    /// Gets a PUT with a system's JSON whenever that changes.
    pub notifier: Option<String>,
}

/// It starts powered off.
pub struct System {
    /// Its UUID, which is also its id in Redfish.
    pub uuid: String,
    /// The name that Redfish shows for it.
    pub name: String,
    /// The MAC address of its network interface.
    pub mac: String,
}

/// Serves HTTPS until it is dropped, or this process ends.
pub struct Sushy {
    /// The address that it listens on.
    pub address: SocketAddr,
    /// The PEM certificate that verifies it.
    pub authority: String,
    process: Child,
    home: TempDir,
}

/// Installs sushy-tools in a Python environment of its own, if that has not been done.
pub fn install() -> Result<PathBuf> {
    python_environment("sushy", include_str!("requirements.txt"))
}

impl Sushy {
    /// Blocks until it listens.
    pub fn start(options: &Options) -> Result<Self> {
        let (programs, home) = (install()?.join("bin"), tempfile::tempdir()?);
        let authority = configure(options, &programs, home.path())?;
        let log = File::create(home.path().join("log"))?;
        let process = Command::new("/bin/sh")
            .args(["-c", TETHER])
            .arg(programs.join("sushy-emulator"))
            .arg("--config")
            .arg(home.path().join("emulator.conf"))
            .env_clear()
            .env("TMPDIR", home.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let mut sushy = Self { address: options.listen, authority, process, home };
        wait_until("sushy-tools to listen", Duration::from_secs(120), || {
            let log = sushy.log();
            ensure!(sushy.process.try_wait()?.is_none(), "it exited:\n{log}");
            let rest = log.split_once("Running on https://").map(|(_, rest)| rest);
            let Some((address, _)) = rest.and_then(|rest| rest.split_once('\n')) else {
                return Ok(false);
            };
            sushy.address = address.parse().with_context(|| format!("it said:\n{log}"))?;
            Ok(true)
        })?;
        Ok(sushy)
    }

    /// The URL of a system, by its UUID or its name.
    pub fn url(&self, system: &str) -> String {
        format!("https://{}/redfish/v1/Systems/{system}", self.address)
    }

    /// The same, as a BareMetalHost names it.
    pub fn bmc_address(&self, system: &str) -> String {
        format!("redfish-virtualmedia+{}", self.url(system))
    }

    /// All that it has logged so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Sushy {
    fn drop(&mut self) {
        // Waiting closes its input first, which ends it.
        self.process.wait().ok();
    }
}

/// Gives the CA's certificate.
fn configure(options: &Options, programs: &Path, home: &Path) -> Result<String> {
    let write =
        |name: &str, content: &str| fs::write(home.join(name), content).map(|()| home.join(name));
    let (now, ip) = (Timestamp::now(), options.listen.ip().to_string());
    let authority = CertificateAuthority::generate("sushy", now)?;
    let leaf = authority.issue(&Identity::server("sushy-emulator", vec![ip.clone()]), now)?;
    let hash = Command::new(programs.join("python")).args(["-I", "-c", HASH]).feed(PASSWORD)?;
    let systems = options.systems.iter().map(|System { uuid, name, mac }| {
        json!({
            "uuid": uuid,
            "name": name,
            "power_state": "Off",
            "external_notifier": options.notifier.is_some(),
            "nics": [{ "mac": mac }],
        })
    });
    let settings = json!({
        "SUSHY_EMULATOR_LISTEN_IP": ip,
        "SUSHY_EMULATOR_LISTEN_PORT": options.listen.port(),
        "SUSHY_EMULATOR_FAKE_DRIVER": true,
        "SUSHY_EMULATOR_FAKE_SYSTEMS": systems.collect::<Vec<_>>(),
        "SUSHY_EMULATOR_STATE_DIR": home.join("state"),
        "SUSHY_EMULATOR_AUTH_FILE": write("htpasswd", &format!("{USERNAME}:{hash}"))?,
        "SUSHY_EMULATOR_SSL_CERT": write("tls.crt", &leaf.certificate)?,
        "SUSHY_EMULATOR_SSL_KEY": write("tls.key", leaf.key.pem())?,
        "EXTERNAL_NOTIFICATION_URL": options.notifier,
    });
    write("settings.json", &settings.to_string())?;
    write("emulator.conf", CONFIG)?;
    Ok(authority.certificate().into())
}
