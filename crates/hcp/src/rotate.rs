//! `hcp rotate`

use anyhow::{Result, bail, ensure};
use clap::Args;
use hangar_blueprint::{
    inputs::{Request, Subject},
    record::Stage,
};
use hangar_crds::{
    HostedCluster,
    conditions::{ConditionStatus, RECONCILIATION_ACTIVE, cluster::ROTATION_ACTIVE},
    names::annotation::{COMPLETE_ROTATION, ROTATE},
};
use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{
    cli::ClusterName,
    management::{Target, call},
    output::{self, Confirmation},
    view::Conditions,
    wait::WaitOptions,
};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    cluster: ClusterName,
    /// Some of authorities, service-account-key and encryption-key. Without it, all.
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = subject)]
    only: Vec<Subject>,
    /// The second step: drops the old CAs and keys of a rotation that is prepared.
    #[arg(long, conflicts_with = "only")]
    complete: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    wait_options: WaitOptions,
}

fn subject(name: &str) -> Result<Subject, &'static str> {
    Subject::named(name).ok_or("use authorities, service-account-key or encryption-key")
}

/// What the cluster's status says of its latest rotation.
struct RotationStatus<'a> {
    request: Request,
    is_active: bool,
    reason: &'a str,
    message: &'a str,
}

impl<'a> RotationStatus<'a> {
    fn of(cluster: &'a HostedCluster) -> Option<Self> {
        let found =
            cluster.status.as_ref()?.conditions.iter().find(|c| c.kind == ROTATION_ACTIVE)?;
        let (request, message) = found.message.split_once(": ")?;
        let is_active = found.status == ConditionStatus::True;
        Some(Self { request: Request::parse(request)?, is_active, reason: &found.reason, message })
    }

    fn is_complete(&self) -> bool {
        self.reason == "Completed"
    }
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let management = target.connect().await?;
    let id = options.cluster.id(target);
    let cluster = management.cluster(&id).await?;
    let subjects = if options.only.is_empty() { &Subject::ALL[..] } else { &options.only };
    let (key, request, question) = if options.complete {
        let question =
            format!("Complete the rotation of {id}? Old kubeconfigs and tokens stop working.");
        (COMPLETE_ROTATION, completion_request(&cluster)?, question)
    } else {
        warn_of_own_keys(&cluster, subjects);
        let question = format!("Rotate {id}? Its control plane and kubelets restart in turn.");
        (ROTATE, start_request(&cluster, subjects, Timestamp::now())?, question)
    };
    if requested(&cluster, key).as_ref() != Some(&request) {
        options.confirmation.ask(&question)?;
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { key: request } } }));
        let parameters =
            PatchParams { field_manager: Some("hcp".into()), ..PatchParams::default() };
        call(management.api::<HostedCluster>(&id.namespace).patch(&id.name, &parameters, &patch))
            .await?;
        output::progress(format!("hostedcluster/{} annotated", id.name));
    }
    let waiting_for = if options.complete { waiting_to_complete } else { waiting_to_prepare };
    options.wait_options.until(&management, &id, waiting_for).await?;
    if options.wait_options.wait {
        let cluster = management.cluster(&id).await?;
        if let Some(rotation) = RotationStatus::of(&cluster) {
            output::progress(rotation.message);
        }
    }
    Ok(())
}

fn requested(cluster: &HostedCluster, key: &str) -> Option<Request> {
    Request::parse(cluster.annotations().get(key)?)
}

/// The request that starts a rotation. It is the one under way if that covers `subjects`, so that
/// the command can be repeated.
fn start_request(cluster: &HostedCluster, subjects: &[Subject], now: Timestamp) -> Result<Request> {
    let unfinished = match RotationStatus::of(cluster) {
        Some(rotation) if rotation.is_active => Some(rotation.request),
        Some(last) if last.is_complete() => None,
        _ => requested(cluster, ROTATE),
    };
    let Some(request) = unfinished else { return Ok(Request::new(subjects, format!("{now:.0}"))) };
    ensure!(
        subjects.iter().all(|&subject| request.has(subject)),
        "the rotation {request} is not complete: finish it first, with `hcp rotate {} --complete`",
        cluster.name_any()
    );
    output::progress(format!("the rotation {request} is already under way"));
    Ok(request)
}

