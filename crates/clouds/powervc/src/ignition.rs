//! Stores a machine's Ignition config in Swift. Its user data holds only the URL.

use std::time::Duration;

use aws_lc_rs::{digest, hmac};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_cloud::{Error, ErrorClass};
use jiff::Timestamp;
use reqwest::StatusCode;
use serde_json::json;

use crate::openstack::{Client, Failure, Service, swift::TemporaryObject};

const OBJECT: &str = "config.ign";
/// Copying a boot volume can take PowerVC an hour.
const URL_TTL: Duration = Duration::from_secs(4 * 3600);
/// Encoded twice, this still leaves room in Nova's user data for the URL.
const MAX_CA_BUNDLE_BYTES: usize = 32 << 10;

pub(crate) async fn check_storage(client: &Client, prefix: &str) -> Result<(), Error> {
    if let Some(size) = client.ca_bundle().map(str::len).filter(|size| *size > MAX_CA_BUNDLE_BYTES)
    {
        return Err(Error::invalid(format!(
            "the Secret's cacert is {size} bytes, and a machine's user data has room for \
             {MAX_CA_BUNDLE_BYTES}: keep only PowerVC's CA in it"
        )));
    }
    if !client.offers(Service::Swift).await? {
        return Err(Error::invalid(
            "Ignition configs are kept in Swift, and this PowerVC lists no object-store endpoint: \
             enable Swift, or use an image with cloud-init",
        ));
    }
    Ok(client.containers(prefix).await.map(drop)?)
}

/// Stores `config` in a container of its own, and returns the user data that fetches it.
pub(crate) async fn store(client: &Client, container: &str, config: &str) -> Result<String, Error> {
    // The config holds a secret token, so it yields a key that is secret and the same each time.
    let seed = hmac::Key::new(hmac::HMAC_SHA256, container.as_bytes());
    let key = &hex::encode(hmac::sign(&seed, config.as_bytes()));
    let temporary =
        TemporaryObject { container, object: OBJECT, key, expires: Timestamp::now() + URL_TTL };
    client.put_temporary(&temporary, config).await?;

    let hash = hex::encode(digest::digest(&digest::SHA512, config.as_bytes()));
    let replace = json!({
        "source": client.temporary_url(&temporary).await?.as_str(),
        "verification": { "hash": format!("sha512-{hash}") },
    });
    let inline = |pem| json!({ "source": format!("data:;base64,{}", BASE64_STANDARD.encode(pem)) });
    let ca_bundle: Vec<_> = client.ca_bundle().into_iter().map(inline).collect();
    let ignition = json!({
        "version": "3.2.0",
        "config": { "replace": replace },
        "security": { "tls": { "certificateAuthorities": ca_bundle } },
    });
    Ok(json!({ "ignition": ignition }).to_string())
}

pub(crate) async fn remove(client: &Client, container: &str) -> Result<(), Error> {
    if_usable(client, client.delete_with_container(container, OBJECT)).await
}

pub(crate) async fn remove_all(client: &Client, prefix: &str) -> Result<(), Error> {
    let all = async {
        for container in client.containers(prefix).await? {
            client.delete_with_container(&container, OBJECT).await?;
        }
        Ok(())
    };
    if_usable(client, all).await
}

/// Runs `removal` unless Swift is missing or refuses the user. A cluster of cloud-init machines
/// needs neither Swift nor a role in it, not even to be deleted.
async fn if_usable(
    client: &Client,
    removal: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Error> {
    if !client.offers(Service::Swift).await? {
        return Ok(());
    }
    match removal.await {
        Err(failure) if failure.is(StatusCode::FORBIDDEN) => {
            tracing::warn!("Swift refuses this user, so any Ignition config is left to expire");
            Ok(())
        }
        // Nothing can have been stored through an endpoint that Hangar refuses to use.
        outcome => outcome
            .map_err(Error::from)
            .or_else(|e| if e.class == ErrorClass::Invalid { Ok(()) } else { Err(e) }),
    }
}
