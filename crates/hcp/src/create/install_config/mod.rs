//! From the OpenShift installer's `install-config.yaml` to a hosted cluster.

mod fields;
mod nutanix;
mod powervc;

use std::{net::Ipv4Addr, path::Path};

use anyhow::{Result, bail};
use hangar_crds::{names::annotation::USER_DATA_FORMAT, platform::PlatformType};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use self::fields::Fields;
use super::{
    ClusterOptions,
    cluster_flags::is_usable,
    draft::Draft,
    platforms::Vips,
    pool_flags::{image, is_url},
};
use crate::{
    check::{Finding, suggestion},
    cli::platform_word,
    files::{self, Document},
    json::overlay,
};

/// The installer's number of workers when `compute` gives none.
const DEFAULT_WORKERS: u32 = 3;
const INSTALLER_MACHINE_NETWORK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 16);

/// Which part of the file each part of the manifests came from.
#[derive(Default)]
pub(super) struct Origins {
    document: Option<Document>,
    /// An object's kind and name, a field of it, and a field of the file. The most exact come last.
    fields: Vec<(String, String, String)>,
}

impl Origins {
    /// Points a finding at the line of the file that led to it.
    pub(super) fn trace(&self, finding: &mut Finding) {
        let source = self.fields.iter().rev().find_map(|(object, field, source)| {
            let rest = finding.field.strip_prefix(field).filter(|_| finding.object == *object)?;
            Some(format!("{source}{rest}"))
        });
        if let Some((document, source)) = self.document.as_ref().zip(source) {
            (finding.file, finding.line) = (document.file.clone(), document.line(&source));
        }
    }
}

pub(super) fn read(
    path: &Path,
    options: &ClusterOptions,
    start: impl Fn(&str, PlatformType) -> Draft,
) -> Result<Draft> {
    let mut file = Fields::new(files::document(path)?);
    let kind = platform(&file)?;
    let own_name = file.text("metadata.name")?;
    let name = options.name.clone().or(own_name).ok_or_else(|| file.missing("metadata.name"))?;
    let mut draft = start(&name, kind);
    let block = format!("platform.{}", platform_word(kind));

    let vips = vips(&mut file, &block)?;
    vips.describe(&mut draft);
    drop_unset_machine_network(&mut file, &vips);
    general(&mut file, &mut draft)?;
    secrets(&mut file, &mut draft, options)?;
    let defaults = format!("{block}.defaultMachinePlatform");
    let is_nutanix = kind == PlatformType::Nutanix;
    let read_cluster = if is_nutanix { nutanix::cluster } else { powervc::cluster };
    let read_pool = if is_nutanix { nutanix::pool } else { powervc::pool };
    let usual = read_cluster(&mut file, &mut draft)?;
    let shared = overlay(usual, read_pool(&mut file, &defaults)?);
    let image = os_image(&mut file, &block, kind, options)?;

    let mut origins = vec![(format!("HostedCluster {name}"), String::new(), "metadata".into())];
    for (field, source) in [("spec.", ""), ("spec.dns.", ""), ("spec.configuration.", "")] {
        origins.push((format!("HostedCluster {name}"), field.into(), source.into()));
    }
    let mut compute = file.items("compute")?;
    if compute.is_empty() {
        compute.push("compute[0]".into());
    }
    for entry in compute {
        let pool_name = format!(
            "{name}-{}",
            file.text(&format!("{entry}.name"))?.as_deref().unwrap_or("worker")
        );
        file.leave_out_unless(
            &format!("{entry}.hyperthreading"),
            "Enabled",
            "the node image decides",
        );
        let own = overlay(shared.clone(), read_pool(&mut file, &format!("{entry}.{block}"))?);
        let spec = json!({
            "replicas": file.number(&format!("{entry}.replicas"))?.unwrap_or(DEFAULT_WORKERS),
            "arch": file.text(&format!("{entry}.architecture"))?,
            "platform": { platform_word(kind): own },
        });
        draft.pools.push(overlay(
            json!({ "metadata": { "name": pool_name }, "spec": spec }),
            image.clone(),
        ));
        origins.push((format!("NodePool {pool_name}"), "spec".into(), entry));
    }
    file.finish()?;
    draft.origins = Origins { document: Some(file.document), fields: origins };
    Ok(draft)
}

fn platform(file: &Fields) -> Result<PlatformType> {
    let known = [PlatformType::Nutanix, PlatformType::PowerVC];
    let named: Vec<_> =
        file.peek("platform").as_object().into_iter().flat_map(|p| p.keys()).collect();
    match named.as_slice() {
        [only] => known.into_iter().find(|&kind| platform_word(kind) == **only).ok_or_else(|| {
            let hint = suggestion(only, ["nutanix", "powervc"].into_iter());
            file.error_at(
                &format!("platform.{only}"),
                format!("only nutanix and powervc can be read{hint}"),
            )
        }),
        _ => bail!(file.error_at("platform", "must have one of nutanix and powervc")),
    }
}

