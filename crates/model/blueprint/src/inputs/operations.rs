//! The annotations by which a cluster is operated.

use hangar_crds::{
    HostedCluster,
    names::annotation::{
        CERTIFICATE_LIFETIME, COMPLETE_ROTATION, ETCD_QUOTA, HIBERNATE, RECOVER_ETCD, ROTATE,
        SIZE_OVERRIDE,
    },
};
use hangar_pki::LEAF_LIFETIME;
use hangar_validation::{Problems, parse_duration, parse_thousandths};
use jiff::SignedDuration;
use kube::ResourceExt;

use super::Request;
use crate::component::{Component::Etcd, Size};

const MEBIBYTE: u64 = 1 << 20;
/// etcd's own default.
const DEFAULT_QUOTA: u64 = 2048 * MEBIBYTE;
/// A renewed certificate may take seven minutes to be read.
const MIN_CERTIFICATE_LIFETIME: SignedDuration = SignedDuration::from_mins(10);

/// A HostedCluster's operation annotations, parsed. Each field is None if its annotation is not
/// set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OperationAnnotations {
    /// The ordinal of the member that a recovery of etcd is to start from.
    pub survivor: Option<i32>,
    /// The size class that overrides the automatic one.
    pub size: Option<Size>,
    /// The rotation to begin.
    pub rotation: Option<Request>,
    /// The rotation whose old CAs and keys may be dropped.
    pub completion: Option<Request>,
    pub(crate) certificate_lifetime: Option<SignedDuration>,
    pub(crate) etcd_quota: Option<u64>,
}

impl OperationAnnotations {
    /// Reads the annotations, and reports each one that is malformed.
    pub fn of(cluster: &HostedCluster) -> Result<Self, Problems> {
        let mut reader = Reader { cluster, problems: Problems::default() };
        let members = Etcd.replicas(cluster);
        reader.read(HIBERNATE, r#"write "true" or "false""#, |text| text.parse::<bool>().ok());
        let operations = Self {
            survivor: reader.read(
                RECOVER_ETCD,
                "name a member of this cluster's own etcd, then a slash and any new text, such as \
                 etcd-0/first-try",
                |text| {
                    let (member, _) = text.split_once('/').unwrap_or((text, ""));
                    (0..members).find(|ordinal| member == format!("{Etcd}-{ordinal}"))
                },
            ),
            size: reader.read(SIZE_OVERRIDE, "write small, medium or large", |text| {
                Size::ALL.into_iter().find(|size| size.to_string() == text)
            }),
            rotation: reader.read(
                ROTATE,
                "list authorities, service-account-key or encryption-key with commas between, then \
                 a slash and any new word, such as authorities,encryption-key/2030",
                Request::parse,
            ),
            completion: reader.read(
                COMPLETE_ROTATION,
                &format!("repeat the value of {ROTATE}"),
                Request::parse,
            ),
            certificate_lifetime: reader.read(
                CERTIFICATE_LIFETIME,
                "write a duration from 10m to 8760h",
                |text| {
                    let life = SignedDuration::try_from(parse_duration(text).ok()?).ok()?;
                    (MIN_CERTIFICATE_LIFETIME..=LEAF_LIFETIME).contains(&life).then_some(life)
                },
            ),
            etcd_quota: reader.read(ETCD_QUOTA, "write a size from 16Mi to 8Gi", |text| {
                let bytes = u64::try_from(parse_thousandths(text)? / 1000).ok()?;
                (16 * MEBIBYTE..=8192 * MEBIBYTE).contains(&bytes).then_some(bytes)
            }),
        };
        reader.problems.or(operations)
    }

    /// The size, in bytes, at which etcd stops taking writes.
    pub fn etcd_quota(&self) -> u64 {
        self.etcd_quota.unwrap_or(DEFAULT_QUOTA)
    }
}

struct Reader<'a> {
    cluster: &'a HostedCluster,
    problems: Problems,
}

impl Reader<'_> {
    fn read<T>(&mut self, key: &str, remedy: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let parsed = parse(self.cluster.annotations().get(key)?);
        if parsed.is_none() {
            self.problems.add(format!("metadata.annotations[{key}]"), remedy);
        }
        parsed
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples::cluster;

    fn operations(key: &str, value: &str) -> Result<OperationAnnotations, Problems> {
        let mut cluster = cluster(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
        cluster.annotations_mut().insert(key.into(), value.into());
        OperationAnnotations::of(&cluster)
    }

    #[test]
    fn each_annotation_is_read_or_refused_by_name() {
        assert_eq!(operations(RECOVER_ETCD, "etcd-2/a/b").unwrap().survivor, Some(2));
        assert_eq!(operations(SIZE_OVERRIDE, "medium").unwrap().size, Some(Size::Medium));
        assert_eq!(operations(ETCD_QUOTA, "4Gi").unwrap().etcd_quota(), 4 << 30);
        for (key, value) in [
            (RECOVER_ETCD, "etcd-3"),
            (RECOVER_ETCD, "true"),
            (RECOVER_ETCD, ""),
            (SIZE_OVERRIDE, "huge"),
            (ETCD_QUOTA, "4"),
            (ETCD_QUOTA, "-4Gi"),
            (ETCD_QUOTA, "1e99"),
            (HIBERNATE, "yes"),
            (ROTATE, "true"),
            (ROTATE, "/2030"),
            (ROTATE, "authorities,keys/2030"),
            (ROTATE, "authorities/two words"),
            (COMPLETE_ROTATION, "true"),
            (CERTIFICATE_LIFETIME, "9m"),
            (CERTIFICATE_LIFETIME, "8761h"),
            (CERTIFICATE_LIFETIME, "30d"),
        ] {
            assert!(operations(key, value).unwrap_err().to_string().contains(key), "{value}");
        }
    }
}
