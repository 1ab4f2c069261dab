//! Settings of a worker's container runtime: whom it trusts, its mirrors and its proxy.

use std::collections::BTreeMap;

use hangar_crds::hosted_cluster::{ImageContentSource, Proxy};
use hangar_validation::containerd_mirror;
use serde_json::json;

use super::{Joining, environment_file};
use crate::{
    manifest::{comma_separated, strings},
    node_files::{DIR, File},
};

pub(super) fn files(joining: &Joining) -> Vec<File> {
    let node = &joining.access.node;
    let mut files = mirrors(&node.mirrors);
    let trusted = node.trust_bundles.concat();
    if !trusted.is_empty() {
        files.push(File::public(format!("{DIR}/trust.crt"), trusted));
    }

    if let Some(environment) =
        node.proxy.as_ref().and_then(|proxy| proxy_environment(proxy, joining))
    {
        // A proxy's URL may hold a password.
        files.push(File::private(format!("{DIR}/proxy.env"), environment));
        files.extend(["containerd", "crio"].map(|runtime| {
            File::public(
                format!("/etc/systemd/system/{runtime}.service.d/90-hangar-proxy.conf"),
                format!("[Service]\nEnvironmentFile={DIR}/proxy.env\n"),
            )
        }));
    }
    files
}

fn proxy_environment(proxy: &Proxy, joining: &Joining) -> Option<String> {
    let network = joining.network;
    let [http, https] =
        [&proxy.http_proxy, &proxy.https_proxy].map(|url| url.as_deref().unwrap_or(""));
    let mut direct = strings(["localhost", "127.0.0.1", ".svc", ".cluster.local"]);
    direct.extend([joining.access.endpoint.host.clone(), network.node_local_api.to_string()]);
    direct.extend(strings(network.pods.iter().map(|range| range.cidr)));
    direct.extend(strings(network.services.iter().chain(&network.machines)));
    let with_apps = joining.access.names.iter().filter(|names| names.apps.is_some());
    direct.extend(with_apps.map(|names| format!(".{}", names.apps_domain())));
    let listed = proxy.no_proxy.iter().flat_map(|list| list.split(',')).map(str::trim);
    direct.extend(strings(listed.filter(|entry| !entry.is_empty())));

    // curl reads only the lower-case `http_proxy`; Go reads either case.
    let variables =
        [("http_proxy", http), ("https_proxy", https), ("no_proxy", &comma_separated(direct))];
    (!http.is_empty() || !https.is_empty()).then(|| environment_file(variables))
}

/// CRI-O's mirrors, and containerd's. TOML's strings are JSON's.
fn mirrors(sources: &[ImageContentSource]) -> Vec<File> {
    let mut crio = String::new();
    let mut containerd = BTreeMap::<_, Vec<_>>::new();
    for ImageContentSource { source, mirrors } in sources {
        if !mirrors.is_empty() {
            crio += &format!("[[registry]]\nlocation = {}\n", json!(source));
        }
        for mirror in mirrors {
            crio += &format!("[[registry.mirror]]\nlocation = {}\n", json!(mirror));
            if let Some((registry, url)) = containerd_mirror(source, mirror) {
                let entry = format!(
                    "[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\noverride_path = true\n",
                    json!(url)
                );
                let entries = containerd.entry(registry).or_default();
                if !entries.contains(&entry) {
                    entries.push(entry);
                }
            }
        }
    }
    let hosts = containerd.into_iter().map(|(registry, entries)| {
        File::public(format!("/etc/containerd/certs.d/{registry}/hosts.toml"), entries.concat())
    });
    let crio = (!crio.is_empty())
        .then(|| File::public("/etc/containers/registries.conf.d/90-hangar.conf", crio));
    hosts.chain(crio).collect()
}