fn general(file: &mut Fields, draft: &mut Draft) -> Result<()> {
    file.leave_out_unless("apiVersion", "v1", "the file is read as v1");
    file.leave_out(
        "controlPlane",
        "the control plane runs as pods on the management cluster, and has no machines",
    );
    file.leave_out("credentialsMode", "there is no cloud credential operator");
    if file.text("publish")?.is_some_and(|publish| publish != "External") {
        let remedy = "the API would be as public as the management cluster makes it: set External";
        bail!(file.error_at("publish", remedy));
    }
    let services = file.texts("networking.serviceNetwork")?.into_iter();
    let mut mirrors = Vec::new();
    for list in ["imageContentSources", "imageDigestSources"] {
        for item in file.items(list)? {
            let source = file.text(&format!("{item}.source"))?;
            mirrors.push(
                json!({ "source": source, "mirrors": file.texts(&format!("{item}.mirrors"))? }),
            );
        }
    }
    draft.set_spec(json!({
        "dns": { "baseDomain": file.text("baseDomain")? },
        "networking": {
            "networkType": file.text("networking.networkType")?,
            "clusterNetwork": file.whole("networking.clusterNetwork")?,
            "machineNetwork": file.whole("networking.machineNetwork")?,
            "serviceNetwork": services.map(|cidr| json!({ "cidr": cidr })).collect::<Value>(),
        },
        "fips": Some(file.whole("fips")?).filter(|fips| fips != false),
        "configuration": { "proxy": file.whole("proxy")? },
        "imageContentSources": mirrors,
    }));
    if let Some(pem) = file.text("additionalTrustBundle")? {
        let bundle = draft.trust_bundle("user-ca-bundle", pem);
        draft.set_spec(json!({ "additionalTrustBundle": bundle }));
        if draft.kind == PlatformType::Nutanix {
            draft.set_spec(
                json!({ "platform": { "nutanix": { "prismCentral": { "trustBundle": bundle } } } }),
            );
        }
    }
    Ok(())
}

fn secrets(file: &mut Fields, draft: &mut Draft, options: &ClusterOptions) -> Result<()> {
    let flags = &options.cluster;
    let keep: [fn(&mut Draft, String); 2] = [Draft::pull_secret, Draft::ssh_keys];
    let entries = [
        ("pullSecret", ".dockerconfigjson", "JSON like Docker's config.json", &flags.pull_secret),
        ("sshKey", "id_rsa.pub", "OpenSSH public keys, one a line", &flags.ssh_key),
    ];
    for ((field, key, form, flag), keep) in entries.into_iter().zip(keep) {
        match file.text(field)?.filter(|_| flag.is_none()) {
            Some(text) if text.trim_end_matches(['}', ' ', '\n']).ends_with("...") => {
                file.left_out(field, "it is a placeholder");
            }
            Some(text) if is_usable(field, key, &text) => keep(draft, text),
            Some(_) => bail!(file.error_at(field, format!("must be {form}"))),
            None => {}
        }
    }
    Ok(())
}

fn vips(file: &mut Fields, block: &str) -> Result<Vips> {
    let mut first = |name: &str| -> Result<_> {
        let old = file.text(&format!("{block}.{name}"))?;
        let list = format!("{block}.{name}s");
        let all = file.texts(&list)?;
        if all.len() > 1 {
            file.left_out(&format!("{list}[1]"), "a cluster has one");
        }
        Ok(all.into_iter().next().or(old))
    };
    let api_vip = first("apiVIP")?;
    let ingress_vip = first("ingressVIP")?;
    let path = format!("{block}.loadBalancer.type");
    let user_managed_load_balancer = match file.text(&path)?.as_deref() {
        Some("UserManaged") => true,
        Some("OpenShiftManagedDefault") | None => false,
        Some(_) => bail!(file.error_at(&path, "must be UserManaged or OpenShiftManagedDefault")),
    };
    Ok(Vips { api_vip, ingress_vip, user_managed_load_balancer })
}

/// The installer writes a range even where nobody gave one, and it would then contradict the VIPs.
fn drop_unset_machine_network(file: &mut Fields, vips: &Vips) {
    const PATH: &str = "networking.machineNetwork";
    let is_elsewhere = |vip: &str| {
        vip.parse().is_ok_and(|vip: Ipv4Addr| !INSTALLER_MACHINE_NETWORK.contains(&vip))
    };
    if *file.peek(PATH) == json!([{ "cidr": INSTALLER_MACHINE_NETWORK }])
        && !vips.user_managed_load_balancer
        && vips.ingress_vip.as_deref().is_some_and(is_elsewhere)
    {
        file.leave_out(PATH, "it is the installer's default, and the ingress VIP is not in it");
    }
}

/// The installer's images are CoreOS, which reads Ignition.
fn os_image(
    file: &mut Fields,
    block: &str,
    kind: PlatformType,
    options: &ClusterOptions,
) -> Result<Value> {
    let path = format!("{block}.clusterOSImage");
    let Some(given) = file.text(&path)?.filter(|_| options.pool.node_image.is_none()) else {
        return Ok(Value::Null);
    };
    let (name, checksum) =
        given.split_once("?sha256=").map_or((&*given, None), |(url, sum)| (url, Some(sum)));
    let checksum = options.pool.node_image_checksum.as_deref().or(checksum);
    if is_url(name) && checksum.is_none() {
        file.left_out(&path, "an import needs a checksum: add ?sha256=…, or give --node-image");
        return Ok(Value::Null);
    }
    Ok(json!({
        "metadata": { "annotations": { USER_DATA_FORMAT: "Ignition" } },
        "spec": { "platform": image(kind, name, checksum)? },
    }))
}
