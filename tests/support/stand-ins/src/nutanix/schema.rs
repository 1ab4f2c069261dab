//! The part of v4.0's schemas that the simulator acts on. Any other field is refused.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use self::Shape::{Choice, Encoded, Flag, List, Number, Object, Text, Union, Uuid};
use super::{items, text};

pub(super) enum Shape {
    /// Of at most this length.
    Text(usize),
    /// Base64, of at most this length.
    Encoded(usize),
    Uuid,
    /// This or more.
    Number(u64),
    Flag,
    Choice(&'static [&'static str]),
    List(&'static Shape),
    /// Its class below `vmm.v4.ahv.config`, or in full, and its fields. `!` marks a required one.
    Object(&'static str, &'static [(&'static str, Shape)]),
    /// Objects, of which `$objectType` must choose one.
    Union(&'static [Shape]),
}

const ID: &[(&str, Shape)] = &[("extId!", Uuid)];

#[rustfmt::skip]
pub(super) const VM: Shape = Object("Vm", &[
    ("name!", Text(80)),
    ("description", Text(1000)),
    ("cluster!", Object("ClusterReference", ID)),
    // Only in v4.1, which the route checks.
    ("project", Object("ProjectReference", ID)),
    ("categories", List(&Object("CategoryReference", ID))),
    ("numSockets", Number(1)),
    ("numCoresPerSocket", Number(1)),
    ("memorySizeBytes", Number(1)),
    ("hardwareClockTimezone", Text(64)),
    ("machineType", Choice(&["PC", "Q35"])),
    ("bootConfig", Union(&[
        Object("LegacyBoot", &[("bootOrder", List(&Choice(&["CDROM", "DISK", "NETWORK"])))]),
        Object("UefiBoot", &[("isSecureBootEnabled", Flag)]),
    ])),
    ("disks", List(&Object("Disk", &[
        ("diskAddress", Object("DiskAddress", &[
            ("busType", Choice(&["SCSI", "IDE", "PCI", "SATA"])),
            ("index", Number(0)),
        ])),
        ("backingInfo!", Union(&[Object("VmDisk", &[
            ("diskSizeBytes", Number(1)),
            ("storageContainer", Object("VmDiskContainerReference", ID)),
            ("dataSource", Object("DataSource", &[
                ("reference!", Union(&[Object("ImageReference", &[("imageExtId!", Uuid)])])),
            ])),
        ])])),
    ]))),
    ("nics", List(&Object("Nic", &[
        ("networkInfo!", Object("NicNetworkInfo", &[("subnet!", Object("SubnetReference", ID))])),
    ]))),
    ("gpus", List(&Object("Gpu", &[
        ("mode!", Choice(&["PASSTHROUGH_GRAPHICS", "PASSTHROUGH_COMPUTE", "VIRTUAL"])),
        ("deviceId!", Number(0)),
        ("vendor!", Choice(&["NVIDIA", "INTEL", "AMD"])),
    ]))),
    ("guestCustomization", Object("GuestCustomizationParams", &[
        ("config!", Union(&[Object("CloudInit", &[
            ("datasourceType", Choice(&["CONFIG_DRIVE_V2"])),
            ("metadata", Encoded(32_000)),
            ("cloudInitScript", Union(&[Object("Userdata", &[("value!", Encoded(128_000))])])),
        ])])),
    ])),
]);

#[rustfmt::skip]
pub(super) const IMAGE: Shape = Object("vmm.v4.content.Image", &[
    ("name!", Text(256)),
    ("description", Text(1000)),
    ("type!", Choice(&["DISK_IMAGE", "ISO_IMAGE"])),
    ("checksum", Union(&[Object("vmm.v4.content.ImageSha256Checksum", &[("hexDigest!", Text(64))])])),
    ("source!", Union(&[Object("vmm.v4.content.UrlSource", &[
        ("url!", Text(4096)),
        ("shouldAllowInsecureUrl", Flag),
    ])])),
]);

pub(super) const CATEGORY: Shape = Object(
    "prism.v4.config.Category",
    &[("key!", Text(64)), ("value!", Text(64)), ("description", Text(512))],
);

pub(super) const ATTACHMENT: Shape = Object("volumes.v4.config.VmAttachment", ID);

pub(super) const PROJECT_QUERY: Shape = Object(
    "v3.ProjectListMetadata",
    &[("kind!", Choice(&["project"])), ("offset", Number(0)), ("length", Number(1))],
);

impl Shape {
    /// Names the first thing wrong with `value`, which is at `path` in its document.
    pub(super) fn check(&self, value: &Value, path: &str) -> Result<(), String> {
        let is_text = |test: &dyn Fn(&str) -> bool| value.as_str().is_some_and(test);
        let fits = match self {
            Text(most) => is_text(&|text| text.chars().count() <= *most),
            Encoded(most) => is_text(&|t| t.len() <= *most && BASE64_STANDARD.decode(t).is_ok()),
            Uuid => is_text(&is_uuid),
            Choice(choices) => is_text(&|text| choices.contains(&text)),
            Number(least) => value.as_u64().is_some_and(|number| number >= *least),
            Flag => value.is_boolean(),
            List(shape) => {
                for (index, item) in items(value, "").iter().enumerate() {
                    shape.check(item, &format!("{path}/{index}"))?;
                }
                value.is_array()
            }
            Union(members) => {
                let member = members.iter().find(|member| member.is(text(value, "/$objectType")));
                return member
                    .ok_or(format!("{path} has no known $objectType"))?
                    .check(value, path);
            }
            Object(_, fields) => return self.check_fields(fields, value, path),
        };
        if fits { Ok(()) } else { Err(format!("{path} does not match its schema")) }
    }

    fn check_fields(
        &self,
        known: &[(&str, Self)],
        value: &Value,
        path: &str,
    ) -> Result<(), String> {
        let given = value.as_object().ok_or(format!("{path} is not an object"))?;
        for (name, value) in given {
            let path = format!("{path}/{name}");
            match known.iter().find(|(known, _)| known.trim_end_matches('!') == name) {
                Some((_, shape)) => shape.check(value, &path)?,
                None if name == "$objectType" && self.is(text(value, "")) => {}
                None if name == "$reserved" => {}
                None if name == "$unknownFields" && *value == serde_json::json!({}) => {}
                None => return Err(format!("{path} is not allowed by the schema")),
            }
        }
        let mut required = known.iter().filter_map(|(name, _)| name.strip_suffix('!'));
        let missing = required.find(|name| !given.contains_key(*name));
        missing.map_or(Ok(()), |name| Err(format!("{path}/{name} is required")))
    }

    fn is(&self, class: &str) -> bool {
        match self {
            Object(own, _) if own.contains('.') => *own == class,
            Object(own, _) => class.strip_prefix("vmm.v4.ahv.config.") == Some(own),
            _ => false,
        }
    }
}

pub(super) fn is_uuid(text: &str) -> bool {
    let is_hex = text.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
    is_hex && text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}
