//! Builds the `RunInstances` call for a machine.

use hangar_cloud::{Error, marks};
use hangar_crds::{
    Machine,
    platform::aws::{MarketType, Placement, Pool, ReservationPreference, Tag, Tenancy, Volume},
};

use crate::{plan::Plan, query::Query, tags::Tags};

/// Everything but the user data and the client token.
pub(crate) fn run_instances(
    machine: &Machine,
    pool: &Pool,
    plan: &Plan,
    cluster_tags: &[Tag],
) -> Result<Query, Error> {
    let first_subnet = plan.subnets.first().map(|subnet| &subnet.subnet_id);
    let profile = pool.instance_profile.as_ref().filter(|profile| !profile.is_empty());
    let profile_by = if profile.is_some_and(|p| p.starts_with("arn:")) { "Arn" } else { "Name" };
    let query = Query::ec2("RunInstances")
        .with("MinCount", 1)
        .with("MaxCount", 1)
        .with("ImageId", &plan.image.image_id)
        .with("InstanceType", &pool.instance_type)
        .with_optional("SubnetId", machine.spec.failure_domain.as_ref().or(first_subnet))
        .with_list("SecurityGroupId", &plan.security_groups)
        .with_optional(format!("IamInstanceProfile.{profile_by}"), profile)
        .with("MetadataOptions.HttpEndpoint", "enabled")
        .with("MetadataOptions.HttpTokens", "required")
        // With one hop, pods cannot read the user data, which holds the pull secret.
        .with("MetadataOptions.HttpPutResponseHopLimit", 1);
    let mut query = disks(query, pool, plan);

    let mut kinds = vec!["instance", "volume", "network-interface"];
    if let Some(placement) = &pool.placement {
        query = place(query, placement, plan);
        kinds.extend(
            (market(placement, plan) == MarketType::Spot).then_some("spot-instances-request"),
        );
    }
    let name = machine.metadata.name.as_deref().unwrap_or_default();
    Ok(Tags::new(name, cluster_tags, &pool.resource_tags, marks(machine))?.add_to(&kinds, query))
}

/// An image may bring more disks than its root, and may ask for any of them to be kept.
fn disks(mut query: Query, pool: &Pool, plan: &Plan) -> Query {
    let volume = pool.root_volume.as_ref();
    let image = &plan.image;
    let default = Volume::default();
    let is_encrypted = volume.unwrap_or(&default).is_encrypted();
    let key =
        volume.and_then(|volume| volume.encryption_key.as_ref()).filter(|key| !key.is_empty());
    let mappings = image.block_device_mapping.items.iter();
    let disks = mappings.filter_map(|mapping| Some((&mapping.device_name, mapping.ebs.as_ref()?)));
    for ((device, disk), n) in disks.zip(1..) {
        let at = |name| format!("BlockDeviceMapping.{n}.{name}");
        query = query
            .with(at("DeviceName"), device)
            .with(at("Ebs.DeleteOnTermination"), true)
            // EC2 refuses `false` for a snapshot that is encrypted.
            .with_optional(at("Ebs.Encrypted"), is_encrypted.then_some(true))
            .with_optional(at("Ebs.KmsKeyId"), key);
        query = match volume {
            _ if Some(device) != image.root_device_name.as_ref() => {
                query.with_optional(at("Ebs.VolumeSize"), disk.volume_size)
            }
            Some(volume) => query
                .with(at("Ebs.VolumeSize"), volume.size)
                .with(at("Ebs.VolumeType"), &volume.kind)
                .with_optional(at("Ebs.Iops"), volume.iops.filter(|&iops| iops > 0)),
            None => query
                .with_optional(at("Ebs.VolumeSize"), disk.volume_size.max(Some(default.size)))
                .with(at("Ebs.VolumeType"), &default.kind),
        };
    }
    query
}

fn place(query: Query, placement: &Placement, plan: &Plan) -> Query {
    let tenancy = placement.tenancy.map(|tenancy| match tenancy {
        Tenancy::Default => "default",
        Tenancy::Dedicated => "dedicated",
        Tenancy::Host => "host",
    });
    let reservation = placement.capacity_reservation.as_ref();
    let preference = reservation.and_then(|reservation| match reservation.preference? {
        ReservationPreference::Unset => None,
        ReservationPreference::None => Some("none"),
        ReservationPreference::CapacityReservationsOnly => Some("capacity-reservations-only"),
        ReservationPreference::Open => Some("open"),
    });
    let query = query
        .with_optional("Placement.Tenancy", tenancy)
        .with_optional("CapacityReservationSpecification.CapacityReservationPreference", preference)
        .with_optional(
            "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId",
            reservation.and_then(|reservation| reservation.id.as_ref()),
        );
    match market(placement, plan) {
        MarketType::Unset | MarketType::OnDemand => query,
        MarketType::CapacityBlocks => {
            query.with("InstanceMarketOptions.MarketType", "capacity-block")
        }
        // A persistent request would launch an instance that no Machine knows of.
        MarketType::Spot => query
            .with("InstanceMarketOptions.MarketType", "spot")
            .with("InstanceMarketOptions.SpotOptions.SpotInstanceType", "one-time")
            .with("InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior", "terminate")
            .with_optional(
                "InstanceMarketOptions.SpotOptions.MaxPrice",
                placement.spot.as_ref().and_then(|spot| spot.max_price.as_ref()),
            ),
    }
}

/// The market type that the pool gives in either of its fields, or else that of its reservation.
fn market(placement: &Placement, plan: &Plan) -> MarketType {
    let older = placement.capacity_reservation.as_ref().and_then(|r| r.market_type);
    let said =
        [placement.market_type, older].into_iter().flatten().find(|&m| m != MarketType::Unset);
    said.unwrap_or(match plan.reservation.as_ref().and_then(|r| r.reservation_type.as_deref()) {
        Some("capacity-block") => MarketType::CapacityBlocks,
        _ => MarketType::OnDemand,
    })
}
