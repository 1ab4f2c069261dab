//! Checks of a HostedCluster and a NodePool on PowerVC.

use hangar_crds::{HostedCluster, NodePool};
use hangar_egress::guard_url;

use super::duplicate_indexes;
use crate::Problems;

const PATH: &str = "spec.platform.powervc";

pub(crate) fn check_cluster(cluster: &HostedCluster, problems: &mut Problems) {
    match &cluster.spec.platform.powervc {
        None => problems.add(PATH, "is missing: add it, with credentialsSecret and machinesSubnet"),
        Some(powervc) if powervc.credentials_secret.name.is_empty() => problems.add(
            format!("{PATH}.credentialsSecret.name"),
            "is empty: name the Secret with clouds.yaml",
        ),
        Some(_) => {}
    }
    if cluster.spec.networking.machine_network.is_empty() {
        problems.add(
            "spec.networking.machineNetwork",
            "is needed on PowerVC, which does not know its machines' addresses: give the range \
             of the site's DHCP server",
        );
    }
}

pub(crate) fn check_pool(pool: &NodePool, problems: &mut Problems) {
    let Some(powervc) = &pool.spec.platform.powervc else {
        return problems.add(PATH, "is missing: add it, with computeTemplate");
    };
    let repeated = duplicate_indexes(&powervc.zones, |zone| zone);
    for (index, zone) in powervc.zones.iter().enumerate() {
        let path = format!("{PATH}.zones[{index}]");
        if zone.contains(':') {
            problems.add(path, format!("{zone:?} names a host: name a host group"));
        } else if repeated.contains(&index) {
            problems.add(path, format!("{zone:?} is listed twice: remove one"));
        }
    }
    if let Some(url) = powervc.image.as_ref().and_then(|image| image.url.as_ref()) {
        problems.note(format!("{PATH}.image.url"), guard_url(url));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        fixtures::{cluster, pool},
        validate_cluster, validate_pool,
    };

    #[test]
    fn a_cluster_needs_its_settings_and_a_machine_network() {
        let validate = |powervc: Value, ranges: Value| {
            let platform = json!({ "type": "PowerVC", "powervc": powervc });
            let spec = json!({ "platform": platform, "networking": { "machineNetwork": ranges } });
            validate_cluster(&cluster(spec), None).map(drop)
        };
        let named = |name| json!({ "credentialsSecret": { "name": name }, "machinesSubnet": "1" });
        let ranges = || json!([{ "cidr": "192.0.2.0/24" }]);

        assert_eq!(validate(named("login"), ranges()), Ok(()));
        validate(named("login"), json!([])).unwrap_err().assert_only("machineNetwork: is needed");
        validate(named(""), ranges()).unwrap_err().assert_only("credentialsSecret.name: is empty");
        validate(Value::Null, ranges()).unwrap_err().assert_only("powervc: is missing");
    }

    #[test]
    fn a_pool_is_ppc64le_and_names_host_groups() {
        let validate = |arch, powervc: Value| {
            let platform = json!({ "type": "PowerVC", "powervc": powervc });
            validate_pool(&pool(json!({ "platform": platform, "arch": arch })), None, None)
        };
        let zones = |zones: &[&str]| json!({ "computeTemplate": "medium", "zones": zones });
        let local = json!({ "computeTemplate": "medium", "image": { "url": "http://[::1]/a" } });

        assert_eq!(validate("ppc64le", zones(&["Default Group", "e980"])), Ok(()));
        for (arch, powervc, expected) in [
            ("amd64", zones(&[]), "amd64 is not available on PowerVC: use ppc64le"),
            ("ppc64le", Value::Null, "powervc: is missing"),
            ("ppc64le", zones(&["a", "a"]), "zones[1]: \"a\" is listed twice"),
            ("ppc64le", zones(&[":host"]), "names a host: name a host group"),
            ("ppc64le", local, "powervc.image.url: "),
        ] {
            validate(arch, powervc).unwrap_err().assert_only(expected);
        }
    }
}
