//! What a user is told of each mistake, before anything is launched.

use std::sync::Arc;

use anyhow::{Result, ensure};
use hangar_cloud::ErrorClass;
use hangar_stand_ins::aws::{User, policy_allowing, xml::text};
use serde_json::{Value, json};

use super::{Moto, instances::reservation, refusal};
use crate::harness::mentions;

fn pool(aws: Value) -> Value {
    json!({ "platform": { "aws": aws } })
}

fn in_vpc(id: &str) -> Value {
    json!({ "cloudProviderConfig": { "vpc": id } })
}

fn tags(prefix: &str, count: usize, value: &str) -> Value {
    let tags = (0..count).map(|n| json!({ "key": format!("{prefix}{n}"), "value": value }));
    json!({ "resourceTags": tags.collect::<Value>() })
}

pub(super) async fn each_wrong_setting_is_named_with_its_remedy(moto: Arc<Moto>) -> Result<()> {
    let account = &moto.aws.account;
    let other = account.ec2("CreateVpc", &[("CidrBlock", "172.31.0.0/16")]).await?;
    let other = text(&other, "vpcId");
    let far_subnet = account.add_subnet(other, "eu-west-1a", "172.31.0.0/24").await?;
    let far_group = [("VpcId", other), ("GroupName", "far"), ("GroupDescription", "far")];
    let far_group = account.ec2("CreateSecurityGroup", &far_group).await?;
    moto.aws.proxy_state().capacity_reservations =
        vec![reservation("cr-1", "default", "active"), reservation("cr-2", "default", "expired")];

    let subnet = |id: &str| json!({ "id": id, "filters": null });
    let unmatched = json!({ "filters": [{ "name": "tag:a", "values": ["b"] }] });
    let reserved = |id, instance_type| {
        pool(json!({
            "instanceType": instance_type,
            "subnet": { "id": moto.aws.subnets.first(), "filters": null },
            "placement": { "capacityReservation": { "id": id } },
        }))
    };
    let in_pools = [
        (json!({ "image": "ami-0123" }), "aws.ami: The image id '[ami-0123]' does not exist"),
        (json!({ "image": "self/other-*" }), "aws.ami: nothing matches it: correct it"),
        (json!({ "image": "self/windows" }), "runs Windows, and workers run Linux: choose"),
        (json!({ "image": "ami-00000000000000003" }), "for arm64, and the pool's arch is amd64"),
        (pool(json!({ "instanceType": "m6a.lrage" })), "aws.instanceType: The following"),
        (pool(json!({ "instanceType": "m6g.large" })), "aws.instanceType: m6g.large runs arm64"),
        (pool(json!({ "rootVolume": { "size": 8, "type": "gp3" } })), "size: 8 GiB cannot hold"),
        (pool(json!({ "subnet": subnet("subnet-0123") })), "(InvalidSubnetID.NotFound): correct"),
        (pool(json!({ "subnet": subnet("") })), "aws.subnet: names nothing"),
        (pool(json!({ "subnet": unmatched })), "aws.subnet: nothing matches it"),
        (pool(json!({ "subnet": subnet(&far_subnet) })), "choose subnets of the VPC"),
        (pool(json!({ "securityGroups": [unmatched] })), "aws.securityGroups[0]: nothing matches"),
        (
            pool(json!({ "securityGroups": [{ "id": text(&far_group, "groupId") }] })),
            "choose one that is",
        ),
        (pool(json!({ "instanceProfile": "nobody" })), "Instance profile nobody not found"),
        (reserved("cr-0", "m6a.large"), "aws.placement.capacityReservation.id: There is none"),
        (reserved("cr-1", "m6a.xlarge"), "cr-1 holds m6a.large: set instanceType to that"),
        (reserved("cr-1", "m6a.large"), "aws.subnet: the reservation is only in eu-west-1b"),
        (reserved("cr-2", "m6a.large"), "cr-2 is expired"),
    ];
    let with_clusters = [
        (in_vpc("vpc-0123"), json!({}), "aws.cloudProviderConfig.vpc: "),
        (in_vpc(other), json!({}), "serviceNetwork 172.31.0.0/16 overlaps 172.31.0.0/16 of vpc-"),
        (json!({ "cloudProviderConfig": null }), json!({}), "cloudProviderConfig.vpc names"),
        (tags("a", 1, "b"), pool(tags("a", 1, "c")), "or set overridePolicy: Allow"),
        (tags("a", 25, "b"), pool(tags("c", 25, "d")), "there are 53, and EC2 takes at most 50"),
    ];
    let in_pools = in_pools.map(|(template, expected)| (json!({}), template, expected));
    for (cluster, template, expected) in in_pools.into_iter().chain(with_clusters) {
        let mut operator = moto.operator(cluster, json!({})).await?;
        *moto.template.lock() = template;
        let error = refusal(operator.add(1).await).map_err(|error| error.context(expected))?;
        mentions(&error.to_string(), &[expected])?;
        assert_eq!(error.class, ErrorClass::Invalid, "{error}");
    }
    ensure!(moto.calls("RunInstances").is_empty());
    Ok(())
}

/// It also shows that the peer checks signatures and policies.
pub(super) async fn wrong_keys_and_missing_permissions_are_named(moto: Arc<Moto>) -> Result<()> {
    let reader = moto.aws.account.add_user("reader", &policy_allowing("ec2:Describe*")).await?;
    let forger = User { name: "forger".into(), key_id: reader.key_id.clone(), secret: "x".into() };
    for (user, expected) in [
        (forger, "(SignatureDoesNotMatch): renew the credentials"),
        (reader, "allow ec2:CreateSecurityGroup in the IAM policy"),
    ] {
        let mut operator = moto.operator(json!({}), json!({})).await?;
        operator.account = moto.account_of(&user, &moto.aws.front.authority)?;
        operator.restart()?;
        let error = refusal(operator.add(1).await)?;
        mentions(&error.to_string(), &[expected])?;
        assert_eq!(error.class, ErrorClass::Auth);
        // A group that was refused is not waited for.
        if user.name == "reader" {
            operator.release().await?;
        }
    }
    Ok(())
}
