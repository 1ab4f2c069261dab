//! Removes what cannot be trusted from a record that comes from a backup.
//!
//! A tenant has the key to its backups, and so can write any image or spec into one.

use hangar_crds::release::{ReleaseSpec, Version};

use super::Record;
use crate::{inputs::Snapshot, release::Pinned, validated::ValidatedCluster};

/// No Release on this management cluster has the Kubernetes version that a backup ran.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the backup ran {reference:?} as Kubernetes {version}, and no Release here has that version: \
     add a Release with spec.version {version}, or name another release in the HostedCluster"
)]
pub struct MissingRelease {
    reference: String,
    version: Version,
}

impl Record {
    /// This record, with nothing to run that is not from `validated` or one of `releases`. It keeps
    /// its versions, since a restore is no upgrade.
    ///
    /// It also drops the accepted spec, which would be applied unchecked if the latest were
    /// refused. That happens when the record publishes the API under a hostname that the cluster
    /// may not use.
    pub fn pinned_to(
        self,
        validated: &ValidatedCluster,
        releases: &[ReleaseSpec],
    ) -> Result<Self, MissingRelease> {
        let replace = |saved: &Pinned, named: &Pinned| {
            let Pinned { reference, spec: saved } = saved;
            if *reference != named.reference || !self.releases_run.contains(reference) {
                return Ok(named.clone());
            }
            let candidates = std::iter::once(&named.spec).chain(releases);
            let closest = candidates
                .filter(|release| release.version == saved.version)
                .min_by_key(|release| release.images != saved.images);
            let reference = reference.clone();
            match closest {
                Some(spec) => Ok(Pinned { reference, spec: spec.clone() }),
                None => Err(MissingRelease { reference, version: saved.version }),
            }
        };
        Ok(Self {
            release: replace(&self.release, &validated.release)?,
            control_plane_release: replace(
                &self.control_plane_release,
                &validated.control_plane_release,
            )?,
            accepted: None,
            accepted_inputs: Snapshot::default(),
            ..self
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples::{releases, settled, validated};

    /// The record of a cluster that has run its release as `edit` leaves it.
    fn backup(validated: &ValidatedCluster, edit: impl Fn(&mut ReleaseSpec)) -> Record {
        let mut record = Record { releases_run: validated.release_names(), ..settled(validated) };
        edit(&mut record.release.spec);
        edit(&mut record.control_plane_release.spec);
        record
    }

    #[test]
    fn nothing_that_only_the_backup_names_is_left() {
        let validated = validated(json!({}));
        let mut forged = backup(&validated, |spec| {
            spec.images.etcd = "tenant.test/etcd".into();
            spec.kubelet[0].url = "https://tenant.test/kubelet".into();
            spec.node_images[0].image = "tenant.test/node".into();
        });
        for reference in [&*validated.release.reference, "another"] {
            forged.release.reference = reference.into();
            let record = forged.clone().pinned_to(&validated, &releases()).unwrap();
            assert_eq!([&record.release, &record.control_plane_release], [&validated.release; 2]);
        }
    }

    #[test]
    fn neither_a_spec_nor_a_pod_template_is_taken_from_a_backup() {
        let validated = validated(json!({}));
        let held = json!({ "template": { "image": "tenant.test/etcd" } });
        let etcd = json!({ "template": "", "workload": "", "held": held });
        let mut forged = settled(&validated)
            .rendered_as(serde_json::from_value(json!({ "etcd": etcd })).unwrap());
        forged.accepted.as_mut().unwrap().spec.release.image = "tenant.test/release".into();
        let record = forged.pinned_to(&validated, &releases()).unwrap();
        assert!(!json!(record.restored(Default::default(), 1)).to_string().contains("tenant.test"));
    }

    #[test]
    fn an_earlier_patch_waits_for_its_release_and_is_then_kept() {
        let validated = validated(json!({}));
        let saved = backup(&validated, |spec| spec.version.patch -= 1);
        let refusal = saved.clone().pinned_to(&validated, &releases()).unwrap_err().to_string();
        assert!(refusal.contains("add a Release with spec.version 1.34.2"), "{refusal}");

        let mut mirrored = saved.release.spec.clone();
        mirrored.images.etcd = "mirror.test/etcd".into();
        let added = [mirrored.clone(), saved.release.spec.clone()];
        assert_eq!(saved.clone().pinned_to(&validated, &added).unwrap().release, saved.release);
        assert_eq!(saved.pinned_to(&validated, &added[..1]).unwrap().release.spec, mirrored);
    }
}