fn completion_request(cluster: &HostedCluster) -> Result<Request> {
    let name = cluster.name_any();
    let Some(rotation) = RotationStatus::of(cluster) else {
        bail!("{name} has no rotation to complete: begin one with `hcp rotate {name} --wait`");
    };
    let is_early =
        ["Pending", Stage::Trusting.name(), Stage::Reissuing.name()].contains(&rotation.reason);
    ensure!(
        !is_early,
        "the rotation is not prepared yet ({}): follow it with `hcp rotate {name} --wait`",
        rotation.message
    );
    Ok(rotation.request)
}

fn warn_of_own_keys(cluster: &HostedCluster, subjects: &[Subject]) {
    let spec = &cluster.spec;
    let has_aes_key = spec.secret_encryption.as_ref().is_some_and(|e| e.aescbc.is_some());
    for (subject, is_named, field) in [
        (
            Subject::ServiceAccountKey,
            spec.service_account_signing_key.is_some(),
            "serviceAccountSigningKey",
        ),
        (Subject::EncryptionKey, has_aes_key, "secretEncryption"),
    ] {
        if is_named && subjects.contains(&subject) {
            output::warn(format!(
                "the key that spec.{field} names is yours to replace: this only retires those before it"
            ));
        }
    }
}

fn waiting_to_prepare(cluster: &HostedCluster) -> Option<String> {
    let own = RotationStatus::of(cluster)
        .filter(|s| Some(&s.request) == requested(cluster, ROTATE).as_ref());
    match own {
        Some(rotation) if rotation.is_complete() || rotation.reason == Stage::Prepared.name() => {
            None
        }
        _ => Some(waiting_for(cluster, own)),
    }
}

fn waiting_to_complete(cluster: &HostedCluster) -> Option<String> {
    let rotation = RotationStatus::of(cluster)?;
    let is_own = Some(&rotation.request) == requested(cluster, COMPLETE_ROTATION).as_ref();
    // The condition's message names the annotation until the controller has seen it.
    let is_seen = !rotation.message.contains(COMPLETE_ROTATION);
    (is_own && rotation.is_active).then(|| waiting_for(cluster, is_seen.then_some(rotation)))
}

fn waiting_for(cluster: &HostedCluster, rotation: Option<RotationStatus>) -> String {
    let conditions = Conditions::of_cluster(cluster);
    let blocker =
        conditions.message_if(RECONCILIATION_ACTIVE, false).or(conditions.validation_error());
    let message = blocker.or(rotation.map(|rotation| rotation.message));
    message.unwrap_or("waiting for Hangar to see the request").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One that was asked to rotate its authorities, and whose status gives this reason.
    fn cluster(reason: &str) -> HostedCluster {
        let status = if ["Pending", "Completed"].contains(&reason) { "False" } else { "True" };
        let message = "authorities/a: words";
        let condition = json!({ "type": ROTATION_ACTIVE, "status": status, "reason": reason, "message": message });
        serde_json::from_value(json!({
            "metadata": { "name": "one", "annotations": { ROTATE: "authorities/a" } },
            "spec": { "release": { "image": "any" }, "platform": { "type": "KubeVirt" } },
            "status": { "conditions": Vec::from_iter((!reason.is_empty()).then_some(condition)) },
        }))
        .unwrap()
    }

    #[test]
    fn a_rotation_is_joined_until_it_is_complete_and_completed_only_once_prepared() {
        let old = "authorities/a";
        let new = "authorities/1970-01-01T00:00:00Z";
        for (reason, expected, is_prepared) in [
            ("", old, false),
            ("Pending", old, false),
            ("Reissuing", old, false),
            ("Prepared", old, true),
            ("Completed", new, true),
        ] {
            let cluster = cluster(reason);
            let first = |subjects| start_request(&cluster, subjects, Timestamp::UNIX_EPOCH);
            assert_eq!(first(&[Subject::Authorities]).unwrap().to_string(), expected, "{reason}");
            assert_eq!(first(&Subject::ALL).is_ok(), reason == "Completed", "{reason}");
            assert_eq!(completion_request(&cluster).is_ok(), is_prepared, "{reason}");
            assert_eq!(waiting_to_prepare(&cluster).is_none(), is_prepared, "{reason}");
        }
    }
}
