//! The running services, and one address for all of them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::to_bytes,
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use hangar_lab::{
    process::{Run, TETHER, wait_until},
    tools,
};
use serde::Deserialize;

use crate::front::forward;

const REQUIREMENTS: &str = include_str!("../../assets/openstack/requirements.txt");
const SCRIPTS: [(&str, &str); 3] = [
    ("openstack_site.py", include_str!("../../assets/openstack/openstack_site.py")),
    ("openstack_service.py", include_str!("../../assets/openstack/openstack_service.py")),
    ("openstack_settings.py", include_str!("../../assets/openstack/openstack_settings.py")),
];
/// The host of every public endpoint in Keystone's catalog.
const PLACEHOLDER: &str = "front.invalid";

/// Keystone, Nova, Neutron, Glance, Placement and Swift. They stop when this process does.
pub struct Site {
    pub(super) facts: Arc<Facts>,
    _tether: Option<Child>,
}

/// What `openstack_site.py` writes once it is ready.
#[derive(Deserialize)]
pub(super) struct Facts {
    origins: BTreeMap<String, String>,
    /// The admin's token and id, and the id of the role `member`.
    pub token: String,
    pub admin: String,
    pub member: String,
    subnet: String,
    /// Ids, by name.
    images: BTreeMap<String, String>,
}

/// Installs the services and migrates their databases, unless that has been done.
pub fn install() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let python = unpack(scratch.path())?;
    let arguments = ["openstack_site.py", "--migrate"];
    Command::new(python).args(arguments).current_dir(&scratch).read().map(drop)
}

/// Writes the scripts to `directory`, and gives the interpreter for them.
fn unpack(directory: &Path) -> Result<PathBuf> {
    SCRIPTS.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text))?;
    Ok(tools::python_environment("openstack", REQUIREMENTS)?.join("bin/python"))
}

impl Site {
    /// Empties `directory`, which then holds the services' data and logs.
    pub fn start(directory: &Path) -> Result<Self> {
        if directory.exists() {
            fs::remove_dir_all(directory)?;
        }
        fs::create_dir_all(directory)?;
        let log = File::create(directory.join("site.log"))?;
        let mut child = Command::new("sh")
            .args(["-c", TETHER])
            .arg(unpack(directory)?)
            .arg("openstack_site.py")
            .current_dir(directory)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        wait_until("OpenStack", Duration::from_secs(600), || {
            ensure!(child.try_wait()?.is_none(), "it exited: see {}/*.log", directory.display());
            Ok(directory.join("site.json").exists())
        })?;
        Ok(Self { _tether: Some(child), ..Self::running_in(directory)? })
    }

    /// A site that another process has started.
    pub fn running_in(directory: &Path) -> Result<Self> {
        let facts = fs::read(directory.join("site.json"))
            .with_context(|| format!("OpenStack is not running in {}", directory.display()))?;
        Ok(Self { facts: serde_json::from_slice(&facts)?, _tether: None })
    }

    /// The Neutron id of the workers' subnet.
    pub fn subnet(&self) -> &str {
        &self.facts.subnet
    }

    pub(super) fn image_name(&self, id: &str) -> Option<&str> {
        self.facts.images.iter().find(|(_, known)| *known == id).map(|(name, _)| name.as_str())
    }

    /// Serves each service under its name, such as `/nova`, and says so in the catalog.
    pub fn router(&self) -> Result<Router> {
        let (facts, client) = (Arc::clone(&self.facts), direct_client()?);
        Ok(Router::new().fallback(async move |request: Request| {
            let failed = |error| (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response();
            dispatch(&facts, &client, request).await.unwrap_or_else(failed)
        }))
    }
}

impl Facts {
    /// The origin and the path there of a `path` such as `/nova/v2.1`.
    pub(super) fn locate<'a>(&self, path: &'a str) -> Result<(&str, &'a str)> {
        let on = |(name, origin): (&String, _)| {
            Some((String::as_str(origin), path.strip_prefix('/')?.strip_prefix(name.as_str())?))
        };
        self.origins.iter().find_map(on).with_context(|| format!("no service has {path}"))
    }
}

/// The services close connections at will.
pub(super) fn direct_client() -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    Ok(builder.redirect(reqwest::redirect::Policy::none()).pool_max_idle_per_host(0).build()?)
}

async fn dispatch(
    facts: &Facts,
    client: &reqwest::Client,
    mut request: Request,
) -> Result<Response> {
    let whole = request.uri().to_string();
    let host = request.headers().get(header::HOST).context("no host")?.to_str()?.to_owned();
    let (origin, path) = facts.locate(&whole)?;
    *request.uri_mut() = path.parse()?;
    let answer = forward(client, origin, request).await;
    if !whole.starts_with("/keystone/") {
        return Ok(answer);
    }
    let (mut head, body) = answer.into_parts();
    head.headers.remove(header::CONTENT_LENGTH);
    let text = String::from_utf8(to_bytes(body, usize::MAX).await?.into())?;
    Ok(Response::from_parts(head, text.replace(PLACEHOLDER, &host).into()))
}
