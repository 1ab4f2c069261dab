//! The forms of `clouds.yaml`.

use std::{collections::BTreeMap, fs, sync::Arc};

use anyhow::{Context, Result};
use axum::http::Method;
use hangar_cloud::ErrorClass;
use hangar_cloud_powervc::Config;
use hangar_stand_ins::powervc::User;
use hangar_tests::conformance_dir;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use super::{machines::operator, peer::OpenStack, refused};
use crate::{clouds::peer::Peer, harness::mentions};

pub(super) async fn each_kind_of_credential_leads_to_the_project(
    peer: Arc<OpenStack>,
) -> Result<()> {
    let (project, User { id, name, password, .. }) = (&peer.project, &peer.user);
    let member = project.owner();
    let path = format!("/keystone/v3/users/{member}/application_credentials");
    let wanted = json!({ "application_credential": { "name": project.name, "secret": password } });
    let made = project.as_member(Method::POST, &path, wanted).await?;
    let application = made.pointer("/application_credential/id").context("no id")?;

    let mut operator = operator(&peer).await?;
    let mut log_in = async |auth: Value, region: &str| {
        let url = json!({ "auth_url": format!("{}/keystone/v3/", peer.front().url()) });
        let entry = json!({ "auth": hangar_lab::clouds::merged(url, auth), "regions": [region] });
        let file = json!({ "clouds": { "powervc": entry } });
        operator.account.secret.insert("clouds.yaml".into(), file.to_string());
        operator.restart()?;
        operator.instance_cache.cloud().observe().await?;
        anyhow::Ok(operator.instance_cache.cloud().identity().await?)
    };
    let by_name = json!({ "username": name, "password": password, "project_name": project.name });
    for auth in [
        by_name.clone(),
        json!({ "user_id": id, "password": password, "tenant_id": project.id }),
        json!({ "token": project.token(), "project_name": project.name, "domain_name": "Default" }),
        json!({ "application_credential_id": application, "application_credential_secret": password }),
        json!({
            "application_credential_name": project.name,
            "application_credential_secret": password,
            "user_id": member,
            "project_id": project.id,
        }),
    ] {
        let expected = format!("PowerVC project {} in RegionOne", project.id);
        assert_eq!(log_in(auth, "RegionOne").await?, expected);
    }
    refused(
        log_in(by_name, "Mars").await,
        ErrorClass::Invalid,
        &["compute endpoint", "region_name"],
    )?;
    let wrong = json!({ "user_id": id, "password": "wrong", "project_id": project.id });
    refused(log_in(wrong, "RegionOne").await, ErrorClass::Auth, &["Keystone", "in clouds.yaml"])
}

/// It needs no OpenStack, and its name keeps it in the quick tier.
pub(super) fn public_samples() -> [Trial; 1] {
    let name = "clouds::public_clouds_yaml_files_are_read_or_refused_by_name";
    [hangar_tests::trial(name, read_samples).with_ignored_flag(conformance_dir().is_none())]
}

/// Each entry with the words of its summary or its refusal. `#` marks an id and `@` a domain.
#[rustfmt::skip]
const SAMPLES: [(&str, &str); 19] = [
    ("powervc", "your_username@Default in #your_project_id at https://mypowervc.ibm.net:5000/ (RegionOne, public)"),
    ("hawaii", "jdoe@default in Some Project@default at https://hi.example.com:5000/v3 (HNL, public)"),
    ("florida", "jdoe@#abcde in #12345 at https://fl.example.com:5000/v3 (MIA, admin)"),
    ("california", "jdoe@default in Some Project@default at https://ca.example.com:5000/v3 (SAN, internal)"),
    ("arizona", "a token in Some Project@default at https://az.example.com:5000/v3 (PHX, public)"),
    ("newmexico", "jdoe@Other Domain in Some Project@Some Domain at https://nm.example.com:5000/v3 (SAF, admin)"),
    ("nevada", "#12345 in Some Project@Some Domain at https://nv.example.com:5000/v3 (LAS, internal)"),
    ("texas", "jdoe@Some Domain in Some Project@#default at https://tx.example.com:5000/v3 (AUS, public)"),
    ("alberta", "Identity v2.0, which Keystone no longer has"),
    ("yukon", "Identity v2.0, which Keystone no longer has"),
    ("florida_insecure", "has verify: false"),
    ("florida_secure", "names a file for cert, and Hangar reads no files"),
    ("chicago", "jdoe@#default in Some Project@#default at https://profile.test/ (ORD, public)"),
    ("chicago_legacy", "at https://profile.test/ (ORD, public)"),
    ("chicago_useprofile", "at https://profile.test/ (ORD, public)"),
    ("philadelphia", "jdoe@#default in Some Project@#default at https://phl.example.com:5000/v3 (PHL, public)"),
    ("philadelphia_complex", "at https://phl1.example.com:5000/v3 (PHL1, public)"),
    ("virginia", "the application #app-cred-id at https://va.example.com:5000/v3 (VA, public)"),
    ("disconnected_clouds", "at https://somewhere.example.com:5000/v3 (SOMEWHERE, public)"),
];

fn read_samples() -> Result<()> {
    let folder = conformance_dir().context("set HANGAR_CONFORMANCE_DIR")?.join("input-files");
    let profiles = "clouds: { rackspace: { auth: { auth_url: 'https://profile.test' } } }";
    for file in ["clouds-ibm-powervc.yaml", "gophercloud-clouds.yaml"] {
        let text = fs::read_to_string(folder.join(file))?;
        let whole: BTreeMap<String, BTreeMap<String, Value>> = serde_saphyr::from_str(&text)?;
        let secret = [("clouds.yaml", &*text), ("clouds-public.yaml", profiles), ("cacert", "PEM")];
        let secret = secret.map(|(key, value)| (key.into(), value.into())).into();
        for cloud in whole.values().flat_map(BTreeMap::keys) {
            let (_, expected) =
                SAMPLES.iter().find(|(name, _)| name == cloud).context("unlisted")?;
            let words = Config::read(&secret, cloud).map_or_else(|why| why, |it| it.to_string());
            mentions(&words, &[expected]).with_context(|| cloud.clone())?;
        }
    }
    Ok(())
}
