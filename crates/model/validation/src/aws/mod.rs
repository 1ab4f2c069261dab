//! What every client of AWS needs, whether it calls EC2 or S3.

mod keys;

pub use self::keys::{Keys, KeysError, setting};

/// The start of a region's name, its partition, and that partition's domain.
const PARTITIONS: [(&str, &str, &str); 7] = [
    ("cn-", "aws-cn", "amazonaws.com.cn"),
    ("eu-isoe-", "aws-iso-e", "cloud.adc-e.uk"),
    ("eusc-", "aws-eusc", "amazonaws.eu"),
    ("us-gov-", "aws-us-gov", "amazonaws.com"),
    ("us-iso-", "aws-iso", "c2s.ic.gov"),
    ("us-isob-", "aws-iso-b", "sc2s.sgov.gov"),
    ("us-isof-", "aws-iso-f", "csp.hci.ic.gov"),
];

/// A group of AWS regions with its own accounts, ARNs and endpoints.
pub struct Partition {
    /// Its name in an ARN, such as `aws-cn`.
    pub name: &'static str,
    /// The DNS suffix of its endpoints, such as `amazonaws.com.cn`.
    pub domain: &'static str,
}

impl Partition {
    /// The partition that `region` is in. An unknown region is taken to be in `aws`.
    pub fn of(region: &str) -> Self {
        let special = PARTITIONS.into_iter().find(|(start, ..)| region.starts_with(start));
        let (_, name, domain) = special.unwrap_or(("", "aws", "amazonaws.com"));
        Self { name, domain }
    }
}
