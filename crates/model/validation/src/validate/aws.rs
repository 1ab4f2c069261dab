//! Checks of a HostedCluster and a NodePool on AWS.

use hangar_crds::{
    HostedCluster, NodePool,
    platform::aws::{MarketType, Placement, ResourceRef, Tag, Volume},
};

use super::{RESERVED_LABEL_PREFIX, duplicate_indexes};
use crate::Problems;

const PATH: &str = "spec.platform.aws";

/// Accepts only names of the form that Amazon's regions have, because a region becomes part of a
/// host name.
pub fn check_aws_region(region: &str) -> Result<(), String> {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase());
    match region.split('-').collect::<Vec<_>>().as_slice() {
        [area, words @ .., number]
            if (2..=4).contains(&area.len())
                && is_word(area)
                && (1..=2).contains(&words.len())
                && words.iter().all(|word| is_word(word))
                && !number.starts_with('+')
                && number.parse::<u8>().is_ok() =>
        {
            Ok(())
        }
        _ => Err(format!("{region:?} is not a region: write one such as eu-west-1")),
    }
}

pub(crate) fn check_cluster(cluster: &HostedCluster, problems: &mut Problems) {
    let Some(aws) = &cluster.spec.platform.aws else {
        return problems.add(PATH, "is missing: add it, with a region");
    };
    problems.note(format!("{PATH}.region"), check_aws_region(&aws.region));
    check_tags(&aws.resource_tags, problems);
    for index in duplicate_indexes(&aws.service_endpoints, |endpoint| &endpoint.name) {
        let path = format!("{PATH}.serviceEndpoints[{index}]");
        problems.add(path, "an earlier endpoint is for the same service: keep one");
    }
}

pub(crate) fn check_pool(pool: &NodePool, problems: &mut Problems) {
    let Some(aws) = &pool.spec.platform.aws else {
        return problems.add(PATH, "is missing: add it, with an instanceType and a subnet");
    };
    if let Some(ami) = pool.spec.platform.image().filter(|ami| !names_an_image(ami)) {
        let remedy = "write an ID such as ami-0123456789abcdef0, or OWNER/NAME";
        problems.add(format!("{PATH}.ami"), format!("{ami:?} names no image: {remedy}"));
    }
    check_reference("subnet", &aws.subnet, problems);
    for (index, group) in aws.security_groups.iter().enumerate() {
        check_reference(&format!("securityGroups[{index}]"), group, problems);
    }
    check_tags(&aws.resource_tags, problems);
    aws.root_volume.iter().for_each(|volume| check_volume(volume, problems));
    aws.placement.iter().for_each(|placement| check_market(placement, problems));
}

fn names_an_image(text: &str) -> bool {
    let by_name = |(owner, name): (&str, &str)| !owner.is_empty() && !name.is_empty();
    text.split_once('/').map_or(text.starts_with("ami-"), by_name)
}

fn check_reference(field: &str, reference: &ResourceRef, problems: &mut Problems) {
    if reference.id.as_ref().is_none_or(String::is_empty) && reference.filters.is_empty() {
        problems.add(format!("{PATH}.{field}"), "names nothing: set id or filters");
    }
    for (index, _) in reference.filters.iter().enumerate().filter(|(_, f)| f.values.is_empty()) {
        problems.add(format!("{PATH}.{field}.filters[{index}].values"), "is empty: give a value");
    }
}

fn check_tags(tags: &[Tag], problems: &mut Problems) {
    let path = |index| format!("{PATH}.resourceTags[{index}].key");
    for (index, Tag { key, .. }) in tags.iter().enumerate() {
        if key.starts_with(RESERVED_LABEL_PREFIX) || key.to_lowercase().starts_with("aws:") {
            problems.add(path(index), format!("Hangar or AWS keeps {key} for itself: remove it"));
        }
    }
    for index in duplicate_indexes(tags, |tag| &tag.key) {
        problems.add(path(index), "an earlier tag has the same key: keep one");
    }
}

