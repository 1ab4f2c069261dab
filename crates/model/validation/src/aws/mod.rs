//! What every client of AWS needs, whether it calls EC2 or S3.

mod keys;

pub use self::keys::{Keys, setting};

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

pub struct Partition {
    /// As in an ARN.
    pub name: &'static str,
    /// The domain of its services' hosts.
    pub domain: &'static str,
}

impl Partition {
    pub fn of(region: &str) -> Self {
        let special = PARTITIONS.into_iter().find(|(start, ..)| region.starts_with(start));
        let (_, name, domain) = special.unwrap_or(("", "aws", "amazonaws.com"));
        Self { name, domain }
    }
}
