//! `s3://` URLs.

use std::{fmt, str::FromStr};

use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::Error;

/// An object, or a prefix of objects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub(super) bucket: String,
    path: Vec<String>,
}

impl Address {
    /// The address of `name` under this prefix.
    pub fn child(&self, name: &str) -> Self {
        let mut child = self.clone();
        child.path.push(name.into());
        child
    }

    /// The prefix that this address is under. A bucket is its own parent.
    pub fn parent(&self) -> Self {
        let mut parent = self.clone();
        parent.path.pop();
        parent
    }

    /// `Path::from` would escape some characters, and so name another object than the URL does.
    pub(super) fn key(&self) -> Result<Path, Error> {
        let key = Path::parse(self.path.join("/")).ok().filter(|_| !self.path.is_empty());
        key.ok_or_else(|| Error::Invalid(format!("{self} names no object: give its whole URL")))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self, Error> {
        let invalid = |remedy| Error::Invalid(format!("the S3 URL is malformed: {remedy}"));
        let rest = url.strip_prefix("s3://").ok_or_else(|| invalid("write s3://BUCKET/PATH"))?;
        let mut segments = rest.trim_end_matches('/').split('/').map(String::from);
        let bucket = segments.next().unwrap_or_default();
        let path: Vec<_> = segments.collect();
        let suits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-._".contains(c);
        if !bucket.starts_with(char::is_alphanumeric) || !bucket.chars().all(suits) {
            return Err(invalid("a bucket's name has lower-case letters, digits, dots and dashes"));
        }
        let is_odd = |s: &String| ["", ".", ".."].contains(&&**s) || s.contains(char::is_control);
        if path.iter().any(is_odd) {
            return Err(invalid("no part of its path may be empty, `.` or `..`"));
        }
        Ok(Self { bucket, path })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}", self.bucket)?;
        self.path.iter().try_for_each(|segment| write!(f, "/{segment}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_a_bucket_and_stays_within_it() {
        let prefix: Address = "s3://b-1/a/b c/".parse().unwrap();
        assert_eq!(prefix.child("d").to_string(), "s3://b-1/a/b c/d");
        assert_eq!(prefix.parent().parent().parent().to_string(), "s3://b-1");
        for url in ["b/a", "s3://", "s3:///a", "s3://../a", "s3://b@c", "s3://b/../c", "s3://b//c"]
        {
            assert!(url.parse::<Address>().is_err(), "{url}");
        }
    }
}
