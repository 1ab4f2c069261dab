//! `clouds.yaml` as it is written, and the files that are laid over and under it.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::ConfigError;

pub(super) const MAX_SIZE: usize = 256 << 10;

/// Settings that Hangar has no use for, such as API versions, are passed over.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    /// As text, so that the password `0123` is not the number 123.
    pub auth: BTreeMap<String, Option<String>>,
    pub auth_type: Option<String>,
    pub region_name: Option<String>,
    pub regions: Option<Vec<Region>>,
    pub interface: Option<String>,
    pub endpoint_type: Option<String>,
    pub verify: Option<bool>,
    pub insecure: Option<bool>,
    pub cacert: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
    pub profile: Option<String>,
    /// An older name for `profile`.
    pub cloud: Option<String>,
    pub compute_endpoint_override: Option<String>,
    pub network_endpoint_override: Option<String>,
    pub image_endpoint_override: Option<String>,
    pub object_store_endpoint_override: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Region {
    Plain(String),
    Detailed {
        name: String,
        #[serde(default)]
        values: Box<Entry>,
    },
}

#[derive(Deserialize)]
struct File {
    #[serde(alias = "public-clouds", default)]
    clouds: BTreeMap<String, Entry>,
}

/// The entry `cloud` of `clouds.yaml`, with `secure.yaml`, its profile and its region applied.
pub(super) fn entry(files: &BTreeMap<String, String>, cloud: &str) -> Result<Entry, ConfigError> {
    let read =
        |name: &'static str| files.get(name).map_or(Ok(BTreeMap::new()), |text| parse(name, text));
    let mut clouds = read("clouds.yaml")?;
    let Some(own) = clouds.remove(cloud) else {
        let choices = clouds.into_keys().collect::<Vec<_>>().join(", ");
        if choices.is_empty() {
            return Err(ConfigError::NoEntries);
        }
        return Err(ConfigError::UnknownEntry { cloud: cloud.into(), choices });
    };
    let mut entry = read("secure.yaml")?.remove(cloud).unwrap_or_default().over(own);
    if let Some(profile) = entry.profile.take().or(entry.cloud.take()) {
        let base = read("clouds-public.yaml")?.remove(&profile);
        entry = entry.over(base.ok_or(ConfigError::UnknownProfile(profile))?);
    }
    entry.in_its_region()
}

/// A `clouds.yaml` with no entry but `cloud`, and so with no other cloud's password. Also the files
/// that the entry names, by the keys of the Secret that should hold them.
pub fn extract_cloud(
    files: &BTreeMap<String, String>,
    cloud: &str,
) -> Result<(String, BTreeMap<&'static str, PathBuf>), String> {
    let mut entry = entry(files, cloud).map_err(|error| error.to_string())?;
    let paths =
        [("cacert", entry.cacert.take()), ("cert", entry.cert.take()), ("key", entry.key.take())];
    let paths = paths
        .into_iter()
        .filter_map(|(key, path)| Some((key, path.filter(|path| !path.is_empty())?.into())));
    let mut entry = json!(entry);
    if let Value::Object(settings) = &mut entry {
        settings.retain(|_, value| !value.is_null());
    }
    Ok((format!("{:#}\n", json!({ "clouds": { cloud: entry } })), paths.collect()))
}

fn parse(name: &'static str, text: &str) -> Result<BTreeMap<String, Entry>, ConfigError> {
    if text.len() > MAX_SIZE {
        return Err(ConfigError::TooLarge(name));
    }
    let mut options = serde_saphyr::Options::default();
    // With these, aliases cannot make a small file large.
    options.alias_limits.max_total_replayed_events = 10_000;
    options.budget = serde_saphyr::budget! { max_total_scalar_bytes: 4 * MAX_SIZE, max_depth: 16 };
    let file = serde_saphyr::from_str_with_options::<Option<File>>(text, options);
    // The parser's own words may quote a password.
    let file = file.map_err(|error| ConfigError::Unreadable {
        file: name,
        line: error.location().map(|at| at.line()),
    })?;
    Ok(file.map(|file| file.clouds).unwrap_or_default())
}

impl Entry {
    /// Without `region_name`, the first of `regions`.
    fn in_its_region(mut self) -> Result<Self, ConfigError> {
        let Some(regions) = self.regions.take().filter(|regions| !regions.is_empty()) else {
            return Ok(self);
        };
        let wanted = self.region_name.clone();
        let mut regions = regions.into_iter().map(|region| match region {
            Region::Plain(name) => (name, Self::default()),
            Region::Detailed { name, values } => (name, *values),
        });
        let (name, values) = regions
            .find(|(name, _)| wanted.as_ref().is_none_or(|wanted| wanted == name))
            .ok_or(ConfigError::UnknownRegion)?;
        Ok(Self { region_name: Some(name), ..values.over(self) })
    }

    fn over(self, mut base: Self) -> Self {
        base.auth.extend(self.auth.into_iter().filter(|(_, value)| value.is_some()));
        macro_rules! merged {
            ($($field:ident),+) => {
                Self { auth: base.auth, $($field: self.$field.or(base.$field)),+ }
            };
        }
        merged! {
            auth_type, region_name, regions, interface, endpoint_type, verify, insecure, cacert,
            cert, key, profile, cloud, compute_endpoint_override, network_endpoint_override,
            image_endpoint_override, object_store_endpoint_override
        }
    }
}
