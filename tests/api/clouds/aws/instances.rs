//! What EC2 holds after each setting. What moto forgets is read from the call, whose parameters
//! the peer has checked against Amazon's model.

use std::{io::Read, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use hangar_cloud::{Addresses, Creation, Deletion, ErrorClass, State};
use hangar_crds::{names::label, release::UserDataFormat};
use hangar_stand_ins::aws::{
    Form, Trouble,
    xml::{items, tag, text},
};
use serde_json::{Value, json};

use super::{Moto, reconfigure, refusal};
use crate::{clouds::operator::user_data, harness::mentions};

const OLD_IMAGE: &str = "ami-00000000000000001";

fn last_launch(moto: &Moto) -> Result<Form> {
    moto.calls("RunInstances").pop().context("nothing was launched")
}

fn has(form: &Form, expected: &[(&str, &str)]) -> Result<()> {
    for (name, value) in expected {
        let found = form.get(*name).map(String::as_str).unwrap_or_default();
        ensure!(found == *value, "{name} is {found:?}, and not {value:?}");
    }
    Ok(())
}

async fn add_group(moto: &Moto, name: &str) -> Result<String> {
    let group = [("VpcId", &*moto.aws.vpc), ("GroupName", name), ("GroupDescription", name)];
    Ok(text(&moto.aws.account.ec2("CreateSecurityGroup", &group).await?, "groupId").into())
}

pub(super) async fn an_instance_is_what_its_pool_asks_for(moto: Arc<Moto>) -> Result<()> {
    let (account, subnet) = (&moto.aws.account, moto.aws.subnets.last().context("no subnet")?);
    let (by_id, by_filter) = (add_group(&moto, "db").await?, add_group(&moto, "web").await?);
    account.iam("CreateInstanceProfile", &[("InstanceProfileName", "workers")]).await?;
    let cluster = json!({ "resourceTags": [
        { "key": "team", "value": "a&b = é" },
        { "key": "tier", "value": "any", "overridePolicy": "Allow" },
        { "key": label::MARK, "value": "forged", "overridePolicy": "Allow" },
    ] });
    let pool = json!({
        "instanceType": "g4dn.xlarge",
        "instanceProfile": "workers",
        "subnet": { "id": subnet, "filters": null },
        "securityGroups": [{ "id": by_id }, { "filters": [{ "name": "group-name", "values": ["web"] }] }],
        "rootVolume": { "size": 50, "type": "gp3", "iops": 4000, "encryptionKey": "alias/disks" },
        "resourceTags": [
            { "key": "tier", "value": "gpu" },
            { "key": "Name", "value": "mine" },
            { "key": label::MACHINE_KEY, "value": "forged" },
        ],
    });
    let mut operator = moto.operator(cluster, json!({})).await?;
    *moto.template.lock() = json!({ "image": OLD_IMAGE, "platform": { "aws": pool } });
    let offer = operator.add(1).await?;
    operator.converge().await?;

    assert_eq!((offer.shape.cores, offer.shape.memory_mib), (4, 16384));
    assert_eq!(offer.shape.devices, [("nvidia.com/gpu".into(), 1)].into());
    assert_eq!(offer.topology.zone.as_deref(), Some("eu-west-1b"));
    let (instance, mark) = (moto.instance(&operator).await?, &operator.account.mark);
    let workers = account.groups(mark).await?.pop().context("no security group")?;
    let own = [text(&workers, "groupId"), ":instance-profile/workers<"];
    mentions(
        &instance.xml,
        &[&[OLD_IMAGE, "g4dn.xlarge", subnet, &by_id, &by_filter], &own[..]].concat(),
    )?;
    let tags = ["team", "tier", "Name"].map(|key| instance.tag(key));
    assert_eq!(tags, [Some("a&amp;b = é"), Some("gpu"), Some("mine")]);
    assert_eq!(tag(&workers, "tier"), Some("any"));

    let volume = account.volumes(mark).await?.pop().context("no volume")?;
    assert_eq!(
        ["size", "volumeType", "encrypted"].map(|f| text(&volume, f)),
        ["50", "gp3", "true"]
    );
    assert_eq!(tag(&volume, "tier"), Some("gpu"));
    let machine = operator.machines.first().context("no machine")?;
    let expected = [
        ("BlockDeviceMapping.1.Ebs.Iops", "4000"),
        ("BlockDeviceMapping.1.Ebs.KmsKeyId", "alias/disks"),
        ("TagSpecification.3.ResourceType", "network-interface"),
        ("ClientToken", &format!("hangar-{}", machine.spec.key)),
    ];
    has(&last_launch(&moto)?, &expected)?;
    assert_eq!(machine.spec.provider_id, Some(format!("aws:///eu-west-1b/{}", instance.id)));
    let listed = operator.instance_cache.instances();
    let Some(Addresses::Reported(addresses)) = listed.first().map(|listed| &listed.addresses)
    else {
        bail!("no addresses in {listed:?}")
    };
    assert_eq!(addresses.first(), Some(&text(&instance.xml, "privateIpAddress").parse()?));
    operator.finish().await
}

pub(super) async fn a_plain_pool_gets_safe_defaults_and_the_newest_image_of_its_owner(
    moto: Arc<Moto>,
) -> Result<()> {
    let mut operator = moto.operator(json!({ "cloudProviderConfig": null }), json!({})).await?;
    let offer = operator.add(1).await?;
    operator.converge().await?;
    let domains = offer.failure_domains.iter().map(|domain| &domain.name);
    ensure!(domains.eq(&moto.aws.subnets) && offer.topology.zone.is_none(), "{offer:?}");

    let instance = moto.instance(&operator).await?;
    let found =
        ["imageId", "httpTokens", "httpPutResponseHopLimit"].map(|f| text(&instance.xml, f));
    assert_eq!(found, ["ami-00000000000000002", "required", "1"]);
    assert_eq!(
        instance.tag("Name"),
        operator.machines.first().and_then(|m| m.metadata.name.as_deref())
    );
    let volume = moto.aws.account.volumes(&operator.account.mark).await?.concat();
    let found = ["device", "size", "volumeType", "encrypted"].map(|field| text(&volume, field));
    assert_eq!(found, ["/dev/xvda", "120", "gp3", "true"]);
    operator.finish().await?;

    moto.set_pool(json!({ "rootVolume": { "size": 20, "type": "gp2", "encrypted": false } }));
    operator.restart()?;
    operator.add(1).await?;
    operator.converge().await?;
    let volume = moto.aws.account.volumes(&operator.account.mark).await?.concat();
    assert_eq!(["volumeType", "encrypted"].map(|field| text(&volume, field)), ["gp2", "false"]);
    operator.finish().await
}

pub(super) fn reservation(id: &str, kind: &str, state: &str) -> String {
    format!(
        "<item><capacityReservationId>{id}</capacityReservationId><state>{state}</state>\
         <reservationType>{kind}</reservationType><instanceType>m6a.large</instanceType>\
         <availabilityZone>eu-west-1b</availabilityZone></item>"
    )
}

pub(super) async fn spot_tenancy_and_reservations_are_asked_for(moto: Arc<Moto>) -> Result<()> {
    const MARKET: &str = "InstanceMarketOptions.MarketType";
    const TARGET: &str =
        "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId";
    const PREFERENCE: &str = "CapacityReservationSpecification.CapacityReservationPreference";
    moto.aws.proxy_state().capacity_reservations = vec![
        reservation("cr-1", "default", "active"),
        reservation("cr-2", "capacity-block", "active"),
    ];
    let in_its_zone = ("SubnetId", &**moto.aws.subnets.last().context("no subnet")?);
    let cases: [(Value, &[_]); 4] = [
        (
            json!({ "marketType": "Spot", "spot": { "maxPrice": "0.05" } }),
            &[
                (MARKET, "spot"),
                ("InstanceMarketOptions.SpotOptions.MaxPrice", "0.05"),
                ("InstanceMarketOptions.SpotOptions.SpotInstanceType", "one-time"),
                ("TagSpecification.4.ResourceType", "spot-instances-request"),
            ],
        ),
        (
            json!({ "tenancy": "dedicated", "capacityReservation": { "preference": "None" } }),
            &[("Placement.Tenancy", "dedicated"), (PREFERENCE, "none"), (MARKET, "")],
        ),
        (
            json!({ "capacityReservation": { "id": "cr-1", "preference": "CapacityReservationsOnly" } }),
            &[
                (TARGET, "cr-1"),
                (PREFERENCE, "capacity-reservations-only"),
                (MARKET, ""),
                in_its_zone,
            ],
        ),
        (
            json!({ "capacityReservation": { "id": "cr-2" } }),
            &[(TARGET, "cr-2"), (MARKET, "capacity-block"), in_its_zone],
        ),
    ];
    for (placement, expected) in cases {
        let mut operator = moto.operator(json!({}), json!({ "placement": placement })).await?;
        operator.add(1).await?;
        operator.step().await?;
        has(&last_launch(&moto)?, expected)?;
        let is_spot = text(&moto.instance(&operator).await?.xml, "instanceLifecycle") == "spot";
        ensure!(is_spot || !expected.contains(&(MARKET, "spot")), "it is not a spot instance");
    }
    Ok(())
}

pub(super) async fn long_user_data_is_packed_as_its_image_can_read_it(
    moto: Arc<Moto>,
) -> Result<()> {
    let long = "é, and again ".repeat(4000);
    for format in [UserDataFormat::CloudInit, UserDataFormat::Ignition] {
        let operator = moto.operator(json!({}), json!({})).await?;
        let mut machine = operator.sample()?;
        std::sync::Arc::make_mut(&mut machine.spec.template).user_data = format;
        operator.instance_cache.create(&machine, &long, operator.now).await?;
        let mut held = moto.aws.account.user_data(&moto.instance(&operator).await?.id).await?;
        if format == UserDataFormat::Ignition {
            let config: Value = serde_json::from_str(&std::mem::take(&mut held))?;
            let field =
                |name| config.pointer(&format!("/ignition/config/replace/{name}"))?.as_str();
            assert_eq!(field("compression"), Some("gzip"));
            let source = field("source").and_then(|url| url.strip_prefix("data:;base64,"));
            let gzip = BASE64_STANDARD.decode(source.context("no data URL")?)?;
            GzDecoder::new(gzip.as_slice()).read_to_string(&mut held)?;
        }
        ensure!(held == long, "{format:?} would read {} other bytes", held.len());
    }
    Ok(())
}

pub(super) async fn a_launch_repeated_with_other_tags_makes_no_second_instance(
    moto: Arc<Moto>,
) -> Result<()> {
    let mut operator = moto.operator(json!({}), json!({})).await?;
    operator.add(1).await?;
    moto.aws.proxy_state().trouble = Some(Trouble::Lag);
    let machine = operator.machines.first().cloned().context("no machine")?;
    let first =
        operator.instance_cache.create(&machine, &user_data(&machine), operator.now).await?;
    assert_eq!(
        operator.instance_cache.create(&machine, &user_data(&machine), operator.now).await?,
        first
    );

    reconfigure(&mut operator, json!({ "resourceTags": [{ "key": "new", "value": "tag" }] }))?;
    mentions(&operator.step().await?.concat(), &["EC2 to show its instance"])?;
    assert_eq!(moto.calls("RunInstances").len(), 3);
    moto.aws.proxy_state().trouble = None;
    operator.converge().await?;
    let recorded = operator.machines.first().and_then(|m| m.spec.provider_id.clone());
    assert_eq!(recorded.map(|provider_id| Creation::Finished { provider_id }), Some(first));
    operator.finish().await
}

pub(super) async fn stopped_and_untagged_instances_are_reported_and_left_alone(
    moto: Arc<Moto>,
) -> Result<()> {
    let mut operator = moto.operator(json!({}), json!({})).await?;
    operator.add(1).await?;
    operator.converge().await?;
    let (account, id) = (&moto.aws.account, moto.instance(&operator).await?.id);
    let (cloud, machine) =
        (operator.instance_cache.cloud(), operator.machines.first().context("none")?);

    account.ec2("StopInstances", &[("InstanceId.1", &id)]).await?;
    let Some(State::Stuck(words)) = cloud.observe().await?.pop().map(|listed| listed.state) else {
        bail!("a stopped instance is not stuck")
    };
    mentions(&words, &["stopped", "User initiated", "start it, or delete the Machine"])?;

    account.ec2("DeleteTags", &[("ResourceId.1", &id), ("Tag.1.Key", label::MARK)]).await?;
    let deletion = cloud.delete(machine.into()).await?;
    mentions(&format!("{deletion:?}"), &[&id, "lost Hangar's tags"])?;
    ensure!(cloud.exists(machine).await? && moto.calls("TerminateInstances").is_empty());
    account.ec2("TerminateInstances", &[("InstanceId.1", &id)]).await?;
    ensure!(!cloud.exists(machine).await?);
    assert_eq!(cloud.delete(machine.into()).await?, Deletion::Finished);
    Ok(())
}

pub(super) async fn the_workers_group_is_made_once_mended_and_removed_when_unused(
    moto: Arc<Moto>,
) -> Result<()> {
    let mut operator = moto.operator(json!({}), json!({})).await?;
    let (account, cloud) = (&moto.aws.account, operator.instance_cache.cloud());
    moto.aws.proxy_state().trouble = Some(Trouble::Lag);
    cloud.establish().await?;
    assert_eq!(refusal(cloud.establish().await)?.class, ErrorClass::Transient);
    mentions(&format!("{:?}", cloud.release().await?), &["has yet to show"])?;
    moto.aws.proxy_state().trouble = None;

    let group = async || anyhow::Ok(account.groups(&operator.account.mark).await?.concat());
    let rules = async || {
        let fields = ["ipProtocol", "fromPort", "toPort", "cidrIp", "groupId"];
        let words = |rule| fields.map(|field| text(rule, field)).join(" ").trim().to_owned();
        let group = group().await?;
        let mut rules = Vec::from_iter(items(text(&group, "ipPermissions")).into_iter().map(words));
        rules.sort();
        anyhow::Ok(rules)
    };
    let id = text(&group().await?, "groupId").to_owned();
    let among_workers = format!("-1    {id}");
    let expected = [
        &among_workers,
        "icmp -1 -1 10.201.0.0/24",
        "tcp 22 22 10.201.0.0/24",
        "tcp 30000 32767 10.201.0.0/24",
        "udp 30000 32767 10.201.0.0/24",
    ];
    assert_eq!(rules().await?, expected);
    let rule = [
        ("GroupId", &*id),
        ("IpPermissions.1.IpProtocol", "-1"),
        ("IpPermissions.1.Groups.1.GroupId", &id),
    ];
    account.ec2("RevokeSecurityGroupIngress", &rule).await?;
    cloud.establish().await?;
    cloud.establish().await?;
    assert_eq!(rules().await?, expected);
    assert_eq!(moto.calls("AuthorizeSecurityGroupIngress").len(), 2);

    let subnet = moto.aws.subnets.first().context("no subnet")?;
    let guest = [("ImageId", OLD_IMAGE), ("SubnetId", subnet), ("SecurityGroupId.1", &id)];
    let guest = account.ec2("RunInstances", &guest).await?;
    mentions(&format!("{:?}", cloud.release().await?), &[&id, "delete any network interface"])?;
    account.ec2("TerminateInstances", &[("InstanceId.1", text(&guest, "instanceId"))]).await?;
    operator.release().await
}
