//! What tells a server from others, whatever its BMC is called.

use crate::resource::Resource;

/// What boards leave the factory with, some in both byte orders.
const PLACEHOLDERS: [&str; 5] = [
    "00000000-0000-0000-0000-000000000000",
    "ffffffff-ffff-ffff-ffff-ffffffffffff",
    "03000200-0400-0500-0006-000700080009",
    "00020003-0004-0005-0006-000700080009",
    "12345678-1234-5678-90ab-cddeefaabbcc",
];

pub(crate) fn of(system: &Resource) -> Option<String> {
    let uuid = system.text("/UUID")?.to_ascii_lowercase();
    let is_uuid = uuid.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && uuid.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    (is_uuid && !PLACEHOLDERS.contains(&uuid.as_str())).then_some(uuid)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_uuid_that_could_be_the_servers_own_counts() {
        let read =
            |uuid: &str| of(&Resource { body: json!({ "UUID": uuid }), ..Resource::default() });
        let own = "00000000-0000-0000-0000-7CC25550A8FF";
        assert_eq!(read(own), Some(own.to_lowercase()));
        for uuid in ["", "N/A", "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF", PLACEHOLDERS[0]] {
            assert_eq!(read(uuid), None, "{uuid}");
        }
    }
}
