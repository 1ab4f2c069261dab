//! `hcp rotate`

use anyhow::{Result, bail, ensure};
use clap::Args;
use hangar_blueprint::record::{Request, Stage, Subject};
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
    cli::Named,
    management::{Target, call},
    output::{self, Consent},
    view::Conditions,
    wait::Patience,
};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    cluster: Named,
    /// Some of authorities, service-account-key and encryption-key. Without it, all.
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = subject)]
    only: Vec<Subject>,
    /// The second step: drops the old authorities and keys of a rotation that is prepared.
    #[arg(long, conflicts_with = "only")]
    complete: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    patience: Patience,
}

fn subject(name: &str) -> Result<Subject, &'static str> {
    Subject::named(name).ok_or("use authorities, service-account-key or encryption-key")
}

/// What the cluster's status says of its latest rotation.
struct Standing<'a> {
    request: Request,
    is_active: bool,
    reason: &'a str,
    words: &'a str,
}

impl<'a> Standing<'a> {
    fn of(cluster: &'a HostedCluster) -> Option<Self> {
        let found =
            cluster.status.as_ref()?.conditions.iter().find(|c| c.kind == ROTATION_ACTIVE)?;
        let (request, words) = found.message.split_once(": ")?;
        let is_active = found.status == ConditionStatus::True;
        Some(Self { request: Request::parse(request)?, is_active, reason: &found.reason, words })
    }

    fn is_complete(&self) -> bool {
        self.reason == "Completed"
    }
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let (management, id) = (target.connect().await?, options.cluster.id(target));
    let cluster = management.cluster(&id).await?;
    let subjects = if options.only.is_empty() { &Subject::ALL[..] } else { &options.only };
    let (key, request, question) = if options.complete {
        let question =
            format!("Complete the rotation of {id}? Old kubeconfigs and tokens stop working.");
        (COMPLETE_ROTATION, second_request(&cluster)?, question)
    } else {
        warn_of_own_keys(&cluster, subjects);
        let question = format!("Rotate {id}? Its control plane and kubelets restart in turn.");
        (ROTATE, first_request(&cluster, subjects, Timestamp::now())?, question)
    };
    if asked(&cluster, key).as_ref() != Some(&request) {
        options.consent.ask(&question)?;
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { key: request } } }));
        let parameters =
            PatchParams { field_manager: Some("hcp".into()), ..PatchParams::default() };
        call(management.api::<HostedCluster>(&id.namespace).patch(&id.name, &parameters, &patch))
            .await?;
        output::progress(format!("hostedcluster/{} annotated", id.name));
    }
    let obstacle = if options.complete { keeps_incomplete } else { keeps_unprepared };
    options.patience.until(&management, &id, obstacle).await?;
    if options.patience.wait {
        let cluster = management.cluster(&id).await?;
        Standing::of(&cluster).inspect(|standing| output::progress(standing.words));
    }
    Ok(())
}

fn asked(cluster: &HostedCluster, key: &str) -> Option<Request> {
    Request::parse(cluster.annotations().get(key)?)
}

/// The one under way if that covers `subjects`, so that the command can be repeated.
fn first_request(cluster: &HostedCluster, subjects: &[Subject], now: Timestamp) -> Result<Request> {
    let unfinished = match Standing::of(cluster) {
        Some(standing) if standing.is_active => Some(standing.request),
        Some(last) if last.is_complete() => None,
        _ => asked(cluster, ROTATE),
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

fn second_request(cluster: &HostedCluster) -> Result<Request> {
    let name = cluster.name_any();
    let Some(standing) = Standing::of(cluster) else {
        bail!("{name} has no rotation to complete: begin one with `hcp rotate {name} --wait`");
    };
    let is_early =
        ["Pending", Stage::Trusting.name(), Stage::Reissuing.name()].contains(&standing.reason);
    ensure!(
        !is_early,
        "the rotation is not prepared yet ({}): follow it with `hcp rotate {name} --wait`",
        standing.words
    );
    Ok(standing.request)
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

fn keeps_unprepared(cluster: &HostedCluster) -> Option<String> {
    let own = Standing::of(cluster).filter(|s| Some(&s.request) == asked(cluster, ROTATE).as_ref());
    match own {
        Some(standing) if standing.is_complete() || standing.reason == Stage::Prepared.name() => {
            None
        }
        _ => Some(obstacle(cluster, own)),
    }
}

fn keeps_incomplete(cluster: &HostedCluster) -> Option<String> {
    let standing = Standing::of(cluster)?;
    let is_own = Some(&standing.request) == asked(cluster, COMPLETE_ROTATION).as_ref();
    // It names the annotation for as long as it has not seen it.
    let is_seen = !standing.words.contains(COMPLETE_ROTATION);
    (is_own && standing.is_active).then(|| obstacle(cluster, is_seen.then_some(standing)))
}

fn obstacle(cluster: &HostedCluster, standing: Option<Standing>) -> String {
    let conditions = Conditions::of_cluster(cluster);
    let halt = conditions.saying(RECONCILIATION_ACTIVE, false).or(conditions.invalidity());
    let words = halt.or(standing.map(|standing| standing.words));
    words.unwrap_or("waiting for Hangar to see the request").into()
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
        let (old, new) = ("authorities/a", "authorities/1970-01-01T00:00:00Z");
        for (reason, expected, is_prepared) in [
            ("", old, false),
            ("Pending", old, false),
            ("Reissuing", old, false),
            ("Prepared", old, true),
            ("Completed", new, true),
        ] {
            let cluster = cluster(reason);
            let first = |subjects| first_request(&cluster, subjects, Timestamp::UNIX_EPOCH);
            assert_eq!(first(&[Subject::Authorities]).unwrap().to_string(), expected, "{reason}");
            assert_eq!(first(&Subject::ALL).is_ok(), reason == "Completed", "{reason}");
            assert_eq!(second_request(&cluster).is_ok(), is_prepared, "{reason}");
            assert_eq!(keeps_unprepared(&cluster).is_none(), is_prepared, "{reason}");
        }
    }
}