fn check_volume(volume: &Volume, problems: &mut Problems) {
    let kind = volume.kind.as_str();
    let mut add =
        |field, message: String| problems.add(format!("{PATH}.rootVolume.{field}"), message);
    match (kind, volume.iops.is_some_and(|iops| iops > 0)) {
        ("st1" | "sc1", _) => add("type", format!("nothing boots from {kind}: use gp3")),
        ("io1" | "io2", false) => add("iops", format!("{kind} needs it: set it, or use gp3")),
        ("gp2" | "standard", true) => {
            add("iops", format!("{kind} takes none: remove it, or use gp3"))
        }
        _ => {}
    }
    let has_key = volume.encryption_key.as_ref().is_some_and(|key| !key.is_empty());
    if has_key && volume.encrypted == Some(false) {
        add("encryptionKey", "encrypted is false: remove one of them".into());
    }
}

fn check_market(placement: &Placement, problems: &mut Problems) {
    let reservation = placement.capacity_reservation.as_ref();
    let given = [placement.market_type, reservation.and_then(|r| r.market_type)];
    let path = |field| format!("{PATH}.placement.capacityReservation.{field}");
    match given.map(|market| market.filter(|&market| market != MarketType::Unset)) {
        [Some(newer), Some(older)] if newer != older => {
            problems.add(path("marketType"), "differs from placement.marketType: remove it");
        }
        [_, Some(MarketType::Spot)] => {
            problems.add(path("marketType"), "Spot has no reservations: use placement.marketType");
        }
        given
            if given.contains(&Some(MarketType::CapacityBlocks))
                && reservation.is_none_or(|reservation| reservation.id.is_none()) =>
        {
            problems.add(path("id"), "CapacityBlocks needs it: name the block");
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        Problems,
        fixtures::{cluster, pool},
        validate_cluster, validate_pool,
    };

    fn validate(field: &str, value: Value) -> Result<(), Problems> {
        let mut aws = json!({ "instanceType": "m6a.large", "subnet": { "id": "subnet-1" } });
        aws[field] = value;
        validate_pool(&pool(json!({ "platform": { "type": "AWS", "aws": aws } })), None, None)
    }

    #[test]
    fn each_mistake_in_a_pool_is_one_problem_at_its_field() {
        assert_eq!(validate("ami", json!("123456789012/node-*")), Ok(()));
        let tag = |key| json!({ "key": key, "value": "v" });
        let keyed = json!({ "size": 8, "type": "gp3", "encrypted": false, "encryptionKey": "k" });
        let both = json!({ "marketType": "OnDemand", "capacityReservation": { "marketType": "CapacityBlocks" } });
        for (field, value, expected) in [
            ("ami", json!("node-*"), "aws.ami: \"node-*\" names no image"),
            ("subnet", json!({}), "aws.subnet: names nothing"),
            ("securityGroups", json!([{ "filters": [{ "name": "a", "values": [] }] }]), "is empty"),
            ("resourceTags", json!([tag("hangar.dev/mark")]), "resourceTags[0].key: Hangar or"),
            ("resourceTags", json!([tag("AWS:a")]), "keeps AWS:a for itself"),
            ("resourceTags", json!([tag("a"), tag("a")]), "resourceTags[1].key: an earlier"),
            ("rootVolume", json!({ "size": 8, "type": "st1" }), "type: nothing boots from st1"),
            ("rootVolume", json!({ "size": 8, "type": "io2" }), "iops: io2 needs it"),
            ("rootVolume", json!({ "size": 8, "type": "gp2", "iops": 9 }), "iops: gp2 takes none"),
            ("rootVolume", keyed, "encryptionKey: encrypted is false"),
            ("placement", json!({ "marketType": "CapacityBlocks" }), "id: CapacityBlocks needs"),
            ("placement", both, "marketType: differs from"),
        ] {
            validate(field, value).unwrap_err().assert_only(expected);
        }
    }

    #[test]
    fn each_mistake_in_a_cluster_is_one_problem_at_its_field() {
        let ec2 = json!({ "name": "ec2", "url": "https://a.example" });
        for (aws, expected) in [
            (json!(null), "spec.platform.aws: is missing"),
            (json!({ "region": "eu-west-1a" }), "region: \"eu-west-1a\" is not a region"),
            (json!({ "region": "us-gov-west-1", "serviceEndpoints": [ec2, ec2] }), "Endpoints[1]"),
        ] {
            let cluster = cluster(json!({ "platform": { "type": "AWS", "aws": aws } }));
            validate_cluster(&cluster, None).unwrap_err().assert_only(expected);
        }
    }
}
