//! Fits user data into the 16 KB that EC2 takes.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzEncoder};
use hangar_cloud::{Error, check_user_data_size};
use hangar_crds::release::UserDataFormat;
use serde_json::json;

/// Measured before base64.
const MAX_BYTES: usize = 16 << 10;

/// In base64, and always the same for the same text. What fits as it is stays readable.
pub(crate) fn encode(text: &str, format: UserDataFormat) -> Result<String, Error> {
    if text.len() <= MAX_BYTES {
        return Ok(BASE64_STANDARD.encode(text));
    }
    let mut gzip = Vec::new();
    GzEncoder::new(text.as_bytes(), Compression::best())
        .read_to_end(&mut gzip)
        .map_err(|error| Error::invalid(format!("its user data cannot be compressed: {error}")))?;
    let packed = match format {
        UserDataFormat::CloudInit => gzip,
        // Ignition reads no gzip from EC2, but does in a config that another refers to.
        UserDataFormat::Ignition => {
            let source = format!("data:;base64,{}", BASE64_STANDARD.encode(gzip));
            let config = json!({ "replace": { "compression": "gzip", "source": source } });
            json!({ "ignition": { "version": "3.2.0", "config": config } }).to_string().into()
        }
    };
    check_user_data_size(packed.len(), MAX_BYTES, "EC2")?;
    Ok(BASE64_STANDARD.encode(packed))
}
