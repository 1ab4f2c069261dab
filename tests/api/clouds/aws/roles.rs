//! Clusters that name a role, which Hangar assumes from its own identity.

use std::{fs, sync::Arc};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hangar_cloud::{Account, Error, ErrorClass};
use hangar_cloud_aws::Identity;
use hangar_stand_ins::aws::{Trouble, documented_policy, policy_allowing, trusting};
use serde_json::{Value, json};

use super::{Moto, reconfigure, refusal};
use crate::{clouds::peer::Peer, harness::mentions};

fn role(arn: &str) -> Value {
    json!({ "rolesRef": { "nodePoolManagementARN": arn } })
}

fn printed_policy(error: &Error) -> Result<Value> {
    ensure!(error.class == ErrorClass::Auth, "{error:?}");
    let text = error.to_string();
    Ok(serde_json::from_str(text.split_once("trust policy: ").context(text.clone())?.1)?)
}

pub(super) async fn a_role_is_used_only_on_the_admins_terms(moto: Arc<Moto>) -> Result<()> {
    let elsewhere = |name| {
        let url = format!("{}/elsewhere", moto.aws.front.url());
        json!({ "serviceEndpoints": [{ "name": name, "url": url }] })
    };
    for (cluster, expected) in [
        (json!({ "rolesRef": null }), "the cluster has no credentials: set"),
        (role(&moto.role.replace("team-a", "admin")), "chart value clouds.aws.allowedRoles"),
        (elsewhere("ec2"), "aws.serviceEndpoints: a role is used only at the endpoints"),
        (elsewhere("sts"), "aws.serviceEndpoints: a role is used only at the endpoints"),
        (json!({ "trustBundle": { "name": "mine" } }), "aws.trustBundle: a role is used only"),
        (json!({ "region": "cn-north-1" }), "is not in the partition of cn-north-1"),
        (json!({ "region": "a.test/" }), "aws.region: \"a.test/\" is not a region"),
    ] {
        mentions(&refusal(moto.operator(cluster, json!({})).await)?.to_string(), &[expected])?;
    }
    // Naming the admin's own endpoints does no harm.
    let same = json!({ "serviceEndpoints": moto.aws.endpoints() });
    let mut operator = moto.operator(same, json!({})).await?;

    let identity = moto.delegation.lock().identity.take();
    mentions(&refusal(operator.restart())?.to_string(), &["Hangar has no AWS identity"])?;
    moto.delegation.lock().identity = identity;
    operator.account.cluster.namespace = "other".into();
    mentions(&refusal(operator.restart())?.to_string(), &["in the namespace other may not use"])?;
    assert_eq!(moto.aws.front.calls().len(), 0);
    Ok(())
}

pub(super) async fn a_refused_role_prints_a_trust_policy_that_works(moto: Arc<Moto>) -> Result<()> {
    let account = &moto.aws.account;
    let stranger = trusting("arn:aws:iam::999999999999:user/stranger");
    let arn = account.add_role("team-b", &stranger, &documented_policy()?).await?;
    let mut operator = moto.operator(role(&arn), json!({})).await?;
    let policy = printed_policy(&refusal(operator.add(1).await)?)?.to_string();
    let update = [("RoleName", "team-b"), ("PolicyDocument", &policy)];
    account.iam("UpdateAssumeRolePolicy", &update).await?;
    operator.add(1).await?;

    // The policy admits no other namespace, even one that the admin has allowed the role.
    let allowed = format!("other={arn}").parse().map_err(anyhow::Error::msg)?;
    moto.delegation.lock().allowed_roles.push(allowed);
    operator.account.cluster.namespace = "other".into();
    operator.restart()?;
    mentions(&refusal(operator.add(1).await)?.to_string(), &["hangar-other"])
}

pub(super) async fn a_web_identity_is_read_afresh_and_may_go_through_a_role_of_its_own(
    moto: Arc<Moto>,
) -> Result<()> {
    let (account, directory) = (&moto.aws.account, tempfile::tempdir()?);
    let file = directory.path().join("token");
    let claims = json!({ "iss": "https://hub.test/id", "sub": "hangar", "aud": ["sts"] });
    let token =
        |serial| format!("e30.{}.{serial}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
    let rotate = |serial, trusted_by: &str| {
        moto.aws.proxy_state().web_identity = Some((token(serial), vec![trusted_by.into()]));
        moto.aws.proxy_state().expire_sessions();
        fs::write(&file, token(serial) + "\n")
    };
    moto.delegation.lock().identity = Some(Identity::WebToken { file: file.clone(), role: None });
    let mut operator = moto.operator(json!({}), json!({})).await?;
    mentions(
        &refusal(operator.step().await)?.to_string(),
        &["cannot read its web identity token"],
    )?;

    rotate(1, "another role")?;
    let policy = printed_policy(&refusal(operator.step().await)?)?;
    let expected = json!({
        "Effect": "Allow",
        "Principal": { "Federated": format!("arn:aws:iam::{}:oidc-provider/hub.test/id", account.id) },
        "Action": "sts:AssumeRoleWithWebIdentity",
        "Condition": { "StringEquals": { "hub.test/id:sub": "hangar", "hub.test/id:aud": ["sts"] } },
    });
    assert_eq!(policy.pointer("/Statement/0"), Some(&expected));
    for serial in [2, 3] {
        rotate(serial, &moto.role)?;
        operator.step().await?;
    }

    let own = account.add_role("own", &trusting("*"), &policy_allowing("sts:AssumeRole")).await?;
    rotate(4, &own)?;
    moto.delegation.lock().identity = Some(Identity::WebToken { file, role: Some(own.clone()) });
    operator.restart()?;
    let policy = printed_policy(&refusal(operator.step().await)?)?;
    assert_eq!(policy.pointer("/Statement/0/Principal/AWS"), Some(&json!(own)));
    // moto compares the session's ARN, where IAM would take the role's too.
    let session = format!("arn:aws:sts::{}:assumed-role/own/hangar-team", account.id);
    let arn = account.add_role("team-b", &trusting(&session), &documented_policy()?).await?;
    reconfigure(&mut operator, role(&arn))?;
    operator.add(1).await?;
    operator.converge().await?;
    operator.finish().await
}

pub(super) async fn a_session_is_shared_renewed_early_and_outlasts_an_outage(
    moto: Arc<Moto>,
) -> Result<()> {
    let operator = moto.operator(json!({}), json!({})).await?;
    let (provider, sessions) =
        (moto.provider(&operator.egress)?, || moto.calls("AssumeRole").len());
    let sibling = Account { mark: "sibling".into(), ..operator.account.clone() };
    let clusters = [provider.open(&operator.account)?, provider.open(&sibling)?];
    futures::future::try_join_all(clusters.iter().map(|cloud| cloud.observe())).await?;
    assert_eq!(sessions(), 1);

    // Ten minutes are within the margin, so each call renews a session that is still good.
    moto.aws.proxy_state().session_length = Some(600);
    let cloud = operator.instance_cache.cloud();
    cloud.observe().await?;
    cloud.observe().await?;
    assert_eq!(sessions(), 3);
    moto.aws.proxy_state().trouble = Some(Trouble::NoSessions);
    cloud.observe().await?;
    moto.aws.proxy_state().expire_sessions();
    assert_eq!(refusal(cloud.observe().await)?.class, ErrorClass::Transient);
    Ok(())
}
