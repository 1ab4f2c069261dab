//! Which of the user's edits a machine has yet to take on. Writing out a default is no edit.

use hangar_crds::{
    machine::{MachineTemplate, Source},
    platform::{
        PlatformType, PoolPlatform, agent,
        aws::{self, ImageType, MarketType, ReservationPreference, Tenancy},
        kubevirt,
    },
};
use hangar_validation::parse_thousandths;

/// The parts of the pool's settings that the user has changed between `made` and `wanted`.
pub fn between(made: &MachineTemplate, wanted: &MachineTemplate) -> impl Iterator<Item = Source> {
    let edited =
        wanted.sources.iter().filter(|(source, digest)| made.sources.get(source) != Some(digest));
    edited
        .map(|(source, _)| *source)
        .filter(|source| *source != Source::Platform || !is_same_machine(made, wanted))
}

fn is_same_machine(made: &MachineTemplate, wanted: &MachineTemplate) -> bool {
    // A Release's default image may change, and that replaces nothing.
    let take_the_default = made.platform.image().is_none() && wanted.platform.image().is_none();
    (take_the_default || made.image == wanted.image)
        && made.user_data == wanted.user_data
        && canonical(made) == canonical(wanted)
}

/// The platform's settings in one spelling. A plain reference to the image is left out.
fn canonical(template: &MachineTemplate) -> PoolPlatform {
    let mut platform = template.platform.clone();
    if platform.kind == PlatformType::KubeVirt {
        canonical_kubevirt(platform.kubevirt.get_or_insert_default());
    }
    if let Some(pool) = &mut platform.aws {
        canonical_aws(pool);
    }
    if let Some(pool) = &mut platform.nutanix {
        pool.cores_per_socket = Some(pool.cores_per_socket());
        pool.boot_type = Some(pool.boot_type());
        pool.image.take_if(|image| image.name.is_some());
    }
    if let Some(pool) = &mut platform.powervc {
        pool.image.take_if(|image| image.name.is_some());
    }
    if let Some(pool) = &mut platform.agent {
        pool.agent_label_selector.take_if(|selector| *selector == agent::LabelSelector::default());
    }
    platform.agent.take_if(|pool| pool.agent_label_selector.is_none() && pool.image.is_none());
    platform
}

fn canonical_kubevirt(pool: &mut kubevirt::Pool) {
    let volume = &mut pool.root_volume;
    volume.disk_image = None;
    volume.cache_strategy.get_or_insert_default();
    volume.persistent.storage_class.take_if(|name| name.is_empty());
    for quantity in [&mut pool.compute.memory, &mut volume.persistent.size] {
        if let Some(thousandths) = parse_thousandths(&quantity.0) {
            quantity.0 = format!("{thousandths}m");
        }
    }
}

fn canonical_aws(pool: &mut aws::Pool) {
    pool.ami = None;
    pool.image_type.get_or_insert(ImageType::Linux);
    pool.instance_profile.take_if(|name| name.is_empty());
    let volume = pool.root_volume.get_or_insert_default();
    volume.encrypted = Some(volume.is_encrypted());
    volume.encryption_key.take_if(|key| key.is_empty());
    volume.iops.take_if(|iops| *iops == 0);

    let Some(placement) = &mut pool.placement else { return };
    placement.tenancy.take_if(|tenancy| *tenancy == Tenancy::Default);
    placement.spot.take_if(|spot| spot.max_price.is_none());
    if let Some(reservation) = &mut placement.capacity_reservation {
        reservation.market_type.take_if(|market| *market == MarketType::Unset);
        reservation.preference.take_if(|preference| *preference == ReservationPreference::Unset);
    }
    // With a reservation, the default market is the reservation's.
    let is_unreserved = placement.capacity_reservation.is_none();
    placement.market_type.take_if(|market| {
        *market == MarketType::Unset || is_unreserved && *market == MarketType::OnDemand
    });
    pool.placement.take_if(|placement| {
        is_unreserved && placement.tenancy.is_none() && placement.market_type.is_none()
    });
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// `image` is the Release's default at the time.
    fn template(kind: &str, settings: &Value, image: &str) -> MachineTemplate {
        let platform = json!({ "type": kind, kind.to_lowercase(): settings });
        let platform: PoolPlatform = serde_json::from_value(platform).unwrap();
        MachineTemplate {
            sources: [(Source::Platform, settings.to_string())].into(),
            image: platform.image().unwrap_or(image).into(),
            platform,
            ..MachineTemplate::default()
        }
    }

    fn with(base: &Value, edit: &Value) -> Value {
        let fields = [base, edit].into_iter().filter_map(Value::as_object).flatten();
        fields.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    #[test]
    fn writing_out_a_default_changes_nothing_and_another_value_does() {
        let disk =
            |image| json!({ "rootVolume": { "diskImage": { "containerDiskImage": image } } });
        let volume = |on| json!({ "rootVolume": { "size": 120, "type": "gp3", "encrypted": on } });
        let platforms = [
            (
                "KubeVirt",
                Value::Null,
                vec![
                    (json!({}), json!({ "attachDefaultNetwork": false })),
                    (
                        json!({ "compute": { "cores": 2, "memory": "8192Mi" } }),
                        json!({ "compute": { "memory": "8G" } }),
                    ),
                    (
                        json!({ "rootVolume": { "cacheStrategy": { "type": "None" } } }),
                        json!({ "rootVolume": { "persistent": { "size": "33Gi" } } }),
                    ),
                    (disk("default"), disk("own")),
                ],
            ),
            (
                "AWS",
                json!({ "instanceType": "m6a.large", "subnet": { "id": "subnet-1" } }),
                vec![
                    (volume(true), volume(false)),
                    (json!({ "ami": "default", "imageType": "Linux" }), json!({ "ami": "own" })),
                    (
                        json!({ "placement": { "tenancy": "default", "marketType": "OnDemand" } }),
                        json!({ "placement": { "marketType": "Spot" } }),
                    ),
                ],
            ),
            (
                "Nutanix",
                json!({ "sockets": 2, "memoryMiB": 8192, "osDisk": { "diskSizeGiB": 40 } }),
                vec![
                    (json!({ "coresPerSocket": 1 }), json!({ "coresPerSocket": 2 })),
                    (json!({ "bootType": "Legacy" }), json!({ "bootType": "UEFI" })),
                ],
            ),
            (
                "PowerVC",
                json!({ "computeTemplate": "small" }),
                vec![(
                    json!({ "image": { "name": "default" } }),
                    json!({ "image": { "name": "own" } }),
                )],
            ),
            (
                "Agent",
                Value::Null,
                vec![(
                    json!({ "agentLabelSelector": {} }),
                    json!({ "agentLabelSelector": { "matchLabels": { "rack": "a" } } }),
                )],
            ),
        ];
        for (kind, base, edits) in platforms {
            let made = template(kind, &base, "default");
            for (same, other) in edits {
                let changes = [&same, &other].map(|edit| {
                    let edited = template(kind, &with(&base, edit), "default");
                    (between(&made, &edited).count(), between(&edited, &made).count())
                });
                assert_eq!(changes, [(0, 0), (1, 1)], "{kind}: {same} and {other}");
            }
        }
    }

    #[test]
    fn a_default_that_is_written_out_after_the_releases_image_has_changed_changes_nothing() {
        let made = template("KubeVirt", &Value::Null, "earlier");
        assert_eq!(between(&made, &template("KubeVirt", &json!({}), "later")).count(), 0);
    }
}
