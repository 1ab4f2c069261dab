//! The annotations that Hangar honours or reports as ignored. Other programs' annotations are not
//! checked.

use std::collections::BTreeMap;

use hangar_crds::backup;
use hangar_crds::names::annotation::{
    self, AUTOSCALING_PRIORITY, CLEANUP_CLOUD_RESOURCES, CLEANUP_TIMEOUT, MAX_UNHEALTHY,
    NOT_READY_TIMEOUT, RESTART_DATE, STARTUP_TIMEOUT, USER_DATA_FORMAT,
};

use super::Table;
use crate::{Problems, nearest};

const OWN_PREFIX: &str = "hangar.dev/";

pub(crate) struct Annotation {
    /// A trailing `*` matches any suffix.
    pub(crate) key: &'static str,
    /// What happens instead if it is ignored. None if it is honoured.
    pub(crate) instead: Option<&'static str>,
}

const UNREAD: Annotation = ignored("hypershift.openshift.io/*", "Hangar does not read it");

#[rustfmt::skip]
pub(super) const CLUSTER: &[Annotation] = &[
    honoured("resource-request-override.hypershift.openshift.io/etcd.etcd"),
    honoured("resource-request-override.hypershift.openshift.io/kube-apiserver.kube-apiserver"),
    honoured("resource-request-override.hypershift.openshift.io/kube-controller-manager.kube-controller-manager"),
    honoured("resource-request-override.hypershift.openshift.io/kube-scheduler.kube-scheduler"),
    honoured("resource-request-override.hypershift.openshift.io/tunnel.tunnel"),
    ignored("resource-request-override.hypershift.openshift.io/*", "the control plane has no such container"),
    honoured(annotation::SIZE_OVERRIDE),
    honoured(annotation::HIBERNATE),
    honoured(annotation::DELETION_PROTECTION),
    honoured(annotation::RECOVER_ETCD),
    honoured(annotation::ETCD_QUOTA),
    honoured(RESTART_DATE),
    honoured(annotation::CERTIFICATE_LIFETIME),
    honoured(annotation::ROTATE),
    honoured(annotation::COMPLETE_ROTATION),
    honoured(NOT_READY_TIMEOUT),
    honoured(STARTUP_TIMEOUT),
    honoured(MAX_UNHEALTHY),
    honoured(AUTOSCALING_PRIORITY),
    honoured(CLEANUP_CLOUD_RESOURCES),
    honoured(CLEANUP_TIMEOUT),
    honoured(annotation::INFRA_ID),
    honoured(backup::RESTORE_FROM),
    honoured(backup::OWNED_ELSEWHERE),
    honoured(backup::SNAPSHOT_CREDENTIALS),
    ignored("hypershift.openshift.io/destroy-grace-period", "the HostedCluster goes as soon as its control plane has"),
    ignored("hypershift.openshift.io/ec2-instance-metadata-http-tokens", "instances always require IMDSv2"),
    ignored("hypershift.openshift.io/force-upgrade-to", "the rules of version skew cannot be overridden"),
    ignored("hypershift.openshift.io/skip-release-image-validation", "the release must be one that a Release answers to"),
    ignored("hypershift.openshift.io/topology", "only nodeSelector and tolerations place the control plane"),
    UNREAD,
];

pub(super) const POOL: &[Annotation] = &[
    honoured(USER_DATA_FORMAT),
    honoured(RESTART_DATE),
    honoured(AUTOSCALING_PRIORITY),
    honoured(NOT_READY_TIMEOUT),
    honoured(STARTUP_TIMEOUT),
    honoured(MAX_UNHEALTHY),
    UNREAD,
];

impl Annotation {
    pub(super) fn matches(&self, key: &str) -> bool {
        self.key.strip_suffix('*').map_or(self.key == key, |start| key.starts_with(start))
    }
}

pub(crate) fn annotation_path(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}

impl Table {
    /// Reports each `hangar.dev/` key that Hangar does not read on this kind, with a guess at what
    /// was meant.
    pub(crate) fn unknown(&self, annotations: &BTreeMap<String, String>) -> Problems {
        let is_own = |key: &&String| key.to_ascii_lowercase().starts_with(OWN_PREFIX);
        let mut problems = Problems::default();
        for key in annotations.keys().filter(is_own).filter(|key| !self.knows(key)) {
            let owner = [&super::CLUSTER, &super::POOL].into_iter().find(|table| table.knows(key));
            let remedy = match (owner, self.nearest_key(key)) {
                (Some(owner), _) => format!("move it to the {}", owner.kind),
                (None, Some(meant)) => format!("did you mean {meant}?"),
                (None, None) => "remove it, or give it a domain of your own".into(),
            };
            let message = format!("Hangar reads no such annotation on a {}; {remedy}", self.kind);
            problems.add(annotation_path(key), message);
        }
        problems
    }

    fn knows(&self, key: &str) -> bool {
        self.annotations.iter().any(|entry| entry.matches(key))
    }

    /// Domains are left out of the comparison, as a shared one would make any two keys alike.
    fn nearest_key(&self, key: &str) -> Option<&'static str> {
        fn name(key: &str) -> &str {
            key.split_once('/').map_or(key, |(_, name)| name)
        }
        let honoured = self.annotations.iter().filter(|entry| entry.instead.is_none());
        let mut keys = honoured.map(|entry| entry.key);
        let meant = nearest(name(key), keys.clone().map(name))?;
        keys.find(|key| name(key) == meant)
    }
}

const fn honoured(key: &'static str) -> Annotation {
    Annotation { key, instead: None }
}

const fn ignored(key: &'static str, instead: &'static str) -> Annotation {
    Annotation { key, instead: Some(instead) }
}
