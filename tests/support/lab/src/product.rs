//! Hangar's own image, and its installation in the lab.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::oci::{Layer, Recipe};
use crate::process::{Run, step};
use crate::{boot, host, images, paths, registry, server, tools};

/// The namespace that Hangar is installed in.
pub const NAMESPACE: &str = "hangar-system";

const REPOSITORY: &str = "lab.test/hangar";
const BARE_METAL_REPOSITORY: &str = "lab.test/hangar-baremetal";
const HOST_AGENT: &str = "hangar-host-agent";
const ISO: &str = "/usr/share/hangar/host-agent.iso";
const ENTRYPOINT: &str = "/usr/local/bin/hangar";
const CNI_PLUGINS: [&str; 4] = ["ptp", "host-local", "portmap", "loopback"];

/// Packs the `hangar` program at `binary` as an OCI archive.
pub fn write_archive(binary: &Path, archive: &Path) -> Result<()> {
    let store = tempfile::tempdir()?;
    recipe(binary, store.path())?.build(store.path())?.write_archive(archive)
}

/// Likewise, with the ISO of the host agent that lies beside `binary`.
pub fn write_bare_metal_archive(binary: &Path, archive: &Path) -> Result<()> {
    let store = tempfile::tempdir()?;
    let recipe = with_iso(recipe(binary, store.path())?, binary, store.path())?;
    recipe.build(store.path())?.write_archive(archive)
}

/// Serves `binary` from the running lab's registry, and installs or upgrades `chart` to run it.
///
/// The tags come from the images' content, so only a changed program restarts Hangar's pods.
pub fn install(binary: &Path, chart: &Path) -> Result<()> {
    let settings = step("packing Hangar", || {
        let (store, scratch) = (paths::state("product"), tempfile::tempdir()?);
        let publish = |key: &str, repository: &str, recipe: &Recipe| {
            let image = recipe.build(&store)?;
            let tag = format!("sha-{:.12}", image.manifest.sha256);
            registry::publish(&format!("{repository}:{tag}"), &image)?;
            anyhow::Ok(format!("{key}.repository={repository},{key}.tag={tag}"))
        };
        let plain = recipe(binary, scratch.path())?;
        Ok([
            publish("image", REPOSITORY, &plain)?,
            publish("bareMetal.image", BARE_METAL_REPOSITORY, &with_iso(plain, binary, &store)?)?,
        ])
    })?;
    step("installing Hangar's chart", || {
        crate::command("helm")?
            .args(["upgrade", "--install", "hangar"])
            .arg(chart)
            .args(["--namespace", NAMESPACE, "--create-namespace", "--wait", "--timeout", "3m"])
            .args(["--set", &settings.join(",")])
            .args(["--set", server::CHART_VALUES])
            .args(["--set", "clouds.sweepAfter=20s"])
            .read()
            .map(drop)
            .inspect_err(|_| show_pods())
    })
}

/// Helm says only that a Deployment is not ready. Its pods say why.
fn show_pods() {
    let script = "kubectl -n $0 get pods,events
        for pod in $(kubectl -n $0 get pods -o name); do kubectl -n $0 logs --tail=20 $pod; done";
    // The caller is reporting a failure already.
    crate::command("sh").and_then(|mut sh| sh.args(["-c", script, NAMESPACE]).run()).ok();
}

/// The reference CNI plugins, in `/opt/cni/bin`.
pub(crate) fn cni_plugins() -> Result<Layer> {
    CNI_PLUGINS.iter().try_fold(Layer::default(), |layer, name| {
        Ok(layer.program(format!("/opt/cni/bin/{name}"), &tools::cni_plugin(name)?))
    })
}

/// The roots that verify a public cloud, where TLS libraries look for them.
pub(crate) fn ca_roots() -> Result<Layer> {
    let files = fs::read_dir(tools::ca_certificates()?)?;
    let mut roots =
        files.map(|file| fs::read_to_string(file?.path())).collect::<Result<Vec<_>, _>>()?;
    roots.sort();
    Ok(Layer::default().text("/etc/ssl/certs/ca-certificates.crt", &roots.concat()))
}

/// A copy of `program` in `directory`, without the symbols that are half of a dev build.
pub(crate) fn stripped(program: &Path, directory: &Path) -> Result<PathBuf> {
    host::require(&[("strip", "binutils")])?;
    let copy = directory.join(program.file_name().unwrap_or_default());
    Command::new("strip").args(["--strip-all", "-o"]).arg(&copy).arg(program).read()?;
    Ok(copy)
}

fn recipe(binary: &Path, scratch: &Path) -> Result<Recipe<'static>> {
    let stripped = stripped(binary, scratch)?;
    let program = Layer::default().program(ENTRYPOINT, &stripped);
    let base = images::base(&[stripped, tools::cni_plugin("ptp")?])?;
    let keepalived =
        Layer::default().unpacked_program(&tools::keepalived()?, "usr/sbin/keepalived")?;
    let layers = vec![base, ca_roots()?, cni_plugins()?, keepalived, program];
    Ok(Recipe { layers, user: "65532:65532", entrypoint: &[ENTRYPOINT], ..Recipe::default() })
}

fn with_iso<'a>(mut recipe: Recipe<'a>, binary: &Path, store: &Path) -> Result<Recipe<'a>> {
    let iso = boot::iso::build(&binary.with_file_name(HOST_AGENT), store)?;
    recipe.layers.push(Layer::default().program(ISO, &iso));
    Ok(recipe)
}
