//! The images that the lab serves under upstream's names, with upstream's paths and users.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::oci::{Layer, Recipe};
use crate::releases::Release;
use crate::{machine, paths, registry, tools};

pub(crate) const PAUSE: &str = "registry.k8s.io/pause:3.10";
const REGISTRY: &str = "docker.io/library/registry:2.8.3";
const ROOT: &str = "0";
const NONROOT: &str = "65532:65532";
const PROBE_APPLETS: [&str; 18] = [
    "cat", "date", "echo", "grep", "hostname", "httpd", "id", "ip", "ls", "mkdir", "nc",
    "nslookup", "sh", "sleep", "tar", "test", "timeout", "wget",
];

/// Serves the images that every node needs, whatever its release.
pub(crate) fn publish_common() -> Result<()> {
    let busybox = Layer::default().program("/bin/busybox", &tools::busybox()?);
    let pause = Recipe {
        layers: vec![busybox.clone()],
        user: "65535:65535",
        entrypoint: &["/bin/busybox", "sleep", "2147483647"],
        ..Recipe::default()
    };
    publish(PAUSE, &pause)?;

    let distribution = tools::registry()?;
    let program = Layer::default().program("/bin/registry", &distribution);
    publish(
        REGISTRY,
        &Recipe { layers: vec![base(&[distribution])?, program], ..Recipe::default() },
    )?;
    let haproxy = Layer::default().unpacked_program(&tools::haproxy()?, "usr/sbin/haproxy")?;
    publish(registry::HAPROXY_IMAGE, &Recipe { layers: vec![haproxy], ..Recipe::default() })?;

    let kubectl = tools::kubectl()?;
    let mut programs = Layer::default().program("/usr/local/bin/kubectl", &kubectl);
    for applet in PROBE_APPLETS {
        programs = programs.symlink(format!("/bin/{applet}"), "busybox");
    }
    let layers = vec![base(&[kubectl])?, busybox, programs];
    publish(registry::PROBE_IMAGE, &Recipe { layers, command: &["sh"], ..Recipe::default() })
}

/// Serves a release's images and its kubelet.
pub(crate) fn publish_release(release: &Release) -> Result<()> {
    let Release { version, images, .. } = release;
    for (name, reference) in [
        ("kube-apiserver", &images.kube_apiserver),
        ("kube-controller-manager", &images.kube_controller_manager),
        ("kube-scheduler", &images.kube_scheduler),
    ] {
        let (path, source) = (format!("/usr/local/bin/{name}"), tools::kubernetes(version, name)?);
        let program = match name {
            "kube-apiserver" => Layer::default().low_port_program(path, &source),
            _ => Layer::default().program(path, &source),
        };
        let layers = vec![base(&[source])?, program];
        publish(reference, &Recipe { layers, user: ROOT, ..Recipe::default() })?;
    }
    publish(&images.etcd, &etcd()?)?;
    publish(&images.coredns, &coredns()?)?;
    publish(&images.kube_proxy, &kube_proxy(version)?)?;
    registry::publish_kubelet(version)
}

/// A distroless base: two users, `/tmp`, and the libraries that `programs` load.
pub(crate) fn base(programs: &[PathBuf]) -> Result<Layer> {
    Layer::default()
        .directory("/tmp", 0o1777)
        .text("/etc/passwd", include_str!("../assets/images/passwd"))
        .text("/etc/group", include_str!("../assets/images/group"))
        .libraries(Path::new("/"), programs)
}

fn etcd() -> Result<Recipe<'static>> {
    let etcd = tools::etcd()?;
    let mut programs = Layer::default();
    // Kubernetes' images of etcd 3.5 have no etcdutl.
    for name in ["etcd", "etcdctl"] {
        programs = programs.program(format!("/usr/local/bin/{name}"), &etcd.with_file_name(name));
    }
    Ok(Recipe { layers: vec![base(&[etcd])?, programs], user: ROOT, ..Recipe::default() })
}

fn coredns() -> Result<Recipe<'static>> {
    let coredns = tools::coredns()?;
    let program = Layer::default().low_port_program("/coredns", &coredns);
    let layers = vec![base(&[coredns])?, program];
    Ok(Recipe { layers, user: NONROOT, entrypoint: &["/coredns"], ..Recipe::default() })
}

fn kube_proxy(version: &str) -> Result<Recipe<'static>> {
    let program = Layer::default()
        .program("/usr/local/libexec/kube-proxy", &tools::kubernetes(version, "kube-proxy")?)
        .text("/usr/local/bin/kube-proxy", include_str!("../assets/images/kube-proxy.sh"));
    Ok(Recipe { layers: vec![iptables()?, program], user: ROOT, ..Recipe::default() })
}

/// iptables, conntrack and a shell, taken from the node's own file system.
fn iptables() -> Result<Layer> {
    const EXTENSIONS: &str = "usr/lib/x86_64-linux-gnu/xtables";
    let root = machine::debian_root()?;
    let programs = ["usr/sbin/xtables-nft-multi", "usr/sbin/conntrack", "usr/bin/dash"];
    let mut files = programs.map(PathBuf::from).to_vec();
    for extension in fs::read_dir(root.join(EXTENSIONS))? {
        files.push(Path::new(EXTENSIONS).join(extension?.file_name()));
    }

    let mut layer = Layer::default().symlink("/bin/sh", "/usr/bin/dash");
    for file in &files {
        layer = layer.program(file, &root.join(file));
    }
    for family in ["iptables", "ip6tables"] {
        for verb in ["", "-save", "-restore"] {
            layer = layer.symlink(format!("/usr/sbin/{family}{verb}"), "xtables-nft-multi");
        }
    }
    // libm is the one library that only extensions load.
    let linked = programs.into_iter().map(PathBuf::from);
    let linked = linked.chain([Path::new(EXTENSIONS).join("libxt_statistic.so")]);
    layer.libraries(&root, &linked.collect::<Vec<_>>())
}

fn publish(reference: &str, recipe: &Recipe) -> Result<()> {
    let image = recipe.build(&Path::new(paths::SYSTEM_CACHE).join("blobs"))?;
    registry::publish(reference, &image)
}
